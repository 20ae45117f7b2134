//! The driver's objects, and the rules for using them.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;

use crate::kernel::Kernel;
use crate::memory::{Block, Rows, Transfer};
use crate::stream::{Point, Stream, Waiting, Work};
use crate::violation;

pub const GPUS: usize = 2;
pub const DEVICE_BYTES: usize = 1 << 30;
/// A launch blocks once its stream holds this much.
const QUEUE_LENGTH: usize = 1024;

/// The driver's error codes.
pub mod code {
    pub const INVALID_VALUE: u32 = 1;
    pub const OUT_OF_MEMORY: u32 = 2;
    pub const INVALID_DEVICE: u32 = 101;
    pub const INVALID_CONTEXT: u32 = 201;
    pub const NOT_FOUND: u32 = 500;
    pub const NOT_SUPPORTED: u32 = 801;
    pub const UNKNOWN: u32 = 999;
}

pub type Result<T = ()> = std::result::Result<T, u32>;

pub static DRIVER: LazyLock<Mutex<Driver>> = LazyLock::new(Mutex::default);

thread_local! {
    pub static CURRENT: RefCell<Vec<usize>> = const { RefCell::new(Vec::new()) };
}

pub struct Context {
    pub gpu: usize,
    /// How often a primary context is retained; `None` for another.
    pub retains: Option<usize>,
    pub default_stream: Arc<Stream>,
}

pub struct Event {
    pub context: usize,
    pub waiting: Waiting,
    pub point: Option<Point>,
}

pub struct Module {
    pub context: usize,
    pub ptx: String,
}

#[derive(Default)]
pub struct Driver {
    handles: usize,
    pub contexts: BTreeMap<usize, Context>,
    pub streams: BTreeMap<usize, Arc<Stream>>,
    /// Destroyed, but with work left.
    pub orphans: Vec<Arc<Stream>>,
    pub events: BTreeMap<usize, Event>,
    pub modules: BTreeMap<usize, Module>,
    /// Each with its module.
    pub kernels: BTreeMap<usize, (usize, Kernel)>,
    pub blocks: BTreeMap<u64, Arc<Block>>,
    pub counts: BTreeMap<&'static str, u64>,
    /// How many calls pass before one fails.
    pub calls_until_fault: Option<u64>,
    /// The functions whose calls count towards that; with none, all.
    pub may_fail: Vec<String>,
    pub failed_call: Option<&'static str>,
    /// What the current call waits for once it has let go of the driver.
    pub awaited: Vec<(Point, Waiting)>,
}

pub fn live<'a, T>(objects: &'a mut BTreeMap<usize, T>, handle: usize, kind: &str) -> &'a mut T {
    objects
        .get_mut(&handle)
        .unwrap_or_else(|| violation(format!("{handle:#x} is not a live {kind}")))
}

pub fn destroy<T>(objects: &mut BTreeMap<usize, T>, handle: usize, kind: &str) -> T {
    live(objects, handle, kind);
    objects.remove(&handle).expect("it is live")
}

impl Driver {
    pub fn new_handle(&mut self) -> usize {
        self.handles += 0x10;
        self.handles
    }

    pub fn count(&mut self, name: &'static str, amount: usize) {
        *self.counts.entry(name).or_default() += amount as u64;
    }

    /// After a fault, a caller that could not push its context may have to go on without.
    pub fn current(&mut self) -> Result<usize> {
        match CURRENT.with_borrow(|stack| stack.last().copied()) {
            Some(context) => {
                live(&mut self.contexts, context, "context");
                Ok(context)
            }
            None if self.failed_call.is_some() => Err(code::INVALID_CONTEXT),
            None => violation("no context is current"),
        }
    }

    pub fn check_current(&mut self, context: usize, kind: &str) {
        if self.current().is_ok_and(|current| current != context) {
            violation(format!("a {kind} is used while another context is current"));
        }
    }

    pub fn new_context(&mut self, gpu: usize, retains: Option<usize>) -> Result<usize> {
        if gpu >= GPUS {
            return Err(code::INVALID_DEVICE);
        }
        let handle = self.new_handle();
        self.contexts
            .insert(handle, Context { gpu, retains, default_stream: Stream::new(handle, false) });
        Ok(handle)
    }

    pub fn primary_context(&self, gpu: usize) -> Option<usize> {
        let mut contexts = self.contexts.iter();
        contexts
            .find(|(_, context)| context.gpu == gpu && context.retains.is_some())
            .map(|(&handle, _)| handle)
    }

    /// Its objects stay, to be counted as leaks.
    pub fn destroy_context(&mut self, handle: usize) {
        destroy(&mut self.contexts, handle, "context");
        CURRENT.with_borrow_mut(|stack| stack.retain(|&context| context != handle));
        self.orphans.retain(|stream| stream.context != handle);
    }

    /// Handles 0 and 1 are the current context's default stream.
    pub fn stream(&mut self, handle: usize) -> Result<Arc<Stream>> {
        let context = self.current()?;
        if handle <= 1 {
            return Ok(self.contexts[&context].default_stream.clone());
        }
        let stream = live(&mut self.streams, handle, "stream").clone();
        self.check_current(stream.context, "stream");
        Ok(stream)
    }

    fn streams_of(&self, context: usize) -> impl Iterator<Item = &Arc<Stream>> {
        self.streams.values().chain(&self.orphans).filter(move |stream| stream.context == context)
    }

    /// Where a stream stands, once the default stream and the blocking ones wait for each other.
    pub fn point(&mut self, stream: &Arc<Stream>) -> Point {
        let default = &self.contexts[&stream.context].default_stream;
        let earlier: Vec<_> = if Arc::ptr_eq(stream, default) {
            self.streams_of(stream.context).filter(|other| other.is_blocking).collect()
        } else {
            stream.is_blocking.then_some(default).into_iter().collect()
        };
        for point in earlier.into_iter().map(Stream::now).filter(|point| !point.is_reached()) {
            stream.push(Work::After(point));
        }
        stream.now()
    }

    pub fn enqueue(&mut self, stream: &Arc<Stream>, work: Work) {
        self.point(stream);
        if stream.push(work) >= QUEUE_LENGTH {
            self.awaited.push((stream.now(), Waiting::Spinning));
        }
    }

    pub fn wait_for(&mut self, point: Point, waiting: Waiting) {
        self.count("waits", 1);
        self.awaited.push((point, waiting));
    }

    /// Where each stream of a context stands.
    pub fn points_of(&mut self, context: usize) -> Vec<Point> {
        self.orphans.retain(|stream| !stream.now().is_reached());
        let default = &live(&mut self.contexts, context, "context").default_stream.clone();
        self.streams_of(context).chain([default]).map(Stream::now).collect()
    }

    pub fn finish_context(&mut self, context: usize) {
        let points = self.points_of(context);
        self.awaited.extend(points.into_iter().map(|point| (point, Waiting::Spinning)));
    }

    pub fn free_bytes(&mut self) -> Result<usize> {
        let context = self.current()?;
        let gpu = |context| self.contexts.get(&context).map(|context: &Context| context.gpu);
        let ours = self
            .blocks
            .values()
            .filter(|block| block.on_device && gpu(block.context) == gpu(context));
        Ok(DEVICE_BYTES - ours.map(|block| block.bytes).sum::<usize>())
    }

    pub fn allocate(&mut self, bytes: usize, on_device: bool) -> Result<u64> {
        if bytes == 0 {
            return Err(code::INVALID_VALUE);
        }
        if on_device && bytes > self.free_bytes()? {
            return Err(code::OUT_OF_MEMORY);
        }
        let block = Block::new(bytes, self.current()?, on_device);
        let address = block.address();
        self.count("allocations", 1);
        self.blocks.insert(address, Arc::new(block));
        Ok(address)
    }

    /// Waits for the context's work, as the real driver does.
    pub fn free(&mut self, address: u64) {
        let block = self
            .blocks
            .remove(&address)
            .unwrap_or_else(|| violation(format!("{address:#x} is not allocated")));
        self.check_current(block.context, "block of memory");
        self.finish_context(block.context);
    }

    /// The block that holds one side of a copy; `None` for pageable memory.
    fn block_of(&self, transfer: &Transfer, side: Rows) -> Option<Arc<Block>> {
        let nearest = self.blocks.range(..=side.address).next_back().map(|(_, block)| block);
        let block = nearest.filter(|block| block.find(side.address, 1).is_some());
        let fits =
            block.is_none_or(|block| block.find(side.address, transfer.span(side)).is_some());
        if !fits || side.on_device != block.is_some_and(|block| block.on_device) {
            violation(format!(
                "a copy of {} bytes at {:#x} leaves its allocation",
                transfer.span(side),
                side.address
            ));
        }
        block.cloned()
    }

    /// # Safety
    /// The sides in pageable memory are valid.
    pub unsafe fn copy(&mut self, transfer: Transfer, stream: usize, is_async: bool) -> Result {
        let stream = self.stream(stream)?;
        let (from, to) =
            (self.block_of(&transfer, transfer.from), self.block_of(&transfer, transfer.to));
        let direction = match (transfer.from.on_device, transfer.to.on_device) {
            (true, true) => "bytes within",
            (true, false) => "bytes down",
            (false, _) => "bytes up",
        };
        self.count(direction, transfer.row_bytes * transfer.rows);
        let waits = to.is_none() || (!is_async && direction != "bytes within");

        // Pageable memory is read at once, pinned memory only when the copy runs.
        let source = transfer.from.address as *const u8;
        let staged = from.is_none().then(|| {
            // SAFETY: as the caller promises.
            unsafe { std::slice::from_raw_parts(source, transfer.span(transfer.from)) }.to_vec()
        });
        let run = move || {
            let host = |block: &Option<Arc<Block>>, side: Rows| {
                block
                    .as_ref()
                    .map_or(Some(side.address as *mut u8), |block| block.find(side.address, 1))
            };
            let source = staged
                .as_ref()
                .map_or(host(&from, transfer.from).unwrap().cast_const(), Vec::as_ptr);
            // SAFETY: the blocks are held, and the call waits if the target is pageable.
            unsafe { transfer.run(source, host(&to, transfer.to).unwrap()) };
        };
        self.enqueue(&stream, Work::Device(Box::new(run)));
        if waits {
            self.wait_for(stream.now(), Waiting::Spinning);
        }
        Ok(())
    }
}

//! Pinned host memory for our neighbours, such as software decoders and encoders. The GPU reads and
//! writes a frame in it directly, where one in other memory needs a copy on the host as well.
#![allow(unsafe_code, reason = "defines an allocator")]

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use cudavision_core::gpu::{Context, HostMemory, Queue, StreamHandle};
use glib::translate::{IntoGlib, IntoGlibPtr, from_glib_full};
use gst::prelude::*;
use gst::subclass::prelude::*;
use parking_lot::Mutex;

/// Of the whole process, since pinned memory cannot be swapped out. Beyond it, memory is ordinary.
const MAX_BYTES: usize = 4 << 30;

struct Blocks {
    /// By its address, each one's length and context.
    live: BTreeMap<usize, (usize, usize)>,
    bytes: usize,
}

static BLOCKS: Mutex<Blocks> = Mutex::new(Blocks { live: BTreeMap::new(), bytes: 0 });

/// The bytes of `buffer`, if they are one piece of memory that was pinned here for `context`.
pub fn map<'a>(
    context: &Context,
    buffer: &'a gst::BufferRef,
) -> Option<gst::MemoryMap<'a, gst::memory::Readable>> {
    let memory = (buffer.n_memory() == 1).then(|| buffer.peek_memory(0))?;
    let bytes = memory.is_type("SystemMemory").then(|| memory.map_readable().ok())??;
    let (blocks, range) = (BLOCKS.lock(), bytes.as_ptr_range());
    let (start, &(length, owner)) = blocks.live.range(..=range.start as usize).next_back()?;
    (range.end as usize <= start + length && owner == context.handle() as usize).then_some(bytes)
}

/// `bytes` of zeros, unless no more can be pinned.
pub fn allocate(context: &Arc<Context>, bytes: usize) -> Option<gst::Memory> {
    let block = Block::allocate(context, bytes)?;
    // SAFETY: the memory is new, and ours.
    Some(unsafe { from_glib_full(block.into_memory(bytes, &gst::AllocationParams::default())) })
}

struct Block(HostMemory);

impl Block {
    fn allocate(context: &Arc<Context>, length: usize) -> Option<Self> {
        if BLOCKS.lock().bytes.checked_add(length)? > MAX_BYTES {
            return None;
        }
        let queue = Queue::enter(context, StreamHandle::DEFAULT).ok()?;
        let (memory, mut blocks) = (HostMemory::allocate(&queue, length).ok()?, BLOCKS.lock());
        blocks.live.insert(memory.as_ptr() as usize, (length, context.handle() as usize));
        blocks.bytes += length;
        Some(Self(memory))
    }

    /// It starts as zeros, which is all that the parameters' flags can ask for.
    fn into_memory(self, size: usize, params: &gst::AllocationParams) -> *mut gst::ffi::GstMemory {
        unsafe extern "C" fn free(block: glib::ffi::gpointer) {
            // SAFETY: it is the box from below, and is freed once.
            drop(unsafe { Box::from_raw(block.cast::<Block>()) });
        }
        let mut block = Box::new(self);
        let skipped = block.0.as_ptr().align_offset(params.align() + 1);
        let bytes = &mut block.0[skipped..];
        let (data, room) = (bytes.as_mut_ptr().cast(), bytes.len());
        // SAFETY: the block has room for the alignment, the prefix and the size, and the memory
        // owns it from here on.
        unsafe {
            let (flags, owner) = (params.flags().into_glib(), Box::into_raw(block).cast());
            gst::ffi::gst_memory_new_wrapped(
                flags,
                data,
                room,
                params.prefix(),
                size,
                owner,
                Some(free),
            )
        }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let mut blocks = BLOCKS.lock();
        blocks.live.remove(&(self.0.as_ptr() as usize));
        blocks.bytes -= self.0.len();
    }
}

glib::wrapper! {
    pub struct PinnedAllocator(ObjectSubclass<Imp>) @extends gst::Allocator, gst::Object;
}

#[derive(Default)]
pub struct Imp {
    context: OnceLock<Arc<Context>>,
}

#[glib::object_subclass]
impl ObjectSubclass for Imp {
    const NAME: &'static str = "GstCudaVisionPinnedAllocator";
    type Type = PinnedAllocator;
    type ParentType = gst::Allocator;
}

impl ObjectImpl for Imp {}
impl GstObjectImpl for Imp {}

// SAFETY: both kinds of memory are the default allocator's, which maps and frees them.
unsafe impl AllocatorImpl for Imp {
    unsafe fn alloc(
        &self,
        size: usize,
        params: &gst::AllocationParams,
    ) -> *mut gst::ffi::GstMemory {
        let parts = [params.align(), params.prefix(), params.padding()];
        let length = parts.into_iter().fold(size, usize::saturating_add);
        match self.context.get().and_then(|context| Block::allocate(context, length)) {
            Some(block) => block.into_memory(size, params),
            None => gst::Allocator::find(None)
                .and_then(|ordinary| ordinary.alloc(size, Some(params)).ok())
                .map_or(std::ptr::null_mut(), IntoGlibPtr::into_glib_ptr),
        }
    }
}

/// Answers a query about video in system memory with a stock pool, of memory that is pinned.
pub fn offer(context: &Arc<Context>, query: &mut gst::query::Allocation) -> Option<()> {
    let caps = query.get_owned().0.filter(|caps| {
        caps.features(0).is_some_and(|it| it.contains(gst::CAPS_FEATURE_MEMORY_SYSTEM_MEMORY))
    })?;
    let size = gst_video::VideoInfo::from_caps(&caps).ok()?.size().try_into().ok()?;
    let (allocator, pool) =
        (glib::Object::new::<PinnedAllocator>(), gst_video::VideoBufferPool::new());
    allocator.imp().context.get_or_init(|| context.clone());
    let mut config = pool.config();
    config.set_params(Some(&caps), size, 0, 0);
    config.set_allocator(Some(&allocator), None);
    pool.set_config(config).ok()?;
    query.add_allocation_param(Some(&allocator), gst::AllocationParams::default());
    query.add_allocation_pool(Some(&pool), size, 0, 0);
    Some(())
}

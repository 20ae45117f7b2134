//! Streams, events and launches.
#![allow(unsafe_code, reason = "launches kernels, on streams that cust cannot borrow")]

use std::cell::Cell;
use std::ptr;
use std::sync::Arc;

use bytemuck::Pod;
use cust::event::EventFlags;
use cust::stream::{Stream, StreamFlags};
use cust::sys::{self, CUevent, CUstream};

use super::context::{Current, InContext};
use super::driver::{check, cuLaunchKernelEx};
use super::{Context, Kernel, Result, dependent};
use crate::image::Extent;

pub const WARP: usize = 32;

/// A stream that someone else owns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StreamHandle(usize);

impl StreamHandle {
    /// The default stream of whichever context is current.
    pub const DEFAULT: Self = Self(0);

    /// # Safety
    /// The stream outlives every use of the value, and is used only with its own context.
    pub unsafe fn new(stream: CUstream) -> Self {
        Self(stream as usize)
    }

    pub fn raw(self) -> CUstream {
        self.0 as CUstream
    }
}

pub struct OwnedStream(InContext<Stream>);

impl OwnedStream {
    /// The stream waits for earlier work on the default stream, where producers that know
    /// nothing of streams leave theirs.
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        Self::with_flags(context, StreamFlags::DEFAULT)
    }

    /// A non-blocking stream, which does not synchronize with the default stream.
    pub fn independent(context: &Arc<Context>) -> Result<Self> {
        Self::with_flags(context, StreamFlags::NON_BLOCKING)
    }

    fn with_flags(context: &Arc<Context>, flags: StreamFlags) -> Result<Self> {
        let _current = context.enter()?;
        Ok(Self(InContext::new(context, Stream::new(flags, None)?)))
    }

    pub fn handle(&self) -> StreamHandle {
        StreamHandle(self.0.as_inner() as usize)
    }
}

/// The size of a launch. A block is one warp wide.
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    pub blocks_across: usize,
    pub blocks_down: usize,
    pub warps_per_block: usize,
}

impl Grid {
    /// One row of blocks with at least so many threads.
    pub fn linear(threads: usize, warps_per_block: usize) -> Self {
        Self {
            blocks_across: threads.div_ceil(WARP * warps_per_block),
            blocks_down: 1,
            warps_per_block,
        }
    }

    /// Blocks of `block_bytes` by `block_rows` that cover `extent`.
    pub fn covering(
        extent: Extent,
        block_bytes: usize,
        block_rows: usize,
        warps_per_block: usize,
    ) -> Self {
        Self {
            blocks_across: extent.row_bytes.div_ceil(block_bytes),
            blocks_down: extent.rows.div_ceil(block_rows),
            warps_per_block,
        }
    }
}

/// A stream to put work on, with its context current.
pub struct Queue<'a> {
    context: &'a Arc<Context>,
    stream: StreamHandle,
    has_launched: Cell<bool>,
    _current: Current<'a>,
}

impl<'a> Queue<'a> {
    pub fn enter(context: &'a Arc<Context>, stream: StreamHandle) -> Result<Self> {
        Ok(Self { context, stream, has_launched: Cell::new(false), _current: context.enter()? })
    }

    pub fn context(&self) -> &Arc<Context> {
        self.context
    }

    pub fn multiprocessors(&self) -> usize {
        self.context.multiprocessors
    }

    pub fn stream(&self) -> StreamHandle {
        self.stream
    }

    /// Spins until the work of all of the context's streams has run.
    pub fn synchronize_context(&self) -> Result<()> {
        // SAFETY: the context is current.
        check(unsafe { sys::cuCtxSynchronize() })
    }

    /// # Safety
    /// `args` has the layout of the kernel's one parameter, and with this grid the kernel
    /// touches only memory that stays allocated until it has run.
    pub unsafe fn launch(&self, kernel: &Kernel, grid: Grid, args: &impl Pod) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe { self.launch_for_slots(kernel, grid, 1, args) }
    }

    /// Launches `grid` for each of so many slots, whose number a kernel finds in `block_z`.
    ///
    /// # Safety
    /// As for [`Self::launch`].
    pub unsafe fn launch_for_slots(
        &self,
        kernel: &Kernel,
        grid: Grid,
        slots: usize,
        args: &impl Pod,
    ) -> Result<()> {
        assert_eq!(size_of_val(args), kernel.argument_bytes, "the kernel takes another struct");
        let mut parameters = [ptr::from_ref(args).cast_mut().cast()];
        let (parameters, extra) = (parameters.as_mut_ptr(), ptr::null_mut());
        let (function, stream) = (kernel.handle(), self.stream.raw());
        let blocks @ [x, y, z] = [grid.blocks_across, grid.blocks_down, slots].map(|it| it as u32);
        let block @ [lanes, warps, _] = [WARP as u32, grid.warps_per_block as u32, 1];
        // A job's first kernel follows other people's work, which may take long.
        let is_dependent = self.has_launched.replace(true)
            && self.context.code_major >= dependent::LEAST_COMPUTE_MAJOR;
        // SAFETY: the driver only reads the parameters, and the caller vouches for the rest. On such
        // a GPU each kernel begins by waiting for the one before.
        check(unsafe {
            if is_dependent {
                let config = dependent::Config::new(blocks, block, stream);
                cuLaunchKernelEx(&config, function, parameters, extra)
            } else {
                sys::cuLaunchKernel(
                    function, x, y, z, lanes, warps, 1, 0, stream, parameters, extra,
                )
            }
        })
    }
}

struct RawEvent(CUevent);

// SAFETY: an event belongs to a context, not to a thread.
unsafe impl Send for RawEvent {}

impl Drop for RawEvent {
    fn drop(&mut self) {
        // SAFETY: the event is ours, and the driver lets a pending one be destroyed.
        unsafe { sys::cuEventDestroy_v2(self.0) };
    }
}

/// A point in a stream. cust's events record only on its own streams.
pub struct Event(InContext<RawEvent>);

impl Event {
    /// An event for streams to wait on.
    pub fn for_streams(queue: &Queue<'_>) -> Result<Self> {
        Self::new(queue, EventFlags::DISABLE_TIMING)
    }

    /// An event that a thread sleeps on. The driver's default is to spin a core.
    pub fn for_threads(queue: &Queue<'_>) -> Result<Self> {
        Self::new(queue, EventFlags::DISABLE_TIMING | EventFlags::BLOCKING_SYNC)
    }

    fn new(queue: &Queue<'_>, flags: EventFlags) -> Result<Self> {
        let mut event = ptr::null_mut();
        // SAFETY: `event` is writable.
        check(unsafe { sys::cuEventCreate(&mut event, flags.bits()) })?;
        Ok(Self(InContext::new(queue.context, RawEvent(event))))
    }

    pub fn record(&self, stream: StreamHandle) -> Result<()> {
        // SAFETY: both handles are live.
        check(unsafe { sys::cuEventRecord(self.0.0, stream.raw()) })
    }

    /// Records all of the context's streams at once. Needs a driver for CUDA 12.5.
    pub fn record_context(&self, queue: &Queue<'_>) -> Result<()> {
        // SAFETY: both handles are live.
        check(unsafe { super::driver::cuCtxRecordEvent(queue.context.handle(), self.0.0) })
    }

    /// Blocks until the recorded point is reached; returns at once if there is none.
    pub fn wait(&self) -> Result<()> {
        // SAFETY: the event is live.
        check(unsafe { sys::cuEventSynchronize(self.0.0) })
    }

    /// Blocks until all that is queued has run.
    pub fn synchronize(&self, queue: &Queue<'_>) -> Result<()> {
        self.record(queue.stream)?;
        self.wait()
    }

    /// Makes the later work of `then` wait for what is now queued on `first`.
    pub fn order(&self, first: StreamHandle, then: StreamHandle) -> Result<()> {
        self.record(first)?;
        self.wait_event(then)
    }

    /// Makes the later work of `then` wait for the recorded point.
    pub fn wait_event(&self, then: StreamHandle) -> Result<()> {
        // SAFETY: both handles are live.
        check(unsafe { sys::cuStreamWaitEvent(then.raw(), self.0.0, 0) })
    }
}

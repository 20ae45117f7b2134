//! Keeps CUDA memory mapped, and its stream in order with ours, while our work uses it.
//!
//! A producer pushes memory that is finished, or pending on the memory's own stream, and pools
//! reuse memory without waiting. So memory on our stream needs nothing, memory on another is
//! ordered with ours before and after, and memory with none must be kept until the work has run.

use cudavision_core::gpu::{DeviceSpan, Event, StreamHandle};

use crate::cuda::gstcuda::{CudaMemory, CudaStream, DeviceMap};
use crate::error::Error;

pub struct StreamGuard<'a> {
    ours: StreamHandle,
    handover: &'a Event,
    maps: Vec<DeviceMap<'a>>,
    foreign_streams: Vec<CudaStream>,
}

impl<'a> StreamGuard<'a> {
    /// `handover` is an event of the memories' context, which must be current for the other calls.
    pub fn new(ours: StreamHandle, handover: &'a Event) -> Self {
        Self { ours, handover, maps: Vec::new(), foreign_streams: Vec::new() }
    }

    /// Gives the memory for the work that is queued next, and whether it has a stream.
    pub fn acquire(
        &mut self,
        memory: CudaMemory<'a>,
        access: gst::ffi::GstMapFlags,
    ) -> Result<(DeviceSpan, bool), Error> {
        // The map may queue an upload, so it comes before the ordering.
        let (map, stream) = (memory.map(access)?, memory.stream());
        let acquired = (map.span(), stream.is_some());
        if let Some(theirs) = stream.filter(|theirs| theirs.handle() != self.ours) {
            self.handover.order(theirs.handle(), self.ours)?;
            self.foreign_streams.push(theirs);
        }
        self.maps.push(map);
        Ok(acquired)
    }

    /// Makes the owners' later work wait for what is now queued. Synchronizing would do as well.
    pub fn release(&mut self) -> Result<(), Error> {
        if !self.foreign_streams.is_empty() {
            self.handover.record(self.ours)?;
        }
        let wait = |theirs: CudaStream| self.handover.wait_event(theirs.handle());
        Ok(self.foreign_streams.drain(..).try_for_each(wait)?)
    }
}

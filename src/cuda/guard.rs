//! CUDA memory of others, while work on our stream uses it.
//!
//! A producer pushes memory that is finished, or pending on the memory's own stream, and pools
//! reuse memory without waiting. So memory on our stream needs nothing, memory on another is
//! ordered with ours before and after, and memory with none must be kept until the work has run.

use cudavision_core::gpu::{DeviceSpan, Event, StreamHandle};

use crate::cuda::gstcuda::{CudaMemory, CudaStream, DeviceMap};
use crate::cuda::planes::unmappable;
use crate::error::Error;

pub struct StreamGuard<'a> {
    ours: StreamHandle,
    handover: &'a Event,
    maps: Vec<DeviceMap<'a>>,
    foreign_streams: Vec<CudaStream>,
    has_unordered: bool,
}

impl<'a> StreamGuard<'a> {
    /// `handover` is an event of the memories' context, which must be current for the other calls.
    pub fn new(ours: StreamHandle, handover: &'a Event) -> Self {
        Self { ours, handover, maps: Vec::new(), foreign_streams: Vec::new(), has_unordered: false }
    }

    /// Work that is queued next may use the span.
    pub fn take(
        &mut self,
        memory: CudaMemory<'a>,
        access: gst::ffi::GstMapFlags,
    ) -> Result<DeviceSpan, Error> {
        // The map may queue an upload, so it comes before the ordering.
        let map = memory.map(access).ok_or_else(unmappable)?;
        match memory.stream() {
            Some(theirs) if theirs.handle() != self.ours => {
                self.handover.order(theirs.handle(), self.ours)?;
                self.foreign_streams.push(theirs);
            }
            stream => self.has_unordered |= stream.is_none(),
        }
        let span = map.span();
        self.maps.push(map);
        Ok(span)
    }

    /// Whether some of the memory must stay out of its pool until the work has run.
    pub fn has_unordered(&self) -> bool {
        self.has_unordered
    }

    /// Holds the owners' later work until what is now queued has run. A wait for that does as well.
    pub fn give_back(self) -> Result<(), Error> {
        if !self.foreign_streams.is_empty() {
            self.handover.record(self.ours)?;
        }
        Ok(self
            .foreign_streams
            .iter()
            .try_for_each(|theirs| self.handover.wait_event(theirs.handle()))?)
    }
}

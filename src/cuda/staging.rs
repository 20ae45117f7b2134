//! Brings an input frame to where kernels can read it.
#![allow(unsafe_code, reason = "queues a copy")]

use cudavision_core::gpu::{DeviceFrame, DevicePlane, DeviceSpan, Queue, Uploader};
use cudavision_core::image::{Extent, PerPlane, PlaneLayout};
use cudavision_core::lazy::get_or_try;

use crate::cuda::gstcuda::{CudaMemory, DeviceMap};
use crate::cuda::planes::{device_planes, unmappable, with_host_planes};
use crate::error::Error;

/// A buffer, and where its planes lie.
pub struct Frame<'a, B> {
    pub buffer: B,
    pub layouts: &'a [PlaneLayout],
}

impl<B> Frame<'_, B> {
    pub fn extents(&self) -> PerPlane<Extent> {
        self.layouts.iter().map(|layout| layout.extent).collect()
    }

    pub fn suits_kernels(&self, span: DeviceSpan) -> bool {
        self.layouts.iter().all(|&layout| span.suits_kernels(layout))
    }
}

/// Brings input into a form that kernels can read. Each part is allocated when first needed.
#[derive(Default)]
pub struct InputStaging {
    uploader: Option<Uploader>,
    realigned: Option<DeviceFrame>,
}

impl InputStaging {
    /// `span` is the input's memory, if that is in our context.
    pub fn planes(
        &mut self,
        queue: &Queue<'_>,
        input: &Frame<'_, &gst::Buffer>,
        span: Option<DeviceSpan>,
    ) -> Result<PerPlane<DevicePlane>, Error> {
        let Some(span) = span else {
            let uploader =
                get_or_try(&mut self.uploader, || Uploader::new(queue, &input.extents()))?;
            return with_host_planes(input.buffer, input.layouts, |planes| {
                Ok(uploader.upload(queue, planes)?.iter().copied().collect())
            });
        };
        let planes = device_planes(span, input.layouts)?;
        if input.suits_kernels(span) {
            return Ok(planes);
        }
        let frame =
            get_or_try(&mut self.realigned, || DeviceFrame::allocate(queue, &input.extents()))?;
        for (aligned, plane) in frame.planes().iter().zip(planes) {
            // SAFETY: the caller keeps the input from being reused until its work has run.
            unsafe { aligned.copy_from(queue, plane)? };
        }
        Ok(frame.planes().iter().copied().collect())
    }
}

pub fn map(memory: CudaMemory<'_>, access: gst::ffi::GstMapFlags) -> Result<DeviceMap<'_>, Error> {
    memory.map(access).ok_or_else(unmappable)
}

//! Device memory for the frames that kernels cannot read or write where they are.
#![allow(unsafe_code, reason = "queues a copy")]

use std::collections::HashMap;

use cudavision_core::gpu::{
    ByteUploader, DeviceFrame, DeviceMemory, DevicePlane, DeviceSpan, Downloader, Queue,
    ROW_ALIGNMENT, Uploader,
};
use cudavision_core::image::{Extent, PerPlane, PlaneLayout};
use cudavision_core::lazy::get_or_try;

use super::Lane;
use crate::cuda::planes::{Input, with_host_planes};
use crate::error::Error;

/// A source, and the index of one of its job's inputs.
pub type InputKey = (u32, usize);

/// Each part is allocated when it is first needed.
#[derive(Default)]
pub struct Staging {
    aligned_output: Option<DeviceFrame>,
    pub inputs: HashMap<InputKey, InputStaging>,
    pub tensors: HashMap<usize, ByteUploader>,
    output: Option<Downloader>,
}

#[derive(Default)]
pub struct InputStaging {
    extents: PerPlane<Extent>,
    uploader: Option<Uploader>,
    /// A copy of a frame in pinned memory, with its padding.
    mirror: Option<DeviceMemory>,
    realigned: Option<DeviceFrame>,
}

fn extents_of(layouts: &[PlaneLayout]) -> PerPlane<Extent> {
    layouts.iter().map(|layout| layout.extent).collect()
}

impl Staging {
    pub(super) fn input(
        &mut self,
        key: InputKey,
        layouts: &[PlaneLayout],
        lane: &Lane,
    ) -> Result<&mut InputStaging, Error> {
        let (staging, extents) = (self.inputs.entry(key).or_default(), extents_of(layouts));
        if staging.extents != extents {
            // Pending work may still read the memory of the old size.
            if !staging.extents.is_empty() {
                lane.synchronize()?;
            }
            *staging = InputStaging { extents, ..InputStaging::default() };
        }
        Ok(staging)
    }

    /// Where kernels write an output whose own rows do not suit them.
    pub(super) fn aligned_output(
        &mut self,
        layouts: &[PlaneLayout],
        lane: &Lane,
    ) -> Result<&DeviceFrame, Error> {
        let (queue, extents) = (lane.queue()?, extents_of(layouts));
        let is_other =
            |old: &DeviceFrame| !old.planes().iter().map(|it| it.extent()).eq(extents.clone());
        if self.aligned_output.as_ref().is_some_and(is_other) {
            lane.synchronize()?;
            self.aligned_output = None;
        }
        Ok(get_or_try(&mut self.aligned_output, || DeviceFrame::allocate(&queue, &extents))?)
    }

    /// Copies that to `planes`, which the submission has acquired.
    pub(super) fn copy_output(
        &self,
        queue: &Queue<'_>,
        planes: &[DevicePlane],
    ) -> Result<(), Error> {
        let mut pairs = planes.iter().zip(self.aligned_output.iter().flat_map(DeviceFrame::planes));
        // SAFETY: the frame is freed only after a wait, and the submission keeps the planes.
        Ok(pairs.try_for_each(|(to, from)| unsafe { to.copy_from(queue, *from) })?)
    }

    /// Each download has waited for its work, so the memory of another size can go at once.
    pub fn output(
        &mut self,
        queue: &Queue<'_>,
        layouts: &[PlaneLayout],
    ) -> Result<&mut Downloader, Error> {
        let extents = extents_of(layouts);
        self.output.take_if(|old| !old.planes().iter().map(|it| it.extent()).eq(extents.clone()));
        Ok(get_or_try(&mut self.output, || Downloader::new(queue, &extents))?)
    }
}

impl InputStaging {
    pub fn upload(
        &mut self,
        queue: &Queue<'_>,
        input: Input<'_>,
    ) -> Result<PerPlane<DevicePlane>, Error> {
        let uploader = get_or_try(&mut self.uploader, || Uploader::new(queue, &self.extents))?;
        with_host_planes(input.buffer, input.layouts, |planes| {
            Ok(uploader.upload(queue, planes)?.iter().copied().collect())
        })
    }

    /// Queues a copy of `bytes`, which are pinned. The submission must keep them until it has run.
    pub(super) fn mirror(&mut self, bytes: &[u8], lane: &Lane) -> Result<DeviceSpan, Error> {
        // Kernels may read a row's last vector whole.
        let (queue, room) = (lane.queue()?, bytes.len() + ROW_ALIGNMENT);
        if self.mirror.as_ref().is_some_and(|old| old.span().bytes() < room) {
            lane.synchronize()?;
            self.mirror = None;
        }
        let span = get_or_try(&mut self.mirror, || DeviceMemory::zeroed(&queue, room))?.span();
        // SAFETY: the memory is freed only after a wait, and the submission keeps the bytes.
        unsafe { span.write(&queue, bytes) }?;
        Ok(span)
    }

    /// Copies `planes`, which the submission has acquired, to rows that start on 16 bytes.
    pub fn realign(
        &mut self,
        queue: &Queue<'_>,
        planes: &[DevicePlane],
    ) -> Result<PerPlane<DevicePlane>, Error> {
        let frame =
            get_or_try(&mut self.realigned, || DeviceFrame::allocate(queue, &self.extents))?;
        for (aligned, &plane) in frame.planes().iter().zip(planes) {
            // SAFETY: the submission keeps the input from being reused until its work has run.
            unsafe { aligned.copy_from(queue, plane)? };
        }
        Ok(frame.planes().iter().copied().collect())
    }
}

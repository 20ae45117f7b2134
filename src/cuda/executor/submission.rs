//! The buffers of one round of work, from their mapping to their release.

use cudavision_core::gpu::{DevicePlane, DeviceSpan, Queue};
use cudavision_core::image::{PerPlane, PlaneLayout, PlaneMut};
use cudavision_core::lazy::get_or_try;
use gst::ffi::{GST_MAP_READ, GST_MAP_WRITE};

use super::guard::StreamGuard;
use super::release::DeferredRelease;
use super::staging::{InputKey, Staging};
use super::{Executor, Lane};
use crate::cuda::pinned;
use crate::cuda::planes::{Input, as_cuda, cuda_memory, device_planes, suits_kernels};
use crate::cuda::tensors::Stored;
use crate::error::{Error, unmappable};
use crate::log::CAT;

/// Each method gives where the work that is queued next finds a buffer. That memory is checked
/// against the layouts, and is neither freed nor reused before the work has run.
pub struct Submission<'a> {
    lane: &'a Lane,
    staging: &'a mut Staging,
    guard: StreamGuard<'a>,
    /// Inputs that name no stream, and so must stay out of their pools until the work has run.
    unordered: Vec<gst::Buffer>,
    /// An output in system memory.
    download: Option<(&'a mut gst::BufferRef, &'a [PlaneLayout])>,
    /// The planes of an output whose rows do not suit kernels.
    unaligned: PerPlane<DevicePlane>,
    must_wait: bool,
    // Last, so that the context is current while the others are dropped.
    queue: Queue<'a>,
}

impl<'a> Submission<'a> {
    pub(super) fn new(lane: &'a Lane, staging: &'a mut Staging) -> Result<Self, Error> {
        let (queue, guard) =
            (lane.queue()?, StreamGuard::new(lane.stream.handle(), &lane.handover));
        Ok(Self {
            lane,
            staging,
            guard,
            unordered: Vec::new(),
            download: None,
            unaligned: PerPlane::new(),
            must_wait: false,
            queue,
        })
    }

    pub fn queue(&self) -> &Queue<'a> {
        &self.queue
    }

    /// Makes the submission end with a wait, for results that the host reads.
    pub fn await_results(&mut self) {
        self.must_wait = true;
    }

    /// A picture in any memory. One that kernels cannot read is copied to the staging of `key`.
    pub fn read(
        &mut self,
        key: InputKey,
        input: Input<'a>,
    ) -> Result<PerPlane<DevicePlane>, Error> {
        let (span, is_ordered) = match self.lane.device.context.own_memory_of(input.buffer) {
            Some(memory) => self.guard.acquire(memory, GST_MAP_READ)?,
            None => {
                let staging = self.staging.input(key, input.layouts, self.lane)?;
                let Some(bytes) = pinned::map(&self.lane.device.gpu, input.buffer) else {
                    return staging.upload(&self.queue, input);
                };
                (staging.mirror(&bytes, self.lane)?, false)
            }
        };
        self.unordered.extend((!is_ordered).then(|| input.buffer.clone()));
        let planes = device_planes(span, input.layouts)?;
        if suits_kernels(span, input.layouts) {
            return Ok(planes);
        }
        self.staging.input(key, input.layouts, self.lane)?.realign(&self.queue, &planes)
    }

    /// The address of a tensor in any memory. One outside our context comes through the host.
    pub fn read_tensor(&mut self, index: usize, tensor: Stored<'a>) -> Result<u64, Error> {
        let memory = as_cuda(tensor.memory).filter(|it| it.is_in(&self.lane.device.context));
        let Some(memory) = memory else {
            let uploader = self.staging.tensors.entry(index).or_default();
            return Ok(uploader.upload(&self.queue, &[&tensor.map()?[..tensor.bytes]])?);
        };
        let (span, is_ordered) = self.guard.acquire(memory, GST_MAP_READ)?;
        self.must_wait |= !is_ordered;
        Ok(span.address())
    }

    /// A picture in our context that no one else holds, to be changed in place.
    pub fn modify(&mut self, frame: Input<'a>) -> Result<PerPlane<DevicePlane>, Error> {
        let memory = self.lane.device.context.own_memory_of(frame.buffer).ok_or_else(unmappable)?;
        let (span, is_ordered) = self.guard.acquire(memory, GST_MAP_READ | GST_MAP_WRITE)?;
        self.must_wait |= !is_ordered;
        device_planes(span, frame.layouts)
    }

    /// CUDA memory from a pool of ours, or of downstream's.
    pub fn write_memory(&mut self, memory: &'a gst::MemoryRef) -> Result<DeviceSpan, Error> {
        let memory = as_cuda(memory).ok_or_else(unmappable)?;
        let is_ours = memory.stream().is_some_and(|it| it.handle() == self.lane.stream.handle());
        self.must_wait |= !is_ours;
        Ok(self.guard.acquire(memory, GST_MAP_WRITE)?.0)
    }

    /// An output in any memory, with the planes of a picture if `is_picture`. There may be only
    /// one in system memory.
    pub fn write(
        &mut self,
        buffer: &'a mut gst::BufferRef,
        layouts: &'a [PlaneLayout],
        is_picture: bool,
    ) -> Result<PerPlane<DevicePlane>, Error> {
        if cuda_memory(buffer).is_none() {
            self.download = Some((buffer, layouts));
            return Ok(self
                .staging
                .output(&self.queue, layouts)?
                .planes()
                .iter()
                .copied()
                .collect());
        }
        let span = self.write_memory(buffer.peek_memory(0))?;
        let planes = device_planes(span, layouts)?;
        if !is_picture || suits_kernels(span, layouts) {
            return Ok(planes);
        }
        self.unaligned = planes;
        Ok(self.staging.aligned_output(layouts, self.lane)?.planes().iter().copied().collect())
    }

    /// Queues `work` on the stream of `other`, in order with this submission's. The two may be in
    /// different contexts.
    pub fn detour(
        &mut self,
        other: &Executor,
        work: impl FnOnce(&Queue<'_>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.lane.precede(&other.lane)?;
        let queued = work(&other.queue()?).and_then(|()| other.lane.precede(self.lane));
        queued.inspect_err(|_| drop(other.synchronize()))
    }

    pub(super) fn finish(&mut self, release: &mut Option<DeferredRelease>) -> Result<(), Error> {
        if let Some((buffer, layouts)) = self.download.take() {
            let is_pinned = pinned::map(&self.lane.device.gpu, buffer).is_some();
            let mut map = buffer.map_writable().map_err(|_| unmappable())?;
            let (downloader, queue) = (self.staging.output(&self.queue, layouts)?, &self.queue);
            let planes = &mut PlaneMut::split(&mut map, layouts)?;
            return Ok(downloader.download(queue, planes, is_pinned)?);
        }
        self.staging.copy_output(&self.queue, &self.unaligned)?;
        if self.must_wait {
            gst::trace!(
                CAT,
                "Waiting for the GPU: the host needs a result, or a memory lacks our stream"
            );
            return self.lane.synchronize();
        }
        if !self.unordered.is_empty() {
            let Lane { device, stream, .. } = self.lane;
            let release =
                get_or_try(release, || DeferredRelease::start(&self.queue, device, stream))?;
            release.keep(std::mem::take(&mut self.unordered))?;
        }
        self.guard.release()
    }
}

//! Runs a plan on one CUDA stream: gets the frame there, orders the work, and gets the result back.
//!
//! A producer pushes memory that is finished, or pending on the memory's own stream, and pools
//! reuse memory without waiting. So input on our stream needs nothing, input on another is
//! ordered with ours before and after, and input with none is kept until it has been read. We
//! wait only for output that cannot name our stream.

use std::sync::Arc;

use super::backend::{Device, Stream};
use super::error::Error;
use super::frame::{device_planes, unmappable, with_host_planes};
use super::gstcuda::CudaMemory;
use super::keeper::Keeper;
use crate::gpu::{DeviceFrame, DevicePlane, Downloader, Event, Queue, Uploader};
use crate::image::{Extent, PerPlane, PlaneLayout, PlaneMut, Shape};
use crate::ops::{LoadedPlan, Plan};

pub struct Session {
    plan: Option<Box<dyn LoadedPlan>>,
    // Each is allocated when a frame first needs it.
    uploader: Option<Uploader>,
    realigned: Option<DeviceFrame>,
    downloader: Option<Downloader>,
    keeper: Option<Keeper>,
    handover: Event,
    finished: Event,
    pub stream: Stream,
    pub device: Arc<Device>,
}

/// A buffer, and where its planes lie.
pub struct Frame<'a, B> {
    pub buffer: B,
    pub layouts: &'a [PlaneLayout],
}

impl<B> Frame<'_, B> {
    fn extents(&self) -> PerPlane<Extent> {
        self.layouts.iter().map(|layout| layout.extent).collect()
    }
}

/// `Option::get_or_insert_with`, for a constructor that can fail.
fn get_or_try<T, E>(
    slot: &mut Option<T>,
    make: impl FnOnce() -> Result<T, E>,
) -> Result<&mut T, E> {
    match slot {
        Some(value) => Ok(value),
        None => Ok(slot.insert(make()?)),
    }
}

impl Session {
    pub fn new(device: Arc<Device>, stream: Stream) -> Result<Self, Error> {
        let queue = Queue::enter(&device.gpu, stream.handle())?;
        let (handover, finished) = (Event::for_streams(&queue)?, Event::for_threads(&queue)?);
        drop(queue);
        Ok(Self {
            plan: None,
            uploader: None,
            realigned: None,
            downloader: None,
            keeper: None,
            handover,
            finished,
            stream,
            device,
        })
    }

    /// The next frame will load its plan afresh.
    pub fn unload(&mut self) -> Result<(), Error> {
        self.finished.drain(&Queue::enter(&self.device.gpu, self.stream.handle())?)?;
        self.plan = None;
        Ok(())
    }

    /// After an error, drop the session before the buffers: work on them may be pending.
    #[allow(unsafe_code, reason = "launches the plan")]
    pub fn run(
        &mut self,
        plan: &dyn Plan,
        input: Frame<'_, &gst::Buffer>,
        output: Frame<'_, &mut gst::BufferRef>,
        output_shape: Shape,
    ) -> Result<(), Error> {
        let ours = self.stream.handle();
        let queue = Queue::enter(&self.device.gpu, ours)?;
        let plan = get_or_try(&mut self.plan, || plan.load(&queue))?;
        let context = &self.device.context;

        let input_memory =
            context.library.memory_of(input.buffer).filter(|memory| memory.is_in(context));
        let input_stream = input_memory.and_then(CudaMemory::stream);
        let foreign_stream =
            input_stream.as_ref().map(|stream| stream.handle()).filter(|&theirs| theirs != ours);
        let input_map = input_memory
            .map(|memory| memory.map(gst::ffi::GST_MAP_READ).ok_or_else(unmappable))
            .transpose()?;
        if let Some(theirs) = foreign_stream {
            self.handover.order(theirs, ours)?;
        }
        let source: PerPlane<DevicePlane> = match input_map.as_ref().map(|map| map.span()) {
            Some(span) if input.layouts.iter().all(|&layout| span.suits_kernels(layout)) => {
                device_planes(span, input.layouts)?
            }
            Some(span) => {
                let frame = get_or_try(&mut self.realigned, || {
                    DeviceFrame::allocate(&queue, &input.extents())
                })?;
                for (aligned, plane) in
                    frame.planes().iter().zip(device_planes(span, input.layouts)?)
                {
                    // SAFETY: the input is not reused before the copy has run, as for the launch.
                    unsafe { aligned.copy_from(&queue, plane)? };
                }
                frame.planes().iter().copied().collect()
            }
            None => {
                let uploader =
                    get_or_try(&mut self.uploader, || Uploader::new(&queue, &input.extents()))?;
                with_host_planes(input.buffer, input.layouts, |planes| {
                    Ok(uploader.upload(&queue, planes)?.iter().copied().collect())
                })?
            }
        };

        let Some(output_memory) = context.library.memory_of(output.buffer) else {
            let downloader =
                get_or_try(&mut self.downloader, || Downloader::new(&queue, &output.extents()))?;
            // SAFETY: the planes are checked or our own, and the download waits for the work.
            unsafe { plan.launch(&queue, &source, downloader.planes())? };
            let mut map = output.buffer.map_writable().map_err(|_| unmappable())?;
            return Ok(
                downloader.download(&queue, &mut PlaneMut::split(&mut map, output.layouts)?)?
            );
        };
        let output_map = output_memory.map(gst::ffi::GST_MAP_WRITE).ok_or_else(unmappable)?;
        let span = output_map.span();
        if matches!(output_shape, Shape::Picture(_))
            && !output.layouts.iter().all(|&layout| span.suits_kernels(layout))
        {
            return Err(Error::Buffer(
                "downstream's pool gave rows that are not aligned to 16 bytes".into(),
            ));
        }
        // SAFETY: the planes were checked above, and the ordering below keeps both buffers from
        // being reused before the work has run.
        unsafe { plan.launch(&queue, &source, &device_planes(span, output.layouts)?)? };

        let output_names_our_stream =
            output_memory.stream().is_some_and(|stream| stream.handle() == ours);
        if !output_names_our_stream {
            self.finished.drain(&queue)?;
        } else if let Some(theirs) = foreign_stream {
            self.handover.order(ours, theirs)?;
        } else if input_memory.is_some() && input_stream.is_none() {
            get_or_try(&mut self.keeper, || Keeper::start(&queue, &self.device, &self.stream))?
                .keep(input.buffer);
        }
        Ok(())
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // Pending work may use the memory that the fields are about to free.
        let _ = self.unload();
    }
}

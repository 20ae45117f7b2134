//! Runs a plan on one CUDA stream: gets the frame there, orders the work, and gets the result back.
//!
//! A producer pushes memory that is finished, or pending on the memory's own stream, and pools
//! reuse memory without waiting. So input on our stream needs nothing, input on another is
//! ordered with ours before and after, and input with none is kept until it has been read. We
//! wait only for output that cannot name our stream.
#![allow(unsafe_code, reason = "launches the plan")]

use std::sync::Arc;

use super::backend::{Device, Stream};
use super::error::Error;
use super::frame::{device_planes, unmappable};
use super::gstcuda::{CudaMemory, CudaStream, DeviceMap};
use super::intake::{Frame, Intake, get_or_try, map};
use super::keeper::Keeper;
use crate::gpu::{Downloader, Event, Queue};
use crate::image::{PlaneMut, Shape};
use crate::ops::{LoadedPlan, Plan};

pub struct Session {
    plan: Option<Box<dyn LoadedPlan>>,
    intake: Intake,
    downloader: Option<Downloader>,
    keeper: Option<Keeper>,
    handover: Event,
    finished: Event,
    pub stream: Stream,
    pub device: Arc<Device>,
}

impl Session {
    pub fn new(device: Arc<Device>, stream: Stream) -> Result<Self, Error> {
        let queue = Queue::enter(&device.gpu, stream.handle())?;
        let (handover, finished) = (Event::for_streams(&queue)?, Event::for_threads(&queue)?);
        drop(queue);
        let intake = Intake::default();
        Ok(Self {
            plan: None,
            intake,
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
    pub fn run(
        &mut self,
        plan: &dyn Plan,
        input: Frame<'_, &gst::Buffer>,
        output: Frame<'_, &mut gst::BufferRef>,
        output_shape: Shape,
    ) -> Result<(), Error> {
        let (context, ours) = (&self.device.context, self.stream.handle());
        let queue = Queue::enter(&self.device.gpu, ours)?;
        let plan = get_or_try(&mut self.plan, || plan.load(&queue))?;

        // The map may queue an upload, so it comes before the ordering.
        let input_memory =
            context.library.memory_of(input.buffer).filter(|memory| memory.is_in(context));
        let input_map =
            input_memory.map(|memory| map(memory, gst::ffi::GST_MAP_READ)).transpose()?;
        let input_stream = input_memory.and_then(CudaMemory::stream);
        let foreign_stream =
            input_stream.as_ref().map(CudaStream::handle).filter(|&theirs| theirs != ours);
        if let Some(theirs) = foreign_stream {
            self.handover.order(theirs, ours)?;
        }
        let source = self.intake.planes(&queue, &input, input_map.as_ref().map(DeviceMap::span))?;

        let Some(output_memory) = context.library.memory_of(output.buffer) else {
            let downloader =
                get_or_try(&mut self.downloader, || Downloader::new(&queue, &output.extents()))?;
            // SAFETY: the planes are checked or our own, and the download waits for the work.
            unsafe { plan.launch(&queue, &source, downloader.planes())? };
            let mut map = output.buffer.map_writable().map_err(|_| unmappable())?;
            downloader.download(&queue, &mut PlaneMut::split(&mut map, output.layouts)?)?;
            return Ok(());
        };
        let output_map = map(output_memory, gst::ffi::GST_MAP_WRITE)?;
        if matches!(output_shape, Shape::Picture(_)) && !output.suits_kernels(output_map.span()) {
            return Err(Error::Buffer("downstream's pool has rows not aligned to 16 bytes".into()));
        }
        // SAFETY: the planes were checked above, and what follows keeps both buffers from being
        // reused before the work has run.
        unsafe {
            plan.launch(&queue, &source, &device_planes(output_map.span(), output.layouts)?)?
        };

        if output_memory.stream().is_none_or(|stream| stream.handle() != ours) {
            self.finished.drain(&queue)?;
        } else if let Some(theirs) = foreign_stream {
            self.handover.order(ours, theirs)?;
        } else if input_memory.is_some() && input_stream.is_none() {
            let start = || Keeper::start(&queue, &self.device, &self.stream);
            get_or_try(&mut self.keeper, start)?.keep(input.buffer)?;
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

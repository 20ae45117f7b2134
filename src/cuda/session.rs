//! Runs a plan on one CUDA stream: gets the frame there, orders the work, and gets the result back.
//! We wait only for output that cannot name our stream.
#![allow(unsafe_code, reason = "launches the plan")]

use cudavision_core::gpu::{DevicePlane, Downloader, Queue};
use cudavision_core::image::{PlaneLayout, PlaneMut, Shape};
use cudavision_core::lazy::get_or_try;
use cudavision_core::ops::overlay::{self, Drawing};
use cudavision_core::ops::{self, Finding, LoadedPlan, Plan};

use crate::cuda::backend::Device;
use crate::cuda::gstcuda::CudaMemory;
use crate::cuda::guard::StreamGuard;
use crate::cuda::planes::{device_planes, unmappable};
use crate::cuda::release::DeferredRelease;
use crate::cuda::staging::{Frame, InputStaging, map};
use crate::cuda::worker::Worker;
use crate::error::Error;

pub struct Session {
    plan: Option<Box<dyn LoadedPlan>>,
    /// The one before, until the next has taken over what it learnt.
    retired: Option<Box<dyn LoadedPlan>>,
    overlay: Option<overlay::Loaded>,
    /// For each input.
    intakes: Vec<InputStaging>,
    downloader: Option<Downloader>,
    keeper: Option<DeferredRelease>,
    pub worker: Worker,
}

/// Of all inputs, one after the other.
fn planes_of<'a>(
    inputs: &[Frame<'_, &'a gst::Buffer>],
    (device, queue): (&Device, &Queue<'_>),
    intakes: &mut Vec<InputStaging>,
    loan: &mut StreamGuard<'a>,
) -> Result<Vec<DevicePlane>, Error> {
    intakes.resize_with(inputs.len(), InputStaging::default);
    let mut planes = Vec::new();
    for (input, intake) in inputs.iter().zip(intakes) {
        let memory = device.context.own_memory_of(input.buffer);
        let span = memory.map(|it| loan.take(it, gst::ffi::GST_MAP_READ)).transpose()?;
        planes.extend(intake.planes(queue, input, span)?);
    }
    Ok(planes)
}

impl Session {
    pub fn new(worker: Worker) -> Self {
        Self {
            plan: None,
            retired: None,
            overlay: None,
            intakes: Vec::new(),
            downloader: None,
            keeper: None,
            worker,
        }
    }

    /// The next frame will load its plan afresh.
    pub fn unload(&mut self) -> Result<(), Error> {
        self.worker.synchronize()?;
        // Its inputs may have other sizes.
        self.intakes.clear();
        if let Some(mut plan) = self.plan.take() {
            self.retired = plan.observer().is_some().then_some(plan);
        }
        Ok(())
    }

    /// Call it before each frame.
    pub fn load(&mut self, plan: &dyn Plan, time: Option<u64>) -> Result<(), Error> {
        let loaded =
            get_or_try(&mut self.plan, || Ok::<_, Error>(plan.load(&self.worker.queue()?)?))?;
        if let Some(mut retired) = self.retired.take() {
            ops::hand_over(retired.observer(), loaded.observer());
            // The memory that it was left with is still being cleared.
            self.worker.synchronize()?;
        }
        if let Some(observer) = loaded.observer() {
            observer.set_time(time);
        }
        Ok(())
    }

    /// Waits if the plan needs that, or if `is_final`.
    pub fn take_findings(&mut self, is_final: bool) -> Result<Vec<Finding>, Error> {
        let plan = self.plan.as_mut().or(self.retired.as_mut());
        let Some(observer) = plan.and_then(|plan| plan.observer()) else { return Ok(Vec::new()) };
        if is_final || observer.must_be_awaited() {
            self.worker.synchronize()?;
        }
        Ok(observer.take_findings())
    }

    /// Runs a plan that only looks, and whose findings must be awaited. After an error, as below.
    pub fn look(&mut self, inputs: &[Frame<'_, &gst::Buffer>]) -> Result<(), Error> {
        let (queue, mut loan) = (self.worker.queue()?, self.worker.loan());
        let source =
            planes_of(inputs, (&self.worker.device, &queue), &mut self.intakes, &mut loan)?;
        // SAFETY: the planes are checked, and the caller waits for the work.
        unsafe { self.plan.as_ref().expect("it was loaded").launch(&queue, &source, &[])? };
        Ok(())
    }

    /// After an error, drop the session before the buffers: work on them may be pending.
    pub fn run(
        &mut self,
        inputs: &[Frame<'_, &gst::Buffer>],
        output: Frame<'_, &mut gst::BufferRef>,
        output_shape: Shape,
    ) -> Result<(), Error> {
        let Worker { device, stream, .. } = &self.worker;
        let (queue, mut loan) = (self.worker.queue()?, self.worker.loan());
        let plan = self.plan.as_ref().expect("it was loaded");
        let source =
            planes_of(inputs, (&self.worker.device, &queue), &mut self.intakes, &mut loan)?;

        let Some(output_memory) = device.context.library.memory_of(output.buffer) else {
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

        if output_memory.stream().is_none_or(|theirs| theirs.handle() != stream.handle()) {
            self.worker.synchronize()
        } else if loan.has_unordered() {
            let keeper =
                get_or_try(&mut self.keeper, || DeferredRelease::start(&queue, device, stream))?;
            let mut lent =
                inputs.iter().filter(|it| device.context.own_memory_of(it.buffer).is_some());
            Ok(lent.try_for_each(|input| keeper.keep(input.buffer))?)
        } else {
            loan.give_back()
        }
    }

    /// Draws on a frame of our context that no one else holds. After an error, as above.
    pub fn draw(
        &mut self,
        drawing: &Drawing,
        memory: CudaMemory<'_>,
        layouts: &[PlaneLayout],
    ) -> Result<(), Error> {
        let (queue, mut loan) = (self.worker.queue()?, self.worker.loan());
        let overlay = get_or_try(&mut self.overlay, || overlay::Loaded::new(&queue))?;
        let span = loan.take(memory, gst::ffi::GST_MAP_READ | gst::ffi::GST_MAP_WRITE)?;
        // SAFETY: the planes are checked, and the frame's next user comes after the work.
        unsafe { overlay.launch(&queue, drawing, &device_planes(span, layouts)?)? };
        self.worker.settle(loan)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // Pending work may use the memory that the fields are about to free.
        let _ = self.unload();
    }
}

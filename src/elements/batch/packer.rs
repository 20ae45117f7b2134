//! Turns the frames of one batch into a tensor, on either backend.
//!
//! Cameras keep their own streams, since decoders that share one would wait for each other. Input
//! with no stream is simply waited for.
#![allow(unsafe_code, reason = "launches the plans")]

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use cudavision_core::image::{Picture, PlaneMut, Shape, Tensor};
use cudavision_core::lazy::get_or_try;
use cudavision_core::ops::Plan;
use cudavision_core::ops::letterbox::{Letterbox, Loaded, LoadedBatch, Slot};

use super::pad::Overrides;
use super::schedule::Taken;
use crate::base::live_mux::Arrived;
use crate::caps::VideoInput;
use crate::cuda::backend::{Device, Stream};
use crate::cuda::planes::{FrameSpec, unmappable, with_host_planes};
use crate::cuda::pool::{ActivePool, Offer};
use crate::cuda::staging::{Frame, InputStaging, map};
use crate::cuda::worker::Worker;
use crate::elements::letterbox::properties::prelude::Settings;
use crate::error::Error;
use crate::meta::frames::{self, FramesMeta, Original};
use crate::meta::origin;

/// Cameras that are alike share one, which spares a stall for each as it comes up.
struct Planned {
    key: (VideoInput, Overrides),
    plan: Letterbox,
    loaded: Option<Loaded>,
}

/// What is kept for one camera from frame to frame.
struct Lane {
    plan: u64,
    intake: InputStaging,
}

struct OnDevice {
    batch: LoadedBatch,
    worker: Worker,
}

impl OnDevice {
    fn new(device: Arc<Device>, offer: &Offer, tensor: Tensor) -> Result<Self, Error> {
        let offered = offer.pool.as_ref().and_then(|pool| device.context.stream_of_pool(pool));
        let stream = offered.map_or_else(|| device.own_stream.clone(), Stream::Shared);
        let worker = Worker::new(device, stream)?;
        let batch = LoadedBatch::new(&worker.queue()?, tensor)?;
        Ok(Self { batch, worker })
    }
}

pub struct Packer {
    settings: Settings,
    tensor: Tensor,
    lanes: HashMap<u32, Lane>,
    plans: BTreeMap<u64, Planned>,
    on_device: Option<OnDevice>,
    pool: ActivePool,
}

impl Packer {
    pub fn new(
        device: Option<Arc<Device>>,
        caps: &gst::Caps,
        tensor: Tensor,
        offer: &Offer,
        settings: Settings,
    ) -> Result<Self, Error> {
        settings.check(tensor)?;
        let spec = FrameSpec { shape: Shape::Tensor(tensor), info: None };
        let on_device = device.map(|device| OnDevice::new(device, offer, tensor)).transpose()?;
        let pool = match &on_device {
            Some(OnDevice { worker: Worker { device, stream, .. }, .. }) => {
                ActivePool::cuda(&device.context, stream.shared(), caps, &spec, offer)?
            }
            None => ActivePool::system(caps, &spec)?,
        };
        Ok(Self {
            settings,
            tensor,
            lanes: HashMap::new(),
            plans: BTreeMap::new(),
            on_device,
            pool,
        })
    }

    /// Pending work may use a lane's memory.
    fn synchronize(&self) -> Result<(), Error> {
        self.on_device.as_ref().map_or(Ok(()), |it| it.worker.synchronize())
    }

    pub fn set_settings(&mut self, settings: &Settings) -> Result<(), Error> {
        if self.settings != *settings {
            settings.check(self.tensor)?;
            self.keep_lanes(|_| false)?;
            self.settings = settings.clone();
        }
        Ok(())
    }

    pub fn keep_lanes(&mut self, is_kept: impl Fn(u32) -> bool) -> Result<(), Error> {
        if !self.lanes.keys().all(|&source| is_kept(source)) {
            self.synchronize()?;
            self.lanes.retain(|&source, _| is_kept(source));
            self.plans.retain(|&id, _| self.lanes.values().any(|lane| lane.plan == id));
        }
        Ok(())
    }

    /// Plans for the frame if need be. An error of its properties concerns this camera alone.
    pub fn admit(&mut self, source: u32, frame: &Arrived) -> Result<(), Error> {
        let key = (frame.video, Overrides::of(&frame.pad));
        if self.lanes.get(&source).is_some_and(|lane| self.plans[&lane.plan].key == key) {
            return Ok(());
        }
        self.keep_lanes(|other| other != source)?;
        let known = self.plans.iter().find(|(_, planned)| planned.key == key).map(|(&id, _)| id);
        let id = known.unwrap_or_else(|| self.plans.keys().next_back().map_or(0, |last| last + 1));
        if known.is_none() {
            let params = key.1.applied_to(&self.settings).params(&frame.video, self.tensor.size)?;
            let plan = Letterbox::plan(&params, frame.video.picture, Shape::Tensor(self.tensor))?;
            self.plans.insert(id, Planned { key, plan, loaded: None });
        }
        self.lanes.insert(source, Lane { plan: id, intake: InputStaging::default() });
        Ok(())
    }

    fn plan_of(&self, source: u32) -> &Letterbox {
        &self.plans[&self.lanes[&source].plan].plan
    }

    /// There is at least one frame, and all were admitted.
    pub fn pack(&mut self, frames: &[Taken<Arrived>]) -> Result<gst::Buffer, Error> {
        let mut buffer = self.pool.acquire()?;
        let output = buffer.make_mut();
        let result = if self.on_device.is_some() {
            self.launch(frames, output)
        } else {
            self.run(frames, output)
        };
        // Work on the buffers may be pending.
        result.inspect_err(|_| drop(self.synchronize()))?;
        self.describe(frames, output);
        Ok(buffer)
    }

    fn run(&mut self, frames: &[Taken<Arrived>], output: &mut gst::BufferRef) -> Result<(), Error> {
        let mut map = output.map_writable().map_err(|_| unmappable())?;
        for slot in 0..self.tensor.batch as usize {
            let mut target = PlaneMut::split(&mut map, &self.tensor.slot_layouts(slot))?;
            let Some(Taken { source, frame, .. }) = frames.get(slot) else {
                self.plan_of(frames[0].source).pad(&mut target);
                continue;
            };
            let plan =
                &mut self.plans.get_mut(&self.lanes[source].plan).expect("it was admitted").plan;
            with_host_planes(&frame.buffer(), &frame.layouts, |planes| {
                plan.run(planes, &mut target);
                Ok(())
            })?;
        }
        Ok(())
    }

    fn launch(&mut self, frames: &[Taken<Arrived>], output: &gst::BufferRef) -> Result<(), Error> {
        let OnDevice { batch, worker } = self.on_device.as_mut().expect("the caller looked");
        let buffers: Vec<_> = frames.iter().map(|taken| taken.frame.buffer()).collect();
        let (context, queue, mut loan) = (&worker.device.context, worker.queue()?, worker.loan());
        let mut inputs = Vec::new();

        for (Taken { source, frame, .. }, buffer) in frames.iter().zip(&buffers) {
            let lane = self.lanes.get_mut(source).expect("it was admitted");
            let Planned { plan, loaded, .. } =
                self.plans.get_mut(&lane.plan).expect("a lane keeps its plan");
            get_or_try(loaded, || Loaded::new(&queue, plan))?;
            let memory = context.own_memory_of(buffer);
            let span = memory.map(|it| loan.take(it, gst::ffi::GST_MAP_READ)).transpose()?;
            let input = Frame { buffer, layouts: &frame.layouts };
            inputs.push(lane.intake.planes(&queue, &input, span)?);
        }

        let slots = frames.iter().zip(inputs).map(|(taken, input)| Slot {
            plan: self.plans[&self.lanes[&taken.source].plan]
                .loaded
                .as_ref()
                .expect("it was loaded above"),
            input,
        });
        let memory = context.library.memory_of(output).ok_or_else(unmappable)?;
        let target = map(memory, gst::ffi::GST_MAP_WRITE)?;
        // SAFETY: the planes were checked, the pool is for this tensor, and what follows keeps the
        // inputs from being reused before the work has run.
        unsafe { batch.launch(&queue, &slots.collect::<Vec<_>>(), target.span())? };

        worker.settle(loan)
    }

    fn describe(&self, frames: &[Taken<Arrived>], output: &mut gst::BufferRef) {
        let (mut slots, mut originals) = (Vec::new(), Vec::new());
        for &Taken { source, ref frame, .. } in frames {
            let mapping = self.plan_of(source).mapping().expect("a letterbox moves pixels");
            let Picture { size, .. } = frame.video.picture;
            let mut slot = origin::one_slot_after(&frame.buffer(), size, &mapping);
            slot.set("source", source as i32);
            slots.push(slot);
            if self.settings.keep_frames {
                let first = frames::behind(frame.sample.clone(), size).into_iter().next();
                originals.extend(first.map(|original| Original { source, ..original }));
            }
        }
        origin::attach(output, self.tensor.size, slots);
        FramesMeta::add(output, originals);
    }
}

impl Drop for Packer {
    fn drop(&mut self) {
        let _ = self.synchronize();
    }
}

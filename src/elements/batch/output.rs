//! The batching thread: waits for what is due, negotiates, and pushes.

use std::time::{Duration, Instant};

use cudavision_core::image::{Shape, Size, Tensor};
use cudavision_core::lazy::get_or_try;
use cudavision_core::ops::PlanError;
use gst::prelude::*;
use gst_base::prelude::*;
use gst_base::subclass::prelude::*;

use super::Imp;
use super::packer::Packer;
use super::schedule::{self, Taken};
use crate::CAT;
use crate::base::gaps::clock_time;
use crate::base::live_mux::{Arrived, Due, Phase};
use crate::caps::{self, Memory, arrays};
use crate::cuda::backend::ActiveBackend;
use crate::cuda::pool::Offer;
use crate::elements::letterbox::properties::prelude::{Settings, consult_models};
use crate::error::Error;
use crate::meta::frames;

/// For a model that would take each picture in its own proportions, which a batch cannot do.
const USUAL_CAMERA: Size = Size::new(1920, 1080);

struct Negotiated {
    caps: gst::Caps,
    tensor: Tensor,
    /// What the properties allowed.
    options: gst::Caps,
    offer: Offer,
    /// Made with the first frames, which may bring a better context.
    packer: Option<Packer>,
}

#[derive(Default)]
pub struct Output {
    /// The batch size when nothing else decides it. 0 until a pad is linked.
    pub cameras_at_start: usize,
    negotiated: Option<Negotiated>,
}

impl Imp {
    /// Does one piece of work, or none.
    pub(super) fn turn(&self, output: &mut Output) -> Result<(), Error> {
        let timeout = Duration::from_millis(self.batching.snapshot().timeout.into());
        if self.base().set_timeout(timeout) {
            self.obj().set_latency(clock_time(timeout), None);
        }
        let Some(due) = self.base().next_due() else { return Ok(()) };
        let settings = self.settings.snapshot();
        if self.negotiate_if_needed(output, &settings)? {
            // What is due depends on the number of slots.
            return Ok(());
        }
        match due {
            Due::Output => self.push_batch(output, &settings),
            Due::EndOfStream => Err(Error::Flow(gst::FlowError::Eos)),
            Due::End(source) => {
                self.base().inbox().change_camera(source, |camera| {
                    if camera.phase == Phase::Ended {
                        camera.phase = Phase::Gone;
                    }
                });
                self.push_event(Some(frames::ended_event(source)));
                Ok(())
            }
            Due::Nothing(_) => {
                self.push_event(self.base().gap());
                Ok(())
            }
        }
    }

    fn push_event(&self, event: Option<gst::Event>) {
        if let Some(event) = event {
            self.base().ensure_segment();
            self.obj().src_pad().push_event(event);
        }
    }

    /// Gives whether it did.
    fn negotiate_if_needed(&self, output: &mut Output, settings: &Settings) -> Result<bool, Error> {
        let element = self.obj();
        let options = self.options(settings);
        if !self.base().was_asked_to_negotiate()
            && output.negotiated.as_ref().is_some_and(|old| old.options.is_strictly_equal(&options))
        {
            return Ok(false);
        }
        if output.cameras_at_start == 0 {
            output.cameras_at_start = self.base().inbox().read(|shared| shared.schedule.linked());
        }
        let pad = element.src_pad().upcast_ref();
        consult_models(&self.settings, pad, None);
        let caps = caps::choose(&options, pad, |fields| {
            self.settings.snapshot().fixate_size(Some(USUAL_CAMERA), fields);
            fields.fixate_field_nearest_int("batch", output.cameras_at_start as i32);
        });
        let Some(Shape::Tensor(tensor)) = caps.structure(0).and_then(caps::shape_of) else {
            return Err(Error::refusal(pad, &options));
        };
        if tensor.as_array().bytes() > arrays::MAX_BYTES {
            return Err(
                PlanError(format!("a {} takes more than 2 GiB", Shape::Tensor(tensor))).into()
            );
        }
        gst::debug!(CAT, imp = self, "To {caps}");
        // A model is built within these calls, or behind a queue before the query returns.
        self.base().inbox().change(|shared| shared.schedule.is_negotiating = true);
        element.set_src_caps(&caps);
        let mut query = gst::query::Allocation::new(Some(&caps), true);
        pad.peer_query(&mut query);
        consult_models(&self.settings, pad, Some(tensor));
        self.base().inbox().change(|shared| {
            shared.schedule.slots = tensor.batch as usize;
            shared.schedule.end_negotiation(Instant::now());
        });
        output.negotiated =
            Some(Negotiated { caps, tensor, options, offer: Offer::of(&query), packer: None });
        Ok(true)
    }

    fn options(&self, settings: &Settings) -> gst::Caps {
        let mut fields = caps::batches(settings.layout.allowed());
        let sizes = [
            ("width", settings.width),
            ("height", settings.height),
            ("batch", self.batching.snapshot().batch_size),
        ];
        for (name, size) in sizes.into_iter().filter(|&(_, size)| size > 0) {
            fields.set(name, size as i32);
        }
        match self.base().opened().active_backend() {
            ActiveBackend::Cuda => caps::in_any_memory(&[fields]),
            _ => caps::in_memories(&[fields], &[Memory::System]),
        }
    }

    fn push_batch(&self, output: &mut Output, settings: &Settings) -> Result<(), Error> {
        let Negotiated { caps, tensor, offer, packer, .. } =
            output.negotiated.as_mut().expect("the caller negotiated");
        let (taken, present): (_, Vec<_>) = self.base().inbox().change(|shared| {
            (
                schedule::take(&mut shared.schedule, Instant::now()),
                shared.schedule.cameras.keys().copied().collect(),
            )
        });
        let Some(first) = taken.first() else { return Ok(()) };
        let packer = get_or_try(packer, || {
            let device = self.base().opened().device_for(&first.frame.buffer())?;
            Packer::new(device, caps, *tensor, offer, settings.clone())
        })?;
        packer.set_settings(settings)?;
        packer.keep_lanes(|source| present.binary_search(&source).is_ok())?;
        let frames = self.admitted(packer, taken)?;
        let Some(time) = self.time_of(&frames) else { return Ok(()) };
        let mut buffer = packer.pack(&frames)?;
        drop(frames);

        let (element, pts) = (self.obj(), self.base().position_at(time));
        let index = self.base().inbox().change(|shared| {
            shared.outputs += 1;
            shared.outputs - 1
        });
        buffer.make_mut().set_pts(pts);
        buffer.make_mut().set_offset(index);
        if let Some(pts) = pts.filter(|_| element.has_active_control_bindings()) {
            let _ = element.sync_values(pts);
        }
        element.finish_buffer(buffer).map(drop).map_err(Error::Flow)
    }

    fn admitted(
        &self,
        packer: &mut Packer,
        taken: Vec<Taken<Arrived>>,
    ) -> Result<Vec<Taken<Arrived>>, Error> {
        let mut frames = Vec::with_capacity(taken.len());
        for taken in taken {
            match packer.admit(taken.source, &taken.frame) {
                Ok(()) => {
                    taken.frame.pad.forgive();
                    frames.push(taken);
                }
                Err(error @ Error::Properties(_)) => {
                    self.base().inbox().change_camera(taken.source, |camera| {
                        (camera.frames, camera.drops) =
                            (camera.frames.saturating_sub(1), camera.drops + 1);
                    });
                    taken.frame.pad.complain(&error);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(frames)
    }

    /// Live cameras' timestamps cannot be trusted, so there the clock is asked.
    fn time_of(&self, frames: &[Taken<Arrived>]) -> Option<gst::ClockTime> {
        let oldest = frames.iter().map(|taken| taken.arrival).min()?;
        self.base().live_time(oldest).or_else(|| frames.iter().map(|taken| taken.frame.time).min())
    }
}

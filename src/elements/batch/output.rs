//! The batching thread: it negotiates, and pushes what is due.

use std::collections::HashMap;
use std::time::Instant;

use cudavision_core::image::{MAX_BATCH, Shape, Size};
use gst::prelude::*;

use super::packer::Packer;
use super::pad::Overrides;
use super::{Batching, Imp, schedule};
use crate::base::live_mux::{Arrived, Due, Phase, Schedule};
use crate::caps::{self, Memory};
use crate::cuda::Producer;
use crate::cuda::backend::ActiveBackend;
use crate::elements::letterbox::properties::prelude::{Settings, consult_models};
use crate::error::Error;
use crate::log::log;
use crate::meta::originals;

/// For a model that would take each picture in its own proportions, which a batch cannot do.
const USUAL_CAMERA: Size = Size::new(1920, 1080);

#[derive(Default)]
pub struct Output {
    /// The batch size when nothing else decides it. 0 until a pad is linked.
    slots_at_start: usize,
    /// The most slots that one frame has taken. A batch of no set size has room for them.
    widest: usize,
    /// The packer, and the caps that the properties allowed when it was made.
    negotiated: Option<(Packer, gst::Caps)>,
}

impl Output {
    pub fn new(imp: &Imp) -> Self {
        let (pads, batching) = (imp.base().sink_pads(), imp.batching.snapshot());
        let slots = pads
            .iter()
            .filter(|pad| pad.is_linked())
            .map(|pad| Overrides::of(pad).slots(&batching));
        Self {
            slots_at_start: slots.clone().sum(),
            widest: slots.max().unwrap_or(1),
            negotiated: None,
        }
    }

    pub fn process(&mut self, imp: &Imp, due: Due) -> Result<(), Error> {
        let (base, settings) = (imp.base(), (imp.settings.snapshot(), imp.batching.snapshot()));
        if self.slots_at_start == 0 && self.negotiated.is_none() {
            *self = Self::new(imp);
        }
        let options = options(imp, &settings, self.widest);
        self.negotiated.take_if(|(_, old)| {
            base.src_pad().needs_reconfigure() || !old.is_strictly_equal(&options)
        });
        let Some((packer, _)) = &mut self.negotiated else {
            // What is due depends on the number of slots, so it is asked again afterwards.
            return self.negotiate(imp, options);
        };
        match due {
            Due::Output => return push_batch(imp, packer, settings, &mut self.widest),
            Due::EndOfStream => return Err(Error::Flow(gst::FlowError::Eos)),
            Due::End(source) => {
                base.inbox().change_camera(source, |camera| {
                    if camera.phase == Phase::Ended {
                        camera.phase = Phase::Gone;
                    }
                });
                base.push_event(originals::ended_event(source));
            }
            Due::Nothing(_) => base.gap().into_iter().for_each(|gap| base.push_event(gap)),
        }
        Ok(())
    }

    fn negotiate(&mut self, imp: &Imp, options: gst::Caps) -> Result<(), Error> {
        let base = imp.base();
        let (pad, inbox) = (base.src_pad(), base.inbox());
        pad.check_reconfigure();
        consult_models(&imp.settings, pad, None);
        let caps = caps::choose(&options, pad, |fields| {
            imp.settings.snapshot().fixate_batch(USUAL_CAMERA, self.slots_at_start, fields);
        });
        let mut producer = Producer::new(&caps).ok_or_else(|| Error::refusal(pad, &options))?;
        let Shape::Tensor(tensor) = producer.spec.shape else {
            return Err(Error::refusal(pad, &options));
        };
        producer.check_size()?;
        // A model is built within these calls, or behind a queue before the query returns.
        inbox.change(|shared| shared.schedule.is_negotiating = true);
        producer.set_offer(base.announce(&caps));
        consult_models(&imp.settings, pad, Some(tensor));
        inbox.change(|shared| {
            shared.schedule.slots = tensor.batch as usize;
            shared.schedule.end_negotiation(Instant::now());
        });
        self.negotiated = Some((Packer::new(producer, tensor), options));
        Ok(())
    }
}

fn options(imp: &Imp, (settings, batching): &(Settings, Batching), widest: usize) -> gst::Caps {
    let mut fields = settings.batches(batching.batch_size);
    fields.set_if(
        "batch",
        gst::IntRange::new(widest.max(1) as i32, MAX_BATCH as i32),
        batching.batch_size == 0,
    );
    match imp.base().opened().active_backend() {
        ActiveBackend::Cuda => caps::in_any_memory(&[fields]),
        _ => caps::in_memories(&[fields], &[Memory::System]),
    }
}

/// If a frame needs more slots than `widest` and the batch may grow, that is raised and none is taken.
fn take(
    schedule: &mut Schedule<Arrived>,
    batching: &Batching,
    widest: &mut usize,
) -> Vec<((Arrived, Overrides), Instant)> {
    let mut overrides = HashMap::with_capacity(schedule.cameras.len());
    for (&source, camera) in &mut schedule.cameras {
        let Some((frame, _)) = camera.waiting.front() else { continue };
        camera.slots = overrides.entry(source).or_insert(Overrides::of(&frame.pad)).slots(batching);
        if camera.slots > schedule.slots && batching.batch_size == 0 {
            *widest = camera.slots;
            return Vec::new();
        }
    }
    let with_overrides = |(frame, arrival): (Arrived, _)| {
        let overrides = overrides.remove(&frame.source).expect("it was waiting");
        ((frame, overrides), arrival)
    };
    schedule::take(schedule, Instant::now()).into_iter().map(with_overrides).collect()
}

fn push_batch(
    imp: &Imp,
    packer: &mut Packer,
    settings: (Settings, Batching),
    widest: &mut usize,
) -> Result<(), Error> {
    let base = imp.base();
    let (taken, present): (_, Vec<_>) = base.inbox().change(|shared| {
        (
            take(&mut shared.schedule, &settings.1, widest),
            shared.schedule.cameras.keys().copied().collect(),
        )
    });
    let Some(oldest) = taken.iter().map(|(_, arrival)| *arrival).min() else { return Ok(()) };
    let frames: Vec<_> = taken.into_iter().map(|(frame, _)| frame).collect();
    packer.set_settings(settings)?;
    packer.retain_sources(|source| present.binary_search(&source).is_ok())?;
    let (mut buffer, outcomes) = packer.pack(base.opened(), &frames)?;

    let mut packed = Vec::with_capacity(frames.len());
    for ((frame, _), outcome) in frames.into_iter().zip(outcomes) {
        match outcome {
            Ok(()) => packed.push((frame.source, frame.time)),
            Err(error) => base.drop_frame(&frame.pad, &error),
        }
    }
    let Some(earliest) = packed.iter().map(|&(_, time)| time).min() else { return Ok(()) };
    let index = base.inbox().count(|shared| {
        for (source, _) in &packed {
            if let Some(camera) = shared.schedule.cameras.get_mut(source) {
                (camera.frames, camera.last_warning) = (camera.frames + 1, None);
            }
        }
        shared.outputs += 1;
        shared.outputs - 1
    });
    // Live cameras' timestamps cannot be trusted, so there the clock is asked.
    let pts = base.position_at(base.live_time(oldest).unwrap_or(earliest));
    log!(
        log,
        &base,
        "Batch {index} has {} of {} cameras, after {:?}",
        packed.len(),
        present.len(),
        oldest.elapsed()
    );
    buffer.make_mut().set_pts(pts);
    buffer.make_mut().set_offset(index);
    if let Some(pts) = pts.filter(|_| base.has_active_control_bindings()) {
        let _ = base.sync_values(pts);
    }
    base.push(buffer)
}

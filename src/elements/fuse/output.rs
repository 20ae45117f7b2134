//! The output thread: waits for what is due, negotiates, fuses and pushes.

use std::time::Instant;

use cudavision_core::image::{Family, Picture, PlaneLayout, Range, Shape, Size};
use cudavision_core::ops::fuse::{Fuse, Method, Params, Sensor};
use gst::prelude::*;
use gst::subclass::prelude::*;

use super::pad::sensor_of;
use super::{Imp, Settings, schedule};
use crate::base::gaps;
use crate::base::live_mux::{Arrived, Due};
use crate::caps;
use crate::cuda::backend::ActiveBackend;
use crate::cuda::planes::FrameSpec;
use crate::cuda::{Input, Producer};
use crate::error::Error;
use crate::meta::transfer::{self, Change};

struct Negotiated {
    /// What was asked of downstream.
    wish: (gst::Structure, Method),
    producer: Producer,
    planned: Option<(Params, Vec<Sensor>)>,
}

/// What is remembered of the first sensor, for while it is lost.
struct First {
    fields: gst::Structure,
    sensor: Sensor,
    black: Option<gst::Buffer>,
}

#[derive(Default)]
pub struct Output {
    negotiated: Option<Negotiated>,
    first: Option<First>,
    /// The size of the grey picture that sharpens.
    fine_size: Option<Size>,
    /// The pads that the last frame was made of.
    present: Vec<usize>,
}

fn fields_of(frame: &Arrived) -> gst::Structure {
    frame.caps.structure(0).expect("they were read").to_owned()
}

impl First {
    fn of(frame: &Arrived, sensor: Sensor) -> Self {
        Self { fields: fields_of(frame), sensor, black: None }
    }

    /// A black picture to stand in for the lost sensor, with a weight of 0.
    fn stand_in(&mut self, method: Method) -> (Sensor, gst::Buffer) {
        let picture = Picture {
            format: method.output_format(self.sensor.picture.format),
            ..self.sensor.picture
        };
        let (layouts, bytes) = PlaneLayout::stacked(&picture.extents(), 1);
        self.black.take_if(|black| black.size() != bytes);
        let black = self.black.get_or_insert_with(|| {
            let mut levels = vec![0; bytes];
            if picture.format.has_alpha() {
                levels.as_chunks_mut().0.fill([0, 0, 0, 255]);
            } else if picture.format.family() == Family::Yuv {
                levels.fill(128);
                levels[..layouts[1].offset]
                    .fill(if self.sensor.colorimetry.range == Range::Limited { 16 } else { 0 });
            }
            gst::Buffer::from_slice(levels)
        });
        (Sensor { picture, weight: 0.0, ..self.sensor }, black.clone())
    }
}

impl Imp {
    pub(super) fn turn(&self, output: &mut Output, due: Due) -> Result<(), Error> {
        let (base, now) = (self.base(), Instant::now());
        match due {
            Due::Output => {
                let frames = base.inbox().change(|it| schedule::take(&mut it.schedule, now));
                if frames.is_empty() { Ok(()) } else { self.push_frame(output, &frames) }
            }
            Due::EndOfStream => Err(Error::Flow(gst::FlowError::Eos)),
            Due::End(_) | Due::Nothing(_) => {
                let pad = base.src_pad();
                if !pad.has_current_caps() {
                    gaps::provisional_caps(pad).iter().for_each(|caps| base.set_caps(caps));
                }
                gaps::push_gap(pad, || base.start_segment(), base.gap());
                Ok(())
            }
        }
    }

    fn warn_of_losses(&self, output: &mut Output, sensors: &[Sensor]) {
        let before =
            std::mem::replace(&mut output.present, sensors.iter().map(|it| it.number).collect());
        for lost in before.into_iter().filter(|number| !output.present.contains(number)) {
            gst::element_imp_warning!(
                self,
                gst::StreamError::Failed,
                ("Going on without sink_{lost}, which sends no frames")
            );
        }
    }

    fn push_frame(&self, output: &mut Output, frames: &[Arrived]) -> Result<(), Error> {
        let (base, leader) = (self.base(), &frames[0]);
        let pts = base.position_at(leader.time);
        if let Some(pts) = pts {
            let controlled = frames
                .iter()
                .map(|frame| frame.pad.upcast_ref::<gst::Object>())
                .chain([base.upcast_ref()]);
            controlled
                .filter(|it| it.has_active_control_bindings())
                .for_each(|it| _ = it.sync_values(pts));
        }
        let Settings { mut method, rule, levels, .. } = self.settings.snapshot();
        let mut sensors: Vec<_> = frames.iter().map(sensor_of).collect::<Result<_, _>>()?;
        let mut inputs: Vec<_> =
            frames.iter().map(|frame| (frame.buffer.clone(), frame.layouts.clone())).collect();
        self.warn_of_losses(output, &sensors);

        let has_first = base
            .inbox()
            .read(|shared| shared.schedule.cameras.keys().next() == Some(&leader.source));
        if has_first || output.first.is_none() {
            output.first = Some(First::of(leader, sensors[0]));
        }
        let first = output.first.as_mut().expect("it was set above");
        if !has_first && method != Method::Seam {
            let (sensor, black) = first.stand_in(method);
            sensors.insert(0, sensor);
            inputs.insert(0, (black, PlaneLayout::stacked(&sensor.picture.extents(), 1).0));
            // Black has no principal component.
            method = if method == Method::Pca { Method::Yiq } else { method };
        }
        output.fine_size = sensors.get(1).map(|fine| fine.picture.size).or(output.fine_size);
        let wish = wish_for(first, method, output.fine_size);

        let Negotiated { producer, planned, .. } =
            self.negotiated(&mut output.negotiated, wish, method)?;
        let Shape::Picture(picture) = producer.spec.shape else {
            unreachable!("the wish is for video")
        };
        let key = (Params { method, rule, levels }, sensors);
        if planned.as_ref() != Some(&key) {
            producer.dispatcher.set_plan(Box::new(Fuse::plan(key.0, &key.1, picture)?))?;
            *planned = Some(key);
        }
        let frame = &leader.buffer;
        producer.prepare(base.opened().device_for(frame)?.as_ref(), Some(frame))?;
        let planes = inputs.iter().map(|(buffer, layouts)| Input { buffer, layouts });
        let mut buffer = producer.make(&planes.collect::<Vec<_>>())?;

        let is_in_place =
            has_first && method != Method::Seam && picture.size == leader.video.picture.size;
        match FrameSpec::from_caps(&leader.caps).filter(|_| is_in_place) {
            Some(input) => {
                let change = Change {
                    picture: leader.video.picture,
                    input: &input,
                    output: &producer.spec,
                    mapping: None,
                };
                transfer::carry_over(frame, buffer.make_mut(), &change);
            }
            None => buffer.make_mut().set_duration(frame.duration()),
        }
        buffer.make_mut().set_pts(pts);
        buffer.make_mut().set_dts(None);
        base.push(buffer)
    }

    fn negotiated<'a>(
        &self,
        slot: &'a mut Option<Negotiated>,
        wish: gst::Structure,
        method: Method,
    ) -> Result<&'a mut Negotiated, Error> {
        let base = self.base();
        let (pad, was_asked) = (base.src_pad(), base.src_pad().check_reconfigure());
        if !was_asked && slot.as_ref().is_some_and(|old| old.wish.0 == wish && old.wish.1 == method)
        {
            return Ok(slot.as_mut().expect("it was just read"));
        }
        let (mut fields, size) = (wish.clone(), caps::size_of(&wish).expect("it has one"));
        if method == Method::Seam {
            fields.set("width", caps::any_side());
            fields.set("height", caps::any_side());
        }
        let on_gpu = base.opened().active_backend() == ActiveBackend::Cuda;
        let fixate = |it: &mut gst::StructureRef| {
            it.fixate_field_nearest_int("width", size.width as i32);
            it.fixate_field_nearest_int("height", size.height as i32);
        };
        let producer =
            Producer::negotiate(pad, &[fields], on_gpu, fixate, |it| Some(base.announce(it)))?;
        let producer = producer.succeeding(slot.take().map(|old| old.producer));
        Ok(slot.insert(Negotiated { wish: (wish, method), producer, planned: None }))
    }
}

/// The output's caps, unless downstream has a say in the size.
fn wish_for(first: &First, method: Method, fine_size: Option<Size>) -> gst::Structure {
    let Picture { format, size } = first.sensor.picture;
    let mut wish = first.fields.clone();
    if method.output_format(format) != format {
        wish.set("format", method.output_format(format).name());
        wish.remove_fields(["colorimetry", "chroma-site"]);
    }
    let size = fine_size.filter(|_| method.sharpens()).unwrap_or(size);
    wish.set("width", size.width as i32);
    wish.set("height", size.height as i32);
    wish
}

//! Makes one picture of the cameras' cells, and moves their regions onto it.

use std::collections::HashMap;

use cudavision_core::image::{Format, Picture, Rect, Shape, Size};
use cudavision_core::ops::letterbox::{Geometry, Letterbox, Normalization, Params, Planner, cells};
use cudavision_core::ops::overlay::{Drawing, Path, Style};
use cudavision_core::ops::paint::Painting;
use cudavision_core::ops::{Mapping, Plan, PlanError};

use super::Settings;
use super::schedule::Cell;
use crate::base::live_mux::{Arrived, LiveMux};
use crate::caps::VideoInput;
use crate::cuda::{Cut, Outcomes, Producer};
use crate::error::Error;
use crate::meta::unseen::Unseen;
use crate::meta::{identity, origin, roi};

pub struct Wall {
    producer: Producer,
    output: VideoInput,
    planner: Planner,
    notices: Drawing,
    /// The name that each camera's last frame had.
    names: HashMap<u32, String>,
}

impl Wall {
    pub fn new(producer: Producer, caps: &gst::Caps) -> Option<Self> {
        let output = VideoInput::from_structure(caps.structure(0)?)?;
        let notices = Drawing::new(
            output.picture,
            output.colorimetry,
            &Style { line_width: 0, font_size: 14 },
        );
        Some(Self { producer, output, planner: Planner::default(), notices, names: HashMap::new() })
    }

    fn plan(
        &mut self,
        video: &VideoInput,
        cell: Size,
        settings: Settings,
    ) -> Result<Letterbox, PlanError> {
        let params = Params {
            geometry: Geometry {
                crop: video.visible,
                pixel_aspect: video.pixel_aspect,
                ..Geometry::containing(cell)
            },
            interpolation: settings.interpolation,
            colorimetry: video.colorimetry,
            pad: 0,
            blue_first: false,
            normalization: Normalization::NONE,
        };
        let is_nv12 = self.output.picture.format == Format::Nv12;
        let format = if is_nv12 { Format::Rgbp } else { self.output.picture.format };
        let plan = self.planner.plan(
            &params,
            video.picture,
            Shape::Picture(Picture { format, size: cell }),
        )?;
        Ok(if is_nv12 { self.planner.to_nv12(plan, self.output.colorimetry) } else { plan })
    }

    pub(super) fn compose(
        &mut self,
        base: &LiveMux,
        cameras: &[(u32, Cell<Arrived>)],
        settings: Settings,
    ) -> Result<gst::Buffer, Error> {
        let places = cells(self.output.picture.size, cameras.len(), settings.columns)?;
        let blank =
            self.plan(&VideoInput::plain(self.output.picture), Size::new(2, 2), settings)?.blank();
        let mut shown = Vec::new();
        for (place, (_, cell)) in cameras.iter().enumerate() {
            let Cell::Frame(frame, is_new) = cell else { continue };
            match self.plan(&frame.video, places[place].size(), settings) {
                Ok(plan) => shown.push((place, frame, *is_new, plan)),
                Err(error) => base.drop_frame(&frame.pad, &error.into()),
            }
        }
        let is_present = |source| cameras.binary_search_by_key(&source, |it| it.0).is_ok();
        self.names.retain(|&source, _| is_present(source));
        self.producer.prepare_for_cameras(base.opened(), shown.first().map(|it| &*it.1.buffer))?;
        self.producer.dispatcher.executor().map(|it| it.retain_sources(is_present)).transpose()?;

        let arrange = |outcomes: &Outcomes| {
            let mut cuts = Vec::from_iter(places.iter().map(|&it| Cut {
                plan: &blank,
                frame: None,
                cell: Some(it),
            }));
            for (index, (place, .., plan)) in
                shown.iter().enumerate().filter(|it| outcomes[it.0].is_ok())
            {
                (cuts[*place].plan, cuts[*place].frame) = (plan, Some(index));
            }
            cuts
        };
        let inputs =
            Vec::from_iter(shown.iter().map(|(_, frame, ..)| (frame.source, frame.input())));
        let (mut picture, outcomes) = self.producer.cut(&inputs, arrange)?;
        let mut placed = Vec::new();
        for ((place, frame, is_new, plan), outcome) in shown.into_iter().zip(outcomes) {
            match outcome {
                Ok(()) => placed
                    .extend(plan.mapping().map(|it| (frame, is_new, it.moved_to(places[place])))),
                Err(error) => base.drop_frame(&frame.pad, &error),
            }
        }
        self.describe(&placed, picture.make_mut());
        self.add_notices(cameras, &places, &mut picture).map(|()| picture)
    }

    fn describe(&mut self, placed: &[(&Arrived, bool, Mapping)], picture: &mut gst::BufferRef) {
        let (size, mut slots, mut regions) = (self.output.picture.size, Vec::new(), Vec::new());
        let mut unseen = Unseen { parts: Vec::new(), is_still: true };
        for (Arrived { source, buffer, video, .. }, is_new, mapping) in placed {
            let own = roi::regions(buffer, video.picture.size).into_iter();
            regions.extend(own.filter_map(|region| region.mapped(mapping.to_output, size)));
            for mut slot in origin::slots_after(buffer, video.picture.size, mapping) {
                slot.set_source(*source);
                (!is_new).then(|| slot.forget_events());
                slots.push(slot);
            }
            let Unseen { parts, is_still } = Unseen::of_picture(buffer, video.picture.size);
            unseen.is_still &= is_still || parts.is_empty();
            unseen
                .parts
                .extend(parts.into_iter().filter_map(|it| mapping.to_output.map_edges(it, size)));
            self.names.extend(
                is_new.then(|| identity::camera_of(buffer)).flatten().map(|it| (*source, it)),
            );
        }
        origin::attach(picture, size, None, slots);
        roi::attach(picture, size, regions);
        if !unseen.parts.is_empty() {
            unseen.put_on(picture, size);
        }
    }

    fn add_notices(
        &mut self,
        cameras: &[(u32, Cell<Arrived>)],
        places: &[Rect],
        picture: &mut gst::Buffer,
    ) -> Result<(), Error> {
        let notice = |((source, cell), place): (&(u32, Cell<_>), &Rect)| {
            let state = match cell {
                Cell::Frame(..) => return None,
                Cell::Silent => "no signal",
                Cell::Ended => "ended",
            };
            let name = self.names.get(source).cloned().unwrap_or_else(|| source.to_string());
            let point =
                (f64::from(place.x + place.width / 16), f64::from(place.y + place.height / 2));
            Some(Path { points: vec![point], class: 0, caption: format!("{name}: {state}") })
        };
        self.notices.lay_out(&[], &Vec::from_iter(cameras.iter().zip(places).filter_map(notice)));
        if self.notices.is_empty() { Ok(()) } else { self.producer.draw(&self.notices, picture) }
    }
}

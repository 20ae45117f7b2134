//! Decides what to hide on each frame. Where no model has looked, it errs towards hiding.

use std::collections::HashSet;

use cudavision_core::analytics::ClassFilter;
use cudavision_core::image::edges::{has_centre_in, iou};
use cudavision_core::image::{BoxIndex, Outline, Rect, Size};
use cudavision_core::ops::PlanError;
use cudavision_core::ops::paint::Painting;
use cudavision_core::ops::redact::{Redaction, Shape};

use super::Settings;
use crate::base::Artist;
use crate::caps::VideoInput;
use crate::meta::unseen::Unseen;
use crate::meta::{Frame, roi};

/// The further margin of a box that is a guess or a memory.
const DOUBT: f64 = 0.15;
/// The IoU from which an untracked box takes the place of a remembered one.
const SAME: f64 = 0.3;

pub struct Censor {
    size: Size,
    classes: ClassFilter,
    margin: f64,
    areas: Vec<Shape>,
    /// What a model has last seen, with each one's track. `None` until it has seen a whole frame.
    last: Option<Vec<(Option<u64>, Outline)>>,
    redaction: Redaction,
}

impl Censor {
    pub(super) fn new(settings: &Settings, input: &VideoInput) -> Result<Self, PlanError> {
        let size = input.picture.size;
        let area = |points: Vec<[f64; 2]>| {
            let points =
                points.iter().map(|[x, y]| [x * f64::from(size.width), y * f64::from(size.height)]);
            Shape::polygon(&Vec::from_iter(points), size)
        };
        Ok(Self {
            size,
            classes: if settings.has_unknown_class {
                ClassFilter::default()
            } else {
                settings.classes.filter()
            },
            margin: settings.margin,
            areas: settings.areas.polygons("areas")?.into_iter().filter_map(area).collect(),
            last: None,
            redaction: Redaction::new(input.picture, input.colorimetry, settings.method),
        })
    }

    fn shapes(&mut self, frame: &gst::BufferRef) -> Vec<Shape> {
        let (size, unseen) = (self.size, Unseen::of_picture(frame, self.size));
        let (mut shapes, mut seen) = (Vec::new(), Vec::new());
        let mut regions = roi::regions(frame, size);
        regions.retain(|region| self.classes.takes(region.label(), region.class()));
        for (region, outline) in regions.iter().filter_map(|it| Some((it, it.outline()?))) {
            if region.is_predicted() {
                shapes.extend(Shape::object(&outline, None, self.margin + DOUBT, size));
            } else {
                shapes.extend(Shape::object(&outline, region.mask().as_ref(), self.margin, size));
                seen.push((region.track(), outline));
            }
        }

        let is_blind = self.last.is_none() && unseen.parts.contains(&Rect::whole(size).edges());
        let live =
            Frame::all_of(frame, Some(size)).into_iter().flatten().find_map(|it| it.live_tracks());
        let sighted: HashSet<_> = seen.iter().filter_map(|(track, _)| *track).collect();
        let mut fresh = BoxIndex::new(seen.iter().map(|(_, outline)| outline.bounds()));
        for (track, outline) in self.last.take().into_iter().flatten() {
            let bounds = outline.bounds();
            let is_seen_again = match track {
                Some(track) => sighted.contains(&track),
                None => fresh.any(bounds, |other| iou(seen[other].1.bounds(), bounds) > SAME),
            };
            // A detector misses an object now and then, and its track outlasts that.
            let is_missed =
                track.zip(live.as_ref()).is_some_and(|(track, live)| live.contains(&track));
            if !is_seen_again
                && (is_missed || unseen.parts.iter().any(|&it| has_centre_in(bounds, it)))
            {
                shapes.extend(Shape::object(&outline, None, self.margin + DOUBT, size));
                seen.push((track, outline));
            }
        }
        self.last = (!is_blind).then_some(seen);
        // What has moved there may be a newcomer.
        let doubtful = unseen.parts.iter().filter(|_| is_blind || !unseen.is_still);
        shapes.extend(doubtful.filter_map(|&part| Shape::rect(part, size)));
        shapes
    }
}

impl Artist for Censor {
    fn drawing(&mut self, frame: &gst::BufferRef) -> &dyn Painting {
        let shapes = self.shapes(frame);
        self.redaction.lay_out(shapes.iter().chain(&self.areas));
        &self.redaction
    }
}

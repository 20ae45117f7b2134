//! `cudaoverlay` draws each frame's regions with their labels and trails, and its rules.
//!
//! ```text
//! gst-launch-1.0 videotestsrc num-buffers=30 ! cudaoverlay line-width=4 ! fakesink
//! ```

mod paths;

use std::time::Duration;

use cudavision_core::image::{Format, Shape, Size};
use cudavision_core::ops::copy::PlainCopy;
use cudavision_core::ops::overlay::{Drawing, Figure, Style};
use cudavision_core::ops::paint::Painting;
use cudavision_core::ops::{Plan, PlanError};
use gst::prelude::*;
use gst::subclass::prelude::*;

use self::paths::Trails;
use crate::base::{Artist, Operator, Watched, video_filter_element};
use crate::caps;
use crate::caps::VideoInput;
use crate::meta::{Region, roi};

const MAX_PIXELS: u32 = 256;
const DEFAULT_TRAIL: u32 = 1500;
const MAX_TRAIL: u32 = 60_000;

#[derive(Clone, PartialEq)]
struct Settings {
    line_width: u32,
    font_size: u32,
    shows_label: bool,
    shows_confidence: bool,
    shows_track: bool,
    shows_rules: bool,
    shows_masks: bool,
    trail: u32,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            line_width: 0,
            font_size: 0,
            shows_label: true,
            shows_confidence: true,
            shows_track: true,
            shows_rules: true,
            shows_masks: true,
            trail: DEFAULT_TRAIL,
        }
    }
}

video_filter_element! {
    Overlay(Imp),
    title: "CUDA overlay",
    class: "Filter/Editor/Video/Hardware",
    description: "Draws regions of interest, their labels and tracks, and rules",
    sink: [caps::video(Format::all())],
    src: [caps::video(Format::all())],
}

#[derive(Default, glib::Properties)]
#[properties(wrapper_type = Overlay)]
pub struct Imp {
    #[property(name = "line-width", get, set, member = line_width, type = u32, maximum = MAX_PIXELS,
        mutable_playing, controllable, nick = "Line width", blurb = "In pixels (0: to suit the frame)")]
    #[property(name = "font-size", get, set, member = font_size, type = u32, maximum = MAX_PIXELS,
        mutable_playing, controllable, nick = "Font size", blurb = "In pixels (0: to suit the frame)")]
    #[property(name = "show-label", get, set, member = shows_label, type = bool, default = true,
        mutable_playing, controllable, nick = "Show label", blurb = "Whether a region's label is written")]
    #[property(name = "show-confidence", get, set, member = shows_confidence, type = bool, default = true,
        mutable_playing, controllable, nick = "Show confidence", blurb = "Whether a region's confidence is written")]
    #[property(name = "show-track", get, set, member = shows_track, type = bool, default = true,
        mutable_playing, controllable, nick = "Show track", blurb = "Whether the number of a region's track is written")]
    #[property(name = "show-rules", get, set, member = shows_rules, type = bool, default = true,
        mutable_playing, controllable, nick = "Show rules", blurb = "Whether lines, zones and their counts are drawn")]
    #[property(name = "show-masks", get, set, member = shows_masks, type = bool, default = true,
        mutable_playing, controllable, nick = "Show masks", blurb = "Whether a region's mask is tinted")]
    #[property(name = "trail", get, set, member = trail, type = u32, maximum = MAX_TRAIL, default = DEFAULT_TRAIL,
        mutable_playing, nick = "Trail", blurb = "How many milliseconds of a track's path are drawn")]
    settings: Watched<Settings>,
}

impl Operator for Settings {
    fn plan(&self, _: &VideoInput, _: Shape) -> Result<Box<dyn Plan>, PlanError> {
        Ok(Box::new(PlainCopy))
    }

    fn artist(&self, input: &VideoInput) -> Result<Option<Box<dyn Artist>>, PlanError> {
        let style = Style { line_width: self.line_width, font_size: self.font_size };
        let drawing = Drawing::new(input.picture, input.colorimetry, &style);
        let trails = Trails::new(Duration::from_millis(self.trail.into()));
        Ok(Some(Box::new(Outliner {
            settings: self.clone(),
            size: input.picture.size,
            drawing,
            trails,
        })))
    }
}

struct Outliner {
    settings: Settings,
    size: Size,
    drawing: Drawing,
    trails: Trails,
}

/// The same in every run, unlike the standard library's hashes.
fn class_named(name: &str) -> u32 {
    name.bytes().fold(0, |sum, byte| sum.wrapping_mul(31) ^ u32::from(byte))
}

fn class_of(region: &Region<'_>) -> u32 {
    region.class().unwrap_or_else(|| class_named(region.label()))
}

impl Settings {
    fn figure(&self, region: &Region<'_>, size: Size) -> Option<Figure> {
        let label = region.label();
        let confidence = region.confidence().filter(|_| self.shows_confidence);
        let percent = confidence.map(|it| format!(" {:.0}%", 100.0 * it)).unwrap_or_default();
        let track = region.track().filter(|_| self.shows_track);
        let number = track.map(|it| format!(" #{it}")).unwrap_or_default();
        let mut caption = [if self.shows_label { label } else { "" }, &number, &percent].concat();
        for answer in region.attributes().filter(|_| self.shows_label).filter_map(|it| it.label) {
            caption.extend([" ", &answer]);
        }
        let outline = region.outline()?;
        Some(Figure {
            rect: outline.rect(size)?,
            outline,
            mask: region.mask().filter(|_| self.shows_masks),
            class: class_of(region),
            caption: caption.trim().into(),
        })
    }
}

impl Artist for Outliner {
    fn drawing(&mut self, frame: &gst::BufferRef) -> &dyn Painting {
        let regions = roi::regions(frame, self.size);
        let figures = regions.iter().filter_map(|region| self.settings.figure(region, self.size));
        let mut paths = self.trails.follow(frame.pts().map(Duration::from), &regions);
        if self.settings.shows_rules {
            paths.extend(paths::of_rules(frame, self.size));
        }
        self.drawing.lay_out(&figures.collect::<Vec<_>>(), &paths);
        &self.drawing
    }
}

//! `cudaregions2json` writes a line of JSON for each frame's regions, and never looks at a pixel.
//!
//! ```text
//! gst-launch-1.0 videotestsrc num-buffers=3 ! cudaregions2json ! filesink location=regions.jsonl
//! ```

use std::time::SystemTime;

use cudavision_core::image::Size;
use gst_base::subclass::base_transform::GenerateOutputSuccess;
use gst_base::subclass::prelude::*;
use parking_lot::Mutex;
use serde::Serialize;

use crate::base::transform::{self, base_transform_element};
use crate::caps;
use crate::error::Error;
use crate::meta::{self, Frame, origin};

/// Enough for a box with its label and confidence.
const BYTES_PER_REGION: usize = 128;

#[derive(Serialize)]
struct Line<'a> {
    source: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    camera: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pts: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    time: Option<String>,
    width: u32,
    height: u32,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    skipped: bool,
    regions: Vec<Region<'a>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    truncated: bool,
}

/// A model's numbers have 32 bits; more would print its 0.9 as 0.8999999761581421.
#[derive(Serialize)]
struct Region<'a> {
    #[serde(skip_serializing_if = "str::is_empty")]
    label: &'a str,
    x: f32,
    y: f32,
    width: f32,
    height: f32,
    #[serde(skip_serializing_if = "Option::is_none")]
    confidence: Option<f32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    area: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cx: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cy: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    angle: Option<f32>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    keypoints: Vec<[f32; 3]>,
}

impl<'a> Region<'a> {
    fn new(region: &'a meta::Region<'_>) -> Option<Self> {
        let short = |number: f64| Some(number as f32).filter(|it| it.is_finite());
        let ([x, y, width, height], centroid) = (region.place()?.map(short), region.centroid());
        Some(Self {
            label: region.label(),
            x: x?,
            y: y?,
            width: width?,
            height: height?,
            confidence: region.confidence().and_then(short),
            area: region.area().map(|area| area.round() as u64),
            cx: centroid.map(|(x, _)| x),
            cy: centroid.map(|(_, y)| y),
            angle: region.angle().and_then(short),
            keypoints: region.keypoints().iter().map(|point| point.map(|it| it as f32)).collect(),
        })
    }
}

/// RFC 3339, to the millisecond.
fn time_text(time: SystemTime) -> Option<String> {
    let time = time.duration_since(SystemTime::UNIX_EPOCH).ok()?;
    let second = glib::DateTime::from_unix_utc(time.as_secs().try_into().ok()?).ok()?;
    Some(format!("{}.{:03}Z", second.format("%FT%T").ok()?, time.subsec_millis()))
}

fn write_line(frame: &Frame<'_>, text: &mut Vec<u8>) {
    let (Size { width, height }, regions) = (frame.size(), Vec::from_iter(frame.regions()));
    let line = Line {
        source: frame.slot.source(),
        camera: frame.camera(),
        pts: frame.slot.pts().map(gst::ClockTime::nseconds),
        time: frame.time().and_then(time_text),
        width,
        height,
        skipped: frame.is_skipped,
        regions: regions.iter().filter_map(Region::new).collect(),
        truncated: regions.iter().any(meta::Region::is_truncated),
    };
    text.reserve(BYTES_PER_REGION * (1 + regions.len()));
    serde_json::to_writer(&mut *text, &line).expect("it has only strings and numbers");
    text.push(b'\n');
}

fn json_lines() -> gst::Caps {
    gst::Caps::new_empty_simple("application/x-ndjson")
}

base_transform_element! {
    Regions2Json(Imp) extends gst_base::BaseTransform;
    title: "Regions to JSON",
    class: "Formatter/Metadata/Video",
    description: "Writes each frame's regions as a line of JSON",
    sink: caps::unread(),
    src: json_lines(),
}

#[derive(Default)]
pub struct Imp {
    /// `None` for tensors.
    video_size: Mutex<Option<Size>>,
}

impl ObjectImpl for Imp {}

impl BaseTransformImpl for Imp {
    transform::generates_output!();

    fn stop(&self) -> Result<(), gst::ErrorMessage> {
        *self.video_size.lock() = None;
        Ok(())
    }

    fn transform_caps(
        &self,
        direction: gst::PadDirection,
        caps: &gst::Caps,
        filter: Option<&gst::Caps>,
    ) -> Option<gst::Caps> {
        let other = match direction {
            _ if caps.is_empty() => gst::Caps::new_empty(),
            gst::PadDirection::Sink => json_lines(),
            _ => caps::unread(),
        };
        Some(caps::filtered(other, filter))
    }

    fn set_caps(&self, input: &gst::Caps, _: &gst::Caps) -> Result<(), gst::LoggableError> {
        let video = input.structure(0).filter(|fields| fields.name() == caps::VIDEO);
        *self.video_size.lock() = video.and_then(caps::size_of);
        Ok(())
    }

    fn decide_allocation(
        &self,
        query: &mut gst::query::Allocation,
    ) -> Result<(), gst::LoggableError> {
        transform::decline_pools(query);
        Ok(())
    }

    /// Any layout will do, so no one need copy a frame for us.
    fn propose_allocation(
        &self,
        _: Option<&gst::query::Allocation>,
        query: &mut gst::query::Allocation,
    ) -> Result<(), gst::LoggableError> {
        query.add_allocation_meta::<gst_video::VideoMeta>(None);
        query.add_allocation_meta::<gst_video::VideoCropMeta>(None);
        Ok(())
    }

    fn generate_output(&self) -> Result<GenerateOutputSuccess, gst::FlowError> {
        transform::generate(self, |input| {
            let mut output = gst::Buffer::from_mut_slice(self.lines(&input)?);
            output.make_mut().set_pts(input.pts());
            output.make_mut().set_duration(input.duration());
            Ok(output)
        })
    }
}

impl Imp {
    fn lines(&self, input: &gst::BufferRef) -> Result<Vec<u8>, Error> {
        let frames = Frame::all_of(input, *self.video_size.lock()).ok_or_else(|| {
            Error::Buffer(format!(
                "it is not video of a size that we take, and has no {}",
                origin::NAME
            ))
        })?;
        let mut text = Vec::new();
        frames.iter().for_each(|frame| write_line(frame, &mut text));
        Ok(text)
    }
}

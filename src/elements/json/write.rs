//! `cudaregions2json` writes a line of JSON for each frame's regions, and never looks at a pixel.
//!
//! ```text
//! gst-launch-1.0 videotestsrc num-buffers=3 ! cudaregions2json ! filesink location=regions.jsonl
//! ```

use gst::prelude::*;
use gst_base::prelude::*;
use gst_base::subclass::base_transform::GenerateOutputSuccess;
use gst_base::subclass::prelude::*;

use super::{json_lines, line};
use crate::base::analyzer::Frames;
use crate::base::transform::{self, base_transform_element};
use crate::caps;
use crate::meta::Frame;

base_transform_element! {
    Regions2Json(Imp) extends gst_base::BaseTransform;
    title: "Regions to JSON",
    class: "Formatter/Metadata/Video",
    description: "Writes each frame's regions as a line of JSON",
    sink: caps::with_regions(),
    src: json_lines(),
}

#[derive(Default)]
pub struct Imp {
    frames: Frames,
}

impl ObjectImpl for Imp {}

impl BaseTransformImpl for Imp {
    transform::generates_output!();

    fn transform_caps(
        &self,
        direction: gst::PadDirection,
        caps: &gst::Caps,
        filter: Option<&gst::Caps>,
    ) -> Option<gst::Caps> {
        let other = match direction {
            _ if caps.is_empty() => gst::Caps::new_empty(),
            gst::PadDirection::Sink => json_lines(),
            _ => caps::with_regions(),
        };
        Some(caps::filtered(other, filter))
    }

    fn set_caps(&self, input: &gst::Caps, _: &gst::Caps) -> Result<(), gst::LoggableError> {
        self.frames.set_caps(input);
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

    fn sink_event(&self, event: gst::Event) -> bool {
        let Some(frame) = Frame::of_lone_events(&event) else {
            return self.parent_sink_event(event);
        };
        let element = self.obj();
        // After a flush there may have been no segment yet.
        element.src_pad().sticky_event::<gst::event::Segment>(0).is_some()
            && element.src_pad().push(lines(&[frame], None)).is_ok()
    }

    fn generate_output(&self) -> Result<GenerateOutputSuccess, gst::FlowError> {
        transform::generate(self, |input| Ok(lines(&self.frames.of(&input)?, Some(&input))))
    }
}

fn lines(frames: &[Frame<'_>], input: Option<&gst::BufferRef>) -> gst::Buffer {
    let mut text = Vec::new();
    frames.iter().for_each(|frame| line::write(frame, &mut text));
    let mut output = gst::Buffer::from_mut_slice(text);
    output.make_mut().set_pts(input.and_then(gst::BufferRef::pts));
    output.make_mut().set_duration(input.and_then(gst::BufferRef::duration));
    output
}

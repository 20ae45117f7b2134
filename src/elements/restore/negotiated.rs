//! What a branch takes, and a download for the frames that it cannot take as they are.

use cudavision_core::image::{PlaneMut, Shape, copy_planes};
use cudavision_core::lazy::get_or_try;
use gst::prelude::*;
use gst_video::{VideoCropMeta, VideoMeta};

use crate::caps::{self, Memory};
use crate::cuda::planes::{FrameSpec, cuda_memory, visible_part, with_host_planes};
use crate::cuda::pool::ActivePool;
use crate::error::{Error, unmappable};
use crate::log::log;
use crate::meta::queries;
use crate::meta::transfer::{self, Change};

pub struct Negotiated {
    /// The caps that the frames come with.
    pub caps: gst::Caps,
    pub spec: FrameSpec,
    output_caps: gst::Caps,
    reads_video_meta: bool,
    reads_crop_meta: bool,
    /// For the frames that downstream cannot take as they are.
    pool: Option<ActivePool>,
}

fn memories_for(caps: &gst::Caps) -> &'static [Memory] {
    let is_cuda = caps.features(0).map(Memory::of) == Some(Memory::Cuda);
    if is_cuda { &[Memory::Cuda, Memory::System] } else { &[Memory::System] }
}

/// The caps that `pad` is likely to have once its camera's frames come, if upstream knows them.
pub fn expected_caps(pad: &gst::Pad, source: u32) -> Option<gst::Caps> {
    let input = pad.parent_element().filter(|_| pad.is_linked())?.static_pad("sink")?;
    let caps = queries::original_caps_ahead_of(&input, source)
        .filter(|caps| caps.is_subset(&pad.pad_template_caps()))?;
    let offered = caps::in_memories(&[caps.structure(0)?.to_owned()], memories_for(&caps));
    Some(caps::choose(&offered, pad, |_| ())).filter(|caps| !caps.is_empty())
}

impl Negotiated {
    /// CUDA memory stays if downstream names it and reads video metas.
    pub fn new(pad: &gst::Pad, caps: &gst::Caps) -> Result<Self, Error> {
        let refused = || Error::Caps(format!("downstream does not take {caps}"));
        let (fields, spec) =
            caps.structure(0).zip(FrameSpec::from_caps(caps)).ok_or_else(refused)?;
        for &memory in memories_for(caps) {
            let output_caps = caps::in_memories(&[fields.to_owned()], &[memory]);
            let is_taken = !caps::choose(&output_caps, pad, |_| ()).is_empty();
            if !is_taken || !pad.push_event(gst::event::Caps::new(&output_caps)) {
                continue;
            }
            let mut query = gst::query::Allocation::new(Some(&output_caps), false);
            pad.peer_query(&mut query);
            let reads_video_meta = query.find_allocation_meta::<VideoMeta>().is_some();
            let reads_crop_meta = query.find_allocation_meta::<VideoCropMeta>().is_some();
            if memory == Memory::System || reads_video_meta {
                log!(debug, pad, "To {output_caps}");
                return Ok(Self {
                    caps: caps.clone(),
                    spec,
                    output_caps,
                    reads_video_meta,
                    reads_crop_meta,
                    pool: None,
                });
            }
        }
        Err(refused())
    }

    /// Whether downstream can have `frame` as it is.
    pub fn takes(&self, frame: &gst::BufferRef) -> bool {
        let stays_on_device = self.output_caps.features(0).map(Memory::of) == Some(Memory::Cuda);
        let Shape::Picture(picture) = self.spec.shape else { return true };
        let has_window =
            frame.meta::<VideoCropMeta>().is_some() && visible_part(frame, picture).is_none();
        stays_on_device
            || (cuda_memory(frame).is_none()
                && (self.reads_video_meta || self.spec.has_default_layout(frame))
                && (self.reads_crop_meta || !has_window))
    }

    /// A copy in system memory, with default strides.
    pub fn repacked(&mut self, frame: &gst::BufferRef) -> Result<gst::Buffer, Error> {
        let pool =
            get_or_try(&mut self.pool, || ActivePool::system(&self.output_caps, &self.spec))?;
        let mut buffer = pool.acquire()?;
        let output = buffer.make_mut();
        let layouts = self.spec.layouts(output)?;
        let mut map = output.map_writable().map_err(|_| unmappable())?;
        let mut target = PlaneMut::split(&mut map, &layouts)?;
        with_host_planes(frame, &self.spec.layouts(frame)?, |planes| {
            copy_planes(&mut target, planes);
            Ok(())
        })?;
        drop(target);
        drop(map);
        if let Shape::Picture(picture) = self.spec.shape {
            transfer::carry_over(
                frame,
                output,
                &Change { picture, input: &self.spec, output: &self.spec, mapping: None },
            );
        }
        Ok(buffer)
    }
}

//! One camera's source pad: its events, its negotiation, and a download if that calls for one.

use cudavision_core::image::{PlaneMut, Shape};
use cudavision_core::lazy::get_or_try;
use gst::prelude::*;
use gst_video::{VideoCropMeta, VideoMeta};

use super::branch::Item;
use crate::base::gaps;
use crate::caps::{self, Memory};
use crate::cuda::planes::{FrameSpec, cuda_memory, unmappable, visible_part, with_host_planes};
use crate::cuda::pool::ActivePool;
use crate::error::Error;
use crate::meta::transfer::{self, Change};
use crate::meta::{identity, regions};

struct Negotiated {
    /// The frames' own.
    caps: gst::Caps,
    spec: FrameSpec,
    output_caps: gst::Caps,
    reads_video_meta: bool,
    reads_crop_meta: bool,
    /// For the frames that downstream cannot take as they are.
    pool: Option<ActivePool>,
}

impl Negotiated {
    /// CUDA memory stays if downstream names it and reads video metas.
    fn new(pad: &gst::Pad, caps: &gst::Caps) -> Result<Self, Error> {
        let refused = || Error::Caps(format!("downstream does not take {caps}"));
        let (fields, spec) =
            caps.structure(0).zip(FrameSpec::from_caps(caps)).ok_or_else(refused)?;
        let is_cuda = caps.features(0).map(Memory::of) == Some(Memory::Cuda);
        let memories: &[_] =
            if is_cuda { &[Memory::Cuda, Memory::System] } else { &[Memory::System] };
        for &memory in memories {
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

    fn takes(&self, frame: &gst::BufferRef) -> bool {
        let stays_on_device = self.output_caps.features(0).map(Memory::of) == Some(Memory::Cuda);
        let Shape::Picture(picture) = self.spec.shape else { return true };
        let has_window =
            frame.meta::<VideoCropMeta>().is_some() && visible_part(frame, picture).is_none();
        stays_on_device
            || (cuda_memory(frame).is_none()
                && (self.reads_video_meta || self.spec.has_default_layout(frame))
                && (self.reads_crop_meta || !has_window))
    }

    /// In system memory with default strides.
    fn repacked(&mut self, frame: &gst::BufferRef) -> Result<gst::Buffer, Error> {
        let pool =
            get_or_try(&mut self.pool, || ActivePool::system(&self.output_caps, &self.spec))?;
        let mut buffer = pool.acquire()?;
        let output = buffer.make_mut();
        let layouts = self.spec.layouts(output)?;
        let mut map = output.map_writable().map_err(|_| unmappable())?;
        let mut target = PlaneMut::split(&mut map, &layouts)?;
        with_host_planes(frame, &self.spec.layouts(frame)?, |planes| {
            target.iter_mut().zip(planes).for_each(|(target, plane)| target.copy_from(*plane));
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

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    New,
    Streaming,
    /// The camera has ended, and may return.
    Ended,
    /// Downstream wants no more.
    Refused,
}

pub struct Outlet {
    pub pad: gst::Pad,
    source: u32,
    group: gst::GroupId,
    phase: Phase,
    negotiated: Option<Negotiated>,
    /// The one that downstream has.
    segment: Option<gst::Segment>,
    /// Not repeated until a frame has got through.
    has_complained: bool,
}

impl Outlet {
    pub fn new(pad: gst::Pad, source: u32, group: gst::GroupId) -> Self {
        Self {
            pad,
            source,
            group,
            phase: Phase::New,
            negotiated: None,
            segment: None,
            has_complained: false,
        }
    }

    /// Whatever goes wrong costs this branch its frame, and nothing else.
    pub fn send(&mut self, item: Item) {
        if self.phase == Phase::Refused && self.pad.needs_reconfigure() {
            self.phase = Phase::Ended;
        }
        match (item, self.phase) {
            (Item::Restart, Phase::New) => {}
            (Item::Restart, _) => (self.phase, self.segment) = (Phase::Streaming, None),
            (_, Phase::Refused) | (Item::Gap(..) | Item::End, Phase::Ended) => {}
            (Item::Gap(start, end), _) => self.send_gap(start, end),
            (Item::End, _) => self.end(Phase::Ended),
            (Item::Frame { sample, regions, time, .. }, _) => {
                match self.send_frame(sample, regions) {
                    Ok(()) => self.has_complained = false,
                    Err(Error::Flow(gst::FlowError::Eos)) => self.end(Phase::Refused),
                    // Nobody is there, or downstream has posted its own error.
                    Err(Error::Flow(flow)) if flow != gst::FlowError::NotNegotiated => {}
                    Err(error) => {
                        self.complain(&error);
                        self.send_gap(time, time);
                    }
                }
            }
        }
    }

    fn start(&mut self) {
        if std::mem::replace(&mut self.phase, Phase::Streaming) != Phase::Streaming {
            self.pad.push_event(gaps::stream_start(&self.pad, self.group));
            self.segment = None;
        }
    }

    fn end(&mut self, phase: Phase) {
        self.start();
        self.pad.push_event(gst::event::Eos::new());
        self.phase = phase;
    }

    fn set_segment(&mut self, segment: &gst::Segment) {
        if self.segment.as_ref() != Some(segment) {
            self.pad.push_event(gst::event::Segment::new(self.segment.insert(segment.clone())));
        }
    }

    fn send_gap(&mut self, start: gst::ClockTime, end: gst::ClockTime) {
        self.start();
        let known =
            self.segment.as_ref().and_then(|segment| segment.downcast_ref::<gst::ClockTime>());
        let segment = known.cloned().unwrap_or_default();
        let gap = |position| gst::event::Gap::builder(position).duration(end - start).build();
        let event = segment.position_from_running_time(start).map(gap);
        gaps::push_gap(&self.pad.clone(), || self.set_segment(segment.upcast_ref()), event);
    }

    fn send_frame(
        &mut self,
        sample: gst::Sample,
        regions: Vec<gst::Structure>,
    ) -> Result<(), Error> {
        let (Some(mut frame), Some(caps), Some(segment)) =
            (sample.buffer_owned(), sample.caps_owned(), sample.segment().cloned())
        else {
            return Err(Error::Buffer("the kept frame lacks its caps or segment".into()));
        };
        drop(sample);
        if !self.pad.is_linked() {
            return Ok(());
        }
        self.start();
        if self.pad.check_reconfigure()
            || self.negotiated.as_ref().is_none_or(|old| old.caps != caps)
        {
            self.negotiated = None;
            self.negotiated = Some(Negotiated::new(&self.pad, &caps)?);
        }
        self.set_segment(&segment);
        let negotiated = self.negotiated.as_mut().expect("it was set above");
        if !negotiated.takes(&frame) {
            frame = negotiated.repacked(&frame)?;
        }
        if !regions.is_empty() {
            regions::attach(regions, frame.make_mut(), negotiated.spec.shape.size());
        }
        identity::set_source(&mut frame, self.source);
        self.pad.push(frame).map(drop).map_err(Error::Flow)
    }

    fn complain(&mut self, error: &Error) {
        let is_flushing = self.pad.pad_flags().contains(gst::PadFlags::FLUSHING);
        if let Some(element) = self.pad.parent_element().filter(|_| !is_flushing)
            && !std::mem::replace(&mut self.has_complained, true)
        {
            gst::element_warning!(
                element,
                gst::StreamError::Format,
                ("Dropping frames of {}. {error}", self.pad.name())
            );
        }
    }
}

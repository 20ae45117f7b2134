//! `cudarestore` gives back each camera's original frames, with their regions.
//!
//! ```text
//! gst-launch-1.0 videotestsrc num-buffers=30 ! cudaletterbox ! cudarestore name=r  r.src_0 ! fakesink
//! ```

mod branch;
mod latency;
mod negotiated;
mod outlet;

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use cudavision_core::image::Format;
use gst::prelude::*;
use gst::subclass::prelude::*;
use parking_lot::Mutex;

use self::branch::Branch;
use self::latency::Latency;
use self::outlet::{Item, Outlet};
use crate::base::pads::{self, guarded};
use crate::base::{gaps, metadata};
use crate::caps;
use crate::log::log;
use crate::meta::originals::{self, FramesMeta};
use crate::meta::{Frame, crops, origin, queries};

/// How long a live branch may keep its sink from prerolling, and so all others from playing.
const PREROLL_PATIENCE: Duration = Duration::from_millis(500);

glib::wrapper! {
    pub struct Restore(ObjectSubclass<Imp>) @extends gst::Element, gst::Object;
}

#[derive(Default)]
struct Input {
    segment: gst::FormattedSegment<gst::ClockTime>,
    first_buffer: Option<Instant>,
    first_buffer_or_gap: Option<Instant>,
    has_prerolled_sinks: bool,
    last_seek: Option<gst::Seqnum>,
    last_latency: Option<gst::Seqnum>,
}

pub struct Imp {
    sink: gst::Pad,
    branches: Mutex<BTreeMap<u32, Arc<Branch>>>,
    input: Mutex<Input>,
    latency: Latency,
    group: gst::GroupId,
}

#[glib::object_subclass]
impl ObjectSubclass for Imp {
    const NAME: &'static str = "GstCudaVisionRestore";
    type Type = Restore;
    type ParentType = gst::Element;

    fn with_class(class: &Self::Class) -> Self {
        let sink =
            gst::Pad::builder_from_template(&class.pad_template("sink").expect("it is listed"))
                .chain_function(|_, parent, buffer| {
                    guarded(parent, Err(gst::FlowError::Error), |it: &Restore| {
                        it.imp().chain(buffer)
                    })
                })
                .event_function(|_, parent, event| {
                    guarded(parent, false, |it: &Restore| it.imp().sink_event(event))
                })
                .query_function(|pad, parent, query| match query.view_mut() {
                    gst::QueryViewMut::Allocation(query) => {
                        query.add_allocation_meta::<gst_video::VideoMeta>(None);
                        true
                    }
                    _ => !query.is_serialized() && gst::Pad::query_default(pad, parent, query),
                })
                .build();
        Self {
            sink,
            branches: Mutex::default(),
            input: Mutex::default(),
            latency: Latency::default(),
            group: gst::GroupId::next(),
        }
    }
}

impl ObjectImpl for Imp {
    fn constructed(&self) {
        self.parent_constructed();
        self.obj().add_pad(&self.sink).expect("it is the first");
    }
}

impl GstObjectImpl for Imp {}

impl ElementImpl for Imp {
    fn metadata() -> Option<&'static gst::subclass::ElementMetadata> {
        metadata!(
            "CUDA frame restorer",
            "Demuxer/Video/Hardware",
            "Gives back each camera's original frames, with their regions"
        )
    }

    fn pad_templates() -> &'static [gst::PadTemplate] {
        static TEMPLATES: LazyLock<[gst::PadTemplate; 2]> = LazyLock::new(|| {
            let video = caps::in_any_memory(&[caps::video(Format::all())]);
            [
                gst::PadTemplate::new(
                    "sink",
                    gst::PadDirection::Sink,
                    gst::PadPresence::Always,
                    &caps::with_regions(),
                ),
                gst::PadTemplate::new(
                    "src_%u",
                    gst::PadDirection::Src,
                    gst::PadPresence::Request,
                    &video,
                ),
            ]
            .map(|template| template.expect("the names are valid"))
        });
        &*TEMPLATES
    }

    fn change_state(
        &self,
        transition: gst::StateChange,
    ) -> Result<gst::StateChangeSuccess, gst::StateChangeError> {
        let success = self.parent_change_state(transition)?;
        if transition == gst::StateChange::PausedToReady {
            self.branches().iter().for_each(|branch| branch.join());
            *self.input.lock() = Input::default();
            self.latency.forget();
        }
        Ok(success)
    }

    fn request_new_pad(
        &self,
        template: &gst::PadTemplate,
        name: Option<&str>,
        _: Option<&gst::Caps>,
    ) -> Option<gst::Pad> {
        let mut branches = self.branches.lock();
        let source = pads::source_for(template, name, |source| branches.contains_key(&source))?;
        let branch = branches.entry(source).or_default().clone();
        drop(branches);

        let group = self.group;
        let pad = gst::Pad::builder_from_template(template)
            .name(format!("src_{source}"))
            .activatemode_function(move |pad, _, mode, active| match (mode, active) {
                (gst::PadMode::Push, true) => branch.start(Outlet::new(pad.clone(), source, group)),
                (_, true) => Err(gst::loggable_error!(crate::log::CAT, "Only pushes")),
                (_, false) => {
                    branch.stop();
                    Ok(())
                }
            })
            .event_function(|_, parent, event| {
                guarded(parent, false, |it: &Restore| it.imp().src_event(event))
            })
            .query_function(|pad, parent, query| {
                guarded(parent, false, |it: &Restore| it.imp().src_query(pad, query))
            })
            .build();
        self.obj().add_pad(&pad).ok()?;
        Some(pad)
    }

    /// The branch's thread is not joined: it may be held up downstream, and ends by itself.
    fn release_pad(&self, pad: &gst::Pad) {
        let source = pads::source_of(pad);
        let _ = pad.set_active(false);
        let _ = self.obj().remove_pad(pad);
        let _branch = source.and_then(|source| self.branches.lock().remove(&source));
    }
}

impl Imp {
    fn branches(&self) -> Vec<Arc<Branch>> {
        self.branches.lock().values().cloned().collect()
    }

    fn branch(&self, source: u32) -> Option<Arc<Branch>> {
        self.branches.lock().get(&source).cloned()
    }

    /// A branch that blocks on its first frame would keep the whole pipeline from playing.
    fn preroll_stuck_sinks(&self) {
        let mut input = self.input.lock();
        let is_late =
            input.first_buffer.get_or_insert_with(Instant::now).elapsed() > PREROLL_PATIENCE;
        if is_late && !std::mem::replace(&mut input.has_prerolled_sinks, true) {
            drop(input);
            self.obj().src_pads().iter().for_each(|pad| gaps::preroll_sinks(pad, |_| true));
        }
    }

    /// Tells the branches the input's time, so that silent ones send gaps. A mixer would start at the
    /// size of a gap's provisional caps, so its branch first gives a live camera time to start.
    fn advance(&self, time: gst::ClockTime) {
        let start = *self.input.lock().first_buffer_or_gap.get_or_insert_with(Instant::now);
        let mut branches = self.branches.lock().clone();
        if start.elapsed() < gaps::SILENCE && self.latency.is_live(&self.sink) {
            let is_awaited = gaps::owes_caps_to::<gst_video::VideoAggregatorPad>;
            for pad in self.obj().src_pads().into_iter().filter(is_awaited) {
                pads::source_of(&pad).inspect(|source| _ = branches.remove(source));
                // The other branches play meanwhile.
                gaps::preroll_sinks(&pad, |input| !input.has_current_caps());
            }
        }
        branches.values().for_each(|branch| branch.advance(time));
    }

    fn running_time(&self, position: Option<gst::ClockTime>) -> Option<gst::ClockTime> {
        self.input.lock().segment.to_running_time(position)
    }

    fn chain(&self, buffer: gst::Buffer) -> Result<gst::FlowSuccess, gst::FlowError> {
        if crops::is_of_crops(&buffer) {
            self.post_error_message(crops::unanswered().to_message());
            return Err(gst::FlowError::Error);
        }
        let (originals, time) =
            (FramesMeta::of(&buffer), self.running_time(buffer.pts()).unwrap_or_default());
        // With the batch gone each frame has one owner, and the next element can draw in place.
        let mut results = origin::into_results(buffer);
        if originals.is_empty() {
            gst::element_imp_error!(
                self,
                gst::StreamError::Format,
                ("The buffer brings no original frames: it must come from cudabatch or cudaletterbox \
                  with keep-frames=true, and no other element may have resized it")
            );
            return Err(gst::FlowError::Error);
        }

        let (is_live, is_lone) =
            (self.latency.is_live(&self.sink), originals.len() == 1 && results.len() == 1);
        if is_live {
            self.preroll_stuck_sinks();
        }
        let frames: Vec<_> = originals
            .into_iter()
            .filter_map(|original| Some((self.branch(original.source)?, original)))
            .collect();
        // All learn the time first, since a silent one's sink may be what the others wait for.
        frames.iter().for_each(|(branch, _)| branch.expect_frame(time));
        self.advance(time);
        for (branch, mut original) in frames {
            // A lone camera's branch is number 0, whichever pad of a batch it has been through before.
            let source = results.keys().next().copied().filter(|_| is_lone);
            let results = results.remove(&source.unwrap_or(original.source)).unwrap_or_default();
            results.annotate(&mut original.buffer);
            if !is_live {
                log!(
                    trace,
                    self.obj(),
                    "Waiting for room in the branch of src_{}",
                    original.source
                );
                branch.wait_for_room(|| self.branches().iter().any(|other| other.is_starving()));
            } else if branch.make_room() {
                gst::element_imp_warning!(
                    self,
                    gst::StreamError::Failed,
                    (
                        "Dropping frames of src_{}, whose branch is blocked or too slow",
                        original.source
                    )
                );
            }
            branch.offer(Item::Frame {
                original,
                regions: results.regions,
                time,
                queued: Instant::now(),
            });
        }
        let is_flushing = self.sink.pad_flags().contains(gst::PadFlags::FLUSHING);
        if is_flushing { Err(gst::FlowError::Flushing) } else { Ok(gst::FlowSuccess::Ok) }
    }

    /// Each branch has a stream of its own, so only flushes, ends and lone events pass on.
    fn sink_event(&self, event: gst::Event) -> bool {
        let to_all =
            |event: gst::Event| gst::Pad::event_default(&self.sink, Some(&*self.obj()), event);
        match event.view() {
            gst::EventView::Segment(event) => {
                // Before its stream began, upstream may not have known that it is live.
                self.latency.expire();
                self.input.lock().segment =
                    event.segment().downcast_ref().cloned().unwrap_or_default()
            }
            gst::EventView::Gap(gap) => {
                self.advance(self.running_time(Some(gap.get().0)).unwrap_or_default())
            }
            gst::EventView::Eos(_) => {
                self.branches().iter().for_each(|branch| branch.offer(Item::End))
            }
            gst::EventView::FlushStart(_) => {
                self.branches().iter().for_each(|branch| branch.begin_flush());
                to_all(event);
            }
            gst::EventView::FlushStop(_) => {
                let branches = self.branches();
                branches.iter().for_each(|branch| branch.wait_until_idle());
                to_all(event);
                branches.iter().for_each(|branch| branch.end_flush());
            }
            _ => {
                if let Some(branch) =
                    originals::ended_source(&event).and_then(|source| self.branch(source))
                {
                    branch.offer(Item::End);
                } else if let Some(frame) = Frame::of_lone_events(&event)
                    && let Some(branch) = self.branch(frame.slot.source())
                {
                    branch.offer(Item::Events(event.clone()));
                }
            }
        }
        true
    }

    fn src_query(&self, pad: &gst::Pad, query: &mut gst::QueryRef) -> bool {
        // A branch's frames are originals themselves, whatever lies ahead.
        if queries::answer_original_caps(query, |_| None).is_some() {
            return false;
        }
        let gst::QueryViewMut::Latency(asked) = query.view_mut() else {
            return gst::Pad::query_default(pad, Some(&*self.obj()), query);
        };
        let answer = self.latency.for_branch(&self.sink);
        let answer = answer.filter(|&(is_live, ..)| !(is_live && gaps::withholds_latency(pad)));
        answer.map(|(is_live, least, most)| asked.set(is_live, least, most)).is_some()
    }

    fn src_event(&self, event: gst::Event) -> bool {
        if let gst::EventView::Latency(latency) = event.view() {
            // Each sink sends the same event.
            if self.input.lock().last_latency.replace(event.seqnum()) == Some(event.seqnum()) {
                return true;
            }
            self.branches().iter().for_each(|branch| branch.set_latency(latency.latency().into()));
            if self.latency.was_stale(&self.sink) {
                log!(debug, self.obj(), "Upstream's latency has changed since the branches asked");
                self.post_message(gst::message::Latency::builder().src(&*self.obj()).build());
            }
        }
        match event.type_() {
            // These concern one branch, and must not cost the others anything.
            gst::EventType::Reconfigure | gst::EventType::Qos => true,
            // Each sink sends the same seek.
            gst::EventType::Seek
                if self.input.lock().last_seek.replace(event.seqnum()) == Some(event.seqnum()) =>
            {
                true
            }
            _ => self.sink.push_event(event),
        }
    }
}

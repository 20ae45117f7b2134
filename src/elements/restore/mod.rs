//! `cudarestore` gives back each camera's original frames, with their regions.
//!
//! ```text
//! gst-launch-1.0 videotestsrc num-buffers=30 ! cudaletterbox ! cudarestore name=r  r.src_0 ! fakesink
//! ```

mod branch;
mod outlet;

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use cudavision_core::image::Format;
use gst::prelude::*;
use gst::subclass::prelude::*;
use parking_lot::Mutex;

use self::branch::{Branch, Item};
use self::outlet::Outlet;
use crate::base::metadata;
use crate::caps;
use crate::meta::frames::{self, FramesMeta};
use crate::meta::origin;

/// Upstream is asked this often whether it is live, since cameras come and go.
const LIVENESS_PERIOD: Duration = Duration::from_secs(1);

glib::wrapper! {
    pub struct Restore(ObjectSubclass<Imp>) @extends gst::Element, gst::Object;
}

#[derive(Default)]
struct Input {
    segment: gst::FormattedSegment<gst::ClockTime>,
    liveness: Option<(bool, Instant)>,
    last_seek: Option<gst::Seqnum>,
}

pub struct Imp {
    sink: gst::Pad,
    branches: Mutex<BTreeMap<u32, Arc<Branch>>>,
    input: Mutex<Input>,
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
                    Self::catch_panic_pad_function(
                        parent,
                        || Err(gst::FlowError::Error),
                        |imp| imp.chain(buffer),
                    )
                })
                .event_function(|_, parent, event| {
                    Self::catch_panic_pad_function(parent, || false, |imp| imp.sink_event(event))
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
                    &caps::unread(),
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
        let source = frames::source_id(template, name, |source| branches.contains_key(&source))?;
        let branch = branches.entry(source).or_default().clone();
        drop(branches);

        let group = self.group;
        let pad = gst::Pad::builder_from_template(template)
            .name(format!("src_{source}"))
            .activatemode_function(move |pad, _, mode, active| match (mode, active) {
                (gst::PadMode::Push, true) => branch.start(Outlet::new(pad.clone(), source, group)),
                (_, true) => Err(gst::loggable_error!(gst::CAT_RUST, "Only pushes")),
                (_, false) => {
                    branch.stop();
                    Ok(())
                }
            })
            .event_function(|_, parent, event| {
                Self::catch_panic_pad_function(parent, || false, |imp| imp.src_event(event))
            })
            .build();
        self.obj().add_pad(&pad).ok()?;
        Some(pad)
    }

    /// The branch's thread is not joined: it may be held up downstream, and ends by itself.
    fn release_pad(&self, pad: &gst::Pad) {
        let source = pad.name().strip_prefix("src_").and_then(|number| number.parse().ok());
        let _ = pad.set_active(false);
        let _ = self.obj().remove_pad(pad);
        let _branch = source.and_then(|source: u32| self.branches.lock().remove(&source));
    }
}

impl Imp {
    fn branches(&self) -> Vec<Arc<Branch>> {
        self.branches.lock().values().cloned().collect()
    }

    fn branch(&self, source: u32) -> Option<Arc<Branch>> {
        self.branches.lock().get(&source).cloned()
    }

    fn is_live(&self) -> bool {
        if let Some((is_live, _)) =
            self.input.lock().liveness.filter(|(_, asked)| asked.elapsed() < LIVENESS_PERIOD)
        {
            return is_live;
        }
        let mut query = gst::query::Latency::new();
        let is_live = self.sink.peer_query(&mut query) && query.result().0;
        self.input.lock().liveness = Some((is_live, Instant::now()));
        is_live
    }

    fn running_time(&self, position: Option<gst::ClockTime>) -> Option<gst::ClockTime> {
        self.input.lock().segment.to_running_time(position)
    }

    fn chain(&self, buffer: gst::Buffer) -> Result<gst::FlowSuccess, gst::FlowError> {
        let (originals, time) =
            (FramesMeta::of(&buffer), self.running_time(buffer.pts()).unwrap_or_default());
        let of_slot =
            |slot: &&gst::StructureRef| Some((slot.get("source").ok()?, origin::regions_of(slot)));
        let mut regions: BTreeMap<i32, _> =
            origin::with_slots(&buffer, |_, slots| slots.iter().filter_map(of_slot).collect())
                .unwrap_or_default();
        // With the batch gone each frame has one owner, and the next element can draw in place.
        drop(buffer);
        if originals.is_empty() {
            gst::element_imp_error!(
                self,
                gst::StreamError::Format,
                ("The buffer brings no original frames: it must come from cudabatch or cudaletterbox \
                  with keep-frames=true, and no other element may have resized it")
            );
            return Err(gst::FlowError::Error);
        }

        let is_live = self.is_live();
        let frames: Vec<_> = originals
            .into_iter()
            .filter_map(|original| Some((self.branch(original.source)?, original)))
            .collect();
        // All learn the time first, since a silent one's sink may be what the others wait for.
        frames.iter().for_each(|(branch, _)| branch.expect_frame(time));
        self.branches().iter().for_each(|branch| branch.advance(time));
        for (branch, original) in frames {
            let regions = regions.remove(&(original.source as i32)).unwrap_or_default();
            if !is_live {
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
                sample: original.sample,
                regions,
                time,
                queued: Instant::now(),
            });
        }
        let is_flushing = self.sink.pad_flags().contains(gst::PadFlags::FLUSHING);
        if is_flushing { Err(gst::FlowError::Flushing) } else { Ok(gst::FlowSuccess::Ok) }
    }

    /// Each branch has a stream of its own, so only flushes and ends pass on.
    fn sink_event(&self, event: gst::Event) -> bool {
        let to_all =
            |event: gst::Event| gst::Pad::event_default(&self.sink, Some(&*self.obj()), event);
        match event.view() {
            gst::EventView::Segment(event) => {
                self.input.lock().segment =
                    event.segment().downcast_ref().cloned().unwrap_or_default()
            }
            gst::EventView::Gap(gap) => {
                let time = self.running_time(Some(gap.get().0)).unwrap_or_default();
                self.branches().iter().for_each(|branch| branch.advance(time));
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
                    frames::ended_source(&event).and_then(|source| self.branch(source))
                {
                    branch.offer(Item::End);
                }
            }
        }
        true
    }

    fn src_event(&self, event: gst::Event) -> bool {
        if let gst::EventView::Latency(event) = event.view() {
            self.branches().iter().for_each(|branch| branch.set_latency(event.latency().into()));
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

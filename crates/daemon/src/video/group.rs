//! A group is the pipeline of those cameras on one GPU that are analysed alike.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::JoinHandle;

use anyhow::{Context, Result};
use gst::prelude::*;

use super::events::Collector;
use super::pictures::Painter;
use super::{
    Analysis, Branch, Tap, clip_of, details, items, make, place, reason, set, tells_of_lost_video,
    whole,
};
use crate::health::Stream;
use crate::site::schema::Camera;
use crate::state::{CameraStatus, Command, GroupStatus, State};

/// So many recorders finish their files at a time, since each waits for the disk.
const FINISHERS: usize = 32;

/// What a group has to say about one of its cameras, or about itself.
pub enum Notice {
    Connection { stream: Stream, state: String, reason: Option<String> },
    Warning(String),
    Failure(String),
}

struct Member {
    name: String,
    branch: Branch,
    /// Of `cudabatch` and of `cudarestore`.
    pads: [gst::Pad; 2],
}

pub struct Group {
    pub analysis: Analysis,
    pub gpu: Option<i32>,
    pipeline: gst::Pipeline,
    /// From `cudabatch` to `cudarules` and `cudarestore`.
    trunk: Vec<gst::Element>,
    /// By the number of their pads.
    members: BTreeMap<u32, Member>,
    owners: HashMap<gst::Element, u32>,
    /// The numbers whose cameras are still stopping.
    leaving: HashMap<u32, JoinHandle<()>>,
    collector: Arc<Collector>,
    painter: Painter,
    rules: String,
    is_latency_stale: bool,
    state: Arc<State>,
}

/// Events and clips go straight to the store. What needs a decision goes to the supervisor.
fn route(message: &gst::Message, group: u64, collector: &Collector, state: &State) {
    use gst::MessageType::*;
    match (message.type_(), message.structure().map(|it| (it.name().as_str(), it))) {
        (Element, Some(("cudarules", event))) => collector.add(event),
        (Element, Some(("cudarecord", _))) => {
            clip_of(message).into_iter().for_each(|it| state.archivist.add(it))
        }
        (Element, Some(("cudaurisrc", _))) | (Error | Warning | Eos | Latency | Progress, _) => {
            state.send(Command::Message(group, message.clone()))
        }
        _ => {}
    }
}

impl Group {
    /// It is sized for so many `cameras`, and has none yet.
    pub fn new(
        id: u64,
        analysis: Analysis,
        gpu: Option<i32>,
        cameras: usize,
        state: &Arc<State>,
    ) -> Result<Self> {
        let (pipeline, mut trunk) = (gst::Pipeline::new(), analysis.elements(cameras)?);
        let rules = make("cudarules", &[("default-zone", set(false))])?;
        let collector = Collector::on(&rules, state.journal.clone());
        trunk.extend([rules, make("cudarestore", &[])?]);
        trunk.iter().for_each(|element| place(element, gpu));
        pipeline.add_many(&trunk)?;
        gst::Element::link_many(&trunk)?;
        // No camera may lend the clock, since each may leave.
        pipeline.use_clock(Some(&gst::SystemClock::obtain()));
        let (own_collector, own_state) = (collector.clone(), state.clone());
        pipeline.bus().expect("a pipeline has one").set_sync_handler(move |_, message| {
            route(message, id, &own_collector, &own_state);
            gst::BusSyncReply::Drop
        });
        let (painter, state) = (Painter::start(gpu, state.clone()), state.clone());
        let (members, owners, leaving, rules, is_latency_stale) = Default::default();
        Ok(Self {
            analysis,
            gpu,
            pipeline,
            trunk,
            members,
            owners,
            leaving,
            collector,
            painter,
            rules,
            is_latency_stale,
            state,
        })
    }

    /// A failure comes as a message, with its reason.
    pub fn play(&self) -> bool {
        self.pipeline.set_state(gst::State::Playing).is_ok()
    }

    /// Whether a frame has passed its models.
    pub fn works(&self) -> bool {
        self.collector.has_seen_frame.load(Ordering::Relaxed)
    }

    pub fn title(&self) -> String {
        let place = self.gpu.map_or("the CPU".into(), |gpu| format!("GPU {gpu}"));
        format!("{} on {place}", self.analysis.title())
    }

    pub fn cameras(&self) -> impl ExactSizeIterator<Item = &str> {
        self.members.values().map(|it| &*it.name)
    }

    /// `cudabatch`, `cudarules` and `cudarestore`.
    fn landmarks(&self) -> [&gst::Element; 3] {
        [0, self.trunk.len() - 2, self.trunk.len() - 1].map(|at| &self.trunk[at])
    }

    pub fn set_rules(&mut self, rules: String) {
        if rules != self.rules {
            self.landmarks()[1].set_property("rules", &rules);
            self.rules = rules;
        }
    }

    /// Gives the camera's number. It waits for [`Self::start`].
    pub fn add(&mut self, camera: &Camera, tap: Arc<Tap>) -> Result<u32> {
        self.leaving.retain(|_, thread| !thread.is_finished());
        // Numbers are used again, since the elements keep a little for each.
        let is_free =
            |number: &u32| !self.members.contains_key(number) && !self.leaving.contains_key(number);
        let number = (0..).find(is_free).expect("there are enough");
        let branch = Branch::new(camera, self.gpu, &self.state.store.clips_folder())?;
        let [batch, _, restore] = self.landmarks();
        let input = batch
            .request_pad_simple(&format!("sink_{number}"))
            .context("cudabatch gives no pad")?;
        let output = restore
            .request_pad_simple(&format!("src_{number}"))
            .context("cudarestore gives no pad")?;
        self.painter.watch(&output, camera.name.clone(), tap);
        for element in &branch.elements {
            // So that a camera that cannot start does not fail the pipeline.
            element.set_locked_state(true);
            self.pipeline.add(element)?;
            self.owners.insert(element.clone(), number);
        }
        branch.link(&input, &output)?;
        self.members
            .insert(number, Member { name: camera.name.clone(), branch, pads: [input, output] });
        Ok(number)
    }

    /// A failure comes as a message, with its reason.
    pub fn start(&mut self, number: u32) {
        let base_time = self.pipeline.base_time().unwrap_or_default();
        let _ = self.members[&number].branch.elements.iter().try_for_each(|element| {
            element.set_base_time(base_time);
            element.set_state(gst::State::Playing).map(drop)
        });
        self.is_latency_stale = true;
    }

    /// The camera stops on a thread of its own, since a server or a disk may keep it waiting.
    pub fn remove(&mut self, number: u32) {
        let Some(Member { branch, pads, .. }) = self.members.remove(&number) else { return };
        branch.elements.iter().for_each(|element| _ = self.owners.remove(element));
        let (pipeline, [batch, _, restore]) =
            (self.pipeline.clone(), self.landmarks().map(Clone::clone));
        let stop = move || {
            branch.drain(&pads[0], &pads[1]);
            batch.release_request_pad(&pads[0]);
            restore.release_request_pad(&pads[1]);
            for element in &branch.elements {
                let _ = (element.set_state(gst::State::Null), pipeline.remove(element));
            }
        };
        self.leaving.insert(number, std::thread::spawn(stop));
    }

    /// Finishes the clips first and then stops all, on a thread of its own.
    pub fn stop(self) -> JoinHandle<()> {
        let halt = |element: &gst::Element| _ = element.set_state(gst::State::Null);
        std::thread::spawn(move || {
            let in_parallel = |elements: Vec<&gst::Element>| {
                let shares = elements.chunks(elements.len().div_ceil(FINISHERS).max(1));
                std::thread::scope(|scope| {
                    shares
                        .for_each(|share| _ = scope.spawn(|| share.iter().copied().for_each(halt)))
                });
            };
            let branches = || self.members.values().map(|it| &it.branch);
            in_parallel(branches().filter_map(Branch::recorder).collect());
            halt(self.pipeline.upcast_ref());
            self.collector.flush(None);
            in_parallel(branches().flat_map(|it| &it.elements).collect());
            self.leaving.into_values().for_each(|thread| _ = thread.join());
        })
    }

    /// What a message means, and for which camera. With none, it concerns the group.
    pub fn interpret(&mut self, message: &gst::Message) -> Option<(Option<String>, Notice)> {
        let is_child = |it: &gst::Object| it.parent().is_some_and(|parent| parent == self.pipeline);
        let child = std::iter::successors(message.src().cloned(), |it| it.parent()).find(is_child);
        let child = child.and_downcast::<gst::Element>();
        let mut member = child.as_ref().and_then(|it| self.members.get_mut(self.owners.get(it)?));
        if let Some(member) = &mut member
            && tells_of_lost_video(message)
        {
            member.branch.note_record_fault(reason(message));
        }
        let is_of_trunk = child.as_ref().is_some_and(|it| self.trunk.contains(it));
        let is_analysed =
            member.as_ref().is_some_and(|it| Some(it.branch.source()) == child.as_ref());
        let notice = match message.view() {
            gst::MessageView::Latency(_) => {
                self.is_latency_stale = true;
                return None;
            }
            gst::MessageView::Eos(_) => Notice::Failure("the pipeline has ended".into()),
            // It is of a camera that has left.
            _ if member.is_none() && !is_of_trunk => return None,
            gst::MessageView::Error(_) => Notice::Failure(reason(message)),
            // The source's `connection` says the same, and a silent camera is no slip of the pen here.
            _ if details(message)
                .is_some_and(|it| matches!(it.name().as_str(), "retrying" | "silent-camera")) =>
            {
                return None;
            }
            gst::MessageView::Warning(_) => Notice::Warning(reason(message)),
            gst::MessageView::Progress(step) => Notice::Warning(step.get().2.into()),
            gst::MessageView::Element(news) => {
                let fields = news.structure()?;
                let (state, reason) = (fields.get("connection").ok()?, fields.get("reason").ok());
                let stream = if is_analysed { Stream::Analysed } else { Stream::Recorded };
                Notice::Connection { stream, state, reason }
            }
            _ => return None,
        };
        Some((member.map(|it| it.name.clone()), notice))
    }

    /// Once for many changes, since it asks every camera.
    pub fn settle_latency(&mut self) {
        if std::mem::take(&mut self.is_latency_stale) {
            let _ = self.pipeline.recalculate_latency();
        }
    }

    /// Fills in its cameras' counters, and gives its own.
    pub fn report(&self, cameras: &mut BTreeMap<String, CameraStatus>) -> GroupStatus {
        let [batch, rules, _] = self.landmarks();
        let (batched, counts) =
            (batch.property::<gst::Structure>("stats"), rules.property::<gst::Structure>("counts"));
        let mut with_camera =
            |fields: &gst::StructureRef, fill: &dyn Fn(&mut CameraStatus, &Member)| {
                let member = self.members.get(&(whole(fields, "source")? as u32))?;
                cameras.get_mut(&member.name).map(|status| fill(status, member))
            };
        let count = |fields: &gst::StructureRef, name| whole(fields, name).unwrap_or(0);
        for fields in items(&batched, "cameras") {
            with_camera(fields, &|status, member| {
                let [decoded, stale, unrecorded] = member.branch.counters();
                status.record_reason = member.branch.record_fault().cloned();
                (status.gpu, status.decoded, status.unrecorded) = (self.gpu, decoded, unrecorded);
                (status.frames, status.drops) =
                    (count(fields, "frames"), count(fields, "drops") + stale);
            });
        }
        for fields in items(&counts, "lines").chain(items(&counts, "zones")) {
            let name = fields.get::<&str>("name").unwrap_or_default();
            with_camera(fields, &|status, _| {
                status.lines.entry(name.into()).and_modify(|line| {
                    if fields.has_field("left") {
                        (line.left, line.right) = (count(fields, "left"), count(fields, "right"));
                    }
                });
                status.zones.entry(name.into()).and_modify(|it| *it += count(fields, "occupancy"));
            });
        }
        let mut stages = Vec::new();
        for element in self.trunk.iter().filter(|it| it.has_property("stats")) {
            let stage = element.factory().map(|it| it.name().to_string()).unwrap_or_default();
            let stats = element.property::<gst::Structure>("stats");
            let counters = stats
                .iter()
                .filter_map(|(name, value)| Some((name.to_string(), value.get::<u64>().ok()?)));
            stages.extend(counters.map(|(name, value)| (stage.clone(), name, value)));
        }
        GroupStatus { title: self.title(), stages }
    }
}

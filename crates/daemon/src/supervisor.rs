//! The thread that makes what runs agree with the site, and starts again what has failed.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::health::Health;
use crate::log::{self, log};
use crate::site::schema::Camera;
use crate::site::{Site, Source, rules};
use crate::state::{CameraStatus, Command, State, Status};
use crate::video::{Analysis, Group, Notice, Tap};

const TICK: Duration = Duration::from_millis(500);
/// The least time over which a camera's rate is taken.
const RATE_PERIOD: Duration = Duration::from_secs(2);
/// For so long, cameras prefer other GPUs to one on which a group has failed.
const SHUN: Duration = Duration::from_secs(90);

/// What the types of events start with, for the stream that is analysed and for the one that is only recorded.
const STREAMS: [&str; 2] = ["", "record-"];

/// A group's id, and a camera's number in it.
type Seat = (u64, u32);

struct Entry {
    settings: Camera,
    seat: Option<Seat>,
    /// By [`STREAMS`].
    health: [Health; 2],
    /// Its source plays, but its group has yet to show that it works.
    awaits_group: bool,
    tap: Arc<Tap>,
    /// When its frames were last counted, how many there were, and the rate until then.
    meter: (Instant, u64, f64),
    last_warning: String,
}

pub struct Supervisor {
    source: Source,
    state: Arc<State>,
    /// In a cluster, the cameras that are ours.
    share: Option<BTreeSet<String>>,
    cameras: BTreeMap<String, Entry>,
    groups: BTreeMap<u64, Group>,
    /// By [`STREAMS`], the cameras that were offline when the program last ran.
    were_offline: [HashSet<String>; 2],
    next_group: u64,
    /// Each GPU, or `None` for the CPU, and when a group on it last failed.
    devices: BTreeMap<Option<i32>, Option<Instant>>,
    stopping: Vec<JoinHandle<()>>,
    /// The minute for which the groups have their rules, unless those have changed.
    rules_minute: Option<i64>,
    refusal: Option<String>,
    reloads: u64,
}

impl Supervisor {
    pub fn new(source: Source, state: Arc<State>, gpus: &[i32]) -> Self {
        let mut devices = BTreeMap::from_iter(gpus.iter().map(|&gpu| (Some(gpu), None)));
        if devices.is_empty() {
            devices.insert(None, None);
        }
        let (cameras, groups, next_group, stopping, rules_minute, refusal, reloads) =
            Default::default();
        Self {
            source,
            were_offline: STREAMS.map(|it| state.store.offline_cameras(it).unwrap_or_default()),
            share: state.cluster.as_ref().map(|_| BTreeSet::new()),
            state,
            cameras,
            groups,
            next_group,
            devices,
            stopping,
            rules_minute,
            refusal,
            reloads,
        }
    }

    /// Returns when it is told to stop, with the threads that stop the groups.
    pub fn run(mut self, commands: &Receiver<Command>) -> Vec<JoinHandle<()>> {
        self.adopt();
        let mut next_tick = Instant::now();
        loop {
            match commands.recv_timeout(next_tick.saturating_duration_since(Instant::now())) {
                Ok(Command::Stop) => break,
                Ok(Command::Reload) => _ = self.reload(),
                Ok(Command::SaveRules { camera, rules, reply }) => {
                    let _ = reply
                        .send(self.source.save_rules(&camera, &rules).and_then(|()| self.reload()));
                }
                Ok(Command::Share(cameras)) => {
                    self.share = Some(cameras);
                    self.adopt();
                }
                Ok(Command::Message(group, message)) => self.read(group, &message),
                Err(_) => {}
            }
            if Instant::now() >= next_tick {
                if self.source.has_changed() {
                    let _ = self.reload();
                }
                self.reconcile(Vec::new());
                let awaiting =
                    self.cameras.iter().filter(|it| it.1.awaits_group).map(|it| it.0.clone());
                Vec::from_iter(awaiting)
                    .iter()
                    .for_each(|camera| self.learn(camera, 0, "playing", None));
                self.groups.values_mut().for_each(Group::settle_latency);
                self.publish(true);
                next_tick = Instant::now() + TICK;
            }
        }
        self.publish(false);
        self.stopping.extend(self.groups.into_values().map(Group::stop));
        self.stopping
    }

    /// A site that is refused leaves the running one alone.
    fn reload(&mut self) -> Result<()> {
        let old = self.state.site();
        let site = self.source.load().and_then(|new| {
            ensure!(new.http.listen == old.http.listen, "a new `listen` needs a restart");
            ensure!(new.storage.folder == old.storage.folder, "a new `folder` needs a restart");
            Ok(new)
        });
        self.refusal = site.as_ref().err().map(|error| log::clean(&format!("{error:#}")));
        self.refusal.as_ref().inspect(|reason| log!("Keeping the site as it is: {reason}"));
        self.state.site.send_replace(Arc::new(site?));
        self.reloads += 1;
        log!("The site has been read again");
        self.adopt();
        self.publish(true);
        Ok(())
    }

    /// Takes over the site's cameras. Only those whose settings have changed restart.
    fn adopt(&mut self) {
        let (site, mut vacated) = (self.state.site(), Vec::new());
        let is_ours = |name: &String| self.share.as_ref().is_none_or(|it| it.contains(name));
        for (_, gone) in
            self.cameras.extract_if(.., |name, _| site.camera(name).is_none() || !is_ours(name))
        {
            vacated.extend(gone.seat);
        }
        for settings in site.cameras.iter().map(|it| &it.settings).filter(|it| is_ours(&it.name)) {
            let entry = self.cameras.entry(settings.name.clone()).or_insert_with(|| {
                let mut health = <[Health; 2]>::default();
                for (health, offline) in health.iter_mut().zip(&mut self.were_offline) {
                    health.is_offline = offline.remove(&settings.name);
                }
                let (seat, awaits_group, tap, last_warning) = Default::default();
                let (settings, meter) = (settings.clone(), (Instant::now(), 0, 0.0));
                Entry { settings, seat, health, awaits_group, tap, meter, last_warning }
            });
            if entry.settings != *settings {
                entry.settings = settings.clone();
                entry.health[0].forgive();
                (entry.health[1].reason, entry.awaits_group) = (None, false);
                vacated.extend(entry.seat.take());
            }
            if settings.enabled == Some(false) {
                entry.health[0].reason = None;
                entry.health[0].connection = "stopped".into();
            }
        }
        self.rules_minute = None;
        self.reconcile(vacated);
    }

    /// The GPU with the fewest cameras, for each of those that are due to start.
    fn assign(&self, now: Instant) -> Vec<(Analysis, Option<i32>, Vec<String>)> {
        let (mut loads, mut due) = (HashMap::<_, usize>::new(), Vec::<(_, _, Vec<_>)>::new());
        for (group, _) in self.cameras.values().filter_map(|it| it.seat) {
            *loads.entry(self.groups[&group].gpu).or_default() += 1;
        }
        let is_due = |it: &&Entry| {
            it.seat.is_none() && it.settings.enabled != Some(false) && it.health[0].may_start(now)
        };
        for Entry { settings, .. } in self.cameras.values().filter(is_due) {
            let rank = |(gpu, failed): &(&Option<i32>, &Option<Instant>)| {
                (failed.filter(|&at| now - at < SHUN), loads.get(gpu).copied())
            };
            let (analysis, gpu) = (
                Analysis::of(settings),
                *self.devices.iter().min_by_key(rank).expect("there is one").0,
            );
            *loads.entry(gpu).or_default() += 1;
            match due.iter_mut().find(|it| it.0 == analysis && it.1 == gpu) {
                Some(alike) => alike.2.push(settings.name.clone()),
                None => due.push((analysis, gpu, vec![settings.name.clone()])),
            }
        }
        due
    }

    /// Gives the group's id.
    fn seat(&mut self, analysis: Analysis, gpu: Option<i32>, names: &[String]) -> Result<u64> {
        let present = self.groups.iter().find(|(_, it)| it.analysis == analysis && it.gpu == gpu);
        let id = present.map_or(self.next_group, |it| *it.0);
        if present.is_none() {
            // In a cluster, or after a failure, more of the site's cameras may join it later.
            let alike = self
                .state
                .site()
                .cameras
                .iter()
                .filter(|it| Analysis::of(&it.settings) == analysis)
                .count();
            let capacity =
                self.state.cluster.as_ref().map_or(usize::MAX, |it| it.own.capacity as usize);
            let cameras = alike.min(capacity).div_ceil(self.devices.len()).max(names.len());
            self.groups.insert(id, Group::new(id, analysis, gpu, cameras, &self.state)?);
            self.next_group += 1;
        }
        let group = self.groups.get_mut(&id).expect("it was just found or made");
        for name in names {
            let entry = self.cameras.get_mut(name).expect("it is of the site");
            entry.seat = Some((id, group.add(&entry.settings, entry.tap.clone())?));
            entry.health[0].connection = "connecting".into();
        }
        Ok(id)
    }

    /// New cameras join before the `vacated` seats are given up, since a group ends with its last camera.
    fn reconcile(&mut self, mut vacated: Vec<Seat>) {
        let mut joined = Vec::new();
        for (analysis, gpu, names) in self.assign(Instant::now()) {
            match self.seat(analysis, gpu, &names) {
                Ok(group) => joined.push((group, names)),
                Err(error) => vacated
                    .extend(names.iter().filter_map(|it| self.fail(it, &format!("{error:#}")))),
            }
            self.rules_minute = None;
        }
        let is_used =
            |id: u64| self.cameras.values().any(|it| it.seat.is_some_and(|seat| seat.0 == id));
        self.stopping.retain(|thread| !thread.is_finished());
        self.stopping
            .extend(self.groups.extract_if(.., |&id, _| !is_used(id)).map(|it| it.1.stop()));
        for (group, number) in vacated {
            self.groups.entry(group).and_modify(|group| group.remove(number));
        }
        self.apply_rules(&self.state.site());
        for (id, names) in joined {
            let group = self.groups.get_mut(&id).expect("it has cameras");
            if group.play() {
                names
                    .iter()
                    .filter_map(|it| self.cameras[it].seat)
                    .for_each(|seat| group.start(seat.1));
            }
        }
    }

    fn apply_rules(&mut self, site: &Site) {
        let now = jiff::Timestamp::now();
        let minute = Some(now.as_second() / 60);
        if std::mem::replace(&mut self.rules_minute, minute) != minute {
            for group in self.groups.values_mut() {
                let cameras =
                    group.cameras().filter_map(|name| Some((name, &site.camera(name)?.rules)));
                let text = rules::text_at(cameras, site.time_zone.to_datetime(now));
                group.set_rules(text);
            }
        }
    }

    /// `stream` is an index of [`STREAMS`].
    fn learn(&mut self, camera: &str, stream: usize, connection: &str, reason: Option<&str>) {
        let Some(entry) = self.cameras.get_mut(camera) else { return };
        if stream == 0 {
            // Else a model that fails on its first frame would bring the camera online at each try.
            entry.awaits_group =
                connection == "playing" && !entry.seat.is_some_and(|it| self.groups[&it.0].works());
            if entry.awaits_group {
                return;
            }
        }
        if let Some(mut event) = entry.health[stream].learn(camera, connection, reason) {
            event.kind.insert_str(0, STREAMS[stream]);
            log!(
                "{camera}: {}{}",
                event.kind,
                reason.map(|it| format!(": {it}")).unwrap_or_default()
            );
            self.state.journal.add([event]);
        }
    }

    /// Gives the seat that the camera has left.
    fn fail(&mut self, camera: &str, reason: &str) -> Option<Seat> {
        self.learn(camera, 0, "failed", Some(reason));
        let entry = self.cameras.get_mut(camera)?;
        entry.health[0].fail(Instant::now());
        entry.seat.take()
    }

    fn read(&mut self, id: u64, message: &gst::Message) {
        let Some(group) = self.groups.get_mut(&id) else { return };
        match group.interpret(message) {
            Some((Some(camera), Notice::Connection { state, reason })) => {
                self.learn(&camera, 0, &state, reason.as_deref())
            }
            Some((Some(camera), Notice::Recording { state, reason })) => {
                self.learn(&camera, 1, &state, reason.as_deref())
            }
            Some((Some(camera), Notice::Warning(text))) => {
                // An outage has been logged already.
                let entry =
                    self.cameras.get_mut(&camera).filter(|it| it.health[0].reason.is_none());
                if let Some(entry) = entry.filter(|it| it.last_warning != text) {
                    log!("{camera}: {text}");
                    entry.last_warning = text;
                }
            }
            Some((Some(camera), Notice::Failure(reason))) => {
                let vacated = Vec::from_iter(self.fail(&camera, &reason));
                self.reconcile(vacated);
            }
            Some((None, Notice::Failure(reason))) => {
                self.devices.insert(group.gpu, Some(Instant::now()));
                for camera in Vec::from_iter(group.cameras().map(String::from)) {
                    self.fail(&camera, &reason);
                }
                self.reconcile(Vec::new());
            }
            // A rule whose camera is silent is no slip of the pen here.
            Some((None, Notice::Warning(text))) if !text.ends_with("has sent no frame") => {
                log!("{}: {text}", group.title())
            }
            _ => {}
        }
    }

    fn publish(&mut self, is_ready: bool) {
        let site = self.state.site();
        let blank = |(name, entry): (&String, &Entry)| {
            let status = CameraStatus {
                connection: entry.health[0].connection.clone(),
                reason: entry.health[0].reason.clone(),
                record_reason: entry.health[1].reason.clone(),
                tap: entry.tap.clone(),
                ..site.camera(name).map(CameraStatus::of).unwrap_or_default()
            };
            (name.clone(), status)
        };
        let mut cameras = BTreeMap::from_iter(self.cameras.iter().map(blank));
        let groups = self.groups.values().map(|group| group.report(&mut cameras)).collect();
        for (entry, status) in self.cameras.values_mut().zip(cameras.values_mut()) {
            let (since, frames, _) = entry.meter;
            if since.elapsed() >= RATE_PERIOD {
                let rate =
                    status.frames.saturating_sub(frames) as f64 / since.elapsed().as_secs_f64();
                entry.meter = (Instant::now(), status.frames, (rate * 10.0).round() / 10.0);
            }
            status.rate = entry.meter.2;
        }
        let (refusal, reloads) = (self.refusal.clone(), self.reloads);
        self.state.status.send_replace(Arc::new(Status {
            cameras,
            groups,
            refusal,
            reloads,
            is_ready,
            made_at: Some(Instant::now()),
        }));
    }
}

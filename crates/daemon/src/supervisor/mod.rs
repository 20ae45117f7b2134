//! The thread that makes what runs agree with the site, and starts again what has failed.

mod camera;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use self::camera::{Camera, Seat};
use crate::health::Stream;
use crate::log::{self, log};
use crate::site::schema::Record;
use crate::site::{Site, Source, rules};
use crate::state::{CameraStatus, Command, State, Status};
use crate::video::{Analysis, Group, Notice, Standby};

const TICK: Duration = Duration::from_millis(500);
/// For so long, cameras prefer other GPUs to one on which a group has failed.
const SHUN: Duration = Duration::from_secs(90);

pub struct Supervisor {
    source: Source,
    state: Arc<State>,
    /// In a cluster, the cameras that are ours.
    share: Option<BTreeSet<String>>,
    cameras: BTreeMap<String, Camera>,
    groups: BTreeMap<u64, Group>,
    /// By their cameras' names.
    standbys: HashMap<String, Standby>,
    /// For each [`Stream`], the cameras that were offline when the program last ran, or on the pod
    /// that they come from.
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
            were_offline: [Stream::Analysed, Stream::Recorded]
                .map(|it| state.store.offline_cameras(it.prefix()).unwrap_or_default()),
            share: state.cluster.as_ref().map(|_| BTreeSet::new()),
            state,
            cameras,
            groups,
            standbys: HashMap::new(),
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
                Ok(Command::Share { cameras, offline }) => {
                    if let Some(offline) = offline {
                        self.were_offline[Stream::Analysed as usize] = offline;
                    }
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
                    .for_each(|camera| self.learn(camera, Stream::Analysed, "playing", None));
                self.groups.values_mut().for_each(Group::settle_latency);
                self.publish(true);
                next_tick = Instant::now() + TICK;
            }
        }
        self.publish(false);
        self.stopping.extend(self.groups.into_values().map(Group::stop));
        self.stopping.extend(self.standbys.into_values().map(Standby::stop));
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
            let was_offline = |it: Stream| self.were_offline[it as usize].remove(&settings.name);
            let camera = self.cameras.entry(settings.name.clone());
            let camera = camera.or_insert_with(|| Camera::new(settings.clone(), was_offline));
            vacated.extend(camera.configure(settings));
        }
        let outdated = self.standbys.extract_if(|name, standby| {
            self.cameras.get(name).is_none_or(|it| it.settings != standby.settings)
        });
        self.stopping.extend(outdated.map(|it| it.1.stop()));
        self.rules_minute = None;
        self.reconcile(vacated);
    }

    /// The GPU with the fewest cameras, for each of those that are due to start.
    fn assign(&self, now: Instant) -> Vec<(Analysis, Option<i32>, Vec<String>)> {
        let (mut loads, mut due) = (HashMap::<_, usize>::new(), Vec::<(_, _, Vec<_>)>::new());
        for (group, _) in self.cameras.values().filter_map(|it| it.seat) {
            *loads.entry(self.groups[&group].gpu).or_default() += 1;
        }
        for Camera { settings, .. } in self.cameras.values().filter(|it| it.is_due(now)) {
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
            let camera = self.cameras.get_mut(name).expect("it is of the site");
            camera.seat = Some((id, group.add(&camera.settings, camera.tap.clone())?));
            camera.health.connection = "connecting".into();
        }
        Ok(id)
    }

    /// New cameras join before the `vacated` seats are given up, since a group ends with its last camera.
    fn reconcile(&mut self, mut vacated: Vec<Seat>) {
        let mut joined = Vec::new();
        for (analysis, gpu, names) in self.assign(Instant::now()) {
            match self.seat(analysis, gpu, &names) {
                Ok(group) => joined.push((group, names)),
                Err(error) => vacated.extend(self.fail_group(&names, &format!("{error:#}"))),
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
                // Some cameras serve only one client.
                let relieved = names.iter().filter_map(|it| self.standbys.remove(it));
                self.stopping.extend(relieved.map(Standby::stop));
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

    fn learn(&mut self, name: &str, stream: Stream, connection: &str, reason: Option<&str>) {
        let Some(camera) = self.cameras.get_mut(name) else { return };
        if stream == Stream::Analysed {
            // Else a model that fails on its first frame would bring the camera online at each try.
            camera.awaits_group = connection == "playing"
                && !camera.seat.is_some_and(|it| self.groups[&it.0].works());
            if camera.awaits_group {
                return;
            }
        }
        if let Some(event) = camera.learn(stream, connection, reason) {
            self.state.journal.add([event]);
        }
    }

    /// Gives the seat that the camera has left.
    fn fail(&mut self, name: &str, reason: &str) -> Option<Seat> {
        self.learn(name, Stream::Analysed, "failed", Some(reason));
        let camera = self.cameras.get_mut(name)?;
        camera.health.fail(Instant::now());
        camera.seat.take()
    }

    /// Gives the seats that the cameras have left. They are not at fault, so they can still be recorded.
    fn fail_group(&mut self, names: &[String], reason: &str) -> Vec<Seat> {
        for name in names {
            let Some(Camera { settings, .. }) = self.cameras.get(name) else { continue };
            if settings.record == Some(Record::Continuous)
                && self.standbys.get(name).is_none_or(Standby::has_failed)
            {
                match Standby::start(settings, &self.state) {
                    Ok(new) => {
                        let old = self.standbys.insert(name.clone(), new);
                        self.stopping.extend(old.map(Standby::stop));
                    }
                    Err(error) => log!("{name}: not recorded: {error:#}"),
                }
            }
        }
        names.iter().filter_map(|name| self.fail(name, reason)).collect()
    }

    fn read(&mut self, id: u64, message: &gst::Message) {
        let Some(group) = self.groups.get_mut(&id) else { return };
        match group.interpret(message) {
            Some((Some(camera), Notice::Connection { stream, state, reason })) => {
                self.learn(&camera, stream, &state, reason.as_deref())
            }
            Some((Some(camera), Notice::Warning(text))) => {
                self.cameras.entry(camera).and_modify(|camera| camera.warn(text));
            }
            Some((Some(camera), Notice::Failure(reason))) => {
                let vacated = Vec::from_iter(self.fail(&camera, &reason));
                self.reconcile(vacated);
            }
            Some((None, Notice::Failure(reason))) => {
                self.devices.insert(group.gpu, Some(Instant::now()));
                let names = Vec::from_iter(group.cameras().map(String::from));
                self.fail_group(&names, &reason);
                self.reconcile(Vec::new());
            }
            Some((None, Notice::Warning(text))) => log!("{}: {text}", group.title()),
            _ => {}
        }
    }

    fn publish(&mut self, is_ready: bool) {
        let site = self.state.site();
        let blank = |name: &String| {
            (name.clone(), site.camera(name).map(CameraStatus::of).unwrap_or_default())
        };
        let mut cameras = BTreeMap::from_iter(self.cameras.keys().map(blank));
        let groups = self.groups.values().map(|group| group.report(&mut cameras)).collect();
        for (camera, status) in self.cameras.values_mut().zip(cameras.values_mut()) {
            camera.report(status);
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

//! What the program's threads share.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::Serialize;
use tokio::sync::{oneshot, watch};

use crate::cluster::Cluster;
use crate::log::log;
use crate::site::{Camera, Rules, Site};
use crate::store::{Archivist, Journal, Store};
use crate::video::Tap;

/// What the supervisor is asked to do.
pub enum Command {
    Reload,
    SaveRules {
        camera: String,
        rules: Rules,
        reply: oneshot::Sender<Result<()>>,
    },
    /// Run only these `cameras`. If there are other pods, they know best which were `offline`.
    Share {
        cameras: BTreeSet<String>,
        offline: Option<HashSet<String>>,
    },
    /// From the group with that id.
    Message(u64, gst::Message),
    Stop,
}

#[derive(Clone, Default, Serialize)]
pub struct Crossings {
    pub left: u64,
    pub right: u64,
}

/// Its counters start anew with the camera.
#[derive(Clone, Default, Serialize)]
pub struct CameraStatus {
    pub name: String,
    pub connection: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// Why it is not recorded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub record_reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu: Option<i32>,
    pub rate: f64,
    pub decoded: u64,
    pub frames: u64,
    pub drops: u64,
    pub unrecorded: u64,
    pub lines: BTreeMap<String, Crossings>,
    pub zones: BTreeMap<String, u64>,
    #[serde(skip)]
    pub tap: Arc<Tap>,
}

impl CameraStatus {
    /// With all its counts at 0.
    pub fn of(camera: &Camera) -> Self {
        let rules = camera.rules.or_whole_frame();
        let [lines, zones] =
            [rules.line, rules.zone].map(|all| all.into_iter().filter_map(|it| it.name));
        Self {
            name: camera.settings.name.clone(),
            lines: lines.map(|name| (name, Crossings::default())).collect(),
            zones: zones.map(|name| (name, 0)).collect(),
            ..Self::default()
        }
    }

    pub fn is_playing(&self) -> bool {
        self.connection == "playing"
    }
}

pub struct GroupStatus {
    pub title: String,
    /// Each element's name, a counter's name, and its value.
    pub stages: Vec<(String, String, u64)>,
}

#[derive(Default)]
pub struct Status {
    pub cameras: BTreeMap<String, CameraStatus>,
    pub groups: Vec<GroupStatus>,
    /// Why the site file, as it is now, was refused.
    pub refusal: Option<String>,
    pub reloads: u64,
    /// From when the cameras have been started until the program is told to stop.
    pub is_ready: bool,
    pub made_at: Option<Instant>,
}

impl Status {
    /// Whether the supervisor hangs, as it may in a driver.
    pub fn is_stale(&self) -> bool {
        self.made_at.is_some_and(|it| it.elapsed() > Duration::from_secs(120))
    }
}

pub struct State {
    pub site: watch::Sender<Arc<Site>>,
    pub status: watch::Sender<Arc<Status>>,
    pub store: Arc<Store>,
    pub journal: Arc<Journal>,
    pub archivist: Arc<Archivist>,
    pub cluster: Option<Arc<Cluster>>,
    commands: mpsc::Sender<Command>,
    pictures: AtomicU64,
}

impl State {
    pub fn open(
        site: Site,
        cluster: Option<Cluster>,
    ) -> Result<(Arc<Self>, mpsc::Receiver<Command>)> {
        let store = Arc::new(Store::open(&site.storage.folder)?);
        if let Err(error) = store.recover_clips() {
            log!("Cannot take in the clips that were left open: {error:#}");
        }
        let (site, journal) = (watch::Sender::new(Arc::new(site)), Journal::start(store.clone()));
        let archivist = Archivist::start(store.clone(), journal.clone(), site.subscribe());
        let ((commands, receiver), (status, pictures)) = (mpsc::channel(), Default::default());
        Ok((
            Arc::new(Self {
                site,
                status,
                store,
                journal,
                archivist,
                cluster: cluster.map(Arc::new),
                commands,
                pictures,
            }),
            receiver,
        ))
    }

    pub fn site(&self) -> Arc<Site> {
        self.site.borrow().clone()
    }

    pub fn status(&self) -> Arc<Status> {
        self.status.borrow().clone()
    }

    /// Does nothing once the supervisor has stopped.
    pub fn send(&self, command: Command) {
        let _ = self.commands.send(command);
    }

    pub fn count_picture(&self) {
        self.pictures.fetch_add(1, Ordering::Relaxed);
    }

    pub fn pictures(&self) -> u64 {
        self.pictures.load(Ordering::Relaxed)
    }
}

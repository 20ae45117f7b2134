//! Shares a site among the pods of a StatefulSet. Each holds a Lease, and all work out the same assignment.

mod assignment;
mod leases;
mod members;

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::sync::watch;

use self::leases::Leases;
use self::members::{EXPIRY, Members};
pub use self::members::{Member, Pod};
use crate::log::{Trouble, log};
use crate::site::Site;
use crate::state::{Command, State};

const PERIOD: Duration = Duration::from_secs(1);
/// After so long a dead pod's Lease is deleted, and the pod is no longer missed.
const FORGET: Duration = Duration::from_secs(3600);

#[derive(clap::Args)]
pub struct Options {
    /// Shares the site with the other pods of this name, on Kubernetes
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// The most load that this pod takes; a camera's is 1, unless the site says otherwise
    #[arg(long, requires = "cluster", default_value_t = 150, value_parser = clap::value_parser!(u32).range(1..))]
    capacity: u32,
}

/// Who is to watch what.
#[derive(Default)]
pub struct Plan {
    /// Of all that it was made from.
    digest: String,
    /// Each camera's pod, unless none has room.
    pub owners: BTreeMap<String, Option<String>>,
    /// Of all cameras, and of all pods.
    pub load: u64,
    pub capacity: u64,
}

#[derive(Default)]
pub struct View {
    /// All but us, dead ones too.
    pub others: Vec<Member>,
    pub plan: Arc<Plan>,
    has_left: bool,
}

pub struct Cluster {
    pub name: String,
    /// As it has joined.
    pub own: Pod,
    view: watch::Sender<Arc<View>>,
    is_leaving: AtomicBool,
}

impl Cluster {
    /// Gives none without `--cluster`.
    pub fn new(options: &Options, port: u16) -> Result<Option<Self>> {
        let Some(name) = options.cluster.clone() else { return Ok(None) };
        let variable = |name| {
            std::env::var(name).with_context(|| format!("--cluster needs the variable {name}"))
        };
        let host: IpAddr = variable("POD_IP")?.parse().context("POD_IP")?;
        let (address, session) =
            (SocketAddr::new(host, port).to_string(), glib::uuid_string_random().into());
        let own = Pod {
            name: variable("POD_NAME")?,
            address,
            session,
            capacity: options.capacity,
            ..Pod::default()
        };
        Ok(Some(Self {
            name,
            own,
            view: watch::Sender::default(),
            is_leaving: AtomicBool::default(),
        }))
    }

    pub fn view(&self) -> Arc<View> {
        self.view.borrow().clone()
    }

    /// Ends when other processes live than those in `view`.
    pub fn change_from(&self, view: &View) -> impl Future<Output = ()> + use<> {
        let sessions = |view: &View| {
            Vec::from_iter(
                view.others.iter().filter(|it| it.is_alive()).map(|it| it.pod.session.clone()),
            )
        };
        let (before, mut views) = (sessions(view), self.view.subscribe());
        async move { _ = views.wait_for(|it| sessions(it) != before).await }
    }

    pub fn start(self: &Arc<Self>, state: Arc<State>) -> Result<()> {
        let own = Pod { store: state.store.name.clone(), ..self.own.clone() };
        let (leases, (members, plan, held)) = (Leases::new(&self.name)?, Default::default());
        let sharer = Sharer { cluster: self.clone(), state, own, members, plan, held };
        std::thread::spawn(move || sharer.run(&leases));
        Ok(())
    }

    /// Returns once other pods watch our cameras, as far as they have room.
    pub async fn leave(&self) {
        self.is_leaving.store(true, Ordering::Relaxed);
        let _ = self.view.subscribe().wait_for(|it| it.has_left).await;
    }
}

impl Plan {
    /// Gives none if it would be `old` again.
    fn new(site: &Site, mut pods: Vec<assignment::Weighted>, old: &Self) -> Option<Self> {
        let enabled = site.cameras.iter().filter(|it| it.settings.enabled != Some(false));
        let mut cameras = Vec::from_iter(enabled.map(|it| (&*it.settings.name, it.load)));
        pods.retain(|it| it.1 > 0);
        pods.sort();
        cameras.sort();
        let digest =
            Some(crate::digest(&format!("{pods:?} {cameras:?}"))).filter(|it| *it != old.digest)?;
        let owners = cameras.iter().zip(assignment::assign(&cameras, &pods));
        let owners = owners
            .map(|(camera, pod)| (camera.0.into(), pod.map(|at| pods[at].0.into())))
            .collect();
        let [load, capacity] =
            [cameras, pods].map(|all| all.iter().map(|it| u64::from(it.1)).sum());
        Some(Self { digest, owners, load, capacity })
    }

    pub fn unplaced(&self) -> impl Iterator<Item = &str> {
        self.owners.iter().filter(|it| it.1.is_none()).map(|it| &**it.0)
    }
}

/// The thread that keeps our Lease, and tells the supervisor its cameras.
struct Sharer {
    cluster: Arc<Cluster>,
    state: Arc<State>,
    own: Pod,
    members: Members,
    plan: Arc<Plan>,
    /// Our share, and the cameras that their new pod has not started yet.
    held: BTreeSet<String>,
}

impl Sharer {
    fn run(mut self, leases: &Leases) {
        let (start, mut has_read, mut trouble) =
            (Instant::now(), false, Trouble::of("Kubernetes' API server"));
        loop {
            let due = Instant::now() + PERIOD;
            if self.cluster.is_leaving.load(Ordering::Relaxed) {
                self.own.capacity = 0;
            }
            match leases.renew(&self.own).and_then(|()| leases.list()) {
                Ok(all) => {
                    self.members.observe(all, Instant::now());
                    self.members.by_name.remove(&self.own.name);
                    for gone in self.members.by_name.values().filter(|it| it.silence > FORGET) {
                        let _ = leases.delete(&gone.pod.name);
                    }
                    has_read = true;
                    trouble.end();
                }
                Err(error) => _ = trouble.begin(error),
            }
            // A pod that has never heard of others acts as if it were alone.
            if has_read || start.elapsed() > EXPIRY {
                self.share();
            }
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
        }
    }

    fn share(&mut self) {
        let live = self.members.by_name.values().filter(|it| it.is_alive()).map(|it| &it.pod);
        let pods = Vec::from_iter(live.chain([&self.own]).map(|it| (&*it.name, it.capacity)));
        if let Some(plan) = Plan::new(&self.state.site(), pods, &self.plan) {
            let unplaced = Vec::from_iter(plan.unplaced());
            if !unplaced.is_empty() {
                log!("No pod has room for: {}", unplaced.join(", "));
            }
            self.plan = Arc::new(plan);
            self.own.settled.clear();
        }
        let (plan, own) = (&self.plan, Some(self.own.name.clone()));
        let share = || plan.owners.iter().filter(|it| *it.1 == own).map(|it| it.0);
        let is_taken_over = |camera: &String| {
            let heir =
                plan.owners.get(camera).and_then(|it| self.members.by_name.get(it.as_ref()?));
            heir.is_none_or(|it| it.pod.settled == plan.digest)
        };
        let mut held = BTreeSet::from_iter(share().cloned());
        held.extend(self.held.iter().filter(|it| !is_taken_over(it)).cloned());
        if held != self.held {
            self.state.send(Command::Share(held.clone()));
            self.held = held;
        }
        let status = self.state.status();
        if share().all(|name| {
            status.cameras.get(name).is_some_and(|it| it.is_playing() || it.reason.is_some())
        }) {
            self.own.settled = plan.digest.clone();
        }
        let (others, has_left) = (
            self.members.by_name.values().cloned().collect(),
            self.own.capacity == 0 && self.held.is_empty(),
        );
        self.cluster.view.send_replace(Arc::new(View { others, plan: plan.clone(), has_left }));
    }
}

//! Shares a site among the pods of a StatefulSet. Each holds a Lease, and all work out the same assignment.

mod assignment;
mod leases;
mod members;
mod plan;
mod sharer;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use tokio::sync::watch;

use self::leases::Leases;
pub use self::members::{Member, Pod};
use self::plan::Plan;
use crate::state::State;

#[derive(clap::Args)]
pub struct Options {
    /// Shares the site with the other pods of this name, on Kubernetes
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// The most load that this pod takes; a camera's is 1, unless the site says otherwise
    #[arg(long, requires = "cluster", default_value_t = 150, value_parser = clap::value_parser!(u32).range(1..))]
    capacity: u32,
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
        let (cluster, leases) = (self.clone(), Leases::new(&self.name)?);
        std::thread::spawn(move || sharer::run(&cluster, &state, &leases));
        Ok(())
    }

    /// Returns once other pods watch our cameras, as far as they have room.
    pub async fn leave(&self) {
        self.is_leaving.store(true, Ordering::Relaxed);
        let _ = self.view.subscribe().wait_for(|it| it.has_left).await;
    }
}

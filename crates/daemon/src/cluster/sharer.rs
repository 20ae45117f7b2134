//! The thread that keeps our Lease, and tells the supervisor its cameras.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::leases::Leases;
use super::members::{EXPIRY, Members, Pod};
use super::plan::Plan;
use super::{Cluster, View};
use crate::log::{Trouble, log};
use crate::state::{Command, State};

const PERIOD: Duration = Duration::from_secs(1);
/// After so long a dead pod's Lease is deleted, and the pod is no longer missed.
const FORGET: Duration = Duration::from_secs(3600);
/// So many names fit into a Lease's annotations.
const MAX_FAILING: usize = 900;

#[derive(Default)]
struct Sharer {
    own: Pod,
    members: Members,
    plan: Arc<Plan>,
    /// Our share, and the cameras that their new pod has not taken over yet.
    held: BTreeSet<String>,
}

pub fn run(cluster: &Cluster, state: &State, leases: &Leases) {
    let own = Pod { store: state.store.name.clone(), ..cluster.own.clone() };
    let (mut sharer, mut trouble) =
        (Sharer { own, ..Sharer::default() }, Trouble::of("Kubernetes' API server"));
    let (start, mut has_read) = (Instant::now(), false);
    loop {
        let (due, is_leaving) =
            (Instant::now() + PERIOD, cluster.is_leaving.load(Ordering::Relaxed));
        sharer.own.capacity =
            if is_leaving || state.status().is_stale() { 0 } else { cluster.own.capacity };
        match leases.renew(&sharer.own).and_then(|()| leases.list()) {
            Ok(all) => {
                sharer.members.observe(all, Instant::now());
                sharer.members.by_name.remove(&sharer.own.name);
                for gone in sharer.members.by_name.values().filter(|it| it.silence > FORGET) {
                    let _ = leases.delete(&gone.pod.name);
                }
                has_read = true;
                trouble.end();
            }
            Err(error) => _ = trouble.begin(error),
        }
        // A pod that has never heard of others acts as if it were alone.
        if has_read || start.elapsed() > EXPIRY {
            sharer.share(state);
        }
        let (others, plan) =
            (sharer.members.by_name.values().cloned().collect(), sharer.plan.clone());
        cluster.view.send_replace(Arc::new(View {
            others,
            plan,
            has_left: is_leaving && sharer.held.is_empty(),
        }));
        std::thread::sleep(due.saturating_duration_since(Instant::now()));
    }
}

impl Sharer {
    fn share(&mut self, state: &State) {
        let (site, status, own) = (state.site(), state.status(), &mut self.own);
        let enabled = site.cameras.iter().filter(|it| it.settings.enabled != Some(false));
        let mut cameras = Vec::from_iter(enabled.map(|it| (&*it.settings.name, it.load)));
        cameras.sort();
        own.site = crate::digest(&format!("{cameras:?}"));
        let live = Vec::from_iter(
            self.members.by_name.values().filter(|it| it.is_alive()).map(|it| &it.pod),
        );

        let mut held = BTreeSet::new();
        if let Some(plan) = self.plan.next(&cameras, own, &live) {
            let unplaced = Vec::from_iter(plan.cameras_of(None).map(String::as_str));
            if !unplaced.is_empty() {
                log!("No pod has room for: {}", unplaced.join(", "));
            }
            held = self.plan.orphans(&cameras, own, &live);
            self.plan = Arc::new(plan);
        }
        let share = BTreeSet::from_iter(self.plan.cameras_of(Some(&own.name)).cloned());
        let plays = |name: &String| status.cameras.get(name).is_some_and(|it| it.is_playing());
        let fails = |name: &String| status.cameras.get(name).is_some_and(|it| it.reason.is_some());
        own.failing =
            share.union(&self.held).filter(|it| fails(it)).take(MAX_FAILING).cloned().collect();
        let is_settled = share.iter().all(|it| plays(it) || fails(it));
        own.settled = if is_settled { self.plan.digest.clone() } else { String::new() };
        held.extend(
            self.held
                .iter()
                .filter(|it| self.plan.keeps(it, plays(it), &live))
                .cloned()
                .chain(share),
        );
        if held != self.held {
            // The Lease of a pod that went long ago says nothing of its cameras now.
            let recent =
                Vec::from_iter(self.members.by_name.values().filter(|it| it.silence < 2 * EXPIRY));
            let failing = recent.iter().flat_map(|it| &it.pod.failing).cloned();
            let offline = (!recent.is_empty()).then(|| failing.collect());
            state.send(Command::Share { cameras: held.clone(), offline });
            self.held = held;
        }
    }
}

//! Tells which pods live, by whether their Leases change. No pod's clock is compared with another's.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

/// A pod is dead once its Lease has been seen unchanged for so long.
pub const EXPIRY: Duration = Duration::from_secs(10);
/// A longer time between two readings means that we or the API server were away, so no one is blamed for it.
const MAX_STEP: Duration = Duration::from_secs(4);

/// What a pod says of itself in its Lease.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Pod {
    pub name: String,
    /// Its host and port.
    pub address: String,
    /// Starts the ids of its events.
    pub store: String,
    /// Differs for each process.
    pub session: String,
    /// It is 0 for a pod that is leaving.
    pub capacity: u32,
    /// The digest of the cameras in its site file.
    pub site: String,
    /// The digest of its plan, once each camera of its share plays or has failed.
    pub settled: String,
    pub failing: BTreeSet<String>,
}

#[derive(Clone)]
pub struct Member {
    pub pod: Pod,
    revision: String,
    pub silence: Duration,
}

impl Member {
    pub fn is_alive(&self) -> bool {
        self.silence < EXPIRY
    }
}

#[derive(Default)]
pub struct Members {
    pub by_name: BTreeMap<String, Member>,
    read_at: Option<Instant>,
}

impl Members {
    /// Takes all Leases, each with its revision.
    pub fn observe(&mut self, leases: Vec<(Pod, String)>, now: Instant) {
        let step = self.read_at.replace(now).map(|last| now - last).filter(|&it| it <= MAX_STEP);
        let member = |(pod, revision): (Pod, String)| {
            let unchanged = self.by_name.get(&pod.name).filter(|it| it.revision == revision);
            let silence =
                unchanged.map_or(Duration::ZERO, |it| it.silence + step.unwrap_or_default());
            (pod.name.clone(), Member { pod, revision, silence })
        };
        self.by_name = leases.into_iter().map(member).collect();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_silence_that_was_watched_counts() {
        let mut random = fastrand::Rng::with_seed(30);
        let (mut members, mut now, mut revision, mut watched) =
            (Members::default(), Instant::now(), 0, 0);
        members.observe(vec![(Pod::default(), "0".into())], now);
        for _ in 0..2000 {
            let is_outage = random.u8(..8) == 0;
            now += Duration::from_secs(if is_outage { random.u64(5..600) } else { 1 });
            watched += u32::from(!is_outage);
            if random.u8(..12) == 0 {
                (revision, watched) = (revision + 1, 0);
            }
            members.observe(vec![(Pod::default(), revision.to_string())], now);
            assert_eq!(members.by_name[""].is_alive(), watched < 10);
        }
    }
}

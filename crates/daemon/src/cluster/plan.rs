//! Who is to watch what, and which cameras a pod keeps beyond its share while that changes.

use std::collections::{BTreeMap, BTreeSet};

use super::assignment::{Weighted, assign};
use super::members::Pod;

#[derive(Default)]
pub struct Plan {
    /// Of all that it was made from.
    pub digest: String,
    /// Each camera's pod, unless none has room.
    pub owners: BTreeMap<String, Option<String>>,
    /// Of all cameras, and of all pods.
    pub load: u64,
    pub capacity: u64,
}

/// The pods that take cameras, in order.
fn takers<'a>(pods: impl Iterator<Item = &'a Pod>) -> Vec<Weighted<'a>> {
    let mut takers = Vec::from_iter(pods.map(|it| (&*it.name, it.capacity)).filter(|it| it.1 > 0));
    takers.sort();
    takers
}

impl Plan {
    /// Gives none if it would be `self` again. `live` are the other pods.
    pub(super) fn next(&self, cameras: &[Weighted], own: &Pod, live: &[&Pod]) -> Option<Self> {
        let pods = takers(live.iter().copied().chain([own]));
        let digest = Some(crate::digest(&format!("{pods:?} {}", own.site)))
            .filter(|it| *it != self.digest)?;
        let owners = cameras.iter().zip(assign(cameras, &pods));
        let owners = owners
            .map(|(camera, pod)| (camera.0.into(), pod.map(|at| pods[at].0.into())))
            .collect();
        let [load, capacity] =
            [cameras, &pods].map(|all| all.iter().map(|it| u64::from(it.1)).sum());
        Some(Self { digest, owners, load, capacity })
    }

    pub fn owner(&self, camera: &str) -> Option<&str> {
        self.owners.get(camera)?.as_deref()
    }

    /// Those of that pod, or of none.
    pub fn cameras_of(&self, pod: Option<&str>) -> impl Iterator<Item = &String> {
        self.owners.iter().filter(move |it| it.1.as_deref() == pod).map(|it| it.0)
    }

    /// Pods with different site files may each leave a camera to the other. So then the pods with our
    /// file share out, among themselves, the cameras whose pod has gone since this plan. Gives ours.
    pub(super) fn orphans(
        &self,
        cameras: &[Weighted],
        own: &Pod,
        live: &[&Pod],
    ) -> BTreeSet<String> {
        if live.iter().all(|it| it.site == own.site) {
            return BTreeSet::new();
        }
        let all = || live.iter().copied().chain([own]);
        let (present, alike) = (takers(all()), takers(all().filter(|it| it.site == own.site)));
        let has_gone = |pod: &str| present.iter().all(|it| it.0 != pod);
        let orphans = Vec::from_iter(
            cameras.iter().copied().filter(|it| self.owner(it.0).is_some_and(has_gone)),
        );
        let owners = orphans.iter().zip(assign(&orphans, &alike));
        owners
            .filter(|it| it.1.is_some_and(|at| alike[at].0 == own.name))
            .map(|it| it.0.0.into())
            .collect()
    }

    /// Whether we go on with a camera that is not of our share. `plays` says whether it does so here.
    pub(super) fn keeps(&self, camera: &str, plays: bool, live: &[&Pod]) -> bool {
        let heir = live.iter().find(|it| Some(&*it.name) == self.owner(camera));
        heir.is_some_and(|it| it.settled != self.digest || (plays && it.failing.contains(camera)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pod(name: &str, site: &str) -> Pod {
        Pod { name: name.into(), site: site.into(), capacity: 100, ..Pod::default() }
    }

    #[test]
    fn a_camera_that_plays_stays_until_it_plays_on_its_new_pod() {
        let (own, mut heir) = (Pod { capacity: 0, ..pod("a", "") }, pod("b", ""));
        let plan = Plan::default().next(&[("gate", 1)], &own, &[&heir]).unwrap();
        let keeps = |heir: &Pod| [true, false].map(|plays| plan.keeps("gate", plays, &[heir]));
        assert_eq!(keeps(&heir), [true, true]);
        (heir.settled, heir.failing) = (plan.digest.clone(), ["gate".into()].into());
        assert_eq!(keeps(&heir), [true, false]);
        heir.failing.clear();
        assert_eq!(keeps(&heir), [false, false]);
    }

    /// The pod `b` has read a file with one more camera when `c` leaves.
    #[test]
    fn no_camera_is_left_out_while_the_files_differ() {
        let names = Vec::from_iter((0..80).map(|it| format!("camera {it}")));
        let all = Vec::from_iter(names.iter().map(|it| (&**it, 1)));
        for count in 1..all.len() {
            let (a, b, c) = (pod("a", "old"), pod("b", "new"), pod("c", "old"));
            let (old, mut watched) = (&all[..count], BTreeSet::new());
            for (own, other, cameras) in [(&a, &b, old), (&b, &a, &all[..=count])] {
                let before =
                    Plan::default().next(old, &pod(&own.name, "old"), &[other, &c]).unwrap();
                let after = before.next(cameras, own, &[other]).unwrap();
                let held =
                    before.cameras_of(Some(&own.name)).filter(|it| after.keeps(it, true, &[other]));
                watched.extend(held.chain(after.cameras_of(Some(&own.name))).cloned());
                watched.extend(before.orphans(cameras, own, &[other]));
            }
            assert!(names[..count].iter().all(|it| watched.contains(it)), "{count} cameras");
        }
    }
}

//! Shares cameras among pods by capped rendezvous hashing. Pods that know the same get the same result.

use std::cmp::Reverse;

/// A pod is passed over if it would have more than this much of its even share. Less evens the loads out further,
/// and more moves fewer cameras.
const SLACK: f64 = 1.02;

/// A camera with its load, or a pod with its capacity.
pub type Weighted<'a> = (&'a str, u32);

fn key(name: &str) -> u64 {
    u64::from_str_radix(&crate::digest(name)[..16], 16).expect("a digest is hex")
}

/// The pod with the least wins. It is exponentially distributed, so each wins in proportion to its capacity.
fn distance(camera: u64, pod: u64, capacity: u32) -> f64 {
    // SplitMix64's finaliser.
    let mut bits = camera ^ pod;
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d049bb133111eb);
    -(((bits >> 11) + 1) as f64 / (1u64 << 53) as f64).ln() / f64::from(capacity)
}

/// For each camera the index of its pod, unless none has room.
pub fn assign(cameras: &[Weighted], pods: &[Weighted]) -> Vec<Option<usize>> {
    let total = |all: &[Weighted]| all.iter().map(|it| f64::from(it.1)).sum::<f64>();
    let share = SLACK * total(cameras) / total(pods);
    let pod_keys = Vec::from_iter(pods.iter().map(|it| key(&format!("pod {}", it.0))));
    // The heavy ones go first, while there is room for them.
    let mut order =
        Vec::from_iter(cameras.iter().zip(0..).map(|(it, at)| (Reverse(it.1), key(it.0), at)));
    order.sort_unstable();
    let (mut loads, mut owners) = (vec![0; pods.len()], vec![None; cameras.len()]);
    for (Reverse(load), camera, at) in order {
        let roomy = (0..pods.len()).filter(|&pod| pods[pod].1 - loads[pod] >= load);
        let ranks = roomy.map(|pod| {
            let capacity = pods[pod].1;
            let fill = f64::from(loads[pod] + load) / f64::from(capacity);
            // Once all have their share, the least full wins. Floats above 0 sort as their bits do.
            let ranks = [fill.max(share), distance(camera, pod_keys[pod], capacity).abs()];
            (ranks.map(f64::to_bits), pod)
        });
        owners[at] = ranks.min().map(|it| it.1).inspect(|&pod| loads[pod] += load);
    }
    owners
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(kind: &str, count: usize, mut weight: impl FnMut() -> u32) -> Vec<(String, u32)> {
        (0..count).map(|it| (format!("{kind}-{it}"), weight())).collect()
    }

    fn borrowed(all: &[(String, u32)]) -> Vec<Weighted<'_>> {
        all.iter().map(|it| (&*it.0, it.1)).collect()
    }

    fn loads(cameras: &[Weighted], pods: usize, owners: &[Option<usize>]) -> Vec<u32> {
        let mut loads = vec![0; pods];
        cameras.iter().zip(owners).for_each(|(it, pod)| _ = pod.map(|pod| loads[pod] += it.1));
        loads
    }

    /// With `--release -- --nocapture` it prints the figures of the docs.
    #[test]
    fn a_hundred_pods_share_evenly_and_one_more_moves_little_but_its_share() {
        let mut random = fastrand::Rng::with_seed(30);
        let cameras = named("camera", 100_000, || random.u32(1..=4));
        let pods = named("site", 100, || [3000, 6000][random.usize(..2)]);
        let (cameras, pods, start) =
            (borrowed(&cameras), borrowed(&pods), std::time::Instant::now());
        let owners = assign(&cameras, &pods);
        println!("It took {:?}", start.elapsed());
        assert!(owners.iter().all(Option::is_some));
        let total = |all: &[Weighted]| f64::from(all.iter().map(|it| it.1).sum::<u32>());
        let even = |pod: &Weighted| total(&cameras) * f64::from(pod.1) / total(&pods);
        let errors = loads(&cameras, 100, &owners)
            .into_iter()
            .zip(&pods)
            .map(|(it, pod)| f64::from(it) / even(pod) - 1.0);
        let worst = errors.map(f64::abs).fold(0.0, f64::max);

        let moved =
            assign(&cameras, &pods[..99]).iter().zip(&owners).filter(|(a, b)| a != b).count();
        let moved = moved as f64 / owners.iter().filter(|&&it| it == Some(99)).count() as f64;
        println!("Loads are within {worst:.3} of even, and {moved:.2} times a pod's share moves");
        assert!(worst < 0.1 && moved < 1.6);
    }

    #[test]
    fn a_small_site_uses_all_its_pods() {
        for (cameras, pods) in (0..40).flat_map(|cameras| (1..6).map(move |pods| (cameras, pods))) {
            let (cameras, pods) = (named("camera", cameras, || 1), named("site", pods, || 150));
            let (cameras, pods) = (borrowed(&cameras), borrowed(&pods));
            let even = cameras.len() as f64 / pods.len() as f64;
            let loads = loads(&cameras, pods.len(), &assign(&cameras, &pods));
            assert!(
                loads
                    .iter()
                    .all(|&it| (f64::from(it) - even).abs() < 2.0 && (it > 0 || even < 1.0)),
                "{loads:?}"
            );
        }
    }

    #[test]
    fn no_pod_is_overfilled_and_no_camera_that_fits_is_left_out_in_any_order() {
        let mut random = fastrand::Rng::with_seed(30);
        for _ in 0..300 {
            let cameras = named("camera", random.usize(..40), || random.u32(1..6));
            let pods = named("site", random.usize(..5), || random.u32(..40));
            let (mut cameras, pods) = (borrowed(&cameras), borrowed(&pods));
            let mut owners = assign(&cameras, &pods);
            for (load, (_, capacity)) in loads(&cameras, pods.len(), &owners).into_iter().zip(&pods)
            {
                assert!(load <= *capacity);
                assert!(
                    cameras
                        .iter()
                        .zip(&owners)
                        .all(|(it, pod)| pod.is_some() || load + it.1 > *capacity)
                );
            }
            cameras.reverse();
            owners.reverse();
            assert_eq!(assign(&cameras, &pods), owners);
        }
    }
}

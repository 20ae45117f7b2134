//! Copies frames on the host, the large ones with two threads. One core moves 6 to 13 GB/s, and
//! the bus takes 50.

use std::sync::LazyLock;

use parking_lot::Mutex;
use rayon_core::{ThreadPool, ThreadPoolBuilder};

use super::{PerPlane, Plane, PlaneMut};

/// Half of a smaller frame is copied in about the time that a thread takes to wake.
const SHARED_FROM_BYTES: usize = 1 << 20;

/// One for the process. Two threads nearly halve a copy's time for a tenth more CPU time, and four
/// cost a third more.
static HELPER: LazyLock<Option<Mutex<ThreadPool>>> = LazyLock::new(|| {
    let pool = ThreadPoolBuilder::new().num_threads(1).thread_name(|_| "cudavision-copy".into());
    pool.build().ok().map(Mutex::new)
});

/// Each target must have its source's extent.
pub fn copy_planes(targets: &mut [PlaneMut<'_>], sources: &[Plane<'_>]) {
    let copy = |targets: &mut [PlaneMut<'_>], sources: &[Plane<'_>]| {
        targets.iter_mut().zip(sources).for_each(|(to, from)| to.copy_from(*from));
    };
    let bytes: usize = sources.iter().map(|it| it.extent().row_bytes * it.extent().rows).sum();
    // No camera waits for a helper that is busy with another's frame.
    let helper = (bytes >= SHARED_FROM_BYTES).then(|| HELPER.as_ref()?.try_lock()).flatten();
    let Some(helper) = helper else { return copy(targets, sources) };
    let (mut upper_targets, mut lower_targets): (PerPlane<_>, PerPlane<_>) =
        targets.iter_mut().map(PlaneMut::halves).unzip();
    let (upper_sources, lower_sources): (PerPlane<_>, PerPlane<_>) =
        sources.iter().map(|it| it.halves()).unzip();
    helper.in_place_scope(|scope| {
        scope.spawn(|_| copy(&mut upper_targets, &upper_sources));
        copy(&mut lower_targets, &lower_sources);
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::image::{Extent, PlaneLayout};

    /// Two threads copy at once, so that some find the helper busy.
    #[test]
    fn every_row_arrives_and_the_padding_stays() {
        let check = |seed| {
            let mut random = fastrand::Rng::with_seed(seed);
            for case in 0..20 {
                let extents = Vec::from_iter((0..random.usize(1..=3)).map(|_| Extent {
                    row_bytes: random.choice([1, 1024, 1921, 4096]).unwrap(),
                    rows: random.choice([1, 2, 540, 1081]).unwrap(),
                }));
                let [(from, source_bytes), (to, target_bytes)] = [(); 2]
                    .map(|()| PlaneLayout::stacked(&extents, random.choice([1, 128]).unwrap()));
                let (mut source, mut target) = (vec![0; source_bytes], vec![7; target_bytes]);
                random.fill(&mut source);
                let mut wanted = target.clone();
                for (from, to) in from.iter().zip(&to) {
                    for y in 0..from.extent.rows {
                        let row = &source[from.offset + y * from.stride..][..from.extent.row_bytes];
                        wanted[to.offset + y * to.stride..][..row.len()].copy_from_slice(row);
                    }
                }
                let sources =
                    Vec::from_iter(from.iter().map(|&it| Plane::new(&source, it).unwrap()));
                copy_planes(&mut PlaneMut::split(&mut target, &to).unwrap(), &sources);
                assert!(target == wanted, "case {case} of seed {seed}: {extents:?}");
            }
        };
        check(0);
        std::thread::scope(|scope| (1..=2).for_each(|seed| _ = scope.spawn(move || check(seed))));
    }
}

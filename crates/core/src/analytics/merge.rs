//! Joins what the tiles of one frame have found, so that each object comes out once and whole.
//!
//! Two sightings are of one object if they agree within the part of the frame that both of their
//! tiles show. An object has at most one sighting in each tile, so neighbours stay apart.

use crate::image::BoxIndex;
use crate::image::edges::{Edges, area, clipped, iou, overlap, union};

/// The IoU from which two sightings agree, with the same class and with different ones.
const AGREEMENT: [f64; 2] = [0.45, 0.75];
/// A box is cut if it comes so close to a seam, as a share of its tile's side.
const SEAM: f64 = 0.006;
/// A cut box that lies in another object by this share is a piece of that.
const PIECE: f64 = 0.7;
/// A small object gets several loose boxes from one tile. So one that overlaps a better one by more
/// than this IoU is an echo, unless it has this score.
const ECHO_IOU: f64 = 0.3;
const ECHO_SCORE: f64 = 0.7;
/// A search ends after so many boxes, so that a pile of them costs no more than a crowd.
const MAX_NEIGHBOURS: usize = 256;

#[derive(Clone, Copy, Debug)]
pub struct Sighting {
    pub edges: Edges,
    pub class: u32,
    pub score: f64,
    /// The index of its tile. The whole picture counts as one.
    pub view: usize,
}

#[derive(Debug, PartialEq)]
pub struct Object {
    /// The sightings that make up its box, best first. There are several only if all are cut.
    pub parts: Vec<usize>,
    pub edges: Edges,
    /// The best of all its sightings'.
    pub score: f64,
}

fn neighbours(index: &mut BoxIndex, window: Edges) -> Vec<usize> {
    let mut found = Vec::new();
    index.any(window, |other| {
        found.push(other);
        found.len() == MAX_NEIGHBOURS
    });
    found
}

/// The sightings of each object. The pairs that agree best are joined first.
fn group(views: &[Edges], all: &[Sighting]) -> Vec<Vec<usize>> {
    let (mut index, mut pairs) = (BoxIndex::new(all.iter().map(|it| it.edges)), Vec::new());
    for (first, a) in all.iter().enumerate() {
        for second in neighbours(&mut index, a.edges).into_iter().filter(|&it| it > first) {
            let b = &all[second];
            let agreement = iou(clipped(a.edges, views[b.view]), clipped(b.edges, views[a.view]));
            if a.view != b.view && agreement > AGREEMENT[usize::from(a.class != b.class)] {
                pairs.push((agreement, first, second));
            }
        }
    }
    pairs.sort_by(|a, b| b.0.total_cmp(&a.0));
    let mut groups = Vec::from_iter((0..all.len()).map(|it| vec![it]));
    let mut group_of = Vec::from_iter(0..all.len());
    for (_, first, second) in pairs {
        let (kept, joined) = (group_of[first], group_of[second]);
        let is_seen = |it: &usize| groups[kept].iter().any(|&own| all[own].view == all[*it].view);
        if !groups[joined].iter().any(is_seen) {
            let members = std::mem::take(&mut groups[joined]);
            members.iter().for_each(|&member| group_of[member] = kept);
            groups[kept].extend(members);
        }
    }
    groups.retain(|group| !group.is_empty());
    groups
}

/// Gives the objects, best first.
pub fn merge(views: &[Edges], all: &[Sighting]) -> Vec<Object> {
    let frame = views.iter().copied().reduce(union).unwrap_or_default();
    let is_cut = |at: usize| {
        let (edges, view) = (all[at].edges, views[all[at].view]);
        (0..4).any(|side| {
            let margin = SEAM * (view[side % 2 + 2] - view[side % 2]);
            let is_near = |other: Edges| (view[side] - other[side]).abs() < margin;
            is_near(edges) && !is_near(frame)
        })
    };
    let mut groups = group(views, all);
    groups.iter_mut().for_each(|it| it.sort_by(|&a, &b| all[b].score.total_cmp(&all[a].score)));
    groups.sort_by(|a, b| all[b[0]].score.total_cmp(&all[a[0]].score));
    let object = |members: &Vec<usize>| {
        let whole = members.iter().find(|&&it| !is_cut(it));
        let parts = whole.map_or_else(|| members.clone(), |&whole| vec![whole]);
        let edges = parts.iter().map(|&it| all[it].edges).reduce(union).expect("there is one");
        Object { parts, edges, score: all[members[0]].score }
    };
    let objects = Vec::from_iter(groups.iter().map(object));

    let (mut index, mut is_kept) = (BoxIndex::new(objects.iter().map(|it| it.edges)), Vec::new());
    for own in &objects {
        let stands_for_it = |other_at: usize| {
            let other = &objects[other_at];
            let holds_piece = is_cut(own.parts[0])
                && area(other.edges) > area(own.edges)
                && overlap(other.edges, own.edges) > PIECE * area(own.edges)
                // A faint box must not take a clear one's place.
                && 2.0 * other.score > own.score;
            let has_echo = is_kept.get(other_at) == Some(&true)
                && own.score < ECHO_SCORE
                && iou(other.edges, own.edges) > ECHO_IOU;
            all[other.parts[0]].class == all[own.parts[0]].class && (holds_piece || has_echo)
        };
        is_kept.push(!neighbours(&mut index, own.edges).into_iter().any(stands_for_it));
    }
    objects
        .into_iter()
        .zip(is_kept)
        .filter_map(|(object, is_kept)| is_kept.then_some(object))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::image::Rect;
    use crate::ops::letterbox::Tiling;

    /// Objects of any size stand side by side, and each tile sees its part of them, a little off.
    #[test]
    fn each_object_comes_out_once_and_whole() {
        let mut random = fastrand::Rng::with_seed(27);
        for _ in 0..500 {
            let tiling = Tiling { counts: [random.u32(2..5), random.u32(1..4)], overlap: 0.2 };
            let views = Vec::from_iter(tiling.rects(Rect::new(0, 0, 3840, 2160)).map(Rect::edges));
            let (mut truth, mut left) = (Vec::new(), 0.0);
            while left < 3000.0 {
                let [width, height] = [(); 2].map(|()| 40.0 + 700.0 * random.f64().powi(3));
                let top = 1400.0 * random.f64();
                truth.push([left, top, left + width, top + height]);
                left += width;
            }
            let (mut all, first_view) = (Vec::new(), random.usize(..2));
            for (view, &window) in views.iter().enumerate().skip(first_view) {
                for edges in &truth {
                    let edges = clipped(edges.map(|it| it + random.f64() - 0.5), window);
                    let is_seen = edges[2] - edges[0] > 10.0 && edges[3] - edges[1] > 10.0;
                    let score = 0.6 + 0.3 * random.f64();
                    all.extend(is_seen.then_some(Sighting { edges, class: 0, score, view }));
                }
            }
            let objects = merge(&views, &all);
            assert_eq!(objects.len(), truth.len());
            for &edges in &truth {
                assert!(objects.iter().any(|it| iou(it.edges, edges) > 0.9), "{edges:?}");
            }
        }
    }

    #[test]
    fn only_a_clear_box_stands_on_a_better_one() {
        let count = |score| {
            let pair = [(300.0, 0.9), (315.0, score)].map(|(x, score)| Sighting {
                edges: [x, 50.0, x + 40.0, 150.0],
                class: 0,
                score,
                view: 0,
            });
            merge(&[[0.0, 0.0, 500.0, 500.0]], &pair).len()
        };
        assert_eq!([count(0.5), count(0.8)], [1, 2]);
    }

    #[test]
    fn two_that_overlap_stay_two_though_one_box_covers_both() {
        let views = [[0.0, 0.0, 900.0, 500.0], [0.0, 0.0, 500.0, 500.0]];
        let at = |view, left, right| Sighting {
            edges: [left, 50.0, right, 150.0],
            class: 0,
            score: 0.8,
            view,
        };
        assert_eq!(
            merge(&views, &[at(0, 100.0, 150.0), at(1, 100.0, 140.0), at(1, 112.0, 150.0)]).len(),
            2
        );
    }
}

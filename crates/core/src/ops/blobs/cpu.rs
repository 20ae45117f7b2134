//! Union-find on the runs of each row.

use super::{Blob, BlobList, Params};
use crate::image::{Plane, PlaneMut};

#[derive(Clone, Copy)]
struct Run {
    y: u16,
    start: u16,
    /// The column after the run's last pixel.
    end: u16,
    /// The index of an earlier run of the same component, or its own. `sum_up` replaces it with the
    /// component's index.
    parent: u32,
}

/// The vectors are kept from frame to frame, to avoid reallocating them.
#[derive(Default)]
pub struct Labeller {
    runs: Vec<Run>,
    /// Each component, with the key that sorts it into OpenCV's order.
    components: Vec<(Blob, u32)>,
    /// Each component's label, which is 0 if it was filtered out.
    labels: Vec<u32>,
}

/// Packs up to 64 pixels into a bit mask of the nonzero ones.
fn foreground(pixels: &[u8]) -> u64 {
    const LOW: u64 = 0x7f7f_7f7f_7f7f_7f7f;
    let (eights, rest) = pixels.as_chunks::<8>();
    let tail = rest.iter().rev().fold(0, |bits, &pixel| bits << 1 | u64::from(pixel != 0));
    eights.iter().rev().fold(tail, |bits, &eight| {
        let eight = u64::from_le_bytes(eight);
        bits << 8
            | ((((eight & LOW) + LOW) | eight) & !LOW).wrapping_mul(0x0002_0408_1020_4081) >> 56
    })
}

impl Labeller {
    fn add_runs(&mut self, row: &[u8], y: usize) {
        let mut is_inside = false;
        for (index, pixels) in row.chunks(64).enumerate() {
            let bits = foreground(pixels);
            let mut edges = bits ^ (bits << 1 | u64::from(is_inside));
            while edges != 0 {
                let x = (64 * index) as u16 + edges.trailing_zeros() as u16;
                let parent = self.runs.len() as u32;
                match self.runs.last_mut() {
                    Some(run) if is_inside => run.end = x,
                    _ => {
                        self.runs.push(Run { y: y as u16, start: x, end: row.len() as u16, parent })
                    }
                }
                (is_inside, edges) = (!is_inside, edges & (edges - 1));
            }
        }
    }

    fn root_of(&mut self, mut run: usize) -> usize {
        while self.runs[run].parent as usize != run {
            self.runs[run].parent = self.runs[self.runs[run].parent as usize].parent;
            run = self.runs[run].parent as usize;
        }
        run
    }

    /// Joins the runs from `first` on with those of the row above, which start at `above`.
    fn join_rows(&mut self, mut above: usize, first: usize, reach: u16) {
        let mut below = first;
        while above < first && below < self.runs.len() {
            let (upper, lower) = (self.runs[above], self.runs[below]);
            if upper.start < lower.end + reach && lower.start < upper.end + reach {
                let (a, b) = (self.root_of(above), self.root_of(below));
                self.runs[a.max(b)].parent = a.min(b) as u32;
            }
            if upper.end < lower.end { above += 1 } else { below += 1 }
        }
    }

    fn sum_up(&mut self, by_blocks: bool) {
        self.components.clear();
        for index in 0..self.runs.len() {
            let Run { y, start, end, parent } = self.runs[index];
            let component = if parent as usize == index {
                let empty =
                    Blob { sums: [0; 2], area: 0, first: [start, y], last: [0; 2], unused: 0 };
                self.components.push((empty, u32::MAX));
                self.components.len() as u32 - 1
            } else {
                self.runs[parent as usize].parent
            };
            self.runs[index].parent = component;
            let ((blob, place), length) =
                (&mut self.components[component as usize], u64::from(end - start));
            blob.sums[0] += u64::from(start + end - 1) * length / 2;
            blob.sums[1] += u64::from(y) * length;
            blob.area += length as u32;
            (blob.first[0], blob.last) = (blob.first[0].min(start), [blob.last[0].max(end - 1), y]);
            // With 8-connectivity, OpenCV scans blocks of 2x2 pixels.
            *place = (*place).min(u32::from(y >> u8::from(by_blocks)) << 16 | u32::from(start));
        }
    }

    pub fn find(&mut self, mask: Plane<'_>, params: Params) -> BlobList {
        self.runs.clear();
        let mut above = 0;
        for y in 0..mask.extent().rows {
            let first = self.runs.len();
            self.add_runs(mask.row(y), y);
            self.join_rows(above, first, params.has_diagonals.into());
            above = first;
        }
        self.sum_up(params.has_diagonals);

        let areas = params.min_area..=params.max_area;
        let indices = 0..self.components.len();
        let mut kept: Vec<_> =
            indices.filter(|&it| areas.contains(&self.components[it].0.area)).collect();
        kept.sort_by_key(|&it| self.components[it].1);
        self.labels.clear();
        self.labels.resize(self.components.len(), 0);
        kept.iter().zip(1..).for_each(|(&component, label)| self.labels[component] = label);
        let listed = kept.iter().take(params.max_blobs as usize).map(|&it| self.components[it].0);
        BlobList { blobs: listed.collect(), total: kept.len() }
    }

    /// Writes the label of each pixel of the mask that was last given to `find`.
    pub fn paint(&self, labels: &mut PlaneMut<'_>) {
        (0..labels.extent().rows).for_each(|y| labels.row(y).fill(0));
        for run in &self.runs {
            let pixels =
                &mut labels.row(run.y.into()).as_chunks_mut().0[run.start.into()..run.end.into()];
            pixels.fill(self.labels[run.parent as usize].to_le_bytes());
        }
    }
}

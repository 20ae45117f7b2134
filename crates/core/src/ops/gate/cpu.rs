use super::{CELL, Comparison, Counts, EDGE, EXCLUDED, NOISE_BITS, SMALL, View, WHITE};
use crate::image::{ElementType, TensorLayout};

const SIDE: usize = CELL as usize;

fn levels_of(cell: u32) -> [i32; 3] {
    [0, 10, 20].map(|shift| (cell >> shift & 1023) as i32)
}

fn distance(a: u32, b: u32) -> i32 {
    let (a, b) = (levels_of(a), levels_of(b));
    (0..3).map(|channel| (a[channel] - b[channel]).abs()).fold(0, i32::max)
}

/// In 256ths.
fn share(part: u32, whole: u32) -> i32 {
    ((u64::from(part) << 8) / u64::from(whole)).min(256) as i32
}

/// Adds the values at the start of `bytes` to `sums`.
fn add_row(element: ElementType, bytes: &[u8], sums: &mut [f32]) {
    fn add<const N: usize>(bytes: &[u8], sums: &mut [f32], value: impl Fn([u8; N]) -> f32) {
        sums.iter_mut().zip(bytes.as_chunks().0).for_each(|(sum, &bytes)| *sum += value(bytes));
    }
    match element {
        ElementType::Uint8 => add(bytes, sums, |[level]| level.into()),
        ElementType::Float16 => add(bytes, sums, |it| half::f16::from_le_bytes(it).to_f32()),
        ElementType::Float32 => add(bytes, sums, f32::from_le_bytes),
    }
}

/// A cell that is not excluded.
struct Cell {
    index: usize,
    now: u32,
    before: u32,
    /// How far it is from the reference, and how far its neighbours there are from it.
    change: i32,
    contrast: i32,
}

#[derive(Default)]
struct Sums {
    spread: u32,
    drift: i32,
    level: u32,
    /// How far edges have changed, and their contrast, in each third from left to right.
    shifts: [u32; 3],
    edges: [u32; 3],
}

impl Sums {
    fn add(&mut self, cell: &Cell, third: usize) {
        self.spread += cell.change.min(SMALL) as u32;
        for (now, before) in levels_of(cell.now).into_iter().zip(levels_of(cell.before)) {
            self.drift += (now - before).clamp(-SMALL, SMALL);
            self.level += before as u32;
        }
        if cell.contrast >= EDGE {
            self.shifts[third] += cell.change.min(cell.contrast / 2) as u32;
            self.edges[third] += cell.contrast as u32;
        }
    }
}

/// What the picture as a whole explains of a cell's change.
struct Tolerance {
    least: i32,
    /// In 256ths of its level, and of its contrast.
    gain: i32,
    of_contrast: i32,
    has_drifted: bool,
}

impl Tolerance {
    fn new(sums: &Sums, watched: u32, threshold: i32) -> Self {
        // A picture with few edges says little of shake, so some count as having stood still.
        let shake_in = |thirds: &[usize]| {
            let edges = thirds.iter().map(|&third| sums.edges[third] + 32 * EDGE as u32);
            share(thirds.iter().map(|&third| sums.shifts[third]).sum(), edges.sum())
        };
        let gain = share(sums.drift.unsigned_abs(), sums.level + 1);
        Self {
            least: threshold.max((7 * sums.spread / watched.max(1)) as i32),
            gain,
            of_contrast: (32 + 4 * shake_in(&[0, 2])).min(192),
            // One slow object on a plain ground looks like shake, but not on both sides.
            has_drifted: gain > 4 || shake_in(&[0]).min(shake_in(&[2])) > 8,
        }
    }

    fn limit(&self, cell: &Cell, noise: i32) -> i32 {
        let explained = 2 * self.gain * distance(cell.before, 0) + self.of_contrast * cell.contrast;
        self.least.max((4 * noise) >> NOISE_BITS) + (explained >> 8)
    }
}

impl View {
    fn watched_cells(&self) -> Vec<Cell> {
        let [reference, _, current] = self.roles.map(|role| &self.pictures[role]);
        let across = self.cells.width as usize;
        let cell = |index: usize| {
            let (x, now, before) = (index % across, current[index], reference[index]);
            let neighbours = [
                index - usize::from(x > 0),
                index + usize::from(x + 1 < across),
                index.checked_sub(across).unwrap_or(index),
                if index + across < reference.len() { index + across } else { index },
            ];
            let contrast = neighbours.map(|it| distance(before, reference[it]));
            let contrast = contrast.into_iter().fold(0, i32::max);
            Cell { index, now, before, change: distance(now, before), contrast }
        };
        (0..self.noise.len()).filter(|&index| self.noise[index] != EXCLUDED).map(cell).collect()
    }
}

impl Comparison {
    /// Floats are added in the kernel's order, so that both round alike.
    fn read_cells(&self, slot: &[u8], view: &mut View) {
        let (tensor, area) = (self.tensor, view.cells);
        let is_interleaved = tensor.layout == TensorLayout::Nhwc && tensor.channels > 1;
        let (planes, step) = if is_interleaved { (1, 3) } else { (tensor.channels as usize, 1) };
        let [width, height] = [tensor.size.width, tensor.size.height].map(|side| side as usize);
        let length = SIDE * step * area.width as usize;
        let (mut sums, picture) = (vec![0.0; planes * length], &mut view.pictures[view.roles[2]]);
        picture.clear();
        for y in (area.y..area.y + area.height).filter(|_| length > 0) {
            sums.fill(0.0);
            for (plane, sums) in sums.chunks_mut(length).enumerate() {
                for row in SIDE * y as usize..SIDE * (y as usize + 1) {
                    let first = ((plane * height + row) * width + SIDE * area.x as usize) * step;
                    add_row(tensor.element, &slot[first * tensor.element.bytes()..], sums);
                }
            }
            let level = |x: usize, channel: usize| {
                let first = SIDE * step * x + channel % planes * length + channel % step;
                let sum = (0..SIDE).fold(0.0, |sum, column| sum + sums[first + column * step]);
                let level = sum * self.scale[channel] + self.offset[channel];
                (level.round_ties_even() as i32).clamp(0, WHITE) as u32
            };
            let cell = |x| level(x, 0) | level(x, 1) << 10 | level(x, 2) << 20;
            picture.extend((0..area.width as usize).map(cell));
        }
    }

    /// Compares one slot's bytes with its view, which was made for this size.
    pub fn run(&self, slot: &[u8], view: &mut View) -> Counts {
        self.read_cells(slot, view);
        let (cells, across, mut sums) =
            (view.watched_cells(), view.cells.width as usize, Sums::default());
        cells.iter().for_each(|cell| sums.add(cell, 3 * (cell.index % across) / across));
        let tolerance = Tolerance::new(&sums, view.watched, self.threshold);

        let mut counts = Counts { has_drifted: tolerance.has_drifted.into(), ..Counts::default() };
        for cell in &cells {
            let noise = i32::from(view.noise[cell.index]);
            let limit = tolerance.limit(cell, noise);
            counts.moved += u32::from(cell.change > limit);
            counts.strongly += u32::from(cell.change > 2 * limit);
            counts.far += u32::from(cell.change > 2 * self.threshold);
            let step = distance(cell.now, view.pictures[view.roles[1]][cell.index]).min(SMALL);
            view.noise[cell.index] = (noise + step - (noise >> NOISE_BITS)) as u16;
        }
        counts
    }
}

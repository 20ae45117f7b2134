//! The taps of each interpolation. OpenCV's bytes depend on each rounding below, down to where
//! f64 narrows to f32.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

/// OpenCV's fixed-point 1.
const WEIGHT_ONE: f32 = 2048.0;
/// Pillow's fixed-point 1.
const FINE_WEIGHT_ONE: f64 = (1 << 22) as f64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, glib::Enum)]
#[enum_type(name = "GstCudaVisionInterpolation")]
pub enum Interpolation {
    #[default]
    #[enum_value(name = "OpenCV's INTER_LINEAR", nick = "linear")]
    Linear,
    #[enum_value(name = "OpenCV's INTER_NEAREST", nick = "nearest")]
    Nearest,
    #[enum_value(name = "OpenCV's INTER_CUBIC", nick = "cubic")]
    Cubic,
    #[enum_value(name = "OpenCV's INTER_AREA", nick = "area")]
    Area,
    #[enum_value(name = "Pillow's BILINEAR, which widens as it shrinks", nick = "antialias")]
    Antialias,
}

/// One axis of a resize.
#[derive(Clone, Debug)]
pub struct Scaling {
    pub source: Range<u32>,
    /// The length of the axis after resizing.
    pub scaled: u64,
    /// The part of the resized axis to compute.
    pub wanted: Range<u64>,
}

/// The two source pixels of one output pixel, along one axis. A pixel of weight 0 repeats the
/// other's index, so that it costs no extra memory traffic.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct LinearTap {
    pub index: [u16; 2],
    pub weight: [u16; 2],
}

impl LinearTap {
    /// Whether the output is anything but a copy of the first pixel.
    pub fn blends(self) -> bool {
        self.weight != [WEIGHT_ONE as u16, 0]
    }
}

/// How a [`Filter`]'s weighted sums become levels. The horizontal pass comes first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Arithmetic {
    /// Integers, with 22 fractional bits after both passes.
    Cubic,
    /// Integers, with 22 fractional bits, rounded to a level after each pass.
    Antialias,
    /// Floats, summed in order with no fused multiply-add.
    Coverage,
    /// An unweighted sum, multiplied by `reciprocal`.
    Mean { reciprocal: f32 },
}

/// For each output position: its first source index, its count of taps, and their weights.
#[derive(Clone, Debug)]
pub struct Filter {
    pub words: Vec<u32>,
    pub entry_words: usize,
}

impl Filter {
    fn new(scaling: &Scaling, taps: impl Fn(u64) -> (i64, Vec<u32>)) -> Self {
        let entries: Vec<_> = scaling.wanted.clone().map(taps).collect();
        let entry_words = 2 + entries.iter().map(|(_, weights)| weights.len()).max().unwrap_or(0);
        let mut words = vec![0; entries.len() * entry_words];
        for (entry, (first, weights)) in words.chunks_mut(entry_words).zip(entries) {
            (entry[0], entry[1]) = (scaling.source.start + first as u32, weights.len() as u32);
            entry[2..][..weights.len()].copy_from_slice(&weights);
        }
        Self { words, entry_words }
    }

    /// Each position's first source index, and its weights.
    pub fn entries(&self) -> impl Iterator<Item = (usize, &[u32])> {
        let entries = self.words.chunks(self.entry_words);
        entries.map(|entry| (entry[0] as usize, &entry[2..][..entry[1] as usize]))
    }

    /// The source positions that are read.
    pub fn reach(&self) -> Range<usize> {
        let first = self.entries().map(|(first, _)| first).min().unwrap_or(0);
        first..self.entries().map(|(first, weights)| first + weights.len()).max().unwrap_or(0)
    }
}

/// Each pair holds the horizontal taps, then the vertical ones.
#[derive(Clone, Debug)]
pub enum Resampling {
    Linear([Vec<LinearTap>; 2]),
    Filtered([Filter; 2], Arithmetic),
}

impl Resampling {
    pub fn new(interpolation: Interpolation, axes: [&Scaling; 2]) -> Self {
        // OpenCV snaps to the edge pixel at the left and right, but not at the top and bottom.
        let linear = |position: fn(&Scaling, u64) -> (i64, f32)| {
            Self::Linear([0, 1].map(|axis| axes[axis].linear_taps(position, axis == 0)))
        };
        let filtered = |taps: fn(&Scaling, u64) -> (i64, Vec<u32>), arithmetic| {
            Self::Filtered(
                axes.map(|axis| Filter::new(axis, |output| taps(axis, output))),
                arithmetic,
            )
        };
        let steps = axes.map(Scaling::step);
        match interpolation {
            _ if steps == [1.0; 2] => linear(Scaling::nearest),
            Interpolation::Linear => linear(Scaling::centre),
            Interpolation::Nearest => linear(Scaling::nearest),
            Interpolation::Cubic => filtered(Scaling::cubic, Arithmetic::Cubic),
            Interpolation::Antialias => filtered(Scaling::triangle, Arithmetic::Antialias),
            Interpolation::Area if steps.iter().any(|&step| step < 1.0) => linear(Scaling::overlap),
            // OpenCV rounds half up when it halves a picture, and so do the linear taps.
            Interpolation::Area if steps == [2.0; 2] => linear(Scaling::centre),
            Interpolation::Area
                if steps.iter().all(|step| (step - step.round()).abs() < f64::EPSILON) =>
            {
                let reciprocal = 1.0 / (steps[0].round() * steps[1].round()) as f32;
                // A larger block would overflow the sum, in OpenCV too.
                if reciprocal < 255.0 / i32::MAX as f32 {
                    return filtered(Scaling::coverage, Arithmetic::Coverage);
                }
                filtered(Scaling::block, Arithmetic::Mean { reciprocal })
            }
            Interpolation::Area => filtered(Scaling::coverage, Arithmetic::Coverage),
        }
    }
}

impl Scaling {
    fn length(&self) -> f64 {
        self.source.len() as f64
    }

    fn last(&self) -> i64 {
        self.source.len() as i64 - 1
    }

    /// Source pixels per output pixel. Dividing twice reproduces OpenCV's rounding.
    fn step(&self) -> f64 {
        1.0 / (self.scaled as f64 / self.length())
    }

    /// The source pixel before an output pixel's centre, and the fraction past it.
    fn centre(&self, output: u64) -> (i64, f32) {
        let position = ((output as f64 + 0.5) * self.step() - 0.5) as f32;
        (position.floor() as i64, position - position.floor())
    }

    fn nearest(&self, output: u64) -> (i64, f32) {
        ((output as f64 * self.step()) as i64, 0.0)
    }

    /// When enlarging by area: the share of the output pixel that lies in the next source pixel.
    fn overlap(&self, output: u64) -> (i64, f32) {
        let (first, _) = self.nearest(output);
        let share = ((output + 1) as f64
            - (first + 1) as f64 * (self.scaled as f64 / self.length())) as f32;
        (first, if share <= 0.0 { 0.0 } else { share.fract() })
    }

    fn linear_taps(
        &self,
        position: fn(&Self, u64) -> (i64, f32),
        snaps_at_edges: bool,
    ) -> Vec<LinearTap> {
        let tap = |output| {
            let (floor, fraction) = position(self, output);
            let at_edge = floor < 0 || floor >= self.last();
            let fraction = if at_edge && snaps_at_edges { 0.0 } else { fraction };
            let mut weight =
                [1.0 - fraction, fraction].map(|w| (w * WEIGHT_ONE).round_ties_even() as u16);
            let mut index = [floor, floor + 1]
                .map(|i| (i.clamp(0, self.last()) as u32 + self.source.start) as u16);
            if weight[0] == 0 {
                weight.reverse();
                index.reverse();
            }
            if weight[1] == 0 {
                index[1] = index[0];
            }
            LinearTap { index, weight }
        };
        self.wanted.clone().map(tap).collect()
    }

    /// A tap that lies past an edge adds its weight to the edge pixel.
    fn cubic(&self, output: u64) -> (i64, Vec<u32>) {
        const A: f32 = -0.75;
        let (floor, x) = self.centre(output);
        let near = |x: f32| ((A + 2.0) * x - (A + 3.0)) * x * x + 1.0;
        let far = ((A * (x + 1.0) - 5.0 * A) * (x + 1.0) + 8.0 * A) * (x + 1.0) - 4.0 * A;
        let shares = [far, near(x), near(1.0 - x), 1.0 - far - near(x) - near(1.0 - x)];

        let index = |tap: i64| (floor - 1 + tap).clamp(0, self.last());
        let mut weights = vec![0_u32; (index(3) - index(0)) as usize + 1];
        for (tap, share) in (0..).zip(shares) {
            let weight = &mut weights[(index(tap) - index(0)) as usize];
            *weight = weight.wrapping_add_signed((share * WEIGHT_ONE).round_ties_even() as i32);
        }
        (index(0), weights)
    }

    fn triangle(&self, output: u64) -> (i64, Vec<u32>) {
        let step = self.length() / self.scaled as f64;
        let (centre, radius) = ((output as f64 + 0.5) * step, step.max(1.0));
        let first = ((centre - radius + 0.5) as i64).max(0);
        let end = ((centre + radius + 0.5) as i64).min(self.last() + 1);
        let shares = (first..end)
            .map(|at| (1.0 - ((at as f64 - centre + 0.5) * (1.0 / radius)).abs()).max(0.0));
        let total: f64 = shares.clone().sum();
        (first, shares.map(|share| (0.5 + share / total * FINE_WEIGHT_ONE) as u32).collect())
    }

    fn block(&self, output: u64) -> (i64, Vec<u32>) {
        let side = self.step().round() as u64;
        ((output * side) as i64, vec![1; side as usize])
    }

    /// The share of the output pixel that each source pixel covers. Slivers are left out.
    fn coverage(&self, output: u64) -> (i64, Vec<u32>) {
        const SLIVER: f64 = 1e-3;
        let start = output as f64 * self.step();
        let (end, width) = (start + self.step(), self.step().min(self.length() - start));
        let whole_end = (end.floor() as i64).min(self.last());
        let whole_start = (start.ceil() as i64).min(whole_end);

        let before = Some(whole_start as f64 - start).filter(|&part| part > SLIVER);
        let after = Some(end - whole_end as f64).filter(|&part| part > SLIVER);
        let parts = before.into_iter().chain((whole_start..whole_end).map(|_| 1.0));
        let parts = parts.chain(after.map(|part| part.min(1.0).min(width)));
        (
            whole_start - i64::from(before.is_some()),
            parts.map(|part| ((part / width) as f32).to_bits()).collect(),
        )
    }
}

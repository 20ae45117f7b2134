//! The taps of each interpolation. OpenCV's bytes depend on each rounding below, down to where
//! f64 narrows to f32.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

/// OpenCV's fixed-point 1.
const WEIGHT_ONE: f32 = 2048.0;
/// Pillow's fixed-point 1.
const FINE_WEIGHT_ONE: f64 = (1 << 22) as f64;
/// A cache that holds more words starts afresh. It is enough for crops of any size from 4K.
const MAX_CACHED_WORDS: usize = 4 << 20;

/// Words that plans share, and that a batch uploads once.
pub type Table = Arc<[u32]>;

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
    #[enum_value(name = "Pillow's BICUBIC, which widens as it shrinks", nick = "antialias-cubic")]
    AntialiasCubic,
}

/// One axis of a resize.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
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

/// The taps of each output position.
#[derive(Clone, Debug)]
pub struct Filter {
    /// For kernels, rows with a word for each position: its first source index, the index past its
    /// last, and then each of its weights. With at most two taps, it has a [`LinearTap`] for each.
    pub words: Table,
    positions: usize,
}

impl Filter {
    fn new(scaling: &Scaling, taps: impl Fn(&Scaling, u64) -> (i64, Vec<u32>)) -> Self {
        let entries = Vec::from_iter(scaling.wanted.clone().map(|output| taps(scaling, output)));
        let most_taps = entries.iter().map(|(_, weights)| weights.len()).max().unwrap_or(0);
        let positions = entries.len();
        let mut words = vec![0; (2 + most_taps) * positions];
        for (position, (first, weights)) in entries.iter().enumerate() {
            let first = scaling.source.start + *first as u32;
            let ends = [first, first + weights.len() as u32];
            let column = words[position..].iter_mut().step_by(positions);
            column.zip(ends.iter().chain(weights)).for_each(|(word, value)| *word = *value);
        }
        Self { words: words.into(), positions }
    }

    fn of_linear(taps: Vec<LinearTap>) -> Self {
        Self { words: bytemuck::pod_collect_to_vec(&taps).into(), positions: taps.len() }
    }

    pub fn linear_taps(&self) -> &[LinearTap] {
        bytemuck::cast_slice(&self.words)
    }

    /// Each position's first source index, and its weights. Neither end of the taps ever goes back.
    pub fn entries(&self) -> Vec<(usize, Vec<u32>)> {
        let entry = |position: usize| {
            let word = |row: u32| self.words[row as usize * self.positions + position];
            (word(0) as usize, (0..word(1) - word(0)).map(|tap| word(2 + tap)).collect())
        };
        (0..self.positions).map(entry).collect()
    }

    pub fn most_taps(&self) -> usize {
        self.words.len() / self.positions - 2
    }

    /// The source positions that are read.
    pub fn reach(&self) -> Range<usize> {
        self.words[0] as usize..self.words[2 * self.positions - 1] as usize
    }
}

/// The horizontal taps, then the vertical ones.
#[derive(Clone, Debug)]
pub struct Resampling {
    pub filters: [Filter; 2],
    /// `None` for linear taps.
    pub arithmetic: Option<Arithmetic>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Taps {
    Nearest,
    Centre,
    Overlap,
    Cubic,
    Triangle,
    WideCubic,
    Block,
    Coverage,
}

impl Taps {
    fn of(interpolation: Interpolation, steps: [f64; 2]) -> (Self, Option<Arithmetic>) {
        let is_whole = |step: &f64| (step - step.round()).abs() < f64::EPSILON;
        let reciprocal = 1.0 / (steps[0].round() * steps[1].round()) as f32;
        match interpolation {
            _ if steps == [1.0; 2] => (Self::Nearest, None),
            Interpolation::Linear => (Self::Centre, None),
            Interpolation::Nearest => (Self::Nearest, None),
            Interpolation::Cubic => (Self::Cubic, Some(Arithmetic::Cubic)),
            Interpolation::Antialias => (Self::Triangle, Some(Arithmetic::Antialias)),
            Interpolation::AntialiasCubic => (Self::WideCubic, Some(Arithmetic::Antialias)),
            Interpolation::Area if steps.iter().any(|&step| step < 1.0) => (Self::Overlap, None),
            // OpenCV rounds half up when it halves a picture, and so do the linear taps.
            Interpolation::Area if steps == [2.0; 2] => (Self::Centre, None),
            // A larger block would overflow the sum, in OpenCV too.
            Interpolation::Area
                if steps.iter().all(is_whole) && reciprocal >= 255.0 / i32::MAX as f32 =>
            {
                (Self::Block, Some(Arithmetic::Mean { reciprocal }))
            }
            Interpolation::Area => (Self::Coverage, Some(Arithmetic::Coverage)),
        }
    }

    fn filter(self, scaling: &Scaling, axis: usize) -> Filter {
        // OpenCV snaps to the edge pixel at the left and right, but not at the top and bottom.
        let linear = |position| Filter::of_linear(scaling.linear_taps(position, axis == 0));
        match self {
            Self::Nearest => linear(Scaling::nearest),
            Self::Centre => linear(Scaling::centre),
            Self::Overlap => linear(Scaling::overlap),
            Self::Cubic => Filter::new(scaling, Scaling::cubic),
            Self::Triangle => Filter::new(scaling, |it, at| it.widened(at, 1.0, |x| 1.0 - x)),
            Self::WideCubic => Filter::new(scaling, |it, at| it.widened(at, 2.0, pillow_cubic)),
            Self::Block => Filter::new(scaling, Scaling::block),
            Self::Coverage => Filter::new(scaling, Scaling::coverage),
        }
    }
}

fn pillow_cubic(x: f64) -> f64 {
    const A: f64 = -0.5;
    if x < 1.0 {
        ((A + 2.0) * x - (A + 3.0)) * x * x + 1.0
    } else {
        (((x - 5.0) * x + 8.0) * x - 4.0) * A
    }
}

/// Makes each table once, since crops come in the same sizes again and again.
#[derive(Default)]
pub struct TapCache {
    filters: HashMap<(Taps, usize, Scaling), Filter>,
    words: usize,
}

impl TapCache {
    pub fn resampling(&mut self, interpolation: Interpolation, axes: [Scaling; 2]) -> Resampling {
        if self.words > MAX_CACHED_WORDS {
            *self = Self::default();
        }
        let (taps, arithmetic) = Taps::of(interpolation, axes.each_ref().map(Scaling::step));
        let filter = |axis: usize| {
            let make = || {
                let filter = taps.filter(&axes[axis], axis);
                self.words += filter.words.len();
                filter
            };
            self.filters.entry((taps, axis, axes[axis].clone())).or_insert_with(make).clone()
        };
        Resampling { filters: [0, 1].map(filter), arithmetic }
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

    /// Pillow's filters. `shape` takes a distance below `support`.
    fn widened(&self, output: u64, support: f64, shape: fn(f64) -> f64) -> (i64, Vec<u32>) {
        let step = self.length() / self.scaled as f64;
        let (centre, scale) = ((output as f64 + 0.5) * step, step.max(1.0));
        let first = ((centre - support * scale + 0.5) as i64).max(0);
        let end = ((centre + support * scale + 0.5) as i64).min(self.last() + 1);
        let distances = (first..end).map(|at| ((at as f64 - centre + 0.5) * (1.0 / scale)).abs());
        let shares = distances.map(|x| if x < support { shape(x) } else { 0.0 });
        let total: f64 = shares.clone().sum();
        let fixed = |share: f64| (share / total * FINE_WEIGHT_ONE).round() as i32 as u32;
        (first, shares.map(fixed).collect())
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

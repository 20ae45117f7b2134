//! A mask of what differs from a running mean and variance. docs/motion.md has the arithmetic.

mod batch;
mod cpu;
mod gpu;

pub use batch::BatchMotion;

use super::{LoadedPlan, Mapping, Observer, Plan, PlanError};
use crate::gpu::Queue;
use crate::image::{Affine, Luma, Picture, Plane, PlaneMut, Rect, Size};

pub const MAX_SCALE: u32 = 16;
/// The threshold's square times a variance must fit in 31 bits.
pub const MAX_THRESHOLD: f64 = 32.0;

const RATE_BITS: u32 = 14;
/// The initial variance: a deviation of 8 levels, in sixteenths of a squared level.
const FIRST_VARIANCE: u16 = 1024;
/// Larger differences come from objects, and say nothing about exposure. The unit is 1/256 level.
const DRIFT_LIMIT: i32 = 24 << 8;
/// The mask's pixels are stored, and excluded, in groups of this many.
const GROUP: usize = 8;

#[derive(Clone)]
pub struct Params {
    /// Each pixel of the mask covers a square of input pixels with this side.
    pub scale: u32,
    pub threshold: f64,
    pub min_difference: u32,
    pub learning_rate: f64,
    pub scene_change: f64,
    pub excluded: Vec<Rect>,
}

/// The parameters in fixed point.
#[derive(Clone, Copy)]
struct Rules {
    threshold: i32,
    least: i32,
    rate: i32,
    most_moving: u32,
}

/// The offset added before an update is rounded down, so that small updates are right on average.
fn dither(frame: u32) -> i32 {
    (frame.wrapping_mul(10125) % (1 << RATE_BITS)) as i32
}

#[derive(Clone, Copy)]
struct Shapes {
    luma: Luma,
    input: Size,
    scale: u32,
    mask: Size,
}

impl Shapes {
    fn groups_across(self) -> usize {
        (self.mask.width as usize).div_ceil(GROUP)
    }

    fn can_use_model_of(self, earlier: Self) -> bool {
        (self.input, self.scale) == (earlier.input, earlier.scale)
    }
}

pub struct Motion {
    shapes: Shapes,
    rules: Rules,
    /// A bit for each pixel of the mask that is not excluded.
    watched: Vec<u8>,
    has_exclusions: bool,
    model: cpu::Model,
}

pub fn mask_size(input: Size, scale: u32) -> Size {
    Size::new(input.width.div_ceil(scale), input.height.div_ceil(scale))
}

fn mapping(input: Size, scale: u32) -> Mapping {
    let scaling = |factor: f64| Affine([factor, 0.0, 0.0, 0.0, factor, 0.0]);
    Mapping {
        source: Rect::whole(input),
        content: Rect::whole(mask_size(input, scale)),
        to_output: scaling(f64::from(scale).recip()),
        to_source: scaling(scale.into()),
        normalization: None,
    }
}

impl Motion {
    pub fn plan(params: &Params, picture: Picture) -> Result<Self, PlanError> {
        let (input, scale) = (picture.size, params.scale);
        let shapes =
            Shapes { luma: Luma::of(picture.format), input, scale, mask: mask_size(input, scale) };
        let (across, width) = (shapes.groups_across(), shapes.mask.width as usize);
        let group = |index: usize| u8::MAX >> (GROUP * (index + 1)).saturating_sub(width);
        let mut watched =
            (0..across).map(group).collect::<Vec<_>>().repeat(shapes.mask.height as usize);
        for rect in &params.excluded {
            if rect.x >= input.width || rect.y >= input.height {
                return Err(PlanError(format!(
                    "exclude has {rect}, which is outside the frame of {input}"
                )));
            }
            let span = |start: u32, length: u32, side: u32| {
                (start / scale) as usize
                    ..start.saturating_add(length).min(side).div_ceil(scale) as usize
            };
            let mut kept = vec![u8::MAX; across];
            span(rect.x, rect.width, input.width)
                .for_each(|x| kept[x / GROUP] &= !(1 << (x % GROUP)));
            for y in span(rect.y, rect.height, input.height) {
                watched[y * across..].iter_mut().zip(&kept).for_each(|(bits, kept)| *bits &= kept);
            }
        }
        let pixels: u32 = watched.iter().map(|bits| bits.count_ones()).sum();
        let rules = Rules {
            threshold: (16.0 * params.threshold.powi(2)).round() as i32,
            least: 16 * params.min_difference.pow(2) as i32,
            rate: (params.learning_rate * f64::from(1 << RATE_BITS)).round() as i32,
            most_moving: (params.scene_change * f64::from(pixels)) as u32,
        };
        let has_exclusions = !params.excluded.is_empty();
        Ok(Self { shapes, rules, watched, has_exclusions, model: cpu::Model::default() })
    }
}

impl Plan for Motion {
    fn mapping(&self) -> Option<Mapping> {
        Some(mapping(self.shapes.input, self.shapes.scale))
    }

    fn run(&mut self, input: &[Plane<'_>], output: &mut [PlaneMut<'_>]) {
        self.detect(input, &mut output[0]);
    }

    fn load(&self, queue: &Queue<'_>) -> crate::gpu::Result<Box<dyn LoadedPlan>> {
        Ok(Box::new(gpu::Loaded::new(queue, self)?))
    }

    fn observer(&mut self) -> Option<&mut dyn Observer> {
        Some(self)
    }
}

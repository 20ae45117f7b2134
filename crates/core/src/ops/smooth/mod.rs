//! `cv2.GaussianBlur` and `cv2.bilateralFilter` on a picture's first plane. A fourth channel and
//! the other planes are copied.

mod cpu;
mod gpu;

use super::copy::PlainCopy;
use super::{LoadedPlan, Plan};
use crate::gpu::Queue;
use crate::image::{Picture, Plane, PlaneMut, Size};

pub const MAX_GAUSSIAN_RADIUS: usize = 31;
pub const MAX_BILATERAL_RADIUS: usize = 15;

/// With these fixed-point scales, a bilateral filter's combined weights sum to about 2^31 at most.
const LIKENESS_ONE: f64 = (1 << 14) as f64;
const NEARNESS_SUM: f64 = (1 << 17) as f64;

/// OpenCV's own taps for a sigma of 0, in 256ths, from the centre out.
const FIXED_TAPS: [&[u32]; 5] =
    [&[256], &[128, 64], &[96, 64, 16], &[72, 56, 28, 8], &[60, 51, 30, 13, 4]];

enum Filter {
    /// Taps from the centre outwards. Both sides together sum to 256, or 65536 for 16-bit samples.
    Gaussian(Vec<u32>),
    Bilateral {
        /// Each tap's column and row in the window, and its spatial weight.
        taps: Vec<(usize, usize, u32)>,
        /// The range weight for each difference in level.
        likeness: Vec<u32>,
    },
}

pub struct Smooth {
    filter: Filter,
    radius: usize,
    size: Size,
    /// A value of 2 means one 16-bit sample, not two channels.
    pixel_bytes: usize,
}

/// The sigma that OpenCV derives from the radius when it is given 0.
fn usual_sigma(radius: usize) -> f64 {
    0.3 * radius as f64 + 0.5
}

fn bell(square: f64, sigma: f64) -> f64 {
    if square == 0.0 { 1.0 } else { (-0.5 * square / (sigma * sigma)).exp() }
}

fn gaussian_taps(radius: usize, sigma: f64, one: u32) -> Vec<u32> {
    if let Some(taps) = FIXED_TAPS.get(radius).filter(|_| sigma == 0.0) {
        return taps.iter().map(|tap| tap * (one / 256)).collect();
    }
    let sigma = if sigma == 0.0 { usual_sigma(radius) } else { sigma };
    let height = |at: usize| bell((at * at) as f64, sigma);
    let scale = f64::from(one) / (1.0 + 2.0 * (1..=radius).map(height).sum::<f64>());
    // Each tap passes its rounding error inwards, and the centre takes what is left.
    let (mut taps, mut error) = (vec![0; radius + 1], 0.0);
    for at in (1..=radius).rev() {
        let exact = height(at) * scale + error;
        taps[at] = exact.round_ties_even() as u32;
        error = exact - f64::from(taps[at]);
    }
    taps[0] = one - 2 * taps.iter().sum::<u32>();
    taps
}

impl Smooth {
    fn new(filter: Filter, radius: usize, picture: Picture) -> Self {
        Self { filter, radius, size: picture.size, pixel_bytes: picture.format.pixel_bytes()[0] }
    }

    pub fn gaussian(radius: usize, sigma: f64, picture: Picture) -> Self {
        assert!(radius <= MAX_GAUSSIAN_RADIUS);
        let one = if picture.format.pixel_bytes()[0] == 2 { 1 << 16 } else { 1 << 8 };
        Self::new(Filter::Gaussian(gaussian_taps(radius, sigma, one)), radius, picture)
    }

    pub fn bilateral(radius: usize, sigma: f64, sigma_color: f64, picture: Picture) -> Self {
        assert!(radius <= MAX_BILATERAL_RADIUS);
        let (radius, side) = (radius.max(1), 2 * radius.max(1) + 1);
        let sigma = if sigma == 0.0 { usual_sigma(radius) } else { sigma };
        let cells = (0..side * side).map(|at| (at % side, at / side));
        let square = |(x, y): (usize, usize)| x.abs_diff(radius).pow(2) + y.abs_diff(radius).pow(2);
        let round = cells.filter(|&cell| square(cell) <= radius * radius);
        let nearness = |cell| bell(square(cell) as f64, sigma);
        let scale = NEARNESS_SUM / round.clone().map(nearness).sum::<f64>();
        let taps = round.map(|(x, y)| (x, y, (nearness((x, y)) * scale).round() as u32));

        let differences = [256, 65536, 766, 766][picture.format.pixel_bytes()[0] - 1];
        let weight =
            |it: u32| (LIKENESS_ONE * bell(f64::from(it).powi(2), sigma_color)).round() as u32;
        let (taps, likeness) =
            (taps.filter(|tap| tap.2 > 0).collect(), (0..differences).map(weight).collect());
        Self::new(Filter::Bilateral { taps, likeness }, radius, picture)
    }
}

impl Plan for Smooth {
    fn run(&mut self, input: &[Plane<'_>], output: &mut [PlaneMut<'_>]) {
        cpu::run(self, input[0], &mut output[0]);
        PlainCopy.run(&input[1..], &mut output[1..]);
    }

    fn load(&self, queue: &Queue<'_>) -> crate::gpu::Result<Box<dyn LoadedPlan>> {
        gpu::load(queue, self)
    }
}

//! What a camera's tracks teach about the camera: how things move in it, and how it moves itself.
//!
//! Arrays of four are for a box's centre across and down, its width and its height. Each value
//! scales a variance.

use super::filter::weight;
use super::tuning::TUNING;

pub struct Scene {
    pub noise: [f64; 4],
    pub agility: [f64; 4],
    /// Of new things.
    pub speed: [f64; 2],
    unrest: [f64; 2],
    boxes_seen: f64,
}

impl Default for Scene {
    fn default() -> Self {
        let (noise, agility, speed, unrest) = ([1.0; 4], [1.0; 4], [1.0; 2], [1.0; 2]);
        Self { noise, agility, speed, unrest, boxes_seen: 0.0 }
    }
}

/// Sums over a frame's matches, of misses in standard deviations.
#[derive(Default)]
pub struct Misses {
    pub count: f64,
    /// Squares, less the 1 that is expected.
    pub excess: [f64; 4],
    /// Products with the track's last miss. They are positive if the filters lag.
    pub lag: [f64; 4],
}

/// How far the whole picture has moved since the last look.
#[derive(Clone, Copy, Default)]
pub struct Shift {
    pub pixels: f64,
    pub variance: f64,
}

impl Scene {
    pub fn learn(&mut self, &Misses { count, excess, lag }: &Misses) {
        if count == 0.0 {
            return;
        }
        self.boxes_seen += count;
        let at_first = TUNING.first_rate / (self.boxes_seen + 20.0);
        let step = |rate: f64| (rate / (count + 5.0) + at_first).min(0.5 / count);
        for axis in 0..4 {
            let (noise, agility) = (&mut self.noise[axis], &mut self.agility[axis]);
            *noise = (*noise * (step(TUNING.noise_rate) * excess[axis]).exp()).clamp(0.25, 30.0);
            *agility *= (step(TUNING.acceleration_rate) * lag[axis]).exp();
            *agility = agility.clamp(0.01, 100.0);
        }
    }

    /// A new track's velocity was `squared` times the variance that was expected.
    pub fn learn_speed(&mut self, axis: usize, squared: f64) {
        let change = 1.0 + TUNING.speed_rate * (squared.min(8.0) - 1.0);
        self.speed[axis] = (self.speed[axis] * change).clamp(0.1, 100.0);
    }

    /// What is known of the shift before any box is matched.
    pub fn expected_shift(&self, frame_area: f64, seconds: f64) -> [Shift; 2] {
        let unit = TUNING.shift * TUNING.shift * frame_area * seconds.clamp(1e-3, 1.0);
        self.unrest.map(|unrest| Shift { pixels: 0.0, variance: unrest * unit })
    }

    /// The shift that most of `misses` agree on. Each is in pixels, with its variance.
    pub fn find_shift(
        &mut self,
        axis: usize,
        expected: Shift,
        misses: &[(f64, f64)],
        seconds: f64,
    ) -> Shift {
        let precision = |miss: f64, variance: f64| weight(miss * miss / variance) / variance;
        let mut shift = expected;
        for doubt in [expected.variance, 0.0, 0.0] {
            let (mut sum, mut total) = (0.0, precision(shift.pixels, expected.variance));
            for &(miss, variance) in misses {
                let share = precision(miss - shift.pixels, variance + doubt);
                (sum, total) = (sum + share * miss, total + share);
            }
            shift = Shift { pixels: sum / total, variance: 1.0 / total };
        }
        // One box cannot tell its own motion from the camera's.
        if misses.len() < 2 {
            return Shift { pixels: 0.0, ..shift };
        }
        let excess = (shift.pixels * shift.pixels + shift.variance) / expected.variance - 1.0;
        let rate = 1.0 - (-seconds * TUNING.shift_rate).exp();
        self.unrest[axis] = (self.unrest[axis] * (1.0 + rate * excess.min(20.0))).clamp(1e-3, 10.0);
        shift
    }
}

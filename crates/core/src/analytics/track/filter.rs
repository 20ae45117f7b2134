//! A Kalman filter for one number and its velocity, stepped by the time that has passed.
//!
//! The velocity fades, so a prediction for a long time ahead comes to rest. Errors follow Student's
//! t with four degrees of freedom, since detectors and people both make leaps.

use super::tuning::Dynamics;

/// By how much an error of `squared` variances counts less than a Gaussian's.
pub fn weight(squared: f64) -> f64 {
    5.0 / (4.0 + squared)
}

/// The cost of two such errors: minus the logarithm of their density, but for a constant.
pub fn cost(squared: [f64; 2]) -> f64 {
    2.5 * ((1.0 + squared[0] / 4.0) * (1.0 + squared[1] / 4.0)).ln()
}

/// What a span of time does to a filter: an integrated Ornstein-Uhlenbeck process.
pub struct Transition {
    /// The share of a velocity that is left, and how far a velocity of 1 has led.
    fade: f64,
    pub travel: f64,
    /// For a box of size 1: the growth of the covariance from acceleration, and from wandering.
    from_acceleration: [f64; 3],
    from_wander: f64,
}

impl Transition {
    pub fn new(dynamics: &Dynamics, seconds: f64) -> Self {
        let &Dynamics { memory, acceleration, wander, .. } = dynamics;
        let fade = (-seconds / memory).exp();
        let (travel, of_velocity) = (memory * (1.0 - fade), memory / 2.0 * (1.0 - fade * fade));
        let of_value = (memory * memory * (seconds - 2.0 * travel + of_velocity)).max(0.0);
        let covariance = [of_value, travel * travel / 2.0, of_velocity];
        Self {
            fade,
            travel,
            from_acceleration: covariance.map(|it| it * acceleration * acceleration),
            from_wander: wander * wander * seconds,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Filter {
    pub value: f64,
    pub velocity: f64,
    pub variance: f64,
    covariance: f64,
    pub velocity_variance: f64,
}

impl Filter {
    pub fn new(value: f64, variance: f64, velocity_variance: f64) -> Self {
        Self { value, velocity: 0.0, variance, covariance: 0.0, velocity_variance }
    }

    /// `area` is the box's, and `agility` scales the variance of its acceleration.
    pub fn predict(&mut self, transition: &Transition, area: f64, agility: f64) {
        let &Transition { fade, travel, from_acceleration, from_wander } = transition;
        let [of_value, of_both, of_velocity] = from_acceleration.map(|it| it * area * agility);
        let carried = self.covariance + travel * self.velocity_variance;
        self.value += travel * self.velocity;
        self.velocity *= fade;
        self.variance += travel * (self.covariance + carried) + of_value + from_wander * area;
        self.covariance = fade * carried + of_both;
        self.velocity_variance = fade * fade * self.velocity_variance + of_velocity;
    }

    pub fn correct(&mut self, measured: f64, error_variance: f64) {
        let (total, miss) = (self.variance + error_variance, measured - self.value);
        let (gain, velocity_gain) = (self.variance / total, self.covariance / total);
        self.value += gain * miss;
        self.velocity += velocity_gain * miss;
        self.velocity_variance -= velocity_gain * self.covariance;
        self.covariance *= 1.0 - gain;
        self.variance *= 1.0 - gain;
    }

    pub fn scale(&mut self, factor: f64) {
        (self.value, self.velocity) = (self.value * factor, self.velocity * factor);
        for square in [&mut self.variance, &mut self.covariance, &mut self.velocity_variance] {
            *square *= factor * factor;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_step_equals_many_short_ones() {
        let dynamics =
            Dynamics { error: 0.0, wander: 0.3, acceleration: 0.7, speed: 0.0, memory: 2.0 };
        let after = |steps: u32| {
            let mut filter = Filter { velocity: 4.0, ..Filter::new(1.0, 2.0, 3.0) };
            let transition = Transition::new(&dynamics, 3.0 / f64::from(steps));
            (0..steps).for_each(|_| filter.predict(&transition, 5.0, 1.5));
            let Filter { value, velocity, variance, covariance, velocity_variance } = filter;
            [value, velocity, variance, covariance, velocity_variance]
        };
        assert!((after(1)[0] - (1.0 + 8.0 * (1.0 - (-1.5_f64).exp()))).abs() < 1e-9);
        assert!(after(1).iter().zip(after(90)).all(|(once, often)| (once - often).abs() < 1e-6));
    }
}

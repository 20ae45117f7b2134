//! The tracker's one set of constants. `docs/tracking.md` says how they were chosen.
//!
//! Times are seconds, and lengths are shares of a box's size, which is the root of its area. Gains
//! and costs are natural logarithms of a likelihood. Nothing tells across from down: each camera
//! learns that for itself.

/// How a box's centre, or its width and height, behave. All but `memory` are standard deviations.
pub struct Dynamics {
    /// The detector's error, at a confidence of 1.
    pub error: f64,
    /// A random walk over a second, as from swinging limbs.
    pub wander: f64,
    /// The change of velocity over a second.
    pub acceleration: f64,
    /// The velocity of something new.
    pub speed: f64,
    /// The time in which a velocity fades to 1/e.
    pub memory: f64,
}

pub struct Tuning {
    pub centre: Dynamics,
    pub sides: Dynamics,
    /// How much the variance of the detector's error has grown at a confidence of 0.
    pub doubt: f64,

    /// Shares by which one frame changes what was learnt: a camera's noise, its accelerations,
    /// both at its start, the speed of new things, and a track's own noise and confidence.
    pub noise_rate: f64,
    pub acceleration_rate: f64,
    pub first_rate: f64,
    pub speed_rate: f64,
    pub own_noise_rate: f64,
    pub confidence_rate: f64,

    /// The camera's shift over a second, as a share of the frame's size, until it is learnt.
    pub shift: f64,
    /// How fast that is learnt, for each second.
    pub shift_rate: f64,
    /// The share of a shift's velocity that lasts.
    pub shift_inertia: f64,
    /// Over less time than this, a shift is more jitter than velocity.
    pub shift_time: f64,

    /// What any match gains.
    pub bias: f64,
    /// The weights of the sides beside the centre, of IoU, of the logarithm of the confidence, of
    /// a change of confidence, of the logarithm of the time unseen, and of a track's being new.
    pub sides_weight: f64,
    pub iou_weight: f64,
    pub confidence_weight: f64,
    pub change_weight: f64,
    pub unseen_weight: f64,
    pub novelty_weight: f64,
    /// A box that gains this much by its place alone is matched whatever its confidence. So is
    /// one with this IoU, if the last look saw the track.
    pub sure_gain: f64,
    pub sure_iou: f64,
    /// The weight of the share by which a faint box's confidence is below its track's.
    pub fall_weight: f64,

    /// A track gets its number once the cubes of its confidences add up to this.
    pub evidence: f64,
    /// Until then it may be missed for this long.
    pub patience: f64,
    /// A box that overlaps a tracked one of its label by more starts no track.
    pub twin_iou: f64,
    /// One that shares this much of the smaller box with a track needs that much more evidence.
    pub suspect_share: f64,
    pub suspect_evidence: f64,
}

pub const TUNING: Tuning = Tuning {
    centre: Dynamics { error: 0.058, wander: 0.074, acceleration: 0.34, speed: 2.7, memory: 10.0 },
    sides: Dynamics {
        error: 0.025,
        wander: 0.13,
        acceleration: 0.017,
        speed: 0.042,
        memory: 0.091,
    },
    doubt: 20.0,
    noise_rate: 0.011,
    acceleration_rate: 0.1,
    first_rate: 1.3,
    speed_rate: 0.34,
    own_noise_rate: 0.051,
    confidence_rate: 0.21,
    shift: 0.087,
    shift_rate: 0.29,
    shift_inertia: 0.74,
    shift_time: 0.13,
    bias: 6.5,
    sides_weight: 0.47,
    iou_weight: 2.0,
    confidence_weight: 10.0,
    change_weight: 9.0,
    unseen_weight: 1.5,
    novelty_weight: 3.4,
    sure_gain: 11.0,
    sure_iou: 0.5,
    fall_weight: 1.5,
    evidence: 0.37,
    patience: 0.15,
    twin_iou: 0.62,
    suspect_share: 0.6,
    suspect_evidence: 0.98,
};

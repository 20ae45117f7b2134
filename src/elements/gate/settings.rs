//! The values of `cudagate`'s properties.

use std::time::Duration;

use cudavision_core::analytics::gate::Policy;
use cudavision_core::analytics::interval_of;

use crate::base::Tracked;
use crate::elements::numbers::Numbers;

pub const DEFAULT_REFRESH: u32 = 2000;
/// Something that moves a cell's width in this time keeps the gate open.
pub const DEFAULT_HOLD: u32 = 1000;
pub const DEFAULT_THRESHOLD: u32 = 12;

#[derive(Clone, PartialEq)]
pub struct Settings {
    pub motion: bool,
    pub max_rate: f64,
    pub refresh: Tracked<u32>,
    pub hold: u32,
    pub threshold: u32,
    pub min_area: u32,
    pub exclude: Numbers,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            motion: true,
            max_rate: 0.0,
            refresh: Tracked::unset(DEFAULT_REFRESH),
            hold: DEFAULT_HOLD,
            threshold: DEFAULT_THRESHOLD,
            min_area: 0,
            exclude: Numbers::default(),
        }
    }
}

impl Settings {
    /// The default of `refresh` gives way to a `max-rate` that asks for less.
    pub fn policy(&self, round: Option<f64>) -> Policy {
        let [refresh, hold] =
            [self.refresh.value, self.hold].map(|it| Duration::from_millis(it.into()));
        let interval = interval_of(self.max_rate);
        let refresh = if self.refresh.is_set { refresh } else { refresh.max(interval) };
        Policy { interval, refresh, hold, round }
    }
}

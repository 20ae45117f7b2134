//! Decisions over time. They are told the time, and have no threads.

pub mod gate;
mod rate;
pub mod throttle;

pub use rate::{MAX_RATE, RateLimit, interval_of};

//! Decisions over time. They are told the time, and have no threads.

mod classes;
pub mod clips;
pub mod gate;
pub mod merge;
mod pace;
mod rate;
pub mod rules;
pub mod subjects;
pub mod throttle;
pub mod track;

pub use classes::ClassFilter;
pub use pace::{Pace, Step, USUAL_FRAME};
pub use rate::{MAX_RATE, RateLimit, interval_of};

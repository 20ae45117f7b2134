//! What travels with a buffer: its source frames, its slots and their regions.

#[cfg(feature = "analytics")]
mod analytics;
pub mod findings;
pub mod frames;
pub mod identity;
pub mod origin;
pub mod regions;
pub mod slots;
pub mod transfer;

pub fn register() {
    identity::register();
    origin::register();
    frames::register();
}

//! What travels with a buffer: its source frames, its slots and their regions.
//!
//! A frame is one camera's picture at one time, and owns its regions. A slot is a rectangle of a
//! frame, placed in a tensor or a picture. Users read and fill these metas in probes, so the metas
//! are the only copy, and the types here are views of them. No other module names a field.

#[cfg(feature = "analytics")]
mod analytics;
mod attribute;
pub mod crops;
mod edit;
pub mod events;
mod fields;
pub mod findings;
mod frame;
pub mod identity;
pub mod origin;
pub mod originals;
pub mod queries;
mod region;
pub mod roi;
pub mod rules;
mod slot;
pub mod transfer;
pub mod unseen;
pub mod views;

pub use attribute::Attribute;
pub use edit::{Change, Edit};
pub use frame::{Frame, Stamp};
pub use origin::Origin;
pub use region::Region;
pub use slot::Slot;

pub fn register() {
    crops::register();
    identity::register();
    origin::register();
    originals::register();
    roi::register();
}

/// Borrows a meta for as long as its buffer. The bindings lend it only for as long as the guard.
#[allow(unsafe_code, reason = "extends a lifetime")]
fn on_buffer<T>(meta: gst::MetaRef<'_, T>) -> &T {
    // SAFETY: the guard only points into the buffer, which stays borrowed.
    unsafe { &*std::ptr::from_ref::<T>(&meta) }
}

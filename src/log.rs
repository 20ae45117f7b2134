//! Debug categories. Each element logs under its own name, also from its base class and its pads.

use std::collections::HashMap;
use std::sync::{LazyLock, OnceLock};

use gst::prelude::*;

/// For code that no one element owns.
pub static CAT: LazyLock<gst::DebugCategory> =
    LazyLock::new(|| new_category("cudavision", "What the cudavision elements share"));

static OF_ELEMENT: OnceLock<HashMap<glib::Type, gst::DebugCategory>> = OnceLock::new();

fn new_category(name: &str, description: &str) -> gst::DebugCategory {
    gst::DebugCategory::new(name, gst::DebugColorFlags::empty(), Some(description))
}

pub fn register(elements: &[(&str, glib::Type)]) {
    LazyLock::force(&CAT);
    let category = |&(name, element)| (element, new_category(name, &format!("The {name} element")));
    OF_ELEMENT.get_or_init(|| elements.iter().map(category).collect());
}

/// The category of the element that `object` is, or is a part of.
pub fn category(object: &gst::Object) -> gst::DebugCategory {
    let mut ancestry = std::iter::successors(Some(object.clone()), |child| child.parent());
    ancestry.find_map(|it| OF_ELEMENT.get()?.get(&it.type_()).copied()).unwrap_or(*CAT)
}

/// `log!(debug, pad, "Got {caps}")` logs at that level, in the category of the pad's element.
macro_rules! log {
    ($level:ident, $object:expr, $($message:tt)+) => {{
        let object = $object;
        let object = glib::object::Cast::upcast_ref::<gst::Object>(&*object);
        let category = $crate::log::category(object);
        gst::$level!(category, obj = object, $($message)+)
    }};
}
pub(crate) use log;

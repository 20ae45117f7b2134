//! The type of the property `stats`.

use glib::value::{FromValue, ToValue};

/// A `GstStructure` that `derive(Properties)` takes, which the bindings' own type is not.
pub struct Stats(pub gst::Structure);

impl glib::HasParamSpec for Stats {
    type ParamSpec = glib::ParamSpecBoxed;
    type SetValue = Self;
    type BuilderFn = fn(&str) -> glib::ParamSpecBoxedBuilder<gst::Structure>;

    fn param_spec_builder() -> Self::BuilderFn {
        glib::ParamSpecBoxed::builder
    }
}

impl From<Stats> for glib::Value {
    fn from(stats: Stats) -> Self {
        stats.0.to_value()
    }
}

#[allow(unsafe_code, reason = "the trait is unsafe")]
// SAFETY: it checks and reads a value just as a structure does.
unsafe impl<'a> FromValue<'a> for Stats {
    type Checker = <gst::Structure as FromValue<'a>>::Checker;

    unsafe fn from_value(value: &'a glib::Value) -> Self {
        // SAFETY: the caller has run the structure's check.
        Self(unsafe { gst::Structure::from_value(value) })
    }
}

//! A camera's own properties.

use gst::prelude::*;
use gst::subclass::prelude::*;

use crate::base::live_mux::mux_pad;
use crate::elements::letterbox::properties::prelude::*;

/// What a pad's properties say. `auto` and an empty list leave the element's.
#[derive(Clone, Default, PartialEq)]
pub struct Overrides {
    matrix: MatrixChoice,
    range: RangeChoice,
    crop: Numbers,
}

impl Overrides {
    pub fn of(pad: &gst::Pad) -> Self {
        pad.downcast_ref::<BatchPad>().expect("the template names it").imp().overrides.snapshot()
    }

    pub fn applied_to(&self, settings: &Settings) -> Settings {
        fn or<T: Clone + Default + PartialEq>(own: &T, common: &T) -> T {
            if *own == T::default() { common.clone() } else { own.clone() }
        }
        Settings {
            matrix: or(&self.matrix, &settings.matrix),
            range: or(&self.range, &settings.range),
            crop: or(&self.crop, &settings.crop),
            ..settings.clone()
        }
    }
}

mux_pad!(BatchPad(PadImp));

#[derive(Default, glib::Properties)]
#[properties(wrapper_type = BatchPad)]
pub struct PadImp {
    #[property(name = "matrix", get, set, member = matrix, type = MatrixChoice, default, mutable_playing,
        nick = "Matrix", blurb = "This camera's colour matrix (auto: the element's)")]
    #[property(name = "range", get, set, member = range, type = RangeChoice, default, mutable_playing,
        nick = "Range", blurb = "The range of this camera's levels (auto: the element's)")]
    #[property(name = "crop", type = gst::Array, mutable_playing,
        get = |imp: &Self| imp.overrides.snapshot().crop.0,
        set = |imp: &Self, list| imp.overrides.set_nested(|overrides| overrides.crop = Numbers(list)),
        nick = "Crop", blurb = "The part of this camera to use, as <x,y,width,height> (empty: the element's)")]
    overrides: Watched<Overrides>,
}

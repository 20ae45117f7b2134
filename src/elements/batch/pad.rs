//! A camera's own properties.

use cudavision_core::ops::PlanError;
use cudavision_core::ops::letterbox::Tiling;
use gst::prelude::*;
use gst::subclass::prelude::*;

use super::Batching;
use crate::base::live_mux::mux_pad;
use crate::elements::letterbox::properties::prelude::*;

/// What a pad's properties say. `auto` and an empty list leave the element's.
#[derive(Clone, PartialEq)]
pub struct Overrides {
    matrix: MatrixChoice,
    range: RangeChoice,
    crop: Numbers,
    tiles: Numbers,
    tile_overlap: f64,
}

impl Default for Overrides {
    fn default() -> Self {
        let (matrix, range, crop, tiles) = Default::default();
        Self { matrix, range, crop, tiles, tile_overlap: -1.0 }
    }
}

fn or<T: Clone + Default + PartialEq>(own: &T, common: &T) -> T {
    if *own == T::default() { common.clone() } else { own.clone() }
}

impl Overrides {
    pub fn of(pad: &gst::Pad) -> Self {
        pad.downcast_ref::<BatchPad>().expect("the template names it").imp().overrides.snapshot()
    }

    pub fn tiling(&self, common: &Batching) -> Result<Tiling, PlanError> {
        let overlap = if self.tile_overlap < 0.0 { common.tile_overlap } else { self.tile_overlap };
        let tiles = if self.tiles.is_empty() { &common.tiles } else { &self.tiles };
        let is_count =
            |it: &f64| it.fract() == 0.0 && (1.0..=Tiling::MAX_COUNT.into()).contains(it);
        match tiles.parse().as_deref() {
            Some([]) => Ok(Tiling::NONE),
            Some(&[columns, rows]) if [columns, rows].iter().all(is_count) => {
                Ok(Tiling { counts: [columns as u32, rows as u32], overlap })
            }
            _ => Err(tiles
                .refuse("tiles", &format!("<columns,rows>, each from 1 to {}", Tiling::MAX_COUNT))),
        }
    }

    /// A frame with bad tiles takes one, and is refused then.
    pub fn slots(&self, common: &Batching) -> usize {
        self.tiling(common).map_or(1, Tiling::slots)
    }

    pub fn applied_to(&self, settings: &Settings) -> Settings {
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
        get = |imp: &Self| imp.overrides.snapshot().crop.to_array(),
        set = |imp: &Self, list| imp.overrides.set_nested(|overrides| overrides.crop = Numbers::new(list)),
        nick = "Crop", blurb = "The part of this camera to use, as <x,y,width,height> (empty: the element's)")]
    #[property(name = "tiles", type = gst::Array, mutable_playing,
        get = |imp: &Self| imp.overrides.snapshot().tiles.to_array(),
        set = |imp: &Self, list| imp.overrides.set_nested(|overrides| overrides.tiles = Numbers::new(list)),
        nick = "Tiles", blurb = "This camera's grid, as <columns,rows> (empty: the element's; <1,1>: none)")]
    #[property(name = "tile-overlap", get, set, member = tile_overlap, type = f64, minimum = -1.0,
        maximum = Tiling::MAX_OVERLAP, default = -1.0, mutable_playing,
        nick = "Tile overlap", blurb = "The overlap of this camera's tiles (negative: the element's)")]
    overrides: Watched<Overrides>,
}

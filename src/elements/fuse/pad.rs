//! A sensor's own properties.

use cudavision_core::ops::PlanError;
use cudavision_core::ops::fuse::Sensor;
use glib::property::PropertySetNested;
use gst::prelude::*;
use gst::subclass::prelude::*;

use crate::base::Watched;
use crate::base::live_mux::{Arrived, mux_pad};
use crate::elements::numbers::Numbers;

#[derive(Clone, PartialEq)]
struct Settings {
    weight: f64,
    homography: Numbers,
    window: Numbers,
}

impl Default for Settings {
    fn default() -> Self {
        Self { weight: 1.0, homography: Numbers::default(), window: Numbers::default() }
    }
}

mux_pad!(FusePad(PadImp));

#[derive(Default, glib::Properties)]
#[properties(wrapper_type = FusePad)]
pub struct PadImp {
    #[property(name = "weight", get, set, member = weight, type = f64, minimum = 0.0, maximum = 1000.0, default = 1.0,
        mutable_playing, controllable, nick = "Weight", blurb = "How much it counts beside the others (0: not at all)")]
    #[property(name = "homography", type = gst::Array, mutable_playing,
        get = |imp: &Self| imp.settings.snapshot().homography.to_array(),
        set = |imp: &Self, list| imp.settings.set_nested(|settings| settings.homography = Numbers::new(list)),
        nick = "Homography", blurb = "From its pixels to sink_0's: 3x3 numbers, row by row (empty: scaled to fit)")]
    #[property(name = "window", type = gst::Array, mutable_playing,
        get = |imp: &Self| imp.settings.snapshot().window.to_array(),
        set = |imp: &Self, list| imp.settings.set_nested(|settings| settings.window = Numbers::new(list)),
        nick = "Window", blurb = "The levels of GRAY16 that become black and white, as <low,high> (empty: automatic)")]
    settings: Watched<Settings>,
}

/// `None` for an empty list.
fn exactly<const N: usize>(
    list: &Numbers,
    name: &str,
    wanted: &str,
    holds: impl Fn([f64; N]) -> bool,
) -> Result<Option<[f64; N]>, PlanError> {
    let numbers = list.parse().and_then(|numbers| <[f64; N]>::try_from(numbers).ok());
    let numbers =
        numbers.filter(|&numbers| numbers.iter().all(|it| it.is_finite()) && holds(numbers));
    (!list.is_empty()).then(|| numbers.ok_or_else(|| list.refuse(name, wanted))).transpose()
}

pub fn sensor_of(frame: &Arrived) -> Result<Sensor, PlanError> {
    let pad = frame.pad.downcast_ref::<FusePad>().expect("the template names it");
    let (settings, name) =
        (pad.imp().settings.snapshot(), |property| format!("{}::{property}", pad.name()));
    let is_window = |[low, high]: [f64; 2]| 0.0 <= low && low + 1.0 <= high && high <= 65535.0;
    let window = exactly(
        &settings.window,
        &name("window"),
        "<low,high>, rising within 0 to 65535",
        is_window,
    )?;
    Ok(Sensor {
        number: frame.source as usize,
        picture: frame.video.picture,
        colorimetry: frame.video.colorimetry,
        // Less would underflow in the products, and show nothing.
        weight: if settings.weight < 1e-6 { 0.0 } else { settings.weight as f32 },
        homography: exactly(&settings.homography, &name("homography"), "nine numbers", |_| true)?,
        window: window.map(|ends| ends.map(|end| end as f32)),
    })
}

//! `cudasmooth` takes the noise out of a picture.
//!
//! ```text
//! gst-launch-1.0 videotestsrc num-buffers=30 ! cudasmooth method=bilateral kernel-size=9 sigma=3 ! fakesink
//! ```

use cudavision_core::image::{Format, Shape};
use cudavision_core::ops::smooth::{self, MAX_BILATERAL_RADIUS, MAX_GAUSSIAN_RADIUS};
use cudavision_core::ops::{Plan, PlanError};
use gst::prelude::*;
use gst::subclass::prelude::*;

use crate::base::{Operator, Watched, video_filter_element};
use crate::caps;
use crate::caps::VideoInput;

const DEFAULT_KERNEL_SIZE: u32 = 5;
const DEFAULT_SIGMA_COLOR: f64 = 25.0;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, glib::Enum)]
#[enum_type(name = "GstCudaVisionSmoothing")]
pub enum Method {
    #[default]
    #[enum_value(name = "A Gaussian blur", nick = "gaussian")]
    Gaussian,
    #[enum_value(name = "A bilateral filter, which keeps edges", nick = "bilateral")]
    Bilateral,
}

#[derive(Clone, PartialEq)]
struct Settings {
    method: Method,
    kernel_size: u32,
    sigma: f64,
    sigma_color: f64,
}

impl Default for Settings {
    fn default() -> Self {
        let method = Method::Gaussian;
        Self {
            method,
            kernel_size: DEFAULT_KERNEL_SIZE,
            sigma: 0.0,
            sigma_color: DEFAULT_SIGMA_COLOR,
        }
    }
}

fn formats() -> impl Iterator<Item = Format> {
    let packed = Format::RGB.into_iter().filter(|format| format.pixel_bytes().len() == 1);
    Format::PLANAR_YUV.into_iter().chain(packed).chain([Format::Gray8, Format::Gray16])
}

video_filter_element! {
    Smooth(Imp),
    title: "CUDA smoothing",
    class: "Filter/Effect/Video/Hardware",
    description: "Applies a Gaussian or a bilateral filter, as OpenCV does",
    sink: [caps::video(formats())],
    src: [caps::video(formats())],
}

#[derive(Default, glib::Properties)]
#[properties(wrapper_type = Smooth)]
pub struct Imp {
    #[property(name = "method", get, set, member = method, type = Method, default,
        mutable_playing, controllable, nick = "Method", blurb = "The kind of filter")]
    #[property(name = "kernel-size", get, set, member = kernel_size, type = u32, default = DEFAULT_KERNEL_SIZE,
        maximum = 2 * MAX_GAUSSIAN_RADIUS as u32 + 1, mutable_playing, controllable,
        nick = "Kernel size", blurb = "The window's side, rounded up to an odd one (0: to suit sigma)")]
    #[property(name = "sigma", get, set, member = sigma, type = f64, minimum = 0.0, maximum = 1000.0,
        mutable_playing, controllable, nick = "Sigma", blurb = "The spread, in pixels (0: to suit kernel-size)")]
    #[property(name = "sigma-color", get, set, member = sigma_color, type = f64, minimum = 0.0, maximum = 65535.0,
        default = DEFAULT_SIGMA_COLOR, mutable_playing, controllable,
        nick = "Sigma of colour", blurb = "For bilateral, the spread in levels")]
    settings: Watched<Settings>,
}

impl Operator for Settings {
    fn plan(&self, input: &VideoInput, _: Shape) -> Result<Box<dyn Plan>, PlanError> {
        let (picture, sigma) = (input.picture, self.sigma);
        // With `kernel-size` 0, the window is derived from sigma by OpenCV's rules.
        let spread = if picture.format == Format::Gray16 { 8.0 } else { 6.0 };
        let (fitting, limit) = match self.method {
            Method::Gaussian => {
                ((spread * sigma + 1.0).round_ties_even() as usize / 2, MAX_GAUSSIAN_RADIUS)
            }
            Method::Bilateral => ((1.5 * sigma).round_ties_even() as usize, MAX_BILATERAL_RADIUS),
        };
        let radius = if self.kernel_size == 0 { fitting } else { self.kernel_size as usize / 2 };
        if radius > limit {
            let [side, most] = [radius, limit].map(|radius| 2 * radius + 1);
            return Err(PlanError(format!(
                "kernel-size and sigma give a window of {side}, but this method takes at most {most}"
            )));
        }
        Ok(Box::new(match self.method {
            Method::Gaussian => smooth::Smooth::gaussian(radius, sigma, picture),
            Method::Bilateral => {
                smooth::Smooth::bilateral(radius, sigma, self.sigma_color, picture)
            }
        }))
    }
}

//! The base class of elements with many cameras for inputs. It owns the pads and their waiting
//! frames, liveness, seeking, the output thread and the backend. An element adds a [`Muxer`].
//!
//! It is not a `GstAggregator`, which wakes only when every pad has a buffer or on the clock, and
//! blocks every camera while downstream is slow.

mod imp;
mod inbox;
mod input;
mod output;
mod schedule;
mod sink;
mod src;

use std::sync::OnceLock;
use std::time::Duration;

use cudavision_core::image::Format;
use gst::prelude::*;
use gst::subclass::prelude::*;

use self::inbox::Inbox;
pub use self::inbox::Shared;
pub use self::input::Arrived;
pub use self::schedule::{Camera, Due, Phase, Rule, Schedule, Timed};
use crate::caps;
use crate::cuda::backend::Opened;
use crate::error::Error;

/// What an element adds to the base class.
pub trait Muxer: Send + Sync {
    fn rule(&self) -> Rule<Arrived>;

    /// The value of [`Schedule::timeout`].
    fn timeout(&self) -> Duration;

    /// How much it adds to the latency of live cameras.
    fn latency(&self) -> Duration {
        Duration::ZERO
    }

    /// Pads must have numbers below this.
    fn max_sources(&self) -> u32 {
        u32::MAX
    }

    /// The caps of the original frames that the output will bring along for that camera.
    fn original_caps(&self, _source: u32) -> Option<gst::Caps> {
        None
    }

    /// Forgets the output's state. It is called before the output thread starts, and after it stops.
    fn reset(&self);

    /// Does what is due, on the output thread. `Due::Nothing` asks for a gap.
    fn process(&self, due: Due) -> Result<(), Error>;
}

glib::wrapper! {
    pub struct LiveMux(ObjectSubclass<imp::Imp>)
        @extends gst::Element, gst::Object, @implements gst::ChildProxy;
}

#[repr(C)]
pub struct Class {
    parent: gst::ffi::GstElementClass,
    muxer: Option<fn(&LiveMux) -> &dyn Muxer>,
}

#[allow(unsafe_code, reason = "defines a GObject class")]
// SAFETY: the struct is `repr(C)` and starts with its parent's.
unsafe impl ClassStruct for Class {
    type Type = imp::Imp;
}

#[allow(unsafe_code, reason = "defines a GObject class")]
// SAFETY: sets up the ancestors' part of the class, and then our one field.
unsafe impl<T> IsSubclassable<T> for LiveMux
where
    T: Muxer + ElementImpl + ObjectSubclass<Type: IsA<LiveMux>>,
{
    fn class_init(class: &mut glib::Class<Self>) {
        Self::parent_class_init::<T>(class);
        class.as_mut().muxer = Some(|element| {
            element.downcast_ref::<T::Type>().expect("the class is the element's").imp()
        });
    }
}

/// `pad` is the type of the sink pads.
pub fn templates(pad: glib::Type, output: &[gst::Structure]) -> [gst::PadTemplate; 2] {
    use gst::PadDirection::{Sink, Src};
    use gst::PadPresence::{Always, Request};
    let [video, output] = [&[caps::video(Format::all())], output].map(caps::in_any_memory);
    [
        gst::PadTemplate::with_gtype("sink_%u", Sink, Request, &video, pad),
        gst::PadTemplate::new("src", Src, Always, &output),
    ]
    .map(|template| template.expect("the names are valid"))
}

impl LiveMux {
    fn muxer(&self) -> &dyn Muxer {
        self.class().as_ref().muxer.expect("the class is abstract")(self)
    }

    pub fn src_pad(&self) -> &gst::Pad {
        OnceLock::get(&self.imp().src).expect("it is made with the element")
    }

    pub fn opened(&self) -> &Opened {
        &self.imp().opened
    }

    pub fn inbox(&self) -> &Inbox {
        &self.imp().inbox
    }
}

/// Declares the sink pad type `$name` for `$imp`, which has derived properties.
macro_rules! mux_pad {
    ($name:ident($imp:ident)) => {
        glib::wrapper! {
            pub struct $name(ObjectSubclass<$imp>) @extends gst::Pad, gst::Object;
        }

        #[glib::object_subclass]
        impl ObjectSubclass for $imp {
            const NAME: &'static str = concat!("GstCudaVision", stringify!($name));
            type Type = $name;
            type ParentType = gst::Pad;
        }

        #[glib::derived_properties]
        impl ObjectImpl for $imp {}
        impl GstObjectImpl for $imp {}
        impl PadImpl for $imp {}
    };
}
pub(crate) use mux_pad;

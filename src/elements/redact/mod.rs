//! `cudaredact` hides regions and fixed areas, in place.
//!
//! ```text
//! gst-launch-1.0 videotestsrc num-buffers=30 ! cudaredact areas="<<<0.1,0.1>,<0.5,0.1>,<0.3,0.6>>>" ! fakesink
//! ```

mod censor;

use cudavision_core::image::{Format, Shape};
use cudavision_core::ops::copy::PlainCopy;
use cudavision_core::ops::redact::Method;
use cudavision_core::ops::{Plan, PlanError};
use glib::property::PropertySetNested;
use gst::prelude::*;
use gst_base::prelude::*;
use gst_base::subclass::prelude::*;
use parking_lot::Mutex;

use self::censor::Censor;
use super::boxes::Classes;
use super::numbers::Numbers;
use crate::base::transform::{self, CudaBaseTransform, base_transform_element};
use crate::base::{
    Artist, CudaVideoFilter, CudaVideoFilterImpl, Operator, Revised, Watched, analyzer,
};
use crate::caps::{self, VideoInput};
use crate::meta::queries;

const DEFAULT_MARGIN: f64 = 0.1;

#[derive(Clone, PartialEq)]
struct Settings {
    classes: Classes,
    /// The detector can never give one of them. What was meant is unknown, so all is hidden.
    has_unknown_class: bool,
    method: Method,
    margin: f64,
    areas: Numbers,
}

impl Default for Settings {
    fn default() -> Self {
        let (classes, method, areas) = Default::default();
        Self { classes, has_unknown_class: false, method, margin: DEFAULT_MARGIN, areas }
    }
}

base_transform_element! {
    Redact(Imp) extends CudaVideoFilter, CudaBaseTransform, gst_base::BaseTransform;
    title: "CUDA redact",
    class: "Filter/Editor/Video/Hardware",
    description: "Pixelates, blurs or fills regions and fixed areas",
    sink: caps::in_any_memory(&[caps::video(Format::all())]),
    src: caps::in_any_memory(&[caps::video(Format::all())]),
}

#[derive(Default, glib::Properties)]
#[properties(wrapper_type = Redact)]
pub struct Imp {
    #[property(name = "classes", type = gst::Array, mutable_playing,
        get = |imp: &Self| imp.settings.snapshot().classes.0,
        set = |imp: &Self, list| imp.settings.set_nested(|settings| settings.classes = Classes(list)),
        nick = "Classes", blurb = "The classes to hide, by number or by label (empty: all)")]
    #[property(name = "method", get, set, member = method, type = Method, default, mutable_playing,
        nick = "Method", blurb = "How they are hidden")]
    #[property(name = "margin", get, set, member = margin, type = f64, minimum = 0.0, maximum = 10.0,
        default = DEFAULT_MARGIN, mutable_playing,
        nick = "Margin", blurb = "What is added on each side of a region, as a fraction of its box")]
    #[property(name = "areas", type = gst::Array, mutable_playing,
        get = |imp: &Self| imp.settings.snapshot().areas.to_array(),
        set = |imp: &Self, list| imp.settings.set_nested(|settings| settings.areas = Numbers::new(list)),
        nick = "Areas", blurb = "Polygons that are always hidden, as <<<x,y>,<x,y>,<x,y>>,...> in fractions of the frame")]
    settings: Watched<Settings>,
    /// The classes that were last compared with the detector's labels.
    checked: Mutex<Classes>,
}

#[glib::derived_properties]
impl ObjectImpl for Imp {}

impl CudaVideoFilterImpl for Imp {
    fn settings(&self) -> &dyn Revised {
        &self.settings
    }
}

impl BaseTransformImpl for Imp {
    transform::generates_output!();

    fn before_transform(&self, input: &gst::BufferRef) {
        self.check_classes();
        self.parent_before_transform(input);
    }

    /// The next run may have another model.
    fn stop(&self) -> Result<(), gst::ErrorMessage> {
        *self.checked.lock() = Classes::default();
        self.settings.set_nested(|settings| settings.has_unknown_class = false);
        self.parent_stop()
    }
}

impl Imp {
    fn check_classes(&self) {
        let classes = self.settings.snapshot().classes;
        if *self.checked.lock() == classes {
            return;
        }
        // A second model has no labels until it has seen a crop, so this is asked on each frame.
        let Some(labels) = queries::labels_ahead_of(self.obj().sink_pad()) else { return };
        let unknown =
            analyzer::unknown_class(&labels, [("cudaredact", &classes.filter())].into_iter());
        *self.checked.lock() = classes;
        self.settings.set_nested(|settings| settings.has_unknown_class = unknown.is_some());
        if let Some(text) = unknown {
            gst::element_imp_warning!(
                self,
                gst::LibraryError::Settings,
                ("{text}. Hiding every class")
            );
        }
    }
}

impl Operator for Settings {
    fn plan(&self, _: &VideoInput, _: Shape) -> Result<Box<dyn Plan>, PlanError> {
        Ok(Box::new(PlainCopy))
    }

    fn artist(&self, input: &VideoInput) -> Result<Option<Box<dyn Artist>>, PlanError> {
        Ok(Some(Box::new(Censor::new(self, input)?)))
    }
}

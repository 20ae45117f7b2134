//! The base class of elements with one input and one output. It owns the backend, the context,
//! negotiation, pools, stream order, metas and errors; an element adds an [`Operator`].

mod imp;
mod state;

use gst::prelude::*;
use gst_base::subclass::prelude::*;

use super::{Revised, VideoInput};
use crate::image::Shape;
use crate::ops::{Plan, PlanError};

/// What an element's settings mean.
pub trait Operator {
    /// What can be on the other pad when the pad of `direction` has `structure`, best first.
    fn counterparts(
        &self,
        direction: gst::PadDirection,
        structure: &gst::StructureRef,
    ) -> Vec<gst::Structure>;

    /// Settles the fields of the output for which the first allowed value is not the best.
    fn fixate(&self, _output: &mut gst::StructureRef) {}

    /// Whether an output that is derived from a frame takes that frame along.
    fn keeps_frames(&self) -> bool {
        false
    }

    fn plan(&self, input: &VideoInput, output: Shape) -> Result<Box<dyn Plan>, PlanError>;
}

pub trait TransformImpl: BaseTransformImpl {
    fn settings(&self) -> &dyn Revised;
}

glib::wrapper! {
    pub struct Transform(ObjectSubclass<imp::Transform>)
        @extends gst_base::BaseTransform, gst::Element, gst::Object;
}

impl Transform {
    fn settings(&self) -> &dyn Revised {
        let settings = self.class().as_ref().settings.expect("the class is abstract");
        settings(self)
    }
}

#[repr(C)]
pub struct Class {
    parent: gst_base::ffi::GstBaseTransformClass,
    settings: Option<fn(&Transform) -> &dyn Revised>,
}

#[allow(unsafe_code, reason = "defines a GObject class")]
// SAFETY: the struct is `repr(C)` and starts with its parent's.
unsafe impl ClassStruct for Class {
    type Type = imp::Transform;
}

#[allow(unsafe_code, reason = "defines a GObject class")]
// SAFETY: sets up the ancestors' part of the class, and then our one field.
unsafe impl<T> IsSubclassable<T> for Transform
where
    T: TransformImpl + ObjectSubclass<Type: IsA<Transform>>,
{
    fn class_init(class: &mut glib::Class<Self>) {
        Self::parent_class_init::<T>(class);
        class.as_mut().settings = Some(|element| {
            element.downcast_ref::<T::Type>().expect("the class is the element's").imp().settings()
        });
    }
}

/// Declares the element type `$name` for `$imp`, whose field `settings` holds an [`Operator`].
macro_rules! transform_element {
    (
        $name:ident($imp:ident),
        title: $title:literal,
        class: $class:literal,
        description: $description:literal,
        sink: $sink:expr,
        src: $src:expr $(,)?
    ) => {
        glib::wrapper! {
            pub struct $name(ObjectSubclass<$imp>)
                @extends $crate::base::Transform, gst_base::BaseTransform, gst::Element, gst::Object;
        }

        #[glib::object_subclass]
        impl ObjectSubclass for $imp {
            const NAME: &'static str = concat!("GstCudaVision", stringify!($name));
            type Type = $name;
            type ParentType = $crate::base::Transform;
        }

        #[glib::derived_properties]
        impl ObjectImpl for $imp {}

        impl GstObjectImpl for $imp {}

        impl $crate::base::TransformImpl for $imp {
            fn settings(&self) -> &dyn $crate::base::Revised {
                &self.settings
            }
        }

        impl ElementImpl for $imp {
            fn metadata() -> Option<&'static gst::subclass::ElementMetadata> {
                $crate::base::metadata!($title, $class, $description)
            }

            fn pad_templates() -> &'static [gst::PadTemplate] {
                static TEMPLATES: std::sync::OnceLock<Vec<gst::PadTemplate>> =
                    std::sync::OnceLock::new();
                TEMPLATES.get_or_init(|| $crate::base::caps::templates(&$sink, &$src))
            }
        }

        impl gst_base::subclass::prelude::BaseTransformImpl for $imp {
            const MODE: gst_base::subclass::BaseTransformMode =
                gst_base::subclass::BaseTransformMode::NeverInPlace;
            const PASSTHROUGH_ON_SAME_CAPS: bool = false;
            const TRANSFORM_IP_ON_PASSTHROUGH: bool = false;
        }
    };
}
pub(crate) use transform_element;

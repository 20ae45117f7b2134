//! The base class of elements that turn one video frame into another, or into a tensor. It owns
//! negotiation, pools, stream order, metas and errors; an element adds an [`Operator`].

mod imp;
mod state;

use cudavision_core::image::Shape;
use cudavision_core::ops::paint::Painting;
use cudavision_core::ops::{Plan, PlanError};
use gst::prelude::*;
use gst_base::subclass::prelude::*;

use crate::base::Revised;
use crate::base::transform::CudaBaseTransform;
use crate::caps::VideoInput;

/// What an element's settings mean.
pub trait Operator {
    /// The caps that the other pad can have when the pad of `direction` has `structure`, best first.
    fn transform_caps(
        &self,
        _direction: gst::PadDirection,
        structure: &gst::StructureRef,
    ) -> Vec<gst::Structure> {
        vec![structure.to_owned()]
    }

    /// Settles the fields of the output for which the first allowed value is not the best.
    fn fixate(&self, _input: &gst::StructureRef, _output: &mut gst::StructureRef) {}

    /// Whether an output that is derived from a frame takes that frame along.
    fn keeps_frames(&self) -> bool {
        false
    }

    fn plan(&self, input: &VideoInput, output: Shape) -> Result<Box<dyn Plan>, PlanError>;

    /// An artist draws on each frame after the plan. The plan must then be a plain copy, since it
    /// is left out for a frame that can be drawn on in place.
    fn artist(&self, _input: &VideoInput) -> Result<Option<Box<dyn Artist>>, PlanError> {
        Ok(None)
    }
}

pub trait Artist: Send {
    /// Lays out what is to be drawn on `frame`, going by its metas.
    fn drawing(&mut self, frame: &gst::BufferRef) -> &dyn Painting;
}

pub trait CudaVideoFilterImpl: BaseTransformImpl {
    fn settings(&self) -> &dyn Revised;
}

glib::wrapper! {
    pub struct CudaVideoFilter(ObjectSubclass<imp::CudaVideoFilter>)
        @extends CudaBaseTransform, gst_base::BaseTransform, gst::Element, gst::Object;
}

impl CudaVideoFilter {
    fn settings(&self) -> &dyn Revised {
        let settings = self.class().as_ref().settings.expect("the class is abstract");
        settings(self)
    }
}

#[repr(C)]
pub struct Class {
    parent: <CudaBaseTransform as ObjectType>::GlibClassType,
    settings: Option<fn(&CudaVideoFilter) -> &dyn Revised>,
}

#[allow(unsafe_code, reason = "defines a GObject class")]
// SAFETY: the struct is `repr(C)` and starts with its parent's.
unsafe impl ClassStruct for Class {
    type Type = imp::CudaVideoFilter;
}

#[allow(unsafe_code, reason = "defines a GObject class")]
// SAFETY: sets up the ancestors' part of the class, and then our one field.
unsafe impl<T> IsSubclassable<T> for CudaVideoFilter
where
    T: CudaVideoFilterImpl + ObjectSubclass<Type: IsA<CudaVideoFilter>>,
{
    fn class_init(class: &mut glib::Class<Self>) {
        Self::parent_class_init::<T>(class);
        class.as_mut().settings = Some(|element| {
            element.downcast_ref::<T::Type>().expect("the class is the element's").imp().settings()
        });
    }
}

/// Declares the element type `$name` for `$imp`, whose field `settings` holds an [`Operator`].
macro_rules! video_filter_element {
    (
        $name:ident($imp:ident),
        title: $title:literal,
        class: $class:literal,
        description: $description:literal,
        sink: $sink:expr,
        src: $src:expr $(,)?
    ) => {
        $crate::base::transform::base_transform_element! {
            $name($imp) extends
                $crate::base::CudaVideoFilter, $crate::base::transform::CudaBaseTransform, gst_base::BaseTransform;
            title: $title,
            class: $class,
            description: $description,
            sink: $crate::caps::in_any_memory(&$sink),
            src: $crate::caps::in_any_memory(&$src),
        }

        #[glib::derived_properties]
        impl ObjectImpl for $imp {}

        impl $crate::base::CudaVideoFilterImpl for $imp {
            fn settings(&self) -> &dyn $crate::base::Revised {
                &self.settings
            }
        }

        impl gst_base::subclass::prelude::BaseTransformImpl for $imp {
            $crate::base::transform::generates_output!();
        }
    };
}
pub(crate) use video_filter_element;

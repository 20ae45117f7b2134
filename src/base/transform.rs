//! The base class of elements with one input, one output and a backend. It owns the properties
//! that choose the backend, the CUDA context, and controller sync.

use std::marker::PhantomData;

use gst::prelude::*;
use gst_base::prelude::*;
use gst_base::subclass::base_transform::GenerateOutputSuccess;
use gst_base::subclass::prelude::*;

use crate::base::Watched;
use crate::caps::Memory;
use crate::cuda::backend::{ActiveBackend, Backend, Opened, Request};
use crate::error::Error;

glib::wrapper! {
    pub struct CudaBaseTransform(ObjectSubclass<Imp>) @extends gst_base::BaseTransform, gst::Element, gst::Object;
}

#[allow(unsafe_code, reason = "defines a GObject class")]
// SAFETY: the class adds nothing to its parent's.
unsafe impl<T: BaseTransformImpl> IsSubclassable<T> for CudaBaseTransform {}

pub trait CudaBaseTransformExt: IsA<CudaBaseTransform> {
    fn opened(&self) -> &Opened {
        &self.as_ref().imp().opened
    }

    /// The kinds of memory that a pad can have, best first. The CPU reads CUDA memory, but never
    /// gives it.
    fn memories(&self, pad: gst::PadDirection) -> &'static [Memory] {
        let on_cpu = match self.opened().active_backend() {
            ActiveBackend::None => self.as_ref().imp().request.snapshot().backend == Backend::Cpu,
            active => active == ActiveBackend::Cpu,
        };
        match (on_cpu, pad) {
            (true, gst::PadDirection::Src) => &[Memory::System],
            (true, _) => &[Memory::System, Memory::Cuda],
            (false, _) => &[Memory::Cuda, Memory::System],
        }
    }
}

impl<T: IsA<CudaBaseTransform>> CudaBaseTransformExt for T {}

/// The body of `generate_output`: one buffer for each, or one error.
pub fn generate<T: BaseTransformImpl<ParentType: IsA<gst_base::BaseTransform>>>(
    imp: &T,
    process: impl FnOnce(gst::Buffer) -> Result<gst::Buffer, Error>,
) -> Result<GenerateOutputSuccess, gst::FlowError> {
    generate_some(imp, |input| process(input).map(Some))
}

/// The same where some buffers give none.
pub fn generate_some<T: BaseTransformImpl<ParentType: IsA<gst_base::BaseTransform>>>(
    imp: &T,
    process: impl FnOnce(gst::Buffer) -> Result<Option<gst::Buffer>, Error>,
) -> Result<GenerateOutputSuccess, gst::FlowError> {
    match imp.take_queued_buffer().map_or(Ok(None), process) {
        Ok(output) => {
            Ok(output.map_or(GenerateOutputSuccess::NoOutput, GenerateOutputSuccess::Buffer))
        }
        Err(error) => Err(report(imp, error)),
    }
}

/// Posts `error`, unless it is downstream's. Gives what upstream is to be told.
pub fn report(imp: &impl ElementImpl, error: Error) -> gst::FlowError {
    if let Error::Flow(flow) = error {
        return flow;
    }
    imp.post_error_message(error.to_message());
    gst::FlowError::Error
}

/// `BaseTransform` would activate and deactivate what is left in the query.
pub fn decline_pools(query: &mut gst::query::Allocation) {
    while query.allocation_pools().next().is_some() {
        query.remove_nth_allocation_pool(0);
    }
}

#[derive(Default, glib::Properties)]
#[properties(wrapper_type = CudaBaseTransform)]
pub struct Imp {
    #[property(name = "backend", get, set, member = backend, type = Backend, default,
        mutable_ready, nick = "Backend", blurb = "Where the work is done")]
    #[property(name = "cuda-device-id", get, set, member = device_id, type = i32, minimum = -1, default = -1,
        mutable_ready, nick = "CUDA device", blurb = "The GPU to use (-1: any)")]
    request: Watched<Request>,
    #[property(get = |imp: &Self| imp.opened.active_backend(), default,
        nick = "Active backend", blurb = "The backend in use, from the READY state on")]
    active_backend: PhantomData<ActiveBackend>,
    opened: Opened,
}

#[glib::object_subclass]
impl ObjectSubclass for Imp {
    const NAME: &'static str = "GstCudaVisionBaseTransform";
    const ABSTRACT: bool = true;
    type Type = CudaBaseTransform;
    type ParentType = gst_base::BaseTransform;
}

#[glib::derived_properties]
impl ObjectImpl for Imp {}

impl GstObjectImpl for Imp {}

impl ElementImpl for Imp {
    fn change_state(
        &self,
        transition: gst::StateChange,
    ) -> Result<gst::StateChangeSuccess, gst::StateChangeError> {
        let (request, parent) = (self.request.snapshot(), || self.parent_change_state(transition));
        self.opened.change_state(self.obj().upcast_ref(), request, transition, parent)
    }
}

impl BaseTransformImpl for Imp {
    generates_output!();

    fn query(&self, direction: gst::PadDirection, query: &mut gst::QueryRef) -> bool {
        self.opened.answers(query) || BaseTransformImplExt::parent_query(self, direction, query)
    }

    fn decide_allocation(
        &self,
        query: &mut gst::query::Allocation,
    ) -> Result<(), gst::LoggableError> {
        decline_pools(query);
        Ok(())
    }

    fn before_transform(&self, input: &gst::BufferRef) {
        let element = self.obj();
        if element.has_active_control_bindings()
            && let Some(segment) = element.segment().downcast_ref::<gst::ClockTime>()
            && let Some(time) = segment.to_stream_time(input.pts())
        {
            let _ = element.sync_values(time);
        }
    }
}

/// The constants of a `BaseTransformImpl` whose `generate_output` does all the work.
macro_rules! generates_output {
    () => {
        const MODE: gst_base::subclass::BaseTransformMode =
            gst_base::subclass::BaseTransformMode::NeverInPlace;
        const PASSTHROUGH_ON_SAME_CAPS: bool = false;
        const TRANSFORM_IP_ON_PASSTHROUGH: bool = false;
    };
}
pub(crate) use generates_output;

/// Declares the element type `$name` for `$imp`, all but its `ObjectImpl` and `BaseTransformImpl`.
macro_rules! base_transform_element {
    (
        $name:ident($imp:ident) extends $parent:ty $(, $ancestor:ty)*;
        title: $title:literal,
        class: $class:literal,
        description: $description:literal,
        sink: $sink:expr,
        src: $src:expr $(,)?
    ) => {
        glib::wrapper! {
            pub struct $name(ObjectSubclass<$imp>)
                @extends $parent, $($ancestor,)* gst::Element, gst::Object;
        }

        #[glib::object_subclass]
        impl ObjectSubclass for $imp {
            const NAME: &'static str = concat!("GstCudaVision", stringify!($name));
            type Type = $name;
            type ParentType = $parent;
        }

        impl GstObjectImpl for $imp {}

        impl ElementImpl for $imp {
            fn metadata() -> Option<&'static gst::subclass::ElementMetadata> {
                $crate::base::metadata!($title, $class, $description)
            }

            fn pad_templates() -> &'static [gst::PadTemplate] {
                static TEMPLATES: std::sync::OnceLock<Vec<gst::PadTemplate>> =
                    std::sync::OnceLock::new();
                TEMPLATES.get_or_init(|| $crate::caps::templates(&$sink, &$src))
            }
        }
    };
}
pub(crate) use base_transform_element;

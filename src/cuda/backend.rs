//! The choice between CUDA and the CPU, and the sharing of CUDA contexts.

use std::collections::BTreeMap;
use std::sync::Arc;

use cudavision_core::gpu::{self, OwnedStream, PrimaryContext, StreamHandle};
use gst::prelude::*;
use parking_lot::Mutex;

use crate::cuda::gstcuda::{CONTEXT_TYPE, CudaContext, CudaMemory, CudaStream, GstCuda};
use crate::error::Error;
use crate::log::{CAT, log};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, glib::Enum)]
#[enum_type(name = "GstCudaVisionBackend")]
pub enum Backend {
    #[default]
    #[enum_value(name = "CUDA if there is a GPU, else the CPU with a warning", nick = "auto")]
    Auto,
    #[enum_value(name = "CUDA, or fail", nick = "cuda")]
    Cuda,
    #[enum_value(name = "The CPU", nick = "cpu")]
    Cpu,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, glib::Enum)]
#[enum_type(name = "GstCudaVisionActiveBackend")]
pub enum ActiveBackend {
    #[default]
    #[enum_value(name = "Not chosen yet", nick = "none")]
    None,
    #[enum_value(name = "CUDA", nick = "cuda")]
    Cuda,
    #[enum_value(name = "The CPU", nick = "cpu")]
    Cpu,
}

/// What the properties ask for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    pub backend: Backend,
    pub device_id: i32,
}

impl Default for Request {
    fn default() -> Self {
        Self { backend: Backend::Auto, device_id: -1 }
    }
}

impl Request {
    pub fn allows(self, context: &CudaContext) -> bool {
        u32::try_from(self.device_id).ok().is_none_or(|ordinal| ordinal == context.ordinal())
    }

    /// The device that `element` is to run on, or `None` for the CPU.
    pub fn open(self, element: &gst::Element) -> Result<Option<Arc<Device>>, Error> {
        self.context(element)?.map(Device::new).transpose()
    }

    pub fn context(self, element: &gst::Element) -> Result<Option<CudaContext>, Error> {
        if self.backend == Backend::Cpu {
            return Ok(None);
        }
        if self.backend == Backend::Auto
            && let Err(reason) = probe()
        {
            gst::element_warning!(
                element,
                gst::ResourceError::NotFound,
                ("Running on the CPU: {reason}"),
                ["backend=cpu silences this warning, and backend=cuda makes it an error"]
            );
            return Ok(None);
        }
        let ordinal = self.device_id.max(0) as u32;
        let library = library_for(ordinal)?;
        if let Some(context) = self.find_context(element, library) {
            log!(
                debug,
                element,
                "Sharing {:?}, on GPU {}",
                context.object.name(),
                context.ordinal()
            );
            return Ok(Some(context));
        }
        log!(
            debug,
            element,
            "No neighbour has a context, so taking the primary one of GPU {ordinal}"
        );
        Ok(Some(announce(element, primary_context(library, ordinal)?)))
    }

    /// Asks downstream, upstream, and then the application. Neighbours come before what was set on
    /// us, since a pipeline with several GPUs sets the context that was announced last on everyone.
    fn find_context(
        self,
        element: &gst::Element,
        library: &'static GstCuda,
    ) -> Option<CudaContext> {
        let usable = |offer: gst::Context| {
            let context = library.as_context(offer.structure().get(CONTEXT_TYPE).ok()?)?;
            self.allows(&context).then_some(context)
        };
        let set_on_us = || element.context(CONTEXT_TYPE).and_then(usable);
        let from_peer = |pad: gst::Pad| {
            let mut query = gst::query::Context::new(CONTEXT_TYPE);
            pad.peer_query(&mut query).then(|| query.context_owned())?.and_then(usable)
        };
        let mut pads = element.src_pads().into_iter().chain(element.sink_pads());
        // A context that was set on us wins if it is on the neighbours' GPU, since it may be the
        // application's own.
        let (neighbours, own) = (pads.find_map(from_peer), set_on_us());
        own.filter(|own| neighbours.as_ref().is_none_or(|it| it.ordinal() == own.ordinal()))
            .or(neighbours)
            .or_else(|| {
                let _ = element.post_message(
                    gst::message::NeedContext::builder(CONTEXT_TYPE).src(element).build(),
                );
                set_on_us()
            })
    }
}

/// The backend that an element has opened. Its lock is never held across a call out of it.
#[derive(Default)]
pub struct Opened(Mutex<Option<(Request, Option<Arc<Device>>)>>);

impl Opened {
    pub fn active_backend(&self) -> ActiveBackend {
        match &*self.0.lock() {
            None => ActiveBackend::None,
            Some((_, None)) => ActiveBackend::Cpu,
            Some(_) => ActiveBackend::Cuda,
        }
    }

    pub fn device(&self) -> Option<Arc<Device>> {
        self.0.lock().as_ref()?.1.clone()
    }

    /// Opens at READY already, so that elements upstream find our context when they open. Again
    /// at PAUSED, in case the properties changed in between.
    pub fn change_state(
        &self,
        element: &gst::Element,
        request: Request,
        transition: gst::StateChange,
        parent: impl FnOnce() -> Result<gst::StateChangeSuccess, gst::StateChangeError>,
    ) -> Result<gst::StateChangeSuccess, gst::StateChangeError> {
        let set = |opened| {
            let _old = std::mem::replace(&mut *self.0.lock(), opened);
            element.notify("active-backend");
        };
        let opens =
            matches!(transition, gst::StateChange::NullToReady | gst::StateChange::ReadyToPaused);
        if opens && self.0.lock().as_ref().is_none_or(|(opened, _)| *opened != request) {
            let device = request.open(element).map_err(|error| {
                element.post_error_message(error.to_message());
                gst::StateChangeError
            })?;
            set(Some((request, device)));
            log!(info, element, "Backend: {:?}", self.active_backend());
        }
        let result = parent();
        if transition == gst::StateChange::ReadyToNull {
            set(None);
        }
        result
    }

    /// Moves to the context of `input`, unless that is on a GPU that the properties rule out.
    /// Then we stay, and the frame comes through the host.
    pub fn device_for(&self, input: &gst::BufferRef) -> Result<Option<Arc<Device>>, Error> {
        let Some((request, Some(device))) = self.0.lock().clone() else { return Ok(None) };
        let foreign = device.first_memory(input).filter(|memory| !memory.is_in(&device.context));
        let Some(context) =
            foreign.map(|memory| memory.context()).filter(|context| request.allows(context))
        else {
            return Ok(Some(device));
        };
        gst::info!(CAT, "Adopting the input's context {:?}", context.object);
        let device = Some(Device::new(context)?);
        let _old = self.0.lock().replace((request, device.clone()));
        Ok(device)
    }

    /// Whether `query` asked for a CUDA context, and got ours.
    pub fn answers(&self, query: &mut gst::QueryRef) -> bool {
        let gst::QueryViewMut::Context(asked) = query.view_mut() else { return false };
        let device = self.device().filter(|_| asked.context_type() == CONTEXT_TYPE);
        device.map(|device| asked.set_context(&device.context.to_gst_context())).is_some()
    }
}

fn probe() -> Result<(&'static GstCuda, u32), String> {
    match gpu::device_count() {
        Ok(0) => Err("the NVIDIA driver finds no GPU".into()),
        Ok(gpus) => Ok((GstCuda::get()?, gpus)),
        Err(error) => Err(error.to_string()),
    }
}

/// Fails unless the machine has that GPU.
pub fn library_for(ordinal: u32) -> Result<&'static GstCuda, Error> {
    let (library, gpus) = probe().map_err(Error::NoCuda)?;
    if ordinal >= gpus {
        return Err(Error::NoCuda(format!(
            "cuda-device-id is {ordinal}, but the highest on this machine is {}",
            gpus - 1
        )));
    }
    Ok(library)
}

/// Wraps the primary context, once for each GPU, so that all pipelines of a process share it. Upstream would create a
/// context of its own, which costs memory and which PyTorch and TensorRT do not use.
pub fn primary_context(library: &'static GstCuda, ordinal: u32) -> Result<CudaContext, Error> {
    static WRAPPED: Mutex<BTreeMap<u32, glib::WeakRef<gst::Object>>> = Mutex::new(BTreeMap::new());
    let mut wrapped = WRAPPED.lock();
    if let Some(object) = wrapped.get(&ordinal).and_then(glib::WeakRef::upgrade) {
        return Ok(CudaContext { library, object });
    }
    let context = library.wrap_primary(PrimaryContext::retain(ordinal)?, ordinal);
    let context =
        context.ok_or_else(|| Error::NoCuda(format!("libgstcuda refused GPU {ordinal}")))?;
    wrapped.insert(ordinal, context.object.downgrade());
    Ok(context)
}

/// Lets the rest of the pipeline, such as a decoder upstream, adopt `context`.
fn announce(element: &gst::Element, context: CudaContext) -> CudaContext {
    let message = gst::message::HaveContext::builder(context.to_gst_context()).src(element).build();
    let _ = element.post_message(message);
    context
}

#[derive(Clone)]
pub enum Stream {
    /// Memory can name it, so that work may be left pending on it.
    Shared(CudaStream),
    /// Before GStreamer 1.24, memory cannot name a stream.
    Private(Arc<OwnedStream>),
}

impl Stream {
    pub fn handle(&self) -> StreamHandle {
        match self {
            Self::Shared(stream) => stream.handle(),
            Self::Private(stream) => stream.handle(),
        }
    }

    pub fn shared(&self) -> Option<&CudaStream> {
        match self {
            Self::Shared(stream) => Some(stream),
            Self::Private(_) => None,
        }
    }
}

/// The context that an element works in.
pub struct Device {
    pub context: CudaContext,
    pub gpu: Arc<gpu::Context>,
    /// The stream to use when no neighbour has one.
    pub own_stream: Stream,
}

impl Device {
    pub fn new(context: CudaContext) -> Result<Arc<Self>, Error> {
        let gpu = context.to_gpu_context()?;
        let own_stream = match context.new_stream() {
            Some(stream) => Stream::Shared(stream),
            None => Stream::Private(Arc::new(OwnedStream::new(&gpu)?)),
        };
        Ok(Arc::new(Self { context, gpu, own_stream }))
    }

    /// The same GPU, in its primary context.
    pub fn in_primary_context(self: &Arc<Self>) -> Result<Arc<Self>, Error> {
        let primary = primary_context(self.context.library, self.context.ordinal())?;
        let is_in_it = primary.to_gpu_context()?.handle() == self.gpu.handle();
        if is_in_it { Ok(self.clone()) } else { Self::new(primary) }
    }

    fn first_memory<'a>(&self, buffer: &'a gst::BufferRef) -> Option<CudaMemory<'a>> {
        self.context.library.as_cuda(buffer.iter_memories().next()?)
    }

    /// The stream of `input` if that is in this context, else our own.
    pub fn stream_for(&self, input: &gst::BufferRef) -> Stream {
        let stream = self.first_memory(input).and_then(CudaMemory::stream);
        let stream = stream.filter(|stream| stream.is_in(&self.context));
        stream.map_or_else(|| self.own_stream.clone(), Stream::Shared)
    }
}

//! Pools of output buffers.
//!
//! Upstream's CUDA pool allocates only some video formats: no grey, no NV16 and no tensors. Those
//! ride in its memory all the same, allocated as an RGBA picture of as many bytes.

use gst::prelude::*;
use gst::subclass::prelude::*;

use super::error::Error;
use super::frame::FrameSpec;
use super::gstcuda::{CudaContext, CudaStream, GstCuda};
use crate::image::{Format, PerPlane, Shape};

/// The driver pads rows to a multiple of this, so carrier rows of such a length are dense.
const PITCH_ALIGNMENT: usize = 512;

/// What downstream answered to the allocation query.
#[derive(Clone, Default)]
pub struct Offer {
    pub pool: Option<gst::BufferPool>,
    pub min_buffers: u32,
    pub max_buffers: u32,
}

impl Offer {
    pub fn of(query: &gst::query::Allocation) -> Self {
        let first = query.allocation_pools().next();
        first
            .map(|(pool, _, min_buffers, max_buffers)| Self { pool, min_buffers, max_buffers })
            .unwrap_or_default()
    }
}

/// A pool that is deactivated when dropped.
pub struct ActivePool {
    pool: gst::BufferPool,
    exhausted: fn(Shape) -> Error,
    shape: Shape,
}

impl ActivePool {
    /// Buffers with GStreamer's default strides, and zeros in their padding.
    pub fn system(caps: &gst::Caps, spec: &FrameSpec) -> Result<Self, Error> {
        let pool = FramePool::with(Source::System { bytes: spec.bytes() });
        let pool = configure(pool, caps, None, &Offer::default());
        Self::activate(pool, Error::HostMemory, spec.shape)
    }

    /// Downstream's pool if we can use it, else a new one.
    pub fn cuda(
        context: &CudaContext,
        stream: Option<&CudaStream>,
        caps: &gst::Caps,
        spec: &FrameSpec,
        offer: &Offer,
    ) -> Result<Self, Error> {
        let usable = |pool: &gst::BufferPool| {
            is_native(spec.shape) && context.owns_pool(pool) && !pool.is_active()
        };
        let offered =
            offer.pool.clone().filter(usable).and_then(|pool| configure(pool, caps, stream, offer));
        let pool = offered.or_else(|| new_cuda_pool(context, stream, caps, spec));
        Self::activate(pool, Error::DeviceMemory, spec.shape)
    }

    fn activate(
        pool: Option<gst::BufferPool>,
        exhausted: fn(Shape) -> Error,
        shape: Shape,
    ) -> Result<Self, Error> {
        let pool =
            pool.filter(|pool| pool.set_active(true).is_ok()).ok_or_else(|| exhausted(shape))?;
        Ok(Self { pool, exhausted, shape })
    }

    pub fn acquire(&self) -> Result<gst::Buffer, Error> {
        self.pool.acquire_buffer(None).map_err(|flow| match flow {
            gst::FlowError::Flushing => Error::Flow(flow),
            _ => (self.exhausted)(self.shape),
        })
    }
}

impl Drop for ActivePool {
    fn drop(&mut self) {
        let _ = self.pool.set_active(false);
    }
}

/// A configured pool of CUDA memory; `None` if the device has no room for one buffer.
pub fn new_cuda_pool(
    context: &CudaContext,
    stream: Option<&CudaStream>,
    caps: &gst::Caps,
    spec: &FrameSpec,
) -> Option<gst::BufferPool> {
    let pool = if is_native(spec.shape) {
        context.new_pool()
    } else {
        FramePool::with(Source::Carrier(Carrier::new(context, stream, spec)?))
    };
    configure(pool, caps, stream, &Offer::default())
}

pub fn buffer_size(pool: &gst::BufferPool) -> u32 {
    pool.config().params().map_or(0, |(_, size, _, _)| size)
}

fn is_native(shape: Shape) -> bool {
    let Shape::Picture(picture) = shape else { return false };
    match picture.format {
        Format::Gray8 | Format::Gray16 | Format::Nv16 => false,
        // Upstream forgets the last chroma row.
        Format::Nv21 => picture.size.height.is_multiple_of(2),
        _ => true,
    }
}

/// Both kinds of pool work out the size of their buffers by themselves.
fn configure(
    pool: gst::BufferPool,
    caps: &gst::Caps,
    stream: Option<&CudaStream>,
    offer: &Offer,
) -> Option<gst::BufferPool> {
    let mut config = pool.config();
    config.set_params(Some(caps), 0, offer.min_buffers, offer.max_buffers);
    config.add_option(gst_video::BUFFER_POOL_OPTION_VIDEO_META);
    if let Some(stream) = stream {
        stream.set_on(&mut config);
    }
    pool.set_config(config).ok().map(|()| pool)
}

struct Carrier {
    /// Upstream's pool of RGBA pictures.
    pool: gst::BufferPool,
    library: &'static GstCuda,
    spec: FrameSpec,
    pitch: usize,
    bytes: usize,
}

impl Carrier {
    fn new(context: &CudaContext, stream: Option<&CudaStream>, spec: &FrameSpec) -> Option<Self> {
        let extents = spec.shape.extents();
        let (row_bytes, rows) = match spec.shape {
            Shape::Picture(_) => (
                extents.iter().map(|extent| extent.row_bytes).max()?,
                extents.iter().map(|extent| extent.rows).sum(),
            ),
            Shape::Tensor(_) => {
                let row_bytes = PITCH_ALIGNMENT.max(1 << spec.bytes().trailing_zeros().min(16));
                (row_bytes, spec.bytes().div_ceil(row_bytes))
            }
        };
        let caps = gst_video::VideoCapsBuilder::new()
            .format(gst_video::VideoFormat::Rgba)
            .width(row_bytes.div_ceil(4) as i32)
            .height(rows as i32)
            .framerate(0.into());
        let pool = configure(context.new_pool(), &caps.build(), stream, &Offer::default())?;
        let pitch = buffer_size(&pool) as usize / rows;
        let bytes = match spec.shape {
            Shape::Picture(_) => pitch * rows,
            Shape::Tensor(_) => (pitch == row_bytes).then_some(spec.bytes())?,
        };
        Some(Self { pool, library: context.library, spec: spec.clone(), pitch, bytes })
    }

    fn allocate(&self) -> Result<gst::Buffer, gst::FlowError> {
        let mut carrier = self.pool.acquire_buffer(None)?;
        let memory = carrier.memory(0).ok_or(gst::FlowError::Error)?;
        carrier.make_mut().remove_all_memory();

        let mut buffer = gst::Buffer::new();
        let frame = buffer.make_mut();
        frame.append_memory(memory);
        self.library.memory_of(frame).ok_or(gst::FlowError::Error)?.allow_slices();
        if frame.maxsize() != self.bytes {
            // Upstream sizes its host copy by the memory at the first download, yet always
            // downloads all of the allocation. So that first one must precede the trimming.
            frame.set_size(frame.maxsize());
            drop(frame.peek_memory(0).map_readable().map_err(|_| gst::FlowError::Error)?);
            frame.set_size(self.bytes);
        }
        if let Some(info) = &self.spec.info {
            let extents = self.spec.shape.extents();
            let offset =
                |plane| extents[..plane].iter().map(|extent| extent.rows * self.pitch).sum();
            let offsets: PerPlane<usize> = (0..extents.len()).map(offset).collect();
            let strides = &[self.pitch as i32; 3][..extents.len()];
            let flags = gst_video::VideoFrameFlags::empty();
            gst_video::VideoMeta::add_full(
                frame,
                flags,
                info.format(),
                info.width(),
                info.height(),
                &offsets,
                strides,
            )
            .map_err(|_| gst::FlowError::Error)?;
        }
        Ok(buffer)
    }
}

enum Source {
    System { bytes: usize },
    Carrier(Carrier),
}

glib::wrapper! {
    pub struct FramePool(ObjectSubclass<imp::FramePool>) @extends gst::BufferPool, gst::Object;
}

impl FramePool {
    fn with(source: Source) -> gst::BufferPool {
        let pool: Self = glib::Object::new();
        pool.imp().source.get_or_init(|| source);
        pool.upcast()
    }
}

mod imp {
    use std::sync::OnceLock;

    use super::*;

    #[derive(Default)]
    pub struct FramePool {
        pub(super) source: OnceLock<Source>,
    }

    #[glib::object_subclass]
    impl ObjectSubclass for FramePool {
        const NAME: &'static str = "GstCudaVisionFramePool";
        type Type = super::FramePool;
        type ParentType = gst::BufferPool;
    }

    impl ObjectImpl for FramePool {}
    impl GstObjectImpl for FramePool {}

    impl FramePool {
        fn set_carrier_active(&self, active: bool) -> bool {
            match self.source.get() {
                Some(Source::Carrier(carrier)) => carrier.pool.set_active(active).is_ok(),
                _ => true,
            }
        }
    }

    impl BufferPoolImpl for FramePool {
        fn options() -> &'static [&'static str] {
            &["GstBufferPoolOptionVideoMeta"]
        }

        fn set_config(&self, config: &mut gst::BufferPoolConfigRef) -> bool {
            let (Some(source), Some((caps, _, min, max))) = (self.source.get(), config.params())
            else {
                return false;
            };
            let (Source::System { bytes } | Source::Carrier(Carrier { bytes, .. })) = source;
            config.set_params(caps.as_ref(), *bytes as u32, min, max);
            self.parent_set_config(config)
        }

        fn start(&self) -> bool {
            self.set_carrier_active(true) && self.parent_start()
        }

        fn stop(&self) -> bool {
            self.parent_stop() && self.set_carrier_active(false)
        }

        fn alloc_buffer(
            &self,
            params: Option<&gst::BufferPoolAcquireParams>,
        ) -> Result<gst::Buffer, gst::FlowError> {
            if let Some(Source::Carrier(carrier)) = self.source.get() {
                return carrier.allocate();
            }
            let mut buffer = self.parent_alloc_buffer(params)?;
            buffer.make_mut().map_writable().map_err(|_| gst::FlowError::Error)?.fill(0);
            Ok(buffer)
        }
    }
}

//! Pools of output buffers.
//!
//! Upstream's CUDA pool allocates only some video formats: no grey, no NV16 and no tensors. Those
//! ride in its memory all the same, allocated as an RGBA picture of as many bytes.

use std::sync::Arc;

use cudavision_core::gpu::Context;
use cudavision_core::image::{Array, Format, PerPlane, Shape};
use gst::prelude::*;
use gst::subclass::prelude::*;

use crate::cuda::gstcuda::{CudaContext, CudaStream};
use crate::cuda::pinned;
use crate::cuda::planes::FrameSpec;
use crate::error::Error;

/// The driver pads rows to a multiple of this, so carrier rows of such a length are dense.
const PITCH_ALIGNMENT: usize = 512;

/// What downstream answered to the allocation query.
#[derive(Clone, Default)]
pub struct Offer {
    pub pool: Option<gst::BufferPool>,
    pub min_buffers: u32,
    pub max_buffers: u32,
    pub reads_video_meta: bool,
}

impl Offer {
    pub fn of(query: &gst::query::Allocation) -> Self {
        let (pool, _, min_buffers, max_buffers) =
            query.allocation_pools().next().unwrap_or_default();
        let reads_video_meta = query.find_allocation_meta::<gst_video::VideoMeta>().is_some();
        Self { pool, min_buffers, max_buffers, reads_video_meta }
    }
}

/// A pool that is deactivated when dropped.
pub struct ActivePool {
    pool: gst::BufferPool,
    exhausted: fn(String) -> Error,
    /// What a buffer holds, for that error.
    contents: String,
}

impl ActivePool {
    /// Buffers with GStreamer's default strides, and zeros in their padding.
    pub fn system(caps: &gst::Caps, spec: &FrameSpec) -> Result<Self, Error> {
        Self::on_host(caps, spec, None)
    }

    /// The same for a GPU to write to. They are pinned, while there is room for that.
    pub fn pinned(caps: &gst::Caps, spec: &FrameSpec, gpu: &Arc<Context>) -> Result<Self, Error> {
        Self::on_host(caps, spec, Some(gpu.clone()))
    }

    fn on_host(
        caps: &gst::Caps,
        spec: &FrameSpec,
        pinned_for: Option<Arc<Context>>,
    ) -> Result<Self, Error> {
        let pool = FramePool::with(vec![Source::System { bytes: spec.bytes(), pinned_for }]);
        let pool = configure(pool, caps, None, &Offer::default());
        Self::activate(pool, Error::HostMemory, spec.shape.to_string())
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
        Self::activate(pool, Error::DeviceMemory, spec.shape.to_string())
    }

    /// Buffers with a memory for each array: on the device if there is one.
    pub fn arrays(
        device: Option<(&CudaContext, Option<&CudaStream>)>,
        arrays: &[Array],
    ) -> Result<Self, Error> {
        let source = |array: &Array| match device {
            Some((context, stream)) => {
                Carrier::dense(context, stream, array.bytes()).map(Source::Carrier)
            }
            None => Some(Source::System { bytes: array.bytes(), pinned_for: None }),
        };
        let pool = arrays.iter().map(source).collect::<Option<_>>().map(FramePool::with);
        let caps = gst::Caps::new_empty_simple(crate::caps::TENSORS);
        let pool = pool.and_then(|pool| configure(pool, &caps, None, &Offer::default()));
        let exhausted = if device.is_some() { Error::DeviceMemory } else { Error::HostMemory };
        Self::activate(pool, exhausted, Array::listed(arrays))
    }

    fn activate(
        pool: Option<gst::BufferPool>,
        exhausted: fn(String) -> Error,
        contents: String,
    ) -> Result<Self, Error> {
        let pool = pool
            .filter(|pool| pool.set_active(true).is_ok())
            .ok_or_else(|| exhausted(contents.clone()))?;
        Ok(Self { pool, exhausted, contents })
    }

    pub fn acquire(&self) -> Result<gst::Buffer, Error> {
        self.pool.acquire_buffer(None).map_err(|flow| match flow {
            gst::FlowError::Flushing => Error::Flow(flow),
            _ => (self.exhausted)(self.contents.clone()),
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
        let carrier = match spec.shape {
            Shape::Picture(_) => Carrier::for_picture(context, stream, spec),
            _ => Carrier::dense(context, stream, spec.bytes()),
        };
        FramePool::with(vec![Source::Carrier(carrier?)])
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
        // At odd heights 1.22 starts the last plane in the middle of a row, where it neither uploads
        // nor downloads.
        Format::I420 | Format::Yv12 | Format::I420Deep if gst::version() < (1, 24, 0, 0) => {
            picture.size.height.is_multiple_of(2)
        }
        // So do 1.24.0 to 1.24.3, at even heights (upstream's commit e813ea8367).
        Format::I420 | Format::Yv12 | Format::I420Deep => gst::version() >= (1, 24, 4, 0),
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
    /// `None` for a tensor.
    picture: Option<Box<FrameSpec>>,
    pitch: usize,
    bytes: usize,
}

impl Carrier {
    fn for_picture(
        context: &CudaContext,
        stream: Option<&CudaStream>,
        spec: &FrameSpec,
    ) -> Option<Self> {
        let extents = spec.shape.extents();
        let row_bytes = extents.iter().map(|extent| extent.row_bytes).max()?;
        let rows = extents.iter().map(|extent| extent.rows).sum();
        Some(Self {
            picture: Some(spec.clone().into()),
            ..Self::new(context, stream, row_bytes, rows)?
        })
    }

    fn dense(context: &CudaContext, stream: Option<&CudaStream>, bytes: usize) -> Option<Self> {
        let row_bytes = PITCH_ALIGNMENT.max(1 << bytes.trailing_zeros().min(16));
        let carrier = Self::new(context, stream, row_bytes, bytes.div_ceil(row_bytes))?;
        (carrier.pitch == row_bytes).then_some(Self { bytes, ..carrier })
    }

    fn new(
        context: &CudaContext,
        stream: Option<&CudaStream>,
        row_bytes: usize,
        rows: usize,
    ) -> Option<Self> {
        let caps = gst_video::VideoCapsBuilder::new()
            .format(gst_video::VideoFormat::Rgba)
            .width(row_bytes.div_ceil(4) as i32)
            .height(rows as i32)
            .framerate(0.into());
        let pool = configure(context.new_pool(), &caps.build(), stream, &Offer::default())?;
        let pitch = buffer_size(&pool) as usize / rows;
        Some(Self { pool, picture: None, pitch, bytes: pitch * rows })
    }

    fn allocate(&self) -> Result<gst::Buffer, gst::FlowError> {
        let mut carrier = self.pool.acquire_buffer(None)?;
        let memory = carrier.memory(0).ok_or(gst::FlowError::Error)?;
        carrier.make_mut().remove_all_memory();

        let mut buffer = gst::Buffer::new();
        let frame = buffer.make_mut();
        frame.append_memory(memory);
        if frame.maxsize() != self.bytes {
            // Upstream sizes its host copy by the memory at the first download, yet always
            // downloads all of the allocation. So that first one must precede the trimming.
            frame.set_size(frame.maxsize());
            drop(frame.peek_memory(0).map_readable().map_err(|_| gst::FlowError::Error)?);
            frame.set_size(self.bytes);
        }
        if let Some(FrameSpec { shape, info: Some(info) }) = self.picture.as_deref() {
            let extents = shape.extents();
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

/// Where one memory of each buffer comes from.
enum Source {
    System { bytes: usize, pinned_for: Option<Arc<Context>> },
    Carrier(Carrier),
}

impl Source {
    fn bytes(&self) -> usize {
        let (Self::System { bytes, .. } | Self::Carrier(Carrier { bytes, .. })) = self;
        *bytes
    }

    fn allocate(&self) -> Result<gst::Buffer, gst::FlowError> {
        if let Self::Carrier(carrier) = self {
            return carrier.allocate();
        }
        if let Self::System { bytes, pinned_for: Some(gpu) } = self
            && let Some(memory) = pinned::allocate(gpu, *bytes)
        {
            return Ok(gst::Buffer::from_iter([memory]));
        }
        // GStreamer's own allocator would abort if the host has no room.
        let bytes = bytemuck::try_zeroed_vec::<u8>(self.bytes());
        bytes.map(gst::Buffer::from_mut_slice).map_err(|()| gst::FlowError::Error)
    }
}

glib::wrapper! {
    pub struct FramePool(ObjectSubclass<imp::FramePool>) @extends gst::BufferPool, gst::Object;
}

impl FramePool {
    fn with(sources: Vec<Source>) -> gst::BufferPool {
        let pool: Self = glib::Object::new();
        pool.imp().sources.get_or_init(|| sources);
        pool.upcast()
    }
}

mod imp {
    use std::sync::OnceLock;

    use super::*;

    #[derive(Default)]
    pub struct FramePool {
        pub(super) sources: OnceLock<Vec<Source>>,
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
        fn sources(&self) -> &[Source] {
            self.sources.get().map_or(&[], Vec::as_slice)
        }

        fn set_carrier_active(&self, active: bool) -> bool {
            self.sources().iter().all(|source| match source {
                Source::Carrier(carrier) => carrier.pool.set_active(active).is_ok(),
                Source::System { .. } => true,
            })
        }
    }

    impl BufferPoolImpl for FramePool {
        fn options() -> &'static [&'static str] {
            &["GstBufferPoolOptionVideoMeta"]
        }

        fn set_config(&self, config: &mut gst::BufferPoolConfigRef) -> bool {
            let Some((caps, _, min, max)) = config.params() else { return false };
            let bytes: usize = self.sources().iter().map(Source::bytes).sum();
            config.set_params(caps.as_ref(), bytes as u32, min, max);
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
            _: Option<&gst::BufferPoolAcquireParams>,
        ) -> Result<gst::Buffer, gst::FlowError> {
            let mut parts = self.sources().iter().map(Source::allocate);
            let mut buffer = parts.next().ok_or(gst::FlowError::Error)??;
            for part in parts {
                buffer.append(part?);
            }
            Ok(buffer)
        }
    }
}

//! Finds a buffer's planes. Nothing that a buffer or its metas claim is used unchecked.

use cudavision_core::gpu::{DevicePlane, DeviceSpan};
use cudavision_core::image::{
    LayoutError, PerPlane, Picture, Plane, PlaneLayout, Rect, Shape, Size,
};
use gst_video::{VideoCropMeta, VideoInfo, VideoMeta};

use crate::cuda::gstcuda::{CudaMemory, GstCuda, MEMORY_TYPE};
use crate::cuda::tensors::Stored;
use crate::error::{Error, unmappable};

/// A frame to be read, and where its planes lie.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub buffer: &'a gst::Buffer,
    pub layouts: &'a [PlaneLayout],
}

/// The shape of one pad's buffers, and their layout when they carry no video meta.
#[derive(Clone)]
pub struct FrameSpec {
    pub shape: Shape,
    /// `None` for a tensor.
    pub info: Option<VideoInfo>,
}

impl FrameSpec {
    pub fn from_caps(caps: &gst::CapsRef) -> Option<Self> {
        let shape = crate::caps::shape_of(caps.structure(0)?)?;
        let info = match shape {
            Shape::Picture(_) => Some(VideoInfo::from_caps(caps).ok()?),
            _ => None,
        };
        Some(Self { shape, info })
    }

    /// The size of a buffer with no video meta.
    pub fn bytes(&self) -> usize {
        match self.shape {
            Shape::Tensor(tensor) => tensor.slot_bytes() * tensor.batch as usize,
            Shape::Labels(size) => 4 * size.width as usize * size.height as usize,
            Shape::Picture(_) => self.info.as_ref().map_or(0, VideoInfo::size),
        }
    }

    /// Whether an element that reads no video meta would find the planes of a frame on the host.
    pub fn has_default_layout(&self, frame: &gst::BufferRef) -> bool {
        frame.meta::<VideoMeta>().zip(self.info.as_ref()).is_none_or(|(meta, info)| {
            (info.offset(), info.stride()) == (meta.offset(), meta.stride())
        })
    }

    /// Where the planes of `buffer` lie; each is within the buffer.
    pub fn layouts(&self, buffer: &gst::BufferRef) -> Result<PerPlane<PlaneLayout>, Error> {
        if let Shape::Tensor(tensor) = self.shape
            && let Some(stack) = tensor.as_stack()
        {
            Stored::find(buffer, &[tensor.as_array()], 0)?;
            return Ok([stack].into_iter().collect());
        }
        let (Shape::Picture(picture), Some(info)) = (self.shape, &self.info) else {
            return Ok(PlaneLayout::stacked(&self.shape.extents(), 1).0);
        };
        let read = |source: &str, format, size, offsets: &[usize], strides: &[i32]| {
            if format != info.format() || offsets.len() != info.offset().len() {
                return Err(format!("{source} has {} plane(s) of {format}", offsets.len()));
            }
            let window = window(buffer, picture);
            if !window.lies_within(size) {
                return Err(format!("{source} is {size}, too small for {window}"));
            }
            if !window.x.is_multiple_of(picture.format.subsampling(0).0) {
                return Err(format!("its crop meta splits a pair of pixels: {window}"));
            }
            let planes = (0..offsets.len()).map(|plane| {
                plane_layout(picture, window, plane, offsets[plane], strides[plane], buffer.size())
                    .map_err(|error| format!("by {source}, plane {plane} is impossible: {error}"))
            });
            planes.collect::<Result<PerPlane<_>, _>>()
        };
        let from_info = |source, info: &VideoInfo| {
            read(
                source,
                info.format(),
                Size::new(info.width(), info.height()),
                info.offset(),
                info.stride(),
            )
        };
        let layouts = if let Some(meta) = buffer.meta::<VideoMeta>() {
            let size = Size::new(meta.width(), meta.height());
            read("its video meta", meta.format(), size, meta.offset(), meta.stride())
        } else if let Some(memory) = cuda_memory(buffer) {
            from_info("its CUDA memory", &memory.video_info())
        } else {
            from_info("the default layout", info)
        };
        layouts.map_err(|reason| Error::Buffer(format!("the caps say {picture}, but {reason}")))
    }
}

pub fn cuda_memory(buffer: &gst::BufferRef) -> Option<CudaMemory<'_>> {
    as_cuda((buffer.n_memory() == 1).then(|| buffer.peek_memory(0))?)
}

pub fn as_cuda(memory: &gst::MemoryRef) -> Option<CudaMemory<'_>> {
    // Asks the allocator's name first, so that the CPU backend need not load the library.
    memory.is_type(MEMORY_TYPE).then(GstCuda::get)?.ok()?.as_cuda(memory)
}

fn crop_of(buffer: &gst::BufferRef) -> Option<Rect> {
    let (x, y, width, height) = buffer.meta::<VideoCropMeta>()?.rect();
    Some(Rect::new(x, y, width, height))
}

/// The part of the stored frame that the caps describe. A crop meta of their size says where.
fn window(buffer: &gst::BufferRef, picture: Picture) -> Rect {
    crop_of(buffer).filter(|crop| crop.size() == picture.size).unwrap_or(Rect::whole(picture.size))
}

/// A crop meta of any other size selects a part of the picture that the caps describe.
pub fn visible_part(buffer: &gst::BufferRef, picture: Picture) -> Option<Rect> {
    crop_of(buffer).filter(|crop| crop.size() != picture.size)
}

fn plane_layout(
    picture: Picture,
    window: Rect,
    plane: usize,
    offset: usize,
    stride: i32,
    available: usize,
) -> Result<PlaneLayout, LayoutError> {
    let extent = picture.extents()[plane];
    let negative = |_| LayoutError::Stride { stride: stride.into(), row_bytes: extent.row_bytes };
    let stride = usize::try_from(stride).map_err(negative)?;
    let (across, down) = picture.format.subsampling(plane);
    let skipped_bytes = (window.x / across) as usize * picture.format.pixel_bytes()[plane];
    let skipped_rows = (window.y / down) as usize;
    let offset =
        offset.saturating_add(skipped_rows.saturating_mul(stride)).saturating_add(skipped_bytes);
    let layout = PlaneLayout { offset, stride, extent };
    layout.span_within(available).map(|_| layout)
}

impl From<LayoutError> for Error {
    fn from(error: LayoutError) -> Self {
        Self::Buffer(format!("a plane does not fit its memory: {error}"))
    }
}

/// A frame's planes on the host. Each is mapped by itself, since mapping a buffer with a memory
/// for each plane as a whole would copy it.
#[derive(Default)]
pub struct HostFrame<'a>(PerPlane<(gst::BufferMap<'a, gst::buffer::Readable>, PlaneLayout)>);

impl<'a> HostFrame<'a> {
    pub fn map(buffer: &'a gst::BufferRef, layouts: &[PlaneLayout]) -> Result<Self, Error> {
        let map = |&layout: &PlaneLayout| {
            let (memories, offset) =
                buffer.find_memory(layout.span_within(buffer.size())?).ok_or_else(unmappable)?;
            let map = buffer.map_range_readable(memories).map_err(|_| unmappable())?;
            Ok((map, PlaneLayout { offset, ..layout }))
        };
        layouts.iter().map(map).collect::<Result<_, _>>().map(Self)
    }

    pub fn planes(&self) -> impl Iterator<Item = Result<Plane<'_>, LayoutError>> {
        self.0.iter().map(|(map, layout)| Plane::new(map, *layout))
    }
}

pub fn with_host_planes<T>(
    buffer: &gst::BufferRef,
    layouts: &[PlaneLayout],
    read: impl FnOnce(&[Plane<'_>]) -> Result<T, Error>,
) -> Result<T, Error> {
    read(&HostFrame::map(buffer, layouts)?.planes().collect::<Result<PerPlane<_>, _>>()?)
}

pub fn suits_kernels(span: DeviceSpan, layouts: &[PlaneLayout]) -> bool {
    layouts.iter().all(|&layout| span.suits_kernels(layout))
}

pub fn device_planes(
    span: DeviceSpan,
    layouts: &[PlaneLayout],
) -> Result<PerPlane<DevicePlane>, Error> {
    Ok(layouts.iter().map(|&layout| span.plane(layout)).collect::<Result<_, _>>()?)
}

//! A buffer's contents as strided arrays.

use cudavision_core::image::{Format, Picture, PlaneLayout, Shape};

use crate::caps::{TENSORS, VIDEO, arrays};
use crate::cuda::planes::FrameSpec;
use crate::cuda::tensors::Stored;
use crate::error::{Error, unmappable};

/// A Rust type that a tensor can be read as.
pub trait Element: bytemuck::Pod {
    const TYPE: DataType;
}

macro_rules! data_types {
    ($($variant:ident $name:literal $element:ty,)*) => {
        /// The type of a tensor's elements. `cudavision.h` has them in this order.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum DataType {
            $($variant,)*
        }

        impl DataType {
            /// The type's name in the caps and in NumPy.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// The size of one element.
            pub const fn bytes(self) -> usize {
                match self { $(Self::$variant => size_of::<$element>(),)* }
            }

            /// The inverse of [`Self::name`].
            pub fn named(name: &str) -> Option<Self> {
                [$(Self::$variant),*].into_iter().find(|known| known.name() == name)
            }
        }

        $(impl Element for $element {
            const TYPE: DataType = DataType::$variant;
        })*
    };
}

data_types! {
    Uint8 "uint8" u8,
    Uint16 "uint16" u16,
    Uint32 "uint32" u32,
    Uint64 "uint64" u64,
    Int8 "int8" i8,
    Int16 "int16" i16,
    Int32 "int32" i32,
    Int64 "int64" i64,
    Float16 "float16" half::f16,
    Float32 "float32" f32,
    Float64 "float64" f64,
}

/// The layout of a tensor, or of a plane of video.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tensor {
    /// The name of the model's output, or empty for anything else.
    pub name: String,
    pub data_type: DataType,
    /// Outermost first. A plane is rows, columns and, if it has several, channels. RGBP and BGRP
    /// are one tensor of channels, rows and columns.
    pub shape: Vec<usize>,
    /// The stride of each axis, in bytes.
    pub strides: Vec<usize>,
}

impl Tensor {
    fn dense(name: String, data_type: DataType, shape: Vec<usize>) -> Self {
        let stride = |axis: usize| shape[axis + 1..].iter().product::<usize>() * data_type.bytes();
        Self { name, data_type, strides: (0..shape.len()).map(stride).collect(), shape }
    }

    fn of_plane(format: Format, plane: usize, layout: PlaneLayout) -> Self {
        let is_deep = format.deep_shift().is_some() || format == Format::Gray16;
        let data_type = if is_deep { DataType::Uint16 } else { DataType::Uint8 };
        // OpenCV treats packed 4:2:2 as two channels.
        let is_in_pairs = matches!(format, Format::Yuy2 | Format::Uyvy);
        let pixel_bytes = if is_in_pairs { 2 } else { format.pixel_bytes()[plane] };
        let mut shape = vec![layout.extent.rows, layout.extent.row_bytes / pixel_bytes];
        shape.extend(Some(pixel_bytes / data_type.bytes()).filter(|&channels| channels > 1));
        let mut tensor = Self::dense(String::new(), data_type, shape);
        tensor.strides[0] = layout.stride;
        tensor
    }

    /// The number of bytes from the first element to the end of the last.
    pub(super) fn bytes(&self) -> usize {
        let reach = self
            .shape
            .iter()
            .zip(&self.strides)
            .map(|(side, stride)| side.checked_sub(1).map(|last| last * stride));
        reach.sum::<Option<usize>>().map_or(0, |reach| reach + self.data_type.bytes())
    }
}

/// A tensor that was checked to lie in `memory`, from `offset` on.
pub struct Placed {
    pub tensor: Tensor,
    pub memory: gst::Memory,
    pub offset: usize,
}

fn of_video(
    buffer: &gst::BufferRef,
    spec: &FrameSpec,
    picture: Picture,
) -> Result<Vec<Placed>, Error> {
    let (format, layouts) = (picture.format, spec.layouts(buffer)?);
    let place = |tensor: Tensor, start: usize| {
        let found = buffer.find_memory(start..start + tensor.bytes());
        let (memories, offset) = found.ok_or_else(unmappable)?;
        Ok(Placed { tensor, memory: buffer.memory_range(memories).ok_or_else(unmappable)?, offset })
    };
    if let (Format::Rgbp | Format::Bgrp, [first, second, third]) = (format, &layouts[..])
        && let Some(step) = second.offset.checked_sub(first.offset)
        && third.offset == second.offset + step
        && [second.stride, third.stride] == [first.stride; 2]
    {
        let mut tensor = Tensor::of_plane(format, 0, *first);
        tensor.shape.insert(0, 3);
        tensor.strides.insert(0, step);
        return Ok(vec![place(tensor, first.offset)?]);
    }
    let planes = layouts.iter().enumerate();
    planes.map(|(plane, &it)| place(Tensor::of_plane(format, plane, it), it.offset)).collect()
}

/// Locates the tensors in `buffer`. Anything but video and tensors is one row of bytes.
pub fn find(buffer: &gst::BufferRef, caps: &gst::CapsRef) -> Result<Vec<Placed>, Error> {
    let unreadable = || Error::Buffer(format!("its caps are none that cudavision gives: {caps}"));
    let fields = caps.structure(0).ok_or_else(unreadable)?;
    if fields.name() == VIDEO {
        let spec = FrameSpec::from_caps(caps).ok_or_else(unreadable)?;
        let Shape::Picture(picture) = spec.shape else { unreachable!("the caps are of video") };
        return of_video(buffer, &spec, picture);
    }
    if fields.name() != TENSORS {
        let tensor = Tensor::dense(String::new(), DataType::Uint8, vec![buffer.size()]);
        let memory = buffer.all_memory().unwrap_or_else(|| gst::Memory::with_size(0));
        return Ok(vec![Placed { tensor, memory, offset: 0 }]);
    }
    let arrays = arrays::read(fields).ok_or_else(unreadable)?;
    let place = |(index, array): (usize, &cudavision_core::image::Array)| {
        let memory = Stored::find(buffer, &arrays, index)?.memory.to_owned();
        let data_type = DataType::named(array.scalar.name).ok_or_else(unreadable)?;
        let tensor = Tensor::dense(array.name.clone(), data_type, array.sides.clone());
        Ok(Placed { tensor, memory, offset: 0 })
    };
    arrays.iter().enumerate().map(place).collect()
}

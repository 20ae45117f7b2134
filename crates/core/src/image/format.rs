//! Pixel formats and tensor types, described by where their samples lie.

use std::fmt;

use super::{Array, Extent, PerPlane, PlaneLayout, Scalar, Size};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Nv12,
    Nv21,
    Nv16,
    I420,
    Yv12,
    Y42b,
    Y444,
    Yuy2,
    Uyvy,
    P010,
    I420Deep,
    Rgb,
    Bgr,
    Rgba,
    Bgra,
    Rgbx,
    Bgrx,
    Rgbp,
    Bgrp,
    Gray8,
    Gray16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Yuv,
    Rgb,
    Gray,
}

/// Where one colour component lies: sample `x` of a row is byte `offset + x * step`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Component {
    pub plane: usize,
    pub offset: usize,
    pub step: usize,
}

impl Format {
    /// The YUV formats that have a separate plane of 8-bit luma.
    pub const PLANAR_YUV: [Self; 7] =
        [Self::Nv12, Self::Nv21, Self::I420, Self::Yv12, Self::Nv16, Self::Y42b, Self::Y444];
    pub const RGB: [Self; 8] = [
        Self::Rgb,
        Self::Bgr,
        Self::Rgba,
        Self::Bgra,
        Self::Rgbx,
        Self::Bgrx,
        Self::Rgbp,
        Self::Bgrp,
    ];

    pub fn all() -> impl Iterator<Item = Self> {
        let yuv = Self::PLANAR_YUV.into_iter().chain([
            Self::Yuy2,
            Self::Uyvy,
            Self::P010,
            Self::I420Deep,
        ]);
        yuv.chain(Self::RGB).chain([Self::Gray8, Self::Gray16])
    }

    /// The name in GStreamer's caps.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Nv12 => "NV12",
            Self::Nv21 => "NV21",
            Self::Nv16 => "NV16",
            Self::I420 => "I420",
            Self::Yv12 => "YV12",
            Self::Y42b => "Y42B",
            Self::Y444 => "Y444",
            Self::Yuy2 => "YUY2",
            Self::Uyvy => "UYVY",
            Self::P010 => "P010_10LE",
            Self::I420Deep => "I420_10LE",
            Self::Rgb => "RGB",
            Self::Bgr => "BGR",
            Self::Rgba => "RGBA",
            Self::Bgra => "BGRA",
            Self::Rgbx => "RGBx",
            Self::Bgrx => "BGRx",
            Self::Rgbp => "RGBP",
            Self::Bgrp => "BGRP",
            Self::Gray8 => "GRAY8",
            Self::Gray16 => "GRAY16_LE",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::all().find(|format| format.name() == name)
    }

    pub fn family(self) -> Family {
        match self {
            Self::Gray8 | Self::Gray16 => Family::Gray,
            _ if Self::RGB.contains(&self) => Family::Rgb,
            _ => Family::Yuv,
        }
    }

    /// The bytes that one sample position takes in each plane.
    pub const fn pixel_bytes(self) -> &'static [usize] {
        match self {
            Self::Nv12 | Self::Nv21 | Self::Nv16 => &[1, 2],
            Self::I420 | Self::Yv12 | Self::Y42b | Self::Y444 | Self::Rgbp | Self::Bgrp => {
                &[1, 1, 1]
            }
            Self::Rgb | Self::Bgr => &[3],
            Self::Rgba | Self::Bgra | Self::Rgbx | Self::Bgrx | Self::Yuy2 | Self::Uyvy => &[4],
            Self::P010 => &[2, 4],
            Self::I420Deep => &[2, 2, 2],
            Self::Gray8 => &[1],
            Self::Gray16 => &[2],
        }
    }

    /// The right shifts from a pixel's x and y to those of its chroma sample.
    pub const fn chroma_shift(self) -> [u32; 2] {
        match self {
            Self::Nv12 | Self::Nv21 | Self::I420 | Self::Yv12 | Self::P010 | Self::I420Deep => {
                [1, 1]
            }
            Self::Nv16 | Self::Y42b | Self::Yuy2 | Self::Uyvy => [1, 0],
            _ => [0, 0],
        }
    }

    /// How many pixels, across and down, share one sample position of `plane`.
    pub const fn subsampling(self, plane: usize) -> (u32, u32) {
        let [across, down] = self.chroma_shift();
        if plane > 0 || self.pixel_bytes().len() == 1 { (1 << across, 1 << down) } else { (1, 1) }
    }

    /// The left shift of a 10-bit sample within its 16-bit word, or `None` for other formats.
    pub const fn deep_shift(self) -> Option<u32> {
        match self {
            Self::P010 => Some(6),
            Self::I420Deep => Some(0),
            _ => None,
        }
    }

    pub const fn has_alpha(self) -> bool {
        matches!(self, Self::Rgba | Self::Bgra)
    }

    /// Whether V is stored before U, or blue before red.
    pub const fn is_reversed(self) -> bool {
        matches!(self, Self::Nv21 | Self::Yv12 | Self::Bgr | Self::Bgra | Self::Bgrx | Self::Bgrp)
    }

    /// The three colour components in storage order, luma first. For grey, all three are the
    /// sample's most significant byte.
    pub fn components(self) -> [Component; 3] {
        let at = |plane, offset, step| Component { plane, offset, step };
        match (self, self.pixel_bytes()) {
            (Self::Yuy2, _) => [at(0, 0, 2), at(0, 1, 4), at(0, 3, 4)],
            (Self::Uyvy, _) => [at(0, 1, 2), at(0, 0, 4), at(0, 2, 4)],
            (Self::Gray8 | Self::Gray16, &[step]) => [at(0, step - 1, step); 3],
            (_, &[step]) => [0, 1, 2].map(|offset| at(0, offset, step)),
            (_, &[sample, pair]) => [at(0, 0, sample), at(1, 0, pair), at(1, sample, pair)],
            (_, steps) => [0, 1, 2].map(|plane| at(plane, 0, steps[plane])),
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Picture {
    pub format: Format,
    pub size: Size,
}

impl Picture {
    pub fn extents(self) -> PerPlane<Extent> {
        let planes = self.format.pixel_bytes().iter().enumerate();
        planes
            .map(|(plane, pixel_bytes)| {
                let (across, down) = self.format.subsampling(plane);
                Extent {
                    row_bytes: self.size.width.div_ceil(across) as usize * pixel_bytes,
                    rows: self.size.height.div_ceil(down) as usize,
                }
            })
            .collect()
    }
}

impl fmt::Display for Picture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.size, self.format)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ElementType {
    Float32,
    Float16,
    Uint8,
}

impl ElementType {
    pub const ALL: [Self; 3] = [Self::Float32, Self::Float16, Self::Uint8];

    /// The name in NNStreamer's caps.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Float32 => "float32",
            Self::Float16 => "float16",
            Self::Uint8 => "uint8",
        }
    }

    pub const fn bytes(self) -> usize {
        match self {
            Self::Float32 => 4,
            Self::Float16 => 2,
            Self::Uint8 => 1,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TensorLayout {
    Nchw,
    Nhwc,
}

impl TensorLayout {
    pub const ALL: [Self; 2] = [Self::Nchw, Self::Nhwc];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Nchw => "nchw",
            Self::Nhwc => "nhwc",
        }
    }

    /// Reorders per-axis values from NCHW into this layout's order.
    pub fn ordered<T>(self, [batch, channels, height, width]: [T; 4]) -> [T; 4] {
        match self {
            Self::Nchw => [batch, channels, height, width],
            Self::Nhwc => [batch, height, width, channels],
        }
    }
}

/// The most pictures in a tensor.
pub const MAX_BATCH: u32 = 1024;

/// A batch of pictures as one dense tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tensor {
    pub element: ElementType,
    pub layout: TensorLayout,
    pub size: Size,
    /// 3, or 1 for grey.
    pub channels: u32,
    pub batch: u32,
}

impl Tensor {
    pub const fn slot_bytes(self) -> usize {
        let pixels = self.size.width as usize * self.size.height as usize;
        pixels * self.channels as usize * self.element.bytes()
    }

    pub fn as_array(self) -> Array {
        let sides =
            self.layout.ordered([self.batch, self.channels, self.size.height, self.size.width]);
        let scalar = Scalar { name: self.element.name(), bytes: self.element.bytes() };
        Array { name: String::new(), scalar, sides: sides.map(|side| side as usize).into() }
    }

    /// The layout of the planes of the picture in `slot`.
    pub fn slot_layouts(self, slot: usize) -> PerPlane<PlaneLayout> {
        let (mut layouts, bytes) = PlaneLayout::stacked(&Shape::Tensor(self).extents(), 1);
        layouts.iter_mut().for_each(|layout| layout.offset += slot * bytes);
        layouts
    }

    /// A tensor of grey bytes as one plane, with each slot below the one before.
    pub fn as_stack(self) -> Option<PlaneLayout> {
        let [row_bytes, height] = [self.size.width, self.size.height].map(|side| side as usize);
        let extent = Extent { row_bytes, rows: height * self.batch as usize };
        let is_grey = (self.element, self.channels) == (ElementType::Uint8, 1);
        is_grey.then_some(PlaneLayout { offset: 0, stride: row_bytes, extent })
    }

    /// The picture that has a byte wherever the tensor has an element.
    pub const fn as_picture(self) -> Picture {
        let format = match self.layout {
            _ if self.channels == 1 => Format::Gray8,
            TensorLayout::Nchw => Format::Rgbp,
            TensorLayout::Nhwc => Format::Rgb,
        };
        Picture { format, size: self.size }
    }
}

/// What a buffer holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Picture(Picture),
    Tensor(Tensor),
    /// A dense tensor with an `int32` for each pixel.
    Labels(Size),
}

impl Shape {
    pub const fn size(self) -> Size {
        match self {
            Self::Picture(picture) => picture.size,
            Self::Tensor(tensor) => tensor.size,
            Self::Labels(size) => size,
        }
    }

    /// The extent of each plane. For a tensor, these cover a single slot.
    pub fn extents(self) -> PerPlane<Extent> {
        match self {
            Self::Picture(picture) => picture.extents(),
            Self::Labels(size) => Picture { format: Format::Rgba, size }.extents(),
            Self::Tensor(tensor) => {
                let mut extents = tensor.as_picture().extents();
                for extent in &mut extents {
                    extent.row_bytes *= tensor.element.bytes();
                }
                extents
            }
        }
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Picture(picture) => picture.fmt(f),
            Self::Labels(size) => write!(f, "{size} int32 tensor"),
            Self::Tensor(tensor @ Tensor { batch: 2.., .. }) => {
                write!(f, "{} x {} {} tensor", tensor.batch, tensor.size, tensor.element.name())
            }
            Self::Tensor(tensor) => write!(f, "{} {} tensor", tensor.size, tensor.element.name()),
        }
    }
}

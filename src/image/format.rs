//! Pixel formats and tensor types, described by where their samples lie.

use std::fmt;

use super::{Extent, PerPlane, Size};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Nv12,
    Nv21,
    Nv16,
    I420,
    Yv12,
    Y42b,
    Y444,
    Rgb,
    Bgr,
    Rgba,
    Bgra,
    Rgbx,
    Bgrx,
    Rgbp,
    Bgrp,
    Gray8,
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
    pub const YUV_420: [Self; 4] = [Self::Nv12, Self::Nv21, Self::I420, Self::Yv12];
    pub const YUV_OTHER: [Self; 3] = [Self::Nv16, Self::Y42b, Self::Y444];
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
        let yuv = Self::YUV_420.into_iter().chain(Self::YUV_OTHER);
        yuv.chain(Self::RGB).chain([Self::Gray8])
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
            Self::Rgb => "RGB",
            Self::Bgr => "BGR",
            Self::Rgba => "RGBA",
            Self::Bgra => "BGRA",
            Self::Rgbx => "RGBx",
            Self::Bgrx => "BGRx",
            Self::Rgbp => "RGBP",
            Self::Bgrp => "BGRP",
            Self::Gray8 => "GRAY8",
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        Self::all().find(|format| format.name() == name)
    }

    pub fn family(self) -> Family {
        match self {
            Self::Gray8 => Family::Gray,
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
            Self::Rgba | Self::Bgra | Self::Rgbx | Self::Bgrx => &[4],
            Self::Gray8 => &[1],
        }
    }

    /// How many pixels, across and down, share one sample position of `plane`.
    pub const fn subsampling(self, plane: usize) -> (u32, u32) {
        match self {
            Self::Nv12 | Self::Nv21 | Self::I420 | Self::Yv12 if plane > 0 => (2, 2),
            Self::Nv16 | Self::Y42b if plane > 0 => (2, 1),
            _ => (1, 1),
        }
    }

    /// Whether V is stored before U, or blue before red.
    pub const fn is_reversed(self) -> bool {
        matches!(self, Self::Nv21 | Self::Yv12 | Self::Bgr | Self::Bgra | Self::Bgrx | Self::Bgrp)
    }

    /// The three colour components in the order they are stored. Grey gives its one thrice.
    pub fn components(self) -> [Component; 3] {
        [0, 1, 2].map(|index| match *self.pixel_bytes() {
            [1] => Component { plane: 0, offset: 0, step: 1 },
            [step] => Component { plane: 0, offset: index, step },
            [_, step] if index > 0 => Component { plane: 1, offset: index - 1, step },
            _ => Component { plane: index, offset: 0, step: 1 },
        })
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
}

/// One three-channel picture as a dense tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tensor {
    pub element: ElementType,
    pub layout: TensorLayout,
    pub size: Size,
}

impl Tensor {
    /// The picture that has a byte wherever the tensor has an element.
    pub const fn as_picture(self) -> Picture {
        let format = match self.layout {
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
}

impl Shape {
    pub const fn size(self) -> Size {
        match self {
            Self::Picture(picture) => picture.size,
            Self::Tensor(tensor) => tensor.size,
        }
    }

    pub fn extents(self) -> PerPlane<Extent> {
        match self {
            Self::Picture(picture) => picture.extents(),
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
            Self::Tensor(tensor) => write!(f, "{} {} tensor", tensor.size, tensor.element.name()),
        }
    }
}

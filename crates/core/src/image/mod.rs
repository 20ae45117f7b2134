//! Pictures and tensors as plain data: formats, checked views, geometry and the tables of
//! constants that both backends read.

mod arithmetic;
mod array;
mod color;
mod copy;
pub mod edges;
mod format;
mod geometry;
mod index;
mod layout;
mod luma;
mod mask;
mod outline;
mod plane;
mod resample;
mod source;

pub use arithmetic::{mirrored, nearest};
pub use array::{Array, Scalar};
pub use color::{Colorimetry, Conversion, Matrix, Range};
pub use copy::copy_planes;
pub use format::{
    Component, ElementType, Family, Format, MAX_BATCH, Picture, Shape, Tensor, TensorLayout,
};
pub use geometry::{Affine, MAX_SIDE, Rect, Size};
pub use index::BoxIndex;
pub use layout::{Extent, LayoutError, PerPlane, PlaneLayout};
pub use luma::Luma;
pub use mask::{Bitmap, Mask};
pub use outline::Outline;
pub use plane::{Plane, PlaneMut};
pub use resample::{
    Arithmetic, Filter, Interpolation, LinearTap, Resampling, Scaling, Table, TapCache,
};
pub use source::{Siting, Source};

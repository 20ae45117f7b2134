//! JPEG. A frame is checked and mended here, and then decoded by nvJPEG or by `zune-jpeg`, in
//! either case to its own planes.

mod batcher;
mod check;
mod cpu;
mod gpu;
mod markers;
pub mod nvjpeg;
mod tables;

use std::borrow::Cow;

use arrayvec::ArrayVec;
pub use cpu::luma_into_red;
pub use gpu::{Decoded, Decoder, KeptOpen};
pub use markers::{Cut, SIGNATURE, Splitter};

use super::orient::Orientation;
use crate::image::Picture;

/// Why a frame cannot be decoded.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Damage(String);

/// All that decides which of nvJPEG's ways a frame takes, and which planes it sees.
#[derive(Clone, Default, PartialEq, Eq)]
struct Kind {
    /// With its marker's code.
    frame_header: ArrayVec<u8, 16>,
    height: usize,
    is_one_scan: bool,
}

/// A frame whose segments are all there, and in order.
pub struct Jpeg<'a> {
    bytes: Cow<'a, [u8]>,
    /// GRAY8, I420, Y42B, Y444 or RGBP.
    pub picture: Picture,
    /// What EXIF says must be done to `picture` before it is shown.
    pub orientation: Orientation,
    /// For each plane of `picture`, how many of its samples a stored one covers, across and down.
    stretches: [[usize; 2]; 3],
    kind: Kind,
    /// How many pictures follow in its file, such as a preview or a gain map.
    pub companions: usize,
}

impl Jpeg<'_> {
    fn is_stretched(&self) -> bool {
        self.stretches != [[1, 1]; 3]
    }
}

//! Decodes JPEG. A frame is checked and repaired here, and then decoded by nvJPEG or `zune-jpeg`,
//! in both cases to planes with no colour conversion.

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

/// The properties that decide which nvJPEG path a frame takes, and its plane sizes.
#[derive(Clone, Default, PartialEq, Eq)]
struct Kind {
    /// The frame header's marker code, followed by its body.
    frame_header: ArrayVec<u8, 16>,
    height: usize,
    is_one_scan: bool,
}

/// A frame whose segments are all there, and in order.
pub struct Jpeg<'a> {
    bytes: Cow<'a, [u8]>,
    /// GRAY8, I420, Y42B, Y444 or RGBP.
    pub picture: Picture,
    /// The EXIF orientation, which must be applied to `picture` before it is shown.
    pub orientation: Orientation,
    /// Each plane's horizontal and vertical upsampling factors, from the stored size to
    /// `picture`'s.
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

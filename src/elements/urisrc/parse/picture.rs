//! Decodes BMP, TIFF, GIF and 16-bit PNG, which GStreamer's own plugins lack or get wrong.

use std::io::Cursor;

use codecs::codecs::gif::GifDecoder;
use codecs::{AnimationDecoder, DynamicImage, ImageDecoder, ImageFormat, ImageReader, Limits};
use cudavision_core::image::MAX_SIDE;
use gst::ClockTime;
use gst_video::{VideoFormat, VideoInfo};

use super::unpack::{Emit, Reader};
use crate::error::Error;

/// This matches the decoders' own limit on a picture's memory.
const MAX_FILE_BYTES: usize = 512 << 20;
/// What browsers and ffmpeg make of a GIF's delay of 0.
const USUAL_DELAY: ClockTime = ClockTime::from_mseconds(100);

pub struct Picture;

impl From<codecs::ImageError> for Error {
    fn from(error: codecs::ImageError) -> Self {
        Self::Decode(error.to_string())
    }
}

fn limits() -> Limits {
    let mut limits = Limits::default();
    (limits.max_image_width, limits.max_image_height) = (Some(MAX_SIDE), Some(MAX_SIDE));
    limits
}

/// 16-bit colour is reduced to the high byte of each sample, as in OpenCV.
fn pixels_of(picture: DynamicImage) -> (VideoFormat, Vec<u8>) {
    let high_bytes = |samples: Vec<u16>| samples.iter().map(|it| (it >> 8) as u8).collect();
    let colour = picture.color();
    match (picture, colour.has_alpha(), colour.bytes_per_pixel() > colour.channel_count()) {
        (DynamicImage::ImageLuma8(grey), ..) => (VideoFormat::Gray8, grey.into_raw()),
        (DynamicImage::ImageLuma16(grey), ..) => {
            (VideoFormat::Gray16Le, grey.iter().flat_map(|it| it.to_le_bytes()).collect())
        }
        (other, false, false) => (VideoFormat::Rgb, other.into_rgb8().into_raw()),
        (other, false, true) => (VideoFormat::Rgb, high_bytes(other.into_rgb16().into_raw())),
        (other, true, false) => (VideoFormat::Rgba, other.into_rgba8().into_raw()),
        (other, true, true) => (VideoFormat::Rgba, high_bytes(other.into_rgba16().into_raw())),
    }
}

fn frame_of(picture: DynamicImage) -> Result<(gst::Caps, gst::Buffer), Error> {
    let (width, height) = (picture.width(), picture.height());
    let (format, pixels) = pixels_of(picture);
    let impossible = || Error::Decode(format!("it claims to be {width}x{height}"));
    let info = VideoInfo::builder(format, width, height).build().map_err(|_| impossible())?;
    let row_bytes = pixels.len().checked_div(height as usize).filter(|&bytes| bytes > 0);
    let mut padded = vec![0; info.size()];
    let rows = pixels.chunks(row_bytes.ok_or_else(impossible)?);
    for (row, target) in rows.zip(padded.chunks_mut(info.stride()[0] as usize)) {
        target[..row.len()].copy_from_slice(row);
    }
    Ok((info.to_caps().map_err(|_| impossible())?, gst::Buffer::from_mut_slice(padded)))
}

fn read_animation(bytes: &[u8], emit: &mut Emit<'_>) -> Result<(), Error> {
    let mut decoder = GifDecoder::new(Cursor::new(bytes))?;
    decoder.set_limits(limits())?;
    let mut time = ClockTime::ZERO;
    for picture in decoder.into_frames() {
        let picture = picture?;
        let delay = ClockTime::try_from(std::time::Duration::from(picture.delay())).ok();
        let delay = delay.filter(|delay| !delay.is_zero()).unwrap_or(USUAL_DELAY);
        let (caps, mut frame) = frame_of(picture.into_buffer().into())?;
        frame.make_mut().set_pts(time);
        frame.make_mut().set_duration(delay);
        emit(caps, frame)?;
        time += delay;
    }
    Ok(())
}

impl Reader for Picture {
    fn read(&mut self, bytes: &[u8], is_last: bool, emit: &mut Emit<'_>) -> Result<usize, Error> {
        if bytes.len() > MAX_FILE_BYTES {
            return Err(Error::Decode(format!("a picture may take {} MiB", MAX_FILE_BYTES >> 20)));
        }
        if !is_last {
            return Ok(0);
        }
        match codecs::guess_format(bytes)? {
            ImageFormat::Gif => read_animation(bytes, emit)?,
            format => {
                let mut reader = ImageReader::with_format(Cursor::new(bytes), format);
                reader.limits(limits());
                let mut decoder = reader.into_decoder()?;
                limits().reserve(decoder.total_bytes())?;
                let orientation = decoder.orientation()?;
                let mut picture = DynamicImage::from_decoder(decoder)?;
                picture.apply_orientation(orientation);
                let (caps, frame) = frame_of(picture)?;
                emit(caps, frame)?;
            }
        }
        Ok(bytes.len())
    }
}

//! Frames as plain bytes, and their way into and out of GStreamer's buffers.

use std::fmt;

use gst_video::prelude::*;
use gst_video::{VideoFormat, VideoFrameFlags, VideoFrameRef, VideoInfo, VideoMeta};

pub const YUV_FORMATS: [&str; 4] = ["NV12", "NV21", "I420", "YV12"];
pub const OTHER_FORMATS: [&str; 9] =
    ["NV16", "Y42B", "Y444", "YUY2", "UYVY", "P010_10LE", "I420_10LE", "GRAY8", "GRAY16_LE"];
pub const RGB_FORMATS: [&str; 8] = ["RGB", "BGR", "RGBA", "BGRA", "RGBx", "BGRx", "RGBP", "BGRP"];

/// A picture or tensor whose planes follow one another with no padding.
#[derive(Clone)]
pub struct Frame {
    /// A video format, or a tensor's type.
    pub format: String,
    pub width: u32,
    pub height: u32,
    pub bytes: Vec<u8>,
    /// As in caps. BT.601 at first, since OpenCV knows no other.
    pub colorimetry: Option<&'static str>,
    pub chroma_site: Option<&'static str>,
    pub pixel_aspect: (i32, i32),
}

impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{} {}", self.width, self.height, self.format)
    }
}

impl Frame {
    pub fn new(format: &str, (width, height): (u32, u32), bytes: Vec<u8>) -> Self {
        let is_yuv = format.starts_with(['N', 'I', 'Y', 'U', 'P']);
        let colorimetry = is_yuv.then_some("bt601");
        Self {
            format: format.into(),
            width,
            height,
            bytes,
            colorimetry,
            chroma_site: None,
            pixel_aspect: (1, 1),
        }
    }

    pub fn filled(format: &str, size: (u32, u32), level: u8) -> Self {
        let mut frame = Self::new(format, size, Vec::new());
        frame.bytes = vec![level; frame.planes().iter().map(|(bytes, rows)| bytes * rows).sum()];
        frame
    }

    pub fn noise(format: &str, size: (u32, u32)) -> Self {
        Self::seeded(format, size, u64::from(size.0) << 32 | u64::from(size.1))
    }

    pub fn seeded(format: &str, size: (u32, u32), seed: u64) -> Self {
        let mut frame = Self::filled(format, size, 0);
        fastrand::Rng::with_seed(seed).fill(&mut frame.bytes);
        frame
    }

    /// Mid-grey with about one random byte in `spacing`. A large element would turn plain noise
    /// into a flat picture, on which its shape does not show.
    pub fn specks(format: &str, size: (u32, u32), spacing: usize) -> Self {
        let mut frame = Self::noise(format, size);
        let mut random = fastrand::Rng::with_seed(spacing as u64);
        frame.bytes.iter_mut().filter(|_| random.usize(..spacing) > 0).for_each(|byte| *byte = 128);
        frame
    }

    /// NV12 of one colour.
    pub fn solid(size: (u32, u32), [y, u, v]: [u8; 3]) -> Self {
        let mut frame = Self::filled("NV12", size, y);
        frame.bytes[(size.0 * size.1) as usize..].as_chunks_mut().0.fill([u, v]);
        frame
    }

    pub fn size(&self) -> (u32, u32) {
        (self.width, self.height)
    }

    pub fn info(&self) -> VideoInfo {
        VideoInfo::builder(VideoFormat::from_string(&self.format), self.width, self.height)
            .build()
            .unwrap()
    }

    /// Each plane's bytes in a row, and rows.
    pub fn planes(&self) -> Vec<(usize, usize)> {
        let info = self.info();
        let plane = |plane| {
            // The last, since in YUY2 chroma decides how long a row of odd width is.
            let component = (0..info.n_components() as u8)
                .rfind(|&component| info.comp_plane(component) == plane)
                .unwrap();
            let row_bytes = info.comp_width(component) * info.comp_pstride(component) as u32;
            (row_bytes as usize, info.comp_height(component) as usize)
        };
        (0..info.n_planes()).map(plane).collect()
    }

    pub fn caps(&self) -> gst::Caps {
        gst::Caps::builder("video/x-raw")
            .field("format", &self.format)
            .field("width", self.width as i32)
            .field("height", self.height as i32)
            .field("framerate", gst::Fraction::new(25, 1))
            .field("pixel-aspect-ratio", gst::Fraction::from(self.pixel_aspect))
            .field_if_some("colorimetry", self.colorimetry)
            .field_if_some("chroma-site", self.chroma_site)
            .build()
    }

    /// `size` bytes with the planes where `offsets` and `strides` say, and `junk` everywhere else.
    pub fn laid_out(&self, offsets: &[usize], strides: &[i32], size: usize, junk: u8) -> Vec<u8> {
        let (mut memory, mut rest) = (vec![junk; size], self.bytes.as_slice());
        for (plane, (row_bytes, rows)) in self.planes().into_iter().enumerate() {
            for y in 0..rows {
                let row = rest.split_off(..row_bytes).unwrap();
                memory[offsets[plane] + y * strides[plane] as usize..][..row_bytes]
                    .copy_from_slice(row);
            }
        }
        memory
    }

    /// With default strides, and no video meta.
    pub fn buffer(&self) -> gst::Buffer {
        let info = self.info();
        gst::Buffer::from_mut_slice(self.laid_out(info.offset(), info.stride(), info.size(), 0))
    }

    pub fn sample(&self) -> gst::Sample {
        self.sample_of(self.buffer())
    }

    pub fn sample_of(&self, buffer: gst::Buffer) -> gst::Sample {
        gst::Sample::builder().buffer(&buffer).caps(&self.caps()).build()
    }

    /// `buffer`, with a video meta that says this frame lies at `offsets`.
    pub fn described(
        &self,
        mut buffer: gst::Buffer,
        offsets: &[usize],
        strides: &[i32],
    ) -> gst::Buffer {
        let (format, flags) = (self.info().format(), VideoFrameFlags::empty());
        VideoMeta::add_full(
            buffer.make_mut(),
            flags,
            format,
            self.width,
            self.height,
            offsets,
            strides,
        )
        .unwrap();
        buffer
    }

    /// With `padding` junk bytes before each plane and after each row.
    pub fn padded(&self, padding: usize) -> gst::Buffer {
        self.stored(padding, 1, gst::Buffer::from_mut_slice)
    }

    /// In CUDA memory under CUDA caps, with `padding` as above, then rounded up to `alignment`.
    pub fn cuda_sample(&self, padding: usize, alignment: usize) -> gst::Sample {
        let mut caps = self.caps();
        caps.make_mut().set_features(0, Some(gst::CapsFeatures::new(["memory:CUDAMemory"])));
        let buffer = self.stored(padding, alignment, |bytes| super::cuda::upload(&bytes));
        gst::Sample::builder().buffer(&buffer).caps(&caps).build()
    }

    fn stored(
        &self,
        padding: usize,
        alignment: usize,
        store: impl Fn(Vec<u8>) -> gst::Buffer,
    ) -> gst::Buffer {
        let (mut offsets, mut strides, mut size) = (Vec::new(), Vec::new(), 0);
        for (row_bytes, rows) in self.planes() {
            let [offset, stride] =
                [size, row_bytes].map(|bytes| (bytes + padding).next_multiple_of(alignment));
            offsets.push(offset);
            strides.push(stride as i32);
            size = offset + stride * rows;
        }
        let memory = self.laid_out(&offsets, &strides, size, 0xa5);
        self.described(store(memory), &offsets, &strides)
    }

    pub fn from_sample(sample: &gst::Sample) -> Self {
        let (caps, buffer) = (sample.caps().unwrap(), sample.buffer().unwrap());
        let fields = caps.structure(0).unwrap();
        let side = |name| fields.get::<i32>(name).unwrap() as u32;
        let size = (side("width"), side("height"));
        if let Ok(element_type) = fields.get::<&str>("types") {
            return Self::new(element_type, size, buffer.map_readable().unwrap().to_vec());
        }
        let mut frame = Self::new(fields.get("format").unwrap(), size, Vec::new());
        let mapped = VideoFrameRef::from_buffer_ref_readable(buffer, &frame.info()).unwrap();
        for (plane, (row_bytes, rows)) in frame.planes().into_iter().enumerate() {
            let data = mapped.plane_data(plane as u32).unwrap();
            for row in data.chunks(mapped.plane_stride()[plane] as usize).take(rows) {
                frame.bytes.extend(&row[..row_bytes]);
            }
        }
        frame
    }

    pub fn floats(&self) -> Vec<f32> {
        self.bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect()
    }

    #[track_caller]
    pub fn assert_equals(&self, expected: &Self, what: &str) {
        self.assert_within(0, expected, what);
    }

    #[track_caller]
    pub fn assert_within(&self, levels: u8, expected: &Self, what: &str) {
        assert_eq!(self.to_string(), expected.to_string(), "{what}");
        assert_eq!(self.bytes.len(), expected.bytes.len(), "{what}: the size of {self}");
        if self.bytes == expected.bytes {
            return;
        }
        let samples = |frame: &Self| -> Vec<u16> {
            match &*frame.format {
                "GRAY16_LE" => bytemuck::pod_collect_to_vec(&frame.bytes),
                _ => frame.bytes.iter().map(|&byte| byte.into()).collect(),
            }
        };
        let pairs = samples(self).into_iter().zip(samples(expected)).enumerate();
        let mut wrong = pairs.filter(|(_, (made, wanted))| made.abs_diff(*wanted) > levels.into());
        if let Some((index, (made, wanted))) = wrong.next() {
            panic!(
                "{what}: sample {index} of {self} is {made}, not {wanted}, and {} more differ",
                wrong.count()
            );
        }
    }
}

//! The path of a frame: decoded into a buffer of its own layout, and from there converted,
//! turned, uploaded or downloaded if downstream needs that.
#![allow(unsafe_code, reason = "decodes into device memory")]

use std::sync::Arc;

use cudavision_core::image::{Family, Format, Picture, PlaneMut, Shape};
use cudavision_core::lazy::get_or_try;
use cudavision_core::ops::copy::PlainCopy;
use cudavision_core::ops::jpeg::{Decoded, Decoder, Jpeg, KeptOpen, luma_into_red};
use cudavision_core::ops::orient::{Orient, Orientation};
use cudavision_core::ops::yuv2rgb;

use crate::caps;
use crate::caps::{Memory, VideoInput};
use crate::cuda::backend::Device;
use crate::cuda::planes::{FrameSpec, cuda_memory, device_planes};
use crate::cuda::pool::{ActivePool, Offer};
use crate::cuda::{Executor, Input, Producer};
use crate::error::{Error, unmappable};

/// Full range, with BT.601's matrix, as `jpegdec` says it.
const COLORIMETRY: &str = "1:4:0:0";

pub struct Gpu {
    pub device: Arc<Device>,
    /// `None` without nvJPEG.
    nvjpeg: Option<(Decoder, Executor)>,
}

impl Gpu {
    /// Also gives why nvJPEG cannot be used, if it cannot.
    pub fn new(device: Arc<Device>, slot: &KeptOpen) -> Result<(Self, Option<String>), Error> {
        // Never downstream's stream, since all of its work is waited for before each frame.
        let executor = Executor::new(device.clone(), device.own_stream.clone())?;
        let decoder = Decoder::new(&executor.queue()?).inspect(|it| it.keep_open(slot));
        let complaint = decoder.as_ref().err().cloned();
        Ok((Self { device, nvjpeg: decoder.ok().map(|decoder| (decoder, executor)) }, complaint))
    }
}

/// The caps of a picture as it is decoded.
pub fn stored(picture: Picture, input: Option<&gst::StructureRef>) -> gst::Structure {
    let mut own = gst::Structure::builder(caps::VIDEO)
        .field("format", picture.format.name())
        .field("width", picture.size.width as i32)
        .field("height", picture.size.height as i32)
        .field("framerate", gst::Fraction::new(0, 1))
        .field("pixel-aspect-ratio", gst::Fraction::new(1, 1))
        .field("interlace-mode", "progressive")
        .build();
    input.inspect(|it| caps::copy_fields(it, &mut own, &["framerate", "pixel-aspect-ratio"]));
    let is_yuv = picture.format.family() == Family::Yuv;
    own.set_if("colorimetry", COLORIMETRY, is_yuv);
    own.set_if("chroma-site", "jpeg", picture.format.chroma_shift() != [0, 0]);
    own
}

/// The caps that a picture can leave with, best first.
pub fn wishes(stored: &gst::StructureRef, jpeg: &Jpeg<'_>) -> Vec<gst::Structure> {
    let mut own = caps::oriented(stored, jpeg.orientation.transposes);
    let format = jpeg.orientation.applied_to(jpeg.picture).format;
    if format != jpeg.picture.format {
        own.set("format", format.name());
        own.remove_field("chroma-site");
    }
    let others = caps::reformatted(&own, Format::RGB.into_iter().chain([Format::Gray8]));
    vec![own, others]
}

pub struct Output {
    // First, so that it waits for its work before the pools free the buffers.
    producer: Producer,
    /// For RGB that is to be turned. It comes first, since libjpeg interpolates the stored chroma.
    converter: Option<Producer>,
    orientation: Orientation,
    caps: gst::Caps,
    spec: FrameSpec,
    makes_rgb: bool,
    host_pool: Option<ActivePool>,
    device_pool: Option<ActivePool>,
}

impl Output {
    pub fn new(
        stored: gst::Structure,
        orientation: Orientation,
        mut producer: Producer,
    ) -> Result<Self, Error> {
        let (video, caps) = (VideoInput::from_structure(&stored), gst::Caps::from(stored));
        let (Some(video), Some(spec), Shape::Picture(made)) =
            (video, FrameSpec::from_caps(&caps), producer.spec.shape)
        else {
            return Err(Error::Caps(format!("{caps} is impossible")));
        };
        let makes_rgb = made.format.family() == Family::Rgb;
        // libjpeg interpolates chroma too.
        let to_rgb =
            || yuv2rgb::plan(video.picture, video.colorimetry, Some(video.siting), made.format);
        let mut converter = None;
        let plan = match (makes_rgb, orientation.is_upright()) {
            (true, true) => to_rgb(),
            (false, true) => Box::new(PlainCopy),
            (false, false) => Box::new(Orient::new(video.picture, orientation, made.format)),
            (true, false) => {
                let rgb = Picture { format: made.format, ..video.picture };
                let memory = if producer.is_pitched() { Memory::Cuda } else { Memory::System };
                let first =
                    Producer::new(&caps::in_memories(&[self::stored(rgb, None)], &[memory]));
                converter
                    .insert(first.expect("the picture is valid"))
                    .dispatcher
                    .set_plan(to_rgb())?;
                Box::new(Orient::new(rgb, orientation, made.format))
            }
        };
        producer.dispatcher.set_plan(plan)?;
        let (host_pool, device_pool) = (None, None);
        Ok(Self { producer, converter, orientation, caps, spec, makes_rgb, host_pool, device_pool })
    }

    pub fn is_for(&self, jpeg: &Jpeg<'_>) -> bool {
        self.spec.shape == Shape::Picture(jpeg.picture) && self.orientation == jpeg.orientation
    }

    /// `Decoded::Not` stands for the CPU.
    pub fn make(
        &mut self,
        jpeg: &Jpeg<'_>,
        mut gpu: Option<&mut Gpu>,
    ) -> Result<(gst::Buffer, Decoded), Error> {
        let nvjpeg = gpu.as_mut().and_then(|it| it.nvjpeg.as_mut());
        let tried = nvjpeg.filter(|_| Decoder::may_take(jpeg)).map(|it| self.by_nvjpeg(jpeg, it));
        let (mut buffer, way) = match tried.transpose()? {
            Some((_, Decoded::Not(reason))) => {
                gst::debug!(crate::log::CAT, "nvJPEG leaves a frame to the CPU: {reason}");
                (self.by_cpu(jpeg)?, Decoded::Not(reason))
            }
            Some(made) => made,
            None => (self.by_cpu(jpeg)?, Decoded::Not(String::new())),
        };
        let is_in_place = cuda_memory(&buffer).is_some() == self.producer.is_pitched();
        let is_as_shown =
            self.producer.spec.shape == self.spec.shape && self.orientation.is_upright();
        if is_in_place && is_as_shown {
            return Ok((buffer, way));
        }
        let (device, mut spec) = (gpu.map(|it| &it.device), &self.spec);
        for producer in self.converter.iter_mut().chain([&mut self.producer]) {
            producer.prepare(device, Some(&buffer))?;
            buffer =
                producer.make(&[Input { buffer: &buffer, layouts: &spec.layouts(&buffer)? }])?;
            spec = &producer.spec;
        }
        Ok((buffer, way))
    }

    fn by_nvjpeg(
        &mut self,
        jpeg: &Jpeg<'_>,
        (decoder, executor): &mut (Decoder, Executor),
    ) -> Result<(gst::Buffer, Decoded), Error> {
        let (context, stream) = (&executor.device().context, executor.stream().shared());
        let pool = get_or_try(&mut self.device_pool, || {
            ActivePool::cuda(context, stream, &self.caps, &self.spec, &Offer::default())
        })?;
        let buffer = pool.acquire()?;
        let layouts = self.spec.layouts(&buffer)?;
        let way = executor.submit(|submission| {
            let planes = device_planes(submission.write_memory(buffer.peek_memory(0))?, &layouts)?;
            // SAFETY: the pool is for this picture, and the submission keeps the memory.
            Ok(unsafe { decoder.decode(submission.queue(), jpeg, &planes) }?)
        })?;
        Ok((buffer, way))
    }

    fn by_cpu(&mut self, jpeg: &Jpeg<'_>) -> Result<gst::Buffer, Error> {
        let pool = get_or_try(&mut self.host_pool, || ActivePool::system(&self.caps, &self.spec))?;
        let mut buffer = pool.acquire()?;
        let layouts = self.spec.layouts(&buffer)?;
        let mut mapped = buffer.make_mut().map_writable().map_err(|_| unmappable())?;
        let mut planes = PlaneMut::split(&mut mapped, &layouts)?;
        jpeg.decode_on_cpu(&mut planes)?;
        // Grey is a copy of the first plane.
        if jpeg.picture.format == Format::Rgbp && !self.makes_rgb {
            luma_into_red(&mut planes);
        }
        drop(planes);
        drop(mapped);
        Ok(buffer)
    }
}

//! The path of a frame: decoded into a buffer of its own layout, and from there converted,
//! uploaded or downloaded if downstream needs that.
#![allow(unsafe_code, reason = "decodes into device memory")]

use std::sync::Arc;

use crate::base::backend::Device;
use crate::base::error::Error;
use crate::base::frame::{FrameSpec, cuda_memory, device_planes, unmappable};
use crate::base::intake::{Frame, map};
use crate::base::pool::{ActivePool, Offer};
use crate::base::producer::Producer;
use crate::base::worker::Worker;
use crate::base::{CAT, VideoInput, caps};
use crate::image::{Family, Format, Picture, PlaneMut, Shape};
use crate::lazy::get_or_try;
use crate::ops::copy::PlainCopy;
use crate::ops::jpeg::{Decoded, Decoder, Jpeg, KeptOpen, luma_into_red};
use crate::ops::yuv2rgb;

/// Full range, with BT.601's matrix, as `jpegdec` says it.
const COLORIMETRY: &str = "1:4:0:0";

pub struct Gpu {
    pub device: Arc<Device>,
    /// `None` without nvJPEG.
    nvjpeg: Option<(Decoder, Worker)>,
}

impl Gpu {
    /// Also gives why nvJPEG cannot be used, if it cannot.
    pub fn new(device: Arc<Device>, slot: &KeptOpen) -> Result<(Self, Option<String>), Error> {
        // Never downstream's stream, since all of its work is waited for before each frame.
        let worker = Worker::new(device.clone(), device.own_stream.clone())?;
        let decoder = Decoder::new(&worker.queue()?).inspect(|it| it.keep_open(slot));
        let complaint = decoder.as_ref().err().cloned();
        Ok((Self { device, nvjpeg: decoder.ok().map(|decoder| (decoder, worker)) }, complaint))
    }
}

/// The caps that a picture can leave with, best first.
pub fn wishes(picture: Picture, input: Option<&gst::StructureRef>) -> Vec<gst::Structure> {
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
    let others = Format::RGB.into_iter().chain([Format::Gray8]);
    vec![own.clone(), caps::reformatted(&own, others)]
}

pub struct Output {
    // First, so that it waits for its work before the pools free the buffers.
    producer: Producer,
    caps: gst::Caps,
    spec: FrameSpec,
    makes_rgb: bool,
    host_pool: Option<ActivePool>,
    device_pool: Option<ActivePool>,
}

impl Output {
    /// `own` is the first of the picture's wishes.
    pub fn new(own: gst::Structure, mut producer: Producer) -> Result<Self, Error> {
        let (video, caps) = (VideoInput::from_structure(&own), gst::Caps::from(own));
        let (Some(video), Some(spec), Shape::Picture(made)) =
            (video, FrameSpec::from_caps(&caps), producer.spec.shape)
        else {
            return Err(Error::Caps(format!("{caps} is impossible")));
        };
        let makes_rgb = made.format.family() == Family::Rgb;
        producer.set_plan(if makes_rgb {
            // libjpeg interpolates chroma too.
            yuv2rgb::plan(video.picture, video.colorimetry, Some(video.siting), made.format)
        } else {
            Box::new(PlainCopy)
        })?;
        Ok(Self { producer, caps, spec, makes_rgb, host_pool: None, device_pool: None })
    }

    pub fn is_for(&self, picture: Picture) -> bool {
        self.spec.shape == Shape::Picture(picture)
    }

    /// `Decoded::Not` stands for the CPU.
    pub fn make(
        &mut self,
        jpeg: &Jpeg<'_>,
        mut gpu: Option<&mut Gpu>,
    ) -> Result<(gst::Buffer, Decoded), Error> {
        let nvjpeg = gpu.as_mut().and_then(|it| it.nvjpeg.as_mut());
        let tried = nvjpeg.filter(|_| Decoder::may_take(jpeg)).map(|it| self.by_nvjpeg(jpeg, it));
        let (buffer, way) = match tried.transpose()? {
            Some((_, Decoded::Not(reason))) => {
                gst::debug!(CAT, "nvJPEG leaves a frame to the CPU: {reason}");
                (self.by_cpu(jpeg)?, Decoded::Not(reason))
            }
            Some(made) => made,
            None => (self.by_cpu(jpeg)?, Decoded::Not(String::new())),
        };
        let is_in_place = cuda_memory(&buffer).is_some() == self.producer.is_pitched();
        if is_in_place && self.producer.spec.shape == self.spec.shape {
            return Ok((buffer, way));
        }
        self.producer.prepare(gpu.map(|it| &it.device), &buffer)?;
        let layouts = self.spec.layouts(&buffer)?;
        Ok((self.producer.make(&[Frame { buffer: &buffer, layouts: &layouts }])?, way))
    }

    fn by_nvjpeg(
        &mut self,
        jpeg: &Jpeg<'_>,
        (decoder, worker): &mut (Decoder, Worker),
    ) -> Result<(gst::Buffer, Decoded), Error> {
        let (context, stream) = (&worker.device.context, worker.stream.shared());
        let pool = get_or_try(&mut self.device_pool, || {
            ActivePool::cuda(context, stream, &self.caps, &self.spec, &Offer::default())
        })?;
        let (buffer, queue) = (pool.acquire()?, worker.queue()?);
        let mapped = map(cuda_memory(&buffer).ok_or_else(unmappable)?, gst::ffi::GST_MAP_WRITE)?;
        let planes = device_planes(mapped.span(), &self.spec.layouts(&buffer)?)?;
        // SAFETY: the pool is for this picture, and those who used the memory ordered our stream.
        let way = unsafe { decoder.decode(&queue, jpeg, &planes)? };
        drop(mapped);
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

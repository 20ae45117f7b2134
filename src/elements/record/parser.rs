//! Brings compressed frames into the form that MP4 stores, with a stock parser where one is needed.

use std::sync::{Arc, mpsc};

use cudavision_core::image::Size;
use cudavision_core::ops::jpeg::Jpeg;
use gst::prelude::*;

use crate::caps::nal;
use crate::error::Error;

/// The smallest side that GStreamer's muxers take.
const MIN_SIDE: u32 = 16;

#[derive(Clone, Copy, PartialEq)]
pub enum Codec {
    H264,
    H265,
    Jpeg,
}

impl Codec {
    const ALL: [Self; 3] = [Self::H264, Self::H265, Self::Jpeg];

    pub fn name(self) -> &'static str {
        match self {
            Self::H264 => "h264",
            Self::H265 => "h265",
            Self::Jpeg => "jpeg",
        }
    }

    /// What a file holds. Browsers and Apple's players want the parameter sets in its header.
    fn stored(self) -> gst::Structure {
        let video = |name, format: &str| {
            gst::Structure::builder(name)
                .field("stream-format", format)
                .field("alignment", "au")
                .build()
        };
        match self {
            Self::H264 => video("video/x-h264", "avc"),
            Self::H265 => video("video/x-h265", "hvc1"),
            Self::Jpeg => gst::Structure::new_empty("image/jpeg"),
        }
    }
}

/// What the pad `video` takes.
pub fn caps() -> gst::Caps {
    let any_format = |mut fields: gst::Structure| {
        fields.remove_field("stream-format");
        fields
    };
    Codec::ALL.map(Codec::stored).map(any_format).into_iter().collect()
}

/// What a file's header says of its frames.
pub struct Format {
    pub codec: Codec,
    pub size: Size,
    pub caps: gst::Caps,
    /// Of the length before each NAL unit. JPEG has none.
    pub length_bytes: Option<usize>,
}

impl Format {
    fn new(codec: Codec, caps: &gst::Caps) -> Option<Self> {
        let fields = caps.structure(0)?;
        let side = |name| u32::try_from(fields.get::<i32>(name).ok()?).ok();
        let is_complete = codec == Codec::Jpeg || fields.has_field("codec_data");
        let size = Size::new(side("width")?, side("height")?);
        (is_complete && fields.is_subset(&codec.stored())).then(|| Self {
            codec,
            size,
            caps: caps.clone(),
            length_bytes: nal::length_bytes(fields),
        })
    }

    /// Whether the frames of both can share a file. Their rates, for one, may differ.
    pub fn suits(&self, other: &Self) -> bool {
        let parameters = |format: &Self| {
            let record = format.caps.structure(0)?.get::<&gst::BufferRef>("codec_data").ok()?;
            Some(record.map_readable().ok()?.to_vec())
        };
        std::ptr::eq(self, other)
            || (self.codec, self.size, parameters(self))
                == (other.codec, other.size, parameters(other))
    }
}

/// `h264parse` or `h265parse`, which works on the caller's thread.
struct Stock {
    element: gst::Element,
    input: gst::Pad,
    output: gst::Pad,
    parsed: mpsc::Receiver<gst::Buffer>,
}

impl Stock {
    fn new(codec: Codec) -> Result<Self, Error> {
        let name = format!("{}parse", codec.name());
        let failure =
            || Error::Caps(format!("such video needs GStreamer's {name}, which is not installed"));
        let element = gst::ElementFactory::make(&name).build().map_err(|_| failure())?;
        let wanted = gst::Caps::from(codec.stored());
        let template = gst::PadTemplate::new(
            "sink",
            gst::PadDirection::Sink,
            gst::PadPresence::Always,
            &wanted,
        );
        let (sender, parsed) = mpsc::channel();
        let output = gst::Pad::builder_from_template(&template.expect("the name is valid"))
            .chain_function(move |_, _, buffer| {
                sender
                    .send(buffer)
                    .map(|()| gst::FlowSuccess::Ok)
                    .map_err(|_| gst::FlowError::Flushing)
            })
            .event_function(|_, _, _| true)
            .build();
        let this = Self { element, input: gst::Pad::new(gst::PadDirection::Src), output, parsed };
        this.start().ok_or_else(failure)?;
        Ok(this)
    }

    fn start(&self) -> Option<()> {
        self.input.link(&self.element.static_pad("sink")?).ok()?;
        self.element.static_pad("src")?.link(&self.output).ok()?;
        self.output.set_active(true).and_then(|()| self.input.set_active(true)).ok()?;
        self.element.set_state(gst::State::Playing).ok()?;
        self.input.push_event(gst::event::StreamStart::new("record")).then_some(())
    }

    fn set_caps(&self, caps: &gst::Caps) {
        self.input.push_event(gst::event::Caps::new(caps));
        self.input
            .push_event(gst::event::Segment::new(&gst::FormattedSegment::<gst::ClockTime>::new()));
    }

    /// A whole frame comes out at once, unless its parameter sets have not been seen.
    fn parse(&self, buffer: gst::Buffer) -> Option<(gst::Buffer, gst::Caps)> {
        let _ = self.input.push(buffer);
        self.parsed
            .try_iter()
            .reduce(|mut whole, part| {
                whole.append(part);
                whole
            })
            .zip(self.output.current_caps())
    }
}

impl Drop for Stock {
    fn drop(&mut self) {
        let _ = self.element.set_state(gst::State::Null);
    }
}

#[derive(Default)]
pub struct Parser {
    codec: Option<Codec>,
    stock: Option<Stock>,
    format: Option<Arc<Format>>,
}

impl Parser {
    pub fn set_caps(&mut self, caps: &gst::Caps) -> Result<(), Error> {
        let is_it = |codec: &Codec| caps.iter().any(|it| it.name() == codec.stored().name());
        let codec = Codec::ALL.into_iter().find(is_it);
        let codec =
            codec.ok_or_else(|| Error::Caps(format!("{caps} is not H.264, H.265 or JPEG")))?;
        // A parser that stays still knows the parameter sets, which may have been sent only once.
        let is_same = self.codec.replace(codec) == Some(codec);
        let stock = self.stock.take().filter(|_| is_same);
        self.format = Format::new(codec, caps).map(Arc::new);
        if self.format.is_none() && codec != Codec::Jpeg {
            self.stock.insert(stock.map_or_else(|| Stock::new(codec), Ok)?).set_caps(caps);
        }
        Ok(())
    }

    /// Fails with the reason why the frame cannot be stored.
    pub fn parse(&mut self, mut buffer: gst::Buffer) -> Result<(gst::Buffer, Arc<Format>), String> {
        let codec = self.codec.ok_or("it came before any caps")?;
        let caps = if codec == Codec::Jpeg {
            buffer.make_mut().unset_flags(gst::BufferFlags::DELTA_UNIT);
            Some(caps_of_jpeg(&buffer)?)
        } else if let Some(stock) = &self.stock {
            let caps;
            (buffer, caps) =
                stock.parse(buffer).ok_or("it is damaged, or its parameter sets have not come")?;
            Some(caps)
        } else {
            None
        };
        if let Some(caps) =
            caps.filter(|caps| self.format.as_ref().is_none_or(|it| it.caps != *caps))
        {
            self.format = Format::new(codec, &caps).map(Arc::new);
        }
        let format = self.format.clone().ok_or("its parameter sets have not come")?;
        let Size { width, height } = format.size;
        if width.min(height) < MIN_SIDE {
            return Err(format!("it is {width}x{height}, and a side must be {MIN_SIDE} or more"));
        }
        Ok((buffer, format))
    }
}

/// A camera's caps have no size, or keep the first that it had.
fn caps_of_jpeg(buffer: &gst::BufferRef) -> Result<gst::Caps, String> {
    let bytes = buffer.map_readable().map_err(|error| error.to_string())?;
    let Size { width, height } =
        Jpeg::check(&bytes).map_err(|damage| damage.to_string())?.picture.size;
    Ok(gst::Caps::builder("image/jpeg")
        .field("width", width as i32)
        .field("height", height as i32)
        .build())
}

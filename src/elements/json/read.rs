//! `cudajson2regions` reads JSON Lines of regions, for a replay or from a detector elsewhere.
//!
//! ```text
//! gst-launch-1.0 videotestsrc num-buffers=3 ! cudaregions2json ! cudajson2regions ! cudatrack ! fakesink
//! ```

use std::sync::OnceLock;

use gst::prelude::*;
use gst::subclass::prelude::*;
use parking_lot::Mutex;

use super::line;
use crate::base::metadata;
use crate::base::pads::guarded;
use crate::base::transform::report;
use crate::caps;
use crate::error::Error;

const MAX_LINE_BYTES: usize = 16 << 20;

glib::wrapper! {
    pub struct Json2Regions(ObjectSubclass<Imp>) @extends gst::Element, gst::Object;
}

/// Cuts bytes into lines.
struct Reader {
    /// For UTF-8, or what a byte order mark names.
    decoder: encoding_rs::Decoder,
    /// The start of the next line.
    rest: String,
    lines: u64,
    has_failed: bool,
}

impl Default for Reader {
    fn default() -> Self {
        let decoder = encoding_rs::UTF_8.new_decoder();
        Self { decoder, rest: String::new(), lines: 0, has_failed: false }
    }
}

impl Reader {
    /// The lines that `bytes` completes, or at the end, when there are none, the rest.
    fn take_lines(&mut self, bytes: Option<&[u8]>) -> String {
        let Some(bytes) = bytes else { return std::mem::take(&mut self.rest) };
        let known = self.rest.len();
        self.rest.reserve(self.decoder.max_utf8_buffer_length(bytes.len()).unwrap_or_default());
        let _ = self.decoder.decode_to_string(bytes, &mut self.rest, false);
        match self.rest[known..].rfind('\n') {
            Some(last) => self.rest.drain(..=known + last).collect(),
            // It is refused as a line.
            None if self.rest.len() > MAX_LINE_BYTES => std::mem::take(&mut self.rest),
            None => String::new(),
        }
    }

    /// `None` for an empty line or a comment.
    fn parse(&mut self, text: &str) -> Result<Option<gst::Buffer>, Error> {
        self.lines += 1;
        // Files that were joined have a byte order mark each.
        let result = match text.trim_start_matches('\u{feff}').trim() {
            _ if text.len() > MAX_LINE_BYTES => Err("it is longer than 16 MiB".into()),
            text if text.is_empty() || text.starts_with('#') || text.starts_with("//") => Ok(None),
            text => line::read(text).map(Some),
        };
        self.has_failed |= result.is_err();
        result.map_err(|reason| {
            Error::Decode(format!("line {} is no frame's JSON: {reason}", self.lines))
        })
    }
}

pub struct Imp {
    sink: gst::Pad,
    src: gst::Pad,
    reader: Mutex<Reader>,
}

#[glib::object_subclass]
impl ObjectSubclass for Imp {
    const NAME: &'static str = "GstCudaVisionJson2Regions";
    type Type = Json2Regions;
    type ParentType = gst::Element;

    fn with_class(class: &Self::Class) -> Self {
        let pad = |name| {
            gst::Pad::builder_from_template(&class.pad_template(name).expect("it is listed"))
        };
        let sink = pad("sink")
            .chain_function(|_, parent, buffer| {
                guarded(parent, Err(gst::FlowError::Error), |it: &Json2Regions| {
                    it.imp().read(Some(&buffer.map_readable().map_err(|_| gst::FlowError::Error)?))
                })
            })
            .event_function(|_, parent, event| {
                guarded(parent, false, |it: &Json2Regions| it.imp().sink_event(event))
            });
        let src = pad("src").flags(gst::PadFlags::FIXED_CAPS);
        Self { sink: sink.build(), src: src.build(), reader: Mutex::default() }
    }
}

impl ObjectImpl for Imp {
    fn constructed(&self) {
        self.parent_constructed();
        for pad in [&self.sink, &self.src] {
            self.obj().add_pad(pad).expect("its name is its own");
        }
    }
}

impl GstObjectImpl for Imp {}

impl ElementImpl for Imp {
    fn metadata() -> Option<&'static gst::subclass::ElementMetadata> {
        metadata!(
            "JSON to regions",
            "Parser/Metadata/Video",
            "Reads each frame's regions from a line of JSON"
        )
    }

    fn pad_templates() -> &'static [gst::PadTemplate] {
        static TEMPLATES: OnceLock<Vec<gst::PadTemplate>> = OnceLock::new();
        TEMPLATES.get_or_init(|| caps::templates(&gst::Caps::new_any(), &caps::bare_regions()))
    }
}

impl Imp {
    /// `None` is the end of the text.
    fn read(&self, bytes: Option<&[u8]>) -> Result<gst::FlowSuccess, gst::FlowError> {
        let mut reader = self.reader.lock();
        if reader.has_failed {
            return Err(gst::FlowError::Error);
        }
        for text in reader.take_lines(bytes).lines() {
            if let Some(frame) = reader.parse(text).map_err(|error| report(self, error))? {
                self.src.push(frame)?;
            }
        }
        Ok(gst::FlowSuccess::Ok)
    }

    fn sink_event(&self, event: gst::Event) -> bool {
        match event.view() {
            gst::EventView::Caps(_) => return true,
            gst::EventView::Segment(_) => {
                self.src.push_event(gst::event::Caps::new(&caps::bare_regions()));
                let segment = gst::FormattedSegment::<gst::ClockTime>::new();
                return self.src.push_event(
                    gst::event::Segment::builder(&segment).seqnum(event.seqnum()).build(),
                );
            }
            gst::EventView::StreamStart(_) | gst::EventView::FlushStop(_) => {
                *self.reader.lock() = Reader::default();
            }
            gst::EventView::Eos(_) => _ = self.read(None),
            _ => {}
        }
        gst::Pad::event_default(&self.sink, Some(&*self.obj()), event)
    }
}

//! What a buffer says of its source frames, as plain values.

use std::time::SystemTime;

use cudavision_core::image::{self, Affine};

use super::{Attribute, Event};
use crate::meta;

/// Something that was found in a frame, in that frame's pixels. Coordinates are pixel edges.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Region {
    /// Empty if it has none.
    pub label: String,
    /// The left edge.
    pub x: f64,
    /// The top edge.
    pub y: f64,
    pub width: f64,
    pub height: f64,
    /// A detector's number for the label.
    pub class: Option<u32>,
    /// From 0 to 1.
    pub confidence: Option<f64>,
    /// How many pixels a blob covers.
    pub area: Option<f64>,
    /// A blob's mean column and row.
    pub centroid: Option<(f64, f64)>,
    /// The box is turned clockwise about its centre by so many degrees.
    pub angle: Option<f64>,
    /// x, y and a confidence from 0 to 1.
    pub keypoints: Vec<[f64; 3]>,
    /// The number that `cudatrack` gave its object.
    pub track: Option<u64>,
    /// Whether the box is the tracker's, on a frame that no model saw.
    pub is_predicted: bool,
    /// The zones of `cudarules` that it is in.
    pub zones: Vec<String>,
    /// `cudacrop` numbers the regions of each frame.
    pub id: Option<u64>,
    /// The id of the region in whose crop it was found.
    pub parent: Option<u64>,
    pub mask: Option<Mask>,
    /// The answers of `cudaclassify`.
    pub attributes: Vec<Attribute>,
}

/// An object's pixels. They are stretched over its box, with each edge rounded up.
#[derive(Clone, Debug, PartialEq)]
pub struct Mask(image::Mask);

impl Mask {
    /// Rows and columns.
    pub fn size(&self) -> (u32, u32) {
        (self.0.size().height, self.0.size().width)
    }

    /// COCO's run lengths, as text.
    pub fn counts(&self) -> String {
        self.0.counts()
    }

    /// The inverse of [`Self::size`] and [`Self::counts`].
    pub fn parse((rows, columns): (u32, u32), counts: &str) -> Option<Self> {
        image::Mask::parse(image::Size::new(columns, rows), counts).map(Self)
    }

    /// 1 inside and 0 outside, row by row.
    pub fn pixels(&self) -> Vec<u8> {
        let (rows, columns) = self.size();
        let mut pixels = vec![0; (rows * columns) as usize];
        for (x, rows) in self.0.spans() {
            rows.for_each(|y| pixels[(y * columns + x) as usize] = 1);
        }
        pixels
    }
}

/// One source frame, and where it lies in the picture that was derived from it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Slot {
    /// The number of the `cudabatch` pad, else 0.
    pub source: u32,
    /// The `camera` of its `cudaurisrc`.
    pub camera: Option<String>,
    /// The source frame's timestamp.
    pub pts: Option<gst::ClockTime>,
    /// When a live frame was taken.
    pub time: Option<SystemTime>,
    /// The source frame's width and height.
    pub source_size: (u32, u32),
    /// x, y, width and height of the part of the picture that is not padding.
    pub content: [u32; 4],
    /// From the source frame to the picture: a 2x3 matrix, row by row.
    pub to_output: [f64; 6],
    /// The way back.
    pub to_source: [f64; 6],
    pub regions: Vec<Region>,
    /// Whether `cudablobs` found more than it may list.
    pub is_truncated: bool,
    /// Whether `cudagate` kept the frame from the model. In a batch such entries come last, and
    /// the tensor has nothing for them.
    pub is_skipped: bool,
    /// In a tensor of `cudacrop`'s, the id of the region that it shows.
    pub region: Option<u64>,
    /// What `cudarules` found on this frame.
    pub events: Vec<Event>,
}

impl Region {
    fn read(region: meta::Region<'_>) -> Option<Self> {
        let [x, y, width, height] = region.place()?;
        Some(Self {
            label: region.label().into(),
            x,
            y,
            width,
            height,
            class: region.class(),
            confidence: region.confidence(),
            area: region.area(),
            centroid: region.centroid(),
            angle: region.angle(),
            keypoints: region.keypoints(),
            track: region.track(),
            is_predicted: region.is_predicted(),
            zones: region.zones().map(String::from).collect(),
            id: region.id(),
            parent: region.parent(),
            mask: region.mask().map(Mask),
            attributes: region.attributes().collect(),
        })
    }
}

impl Slot {
    /// Maps left, top, right and bottom in the picture to the source frame, and clips them to it.
    pub fn box_to_source(&self, [left, top, right, bottom]: [f64; 4]) -> [f64; 4] {
        let (width, height) = self.source_size;
        let corner = |x, y| {
            let (x, y) = Affine(self.to_source).apply(x, y);
            (x.clamp(0.0, width.into()), y.clamp(0.0, height.into()))
        };
        let ((left, top), (right, bottom)) = (corner(left, top), corner(right, bottom));
        [left, top, right, bottom]
    }

    pub(super) fn read(frame: &meta::Frame<'_>) -> Option<Self> {
        let (content, size) = (frame.slot.content()?, frame.size());
        Some(Self {
            source: frame.slot.source(),
            camera: frame.camera().map(String::from),
            pts: frame.slot.pts(),
            time: frame.time(),
            source_size: (size.width, size.height),
            content: [content.x, content.y, content.width, content.height],
            to_output: frame.slot.to_output()?.0,
            to_source: frame.slot.to_source()?.0,
            regions: frame.regions().filter_map(Region::read).collect(),
            is_truncated: frame.regions().any(|region| region.is_truncated()),
            is_skipped: frame.is_skipped,
            region: frame.slot.region(),
            events: frame.events().map(|event| Event::new(frame.stamp(), &event)).collect(),
        })
    }
}

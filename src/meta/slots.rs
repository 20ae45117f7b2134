//! What a buffer says of its source frames, as plain values.

use std::time::SystemTime;

use cudavision_core::image::{Affine, Size};

use crate::meta::{origin, regions};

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
}

fn is_truncated(regions: &[gst::Structure]) -> bool {
    regions.iter().any(|region| region.get("truncated") == Ok(true))
}

impl Region {
    fn read(region: &gst::Structure) -> Option<Self> {
        let number = |name| regions::number(region, name);
        Some(Self {
            label: regions::label_of(region).into(),
            x: number("x")?,
            y: number("y")?,
            width: number("width")?,
            height: number("height")?,
            class: number("class").filter(|&class| class >= 0.0).map(|class| class as u32),
            confidence: number("confidence"),
            area: number("area"),
            centroid: number("cx").zip(number("cy")),
            angle: number("angle"),
            keypoints: regions::keypoints_of(region),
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

    /// `on_picture` are regions of the derived picture itself.
    fn read(slot: &gst::StructureRef, on_picture: &[gst::Structure]) -> Option<Self> {
        let (to_source, size) = origin::to_source(slot)?;
        let mapped =
            on_picture.iter().filter_map(|it| regions::mapped(it.clone(), to_source, size));
        let regions: Vec<_> = origin::regions_of(slot).into_iter().chain(mapped).collect();
        let time = slot.get::<gst::ClockTime>("time").ok();
        Some(Self {
            source: slot.get::<i32>("source").map_or(0, |source| source.max(0) as u32),
            camera: slot.get("camera").ok(),
            pts: slot.get("pts").ok(),
            time: time.and_then(|time| SystemTime::UNIX_EPOCH.checked_add(time.into())),
            source_size: (size.width, size.height),
            content: origin::numbers::<i32, 4>(slot, "content")?.map(|side| side.max(0) as u32),
            to_output: origin::numbers(slot, "to-output")?,
            to_source: to_source.0,
            regions: regions.iter().filter_map(Region::read).collect(),
            is_truncated: is_truncated(&regions),
        })
    }
}

/// What is derived from frames speaks of those, and any other video of itself.
/// `video_size` is `None` for tensors.
pub fn of(buffer: &gst::BufferRef, video_size: Option<Size>) -> Option<Vec<Slot>> {
    let own = video_size.map(|size| regions::on_frame(buffer, size)).unwrap_or_default();
    let derived = origin::with_slots(buffer, |size, slots| {
        let still_holds = video_size.is_none() || size == video_size;
        still_holds.then(|| slots.iter().filter_map(|it| Slot::read(it, &own)).collect())
    });
    derived.flatten().or_else(|| {
        let itself = Slot::read(&origin::unchanged_slot(buffer, video_size?), &[])?;
        let regions = own.iter().filter_map(Region::read).collect();
        Some(vec![Slot { regions, is_truncated: is_truncated(&own), ..itself }])
    })
}

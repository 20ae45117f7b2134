//! The line of one frame. `docs/detection.md` lists its fields.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Not;

use cudavision_core::analytics::rules::{self, EventKind};
use cudavision_core::image::{self, MAX_SIDE, Outline, Size};
use serde::{Deserialize, Serialize};

use crate::meta::{self, Change, Frame, Stamp, origin};

/// Enough for a box with its label, confidence and track.
const BYTES_PER_REGION: usize = 128;
const MAX_ATTRIBUTES: usize = 64;

#[derive(Serialize, Deserialize)]
#[serde(expecting = "an object for one frame")]
struct Line<'a> {
    #[serde(default)]
    source: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    camera: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pts: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    time: Option<String>,
    width: u32,
    height: u32,
    #[serde(default, skip_serializing_if = "Not::not")]
    skipped: bool,
    #[serde(borrow)]
    regions: Vec<Region<'a>>,
    #[serde(default, skip_serializing_if = "Not::not")]
    truncated: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    events: Vec<Event<'a>>,
}

/// A model's numbers have 32 bits; more would print its 0.9 as 0.8999999761581421.
#[derive(Serialize, Deserialize)]
struct Region<'a> {
    #[serde(default, borrow, skip_serializing_if = "str::is_empty")]
    label: Cow<'a, str>,
    x: f32,
    y: f32,
    width: f32,
    height: f32,
    #[serde(skip_serializing_if = "Option::is_none")]
    confidence: Option<f32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    area: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cx: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cy: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    parent: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    track: Option<u64>,
    #[serde(default, skip_serializing_if = "Not::not")]
    predicted: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    zones: Vec<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    angle: Option<f32>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    keypoints: Vec<[f32; 3]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    mask: Option<Mask<'a>>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    attributes: BTreeMap<String, Attribute>,
}

#[derive(Serialize, Deserialize)]
struct Mask<'a> {
    size: [u32; 2],
    counts: Cow<'a, str>,
}

#[derive(Serialize, Deserialize)]
struct Attribute {
    #[serde(skip_serializing_if = "Option::is_none")]
    label: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    confidence: Option<f32>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    embedding: Vec<f32>,
}

#[derive(Serialize, Deserialize)]
struct Event<'a> {
    r#type: Cow<'a, str>,
    rule: Cow<'a, str>,
    track: u64,
    #[serde(default, skip_serializing_if = "str::is_empty")]
    label: Cow<'a, str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    direction: Option<Cow<'a, str>>,
}

impl<'a> Region<'a> {
    fn new(region: &'a meta::Region<'_>) -> Option<Self> {
        let short = |number: f64| Some(number as f32).filter(|it| it.is_finite());
        let ([x, y, width, height], centroid) = (region.place()?.map(short), region.centroid());
        let (track, parent) = (region.track(), region.parent());
        let attribute = |meta::Attribute { name, label, confidence, embedding }| {
            (name, Attribute { label, confidence: confidence.and_then(short), embedding })
        };
        Some(Self {
            label: region.label().into(),
            x: x?,
            y: y?,
            width: width?,
            height: height?,
            confidence: region.confidence().and_then(short),
            area: region.area().map(|area| area.round() as u64),
            cx: centroid.map(|(x, _)| x),
            cy: centroid.map(|(_, y)| y),
            track,
            id: region.id(),
            parent,
            mask: region.encoded_mask().map(|(size, counts)| Mask { size, counts: counts.into() }),
            attributes: region.attributes().map(attribute).collect(),
            predicted: track.or(parent).is_some() && region.is_predicted(),
            zones: track.iter().flat_map(|_| region.zones()).map(Cow::from).collect(),
            angle: region.angle().and_then(short),
            keypoints: region.keypoints().iter().map(|point| point.map(|it| it as f32)).collect(),
        })
    }

    fn to_meta(&self, is_truncated: bool) -> Result<meta::Region<'static>, String> {
        let [x, y, width, height] = [self.x, self.y, self.width, self.height].map(f64::from);
        let outline = Outline {
            edges: [x, y, x + width, y + height],
            angle: self.angle.map(f64::from),
            keypoints: self.keypoints.iter().map(|point| point.map(f64::from)).collect(),
        };
        let mut region = meta::Region::new(&self.label, &outline);
        self.confidence.inspect(|&confidence| region.set_confidence(confidence.into()));
        self.area.inspect(|&area| region.set_area(area as f64));
        self.cx.zip(self.cy).inspect(|&centroid| region.set_centroid(centroid));
        self.track.inspect(|&track| region.set_track(track));
        self.predicted.then(|| region.set_predicted());
        is_truncated.then(|| region.set_truncated());
        region.change(&Change::Zones(self.zones.iter().map(|zone| (**zone).into()).collect()));
        self.id.inspect(|&id| region.change(&Change::Id(id)));
        self.parent.inspect(|&parent| region.set_parent(parent));
        if let Some(Mask { size: [height, width], counts }) = &self.mask {
            let mask = image::Mask::parse(Size::new(*width, *height), counts);
            region.set_mask(&mask.ok_or("a mask's `counts` must be COCO's text for its `size`")?);
        }
        if self.attributes.len() > MAX_ATTRIBUTES {
            return Err(format!("a region has more than {MAX_ATTRIBUTES} attributes"));
        }
        for (name, Attribute { label, confidence, embedding }) in &self.attributes {
            let (name, label, embedding) = (name.clone(), label.clone(), embedding.clone());
            let attribute =
                meta::Attribute { name, label, confidence: confidence.map(f64::from), embedding };
            region.change(&Change::Attribute(attribute.into()));
        }
        Ok(region)
    }
}

impl<'a> Event<'a> {
    fn new(event: &'a rules::Event) -> Self {
        let ((kind, direction), rules::Event { rule, track, label, .. }) =
            (event.kind.names(), event);
        let [kind, rule, label] = [kind, rule, label].map(Cow::from);
        Self { r#type: kind, rule, track: *track, label, direction: direction.map(Cow::from) }
    }

    fn to_event(&self) -> Result<rules::Event, String> {
        let kind = EventKind::named((&self.r#type, self.direction.as_deref())).ok_or(
            "an event's `type` must be enter, exit, dwell, or cross with a `direction` of left or right",
        )?;
        let [rule, label] = [&self.rule, &self.label].map(|text| (**text).into());
        Ok(rules::Event { kind, rule, track: self.track, label })
    }
}

/// RFC 3339, to the millisecond.
fn time_text(time: gst::ClockTime) -> Option<String> {
    let second = glib::DateTime::from_unix_utc(time.seconds().try_into().ok()?).ok()?;
    Some(format!("{}.{:03}Z", second.format("%FT%T").ok()?, time.mseconds() % 1000))
}

fn time_of(text: &str) -> Option<gst::ClockTime> {
    let time = (!text.contains('\0')).then(|| glib::DateTime::from_iso8601(text, None).ok())??;
    // GLib reads the seconds as a double, and may come out a microsecond short.
    let milliseconds = time.to_unix() * 1000 + i64::from(time.microsecond() + 1) / 1000;
    gst::ClockTime::MSECOND.checked_mul(milliseconds.try_into().ok()?)
}

pub fn write(frame: &Frame<'_>, text: &mut Vec<u8>) {
    let Stamp { source, camera, pts, time, size } = frame.stamp();
    let (regions, events) = (Vec::from_iter(frame.regions()), Vec::from_iter(frame.events()));
    let line = Line {
        source,
        camera: camera.map(Cow::from),
        pts: pts.map(gst::ClockTime::nseconds),
        time: time.and_then(time_text),
        width: size.width,
        height: size.height,
        skipped: frame.is_skipped,
        regions: regions.iter().filter_map(Region::new).collect(),
        truncated: regions.iter().any(meta::Region::is_truncated),
        events: events.iter().map(Event::new).collect(),
    };
    text.reserve(BYTES_PER_REGION * (1 + regions.len()));
    serde_json::to_writer(&mut *text, &line).expect("it has only strings and numbers");
    text.push(b'\n');
}

/// An empty buffer with the frame in its origin meta. Fields that we do not know are passed over.
pub fn read(text: &str) -> Result<gst::Buffer, String> {
    let line: Line = serde_json::from_str(text)
        .map_err(|error| error.to_string().replace(" at line 1 column ", " at column "))?;
    let Line { source, width, height, .. } = line;
    if ![width, height].iter().all(|side| (1..=MAX_SIDE).contains(side)) {
        return Err(format!(
            "`width` and `height` are {width} and {height}, but must be 1 to {MAX_SIDE}"
        ));
    }
    let pts =
        line.pts.map(|pts| gst::ClockTime::try_from(pts).ok().filter(|_| pts <= i64::MAX as u64));
    let time = line.time.as_deref().map(time_of);
    let stamp = Stamp {
        source: i32::try_from(source).map(|_| source).map_err(|_| "`source` is too large")?,
        camera: line.camera.map(String::from),
        pts: pts.map(|pts| pts.ok_or("`pts` is too large")).transpose()?,
        time: time.map(|it| it.ok_or("`time` must be as 2026-01-31T08:00:00.120Z")).transpose()?,
        size: Size::new(width, height),
    };
    let regions = line
        .regions
        .iter()
        .map(|region| region.to_meta(line.truncated))
        .collect::<Result<_, _>>()?;
    let events: Vec<_> = line.events.iter().map(Event::to_event).collect::<Result<_, _>>()?;
    Ok(origin::without_picture(&stamp, line.skipped, regions, &events))
}

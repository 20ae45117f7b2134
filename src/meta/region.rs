//! A region: something that was found in a frame, in that frame's pixels.

use std::borrow::Cow;
use std::sync::LazyLock;

use cudavision_core::image::{Affine, Outline, Rect, Size};

use super::Change;
use super::fields::*;

/// The name of a region's structure, and so of the parameters of its region-of-interest meta.
pub(super) const NAME: &str = "detection";

/// A view of a region's structure, which may have fields that we do not know. A borrowed one is
/// copied by the first change to it.
#[derive(Clone)]
pub struct Region<'a>(Cow<'a, gst::StructureRef>);

impl<'a> From<&'a gst::StructureRef> for Region<'a> {
    fn from(structure: &'a gst::StructureRef) -> Self {
        Self(Cow::Borrowed(structure))
    }
}

impl From<gst::Structure> for Region<'_> {
    fn from(structure: gst::Structure) -> Self {
        Self(Cow::Owned(structure))
    }
}

impl Region<'_> {
    pub fn new(label: &str, outline: &Outline) -> Self {
        // A copy is cheaper than a new structure, whose name must be checked and looked up.
        static EMPTY: LazyLock<gst::Structure> = LazyLock::new(|| gst::Structure::new_empty(NAME));
        let mut region = Self::from(EMPTY.clone());
        region.set_label(label);
        region.set_outline(outline);
        region
    }

    pub(super) fn borrowed(&self) -> Region<'_> {
        Region::from(&*self.0)
    }

    pub(super) fn into_structure(self) -> gst::Structure {
        self.0.into_owned()
    }

    /// Empty if it has none.
    pub fn label(&self) -> &str {
        LABEL.get(&self.0).unwrap_or_default()
    }

    /// x, y, width and height, before the box is turned.
    pub fn place(&self) -> Option<[f64; 4]> {
        let [x, y, width, height] = [&X, &Y, &WIDTH, &HEIGHT].map(|field| field.number(&self.0));
        Some([x?, y?, width?, height?])
    }

    /// A detector's number for the label.
    pub fn class(&self) -> Option<u32> {
        CLASS.number(&self.0).filter(|&class| class >= 0.0).map(|class| class as u32)
    }

    pub fn confidence(&self) -> Option<f64> {
        CONFIDENCE.number(&self.0)
    }

    /// Degrees clockwise about the box's centre.
    pub fn angle(&self) -> Option<f64> {
        ANGLE.number(&self.0)
    }

    /// How many pixels a blob covers.
    pub fn area(&self) -> Option<f64> {
        AREA.number(&self.0)
    }

    /// A blob's mean column and row.
    pub fn centroid(&self) -> Option<(f64, f64)> {
        Some((CX.number(&self.0)?, CY.number(&self.0)?))
    }

    /// Whether the frame had more blobs than were listed.
    pub fn is_truncated(&self) -> bool {
        TRUNCATED.get(&self.0) == Some(true)
    }

    pub fn track(&self) -> Option<u64> {
        track_in(&self.0)
    }

    /// Whether its box is a tracker's guess.
    pub fn is_predicted(&self) -> bool {
        PREDICTED.get(&self.0) == Some(true)
    }

    /// The names of the zones that its track is in.
    pub fn zones(&self) -> impl Iterator<Item = &str> {
        ZONES.items(&self.0).iter().filter_map(|name| name.get().ok())
    }

    /// There are none unless each has x, y and perhaps a confidence.
    pub fn keypoints(&self) -> Vec<[f64; 3]> {
        let point = |value: &glib::SendValue| {
            let numbers = value.get::<gst::ArrayRef>().ok()?;
            let confidence = numbers.get(2).map_or(Some(1.0), |it| finite(it));
            Some([finite(numbers.first()?)?, finite(numbers.get(1)?)?, confidence?])
        };
        KEYPOINTS.items(&self.0).iter().map(point).collect::<Option<_>>().unwrap_or_default()
    }

    fn outline_without_keypoints(&self) -> Option<Outline> {
        let [x, y, width, height] = self.place()?;
        Some(Outline { angle: self.angle(), ..Outline::upright([x, y, x + width, y + height]) })
    }

    pub fn outline(&self) -> Option<Outline> {
        Some(Outline { keypoints: self.keypoints(), ..self.outline_without_keypoints()? })
    }

    /// The edges of the smallest upright box around it.
    pub fn bounds(&self) -> Option<[f64; 4]> {
        Some(self.outline_without_keypoints()?.bounds())
    }

    /// The whole pixels around its box, clipped to a frame of `size`. `None` if it has no box, or
    /// lies outside the frame.
    pub fn rect(&self, size: Size) -> Option<Rect> {
        let [left, top, right, bottom] = self.bounds()?;
        let span = |start: f64, end: f64, side: u32| {
            let is_inside = end > start && start < side.into() && end > 0.0;
            let first = (start.round() as u32).min(side - 1);
            is_inside.then(|| (first, (end.round() as u32).clamp(first + 1, side) - first))
        };
        let ((x, width), (y, height)) =
            span(left, right, size.width).zip(span(top, bottom, size.height))?;
        Some(Rect::new(x, y, width, height))
    }

    pub fn set_label(&mut self, label: &str) {
        LABEL.set(self.0.to_mut(), label);
    }

    pub fn set_class(&mut self, class: u32) {
        CLASS.set(self.0.to_mut(), class as i32);
    }

    pub fn set_confidence(&mut self, confidence: f64) {
        CONFIDENCE.set_number(self.0.to_mut(), confidence);
    }

    pub fn set_area(&mut self, area: f64) {
        AREA.set_number(self.0.to_mut(), area);
    }

    pub fn set_centroid(&mut self, (x, y): (f64, f64)) {
        CX.set_number(self.0.to_mut(), x);
        CY.set_number(self.0.to_mut(), y);
    }

    pub fn set_truncated(&mut self) {
        TRUNCATED.set(self.0.to_mut(), true);
    }

    pub fn set_predicted(&mut self) {
        PREDICTED.set(self.0.to_mut(), true);
    }

    pub fn set_track(&mut self, track: u64) {
        TRACK.set(self.0.to_mut(), track);
    }

    pub fn change(&mut self, change: &Change) {
        change.apply(self.0.to_mut());
    }

    pub fn into_owned(self) -> Region<'static> {
        self.into_structure().into()
    }

    fn set_outline(&mut self, outline: &Outline) {
        let (fields, [left, top, right, bottom]) = (self.0.to_mut(), outline.edges);
        for (field, value) in
            [(&X, left), (&Y, top), (&WIDTH, right - left), (&HEIGHT, bottom - top)]
        {
            field.set_number(fields, value);
        }
        ANGLE.set_if_some(fields, outline.angle);
        if !outline.keypoints.is_empty() {
            let points = outline.keypoints.iter().map(|&point| gst::Array::new(point));
            KEYPOINTS.set(fields, gst::Array::new(points));
        }
    }

    /// Replaces its box, and forgets all else that it says in pixels.
    pub(super) fn reset_to(&mut self, rect: Rect) {
        self.set_outline(&Outline::upright(rect.edges()));
        for field in [&AREA, &CX, &CY, &ANGLE, &KEYPOINTS] {
            field.remove(self.0.to_mut());
        }
    }

    /// The region as it lies in a source frame of `size`. `None` if it misses that frame.
    pub(super) fn mapped(mut self, to_source: Affine, size: Size) -> Option<Self> {
        self.set_outline(&self.outline()?.mapped(to_source, size)?);
        if let Some(area) = self.area() {
            let [a, b, _, c, d, _] = to_source.0;
            self.set_area(area * (a * d - b * c).abs());
        }
        // A centroid is a mean of pixels' numbers, and the matrix works on their edges.
        if let Some((x, y)) = self.centroid() {
            let (x, y) = to_source.apply(x + 0.5, y + 0.5);
            self.set_centroid((x - 0.5, y - 0.5));
        }
        Some(self)
    }
}

/// Users fill in ints as well.
pub(super) fn track_in(fields: &gst::StructureRef) -> Option<u64> {
    let other = || TRACK.number(fields).filter(|&it| it >= 0.0).map(|it| it as u64);
    TRACK.is_in(fields).then(|| TRACK.get(fields).or_else(other)).flatten()
}

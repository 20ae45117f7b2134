//! A region: something that was found in a frame, in that frame's pixels.

use std::borrow::Cow;
use std::sync::LazyLock;

use cudavision_core::image::{Affine, Mask, Outline, Rect, Size};

use super::fields::*;
use super::{Attribute, Change};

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
        TRACK.whole(&self.0)
    }

    /// No other region of its frame has the same.
    pub fn id(&self) -> Option<u64> {
        ID.whole(&self.0)
    }

    /// The id of the region in whose crop it was found.
    pub fn parent(&self) -> Option<u64> {
        PARENT.whole(&self.0)
    }

    /// Its mask's rows and columns, and COCO's text for it.
    pub fn encoded_mask(&self) -> Option<([u32; 2], &str)> {
        let fields = MASK.get::<&gst::StructureRef>(&self.0)?;
        Some((SIZE.array::<i32, 2>(fields)?.map(i32::cast_unsigned), COUNTS.get(fields)?))
    }

    /// It is stretched over [`Outline::mask_rect`].
    pub fn mask(&self) -> Option<Mask> {
        let ([height, width], counts) = self.encoded_mask()?;
        Mask::parse(Size::new(width, height), counts)
    }

    pub fn attributes(&self) -> impl Iterator<Item = Attribute> {
        ATTRIBUTES.structures(&self.0).filter_map(Attribute::read)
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
        self.outline_without_keypoints()?.rect(size)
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

    pub fn set_parent(&mut self, parent: u64) {
        PARENT.set(self.0.to_mut(), parent);
    }

    pub fn set_mask(&mut self, mask: &Mask) {
        let (mut fields, Size { width, height }) = (gst::Structure::new_empty("mask"), mask.size());
        SIZE.set(&mut fields, gst::Array::new([height as i32, width as i32]));
        COUNTS.set(&mut fields, mask.counts());
        MASK.set(self.0.to_mut(), fields);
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
    pub fn mapped(mut self, to_source: Affine, size: Size) -> Option<Self> {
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

//! A camera's rules and their counts, for an overlay and for the property `counts`.

use cudavision_core::analytics::rules::{Count, Point, Rule, RuleKind};
use cudavision_core::image::{Affine, Size};

use super::fields::*;
use super::{Origin, Stamp, identity};

/// A structure for each rule. They are caps, since those are shared where an array is copied, and
/// every frame has them.
#[derive(Clone)]
pub struct List(pub(super) gst::Caps);

pub struct Listed<'a> {
    pub kind: RuleKind,
    pub name: &'a str,
    /// In fractions of the frame.
    pub points: Vec<Point>,
    pub count: Count,
}

fn counted(rule: &Rule, count: Count) -> gst::Structure {
    let mut fields = gst::Structure::new_empty(rule.kind.name());
    RULE_NAME.set(&mut fields, &*rule.name);
    match rule.kind {
        RuleKind::Line => {
            LEFT.set(&mut fields, count.left);
            RIGHT.set(&mut fields, count.right);
        }
        RuleKind::Zone => OCCUPANCY.set(&mut fields, count.occupancy),
        RuleKind::Ignore => {}
    }
    fields
}

/// An item of the property `counts`.
pub fn count_of(camera: &Stamp, rule: &Rule, count: Count) -> gst::Structure {
    let mut fields = counted(rule, count);
    SOURCE.set(&mut fields, camera.source as i32);
    CAMERA.set_if_some(&mut fields, camera.camera.as_deref());
    fields
}

/// The rules of each frame in `picture`, which is of `size`, and the map from fractions of that
/// frame to the picture.
pub fn on_picture(picture: &gst::BufferRef, size: Size) -> Vec<(List, Affine)> {
    let read = |notes: &gst::StructureRef, size: Size| {
        let to_pixels = Affine([size.width.into(), 0.0, 0.0, 0.0, size.height.into(), 0.0]);
        Some((List(RULES.get(notes)?), to_pixels))
    };
    let Some(origin) = Origin::of_picture(picture, size) else {
        return Vec::from_iter(identity::notes_of(picture).and_then(|notes| read(notes, size)));
    };
    let placed = |slot: super::Slot<'_>| {
        let (list, to_pixels) = read(&slot.0, slot.source_size()?)?;
        Some((list, to_pixels.then(slot.to_output()?)))
    };
    origin.slots().filter_map(placed).collect()
}

impl List {
    pub fn new<'a>(rules: impl Iterator<Item = (&'a Rule, Count)>) -> Self {
        let describe = |(rule, count): (&Rule, _)| {
            let (mut fields, points) = (counted(rule, count), rule.points.iter());
            POINTS.set(&mut fields, gst::Array::new(points.map(|&it| gst::Array::new(it))));
            fields
        };
        Self(rules.map(describe).collect())
    }

    pub fn followed_by(&self, other: &Self) -> Self {
        Self(self.0.iter().chain(other.0.iter()).map(ToOwned::to_owned).collect())
    }

    pub fn iter(&self) -> impl Iterator<Item = Listed<'_>> {
        self.0.iter().filter_map(|fields| {
            let kinds = [RuleKind::Line, RuleKind::Zone, RuleKind::Ignore];
            let point = |value: &glib::SendValue| {
                let numbers = value.get::<gst::ArrayRef>().ok()?;
                Some([finite(numbers.first()?)?, finite(numbers.get(1)?)?])
            };
            let [left, right, occupancy] =
                [&LEFT, &RIGHT, &OCCUPANCY].map(|field| field.get(fields).unwrap_or(0));
            Some(Listed {
                kind: kinds.into_iter().find(|kind| fields.name() == kind.name())?,
                name: RULE_NAME.get(fields)?,
                points: POINTS.items(fields).iter().filter_map(point).collect(),
                count: Count { left, right, occupancy },
            })
        })
    }
}

//! Properties that are lists of numbers.

use std::sync::Arc;

use cudavision_core::image::Rect;
use cudavision_core::ops::PlanError;
use gst::prelude::*;

const MAX_EXCLUDED: usize = 256;
const MAX_POINTS: usize = 4096;

/// The value of a list property, kept as it was given so that a bad one can be reported. It is
/// shared, since settings are copied for each batch and each camera.
#[derive(Clone, Default)]
pub struct Numbers(Arc<gst::Array>);

impl PartialEq for Numbers {
    fn eq(&self, other: &Self) -> bool {
        is_same(&self.0, &other.0)
    }
}

fn number(value: &glib::SendValue) -> Option<f64> {
    value.transform::<f64>().ok()?.get().ok()
}

fn items(value: &glib::SendValue) -> Option<&[glib::SendValue]> {
    value.get::<gst::ArrayRef>().ok().map(|array| array.as_slice())
}

fn is_same(a: &[glib::SendValue], b: &[glib::SendValue]) -> bool {
    let is_same_item = |(a, b)| match (items(a), items(b)) {
        (Some(a), Some(b)) => is_same(a, b),
        (None, None) => number(a).map(f64::to_bits) == number(b).map(f64::to_bits),
        _ => false,
    };
    a.len() == b.len() && a.iter().zip(b).all(is_same_item)
}

impl Numbers {
    pub fn new(list: gst::Array) -> Self {
        Self(list.into())
    }

    pub fn to_array(&self) -> gst::Array {
        (*self.0).clone()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns the numbers with nested lists flattened, or `None` if an item is not a number.
    pub fn parse(&self) -> Option<Vec<f64>> {
        let mut numbers = Vec::new();
        for value in self.0.iter() {
            match value.get::<gst::ArrayRef>() {
                Ok(inner) => numbers.extend(inner.iter().map(number)),
                Err(_) => numbers.push(number(value)),
            }
        }
        numbers.into_iter().collect()
    }

    pub fn refuse(&self, name: &str, wanted: &str) -> PlanError {
        let given = self.0.to_value().serialize().unwrap_or_default();
        PlanError(format!("{name} is {given}, but must be {wanted}"))
    }

    pub fn per_channel(&self, name: &str, unset: f32) -> Result<[f32; 3], PlanError> {
        match self.parse().as_deref() {
            Some([]) => Ok([unset; 3]),
            Some(&[all]) => Ok([all as f32; 3]),
            Some(&[a, b, c]) => Ok([a as f32, b as f32, c as f32]),
            _ => Err(self.refuse(name, "one number or three")),
        }
    }

    pub fn rects(&self) -> Option<Vec<Rect>> {
        let whole = |number: f64| Some(number as u32).filter(|&whole| f64::from(whole) == number);
        let numbers: Vec<_> = self.parse()?.into_iter().map(whole).collect::<Option<_>>()?;
        let (fours, []) = numbers.as_chunks() else { return None };
        let is_rect =
            |value: &glib::SendValue| value.get::<gst::ArrayRef>().is_ok_and(|it| it.len() == 4);
        let is_regular = numbers.len() == self.0.len() || self.0.iter().all(is_rect);
        is_regular.then(|| {
            fours.iter().map(|&[x, y, width, height]| Rect::new(x, y, width, height)).collect()
        })
    }

    /// The value of a property `exclude`.
    pub fn excluded(&self) -> Result<Vec<Rect>, PlanError> {
        let rects = self.rects().filter(|rects| rects.len() <= MAX_EXCLUDED);
        let wanted = format!("up to {MAX_EXCLUDED} of <x,y,width,height>, in whole pixels");
        rects.ok_or_else(|| self.refuse("exclude", &wanted))
    }

    /// One polygon or a list of them. Points are fractions of the frame.
    pub fn polygons(&self, name: &str) -> Result<Vec<Vec<[f64; 2]>>, PlanError> {
        let point = |value: &glib::SendValue| {
            let [x, y] = items(value)? else { return None };
            Some([number(x)?, number(y)?]).filter(|it| it.iter().all(|it| (0.0..=1.0).contains(it)))
        };
        let polygon = |points: &[glib::SendValue]| {
            points.iter().map(point).collect::<Option<Vec<_>>>().filter(|it| it.len() >= 3)
        };
        let many = || self.0.iter().map(|it| polygon(items(it)?)).collect::<Option<Vec<_>>>();
        let all = polygon(&self.0).map(|one| vec![one]).or_else(many);
        all.filter(|all| all.iter().map(Vec::len).sum::<usize>() <= MAX_POINTS).ok_or_else(|| {
            let points =
                "points in all, each <x,y> in fractions of the frame from 0 to 1, not in pixels";
            self.refuse(
                name,
                &format!("polygons of 3 or more points and at most {MAX_POINTS} {points}"),
            )
        })
    }

    pub fn rect(&self, name: &str) -> Result<Option<Rect>, PlanError> {
        let rects = self.rects().filter(|rects| rects.len() <= 1);
        let refused = || self.refuse(name, "<x,y,width,height>, in whole numbers from 0 on");
        Ok(rects.ok_or_else(refused)?.pop())
    }
}

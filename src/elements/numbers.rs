//! Properties that are lists of numbers.

use cudavision_core::image::Rect;
use cudavision_core::ops::PlanError;
use gst::prelude::*;

const MAX_EXCLUDED: usize = 256;

/// The value of a list property, kept as it was given so that a bad one can be reported.
#[derive(Clone, Default)]
pub struct Numbers(pub gst::Array);

impl PartialEq for Numbers {
    fn eq(&self, other: &Self) -> bool {
        let bits = |list: &Self| {
            list.parse().map(|numbers| numbers.into_iter().map(f64::to_bits).collect::<Vec<_>>())
        };
        bits(self) == bits(other)
    }
}

impl Numbers {
    /// Returns the numbers with nested lists flattened, or `None` if an item is not a number.
    pub fn parse(&self) -> Option<Vec<f64>> {
        let number = |value: &glib::SendValue| value.transform::<f64>().ok()?.get().ok();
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

    pub fn rect(&self, name: &str) -> Result<Option<Rect>, PlanError> {
        let rects = self.rects().filter(|rects| rects.len() <= 1);
        let refused = || self.refuse(name, "<x,y,width,height>, in whole numbers from 0 on");
        Ok(rects.ok_or_else(refused)?.pop())
    }
}

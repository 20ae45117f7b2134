//! Where the resized picture lands in the output, rounded as the common training code rounds it.

use std::ops::Range;

use crate::image::{Affine, Rect, Scaling, Size};
use crate::ops::{Mapping, PlanError};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, glib::Enum)]
#[enum_type(name = "GstCudaVisionFit")]
pub enum Fit {
    #[default]
    #[enum_value(name = "Keep the proportions and pad", nick = "contain")]
    Contain,
    #[enum_value(name = "Fill the output, changing the proportions", nick = "stretch")]
    Stretch,
    #[enum_value(name = "Keep the proportions and cut off the excess", nick = "cover")]
    Cover,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, glib::Enum)]
#[enum_type(name = "GstCudaVisionAlign")]
pub enum Align {
    #[default]
    #[enum_value(name = "In the centre", nick = "center")]
    Center,
    #[enum_value(name = "In the top left corner", nick = "top-left")]
    TopLeft,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, glib::Enum)]
#[enum_type(name = "GstCudaVisionRounding")]
pub enum Rounding {
    #[default]
    #[enum_value(name = "To the nearest pixel, ties to even", nick = "nearest")]
    Nearest,
    #[enum_value(name = "Down", nick = "down")]
    Down,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Geometry {
    pub target: Size,
    pub fit: Fit,
    /// With [`Fit::Cover`], the short side after resizing; 0 to just cover the target.
    pub cover_size: u32,
    pub align: Align,
    pub scale_up: bool,
    /// With [`Fit::Contain`], padding is taken modulo this; 0 to pad to the target.
    pub stride: u32,
    pub rounding: Rounding,
    pub crop: Option<Rect>,
    /// A source pixel's width over its height.
    pub pixel_aspect: f64,
}

/// One axis of a placement.
#[derive(Clone, Debug, PartialEq)]
pub struct Span {
    source: Range<u32>,
    /// The length of the whole resized picture.
    scaled: u64,
    /// Where the resized picture starts in the output. It is negative if the start is cut off.
    start: i64,
    output: u32,
}

impl Span {
    /// The output positions that hold the picture, and not padding.
    fn content(&self) -> Range<u32> {
        let end = (self.start + self.scaled as i64).min(self.output.into());
        self.start.max(0) as u32..end as u32
    }

    pub fn scaling(&self) -> Scaling {
        let first = (-self.start).max(0) as u64;
        let wanted = first..first + self.content().len() as u64;
        Scaling { source: self.source.clone(), scaled: self.scaled, wanted }
    }

    /// The gain and offset that map a source position to the output, then those that map it back.
    fn maps(&self) -> [(f64, f64); 2] {
        let (source_start, start) = (f64::from(self.source.start), self.start as f64);
        let gain = self.scaled as f64 / self.source.len() as f64;
        let inverse = self.source.len() as f64 / self.scaled as f64;
        [(gain, start - source_start * gain), (inverse, source_start - start * inverse)]
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Placement {
    pub columns: Span,
    pub rows: Span,
}

impl Placement {
    pub fn output(&self) -> Size {
        Size::new(self.columns.output, self.rows.output)
    }

    pub fn mapping(&self) -> Mapping {
        let rect = |x: &Range<u32>, y: &Range<u32>| {
            Rect::new(x.start, y.start, x.len() as u32, y.len() as u32)
        };
        let (x, y) = (self.columns.maps(), self.rows.maps());
        let [to_output, to_source] =
            [0, 1].map(|i| Affine([x[i].0, 0.0, x[i].1, 0.0, y[i].0, y[i].1]));
        Mapping {
            source: rect(&self.columns.source, &self.rows.source),
            content: rect(&self.columns.content(), &self.rows.content()),
            to_output,
            to_source,
            normalization: None,
        }
    }
}

impl Geometry {
    /// All of a picture, as large as it fits, in the centre of `target`.
    pub fn containing(target: Size) -> Self {
        let (fit, cover_size, align, stride, rounding, crop) = Default::default();
        Self {
            target,
            fit,
            cover_size,
            align,
            scale_up: true,
            stride,
            rounding,
            crop,
            pixel_aspect: 1.0,
        }
    }

    pub fn place(&self, input: Size) -> Result<Placement, PlanError> {
        let source = self.crop.unwrap_or(Rect::whole(input));
        if source.width == 0 || source.height == 0 || !source.lies_within(input) {
            return Err(PlanError(format!(
                "crop is {source}, but must be at least 1x1 and lie within the {input} frame"
            )));
        }
        let [width, height] = self.scaled(source.size());
        Ok(Placement {
            columns: self.span(source.x..source.x + source.width, width, self.target.width),
            rows: self.span(source.y..source.y + source.height, height, self.target.height),
        })
    }

    fn scaled(&self, source: Size) -> [f64; 2] {
        let sides = [f64::from(source.width) * self.pixel_aspect, f64::from(source.height)];
        let target = [self.target.width, self.target.height].map(f64::from);
        let ratios = [target[0] / sides[0], target[1] / sides[1]];
        let scaled = match self.fit {
            Fit::Stretch => return target,
            // Ultralytics and YOLOX take the ratio first, and torchvision divides last.
            Fit::Contain => sides.map(|side| side * ratios[0].min(ratios[1])),
            Fit::Cover => {
                let (from, to) = match self.cover_size {
                    0 if ratios[0] > ratios[1] => (sides[0], target[0]),
                    0 => (sides[1], target[1]),
                    size => (sides[0].min(sides[1]), f64::from(size)),
                };
                sides.map(|side| if side == from { to } else { side * to / from })
            }
        };
        if !self.scale_up && scaled[1] > sides[1] { sides } else { scaled }
    }

    fn span(&self, source: Range<u32>, scaled: f64, target: u32) -> Span {
        let rounded = match self.rounding {
            Rounding::Nearest => scaled.round_ties_even(),
            Rounding::Down => scaled.floor(),
        };
        // The upper limit keeps an extreme pixel aspect ratio from making the sums below inexact.
        let scaled = (rounded as i64).clamp(1, 1 << 48);
        let mut spare = i64::from(target) - scaled;
        if self.fit == Fit::Contain && self.stride > 0 {
            spare %= i64::from(self.stride);
        }
        let start = match self.align {
            Align::TopLeft => 0,
            Align::Center if spare >= 0 => spare / 2,
            // A centred cut rounds as torchvision's `CenterCrop` does.
            Align::Center => (spare as f64 / 2.0).round_ties_even() as i64,
        };
        Span { source, scaled: scaled as u64, start, output: (scaled + spare) as u32 }
    }
}

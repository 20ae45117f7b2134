//! Structuring elements, as OpenCV's `getStructuringElement` draws them.

use crate::image::{Rect, Size};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, glib::Enum)]
#[enum_type(name = "GstCudaVisionMorphShape")]
pub enum ElementShape {
    #[default]
    #[enum_value(name = "Rectangle", nick = "rect")]
    Rect,
    #[enum_value(name = "The anchor's row and column", nick = "cross")]
    Cross,
    #[enum_value(name = "Ellipse", nick = "ellipse")]
    Ellipse,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Element {
    pub size: Size,
    pub anchor: (u32, u32),
    /// The element is their union. Unless it is a full rectangle, each is one cell thick.
    pub parts: Vec<Rect>,
}

impl Element {
    pub fn rect(size: Size, anchor: (u32, u32)) -> Self {
        Self { size, anchor, parts: vec![Rect::whole(size)] }
    }

    pub fn new(shape: ElementShape, size: Size, anchor: (u32, u32)) -> Self {
        let parts = match shape {
            ElementShape::Cross if size.width > 1 && size.height > 1 => {
                vec![Rect::new(0, anchor.1, size.width, 1), Rect::new(anchor.0, 0, 1, size.height)]
            }
            ElementShape::Ellipse => (0..size.height).map(|y| ellipse_row(size, y)).collect(),
            ElementShape::Cross | ElementShape::Rect => return Self::rect(size, anchor),
        };
        if parts.iter().all(|part| part.width == size.width) {
            return Self::rect(size, anchor);
        }
        Self { size, anchor, parts }
    }

    pub fn is_rect(&self) -> bool {
        self.parts == [Rect::whole(self.size)]
    }

    /// The cells left of, right of, above and below the anchor.
    pub fn reach(&self) -> [u32; 4] {
        let (x, y) = self.anchor;
        [x, self.size.width - 1 - x, y, self.size.height - 1 - y]
    }
}

fn ellipse_row(size: Size, y: u32) -> Rect {
    let (centre, radius) = (size.width / 2, f64::from(size.height / 2));
    let dy = f64::from(y) - radius;
    let inverse_square = if radius == 0.0 { 0.0 } else { 1.0 / (radius * radius) };
    let share = ((radius * radius - dy * dy) * inverse_square).sqrt();
    let half = (f64::from(centre) * share).round_ties_even() as u32;
    let first = centre.saturating_sub(half);
    Rect::new(first, y, (centre + half + 1).min(size.width) - first, 1)
}

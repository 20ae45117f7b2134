//! An object's position in a picture: a box, which may be rotated, and key points.

use super::{Affine, Rect, Size};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outline {
    /// Left, top, right and bottom, before the box is rotated.
    pub edges: [f64; 4],
    /// Degrees clockwise about the box's centre.
    pub angle: Option<f64>,
    /// Each point is x, y and a confidence.
    pub keypoints: Vec<[f64; 3]>,
}

impl Outline {
    pub fn upright(edges: [f64; 4]) -> Self {
        Self { edges, ..Self::default() }
    }

    pub fn centre(&self) -> (f64, f64) {
        let [left, top, right, bottom] = self.edges;
        ((left + right) / 2.0, (top + bottom) / 2.0)
    }

    /// The corners in clockwise order, starting with the top left one of the unrotated box.
    pub fn corners(&self) -> [(f64, f64); 4] {
        let ([left, top, right, bottom], (x, y)) = (self.edges, self.centre());
        let (sine, cosine) = self.angle.unwrap_or(0.0).to_radians().sin_cos();
        [(left, top), (right, top), (right, bottom), (left, bottom)].map(|(across, down)| {
            let (across, down) = (across - x, down - y);
            (x + across * cosine - down * sine, y + across * sine + down * cosine)
        })
    }

    /// The edges of the smallest upright box around this one.
    pub fn bounds(&self) -> [f64; 4] {
        if self.angle.is_none() {
            return self.edges;
        }
        let [first, rest @ ..] = self.corners().map(|(x, y)| [x, y, x, y]);
        rest.into_iter().fold(first, super::edges::union)
    }

    /// With each side moved out by that share of the box's width or height.
    pub fn grown(&self, margin: f64) -> Self {
        let [left, top, right, bottom] = self.edges;
        let (across, down) = (margin * (right - left), margin * (bottom - top));
        let edges = [left - across, top - down, right + across, bottom + down];
        Self { edges, ..self.clone() }
    }

    /// The whole pixels around it, clipped to a picture of `size`. `None` if it lies outside.
    pub fn rect(&self, size: Size) -> Option<Rect> {
        let [left, top, right, bottom] = self.bounds();
        let span = |start: f64, end: f64, side: u32| {
            let is_inside = end > start && start < side.into() && end > 0.0;
            let first = (start.round() as u32).min(side - 1);
            is_inside.then(|| (first, (end.round() as u32).clamp(first + 1, side) - first))
        };
        let ((x, width), (y, height)) =
            span(left, right, size.width).zip(span(top, bottom, size.height))?;
        Some(Rect::new(x, y, width, height))
    }

    /// The pixels that its mask lies over. As in Ultralytics, they are those whose numbers lie in the box.
    pub fn mask_rect(&self, size: Size) -> Option<Rect> {
        Self::upright(self.bounds().map(f64::ceil)).rect(size)
    }

    /// Maps the outline into a picture of `size`, or returns `None` if it falls outside. Key points
    /// and an upright box are clipped. A rotated box is not, since it would stop being a rectangle.
    pub fn mapped(mut self, map: Affine, size: Size) -> Option<Self> {
        // In a crop that was set upright, every box is a turned one.
        self.angle = self.angle.or(map.turns().then_some(0.0));
        let clipped = if map.turns() { self.edges } else { map.map_edges(self.bounds(), size)? };
        for [x, y, _] in &mut self.keypoints {
            let (across, down) = map.apply(*x, *y);
            (*x, *y) = (across.clamp(0.0, size.width.into()), down.clamp(0.0, size.height.into()));
        }
        let Some(angle) = self.angle else { return Some(Self { edges: clipped, ..self }) };

        // A stretch makes the box a parallelogram. The result keeps that shape's area, and the
        // length and direction of the box's longer side.
        let ([a, b, _, c, d, _], [left, top, right, bottom]) = (map.0, self.edges);
        let is_tall = bottom - top > right - left;
        let (sine, cosine) = (angle + if is_tall { 90.0 } else { 0.0 }).to_radians().sin_cos();
        let (across, down) = (a * cosine + b * sine, c * cosine + d * sine);
        let turn = (cosine * down - sine * across).atan2(cosine * across + sine * down);
        let (along, athwart) = (across.hypot(down), (a * d - b * c).abs() / across.hypot(down));
        let gains = if is_tall { [athwart, along] } else { [along, athwart] };
        let (half_width, half_height) =
            ((right - left) * gains[0] / 2.0, (bottom - top) * gains[1] / 2.0);
        let (x, y) = map.apply(self.centre().0, self.centre().1);
        let edges = [x - half_width, y - half_height, x + half_width, y + half_height];
        Some(Self { edges, angle: Some(angle + turn.to_degrees()), ..self })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stretch_keeps_a_thin_box_on_its_axis() {
        let (stretch, size) = (Affine([3.0, 0.0, 10.0, 0.0, 4.0, 0.0]), Size::new(99, 99));
        let root = 2_f64.sqrt();
        // Both boxes run from (0, 0) to (2, 2), and so from (10, 0) to (16, 8) when stretched.
        let wide =
            ([1.0 - root, 0.9, 1.0 + root, 1.1], 45.0, [10.0, 0.24 * 2.0 * root, 53.130_102]);
        let tall =
            ([0.9, 1.0 - root, 1.1, 1.0 + root], -45.0, [0.24 * 2.0 * root, 10.0, -36.869_898]);
        for (edges, angle, wanted) in [wide, tall] {
            let outline = Outline { edges, angle: Some(angle), keypoints: vec![[-9.0, 2.0, 0.5]] };
            let made = outline.mapped(stretch, size).unwrap();
            let [left, top, right, bottom] = made.edges;
            let numbers = [right - left, bottom - top, made.angle.unwrap()];
            assert!(numbers.iter().zip(wanted).all(|(a, b)| (a - b).abs() < 1e-5), "{numbers:?}");
            assert_eq!((made.centre(), made.keypoints), ((13.0, 4.0), vec![[0.0, 8.0, 0.5]]));
        }
    }
}

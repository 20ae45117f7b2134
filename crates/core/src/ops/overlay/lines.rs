//! Lays out rotated boxes, key points and paths.

use super::{Drawing, Mark};
use crate::image::{MAX_SIDE, Outline, Rect};

/// A band's normal has this length, which keeps its sums within 32 bits.
const UNIT: f64 = 8192.0;
/// Key points with less confidence are not drawn, as in Ultralytics' plots.
const MIN_CONFIDENCE: f64 = 0.5;
/// `LIMBS` joins this many key points, in COCO's order for a person.
const PERSON_POINTS: usize = 17;
#[rustfmt::skip]
const LIMBS: [[usize; 2]; 19] = [
    [0, 1], [0, 2], [1, 2], [1, 3], [2, 4], [3, 5], [4, 6],
    [5, 6], [5, 7], [7, 9], [6, 8], [8, 10],
    [5, 11], [6, 12], [11, 12], [11, 13], [13, 15], [12, 14], [14, 16],
];

type Point = (f64, f64);

impl Drawing {
    /// Clips these edges to the frame, and grows them to whole chroma samples.
    fn covering(&self, [left, top, right, bottom]: [f64; 4]) -> Option<Rect> {
        let [left, top, right, bottom] = [left, top, right, bottom].map(|it| it.round() as u32);
        self.surface.snapped(Rect::new(
            left,
            top,
            right.saturating_sub(left),
            bottom.saturating_sub(top),
        ))
    }

    /// Returns a rotated box's highest corner, where its caption goes.
    pub(super) fn anchor_of(&self, outline: &Outline) -> Option<Rect> {
        outline.angle?;
        self.anchor_at(outline.corners().into_iter().min_by(|a, b| a.1.total_cmp(&b.1))?)
    }

    pub(super) fn anchor_at(&self, (x, y): Point) -> Option<Rect> {
        let size = self.surface.picture.size;
        self.surface.snapped(Rect::new(
            (x as u32).min(size.width - 1),
            (y as u32).min(size.height - 1),
            1,
            1,
        ))
    }

    fn add_line(&mut self, from: Point, to: Point, fill: [u8; 4]) {
        let grain = self.surface.grain();
        let radius = f64::from(self.line_width.max(grain[0])) / 2.0;
        let (across, down) = (to.0 - from.0, to.1 - from.1);
        let [left, top, right, bottom] =
            [from.0.min(to.0), from.1.min(to.1), from.0.max(to.0), from.1.max(to.1)];
        let Some(rect) =
            self.covering([left - radius, top - radius, right + radius, bottom + radius])
        else {
            return;
        };
        let normal = [down, -across].map(|part| (part / across.hypot(down) * UNIT).round());
        // A mark tests each sample's corner, so shift the line by half a sample to test its centre.
        let (x, y) = (from.0 - f64::from(grain[0]) / 2.0, from.1 - f64::from(grain[1]) / 2.0);
        let offset = -(normal[0] * x + normal[1] * y);
        // This skips a line far outside the frame, and one of zero length, whose offset is NaN.
        if offset.abs() < 4.0 * f64::from(MAX_SIDE) * UNIT {
            let band = [normal[0], normal[1], offset, radius * UNIT].map(|it| it.round() as i32);
            self.marks.push(Mark { band, ..self.mark(rect, fill) });
        }
    }

    pub(super) fn add_path(&mut self, points: &[Point], fill: [u8; 4]) {
        points.windows(2).for_each(|ends| self.add_line(ends[0], ends[1], fill));
    }

    /// The lines are centred on the sides.
    pub(super) fn add_turned_sides(&mut self, outline: &Outline, fill: [u8; 4]) {
        let corners = outline.corners();
        (0..4).for_each(|side| self.add_line(corners[side], corners[(side + 1) % 4], fill));
    }

    /// Adds a dot for each confident key point, and a person's limbs between them.
    pub(super) fn add_keypoints(&mut self, keypoints: &[[f64; 3]], fill: [u8; 4]) {
        let seen =
            |&[x, y, confidence]: &[f64; 3]| (confidence >= MIN_CONFIDENCE).then_some((x, y));
        let line = f64::from(self.line_width);
        for (x, y) in keypoints.iter().filter_map(seen) {
            // Two crossed rectangles approximate a round dot.
            for (across, down) in [(2.0 * line, 1.5 * line), (1.5 * line, 2.0 * line)] {
                let rect = self.covering([x - across, y - down, x + across, y + down]);
                self.marks.extend(rect.map(|rect| self.mark(rect, fill)));
            }
        }
        for ends in LIMBS.iter().filter(|_| keypoints.len() == PERSON_POINTS) {
            if let [Some(from), Some(to)] = ends.map(|end| seen(&keypoints[end])) {
                self.add_line(from, to, fill);
            }
        }
    }
}

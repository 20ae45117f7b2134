//! Lines and polygons in a frame's pixels, and where a point lies with respect to them.

use crate::image::Size;

pub type Point = [f64; 2];

/// In pixels. A box that is clipped to the frame has its foot on the border, but for rounding.
const ROUNDING: f64 = 0.01;

/// The side that an object ends on, for one who walks along the line on the picture.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Left,
    Right,
}

fn in_pixels(fractions: &[Point], size: Size) -> Vec<Point> {
    fractions.iter().map(|[x, y]| [x * f64::from(size.width), y * f64::from(size.height)]).collect()
}

/// Whether a foot is within `band` of something, by `is_near`. One on the frame's lower border may
/// be further down, and could never get clear of a line just above that border.
fn is_foot_near([x, y]: Point, band: f64, bottom: f64, is_near: impl Fn(Point) -> bool) -> bool {
    is_near([x, y]) && ((y - bottom).abs() > ROUNDING || is_near([x, y + band]))
}

#[derive(Clone, Copy)]
struct Segment {
    start: Point,
    end: Point,
    length: f64,
}

impl Segment {
    fn new(start: Point, end: Point) -> Self {
        Self { start, end, length: (end[0] - start[0]).hypot(end[1] - start[1]) }
    }

    /// How far `point` lies along it from its start, and how far to its right.
    fn locate(&self, point: Point) -> (f64, f64) {
        let [x, y] = [0, 1].map(|axis| point[axis] - self.start[axis]);
        let [dx, dy] = [0, 1].map(|axis| (self.end[axis] - self.start[axis]) / self.length);
        (x * dx + y * dy, y * dx - x * dy)
    }

    /// `is_open` says at which of its ends it goes on without end.
    fn is_within(&self, point: Point, band: f64, is_open: [bool; 2]) -> bool {
        let (along, across) = self.locate(point);
        let before = if is_open[0] { 0.0 } else { -along };
        let beyond = before.max(if is_open[1] { 0.0 } else { along - self.length }).max(0.0);
        beyond * beyond + across * across <= band * band
    }

    fn at(&self, share: f64) -> Point {
        [0, 1].map(|axis| self.start[axis] + share * (self.end[axis] - self.start[axis]))
    }
}

fn segments(points: &[Point]) -> impl Iterator<Item = Segment> {
    points.windows(2).map(|ends| Segment::new(ends[0], ends[1])).filter(|it| it.length > 0.0)
}

pub struct Line {
    segments: Vec<Segment>,
    /// It does not end where it starts.
    has_ends: bool,
    bottom: f64,
}

impl Line {
    pub fn new(fractions: &[Point], size: Size) -> Self {
        let segments = segments(&in_pixels(fractions, size)).collect();
        Self {
            segments,
            has_ends: fractions.first() != fractions.last(),
            bottom: size.height.into(),
        }
    }

    /// Whether `point` is too near to have a side. The band goes on past the line's ends, so that
    /// one who walks along the line and around its end crosses nothing.
    pub fn is_within(&self, point: Point, band: f64) -> bool {
        is_foot_near(point, band, self.bottom, |point| {
            self.segments.iter().enumerate().any(|(index, segment)| {
                let is_open = [0, self.segments.len() - 1].map(|end| self.has_ends && index == end);
                segment.is_within(point, band, is_open)
            })
        })
    }

    /// The crossings of the straight path between two points that have a side, in order. A visit
    /// to the other side that stays within `band` is none.
    pub fn crossings(&self, from: Point, to: Point, band: f64) -> Vec<Direction> {
        let (path, mut found) = (Segment::new(from, to), Vec::new());
        for (index, segment) in self.segments.iter().enumerate() {
            let [before, after] = [from, to].map(|point| segment.locate(point).1);
            if (before > 0.0) == (after > 0.0) {
                continue;
            }
            // Two segments judge the corner between them alike, so just one is crossed there.
            let [start, end] = [segment.start, segment.end].map(|point| path.locate(point).1);
            let touches =
                |at: usize, across: f64| self.has_ends && index == at && across.abs() <= ROUNDING;
            if (start > 0.0) != (end > 0.0)
                || touches(0, start)
                || touches(self.segments.len() - 1, end)
            {
                let direction = if after > 0.0 { Direction::Right } else { Direction::Left };
                found.push((before / (before - after), direction));
            }
        }
        found.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut kept: Vec<(f64, Direction)> = Vec::new();
        for (share, direction) in found {
            let is_undone = |(last, way): &mut (f64, _)| {
                *way != direction && self.is_within(path.at((*last + share) / 2.0), band)
            };
            if kept.pop_if(is_undone).is_none() {
                kept.push((share, direction));
            }
        }
        kept.into_iter().map(|(_, direction)| direction).collect()
    }
}

pub struct Polygon {
    /// The first is repeated at the end.
    corners: Vec<Point>,
    /// Those that an object can pass, which those along the frame's border are not.
    sides: Vec<Segment>,
    frame: Point,
    /// Its area over its perimeter, which for a strip is half its width.
    depth: f64,
}

impl Polygon {
    pub fn new(fractions: &[Point], size: Size) -> Self {
        let (mut corners, frame) = (in_pixels(fractions, size), in_pixels(&[[1.0; 2]], size)[0]);
        corners.push(corners[0]);
        let is_border = |side: &Segment| {
            let ends = |axis: usize| [side.start[axis], side.end[axis]];
            (0..2).any(|axis| ends(axis) == [0.0; 2] || ends(axis) == [frame[axis]; 2])
        };
        let area =
            segments(&corners).map(|it| it.length * it.locate([0.0; 2]).1 / 2.0).sum::<f64>();
        let depth = area.abs() / segments(&corners).map(|side| side.length).sum::<f64>();
        let sides = segments(&corners).filter(|side| !is_border(side)).collect();
        Self { corners, sides, frame, depth }
    }

    /// A point on or past the frame's border counts as just within it.
    pub fn contains(&self, point: Point) -> bool {
        let [x, y] = [0, 1].map(|axis| point[axis].clamp(ROUNDING, self.frame[axis] - ROUNDING));
        let is_to_the_right = |ends: &&[Point]| {
            let ([x0, y0], [x1, y1]) = (ends[0], ends[1]);
            (y0 > y) != (y1 > y) && x < x0 + (y - y0) / (y1 - y0) * (x1 - x0)
        };
        self.corners.windows(2).filter(is_to_the_right).count() % 2 == 1
    }

    /// Whether `point` is inside, unless it is too near a side to tell. Inside a thin polygon the
    /// band is narrower, or nothing could enter it.
    pub fn holds(&self, point: Point, band: f64) -> Option<bool> {
        let is_inside = self.contains(point);
        let band = if is_inside { band.min(self.depth / 2.0) } else { band };
        let is_near = |point| self.sides.iter().any(|side| side.is_within(point, band, [false; 2]));
        (!is_foot_near(point, band, self.frame[1], is_near)).then_some(is_inside)
    }
}

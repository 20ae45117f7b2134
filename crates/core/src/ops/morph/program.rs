//! Breaks an erosion or dilation by any flat element into sweeps. A sweep makes a table, a scratch
//! plane, by taking the minimum or maximum of a few shifted reads (taps) of earlier tables.
//!
//! Table 0 starts as the picture with its border around it. Each sweep makes a table whose
//! entries stand for a longer run of pixels than those it reads, so a line of n cells costs about
//! log n sweeps, and an ellipse a few taps for each of its rows (Urbach and Wilkinson, 2008).

use std::collections::HashMap;

use super::element::{Element, Part};
use super::places;
use crate::gpu::ROW_ALIGNMENT;
use crate::image::Extent;

/// The fixed cost of a sweep, measured in taps.
const SWEEP_COST: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tap {
    pub table: usize,
    /// The horizontal shift, in bytes.
    pub x: usize,
    pub y: usize,
}

/// How much larger than the picture a table is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Margin {
    pub bytes: usize,
    pub rows: usize,
}

impl Margin {
    pub fn around(self, picture: Extent) -> Extent {
        Extent { row_bytes: picture.row_bytes + self.bytes, rows: picture.rows + self.rows }
    }
}

#[derive(Clone, Debug)]
pub struct Sweep {
    pub taps: Vec<Tap>,
    /// The table that the sweep writes. It is never one that the taps read.
    pub table: usize,
    pub margin: Margin,
}

#[derive(Clone, Debug)]
pub struct Program {
    /// Where the picture starts in table 0, in bytes across and rows down. The bytes are a multiple
    /// of `ROW_ALIGNMENT`.
    pub origin: (usize, usize),
    /// The margin of table 0. No other table has a larger one.
    pub margin: Margin,
    pub tables: usize,
    pub sweeps: Vec<Sweep>,
    /// The taps of the final sweep, which writes the output.
    pub result: Vec<Tap>,
}

impl Program {
    pub fn new(element: &Element, pixel_bytes: usize) -> Self {
        let candidates = element.covers().flat_map(|parts| {
            (2..=8).map(move |radix| Builder::build(element.bounds, parts, pixel_bytes, radix))
        });
        let mut program = candidates.min_by_key(Self::cost).expect("an element has a cover");
        program.reuse_tables();
        program
    }

    fn cost(&self) -> usize {
        self.result.len()
            + self.sweeps.iter().map(|sweep| SWEEP_COST + sweep.taps.len()).sum::<usize>()
    }

    /// Renumbers the tables so that each takes the place of one that nothing reads any more.
    fn reuse_tables(&mut self) {
        let taps = self.sweeps.iter().map(|sweep| &sweep.taps).chain([&self.result]);
        let reads: Vec<_> = taps.map(|taps| taps.iter().map(|tap| tap.table).collect()).collect();
        let places = places::assign(&reads);
        self.sweeps.iter_mut().for_each(|sweep| sweep.table = places[sweep.table]);
        for tap in self.sweeps.iter_mut().flat_map(|sweep| &mut sweep.taps).chain(&mut self.result)
        {
            tap.table = places[tap.table];
        }
        self.tables = places::count(&places);
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Axis {
    Across,
    Down,
}

struct Builder {
    pixel_bytes: usize,
    /// A table's runs are at most this many times as long as those of the table that it reads.
    radix: usize,
    margins: Vec<Margin>,
    sweeps: Vec<Sweep>,
    /// The tables of runs that exist already, by source table, axis and run length.
    runs: HashMap<(usize, Axis, usize), usize>,
}

impl Builder {
    fn build(bounds: Part, parts: &[Part], pixel_bytes: usize, radix: usize) -> Program {
        let [left, right, top, bottom] = bounds.reach();
        let origin = ((left * pixel_bytes).next_multiple_of(ROW_ALIGNMENT), top);
        let margin = Margin { bytes: origin.0 + right * pixel_bytes, rows: top + bottom };
        let mut builder = Self {
            pixel_bytes,
            radix,
            margins: vec![margin],
            sweeps: Vec::new(),
            runs: HashMap::new(),
        };

        let mut result = Vec::new();
        for part in parts {
            let x = origin.0.strict_add_signed(part.left as isize * pixel_bytes as isize);
            let corner = Tap { table: 0, x, y: (part.top - bounds.top) as usize };
            result.extend(builder.rectangle(corner, part.width(), part.height()));
        }
        Program { origin, margin, tables: builder.margins.len(), sweeps: builder.sweeps, result }
    }

    fn rectangle(&mut self, corner: Tap, width: usize, height: usize) -> Vec<Tap> {
        if width == 1 {
            return self.line(corner, Axis::Down, height);
        }
        let row = self.line(corner, Axis::Across, width);
        if height == 1 {
            return row;
        }
        let table = self.sweep(row);
        self.line(Tap { table, x: 0, y: 0 }, Axis::Down, height)
    }

    /// At most `radix` taps that cover `length` cells from `start` on.
    fn line(&mut self, start: Tap, axis: Axis, length: usize) -> Vec<Tap> {
        let mut run = 1;
        while run * self.radix < length {
            run *= self.radix;
        }
        let table = self.table_of_runs(start.table, axis, run);
        let tap = |index: usize| {
            let cells = (index * run).min(length - run);
            match axis {
                Axis::Across => Tap { table, x: start.x + cells * self.pixel_bytes, ..start },
                Axis::Down => Tap { table, y: start.y + cells, ..start },
            }
        };
        (0..length.div_ceil(run)).map(tap).collect()
    }

    fn table_of_runs(&mut self, source: usize, axis: Axis, run: usize) -> usize {
        if run == 1 {
            return source;
        }
        if let Some(&table) = self.runs.get(&(source, axis, run)) {
            return table;
        }
        let taps = self.line(Tap { table: source, x: 0, y: 0 }, axis, run);
        let table = self.sweep(taps);
        self.runs.insert((source, axis, run), table);
        table
    }

    /// Adds a sweep, and returns its table. The taps must all read one table, with the farthest tap
    /// last. The new table covers only the area in which every tap can be read.
    fn sweep(&mut self, taps: Vec<Tap>) -> usize {
        let farthest = taps[taps.len() - 1];
        let source = self.margins[farthest.table];
        let margin = Margin { bytes: source.bytes - farthest.x, rows: source.rows - farthest.y };
        let table = self.margins.len();
        self.margins.push(margin);
        self.sweeps.push(Sweep { taps, table, margin });
        table
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::image::Size;
    use crate::ops::morph::drawing::Drawing;
    use crate::ops::morph::{ElementShape, Filter, MaskCell};

    /// The bytes of table 0 that a table's first entry stands for, and the table's margin.
    type Table = (BTreeSet<(usize, usize)>, Margin);

    fn swept(tables: &[Option<Table>], taps: &[Tap], margin: Margin) -> Table {
        let mut cells = BTreeSet::new();
        for tap in taps {
            let (read, room) = tables[tap.table].as_ref().expect("the table was written");
            assert!(tap.x + margin.bytes <= room.bytes && tap.y + margin.rows <= room.rows);
            cells.extend(read.iter().map(|(x, y)| (x + tap.x, y + tap.y)));
        }
        (cells, margin)
    }

    #[test]
    fn programs_cover_exactly_their_element_and_stay_within_their_tables() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..400 {
            let longest = random.choice([5, 30, 255]).unwrap();
            let size = Size::new(random.u32(1..=longest), random.u32(1..=longest));
            let anchor = (Some(random.u32(..size.width)), Some(random.u32(..size.height)));
            use ElementShape::{Cross, Diamond, Ellipse, Line, Rect};
            let shape = random.choice([Rect, Cross, Ellipse, Diamond, Line]).unwrap();
            let angle = if random.bool() { 0.0 } else { random.f64() * 360.0 };
            let filter = Filter { shape, size, anchor, angle, ..Filter::DEFAULT };
            let Ok(drawing) = Drawing::new(&filter) else { continue };
            let cells = drawing.cells(MaskCell::Hit);
            let (element, pixel_bytes) = (Element::of(&cells), random.usize(1..=4));
            let program = Program::new(&element, pixel_bytes);

            let mut tables = vec![None; program.tables];
            tables[0] = Some((BTreeSet::from([(0, 0)]), program.margin));
            for sweep in &program.sweeps {
                assert!(sweep.taps.iter().all(|tap| tap.table != sweep.table));
                tables[sweep.table] = Some(swept(&tables, &sweep.taps, sweep.margin));
            }
            let (covered, _) = swept(&tables, &program.result, Margin { bytes: 0, rows: 0 });

            let wanted = cells.iter().map(|cell| {
                let x =
                    program.origin.0.strict_add_signed(isize::from(cell.x) * pixel_bytes as isize);
                (x, program.origin.1.strict_add_signed(cell.y.into()))
            });
            assert!(covered == wanted.collect(), "{filter:?}, {pixel_bytes} bytes");
        }
    }
}

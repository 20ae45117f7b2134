//! Breaks erosion or dilation by any element into sweeps, each the extremum of a few shifted
//! tables.
//!
//! Table 0 starts as the picture with its border around it. Each sweep makes a table whose
//! entries stand for a longer run of pixels than those it reads, so a line of n cells costs about
//! log n sweeps, and an ellipse a few taps for each of its rows (Urbach and Wilkinson, 2008).

use std::collections::HashMap;

use super::element::Element;
use crate::gpu::ROW_ALIGNMENT;
use crate::image::Extent;

/// What a sweep costs before its first tap, in taps.
const SWEEP_COST: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tap {
    pub table: usize,
    /// In bytes.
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
    /// Never one that the taps read.
    pub table: usize,
    pub margin: Margin,
}

#[derive(Clone, Debug)]
pub struct Program {
    /// Where the picture starts in table 0: bytes, a whole number of vectors, and rows.
    pub origin: (usize, usize),
    /// Table 0's margin, which no other exceeds.
    pub margin: Margin,
    pub tables: usize,
    pub sweeps: Vec<Sweep>,
    /// The sweep that gives the result.
    pub result: Vec<Tap>,
}

impl Program {
    pub fn new(element: &Element, channels: usize) -> Self {
        let candidates = (2..=8).map(|radix| Builder::build(element, channels, radix));
        let mut program = candidates.min_by_key(Self::cost).expect("the range is not empty");
        program.reuse_tables();
        program
    }

    fn cost(&self) -> usize {
        self.result.len()
            + self.sweeps.iter().map(|sweep| SWEEP_COST + sweep.taps.len()).sum::<usize>()
    }

    /// Renumbers the tables so that each takes the place of one that nothing reads any more.
    fn reuse_tables(&mut self) {
        let mut last_read = vec![0; self.tables];
        for (index, taps) in
            self.sweeps.iter().map(|sweep| &sweep.taps).chain([&self.result]).enumerate()
        {
            for tap in taps {
                last_read[tap.table] = index;
            }
        }
        let mut occupants = vec![0];
        let mut places = vec![0; self.tables];
        for (index, sweep) in self.sweeps.iter_mut().enumerate() {
            let free = occupants.iter().position(|&table| last_read[table] < index);
            let place = free.unwrap_or(occupants.len());
            occupants.resize(occupants.len().max(place + 1), 0);
            (occupants[place], places[sweep.table]) = (sweep.table, place);
            sweep.table = place;
        }
        for tap in self.sweeps.iter_mut().flat_map(|sweep| &mut sweep.taps).chain(&mut self.result)
        {
            tap.table = places[tap.table];
        }
        self.tables = occupants.len();
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Axis {
    Across,
    Down,
}

struct Builder {
    channels: usize,
    /// A table's runs are at most this many times as long as those of the table that it reads.
    radix: usize,
    margins: Vec<Margin>,
    sweeps: Vec<Sweep>,
    /// The table of runs of a length along an axis of another table.
    runs: HashMap<(usize, Axis, usize), usize>,
}

impl Builder {
    fn build(element: &Element, channels: usize, radix: usize) -> Program {
        let [left, right, top, bottom] = element.reach().map(|cells| cells as usize);
        let origin = ((left * channels).next_multiple_of(ROW_ALIGNMENT), top);
        let margin = Margin { bytes: origin.0 + right * channels, rows: top + bottom };
        let mut builder = Self {
            channels,
            radix,
            margins: vec![margin],
            sweeps: Vec::new(),
            runs: HashMap::new(),
        };

        let mut result = Vec::new();
        for part in &element.parts {
            let x = origin.0 - left * channels + part.x as usize * channels;
            let corner = Tap { table: 0, x, y: part.y as usize };
            result.extend(builder.rectangle(corner, part.width as usize, part.height as usize));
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
                Axis::Across => Tap { table, x: start.x + cells * self.channels, ..start },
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

    /// Adds a sweep over as much as its taps can all read, which lie in one table, farthest last.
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
    use crate::ops::morph::ElementShape;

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
            let anchor = (random.u32(..size.width), random.u32(..size.height));
            let shape = random
                .choice([ElementShape::Rect, ElementShape::Cross, ElementShape::Ellipse])
                .unwrap();
            let (element, channels) =
                (Element::new(shape, size, anchor), random.choice([1, 3, 4]).unwrap());
            let program = Program::new(&element, channels);

            let mut tables = vec![None; program.tables];
            tables[0] = Some((BTreeSet::from([(0, 0)]), program.margin));
            for sweep in &program.sweeps {
                assert!(sweep.taps.iter().all(|tap| tap.table != sweep.table));
                tables[sweep.table] = Some(swept(&tables, &sweep.taps, sweep.margin));
            }
            let (covered, _) = swept(&tables, &program.result, Margin { bytes: 0, rows: 0 });

            let corner = (
                program.origin.0 - anchor.0 as usize * channels,
                program.origin.1 - anchor.1 as usize,
            );
            let cells = element.parts.iter().flat_map(|part| {
                (part.y..part.y + part.height)
                    .flat_map(|y| (part.x..part.x + part.width).map(move |x| (x, y)))
            });
            let wanted =
                cells.map(|(x, y)| (corner.0 + x as usize * channels, corner.1 + y as usize));
            assert!(
                covered == wanted.collect(),
                "{shape:?} {size} at {anchor:?}, {channels} channels"
            );
        }
    }
}

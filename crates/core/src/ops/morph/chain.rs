//! Expands the user's steps into stages.

use std::collections::HashMap;

use super::adaptive::{self, DIRECTIONS, Guide, SIZES};
use super::drawing::Drawing;
use super::element::{Cell, Element, Part};
use super::program::Program;
use super::stage::{
    CellLists, Extremum, Merge, Outside, Pass, Pixels, Stage, Stages, Task, Value, Window,
};
use super::step::{
    Adaptive, Border, Filter, MAX_ELEMENT_SIDE, MaskCell, Operation, Step, Threshold,
};
use crate::ops::PlanError;

/// A border level so far outside the range of samples that it never wins, whatever its weight.
const FAR: i32 = 1 << 20;

/// A rectangle wider than this many bytes is faster as separate horizontal and vertical passes.
const WIDEST_AT_ONCE: usize = 96;
/// The horizontal pass is then split into pieces of at most this many bytes, which is half of what
/// a warp holds.
const WIDEST_PIECE: usize = 128;
/// A rectangle that needs more pieces than this is faster with the sweep kernels.
const MOST_PIECES: usize = 4;

pub fn spell(steps: &[Step], pixels: Pixels) -> Result<Stages, PlanError> {
    let stages = Stages { pixels, list: Vec::new(), windows: Vec::new(), cell_lists: Vec::new() };
    let mut chain = Chain { stages, known_windows: HashMap::new() };
    for step in steps {
        let input = chain.stages.list.len();
        match step {
            Step::Filter(filter) => chain.push_filter(filter, input)?,
            &Step::Threshold(mut threshold) => {
                if let Threshold::Level(level) = &mut threshold {
                    *level = pixels.white().min(*level);
                }
                chain.push(Task::Threshold(threshold), input);
            }
        }
    }
    Ok(chain.stages)
}

/// The passes that make up one erosion or dilation of a step, and how often they are repeated.
enum Recipe {
    /// Windows that are applied in turn.
    Flat(Vec<usize>, u32),
    Listed {
        lists: usize,
        choices: Option<Value>,
        repeats: u32,
    },
    Sized {
        windows: [usize; SIZES],
        choices: Value,
        repeats: u32,
    },
}

struct Chain {
    stages: Stages,
    known_windows: HashMap<Element, usize>,
}

impl Chain {
    fn push(&mut self, task: Task, source: Value) -> Value {
        self.stages.list.push(Stage { task, source, merge: None });
        self.stages.list.len()
    }

    fn push_filter(&mut self, filter: &Filter, input: Value) -> Result<(), PlanError> {
        use Extremum::{Max, Min};
        let drawing = Drawing::new(filter)?;
        if filter.operation == Operation::HitMiss {
            self.push_hit_miss(filter, drawing, input);
            return Ok(());
        }
        let recipe = self.recipe(filter, drawing, input);
        let mut apply = |extrema: &[Extremum]| {
            extrema
                .iter()
                .fold(input, |value, &extremum| self.apply(filter, &recipe, extremum, value))
        };
        let (extrema, merge): (&[_], _) = match filter.operation {
            Operation::Erode | Operation::HitMiss => (&[Min], None),
            Operation::Dilate => (&[Max], None),
            Operation::Open => (&[Min, Max], None),
            Operation::Close => (&[Max, Min], None),
            Operation::TopHat => (&[Min, Max], Some((Merge::FromOther, input))),
            Operation::BlackHat => (&[Max, Min], Some((Merge::LessOther, input))),
            Operation::Gradient => (&[Max], Some((Merge::LessOther, apply(&[Min])))),
        };
        let result = apply(extrema);
        self.stages.list[result - 1].merge = merge;
        Ok(())
    }

    /// The miss cells call for an erosion of the picture's complement. That is computed as the
    /// complement of a dilation, whose border value is complemented too.
    fn push_hit_miss(&mut self, filter: &Filter, drawing: Drawing<'_>, input: Value) {
        let white = self.stages.pixels.white();
        let mut apply = |filter: &Filter, kind, extremum| {
            let cells = Some(drawing.cells(kind)).filter(|cells| !cells.is_empty())?;
            let recipe = self.flat(filter, &cells, drawing.frame);
            Some(self.apply(filter, &recipe, extremum, input))
        };
        let hits = apply(filter, MaskCell::Hit, Extremum::Min);
        let border_value = white.saturating_sub(filter.border_value);
        let complement = Filter { border_value, ..filter.clone() };
        if let Some(misses) = apply(&complement, MaskCell::Miss, Extremum::Max) {
            let merge = hits.map_or((Merge::Complement, input), |hits| (Merge::OutOfOther, hits));
            self.stages.list[misses - 1].merge = Some(merge);
        }
    }

    fn recipe(&mut self, filter: &Filter, drawing: Drawing<'_>, input: Value) -> Recipe {
        let cells = |drawing: Drawing<'_>| drawing.cells(MaskCell::Hit);
        let repeats = filter.iterations;
        if repeats == 0 || (filter.adaptive == Adaptive::None && filter.weights.is_none()) {
            return self.flat(filter, &cells(drawing), drawing.frame);
        }
        if filter.adaptive == Adaptive::None {
            return Recipe::Listed {
                lists: self.lists(vec![cells(drawing)]),
                choices: None,
                repeats,
            };
        }
        let choices = self.push(Task::Guide(Guide::new(filter, drawing.frame)), input);
        if filter.adaptive == Adaptive::Direction {
            let lines = (0..DIRECTIONS).map(|choice| cells(adaptive::turned(drawing, choice)));
            return Recipe::Listed {
                lists: self.lists(lines.collect()),
                choices: Some(choices),
                repeats,
            };
        }
        let windows = std::array::from_fn(|choice| {
            // Turning can lose all the cells of a small shape whose anchor lies outside it.
            let cells =
                Some(cells(adaptive::shrunk(drawing, choice))).filter(|cells| !cells.is_empty());
            self.window(cells.map_or(Element::rect(Part::default()), |cells| Element::of(&cells)))
        });
        Recipe::Sized { windows, choices, repeats }
    }

    fn flat(&mut self, filter: &Filter, cells: &[Cell], frame: Part) -> Recipe {
        let element = Element::of(cells);
        let fills_frame = element.is_rect() && element.bounds == frame;
        if !fills_frame && filter.iterations > 0 {
            return Recipe::Flat(vec![self.window(element)], filter.iterations);
        }
        // OpenCV grows a rectangle instead of repeating it, which differs under a mirrored border.
        // The growth is capped at twice the picture's size, since by then even a mirrored border
        // only repeats pixels that are already covered.
        let pixels = self.stages.pixels;
        let [left, right, top, bottom] =
            frame.reach().map(|cells| cells * filter.iterations as usize);
        let [left, right] = [left, right].map(|cells| cells.min(2 * pixels.width()) as i32);
        let [top, bottom] = [top, bottom].map(|cells| cells.min(2 * pixels.extent.rows) as i32);
        let grown = Part { left: -left, right, top: -top, bottom };
        let is_filled =
            matches!(self.outside(filter, &Element::rect(grown), Extremum::Min), Outside::Fill(_));
        let pieces = pieces(grown, pixels.bytes, is_filled);
        Recipe::Flat(pieces.into_iter().map(|part| self.window(Element::rect(part))).collect(), 1)
    }

    fn window(&mut self, element: Element) -> usize {
        let Stages { windows, pixels, .. } = &mut self.stages;
        *self.known_windows.entry(element).or_insert_with_key(|element| {
            let program = Program::new(element, pixels.bytes);
            windows.push(Window { element: element.clone(), program });
            windows.len() - 1
        })
    }

    fn lists(&mut self, lists: Vec<Vec<Cell>>) -> usize {
        let (length, cells) = (lists[0].len(), lists.concat());
        let bounds = Part::around(cells.iter().map(Part::of));
        self.stages.cell_lists.push(CellLists { cells, length, bounds });
        self.stages.cell_lists.len() - 1
    }

    /// Adds at least one stage, and gives the value of the last.
    fn apply(
        &mut self,
        filter: &Filter,
        recipe: &Recipe,
        extremum: Extremum,
        input: Value,
    ) -> Value {
        match *recipe {
            Recipe::Flat(ref windows, repeats) => (0..repeats)
                .flat_map(|_| windows)
                .fold(input, |value, &window| self.push_flat(filter, window, extremum, value)),
            Recipe::Listed { lists, choices, repeats } => {
                let outside = self.border(filter, extremum.sign() * FAR);
                let pass = Pass { extremum, outside, element: lists };
                (0..repeats).fold(input, |value, _| self.push(Task::Listed(pass, choices), value))
            }
            Recipe::Sized { windows, choices, repeats } => (0..repeats).fold(input, |value, _| {
                let mut made = HashMap::from([(windows[SIZES - 1], value)]);
                let candidates = windows.map(|window| {
                    *made
                        .entry(window)
                        .or_insert_with(|| self.push_flat(filter, window, extremum, value))
                });
                self.push(Task::Select(candidates), choices)
            }),
        }
    }

    fn push_flat(
        &mut self,
        filter: &Filter,
        window: usize,
        extremum: Extremum,
        source: Value,
    ) -> Value {
        let outside = self.outside(filter, &self.stages.windows[window].element, extremum);
        self.push(Task::Flat(Pass { extremum, outside, element: window }), source)
    }

    fn outside(&self, filter: &Filter, element: &Element, extremum: Extremum) -> Outside {
        let ignored = if extremum == Extremum::Min { self.stages.pixels.white().into() } else { 0 };
        // Such elements already cover every pixel that the border would repeat. So the border can
        // be ignored, which lets the faster kernels take the pass.
        match (self.border(filter, ignored), &element.stairs) {
            (Outside::Replicate, Some(_)) => Outside::Fill(ignored),
            (Outside::Reflect, Some(parts)) if parts.iter().all(|part| part.is_centred()) => {
                Outside::Fill(ignored)
            }
            (outside, _) => outside,
        }
    }

    fn border(&self, filter: &Filter, ignored: i32) -> Outside {
        match filter.border {
            Border::Ignore => Outside::Fill(ignored),
            Border::Constant => {
                Outside::Fill(filter.border_value.min(self.stages.pixels.white()).into())
            }
            Border::Replicate => Outside::Replicate,
            Border::Reflect => Outside::Reflect,
        }
    }
}

/// Splits `whole` into rectangles that have the same effect when applied in turn. Its width can be
/// split only if the border is a constant fill.
fn pieces(whole: Part, pixel_bytes: usize, is_filled: bool) -> Vec<Part> {
    let (across, down) = (Part { top: 0, bottom: 0, ..whole }, Part { left: 0, right: 0, ..whole });
    let bytes = (whole.width() - 1) * pixel_bytes;
    let count = bytes.div_ceil(WIDEST_PIECE);
    if is_filled && bytes > WIDEST_AT_ONCE && count <= MOST_PIECES {
        // The shares differ by at most one, and add up to `cells`.
        let share = |cells: i32, index: usize| (cells + index as i32) / count as i32;
        let piece = |index| Part {
            left: -share(-whole.left, index),
            right: share(whole.right, index),
            ..across
        };
        return (0..count).map(piece).chain((whole.height() > 1).then_some(down)).collect();
    }
    // For a larger rectangle, the padded copy that one pass needs would be far larger than the
    // picture.
    if whole.width().max(whole.height()) > MAX_ELEMENT_SIDE as usize {
        vec![across, down]
    } else {
        vec![whole]
    }
}

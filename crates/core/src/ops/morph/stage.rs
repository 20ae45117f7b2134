//! A stage is a pass over a whole plane, which makes a new plane.

use super::adaptive::{Guide, SIZES};
use super::element::{Cell, Element, Part};
use super::program::Program;
use super::step::Threshold;
use crate::image::Extent;

/// Names a plane in a chain: the input is 0, and the result of stage `i` is `i + 1`.
pub type Value = usize;

/// The size and sample format that all planes of a chain share.
#[derive(Clone, Copy, Debug)]
pub struct Pixels {
    pub extent: Extent,
    /// The bytes of a pixel. If there are four, the last is alpha and is copied unfiltered.
    pub bytes: usize,
    /// The bits of a sample: 8, or 10 or 16 at the bottom of two bytes.
    pub bits: u32,
}

impl Pixels {
    pub fn sample_bytes(self) -> usize {
        self.bits.div_ceil(8) as usize
    }

    pub fn channels(self) -> usize {
        self.bytes / self.sample_bytes()
    }

    pub fn width(self) -> usize {
        self.extent.row_bytes / self.bytes
    }

    /// The highest level. No stage gives a higher one, even if the sample's bytes could hold it.
    pub fn white(self) -> u16 {
        u16::MAX >> (16 - self.bits)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extremum {
    Min,
    Max,
}

impl Extremum {
    /// Multiplying the samples by this turns either extremum into a minimum.
    pub fn sign(self) -> i32 {
        if self == Self::Min { 1 } else { -1 }
    }
}

/// What a stage takes the pixels outside the picture to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outside {
    /// A constant level. It lies between black and white, unless the stage has weights.
    Fill(i32),
    Replicate,
    Reflect,
}

/// An erosion or a dilation.
#[derive(Clone, Copy, Debug)]
pub struct Pass {
    pub extremum: Extremum,
    pub outside: Outside,
    /// An index into `Stages::windows` for a flat pass, or `Stages::cell_lists` for a listed one.
    pub element: usize,
}

#[derive(Clone, Debug)]
pub enum Task {
    Flat(Pass),
    /// A pass that visits the element's cells one by one. If there is a value, that plane says
    /// which list of cells each sample uses.
    Listed(Pass, Option<Value>),
    /// Makes a plane that says which element each sample uses.
    Guide(Guide),
    /// Copies each sample from one of these planes. The stage's source says which.
    Select([Value; SIZES]),
    Threshold(Threshold),
}

/// How a stage's result is combined with another value. Subtractions saturate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Merge {
    /// other - result
    FromOther = 1,
    /// result - other
    LessOther,
    /// other & !result
    OutOfOther,
    /// white - result
    Complement,
}

#[derive(Clone, Debug)]
pub struct Stage {
    pub task: Task,
    pub source: Value,
    pub merge: Option<(Merge, Value)>,
}

impl Stage {
    /// The stage's source, followed by any other planes that its task reads.
    pub fn operands(&self) -> Vec<Value> {
        let others = match &self.task {
            Task::Listed(_, choices) => choices.as_slice(),
            Task::Select(candidates) => candidates,
            _ => &[],
        };
        [&[self.source], others].concat()
    }

    pub fn reads(&self) -> Vec<Value> {
        self.operands().into_iter().chain(self.merge.map(|(_, other)| other)).collect()
    }
}

pub struct Window {
    pub element: Element,
    pub program: Program,
}

/// One list of cells for each choice of element. Every list has `length` cells.
pub struct CellLists {
    pub cells: Vec<Cell>,
    pub length: usize,
    pub bounds: Part,
}

impl CellLists {
    pub fn count(&self) -> usize {
        self.cells.len() / self.length
    }
}

pub struct Stages {
    pub pixels: Pixels,
    /// The last stage makes the output.
    pub list: Vec<Stage>,
    pub windows: Vec<Window>,
    pub cell_lists: Vec<CellLists>,
}

impl Stages {
    pub fn reads(&self) -> Vec<Vec<Value>> {
        self.list.iter().map(Stage::reads).collect()
    }
}

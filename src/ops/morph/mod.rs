//! Grey-level morphology, as OpenCV's `morphologyEx` does it.

mod cpu;
mod element;
mod gpu;
mod program;

pub use element::ElementShape;

use self::element::Element;
use self::program::Program;
use super::{LoadedPlan, Plan, PlanError};
use crate::gpu::Queue;
use crate::image::{Extent, Family, Picture, Plane, PlaneMut, Size};

/// The longest side of an element.
pub const MAX_ELEMENT_SIDE: u32 = 255;
pub const MAX_ITERATIONS: u32 = 255;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, glib::Enum)]
#[enum_type(name = "GstCudaVisionMorphOperation")]
pub enum Operation {
    #[default]
    #[enum_value(name = "The minimum under the element", nick = "erode")]
    Erode,
    #[enum_value(name = "The maximum under the element", nick = "dilate")]
    Dilate,
    #[enum_value(name = "Erode, then dilate", nick = "open")]
    Open,
    #[enum_value(name = "Dilate, then erode", nick = "close")]
    Close,
    #[enum_value(name = "The dilation less the erosion", nick = "gradient")]
    Gradient,
    #[enum_value(name = "The input less its opening", nick = "tophat")]
    TopHat,
    #[enum_value(name = "The closing less the input", nick = "blackhat")]
    BlackHat,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, glib::Enum)]
#[enum_type(name = "GstCudaVisionBorder")]
pub enum Border {
    #[default]
    #[enum_value(name = "Pixels outside the picture do not count", nick = "ignore")]
    Ignore,
    #[enum_value(name = "Repeat the edge: aaa|abcd", nick = "replicate")]
    Replicate,
    #[enum_value(name = "Mirror about the edge: dcb|abcd", nick = "reflect")]
    Reflect,
    #[enum_value(name = "Use border-value", nick = "constant")]
    Constant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Params {
    pub operation: Operation,
    pub shape: ElementShape,
    pub size: Size,
    /// `None` is the middle.
    pub anchor: (Option<u32>, Option<u32>),
    pub iterations: u32,
    pub border: Border,
    pub border_value: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Extremum {
    Min,
    Max,
}

/// What one stage takes the pixels outside the picture to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Outside {
    Fill(u8),
    Replicate,
    Reflect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Slot {
    Input,
    Output,
    Scratch(usize),
}

/// A saturating subtraction that ends a stage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Subtraction {
    /// The slot less the result.
    From(Slot),
    /// The result less the slot.
    Of(Slot),
}

/// One erosion or dilation of a whole plane.
#[derive(Clone, Copy, Debug)]
struct Stage {
    window: usize,
    extremum: Extremum,
    outside: Outside,
    from: Slot,
    to: Slot,
    subtraction: Option<Subtraction>,
}

struct Window {
    element: Element,
    program: Program,
}

pub struct Morph {
    /// The extent of each plane that is filtered. Later planes, chroma, are copied.
    extent: Extent,
    filtered_planes: usize,
    /// Bytes to a pixel. With four, the last of them is copied.
    channels: usize,
    windows: Vec<Window>,
    stages: Vec<Stage>,
    scratch_planes: usize,
    host_scratch: cpu::Scratch,
}

impl Morph {
    /// YUV is filtered on luma. Its chroma is copied if the output has planes for it.
    pub fn plan(params: &Params, input: Picture) -> Result<Self, PlanError> {
        let (elements, repeats) = iterated(element(params)?, params.iterations, input.size);
        let mut chain =
            Chain { params, elements: &elements, repeats, stages: Vec::new(), scratch_planes: 0 };
        chain.push_operation();
        let Chain { stages, scratch_planes, .. } = chain;

        let extents = input.extents();
        let channels = input.format.pixel_bytes()[0];
        let window = |element| Window { program: Program::new(&element, channels), element };
        Ok(Self {
            extent: extents[0],
            filtered_planes: if input.format.family() == Family::Rgb { extents.len() } else { 1 },
            channels,
            windows: elements.into_iter().map(window).collect(),
            stages,
            scratch_planes,
            host_scratch: cpu::Scratch::default(),
        })
    }
}

impl Plan for Morph {
    fn run(&mut self, input: &[Plane<'_>], output: &mut [PlaneMut<'_>]) {
        let mut scratch = std::mem::take(&mut self.host_scratch);
        cpu::run(self, &mut scratch, input, output);
        self.host_scratch = scratch;
    }

    fn load(&self, queue: &Queue<'_>) -> crate::gpu::Result<Box<dyn LoadedPlan>> {
        Ok(Box::new(gpu::Loaded::new(queue, self)?))
    }
}

fn element(params: &Params) -> Result<Element, PlanError> {
    let size = params.size;
    let anchor = |name: &str, given: Option<u32>, side: u32| match given {
        None => Ok(side / 2),
        Some(at) if at < side => Ok(at),
        Some(at) => Err(PlanError(format!(
            "{name} is {at}, outside the {size} element: use 0 to {}, or -1 for the middle",
            side - 1
        ))),
    };
    let x = anchor("anchor-x", params.anchor.0, size.width)?;
    let y = anchor("anchor-y", params.anchor.1, size.height)?;
    Ok(Element::new(params.shape, size, (x, y)))
}

/// The elements that make one erosion when applied in turn, and how often to go through them.
fn iterated(element: Element, iterations: u32, picture: Size) -> (Vec<Element>, u32) {
    if !element.is_rect() && iterations > 0 {
        return (vec![element], iterations);
    }
    // OpenCV grows a rectangle instead of repeating it, which differs under a mirrored border.
    // Even that border has shown all it can after two lengths of the picture.
    let [left, right, top, bottom] = element.reach().map(|cells| cells * iterations);
    let [left, right] = [left, right].map(|cells| cells.min(2 * picture.width));
    let [top, bottom] = [top, bottom].map(|cells| cells.min(2 * picture.height));
    let (width, height) = (left + right + 1, top + bottom + 1);
    if width.max(height) <= MAX_ELEMENT_SIDE {
        return (vec![Element::rect(Size::new(width, height), (left, top))], 1);
    }
    // One axis at a time, or the border's corners would dwarf the picture.
    let across = Element::rect(Size::new(width, 1), (left, 0));
    (vec![across, Element::rect(Size::new(1, height), (0, top))], 1)
}

/// Spells an operation as stages.
struct Chain<'a> {
    params: &'a Params,
    elements: &'a [Element],
    repeats: u32,
    stages: Vec<Stage>,
    scratch_planes: usize,
}

impl Chain<'_> {
    fn push_operation(&mut self) {
        use Extremum::{Max, Min};
        let (extrema, subtraction): (&[_], _) = match self.params.operation {
            Operation::Erode => (&[Min], None),
            Operation::Dilate => (&[Max], None),
            Operation::Open => (&[Min, Max], None),
            Operation::Close => (&[Max, Min], None),
            Operation::TopHat => (&[Min, Max], Some(Subtraction::From(Slot::Input))),
            Operation::BlackHat => (&[Max, Min], Some(Subtraction::Of(Slot::Input))),
            Operation::Gradient => (&[Max], Some(Subtraction::Of(self.push(&[Min], None)))),
        };
        let kept = subtraction.map(|(Subtraction::From(slot) | Subtraction::Of(slot))| slot);
        self.push(extrema, kept);

        let last = self.stages.last_mut().expect("every operation has a stage");
        (last.to, last.subtraction) = (Slot::Output, subtraction);
        let used = |stage: &Stage| if let Slot::Scratch(index) = stage.to { index + 1 } else { 0 };
        self.scratch_planes = self.stages.iter().map(used).max().unwrap_or(0);
    }

    /// Applies `extrema` to the input in turn, sparing the slot `kept`. Gives the result's slot.
    fn push(&mut self, extrema: &[Extremum], kept: Option<Slot>) -> Slot {
        let mut from = Slot::Input;
        for &extremum in extrema {
            for (window, element) in
                (0..self.repeats).flat_map(|_| self.elements.iter().enumerate())
            {
                let mut slots = (0..3).map(Slot::Scratch);
                let to =
                    slots.find(|&slot| slot != from && Some(slot) != kept).expect("two are taken");
                let outside = self.outside(element, extremum);
                self.stages.push(Stage { window, extremum, outside, from, to, subtraction: None });
                from = to;
            }
        }
        from
    }

    fn outside(&self, element: &Element, extremum: Extremum) -> Outside {
        let ignored = Outside::Fill(if extremum == Extremum::Min { 255 } else { 0 });
        let [left, right, top, bottom] = element.reach();
        match self.params.border {
            Border::Ignore => ignored,
            Border::Constant => Outside::Fill(self.params.border_value),
            // These rectangles already cover each pixel that the border would bring in.
            Border::Replicate if element.is_rect() => ignored,
            Border::Reflect if element.is_rect() && left == right && top == bottom => ignored,
            Border::Replicate => Outside::Replicate,
            Border::Reflect => Outside::Reflect,
        }
    }
}

//! Turns any picture into a model's input: converts it to RGB, then resizes, pads and normalises
//! it. Each step rounds to eight bits, as it would if OpenCV did them one after the other.

mod batch;
mod cpu;
mod gpu;
mod placement;

pub use batch::{LoadedBatch, Slot};
pub use gpu::Loaded;
pub use placement::{Align, Fit, Geometry, Placement, Rounding};

use super::{LoadedPlan, Mapping, Plan, PlanError};
use crate::gpu::Queue;
use crate::image::{
    Colorimetry, ElementType, Family, Interpolation, Picture, Plane, PlaneMut, Rect, Resampling,
    Scaling, Shape, Source,
};

/// `value = (level / divisor - mean) / std`, with channels in the tensor's order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Normalization {
    pub divisor: f32,
    pub mean: [f32; 3],
    pub std: [f32; 3],
}

impl Normalization {
    /// The values are the levels.
    pub const NONE: Self = Self { divisor: 1.0, mean: [0.0; 3], std: [1.0; 3] };

    /// The output value for each of the 256 levels of each channel, as the bits of an `element`.
    pub fn table(&self, element: ElementType) -> Result<Vec<u32>, PlanError> {
        let entry = |index: usize| {
            let (channel, level) = (index / 256, (index % 256) as f32);
            let value = (level / self.divisor - self.mean[channel]) / self.std[channel];
            let half = half::f16::from_f32(value);
            match element {
                ElementType::Uint8 => Some(level as u32),
                ElementType::Float16 => half.is_finite().then_some(half.to_bits().into()),
                ElementType::Float32 => value.is_finite().then_some(value.to_bits()),
            }
        };
        (0..3 * 256).map(entry).collect::<Option<_>>().ok_or_else(|| {
            let Self { divisor, mean, std } = self;
            PlanError(format!(
                "divisor {divisor}, mean {mean:?} and std {std:?} give values that {} cannot hold; \
                 divisor and std must not be 0",
                element.name()
            ))
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Params {
    pub geometry: Geometry,
    pub interpolation: Interpolation,
    pub colorimetry: Colorimetry,
    pub pad: u8,
    /// Whether a tensor's first channel is blue. A picture's order comes from its format.
    pub blue_first: bool,
    pub normalization: Normalization,
}

pub struct Letterbox {
    source: Source,
    resampling: Resampling,
    content: Rect,
    mapping: Option<Mapping>,
    pad: u8,
    /// Whether the resized picture is turned to grey, in one plane.
    is_grey: bool,
    /// The elements that a pixel has in one plane: 1 for planar output, 3 or 4 for interleaved.
    pixel_elements: usize,
    element_bytes: usize,
    values: Vec<u32>,
}

impl Letterbox {
    /// A plan that converts to RGB and does not resize. `output` has the source's size.
    pub(super) fn unscaled(source: Source, output: Picture) -> Self {
        let whole =
            |side: u32| Scaling { source: 0..side, scaled: side.into(), wanted: 0..side.into() };
        let axes = [output.size.width, output.size.height].map(whole);
        Self {
            source,
            resampling: Resampling::new(Interpolation::Nearest, axes.each_ref()),
            content: Rect::whole(output.size),
            mapping: None,
            pad: 0,
            is_grey: false,
            pixel_elements: output.format.pixel_bytes()[0],
            element_bytes: 1,
            values: (0..3).flat_map(|_| 0..256).collect(),
        }
    }

    pub fn plan(params: &Params, input: Picture, output: Shape) -> Result<Self, PlanError> {
        let (format, element, blue_first) = match output {
            Shape::Labels(_) => unreachable!("no caps of a letterbox have them"),
            Shape::Picture(picture) => {
                (picture.format, ElementType::Uint8, picture.format.is_reversed())
            }
            Shape::Tensor(tensor) => (
                tensor.as_picture().format,
                tensor.element,
                params.blue_first && tensor.channels > 1,
            ),
        };
        let is_grey = format.family() == Family::Gray;
        let Normalization { mean, std, .. } = params.normalization;
        if is_grey && (mean != [mean[0]; 3] || std != [std[0]; 3]) {
            return Err(PlanError(format!(
                "mean is {mean:?} and std {std:?}, but a tensor of one channel takes one of each"
            )));
        }

        let placement = params.geometry.place(input.size)?;
        if placement.output() != output.size() {
            let (made, wanted) = (placement.output(), output.size());
            return Err(PlanError(format!(
                "the properties give {made}, but the caps say {wanted}"
            )));
        }
        let normalization = (element != ElementType::Uint8).then_some(params.normalization);
        let mapping = Mapping { normalization, ..placement.mapping() };
        let axes = [placement.columns.scaling(), placement.rows.scaling()];
        Ok(Self {
            source: Source::new(input, params.colorimetry, None, blue_first),
            resampling: Resampling::new(params.interpolation, axes.each_ref()),
            content: mapping.content,
            mapping: Some(mapping),
            pad: params.pad,
            is_grey,
            pixel_elements: format.pixel_bytes()[0],
            element_bytes: element.bytes(),
            values: params.normalization.table(element)?,
        })
    }
}

impl Plan for Letterbox {
    fn as_batched(&self) -> Option<&dyn super::Batched> {
        Some(self)
    }

    fn mapping(&self) -> Option<Mapping> {
        self.mapping
    }

    fn run(&mut self, input: &[Plane<'_>], output: &mut [PlaneMut<'_>]) {
        cpu::run(self, input, output);
    }

    fn load(&self, queue: &Queue<'_>) -> crate::gpu::Result<Box<dyn LoadedPlan>> {
        Ok(Box::new(gpu::Loaded::new(queue, self)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::image::{Format, MAX_SIDE, Size};

    fn random_size(random: &mut fastrand::Rng) -> Size {
        let mut side = || match random.u8(..4) {
            0 => random.u32(1..4),
            1 => MAX_SIDE - random.u32(..3),
            _ => random.u32(1..=MAX_SIDE),
        };
        Size::new(side(), side())
    }

    fn random_geometry(random: &mut fastrand::Rng, input: Size) -> Geometry {
        let (x, y) = (random.u32(..input.width), random.u32(..input.height));
        let crop =
            Rect::new(x, y, random.u32(1..=input.width - x), random.u32(1..=input.height - y));
        let extreme = f64::from(i32::MAX);
        Geometry {
            target: random_size(random),
            fit: random.choice([Fit::Contain, Fit::Stretch, Fit::Cover]).unwrap(),
            cover_size: random_size(random).width * random.u32(..2),
            align: random.choice([Align::Center, Align::TopLeft]).unwrap(),
            scale_up: random.bool(),
            stride: random_size(random).width * random.u32(..2),
            rounding: random.choice([Rounding::Nearest, Rounding::Down]).unwrap(),
            crop: random.bool().then_some(crop),
            pixel_aspect: random.choice([1.0, 40.0 / 33.0, extreme, 1.0 / extreme]).unwrap(),
        }
    }

    #[test]
    fn plans_read_only_their_source_and_write_only_their_output() {
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..3000 {
            let input = Picture { format: Format::Nv12, size: random_size(&mut random) };
            let geometry = random_geometry(&mut random, input.size);
            let size = geometry.place(input.size).unwrap().output();
            assert!(Rect::whole(size).lies_within(geometry.target), "{geometry:?}");

            let normalization = Normalization { divisor: 1.0, mean: [0.0; 3], std: [1.0; 3] };
            let colorimetry = Colorimetry::assumed(1);
            use Interpolation::*;
            let interpolation = random.choice([Linear, Nearest, Cubic, Area, Antialias]).unwrap();
            let params = Params {
                geometry,
                interpolation,
                colorimetry,
                pad: 0,
                blue_first: false,
                normalization,
            };
            let plan = Letterbox::plan(
                &params,
                input,
                Shape::Picture(Picture { format: Format::Rgb, size }),
            )
            .unwrap();

            let (source, content) =
                (geometry.crop.unwrap_or(Rect::whole(input.size)), plan.content);
            assert!(content.lies_within(size), "{geometry:?}");
            let axes = [
                (content.width, source.x, source.width),
                (content.height, source.y, source.height),
            ];
            for (axis, (count, start, length)) in axes.into_iter().enumerate() {
                let reads: Vec<_> = match &plan.resampling {
                    Resampling::Linear(taps) => {
                        taps[axis].iter().map(|tap| tap.index.map(usize::from)).collect()
                    }
                    Resampling::Filtered(filters, _) => {
                        let ends =
                            |(first, weights): (usize, &[u32])| [first, first + weights.len() - 1];
                        filters[axis].entries().map(ends).collect()
                    }
                };
                let allowed = start as usize..(start + length) as usize;
                assert!(count > 0 && reads.len() == count as usize, "{params:?}");
                assert!(reads.iter().flatten().all(|index| allowed.contains(index)), "{params:?}");
            }
        }
    }
}

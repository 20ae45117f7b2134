//! Turns any picture into a model's input: converts it to RGB, then resizes, pads and normalises
//! it. Each step rounds to eight bits, as it would if OpenCV did them one after the other.

mod batch;
mod cpu;
mod gpu;
mod placement;
mod tiles;
mod turned;

use std::sync::Arc;

pub use batch::{LoadedBatch, Slot};
pub use placement::{Align, Fit, Geometry, Placement, Rounding};
pub use tiles::{Tiling, cells};

use self::turned::Warp;
use super::{LoadedPlan, Mapping, Plan, PlanError, rgb2yuv};
use crate::gpu::Queue;
use crate::image::{
    Colorimetry, ElementType, Family, Format, Interpolation, LinearTap, Outline, Picture, Plane,
    PlaneMut, Rect, Resampling, Scaling, Shape, Size, Source, Table, TapCache,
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

/// What the linear kernel has to do. `cuda/letterbox_linear.cu` mirrors it.
#[derive(Clone, Copy)]
enum Blending {
    /// Every second tap has a weight of 0, so pixels are copied and not blended.
    None,
    Any,
    /// Each output pixel is the mean of the four that share a sample of interleaved chroma.
    Quads,
}

#[derive(Clone)]
enum Method {
    /// All of the output is padding.
    Blank,
    Resize(Resampling, Blending),
    Warp(Warp),
}

impl Method {
    fn resize(format: Format, resampling: Resampling) -> Self {
        let is_pair = |tap: &LinearTap| {
            tap.weight[0] == tap.weight[1]
                && tap.index[0].is_multiple_of(2)
                && tap.index[1] == tap.index[0] + 1
        };
        let taps = || resampling.filters.iter().flat_map(|it| it.linear_taps());
        let blending = match format {
            _ if resampling.arithmetic.is_some() => Blending::Any,
            Format::Nv12 | Format::Nv21 if taps().all(is_pair) => Blending::Quads,
            _ if taps().any(|tap| tap.blends()) => Blending::Any,
            _ => Blending::None,
        };
        Self::Resize(resampling, blending)
    }
}

/// It is cheap to make and to copy, since its tables are shared. They start at the part of the
/// source that is read, so they do not depend on where that lies.
#[derive(Clone)]
pub struct Letterbox {
    source: Source,
    method: Method,
    content: Rect,
    mapping: Option<Mapping>,
    pad: u8,
    /// Whether the resized picture is turned to grey, in one plane.
    is_grey: bool,
    /// Set if it is turned to NV12.
    nv12: Option<Colorimetry>,
    /// The elements that a pixel has in one plane: 1 for planar output, 3 or 4 for interleaved.
    pixel_elements: usize,
    element_bytes: usize,
    values: Table,
}

/// Makes plans that share their tables.
#[derive(Default)]
pub struct Planner {
    taps: TapCache,
    values: Option<((Normalization, ElementType), Table)>,
    gains: Option<(Colorimetry, Table)>,
}

impl Planner {
    pub fn plan(
        &mut self,
        params: &Params,
        input: Picture,
        output: Shape,
    ) -> Result<Letterbox, PlanError> {
        let placement = params.geometry.place(input.size)?;
        let mut plan = self.blank(params, input, output, &placement)?;
        let mut axes = [placement.columns.scaling(), placement.rows.scaling()];
        let origin = axes.each_mut().map(|Scaling { source, .. }| {
            let origin = source.start & !1;
            *source = source.start - origin..source.end - origin;
            origin
        });
        plan.source = plan.source.starting_at(origin);
        plan.method =
            Method::resize(input.format, self.taps.resampling(params.interpolation, axes));
        Ok(plan)
    }

    /// Sets a turned box upright, by bilinear interpolation. It runs only in a batch.
    pub fn plan_turned(
        &mut self,
        params: &Params,
        input: Picture,
        outline: &Outline,
        output: Shape,
    ) -> Result<Letterbox, PlanError> {
        let (upright, to_frame) = turned::upright(outline, input.size);
        let placement = Geometry { crop: None, ..params.geometry }.place(upright)?;
        let plan = self.blank(params, input, output, &placement)?;
        let mapping = plan.mapping.expect("it was placed");
        let to_source = mapping.to_source.then(to_frame);
        Ok(Letterbox {
            method: Method::Warp(Warp::new(to_source, plan.content, input.size)),
            mapping: Some(Mapping { to_source, to_output: to_source.inverse(), ..mapping }),
            ..plan
        })
    }

    /// Has a plan for planar RGB of an even size write NV12. It then runs only in a batch.
    pub fn to_nv12(&mut self, plan: Letterbox, colorimetry: Colorimetry) -> Letterbox {
        self.gains.take_if(|(old, _)| *old != colorimetry);
        let gains = || (colorimetry, Arc::from(rgb2yuv::gains(colorimetry)));
        let values = self.gains.get_or_insert_with(gains).1.clone();
        Letterbox { nv12: Some(colorimetry), values, ..plan }
    }

    /// All of a plan but its method.
    fn blank(
        &mut self,
        params: &Params,
        input: Picture,
        output: Shape,
        placement: &Placement,
    ) -> Result<Letterbox, PlanError> {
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
        if placement.output() != output.size() {
            let (made, wanted) = (placement.output(), output.size());
            return Err(PlanError(format!(
                "the properties give {made}, but the caps say {wanted}"
            )));
        }
        let key = (params.normalization, element);
        let values = match self.values.take() {
            Some((old, values)) if old == key => values,
            _ => params.normalization.table(element)?.into(),
        };
        let normalization = (element != ElementType::Uint8).then_some(params.normalization);
        let mapping = Mapping { normalization, ..placement.mapping() };
        Ok(Letterbox {
            source: Source::new(input, params.colorimetry, None, blue_first),
            method: Method::Blank,
            content: mapping.content,
            mapping: Some(mapping),
            pad: params.pad,
            is_grey,
            nv12: None,
            pixel_elements: format.pixel_bytes()[0],
            element_bytes: element.bytes(),
            values: self.values.insert((key, values)).1.clone(),
        })
    }
}

impl Letterbox {
    pub fn plan(params: &Params, input: Picture, output: Shape) -> Result<Self, PlanError> {
        Planner::default().plan(params, input, output)
    }

    /// The plan that reads nothing, and fills the same kind of output with padding.
    pub fn blank(&self) -> Self {
        Self { method: Method::Blank, content: Rect::new(0, 0, 0, 0), ..self.clone() }
    }

    /// The output may be larger than was planned. The rest is then padding.
    pub fn run_on(&self, input: &[Plane<'_>], output: &mut [PlaneMut<'_>]) {
        let Some(colorimetry) = self.nv12 else { return cpu::run(self, input, output) };
        let extent = output[0].extent();
        let mut rgb = [(); 3].map(|()| Vec::new());
        let mut rgb = rgb.each_mut().map(|bytes| PlaneMut::packed(bytes, extent));
        let levels = (0..3).flat_map(|_| 0..256).collect();
        cpu::run(&Self { values: levels, ..self.clone() }, input, &mut rgb);
        let size = Size::new(extent.row_bytes as u32, extent.rows as u32);
        let picture = Picture { format: Format::Nv12, size };
        rgb2yuv::Rgb2Yuv::plan(picture, colorimetry, rgb2yuv::CENTRED)
            .run(&rgb.each_ref().map(PlaneMut::as_plane), output);
    }
}

impl Plan for Letterbox {
    fn mapping(&self) -> Option<Mapping> {
        self.mapping
    }

    fn run(&mut self, input: &[Plane<'_>], output: &mut [PlaneMut<'_>]) {
        self.run_on(input, output);
    }

    fn load(&self, queue: &Queue<'_>) -> crate::gpu::Result<Box<dyn LoadedPlan>> {
        Ok(Box::new(gpu::Loaded::new(queue, self)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::image::MAX_SIDE;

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
            let interpolation =
                random.choice([Linear, Nearest, Cubic, Area, Antialias, AntialiasCubic]).unwrap();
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
                let Method::Resize(resampling, _) = &plan.method else { unreachable!() };
                let filter = &resampling.filters[axis];
                let reads: Vec<_> = match resampling.arithmetic {
                    None => {
                        filter.linear_taps().iter().map(|it| it.index.map(usize::from)).collect()
                    }
                    Some(_) => {
                        let ends = |(first, weights): (usize, Vec<u32>)| {
                            [first, first + weights.len() - 1]
                        };
                        filter.entries().into_iter().map(ends).collect()
                    }
                };
                // The kernel finds a block's source rows by its first and last output row.
                let is_sorted = |end: usize| reads.is_sorted_by_key(|it| it[end]);
                assert!(resampling.arithmetic.is_none() || (is_sorted(0) && is_sorted(1)));
                let start = start as usize - plan.source.origin_in(0)[axis];
                let allowed = start..start + length as usize;
                assert!(count > 0 && reads.len() == count as usize, "{params:?}");
                assert!(reads.iter().flatten().all(|index| allowed.contains(index)), "{params:?}");
            }
        }
    }
}

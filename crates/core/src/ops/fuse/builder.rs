//! Translates each fusion method into a program of steps.

use super::placement::{Homography, Placement};
use super::program::*;
use super::{Method, Params, Rule, Sensor};
use crate::image::{Extent, Family, Format, Luma, PerPlane, Picture, Range, Size};
use crate::ops::{PlanError, yuv2rgb};

const FULL_RANGE: [f32; 2] = [0.0, 255.0];
const YIQ: Substitution = [1.0, 1.0, 1.0, 1.0, 0.299, 0.587, 0.114, 0.0];
const UNCHANGED: Substitution = [0.0; 8];

/// A sensor, and where its planes are.
#[derive(Clone)]
struct Input {
    sensor: Sensor,
    planes: PerPlane<Place>,
}

impl Input {
    fn pixels(&self) -> Pixels {
        Pixels { planes: self.planes.clone(), luma: Luma::of(self.sensor.picture.format) }
    }

    /// The sensor's black and white levels.
    fn range(&self) -> [f32; 2] {
        let is_yuv = self.sensor.picture.format.family() == Family::Yuv;
        if is_yuv && self.sensor.colorimetry.range == Range::Limited {
            [16.0, 235.0]
        } else {
            FULL_RANGE
        }
    }

    fn placement(&self, to_canvas: Homography) -> Result<Placement, PlanError> {
        Placement::new(to_canvas, self.sensor.picture.size).ok_or_else(|| {
            let Sensor { number, homography, .. } = self.sensor;
            PlanError(format!(
                "sink_{number}::homography is {:?}, which has no inverse",
                homography.unwrap_or_default()
            ))
        })
    }
}

fn grey_pixels(place: Place) -> Pixels {
    Pixels { planes: [place].into_iter().collect(), luma: Luma::of(Format::Gray8) }
}

fn halved(size: Size) -> Size {
    Size::new(size.width.div_ceil(2), size.height.div_ceil(2))
}

struct Builder {
    program: Program,
    params: Params,
    canvas: Size,
    weights: Vec<f32>,
}

impl Builder {
    fn add(&mut self, step: Step) {
        self.program.steps.push(step);
    }

    /// Attaches the copy to the last `Reduce` or `Split` step, whose small grid leaves the GPU mostly
    /// idle, or else to the `Average`.
    fn copy(&mut self, source: Place, target: Place) {
        use BandOperation::{Average, Reduce, Split};
        let able = self.program.steps.iter_mut().filter_map(|step| match step {
            Step::Bands(bands) if matches!(bands.operation, Reduce | Split | Average) => {
                Some(bands)
            }
            _ => None,
        });
        let smallest = able.max_by_key(|bands| bands.operation != Average);
        smallest.expect("each fusion has an `Average`").copies.push([source, target]);
    }

    fn plane(&mut self, size: Size, pixel_bytes: usize) -> Place {
        let extent =
            Extent { row_bytes: size.width as usize * pixel_bytes, rows: size.height as usize };
        self.program.scratch.push(extent);
        Place::Scratch(self.program.scratch.len() - 1)
    }

    fn level(&mut self, size: Size) -> Level {
        Level { gain: 0, ..Level::bytes(self.plane(size, 2)) }
    }

    fn levels(&mut self, size: Size) -> Vec<Level> {
        (0..self.weights.len()).map(|_| self.level(size)).collect()
    }

    fn in_rgb(&mut self, input: &Input) -> Input {
        let Sensor { picture, colorimetry, .. } = input.sensor;
        if picture.format == Format::Rgb {
            return input.clone();
        }
        let (conversion, target) = (self.program.conversions.len(), self.plane(picture.size, 3));
        self.program.conversions.push(yuv2rgb::plan(picture, colorimetry, None, Format::Rgb));
        self.add(Step::Convert { conversion, source: input.planes.clone(), target });
        let picture = Picture { format: Format::Rgb, ..picture };
        Input { sensor: Sensor { picture, ..input.sensor }, planes: [target].into_iter().collect() }
    }

    fn register(
        &mut self,
        source: View,
        background: Option<View>,
        from: Window,
        to: [f32; 2],
        limits: [f32; 2],
    ) -> Place {
        let (target, fades) = (self.plane(self.canvas, 1), source.placement.fades(self.canvas));
        self.add(Step::Register(Box::new(Register {
            source,
            background,
            fades,
            from,
            to,
            limits,
            target,
        })));
        target
    }

    /// Puts a sensor's luma on the canvas, scaled to the range `to`. `field` is the view of the
    /// first sensor, which fills the canvas. With `may_map`, the scaling may be deferred to the
    /// `Level`'s gain, which saves a pass.
    fn luma(
        &mut self,
        input: &Input,
        field: Option<&View>,
        to: [f32; 2],
        may_map: bool,
    ) -> Result<Level, PlanError> {
        let (Sensor { picture, number, .. }, mut pixels) = (input.sensor, input.pixels());
        let placed = input.sensor.homography.zip(field);
        let placement = match placed {
            Some((homography, field)) => {
                let [width, height] = field.placement.size;
                let onto_canvas = Homography::stretching(Size::new(width, height), self.canvas);
                input.placement(Homography(homography).then(onto_canvas))?
            }
            None => Placement::stretched(picture.size, self.canvas),
        };
        let is_in_place = placed.is_none() && picture.size == self.canvas && pixels.luma.is_plane();
        if is_in_place && (input.range() == to || (may_map && input.range() == FULL_RANGE)) {
            let [black, white] = if input.range() == to { FULL_RANGE } else { to };
            let gain = (f32::from(UNIT_GAIN) * (white - black) / 255.0).round() as u16;
            return Ok(Level { gain, black: black as u8, ..Level::bytes(input.planes[0]) });
        }
        let (mut from, mut limits) = (Window::Fixed(input.range()), FULL_RANGE);
        if picture.format == Format::Gray16 {
            (pixels.luma, limits) = (Luma::SIXTEEN_BITS, to);
            from = input.sensor.window.map_or(Window::Automatic(number), Window::Fixed);
            if input.sensor.window.is_none() {
                self.add(Step::Window { sensor: number, source: input.planes[0] });
            }
        }
        let background = placed.map(|(_, field)| field.clone());
        Ok(Level::bytes(self.register(View { pixels, placement }, background, from, to, limits)))
    }

    fn bands(&self, operation: BandOperation, size: Size, first: &[Level]) -> Bands {
        let (rule, weights, first) = (self.params.rule, self.weights.clone(), first.into());
        let (second, masks, copies) = Default::default();
        Bands {
            operation,
            size,
            first,
            second,
            coarse: None,
            target: None,
            rule,
            weights,
            masks,
            copies,
        }
    }

    /// Adds a step that applies `operation` from each of `first` to `second`, and returns `second`.
    fn each(
        &mut self,
        operation: BandOperation,
        size: Size,
        first: &[Level],
        second: Vec<Level>,
    ) -> Vec<Level> {
        self.add(Step::Bands(Bands {
            second: second.clone(),
            ..self.bands(operation, size, first)
        }));
        second
    }

    fn average(&mut self, size: Size, levels: &[Level], masks: &[Level], target: Level) {
        let bands = self.bands(BandOperation::Average, size, levels);
        self.add(Step::Bands(Bands {
            target: Some(target),
            masks: masks.into(),
            rule: Rule::Average,
            ..bands
        }));
    }

    /// Adds the steps of a Gaussian pyramid, and returns each level's size and planes, finest
    /// first.
    fn pyramid(&mut self, finest: Vec<Level>) -> Vec<(Size, Vec<Level>)> {
        let mut pyramid = vec![(self.canvas, finest)];
        while let Some((size, fine)) = pyramid.last().cloned()
            && pyramid.len() < self.params.levels as usize
            && halved(size) != size
        {
            let coarse = self.levels(halved(size));
            pyramid.push((halved(size), self.each(BandOperation::Reduce, size, &fine, coarse)));
        }
        pyramid
    }

    fn laplacian(&mut self, finest: Vec<Level>, masks: &[(Size, Vec<Level>)], result: Level) {
        let (pyramid, mut coarse) = (self.pyramid(finest), None);
        for (index, (size, fine)) in pyramid.iter().enumerate().rev() {
            let target = if index == 0 { result } else { self.level(*size) };
            let masks = masks.get(index).map(|level| level.1.clone()).unwrap_or_default();
            match pyramid.get(index + 1) {
                None => self.average(*size, fine, &masks, target),
                Some((_, next)) => {
                    let bands = self.bands(BandOperation::Expand, *size, fine);
                    self.add(Step::Bands(Bands {
                        second: next.clone(),
                        coarse,
                        target: Some(target),
                        masks,
                        ..bands
                    }));
                }
            }
            coarse = Some(target);
        }
    }

    fn wavelet(&mut self, size: Size, sources: &[Level], levels: u32, target: Level) {
        if levels == 1 || halved(size) == size {
            return self.average(size, sources, &[], target);
        }
        let split = self.levels(size);
        let split = self.each(BandOperation::Split, size, sources, split);
        let smooth: Vec<_> =
            split.iter().map(|&level| Level { is_sparse: true, ..level }).collect();
        let coarse = self.level(halved(size));
        self.wavelet(halved(size), &smooth, levels - 1, coarse);

        let bands = self.bands(BandOperation::Merge, size, &split);
        self.add(Step::Bands(Bands { coarse: Some(coarse), target: Some(target), ..bands }));
    }

    /// Fuses the lumas, and keeps the first sensor's colour.
    fn fuse(&mut self, inputs: &[Input], output: Picture) -> Result<(), PlanError> {
        let is_rgb = output.format.family() == Family::Rgb;
        let is_converted = is_rgb && inputs[0].sensor.picture.format != output.format;
        let first = if is_converted { self.in_rgb(&inputs[0]) } else { inputs[0].clone() };
        let own = self.luma(&first, None, first.range(), false)?;
        let field = View {
            pixels: grey_pixels(own.place),
            placement: Placement::stretched(self.canvas, self.canvas),
        };
        let mut sources = Vec::new();
        for (index, input) in inputs.iter().enumerate().filter(|it| it.1.sensor.weight > 0.0) {
            self.weights.push(input.sensor.weight);
            sources.push(if index == 0 {
                own
            } else {
                self.luma(input, Some(&field), first.range(), true)?
            });
        }
        if sources.is_empty() {
            (sources, self.weights) = (vec![own], vec![1.0]);
        }

        let fused =
            Level::bytes(if is_rgb { self.plane(self.canvas, 1) } else { Place::Output(0) });
        match (self.params.method, sources.len()) {
            (Method::Laplacian, 2..) => self.laplacian(sources, &[], fused),
            (Method::Wavelet, 2..) => {
                self.wavelet(self.canvas, &sources, self.params.levels, fused)
            }
            _ => self.average(self.canvas, &sources, &[], fused),
        }
        let outputs = (0..first.planes.len()).map(Place::Output);
        if is_rgb {
            let target = Pixels { planes: outputs.collect(), ..first.pixels() };
            self.add(Step::Guided {
                operation: Guided::Recolour,
                guide: fused.place,
                source: first.pixels(),
                target,
            });
        } else {
            let chroma = first.planes.into_iter().zip(outputs).skip(1);
            chroma.for_each(|(source, target)| self.copy(source, target));
        }
        Ok(())
    }

    fn sharpen(&mut self, inputs: &[Input]) -> Result<(), PlanError> {
        let first = self.in_rgb(&inputs[0]);
        let placement = Placement::stretched(first.sensor.picture.size, self.canvas);
        let (colour, field) = (first.planes[0], View { pixels: first.pixels(), placement });
        let fine = inputs.get(1).filter(|input| input.sensor.weight > 0.0);
        // With no second sensor the first one's luma stands in, and `UNCHANGED` gives it no weight.
        let grey =
            self.luma(fine.unwrap_or(&first), fine.and(Some(&field)), FULL_RANGE, false)?.place;
        let how = match self.params.method {
            _ if fine.is_none() => Sharpening::Fixed(UNCHANGED),
            Method::Brovey => Sharpening::Brovey,
            Method::Pca => {
                self.add(Step::Fit { colour, grey });
                Sharpening::Fitted
            }
            _ => Sharpening::Fixed(YIQ),
        };
        self.add(Step::Sharpen { how, colour, grey, target: Place::Output(0) });
        Ok(())
    }

    fn stitch(&mut self, inputs: &[Input]) -> Result<(), PlanError> {
        let is_any_shown = inputs.iter().any(|input| input.sensor.weight > 0.0);
        let mut views = Vec::new();
        for input in inputs.iter().filter(|input| input.sensor.weight > 0.0 || !is_any_shown) {
            let placement = input
                .placement(input.sensor.homography.map_or(Homography::IDENTITY, Homography))?;
            views.push(View { pixels: self.in_rgb(input).pixels(), placement });
            self.weights.push(input.sensor.weight);
        }
        let guide = self.plane(self.canvas, 1);
        let placements = views.iter().map(|view| view.placement);
        self.add(Step::Owners {
            views: placements.zip(self.weights.clone()).collect(),
            target: guide,
        });
        let mask = |view: usize| {
            let target = grey_pixels(self.plane(self.canvas, 1));
            let (operation, level) = (Guided::Mask(view as u8), Level::bytes(target.planes[0]));
            self.add(Step::Guided { operation, guide, source: grey_pixels(guide), target });
            level
        };
        let masks = (0..views.len()).map(mask).collect();
        let masks = self.pyramid(masks);

        let channels = [0, 1, 2].map(|channel| {
            let register = |view: &View| {
                let mut view = view.clone();
                view.pixels.luma = view.pixels.luma.channel(channel);
                Level::bytes(self.register(
                    view,
                    None,
                    Window::Fixed(FULL_RANGE),
                    FULL_RANGE,
                    FULL_RANGE,
                ))
            };
            let (finest, blended) =
                (views.iter().map(register).collect(), self.plane(self.canvas, 1));
            self.laplacian(finest, &masks, Level::bytes(blended));
            blended
        });
        let source = Pixels { planes: channels.into(), luma: Luma::of(Format::Rgbp) };
        let target = Pixels { luma: Luma::of(Format::Rgb), ..grey_pixels(Place::Output(0)) };
        self.add(Step::Guided { operation: Guided::Interleave, guide, source, target });
        Ok(())
    }
}

pub fn build(params: Params, sensors: &[Sensor], output: Picture) -> Result<Program, PlanError> {
    let mut places = (0..).map(Place::Input);
    let input = |&sensor: &Sensor| Input {
        sensor,
        planes: places.by_ref().take(sensor.picture.extents().len()).collect(),
    };
    let inputs: Vec<_> = sensors.iter().map(input).collect();
    let mut builder =
        Builder { program: Program::default(), params, canvas: output.size, weights: Vec::new() };
    match params.method {
        Method::Seam => builder.stitch(&inputs)?,
        method if method.sharpens() => builder.sharpen(&inputs)?,
        _ => builder.fuse(&inputs, output)?,
    }
    Ok(builder.program)
}

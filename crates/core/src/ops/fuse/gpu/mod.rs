#![allow(unsafe_code, reason = "launches kernels")]

mod args;

use std::any::Any;
use std::array::from_fn;
use std::cell::RefCell;
use std::collections::HashMap;

use bytemuck::{Pod, Zeroable};

use super::Rule;
use super::program::*;
use crate::gpu::{
    DeviceFrame, DeviceLuma, DeviceMemory, DevicePlane, Grid, Kernel, Ptx, Queue, Result, WARP,
};
use crate::image::{Extent, PerPlane};
use crate::ops::{LoadedPlan, Observer};

// As in `cuda/fuse_*.cu`.
const WARPS: usize = 8;
const EXPAND_WARPS: usize = 16;
const AVERAGED_RUN: usize = 8;
const MASKS: u32 = 3;
const MOMENT_GRID: Grid = Grid { blocks_across: 256, blocks_down: 1, warps_per_block: 16 };
const MOMENT_BYTES: usize = 9 * 8 * MOMENT_GRID.blocks_across;
const SHARPEN_WARPS: usize = 4;
const SHARPEN_STRIP: usize = 16;

pub struct Loaded {
    steps: Vec<Step>,
    conversions: Vec<Box<dyn LoadedPlan>>,
    /// Kernels are loaded on first use, during the first frame.
    kernels: RefCell<HashMap<&'static str, Kernel>>,
    scratch: Vec<DeviceFrame>,
    windows: DeviceMemory,
    /// The partial sums of two pictures, followed by the fitted substitution.
    moments: DeviceMemory,
}

fn is_for_pair(step: &Bands) -> bool {
    step.first.len() == 2 && step.masks.is_empty() && step.rule == Rule::Activity
}

/// Drops the step that averages two inputs' coarsest levels, since `fuse_expand_first_pair` does
/// that itself. The following `Expand` is marked by having no `coarse`.
fn with_means_folded(steps: &[Step]) -> Vec<Step> {
    let mut folded = Vec::new();
    for mut step in steps.iter().cloned() {
        if let (Some(Step::Bands(last)), Step::Bands(next)) = (folded.last(), &mut step)
            && (last.operation, next.operation) == (BandOperation::Average, BandOperation::Expand)
            && is_for_pair(next)
            && next.target.is_some_and(|level| level.gain == 0)
        {
            next.coarse = None;
            folded.pop();
        }
        folded.push(step);
    }
    folded
}

impl Loaded {
    pub fn new(queue: &Queue<'_>, program: &Program) -> Result<Self> {
        Ok(Self {
            steps: with_means_folded(&program.steps),
            conversions: program
                .conversions
                .iter()
                .map(|plan| plan.load(queue))
                .collect::<Result<_>>()?,
            kernels: RefCell::default(),
            scratch: program
                .scratch
                .iter()
                .map(|&it| DeviceFrame::allocate(queue, &[it]))
                .collect::<Result<_>>()?,
            windows: DeviceMemory::zeroed(queue, size_of::<Windows>())?,
            moments: DeviceMemory::allocate(queue, 2 * MOMENT_BYTES + size_of::<Substitution>())?,
        })
    }
}

/// Launches one frame's steps. The planes must meet the contract of [`LoadedPlan::launch`].
struct Launcher<'a> {
    plan: &'a Loaded,
    queue: &'a Queue<'a>,
    input: &'a [DevicePlane],
    output: &'a [DevicePlane],
}

impl Launcher<'_> {
    fn plane(&self, place: Place) -> DevicePlane {
        match place {
            Place::Input(index) => self.input[index],
            Place::Output(index) => self.output[index],
            Place::Scratch(index) => self.plan.scratch[index].planes()[0],
        }
    }

    fn planes(&self, places: &[Place]) -> PerPlane<DevicePlane> {
        places.iter().map(|&place| self.plane(place)).collect()
    }

    fn luma(&self, pixels: &Pixels) -> DeviceLuma {
        DeviceLuma::new(&self.planes(&pixels.planes), pixels.luma)
    }

    fn window(&self, sensor: usize) -> u64 {
        self.plan.windows.address() + (sensor * size_of::<[f32; 2]>()) as u64
    }

    fn moments(&self, index: usize) -> u64 {
        self.plan.moments.address() + (index * MOMENT_BYTES) as u64
    }

    fn launch(&self, ptx: &Ptx, name: &'static str, grid: Grid, args: &impl Pod) -> Result<()> {
        let mut kernels = self.plan.kernels.borrow_mut();
        if !kernels.contains_key(name) {
            kernels.insert(name, Kernel::load(self.queue, ptx, name)?);
        }
        // SAFETY: the builder gives each step planes of the sizes that it names.
        unsafe { self.queue.launch(&kernels[name], grid, args) }
    }

    fn for_each_pixel(
        &self,
        name: &'static str,
        plane: DevicePlane,
        args: &impl Pod,
    ) -> Result<()> {
        self.launch(
            &Ptx::FUSE_PIXELS,
            name,
            Grid::covering(plane.extent(), WARP, WARPS, WARPS),
            args,
        )
    }

    fn register(&self, step: &Register) -> Result<()> {
        let view = |view: &View| args::View {
            luma: self.luma(&view.pixels),
            placement: view.placement,
            unused: 0,
        };
        let (window, from) = match step.from {
            Window::Fixed(window) => (0, window),
            Window::Automatic(sensor) => (self.window(sensor), [0.0; 2]),
        };
        let (source, background) =
            (view(&step.source), step.background.as_ref().map_or(Zeroable::zeroed(), view));
        let (&Register { to, limits, fades, .. }, target) = (step, self.plane(step.target));
        let args = args::Register { source, background, target, window, from, to, limits, fades };
        self.for_each_pixel("fuse_register", target, &args)
    }

    fn bands(&self, step: &Bands) -> Result<()> {
        let level = |level: Option<&Level>| {
            level.map_or(Zeroable::zeroed(), |&Level { place, gain, black, is_sparse }| {
                let (plane, spacing) = (self.plane(place), 1 + u8::from(is_sparse));
                let pitch = plane.pitch() as u32 * u32::from(spacing);
                args::Level { address: plane.address(), pitch, gain, black, step: 2 * spacing }
            })
        };
        let levels = |levels: &[Level]| from_fn(|index| level(levels.get(index).or(levels.last())));
        let (count, rule) =
            (step.first.len(), if step.masks.is_empty() { step.rule as u32 } else { MASKS });
        let mut args = args::Bands {
            first: levels(&step.first),
            second: levels(&step.second),
            masks: levels(&step.masks),
            coarse: level(step.coarse.as_ref()),
            target: level(step.target.as_ref()),
            weights: from_fn(|index| step.weights.get(index).copied().unwrap_or(0.0)),
            size: [step.size.width, step.size.height],
            count: count as u32,
            rule,
            copies: from_fn(|index| {
                step.copies.get(index).map_or(Zeroable::zeroed(), |it| it.map(|it| self.plane(it)))
            }),
            ..Zeroable::zeroed()
        };
        let samples =
            Extent { row_bytes: step.size.width as usize, rows: step.size.height as usize };
        let squares = Grid::covering(samples, 4 * WARP, 4 * WARPS, WARPS);
        let for_each_input = Grid { blocks_down: squares.blocks_down * count, ..squares };
        let with_halo = |threads: usize| {
            let [across, down] = [WARP, EXPAND_WARPS].map(|side| 2 * (side - 2 * threads));
            Grid::covering(samples, across, down, EXPAND_WARPS)
        };
        let (ptx, name, mut grid) = match step.operation {
            BandOperation::Split => (&Ptx::FUSE_WAVELET, "fuse_split", for_each_input),
            BandOperation::Merge => (&Ptx::FUSE_WAVELET, "fuse_merge", with_halo(2)),
            BandOperation::Reduce => (&Ptx::FUSE_BANDS, "fuse_reduce", for_each_input),
            BandOperation::Average => {
                let grid = Grid::covering(samples, AVERAGED_RUN * WARP, WARPS, WARPS);
                (&Ptx::FUSE_BANDS, "fuse_average", grid)
            }
            BandOperation::Expand => {
                let name = match (args.target.gain > 0, is_for_pair(step)) {
                    _ if step.coarse.is_none() => "fuse_expand_first_pair",
                    (true, true) => "fuse_expand_bytes_pair",
                    (true, false) => "fuse_expand_bytes",
                    (false, true) => "fuse_expand_words_pair",
                    (false, false) => "fuse_expand_words",
                };
                (&Ptx::FUSE_BANDS, name, with_halo(1))
            }
        };
        args.own_blocks = grid.blocks_down as u32;
        grid.blocks_down += args.copies[0][0].extent().rows.div_ceil(WARPS);
        self.launch(ptx, name, grid, &args)
    }

    /// Sums the moments of each picture, given with its bytes per pixel, and then launches the
    /// kernel `name` to turn them into `result`.
    fn measure(&self, pictures: &[(Place, usize)], name: &'static str, result: u64) -> Result<()> {
        let mut last = args::Moments { result, ..Zeroable::zeroed() };
        for (index, &(place, pixel_bytes)) in pictures.iter().enumerate() {
            let (picture, sums) = (self.plane(place), self.moments(index));
            let pixels = picture.extent().row_bytes / pixel_bytes * picture.extent().rows;
            (last.sums[index], last.pixels[index]) = (sums, pixels as u64);
            let name = ["fuse_moments_1", "fuse_moments_2", "fuse_moments_3"][pixel_bytes - 1];
            self.launch(
                &Ptx::FUSE_MOMENTS,
                name,
                MOMENT_GRID,
                &args::Moments { picture, sums: [sums; 2], ..last },
            )?;
        }
        self.launch(&Ptx::FUSE_MOMENTS, name, Grid { blocks_across: 1, ..MOMENT_GRID }, &last)
    }

    fn sharpen(&self, how: Sharpening, [colour, grey, target]: [DevicePlane; 3]) -> Result<()> {
        let (from, to) = (colour.extent(), grey.extent());
        let axes = [enlarging(from.row_bytes / 3, to.row_bytes), enlarging(from.rows, to.rows)];
        let [step, shift] = [0, 1].map(|part| axes.map(|axis| axis[part]));
        let mut args = args::Sharpen { colour, grey, target, step, shift, ..Zeroable::zeroed() };
        match how {
            Sharpening::Brovey => {}
            Sharpening::Fixed(substitution) => args.substitution = substitution,
            Sharpening::Fitted => args.fitted = self.moments(2),
        }
        let name = match (how, from == target.extent()) {
            (Sharpening::Brovey, true) => "fuse_brovey",
            (Sharpening::Brovey, false) => "fuse_brovey_scaled",
            (_, true) => "fuse_substitute",
            (_, false) => "fuse_substitute_scaled",
        };
        let grid = Grid::covering(to, 4 * WARP, SHARPEN_STRIP * SHARPEN_WARPS, SHARPEN_WARPS);
        self.launch(&Ptx::FUSE_SHARPEN, name, grid, &args)
    }

    fn run(&self, step: &Step) -> Result<()> {
        match step {
            // SAFETY: the conversion was planned for these planes.
            Step::Convert { conversion, source, target } => unsafe {
                self.plan.conversions[*conversion].launch(
                    self.queue,
                    &self.planes(source),
                    &[self.plane(*target)],
                )
            },
            &Step::Window { sensor, source } => {
                self.measure(&[(source, 2)], "fuse_window", self.window(sensor))
            }
            Step::Register(step) => self.register(step),
            Step::Owners { views, target } => {
                let view =
                    |index: usize| views.get(index).copied().unwrap_or((Zeroable::zeroed(), 0.0));
                let (placements, weights) = (from_fn(|it| view(it).0), from_fn(|it| view(it).1));
                let target = self.plane(*target);
                self.for_each_pixel(
                    "fuse_owners",
                    target,
                    &args::Owners { target, placements, weights },
                )
            }
            Step::Guided { operation, guide, source, target } => {
                let (name, view) = match *operation {
                    Guided::Mask(view) => ("fuse_mask", view.into()),
                    Guided::Interleave => ("fuse_interleave", 0),
                    Guided::Recolour => ("fuse_recolour", 0),
                };
                let (guide, has_fourth) =
                    (self.plane(*guide), (target.luma.components[0].step == 4).into());
                let (source, target) = (self.luma(source), self.luma(target));
                self.for_each_pixel(
                    name,
                    guide,
                    &args::Colour { guide, source, target, view, has_fourth },
                )
            }
            Step::Bands(step) => self.bands(step),
            &Step::Fit { colour, grey } => {
                self.measure(&[(colour, 3), (grey, 1)], "fuse_component", self.moments(2))
            }
            &Step::Sharpen { how, colour, grey, target } => {
                self.sharpen(how, [colour, grey, target].map(|it| self.plane(it)))
            }
        }
    }
}

impl LoadedPlan for Loaded {
    unsafe fn launch(
        &self,
        queue: &Queue<'_>,
        input: &[DevicePlane],
        output: &[DevicePlane],
    ) -> Result<()> {
        let launcher = Launcher { plan: self, queue, input, output };
        self.steps.iter().try_for_each(|step| launcher.run(step))
    }

    fn observer(&mut self) -> Option<&mut dyn Observer> {
        Some(self)
    }
}

impl Observer for Loaded {
    fn inherit(&mut self, earlier: &mut dyn Any) {
        if let Some(earlier) = earlier.downcast_mut::<Self>() {
            std::mem::swap(&mut self.windows, &mut earlier.windows);
        }
    }
}

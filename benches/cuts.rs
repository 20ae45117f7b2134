//! The jobs that cut many frames into slots or cells, and redaction. `cuts.py` has the same numbers.

use cudavision_core::gpu::{DevicePlane, DeviceSpan, Queue, ROW_ALIGNMENT, Result};
use cudavision_core::image::{
    ElementType, Format, Interpolation, Picture, Plane, PlaneLayout, PlaneMut, Rect, Shape, Size,
    Tensor, TensorLayout,
};
use cudavision_core::ops::letterbox::{
    self, Fit, Geometry, Letterbox, LoadedBatch, Normalization, Planner, Slot, Tiling,
};
use cudavision_core::ops::paint::{Painter, Painting};
use cudavision_core::ops::redact::{self, Method, Redaction};
use cudavision_core::ops::{LoadedPlan, Plan};
use parking_lot::Mutex;

use crate::{BT601, Packed, device_planes};

/// Boxes of people's sizes, spread over a 1080p frame.
fn region(number: u32) -> Rect {
    Rect::new(
        number * 211 % 1700,
        number * 97 % 700,
        60 + number * 37 % 140,
        120 + number * 53 % 240,
    )
}

/// A job's planes are those of the first frame and the first slot, and the others follow them.
#[derive(Clone)]
struct Cuts {
    /// Each with the index of its frame.
    plans: Vec<(usize, Letterbox)>,
    output: Shape,
    /// Of a mosaic.
    cells: Vec<Rect>,
    frame: Packed,
}

pub fn plan(kind: &str, input: Picture) -> (Box<dyn Plan>, Shape) {
    let (whole, wall) = (Rect::whole(input.size), Size::new(3840, 2160));
    let tiles =
        |frame| Tiling { counts: [3, 2], overlap: 0.2 }.rects(whole).map(move |it| (frame, it));
    let (rects, size, fit): (Vec<_>, _, _) = match kind {
        "batch" => ((0..32).map(|it| (it, whole)).collect(), Size::new(640, 640), Fit::Contain),
        "tiles" => ((0..8).flat_map(tiles).collect(), Size::new(640, 640), Fit::Contain),
        "crops" => (
            (0..256).map(|it| (it as usize / 8, region(it))).collect(),
            Size::new(224, 224),
            Fit::Stretch,
        ),
        _ => ((0..64).map(|it| (it, whole)).collect(), Size::new(480, 270), Fit::Contain),
    };
    let (element, layout, batch) = (ElementType::Float32, TensorLayout::Nchw, rects.len() as u32);
    let (tensor, is_wall) =
        (Shape::Tensor(Tensor { element, layout, size, channels: 3, batch }), kind == "mosaic");
    let mut planner = Planner::default();
    let plan = |(frame, crop)| {
        let params = letterbox::Params {
            geometry: Geometry { fit, crop: Some(crop), ..Geometry::containing(size) },
            interpolation: Interpolation::Linear,
            colorimetry: BT601,
            pad: 114,
            blue_first: false,
            normalization: Normalization { divisor: 255.0, ..Normalization::NONE },
        };
        let slot =
            if is_wall { Shape::Picture(Picture { format: Format::Rgba, size }) } else { tensor };
        (frame, planner.plan(&params, input, slot).unwrap())
    };
    let output =
        if is_wall { Shape::Picture(Picture { format: Format::Rgba, size: wall }) } else { tensor };
    let (cells, frame) = (
        letterbox::cells(wall, 64, 0).unwrap(),
        PlaneLayout::stacked(&input.extents(), ROW_ALIGNMENT),
    );
    (Box::new(Cuts { plans: rects.into_iter().map(plan).collect(), output, cells, frame }), output)
}

impl Plan for Cuts {
    fn run(&mut self, input: &[Plane<'_>], output: &mut [PlaneMut<'_>]) {
        self.plans[0].1.run(input, output);
    }

    fn load(&self, _: &Queue<'_>) -> Result<Box<dyn LoadedPlan>> {
        Ok(Box::new(LoadedCuts(self.clone(), Mutex::default())))
    }
}

struct LoadedCuts(Cuts, Mutex<LoadedBatch>);

impl LoadedPlan for LoadedCuts {
    unsafe fn launch(
        &self,
        queue: &Queue<'_>,
        input: &[DevicePlane],
        output: &[DevicePlane],
    ) -> Result<()> {
        let Cuts { plans, output: shape, cells, frame } = &self.0;
        let planes = |(index, _): &(usize, _)| {
            device_planes(input[0].address() + (index * frame.1) as u64, frame)
        };
        let inputs = Vec::from_iter(plans.iter().map(planes));
        let place = |index: usize| {
            let Shape::Tensor(tensor) = shape else {
                let cell = cells[index];
                return [output[0].part(Rect { x: 4 * cell.x, width: 4 * cell.width, ..cell })]
                    .into_iter()
                    .collect();
            };
            let span = DeviceSpan::new(output[0].address(), tensor.slot_bytes() * plans.len());
            tensor.slot_layouts(index).into_iter().map(|it| span.plane(it).unwrap()).collect()
        };
        let slot = |index: usize| Slot {
            plan: &plans[index].1,
            input: &inputs[index],
            output: place(index),
        };
        // SAFETY: the caller of `job_launch` has that many frames and slots.
        unsafe { self.1.lock().launch(queue, &Vec::from_iter((0..plans.len()).map(slot))) }
    }
}

/// Pixelates 50 regions of the output, in place.
pub struct Redact(pub Picture);

impl Redact {
    fn redaction(&self) -> Redaction {
        let shapes =
            (0..50).filter_map(|number| redact::Shape::rect(region(number).edges(), self.0.size));
        let mut redaction = Redaction::new(self.0, BT601, Method::Pixelate);
        redaction.lay_out(&Vec::from_iter(shapes));
        redaction
    }
}

impl Plan for Redact {
    fn run(&mut self, _: &[Plane<'_>], output: &mut [PlaneMut<'_>]) {
        self.redaction().run(output);
    }

    fn load(&self, queue: &Queue<'_>) -> Result<Box<dyn LoadedPlan>> {
        let redaction = self.redaction();
        Ok(Box::new(LoadedRedact(redaction.load(queue)?.into(), redaction)))
    }
}

struct LoadedRedact(Mutex<Box<dyn Painter>>, Redaction);

impl LoadedPlan for LoadedRedact {
    unsafe fn launch(
        &self,
        queue: &Queue<'_>,
        _: &[DevicePlane],
        output: &[DevicePlane],
    ) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe { self.0.lock().launch(queue, &self.1, output) }
    }
}

//! Our operations behind a C interface, so that `run.py` times them exactly as it times the peers.
#![allow(unsafe_code, reason = "is called from C, with device addresses")]

mod boxes;
mod cuts;

use std::ffi::{CStr, c_char, c_void};
use std::sync::Arc;

use cudavision_core::gpu::{
    Context, DevicePlane, DeviceSpan, PrimaryContext, Queue, ROW_ALIGNMENT, StreamHandle,
};
use cudavision_core::image::{
    Colorimetry, ElementType, Format, Interpolation, Matrix, PerPlane, Picture, Plane, PlaneLayout,
    PlaneMut, Range, Shape, Siting, Size, Tensor, TensorLayout,
};
use cudavision_core::ops::equalize::Equalize;
use cudavision_core::ops::letterbox::{self, Geometry, Letterbox, Normalization};
use cudavision_core::ops::morph::{Filter, Morph, syntax};
use cudavision_core::ops::rgb2yuv::Rgb2Yuv;
use cudavision_core::ops::smooth::Smooth;
use cudavision_core::ops::{Finding, LoadedPlan, Plan, blobs, fuse, motion, yuv2rgb};

const BT601: Colorimetry = Colorimetry { matrix: Matrix::Bt601, range: Range::Limited };

/// Planes that follow one another with aligned rows, and their bytes.
type Packed = (PerPlane<PlaneLayout>, usize);

pub struct Job {
    plan: Box<dyn Plan>,
    loaded: Option<(Box<dyn LoadedPlan>, Arc<Context>)>,
    input: Packed,
    output: Packed,
}

fn letterbox_plan(
    input: Picture,
    element: ElementType,
    interpolation: Interpolation,
) -> (Letterbox, Shape) {
    let size = Size::new(640, 640);
    let geometry = Geometry::containing(size);
    let normalization = Normalization { divisor: 255.0, mean: [0.0; 3], std: [1.0; 3] };
    let params = letterbox::Params {
        geometry,
        interpolation,
        colorimetry: BT601,
        pad: 114,
        blue_first: false,
        normalization,
    };
    let output =
        Shape::Tensor(Tensor { element, layout: TensorLayout::Nchw, size, channels: 3, batch: 1 });
    (Letterbox::plan(&params, input, output).unwrap(), output)
}

fn radius(side: &str) -> usize {
    side.parse::<usize>().unwrap() / 2
}

/// The second picture follows the first in the input.
fn fusion_plan(method: &str, pictures: [Picture; 2]) -> (Box<dyn Plan>, Shape) {
    let method: fuse::Method =
        glib::EnumClass::new::<fuse::Method>().to_value_by_nick(method).unwrap().get().unwrap();
    let sensors = [0, 1].map(|number| fuse::Sensor {
        number,
        picture: pictures[number],
        colorimetry: BT601,
        weight: 1.0,
        homography: None,
        window: None,
    });
    let size = pictures[usize::from(method.sharpens())].size;
    let output = Picture { format: method.output_format(pictures[0].format), size };
    let params = fuse::Params { method, rule: Default::default(), levels: 6 };
    (Box::new(fuse::Fuse::plan(params, &sensors, output).unwrap()), Shape::Picture(output))
}

/// Plans `FORMAT WIDTH HEIGHT`, and then the words of one of the jobs below.
///
/// # Safety
/// `description` is a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn job_new(description: *const c_char) -> Box<Job> {
    // SAFETY: as the caller promises.
    let words: Vec<_> =
        unsafe { CStr::from_ptr(description) }.to_str().unwrap().split(' ').collect();
    let size = Size::new(words[1].parse().unwrap(), words[2].parse().unwrap());
    let input = Picture { format: Format::from_name(words[0]).unwrap(), size };
    let mut extents = input.extents();
    let (plan, output) = match words[3..] {
        [operation @ ("convert" | "linear-chroma"), format] => {
            let format = Format::from_name(format).unwrap();
            let siting =
                (operation == "linear-chroma").then_some(Siting { cosited: [true, false] });
            let plan = yuv2rgb::plan(input, BT601, siting, format);
            (plan, Shape::Picture(Picture { format, size }))
        }
        ["rgb2yuv", format] => {
            let output = Picture { format: Format::from_name(format).unwrap(), size };
            let plan = Rgb2Yuv::plan(output, BT601, Siting { cosited: [false; 2] });
            (Box::new(plan) as _, Shape::Picture(output))
        }
        [operation @ ("letterbox" | "area" | "antialias"), name] => {
            let element = ElementType::ALL.into_iter().find(|element| element.name() == name);
            let interpolation = match operation {
                "area" => Interpolation::Area,
                "antialias" => Interpolation::Antialias,
                _ => Interpolation::Linear,
            };
            let (plan, output) = letterbox_plan(input, element.unwrap(), interpolation);
            (Box::new(plan) as _, output)
        }
        [kind @ ("batch" | "crops" | "tiles" | "mosaic"), ..] => cuts::plan(kind, input),
        ["redact"] => (Box::new(cuts::Redact(input)) as _, Shape::Picture(input)),
        ["morph", ..] => {
            let steps = syntax::steps(&words[4..].join(" "), &Filter::DEFAULT).unwrap();
            (
                Box::new(Morph::plan(&steps, input, input.format).unwrap()) as _,
                Shape::Picture(input),
            )
        }
        ["motion", scale] => {
            let params = motion::Params {
                scale: scale.parse().unwrap(),
                threshold: 4.0,
                min_difference: 16,
                learning_rate: 0.02,
                scene_change: 0.6,
                excluded: Vec::new(),
            };
            let mask =
                Picture { format: Format::Gray8, size: motion::mask_size(size, params.scale) };
            (Box::new(motion::Motion::plan(&params, input).unwrap()) as _, Shape::Picture(mask))
        }
        ["blobs", connectivity] => {
            let params = blobs::Params {
                has_diagonals: connectivity == "8",
                min_area: 1,
                max_area: u32::MAX,
                max_blobs: 4096,
                paints_labels: false,
            };
            (Box::new(blobs::Blobs::plan(params, size, 1).unwrap()) as _, Shape::Picture(input))
        }
        ["gaussian", side] => {
            (Box::new(Smooth::gaussian(radius(side), 0.0, input)) as _, Shape::Picture(input))
        }
        ["bilateral", side] => (
            Box::new(Smooth::bilateral(radius(side), 3.0, 40.0, input)) as _,
            Shape::Picture(input),
        ),
        ["equalize"] => (Box::new(Equalize::global(input)) as _, Shape::Picture(input)),
        ["clahe"] => (Box::new(Equalize::clahe(input, 8, 2.0)) as _, Shape::Picture(input)),
        ["fuse", method, width, height] => {
            let grey = Picture {
                format: Format::Gray8,
                size: Size::new(width.parse().unwrap(), height.parse().unwrap()),
            };
            extents.extend(grey.extents());
            fusion_plan(method, [input, grey])
        }
        _ => panic!("unknown job {words:?}"),
    };
    let (input, output) = (
        PlaneLayout::stacked(&extents, ROW_ALIGNMENT),
        PlaneLayout::stacked(&output.extents(), ROW_ALIGNMENT),
    );
    Box::new(Job { plan, loaded: None, input, output })
}

#[unsafe(no_mangle)]
pub extern "C" fn job_free(_job: Box<Job>) {}

/// # Safety
/// The addresses are of packed frames of the job's shapes in host memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn job_run(job: &mut Job, input: *const u8, output: *mut u8) {
    // SAFETY: as the caller promises.
    let (input, output) = unsafe {
        (
            std::slice::from_raw_parts(input, job.input.1),
            std::slice::from_raw_parts_mut(output, job.output.1),
        )
    };
    let planes: PerPlane<_> =
        job.input.0.iter().map(|&layout| Plane::new(input, layout).unwrap()).collect();
    job.plan.run(&planes, &mut PlaneMut::split(output, &job.output.0).unwrap());
}

fn first_gpu() -> Arc<Context> {
    cudavision_core::gpu::device_count().unwrap();
    let primary = PrimaryContext::retain(0).unwrap();
    // SAFETY: the hold keeps the handle valid.
    unsafe { Context::shared(primary.handle(), 0, primary) }.unwrap()
}

fn device_planes(address: u64, (layouts, bytes): &Packed) -> PerPlane<DevicePlane> {
    let span = DeviceSpan::new(address, *bytes);
    assert!(layouts.iter().all(|&layout| span.suits_kernels(layout)));
    layouts.iter().map(|&layout| span.plane(layout).unwrap()).collect()
}

/// # Safety
/// The addresses are of packed frames of the job's shapes on GPU 0 (or 0 for no output), and `stream` is one of its
/// primary context, the same on every call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn job_launch(job: &mut Job, input: u64, output: u64, stream: *mut c_void) {
    // SAFETY: as the caller promises.
    unsafe {
        let stream = StreamHandle::new(stream.cast());
        let (plan, context) = job.loaded.get_or_insert_with(|| {
            let context = first_gpu();
            let plan = job.plan.load(&Queue::enter(&context, stream).unwrap()).unwrap();
            (plan, context)
        });
        let queue = Queue::enter(context, stream).unwrap();
        let output = if output == 0 { PerPlane::new() } else { device_planes(output, &job.output) };
        plan.launch(&queue, &device_planes(input, &job.input), &output).unwrap();
    }
}

/// Once a launch has run, gives how many blobs it found, and writes the areas of those it lists.
#[unsafe(no_mangle)]
pub extern "C" fn job_blobs(job: &mut Job, areas: &mut [u32; 4096]) -> u32 {
    let found = job.loaded.as_mut().unwrap().0.observer().unwrap().take_findings();
    let [Finding::Blobs(lists)] = &found[..] else { panic!("it is not a job of blobs") };
    let list = &lists[0];
    areas.iter_mut().zip(&list.blobs).for_each(|(area, blob)| *area = blob.area);
    list.total as u32
}

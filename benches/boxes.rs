//! `cudaboxes`'s kernels behind a C interface, on 32 x 84 x 8400 floats.
#![allow(unsafe_code, reason = "is called from C, with device addresses")]

use std::ffi::c_void;
use std::sync::Arc;

use cudavision_core::gpu::{Context, Queue, StreamHandle};
use cudavision_core::image::{Array, Scalar, Size};
use cudavision_core::ops::boxes::{Boxes, Loaded, Params};
use cudavision_core::ops::models::{Card, Signature, candidates};

const SLOTS: usize = 32;

pub struct Job {
    plan: Boxes,
    bytes: usize,
    loaded: Loaded,
    stream: StreamHandle,
    context: Arc<Context>,
}

/// # Safety
/// `stream` is one of GPU 0's primary context, and outlives the job.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn boxes_new(is_half: bool, stream: *mut c_void) -> Box<Job> {
    let params = Params { confidence: 0.25, iou: 0.7, classes: Vec::new(), max_boxes: 300 };
    let scalar = if is_half { Scalar::FLOAT16 } else { Scalar::FLOAT32 };
    let output = Array { name: String::new(), scalar, sides: vec![SLOTS, 84, 8400] };
    let (bytes, card, input) = (output.bytes(), &Card::default(), Size::new(640, 640));
    let model = Signature { card, outputs: &[output], input, batch: SLOTS, labels: None };
    let head = candidates(&model, Default::default(), Default::default()).unwrap().remove(0).head;
    let plan = Boxes::plan(&params, head).unwrap();
    // SAFETY: as the caller promises.
    let (context, stream) = (crate::first_gpu(), unsafe { StreamHandle::new(stream.cast()) });
    let loaded = Loaded::new(&Queue::enter(&context, stream).unwrap(), &plan).unwrap();
    Box::new(Job { plan, bytes, loaded, stream, context })
}

#[unsafe(no_mangle)]
pub extern "C" fn boxes_free(_job: Box<Job>) {}

/// # Safety
/// `tensor` is the device address of a whole one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn boxes_launch(job: &mut Job, tensor: u64) {
    let queue = Queue::enter(&job.context, job.stream).unwrap();
    // SAFETY: as the caller promises.
    unsafe { job.loaded.launch(&queue, &[tensor], SLOTS) }.unwrap();
}

/// How many boxes the last launch found, or -1 if the CPU backend finds others.
///
/// # Safety
/// That launch has run, and `tensor` is a copy of its input on the host.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn boxes_check(job: &Job, tensor: *const u8) -> i32 {
    // SAFETY: as the caller promises.
    let tensor = unsafe { std::slice::from_raw_parts(tensor, job.bytes) };
    let count = |slot| {
        let found = job.loaded.detections(slot);
        (found == job.plan.run(&[tensor], slot)).then_some(found.boxes.len() as i32)
    };
    (0..SLOTS).map(count).sum::<Option<_>>().unwrap_or(-1)
}

//! A model, built for one provider and one shape of input.
#![allow(unsafe_code, reason = "hands ONNX Runtime our memory and our stream")]

use std::borrow::Cow;
use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use ort::memory::{AllocationDevice, Allocator, AllocatorType, MemoryInfo, MemoryType};
use ort::session::{OutputSelector, RunOptions, Session, SessionInputValue};
use ort::value::{DynTensorValueType, DynValue};
use ort::{AsPointer, ortsys};

use super::chunks::List;
use super::ports::{Output, Port};
use super::session::{self, Place, Provider};
use super::{Failure, Model, reason_of};
use crate::gpu::{CaptureTurn, Context, DeviceMemory, Event, Graph, Queue, StreamHandle};
use crate::image::{Array, Tensor};
use crate::ops::models::Recognised;

/// ONNX Runtime frees its kernels' pinned arguments, some kilobytes per run, only in a run that
/// synchronizes.
const RUNS_BETWEEN_WAITS: u32 = 256;

/// The constant value of an extra input, in the provider's kind of memory.
enum Constant {
    /// Stored as `u64`, so that it is aligned for any element type.
    Host(Vec<u64>),
    Device(DeviceMemory),
}

pub struct Engine {
    session: ManuallyDrop<Session>,
    /// The GPU's ordinal, or `None` on the CPU.
    ordinal: Option<u32>,
    stream: Option<(Arc<Context>, StreamHandle)>,
    /// The session's pinned arena, which must outlive the session.
    pinned: Option<Allocator>,
    runs_since_wait: u32,
    picture: (Port, Array),
    constants: Vec<(Port, Array, Constant)>,
    pub(super) outputs: Vec<Output>,
    /// The family of detectors that the model's outputs match, if any.
    pub family: Recognised,
}

fn failure(error: impl ToString) -> ort::Error {
    ort::Error::new(error.to_string())
}

/// Wraps memory in a tensor without owning it. `ort`'s own I/O binding would copy such an input.
///
/// # Safety
/// `array.bytes()` at `address` stay allocated for as long as work uses the value.
unsafe fn view(
    session: &Session,
    (port, array): (&Port, &Array),
    ordinal: Option<u32>,
    address: u64,
) -> ort::Result<DynValue> {
    let device = if ordinal.is_some() { AllocationDevice::CUDA } else { AllocationDevice::CPU };
    let ordinal = ordinal.unwrap_or(0) as i32;
    let memory = MemoryInfo::new(device, ordinal, AllocatorType::Device, MemoryType::Default)?;
    let sides: Vec<_> = array.sides.iter().map(|&side| side as i64).collect();
    let mut value = ptr::null_mut();
    ortsys![unsafe CreateTensorWithDataAsOrtValue(
        memory.ptr(), address as *mut _, array.bytes(), sides.as_ptr(), sides.len(), port.kind.into(), &mut value
    )?];
    let value = NonNull::new(value).expect("the call succeeded");
    // SAFETY: the value is new, and frees no memory through the allocator.
    Ok(unsafe { DynValue::from_ptr(value, Some(session.allocator())) })
}

/// Returns the shape and bytes of an output that ONNX Runtime allocated, which is on the host.
fn contents<'a>(value: Option<&'a DynValue>, port: &Port) -> ort::Result<(Vec<usize>, &'a [u8])> {
    let value = value.ok_or_else(|| failure("the file has changed"))?;
    let tensor = value.view().downcast::<DynTensorValueType>()?;
    if *tensor.data_type() != port.kind || !tensor.memory_info().is_cpu_accessible() {
        return Err(failure(format!("its output {:?} cannot be read", port.name)));
    }
    let array = port.array(tensor.shape().iter().map(|&side| side as usize).collect());
    let bytes = match array.bytes() {
        0 => &[][..],
        // SAFETY: the value has `length` bytes on the host, and outlives the slice.
        length => unsafe { std::slice::from_raw_parts(tensor.data_ptr().cast(), length) },
    };
    Ok((array.sides, bytes))
}

fn pinned_arena(session: &Session, ordinal: u32) -> ort::Result<Allocator> {
    let (device, kind) = (AllocationDevice::CUDA_PINNED, AllocatorType::Device);
    Allocator::new(session, MemoryInfo::new(device, ordinal as i32, kind, MemoryType::CPUOutput)?)
}

impl Engine {
    /// Builds the model and runs it once, which shows the shapes of its outputs. `tensor` is the
    /// input of one run, in a batch of `batch` pictures. `place` is for the GPU providers.
    ///
    /// # Safety
    /// The place's stream outlives the engine.
    pub(super) unsafe fn new(
        model: &Model,
        tensor: Tensor,
        batch: u32,
        provider: Provider,
        place: Option<&Place>,
    ) -> Result<Self, Failure> {
        let start = |session| Self::start(session, model, (tensor, batch), place);
        // SAFETY: as the caller promises.
        let built = unsafe { session::build(model, tensor, provider, place, start) };
        let engine = built.map_err(|error| model.runtime.explain(reason_of(error)))?;
        match engine.outputs.iter().find(|output| output.array.bytes() == 0) {
            Some(Output { array, .. }) => Err(Failure::Outputs(format!(
                "the model gives {array} for a black picture, but no output may be empty"
            ))),
            None => Ok(engine),
        }
    }

    pub fn on_cpu(model: &Model, tensor: Tensor, batch: u32) -> Result<Self, Failure> {
        // SAFETY: there is no stream.
        unsafe { Self::new(model, tensor, batch, Provider::Cpu, None) }
    }

    fn start(
        session: Session,
        model: &Model,
        (tensor, batch): (Tensor, u32),
        place: Option<&Place>,
    ) -> ort::Result<Self> {
        let mut engine = Self {
            session: ManuallyDrop::new(session),
            ordinal: place.map(|place| place.ordinal),
            stream: place.map(|place| (place.queue.context().clone(), place.queue.stream())),
            pinned: None,
            runs_since_wait: 0,
            picture: (model.picture.clone(), tensor.as_array()),
            constants: Vec::new(),
            outputs: Vec::new(),
            family: None,
        };
        // Older versions of ONNX Runtime register the pinned arena only under GPU 0.
        let arena = |it: u32| pinned_arena(&engine.session, it);
        engine.pinned = engine.ordinal.map(|it| arena(it).or_else(|_| arena(0))).transpose()?;
        for input in &model.extra_inputs {
            let (array, bytes) = input.contents(tensor).map_err(failure)?;
            let constant = match place {
                Some(it) => {
                    Constant::Device(DeviceMemory::with_table(it.queue, &bytes).map_err(failure)?)
                }
                None => Constant::Host(bytemuck::pod_collect_to_vec(&bytes)),
            };
            engine.constants.push((input.port.clone(), array, constant));
        }
        engine.run_on_black(model, tensor, batch)?;
        Ok(engine)
    }

    /// # Safety
    /// `picture` is the address of a whole tensor, on GPU `ordinal` or else on the host, which
    /// stays allocated for as long as work uses the values.
    unsafe fn inputs(
        &self,
        picture: u64,
        ordinal: Option<u32>,
    ) -> ort::Result<Vec<(String, SessionInputValue<'static>)>> {
        let constants = self.constants.iter().map(|(port, array, constant)| match constant {
            Constant::Host(words) => (port, array, None, words.as_ptr() as u64),
            Constant::Device(memory) => (port, array, self.ordinal, memory.address()),
        });
        let all =
            [(&self.picture.0, &self.picture.1, ordinal, picture)].into_iter().chain(constants);
        all.map(|(port, array, ordinal, address)| {
            // SAFETY: as the caller promises, and the constants outlive the session's work.
            let value = unsafe { view(&self.session, (port, array), ordinal, address)? };
            Ok((port.name.clone(), value.into()))
        })
        .collect()
    }

    /// Runs synchronously on a zeroed input, to learn the outputs' shapes and the model's family.
    fn run_on_black(&mut self, model: &Model, tensor: Tensor, batch: u32) -> ort::Result<()> {
        let mut zeros = vec![0_u32; self.picture.1.bytes().div_ceil(4)];
        // SAFETY: the run is over before the zeros are freed.
        let inputs = unsafe { self.inputs(zeros.as_mut_ptr() as u64, None)? };
        let (made, mut values) = (self.session.run(inputs)?, Vec::new());
        for (port, may_vary) in &model.outputs {
            let (sides, bytes) = contents(made.get(&port.name), port)?;
            let pictures = [tensor.batch, batch].map(|count| count as usize);
            let output = Output::new(port.clone(), sides.clone(), *may_vary, pictures);
            values.push(match output.varying_axis {
                Some(_) => Cow::Owned(output.padded(&sides, bytes).map_err(failure)?.0),
                None => Cow::Borrowed(bytes),
            });
            self.outputs.push(output);
        }
        let arrays: Vec<_> = self.outputs.iter().map(|output| output.array.clone()).collect();
        let values: Vec<_> = values.iter().map(|bytes| &**bytes).collect();
        self.family = model.family(tensor, &arrays, &values);
        Ok(())
    }

    /// The next run will not synchronize.
    pub(super) fn postpone_wait(&mut self) {
        self.runs_since_wait = 0;
    }

    /// A GPU provider queues the work on its stream, and seldom synchronizes unless an output's
    /// length varies. It makes the primary context current, so that context must be current
    /// already. Outputs of varying length are returned, and not written to their addresses.
    ///
    /// # Safety
    /// The addresses are of whole, aligned tensors in the provider's kind of memory, which stay
    /// allocated until the work has run.
    pub(super) unsafe fn run(
        &mut self,
        input: u64,
        addresses: &[u64],
    ) -> Result<Vec<List>, String> {
        let mut run = || -> ort::Result<_> {
            let (mut targets, mut varying) = (OutputSelector::no_default(), Vec::new());
            for (index, (output, &address)) in self.outputs.iter().zip(addresses).enumerate() {
                let Output { port, array, .. } = output;
                targets = targets.with(&port.name);
                if output.varying_axis.is_some() {
                    varying.push((index, port));
                } else {
                    // SAFETY: as the caller promises.
                    let value =
                        unsafe { view(&self.session, (port, array), self.ordinal, address)? };
                    targets = targets.preallocate(&port.name, value);
                }
            }
            let mut options = RunOptions::new()?.with_outputs(targets);
            self.runs_since_wait = (self.runs_since_wait + 1) % RUNS_BETWEEN_WAITS;
            if self.runs_since_wait > 0 && varying.is_empty() {
                options.disable_device_sync()?;
            }
            // SAFETY: as the caller promises.
            let inputs = unsafe { self.inputs(input, self.ordinal)? };
            let made = self.session.run_with_options(inputs, &options)?;
            let list = |(output, port): (usize, &Port)| {
                let (sides, bytes) = contents(made.get(&port.name), port)?;
                Ok(List { output, sides, bytes: bytes.into() })
            };
            varying.into_iter().map(list).collect()
        };
        run().map_err(reason_of)
    }
}

impl Drop for Engine {
    /// The session frees leftover pinned arguments in a stream callback. If the callback held the
    /// last reference to their arena, it would free the arena, which CUDA forbids in a callback,
    /// and the process would abort. So the stream is synchronized before the arena is released.
    fn drop(&mut self) {
        let stream = self.stream.take();
        // Destroying the session's cuBLAS handle waits for the whole context.
        let _turn = stream.is_some().then(CaptureTurn::take);
        let queue = stream.as_ref().and_then(|(gpu, stream)| Queue::enter(gpu, *stream).ok());
        let drain = || _ = queue.as_ref().map(|it| Event::for_threads(it)?.synchronize(it));
        queue.iter().for_each(Graph::abandon_capture);
        drain();
        // SAFETY: the session is not used again.
        unsafe { ManuallyDrop::drop(&mut self.session) };
        drain();
        self.pinned = None;
    }
}

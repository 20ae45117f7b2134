//! A model, built for one provider and one shape of input.
#![allow(unsafe_code, reason = "hands ONNX Runtime our memory and our stream")]

use std::io::Read;
use std::mem::ManuallyDrop;
use std::path::{Path, PathBuf};
use std::ptr::{self, NonNull};
use std::sync::Arc;

use ort::memory::{AllocationDevice, Allocator, AllocatorType, MemoryInfo, MemoryType};
use ort::session::builder::SessionBuilder;
use ort::session::{OutputSelector, RunOptions, Session};
use ort::value::DynValue;
use ort::{AsPointer, ep, ortsys};

use super::model::Port;
use super::{Model, reason_of};
use crate::gpu::{Context, Event, Queue, StreamHandle};
use crate::image::{Array, ElementType, Tensor};

/// ONNX Runtime frees its kernels' pinned arguments, some kilobytes a run, only in a run that waits.
const RUNS_BETWEEN_WAITS: u32 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provider {
    TensorRt,
    Cuda,
    Cpu,
}

/// Where a GPU provider works.
pub struct Place<'a> {
    /// Of the GPU's primary context, the only one that ONNX Runtime can use.
    pub queue: &'a Queue<'a>,
    pub ordinal: u32,
    /// For TensorRT's engines.
    pub cache: &'a Path,
}

pub struct Engine {
    session: ManuallyDrop<Session>,
    /// `None` on the CPU.
    ordinal: Option<u32>,
    stream: Option<(Arc<Context>, StreamHandle)>,
    /// The session's pinned arena, which must outlive it.
    pinned: Option<Allocator>,
    runs_since_wait: u32,
    input: (Port, Array),
    outputs: Vec<(Port, Array)>,
}

/// ONNX Runtime knows a cached engine by the names of the file and its nodes, so a model that was
/// trained again would get the old weights. The time covers weights in a file of their own.
fn cache_folder(model: &Model, input: &Array, cache: &Path) -> std::io::Result<PathBuf> {
    let mut sum = glib::Checksum::new(glib::ChecksumType::Sha256).expect("GLib has it");
    let (mut file, mut block) = (std::fs::File::open(&model.path)?, vec![0; 1 << 16]);
    while let count @ 1.. = file.read(&mut block)? {
        sum.update(&block[..count]);
    }
    sum.update(format!("{:?} {input} {}", file.metadata()?.modified()?, ort::info()).as_bytes());
    let folder = cache.join(sum.string().expect("the sum is open"));
    std::fs::create_dir_all(&folder)?;
    Ok(folder)
}

fn with_gpu(
    builder: SessionBuilder,
    model: &Model,
    input: &Array,
    provider: Provider,
    place: &Place,
) -> ort::Result<SessionBuilder> {
    model.runtime.open_nvidia_libraries();
    let (ordinal, stream) = (place.ordinal as i32, place.queue.stream().raw().cast());
    // SAFETY: the caller of `Engine::new` keeps the stream.
    let cuda = unsafe { ep::CUDA::default().with_compute_stream(stream) }.with_device_id(ordinal);
    // The host only queues work.
    let mut builder = builder.with_intra_threads(1)?;
    // Each runs the nodes that those before it cannot.
    if provider == Provider::TensorRt {
        // SAFETY: as above.
        let tensorrt = unsafe { ep::TensorRT::default().with_compute_stream(stream) }
            .with_device_id(ordinal)
            .with_fp16(model.element == ElementType::Float16);
        // Before any folder is made for it.
        tensorrt.clone().build().register(&mut Session::builder(&model.runtime.environment)?)?;
        let folder = cache_folder(model, input, place.cache).map_err(|error| {
            ort::Error::new(format!("engine-cache {:?} cannot be used: {error}", place.cache))
        })?;
        let tensorrt = tensorrt.with_engine_cache(true).with_engine_cache_path(folder.display());
        tensorrt.build().register(&mut builder)?;
    }
    cuda.build().register(&mut builder)?;
    Ok(builder)
}

/// A tensor over memory that it does not own. `ort`'s own bindings would copy such an input.
///
/// # Safety
/// `array.bytes()` at `address` stay allocated for as long as work uses the value.
unsafe fn view(
    session: &Session,
    (port, array): &(Port, Array),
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

fn pinned_arena(session: &Session, ordinal: u32) -> ort::Result<Allocator> {
    let (device, kind) = (AllocationDevice::CUDA_PINNED, AllocatorType::Device);
    Allocator::new(session, MemoryInfo::new(device, ordinal as i32, kind, MemoryType::CPUOutput)?)
}

impl Engine {
    /// Builds the model and runs it once, which shows the shapes of its outputs. `place` is for
    /// the GPU providers.
    ///
    /// # Safety
    /// The place's stream outlives the engine.
    pub unsafe fn new(
        model: &Model,
        tensor: Tensor,
        provider: Provider,
        place: Option<&Place>,
    ) -> Result<Self, String> {
        Self::build(model, tensor, provider, place).map_err(reason_of)
    }

    fn build(
        model: &Model,
        tensor: Tensor,
        provider: Provider,
        place: Option<&Place>,
    ) -> ort::Result<Self> {
        let input = (model.input.clone(), tensor.as_array());
        // Threads that spin would take the decoders' cores.
        let mut builder =
            Session::builder(&model.runtime.environment)?.with_intra_op_spinning(false)?;
        // With fixed sides, arithmetic on shapes folds away, and TensorRT needs no profile.
        for (symbol, &side) in model.symbols.iter().zip(&input.1.sides) {
            if !symbol.is_empty() {
                builder = builder.with_dimension_override(symbol, side as i64)?;
            }
        }
        if let Some(place) = place {
            builder = with_gpu(builder, model, &input.1, provider, place)?;
        }
        let mut engine = Self {
            session: ManuallyDrop::new(builder.commit_from_file(&model.path)?),
            ordinal: place.map(|place| place.ordinal),
            stream: place.map(|place| (place.queue.context().clone(), place.queue.stream())),
            pinned: None,
            runs_since_wait: 0,
            input,
            outputs: Vec::new(),
        };
        // Older versions know it only under GPU 0.
        let arena = |it: u32| pinned_arena(&engine.session, it);
        engine.pinned = engine.ordinal.map(|it| arena(it).or_else(|_| arena(0))).transpose()?;
        engine.outputs = engine.run_on_black(&model.outputs)?;
        Ok(engine)
    }

    /// Waits, and gives the shapes of those outputs.
    fn run_on_black(&mut self, ports: &[Port]) -> ort::Result<Vec<(Port, Array)>> {
        let mut zeros = vec![0_u32; self.input.1.bytes().div_ceil(4)];
        // SAFETY: the run is over before the zeros are freed.
        let black = unsafe { view(&self.session, &self.input, None, zeros.as_mut_ptr() as u64)? };
        let made = self.session.run(ort::inputs![black])?;
        let output = |port: &Port| {
            let shape = made.get(&port.name)?.dtype().tensor_shape()?;
            let sides = shape.iter().map(|&side| side as usize).collect();
            Some((port.clone(), Array { name: port.name.clone(), scalar: port.scalar, sides }))
        };
        let outputs: Option<_> = ports.iter().map(output).collect();
        outputs.ok_or_else(|| ort::Error::new("the file has changed"))
    }

    pub fn outputs(&self) -> Vec<Array> {
        self.outputs.iter().map(|(_, array)| array.clone()).collect()
    }

    /// A GPU provider queues the work on its stream and seldom waits. It makes the primary context
    /// current, so call this only while that already is.
    ///
    /// # Safety
    /// The addresses are of whole, aligned tensors in the provider's kind of memory, which stay
    /// allocated until the work has run.
    pub unsafe fn run(&mut self, input: u64, outputs: &[u64]) -> Result<(), String> {
        let mut run = || -> ort::Result<()> {
            let mut targets = OutputSelector::no_default();
            for (output, &address) in self.outputs.iter().zip(outputs) {
                // SAFETY: as the caller promises.
                let value = unsafe { view(&self.session, output, self.ordinal, address)? };
                targets = targets.with(&output.0.name).preallocate(&output.0.name, value);
            }
            let mut options = RunOptions::new()?.with_outputs(targets);
            self.runs_since_wait = (self.runs_since_wait + 1) % RUNS_BETWEEN_WAITS;
            if self.runs_since_wait > 0 {
                options.disable_device_sync()?;
            }
            // SAFETY: as the caller promises.
            let input = unsafe { view(&self.session, &self.input, self.ordinal, input)? };
            self.session.run_with_options(ort::inputs![input], &options).map(drop)
        };
        run().map_err(reason_of)
    }
}

impl Drop for Engine {
    /// The session frees leftover pinned arguments in a callback on the stream. If that held the
    /// last reference to their arena it would free it, which CUDA forbids there, and abort.
    fn drop(&mut self) {
        let stream = self.stream.take();
        let queue = stream.as_ref().and_then(|(gpu, stream)| Queue::enter(gpu, *stream).ok());
        let drain = || _ = queue.as_ref().map(|it| Event::for_threads(it)?.drain(it));
        drain();
        // SAFETY: it is not used again.
        unsafe { ManuallyDrop::drop(&mut self.session) };
        drain();
        self.pinned = None;
    }
}

//! A built model, and the path of a tensor through it.
//!
//! ONNX Runtime works only in a GPU's primary context. Input from another context of that GPU, such
//! as one that an encoder made, is first copied there on the device.
#![allow(unsafe_code, reason = "runs the engine on our memory")]

use std::sync::Arc;

use cudavision_core::gpu::{DeviceMemory, Event, OwnedStream, Queue};
use cudavision_core::image::{Array, Tensor};
use cudavision_core::lazy::get_or_try;
use cudavision_core::ops::infer::{Engine, Model, Place, Provider, TensorRtOptions};

use crate::caps::arrays;
use crate::cuda::Executor;
use crate::cuda::backend::Device;
use crate::cuda::planes::as_cuda;
use crate::cuda::pool::ActivePool;
use crate::cuda::tensors::Stored;
use crate::error::{Error, unmappable};

/// Brings input from another context.
struct Bridge {
    theirs: Executor,
    copy: DeviceMemory,
}

struct OnDevice {
    executor: Executor,
    bridge: Option<Bridge>,
    /// The ends of the last two runs. Running further ahead would only age the frames.
    ends: [Event; 2],
    /// cuDNN captures the engine's stream in some early runs. Another thread's work on it, or on a
    /// default stream that it is ordered with, would make the run fail.
    engine_stream: OwnedStream,
    handover: Event,
}

pub struct Runner {
    pub tensor: Tensor,
    pub outputs: Vec<Array>,
    /// Before the rest, since dropping it waits for its work.
    pub engine: Engine,
    pool: ActivePool,
    /// The GPU that has the outputs. With the CPU's provider they get there when they are needed.
    ordinal: Option<u32>,
    on_device: Option<OnDevice>,
}

impl OnDevice {
    fn new(device: &Arc<Device>) -> Result<Self, Error> {
        let device = device.in_primary_context()?;
        let executor = Executor::new(device.clone(), device.own_stream.clone())?;
        let queue = executor.queue()?;
        let ends = [Event::for_threads(&queue)?, Event::for_threads(&queue)?];
        let (engine_stream, handover) =
            (OwnedStream::independent(&device.gpu)?, Event::for_streams(&queue)?);
        drop(queue);
        Ok(Self { executor, bridge: None, ends, engine_stream, handover })
    }

    /// Gives the address of a copy of `input`, which is in the context of `device`.
    fn fetch(&mut self, device: Arc<Device>, input: Stored<'_>) -> Result<u64, Error> {
        let ours = &self.executor;
        if self.bridge.as_ref().is_some_and(|old| !Arc::ptr_eq(old.theirs.device(), &device)) {
            ours.synchronize()?;
            self.bridge = None;
        }
        let Bridge { theirs, copy } = get_or_try(&mut self.bridge, || {
            let copy = DeviceMemory::allocate(&ours.queue()?, input.bytes)?;
            Ok::<_, Error>(Bridge {
                theirs: Executor::new(device.clone(), device.own_stream.clone())?,
                copy,
            })
        })?;
        theirs.submit(|submission| {
            let address = submission.read_tensor(0, input)?;
            // SAFETY: the size was checked, and the submission keeps the input.
            submission.detour(ours, |queue| Ok(unsafe { copy.fetch(queue, address, &device.gpu) }?))
        })?;
        Ok(copy.address())
    }

    fn run(
        &mut self,
        engine: &mut Engine,
        device: Arc<Device>,
        input: Stored<'_>,
        output: &gst::BufferRef,
    ) -> Result<(), Error> {
        let is_in =
            |device: &Device| as_cuda(input.memory).is_some_and(|it| it.is_in(&device.context));
        let needs_bridge = is_in(&device) && !is_in(self.executor.device());
        let fetched = needs_bridge.then(|| self.fetch(device, input)).transpose()?;

        self.executor.submit(|submission| {
            self.ends.swap(0, 1);
            self.ends[0].wait()?;
            let source = fetched.map_or_else(|| submission.read_tensor(0, input), Ok)?;
            let targets =
                output.iter_memories().map(|it| Ok(submission.write_memory(it)?.address()));
            let targets = targets.collect::<Result<Vec<_>, Error>>()?;
            let stream = submission.queue().stream();
            self.handover.order(stream, self.engine_stream.handle())?;
            // SAFETY: the input was checked, the pool is for these outputs, and the submission
            // keeps them all.
            let mut run = || unsafe { engine.run(source, &targets) };
            // A wait for the whole context, by any thread, still spoils such a capture.
            let ran = run().or_else(|_| run());
            self.handover.order(self.engine_stream.handle(), stream)?;
            ran.map_err(Error::Inference)?;
            Ok(self.ends[0].record(stream)?)
        })
    }
}

fn run_on_host(
    engine: &mut Engine,
    input: &[u8],
    output: &mut gst::BufferRef,
) -> Result<(), Error> {
    let is_aligned = input.as_ptr().cast::<f32>().is_aligned();
    let copy = (!is_aligned).then(|| bytemuck::pod_collect_to_vec::<u8, u32>(input));
    let source = copy.as_ref().map_or(input.as_ptr(), |copy| copy.as_ptr().cast());
    let memories = output.iter_memories_mut().map_err(|_| unmappable())?;
    let maps: Result<Vec<_>, _> = memories.map(gst::MemoryRef::map_writable).collect();
    let mut maps = maps.map_err(|_| unmappable())?;
    let targets: Vec<_> = maps.iter_mut().map(|map| map.as_mut_ptr() as u64).collect();
    // SAFETY: the input was checked, the pool is for these outputs, and the run ends in the call.
    unsafe { engine.run(source as u64, &targets) }.map_err(Error::Inference)
}

impl Runner {
    pub fn new(
        model: &Model,
        tensor: Tensor,
        provider: Provider,
        device: Option<&Arc<Device>>,
        tensorrt: TensorRtOptions,
    ) -> Result<Self, Error> {
        let on_device =
            device.filter(|_| provider != Provider::Cpu).map(OnDevice::new).transpose()?;
        let executor = on_device.as_ref().map(|it| &it.executor);
        let ordinal = device.map(|device| device.context.ordinal());
        let queue = on_device
            .as_ref()
            .map(|it| Queue::enter(&it.executor.device().gpu, it.engine_stream.handle()))
            .transpose()?;
        let place =
            queue.as_ref().zip(ordinal).map(|(queue, ordinal)| Place { queue, ordinal, tensorrt });
        // SAFETY: the engine is dropped first, here and in `Self`.
        let engine = unsafe { Engine::new(model, tensor, provider, place.as_ref()) };
        let engine = engine.map_err(Error::Inference)?;

        let outputs = engine.outputs();
        if outputs.iter().any(|it| it.bytes() == 0)
            || arrays::total_bytes(&outputs) > arrays::MAX_BYTES
        {
            return Err(Error::Caps(format!(
                "the model gives {} for a black picture, but no output may be empty, and all may \
                 take at most 2 GiB",
                Array::listed(&outputs)
            )));
        }
        let home = executor.map(Executor::device).or(device);
        let pool =
            ActivePool::arrays(home.map(|it| (&it.context, it.own_stream.shared())), &outputs)?;
        drop(queue);
        Ok(Self { tensor, outputs, engine, pool, ordinal, on_device })
    }

    pub fn suits(&self, tensor: Tensor, device: Option<&Device>) -> bool {
        self.tensor == tensor && self.ordinal == device.map(|device| device.context.ordinal())
    }

    pub fn executor(&self) -> Option<&Executor> {
        self.on_device.as_ref().map(|it| &it.executor)
    }

    /// `device` is one that it suits.
    pub fn run(
        &mut self,
        device: Option<Arc<Device>>,
        input: &gst::BufferRef,
    ) -> Result<gst::Buffer, Error> {
        let input = Stored::find(input, &[self.tensor.as_array()], 0)?;
        let engine = &mut self.engine;
        let mut output = self.pool.acquire()?;
        match self.on_device.as_mut().zip(device) {
            Some((gpu, device)) => gpu.run(engine, device, input, &output)?,
            None => run_on_host(engine, &input.map()?[..input.bytes], output.make_mut())?,
        }
        Ok(output)
    }
}

//! A built model, and the path of a tensor through it.
//!
//! ONNX Runtime works only in a GPU's primary context. Input from another context of that GPU, such
//! as one that an encoder made, is first copied there on the device.
#![allow(unsafe_code, reason = "runs the engine on our memory")]

use std::sync::Arc;

use cudavision_core::gpu::{ByteUploader, DeviceMemory, Event, OwnedStream, Queue};
use cudavision_core::image::{Array, Tensor};
use cudavision_core::lazy::get_or_try;
use cudavision_core::ops::infer::{Engine, Model, Place, Provider, TensorRtOptions};

use crate::caps::arrays;
use crate::cuda::backend::Device;
use crate::cuda::gstcuda::CudaMemory;
use crate::cuda::planes::unmappable;
use crate::cuda::pool::ActivePool;
use crate::cuda::staging::map;
use crate::cuda::tensors::Stored;
use crate::cuda::worker::Worker;
use crate::error::Error;

/// Brings input from another context.
struct Bridge {
    theirs: Worker,
    copy: DeviceMemory,
}

struct OnDevice {
    uploader: ByteUploader,
    bridge: Option<Bridge>,
    /// The ends of the last two runs. Running further ahead would only age the frames.
    ends: [Event; 2],
    /// cuDNN captures the engine's stream in some early runs. Another thread's work on it, or on a
    /// default stream that it is ordered with, would make the run fail.
    engine_stream: OwnedStream,
    handover: Event,
    worker: Worker,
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
        let worker = Worker::new(device.clone(), device.own_stream.clone())?;
        let end = || Ok::<_, Error>(Event::for_threads(&worker.queue()?)?);
        let (uploader, ends) = (ByteUploader::default(), [end()?, end()?]);
        let engine_stream = OwnedStream::independent(&device.gpu)?;
        let handover = Event::for_streams(&worker.queue()?)?;
        Ok(Self { uploader, bridge: None, ends, engine_stream, handover, worker })
    }

    /// Gives the address of a copy of `memory`, which is in the context of `device`.
    fn fetch(
        &mut self,
        device: Arc<Device>,
        memory: CudaMemory<'_>,
        bytes: usize,
    ) -> Result<u64, Error> {
        let ours = &self.worker;
        if self.bridge.as_ref().is_some_and(|old| !Arc::ptr_eq(&old.theirs.device, &device)) {
            ours.synchronize()?;
            self.bridge = None;
        }
        let Bridge { theirs, copy } = get_or_try(&mut self.bridge, || {
            let copy = DeviceMemory::allocate(&ours.queue()?, bytes)?;
            Ok::<_, Error>(Bridge {
                theirs: Worker::new(device.clone(), device.own_stream.clone())?,
                copy,
            })
        })?;
        let (_current, mut loan) = (theirs.queue()?, theirs.loan());
        let span = loan.take(memory, gst::ffi::GST_MAP_READ)?;
        theirs.precede(ours)?;
        // SAFETY: the size was checked, and what follows keeps the input until it has been read.
        unsafe { copy.fetch(&ours.queue()?, span.address(), &device.gpu)? };
        ours.precede(theirs)?;
        theirs.settle(loan)?;
        Ok(copy.address())
    }

    fn run(
        &mut self,
        engine: &mut Engine,
        device: Arc<Device>,
        input: Stored<'_>,
        output: &gst::BufferRef,
    ) -> Result<(), Error> {
        let is_next_door = |memory: &CudaMemory| {
            memory.is_in(&device.context) && !memory.is_in(&self.worker.device.context)
        };
        let next_door = device.context.library.as_cuda(input.memory).filter(is_next_door);
        let fetched = next_door.map(|it| self.fetch(device, it, input.bytes)).transpose()?;

        let worker = &self.worker;
        let (context, queue, mut loan) = (&worker.device.context, worker.queue()?, worker.loan());
        self.ends.swap(0, 1);
        self.ends[0].wait()?;
        let source = match fetched {
            Some(address) => address,
            None => input.device_address(&queue, context, &mut loan, &mut self.uploader)?,
        };
        let writable =
            |it| map(context.library.as_cuda(it).ok_or_else(unmappable)?, gst::ffi::GST_MAP_WRITE);
        let maps: Vec<_> = output.iter_memories().map(writable).collect::<Result<_, _>>()?;
        let targets: Vec<_> = maps.iter().map(|map| map.span().address()).collect();
        self.handover.order(queue.stream(), self.engine_stream.handle())?;
        // SAFETY: the input was checked, the pool is for these outputs, and what follows keeps all
        // from being reused before the work has run.
        let mut run = || unsafe { engine.run(source, &targets) };
        // A wait for the whole context, by any thread, still spoils such a capture.
        let ran = run().or_else(|_| run());
        self.handover.order(self.engine_stream.handle(), queue.stream())?;
        ran.map_err(Error::Inference)?;
        self.ends[0].record(queue.stream())?;
        worker.settle(loan)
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
        let worker = on_device.as_ref().map(|it| &it.worker);
        let ordinal = device.map(|device| device.context.ordinal());
        let queue = on_device
            .as_ref()
            .map(|it| Queue::enter(&it.worker.device.gpu, it.engine_stream.handle()))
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
        let home = worker.map(|worker| &worker.device).or(device);
        let pool =
            ActivePool::arrays(home.map(|it| (&it.context, it.own_stream.shared())), &outputs)?;
        drop(queue);
        Ok(Self { tensor, outputs, engine, pool, ordinal, on_device })
    }

    pub fn suits(&self, tensor: Tensor, device: Option<&Device>) -> bool {
        self.tensor == tensor && self.ordinal == device.map(|device| device.context.ordinal())
    }

    pub fn worker(&self) -> Option<&Worker> {
        self.on_device.as_ref().map(|it| &it.worker)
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
            // Work on the buffers may be pending.
            Some((gpu, device)) => gpu
                .run(engine, device, input, &output)
                .inspect_err(|_| drop(gpu.worker.synchronize()))?,
            None => input.with_host_bytes(|bytes| run_on_host(engine, bytes, output.make_mut()))?,
        }
        Ok(output)
    }
}

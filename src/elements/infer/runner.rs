//! A built model, and the path of a tensor through it.
//!
//! ONNX Runtime works only in a GPU's primary context. Input from another context of that GPU, such
//! as one that an encoder made, is first copied there on the device.
#![allow(unsafe_code, reason = "runs the model on our memory")]

use std::sync::Arc;

use cudavision_core::gpu::{DeviceMemory, DeviceSpan};
use cudavision_core::image::{Array, Tensor};
use cudavision_core::lazy::get_or_try;
use cudavision_core::ops::infer::{
    Buffers, Chunks, Completion, Filling, Model, OnCpu, OnGpu, Provider, Recipe, TensorRtOptions,
    Tuning,
};
use cudavision_core::ops::models::Recognised;

use super::outbox::Pending;
use crate::caps::arrays;
use crate::cuda::Executor;
use crate::cuda::backend::Device;
use crate::cuda::planes::as_cuda;
use crate::cuda::pool::ActivePool;
use crate::cuda::tensors::Stored;
use crate::error::{Error, NOT_NEGOTIATED, unmappable};

/// Brings input from another context.
struct Bridge {
    theirs: Executor,
    copy: DeviceMemory,
}

struct OnDevice {
    /// First, since dropping it waits for its work.
    model: OnGpu,
    /// Upstream and downstream each have a stream, so that neither waits for the other's batch.
    reader: Executor,
    writer: Executor,
    bridge: Option<Bridge>,
}

enum Built {
    Cpu(Box<OnCpu>),
    Gpu(Box<OnDevice>),
}

pub struct Runner {
    pub tensor: Tensor,
    built: Built,
    pool: ActivePool,
    /// The GPU that has the outputs. With the CPU's provider they get there when they are needed.
    ordinal: Option<u32>,
}

impl OnDevice {
    /// Gives the address of a copy of `input`, which is in the context of `device`.
    fn fetch(&mut self, device: Arc<Device>, input: Stored<'_>) -> Result<u64, Error> {
        let ours = &self.reader;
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
        device: Arc<Device>,
        input: Stored<'_>,
        output: &gst::BufferRef,
        filled: usize,
    ) -> Result<(Completion, Option<Array>), Error> {
        let is_in =
            |device: &Device| as_cuda(input.memory).is_some_and(|it| it.is_in(&device.context));
        let needs_bridge = is_in(&device) && !is_in(self.reader.device());
        let fetched = needs_bridge.then(|| self.fetch(device, input)).transpose()?;

        self.reader.submit(|reading| {
            let source = fetched.map_or_else(|| reading.read_tensor(0, input), Ok)?;
            let input = (DeviceSpan::new(source, input.bytes), reading.queue().stream());
            self.writer.submit(|writing| {
                let targets = output.iter_memories().map(|it| writing.write_memory(it));
                let targets = targets.collect::<Result<Vec<_>, Error>>()?;
                let outputs = (&targets[..], writing.queue().stream());
                // SAFETY: the input was checked and the submission keeps it. The pool is for these
                // outputs, and the caller keeps them with the completion.
                Ok(unsafe { self.model.run(Buffers { input, outputs, filled }) }?)
            })
        })
    }
}

fn run_on_host(
    model: &mut OnCpu,
    input: &[u8],
    output: &mut gst::BufferRef,
    filled: usize,
) -> Result<Option<Array>, Error> {
    let memories = output.iter_memories_mut().map_err(|_| unmappable())?;
    let maps: Result<Vec<_>, _> = memories.map(gst::MemoryRef::map_writable).collect();
    let mut maps = maps.map_err(|_| unmappable())?;
    Ok(model.run(input, &mut Vec::from_iter(maps.iter_mut().map(|map| &mut **map)), filled)?)
}

impl Runner {
    pub fn new(
        model: &Model,
        tensor: Tensor,
        provider: Provider,
        device: Option<&Arc<Device>>,
        tensorrt: TensorRtOptions,
        filling: Filling,
        tunes: bool,
    ) -> Result<Self, Error> {
        let (built, home) = match device.filter(|_| provider != Provider::Cpu) {
            None => (Built::Cpu(OnCpu::new(model, tensor)?.into()), device.cloned()),
            Some(device) => {
                let device = device.in_primary_context()?;
                let (context, ordinal, batch) =
                    (&device.gpu, device.context.ordinal(), tensor.batch);
                let recipe = Recipe { model, tensor, batch, provider, context, ordinal, tensorrt };
                let (model, home) =
                    (OnGpu::new(recipe, filling, tunes)?, Device::new(device.context.clone())?);
                let [reader, writer] =
                    [&device, &home].map(|it| Executor::new(it.clone(), it.own_stream.clone()));
                let on_device = OnDevice { model, reader: reader?, writer: writer?, bridge: None };
                (Built::Gpu(on_device.into()), Some(home))
            }
        };
        let outputs = &built.chunks().arrays;
        if arrays::total_bytes(outputs) > arrays::MAX_BYTES {
            return Err(Error::Caps(format!(
                "the model gives {}, but all may take at most 2 GiB; lower cudabatch's batch-size",
                Array::listed(outputs)
            )));
        }
        let home = home.as_ref().map(|it| (&it.context, it.own_stream.shared()));
        let (pool, ordinal) = (ActivePool::arrays(home, outputs)?, home.map(|it| it.0.ordinal()));
        Ok(Self { tensor, built, pool, ordinal })
    }

    pub fn chunks(&self) -> &Chunks {
        self.built.chunks()
    }

    pub fn family(&self) -> Recognised {
        match &self.built {
            Built::Cpu(cpu) => cpu.engine.family,
            Built::Gpu(gpu) => gpu.model.engine().family,
        }
    }

    pub fn tuning(&self) -> Tuning {
        if let Built::Gpu(gpu) = &self.built { gpu.model.tuning } else { Tuning::PLAIN }
    }

    pub fn suits(&self, tensor: Tensor, device: Option<&Device>) -> bool {
        self.tensor == tensor && self.ordinal == device.map(|device| device.context.ordinal())
    }

    /// The one on whose stream upstream is to work.
    pub fn executor(&self) -> Option<&Executor> {
        if let Built::Gpu(gpu) = &self.built { Some(&gpu.reader) } else { None }
    }

    /// Runs the first `filled` slots. `device` is one that it suits. Also gives the output that had
    /// more rows than it holds, if any.
    pub fn run(
        &mut self,
        device: Option<Arc<Device>>,
        input: &gst::BufferRef,
        filled: usize,
    ) -> Result<(Pending, Option<Array>), Error> {
        let input = Stored::find(input, &[self.tensor.as_array()], 0)?;
        let mut buffer = self.pool.acquire()?;
        let (completion, overflowed) = match &mut self.built {
            Built::Cpu(cpu) => (None, run_on_host(cpu, &input.map()?, buffer.make_mut(), filled)?),
            Built::Gpu(gpu) => {
                let ran = gpu.run(device.ok_or(NOT_NEGOTIATED)?, input, &buffer, filled)?;
                (Some(ran.0), ran.1)
            }
        };
        Ok((Pending { completion, buffer }, overflowed))
    }
}

impl Built {
    fn chunks(&self) -> &Chunks {
        match self {
            Self::Cpu(cpu) => &cpu.chunks,
            Self::Gpu(gpu) => &gpu.model.chunks,
        }
    }
}

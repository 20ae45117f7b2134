//! One copy of a model on a GPU, with a stream and memory of its own. Several run side by side.
#![allow(unsafe_code, reason = "runs the engine on the lane's memory")]

use std::sync::Arc;
use std::time::Duration;

use super::agreement::{agrees, test_pictures};
use super::chunks::List;
use super::session::{Place, Provider, TensorRtOptions, Variant};
use super::{Engine, Failure, Model};
use crate::gpu::{
    CaptureTurn, Context, DeviceMemory, DeviceSpan, Event, Graph, HostMemory, OwnedStream, Queue,
};
use crate::image::Tensor;

/// ONNX Runtime plans its memory in the first run on an input, and allocates that in the second.
const WARM_UP_RUNS: usize = 3;
const ATTEMPTS: usize = 10;
const CAPTURE_PAUSE: Duration = Duration::from_millis(10);

/// All that a lane is built from, but its variant.
#[derive(Clone, Copy)]
pub struct Recipe<'a> {
    pub model: &'a Model,
    /// The input of one run.
    pub tensor: Tensor,
    /// The pictures of a whole batch.
    pub batch: u32,
    pub provider: Provider,
    /// A GPU's primary context, which is the only one that ONNX Runtime can use.
    pub context: &'a Arc<Context>,
    pub ordinal: u32,
    pub tensorrt: TensorRtOptions<'a>,
}

pub struct Lane {
    /// It points into the engine's memory, which is why the engine never runs again by itself.
    graph: Option<Graph>,
    /// Before the rest, since dropping it waits for its work.
    pub engine: Engine,
    input: DeviceMemory,
    outputs: Vec<DeviceMemory>,
    finished: Event,
    /// cuDNN captures the stream in some early runs. Another thread's work on it, or on a default
    /// stream that it is ordered with, would make the run fail.
    pub stream: OwnedStream,
    context: Arc<Context>,
}

impl Lane {
    /// Its input holds test pictures.
    pub fn new(recipe: Recipe<'_>, variant: Variant) -> Result<Self, Failure> {
        // TensorRT captures nothing, and may take minutes, for which no camera could start.
        let turn = (recipe.provider == Provider::Cuda).then(CaptureTurn::take);
        // Decoders that are not ours take no turns, and neither does the application. Not every
        // error that they cause says so.
        let may_be_spoilt = |attempt: usize, failure: &Failure| {
            let names_capture = failure.to_string().to_lowercase().contains("captur");
            turn.is_some() && attempt < if names_capture { ATTEMPTS } else { 2 }
        };
        let mut attempt = 1;
        loop {
            match Self::build(recipe, variant) {
                Err(failure) if may_be_spoilt(attempt, &failure) => {
                    (recipe.tensorrt.report)(&format!("Trying again after: {failure}"));
                }
                result => return result,
            }
            attempt += 1;
        }
    }

    fn build(recipe: Recipe<'_>, variant: Variant) -> Result<Self, Failure> {
        let Recipe { model, tensor, batch, provider, context, ordinal, tensorrt } = recipe;
        let stream = OwnedStream::independent(context)?;
        let queue = Queue::enter(context, stream.handle())?;
        let (input, finished) = (
            DeviceMemory::with_table(&queue, &test_pictures(tensor))?,
            Event::for_threads(&queue)?,
        );
        let place = Place { queue: &queue, ordinal, variant, tensorrt };
        // SAFETY: the engine is dropped before the stream, here and in `Self`.
        let engine = unsafe { Engine::new(model, tensor, batch, provider, Some(&place)) }?;
        let outputs =
            engine.outputs.iter().map(|it| DeviceMemory::allocate(&queue, it.array.bytes()));
        let outputs = outputs.collect::<Result<_, _>>()?;
        drop(queue);
        let context = context.clone();
        let mut lane = Self { graph: None, engine, input, outputs, finished, stream, context };
        // The first run on the device's memory may still capture.
        lane.run().and_then(|_| lane.synchronize()).map(|()| lane)
    }

    pub fn input(&self) -> DeviceSpan {
        self.input.span()
    }

    pub fn output(&self, index: usize) -> DeviceSpan {
        self.outputs[index].span()
    }

    fn run_engine(&mut self) -> Result<Vec<List>, String> {
        let outputs: Vec<_> = self.outputs.iter().map(DeviceMemory::address).collect();
        // SAFETY: the memory was sized for this engine, and outlives its work.
        unsafe { self.engine.run(self.input.address(), &outputs) }
    }

    /// Queues a run from its input to its outputs. It waits only if it gives lists.
    pub fn run(&mut self) -> Result<Vec<List>, Failure> {
        let context = self.context.clone();
        let queue = Queue::enter(&context, self.stream.handle())?;
        let Some(graph) = &self.graph else {
            let first = self.run_engine();
            // Another thread may spoil a capture of cuDNN's, or have left an error with this one.
            // And ONNX Runtime's synchronous copies fail while any stream is captured.
            let again = |_| {
                Graph::abandon_capture(&queue);
                let _turn = CaptureTurn::take();
                self.run_engine()
            };
            return Ok(first.or_else(again)?);
        };
        // SAFETY: the graph uses the lane's memory and the engine's.
        unsafe { graph.launch(&queue) }?;
        Ok(Vec::new())
    }

    pub fn synchronize(&self) -> Result<(), Failure> {
        Ok(self.finished.synchronize(&Queue::enter(&self.context, self.stream.handle())?)?)
    }

    /// Runs, and gives the outputs' bytes. The model must give no lists.
    pub fn results(&mut self) -> Result<Vec<HostMemory>, Failure> {
        let context = self.context.clone();
        let queue = Queue::enter(&context, self.stream.handle())?;
        self.outputs.iter().try_for_each(|output| output.clear(&queue))?;
        let copies =
            self.engine.outputs.iter().map(|it| HostMemory::allocate(&queue, it.array.bytes()));
        let mut copies = copies.collect::<Result<Vec<_>, _>>()?;
        self.run()?;
        let mut pairs = copies.iter_mut().zip(&self.outputs);
        // SAFETY: the sizes agree, and we wait for the copies.
        let fetched = pairs.try_for_each(|(copy, it)| unsafe { copy.fetch(&queue, it.address()) });
        self.synchronize().and(fetched.map_err(Failure::from)).map(|()| copies)
    }

    /// Whether it gives `wanted`, which are another run's results for the same input.
    pub fn gives(&mut self, wanted: &[HostMemory], selects: bool) -> Result<bool, Failure> {
        let made = self.results()?;
        let mut outputs = self.engine.outputs.iter().zip(wanted.iter().zip(&made));
        Ok(outputs.all(|(output, (wanted, made))| agrees(&output.array, wanted, made, selects)))
    }

    /// Turns a run into a graph. That fails for a model with a step on the host.
    ///
    /// ONNX Runtime's own graphs are of no use: they wait for each run, belong to one thread, and
    /// make other threads' allocations fail while they are captured.
    pub fn captured(mut self, selects: bool) -> Result<Self, Failure> {
        (1..WARM_UP_RUNS).try_for_each(|_| self.run().map(drop))?;
        let (wanted, context) = (self.results()?, self.context.clone());
        let queue = Queue::enter(&context, self.stream.handle())?;
        let turn = CaptureTurn::take();
        let mut capture = || {
            self.engine.postpone_wait();
            let (graph, ran) = Graph::capture(&queue, || self.run_engine())?;
            Ok::<_, Failure>(ran.map(|_| graph)?)
        };
        // Another thread's wait for the whole context spoils all captures while it lasts.
        let mut graph = capture();
        for _ in 1..ATTEMPTS {
            graph = graph.or_else(|_| {
                std::thread::sleep(CAPTURE_PAUSE);
                capture()
            });
        }
        self.graph = Some(graph?);
        drop(turn);
        match self.gives(&wanted, selects)? {
            true => Ok(self),
            false => Err(Failure::Model("its graph gives other outputs".into())),
        }
    }
}

//! Runs a batch on the CPU, a chunk at a time.
#![allow(unsafe_code, reason = "runs the engine on our memory")]

use super::chunks::Chunks;
use super::{Engine, Failure, Model};
use crate::image::{Array, Tensor};

pub struct OnCpu {
    pub engine: Engine,
    pub chunks: Chunks,
    slot_bytes: usize,
    /// One run's. They are of `u64`, so that they are aligned for any element type.
    input: Vec<u64>,
    outputs: Vec<Vec<u64>>,
}

impl OnCpu {
    pub fn new(model: &Model, tensor: Tensor) -> Result<Self, Failure> {
        let build = |size| {
            let engine = Engine::on_cpu(model, Tensor { batch: size, ..tensor }, tensor.batch)?;
            Ok((engine.outputs.clone(), engine))
        };
        // More pictures at a time are no faster on a CPU.
        let (chunks, engine) = model.in_chunks(tensor.batch, 1, build)?;
        let words = |bytes: usize| vec![0; bytes.div_ceil(size_of::<u64>())];
        Ok(Self {
            input: words(chunks.size * tensor.slot_bytes()),
            outputs: engine.outputs.iter().map(|output| words(output.array.bytes())).collect(),
            slot_bytes: tensor.slot_bytes(),
            engine,
            chunks,
        })
    }

    /// Gives the output that had more rows than it holds, if any. Panics if a slice is too short.
    pub fn run(
        &mut self,
        input: &[u8],
        outputs: &mut [&mut [u8]],
        filled: usize,
    ) -> Result<Option<Array>, Failure> {
        let mut lists = self.chunks.new_lists();
        for run in self.chunks.runs(filled) {
            let pictures = &input[run.start * self.slot_bytes..run.end * self.slot_bytes];
            bytemuck::cast_slice_mut(&mut self.input)[..pictures.len()].copy_from_slice(pictures);
            let targets: Vec<_> =
                self.outputs.iter_mut().map(|it| it.as_mut_ptr() as u64).collect();
            // SAFETY: the memory was sized for this engine, and the run ends in the call.
            lists.add(&run, unsafe { self.engine.run(self.input.as_ptr() as u64, &targets) }?)?;
            for (index, place) in self.chunks.places(run) {
                let made = &bytemuck::cast_slice(&self.outputs[index])[..place.len()];
                outputs[index][place].copy_from_slice(made);
            }
        }
        self.chunks.unused(filled).for_each(|(index, rest)| outputs[index][rest].fill(0));
        let overflowed = lists.overflowed.take();
        lists.finish().for_each(|(index, it)| outputs[index][..it.len()].copy_from_slice(&it));
        Ok(overflowed)
    }
}

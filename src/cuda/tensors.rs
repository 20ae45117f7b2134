//! Finds a buffer's tensors.

use cudavision_core::image::Array;

use crate::error::{Error, unmappable};

/// One tensor of a buffer, checked against its memory.
#[derive(Clone, Copy)]
pub struct Stored<'a> {
    pub memory: &'a gst::MemoryRef,
    pub bytes: usize,
}

impl<'a> Stored<'a> {
    /// Each tensor has a memory of its own.
    pub fn find(buffer: &'a gst::BufferRef, arrays: &[Array], index: usize) -> Result<Self, Error> {
        let (array, memories) = (&arrays[index], buffer.n_memory());
        if memories != arrays.len() {
            return Err(Error::Buffer(format!(
                "the caps say {}, but it has {memories} memories, not one for each tensor",
                Array::listed(arrays)
            )));
        }
        let memory = buffer.peek_memory(index);
        if memory.size() < array.bytes() {
            return Err(Error::Buffer(format!(
                "a tensor of {array} takes {} bytes, but its memory has only {}",
                array.bytes(),
                memory.size()
            )));
        }
        Ok(Self { memory, bytes: array.bytes() })
    }

    pub fn map(self) -> Result<gst::MemoryMap<'a, gst::memory::Readable>, Error> {
        self.memory.map_readable().map_err(|_| unmappable())
    }
}

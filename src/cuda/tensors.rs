//! Finds a buffer's tensors.

use cudavision_core::gpu::{ByteUploader, Queue};
use cudavision_core::image::Array;

use super::gstcuda::CudaContext;
use super::guard::StreamGuard;
use super::planes::unmappable;
use crate::error::Error;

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

    pub fn with_host_bytes<T>(
        self,
        read: impl FnOnce(&[u8]) -> Result<T, Error>,
    ) -> Result<T, Error> {
        read(&self.map()?[..self.bytes])
    }

    /// Where the work that is queued next finds it: in place if it is in `context`, else in a copy
    /// that comes through the host.
    pub fn device_address(
        self,
        queue: &Queue<'_>,
        context: &CudaContext,
        loan: &mut StreamGuard<'a>,
        uploader: &mut ByteUploader,
    ) -> Result<u64, Error> {
        let memory = context.library.as_cuda(self.memory).filter(|memory| memory.is_in(context));
        match memory {
            Some(memory) => Ok(loan.take(memory, gst::ffi::GST_MAP_READ)?.address()),
            None => self.with_host_bytes(|bytes| Ok(uploader.upload(queue, &[bytes])?)),
        }
    }
}

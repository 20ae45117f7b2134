//! A model's outputs in GStreamer: their caps and their memories.

use super::caps::{TENSORS, any_framerate};
use super::error::Error;
use super::frame::unmappable;
use super::gstcuda::CudaContext;
use super::loan::Loan;
use crate::gpu::{ByteUploader, Queue};
use crate::image::{Array, Scalar};

/// In all. A buffer pool's sizes have 32 bits.
pub const MAX_BYTES: usize = i32::MAX as usize;

/// Tensors of any number, type and shape.
pub fn any() -> gst::Structure {
    let fields = gst::Structure::builder(TENSORS).field("format", "static");
    fields.field("framerate", any_framerate()).build()
}

pub fn describe(fields: &mut gst::StructureRef, arrays: &[Array]) {
    let joined = |text: fn(&Array) -> String| arrays.iter().map(text).collect::<Vec<_>>().join(",");
    fields.set("num_tensors", arrays.len() as i32);
    fields.set("types", joined(|array| array.scalar.name.into()));
    fields.set("dimensions", joined(Array::dimensions));
    fields.set("names", gst::Array::new(arrays.iter().map(|array| array.name.as_str())));
}

/// NNStreamer parts tensors by commas or by full stops.
pub fn read(fields: &gst::StructureRef) -> Option<Vec<Array>> {
    let list = |name| Some(fields.get::<&str>(name).ok()?.split([',', '.']).collect::<Vec<_>>());
    let (types, dimensions) = (list("types")?, list("dimensions")?);
    let names = fields.get::<gst::ArrayRef>("names").ok();
    let array = |index: usize| {
        let side = |text: &str| text.trim().parse().ok().filter(|&side| side > 0);
        let name = names.as_ref().and_then(|names| names.get(index)?.get().ok());
        Some(Array {
            name: name.unwrap_or_default(),
            scalar: Scalar::from_name(types.get(index)?.trim())?,
            sides: dimensions[index].rsplit(':').map(side).collect::<Option<_>>()?,
        })
    };
    let arrays: Vec<_> = (0..dimensions.len()).map(array).collect::<Option<_>>()?;
    (types.len() == arrays.len() && total_bytes(&arrays) <= MAX_BYTES).then_some(arrays)
}

pub fn total_bytes(arrays: &[Array]) -> usize {
    arrays.iter().map(Array::bytes).fold(0, usize::saturating_add)
}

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
        loan: &mut Loan<'a>,
        uploader: &mut ByteUploader,
    ) -> Result<u64, Error> {
        let memory = context.library.as_cuda(self.memory).filter(|memory| memory.is_in(context));
        match memory {
            Some(memory) => Ok(loan.take(memory, gst::ffi::GST_MAP_READ)?.address()),
            None => self.with_host_bytes(|bytes| Ok(uploader.upload(queue, &[bytes])?)),
        }
    }
}

//! A `GstSample`'s tensors and slots, with no copy.

use std::ffi::c_void;
use std::sync::OnceLock;

use cudavision_core::gpu::StreamHandle;
use gst::memory::{MappedMemory, Readable};

use super::lease::Lease;
use super::tensor::{self, Placed};
use super::{Element, Error, Slot, Tensor};
use crate::caps;
use crate::cuda::planes::as_cuda;
use crate::error::unmappable;
use crate::meta::Frame;

/// A sample from an `appsink`: tensors, or the planes of a video frame. The memory stays valid and
/// unchanged for as long as this lives, even after the pipeline has stopped.
///
/// Dropping it gives the memory back in stream order, so work that reads it may still be pending.
/// On GStreamer 1.22 the drop waits for that work.
pub struct Sample {
    // `sample` must drop last: a pool takes its buffer back only if nothing else holds the memory.
    lease: Option<Lease>,
    host_maps: Vec<OnceLock<MappedMemory<Readable>>>,
    placed: Vec<Placed>,
    sample: gst::Sample,
}

impl Sample {
    /// Checks the buffer against its caps. It touches no pixel, and does not wait.
    pub fn new(sample: gst::Sample) -> Result<Self, Error> {
        let contents = sample.buffer().zip(sample.caps());
        let (buffer, caps) =
            contents.ok_or(Error("The sample has no buffer, or no caps".into()))?;
        let placed = tensor::find(buffer, caps)?;
        let on_device: Option<Vec<_>> = placed.iter().map(|it| as_cuda(&it.memory)).collect();
        let lease = Lease::new(&on_device.unwrap_or_default())?;
        let host_maps = placed.iter().map(|_| OnceLock::new()).collect();
        Ok(Self { lease, host_maps, placed, sample })
    }

    /// The sample that this was made from.
    pub fn gst_sample(&self) -> &gst::Sample {
        &self.sample
    }

    /// Each tensor, or each plane of video. Anything else, such as JSON, is one row of bytes.
    pub fn tensors(&self) -> impl ExactSizeIterator<Item = &Tensor> {
        self.placed.iter().map(|placed| &placed.tensor)
    }

    /// The source frames, in the order of the batch. Video that was not derived from other frames
    /// has one slot, for itself.
    pub fn slots(&self) -> Vec<Slot> {
        let size = self.sample.caps().and_then(caps::video_size_of);
        let frames = self.sample.buffer().and_then(|it| Frame::for_each_slot(it, size));
        frames.iter().flatten().filter_map(Slot::read).collect()
    }

    /// The GPU that has the memory; `None` if the host has it.
    pub fn device(&self) -> Option<u32> {
        self.lease.as_ref().map(|lease| lease.context.ordinal())
    }

    /// Whether the memory is in the context that PyTorch and the CUDA runtime use.
    pub fn is_in_primary_context(&self) -> Result<bool, Error> {
        Ok(self.lease()?.is_in_primary_context()?)
    }

    /// Returns a tensor's bytes on the host, from its first element to its last, with its strides.
    /// For CUDA memory, the first call synchronizes and downloads.
    pub fn host_bytes(&self, index: usize) -> Result<&[u8], Error> {
        let (Placed { tensor, memory, offset }, map) =
            (self.placed(index)?, &self.host_maps[index]);
        if tensor.bytes() == 0 {
            return Ok(&[]);
        }
        let map = match map.get() {
            Some(map) => map,
            None => {
                let new = memory.clone().into_mapped_memory_readable().map_err(|_| unmappable())?;
                map.get_or_init(|| new)
            }
        };
        Ok(&map[*offset..][..tensor.bytes()])
    }

    /// [`Self::host_bytes`], as the tensor's own type.
    pub fn host_slice<T: Element>(&self, index: usize) -> Result<&[T], Error> {
        let (held, asked) = (self.placed(index)?.tensor.data_type, T::TYPE);
        if held != asked {
            return Err(Error(format!("Tensor {index} is {}, not {}", held.name(), asked.name())));
        }
        let misaligned = |_| Error(format!("Tensor {index} is not aligned for {}", held.name()));
        bytemuck::try_cast_slice(self.host_bytes(index)?).map_err(misaligned)
    }

    /// Returns a tensor's device address, for work that is queued on `stream` from now until the
    /// sample is dropped. It does not block the host.
    ///
    /// # Safety
    /// `stream` is a `CUstream` of the memory's context, or null for the default one, and outlives
    /// the sample.
    #[allow(unsafe_code, reason = "takes a driver handle")]
    pub unsafe fn device_address(&self, index: usize, stream: *mut c_void) -> Result<u64, Error> {
        // SAFETY: as the caller promises.
        let stream = unsafe { StreamHandle::new(stream.cast()) };
        let (address, lease) = (self.address(index)?, self.lease()?);
        lease.order_onto(stream)?;
        lease.add_reader(Some(stream));
        Ok(address)
    }

    /// Returns a tensor's device address, for work on streams that are unknown or may not outlive
    /// the sample. Only `first` is ordered after the producer; for others, call [`Self::wait`].
    /// When the sample is dropped, the memory's next writer waits for all that is then queued in
    /// the context.
    ///
    /// # Safety
    /// `first` is a live `CUstream` of the memory's context, or null for the default one.
    #[allow(unsafe_code, reason = "takes a driver handle")]
    pub unsafe fn device_address_for_any_stream(
        &self,
        index: usize,
        first: Option<*mut c_void>,
    ) -> Result<u64, Error> {
        let (address, lease) = (self.address(index)?, self.lease()?);
        if let Some(first) = first {
            // SAFETY: as the caller promises; the handle is not kept.
            lease.order_onto(unsafe { StreamHandle::new(first.cast()) })?;
        }
        lease.add_reader(None);
        Ok(address)
    }

    /// Sleeps until the GPU has written the memory.
    pub fn wait(&self) -> Result<(), Error> {
        Ok(self.lease.as_ref().map_or(Ok(()), Lease::wait)?)
    }

    fn placed(&self, index: usize) -> Result<&Placed, Error> {
        let count = self.placed.len();
        self.placed
            .get(index)
            .ok_or_else(|| Error(format!("There is no tensor {index} of {count}")))
    }

    fn lease(&self) -> Result<&Lease, Error> {
        self.lease.as_ref().ok_or_else(|| Error("The sample is in host memory".into()))
    }

    /// Mapping may queue an upload, so call this before ordering a stream after the memory's.
    fn address(&self, index: usize) -> Result<u64, Error> {
        let (placed, _) = (self.placed(index)?, self.lease()?);
        let memory = as_cuda(&placed.memory).ok_or_else(unmappable)?;
        Ok(memory.map(gst::ffi::GST_MAP_READ)?.span().address() + placed.offset as u64)
    }
}

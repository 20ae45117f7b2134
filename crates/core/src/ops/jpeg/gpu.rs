//! Decodes with nvJPEG: in batches on the hardware engines, or else one frame at a time with its
//! CUDA kernels.
#![allow(unsafe_code, reason = "decodes into device memory")]

use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::Mutex;

use super::batcher::Batcher;
use super::nvjpeg::{self, Image, Object};
use super::{Jpeg, Kind};
use crate::gpu::{self, DevicePlane, Event, HostMemory, Queue};
use crate::image::Format;
use crate::lazy::get_or_try;

/// Larger frames are not staged, since pinned memory is scarce. Cameras' frames are smaller.
const MAX_PINNED_BYTES: usize = 8 << 20;

#[derive(Debug, PartialEq, Eq)]
pub enum Decoded {
    ByHardware,
    ByKernels,
    /// nvJPEG did not decode the frame, for this reason.
    Not(String),
}

/// Keeps nvJPEG, which is slow to start, open between one decoder and the next.
#[derive(Clone, Default)]
pub struct KeptOpen(Arc<Mutex<Option<Arc<Batcher>>>>);

pub struct Decoder {
    /// The state for decoding with CUDA kernels, created on first use.
    state: Option<Object>,
    header: Object,
    /// Caches the result of `inspect` for the last kind of frame.
    inspected: Option<(Kind, bool)>,
    pinned: Option<HostMemory>,
    finished: Event,
    // This must drop last, since it owns the nvJPEG handle.
    batcher: Arc<Batcher>,
}

impl Decoder {
    /// The error says why nvJPEG cannot be used.
    pub fn new(queue: &Queue<'_>) -> Result<Self, String> {
        let batcher = Batcher::shared(queue)?;
        let create_header = |made: &mut _| {
            // SAFETY: the handle is live.
            unsafe { nvjpeg::create_header(batcher.handle.raw, made) }
        };
        // SAFETY: the destructor matches, and `header` drops before `batcher`, which owns the
        // handle.
        let header = unsafe { Object::new(queue, create_header, nvjpeg::destroy_header)? };
        let finished = Event::for_threads(queue).map_err(|error| error.to_string())?;
        batcher.decoders.fetch_add(1, Ordering::Relaxed);
        Ok(Self { state: None, header, inspected: None, pinned: None, finished, batcher })
    }

    pub fn keep_open(&self, slot: &KeptOpen) {
        *slot.0.lock() = Some(self.batcher.clone());
    }

    /// Whether nvJPEG may be able to decode the frame to the planes that we want.
    pub fn may_take(jpeg: &Jpeg<'_>) -> bool {
        !jpeg.is_stretched() && jpeg.picture.format != Format::Rgbp
    }

    /// Returns whether the hardware supports the frame. Fails if nvJPEG's plane sizes differ from
    /// ours.
    fn inspect(&mut self, jpeg: &Jpeg<'_>) -> Result<bool, String> {
        let (handle, header, mut objection) = (self.batcher.handle.raw, self.header.raw, 0);
        // SAFETY: the objects are live, and the bytes outlive these calls.
        unsafe {
            nvjpeg::parse_header(handle, jpeg.bytes.as_ptr(), jpeg.bytes.len(), header)?;
            for (plane, extent) in (0..).zip(jpeg.picture.extents()) {
                let (mut width, mut height) = (0, 0);
                nvjpeg::plane_size(header, plane, &mut width, &mut height)?;
                if (width as usize, height as usize) != (extent.row_bytes, extent.rows) {
                    return Err(format!("it takes plane {plane} for {width}x{height}"));
                }
            }
            if !self.batcher.has_hardware() || !jpeg.kind.is_one_scan {
                return Ok(false);
            }
            nvjpeg::ask_hardware(handle, header, &mut objection)?;
        }
        Ok(objection == 0)
    }

    /// Blocks until the frame is decoded.
    ///
    /// # Safety
    /// The planes are those of `jpeg.picture`, and all earlier work on them is ordered before
    /// `queue`.
    pub unsafe fn decode(
        &mut self,
        queue: &Queue<'_>,
        jpeg: &Jpeg<'_>,
        planes: &[DevicePlane],
    ) -> gpu::Result<Decoded> {
        let (bytes, mut target) = (&*jpeg.bytes, Image::of(planes));
        let known = self.inspected.take().filter(|(kind, _)| *kind == jpeg.kind);
        let verdict = known.map_or_else(|| self.inspect(jpeg), |(_, verdict)| Ok(verdict));
        self.inspected = verdict.as_ref().ok().map(|&verdict| (jpeg.kind.clone(), verdict));
        match verdict {
            Err(reason) => return Ok(Decoded::Not(reason)),
            Ok(false) => {}
            Ok(true) => {
                // The hardware does not wait for earlier work on a stream, and would overwrite a
                // recycled buffer that is still to be read.
                self.finished.synchronize(queue)?;
                let bytes = pinned_copy(&mut self.pinned, queue, bytes).unwrap_or(bytes);
                // SAFETY: `inspect` found that the hardware supports the frame, with these planes.
                if unsafe { self.batcher.decode(bytes, target) }.is_ok() {
                    return Ok(Decoded::ByHardware);
                }
            }
        }
        // SAFETY: `state` drops before `batcher`, which owns the handle.
        let new_state = || unsafe { Object::state(queue, &self.batcher.handle) };
        let (handle, state) = match get_or_try(&mut self.state, new_state) {
            Ok(state) => (self.batcher.handle.raw, state.raw),
            Err(reason) => return Ok(Decoded::Not(reason)),
        };
        let (output, stream) = (nvjpeg::OUTPUT_YUV, queue.stream().raw() as _);
        // SAFETY: `inspect` checked the plane sizes, and we synchronize before returning.
        let queued = unsafe {
            nvjpeg::decode(handle, state, bytes.as_ptr(), bytes.len(), output, &mut target, stream)
        };
        self.finished.synchronize(queue)?;
        Ok(queued.map_or_else(Decoded::Not, |()| Decoded::ByKernels))
    }
}

/// Stages the frame in pinned memory on the decoder's own thread. Otherwise nvJPEG would copy a
/// batch's frames one after the other, while the engines idle.
fn pinned_copy<'a>(
    room: &'a mut Option<HostMemory>,
    queue: &Queue<'_>,
    bytes: &[u8],
) -> Option<&'a [u8]> {
    if bytes.len() > MAX_PINNED_BYTES {
        return None;
    }
    room.take_if(|room| room.len() < bytes.len());
    // Grow in powers of two, since freeing pinned memory synchronizes the whole context.
    let allocate = || HostMemory::allocate(queue, bytes.len().next_power_of_two());
    let copy = &mut get_or_try(room, allocate).ok()?[..bytes.len()];
    copy.copy_from_slice(bytes);
    Some(copy)
}

impl Drop for Decoder {
    fn drop(&mut self) {
        self.batcher.decoders.fetch_sub(1, Ordering::Relaxed);
    }
}

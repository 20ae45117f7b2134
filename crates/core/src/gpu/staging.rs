//! Moves frames between pageable host memory and the device, through pinned memory.
#![allow(unsafe_code, reason = "queues copies that outlive the call")]

use cust::sys;

use super::driver::check;
use super::{DeviceFrame, DevicePlane, Event, HostMemory, Queue, Result};
use crate::image::{Extent, PerPlane, Plane, PlaneMut, copy_planes};
use crate::lazy::get_or_try;

/// Pinned memory laid out like a [`DeviceFrame`], so that one copy moves all planes.
struct Pinned {
    bytes: HostMemory,
    copied: Event,
}

impl Pinned {
    fn like(queue: &Queue<'_>, frame: &DeviceFrame) -> Result<Self> {
        let bytes = HostMemory::allocate(queue, frame.bytes)?;
        Ok(Self { bytes, copied: Event::for_threads(queue)? })
    }

    fn planes(&mut self, frame: &DeviceFrame) -> PerPlane<PlaneMut<'_>> {
        PlaneMut::split(&mut self.bytes, &frame.layouts).expect("it is as large as the frame")
    }
}

/// Uploads frames through pinned staging. Drop it only after its copies have run.
pub struct Uploader {
    frame: DeviceFrame,
    /// Staging is double-buffered, so that the host fills one buffer while the other is copied.
    pinned: [Pinned; 2],
}

impl Uploader {
    pub fn new(queue: &Queue<'_>, extents: &[Extent]) -> Result<Self> {
        let frame = DeviceFrame::allocate(queue, extents)?;
        let pinned = [Pinned::like(queue, &frame)?, Pinned::like(queue, &frame)?];
        Ok(Self { frame, pinned })
    }

    /// Queues the upload, and returns planes that hold `source` for the work that is queued next.
    pub fn upload(&mut self, queue: &Queue<'_>, source: &[Plane<'_>]) -> Result<&[DevicePlane]> {
        self.send(queue, self.frame.bytes, |pinned, frame| {
            copy_planes(&mut pinned.planes(frame), source);
        })?;
        Ok(self.frame.planes())
    }

    /// Has `fill` write a staging buffer, and queues a copy of its first `bytes` to the device.
    fn send(
        &mut self,
        queue: &Queue<'_>,
        bytes: usize,
        fill: impl FnOnce(&mut Pinned, &DeviceFrame),
    ) -> Result<()> {
        assert!(bytes <= self.frame.bytes);
        self.pinned.swap(0, 1);
        let (frame, pinned) = (&self.frame, &mut self.pinned[0]);
        pinned.copied.wait()?;
        fill(pinned, frame);
        let (host, stream) = (pinned.bytes.as_ptr().cast(), queue.stream().raw());
        // SAFETY: both buffers hold `bytes`, and the host waits for `copied` before it reuses this
        // one.
        check(unsafe { sys::cuMemcpyHtoDAsync_v2(frame.memory.address(), host, bytes, stream) })?;
        pinned.copied.record(queue.stream())
    }
}

/// An uploader of plain bytes, which grows to hold them. Drop it only once its copies have run.
#[derive(Default)]
pub struct ByteUploader(Option<Uploader>);

impl ByteUploader {
    /// Uploads `parts` back to back, and returns their address for the work that is queued next.
    pub fn upload(&mut self, queue: &Queue<'_>, parts: &[&[u8]]) -> Result<u64> {
        let bytes: usize = parts.iter().map(|part| part.len()).sum();
        let uploader = match &mut self.0 {
            Some(uploader) if uploader.frame.bytes >= bytes => uploader,
            slot => {
                // Leave headroom, since data that has outgrown its buffer once is likely to do so
                // again.
                let row_bytes = if slot.is_some() { 2 * bytes } else { bytes };
                slot.as_ref().map(|old| old.pinned[0].copied.synchronize(queue)).transpose()?;
                slot.insert(Uploader::new(queue, &[Extent { row_bytes, rows: 1 }])?)
            }
        };
        uploader.send(queue, bytes, |pinned, _| {
            let mut rest = &mut pinned.bytes[..];
            for part in parts {
                rest.split_off_mut(..part.len()).expect("there is room").copy_from_slice(part);
            }
        })?;
        Ok(uploader.frame.memory.address())
    }
}

pub struct Downloader {
    frame: DeviceFrame,
    /// Only for targets that are not pinned themselves.
    staging: Option<HostMemory>,
    copied: Event,
}

impl Downloader {
    pub fn new(queue: &Queue<'_>, extents: &[Extent]) -> Result<Self> {
        let frame = DeviceFrame::allocate(queue, extents)?;
        Ok(Self { frame, staging: None, copied: Event::for_threads(queue)? })
    }

    /// The planes that kernels must write for [`Self::download`] to fetch.
    pub fn planes(&self) -> &[DevicePlane] {
        self.frame.planes()
    }

    /// Copies the planes to `target`, and waits. The driver would spin over a copy to pageable
    /// memory, so that goes through staging.
    pub fn download(
        &mut self,
        queue: &Queue<'_>,
        target: &mut [PlaneMut<'_>],
        is_pinned: bool,
    ) -> Result<()> {
        let frame = &self.frame;
        if is_pinned {
            let mut pairs = frame.planes().iter().zip(target);
            // SAFETY: we wait for the copies, also if one of them fails.
            let queued = pairs.try_for_each(|(from, to)| unsafe { from.copy_to(queue, to) });
            return self.copied.synchronize(queue).and(queued);
        }
        let staging = get_or_try(&mut self.staging, || HostMemory::allocate(queue, frame.bytes))?;
        // SAFETY: the sizes agree, and the host reads the copy only after it has run.
        unsafe { staging.fetch(queue, frame.memory.address())? };
        self.copied.synchronize(queue)?;
        let staged = PlaneMut::split(staging, &frame.layouts).expect("it is as large as the frame");
        copy_planes(target, &PerPlane::from_iter(staged.iter().map(PlaneMut::as_plane)));
        Ok(())
    }
}

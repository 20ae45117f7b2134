//! Moves frames between pageable host memory and the device, through pinned memory.
#![allow(unsafe_code, reason = "queues copies that outlive the call")]

use cust::memory::LockedBuffer;
use cust::sys;

use super::context::InContext;
use super::driver::check;
use super::{DeviceFrame, DevicePlane, Event, Queue, Result};
use crate::image::{Extent, Plane, PlaneMut};

/// Pinned memory laid out like a [`DeviceFrame`], so that one copy moves all planes.
struct Pinned {
    bytes: InContext<LockedBuffer<u8>>,
    copied: Event,
}

impl Pinned {
    fn like(queue: &Queue<'_>, frame: &DeviceFrame) -> Result<Self> {
        let bytes = InContext::new(queue.context(), LockedBuffer::new(&0, frame.bytes)?);
        Ok(Self { bytes, copied: Event::for_threads(queue)? })
    }

    fn planes(&mut self, frame: &DeviceFrame) -> impl Iterator<Item = PlaneMut<'_>> {
        let planes = PlaneMut::split(self.bytes.as_mut_slice(), &frame.layouts);
        planes.expect("it is as large as the frame").into_iter()
    }
}

/// Drop it only once its copies have run.
pub struct Uploader {
    frame: DeviceFrame,
    /// Two, so that the host fills one while the other is still being copied.
    pinned: [Pinned; 2],
}

impl Uploader {
    pub fn new(queue: &Queue<'_>, extents: &[Extent]) -> Result<Self> {
        let frame = DeviceFrame::allocate(queue, extents)?;
        let pinned = [Pinned::like(queue, &frame)?, Pinned::like(queue, &frame)?];
        Ok(Self { frame, pinned })
    }

    /// Gives planes that hold `source` for the work queued next.
    pub fn upload(&mut self, queue: &Queue<'_>, source: &[Plane<'_>]) -> Result<&[DevicePlane]> {
        self.pinned.swap(0, 1);
        let (frame, pinned) = (&self.frame, &mut self.pinned[0]);
        pinned.copied.wait()?;
        for (mut staged, plane) in pinned.planes(frame).zip(source) {
            staged.copy_from(*plane);
        }
        let (host, stream) = (pinned.bytes.as_ptr().cast(), queue.stream().raw());
        // SAFETY: the sizes agree, and the host waits for `copied` before it writes there again.
        check(unsafe {
            sys::cuMemcpyHtoDAsync_v2(frame.memory.address(), host, frame.bytes, stream)
        })?;
        pinned.copied.record(queue.stream())?;
        Ok(frame.planes())
    }
}

pub struct Downloader {
    frame: DeviceFrame,
    pinned: Pinned,
}

impl Downloader {
    pub fn new(queue: &Queue<'_>, extents: &[Extent]) -> Result<Self> {
        let frame = DeviceFrame::allocate(queue, extents)?;
        Ok(Self { pinned: Pinned::like(queue, &frame)?, frame })
    }

    /// Where kernels write what [`Self::download`] fetches.
    pub fn planes(&self) -> &[DevicePlane] {
        self.frame.planes()
    }

    /// Waits for all that is queued.
    pub fn download(&mut self, queue: &Queue<'_>, target: &mut [PlaneMut<'_>]) -> Result<()> {
        let (frame, pinned) = (&self.frame, &mut self.pinned);
        let (host, stream) = (pinned.bytes.as_mut_ptr().cast(), queue.stream().raw());
        // SAFETY: the sizes agree, and the host reads the copy only after it has run.
        check(unsafe {
            sys::cuMemcpyDtoHAsync_v2(host, frame.memory.address(), frame.bytes, stream)
        })?;
        pinned.copied.drain(queue)?;
        for (staged, plane) in pinned.planes(frame).zip(target) {
            plane.copy_from(staged.as_plane());
        }
        Ok(())
    }
}

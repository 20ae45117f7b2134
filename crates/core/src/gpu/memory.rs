//! Device memory, and checked views of it.
#![allow(unsafe_code, reason = "allocates and copies device memory")]

use std::ops::{Deref, DerefMut, Range};
use std::ptr;

use bytemuck::{Pod, Zeroable};
use cust::memory::{DeviceBuffer, LockedBuffer};
use cust::sys::{self, CUDA_MEMCPY2D, CUmemorytype};

use super::context::InContext;
use super::driver::check;
use super::{Context, Queue, Result};
use crate::image::{Extent, LayoutError, PerPlane, PlaneLayout, PlaneMut, Rect};

/// Kernels move video in vectors of up to this many bytes.
pub const ROW_ALIGNMENT: usize = 16;

/// Rows of our own frames start on a cache line.
const CACHE_LINE: usize = 128;

/// A plane as kernels take it. `cuda/plane.cuh` mirrors it.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct DevicePlane {
    address: u64,
    pitch: u64,
    row_bytes: u32,
    rows: u32,
}

impl DevicePlane {
    pub fn address(self) -> u64 {
        self.address
    }

    pub fn pitch(self) -> u64 {
        self.pitch
    }

    pub fn extent(self) -> Extent {
        Extent { row_bytes: self.row_bytes as usize, rows: self.rows as usize }
    }

    /// Returns the top left part of the plane, no larger than `extent`.
    pub fn limited_to(self, extent: Extent) -> Self {
        let row_bytes = self.row_bytes.min(extent.row_bytes as u32);
        Self { row_bytes, rows: self.rows.min(extent.rows as u32), ..self }
    }

    /// `part` is in bytes and rows. Panics unless it lies within.
    pub fn part(self, part: Rect) -> Self {
        let address = self.address + self.extent().locate(part, self.pitch as usize).0 as u64;
        Self { address, row_bytes: part.width, rows: part.height, ..self }
    }

    /// From its first byte to its last.
    pub fn span(self) -> DeviceSpan {
        let last_row = self.pitch as usize * (self.rows as usize - 1);
        DeviceSpan::new(self.address, last_row + self.row_bytes as usize)
    }

    /// Pads `planes` with zeroed ones to the three that a kernel's argument holds.
    pub fn triple(planes: &[Self]) -> [Self; 3] {
        [0, 1, 2].map(|index| planes.get(index).copied().unwrap_or_else(Self::zeroed))
    }

    /// Queues a copy of `source`, which may have any alignment.
    ///
    /// # Safety
    /// Both planes stay allocated until the copy has run.
    pub unsafe fn copy_from(self, queue: &Queue<'_>, source: Self) -> Result<()> {
        assert_eq!(self.extent(), source.extent());
        let copy = CUDA_MEMCPY2D {
            dstMemoryType: CUmemorytype::CU_MEMORYTYPE_DEVICE,
            dstDevice: self.address,
            dstPitch: self.pitch as usize,
            ..source.as_source()
        };
        // SAFETY: both planes were checked against their memory, which the caller keeps.
        check(unsafe { sys::cuMemcpy2DAsync_v2(&copy, queue.stream().raw()) })
    }

    /// Queues a copy to the host, which leaves the padding of `target` as it is.
    ///
    /// # Safety
    /// Both planes stay allocated until the copy has run, and no one touches `target` meanwhile.
    pub(super) unsafe fn copy_to(self, queue: &Queue<'_>, target: &mut PlaneMut<'_>) -> Result<()> {
        assert_eq!(self.extent(), target.extent());
        let (bytes, stride) = target.with_stride();
        let copy = CUDA_MEMCPY2D {
            dstHost: bytes.as_mut_ptr().cast(),
            dstPitch: stride,
            ..self.as_source()
        };
        // SAFETY: as above.
        check(unsafe { sys::cuMemcpy2DAsync_v2(&copy, queue.stream().raw()) })
    }

    /// A copy of all of it, to nowhere on the host.
    fn as_source(self) -> CUDA_MEMCPY2D {
        CUDA_MEMCPY2D {
            srcXInBytes: 0,
            srcY: 0,
            srcMemoryType: CUmemorytype::CU_MEMORYTYPE_DEVICE,
            srcHost: ptr::null(),
            srcDevice: self.address,
            srcArray: ptr::null_mut(),
            srcPitch: self.pitch as usize,
            dstXInBytes: 0,
            dstY: 0,
            dstMemoryType: CUmemorytype::CU_MEMORYTYPE_HOST,
            dstHost: ptr::null_mut(),
            dstDevice: 0,
            dstArray: ptr::null_mut(),
            dstPitch: 0,
            WidthInBytes: self.row_bytes as usize,
            Height: self.rows as usize,
        }
    }
}

/// A block of device memory that someone else owns.
#[derive(Clone, Copy, Debug)]
pub struct DeviceSpan {
    address: u64,
    bytes: usize,
}

impl DeviceSpan {
    pub fn new(address: u64, bytes: usize) -> Self {
        Self { address, bytes }
    }

    pub fn address(self) -> u64 {
        self.address
    }

    pub fn bytes(self) -> usize {
        self.bytes
    }

    /// Queues a copy of `bytes` to the start of the span. Earlier work sees the old contents.
    ///
    /// # Safety
    /// The memory stays allocated until the copy has run. So do `bytes`, if they are pinned.
    pub unsafe fn write(self, queue: &Queue<'_>, bytes: &[u8]) -> Result<()> {
        assert!(bytes.len() <= self.bytes);
        let (host, stream) = (bytes.as_ptr().cast(), queue.stream().raw());
        // SAFETY: the bytes fit, and the driver has read pageable memory by the time it returns.
        check(unsafe { sys::cuMemcpyHtoDAsync_v2(self.address, host, bytes.len(), stream) })
    }

    /// Queues a copy of `source` to the start of the span.
    ///
    /// # Safety
    /// Both stay allocated until the copy has run, and do not overlap.
    pub unsafe fn copy_from(self, queue: &Queue<'_>, source: Self) -> Result<()> {
        assert!(source.bytes <= self.bytes);
        let stream = queue.stream().raw();
        // SAFETY: the bytes fit, and the caller keeps them.
        check(unsafe {
            sys::cuMemcpyDtoDAsync_v2(self.address, source.address, source.bytes, stream)
        })
    }

    /// Queues the filling of the span with zeros.
    ///
    /// # Safety
    /// The memory stays allocated until that has run.
    pub unsafe fn clear(self, queue: &Queue<'_>) -> Result<()> {
        // SAFETY: as the caller promises.
        check(unsafe { sys::cuMemsetD8Async(self.address, 0, self.bytes, queue.stream().raw()) })
    }

    /// Panics unless `bytes` lies within the span.
    pub fn part(self, bytes: Range<usize>) -> Self {
        assert!(bytes.start <= bytes.end && bytes.end <= self.bytes);
        Self { address: self.address + bytes.start as u64, bytes: bytes.len() }
    }

    pub fn plane(self, layout: PlaneLayout) -> std::result::Result<DevicePlane, LayoutError> {
        let span = layout.span_within(self.bytes)?;
        Ok(DevicePlane {
            address: self.address + span.start as u64,
            pitch: layout.stride as u64,
            row_bytes: layout.extent.row_bytes as u32,
            rows: layout.extent.rows as u32,
        })
    }

    /// Whether each row is aligned for vector access, and its last vector lies within this memory.
    pub fn suits_kernels(self, mut layout: PlaneLayout) -> bool {
        layout.extent.row_bytes = layout.extent.row_bytes.next_multiple_of(ROW_ALIGNMENT);
        self.plane(layout)
            .is_ok_and(|plane| (plane.address | plane.pitch).is_multiple_of(ROW_ALIGNMENT as u64))
    }
}

/// An owned device allocation. Drop it only after the work that uses it has run.
pub struct DeviceMemory(InContext<DeviceBuffer<u8>>);

impl DeviceMemory {
    pub fn allocate(queue: &Queue<'_>, bytes: usize) -> Result<Self> {
        // SAFETY: the host never reads it as anything but bytes.
        let buffer = unsafe { DeviceBuffer::uninitialized(bytes)? };
        Ok(Self(InContext::new(queue.context(), buffer)))
    }

    /// The memory is cleared in stream order, so only work that is queued later sees zeros.
    pub fn zeroed(queue: &Queue<'_>, bytes: usize) -> Result<Self> {
        let memory = Self::allocate(queue, bytes)?;
        memory.clear(queue)?;
        Ok(memory)
    }

    /// Work that is already queued still sees the old contents.
    pub fn clear(&self, queue: &Queue<'_>) -> Result<()> {
        // SAFETY: owners drop this memory only after the work that uses it has run.
        unsafe { self.span().clear(queue) }
    }

    /// Allocates memory and queues an upload of `table`, for the kernels that are queued later.
    pub fn with_table(queue: &Queue<'_>, table: &[impl Pod]) -> Result<Self> {
        let memory = Self::allocate(queue, size_of_val(table))?;
        memory.write(queue, table)?;
        Ok(memory)
    }

    /// Work that is already queued still sees the old contents.
    pub fn write(&self, queue: &Queue<'_>, table: &[impl Pod]) -> Result<()> {
        // SAFETY: owners drop this memory only after the work that uses it has run.
        unsafe { self.span().write(queue, bytemuck::cast_slice(table)) }
    }

    /// Queues a peer copy that fills this memory from another context's.
    ///
    /// # Safety
    /// `address` has at least this memory's size, and stays allocated until the copy has run.
    pub unsafe fn fetch(&self, queue: &Queue<'_>, address: u64, owner: &Context) -> Result<()> {
        let (ours, theirs, stream) =
            (queue.context().handle(), owner.handle(), queue.stream().raw());
        // SAFETY: as the caller promises.
        check(unsafe {
            sys::cuMemcpyPeerAsync(self.address(), ours, address, theirs, self.0.len(), stream)
        })
    }

    pub fn address(&self) -> u64 {
        self.0.as_device_ptr().as_raw()
    }

    pub fn span(&self) -> DeviceSpan {
        DeviceSpan::new(self.address(), self.0.len())
    }
}

/// Pinned host memory, which kernels can access at the same address. Touch or drop it only after
/// the work that uses it has run.
pub struct HostMemory(InContext<LockedBuffer<u8>>);

impl HostMemory {
    pub fn allocate(queue: &Queue<'_>, bytes: usize) -> Result<Self> {
        Ok(Self(InContext::new(queue.context(), LockedBuffer::new(&0, bytes)?)))
    }

    /// Queues a copy that fills this memory from the device.
    ///
    /// # Safety
    /// `address` has at least this memory's size, and stays allocated until the copy has run.
    pub unsafe fn fetch(&mut self, queue: &Queue<'_>, address: u64) -> Result<()> {
        let (host, stream) = (self.as_mut_ptr().cast(), queue.stream().raw());
        // SAFETY: as the caller promises.
        check(unsafe { sys::cuMemcpyDtoHAsync_v2(host, address, self.len(), stream) })
    }

    pub fn address(&self) -> u64 {
        self.as_ptr() as u64
    }
}

impl Deref for HostMemory {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl DerefMut for HostMemory {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

/// A frame in device memory that we own, with rows aligned as kernels need them.
pub struct DeviceFrame {
    pub(super) memory: DeviceMemory,
    pub(super) layouts: PerPlane<PlaneLayout>,
    pub(super) bytes: usize,
    planes: PerPlane<DevicePlane>,
}

impl DeviceFrame {
    pub fn allocate(queue: &Queue<'_>, extents: &[Extent]) -> Result<Self> {
        let (layouts, bytes) = PlaneLayout::stacked(extents, CACHE_LINE);
        let memory = DeviceMemory::allocate(queue, bytes)?;
        let span = DeviceSpan::new(memory.address(), bytes);
        let planes =
            layouts.iter().map(|&layout| span.plane(layout).expect("it was sized for them"));
        Ok(Self { planes: planes.collect(), memory, layouts, bytes })
    }

    /// For kernels that load a row's padding, which nothing else would have written.
    pub fn zeroed(queue: &Queue<'_>, extents: &[Extent]) -> Result<Self> {
        let frame = Self::allocate(queue, extents)?;
        frame.memory.clear(queue)?;
        Ok(frame)
    }

    pub fn planes(&self) -> &[DevicePlane] {
        &self.planes
    }
}

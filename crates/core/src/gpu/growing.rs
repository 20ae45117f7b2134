//! Device memory for tables whose size changes from launch to launch.
#![allow(unsafe_code, reason = "copies to device memory")]

use bytemuck::Pod;

use super::{DeviceMemory, Event, Queue, Result};

/// The driver takes a copy of so many pageable bytes at once. For more it may wait for the stream.
const PIECE_BYTES: usize = 64 << 10;

/// Use it on one stream, and drop it only once the work that uses it has run.
#[derive(Default)]
pub struct GrowingMemory(Option<DeviceMemory>);

impl GrowingMemory {
    pub fn bytes(&self) -> usize {
        self.0.as_ref().map_or(0, |memory| memory.span().bytes())
    }

    pub fn address(&self) -> u64 {
        self.0.as_ref().map_or(0, DeviceMemory::address)
    }

    /// To grow, it waits for the stream and loses its contents. It gives whether it did.
    pub fn reserve(&mut self, queue: &Queue<'_>, bytes: usize) -> Result<bool> {
        if bytes <= self.bytes() {
            return Ok(false);
        }
        if self.0.is_some() {
            Event::for_threads(queue)?.synchronize(queue)?;
        }
        self.0 = Some(DeviceMemory::allocate(queue, bytes.next_power_of_two().max(PIECE_BYTES))?);
        Ok(true)
    }

    /// Work that is already queued still sees the old contents. Panics unless there is room.
    pub fn write(&self, queue: &Queue<'_>, offset: usize, table: &[impl Pod]) -> Result<()> {
        let pieces = bytemuck::cast_slice::<_, u8>(table).chunks(PIECE_BYTES);
        pieces.zip((offset..).step_by(PIECE_BYTES)).try_for_each(|(piece, offset)| {
            let span = self.0.as_ref().expect("it was reserved").span();
            // SAFETY: the owner keeps this memory until the work that uses it has run.
            unsafe { span.part(offset..offset + piece.len()).write(queue, piece) }
        })
    }
}

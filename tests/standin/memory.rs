//! Device and pinned memory.

use std::ptr;

use crate::violation;

/// Set in device addresses, so that the host cannot dereference them. `prelude.h` has it too.
const DEVICE_TAG: u64 = 1 << 60;
const PAGE: usize = 4096;
const ALIGNMENT: usize = 256;

/// Junk between two guard pages, and as close to the second as alignment allows.
pub struct Block {
    mapping: usize,
    mapped_bytes: usize,
    start: usize,
    pub bytes: usize,
    pub context: usize,
    pub on_device: bool,
}

impl Block {
    pub fn new(bytes: usize, context: usize, on_device: bool) -> Self {
        let usable = bytes.next_multiple_of(PAGE);
        let (mapped_bytes, flags) = (usable + 2 * PAGE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: a fresh mapping, of which the middle is made accessible and then filled.
        unsafe {
            let mapping = libc::mmap(ptr::null_mut(), mapped_bytes, libc::PROT_NONE, flags, -1, 0);
            let middle = mapping.byte_add(PAGE);
            assert_eq!(libc::mprotect(middle, usable, libc::PROT_READ | libc::PROT_WRITE), 0);
            fastrand::Rng::with_seed(bytes as u64)
                .fill(std::slice::from_raw_parts_mut(middle.cast(), usable));
            let start = middle as usize + usable - bytes.next_multiple_of(ALIGNMENT);
            Self { mapping: mapping as usize, mapped_bytes, start, bytes, context, on_device }
        }
    }

    pub fn address(&self) -> u64 {
        self.start as u64 | if self.on_device { DEVICE_TAG } else { 0 }
    }

    /// Where the host finds `bytes` bytes at `address`, if they are all in this block.
    pub fn find(&self, address: u64, bytes: usize) -> Option<*mut u8> {
        let offset = address.checked_sub(self.address())? as usize;
        (offset.checked_add(bytes)? <= self.bytes).then(|| (self.start + offset) as *mut u8)
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and queued work holds on to the blocks that it uses.
        unsafe { libc::munmap(self.mapping as *mut _, self.mapped_bytes) };
    }
}

/// One side of a copy.
#[derive(Clone, Copy)]
pub struct Rows {
    pub address: u64,
    pub pitch: usize,
    pub on_device: bool,
}

#[derive(Clone, Copy)]
pub struct Transfer {
    pub from: Rows,
    pub to: Rows,
    pub row_bytes: usize,
    pub rows: usize,
}

impl Transfer {
    pub fn span(&self, side: Rows) -> usize {
        if side.pitch < self.row_bytes {
            violation(format!(
                "a copy of {} bytes a row has the pitch {}",
                self.row_bytes, side.pitch
            ));
        }
        side.pitch * (self.rows - 1) + self.row_bytes
    }

    /// # Safety
    /// The pointers are the host's view of both sides.
    pub unsafe fn run(&self, from: *const u8, to: *mut u8) {
        for row in 0..self.rows {
            // SAFETY: as the caller promises.
            unsafe {
                ptr::copy(
                    from.add(row * self.from.pitch),
                    to.add(row * self.to.pitch),
                    self.row_bytes,
                )
            };
        }
    }
}

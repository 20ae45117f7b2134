//! What waits for the pad `encoded`. It starts at a key frame, and does so again after any loss.

use std::collections::VecDeque;

use gst::BufferFlags;

use crate::elements::urisrc::retime::HEADROOM;
use crate::elements::urisrc::timeline::signed;

/// Beside a decoder there must be room for all that it takes before it gives a frame.
const MAX_FRAMES: usize = 4096;
const MAX_BYTES: usize = 32 << 20;
/// With no decoder, a file is read only so far ahead.
const READ_AHEAD: usize = 16;

pub struct Frame {
    pub buffer: gst::Buffer,
    pub caps: gst::Caps,
    pub segment: gst::Event,
    /// From 1, at the start of its attempt or the last flush.
    pub number: u64,
}

impl Frame {
    pub fn is_key(&self) -> bool {
        !self.buffer.flags().contains(BufferFlags::DELTA_UNIT)
    }

    /// When it is to be decoded, on the source's timeline.
    pub fn due(&self) -> i128 {
        signed(self.buffer.dts_or_pts().unwrap_or(HEADROOM)) - signed(HEADROOM)
    }
}

pub enum Item {
    Frame { frame: Frame, awaits_turn: bool },
    Gap { start: gst::ClockTime, end: gst::ClockTime },
    End(gst::Event),
}

#[derive(Default)]
pub struct Queue {
    items: VecDeque<Item>,
    bytes: usize,
    is_closed: bool,
    /// No frame has been lost since the last key frame.
    is_whole: bool,
    last_number: u64,
    has_refused: bool,
    pub has_ended: bool,
    pub is_being_sent: bool,
}

impl Queue {
    pub fn is_full(&self, decodes: bool) -> bool {
        self.bytes >= MAX_BYTES || self.items.len() >= if decodes { MAX_FRAMES } else { READ_AHEAD }
    }

    /// Half of it is free, so that a reader who is woken has several frames to read.
    pub fn has_room(&self, decodes: bool) -> bool {
        self.bytes < MAX_BYTES
            && self.items.len() <= if decodes { MAX_FRAMES } else { READ_AHEAD } / 2
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    pub fn start_attempt(&mut self, goes_on: bool) {
        self.is_whole &= goes_on;
    }

    pub fn lose_frame(&mut self) {
        self.start_attempt(false);
    }

    /// Gives true for the first of a run of frames that the pad cannot give.
    pub fn note_refusal(&mut self) -> bool {
        self.lose_frame();
        !std::mem::replace(&mut self.has_refused, true)
    }

    /// Whether `frame` is to be queued. It is marked `DISCONT` just if frames are missing before it.
    pub fn admits(&mut self, frame: &mut Frame, is_plain_file: bool) -> bool {
        // A file is read again from its start if its first decoder fails.
        if self.has_ended || (is_plain_file && frame.number <= self.last_number) {
            return false;
        }
        let goes_on = self.is_whole;
        self.is_whole |= frame.is_key();
        if self.is_whole {
            let buffer = frame.buffer.make_mut();
            if goes_on {
                buffer.unset_flags(BufferFlags::DISCONT)
            } else {
                buffer.set_flags(BufferFlags::DISCONT)
            }
            (self.last_number, self.has_refused) = (frame.number, false);
        }
        self.is_whole
    }

    pub fn push(&mut self, item: Item) {
        if !self.is_closed {
            self.bytes += item.bytes();
            self.items.push_back(item);
        }
    }

    pub fn pop(&mut self) -> Option<Item> {
        self.items.pop_front().inspect(|item| self.bytes -= item.bytes())
    }

    pub fn clear(&mut self) {
        (self.items, self.bytes) = Default::default();
        self.lose_frame();
    }

    pub fn close(&mut self) {
        self.clear();
        self.is_closed = true;
    }

    pub fn reopen(&mut self) {
        self.clear();
        (self.is_closed, self.has_ended, self.last_number) = (false, false, 0);
    }
}

impl Item {
    fn bytes(&self) -> usize {
        if let Self::Frame { frame, .. } = self { frame.buffer.size() } else { 0 }
    }
}

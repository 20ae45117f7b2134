//! Where the input stands: within a file's pictures, and in time.

use cudavision_core::ops::jpeg::Splitter;
use gst::prelude::*;
use gst_video::VideoCodecFrame;

#[derive(Default)]
pub struct Input {
    pub splitter: Splitter,
    /// Of the last photo, and still to come.
    pub companions: usize,
    pub rate: Option<gst::Fraction>,
    /// The last time that was given, and how many frames have come since, that one included.
    known: (gst::ClockTime, u64),
}

impl Input {
    pub fn flush(&mut self) {
        *self = Self { rate: self.rate, ..Self::default() };
    }

    pub fn start_at(&mut self, time: Option<gst::ClockTime>) {
        self.known = (time.unwrap_or_default(), 0);
    }

    /// Whether the next picture only belongs to the last.
    pub fn passes_over(&mut self) -> bool {
        self.companions.checked_sub(1).map(|left| self.companions = left).is_some()
    }

    /// The parent class would count only the good frames, and so move all those after a bad one.
    pub fn time(&mut self, frame: &mut VideoCodecFrame) {
        let (start, count) = frame.pts().map_or(self.known, |given| (given, 0));
        if let Some(rate) = self.rate.filter(|_| frame.pts().is_none()) {
            let periods = gst::ClockTime::SECOND * rate.denom() as u64;
            let elapsed = periods.mul_div_floor(count, rate.numer() as u64);
            frame.set_pts(elapsed.and_then(|elapsed| start.checked_add(elapsed)));
        }
        self.known = (start, count + 1);
    }
}

//! Counts frames by what became of them, and says when a damaged one is worth a warning.

use std::time::{Duration, Instant};

use cudavision_core::ops::jpeg::Decoded;

/// A camera can be bad for weeks.
const WARNING_PERIOD: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Tally {
    by_hardware: u64,
    by_kernels: u64,
    by_cpu: u64,
    drops: u64,
    pub drops_in_a_row: u64,
    pub has_had_input: bool,
    last_reason: Option<String>,
    last_warning: Option<(String, Instant)>,
}

impl Tally {
    pub fn count(&mut self, way: &Decoded) {
        self.drops_in_a_row = 0;
        match way {
            Decoded::ByHardware => self.by_hardware += 1,
            Decoded::ByKernels => self.by_kernels += 1,
            Decoded::Not(_) => self.by_cpu += 1,
        }
    }

    /// Gives the warning, unless there has just been one for the same reason, its figures apart.
    pub fn count_drop(&mut self, reason: &str) -> Option<String> {
        (self.drops, self.drops_in_a_row) = (self.drops + 1, self.drops_in_a_row + 1);
        (self.has_had_input, self.last_reason) = (true, Some(reason.into()));
        let kind = reason.replace(|it: char| it.is_ascii_digit(), "");
        let is_repeat = |it: &(String, Instant)| it.0 == kind && it.1.elapsed() < WARNING_PERIOD;
        if self.last_warning.as_ref().is_some_and(is_repeat) {
            return None;
        }
        self.last_warning = Some((kind, Instant::now()));
        Some(format!("Dropped a JPEG frame ({} so far): {reason}", self.drops))
    }

    /// Why no frame has been decoded, if that is so.
    pub fn reason_for_nothing(&self) -> Option<&str> {
        let reason = self.last_reason.as_deref().unwrap_or("it has no JPEG header");
        (self.has_had_input && self.by_hardware + self.by_kernels + self.by_cpu == 0)
            .then_some(reason)
    }

    pub fn stats(&self) -> gst::Structure {
        gst::Structure::builder("stats")
            .field("by-hardware", self.by_hardware)
            .field("by-kernels", self.by_kernels)
            .field("by-cpu", self.by_cpu)
            .field("drops", self.drops)
            .build()
    }
}

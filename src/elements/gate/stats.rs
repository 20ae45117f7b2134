//! The value of the property `stats`.

use std::time::Duration;

use cudavision_core::analytics::gate::Verdict;

use crate::base::Stats;

/// The fields that count slots, in the order of [`place_of`].
const COUNTS: [&str; 5] = ["motion", "refresh", "still", "over-rate", "overload"];

fn place_of(verdict: Verdict) -> usize {
    match verdict {
        Verdict::NewScene | Verdict::Motion(_) => 0,
        Verdict::Refresh => 1,
        Verdict::Still => 2,
        Verdict::OverRate => 3,
        Verdict::Overload => 4,
    }
}

#[derive(Default)]
pub struct Tally {
    counts: [u64; COUNTS.len()],
    backoff: Duration,
}

impl Tally {
    /// Gives whether `backoff` has grown.
    pub fn count(&mut self, verdicts: &[(u32, Verdict)], backoff: Duration) -> bool {
        verdicts.iter().for_each(|&(_, verdict)| self.counts[place_of(verdict)] += 1);
        std::mem::replace(&mut self.backoff, backoff) < backoff
    }

    pub fn stats(&self) -> Stats {
        let mut fields = gst::Structure::new_empty("stats");
        fields.set("slots", self.counts.iter().sum::<u64>());
        COUNTS.into_iter().zip(self.counts).for_each(|(name, count)| fields.set(name, count));
        fields.set("backoff", self.backoff.as_secs_f64() * 1000.0);
        Stats(fields)
    }
}

//! Upstream's latency, asked once for all branches.
//!
//! A pipeline asks each sink, again for each sink that prerolls, and each query would reach every
//! camera. So an answer is reused for a moment.

use std::time::{Duration, Instant};

use gst::ClockTime;
use gst::prelude::*;
use parking_lot::Mutex;

/// Whether upstream is live, and its least and most latency.
pub type Answer = (bool, ClockTime, Option<ClockTime>);

#[derive(Default)]
pub struct Latency {
    known: Mutex<Option<(Answer, Instant)>>,
    /// What the branches were last told.
    told: Mutex<Option<Answer>>,
}

impl Latency {
    pub fn forget(&self) {
        (*self.known.lock(), *self.told.lock()) = (None, None);
    }

    /// The next answer is asked for afresh.
    pub fn expire(&self) {
        *self.known.lock() = None;
    }

    fn get(&self, sink: &gst::Pad, max_age: Duration) -> Option<Answer> {
        if let Some((answer, _)) = self.known.lock().filter(|(_, asked)| asked.elapsed() < max_age)
        {
            return Some(answer);
        }
        let mut query = gst::query::Latency::new();
        let answer = sink.peer_query(&mut query).then(|| query.result())?;
        *self.known.lock() = Some((answer, Instant::now()));
        Some(answer)
    }

    /// Upstream is asked each second, since cameras come and go.
    pub fn is_live(&self, sink: &gst::Pad) -> bool {
        self.get(sink, Duration::from_secs(1)).is_some_and(|(is_live, ..)| is_live)
    }

    pub fn for_branch(&self, sink: &gst::Pad) -> Option<Answer> {
        self.get(sink, Duration::from_millis(100)).inspect(|&it| *self.told.lock() = Some(it))
    }

    /// Whether the branches were told a latency that no longer holds.
    pub fn was_stale(&self, sink: &gst::Pad) -> bool {
        let told = self.told.lock().take();
        told.is_some_and(|told| self.get(sink, Duration::ZERO).is_some_and(|now| now != told))
    }
}

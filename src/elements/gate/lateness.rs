//! How late a live pipeline's batches are.

use std::time::Duration;

use gst::ClockTime;
use gst::prelude::*;
use gst_base::prelude::*;
use parking_lot::Mutex;

/// How long upstream's answer is used. The query goes to every camera.
const ANSWER_LIFE: ClockTime = ClockTime::SECOND;

#[derive(Clone, Copy, Default)]
struct Latencies {
    pipeline: ClockTime,
    /// When upstream was asked, and its latency if it is live.
    upstream: Option<(ClockTime, Option<ClockTime>)>,
}

#[derive(Default)]
pub struct Lateness(Mutex<Latencies>);

impl Lateness {
    pub fn reset(&self) {
        *self.0.lock() = Latencies::default();
    }

    pub fn set_pipeline_latency(&self, latency: ClockTime) {
        self.0.lock().pipeline = latency;
    }

    /// The running time, and how far that is past the batch's. `None` unless a live pipeline plays.
    pub fn of(
        &self,
        element: &gst_base::BaseTransform,
        batch: &gst::BufferRef,
    ) -> Option<(Duration, Duration)> {
        let now = element.current_running_time()?;
        let time = element.segment().downcast_ref::<ClockTime>()?.to_running_time(batch.pts())?;
        let Latencies { pipeline, upstream } = *self.0.lock();
        let (_, upstream) =
            upstream.filter(|(asked, _)| now.absdiff(*asked) < ANSWER_LIFE).unwrap_or_else(|| {
                let mut query = gst::query::Latency::new();
                let is_live = element.sink_pad().peer_query(&mut query) && query.result().0;
                *self.0.lock().upstream.insert((now, is_live.then(|| query.result().1)))
            });
        // A sink that waits for the clock holds batches back by the pipeline's latency.
        let lateness = now.saturating_sub(time.saturating_add(upstream?.max(pipeline)));
        (element.current_state() == gst::State::Playing).then(|| (now.into(), lateness.into()))
    }
}

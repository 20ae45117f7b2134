//! The value of the property `stats`.

use std::time::{Duration, Instant};

use gst::prelude::*;

use crate::base::live_mux::Shared;

pub fn of(shared: &Shared) -> gst::Structure {
    let now = Instant::now();
    let milliseconds = |duration: Duration| duration.as_secs_f64() * 1000.0;
    let cameras = shared.schedule.cameras.iter().map(|(&source, camera)| {
        gst::Structure::builder("camera")
            .field("source", source)
            .field("frames", camera.frames)
            .field("drops", camera.drops)
            .field("setup-drops", camera.setup_drops)
            .field("age", camera.last_arrival.map_or(-1.0, |at| milliseconds(now - at)))
            .field("wait", milliseconds(camera.last_wait))
            .build()
            .to_send_value()
    });
    gst::Structure::builder("stats")
        .field("batches", shared.outputs)
        .field("cameras", cameras.collect::<gst::Array>())
        .build()
}

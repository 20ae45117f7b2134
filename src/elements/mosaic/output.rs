//! The output thread: it negotiates, keeps the pace, and pushes.

use std::time::{Duration, Instant};

use cudavision_core::image::Size;
use gst::ClockTime;
use gst::prelude::*;

use super::wall::Wall;
use super::{Settings, outputs, schedule};
use crate::base::live_mux::LiveMux;
use crate::cuda::Producer;
use crate::cuda::backend::ActiveBackend;
use crate::error::{Error, NOT_NEGOTIATED};

const USUAL_WIDTH: u32 = 1920;
const USUAL_RATE: i32 = 30;

#[derive(Default)]
pub struct Output {
    /// With the size that the properties asked for when it was made, and the frame rate.
    negotiated: Option<(Wall, Size, gst::Fraction)>,
}

fn negotiate(base: &LiveMux, size: Size) -> Result<(Wall, Size, gst::Fraction), Error> {
    let (pad, sides) = (base.src_pad(), [("width", size.width), ("height", size.height)]);
    pad.check_reconfigure();
    let mut asked = gst::Structure::new_empty(crate::caps::VIDEO);
    sides.iter().for_each(|&(name, side)| asked.set_if(name, side as i32, side > 0));
    asked.set("framerate", gst::FractionRange::new((1, 3600), (1000, 1)));
    let wishes = Vec::from_iter(outputs().iter().filter_map(|it| it.intersect(&asked)));
    let fixate = |fields: &mut gst::StructureRef| {
        let width = fields.get::<i32>("height").map_or(USUAL_WIDTH as i32, |it| it * 8 / 9 * 2);
        fields.fixate_field_nearest_int("width", width);
        let width: i32 = fields.get("width").unwrap_or(width);
        fields.fixate_field_nearest_int("height", width * 9 / 32 * 2);
        fields.fixate_field_nearest_fraction("framerate", (USUAL_RATE, 1));
        fields.set_if(
            "pixel-aspect-ratio",
            gst::Fraction::new(1, 1),
            !fields.has_field("pixel-aspect-ratio"),
        );
        fields.fixate_field_nearest_fraction("pixel-aspect-ratio", (1, 1));
        if fields.get("format") == Ok("NV12") {
            for (name, value) in [("colorimetry", "bt709"), ("chroma-site", "jpeg")] {
                fields.set_if(name, value, !fields.has_field(name));
                fields.fixate_field_str(name, value);
            }
        }
    };
    let on_gpu = base.opened().active_backend() == ActiveBackend::Cuda;
    let producer =
        Producer::negotiate(pad, &wishes, on_gpu, fixate, |caps| Some(base.announce(caps)))?;
    let caps =
        pad.current_caps().ok_or_else(|| Error::refusal(pad, &wishes.into_iter().collect()))?;
    let rate = caps.structure(0).and_then(|it| it.get("framerate").ok());
    Wall::new(producer, &caps)
        .zip(rate)
        .map(|(wall, rate)| (wall, size, rate))
        .ok_or(NOT_NEGOTIATED)
}

/// The start of the frame that `time` lies in, and of the next.
fn frame_around(time: ClockTime, rate: gst::Fraction) -> [ClockTime; 2] {
    let (frames, nanoseconds) =
        (rate.numer() as u64, rate.denom() as u64 * ClockTime::SECOND.nseconds());
    let number = time.nseconds().mul_div_floor(frames, nanoseconds).unwrap_or_default();
    [number, number + 1].map(|it| {
        ClockTime::from_nseconds(it.mul_div_ceil(nanoseconds, frames).unwrap_or_default())
    })
}

impl Output {
    pub(super) fn process(&mut self, base: &LiveMux, settings: Settings) -> Result<(), Error> {
        let size = Size::new(settings.width, settings.height);
        self.negotiated.take_if(|(_, old, _)| *old != size || base.src_pad().needs_reconfigure());
        let (wall, _, rate) =
            cudavision_core::lazy::get_or_try(&mut self.negotiated, || negotiate(base, size))?;

        let (now, is_playing) = (Instant::now(), base.current_state() == gst::State::Playing);
        let clock = base.live_time(now);
        let taken = base.inbox().change(|shared| {
            let schedule = &mut shared.schedule;
            // A live picture that is late is left out, so that the next is on time again.
            let [start, end] =
                frame_around(schedule.next_output.0.max(clock.unwrap_or_default()), *rate);
            if let Some(clock) = clock {
                let is_early = !is_playing || clock + (end - start) / 2 < start;
                let next = if is_early { start } else { end };
                let wait = if is_playing { next - clock } else { end - start };
                schedule.next_output.1 = Some(now + Duration::from(wait));
                (!is_early).then_some(())?;
            }
            schedule.next_output.0 = start;
            let cells = schedule::advance(schedule).then(|| schedule::take(schedule, now))?;
            schedule.next_output.0 = end;
            Some((cells, start, end))
        });
        let Some((cells, start, end)) = taken else { return Ok(()) };
        let mut picture = wall.compose(base, &cells, settings)?;
        picture.make_mut().set_pts(base.position_at(start));
        picture.make_mut().set_duration(end - start);
        base.push(picture)
    }
}

//! When a decoded frame is shown, whether it is still worth showing, and its time of day.

use std::time::Duration;

use gst::ClockTime;

use super::timeline::{Clock, Lateness, MAX_LATENESS, USUAL_STEP, shifted, signed};
use crate::base::gaps;

/// A frame is stale when it is this much older than the latency allows.
const STALE: ClockTime = ClockTime::from_mseconds(250);
/// A paced file may show one picture for this long. A longer gap is cut out.
const MAX_PAUSE: ClockTime = ClockTime::from_seconds(10);
/// From one key frame to the next, with a smart codec.
const LONGEST_GROUP: ClockTime = ClockTime::from_seconds(60);
/// A camera whose clock differs from ours by more than this has not had it set.
const MAX_CLOCK_ERROR: ClockTime = ClockTime::from_seconds(5);
/// From 1900, where NTP starts, to 1970.
const UNIX_EPOCH_IN_NTP: ClockTime = ClockTime::from_seconds(2_208_988_800);

#[derive(Default)]
pub struct Playout {
    /// The offset from a paced file's timeline to running time. If `None`, the next frame is due at
    /// once.
    pub offset: Option<i128>,
    lateness: Lateness,
    last: Option<ClockTime>,
    end: ClockTime,
    /// Stale frames may be dropped until this running time.
    may_drop_until: ClockTime,
    /// How much longer than the file's own a gap may be, since frames were left out.
    thinning: ClockTime,
}

impl Playout {
    pub fn new(interval: Duration, keys_only: bool) -> Self {
        let groups = if keys_only { LONGEST_GROUP } else { ClockTime::ZERO };
        Self { thinning: 2 * gaps::clock_time(interval) + groups, ..Self::default() }
    }

    fn shown(&mut self, time: ClockTime, duration: Option<ClockTime>) -> ClockTime {
        let step = duration.filter(|&step| step > ClockTime::USECOND).unwrap_or(USUAL_STEP);
        (self.last, self.end) = (Some(time), time.saturating_add(step.min(MAX_PAUSE)));
        time
    }

    fn earliest(&self) -> ClockTime {
        self.last.map_or(ClockTime::ZERO, |last| last + ClockTime::NSECOND)
    }

    /// Times a frame of a file that keeps its own timestamps. A frame with none follows the
    /// previous one.
    pub fn complete(&mut self, given: Option<ClockTime>, duration: Option<ClockTime>) -> ClockTime {
        self.shown(given.unwrap_or(self.end), duration)
    }

    /// Times a frame of a camera or of a looping file, so that times strictly increase. `otherwise`
    /// stands in for a missing time, and for a camera is the present.
    pub fn follow(
        &mut self,
        given: Option<ClockTime>,
        duration: Option<ClockTime>,
        otherwise: Option<ClockTime>,
    ) -> ClockTime {
        self.shown(given.or(otherwise).unwrap_or(self.end).max(self.earliest()), duration)
    }

    /// Times a frame of a file that is played live. The file's clock starts at its first decoded
    /// frame, so that none is lost while a decoder or a model starts, and restarts if decoding or
    /// fetching cannot keep up.
    pub fn pace(
        &mut self,
        given: Option<ClockTime>,
        duration: Option<ClockTime>,
        clock: Clock,
    ) -> ClockTime {
        let wanted =
            given.zip(self.offset).and_then(|(given, offset)| shifted(signed(given), offset));
        let wanted = wanted.filter(|time| {
            (self.earliest()..=clock.now + MAX_PAUSE + self.thinning).contains(time)
        });
        let time = wanted.unwrap_or(self.end);
        let is_late = clock.is_later_than(time, MAX_LATENESS);
        let restarts = self.lateness.has_lasted(is_late, clock.now) || self.offset.is_none();
        let time = if restarts { clock.now.max(self.earliest()) } else { time };
        self.offset = Some(given.map_or(self.offset.unwrap_or(0), |it| signed(time) - signed(it)));
        self.shown(time, duration)
    }

    /// Sets the offset by a compressed frame that is due at `time`, where none is decoded.
    pub fn keep_pace(&mut self, time: i128, clock: Clock) {
        let ahead = self.offset.map(|offset| time + offset - signed(clock.now));
        let is_late = ahead.is_some_and(|it| it < -signed(clock.latency + MAX_LATENESS));
        if self.lateness.has_lasted(is_late, clock.now)
            || ahead.is_none_or(|it| it > signed(MAX_PAUSE))
        {
            self.offset = Some(signed(clock.now) - time);
        }
    }

    /// Allows stale frames to be dropped for as long again as this push blocked. Dropping helps
    /// only if downstream caused the delay; with a slow decoder it would lose every frame.
    pub fn note_push(&mut self, start: ClockTime, end: ClockTime) {
        self.may_drop_until = self.may_drop_until.max(end + end.saturating_sub(start));
    }

    pub fn is_stale(&self, time: ClockTime, clock: Clock) -> bool {
        clock.now < self.may_drop_until && clock.is_later_than(time, STALE)
    }
}

/// Returns a frame's Unix time: the camera's own, from RTCP, if it is close to ours, and else ours.
pub fn time_of_day(cameras_ntp: Option<ClockTime>, ours: ClockTime) -> ClockTime {
    let cameras = cameras_ntp.and_then(|time| time.checked_sub(UNIX_EPOCH_IN_NTP));
    cameras.filter(|time| time.absdiff(ours) <= MAX_CLOCK_ERROR).unwrap_or(ours)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: fn(u64) -> ClockTime = ClockTime::from_mseconds;

    fn clock(now: u64) -> Clock {
        Clock { now: MS(now), latency: MS(200) }
    }

    /// Returns the ages of the frames that a reader gets at 25 fps, given each frame's costs in ms.
    fn ages(decoding: u64, reading: u64) -> Vec<u64> {
        let (mut playout, mut now, mut ages) = (Playout::default(), 0, Vec::new());
        for time in (0..60_000).step_by(40) {
            now = now.max(time) + decoding;
            if !playout.is_stale(MS(time), clock(now)) {
                ages.push(now - time);
                playout.note_push(MS(now), MS(now + reading));
                now += reading;
            }
        }
        ages
    }

    #[test]
    fn a_slow_reader_is_kept_busy_with_fresh_frames() {
        let mut random = fastrand::Rng::with_seed(22);
        for _ in 0..100 {
            let (decoding, reading) = (random.u64(..=10), random.u64(50..3000));
            let ages = ages(decoding, reading);
            assert!(ages.iter().all(|&age| age < 600), "{decoding} and {reading}: {ages:?}");
            assert!(ages.len() as u64 * reading > 60_000 * 2 / 3, "{decoding} and {reading}");
        }
    }

    #[test]
    fn no_frame_is_dropped_unless_the_reader_is_to_blame() {
        assert_eq!([ages(10, 29).len(), ages(50, 1).len()], [1500; 2]);
    }

    #[test]
    fn a_paced_file_starts_now_and_skips_long_gaps() {
        let mut playout = Playout::default();
        let times = [Some(80), Some(120), None, Some(60_000), Some(60_040)]
            .map(|given| playout.pace(given.map(MS), None, clock(500)).mseconds());
        assert_eq!(times, [500, 540, 580, 620, 660]);
    }

    #[test]
    fn a_cameras_clock_counts_only_near_ours() {
        let ours = ClockTime::from_seconds(1_800_000_000);
        let ntp = |unix: ClockTime| Some(unix + ClockTime::from_seconds(25_567 * 86_400));
        assert_eq!(time_of_day(ntp(ours - MS(1500)), ours), ours - MS(1500));
        for far in [ntp(ours + MS(3_600_000)), ntp(MS(0)), Some(MS(9)), None] {
            assert_eq!(time_of_day(far, ours), ours);
        }
    }
}

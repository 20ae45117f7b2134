//! Gives compressed frames times that continue from one connection to the next. Frames arrive in
//! decoding order, so one may lie a little before the previous one.

use gst::ClockTime;

/// A frame may come this much later than its latency allows before its time is doubted.
pub const MAX_LATENESS: ClockTime = ClockTime::from_seconds(1);
/// A frame may be this late while a backlog arrives, as after a stall. Moving the backlog's first
/// frame to the present would put the rest in the future.
const MAX_BACKLOG: ClockTime = ClockTime::from_seconds(15);
const TIME_TO_CATCH_UP: ClockTime = ClockTime::from_seconds(2);
/// A camera's frame is never taken to lie further ahead than this, so a fast clock is reined in.
const MAX_LEAD: ClockTime = ClockTime::from_mseconds(100);
/// A camera's clock has jumped if it is further ahead than this.
const JUMP: ClockTime = ClockTime::from_seconds(1);
/// A codec may hold back 16 frames.
const MAX_REORDERED: u64 = 16;

/// The duration assumed for frames that say nothing about their rate.
pub const USUAL_STEP: ClockTime = ClockTime::from_mseconds(40);

#[derive(Clone, Copy)]
pub struct Clock {
    pub now: ClockTime,
    pub latency: ClockTime,
}

impl Clock {
    pub fn is_later_than(self, time: ClockTime, by: ClockTime) -> bool {
        time.saturating_add(self.latency + by) < self.now
    }
}

/// Tells a stream that catches up from one that stays late.
#[derive(Default)]
pub struct Lateness {
    since: Option<ClockTime>,
}

impl Lateness {
    /// Returns whether the stream has been late for `TIME_TO_CATCH_UP`. Call it for every frame.
    pub fn has_lasted(&mut self, is_late: bool, now: ClockTime) -> bool {
        self.since = is_late.then(|| self.since.unwrap_or(now));
        self.since.is_some_and(|since| now >= since + TIME_TO_CATCH_UP)
    }
}

/// Returns `time + offset`, or `None` if that is negative or centuries away.
pub fn shifted(time: i128, offset: i128) -> Option<ClockTime> {
    u64::try_from(time + offset).ok().filter(|&it| it < u64::MAX / 2).map(ClockTime::from_nseconds)
}

pub fn signed(time: ClockTime) -> i128 {
    time.nseconds().into()
}

#[derive(Default)]
pub struct Timeline {
    /// The offset from the stream's own running time to ours. If `None`, the next frame is placed
    /// at the present, or where the last one ended.
    pub offset: Option<i128>,
    last: Option<ClockTime>,
    end: ClockTime,
    lateness: Lateness,
}

impl Timeline {
    /// Returns the time for a frame that has none. `clock` is given only for a camera.
    fn next(&self, clock: Option<Clock>) -> ClockTime {
        clock.map_or(self.end, |clock| clock.now)
    }

    /// The offset for a frame that is decoded and not shown, since it lies outside a segment that
    /// starts at `start`.
    pub fn offset_from(&mut self, start: i128, clock: Option<Clock>) -> i128 {
        *self.offset.get_or_insert(signed(self.next(clock)) - start)
    }

    pub fn place(
        &mut self,
        given: Option<i128>,
        duration: Option<ClockTime>,
        clock: Option<Clock>,
    ) -> ClockTime {
        let duration = duration.filter(|&it| it > ClockTime::USECOND).map(|it| it.min(MAX_BACKLOG));
        let reordered = (duration.unwrap_or_default() * MAX_REORDERED).max(JUMP);
        let wanted = given.zip(self.offset).and_then(|(given, offset)| shifted(given, offset));
        let wanted = wanted
            .filter(|&time| self.last.is_none_or(|last| time != last && time + reordered >= last));
        let time = match (wanted, clock) {
            (Some(time), None) => time,
            (Some(time), Some(clock @ Clock { now, .. })) => {
                let is_late = clock.is_later_than(time, MAX_LATENESS);
                let is_wrong = self.lateness.has_lasted(is_late, now)
                    || clock.is_later_than(time, MAX_BACKLOG)
                    || time > now + JUMP;
                if is_wrong { now } else { time.min(now + MAX_LEAD) }
            }
            (None, _) => self.next(clock),
        };
        if let Some(given) = given {
            self.offset = Some(signed(time) - given);
        }
        let gap = self.last.and_then(|last| time.checked_sub(last));
        let step = duration.or(gap.filter(|&gap| gap > ClockTime::USECOND).map(|it| it.min(JUMP)));
        self.end = self.end.max(time + step.unwrap_or(USUAL_STEP));
        self.last = Some(time);
        time
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: fn(u64) -> ClockTime = ClockTime::from_mseconds;

    fn given(time: u64) -> Option<i128> {
        Some(signed(MS(time)))
    }

    #[test]
    fn a_loop_goes_on_where_it_ended() {
        let (mut timeline, mut times) = (Timeline::default(), Vec::new());
        for _ in 0..2 {
            times.extend([80, 160, 120].map(|it| timeline.place(given(it), Some(MS(40)), None)));
            timeline.offset = None;
        }
        assert_eq!(times, [0, 80, 40, 120, 200, 160].map(MS));
    }

    #[test]
    fn a_file_with_no_times_gets_a_usual_rate() {
        for given in [None, given(0)] {
            let mut timeline = Timeline::default();
            assert_eq!([(); 3].map(|()| timeline.place(given, None, None)), [0, 40, 80].map(MS));
        }
    }

    /// Places frames stamped 40 ms apart from time 0, where frame `n` arrives at `arrival(n)`.
    fn camera_times(arrival: impl Fn(u64) -> u64) -> Vec<u64> {
        let mut timeline = Timeline { offset: Some(0), ..Timeline::default() };
        let place = |frame| {
            let clock = Clock { now: MS(arrival(frame)), latency: MS(200) };
            timeline.place(given(40 * frame), None, Some(clock)).mseconds()
        };
        (0..2000).map(place).collect()
    }

    #[test]
    fn a_backlog_keeps_its_times() {
        let times = camera_times(|frame| (4000 + frame).max(40 * frame + 200));
        assert_eq!(times, (0..2000).map(|frame| 40 * frame).collect::<Vec<_>>());
    }

    #[test]
    fn a_camera_that_stays_late_moves_to_the_present() {
        let times = camera_times(|frame| 4000 + 40 * frame);
        assert_eq!([times[49], times[50], times[199]], [1960, 6000, 11_960]);
    }

    #[test]
    fn a_clock_of_any_speed_stays_near_ours() {
        let mut random = fastrand::Rng::with_seed(22);
        for _ in 0..50 {
            let period = random.u64(30..=46);
            let times = camera_times(|frame| period * frame);
            assert!(times.is_sorted_by(|a, b| a < b));
            for (time, now) in times.into_iter().zip((0..).step_by(period as usize)) {
                assert!(time <= now + 100 && now < time + 1600, "{time} at {now}, every {period}");
            }
        }
    }

    #[test]
    fn a_camera_is_believed_until_it_jumps() {
        let mut timeline = Timeline { offset: Some(0), ..Timeline::default() };
        for (own, now, wanted) in [
            (Some(5000), 5200, 5000),
            (Some(5040), 5210, 5040),
            (Some(100_000), 5250, 5250),
            (Some(100_040), 5300, 5290),
            (Some(0), 5340, 5340),
            (None, 5380, 5380),
            (Some(80), 5425, 5420),
            (Some(120), 60_000, 60_000),
        ] {
            let clock = Clock { now: MS(now), latency: MS(200) };
            assert_eq!(
                timeline.place(own.and_then(given), None, Some(clock)),
                MS(wanted),
                "{own:?}"
            );
        }
    }
}

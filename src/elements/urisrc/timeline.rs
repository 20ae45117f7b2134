//! Gives the frames of one connection after another timestamps that go on.

use gst::ClockTime;

/// A frame may come this much later than its latency allows before its time is doubted.
const MAX_LATENESS: ClockTime = ClockTime::from_seconds(2);
/// A camera's may be later still while it works off a backlog, as when its decoder was slow to
/// start. Moving the first of those to the present would put the rest in the future.
const MAX_BACKLOG: ClockTime = ClockTime::from_seconds(15);
const TIME_TO_CATCH_UP: ClockTime = ClockTime::from_seconds(2);
/// A frame may come this much early: a file may hold a picture for seconds, a camera may not.
const MAX_PACED_LEAD: ClockTime = ClockTime::from_seconds(10);
const MAX_CAMERA_LEAD: ClockTime = ClockTime::from_seconds(1);

/// For frames that say nothing of their rate.
const USUAL_STEP: ClockTime = ClockTime::from_mseconds(40);

/// Where the next frame belongs.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Anchor {
    /// At its own running time, plus this many nanoseconds.
    Offset(i128),
    /// Where the last frame ended.
    End,
    #[default]
    Now,
}

/// The clock, for live output.
#[derive(Clone, Copy)]
pub struct Live {
    pub now: ClockTime,
    pub latency: ClockTime,
    pub is_paced: bool,
}

#[derive(Default)]
pub struct Timeline {
    pub anchor: Anchor,
    /// A file's frames come as fast as they are taken, so when they come says nothing.
    pub is_of_file: bool,
    last: Option<ClockTime>,
    end: ClockTime,
    late_since: Option<ClockTime>,
}

impl Timeline {
    /// For a file that keeps its own times. A frame with none follows the one before.
    pub fn complete(&mut self, given: Option<ClockTime>, duration: Option<ClockTime>) -> ClockTime {
        let time = given.unwrap_or(self.end);
        self.end = time.saturating_add(duration.unwrap_or(USUAL_STEP));
        time
    }

    pub fn place(
        &mut self,
        given: Option<ClockTime>,
        duration: Option<ClockTime>,
        live: Option<Live>,
    ) -> ClockTime {
        let earliest = self.last.map_or(ClockTime::ZERO, |last| last + ClockTime::NSECOND);
        let wanted = match (self.anchor, given) {
            (Anchor::Offset(offset), Some(given)) => {
                u64::try_from(i128::from(given.nseconds()) + offset)
                    .ok()
                    .filter(|&time| time < u64::MAX / 2)
                    .map(ClockTime::from_nseconds)
            }
            (Anchor::End, _) => Some(self.end),
            _ => None,
        };
        let may_catch_up = |Live { now, is_paced, .. }| {
            !is_paced && self.late_since.is_none_or(|since| now < since + TIME_TO_CATCH_UP)
        };
        let lateness = if live.is_some_and(may_catch_up) { MAX_BACKLOG } else { MAX_LATENESS };
        let is_plausible = |time: &ClockTime| {
            *time >= earliest
                && live.is_none_or(|Live { now, latency, is_paced }| {
                    let lead = if is_paced { MAX_PACED_LEAD } else { MAX_CAMERA_LEAD };
                    (now.saturating_sub(latency + lateness)..=now + lead).contains(time)
                })
        };
        let next = self.last.filter(|_| self.is_of_file).map(|_| self.end);
        let time = wanted.into_iter().chain(next).find(is_plausible);
        let time = time.unwrap_or_else(|| live.map_or(self.end, |live| live.now).max(earliest));

        self.late_since = live
            .filter(|live| time + live.latency + MAX_LATENESS < live.now)
            .map(|live| self.late_since.unwrap_or(live.now));
        if let Some(given) = given {
            self.anchor =
                Anchor::Offset(i128::from(time.nseconds()) - i128::from(given.nseconds()));
        }
        let step = duration.or(self.last.map(|last| time - last));
        let step = step.filter(|&step| step > ClockTime::USECOND).unwrap_or(USUAL_STEP);
        (self.last, self.end) = (Some(time), time + step.min(MAX_PACED_LEAD));
        time
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: fn(u64) -> ClockTime = ClockTime::from_mseconds;

    #[test]
    fn a_loop_goes_on_where_it_ended() {
        let (mut timeline, mut times) = (Timeline::default(), Vec::new());
        for _ in 0..2 {
            times
                .extend([80, 120].map(|given| timeline.place(Some(MS(given)), Some(MS(40)), None)));
            timeline.anchor = Anchor::End;
        }
        assert_eq!(times, [0, 40, 80, 120].map(MS));
    }

    #[test]
    fn a_paced_file_with_no_times_gets_a_usual_rate() {
        for given in [None, Some(MS(0))] {
            let mut timeline = Timeline { is_of_file: true, ..Timeline::default() };
            let live = Some(Live { now: MS(500), latency: MS(0), is_paced: true });
            assert_eq!(
                [(); 3].map(|()| timeline.place(given, None, live)),
                [500, 540, 580].map(MS)
            );
        }
    }

    /// Frames 40 ms apart from time 0 on, of which number `n` comes at `arrival(n)`.
    fn camera_times(arrival: fn(u64) -> u64) -> Vec<u64> {
        let mut timeline = Timeline { anchor: Anchor::Offset(0), ..Timeline::default() };
        let place = |frame| {
            let live = Live { now: MS(arrival(frame)), latency: MS(200), is_paced: false };
            timeline.place(Some(MS(40 * frame)), None, Some(live)).mseconds()
        };
        (0..200).map(place).collect()
    }

    #[test]
    fn a_backlog_keeps_its_times() {
        let times = camera_times(|frame| (4000 + frame).max(40 * frame + 200));
        assert_eq!(times, (0..200).map(|frame| 40 * frame).collect::<Vec<_>>());
    }

    #[test]
    fn a_camera_that_stays_late_moves_to_the_present() {
        let times = camera_times(|frame| 4000 + 40 * frame);
        assert_eq!([times[49], times[50], times[199]], [1960, 6000, 11_960]);
    }

    #[test]
    fn a_camera_is_believed_until_it_jumps() {
        let mut timeline = Timeline { anchor: Anchor::Offset(0), ..Timeline::default() };
        for (given, now, wanted) in [
            (Some(5000), 5200, 5000),
            (Some(5040), 5210, 5040),
            (Some(100_000), 5250, 5250),
            (Some(100_040), 5300, 5290),
            (Some(0), 5340, 5340),
            (None, 5380, 5380),
            (Some(80), 5425, 5420),
            (Some(120), 60_000, 60_000),
        ] {
            let live = Live { now: MS(now), latency: MS(200), is_paced: false };
            assert_eq!(timeline.place(given.map(MS), None, Some(live)), MS(wanted), "{given:?}");
        }
    }
}

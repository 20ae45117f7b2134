//! Which frames wait, when a batch leaves and who is in it. It is told the time, and never waits.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

/// How many frames a camera that is not live may get ahead.
const MAX_BLOCKING_FRAMES: usize = 3;
/// A live camera's frame gives way to a newer one past either of these. They ride out the burst
/// with which a jitter buffer starts, and a few frame times of delay downstream.
const MAX_LIVE_FRAMES: usize = 10;
const MAX_LIVE_WAIT: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Running,
    /// It has said that no frame is coming for now.
    InGap,
    Flushing,
    Ended,
    /// Its last frame has left, and downstream knows.
    Gone,
}

pub struct Camera<T> {
    waiting: VecDeque<(T, Instant)>,
    /// Its place in the line. A dropped frame does not lose it, or a fast camera could starve.
    ticket: u64,
    pub phase: Phase,
    pub is_linked: bool,
    /// `None` until upstream answers a latency query.
    pub is_live: Option<bool>,
    pub latency: Duration,
    pub frames: u64,
    pub drops: u64,
    pub last_arrival: Option<Instant>,
    /// How long its latest frame waited for a batch.
    pub last_wait: Duration,
}

impl<T> Default for Camera<T> {
    fn default() -> Self {
        Self {
            waiting: VecDeque::new(),
            ticket: 0,
            phase: Phase::Running,
            is_linked: false,
            is_live: None,
            latency: Duration::ZERO,
            frames: 0,
            drops: 0,
            last_arrival: None,
            last_wait: Duration::ZERO,
        }
    }
}

impl<T> Camera<T> {
    pub fn has_room(&self) -> bool {
        self.is_live == Some(true) || self.waiting.len() < MAX_BLOCKING_FRAMES
    }

    pub fn flush(&mut self) {
        self.waiting.clear();
    }

    pub fn restart(&mut self) {
        *self = Self { is_linked: self.is_linked, ..Self::default() };
    }

    fn holds_up_the_batch(&self) -> bool {
        let is_expected = matches!(self.phase, Phase::Running | Phase::Flushing);
        self.is_linked && is_expected && self.waiting.is_empty()
    }

    fn drop_stale_frames(&mut self, now: Instant) {
        while self.is_live == Some(true)
            && self.waiting.len() > 1
            && (self.waiting.len() > MAX_LIVE_FRAMES || now - self.waiting[0].1 > MAX_LIVE_WAIT)
        {
            self.waiting.pop_front();
            self.drops += 1;
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Due {
    Batch,
    /// That camera's end is to be announced.
    End(u32),
    EndOfStream,
    /// Nothing, until something changes or that time comes.
    Nothing(Option<Instant>),
}

pub struct Taken<T> {
    pub source: u32,
    pub frame: T,
    pub arrival: Instant,
}

pub struct Schedule<T> {
    pub cameras: BTreeMap<u32, Camera<T>>,
    pub slots: usize,
    pub timeout: Duration,
    tickets: u64,
}

impl<T> Default for Schedule<T> {
    fn default() -> Self {
        Self { cameras: BTreeMap::new(), slots: 1, timeout: Duration::ZERO, tickets: 0 }
    }
}

impl<T> Schedule<T> {
    pub fn is_live(&self) -> bool {
        self.cameras.values().any(|camera| camera.is_live == Some(true))
    }

    pub fn latency(&self) -> Duration {
        self.cameras.values().map(|camera| camera.latency).max().unwrap_or_default()
    }

    pub fn linked(&self) -> usize {
        self.cameras.values().filter(|camera| camera.is_linked).count()
    }

    pub fn push(&mut self, source: u32, frame: T, now: Instant) {
        let Some(camera) = self.cameras.get_mut(&source) else { return };
        if camera.waiting.is_empty() {
            self.tickets += 1;
            camera.ticket = self.tickets;
        }
        (camera.phase, camera.last_arrival) = (Phase::Running, Some(now));
        camera.waiting.push_back((frame, now));
        camera.drop_stale_frames(now);
    }

    pub fn due(&self, now: Instant) -> Due {
        let cameras = || self.cameras.values();
        let has_ended =
            |camera: &Camera<T>| camera.phase == Phase::Ended && camera.waiting.is_empty();
        if let Some((&source, _)) = self.cameras.iter().find(|(_, camera)| has_ended(camera)) {
            return Due::End(source);
        }
        let arrivals = || cameras().filter_map(|camera| Some(camera.waiting.front()?.1));
        let Some(oldest) = arrivals().min() else {
            let is_over = cameras().any(|camera| camera.phase == Phase::Gone)
                && cameras().all(|camera| camera.phase == Phase::Gone || !camera.is_linked);
            return if is_over { Due::EndOfStream } else { Due::Nothing(None) };
        };
        let deadline = self.is_live().then(|| oldest + self.timeout);
        let leaves = arrivals().count() >= self.slots
            || !cameras().any(Camera::holds_up_the_batch)
            || cameras().any(|camera| camera.is_live == Some(true) && camera.waiting.len() > 1)
            || deadline.is_some_and(|deadline| deadline <= now);
        if leaves { Due::Batch } else { Due::Nothing(deadline) }
    }

    /// One frame from each of the cameras that have waited longest, in order of source.
    pub fn take(&mut self, now: Instant) -> Vec<Taken<T>> {
        let mut line: Vec<_> =
            self.cameras.iter_mut().filter(|(_, camera)| !camera.waiting.is_empty()).collect();
        line.sort_unstable_by_key(|(_, camera)| camera.ticket);
        let taken = line.into_iter().take(self.slots).filter_map(|(&source, camera)| {
            camera.drop_stale_frames(now);
            let (frame, arrival) = camera.waiting.pop_front()?;
            self.tickets += 1;
            (camera.ticket, camera.last_wait) = (self.tickets, now - arrival);
            camera.frames += 1;
            Some(Taken { source, frame, arrival })
        });
        let mut taken: Vec<_> = taken.collect();
        taken.sort_unstable_by_key(|taken| taken.source);
        taken
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUT: Duration = Duration::from_millis(40);

    fn schedule(cameras: u32, slots: usize, is_live: bool) -> Schedule<u32> {
        let camera = |source| {
            (source, Camera { is_linked: true, is_live: Some(is_live), ..Camera::default() })
        };
        Schedule {
            cameras: (0..cameras).map(camera).collect(),
            slots,
            timeout: TIMEOUT,
            tickets: 0,
        }
    }

    #[test]
    fn only_a_live_batch_leaves_for_a_second_frame_or_a_timeout() {
        let now = Instant::now();
        for is_live in [false, true] {
            let mut schedule = schedule(3, 3, is_live);
            assert_eq!(schedule.due(now), Due::Nothing(None));
            schedule.push(2, 0, now);
            assert_eq!(schedule.due(now), Due::Nothing(is_live.then_some(now + TIMEOUT)));
            assert_eq!(schedule.due(now + TIMEOUT) == Due::Batch, is_live);
            schedule.push(2, 1, now);
            assert_eq!(schedule.due(now) == Due::Batch, is_live);
        }
    }

    #[test]
    fn any_batch_leaves_when_full_or_when_no_camera_is_missing() {
        let now = Instant::now();
        let mut full = schedule(3, 2, false);
        [2, 0].into_iter().for_each(|source| full.push(source, source, now));
        assert_eq!(full.due(now), Due::Batch);
        assert_eq!(full.take(now).iter().map(|taken| taken.frame).collect::<Vec<_>>(), [0, 2]);

        let mut short = schedule(4, 4, false);
        short.push(0, 0, now);
        short.cameras.get_mut(&1).unwrap().phase = Phase::Gone;
        short.cameras.get_mut(&2).unwrap().phase = Phase::InGap;
        assert_eq!(short.due(now), Due::Nothing(None));
        short.cameras.get_mut(&3).unwrap().is_linked = false;
        assert_eq!(short.due(now), Due::Batch);
    }

    /// Camera n sends n + 1 frames every 200 ms, and a batch of two leaves as often.
    #[test]
    fn under_overload_cameras_take_turns_and_frames_stay_fresh() {
        let (mut schedule, start) = (schedule(5, 2, true), Instant::now());
        for tick in 0..6000 {
            let now = start + Duration::from_micros(3334) * tick;
            for source in (0..5).filter(|source| tick % (60 / (source + 1)) == 0) {
                schedule.push(source, tick, now);
            }
            if tick % 60 == 59 {
                assert!(schedule.take(now).iter().all(|taken| tick - taken.frame <= 60));
            }
        }
        for (source, camera) in &schedule.cameras {
            // Of five in line, each is served at least with every third of the 100 batches.
            assert!((33..=50).contains(&camera.frames), "{} frames", camera.frames);
            assert_eq!(
                camera.frames + camera.drops + camera.waiting.len() as u64,
                100 * u64::from(source + 1)
            );
        }
    }
}

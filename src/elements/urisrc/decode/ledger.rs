//! Counts one GPU's decoder sessions, and finds how many it has. It is told the time.
//!
//! No call tells the limit, and at the limit no other process can start on the GPU. So spare
//! sessions are held while cameras open theirs. When one fails, closing the spares leaves room.

use std::time::{Duration, Instant};

use cudavision_core::gpu::NoSession;

/// The driver makes one session at a time, and the threads that wait for it spin.
pub const OPENING_AT_ONCE: usize = 3;
/// The sessions that are left to other work.
const ROOM: usize = 16;
/// A site with fewer cameras pays for no spares, which take 42 ms each on an H100.
const FEW: usize = 32;
/// Spares are closed when no camera has asked for so long.
const SPARES_LIFE: Duration = Duration::from_secs(5);
/// The limit is then sought anew, since other processes had a part in it.
const LIMIT_LIFE: Duration = Duration::from_secs(600);

pub struct Ledger<S> {
    /// The cameras that may open a session, and those of them that are known to have.
    granted: usize,
    confirmed: usize,
    /// So many were granted beside a full set of spares, and so are known to leave room.
    proven: usize,
    spares: Vec<S>,
    last_grant: Option<Instant>,
    limit: Option<(usize, Instant)>,
}

impl<S> Default for Ledger<S> {
    fn default() -> Self {
        Self {
            granted: 0,
            confirmed: 0,
            proven: FEW,
            spares: Vec::new(),
            last_grant: None,
            limit: None,
        }
    }
}

impl<S> Ledger<S> {
    pub fn limit(&self) -> Option<usize> {
        self.limit.map(|(limit, _)| limit)
    }

    /// Whether the next session may well be one too many.
    pub fn is_crowded(&self) -> bool {
        self.granted > FEW || self.limit.is_some()
    }

    fn reach_limit(&mut self, now: Instant) {
        self.limit = Some((self.confirmed + self.spares.len(), now));
        self.proven = FEW;
        self.spares.clear();
    }

    /// Whether a camera may open a session. One that does not `leave_room` always may try.
    pub fn grant(
        &mut self,
        leave_room: bool,
        now: Instant,
        open: impl Fn() -> Result<S, NoSession>,
    ) -> bool {
        self.limit.take_if(|(_, found)| now - *found > LIMIT_LIFE);
        while leave_room
            && self.limit.is_none()
            && self.granted >= self.proven
            && self.spares.len() < ROOM
        {
            match open() {
                Ok(spare) => self.spares.push(spare),
                Err(NoSession::Exhausted) => self.reach_limit(now),
                Err(NoSession::Unknown) => break,
            }
        }
        let is_granted =
            !leave_room || self.limit().is_none_or(|limit| self.granted + ROOM < limit);
        self.granted += usize::from(is_granted);
        self.last_grant = Some(now);
        is_granted
    }

    /// A camera has decoded its first frame.
    pub fn confirm(&mut self) {
        self.confirmed += 1;
        if self.spares.len() == ROOM {
            self.proven = self.proven.max(self.confirmed);
        }
    }

    /// Whether the limit is why a camera, which got its grant at `granted_at`, decoded nothing.
    pub fn is_to_blame(
        &mut self,
        granted_at: Instant,
        now: Instant,
        open: impl Fn() -> Result<S, NoSession>,
    ) -> bool {
        // Another camera may have found it first, and so have made room since.
        if self.limit.is_some_and(|(_, found)| found >= granted_at) {
            return true;
        }
        // One free session proves nothing. Another camera may have held it for a moment, as it
        // opened its own or made this check.
        let (spares, wanted) = (self.spares.len(), self.granted.min(OPENING_AT_ONCE));
        let opened = (0..wanted).try_for_each(|_| open().map(|it| self.spares.push(it)));
        let is_exhausted = opened == Err(NoSession::Exhausted);
        if is_exhausted {
            self.reach_limit(now);
        }
        self.spares.truncate(spares);
        is_exhausted
    }

    pub fn give_back(&mut self, was_confirmed: bool) {
        self.granted -= 1;
        self.confirmed -= usize::from(was_confirmed);
        if self.granted == 0 {
            self.spares.clear();
        }
    }

    pub fn close_idle_spares(&mut self, now: Instant) {
        if self.last_grant.is_some_and(|last| now - last > SPARES_LIFE) {
            self.spares.clear();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;
    use std::rc::Rc;

    use super::*;

    /// A session is a clone of the GPU.
    fn open(gpu: &Rc<()>, limit: usize) -> Result<Rc<()>, NoSession> {
        (Rc::strong_count(gpu) <= limit).then(|| gpu.clone()).ok_or(NoSession::Exhausted)
    }

    /// Cameras open their sessions up to `at_once` at a time. Gives those that have one.
    fn start(
        ledger: &mut Ledger<Rc<()>>,
        (gpu, limit): (&Rc<()>, usize),
        cameras: usize,
        at_once: usize,
    ) -> Vec<Rc<()>> {
        let (mut now, mut opening, mut sessions) = (Instant::now(), VecDeque::new(), Vec::new());
        for camera in 0..cameras + at_once {
            now += Duration::from_millis(40);
            if camera < cameras && ledger.grant(true, now, || open(gpu, limit)) {
                opening.push_back((camera, now, open(gpu, limit)));
            }
            match opening.pop_front_if(|(first, ..)| *first + at_once <= camera + 1) {
                Some((_, _, Ok(session))) => (sessions.push(session), ledger.confirm()).1,
                Some((_, granted_at, Err(_))) => {
                    assert!(ledger.is_to_blame(granted_at, now, || open(gpu, limit)));
                    ledger.give_back(false);
                }
                None => {}
            }
        }
        ledger.close_idle_spares(now + 2 * SPARES_LIFE);
        sessions
    }

    #[test]
    fn any_limit_is_found_and_room_is_left() {
        let mut random = fastrand::Rng::with_seed(24);
        for _ in 0..500 {
            let (limit, cameras, at_once) =
                (random.usize(48..400), random.usize(1..500), random.usize(1..=4));
            let (gpu, mut ledger) = (Rc::new(()), Ledger::default());
            let used = start(&mut ledger, (&gpu, limit), cameras, at_once);
            let case = format!("{} of {cameras} cameras, {limit} sessions", used.len());
            assert_eq!(Rc::strong_count(&gpu), 1 + used.len(), "{case}");
            assert!(used.len() + ROOM <= limit + at_once, "{case}");
            assert!(used.len() + 2 * at_once >= cameras.min(limit - ROOM), "{case}");
        }
    }

    #[test]
    fn a_bad_stream_is_no_limit_and_a_returning_camera_needs_no_spares() {
        let (gpu, mut ledger, now) = (Rc::new(()), Ledger::default(), Instant::now());
        let _used = start(&mut ledger, (&gpu, 288), 100, 1);
        ledger.give_back(true);
        assert!(ledger.grant(true, now, || panic!("a spare was opened")));
        assert!(!ledger.is_to_blame(now, now, || open(&gpu, 288)));
        assert_eq!((ledger.limit(), Rc::strong_count(&gpu)), (None, 101));
    }

    #[test]
    fn a_camera_that_lost_a_race_for_the_last_sessions_finds_the_limit() {
        for free in 0..OPENING_AT_ONCE {
            let (gpu, mut ledger, now) = (Rc::new(()), Ledger::default(), Instant::now());
            let _used = start(&mut ledger, (&gpu, 288), 272 - free, 1);
            assert!(ledger.grant(true, now, || open(&gpu, 288)));
            ledger.spares.resize_with(ROOM, || gpu.clone());
            assert!(ledger.is_to_blame(now, now, || open(&gpu, 288)), "{free} free");
            assert_eq!(ledger.limit(), Some(288));
        }
    }
}

//! Streams of 25 frames a second, in which a frame is its place in the order of showing.

use std::collections::BTreeSet;

use super::*;

const STEP: Duration = Duration::from_millis(40);
const BYTES: usize = 10_000;

fn at(frame: u32) -> Duration {
    Duration::from_secs(100) + STEP * frame
}

fn settings(before: u32, after: u32, max_duration: u32) -> Settings {
    let [before, after, max_duration] = [before, after, max_duration].map(|it| STEP * it);
    Settings { is_continuous: false, before, after, max_duration, max_bytes: usize::MAX }
}

fn continuous(max_duration: u32) -> Settings {
    Settings { is_continuous: true, ..settings(0, 0, max_duration) }
}

fn frame(shown: u32, group: u32) -> Frame<u32> {
    let is_key = shown.is_multiple_of(group);
    Frame { payload: shown, time: at(shown), bytes: BYTES, is_key, follows_break: false }
}

/// 0, 3, 1, 2, 6, 4, 5 and so on. With key frames among the multiples of 3, the groups are open.
fn with_b_frames(anchors: u32) -> impl Iterator<Item = u32> {
    [0].into_iter().chain((1..=anchors).flat_map(|it| [3 * it, 3 * it - 2, 3 * it - 1]))
}

#[derive(Clone, Debug, Default, PartialEq)]
struct File {
    frames: Vec<u32>,
    notes: Vec<u32>,
    is_ended: bool,
    is_closed: bool,
}

struct Rig {
    clips: Clips<u32, u32>,
    files: Vec<File>,
}

impl Rig {
    fn new(settings: Settings) -> Self {
        Self { clips: Clips::new(settings), files: Vec::new() }
    }

    fn tell(&mut self, news: impl FnOnce(&mut Clips<u32, u32>)) {
        news(&mut self.clips);
        for step in self.clips.decide() {
            let (Step::Frame(at, _) | Step::Note(at, _) | Step::End(at) | Step::Close(at)) = step;
            self.files.resize(self.files.len().max(at as usize + 1), File::default());
            let file = &mut self.files[at as usize];
            assert!(!file.is_closed);
            match step {
                Step::Frame(_, frame) if !file.is_ended => file.frames.push(frame),
                Step::Note(_, note) => file.notes.push(note),
                Step::End(_) if !file.is_ended => file.is_ended = true,
                Step::Close(_) if file.is_ended => file.is_closed = true,
                step => panic!("{step:?} is out of turn"),
            }
        }
    }

    fn play(&mut self, frames: impl IntoIterator<Item = u32>, group: u32) {
        frames.into_iter().for_each(|shown| self.tell(|clips| clips.push(frame(shown, group))));
    }

    fn finish(mut self) -> Vec<File> {
        self.tell(Clips::forget_video);
        assert!(self.files.iter().all(|file| file.is_closed));
        self.files
    }

    /// The first and last frame of each file, which must have all those between.
    fn spans(self) -> Vec<(u32, u32)> {
        let span = |File { mut frames, .. }| {
            frames.sort();
            assert!(frames.windows(2).all(|pair| pair[0] + 1 == pair[1]), "{frames:?}");
            (frames[0], frames[frames.len() - 1])
        };
        self.finish().into_iter().map(span).collect()
    }
}

#[test]
fn clips_follow_the_formula_whichever_stream_is_ahead() {
    const FRAMES: u32 = 600;
    let mut random = fastrand::Rng::with_seed(28);
    for _ in 0..300 {
        let [group, before, after] = [1..30, 0..60, 0..60].map(|range| random.u32(range));
        let events = BTreeSet::from_iter((0..random.u32(..8)).map(|_| random.u32(..FRAMES)));
        let mut wanted: Vec<(u32, u32)> = Vec::new();
        for &event in &events {
            match wanted.last_mut() {
                Some((_, end)) if event <= *end => *end = event + after,
                _ => wanted.push((event.saturating_sub(before) / group * group, event + after)),
            }
        }

        let max_bytes = random.usize(100..700) * BYTES;
        let mut rig = Rig::new(Settings { max_bytes, ..settings(before, after, 10 * FRAMES) });
        rig.clips.await_events(true);
        let (mut video, mut seen, haste) = (0, 0, random.f32());
        while video < FRAMES || seen < FRAMES {
            let may_push = video < FRAMES && !rig.clips.is_ahead(BYTES);
            if seen == FRAMES || (may_push && random.f32() < haste) {
                rig.play([video], group);
                video += 1;
                continue;
            }
            rig.tell(|clips| {
                events.contains(&seen).then(|| clips.trigger(at(seen)));
                clips.note(at(seen), seen, 1);
                clips.know_events_until(at(seen));
            });
            seen += 1;
        }
        let wanted = wanted.iter().map(|&(start, end)| Vec::from_iter(start..=end.min(FRAMES - 1)));
        let made = rig.finish().into_iter().map(|file| (file.frames, file.notes));
        assert_eq!(Vec::from_iter(made), Vec::from_iter(wanted.map(|it| (it.clone(), it))));
    }
}

#[test]
fn files_follow_one_another_and_keep_to_their_length() {
    let mut random = fastrand::Rng::with_seed(28);
    for _ in 0..100 {
        let (group, limit) = (random.u32(1..40), random.u32(1..100));
        let mut rig =
            Rig::new(Settings { max_bytes: random.usize(..50 * BYTES), ..continuous(limit) });
        rig.play(0..500, group);
        let length = (limit / group).max(1) * group;
        let starts = (0..500).step_by(length as usize);
        assert_eq!(rig.spans(), Vec::from_iter(starts.map(|it| (it, 499.min(it + length - 1)))));
    }
}

#[test]
fn an_open_group_gives_its_key_frame_to_both_files() {
    let mut rig = Rig::new(continuous(24));
    rig.play(with_b_frames(20), 12);
    assert_eq!(rig.spans(), [(0, 24), (24, 48), (48, 60)]);
}

#[test]
fn a_clip_with_b_frames_has_no_hole_at_either_end() {
    let mut rig = Rig::new(settings(2, 5, 1000));
    rig.tell(|clips| clips.trigger(at(26)));
    rig.play(with_b_frames(20), 12);
    assert_eq!(rig.spans(), [(24, 33)]);
}

#[test]
fn a_b_frame_whose_time_is_too_early_is_kept() {
    let mut rig = Rig::new(continuous(1000));
    rig.play([10, 13, 9, 12], 10);
    assert_eq!(rig.finish()[0].frames, [10, 13, 9, 12]);
}

#[test]
fn a_movement_extends_a_clip_and_starts_none() {
    let mut rig = Rig::new(settings(0, 10, 1000));
    rig.clips.trigger(at(20));
    [5, 28, 38, 49].into_iter().for_each(|time| rig.clips.extend(at(time)));
    rig.play(0..100, 10);
    assert_eq!(rig.spans(), [(20, 48)]);
}

#[test]
fn a_break_ends_a_file_and_what_is_long_before_it_is_left_out() {
    for (event, wanted) in [(205, vec![(200, 215)]), (20, vec![(0, 24)])] {
        let mut rig = Rig::new(settings(20, 10, 1000));
        rig.tell(|clips| clips.trigger(at(event)));
        rig.play(0..25, 10);
        rig.tell(|clips| clips.push(Frame { follows_break: true, ..frame(200, 10) }));
        rig.play(201..230, 10);
        assert_eq!(rig.spans(), wanted);
    }
}

#[test]
fn a_stream_that_was_only_stalled_loses_nothing() {
    let mut rig = Rig::new(continuous(1000));
    rig.play(0..25, 10);
    rig.tell(Clips::fall_quiet);
    assert!(rig.files[0].is_closed);
    rig.play(25..40, 10);
    assert_eq!(rig.spans(), [(0, 24), (20, 39)]);
}

#[test]
fn a_step_back_in_time_starts_over() {
    let mut rig = Rig::new(continuous(1000));
    rig.play((0..25).chain(10..30), 10);
    assert_eq!(rig.spans(), [(0, 24), (10, 29)]);
}

#[test]
fn a_long_group_is_bounded_and_its_clip_starts_at_the_next() {
    let max_bytes = 100 * BYTES;
    let mut rig = Rig::new(Settings { max_bytes, ..settings(50, 2000, 10_000) });
    for shown in 0..4000 {
        (shown == 1400).then(|| rig.clips.trigger(at(shown)));
        rig.play([shown], 1500);
        assert!(rig.clips.held.from(0).count() <= 100);
    }
    assert!(rig.clips.has_overflowed());
    assert_eq!(rig.spans(), [(1500, 3400)]);
}

#[test]
fn whatever_comes_each_file_starts_at_a_key_frame_and_memory_is_bounded() {
    let mut random = fastrand::Rng::with_seed(28);
    for round in 0..200 {
        let [before, after, limit] = [(); 3].map(|()| random.u32(..50));
        let (is_continuous, max_bytes) = (round % 4 == 0, random.usize(..40) * BYTES);
        let mut rig =
            Rig::new(Settings { is_continuous, max_bytes, ..settings(before, after, limit) });
        for now in 0..1000 {
            let time =
                if random.u8(..50) == 0 { random.u32(..2000) } else { now + random.u32(..3) };
            rig.tell(|clips| match random.u8(..40) {
                0 => clips.trigger(at(time)),
                1 => clips.fall_quiet(),
                2 => clips.await_events(random.bool()),
                3 => clips.know_events_until(at(time)),
                4 => clips.note(at(time), time, 1),
                5 => clips.push(Frame { follows_break: true, ..frame(time / 7 * 7, 7) }),
                _ => clips.push(frame(time, 7)),
            });
            assert!(rig.clips.held.from(0).count() <= held::MIN_FRAMES.max(max_bytes / BYTES));
        }
        assert!(rig.finish().iter().all(|file| file.frames[0].is_multiple_of(7)));
    }
}

#[test]
fn frames_are_decoded_at_an_even_pace_and_before_they_are_shown() {
    let mut reordering = Reordering::default();
    with_b_frames(3).for_each(|shown| reordering.note(at(shown), false));
    assert_eq!(reordering.depth(), 1);
    let mut times = DecodeTimes::default();
    for (place, shown) in (0..).zip(with_b_frames(20)) {
        assert_eq!(times.next(at(shown), 1, STEP), [at(place) - STEP, at(shown)]);
    }
}

#[test]
fn decoding_times_rise_whatever_the_stream_says() {
    let mut random = fastrand::Rng::with_seed(28);
    let (mut times, mut last) = (DecodeTimes::default(), Duration::ZERO);
    for now in 0..5000 {
        let [decoded, shown] = times.next(at(now + random.u32(..9)), random.usize(..4), STEP);
        assert!(last < decoded && decoded <= shown);
        last = decoded;
    }
}

#[test]
fn a_trembling_box_stands_and_a_slow_one_moves() {
    let (mut movers, mut random) = (Movers::default(), fastrand::Rng::with_seed(28));
    let mut moved =
        |now, track, x| movers.any_moved(at(now), [(track, [x, 0.0, 40.0, 100.0])].into_iter());
    assert!(!(0..500).any(|now| moved(now, 1, 9.0 * random.f64())));
    let strides = (0..35).filter(|&now| moved(500 + now, 2, now.into()));
    assert_eq!(Vec::from_iter(strides), [11, 22, 33]);
}

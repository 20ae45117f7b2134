//! Made-up scenes, in which it is known which box is whose.

use std::collections::{BTreeMap, BTreeSet};

use super::*;

const RATES: [f64; 4] = [30.0, 10.0, 5.0, 3.0];

struct Camera {
    tracker: Tracker,
    size: Size,
    last_number: u64,
    random: fastrand::Rng,
    /// The numbers that each object has had.
    numbers: BTreeMap<usize, BTreeSet<u64>>,
}

fn car(x: f64, y: f64) -> Detection<'static> {
    let edges = [x, y, x + 160.0, y + 80.0];
    Detection { edges, confidence: Some(0.8), label: "car", ..Detection::default() }
}

fn times(rate: f64, seconds: std::ops::Range<f64>) -> impl Iterator<Item = f64> {
    let [first, end] = [seconds.start, seconds.end].map(|time| (time * rate).ceil() as u64);
    (first..end).map(move |frame| frame as f64 / rate)
}

impl Camera {
    fn new() -> Self {
        let (tracker, last_number, numbers) = Default::default();
        let (size, random) = (Size::new(1920, 1080), fastrand::Rng::with_seed(25));
        Self { tracker, size, last_number, random, numbers }
    }

    fn frame(&self, time: f64) -> Frame {
        let time = Some(Duration::from_secs_f64(time));
        Frame { time, size: self.size, max_age: Duration::from_secs(2) }
    }

    /// Each edge is off by up to two pixels, and the boxes come in any order.
    fn look<'a>(
        &mut self,
        time: f64,
        objects: impl IntoIterator<Item = (usize, Detection<'a>)>,
    ) -> Vec<Option<Identity>> {
        let mut objects = Vec::from_iter(objects);
        self.random.shuffle(&mut objects);
        let (names, mut detections): (Vec<_>, Vec<_>) = objects.into_iter().unzip();
        let edges = detections.iter_mut().flat_map(|detection| &mut detection.edges);
        edges.for_each(|edge| *edge += 4.0 * self.random.f64() - 2.0);
        let found = self.tracker.look(self.frame(time), &detections, &mut self.last_number);
        for (name, identity) in names.into_iter().zip(&found) {
            self.numbers.entry(name).or_default().extend(identity.as_ref().map(|it| it.number));
        }
        found
    }

    fn skip(&mut self, time: f64) -> Vec<Prediction> {
        self.tracker.skip(self.frame(time))
    }

    #[track_caller]
    fn assert_one_number_each(&self, case: impl std::fmt::Debug) {
        let all = BTreeSet::from_iter(self.numbers.values().flatten());
        let has_one = self.numbers.values().all(|numbers| numbers.len() == 1);
        assert!(has_one && all.len() == self.numbers.len(), "{case:?}: {:?}", self.numbers);
    }
}

#[test]
fn cars_are_followed_in_any_direction_even_when_their_boxes_do_not_overlap() {
    for (rate, degrees) in RATES.into_iter().flat_map(|rate| [0, 90, 200].map(|it| (rate, it))) {
        let (mut camera, (down, across)) =
            (Camera::new(), f64::from(degrees).to_radians().sin_cos());
        for time in times(rate, 0.0..30.0) {
            // One every three seconds, at 600 pixels a second.
            let (name, way) = ((time / 3.0) as usize, 600.0 * (time % 3.0 - 1.5));
            let (x, y) = (880.0 + way * across, 500.0 + way * down);
            camera.look(time, (0.0..1000.0).contains(&y).then_some((name, car(x, y))));
        }
        camera.assert_one_number_each((rate, degrees));
    }
}

#[test]
fn uneven_steps_and_a_gap_behind_an_obstacle_keep_two_that_cross_apart() {
    for seed in 0..50 {
        let (mut camera, mut random, mut time) =
            (Camera::new(), fastrand::Rng::with_seed(seed), 0.0);
        while time < 8.0 {
            let cars = [car(200.0 * time, 500.0), car(1600.0 - 200.0 * time, 520.0)];
            let is_hidden = (3.6..4.4).contains(&time);
            camera.look(time, cars.into_iter().enumerate().filter(|_| !is_hidden));
            time += 0.03 + 0.3 * random.f64();
        }
        camera.assert_one_number_each(seed);
    }
}

#[test]
fn a_jolt_of_the_camera_swaps_no_neighbours() {
    let mut camera = Camera::new();
    for time in times(5.0, 0.0..4.0) {
        let jolt = if time < 0.7 { 0.0 } else { 100.0 };
        let at = |x: f64, y: f64| car(x + jolt + 30.0 * time, y);
        let cars = [at(100.0, 100.0), at(270.0, 100.0), at(900.0, 400.0), at(500.0, 700.0)];
        camera.look(time, cars.into_iter().enumerate());
    }
    camera.assert_one_number_each(());
}

#[test]
fn weak_boxes_keep_a_track_alive_and_start_none() {
    for rate in RATES {
        let mut camera = Camera::new();
        let faint = |car| Detection { confidence: Some(0.12), is_weak: true, ..car };
        for time in times(rate, 0.0..12.0) {
            let own = car(100.0 * time, 500.0);
            let own = if (2.0..10.0).contains(&time) { faint(own) } else { own };
            let found = camera.look(time, [(0, own), (1, faint(car(900.0, 100.0)))]);
            assert_eq!(found.iter().flatten().count(), 1, "at {time} s and {rate}");
        }
        assert_eq!(Vec::from_iter(camera.numbers.values().map(BTreeSet::len)), [1, 0]);
    }
}

#[test]
fn an_unsure_box_gets_a_number_only_if_it_stays() {
    let mut camera = Camera::new();
    let unsure = |x| Detection { confidence: Some(0.35), ..car(x, 500.0) };
    for time in times(10.0, 0.0..2.0) {
        let blip = (time == 1.0).then_some((1, unsure(900.0)));
        camera.look(time, [(0, unsure(50.0 * time))].into_iter().chain(blip));
    }
    assert_eq!(Vec::from_iter(camera.numbers.values().map(BTreeSet::len)), [1, 0]);
}

#[test]
fn an_unsure_walker_is_followed_at_any_rate() {
    for rate in [30.0, 10.0, 5.0, 3.0, 2.0, 1.0] {
        for confidence in [0.35, 0.5, 0.7] {
            let mut camera = Camera::new();
            for time in times(rate, 0.0..15.0) {
                let edges = [120.0 * time, 500.0, 120.0 * time + 60.0, 650.0];
                let confidence = Some(confidence + 0.1 * camera.random.f64() - 0.05);
                camera.look(time, [(0, Detection { edges, confidence, ..car(0.0, 0.0) })]);
            }
            camera.assert_one_number_each((rate, confidence));
        }
    }
}

#[test]
fn frames_in_bursts_are_no_outages() {
    let mut camera = Camera::new();
    for time in times(25.0, 0.0..30.0).filter(|time| time % 3.0 < 0.4) {
        camera.look(time, [(0, car(500.0, 500.0))]);
    }
    // The first gap cannot be told from one.
    assert_eq!(camera.numbers[&0].len(), 2);
}

#[test]
fn behind_a_gate_what_drove_off_ends_in_ten_seconds() {
    let mut camera = Camera::new();
    times(25.0, 0.0..3.0)
        .for_each(|time| _ = camera.look(time, [(0, car(400.0 + 40.0 * time, 500.0))]));
    for (frame, time) in times(25.0, 3.0..20.0).enumerate() {
        assert_eq!(camera.tracker.numbers().count(), usize::from(frame <= 250), "at {time}");
        if frame % 50 == 0 { drop(camera.look(time, [])) } else { drop(camera.skip(time)) }
    }
}

#[test]
fn a_label_that_flickers_or_comes_twice_is_one_track() {
    let mut camera = Camera::new();
    for (frame, time) in times(10.0, 0.0..5.0).enumerate() {
        let [as_car, as_truck] =
            ["car", "truck"].map(|label| (0, Detection { label, ..car(90.0 * time, 500.0) }));
        let both = [as_car, as_truck];
        let seen = &both[[0..1, 0..1, 1..2, 0..2][frame % 4].clone()];
        let found = Vec::from_iter(camera.look(time, seen.to_vec()).into_iter().flatten());
        assert!(matches!(&found[..], [one] if &*one.kind.label == "car"), "{found:?}");
    }
    camera.assert_one_number_each(());
}

#[test]
fn a_track_ends_after_max_age_and_its_number_is_not_reused() {
    for (gap, numbers) in [(1.8, 1), (2.3, 2)] {
        let mut camera = Camera::new();
        for time in times(25.0, 0.0..8.0) {
            camera.look(time, (!(3.0..3.0 + gap).contains(&time)).then(|| (0, car(500.0, 500.0))));
        }
        assert_eq!(camera.numbers[&0].len(), numbers);
    }
}

#[test]
fn a_parked_car_keeps_its_number_while_others_pass_or_wait_in_front() {
    for (rate, speed) in RATES.into_iter().flat_map(|it| [25.0, 100.0, 400.0].map(|v| (it, v))) {
        let mut camera = Camera::new();
        for time in times(rate, 0.0..250.0) {
            let (lap, x) = ((time / 80.0) as usize, speed * (time % 80.0 - 5.0));
            let (parked, passing) = (car(900.0, 500.0), car(x, 510.0));
            let is_hidden = boxes::overlap(parked.edges, passing.edges) > 6000.0;
            let passing = (0.0..1750.0).contains(&x).then_some((1 + lap, passing));
            camera.look(time, (!is_hidden).then_some((0, parked)).into_iter().chain(passing));
        }
        camera.assert_one_number_each((rate, speed));
    }
    let mut camera = Camera::new();
    let bus =
        Detection { edges: [700.0, 400.0, 1300.0, 650.0], is_excluded: true, ..car(0.0, 0.0) };
    for time in times(10.0, 0.0..200.0) {
        camera
            .look(time, [(0, if (5.0..190.0).contains(&time) { bus } else { car(900.0, 500.0) })]);
    }
    camera.assert_one_number_each("a bus");
}

#[test]
fn a_parked_car_keeps_its_number_for_a_day_behind_a_gate_and_as_it_leaves() {
    let mut camera = Camera::new();
    for look in 0..43_200 {
        let (time, is_missed) = (f64::from(look) * 2.0, look > 5 && look % 7 == 0);
        let neighbours = [(0, car(900.0, 500.0)), (1, car(900.0, 590.0))];
        camera.look(time, neighbours.into_iter().skip(is_missed.into()));
        for step in 1..4 {
            let predicted = camera.skip(time + f64::from(step) / 2.0);
            assert_eq!(predicted.len(), 2);
            assert!(predicted.iter().all(|it| (it.outline.edges[0] - 900.0).abs() < 10.0));
        }
    }
    for time in times(3.0, 0.0..4.0) {
        camera.look(86_400.0 + time, [(0, car(900.0 + 50.0 * time * time, 500.0))]);
    }
    camera.assert_one_number_each(());
}

#[test]
fn predictions_follow_the_object_between_looks() {
    let mut camera = Camera::new();
    for (frame, time) in times(25.0, 0.0..8.0).enumerate() {
        if frame % 5 == 0 {
            camera.look(time, [(0, car(200.0 * time, 500.0))]);
        } else if let ([one], true) = (&camera.skip(time)[..], time > 1.0) {
            assert!((one.outline.edges[0] - 200.0 * time).abs() < 6.0, "{:?}", one.outline);
        } else {
            assert!(time <= 1.0);
        }
    }
    camera.look(8.0, []);
    assert!(camera.skip(8.04).is_empty());
}

#[test]
fn tracks_outlast_a_new_size_and_only_parked_ones_an_outage() {
    let mut camera = Camera::new();
    let mut play = |seconds, shrink: f64| {
        camera.size = Size::new((1920.0 / shrink) as u32, (1080.0 / shrink) as u32);
        for time in times(10.0, seconds) {
            let cars = [car(900.0, 100.0), car(time % 100.0 * 50.0, 500.0)];
            let cars = cars.map(|it| Detection { edges: it.edges.map(|edge| edge / shrink), ..it });
            camera.look(time, cars.into_iter().enumerate());
        }
        Vec::from_iter(camera.numbers.values().map(BTreeSet::len))
    };
    assert_eq!([play(0.0..12.0, 1.0), play(12.0..14.0, 1.5)], [[1, 1]; 2]);
    assert_eq!(play(114.0..116.0, 1.5), [1, 2]);
    assert_eq!(play(16.0..18.0, 1.5), [2, 3], "after a step back");
}

#[test]
fn any_input_gives_distinct_numbers_and_bounded_memory() {
    let (mut camera, mut random, mut time) = (Camera::new(), fastrand::Rng::with_seed(1), 0.0_f64);
    let odd = [f64::NAN, f64::INFINITY, -1e300, 0.0, 1e-9, 1e8];
    for frame in 0..3000 {
        time = (time + random.choice([0.0, 0.04, 0.04, 0.04, 0.3, -0.1, 1e6]).unwrap()).max(0.0);
        let count = if frame % 1000 == 0 { 5000 } else { random.usize(..12) };
        let mut number = |scale: f64| match random.u8(..60) {
            0 => random.choice(odd).unwrap(),
            _ => random.f64() * scale,
        };
        let mut detection = || {
            let (x, y, confidence) = (number(400.0), number(400.0), Some(number(1.0)));
            Detection {
                edges: [x, y, x + number(200.0), y + number(200.0)],
                confidence,
                ..car(x, y)
            }
        };
        let found = camera.look(time, Vec::from_iter((0..count).map(|_| (0, detection()))));
        let numbers = Vec::from_iter(found.iter().flatten().map(|it| it.number));
        assert_eq!(BTreeSet::from_iter(&numbers).len(), numbers.len());
        assert!(
            camera.skip(time).iter().all(|it| it.outline.edges.iter().all(|it| it.is_finite()))
        );
    }
    times(10.0, time..time + 3.0).for_each(|time| _ = camera.look(time, []));
    assert_eq!(camera.tracker.tracks.len(), 0);
    camera.numbers.clear();
    for step in times(10.0, 3.0..9.0) {
        camera.look(time + step, [(0, car(100.0 * step, 500.0))]);
    }
    camera.assert_one_number_each("afterwards");
}

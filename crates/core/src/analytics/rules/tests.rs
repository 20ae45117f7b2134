use std::collections::{BTreeSet, HashSet};

use super::*;
use crate::image::Size;

const GATE: &str = "[[line]]\nname = 'gate'\npoints = [[0.5, 0.2], [0.5, 1.0]]\n";
const YARD: &str = "[[zone]]\nname = 'yard'\npoints = [[0.5, 0], [1, 0], [1, 1], [0.5, 1]]\n";
const SIZE: Size = Size::new(1000, 1000);

/// Ten frames a second, of people who are 100 pixels tall.
struct Camera {
    watch: Watch,
    frames: u32,
    live_tracks: Option<HashSet<u64>>,
}

fn person(track: u64, [x, y]: Point) -> Object<'static> {
    let edges = [x - 20.0, y - 100.0, x + 20.0, y];
    Object { edges, label: "person", track: Some(track), ..Object::default() }
}

impl Camera {
    fn new(rules: &str) -> Self {
        let mut camera = Self { watch: Watch::new(SIZE), frames: 0, live_tracks: None };
        camera.set_rules(rules);
        camera
    }

    fn set_rules(&mut self, text: &str) {
        self.watch
            .set_rules(Rules::parse(text).unwrap().or_whole_frame().of_camera(0, Some("front")));
    }

    fn see(&mut self, is_skipped: bool, objects: &[Object<'_>]) -> Vec<Sighting> {
        self.frames += 1;
        let (time, live_tracks) =
            (Duration::from_millis(100) * self.frames, self.live_tracks.as_ref());
        self.watch.see(&Scene { time: Some(time), size: SIZE, is_skipped, objects, live_tracks })
    }

    fn events(&mut self) -> String {
        let text = |event: &Event| {
            let (kind, direction) = event.kind.names();
            format!("{} {}", direction.unwrap_or(kind), event.rule)
        };
        Vec::from_iter(self.watch.take_events().iter().map(text)).join(", ")
    }

    fn walk(&mut self, feet: &[Point]) -> String {
        feet.iter().for_each(|&foot| _ = self.see(false, &[person(1, foot)]));
        self.events()
    }

    fn wait(&mut self, frames: u32, is_skipped: bool) -> String {
        (0..frames).for_each(|_| _ = self.see(is_skipped, &[]));
        self.events()
    }
}

fn along(xs: &[f64]) -> Vec<Point> {
    xs.iter().map(|&x| [x, 500.0]).collect()
}

#[test]
fn worked_paths_give_their_events() {
    let sill = "[[line]]\nname = 'sill'\npoints = [[0, 0.995], [1, 0.995]]";
    let vee = "[[line]]\nname = 'vee'\npoints = [[0.2, 0.2], [0.5, 0.8], [0.8, 0.2]]";
    let mat =
        "[[zone]]\nname = 'mat'\npoints = [[0.1, 0.495], [0.9, 0.495], [0.9, 0.505], [0.1, 0.505]]";
    let ell =
        "[[zone]]\nname = 'ell'\npoints = [[0, 0], [0.3, 0], [0.3, 0.7], [1, 0.7], [1, 1], [0, 1]]";
    for (rules, feet, wanted) in [
        // For one who walks down the picture, its right is on the left.
        (GATE, along(&[100.0, 900.0, 489.0]), "left gate, right gate"),
        (GATE, along(&[400.0, 509.0, 491.0, 509.0, 400.0]), ""),
        (GATE, along(&[400.0, 505.0, 495.0, 505.0, 511.0, 495.0, 520.0]), "left gate"),
        (GATE, along(&[495.0, 600.0]), ""),
        (GATE, vec![[400.0, 190.0], [600.0, 190.0]], ""),
        (
            GATE,
            vec![[400.0, 1000.001], [600.0, 1000.001], [400.0, 1000.0]],
            "left gate, right gate",
        ),
        (GATE, [400.0, 509.0, 491.0, 509.0].map(|x| [x, 1000.0]).into(), ""),
        (sill, [900.0, 1000.0, 998.0, 990.0, 1000.0].map(|y| [500.0, y]).into(), "right sill"),
        (vee, along(&[100.0, 900.0]), "left vee, right vee"),
        (vee, vec![[100.0, 795.0], [900.0, 795.0]], ""),
        (vee, vec![[500.0, 900.0], [500.0, 600.0], [500.0, 100.0]], "left vee"),
        (YARD, along(&[400.0, 505.0, 495.0, 511.0, 491.0, 520.0, 489.0]), "enter yard, exit yard"),
        (YARD, vec![[700.0, 1000.0], [1000.0, 1040.0]], "enter yard"),
        (
            mat,
            vec![[500.0, 400.0], [500.0, 500.0], [500.0, 510.0], [500.0, 520.0]],
            "enter mat, exit mat",
        ),
        (
            ell,
            vec![[600.0, 500.0], [600.0, 800.0], [100.0, 100.0], [600.0, 600.0]],
            "enter ell, exit ell",
        ),
        ("# none yet", vec![[0.0, 1000.0]], "enter frame"),
        (&format!("{GATE}classes = ['car']"), along(&[100.0, 900.0]), ""),
        (&format!("{GATE}classes = ['car', ' Person']"), along(&[100.0, 900.0]), "left gate"),
        (&format!("{GATE}source = 1"), along(&[100.0, 900.0]), ""),
        (&format!("{GATE}camera = 'front'"), along(&[100.0, 900.0]), "left gate"),
        (&format!("{YARD}dwell = 300"), along(&[600.0; 3]), "enter yard"),
        (&format!("{YARD}dwell = 300"), along(&[600.0; 9]), "enter yard, dwell yard"),
    ] {
        assert_eq!(Camera::new(rules).walk(&feet), wanted, "{rules} {feet:?}");
    }
}

#[test]
fn a_track_ends_when_its_tracker_says_so_or_after_two_seconds_of_looks() {
    let mut camera = Camera::new(&[GATE, YARD].concat());
    assert_eq!(camera.walk(&along(&[600.0])), "enter yard");
    assert_eq!([camera.wait(100, true), camera.wait(20, false)], ["", ""]);
    assert_eq!(camera.wait(30, false), "exit yard");
    assert_eq!(camera.walk(&along(&[400.0, 600.0])), "right gate, left gate, enter yard");

    camera.live_tracks = Some([1].into());
    assert_eq!(camera.wait(100, false), "");
    camera.live_tracks = Some([].into());
    assert_eq!(camera.wait(1, false), "exit yard");
}

#[test]
fn a_prediction_crosses_nothing_but_dwells() {
    let mut camera = Camera::new(&format!("{GATE}{YARD}dwell = 100"));
    assert_eq!(camera.walk(&along(&[600.0])), "enter yard");
    let guess = Object { is_predicted: true, ..person(1, [100.0, 500.0]) };
    assert_eq!(camera.see(true, &[guess]), [Sighting::In(vec!["yard".into()])]);
    assert_eq!(camera.events(), "dwell yard");
}

#[test]
fn an_ignored_area_takes_regions_with_or_without_a_track() {
    let mut camera =
        Camera::new(&format!("{GATE}[[ignore]]\npoints = [[0, 0], [1, 0], [1, 0.6], [0, 0.6]]"));
    let untracked = |foot| Object { track: None, ..person(0, foot) };
    let objects = [untracked([9.0, 590.0]), untracked([9.0, 610.0]), person(2, [9.0, 9.0])];
    assert_eq!(
        camera.see(false, &objects),
        [Sighting::Ignored, Sighting::In(vec![]), Sighting::Ignored]
    );
    assert_eq!(camera.walk(&along(&[100.0, 900.0])), "");
}

#[test]
fn one_who_stands_on_the_edge_of_an_ignored_area_enters_once() {
    let mut camera = Camera::new("[[ignore]]\npoints = [[0, 0], [0.5, 0], [0.5, 1], [0, 1]]");
    assert_eq!(camera.walk(&along(&[[503.0; 30], [497.0; 30]].concat().repeat(3))), "enter frame");
    assert_eq!(camera.walk(&along(&[480.0; 30])), "exit frame");
}

#[test]
fn rules_that_are_unchanged_keep_their_state() {
    let mut camera = Camera::new(&[GATE, YARD].concat());
    assert_eq!(camera.walk(&along(&[400.0, 600.0])), "left gate, enter yard");
    camera.set_rules(&[YARD, &GATE.replace("gate", "new"), GATE].concat());
    assert_eq!(camera.walk(&along(&[700.0])), "");
    camera.set_rules(&[GATE, &YARD.replace("0.5", "0.3")].concat());
    assert_eq!(camera.walk(&along(&[400.0])), "exit yard, right gate, enter yard");
    let counts = camera.watch.counts().map(|(_, it)| [it.left, it.right, it.occupancy]);
    assert_eq!(Vec::from_iter(counts), [[1, 1, 0], [0, 0, 1]]);
}

#[test]
fn every_enter_gets_one_exit_and_a_closed_line_is_crossed_each_way_in_turn() {
    let mut random = fastrand::Rng::with_seed(25);
    for _ in 0..200 {
        // A star about the middle. Its corners and the feet lie on a grid, so that many meet.
        let corner = |step: i32| {
            let (sine, cosine) = (f64::from(step) * std::f64::consts::TAU / 7.0).sin_cos();
            let radius = 0.2 + 0.3 * random.f64();
            [cosine, sine].map(|it| ((0.5 + it * radius) * 20.0).round() / 20.0)
        };
        let mut points = Vec::from_iter((0..7).map(corner));
        points.push(points[0]);
        let rules =
            ["line", "zone"].map(|it| format!("[[{it}]]\nname = 'a'\npoints = {points:?}\n"));
        let (mut camera, mut events) = (Camera::new(&rules.concat()), Vec::new());
        for _ in 0..100 {
            let mut foot = || [(); 2].map(|()| f64::from(random.u8(..=20)) * 50.0);
            let people = [person(1, foot()), person(2, foot()), person(3, foot())];
            camera.see(false, &people[..random.usize(1..=3)]);
            events.extend(camera.watch.take_events());
        }
        camera.watch.end();
        events.extend(camera.watch.take_events());
        let mut inside = BTreeSet::new();
        for event in &events {
            assert!(event.kind != EventKind::Enter || inside.insert(event.track));
            assert!(event.kind != EventKind::Exit || inside.remove(&event.track));
        }
        assert!(inside.is_empty() && camera.watch.counts().all(|it| it.1.occupancy == 0));
        let crossings = events.iter().filter(|it| it.track == 1 && it.kind.names().0 == "cross");
        let crossings = Vec::from_iter(crossings.map(|event| event.kind));
        assert!(
            crossings.len() > 9 && crossings.windows(2).all(|two| two[0] != two[1]),
            "{points:?}"
        );
    }
}

#[test]
fn a_mistake_gets_its_line_and_key() {
    let line = |rest: &str| format!("# The yard\r\n\r\n[[line]]\r\nname = 'a'\r\n{rest}");
    for (text, wanted) in [
        (
            line("points = [[320, 0], [320, 480]]"),
            ["line 5", "`points` has [320, 0]", "look like pixels"],
        ),
        (line("points = [[-0.1, 0], [1, 1]]"), ["line 5", "`points`", "from 0 to 1"]),
        (line("points = [0.5, 0, 0.5, 1]"), ["line 5", "`points`", "pairs of numbers"]),
        (line("points = [[nan, 0], [1, 1]]"), ["line 5", "`points`", "pairs of numbers"]),
        (line("points = [[1, 1], [1, 1]]"), ["line 5", "`points`", "two or more"]),
        (line("Points = []"), ["line 5", "`Points`", "`points`"]),
        (line(""), ["line 3", "[[line]]", "no `points`"]),
        (line("name = gate"), ["line 5", "name = gate", ""]),
        (format!("{GATE}dwell = 5"), ["line 4", "`dwell`", "only for a [[zone]]"]),
        (format!("{YARD}dwell = '10s'"), ["line 4", "`dwell`", "milliseconds"]),
        (format!("{YARD}dwell = -1"), ["line 4", "`dwell`", "milliseconds"]),
        (format!("{GATE}source = 'front'"), ["line 4", "`source`", "`camera`"]),
        (format!("{GATE}source = 1\ncamera = 'a'"), ["line 1", "`source`", "`camera`"]),
        (format!("{GATE}classes = []"), ["line 4", "`classes`", "leave it out"]),
        (format!("{GATE}{GATE}source = 1"), ["line 4", "`name`", "\"gate\""]),
        (GATE.replace("line", "zone"), ["line 3", "`points`", "three or more"]),
        (GATE.replace("line", "lines"), ["line 1", "`lines`", "`line`"]),
        (GATE.replace("[[line]]", "[line]"), ["line 1", "[line]", "two brackets"]),
    ] {
        let error = Rules::parse(&text).unwrap_err().to_string();
        assert!(wanted.iter().all(|part| error.contains(part)), "{text}\n{error}");
    }
    assert!(Rules::parse(&format!("{GATE}source = 0\n{GATE}source = 1")).is_ok());
}

#[test]
fn damaged_text_gives_rules_that_work_or_a_line() {
    let (text, mut random) =
        (format!("{GATE}classes = ['é', 2]\n{YARD}dwell = 1"), fastrand::Rng::with_seed(2));
    for _ in 0..3000 {
        let mut letters = Vec::from_iter(text.chars());
        for _ in 0..random.usize(1..3) {
            let at = random.usize(..letters.len());
            letters[at] =
                random.choice("[]{}=,.'\"#\n 019e-é\0".chars().collect::<Vec<_>>()).unwrap();
        }
        let text = String::from_iter(letters);
        match Rules::parse(&text) {
            Ok(_) => _ = Camera::new(&text).walk(&along(&[100.0, 900.0])),
            Err(error) => assert!((1..=text.lines().count() + 1).contains(&error.line), "{error}"),
        }
    }
}

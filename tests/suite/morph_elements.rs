//! `cudamorph`'s elements beyond OpenCV's shapes: lines, turned ones, masks, weights, adaptive ones.

use crate::morph::{BORDERS, OPERATIONS, lit};
use crate::support::*;

trials! {
    #![Pixels, Sweep]
    EachBackend => [
        #[ReadsPadding] lines_and_turned_shapes_follow_their_definition,
        #[ReadsPadding] worked_lines_and_turns,
        #[ReadsPadding] masks_equal_opencv,
        #[ReadsPadding] hit_or_miss_equals_opencv,
        weights_follow_their_definition,
        worked_weights,
        #[ReadsPadding] adaptive_elements_follow_their_definition,
        adaptive_direction_bridges_a_scratch_and_spares_its_neighbour,
        #[ReadsPadding] adaptive_size_cleans_flat_ground_and_keeps_detail,
    ],
}

const FORMATS: [&str; 4] = ["GRAY8", "GRAY16_LE", "RGB", "BGRA"];

fn table(size: (usize, usize), separator: &str, mut cell: impl FnMut() -> String) -> String {
    let mut row = |_| (0..size.0).map(|_| cell()).collect::<Vec<_>>().join(separator);
    (0..size.1).map(&mut row).collect::<Vec<_>>().join("/")
}

/// Checks `element` under random operations, borders, formats and frame sizes.
fn check_at_random(backend: Backend, rounds: u64, element: impl Fn(&mut fastrand::Rng) -> String) {
    for round in 0..rounds {
        let mut random = fastrand::Rng::with_seed(round);
        let chain = format!(
            "cudamorph operation={} border={} iterations={} {}",
            random.choice(OPERATIONS).unwrap(),
            random.choice(BORDERS).unwrap(),
            random.choice([0, 1, 1, 1, 1, 2]).unwrap(),
            element(&mut random),
        );
        let format = random.choice(FORMATS).unwrap();
        let size = (random.choice([1, 7, 45, 270]).unwrap(), random.choice([1, 5, 37]).unwrap());
        check(backend, &Frame::specks(format, size, random.usize(1..12)), &chain, format);
    }
}

fn lines_and_turned_shapes_follow_their_definition(backend: Backend) {
    check_at_random(backend, 80, |random| {
        let (width, height) = (random.i32(2..20), random.i32(2..9));
        format!(
            "shape={} kernel-width={width} kernel-height={height} anchor-x={} angle={}",
            random.choice(["line", "line", "rect", "ellipse", "cross", "diamond"]).unwrap(),
            random.i32(-1..width),
            random.choice([0.0, 30.0, 45.0, 60.0, 90.0, 101.5, -135.0, 180.0, 333.3]).unwrap(),
        )
    });
    let input = Frame::specks("GRAY8", (290, 60), 4000);
    for shape in ["line", "rect kernel-height=40"] {
        check(
            backend,
            &input,
            &format!("cudamorph shape={shape} kernel-size=255 angle=20"),
            "GRAY8",
        );
    }
}

fn worked_lines_and_turns(backend: Backend) {
    for (element, picture) in [
        ("shape=line kernel-size=3", "...../...../.###./...../....."),
        ("shape=line kernel-size=3 angle=90", "...../..#../..#../..#../....."),
        ("shape=line kernel-size=5 angle=45", "....#/...#./..#../.#.../#...."),
        ("shape=line kernel-size=5 angle=-20", "...../#..../.###./....#/....."),
        ("kernel-width=5 angle=90", ".###./.###./.###./.###./.###."),
        ("angle=45", "..#../.###./#####/.###./..#.."),
    ] {
        assert_eq!(lit(backend, &format!("operation=dilate {element}")), picture, "{element}");
    }
}

fn masks_equal_opencv(backend: Backend) {
    check_at_random(backend, 100, |random| {
        let (size, density) = ((random.usize(1..12), random.usize(1..9)), random.f32() * 1.3);
        let mask = table(size, "", || u8::from(random.f32() < density).to_string());
        let mask = if mask.contains('1') { mask } else { mask.replacen('0', "1", 1) };
        format!(
            "mask={mask} anchor-x={} anchor-y={}",
            random.usize(..size.0),
            random.usize(..size.1)
        )
    });
    let input = Frame::noise("GRAY8", (40, 30));
    // Nested rectangles, and shapes that nearly are.
    for mask in ["0110/1111/0100", "110/111/011", "111/010/111", "0100/1111/0000", "111/101/111"] {
        check(
            backend,
            &input,
            &format!("cudamorph mask={mask} anchor-x=1 border=replicate"),
            "GRAY8",
        );
    }
    let mut random = fastrand::Rng::with_seed(1);
    let largest = table((255, 255), "", || u8::from(random.u32(..3000) == 0).to_string());
    check(backend, &input, &format!("cudamorph mask={largest} border=reflect"), "GRAY8");
}

fn hit_or_miss_equals_opencv(backend: Backend) {
    for (index, mask) in
        ["0-0/-1-/0-0", "--0/-11/010", "1-", "11/11", "--/--", "0-0"].iter().enumerate()
    {
        for (border, format) in BORDERS.into_iter().zip(FORMATS.into_iter().cycle().skip(index)) {
            let input = Frame::noise(format, (70, 23));
            let hit_miss = format!("hitmiss mask={mask} iterations={}", 1 + index / 3);
            for steps in [hit_miss.clone(), format!("threshold 127; {hit_miss}")] {
                check(
                    backend,
                    &input,
                    &format!("cudamorph border={border} steps=\"{steps}\""),
                    format,
                );
            }
        }
    }
    assert_eq!(lit(backend, "operation=hitmiss mask=---/-1-/---"), "...../...../..#../...../.....");
    assert_eq!(lit(backend, "operation=hitmiss mask=0-1"), "....#/....#/.#..#/....#/....#");
}

fn weights_follow_their_definition(backend: Backend) {
    check_at_random(backend, 80, |random| {
        let (size, largest) =
            ((random.usize(1..8), random.usize(1..6)), random.choice([9, 300, 65535]).unwrap());
        let (size, cells) = match random.u8(..4) {
            0 => ((size.0, 1), "shape=line angle=57".into()),
            1 => (size, "shape=ellipse angle=90".into()),
            2 => (size, format!("mask=1{}", &table(size, "", || random.u8(..2).to_string())[1..])),
            _ => (size, String::new()),
        };
        format!(
            "{cells} weights=\"{}\"",
            table(size, ",", || random.i32(-largest..=largest).to_string())
        )
    });
    // The GPU takes these in several pieces.
    check_at_random(backend, 12, |random| {
        let size = random.choice([(70, 2), (2, 70), (34, 34)]).unwrap();
        let largest = random.choice([40, 65535]).unwrap();
        format!("weights=\"{}\"", table(size, ",", || random.i32(-largest..=largest).to_string()))
    });
}

fn worked_weights(backend: Backend) {
    let input = Frame::new("GRAY8", (5, 1), vec![250, 0, 100, 3, 255]);
    let made = |operation| {
        convert(
            backend,
            &input,
            &format!("cudamorph operation={operation} weights=\"-20,10,0\""),
            "GRAY8",
        )
        .bytes
    };
    assert_eq!(made("dilate"), [255, 230, 110, 255, 255]);
    assert_eq!(made("erode"), [0, 0, 3, 0, 23]);
}

fn adaptive_elements_follow_their_definition(backend: Backend) {
    check_at_random(backend, 30, |random| {
        let more =
            ["", "", "angle=90", "adaptive-window=31", "weights=\"-9,0,30,0,5\"", "mask=1011"];
        format!(
            "adaptive=direction kernel-size={} {}",
            if random.u8(..4) == 0 { random.u8(32..80) } else { random.u8(1..16) },
            random.choice(more).unwrap()
        )
    });
    check_at_random(backend, 30, |random| {
        format!(
            "adaptive=size shape={} kernel-width={} adaptive-window={} adaptive-deviation={} {}",
            random.choice(["rect", "ellipse", "line"]).unwrap(),
            random.u8(1..12),
            random.choice([0, 0, 4, 31]).unwrap(),
            random.choice([32, 60, 9000]).unwrap(),
            random.choice(["kernel-height=8", "angle=30", "anchor-x=0"]).unwrap(),
        )
    });
    // Several of the GPU's strips, across and down.
    for (format, adaptive) in [("GRAY8", "direction"), ("RGB", "size adaptive-deviation=90")] {
        let chain = format!("cudamorph kernel-size=5 adaptive={adaptive}");
        check(backend, &Frame::noise(format, (531, 70)), &chain, format);
    }
    // The greatest moments.
    let mut stripes = Frame::filled("GRAY16_LE", (64, 40), 0);
    stripes.bytes.chunks_mut(4).step_by(2).for_each(|pair| pair.fill(255));
    for adaptive in ["direction angle=90", "size adaptive-deviation=65535"] {
        check(
            backend,
            &stripes,
            &format!("cudamorph kernel-size=31 adaptive={adaptive}"),
            "GRAY16_LE",
        );
    }
}

/// The number of 8-connected groups of white pixels.
fn components(frame: &Frame) -> usize {
    let (width, mut left) = (frame.width as usize, frame.bytes.clone());
    let mut count = 0;
    while let Some(seed) = left.iter().position(|&level| level > 127) {
        count += 1;
        let mut reached = vec![seed];
        while let Some(at) = reached.pop() {
            if std::mem::take(&mut left[at]) > 127 {
                reached.extend(
                    [at - width, at, at + width].into_iter().flat_map(|at| at - 1..=at + 1),
                );
            }
        }
    }
    count
}

/// Two half circles, three pixels thick and six apart. The outer one has three gaps of eight.
fn adaptive_direction_bridges_a_scratch_and_spares_its_neighbour(backend: Backend) {
    let mut input = Frame::filled("GRAY8", (200, 120), 0);
    for (index, level) in input.bytes.iter_mut().enumerate() {
        let (x, y) = ((index % 200) as f64 - 100.0, 100.0 - (index / 200) as f64);
        let (radius, angle) = (x.hypot(y), y.atan2(x).to_degrees());
        let is_in_gap = [20.0, 90.0, 130.0]
            .iter()
            .any(|gap: &f64| (angle - gap).abs().to_radians() * 80.0 < 4.0);
        let is_on = |centre: f64| y >= 0.0 && (radius - centre).abs() < 1.5;
        *level = 255 * u8::from(is_on(71.0) || (is_on(80.0) && !is_in_gap));
    }
    let after = |settings: &str| {
        components(&convert(backend, &input, &format!("cudamorph {settings}"), "GRAY8"))
    };
    assert_eq!(components(&input), 5);
    for operation in ["dilate", "close"] {
        assert_eq!(
            after(&format!("operation={operation} adaptive=direction kernel-size=13")),
            2,
            "{operation}"
        );
    }
    assert_eq!(after("operation=dilate shape=ellipse kernel-size=13"), 1, "a disc merges them");
}

fn adaptive_size_cleans_flat_ground_and_keeps_detail(backend: Backend) {
    // A faint speck on the left, and strong stripes on the right.
    let level = |index: usize| if index % 40 < 24 { 100 } else { 250 * (index % 2) as u8 };
    let clean = Frame::new("GRAY8", (40, 11), (0..440).map(level).collect());
    let mut input = clean.clone();
    input.bytes[5 * 40 + 8] = 110;
    let chain = "cudamorph operation=open kernel-size=5 adaptive=size adaptive-deviation=20";
    convert(backend, &input, chain, "GRAY8").assert_equals(&clean, chain);
}

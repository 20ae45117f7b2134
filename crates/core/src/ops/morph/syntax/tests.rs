use super::*;
use crate::image::{Format, Picture};
use crate::ops::morph::Morph;

fn parsed(text: &str) -> Result<Vec<Step>> {
    steps(text, &Filter::DEFAULT)
}

#[test]
fn case_and_spacing_do_not_matter() {
    let open = Filter {
        operation: Operation::Open,
        shape: ElementShape::Ellipse,
        size: Size::new(5, 7),
        angle: -22.5,
        ..Filter::DEFAULT
    };
    let wanted = [Step::Filter(open), Step::Threshold(Threshold::Otsu)];
    for text in [
        "open ellipse 5x7 angle=-22.5; threshold otsu",
        "\u{feff} OPEN\tEllipse 5 X 7 Angle = -22.5 ;\r\n Threshold OTSU ; ",
        "open 5×7ellipse angle-22.5;;threshold=otsu",
    ] {
        assert_eq!(parsed(text).unwrap(), wanted, "{text:?}");
    }
    use MaskCell::{Hit, Miss, Unused};
    let wanted = Table { size: Size::new(3, 2), cells: vec![Unused, Hit, Miss, Hit, Hit, Unused] };
    assert_eq!(mask(" 0 1 - /\n110 ").unwrap(), wanted);
    let wanted = Table { size: Size::new(2, 2), cells: vec![-3, 0, 65535, 7] };
    assert_eq!(weights("-3 ,0/ 65535, +7").unwrap(), wanted);
}

#[test]
fn errors_give_the_position_and_the_reason() {
    let (long_row, many_rows) = ("1".repeat(256), ["1"; 256].join("/"));
    for (error, position, reason) in [
        (parsed("opn rect").unwrap_err(), 1, "blackhat, hitmiss), but found \"opn\""),
        (parsed("é; open").unwrap_err(), 1, "found \"é\""),
        (parsed("open 3×3; close elipse").unwrap_err(), 17, "found \"elipse\""),
        (parsed("open rect 0x3").unwrap_err(), 11, "a width from 1 to 255"),
        (parsed("open rect 3x256").unwrap_err(), 13, "a height from 1 to 255"),
        (parsed("open rect 3x").unwrap_err(), 13, "but the text ends"),
        (parsed("open 3 5").unwrap_err(), 8, "already has its size"),
        (parsed("open close").unwrap_err(), 6, "or ;, but found \"close\""),
        (parsed("threshold").unwrap_err(), 10, "otsu or a level from 0 to 65535"),
        (parsed("threshold 1.5").unwrap_err(), 11, "found \"1.5\""),
        (parsed("threshold 9 open").unwrap_err(), 13, "expected ; after the step"),
        (parsed("open; erode 3 anchor-y=3").unwrap_err(), 7, "outside the 3x3 element"),
        (parsed("erode 3 mask=1").unwrap_err(), 1, "have their own"),
        (parsed("erode mask=11/1-").unwrap_err(), 1, "- in row 2, column 2"),
        (parsed(";").unwrap_err(), 2, "but the text ends"),
        (parsed(&"open;".repeat(65)).unwrap_err(), 321, "at most 64 steps"),
        (mask("010/121/010").unwrap_err(), 6, "0, 1 or -, but found \"21/010\""),
        (mask("0,1,0").unwrap_err(), 2, "0, 1 or -"),
        (mask("010x").unwrap_err(), 4, "found \"x\""),
        (mask("010/11/010").unwrap_err(), 5, "row 2 has 2 cell(s), but row 1 has 3"),
        (mask("010/").unwrap_err(), 5, "but the text ends"),
        (mask(&long_row).unwrap_err(), 256, "at most 255 cells"),
        (mask(&many_rows).unwrap_err(), 511, "at most 255 rows"),
        (weights("1,,2").unwrap_err(), 3, "a whole weight from -65535 to 65535"),
        (weights("1,65536").unwrap_err(), 3, "found \"65536\""),
        (weights("1 2").unwrap_err(), 3, "expected , or /"),
    ] {
        let place = format!(", at character {position}: ");
        assert!(error.0.contains(&place) && error.0.contains(reason), "{place}{reason} in {error}");
    }
    assert_eq!(parsed(&"open;".repeat(64)).unwrap().len(), 64);
}

/// Damages `text` by a few random edits.
fn mutated(text: &str, random: &mut fastrand::Rng) -> String {
    const PIECES: [&str; 20] = [
        ";",
        "/",
        ",",
        "-",
        "=",
        "x",
        "0",
        "1",
        "255",
        "99999999999999999999",
        ".",
        " ",
        "\0",
        "\n",
        "é",
        "🙂",
        " line ",
        " mask ",
        " adaptive size ",
        " angle 1",
    ];
    let mut characters: Vec<char> = text.chars().collect();
    for _ in 0..random.usize(1..4) {
        let start = random.usize(..=characters.len());
        let end = characters.len().min(start + random.usize(..4));
        let piece = match random.u8(..4) {
            0 => String::new(),
            1 => random.char(..).into(),
            _ => random.choice(PIECES).unwrap().into(),
        };
        characters.splice(start..end, piece.chars());
    }
    characters.into_iter().collect()
}

/// Each text is refused at a position within it, or else gives steps that can be planned.
#[test]
fn fuzzed_text_is_refused_or_planned() {
    let picture = Picture { format: Format::Gray8, size: Size::new(9, 7) };
    let mut random = fastrand::Rng::with_seed(5);
    let mut outcomes = [[0; 2]; 3];
    for round in 0..60_000 {
        let seeds = [
            "open ellipse 5x3 angle=30 anchor-x=1; threshold otsu; hitmiss mask=0-/11; threshold 9",
            "010/1-1/010",
            "0,-5,0/5,90,5",
        ];
        let text = mutated(seeds[round % 3], &mut random);
        let hit_miss = Filter { operation: Operation::HitMiss, ..Filter::DEFAULT };
        let outcome = match round % 3 {
            0 => parsed(&text),
            1 => {
                mask(&text).map(|mask| vec![Step::Filter(Filter { mask: Some(mask), ..hit_miss })])
            }
            _ => weights(&text).map(|table| {
                vec![Step::Filter(Filter { weights: Some(table), ..Filter::DEFAULT })]
            }),
        };
        outcomes[round % 3][usize::from(outcome.is_ok())] += 1;
        match outcome {
            Ok(steps) => {
                let is_empty_mask = round % 3 == 1 && !text.contains(['1', '-']);
                let plan = Morph::plan(&steps, picture, picture.format);
                assert_eq!(plan.is_err(), is_empty_mask, "{text:?}");
            }
            Err(PlanError(error)) => {
                let (_, rest) = error.split_once(", at character ").expect(&error);
                let position: usize = rest.split_once(':').unwrap().0.parse().unwrap();
                assert!((1..=text.chars().count() + 1).contains(&position), "{text:?}: {error}");
                assert!(error.len() < 600 && !error.contains(char::is_control), "{error:?}");
            }
        }
    }
    assert!(outcomes.as_flattened().iter().all(|&count| count > 100), "{outcomes:?}");
}

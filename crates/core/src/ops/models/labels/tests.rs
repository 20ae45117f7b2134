use super::Classes::*;
use super::*;

const STREET: [&str; 3] = ["person", "traffic light", "自転車"];

fn read(text: &str, classes: Classes) -> Result<Vec<String>, String> {
    Labels::from_text(text, "txt")?.matched_to(classes)
}

#[test]
fn every_form_gives_the_same_names() {
    for text in [
        "person\ntraffic light\n自転車",
        "# Our street\n\nperson  # on foot\ntraffic light\n\n// Japanese\n\"自転車\"\n\n",
        "0 person\n1  traffic light\n\n2\t自転車",
        "2: '自転車'\n0: person\n1 : traffic light",
        "id,name\n0,person\n1,traffic light\n2,自転車",
        "person, traffic light, 自転車",
        "person;traffic light;自転車;",
        "- person\n- traffic light\n- 自転車",
        "path: x # y\nnc: 3\nnames:\n  0: person\n  1: traffic light\n  2: 自転車\ndownload: |\n  a: [",
        "nc: 3\nNames: ['person', traffic light,\n  \"自転車\"]\nroboflow:\n  version: 2",
        "[\n\t\"person\",\n\t\"traffic light\",\n\t\"\\u81ea転車\"\n]",
        "{0: 'person', 1: 'traffic light', 2: '自転車'}",
        r#"{"person": 0, "自転車": 2, "traffic light": 1}"#,
        r#"{"depths": [1], "id2label": {"0":"person","1":"traffic light","2":"自転車"}, "x": null}"#,
    ] {
        for ending in ["\n", "\r\n", "\r"] {
            let text = text.replace('\n', ending);
            for classes in [Exactly(3), AtLeast(2), WithSpare(4), AndNoObject(3)] {
                assert_eq!(read(&text, classes), Ok(STREET.map(String::from).into()), "{text:?}");
            }
        }
    }
}

#[test]
fn the_count_of_classes_picks_the_reading() {
    let cases: [(_, _, &[&str]); 11] = [
        ("a\n\nb", Exactly(2), &["a", "b"]),
        ("a\n\nb", Exactly(3), &["a", "", "b"]),
        ("a\n#\nb", Exactly(3), &["a", "#", "b"]),
        ("1. a\n2. b", Exactly(2), &["a", "b"]),
        ("1 a\n2 b", Exactly(3), &["", "a", "b"]),
        ("0 a\n2 b", Exactly(80), &["a", "", "b"]),
        ("20 km/h\n30 km/h", AtLeast(1), &["20 km/h", "30 km/h"]),
        ("1 euro\n2 euro", Exactly(2), &["1 euro", "2 euro"]),
        ("1 cent\n1 euro\n2 euro", Exactly(3), &["1 cent", "1 euro", "2 euro"]),
        ("tench, Tinca tinca", Exactly(1), &["tench, Tinca tinca"]),
        ("names: [no, 007, 1.0, '#1']", Exactly(4), &["no", "007", "1.0", "#1"]),
    ];
    for (text, classes, wanted) in cases {
        assert_eq!(read(text, classes).expect(text), wanted, "{text:?}");
    }
}

#[test]
fn cocos_names_go_to_its_numbers() {
    let mut names: Vec<_> = (0..80).map(|class| format!("c{class}")).collect();
    (names[0], names[79]) = ("person".into(), "toothbrush".into());
    let by_id = read(&names.join("\n"), WithSpare(91)).unwrap();
    // The 12th name is "stop sign", the 17th "dog" and the 63rd "tv".
    let wanted = ["", "person", "", "c11", "c16", "c62", "toothbrush"];
    assert_eq!([0, 1, 12, 13, 18, 72, 90].map(|id| &by_id[id]), wanted);
    names[0] = "cat".into();
    assert!(read(&names.join("\n"), WithSpare(91)).is_err());
}

#[test]
fn what_cannot_be_matched_says_why() {
    for (text, classes, cause) in [
        ("background\na\nb", Exactly(2), "have 3 name(s), but the model has 2 classes"),
        ("0 a\n1 b", Exactly(3), "numbered up to 1, but the model has 3"),
        ("0 a\n1 b\n5 c", Exactly(4), "numbered up to 5"),
        ("a\nb", AtLeast(3), "reports class 2"),
        ("a\n\nb", AtLeast(1), "line 2 of the labels is blank"),
        ("0 a\n0 b", Exactly(2), "both have the number 0"),
        ("0 a\n70000 b", Exactly(2), "the last is 65535"),
        ("# nothing\n", Exactly(1), "1 to 65536 names"),
        ("[]", Exactly(1), "1 to 65536 names"),
        ("{\"train\": \"x\"}", Exactly(1), "no `names`"),
        ("names: [a, b", Exactly(2), "line 1"),
        ("[\"a\\u0000\"]", Exactly(1), "null character"),
    ] {
        assert!(
            read(text, classes).is_err_and(|it| it.contains(cause)),
            "{:?}",
            read(text, classes)
        );
    }
}

#[test]
fn files_are_read_in_each_unicode_encoding() {
    let (file, text) = (tempfile::NamedTempFile::new().unwrap(), STREET.join("\r\n"));
    let saved = |bytes: &[u8]| {
        std::fs::write(&file, bytes).unwrap();
        Labels::from_file(file.path())?.matched_to(Exactly(3))
    };
    let marked = format!("\u{feff}{text}");
    let wide = |unit: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(unit).collect::<Vec<_>>();
    for bytes in
        [text.into(), wide(u16::to_le_bytes), wide(u16::to_be_bytes), marked.clone().into()]
    {
        assert_eq!(saved(&bytes).unwrap(), STREET);
    }
    for (bytes, cause) in [(&b"a\nv\xe9lo"[..], "line 2 is not Unicode"), (b"a\0b\0", "line 1")] {
        assert!(saved(bytes).unwrap_err().contains(cause));
    }
}

#[test]
fn comments_and_blank_lines_never_shift_a_name() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let names: Vec<_> = (0..random.usize(2..6)).map(|class| format!("name {class}")).collect();
        let mark = random.choice([None, Some(" "), Some(": "), Some("\t")]).unwrap();
        let mut text = String::new();
        for (class, name) in names.iter().enumerate() {
            (0..random.usize(..3))
                .for_each(|_| text += random.choice(["\n", " \n", "# 1 x\n"]).unwrap());
            text += &format!("{}{name}\n", mark.map_or(String::new(), |it| format!("{class}{it}")));
        }
        assert_eq!(read(&text, Exactly(names.len())).as_ref(), Ok(&names), "{text:?}");
        assert!(read(&text, AtLeast(1)).ok().is_none_or(|made| made == names), "{text:?}");
    }
}

#[test]
fn no_edit_of_a_file_does_harm() {
    let mut random = fastrand::Rng::with_seed(2);
    let seeds = [
        "a: &x [1]\nnames:\n  0: é\n  1: *x",
        "{\"0\": \"é\", \"1\": null}",
        "# é\n0: a # b\n\n1 'é'",
    ];
    let letters = Vec::from_iter(seeds.concat().chars());
    for _ in 0..10_000 {
        let mut text = Vec::from_iter(random.choice(seeds).unwrap().chars());
        for _ in 0..random.usize(1..5) {
            let at = random.usize(..text.len());
            text[at] = *random.choice(&letters).unwrap();
        }
        let names = read(&String::from_iter(text), Exactly(2)).unwrap_or_default();
        assert!(names.len() <= 2 && !names.concat().contains('\0'));
    }
}

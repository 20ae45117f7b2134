//! `cudarules` in pipelines. The core crate tests which paths give which events.

use std::sync::mpsc::{Receiver, channel};

use gst::prelude::*;
use serde_json::{Value, json};

use crate::replay::{around, line, replay, sample_of};
use crate::support::cameras::{Rig, SINK};
use crate::support::models::{add_region, lines_of};
use crate::support::*;
use crate::track::{detector, frames_of};

trials! {
    Nothing => [
        a_walk_gives_lines_messages_and_counts,
        a_replay_gets_new_events_and_a_second_element_adds_its_own,
        ignored_regions_are_removed,
        rules_change_while_playing,
        bad_rules_are_an_error,
        a_silent_camera_and_a_stop_give_exits,
        a_camera_that_ends_gives_its_branch_the_exit,
        what_would_count_nothing_is_a_warning,
    ],
}

const GATE: &str = "[[line]]\nname = 'ga\"te'\npoints = [[0.5, 0], [0.5, 1]]\n";
const YARD: &str = "[[zone]]\nname = 'yard'\npoints = [[0.6, 0], [1, 0], [1, 1], [0.6, 1]]\n";

fn with_rules(middle: &str, rules: &str) -> (Pipeline, gst::Element) {
    let pipeline = around(&format!("{middle} cudarules name=rules"));
    let element = pipeline.named::<gst::Element>("rules");
    element.set_property("rules", rules);
    (pipeline, element)
}

/// The foot is at 300 + 30 * frame: past the gate's band in frame 8, and the yard's in frame 11.
fn walk(frames: std::ops::Range<u64>) -> impl Iterator<Item = Value> {
    frames.map(|frame| line(2, frame, &[(300.0 + 30.0 * frame as f64, 500.0)]))
}

/// Each event's line and type.
fn events_in(lines: &[Value]) -> Vec<(usize, &str)> {
    let events = lines.iter().map(|line| line["events"].as_array().into_iter().flatten());
    let events = events.enumerate().flat_map(|(at, all)| all.map(move |it| (at, &it["type"])));
    events.map(|(at, kind)| (at, kind.as_str().unwrap())).collect()
}

fn messages_of(pipeline: &Pipeline) -> Receiver<gst::Structure> {
    let (sender, messages) = channel();
    pipeline.bus().unwrap().set_sync_handler(move |_, message| {
        let fields = message.structure().filter(|fields| fields.name() == "cudarules");
        fields.inspect(|&fields| _ = sender.send(fields.to_owned()));
        gst::BusSyncReply::Pass
    });
    messages
}

fn counts(element: &gst::Element, list: &str) -> Vec<gst::Structure> {
    let list: gst::Array = element.property::<gst::Structure>("counts").get(list).unwrap();
    list.iter().map(|item| item.get().unwrap()).collect()
}

fn a_walk_gives_lines_messages_and_counts(_: Backend) {
    let (pipeline, element) = with_rules("cudatrack !", &format!("{GATE}{YARD}dwell = 200"));
    let messages = messages_of(&pipeline);
    let lines = replay(&pipeline, walk(0..15));
    assert_eq!(events_in(&lines), [(8, "cross"), (11, "enter"), (13, "dwell"), (15, "exit")]);
    let cross = json!({"type": "cross", "rule": "ga\"te", "track": 1, "label": "person", "direction": "left"});
    assert_eq!(lines[8]["events"], json!([cross]));
    assert_eq!(
        [10, 11].map(|at| lines[at]["regions"][0]["zones"].clone()),
        [json!(null), json!(["yard"])]
    );
    let exit = json!({"type": "exit", "rule": "yard", "track": 1, "label": "person"});
    let mut alone = line(2, 14, &[]);
    (alone["skipped"], alone["events"]) = (json!(true), json!([exit]));
    assert_eq!(lines[15], alone);

    let messages = Vec::from_iter(messages.try_iter());
    assert_eq!(
        Vec::from_iter(messages.iter().map(|it| it.get::<&str>("type").unwrap())),
        ["cross", "enter", "dwell", "exit"]
    );
    let wanted = r#"cudarules,rule="ga\"te",track=(guint64)1,label=person,direction=left,source=2,pts=(guint64)800000000"#;
    let wanted: gst::Structure = wanted.parse().unwrap();
    assert!(messages[0].is_subset(&wanted), "{}", messages[0]);
    let wanted = r#"line,name="ga\"te",left=(guint64)1,right=(guint64)0,source=2"#;
    assert_eq!(counts(&element, "lines"), [wanted.parse::<gst::Structure>().unwrap()]);
}

fn a_replay_gets_new_events_and_a_second_element_adds_its_own(_: Backend) {
    let both = replay(&with_rules("cudatrack !", &[GATE, YARD].concat()).0, walk(0..15));
    let again = replay(&with_rules("", GATE).0, both.clone());
    assert_eq!(
        (events_in(&again), &again[14]["regions"][0]["zones"]),
        (vec![(8, "cross")], &Value::Null)
    );

    let lines = replay(&with_rules("cudatrack ! cudarules !", YARD).0, walk(0..15));
    assert_eq!(events_in(&lines), [(0, "enter"), (11, "enter"), (15, "exit"), (16, "exit")]);
    assert_eq!(lines[14]["regions"][0]["zones"], json!(["frame", "yard"]));
}

fn ignored_regions_are_removed(backend: Backend) {
    let rules = "ignore = [{ points = [[0, 0], [0.5, 0], [0.5, 1], [0, 1]] }]";
    let (pipeline, element) = with_rules("", rules);
    let lines = replay(&pipeline, [line(0, 0, &[(100.0, 500.0), (900.0, 500.0), (499.0, 500.0)])]);
    assert_eq!(lines, [line(0, 0, &[(900.0, 500.0)])]);
    assert_eq!(element.property::<gst::Structure>("stats").get("ignored"), Ok(2_u64));

    let frame = Frame::filled("GRAY8", (100, 100), 0);
    let mut buffer = frame.buffer();
    [("a", 10), ("b", 80), ("c", 20)]
        .into_iter()
        .for_each(|(label, x)| add_region(&mut buffer, label, (x, 0, 9, 9), "confidence=0.5"));
    let chain = format!(
        "cudarules rules=\"{rules}\" ! videoconvert ! video/x-raw,format=RGB ! cudaregions2json"
    );
    let regions =
        &lines_of(&convert_sample(backend, &frame.sample_of(buffer), &chain))[0]["regions"];
    assert_eq!(
        regions,
        &json!([{"label": "b", "x": 80.0, "y": 0.0, "width": 9.0, "height": 9.0, "confidence": 0.5}])
    );
}

fn rules_change_while_playing(_: Backend) {
    let (folder, (pipeline, element)) =
        (tempfile::tempdir().unwrap(), with_rules("cudatrack !", GATE));
    let path = folder.path().join("rules.toml");
    let play = |frames| {
        let lines =
            walk(frames).map(|line| lines_of(&pipeline.exchange(&sample_of(format!("{line}\n")))));
        Vec::from_iter(events_in(&Vec::from_iter(lines.flatten())).iter().map(|it| it.1.to_owned()))
    };
    pipeline.play().unwrap();
    assert_eq!(play(0..12), ["cross"]);
    // As Notepad saves it.
    std::fs::write(&path, format!("\u{feff}{YARD}{GATE}").replace('\n', "\r\n")).unwrap();
    element.set_property("file", &path);
    assert_eq!(play(12..14), ["enter"]);
    element.set_property("rules", GATE.replace("0.5", "500"));
    assert!(
        matches!(&pipeline.warnings()[..], [it] if it.contains("old rules") && it.contains("line 3"))
    );
    assert_eq!((play(14..16), counts(&element, "zones")[0].get("occupancy")), (vec![], Ok(1_u64)));
    std::fs::write(&path, GATE).unwrap();
    element.set_property("file", &path);
    assert_eq!(
        (play(16..18), counts(&element, "lines")[0].get("left")),
        (vec!["exit".into()], Ok(1_u64))
    );
}

fn bad_rules_are_an_error(_: Backend) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("pixels"), GATE.replace("0.5", "320")).unwrap();
    for (name, cause) in
        [("pixels", "pixels\": line 3"), ("none", "No such file"), ("", "not a file")]
    {
        let (pipeline, element) = with_rules("", "");
        element.set_property("file", folder.path().join(name));
        pipeline.assert_refuses(&sample_of(""), cause);
    }
    with_rules("", "[[zone]]\nname = 'a'").0.assert_refuses(&sample_of(""), "rules, line 1");
}

fn a_silent_camera_and_a_stop_give_exits(_: Backend) {
    let person = [(500.0, 500.0)];
    // Camera 1 falls silent. Camera 0 has another clock, which also leaps.
    let lines = (0..100).flat_map(|frame| {
        let other = line(0, 9000 + frame + 50_000 * u64::from(frame > 5), &[]);
        [Some(other), (frame < 10).then(|| line(1, frame, &person))].into_iter().flatten()
    });
    let lines = replay(&with_rules("cudatrack !", "").0, lines);
    let [(1, "enter"), (exit, "exit")] = events_in(&lines)[..] else {
        panic!("{:?}", events_in(&lines))
    };
    assert!(lines[exit]["source"] == 1 && (69..75).contains(&exit), "{exit}");

    for by_gaps in [true, false] {
        let (pipeline, element) = with_rules("cudatrack !", "");
        let messages = messages_of(&pipeline);
        pipeline.play().unwrap();
        pipeline.exchange(&sample_of(format!("{}\n", line(0, 0, &person))));
        for second in (1..=6).filter(|_| by_gaps) {
            assert_eq!(counts(&element, "zones")[0].get("occupancy"), Ok(1_u64));
            let gap = gst::event::Gap::builder(gst::ClockTime::from_seconds(second)).build();
            element.static_pad("sink").unwrap().send_event(gap);
        }
        assert!(!by_gaps || events_in(&lines_of(&pipeline.pull())) == [(0, "exit")]);
        pipeline.set_state(gst::State::Null).unwrap();
        assert_eq!(
            Vec::from_iter(messages.try_iter().map(|it| it.get::<String>("type").unwrap())),
            ["enter", "exit"]
        );
    }
}

fn a_camera_that_ends_gives_its_branch_the_exit(backend: Backend) {
    let masks = "width=16 ! other/tensors,types=uint8,channels=1 ! cudablobs";
    let rest = format!(
        "{masks} ! cudatrack ! cudarules ! cudarestore name=r r.src_4 ! cudaregions2json ! {SINK}"
    );
    let rig = Rig::new(backend, &[0, 4], false, &rest);
    let white = Frame::filled("GRAY8", (16, 16), 255).sample();
    rig.cameras.iter().for_each(|camera| _ = camera.push(&white, 0).unwrap());
    rig.cameras[1].end();
    let lines = [rig.pull(), rig.pull()].map(|sample| lines_of(&sample).remove(0));
    assert_eq!(events_in(&lines), [(0, "enter"), (1, "exit")]);
    assert!(lines.iter().all(|line| line["source"] == 4));
}

fn what_would_count_nothing_is_a_warning(backend: Backend) {
    let (pipeline, _) = with_rules("", GATE);
    replay(&pipeline, (0..300).map(|frame| line(0, frame, &[(500.0, 500.0)])));
    assert!(matches!(&pipeline.warnings()[..], [it] if it.contains("put cudatrack ahead")));
    let (pipeline, _) =
        with_rules("cudatrack !", &format!("{GATE}source = 2\n{YARD}camera = 'Yard'"));
    replay(&pipeline, walk(0..3));
    assert_eq!(
        pipeline.warnings(),
        [r#"The rule "yard" is for the camera "Yard", which has sent no frame"#]
    );

    let model = detector();
    let line = |class| {
        format!("cudarules rules=\"line=[{{name='a',points=[[0,0],[1,1]],classes=['{class}']}}]\"")
    };
    for (rest, warnings) in [
        (format!("cudatrack classes=<Car,7> ! {}", line("BUS")), 0),
        (format!("cudatrack classes=<cars> ! cudarestore ! {}", line("cars")), 2),
    ] {
        let pipeline = Pipeline::around(
            backend,
            &format!("cudaletterbox ! {} ! cudaboxes ! {rest}", model.element()),
        );
        pipeline.run(&frames_of([230; 3])).unwrap();
        let found = pipeline.warnings();
        assert!(
            found.len() == warnings && found.iter().all(|it| it.contains("\"cars\", but none")),
            "{found:?}"
        );
    }
}

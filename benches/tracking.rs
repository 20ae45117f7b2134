//! What `cudatrack` and `cudarules` cost the host, with all their work on metas.

use std::time::Instant;

use gst::meta::CustomMeta;
use gst::prelude::*;
use serde_json::json;

const ROUNDS: usize = 9;
const ORIGIN: &str = "CudaVisionOriginMeta";
pub const RULES: &str =
    "cudarules rules=\"line = [{ name = 'gate', points = [[0.5, 0], [0.5, 1]] }]
    zone = [{ name = 'yard', points = [[0, 0.5], [0.5, 0.5], [0.5, 1], [0, 1]] }]\"";

fn play(description: &str) -> gst::Pipeline {
    let pipeline: gst::Pipeline = gst::parse::launch(description).unwrap().downcast().unwrap();
    pipeline.set_state(gst::State::Playing).unwrap();
    pipeline
}

/// What `chain` makes of JSON Lines.
fn frames_of(text: &str, chain: &str) -> Vec<gst::Sample> {
    let pipeline = play(&format!("appsrc name=text ! {chain} ! appsink name=frames sync=false"));
    let source: gst_app::AppSrc = pipeline.by_name("text").and_downcast().unwrap();
    let sink: gst_app::AppSink = pipeline.by_name("frames").and_downcast().unwrap();
    source.push_buffer(gst::Buffer::from_slice(text.to_owned())).unwrap();
    source.end_of_stream().unwrap();
    let frames = Vec::from_iter(std::iter::from_fn(|| sink.pull_sample().ok()));
    pipeline.set_state(gst::State::Null).unwrap();
    assert_eq!(frames.len(), text.lines().count());
    frames
}

/// The sink pad of the element `it`, ready for buffers like `first`.
fn started(pipeline: &gst::Pipeline, first: &gst::Sample) -> gst::Pad {
    let input = pipeline.by_name("it").unwrap().static_pad("sink").unwrap();
    input.send_event(gst::event::StreamStart::new("frames"));
    input.send_event(gst::event::Caps::new(&first.caps_owned().unwrap()));
    input.send_event(gst::event::Segment::new(first.segment().unwrap()));
    input
}

/// The best round's microseconds for a frame, from the element's sink pad to its source pad.
fn microseconds(element: &str, frames: &[gst::Sample]) -> f64 {
    let round = |_| {
        let pipeline =
            play(&format!("{element} name=it ! fakesink async=false enable-last-sample=false"));
        let (input, output) = (
            started(&pipeline, &frames[0]),
            pipeline.by_name("it").unwrap().static_pad("src").unwrap(),
        );
        let (sender, exits) = std::sync::mpsc::channel();
        output.add_probe(gst::PadProbeType::BUFFER, move |_, _| {
            sender.send(Instant::now()).unwrap();
            gst::PadProbeReturn::Ok
        });
        let time = |frame: &gst::Sample| {
            let (buffer, start) = (frame.buffer().unwrap().copy(), Instant::now());
            input.chain(buffer).unwrap();
            (exits.recv().unwrap() - start).as_secs_f64()
        };
        let seconds: f64 = frames.iter().map(time).sum();
        pipeline.set_state(gst::State::Null).unwrap();
        seconds * 1e6 / frames.len() as f64
    };
    (0..ROUNDS).map(round).fold(f64::INFINITY, f64::min)
}

/// Ten seconds of people who walk about in a 4K picture, of whom one in twenty is missed.
fn crowd(people: usize) -> String {
    let mut random = fastrand::Rng::with_seed(1);
    let walks = Vec::from_iter((0..people).map(|_| [(); 4].map(|()| random.f64())));
    let line = |frame: u64| {
        let person = |&[x, y, across, down]: &[f64; 4]| {
            let mut at = |start: f64, speed: f64| {
                300.0 + start + (speed - 0.5) * 2.0 * frame as f64 + random.f64()
            };
            let (x, y) = (at(3200.0 * x, across), at(1500.0 * y, down));
            let region = json!({"label": "person", "x": x, "y": y, "width": 24, "height": 60, "confidence": 0.8});
            (random.u8(..20) > 0).then_some(region)
        };
        let regions = Vec::from_iter(walks.iter().filter_map(person));
        format!(
            "{}\n",
            json!({"pts": frame * 40_000_000, "width": 3840, "height": 2160, "regions": regions})
        )
    };
    (0..250).map(line).collect()
}

/// Three seconds of a thousand gated cameras at 10 frames/s, in batches. A fifth of them are busy, and
/// each has the same `objects` throughout.
fn site(objects: usize) -> Vec<gst::Sample> {
    const CAMERAS: usize = 1000;
    let line = |index: usize| {
        let (camera, frame) = (index % CAMERAS, index / CAMERAS);
        let region = |it: usize| {
            let (x, y) = (it % 6 * 100 + frame * usize::from(camera % 5 == 0), it / 6 * 70);
            json!({"label": "car", "x": x, "y": y, "width": 60, "height": 40, "confidence": 0.8})
        };
        let mut line =
            json!({"source": camera, "pts": frame * 100_000_000, "width": 640, "height": 360});
        match camera % 5 == 0 || frame < 3 || (frame + camera) % 20 == 0 {
            true => line["regions"] = (0..objects).map(region).collect(),
            false => (line["skipped"], line["regions"]) = (true.into(), json!([])),
        }
        format!("{line}\n")
    };
    let batch = |frames: &[gst::Sample]| {
        let slot = |frame: &gst::Sample| {
            let meta = CustomMeta::from_buffer(frame.buffer().unwrap(), ORIGIN).unwrap();
            meta.structure().get::<gst::ArrayRef>("slots").unwrap()[0].clone()
        };
        let (slots, mut batch) = (frames.iter().map(slot), frames[0].copy());
        let mut buffer = frames[0].buffer().unwrap().copy();
        let mut meta = CustomMeta::from_mut_buffer(buffer.make_mut(), ORIGIN).unwrap();
        meta.mut_structure().set("slots", gst::Array::from_values(slots));
        batch.make_mut().set_buffer(Some(&buffer));
        batch
    };
    let text = String::from_iter((0..30 * CAMERAS).map(line));
    frames_of(&text, "cudajson2regions").chunks(125).map(batch).collect()
}

/// The share of one thread that a site's tracks and events take, with the freeing of their metas.
pub fn site_table() {
    println!("| 1,000 gated cameras at 10 frames/s | Share of one thread |\n| --- | --: |");
    for objects in [3, 30] {
        let batches = site(objects);
        let round = |_| {
            let pipeline = play(&format!(
                "cudatrack name=it ! {RULES} ! fakesink async=false enable-last-sample=false"
            ));
            let input = started(&pipeline, &batches[0]);
            let buffers = Vec::from_iter(batches.iter().map(|it| it.buffer().unwrap().copy()));
            let start = Instant::now();
            buffers.into_iter().for_each(|buffer| _ = input.chain(buffer).unwrap());
            let share = start.elapsed().as_secs_f64() / 3.0;
            pipeline.set_state(gst::State::Null).unwrap();
            share
        };
        println!(
            "| {objects} objects each | {:.2} |",
            (0..3).map(round).fold(f64::INFINITY, f64::min)
        );
    }
}

/// Has a row for each file of JSON Lines, or with none for two crowds.
pub fn table(files: &[&str]) {
    println!("| Regions | `cudatrack`, µs a frame | `cudarules` |\n| --- | --: | --: |");
    let crowds = [100, 1000].into_iter().filter(|_| files.is_empty());
    let crowds = crowds.map(|people| (format!("a crowd of {people}"), crowd(people)));
    let files = files.iter().map(|&path| (path.to_owned(), std::fs::read_to_string(path).unwrap()));
    for (title, text) in crowds.chain(files) {
        let tracking = microseconds("cudatrack", &frames_of(&text, "cudajson2regions"));
        let rules = microseconds(RULES, &frames_of(&text, "cudajson2regions ! cudatrack"));
        println!("| {title} | {tracking:.1} | {rules:.1} |");
    }
}

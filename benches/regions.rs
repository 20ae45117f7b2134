//! What regions cost the host, from `cudaboxes` to JSON. The floor is one copy of their structures.

use std::time::Instant;

use gst::prelude::*;

const REGIONS: usize = 100;
const FRAMES: usize = 100;
const ROUNDS: usize = 100;

/// A list of boxes, as a detector with its own suppression gives.
fn detections() -> gst::Buffer {
    let row = |index: usize| {
        let (x, y) = (6.1 * index as f32, 3.3 * index as f32);
        [x, y, x + 20.7, y + 30.9, 0.99 - index as f32 / 300.0, (index % 80) as f32]
    };
    let rows: Vec<_> = (0..REGIONS).map(row).collect();
    let mut buffer = gst::Buffer::from_slice(bytemuck::cast_slice(&rows).to_vec());
    let identity = gst::Array::new([1.0, 0.0, 0.0, 0.0, 1.0, 0.0]);
    let slot = gst::Structure::builder("slot")
        .field("source-width", 640)
        .field("source-height", 640)
        .field("content", gst::Array::new([0, 0, 640, 640]))
        .field("to-output", &identity)
        .field("to-source", &identity);
    let mut meta = gst::meta::CustomMeta::add(buffer.make_mut(), "CudaVisionOriginMeta").unwrap();
    meta.mut_structure().set("width", 640);
    meta.mut_structure().set("height", 640);
    meta.mut_structure().set("slots", gst::Array::new([slot.build()]));
    buffer
}

/// The best round's microseconds for one call.
fn microseconds(mut call: impl FnMut()) -> f64 {
    let round = |_| {
        let start = Instant::now();
        (0..FRAMES).for_each(|_| call());
        start.elapsed().as_secs_f64() * 1e6 / FRAMES as f64
    };
    (0..ROUNDS).map(round).fold(f64::INFINITY, f64::min)
}

/// A frame's microseconds, with the boxes over `confidence`.
fn through_pipeline(confidence: f64, wanted: usize) -> f64 {
    let description = format!(
        "cudaboxes name=boxes backend=cpu decoder=end2end confidence={confidence} \
         ! cudaregions2json ! fakesink name=sink async=false"
    );
    let pipeline: gst::Pipeline = gst::parse::launch(&description).unwrap().downcast().unwrap();
    pipeline.set_state(gst::State::Playing).unwrap();
    let input = pipeline.by_name("boxes").unwrap().static_pad("sink").unwrap();
    let caps =
        format!("other/tensors,format=static,types=float32,dimensions=6:{REGIONS}:1,framerate=0/1");
    input.send_event(gst::event::StreamStart::new("boxes"));
    input.send_event(gst::event::Caps::new(&caps.parse().unwrap()));
    input.send_event(gst::event::Segment::new(&gst::FormattedSegment::<gst::ClockTime>::new()));
    let buffer = detections();
    let time = microseconds(|| _ = input.chain(buffer.copy()).unwrap());

    let last = pipeline.by_name("sink").unwrap().property::<gst::Sample>("last-sample");
    let line: serde_json::Value =
        serde_json::from_slice(&last.buffer().unwrap().map_readable().unwrap()).unwrap();
    assert_eq!(line["regions"].as_array().unwrap().len(), wanted);
    pipeline.set_state(gst::State::Null).unwrap();
    time
}

pub fn table() {
    let region: gst::Structure =
        "detection,label=person,x=1.0,y=2.0,width=3.0,height=4.0,class=0,confidence=0.9"
            .parse()
            .unwrap();
    let regions = vec![region; REGIONS];
    let copy = microseconds(|| drop(std::hint::black_box(regions.clone())));
    let ours = through_pipeline(0.25, REGIONS) - through_pipeline(1.0, 0);
    println!("| {REGIONS} regions | µs | Ratio |\n| --- | --: | --: |");
    println!("| one copy of them | {copy:.0} | 1.00 |");
    println!("| `cudaboxes` to JSON | {ours:.0} | {:.2} |", ours / copy);
}

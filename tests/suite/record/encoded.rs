//! The pad `encoded` of `cudaurisrc`.

use gst::ClockTime;
use gst::prelude::*;
use gst_app::AppSink;

use super::rig::*;
use crate::support::servers::*;
use crate::support::*;

/// Both sinks preroll, and neither has a queue.
fn with_both_pads(source: &str) -> Pipeline {
    let sink = "appsink sync=false wait-on-eos=false max-buffers=100";
    Pipeline::new(
        Backend::Cpu,
        &format!("{source} source.src ! {sink} name=frames source.encoded ! {sink} name=sink"),
    )
}

fn running_time(sample: &gst::Sample) -> ClockTime {
    let segment = sample.segment().unwrap().downcast_ref::<ClockTime>().unwrap();
    segment.to_running_time(sample.buffer().unwrap().pts()).unwrap()
}

fn pull(pipeline: &Pipeline, sink: &str) -> gst::Sample {
    pipeline.named::<AppSink>(sink).try_pull_sample(TIMEOUT).unwrap()
}

fn stat(pipeline: &Pipeline, name: &str) -> u64 {
    pipeline.named::<gst::Element>("source").property::<gst::Structure>("stats").get(name).unwrap()
}

pub fn encoded_is_whole_and_on_the_timeline_of_the_frames(_: Backend) {
    let footage = Footage::new("a.mp4", 30, B_FRAMES);
    for (options, count) in [("", 30), ("loop=true", 90), ("live=true", 30)] {
        let pipeline = with_both_pads(&footage.source(&format!("max-rate=5 {options}")));
        pipeline.play().unwrap();
        let mut times = Vec::from_iter((0..count).map(|_| running_time(&pull(&pipeline, "sink"))));
        times.sort();
        assert_eq!(running_time(&pull(&pipeline, "frames")), times[0], "{options}");
        // On a busy machine a live file may drop frames, and have its clock set anew.
        if options != "live=true" {
            let decoded = [(); 4].map(|()| running_time(&pull(&pipeline, "frames")));
            assert_eq!(times, Vec::from_iter((0..count).map(|number| STEP * number)), "{options}");
            assert!(decoded.iter().all(|time| times.contains(time)), "{options}: {decoded:?}");
        }
    }
}

pub fn nothing_is_decoded_until_the_frames_are_wanted(_: Backend) {
    let footage = Footage::new("a.mp4", 20, H264);
    let sinks = "source.encoded ! appsink name=sink sync=false wait-on-eos=false \
                 appsink name=frames sync=false async=false wait-on-eos=false";
    let pipeline =
        Pipeline::new(Backend::Cpu, &format!("{} {sinks}", footage.source("live=true loop=true")));
    pipeline.play().unwrap();
    for _ in 0..25 {
        let time = running_time(&pipeline.pull());
        assert!(time <= pipeline.current_running_time().unwrap(), "it is not paced");
    }
    let source = pipeline.named::<gst::Bin>("source");
    assert_eq!(source.iterate_all_by_element_factory_name("decodebin").into_iter().count(), 0);
    assert_eq!(stat(&pipeline, "decoded"), 0);

    source.link_pads(Some("src"), &pipeline.named::<gst::Element>("frames"), None).unwrap();
    assert_eq!(Frame::from_sample(&pull(&pipeline, "frames")).size(), (160, 96));
    let encoded = source.static_pad("encoded").unwrap();
    source.release_request_pad(&encoded);
    let given = stat(&pipeline, "frames");
    eventually("frames without the pad", || stat(&pipeline, "frames") > given + 3);
    assert_eq!(pipeline.warnings(), [""; 0]);
}

pub fn a_seek_reaches_both_pads_once(_: Backend) {
    let footage = Footage::new("a.mp4", 50, H264);
    let pipeline = with_both_pads(&footage.source(""));
    pipeline.set_state(gst::State::Paused).unwrap();
    for key in [30, 0, 40, 10, 10, 20].repeat(3) {
        pipeline.state(TIMEOUT).0.unwrap();
        pipeline.seek_simple(gst::SeekFlags::FLUSH, STEP * key).unwrap();
        for sink in ["sink", "frames"] {
            let sample = pipeline.named::<AppSink>(sink).try_pull_preroll(TIMEOUT).unwrap();
            let segment = sample.segment().unwrap().downcast_ref::<ClockTime>().unwrap();
            let time = segment.to_stream_time(sample.buffer().unwrap().pts());
            assert_eq!(time, Some(STEP * key), "{sink}");
        }
    }
    assert_eq!(pipeline.play().and_then(|()| pipeline.drain()).unwrap().len(), 30);
}

pub fn another_codec_costs_one_warning_and_no_picture(_: Backend) {
    let footage = Footage::new("a.mp4", 10, "-c:v mpeg4");
    for options in ["", "live=true"] {
        let pipeline = with_both_pads(&footage.source(options));
        assert_eq!(pipeline.play().and_then(|()| pipeline.drain()).unwrap().len(), 0);
        assert_eq!(stat(&pipeline, "decoded"), 10);
        pull(&pipeline, "frames");
        assert!(matches!(&pipeline.warnings()[..], [one] if one.contains("is video/mpeg")));
    }
    let alone = Recorder::of(&footage, "loop=true", "");
    let failure = alone.play().and_then(|()| alone.finish()).unwrap_err();
    assert!(matches!(&failure.ours[..], [one] if one.contains("only H.264")), "{failure:?}");
}

pub fn sinks_on_encoded_hold_up_neither_the_start_nor_the_frames(_: Backend) {
    let port = free_port();
    let pipeline = with_both_pads(&format!(
        "cudaurisrc name=source retry-interval=20 uri=rtsp://127.0.0.1:{port}/live"
    ));
    pipeline.named::<AppSink>("sink").set_max_buffers(1);
    pipeline.play().unwrap();
    assert_eq!(pipeline.state(TIMEOUT).1, gst::State::Playing);

    let _camera = RtspCamera::start(port, 64, &[]);
    assert_same_times(&pipeline);
}

/// Each of the first decoded frames has a compressed one of the same running time.
fn assert_same_times(pipeline: &Pipeline) {
    let decoded = [(); 20].map(|()| running_time(&pull(pipeline, "frames")));
    let mut encoded = std::iter::repeat_with(|| running_time(&pull(pipeline, "sink")));
    for time in decoded {
        assert_eq!(encoded.find(|&it| it >= time), Some(time));
    }
}

/// A jitter buffer gives such frames after a stall of the network.
pub fn frames_that_share_an_rtp_timestamp_each_have_a_time(_: Backend) {
    let port = free_port();
    let _camera = RtspCamera::with(port, &["64", "h264-pairs"]);
    let pipeline =
        with_both_pads(&format!("cudaurisrc name=source uri=rtsp://127.0.0.1:{port}/live"));
    pipeline.play().unwrap();
    assert_same_times(&pipeline);
}

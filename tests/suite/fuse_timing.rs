//! Which frames `cudafuse` fuses, and what it does when sensors come and go.

use std::thread::sleep;
use std::time::Duration;

use gst::prelude::*;

use crate::conformance::in_each_memory;
use crate::support::cameras::{Rig, SINK};
use crate::support::*;

trials! {
    EachBackend => [
        files_go_by_their_timestamps,
        photos_with_no_times_go_in_pairs,
        a_seek_reaches_all_and_a_still_picture_stays,
        sizes_and_memories_may_change,
    ],
    EachBackendInPeace => [the_rest_go_on_when_a_live_sensor_is_lost, sinks_preroll_while_all_sensors_are_down],
}

fn grey(level: u8) -> gst::Sample {
    Frame::filled("GRAY8", (16, 8), level).sample()
}

fn level_of(sample: &gst::Sample) -> u8 {
    Frame::from_sample(sample).bytes[0]
}

/// Visible at 30 frames/s and thermal at 9.
fn files_go_by_their_timestamps(backend: Backend) {
    let pipeline = Pipeline::new(
        backend,
        &format!(
            "cudafuse name=f sink_0::weight=0 ! {SINK}  appsrc name=source format=time ! f.sink_1 \
             videotestsrc num-buffers=30 ! video/x-raw,format=GRAY8,width=16,height=8,framerate=30/1 ! f.sink_0"
        ),
    );
    let thermal = (0..12).map(|index| {
        let mut buffer = Frame::filled("GRAY8", (16, 8), index as u8).buffer();
        buffer.make_mut().set_pts(gst::ClockTime::SECOND * index / 9);
        gst::Sample::builder().buffer(&buffer).caps(&grey(0).caps_owned().unwrap()).build()
    });
    let outputs = pipeline.run(&thermal.collect::<Vec<_>>()).unwrap();
    let made: Vec<_> =
        outputs.iter().map(|it| (it.buffer().unwrap().pts().unwrap(), level_of(it))).collect();
    let wanted = (0..30).map(|index| (gst::ClockTime::SECOND * index / 30, (index * 9 / 30) as u8));
    assert_eq!(made, wanted.collect::<Vec<_>>());
    assert_eq!(
        outputs[0].caps().unwrap().structure(0).unwrap().get("framerate"),
        Ok(gst::Fraction::new(30, 1))
    );
}

fn photos_with_no_times_go_in_pairs(backend: Backend) {
    let rig =
        Rig::around("cudafuse", backend, &[0, 1], false, &format!("sink_0::weight=0 ! {SINK}"));
    (0..3).for_each(|level| _ = rig.cameras[1].push(&grey(level), 0).unwrap());
    for level in 0..2 {
        rig.cameras[0].push(&grey(99), 0).unwrap();
        assert_eq!(level_of(&rig.pull()), level);
    }
}

fn a_seek_reaches_all_and_a_still_picture_stays(backend: Backend) {
    let caps = "video/x-raw,format=GRAY8,width=16,height=8";
    let pipeline = Pipeline::new(
        backend,
        &format!(
            "cudafuse name=f method=blend ! appsink name=sink sync=false max-buffers=1 \
             videotestsrc pattern=black ! {caps},framerate=25/1 ! f.sink_0 \
             videotestsrc pattern=white ! {caps},framerate=0/1 ! f.sink_1"
        ),
    );
    pipeline.play().unwrap();
    let first = level_of(&pipeline.pull());
    assert!((120..130).contains(&first));
    (0..9).for_each(|_| assert_eq!(level_of(&pipeline.pull()), first));
    pipeline.seek_simple(gst::SeekFlags::FLUSH, gst::ClockTime::from_seconds(2)).unwrap();
    let after = pipeline.pull();
    assert_eq!(after.buffer().unwrap().pts(), Some(gst::ClockTime::from_seconds(2)));
}

fn sizes_and_memories_may_change(backend: Backend) {
    let memory = if backend == Backend::Cuda { CUDA_VIDEO } else { "video/x-raw" };
    let rig = Rig::around("cudafuse", backend, &[0, 1], false, &format!("! {memory} ! {SINK}"));
    let mut times = (0..).step_by(40);
    for picture in
        [Frame::noise("NV12", (35, 19)), Frame::noise("RGB", (64, 7)), Frame::noise("I420", (9, 9))]
    {
        let samples = in_each_memory(backend, &picture, 7, 1);
        for (pair, time) in
            [[&samples[0], samples.last().unwrap()], [samples.last().unwrap(), &samples[0]]]
                .iter()
                .zip(&mut times)
        {
            rig.cameras
                .iter()
                .zip(pair)
                .for_each(|(camera, sample)| _ = camera.push(sample, time).unwrap());
            let output = rig.pull();
            assert_eq!(cuda::is_only_on_device(output.buffer().unwrap()), backend == Backend::Cuda);
            Frame::from_sample(&output).assert_equals(&picture, "fused with itself");
        }
    }
}

fn the_rest_go_on_when_a_live_sensor_is_lost(backend: Backend) {
    let rig = Rig::around(
        "cudafuse",
        backend,
        &[0, 1],
        true,
        &format!("method=blend timeout=400 ! {SINK}"),
    );
    let (visible, thermal) = (Frame::solid((32, 16), [35, 90, 180]).sample(), grey(255));
    let look = || {
        let frame = Frame::from_sample(&rig.pull());
        assert_eq!((&*frame.format, frame.size()), ("NV12", (32, 16)));
        [frame.bytes[0], frame.bytes[32 * 16]]
    };
    let send =
        |source: usize, time| rig.cameras[source].push([&visible, &thermal][source], time).unwrap();
    let outlast = || sleep(Duration::from_millis(450));
    send(0, 0);
    assert_eq!(look(), [35, 90]);
    let both = |time| {
        send(0, time);
        look();
        send(1, time);
        send(0, time + 40);
        assert_eq!(look(), [135, 90]);
    };
    both(40);
    outlast();
    send(0, 600);
    assert_eq!(look(), [35, 90]);
    both(640);
    outlast();
    send(1, 1200);
    assert_eq!(look(), [235, 128]);
    both(1240);
    let warnings = rig.warnings();
    assert!(
        warnings.len() == 2 && warnings[0].contains("sink_1") && warnings[1].contains("sink_0"),
        "{warnings:?}"
    );
    rig.cameras.iter().for_each(|camera| camera.end());
    rig.finish().unwrap();
}

fn sinks_preroll_while_all_sensors_are_down(backend: Backend) {
    let pipeline = Pipeline::new(
        backend,
        "cudafuse name=f timeout=100 ! appsink name=sink sync=false \
         appsrc is-live=true format=time ! f.sink_0  appsrc name=source is-live=true format=time ! f.sink_1",
    );
    pipeline.play().unwrap();
    assert_eq!(pipeline.state(gst::ClockTime::from_seconds(10)).1, gst::State::Playing);
    assert_eq!(level_of(&pipeline.exchange(&grey(77))), 77);
}

//! `cudabatch` with live cameras that misbehave, and a consumer that is too slow.

use std::sync::mpsc::{Receiver, channel};
use std::thread::sleep;
use std::time::{Duration, Instant};

use gst::prelude::*;

use crate::support::cameras::*;
use crate::support::*;

trials! {
    #![Timed]
    EachBackendInPeace => [
        one_bad_camera_costs_the_others_nothing,
        a_batch_waits_for_the_timeout_and_no_longer,
        output_time_never_goes_back,
        time_stands_still_unless_playing,
        under_overload_frames_stay_fresh_and_drops_are_fair,
        pads_come_and_go_under_load,
    ],
    // It counts the CPU time of the whole process.
    EachBackendAlone => [silence_costs_no_time_and_lets_the_sink_preroll],
}

const FRAME_TIME: Duration = Duration::from_millis(20);

struct Seen {
    at: Instant,

    members: Vec<(i32, u64)>,
}

fn live(backend: Backend, cameras: u32, rest: &str) -> (Rig, Receiver<Seen>) {
    let rig = Rig::new(
        backend,
        &(0..cameras).collect::<Vec<_>>(),
        true,
        &format!("width=8 height=8 {rest} name=sink"),
    );
    let (sender, seen) = channel();
    watch(&rig.named("sink"), "sink", move |batch| {
        let _ = sender.send(Seen { at: Instant::now(), members: members_of(batch) });
    });
    (rig, seen)
}

fn frame() -> gst::Sample {
    Frame::noise("NV12", (16, 16)).sample()
}

/// The first batch loads the kernels, which takes many frame times.
fn warm_up(camera: &Camera, seen: &Receiver<Seen>) {
    camera.push(&frame(), 0).unwrap();
    seen.recv_timeout(TIMEOUT.into()).unwrap();
}

fn times_of(seen: &[Seen], source: i32) -> Vec<u64> {
    seen.iter()
        .flat_map(|batch| &batch.members)
        .filter(|member| member.0 == source)
        .map(|member| member.1)
        .collect()
}

fn one_bad_camera_costs_the_others_nothing(backend: Backend) {
    let short = Frame::noise("NV12", (16, 16)).sample_of(gst::Buffer::new());
    for bad in [0, 2] {
        let (rig, seen) = live(backend, 4, "! fakesink sync=true");
        warm_up(&rig.cameras[1], &seen);
        let mut good_ticks = Vec::new();
        for tick in 0..45 {
            for (source, camera) in rig.cameras.iter().enumerate() {
                // At first it has sent no caps. Then it falls silent, ends, breaks and flushes.
                match tick {
                    _ if source != bad => _ = camera.push(&frame(), tick).unwrap(),
                    6..9 | 15..18 | 24..27 | 33..36 | 42.. => {
                        camera.push(&frame(), tick).unwrap();
                        good_ticks.push(tick);
                    }
                    18 => camera.end(),
                    27..33 => _ = camera.push(&short, tick).unwrap(),
                    39 => _ = camera.pad.push_event(gst::event::FlushStart::new()),
                    41 => {
                        camera.pad.push_event(gst::event::FlushStop::new(true));
                        camera.end();
                    }
                    _ => {}
                }
            }
            sleep(FRAME_TIME);
        }
        rig.cameras.iter().for_each(Camera::end);
        rig.finish().unwrap();
        let seen: Vec<_> = seen.try_iter().collect();
        for source in 0..4 {
            let wanted = if source == bad { good_ticks.clone() } else { (0..45).collect() };
            assert_eq!(times_of(&seen, source as i32), wanted, "camera {source}, beside {bad}");
        }
    }
}

fn a_batch_waits_for_the_timeout_and_no_longer(backend: Backend) {
    let (rig, seen) = live(backend, 2, "! fakesink");
    warm_up(&rig.cameras[0], &seen);
    rig.batch.set_property("timeout", 300u32);
    let mut query = gst::query::Latency::new();
    eventually("the latency", || {
        rig.batch.static_pad("src").unwrap().query(&mut query)
            && query.result() == (true, gst::ClockTime::from_mseconds(300), None)
    });
    let start = Instant::now();
    rig.cameras[0].push(&frame(), 1).unwrap();
    let waited = seen.recv_timeout(TIMEOUT.into()).unwrap().at - start;
    assert!((300..1000).contains(&waited.as_millis()), "{waited:?}");
    assert!(rig.stat::<f64>(0, "wait") >= 300.0 && rig.stat::<f64>(0, "age") >= 300.0);
    assert_eq!(rig.stat::<f64>(1, "age"), -1.0);
}

fn output_time_never_goes_back(backend: Backend) {
    for is_live in [true, false] {
        // Files with such different times would not share a batch.
        for cameras in [&[0][..], &[0, 1]].into_iter().take(1 + usize::from(is_live)) {
            let rig = Rig::new(
                backend,
                cameras,
                is_live,
                &format!("width=8 height=8 timeout=5000 ! {SINK}"),
            );
            let mut times = Vec::new();
            for (steady, jumping) in (0..).step_by(40).zip([100_000, 100_040, 0, 40, 0, 40]) {
                sleep(FRAME_TIME);
                rig.cameras
                    .iter()
                    .zip([jumping, steady])
                    .for_each(|(camera, time)| _ = camera.push(&frame(), time).unwrap());
                let batch = rig.pull().buffer_owned().unwrap();
                assert_eq!(members_of(&batch), [(0, jumping), (1, steady)][..cameras.len()]);
                times.push(batch.pts().unwrap().mseconds());
            }
            assert!(times.is_sorted_by(|a, b| a + 10 <= *b), "{times:?}");
            assert!(!is_live || times[5] < 50_000, "{times:?}");
        }
    }
}

/// A pipeline hands out its clock before its base time, and a frame may come between the two.
fn time_stands_still_unless_playing(backend: Backend) {
    let rig = Rig::new(backend, &[0], true, "width=8 height=8 ! fakesink async=false");
    let (sender, times) = channel();
    rig.batch.static_pad("src").unwrap().add_probe(gst::PadProbeType::BUFFER, move |_, probe| {
        let _ = sender.send(probe.buffer().unwrap().pts().unwrap());
        // A paused sink would hold up the next batch.
        gst::PadProbeReturn::Drop
    });
    let next_time = || {
        rig.cameras[0].push(&frame(), 0).unwrap();
        times.recv_timeout(TIMEOUT.into()).unwrap()
    };
    let before = next_time();
    rig.set_state(gst::State::Paused).unwrap();
    let paused_at = rig.start_time().unwrap();
    rig.batch.set_base_time(gst::ClockTime::ZERO);
    let during = next_time();
    assert!((before..=paused_at).contains(&during), "{during} is not in {before}..{paused_at}");

    rig.play().unwrap();
    sleep(FRAME_TIME);
    let after = next_time();
    assert!(during < after && after <= rig.current_running_time().unwrap(), "{after}");
}

/// Four cameras of 25 frames/s share two slots, which are taken five times a second.
fn under_overload_frames_stay_fresh_and_drops_are_fair(backend: Backend) {
    let (rig, seen) = live(backend, 4, "batch-size=2 ! identity sleep-time=200000 ! fakesink");
    warm_up(&rig.cameras[0], &seen);
    let start = Instant::now();
    for _ in 0..50 {
        let before = Instant::now();
        rig.cameras.iter().for_each(|camera| {
            _ = camera.push(&frame(), start.elapsed().as_millis() as u64).unwrap()
        });
        assert!(before.elapsed() < Duration::from_millis(150), "a camera was blocked");
        sleep(2 * FRAME_TIME);
    }
    for batch in seen.try_iter() {
        let ages =
            batch.members.iter().map(|(_, time)| (batch.at - start).as_millis() as u64 - time);
        assert!(ages.clone().all(|age| age < 500), "{:?}", ages.collect::<Vec<_>>());
    }
    for source in 0..4 {
        let [frames, drops] = ["frames", "drops"].map(|name| rig.stat::<u64>(source, name));
        assert!((4..=8).contains(&frames) && (36..=46).contains(&drops), "{frames} and {drops}");
    }
}

fn pads_come_and_go_under_load(backend: Backend) {
    let (rig, seen) = live(backend, 2, "batch-size=4 ! fakesink");
    warm_up(&rig.cameras[0], &seen);
    let release = |camera: &Camera| rig.batch.release_request_pad(&camera.pad.peer().unwrap());
    std::thread::scope(|scope| {
        let churn = scope.spawn(|| {
            for round in 0..1000 {
                let start = Instant::now();
                let camera = Camera::new(&rig.batch, 2 + round % 3, round % 2 == 0);
                (0..round % 4).for_each(|time| _ = camera.push(&frame(), time.into()).unwrap());
                let pad = camera.pad.peer().unwrap().downgrade();
                release(&camera);
                eventually("the pad's end", || pad.upgrade().is_none());
                assert!(start.elapsed() < Duration::from_secs(1), "round {round}");
            }
        });
        while !churn.is_finished() {
            rig.cameras[0].push(&frame(), 0).unwrap();
            sleep(FRAME_TIME / 10);
        }
    });
    rig.cameras[0].push(&frame(), 77).unwrap();
    eventually("the last frame", || seen.try_iter().any(|batch| batch.members.contains(&(0, 77))));

    // With the output blocked, a camera that is not live waits within its push.
    rig.batch
        .static_pad("src")
        .unwrap()
        .add_probe(gst::PadProbeType::BLOCK_DOWNSTREAM, |_, _| gst::PadProbeReturn::Ok);
    let blocked = Camera::new(&rig.batch, 9, false);
    std::thread::scope(|scope| {
        let pushing = scope.spawn(|| (0..).find_map(|time| blocked.push(&frame(), time).err()));
        sleep(Duration::from_millis(200));
        let start = Instant::now();
        assert!(!pushing.is_finished());
        [&blocked, &rig.cameras[1]].into_iter().for_each(release);
        assert_eq!(pushing.join().unwrap(), Some(gst::FlowError::Flushing));
        assert!(start.elapsed() < Duration::from_secs(1));
    });
    assert_eq!((rig.batch.num_sink_pads(), rig.warnings()), (1, Vec::new()));
}

fn silence_costs_no_time_and_lets_the_sink_preroll(backend: Backend) {
    let silent: String = (0..8)
        .map(|source| format!("appsrc is-live=true format=time ! batch.sink_{source} "))
        .collect();
    let pipeline = Pipeline::new(backend, &format!("cudabatch name=batch ! fakesink {silent}"));
    pipeline.play().unwrap();
    assert_eq!(pipeline.state(gst::ClockTime::from_seconds(10)).1, gst::State::Playing);
    let cpu_time = || {
        Duration::try_from(rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime))
            .unwrap()
    };
    let before = cpu_time();
    sleep(Duration::from_secs(1));
    assert!(cpu_time() - before < Duration::from_millis(20), "{:?}", cpu_time() - before);
}

//! Many cameras at once: their threads, and the GPU's limit on decoder sessions.

use std::time::{Duration, Instant};

use gst::prelude::*;

use super::saved::{has_h264, has_saved_files, saved};
use crate::support::servers::file_uri;
use crate::support::*;

trials! {
    EachBackendAlone if has_saved_files() && has_h264() => [
        a_playing_camera_takes_few_threads,
        all_cameras_have_stopped_when_the_pipeline_has,
    ],
    WholeGpu if !cuda::is_stand_in() && has_saved_files() && has_h264() => [
        #[Timed] past_the_limit_auto_leaves_room_and_cuda_names_the_cause,
    ],
}

fn cameras(count: usize, properties: &str) -> String {
    let uri = file_uri(&saved("groups.mp4"));
    let camera = |index| {
        format!(
            "cudaurisrc name=camera{index} uri={uri} live=true loop=true {properties} ! batch.sink_{index} "
        )
    };
    format!(
        "cudabatch name=batch width=16 ! fakesink sync=false {}",
        String::from_iter((0..count).map(camera))
    )
}

/// How many cameras have given a frame from the GPU's decoder, and how many from another.
fn playing(pipeline: &Pipeline) -> [usize; 2] {
    let is_camera = |it: &gst::Element| it.name().starts_with("camera");
    let all = pipeline
        .children()
        .into_iter()
        .filter(is_camera)
        .map(|it| it.property::<gst::Structure>("stats"));
    let all = Vec::from_iter(all.filter(|stats| stats.get("frames") != Ok(0_u64)));
    [true, false].map(|wanted| all.iter().filter(|stats| stats.get("on-gpu") == Ok(wanted)).count())
}

fn a_playing_camera_takes_few_threads(backend: Backend) {
    let threads = || std::fs::read_dir("/proc/self/task").unwrap().count();
    let (before, pipeline) = (threads(), Pipeline::new(backend, &cameras(24, "max-rate=1")));
    pipeline.play().unwrap();
    eventually("all cameras", || playing(&pipeline).iter().sum::<usize>() == 24);
    // The batcher, the watchdog, the driver and GLib's pool have a few of their own.
    eventually("the supervisors to rest", || threads() <= before + 2 * 24 + 16);
}

fn all_cameras_have_stopped_when_the_pipeline_has(backend: Backend) {
    let pipeline = Pipeline::new(backend, &cameras(12, "max-rate=1"));
    let open_files = || {
        let targets = std::fs::read_dir("/proc/self/fd").unwrap().flatten();
        let targets = targets.filter_map(|it| it.path().read_link().ok());
        targets.filter(|it| it.ends_with("groups.mp4")).count()
    };
    // `filesrc` lets a child inherit its file, and other tests play this one.
    let inherited = open_files();
    for state in [gst::State::Null, gst::State::Ready, gst::State::Null] {
        pipeline.play().unwrap();
        eventually("all cameras", || playing(&pipeline).iter().sum::<usize>() == 12);
        assert_eq!(open_files(), inherited + 12);
        pipeline.set_state(state).unwrap();
        assert_eq!(open_files(), inherited, "{state:?}");
        for camera in pipeline.children().iter().filter(|it| it.name().starts_with("camera")) {
            assert_eq!(camera.property_value("connection").serialize().unwrap(), "stopped");
        }
    }
}

fn past_the_limit_auto_leaves_room_and_cuda_names_the_cause(backend: Backend) {
    const CROWD: usize = 320;
    const MORE: usize = 24;
    let wait_until = |holds: &mut dyn FnMut() -> bool| {
        let start = Instant::now();
        while !holds() {
            assert!(start.elapsed() < Duration::from_secs(60));
            std::thread::sleep(Duration::from_millis(200));
        }
    };
    let site = Pipeline::new(backend, &cameras(CROWD, "max-rate=1"));
    site.ours().iter().for_each(|element| element.set_property_from_str("backend", "auto"));
    site.play().unwrap();
    wait_until(&mut || playing(&site).iter().sum::<usize>() == CROWD);
    if playing(&site)[1] == 0 {
        return eprintln!("This GPU has more than {CROWD} sessions");
    }
    let warnings = site.warnings();
    assert!(
        matches!(&warnings[..], [it] if it.contains("no decoder session left")),
        "{warnings:?}"
    );

    let (others, mut warnings) = (Pipeline::new(backend, &cameras(MORE, "max-rate=1")), Vec::new());
    others.play().unwrap();
    wait_until(&mut || {
        warnings.extend(others.warnings());
        playing(&others)[0] + warnings.len() >= MORE
    });
    assert!(matches!(playing(&others), [12..=20, 0]), "{:?}", playing(&others));
    assert!(warnings.iter().all(|it| it.contains("no decoder session left")), "{warnings:?}");
}

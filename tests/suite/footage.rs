//! The main job, from an H.264 file to tensors. `CUDAVISION_CLIP` names an MP4 file in BT.601 to
//! use; without it one is generated.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::channel;
use std::time::Duration;

use gst::prelude::*;
use gst_app::AppSink;
use parking_lot::Mutex;

use crate::support::cuda::Gate;
use crate::support::*;

trials! {
    Nothing if has_element("openh264dec") => [the_main_job_equals_opencv],
    Gpu if has_element("nvh264dec") => [the_main_job_equals_opencv, eight_branches_share_one_context_and_never_touch_the_host],
    WholeGpu if has_element("nvh264dec") && has_streams() => [no_element_waits_for_the_gpu],
}

const CHAIN: &str = "cudayuv2rgb ! cudamorph operation=open ! cudaletterbox";
const TENSORS: &str = "other/tensors,types=float32";

pub fn clip(folder: &Path) -> PathBuf {
    std::env::var_os("CUDAVISION_CLIP").map(PathBuf::from).unwrap_or_else(|| {
        let path = folder.join("clip.mp4");
        write_file(include_str!("../clip.pipeline"), &path);
        path
    })
}

/// `branches` times the decoded clip into `rest`.
fn decoding(backend: Backend, clip: &Path, rest: &str, branches: usize) -> Pipeline {
    let decoder = if backend == Backend::Cuda { "nvh264dec" } else { "openh264dec" };
    let branch =
        |index| format!("filesrc name=clip{index} ! qtdemux ! h264parse ! {decoder} ! {rest} ");
    let pipeline = Pipeline::new(backend, &(0..branches).map(branch).collect::<String>());
    for index in 0..branches {
        pipeline.named::<gst::Element>(&format!("clip{index}")).set_property("location", clip);
    }
    pipeline
}

fn the_main_job_equals_opencv(backend: Backend) {
    let folder = tempfile::tempdir().unwrap();
    let (clip, tensors) = (clip(folder.path()), folder.path().join("tensors"));
    let job = decoding(backend, &clip, &format!("{CHAIN} ! {TENSORS} ! filesink name=file"), 1);
    job.named::<gst::Element>("file").set_property("location", &tensors);
    job.play().and_then(|()| job.finish()).unwrap();
    drop(job);

    let decoder =
        decoding(backend, &clip, "video/x-raw ! appsink name=sink sync=false max-buffers=2", 1);
    decoder.play().unwrap();
    let (mut tensors, mut frames) = (File::open(tensors).unwrap(), 0);
    while let Some(sample) = decoder.named::<AppSink>("sink").try_pull_sample(TIMEOUT) {
        let wanted = expected(&Frame::from_sample(&sample), CHAIN, "float32");
        let mut made = wanted.clone();
        tensors.read_exact(&mut made.bytes).unwrap();
        made.assert_equals(&wanted, &format!("frame {frames}"));
        frames += 1;
    }
    decoder.finish().unwrap();
    assert!(frames > 0 && tensors.read(&mut [0]).unwrap() == 0);
    println!("{frames} frames equal OpenCV's");
}

fn eight_branches_share_one_context_and_never_touch_the_host(backend: Backend) {
    let folder = tempfile::tempdir().unwrap();
    let pipeline =
        decoding(backend, &clip(folder.path()), &format!("{CHAIN} ! {TENSORS} ! fakesink"), 8);
    let (sender, seen) = channel();
    for element in pipeline.ours() {
        // An input is looked at once its element is done with it: a CPU map would have left a mark.
        let (input, sender) = (Arc::new(Mutex::new(None)), sender.clone());
        let slot = input.clone();
        watch(&element, "sink", move |buffer| *slot.lock() = Some(buffer.clone()));
        watch(&element, "src", move |output| {
            for buffer in [&input.lock().take().unwrap(), output] {
                sender
                    .send(cuda::is_only_on_device(buffer).then(|| cuda::context_of(buffer)))
                    .unwrap();
            }
        });
    }
    pipeline.play().and_then(|()| pipeline.finish()).unwrap();
    let contexts: Vec<_> =
        seen.try_iter().map(|context| context.expect("a frame touched the host")).collect();
    assert!(contexts.len() >= 8 * 3 * 2);
    assert!(contexts.iter().all(|context| *context == contexts[0]));
}

/// Holds up the stream behind the decoder. A frame can only get through all three elements in
/// that time if none of them waits for it, or reads it.
fn no_element_waits_for_the_gpu(backend: Backend) {
    // Until then modules load and pools grow, which may wait.
    const WARM_UP_FRAMES: usize = 5;
    let folder = tempfile::tempdir().unwrap();
    let pipeline =
        decoding(backend, &clip(folder.path()), &format!("{CHAIN} ! {TENSORS} ! fakesink"), 1);
    let (ours, (sender, outran_the_gpu)) = (pipeline.ours(), channel());
    let progress = Arc::new(Mutex::new((0, None)));
    let at_first_element = progress.clone();
    watch(&ours[0], "sink", move |buffer| {
        let (frames, gate) = &mut *at_first_element.lock();
        *frames += 1;
        *gate = (WARM_UP_FRAMES..WARM_UP_FRAMES + 20)
            .contains(frames)
            .then(|| Gate::on_stream_of(buffer, Duration::from_secs(2)));
    });
    watch(&ours[2], "src", move |_| {
        if let Some(gate) = progress.lock().1.take() {
            sender.send(gate.is_closed()).unwrap();
        }
    });
    pipeline.play().and_then(|()| pipeline.finish()).unwrap();
    assert_eq!(outran_the_gpu.try_iter().collect::<Vec<_>>(), [true; 20]);
}

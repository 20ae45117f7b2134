//! Which decoder is chosen, and where its frames are.

use std::path::Path;

use gst::prelude::*;

use super::{Watched, mjpeg_file};
use crate::support::cameras::SINK;
use crate::support::servers::*;
use crate::support::*;

trials! {
    EachBackend => [a_decoder_that_asks_gets_a_dummy_display, an_abandoned_decoder_gets_a_dummy_display],
    WholeGpu if has_element("nvh264dec") && has_element("openh264dec") => [software_takes_over_when_nvdec_fails],
    Gpu if cuda::is_stand_in() => [backend_cuda_never_decodes_in_software],
    Gpu if cuda::gpu_count() > 1 => [each_camera_stays_on_its_gpu],
    Gpu => [mjpeg_is_decoded_into_cuda_memory],
    Gpu if has_element("nvh264dec") => [nvdec_decodes_into_cuda_memory, nvdec_opens_no_display],
}

const DISPLAY: &str = "gst.gl.GLDisplay";

fn backend_cuda_never_decodes_in_software(backend: Backend) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("picture.png");
    std::fs::write(&path, expected(&Frame::noise("RGB", (8, 8)), "", "PNG").bytes).unwrap();
    let Watched { pipeline, .. } = Watched::new(backend, &file_uri(&path), "! fakesink");
    pipeline.named::<gst::Element>("source").set_property_from_str("backend", "cuda");
    let failure = pipeline.play().and_then(|()| pipeline.finish()).unwrap_err();
    assert!(
        matches!(&failure.ours[..], [error] if error.contains("backend=cuda allows no other")),
        "{failure:?}"
    );
}

fn mjpeg_is_decoded_into_cuda_memory(backend: Backend) {
    let folder = tempfile::tempdir().unwrap();
    let rest = format!("! batch.sink_0 cudabatch name=batch ! {SINK}");
    let file = Watched::new(backend, &mjpeg_file(folder.path()), &rest);
    let (sender, on_device) = std::sync::mpsc::channel();
    watch(&file.pipeline.named("batch"), "sink_0", move |frame| {
        _ = sender.send(cuda::is_only_on_device(frame))
    });
    file.pipeline.play().unwrap();
    assert_eq!(file.times(10).len(), 10);
    assert_eq!(on_device.try_iter().collect::<Vec<_>>(), [true; 10]);
}

/// Either end of a chain may name the GPU.
fn each_camera_stays_on_its_gpu(backend: Backend) {
    let folder = tempfile::tempdir().unwrap();
    let uri = mjpeg_file(folder.path());
    for (on_source, on_next) in [("cuda-device-id=N", ""), ("", "cuda-device-id=N")] {
        let chain = |gpu: &str| {
            format!(
                "cudaurisrc uri={uri} {on_source} ! cudaletterbox name=nextN {on_next} ! fakesink "
            )
            .replace("=N", &format!("={gpu}"))
            .replace("nextN", &format!("next{gpu}"))
        };
        let pipeline = Pipeline::new(backend, &(chain("0") + &chain("1")));
        let (sender, seen) = std::sync::mpsc::channel();
        for (gpu, next) in
            [0u32, 1].map(|gpu| (gpu, pipeline.named::<gst::Element>(&format!("next{gpu}"))))
        {
            let sender = sender.clone();
            watch(&next, "sink", move |frame| {
                _ = sender.send((gpu, cuda::context_of(frame).property::<u32>("cuda-device-id")))
            });
        }
        pipeline.play().and_then(|()| pipeline.finish()).unwrap();
        let seen: Vec<_> = seen.try_iter().collect();
        assert!(seen.len() == 20 && seen.iter().all(|(wanted, used)| wanted == used), "{seen:?}");
        for (gpu, decoder) in pipeline.iterate_recurse().into_iter().flatten().filter_map(|it| {
            let gpu =
                it.is::<gst_video::VideoDecoder>().then(|| it.property::<i32>("cuda-device-id"));
            Some((gpu?, it))
        }) {
            let context = cuda::object_of(&decoder.context("gst.cuda.context").unwrap());
            assert_eq!(context.property::<u32>("cuda-device-id"), gpu as u32);
        }
    }
}

fn nvdec_decodes_into_cuda_memory(backend: Backend) {
    let folder = tempfile::tempdir().unwrap();
    let uri = file_uri(&crate::footage::clip(folder.path()));
    let on_host = Watched::new(backend, &uri, &format!("! {SINK} max-buffers=2"));
    let batched = Watched::new(
        backend,
        &uri,
        &format!("loop=true ! batch.sink_0 cudabatch name=batch ! {SINK} max-buffers=2"),
    );
    let (sender, on_device) = std::sync::mpsc::channel();
    watch(&batched.pipeline.named("batch"), "sink_0", move |frame| {
        _ = sender.send(cuda::is_only_on_device(frame))
    });
    [&on_host, &batched].into_iter().for_each(|source| source.pipeline.play().unwrap());
    for _ in 0..20 {
        let frame = on_host.pipeline.pull();
        assert!(!cuda::is_cuda(frame.buffer().unwrap()));
        let wanted = expected(&Frame::from_sample(&frame), "cudaletterbox", "float32");
        Frame::from_sample(&batched.pipeline.pull()).assert_equals(&wanted, "the tensor");
    }
    assert!(batched.times(800).is_sorted_by(|a, b| a < b));
    assert!(on_device.try_iter().all(|is_on_device| is_on_device));
}

/// A prerolled file, and its decoder.
fn prerolled(backend: Backend, uri: &str) -> (Pipeline, gst::Element) {
    let Watched { pipeline, .. } = Watched::new(backend, uri, "! fakesink");
    pipeline.set_state(gst::State::Paused).unwrap();
    assert_eq!(pipeline.state(TIMEOUT).1, gst::State::Paused);
    let mut elements = pipeline.iterate_recurse().into_iter().flatten();
    let decoder = elements.find(|element| element.is::<gst_video::VideoDecoder>()).unwrap();
    (pipeline, decoder)
}

/// As GStreamer's own elements read it. A real display is of a subclass, such as `GstGLDisplayEGL`.
#[allow(unsafe_code, reason = "calls libgstgl, which the tests have no binding for")]
fn display_of(decoder: &gst::Element) -> Option<gst::Object> {
    type Get =
        unsafe extern "C" fn(*const gst::ffi::GstContext, &mut *mut gst::ffi::GstObject) -> i32;
    let (context, mut raw) = (decoder.context(DISPLAY)?, std::ptr::null_mut());
    // SAFETY: that is the function's type, and it gives a full reference or leaves the null.
    unsafe {
        let library = libloading::Library::new("libgstgl-1.0.so.0").unwrap();
        library.get::<Get>("gst_context_get_gl_display").unwrap()(context.as_ptr(), &mut raw);
        glib::translate::from_glib_full(raw)
    }
}

fn display_type_of(decoder: &gst::Element) -> Option<&'static str> {
    Some(display_of(decoder)?.type_().name())
}

fn a_decoder_that_asks_gets_a_dummy_display(backend: Backend) {
    let folder = tempfile::tempdir().unwrap();
    let uri = mjpeg_file(folder.path());
    let [(pipeline, decoder), (_other, second)] = [(); 2].map(|()| prerolled(backend, &uri));
    for it in [&decoder, &second] {
        it.post_message(gst::message::NeedContext::builder(DISPLAY).src(it).build()).unwrap();
    }
    assert_eq!(display_type_of(&decoder), Some("GstGLDisplay"));
    // Each display has a thread.
    assert_eq!(display_of(&decoder), display_of(&second));

    // As NVDEC's elements do, it offers its display to whoever asks.
    let offer = decoder.context(DISPLAY).unwrap();
    let output = decoder.static_pad("src").unwrap();
    output.add_probe(gst::PadProbeType::QUERY_UPSTREAM, move |_, probe| {
        let gst::QueryViewMut::Context(asked) = probe.query_mut().unwrap().view_mut() else {
            return gst::PadProbeReturn::Ok;
        };
        asked.set_context(&offer);
        gst::PadProbeReturn::Handled
    });
    let source = pipeline.named::<gst::Element>("source").static_pad("src").unwrap();
    assert!(!source.query(&mut gst::query::Context::new(DISPLAY)));
}

/// A decoder may still be opening when its attempt times out and leaves the source.
fn an_abandoned_decoder_gets_a_dummy_display(backend: Backend) {
    let folder = tempfile::tempdir().unwrap();
    let (pipeline, decoder) = prerolled(backend, &mjpeg_file(folder.path()));
    let (sender, answers) = std::sync::mpsc::channel();
    pipeline.named::<gst::Bin>("source").connect_element_removed(move |_, _| {
        let _ =
            decoder.post_message(gst::message::NeedContext::builder(DISPLAY).src(&decoder).build());
        let _ = sender.send(display_type_of(&decoder));
    });
    pipeline.set_state(gst::State::Null).unwrap();
    assert_eq!(answers.try_recv(), Ok(Some("GstGLDisplay")));
}

fn nvdec_opens_no_display(backend: Backend) {
    let folder = tempfile::tempdir().unwrap();
    let (_pipeline, decoder) = prerolled(backend, &file_uri(&crate::footage::clip(folder.path())));
    // From 1.24 on, it asks for one only to output OpenGL memory.
    let wanted = (gst::version() < (1, 24, 0, 0)).then_some("GstGLDisplay");
    assert_eq!(display_type_of(&decoder), wanted);
}

/// Two of its frames are more than a `Hoard` leaves free.
fn large_clip(folder: &Path) -> String {
    let path = folder.join("large.mp4");
    let video = "videotestsrc num-buffers=5 ! video/x-raw,format=I420,width=3840,height=2160";
    write_file(&format!("{video} ! openh264enc ! h264parse ! mp4mux"), &path);
    file_uri(&path)
}

fn software_takes_over_when_nvdec_fails(backend: Backend) {
    let folder = tempfile::tempdir().unwrap();
    let uri = large_clip(folder.path());
    let file = Watched::new(backend, &uri, &format!("! {SINK} max-buffers=2"));
    file.pipeline.named::<gst::Element>("source").set_property_from_str("backend", "auto");
    // If nvcodec were first loaded with no memory free, it would have no decoders from then on.
    gst::ElementFactory::make("nvh264dec").build().unwrap();
    let _hoard = cuda::Hoard::new();
    file.pipeline.play().unwrap();
    assert_eq!(Frame::from_sample(&file.pipeline.pull()).format, "I420");
}

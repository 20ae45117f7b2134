//! Caps, memory and layouts.

use gst::prelude::*;

use crate::metas::Slot;
use crate::support::*;

trials! {
    #![Pixels]
    EachBackend => [
        a_free_choice_gives_the_documented_caps,
        downstream_chooses_size_and_layout,
        a_scaler_upstream_is_not_asked_to_stretch,
        a_sink_that_takes_anything_gets_default_strides,
        a_tensor_can_be_sliced,
        #[ReadsPadding] videocrop_fits_between_our_elements,
        padded_strides_equal_the_packed_frame,
        planes_may_have_a_memory_each,
        geometry_switches_on_the_exact_frame,
        properties_take_effect_on_the_next_frame,
        a_controller_drives_a_property,
        a_side_set_back_to_0_is_the_default_again,
    ],
    Gpu if has_element("cudaupload") => [#[ReadsPadding] upstreams_elements_take_and_give_our_memory],
    Gpu => [
        cuda_memory_wins_between_our_elements,
        a_reconfigure_does_not_disturb_the_fall_back_to_system_memory,
        cuda_memory_passes_a_tee_whose_branches_all_take_it,
        tensors_stay_on_the_device_under_either_caps,
        #[ReadsPadding] any_layout_of_cuda_memory_is_read,
    ],
}

pub const ELEMENTS: [(&str, &str); 3] = [
    ("cudayuv2rgb", "RGB"),
    ("cudamorph kernel-size=5", "NV12"),
    ("cudaletterbox width=50 height=50", "RGB"),
];

#[track_caller]
fn assert_negotiates(backend: Backend, chain: &str, wanted: &str) {
    let sample = convert_sample(backend, &Frame::noise("I420", (64, 36)).sample(), chain);
    let caps = sample.caps().unwrap();
    assert!(
        caps.is_fixed() && caps.is_subset(&wanted.parse::<gst::Caps>().unwrap()),
        "{chain} gives {caps}"
    );
}

fn a_free_choice_gives_the_documented_caps(backend: Backend) {
    for (chain, wanted) in [
        ("cudayuv2rgb", "video/x-raw,format=RGB,width=64,height=36,framerate=25/1"),
        ("cudayuv2rgb ! videoconvert", "video/x-raw,format=RGB"),
        ("cudamorph", "video/x-raw,format=I420,colorimetry=bt601"),
        ("cudaletterbox", "video/x-raw,format=RGB,width=640,height=640,pixel-aspect-ratio=1/1"),
        ("cudaletterbox channel-order=bgr", "video/x-raw,format=BGR"),
        (
            "cudaletterbox ! other/tensors",
            "other/tensors,format=static,num_tensors=1,types=float32,dimensions=640:640:3:1,\
             width=640,height=640,batch=1,layout=nchw,framerate=25/1",
        ),
    ] {
        assert_negotiates(backend, chain, wanted);
    }
}

fn downstream_chooses_size_and_layout(backend: Backend) {
    for (chain, wanted) in [
        ("cudaletterbox ! video/x-raw,width=320", "video/x-raw,width=320,height=640"),
        (
            "cudaletterbox ! other/tensors,dimensions=32:16:3:1",
            "other/tensors,width=32,height=16,layout=nchw",
        ),
        (
            "cudaletterbox ! other/tensors,dimensions=3:32:16",
            "other/tensors,width=32,height=16,layout=nhwc",
        ),
        (
            "cudaletterbox width=8 ! other/tensors,layout=nhwc,height=4",
            "other/tensors,dimensions=3:8:4:1",
        ),
        ("cudaletterbox stride=32 ! other/tensors", "other/tensors,dimensions=640:384:3:1"),
    ] {
        assert_negotiates(backend, chain, wanted);
    }
}

fn a_scaler_upstream_is_not_asked_to_stretch(backend: Backend) {
    let (input, chain) = (Frame::noise("RGB", (64, 36)), "cudaletterbox width=32 height=32");
    let made = convert(backend, &input, &format!("videoscale ! {chain}"), "RGB");
    made.assert_equals(&expected(&input, chain, "RGB"), chain);
}

fn a_sink_that_takes_anything_gets_default_strides(backend: Backend) {
    let input = Frame::noise("NV12", (33, 17));
    let beside_cuda = "tee name=fork ! queue ! cudamorph ! fakesink async=false fork. ! queue";
    let passthrough =
        (backend == Backend::Cuda && has_element("cudadownload")).then_some("cudadownload");
    for (chain, output) in ELEMENTS {
        for between in ["queue", beside_cuda].into_iter().chain(passthrough) {
            let sample = convert_sample(backend, &input.sample(), &format!("{chain} ! {between}"));
            let (made, wanted) =
                (sample.buffer().unwrap(), expected(&input, chain, output).buffer());
            assert!(!cuda::is_cuda(made), "{chain} ! {between}");
            assert!(
                made.map_readable().unwrap()[..] == wanted.map_readable().unwrap()[..],
                "{chain}"
            );
        }
    }
}

fn a_reconfigure_does_not_disturb_the_fall_back_to_system_memory(backend: Backend) {
    let chain = "cudamorph name=first ! tee name=fork ! queue ! cudamorph ! fakesink async=false fork. ! queue";
    let pipeline = Pipeline::around(backend, chain);
    let pad = pipeline.named::<gst::Element>("first").static_pad("src").unwrap();
    pad.add_probe(gst::PadProbeType::EVENT_DOWNSTREAM, |pad, probe| {
        if probe.event().is_some_and(|event| event.type_() == gst::EventType::Caps) {
            pad.send_event(gst::event::Reconfigure::new());
        }
        gst::PadProbeReturn::Ok
    });
    let input = Frame::noise("NV12", (33, 17));
    let outputs = pipeline.run(&vec![input.sample(); 3]).unwrap();
    assert_eq!(outputs.len(), 3);
    for output in outputs {
        assert!(!cuda::is_cuda(output.buffer().unwrap()));
        Frame::from_sample(&output).assert_equals(&expected(&input, "cudamorph", "NV12"), chain);
    }
}

fn cuda_memory_passes_a_tee_whose_branches_all_take_it(backend: Backend) {
    let branches =
        "tee name=fork ! queue ! cudamorph ! fakesink async=false fork. ! queue ! cudamorph";
    let pipeline = Pipeline::around(backend, &format!("cudayuv2rgb ! {branches}"));
    pipeline.run(&[Frame::noise("NV12", (32, 16)).sample()]).unwrap();
    let caps = pipeline.named::<gst::Element>("fork").static_pad("sink").unwrap().current_caps();
    assert!(caps.unwrap().to_string().starts_with(CUDA_VIDEO));
}

/// As payloaders and adapters do.
fn a_tensor_can_be_sliced(backend: Backend) {
    let (input, chain) = (Frame::noise("NV12", (32, 16)), "cudaletterbox width=32 height=32");
    let sample = convert_sample(backend, &input.sample(), &format!("{chain} ! other/tensors"));
    let slice =
        sample.buffer().unwrap().copy_region(gst::BufferCopyFlags::MEMORY, 1500..2500).unwrap();
    assert!(
        slice.map_readable().unwrap()[..] == expected(&input, chain, "float32").bytes[1500..2500]
    );
}

fn videocrop_fits_between_our_elements(backend: Backend) {
    let input = Frame::noise("NV12", (64, 48));
    let made = convert(backend, &input, "cudamorph ! videocrop left=4 top=2 ! cudayuv2rgb", "RGB");
    let same = "cudamorph ! cudaletterbox width=60 height=46 crop=\"<4,2,60,46>\"";
    made.assert_equals(&expected(&input, same, "RGB"), "videocrop");
}

#[track_caller]
fn assert_all_read(backend: Backend, input: &Frame, buffer: gst::Buffer) {
    for (chain, output) in ELEMENTS {
        let output = if output == "NV12" { &input.format } else { output };
        let sample = convert_sample(backend, &input.sample_of(buffer.clone()), chain);
        Frame::from_sample(&sample).assert_equals(&expected(input, chain, output), chain);
    }
}

/// Luma pitch 128, chroma pitch 256 and a gap between the planes; and nothing aligned at all.
const NV12_LAYOUTS: [([usize; 2], [i32; 2]); 2] = [([0, 5120], [128, 256]), ([3, 5121], [67, 71])];

fn padded_strides_equal_the_packed_frame(backend: Backend) {
    let input = Frame::noise("NV12", (66, 34));
    for (offsets, strides) in NV12_LAYOUTS {
        let memory = gst::Buffer::from_mut_slice(input.laid_out(&offsets, &strides, 10240, 0xa5));
        assert_all_read(backend, &input, input.described(memory, &offsets, &strides));
    }
    for format in YUV_FORMATS {
        let input = Frame::noise(format, (33, 17));
        assert_all_read(backend, &input, input.padded(13));
    }
}

fn any_layout_of_cuda_memory_is_read(backend: Backend) {
    let input = Frame::noise("NV12", (66, 34));
    for (offsets, strides) in NV12_LAYOUTS {
        let memory = cuda::upload(&input.laid_out(&offsets, &strides, 10240, 0xa5));
        assert_all_read(backend, &input, input.described(memory.clone(), &offsets, &strides));
        assert_all_read(Backend::Cpu, &input, input.described(memory, &offsets, &strides));
    }
}

fn planes_may_have_a_memory_each(backend: Backend) {
    let input = Frame::noise("NV12", (32, 16));
    let mut buffer = gst::Buffer::new();
    for plane in input.bytes.chunks(32 * 16) {
        buffer.make_mut().append_memory(gst::Memory::from_slice(plane.to_vec()));
    }
    assert_all_read(backend, &input, buffer);
}

fn geometry_switches_on_the_exact_frame(backend: Backend) {
    let sizes = [(1280, 720), (640, 480), (1080, 1920)];
    for chain in ["cudaletterbox", "cudayuv2rgb ! cudamorph ! cudaletterbox stride=32"] {
        let pipeline = Pipeline::around(backend, chain);
        pipeline.play().unwrap();
        for size in sizes {
            let input = Frame::noise("NV12", size);
            let wanted = expected(&input, chain, "RGB");
            (0..10).for_each(|_| pipeline.push(&input.sample()));
            for sample in (0..10).map(|_| pipeline.pull()) {
                assert_eq!(Slot::of(&sample).source_size(), size);
                Frame::from_sample(&sample).assert_equals(&wanted, chain);
            }
        }
    }
}

fn properties_take_effect_on_the_next_frame(backend: Backend) {
    let input = Frame::noise("NV12", (64, 36));
    for (element, output, changes) in [
        ("cudamorph", "NV12", ["kernel-size=9", "shape=ellipse", "operation=close"]),
        ("cudaletterbox", "RGB", ["pad-value=0", "width=100", "stride=16"]),
    ] {
        let pipeline = Pipeline::around(backend, element);
        pipeline.play().unwrap();
        pipeline.exchange(&input.sample());
        let mut chain = element.to_owned();
        for change in changes {
            let (name, value) = change.split_once('=').unwrap();
            pipeline.ours()[0].set_property_from_str(name, value);
            chain += &format!(" {change}");
            Frame::from_sample(&pipeline.exchange(&input.sample()))
                .assert_equals(&expected(&input, &chain, output), &chain);
        }
    }
}

fn a_side_set_back_to_0_is_the_default_again(backend: Backend) {
    let (input, pipeline) = (
        Frame::noise("RGB", (64, 4)).sample(),
        Pipeline::around(backend, "cudaletterbox height=8"),
    );
    pipeline.play().unwrap();
    for (width, wanted) in [(16_u32, 16), (0, 8)] {
        pipeline.ours()[0].set_property("width", width);
        assert_eq!(Frame::from_sample(&pipeline.exchange(&input)).size(), (wanted, 8));
    }
}

fn a_controller_drives_a_property(backend: Backend) {
    use gst_controller::prelude::*;
    let (input, pipeline) =
        (Frame::noise("GRAY8", (64, 36)), Pipeline::around(backend, "cudamorph"));
    let ramp = gst_controller::InterpolationControlSource::new();
    ramp.set_mode(gst_controller::InterpolationMode::Linear);
    ramp.set(gst::ClockTime::ZERO, 1.0);
    ramp.set(gst::ClockTime::from_seconds(32), 33.0);
    let element = &pipeline.ours()[0];
    let binding = gst_controller::DirectControlBinding::new_absolute(element, "kernel-size", &ramp);
    element.add_control_binding(&binding).unwrap();
    pipeline.play().unwrap();
    for second in [0, 4, 8, 20] {
        let (mut buffer, chain) = (input.buffer(), format!("cudamorph kernel-size={}", second + 1));
        buffer.make_mut().set_pts(gst::ClockTime::from_seconds(second));
        Frame::from_sample(&pipeline.exchange(&input.sample_of(buffer)))
            .assert_equals(&expected(&input, &chain, "GRAY8"), &chain);
    }
}

/// Among them formats that upstream cannot allocate.
fn cuda_memory_wins_between_our_elements(backend: Backend) {
    for format in ["GRAY8", "NV16", "NV21", "NV12", "I420", "Y444", "BGR", "RGBP"] {
        for size in [(1, 1), (33, 17), (640, 480)] {
            let (input, chain) =
                (Frame::noise(format, size), "cudamorph ! cudamorph operation=dilate");
            let pipeline = Pipeline::around(backend, chain);
            let between = pipeline.ours()[0].static_pad("src").unwrap();
            let (sender, passed) = std::sync::mpsc::channel();
            watch(&pipeline.ours()[0], "src", move |buffer| sender.send(buffer.clone()).unwrap());
            let made = Frame::from_sample(&pipeline.run(&[input.sample()]).unwrap()[0]);
            made.assert_equals(&expected(&input, chain, format), chain);
            assert!(between.current_caps().unwrap().to_string().starts_with(CUDA_VIDEO));
            assert!(cuda::is_only_on_device(&passed.try_recv().unwrap()), "{input}");
        }
    }
}

fn upstreams_elements_take_and_give_our_memory(backend: Backend) {
    let input = Frame::noise("NV12", (322, 182));
    for (chain, output) in ELEMENTS {
        for (before, after) in
            [("cudaupload !", ""), ("", "! cudadownload"), ("cudaupload !", "! cudadownload")]
        {
            let middle = format!("{before} {chain} {after}");
            for sample in run(backend, &middle, &vec![input.sample(); 3]).unwrap() {
                Frame::from_sample(&sample)
                    .assert_equals(&expected(&input, chain, output), &middle);
            }
        }
    }
}

fn tensors_stay_on_the_device_under_either_caps(backend: Backend) {
    let input = Frame::noise("NV12", (64, 36));
    for chain in ["cudaletterbox", "cudaletterbox width=7 height=5"] {
        for caps in ["other/tensors", "other/tensors(memory:CUDAMemory)"] {
            let pipeline = Pipeline::around(backend, &format!("{chain} ! {caps},types=float16"));
            pipeline.play().unwrap();
            // More than once, to see buffers that the pool has had back.
            for _ in 0..3 {
                let sample = pipeline.exchange(&input.sample());
                assert!(sample.caps().unwrap().to_string().starts_with(&format!("{caps},")));
                assert!(cuda::is_only_on_device(sample.buffer().unwrap()));
                Frame::from_sample(&sample)
                    .assert_equals(&expected(&input, chain, "float16"), chain);
                assert!(!cuda::is_only_on_device(sample.buffer().unwrap()));
            }
        }
    }
}

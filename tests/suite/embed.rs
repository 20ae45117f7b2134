//! The interface for applications. It is a second copy of the library here, beside the plugin.
#![allow(unsafe_code, reason = "passes driver handles")]

use std::time::Duration;

use gst::prelude::*;
use gstcudavision::{DataType, Sample};
use serde_json::json;

use crate::conformance::in_each_memory;
use crate::support::cuda::{Gate, Reader};
use crate::support::models::{Model, add_region};
use crate::support::*;

trials! {
    EachBackend => [each_format_is_its_planes, a_models_outputs_have_names_and_types, a_sink_gets_the_best_memory],
    Nothing => [a_frame_is_its_own_slot, bad_samples_are_refused],
    Gpu => [the_applications_own_context_is_used],
    WholeGpu => [a_late_reader_and_a_late_producer_are_both_waited_for],
}

/// The elements of a tensor, found by its shape and strides alone.
fn gathered(sample: &Sample, index: usize) -> Vec<u8> {
    let (tensor, bytes) = (sample.tensors().nth(index).unwrap(), sample.host_bytes(index).unwrap());
    let axes = tensor.shape.iter().zip(&tensor.strides);
    let starts = axes.fold(vec![0], |starts, (&side, stride)| {
        starts.iter().flat_map(|start| (0..side).map(move |at| start + at * stride)).collect()
    });
    starts.iter().flat_map(|&start| &bytes[start..][..tensor.data_type.bytes()]).copied().collect()
}

fn each_format_is_its_planes(backend: Backend) {
    for format in YUV_FORMATS.into_iter().chain(OTHER_FORMATS).chain(RGB_FORMATS) {
        let frame = Frame::noise(format, (33, 17));
        for input in in_each_memory(backend, &frame, 6, 2) {
            let is_on_device = cuda::is_cuda(input.buffer().unwrap());
            let sample = Sample::new(input).unwrap();
            assert_eq!(sample.device(), is_on_device.then_some(0));
            let planes = (0..sample.tensors().len()).flat_map(|index| gathered(&sample, index));
            assert!(planes.eq(frame.bytes.clone()), "{format}");
        }
    }
    let shapes = |format| {
        let sample = Sample::new(Frame::noise(format, (33, 17)).sample()).unwrap();
        let shape = |it: &gstcudavision::Tensor| format!("{:?}{}", it.shape, it.data_type.name());
        sample.tensors().map(shape).collect::<String>()
    };
    assert_eq!(shapes("NV12"), "[17, 33]uint8[9, 17, 2]uint8");
    assert_eq!(shapes("YUY2"), "[17, 34, 2]uint8");
    assert_eq!(shapes("GRAY16_LE"), "[17, 33]uint16");
    assert_eq!(shapes("BGRx"), "[17, 33, 4]uint8");
    assert_eq!(shapes("RGBP"), "[3, 17, 33]uint8");
}

fn a_models_outputs_have_names_and_types(backend: Backend) {
    let model = Model::new(json!({"kind": "echo", "type": "float16", "shape": "1, 3, 4, 6"}));
    let (white, chain) =
        (Frame::filled("RGB", (6, 4), 255), format!("cudaletterbox ! {}", model.element()));
    let sample = Sample::new(convert_sample(backend, &white.sample(), &chain)).unwrap();
    let tensors: Vec<_> =
        sample.tensors().map(|it| (&*it.name, it.data_type, &*it.strides)).collect();
    assert_eq!(
        tensors,
        [
            ("same", DataType::Float16, &[144, 48, 12, 2][..]),
            ("sums", DataType::Float32, &[12, 4]),
            ("top", DataType::Int64, &[8])
        ]
    );
    assert_eq!(sample.host_slice::<f32>(1).unwrap(), [24.0; 3]);
    let error = sample.host_slice::<f32>(0).unwrap_err();
    assert_eq!(error.to_string(), "Tensor 0 is float16, not float32");
}

fn a_sink_gets_the_best_memory(backend: Backend) {
    let (frame, pipeline) =
        (Frame::noise("NV12", (33, 17)), Pipeline::around(backend, "cudayuv2rgb"));
    gstcudavision::prefer_cuda(&pipeline.named::<gst::Element>("sink")).unwrap();
    let sample = Sample::new(pipeline.run(&[frame.sample()]).unwrap().remove(0)).unwrap();
    assert_eq!(sample.device().is_some(), backend == Backend::Cuda);
    assert_eq!(gathered(&sample, 0), expected(&frame, "cudayuv2rgb", "RGB").bytes);
}

fn a_frame_is_its_own_slot(_: Backend) {
    let frame = Frame::noise("RGB", (64, 48));
    let mut buffer = frame.buffer();
    add_region(
        &mut buffer,
        "car",
        (1, 2, 3, 4),
        "x=1.25,y=2.0,width=2.75,height=4.0,class=2,confidence=0.5",
    );
    let [slot] = &Sample::new(frame.sample_of(buffer)).unwrap().slots()[..] else { panic!() };
    assert_eq!((slot.source_size, slot.content), ((64, 48), [0, 0, 64, 48]));
    assert_eq!(slot.box_to_source([-5.0, 1.0, 70.0, 2.0]), [0.0, 1.0, 64.0, 2.0]);
    let [it] = &slot.regions[..] else { panic!() };
    assert_eq!(
        (&*it.label, it.x, it.class, it.confidence, it.area),
        ("car", 1.25, Some(2), Some(0.5), None)
    );
}

fn bad_samples_are_refused(_: Backend) {
    let with_caps = |caps: &str| {
        let buffer = gst::Buffer::from_slice([0; 10]);
        gst::Sample::builder().buffer(&buffer).caps(&caps.parse().unwrap()).build()
    };
    for (sample, cause) in [
        (gst::Sample::builder().build(), "no buffer"),
        (with_caps("video/x-raw,format=RGB,width=4,height=4"), "has only 10 bytes"),
        (with_caps("video/x-raw,format=v210,width=1,height=1"), "v210"),
        (with_caps("other/tensors,types=float32,dimensions=(string)3"), "has only 10"),
        (with_caps("other/tensors"), "none that cudavision gives"),
    ] {
        let error = Sample::new(sample).err().unwrap().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

fn the_applications_own_context_is_used(backend: Backend) {
    let (own, frame) = (cuda::new_context(0), Frame::noise("RGB", (8, 8)));
    let handle = cuda::handle_of(&cuda::object_of(&own));
    // SAFETY: `own` is dropped last.
    let wrapped = unsafe { gstcudavision::wrap_context(handle, 0) }.unwrap();
    for (context, is_own) in [(wrapped, true), (gstcudavision::primary_context(0).unwrap(), false)]
    {
        let pipeline = Pipeline::around(backend, "cudaletterbox ! other/tensors");
        pipeline.set_context(&context);
        let sample = Sample::new(pipeline.run(&[frame.sample()]).unwrap().remove(0)).unwrap();
        let used = cuda::context_of(sample.gst_sample().buffer().unwrap());
        assert_eq!(cuda::handle_of(&used) == handle, is_own);
        assert_eq!(sample.is_in_primary_context().unwrap(), !is_own);
        assert_eq!(cuda::current_context(), 0);
    }
}

/// Frame n is filled with n, and each is let go of at once, so the pool reuses its memory.
fn a_late_reader_and_a_late_producer_are_both_waited_for(backend: Backend) {
    const DELAY: Duration = Duration::from_millis(50);
    let pipeline = Pipeline::around(backend, &format!("cudamorph ! {CUDA_VIDEO}"));
    pipeline.play().unwrap();
    let frame = |level| Frame::filled("RGBA", (64, 64), level).sample();
    let [marker, _] = [0; 2].map(|level| pipeline.exchange(&frame(level)));
    let marker = marker.buffer().unwrap();
    for (is_reader_late, is_stream_known) in
        [(true, true), (true, false), (false, true), (false, false)]
    {
        let mut reader = Reader::new(cuda::context_of(marker));
        let stream = reader.stream as *mut _;
        for level in 1..=4 {
            let _gate = match is_reader_late || !has_streams() {
                true => reader.hold_up(DELAY),
                false => Gate::on_stream_of(marker, DELAY),
            };
            for level in [level, level + 100] {
                let sample = Sample::new(pipeline.exchange(&frame(level))).unwrap();
                // SAFETY: the stream is of that context, and outlives the sample.
                let address = unsafe {
                    match is_stream_known {
                        true => sample.device_address(0, stream),
                        false => sample.device_address_for_any_stream(0, Some(stream)),
                    }
                };
                reader.read(address.unwrap());
            }
        }
        let wanted = [1, 101, 2, 102, 3, 103, 4, 104].map(|level| level * 0x0101_0101);
        assert_eq!(reader.finish(), wanted, "{is_reader_late} {is_stream_known}");
    }
}

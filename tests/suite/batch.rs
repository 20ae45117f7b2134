//! What `cudabatch` puts in a tensor, and when, with cameras that are not live.

use std::time::Duration;

use gst::prelude::*;
use gst_app::AppSink;

use crate::conformance::in_each_memory;
use crate::leaks::assert_no_leak;
use crate::support::cameras::*;
use crate::support::*;

trials! {
    #![Pixels]
    EachBackend => [
        every_format_and_memory_in_one_batch_equals_opencv,
        every_setting_equals_opencv,
        each_camera_has_its_own_colours_and_crop,
        slots_say_whose_they_are_and_unused_ones_are_padding,
        the_batch_size_comes_from_the_property_downstream_or_the_pads,
        files_lose_nothing_to_a_slow_consumer_or_to_few_slots,
        a_bad_frame_is_dropped_counted_and_warned_of,
        bad_settings_are_errors,
        settings_change_while_playing,
        a_derived_picture_leads_back_to_its_source,
        #[ConfusesRacecheck] a_seek_reaches_every_camera,
        a_seek_that_one_camera_cannot_follow_changes_nothing,
    ],
    EachBackendAlone => [nothing_leaks],
    WholeGpu if cuda::is_stand_in() => [a_batch_is_one_launch],
    WholeGpu if has_streams() => [slow_streams_are_ordered_both_ways],
}

const SMALL: &str = "width=40 height=24";

fn rig(backend: Backend, count: u32, settings: &str) -> Rig {
    Rig::new(backend, &(0..count).collect::<Vec<_>>(), false, &format!("{settings} ! {SINK}"))
}

fn exchange(rig: &Rig, samples: &[gst::Sample]) -> gst::Sample {
    for (camera, sample) in rig.cameras.iter().zip(samples) {
        camera.push(sample, 0).unwrap();
    }
    rig.pull()
}

#[track_caller]
fn assert_slots(batch: &gst::Sample, inputs: &[Frame], settings: &str) {
    let slots = split(batch);
    assert!(slots.len() >= inputs.len());
    for (slot, input) in slots.iter().zip(inputs) {
        slot.assert_equals(
            &expected(input, &format!("cudaletterbox {settings}"), &slot.format),
            &format!("{input}, {settings}"),
        );
    }
}

fn every_format_and_memory_in_one_batch_equals_opencv(backend: Backend) {
    let formats: Vec<_> = YUV_FORMATS.into_iter().chain(OTHER_FORMATS).chain(RGB_FORMATS).collect();
    let rig = rig(backend, formats.len() as u32, SMALL);
    // Each camera changes its format and size from one batch to the next.
    for (round, (padding, alignment)) in [(0, 64), (3, 1), (20, 16)].into_iter().enumerate() {
        let sizes = AWKWARD_SIZES.into_iter().chain([(80, 48)]).cycle().skip(round);
        let inputs: Vec<_> = formats
            .iter()
            .cycle()
            .skip(round)
            .zip(sizes)
            .take(formats.len())
            .map(|(format, size)| Frame::noise(format, size))
            .collect();
        let sample = |(index, input)| {
            let mut kinds = in_each_memory(backend, input, padding, alignment);
            kinds.swap_remove((index + round) % kinds.len())
        };
        assert_slots(
            &exchange(&rig, &inputs.iter().enumerate().map(sample).collect::<Vec<_>>()),
            &inputs,
            SMALL,
        );
    }
}

fn every_setting_equals_opencv(backend: Backend) {
    let inputs = [(262, 66), (393, 99), (50, 77), (20, 9)].map(|size| Frame::noise("NV12", size));
    for (settings, element) in [
        ("", "float32"),
        ("layout=nhwc channel-order=bgr", "uint8"),
        ("fit=cover mean=\"<0.4,0.5,0.6>\" std=\"<0.25>\"", "float16"),
        ("layout=nhwc align=top-left scale-up=false pad-value=7 divisor=1", "float16"),
        ("interpolation=nearest fit=stretch crop=\"<1,2,15,6>\"", "uint8"),
        ("interpolation=area", "float32"),
        ("interpolation=antialias", "uint8"),
    ] {
        let settings = format!("width=131 height=33 {settings}");
        let rig = rig(backend, 4, &format!("{settings} ! {}", output_caps(element)));
        assert_slots(&exchange(&rig, &inputs.each_ref().map(Frame::sample)), &inputs, &settings);
    }
}

fn each_camera_has_its_own_colours_and_crop(backend: Backend) {
    let rig =
        rig(backend, 4, "width=2 height=2 fit=stretch layout=nhwc ! other/tensors,types=uint8");
    let tagged = |colorimetry| {
        Frame { colorimetry: Some(colorimetry), ..Frame::solid((8, 8), [120, 90, 180]) }.sample()
    };
    let mut halves = Frame::filled("GRAY8", (8, 8), 9);
    halves.bytes[32..].fill(200);
    let proxy = rig.batch.dynamic_cast_ref::<gst::ChildProxy>().unwrap();
    for (name, value) in
        [("sink_2::matrix", "bt709"), ("sink_2::range", "full"), ("sink_3::crop", "<0,4,8,4>")]
    {
        proxy.set_child_property_from_str(name, value);
    }
    let batch =
        exchange(&rig, &[tagged("bt601"), tagged("1:4:0:0"), tagged("bt601"), halves.sample()]);
    for (slot, colour) in
        split(&batch).iter().zip([[204, 94, 44], [193, 96, 53], [202, 103, 49], [200; 3]])
    {
        slot.assert_within(1, &Frame::new("uint8", (2, 2), colour.repeat(4)), "the colour");
    }
}

fn slots_say_whose_they_are_and_unused_ones_are_padding(backend: Backend) {
    let rig =
        Rig::new(backend, &[7, 2, 30], false, &format!("width=64 height=64 batch-size=4 ! {SINK}"));
    let inputs = [
        ((1920, 1080), [81, 90, 240]),
        ((704, 576), [145, 54, 34]),
        ((1080, 1920), [41, 240, 110]),
    ]
    .map(|(size, colour)| Frame::solid(size, colour));
    for ((camera, input), time) in rig.cameras.iter().zip(&inputs).zip([30, 10, 20]) {
        camera.push(&input.sample(), time).unwrap();
    }
    let padding = [(114f32 / 255.0).to_le_bytes(); 3 * 64 * 64].concat();
    let batch = rig.pull();
    assert_eq!(members_of(batch.buffer().unwrap()), [(2, 10), (7, 30), (30, 20)]);
    assert_eq!(batch.buffer().unwrap().pts(), Some(gst::ClockTime::from_mseconds(10)));
    assert_slots(&batch, &[1, 0, 2].map(|index| inputs[index].clone()), "width=64 height=64");
    assert!(split(&batch)[3].bytes == padding);
    for (slot, (width, content)) in slots_of(batch.buffer().unwrap()).iter().zip([
        (704, [0, 6, 64, 52]),
        (1920, [0, 14, 64, 36]),
        (1080, [14, 0, 36, 64]),
    ]) {
        let given: Vec<i32> = slot
            .get::<gst::Array>("content")
            .unwrap()
            .iter()
            .map(|side| side.get().unwrap())
            .collect();
        assert_eq!((slot.get("source-width"), &given[..]), (Ok(width), &content[..]));
    }

    // The pool gives the same memory again.
    drop(batch);
    rig.cameras[..2].iter().for_each(Camera::end);
    rig.cameras[2].push(&inputs[2].sample(), 60).unwrap();
    let batch = rig.pull();
    assert_eq!(members_of(batch.buffer().unwrap()), [(30, 60)]);
    assert_slots(&batch, &inputs[2..], "width=64 height=64");
    assert!(split(&batch)[1..].iter().all(|slot| slot.bytes == padding));
    rig.cameras[2].end();
    rig.finish().unwrap();
}

fn the_batch_size_comes_from_the_property_downstream_or_the_pads(backend: Backend) {
    let sample = Frame::noise("NV12", (8, 8)).sample();
    for (settings, dimensions) in [
        (SMALL, "40:24:3:3"),
        ("width=8 height=8 batch-size=5 layout=nhwc", "3:8:8:5"),
        ("! other/tensors,dimensions=16:8:3:7", "16:8:3:7"),
        ("! other/tensors,width=8,height=4,batch=2", "8:4:3:2"),
        ("width=1 height=600 batch-size=1024", "1:600:3:1024"),
    ] {
        if dimensions.ends_with("1024") && backend == Backend::Cuda && cuda::is_stand_in() {
            continue;
        }
        let batch = exchange(&rig(backend, 3, settings), &vec![sample.clone(); 3]);
        assert_eq!(batch.caps().unwrap().structure(0).unwrap().get("dimensions"), Ok(dimensions));
        let floats: usize =
            dimensions.split(':').map(|side| side.parse::<usize>().unwrap()).product();
        assert_eq!(batch.buffer().unwrap().size(), 4 * floats);
        if let [.., last] = &split(&batch)[3.min(split(&batch).len())..] {
            assert!(last.floats().iter().all(|&value| value == 114.0 / 255.0));
        }
    }
}

fn files_lose_nothing_to_a_slow_consumer_or_to_few_slots(backend: Backend) {
    let lengths = [30, 12, 30, 1, 25];
    let source = |(index, length)| {
        format!(
            "videotestsrc num-buffers={length} ! video/x-raw,width=16,height=16,framerate=25/1 ! batch.sink_{index} "
        )
    };
    let sources: String = lengths.iter().enumerate().map(source).collect();
    for slots in [2, 5] {
        let batcher = format!(
            "cudabatch name=batch {SMALL} batch-size={slots} ! identity sleep-time=3000 ! {SINK}"
        );
        let pipeline = Pipeline::new(backend, &format!("{batcher} {sources}"));
        pipeline.play().and_then(|()| pipeline.finish()).unwrap();
        let (mut seen, mut last) = (vec![Vec::new(); lengths.len()], None);
        while let Some(batch) =
            pipeline.named::<AppSink>("sink").try_pull_sample(gst::ClockTime::ZERO)
        {
            let members = members_of(batch.buffer().unwrap());
            assert!(members.is_sorted_by(|a, b| a.0 < b.0) && members.len() <= slots);
            members.into_iter().for_each(|(source, time)| seen[source as usize].push(time));
            assert!(std::mem::replace(&mut last, batch.buffer().unwrap().pts()) <= last);
        }
        assert_eq!(
            seen,
            lengths.map(|length| (0..length).map(|frame| 40 * frame).collect::<Vec<u64>>())
        );
    }
}

fn a_bad_frame_is_dropped_counted_and_warned_of(backend: Backend) {
    let (rig, good) = (rig(backend, 3, SMALL), Frame::noise("NV12", (32, 16)));
    let short = good.sample_of(gst::Buffer::from_slice([0; 5]));
    rig.batch.static_pad("sink_2").unwrap().set_property_from_str("crop", "<0,0,99,99>");
    for time in [0, 40] {
        (0..2).for_each(|_| assert!(rig.cameras[1].push(&short, time).is_ok()));
        rig.cameras.iter().for_each(|camera| assert!(camera.push(&good.sample(), time).is_ok()));
        let batch = rig.pull();
        assert_eq!(members_of(batch.buffer().unwrap()), [(0, time), (1, time)]);
        assert_slots(&batch, &[good.clone(), good.clone()], SMALL);
    }
    let counts =
        [0, 1, 2].map(|source| ["frames", "drops"].map(|name| rig.stat::<u64>(source, name)));
    assert_eq!(counts, [[2, 0], [2, 4], [0, 2]]);
    let warnings = rig.warnings();
    let count = |pad, cause| {
        warnings.iter().filter(|text| text.contains(pad) && text.contains(cause)).count()
    };
    assert_eq!(
        (
            count("sink_1", "only 5 bytes"),
            count("sink_2", "within the 32x16 frame"),
            warnings.len()
        ),
        (2, 1, 3)
    );
}

fn bad_settings_are_errors(backend: Backend) {
    for (settings, cause) in [
        ("std=\"<0>\"", "std must not be 0"),
        ("crop=\"<1,2>\"", "must be <x,y,width,height>"),
        ("batch-size=1024", "1024 x 640x640 float32 tensor takes more than 2 GiB"),
        ("batch-size=2 ! other/tensors,dimensions=8:8:3:4", "Cannot negotiate"),
    ] {
        let rig = rig(backend, 1, settings);
        let sample = Frame::noise("NV12", (8, 8)).sample();
        eventually("a refusal", || rig.cameras[0].push(&sample, 0).is_err());
        let failure = rig.finish().unwrap_err();
        assert!(matches!(&failure.ours[..], [error] if error.contains(cause)), "{failure:?}");
    }
    let batch = gst::ElementFactory::make("cudabatch").build().unwrap();
    let names = ["sink_3", "sink_03", "sink_4294967295", "sink_%u"]
        .map(|name| batch.request_pad_simple(name).map(|pad| pad.name()));
    assert_eq!(names, [Some("sink_3".into()), None, None, Some("sink_0".into())]);
}

fn settings_change_while_playing(backend: Backend) {
    let (rig, input) = (rig(backend, 1, SMALL), [Frame::noise("NV12", (33, 7))]);
    let mut settings = SMALL.to_owned();
    for (name, value) in
        [("pad-value", "3"), ("width", "17"), ("batch-size", "2"), ("fit", "cover")]
    {
        rig.batch.set_property_from_str(name, value);
        settings += &format!(" {name}={value}");
        assert_slots(&exchange(&rig, &[input[0].sample()]), &input, &settings);
    }
    assert_eq!(split(&exchange(&rig, &[input[0].sample()])).len(), 2);
}

fn a_derived_picture_leads_back_to_its_source(backend: Backend) {
    let chain =
        format!("cudaletterbox width=50 height=50 ! batch.sink_4 cudabatch name=batch {SMALL}");
    let batch = convert_sample(backend, &Frame::noise("NV12", (200, 100)).sample(), &chain);
    let [slot] = &slots_of(batch.buffer().unwrap())[..] else { panic!("one slot") };
    assert_eq!((slot.get("source"), slot.get("source-width")), (Ok(4), Ok(200)));
}

fn a_seek_reaches_every_camera(backend: Backend) {
    let source = "videotestsrc ! video/x-raw,width=16,height=16,framerate=25/1";
    let sink = "appsink name=sink sync=false max-buffers=1";
    let pipeline = Pipeline::new(
        backend,
        &format!("cudabatch name=b {SMALL} ! {sink} {source} ! b.sink_0 {source} ! b.sink_1"),
    );
    let expect = |time| {
        let batch = pipeline.pull().buffer_owned().unwrap();
        assert_eq!(members_of(&batch), [(0, time), (1, time)]);
        assert_eq!(batch.pts(), Some(gst::ClockTime::from_mseconds(time)));
    };
    for stopped in [gst::State::Ready, gst::State::Null] {
        pipeline.play().unwrap();
        expect(0);
        // The first flushes a running stream, and the second revives an ended one.
        for first in [400, 160] {
            let [start, stop] = [first, first + 79].map(gst::ClockTime::from_mseconds);
            pipeline
                .seek(
                    1.0,
                    gst::SeekFlags::FLUSH,
                    gst::SeekType::Set,
                    start,
                    gst::SeekType::Set,
                    stop,
                )
                .unwrap();
            [first, first + 40].into_iter().for_each(expect);
            pipeline.finish().unwrap();
        }
        pipeline.set_state(stopped).unwrap();
    }
}

fn a_seek_that_one_camera_cannot_follow_changes_nothing(backend: Backend) {
    let other = "videotestsrc ! video/x-raw,width=16,height=16,framerate=25/1 ! batch.sink_1";
    let rig = Rig::new(backend, &[0], false, &format!("{SMALL} ! {SINK} {other}"));
    for time in [0, 40] {
        rig.cameras[0].push(&Frame::noise("NV12", (8, 8)).sample(), time).unwrap();
        assert_eq!(members_of(rig.pull().buffer().unwrap()), [(0, time), (1, time)]);
        assert!(rig.seek_simple(gst::SeekFlags::FLUSH, gst::ClockTime::SECOND).is_err());
    }
}

fn nothing_leaks(backend: Backend) {
    let work = || {
        let rest = format!(
            "{SMALL} ! cudarestore name=r r.src_0 ! {SINK} r.src_1 ! fakesink r.src_9 ! fakesink"
        );
        let rig = Rig::new(backend, &[0, 1], false, &rest);
        for sample in in_each_memory(backend, &Frame::noise("NV12", (33, 7)), 3, 1) {
            exchange(&rig, &[sample.clone(), sample.clone()]);
            rig.batch.property::<gst::Structure>("stats");
        }
        // This one is still waiting at the stop.
        rig.cameras[0].push(&Frame::noise("RGB", (4, 4)).sample(), 0).unwrap();
    };
    work();
    assert_no_leak(|()| "cudabatch and cudarestore".into(), work);
}

fn a_batch_is_one_launch(backend: Backend) {
    let rig = rig(backend, 3, &format!("{SMALL} batch-size=5"));
    let samples = [("NV12", 64), ("YUY2", 30), ("BGR", 9)]
        .map(|(format, side)| Frame::noise(format, (side, side)).cuda_sample(0, 16));
    drop([(); 3].map(|()| exchange(&rig, &samples)));
    let counters = ["cuLaunchKernel", "waits", "allocations", "bytes down", "bytes within"];
    let before = counters.map(cuda::stand_in_count);
    (0..10).for_each(|_| drop(exchange(&rig, &samples)));
    let after = counters.map(cuda::stand_in_count);
    let waits = if has_streams() { 0 } else { 10 };
    assert_eq!(std::array::from_fn(|index| after[index] - before[index]), [10, waits, 0, 0, 0]);
}

/// Two producers have small pools and streams of their own. Each stream in turn is 50 ms late.
fn slow_streams_are_ordered_both_ways(backend: Backend) {
    let frame = |level| Frame::filled("RGBA", (8, 8), level);
    let producers = [(); 2]
        .map(|()| Pipeline::around(backend, &format!("cudamorph iterations=0 ! {CUDA_VIDEO}")));
    producers.iter().for_each(|producer| producer.play().unwrap());
    let rig = rig(backend, 2, "width=8 height=8 keep-frames=false ! other/tensors,types=uint8");
    let produce = |level: u8| {
        [0, 1].map(|side| producers[side].exchange(&frame(level + side as u8).sample()))
    };
    let mut markers = produce(0).to_vec();
    markers.push(exchange(&rig, &markers));
    // Enough buffers that no pool allocates, and so waits, while a stream is held up.
    drop([0; 3].map(produce));
    drop([0; 10].map(|level| exchange(&rig, &produce(level))));

    for (marker, first) in markers.iter().zip([10, 50, 90]) {
        let _gate = cuda::Gate::on_stream_of(marker.buffer().unwrap(), Duration::from_millis(50));
        let levels = (first..first + 16).step_by(2);
        let batches: Vec<_> = levels.clone().map(|level| exchange(&rig, &produce(level))).collect();
        for (batch, level) in batches.iter().zip(levels) {
            assert_eq!(Frame::from_sample(batch).bytes, [[level; 192], [level + 1; 192]].concat());
        }
    }
}

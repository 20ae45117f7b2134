//! What every element must do. These tests walk the plugin's elements and their pad templates, so
//! a new element needs only its function in `tests/oracle.py`.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};

use gst::prelude::*;

use crate::support::*;

trials! {
    #![Pixels]
    Nothing => [defaults_are_what_gst_inspect_shows],
    EachBackend => [
        every_format_negotiates_in_every_memory,
        #[ReadsPadding] tiny_odd_and_padded_frames,
        input_is_never_modified,
        caps_change_mid_stream,
        flush_seek_eos_and_restart,
        #[ReadsPadding] properties_change_from_another_thread,
        timestamps_flags_and_metas_survive,
        short_buffers_are_errors,
        lying_metas_are_errors,
    ],
}

pub struct Subject {
    pub name: String,
    /// Video formats.
    pub inputs: Vec<String>,
    /// Video formats and tensor types.
    outputs: Vec<String>,
    /// Whether it compares a frame with those before, and so makes nothing of the first.
    remembers: bool,
}

/// Leaves out batches of grey pictures, which `motion_batches` tests.
fn formats_in(caps: &gst::Caps) -> Vec<String> {
    let mut formats = BTreeSet::new();
    for structure in caps.iter().filter(|it| !it.has_field("channels")) {
        let value = structure.value("types").or_else(|_| structure.value("format")).unwrap();
        let values =
            value.get::<gst::List>().map_or_else(|_| vec![value.clone()], |list| list.to_vec());
        formats.extend(values.iter().map(|value| value.get::<String>().unwrap()));
    }
    formats.into_iter().collect()
}

pub fn elements() -> Vec<gst::Element> {
    let features = gst::Registry::get().features_by_plugin("cudavision");
    assert!(!features.is_empty());
    features
        .iter()
        .map(|feature| gst::ElementFactory::make(&feature.name()).build().unwrap())
        .collect()
}

/// The elements that turn one frame into another. The others have modules of their own.
pub fn subjects() -> Vec<Subject> {
    let elements = elements();
    let base = glib::Type::from_name("GstCudaVisionVideoFilter").expect("the filters' base class");
    let subject = |element: &gst::Element| {
        let formats = |pad| Some(formats_in(&element.static_pad(pad)?.pad_template_caps()));
        let is_filter = element.type_().is_a(base);
        let name = element.factory().filter(|_| is_filter)?.name().to_string();
        let remembers = name == "cudamotion";
        Some(Subject { name, inputs: formats("sink")?, outputs: formats("src")?, remembers })
    };
    elements.iter().filter_map(subject).collect()
}

impl Subject {
    /// In NV12 if the element takes it.
    pub fn input(&self, size: (u32, u32), seed: u64) -> Frame {
        Frame::seeded(
            self.inputs.iter().find(|format| *format == "NV12").unwrap_or(&self.inputs[0]),
            size,
            seed,
        )
    }

    fn pipeline(&self, backend: Backend) -> Pipeline {
        Pipeline::around(backend, &self.name)
    }

    fn input_that_gives(&self, backend: Backend, output: &str) -> String {
        let pipeline =
            Pipeline::around(backend, &format!("{} ! {}", self.name, output_caps(output)));
        formats_in(&pipeline.ours()[0].static_pad("sink").unwrap().query_caps(None)).remove(0)
    }

    /// What an element that remembers sees before `input`: that, with a third of its bytes redrawn.
    fn earlier(&self, input: &Frame) -> Option<Frame> {
        self.remembers.then(|| {
            let (mut earlier, mut random) = (input.clone(), fastrand::Rng::with_seed(1));
            for byte in &mut earlier.bytes {
                *byte = if random.u8(..3) == 0 { random.u8(..) } else { *byte };
            }
            earlier
        })
    }

    /// What to send so that the last output is that of `sample`, which holds `input`.
    pub fn samples(&self, input: &Frame, sample: &gst::Sample) -> Vec<gst::Sample> {
        // Other caps would make it forget.
        let is_cuda = cuda::is_cuda(sample.buffer().unwrap());
        let alike = |frame: Frame| if is_cuda { frame.cuda_sample(0, 64) } else { frame.sample() };
        self.earlier(input).map(alike).into_iter().chain([sample.clone()]).collect()
    }

    #[track_caller]
    fn convert(
        &self,
        backend: Backend,
        input: &Frame,
        sample: &gst::Sample,
        chain: &str,
    ) -> gst::Sample {
        let samples = self.samples(input, sample);
        let mut outputs = run(backend, chain, &samples).expect(chain);
        assert_eq!(outputs.len(), samples.len(), "{input} ! {chain}");
        outputs.pop().unwrap()
    }

    /// `output` is the last of what [`Self::samples`] gave.
    #[track_caller]
    fn assert_right(&self, input: &Frame, output: &gst::Sample) {
        self.assert_follows(self.earlier(input).as_ref(), input, output);
    }

    /// `earlier` is the one frame that the element has seen since it started or forgot.
    #[track_caller]
    fn assert_follows(&self, earlier: Option<&Frame>, input: &Frame, output: &gst::Sample) {
        let (made, what) = (Frame::from_sample(output), format!("{input} ! {}", self.name));
        let Some(earlier) = earlier.filter(|_| self.remembers) else {
            return made.assert_equals(&expected(input, &self.name, &made.format), &what);
        };
        expected(earlier, &self.name, &made.format);
        made.assert_equals(&expected_next(input, &self.name, &made.format), &what);
        assert!(made.bytes.len() == 1 || !is_flat(&made), "{what} proves nothing");
    }
}

fn is_flat(frame: &Frame) -> bool {
    frame.bytes.iter().all(|&byte| byte == frame.bytes[0])
}

fn own_properties(element: &gst::Element) -> Vec<glib::ParamSpec> {
    let all = element.list_properties().into_iter();
    all.filter(|property| property.owner_type().name().starts_with("GstCudaVision")).collect()
}

/// `frame` in each kind of memory that the backend has.
pub fn in_each_memory(
    backend: Backend,
    frame: &Frame,
    padding: usize,
    alignment: usize,
) -> Vec<gst::Sample> {
    let on_device = (backend == Backend::Cuda).then(|| frame.cuda_sample(padding, alignment));
    [frame.sample_of(frame.padded(padding))].into_iter().chain(on_device).collect()
}

fn defaults_are_what_gst_inspect_shows(_: Backend) {
    for element in elements() {
        let is_report = |it: &glib::ParamSpec| it.value_type() == gst::Structure::static_type();
        for property in own_properties(&element).into_iter().filter(|it| !is_report(it)) {
            // Only an unset string has no text.
            let (actual, shown) =
                (element.property_value(property.name()), property.default_value());
            assert_eq!(actual.serialize().ok(), shown.serialize().ok(), "{}", property.name());
            assert!(property.blurb().is_some_and(|blurb| blurb != property.name()));
        }
    }
}

fn every_format_negotiates_in_every_memory(backend: Backend) {
    let features: &[&str] =
        if backend == Backend::Cuda { &["", "(memory:CUDAMemory)"] } else { &[""] };
    for subject in subjects() {
        let by_input = subject
            .inputs
            .iter()
            .map(|input| (input.clone(), "video/x-raw,pixel-aspect-ratio=1/1".to_owned()));
        let by_output = subject
            .outputs
            .iter()
            .map(|output| (subject.input_that_gives(backend, output), output_caps(output)));
        for (format, caps) in by_input.chain(by_output) {
            let input = Frame::noise(&format, (130, 6));
            for sample in in_each_memory(backend, &input, 0, 64) {
                for feature in features {
                    let caps = caps.replacen(',', &format!("{feature},"), 1);
                    let chain = format!("{} ! {caps}", subject.name);
                    let output = subject.convert(backend, &input, &sample, &chain);
                    assert!(output.caps().unwrap().is_subset(&caps.parse::<gst::Caps>().unwrap()));
                    assert!(
                        feature.is_empty() || cuda::is_only_on_device(output.buffer().unwrap())
                    );
                    subject.assert_right(&input, &output);
                }
            }
        }
    }
}

fn tiny_odd_and_padded_frames(backend: Backend) {
    for subject in subjects() {
        for format in &subject.inputs {
            for (size, padding, alignment) in [((1, 1), 0, 1), ((35, 3), 7, 1), ((35, 3), 20, 16)] {
                let input = Frame::noise(format, size);
                for sample in in_each_memory(backend, &input, padding, alignment) {
                    let output = subject.convert(backend, &input, &sample, &subject.name);
                    subject.assert_right(&input, &output);
                }
            }
        }
    }
}

fn input_is_never_modified(backend: Backend) {
    for subject in subjects() {
        let (name, input) = (&subject.name, subject.input((33, 17), 1));
        let after_tee =
            format!("tee name=fork ! queue ! {name} ! fakesink async=false fork. ! queue ! {name}");
        for chain in [name, &after_tee] {
            // Twins, since looking at CUDA memory first would leave a copy on the host to compare.
            let [samples, twins] = [(); 2].map(|()| in_each_memory(backend, &input, 20, 16));
            for (sample, twin) in samples.iter().zip(twins) {
                subject.assert_right(&input, &subject.convert(backend, &input, sample, chain));
                let [after, before] = [sample, &twin]
                    .map(|sample| sample.buffer().unwrap().map_readable().unwrap().to_vec());
                assert!(after == before, "{chain} changed its input");
            }
        }
    }
}

fn caps_change_mid_stream(backend: Backend) {
    for subject in subjects() {
        let sizes = [(64, 6), (33, 7), (6, 90)].into_iter().cycle();
        let inputs: Vec<_> = subject
            .inputs
            .iter()
            .zip(sizes)
            .map(|(format, size)| Frame::noise(format, size))
            .collect();
        let (mut samples, mut checks) = (Vec::new(), Vec::new());
        for input in &inputs {
            for sample in in_each_memory(backend, input, 0, 16) {
                samples.extend(subject.samples(input, &sample));
                checks.push((input, samples.len() - 1));
            }
        }
        let outputs = run(backend, &subject.name, &samples).unwrap();
        assert_eq!(outputs.len(), samples.len());
        checks.into_iter().for_each(|(input, index)| subject.assert_right(input, &outputs[index]));
    }
}

fn flush_seek_eos_and_restart(backend: Backend) {
    let time_of = |frame: u64| gst::ClockTime::from_mseconds(40 * frame);
    for subject in subjects() {
        let source = format!(
            "videotestsrc pattern=smpte100 horizontal-speed=7 ! {}",
            subject.input((96, 8), 0).caps()
        );
        let sink = "appsink name=sink sync=false max-buffers=1";
        let plain = Pipeline::new(backend, &format!("{source} ! {sink}"));
        plain.play().unwrap();
        let inputs: Vec<_> = (0..12).map(|_| Frame::from_sample(&plain.pull())).collect();

        let pipeline = Pipeline::new(backend, &format!("{source} ! {} ! {sink}", subject.name));
        let expect_two = |first: u64| {
            for (frame, earlier) in [(first, None), (first + 1, Some(&inputs[first as usize]))] {
                let output = pipeline.pull();
                assert_eq!(output.buffer().unwrap().pts(), Some(time_of(frame)));
                subject.assert_follows(earlier, &inputs[frame as usize], &output);
            }
        };
        for stopped in [gst::State::Ready, gst::State::Null, gst::State::Null] {
            pipeline.play().unwrap();
            expect_two(0);
            // The first seek flushes a running stream, and the second revives an ended one.
            for first in [9, 4] {
                let (flags, set) = (gst::SeekFlags::FLUSH, gst::SeekType::Set);
                pipeline
                    .seek(
                        1.0,
                        flags,
                        set,
                        time_of(first),
                        set,
                        time_of(first + 2) - gst::ClockTime::MSECOND,
                    )
                    .unwrap();
                expect_two(first);
                pipeline.finish().unwrap();
            }
            pipeline.set_state(stopped).unwrap();
        }
    }
}

/// A value beside the default; `None` for lists, whose elements have no range to pick from.
fn another_value(property: &glib::ParamSpec) -> Option<String> {
    if let Some(choice) = property.downcast_ref::<glib::ParamSpecEnum>() {
        return Some(choice.enum_class().values().last()?.nick().into());
    }
    let default = property.default_value();
    if let Ok(flag) = default.get::<bool>() {
        return Some((!flag).to_string());
    }
    let greatest = None
        .or(property.downcast_ref::<glib::ParamSpecUInt>().map(|it| it.maximum().into()))
        .or(property.downcast_ref::<glib::ParamSpecInt>().map(|it| it.maximum().into()))
        .or(property.downcast_ref::<glib::ParamSpecDouble>().map(|it| it.maximum()))?;
    let number = default.transform::<i32>().ok()?.get::<i32>().ok()?;
    Some(if f64::from(number + 1) > greatest { number - 1 } else { number + 1 }.to_string())
}

/// Each frame is whole: what one of the two values gives when it is set from the start.
fn properties_change_from_another_thread(backend: Backend) {
    for subject in subjects() {
        let input = subject.input((90, 4), 2);
        let samples = subject.samples(&input, &input.sample());
        // A property may make it forget the earlier frame, and then the last is like a first.
        let outcomes = |chain: &str| -> Vec<_> {
            run(backend, chain, &samples).unwrap().iter().map(Frame::from_sample).collect()
        };
        let (with_default, pipeline) = (outcomes(&subject.name), subject.pipeline(backend));
        let next = || {
            if subject.remembers {
                pipeline.set_state(gst::State::Ready).unwrap();
                pipeline.play().unwrap();
            }
            let mut outputs: Vec<_> = samples.iter().map(|it| pipeline.exchange(it)).collect();
            outputs.pop().unwrap()
        };
        let mut has_seen_something = false;
        pipeline.play().unwrap();
        let element = &pipeline.ours()[0];
        for property in own_properties(element) {
            let is_live = property.flags().contains(gst::PARAM_FLAG_MUTABLE_PLAYING);
            // The output is a picture, for which a divisor is an error.
            let is_live = is_live && property.name() != "divisor";
            let Some(other) = another_value(&property).filter(|_| is_live) else { continue };
            let (name, default) = (property.name(), property.default_value().serialize().unwrap());
            let chain = format!("{} {name}={other}", subject.name);
            let with_other = outcomes(&chain);

            let is_done = AtomicBool::new(false);
            let outputs = std::thread::scope(|scope| {
                let pulling = scope.spawn(|| {
                    let outputs = catch_unwind(AssertUnwindSafe(|| [(); 6].map(|()| next())));
                    is_done.store(true, Ordering::Relaxed);
                    outputs
                });
                while !is_done.load(Ordering::Relaxed) {
                    for value in [other.as_str(), &default] {
                        element.set_property_from_str(name, value);
                        std::thread::sleep(std::time::Duration::from_micros(fastrand::u64(..200)));
                    }
                }
                pulling.join().unwrap().expect(&chain)
            });
            for made in outputs.iter().map(Frame::from_sample) {
                assert!(
                    with_default.iter().chain(&with_other).any(|it| it.bytes == made.bytes),
                    "{chain} gave a {made} of neither value"
                );
                has_seen_something |= !is_flat(&made);
            }
        }
        assert!(has_seen_something || !subject.remembers);
    }
}

fn timestamps_flags_and_metas_survive(backend: Backend) {
    let (time, flags) =
        (gst::ClockTime::from_mseconds, gst::BufferFlags::MARKER | gst::BufferFlags::GAP);
    for subject in subjects() {
        let (frame, pipeline) = (subject.input((64, 4), 3), subject.pipeline(backend));
        pipeline.play().unwrap();
        // Several, since a pool's buffer must not keep the metas of its last use.
        for index in 0..3 {
            let mut buffer = frame.buffer();
            let input = buffer.make_mut();
            input.set_pts(time(40 * index));
            input.set_duration(time(40));
            input.set_offset(index);
            input.set_flags(flags);
            gst::ReferenceTimestampMeta::add(
                input,
                &gst::Caps::new_empty_simple("timestamp/x-ntp"),
                time(index),
                None,
            );

            let output = pipeline.exchange(&frame.sample_of(buffer)).buffer_owned().unwrap();
            assert_eq!(
                (output.pts(), output.duration(), output.offset()),
                (Some(time(40 * index)), Some(time(40)), index)
            );
            assert!(output.flags().contains(flags));
            let stamps: Vec<_> = output
                .iter_meta::<gst::ReferenceTimestampMeta>()
                .map(|meta| meta.timestamp())
                .collect();
            assert_eq!(stamps, [time(index)]);
        }
    }
}

fn short_buffers_are_errors(backend: Backend) {
    for subject in subjects() {
        let (frame, pipeline) = (subject.input((32, 4), 4), subject.pipeline(backend));
        for size in [0, 1, frame.bytes.len() / 2, frame.bytes.len() - 1] {
            let sample = frame.sample_of(gst::Buffer::from_slice(vec![0; size]));
            pipeline.assert_refuses(&sample, &format!("the buffer has only {size} bytes"));
        }
        let outputs = pipeline.run(&subject.samples(&frame, &frame.sample())).unwrap();
        subject.assert_right(&frame, outputs.last().unwrap());
    }
}

fn lying_metas_are_errors(backend: Backend) {
    let frame = Frame::noise("NV12", (32, 32));
    let on_device = (backend == Backend::Cuda).then(|| cuda::upload(&frame.bytes));
    for memory in on_device.into_iter().chain([frame.buffer()]) {
        let lie =
            |offsets: &[usize], strides: &[i32]| frame.described(memory.clone(), offsets, strides);
        let other = |format, size| {
            Frame::noise(format, size).described(memory.clone(), &[0, 1024], &[32, 32])
        };
        let mut cropped = lie(&[0, 1024], &[32, 32]);
        gst_video::VideoCropMeta::add(cropped.make_mut(), (u32::MAX, 2, 32, 32));
        for (buffer, cause) in [
            (lie(&[0, 1025], &[32, 32]), "plane 1 is impossible: it ends at byte 1537"),
            (lie(&[usize::MAX, 1024], &[32, 32]), "plane 0 is impossible: it ends at byte"),
            (lie(&[0, 1024], &[i32::MAX, 32]), "plane 0 is impossible: it ends at byte"),
            (lie(&[0, 1024], &[31, 32]), "its stride is 31, but a row takes 32 bytes"),
            (lie(&[0, 1024], &[32, 0]), "its stride is 0"),
            (lie(&[992, 1024], &[-32, 32]), "its stride is -32"),
            (lie(&[0], &[32]), "has 1 plane(s) of NV12"),
            (other("NV21", (32, 32)), "has 2 plane(s) of NV21"),
            (other("NV12", (32, 16)), "is 32x16, too small for 32x32"),
            (cropped, "too small for 32x32 at (4294967295, 2)"),
        ] {
            for subject in subjects().iter().filter(|it| it.inputs.contains(&frame.format)) {
                subject.pipeline(backend).assert_refuses(&frame.sample_of(buffer.clone()), cause);
            }
        }
    }
    for subject in subjects().iter().filter(|it| !it.inputs.contains(&frame.format)) {
        let frame = subject.input((32, 32), 1);
        let zeros = frame.planes().into_iter().map(|_| (0, 0)).unzip::<_, _, Vec<_>, Vec<_>>();
        let lie = frame.sample_of(frame.described(frame.buffer(), &zeros.0, &zeros.1));
        subject.pipeline(backend).assert_refuses(&lie, "its stride is 0");
    }
}

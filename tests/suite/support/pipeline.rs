//! Runs pipelines, with a time limit on every wait.

use std::ops::Deref;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use gst::prelude::*;
use gst_app::{AppSink, AppSrc};

use super::{Backend, Frame};

/// Long enough for a run under compute-sanitizer.
pub const TIMEOUT: gst::ClockTime = gst::ClockTime::from_seconds(120);
pub const CUDA_VIDEO: &str = "video/x-raw(memory:CUDAMemory)";

/// The errors that a pipeline posted.
#[derive(Debug)]
pub struct Failure {
    pub ours: Vec<String>,
    /// With their debug text, which is where a source says "not-negotiated".
    pub others: Vec<String>,
}

/// A pipeline whose elements of ours all use one backend. Dropping it stops it.
pub struct Pipeline {
    pipeline: gst::Pipeline,
    backend: Backend,
    /// What a look for errors has taken off the bus.
    has_ended: AtomicBool,
    passed_over: Mutex<Vec<gst::Message>>,
}

impl Deref for Pipeline {
    type Target = gst::Pipeline;

    fn deref(&self) -> &gst::Pipeline {
        &self.pipeline
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        let _ = self.set_state(gst::State::Null);
    }
}

fn is_ours(object: &impl IsA<glib::Object>) -> bool {
    object.type_().name().starts_with("GstCudaVision")
}

impl Pipeline {
    pub fn new(backend: Backend, description: &str) -> Self {
        let flags = gst::ParseFlags::FATAL_ERRORS;
        let parsed = gst::parse::launch_full(description, None, flags);
        let pipeline =
            parsed.unwrap_or_else(|error| panic!("{description}: {error}")).downcast().unwrap();
        let pipeline =
            Self { pipeline, backend, has_ended: false.into(), passed_over: Mutex::default() };
        for element in pipeline.ours().iter().filter(|element| element.has_property("backend")) {
            // The stand-in has no decoder.
            let may_fall_back =
                element.is::<gst::Bin>() && backend == Backend::Cuda && super::cuda::is_stand_in();
            element.set_property_from_str(
                "backend",
                if may_fall_back { "auto" } else { backend.nick() },
            );
        }
        for element in pipeline.ours().iter().filter(|element| element.has_property("provider")) {
            if backend == Backend::Cuda {
                element.set_property_from_str("provider", &super::models::provider());
            }
        }
        pipeline
    }

    /// `middle` between an `appsrc` and an `appsink`.
    pub fn around(backend: Backend, middle: &str) -> Self {
        let sink =
            "appsink name=sink sync=false async=false wait-on-eos=false enable-last-sample=false";
        Self::new(backend, &format!("appsrc name=source format=time ! {middle} ! {sink}"))
    }

    /// Our elements, from the source on.
    pub fn ours(&self) -> Vec<gst::Element> {
        let mut ours: Vec<_> =
            self.iterate_sorted().into_iter().flatten().filter(is_ours).collect();
        ours.reverse();
        ours
    }

    pub fn named<T: IsA<gst::Element>>(&self, name: &str) -> T {
        self.by_name(name).unwrap().dynamic_cast().unwrap()
    }

    pub fn play(&self) -> Result<(), Failure> {
        self.set_state(gst::State::Playing).map_err(|_| self.failure(None))?;
        for element in self.ours().iter().filter(|element| element.has_property("active-backend")) {
            assert_eq!(
                element.property_value("active-backend").serialize().unwrap(),
                self.backend.nick()
            );
        }
        Ok(())
    }

    pub fn push(&self, sample: &gst::Sample) {
        // After an error the source refuses; the bus says why.
        let _ = self.named::<AppSrc>("source").push_sample(sample);
    }

    /// Sends the sample twice, since a repeated fault must not repeat the error.
    #[track_caller]
    pub fn assert_refuses(&self, sample: &gst::Sample, cause: &str) {
        let failure = self.run(&[sample.clone(), sample.clone()]).expect_err(cause);
        assert!(
            matches!(&failure.ours[..], [error] if error.contains(cause)),
            "{cause:?} in {failure:?}"
        );
    }

    /// Sends one sample through a playing pipeline.
    pub fn exchange(&self, sample: &gst::Sample) -> gst::Sample {
        self.push(sample);
        self.pull()
    }

    pub fn pull(&self) -> gst::Sample {
        let sink = self.named::<AppSink>("sink");
        let start = std::time::Instant::now();
        while start.elapsed() < TIMEOUT.into() {
            if let Some(sample) = sink.try_pull_sample(gst::ClockTime::from_mseconds(100)) {
                return sample;
            }
            let failure = self.failure(None);
            assert!(failure.ours.is_empty() && failure.others.is_empty(), "{failure:?}");
            // The sink does not wait if an earlier run ended with EOS.
            std::thread::yield_now();
        }
        panic!("no sample came out");
    }

    /// Waits for the end of the stream.
    pub fn finish(&self) -> Result<(), Failure> {
        if self.has_ended.swap(false, Ordering::Relaxed) {
            return Ok(());
        }
        let kinds = [gst::MessageType::Eos, gst::MessageType::Error, gst::MessageType::Warning];
        let deadline = std::time::Instant::now() + TIMEOUT.into();
        let message = loop {
            let left = deadline.saturating_duration_since(std::time::Instant::now());
            let left = gst::ClockTime::try_from(left).unwrap();
            let message = self.bus().unwrap().timed_pop_filtered(left, &kinds);
            let message = message.expect("the pipeline hangs");
            if message.type_() != gst::MessageType::Warning {
                break message;
            }
            self.passed_over.lock().unwrap().push(message);
        };
        if message.type_() == gst::MessageType::Eos {
            return Ok(());
        }
        // Stopping joins the threads, so that all errors that were on their way get counted.
        self.set_state(gst::State::Ready).unwrap();
        Err(self.failure(Some(message)))
    }

    /// Takes what is on the bus, and gives our warnings. Panics on an error.
    #[track_caller]
    pub fn warnings(&self) -> Vec<String> {
        let text = |message: gst::Message| match message.view() {
            gst::MessageView::Warning(warning) if message.src().is_some_and(is_ours) => {
                Some(warning.error().to_string())
            }
            gst::MessageView::Error(error) => panic!("{error:?}"),
            _ => None,
        };
        let earlier = std::mem::take(&mut *self.passed_over.lock().unwrap());
        earlier.into_iter().chain(self.bus().unwrap().iter()).filter_map(text).collect()
    }

    fn failure(&self, first: Option<gst::Message>) -> Failure {
        let is_running = first.is_none();
        let mut failure = Failure { ours: Vec::new(), others: Vec::new() };
        for message in first.into_iter().chain(self.bus().unwrap().iter()) {
            match message.view() {
                gst::MessageView::Error(error) if message.src().is_some_and(is_ours) => {
                    failure.ours.push(error.error().to_string());
                }
                gst::MessageView::Error(error) => {
                    failure.others.push(format!("{} {:?}", error.error(), error.debug()))
                }
                gst::MessageView::Warning(_) => {
                    self.passed_over.lock().unwrap().push(message.clone())
                }
                gst::MessageView::Eos(_) if is_running => {
                    self.has_ended.store(true, Ordering::Relaxed)
                }
                _ => {}
            }
        }
        failure
    }

    /// Plays `samples` through a pipeline made by [`Self::around`].
    pub fn run(&self, samples: &[gst::Sample]) -> Result<Vec<gst::Sample>, Failure> {
        self.play()?;
        samples.iter().for_each(|sample| self.push(sample));
        let _ = self.named::<AppSrc>("source").end_of_stream();
        self.drain()
    }

    /// Waits for the end of the stream, and gives what the sink holds.
    pub fn drain(&self) -> Result<Vec<gst::Sample>, Failure> {
        self.finish()?;
        let sink = self.named::<AppSink>("sink");
        Ok(std::iter::from_fn(|| sink.try_pull_sample(gst::ClockTime::ZERO)).collect())
    }
}

pub fn run(
    backend: Backend,
    middle: &str,
    samples: &[gst::Sample],
) -> Result<Vec<gst::Sample>, Failure> {
    Pipeline::around(backend, middle).run(samples)
}

/// Polls until `holds`.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = std::time::Instant::now();
    while !holds() {
        assert!(start.elapsed().as_secs() < 30, "{what} never came true");
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
}

/// Calls `visit` with each buffer that passes the pad.
pub fn watch(
    element: &gst::Element,
    pad: &str,
    visit: impl Fn(&gst::Buffer) + Send + Sync + 'static,
) {
    element.static_pad(pad).unwrap().add_probe(gst::PadProbeType::BUFFER, move |_, probe| {
        visit(probe.buffer().unwrap());
        gst::PadProbeReturn::Ok
    });
}

/// The caps that ask for a video format or a tensor type.
pub fn output_caps(output: &str) -> String {
    match output {
        "float32" | "float16" | "uint8" | "int32" => format!("other/tensors,types={output}"),
        _ => format!("video/x-raw,format={output}"),
    }
}

#[track_caller]
pub fn convert_sample(backend: Backend, input: &gst::Sample, middle: &str) -> gst::Sample {
    match run(backend, middle, std::slice::from_ref(input)) {
        Ok(mut samples) if samples.len() == 1 => samples.remove(0),
        other => panic!("{:?} ! {middle}: {other:?}", input.caps()),
    }
}

#[track_caller]
pub fn convert(backend: Backend, input: &Frame, chain: &str, output: &str) -> Frame {
    let middle = format!("{chain} ! {}", output_caps(output));
    Frame::from_sample(&convert_sample(backend, &input.sample(), &middle))
}

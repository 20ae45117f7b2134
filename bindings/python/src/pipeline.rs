//! A pipeline whose samples and messages are polled for. No streaming thread ever takes the GIL.

use std::collections::{HashSet, VecDeque};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use gst::prelude::*;
use gst_app::{AppSink, AppSinkCallbacks};
use parking_lot::{Condvar, Mutex};
use pyo3::prelude::*;

use crate::model::{Pools, Request};
use crate::sample::{EventFields, Sample, fields_of};
use crate::{failure, properties};

const CUDA_CONTEXT: &str = "gst.cuda.context";
/// This is enough to overlap the pipeline with its consumer, and a batch can take hundreds of
/// megabytes.
const QUEUE_LENGTH: u32 = 2;
/// Beyond this many, the oldest warnings are dropped until the application polls.
const MAX_WARNINGS: usize = 256;
/// The same for events, which an application may never ask for.
const MAX_EVENTS: usize = 100_000;

#[derive(Default)]
struct News {
    /// Only the first error is kept, since later ones are its consequences.
    error: Option<String>,
    warnings: VecDeque<String>,
    events: VecDeque<gstcudavision::Event>,
    /// Batches that wait for a model.
    requests: VecDeque<Request>,
    is_closed: bool,
    has_ended: bool,
    latency_changed: bool,
    is_fresh: bool,
}

#[derive(Default)]
struct Inbox {
    news: Mutex<News>,
    changed: Condvar,
}

impl Inbox {
    fn tell(&self, change: impl FnOnce(&mut News)) {
        let mut news = self.news.lock();
        change(&mut news);
        news.is_fresh = true;
        self.changed.notify_all();
    }

    /// Waits on the streaming thread, until the one that polls has run the model.
    fn ask(&self, name: &str, batch: gst::Sample, pools: &Pools) -> Option<gst::Sample> {
        let ((reply, answer), pools) = (mpsc::channel(), pools.clone());
        self.tell(|news| match gstcudavision::Sample::new(batch) {
            _ if news.is_closed => {}
            Ok(batch) => news.requests.push_back(Request {
                name: name.into(),
                batch: batch.into(),
                pools,
                reply,
            }),
            Err(error) => _ = news.error.get_or_insert(format!("{name}: {error}")),
        });
        answer.recv().ok()?
    }

    fn receive(&self, message: &gst::Message) {
        let text = |error: glib::Error, details: Option<glib::GString>| {
            let name = message.src().map(|source| source.name()).unwrap_or_default();
            // The first line of the debug text is a location in the element's source code.
            let details = details.as_ref().and_then(|it| it.split_once('\n'));
            format!(
                "{name}: {error}{}",
                details.map(|it| format!(" ({})", it.1)).unwrap_or_default()
            )
        };
        match message.view() {
            gst::MessageView::Error(error) => self.tell(|news| {
                news.error.get_or_insert_with(|| text(error.error(), error.debug()));
            }),
            gst::MessageView::Warning(warning) => self.tell(|news| {
                news.warnings.push_back(text(warning.error(), warning.debug()));
                news.warnings.drain(..news.warnings.len().saturating_sub(MAX_WARNINGS));
            }),
            gst::MessageView::Element(_) => {
                let events = &mut self.news.lock().events;
                events.extend(gstcudavision::Event::from_message(message));
                events.drain(..events.len().saturating_sub(MAX_EVENTS));
            }
            gst::MessageView::Eos(_) => self.tell(|news| news.has_ended = true),
            gst::MessageView::Latency(_) => self.tell(|news| news.latency_changed = true),
            gst::MessageView::NeedContext(need) if need.context_type() == CUDA_CONTEXT => {
                message.src().and_then(|it| it.downcast_ref()).map(give_primary_context);
            }
            _ => {}
        }
    }
}

/// The GPU that an element is set to or made for.
fn device_of(element: &gst::Element) -> Option<u32> {
    let value =
        element.has_property("cuda-device-id").then(|| element.property_value("cuda-device-id"));
    Some(value?.transform::<i64>().ok()?.get::<i64>().ok()?.max(0) as u32)
}

/// Without this, a decoder or an encoder creates a context of its own, which PyTorch cannot use.
fn give_primary_context(element: &gst::Element) {
    if let Ok(context) = gstcudavision::primary_context(device_of(element).unwrap_or(0)) {
        element.set_context(&context);
    }
}

/// Prepares a sink in the application's own pipeline. We cannot answer `need-context` on its bus,
/// so the contexts are set in advance.
pub fn prepare_foreign_sink(sink: &gst::Element) -> Result<(), gstcudavision::Error> {
    gstcudavision::prefer_cuda(sink)?;
    let top = std::iter::successors(sink.parent(), |object| object.parent()).last();
    if let Some(pipeline) = top.and_downcast::<gst::Bin>() {
        let elements = pipeline.iterate_recurse().into_iter().flatten();
        let users =
            elements.filter(|it| device_of(it).is_some() && it.context(CUDA_CONTEXT).is_none());
        users.for_each(|element| give_primary_context(&element));
        // Decoders that are created later inherit the pipeline's context.
        if pipeline.context(CUDA_CONTEXT).is_none()
            && let Ok(context) = gstcudavision::primary_context(0)
        {
            pipeline.set_context(&context);
        }
    }
    Ok(())
}

fn parse(description: &str) -> PyResult<gst::Pipeline> {
    if description.contains('\0') {
        return Err(failure("The description has a NUL character"));
    }
    let parsed = gst::parse::launch_full(description, None, gst::ParseFlags::FATAL_ERRORS);
    parsed.map_err(failure)?.downcast().or_else(|lone: gst::Element| {
        let pipeline = gst::Pipeline::new();
        pipeline.add(&lone).map(|()| pipeline).map_err(failure)
    })
}

#[pyclass(frozen, module = "cudavision._native")]
pub struct Pipeline {
    pipeline: gst::Pipeline,
    sinks: Vec<AppSink>,
    /// The sink to ask first, so that none starves.
    turn: AtomicUsize,
    inbox: Arc<Inbox>,
    /// The names of the elements whose batches come as requests.
    served: Mutex<HashSet<String>>,
}

impl Pipeline {
    fn build(description: &str, keeps_sync: bool) -> PyResult<Self> {
        gstcudavision::register().map_err(failure)?;
        let (pipeline, inbox) = (parse(description)?, Arc::<Inbox>::default());
        let elements = pipeline.iterate_recurse().into_iter().flatten();
        let sinks: Vec<AppSink> = elements.filter_map(|it| it.downcast().ok()).collect();
        for sink in &sinks {
            gstcudavision::prefer_cuda(sink).map_err(failure)?;
            sink.set_property("enable-last-sample", false);
            if sink.max_buffers() == 0 {
                sink.set_max_buffers(QUEUE_LENGTH);
            }
            if !keeps_sync {
                sink.set_property("sync", false);
            }
            let inbox = inbox.clone();
            let wake = move |_: &AppSink| {
                inbox.tell(|_| ());
                Ok(gst::FlowSuccess::Ok)
            };
            sink.set_callbacks(AppSinkCallbacks::builder().new_sample(wake).build());
        }
        let receiver = inbox.clone();
        pipeline.bus().expect("a pipeline has one").set_sync_handler(move |_, message| {
            receiver.receive(message);
            gst::BusSyncReply::Drop
        });
        Ok(Self { pipeline, sinks, turn: AtomicUsize::new(0), inbox, served: Mutex::default() })
    }

    fn pull(&self) -> Option<(gst::Sample, &AppSink)> {
        let first = self.turn.load(Ordering::Relaxed);
        (first..first + self.sinks.len()).map(|turn| turn % self.sinks.len()).find_map(|turn| {
            let sample = self.sinks[turn].try_pull_sample(gst::ClockTime::ZERO)?;
            self.turn.store(turn + 1, Ordering::Relaxed);
            Some((sample, &self.sinks[turn]))
        })
    }

    fn wait_for_sample(&self, timeout: Duration) -> PyResult<Option<(Sample, String)>> {
        for is_last_try in [false, true] {
            let mut news = self.inbox.news.lock();
            if let Some(error) = news.error.take() {
                return Err(failure(error));
            }
            let latency_changed = std::mem::take(&mut news.latency_changed);
            news.is_fresh = false;
            drop(news);
            if latency_changed {
                let _ = self.pipeline.recalculate_latency();
            }
            if let Some((sample, sink)) = self.pull() {
                let sample = gstcudavision::Sample::new(sample).map_err(failure)?;
                return Ok(Some((Sample(sample.into()), sink.name().into())));
            }
            let is_quiet = |news: &mut News| {
                !(is_last_try || news.is_fresh || news.has_ended) && news.requests.is_empty()
            };
            self.inbox.changed.wait_while_for(&mut self.inbox.news.lock(), is_quiet, timeout);
        }
        Ok(None)
    }
}

#[pymethods]
impl Pipeline {
    #[new]
    fn new(python: Python<'_>, description: &str, keeps_sync: bool) -> PyResult<Self> {
        python.detach(|| Self::build(description, keeps_sync))
    }

    fn start(&self, python: Python<'_>) -> PyResult<()> {
        python.detach(|| self.pipeline.set_state(gst::State::Playing)).map(drop).map_err(|error| {
            failure(self.inbox.news.lock().error.take().unwrap_or_else(|| error.to_string()))
        })
    }

    /// The next sample and the name of its sink, if one comes in time.
    fn poll(&self, python: Python<'_>, seconds: f64) -> PyResult<Option<(Sample, String)>> {
        python.detach(|| self.wait_for_sample(Duration::from_secs_f64(seconds)))
    }

    /// Has the batches of a `cudaappinfer` come as requests, and gives its name.
    fn serve(&self, name: Option<&str>) -> PyResult<String> {
        let is_meant = |it: &gst::Element| {
            it.factory().is_some_and(|it| it.name() == "cudaappinfer")
                && name.is_none_or(|name| it.name() == name)
        };
        let found =
            Vec::from_iter(self.pipeline.iterate_recurse().into_iter().flatten().filter(is_meant));
        let [element] = &found[..] else {
            let which = name.map(|name| format!(" named {name:?}")).unwrap_or_default();
            return Err(failure(format!(
                "The pipeline has {} cudaappinfer{which}, but a model is for one",
                found.len()
            )));
        };
        let (inbox, name, pools) = (self.inbox.clone(), element.name(), Pools::default());
        if self.served.lock().insert(name.to_string()) {
            element.connect("infer", false, move |values| {
                Some(inbox.ask(&name, values[1].get().ok()?, &pools).into())
            });
        }
        Ok(element.name().into())
    }

    fn take_request(&self) -> Option<Request> {
        self.inbox.news.lock().requests.pop_front()
    }

    fn take_warnings(&self) -> Vec<String> {
        self.inbox.news.lock().warnings.drain(..).collect()
    }

    fn take_events(&self) -> Vec<EventFields> {
        self.inbox.news.lock().events.drain(..).map(fields_of).collect()
    }

    fn has_ended(&self) -> bool {
        self.inbox.news.lock().has_ended
    }

    /// Sends EOS from another thread, since a source takes the event only once the sinks have room.
    fn send_eos(&self) {
        self.pipeline.call_async(|pipeline| _ = pipeline.send_event(gst::event::Eos::new()));
    }

    fn close(&self, python: Python<'_>) {
        self.inbox.tell(|news| (news.is_closed, news.requests) = (true, VecDeque::new()));
        let _ = python.detach(|| self.pipeline.set_state(gst::State::Null));
        self.inbox.tell(|news| (news.has_ended, news.error) = (true, None));
    }

    fn get<'py>(&self, python: Python<'py>, path: &str) -> PyResult<Bound<'py, PyAny>> {
        properties::get(python, &self.pipeline, path)
    }

    fn set(&self, python: Python<'_>, path: &str, text: &str) -> PyResult<()> {
        python.detach(|| properties::set(&self.pipeline, path, text))
    }
}

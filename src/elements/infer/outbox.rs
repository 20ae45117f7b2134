//! Pushes outputs from a thread of its own, once the GPU has finished them. So the next batch is
//! queued while downstream works on this one, and nothing downstream waits for a later batch.

use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use cudavision_core::ops::infer::Completion;
use gst::FlowError;
use gst::prelude::*;
use parking_lot::Mutex;

use crate::error::Error;

pub struct Pending {
    /// First, since dropping it waits until the buffer is no longer written.
    pub completion: Option<Completion>,
    pub buffer: gst::Buffer,
}

enum Message {
    Output(Pending),
    /// Is dropped once all before it have been pushed.
    Marker(#[allow(dead_code, reason = "its drop is the signal")] mpsc::Sender<()>),
}

/// What a push returned, until upstream has been told.
type Refusal = Arc<Mutex<Option<FlowError>>>;

pub struct Outbox {
    sender: Option<mpsc::SyncSender<Message>>,
    thread: Option<JoinHandle<()>>,
    refusal: Refusal,
}

/// After these, downstream may take the next buffer: it is only being relinked.
fn is_passing(flow: FlowError) -> bool {
    matches!(flow, FlowError::NotLinked | FlowError::Flushing)
}

fn deliver(pad: &gst::Pad, Pending { completion, buffer }: Pending) -> Result<(), FlowError> {
    if let Err(error) = completion.map_or(Ok(()), |completion| completion.wait()) {
        pad.parent_element().inspect(|it| it.post_error_message(Error::from(error).to_message()));
        return Err(FlowError::Error);
    }
    pad.push(buffer).map(drop)
}

impl Outbox {
    pub fn start(pad: gst::Pad) -> Result<Self, Error> {
        // With one that is being pushed and one that is being queued, three batches are under way.
        // Running further ahead would only age the frames.
        let ((sender, messages), refusal) = (mpsc::sync_channel(1), Refusal::default());
        let noted = refusal.clone();
        let work = move || {
            for message in messages {
                if let Message::Output(pending) = message
                    && noted.lock().is_none_or(is_passing)
                {
                    let flow = deliver(&pad, pending);
                    *noted.lock() = flow.err();
                }
            }
        };
        let thread = std::thread::Builder::new().name("cudainfer".into()).spawn(work);
        Ok(Self { sender: Some(sender), thread: Some(thread.map_err(Error::Thread)?), refusal })
    }

    fn send(&self, message: Message) {
        self.sender.as_ref().map(|sender| sender.send(message));
    }

    /// Waits for room. An error is what downstream said to an earlier buffer.
    pub fn push(&self, pending: Pending) -> Result<(), FlowError> {
        self.send(Message::Output(pending));
        let Some(flow) = *self.refusal.lock() else { return Ok(()) };
        if !is_passing(flow) {
            // Or the rest would be pushed, and downstream would repeat its error.
            self.drain();
        }
        self.take_refusal().map_or(Ok(()), Err)
    }

    /// Waits until all is pushed, so that an event or a query keeps its place in the stream.
    pub fn drain(&self) {
        let (marker, passed) = mpsc::channel();
        self.send(Message::Marker(marker));
        let _ = passed.recv();
    }

    pub fn take_refusal(&self) -> Option<FlowError> {
        self.refusal.lock().take()
    }
}

impl Drop for Outbox {
    fn drop(&mut self) {
        self.sender = None;
        self.thread.take().map(JoinHandle::join);
    }
}

//! A source from its start until its supervisor has finished.

use std::sync::{Arc, LazyLock, mpsc};
use std::time::Duration;

use gst::prelude::*;

use super::connect::open_files::Claim;
use super::feed::Feed;
use super::turns::Turns;
use super::watchdog;

/// The driver closes one decoder session at a time. Meanwhile a few other sources can be taken apart.
static CLOSING: LazyLock<Turns> = LazyLock::new(|| Turns::new(4, Duration::from_millis(300)));

pub struct Running {
    pub feed: Arc<Feed>,
    /// Disconnects when the supervisor has finished.
    pub supervised: mpsc::Receiver<()>,
    pub files: Claim,
}

pub struct Stopping(mpsc::Receiver<()>);

impl Running {
    /// No more data leaves `element` once this has returned. A caller that will not wait for the
    /// result `takes_turn`, or it would set off all cameras at once.
    pub fn stop(self, element: &gst::Element, takes_turn: bool) -> Stopping {
        let Self { feed, supervised, files } = self;
        let (turn, (done, finished)) = (takes_turn.then(|| CLOSING.take(|| true)), mpsc::channel());
        feed.change(|state| state.is_stopping = true);
        feed.encoded().inspect(|it| it.close());
        element.src_pads().iter().for_each(|pad| _ = pad.set_active(false));
        watchdog::spawn(move || {
            let _ = supervised.recv();
            drop((feed, files, turn, done));
        });
        Stopping(finished)
    }
}

impl Stopping {
    pub fn wait(self) {
        let _ = self.0.recv();
    }
}

/// Whether the pipeline around `element` is on its way to NULL.
pub fn is_shutting_down(element: &gst::Element) -> bool {
    let ancestors = std::iter::successors(element.parent(), GstObjectExt::parent);
    let pipeline = ancestors.last().and_downcast::<gst::Element>();
    !element.is_locked_state() && pipeline.is_some_and(|it| it.pending_state() == gst::State::Null)
}

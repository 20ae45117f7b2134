//! One stream on the pad `encoded`, made of the compressed frames of one attempt after another.
//!
//! The frames wait in a queue, so that a sink that prerolls or stalls holds up no decoder. A shared
//! thread sends them, and leaves when the queue is empty.

mod queue;
mod sender;

use std::sync::{Arc, Weak};
use std::time::Duration;

use gst::prelude::*;
use parking_lot::Mutex;

pub use self::queue::Frame;
use self::queue::{Item, Queue};
use self::sender::Sender;
use super::feed::Feed;
use super::retime::HEADROOM;
use super::timeline::signed;
use super::watchdog;
use crate::base::gaps::{self, GAP_PERIOD};
use crate::log::log;

pub const NAME: &str = "encoded";
const CODECS: [&str; 3] = ["video/x-h264", "video/x-h265", "image/jpeg"];

pub fn caps() -> gst::Caps {
    CODECS.into_iter().map(gst::Structure::new_empty).collect()
}

pub fn takes(caps: &gst::Caps) -> bool {
    caps.structure(0).is_some_and(|fields| CODECS.contains(&fields.name().as_str()))
}

pub struct Encoded {
    feed: Weak<Feed>,
    pad: gst::Pad,
    /// It is locked after the feed's state, whose `orders` also wake those who wait for it.
    queue: Mutex<Queue>,
    sender: Mutex<Sender>,
}

impl Encoded {
    pub fn new(feed: &Arc<Feed>, pad: gst::Pad) -> Arc<Self> {
        let sender = Mutex::new(Sender::new(pad.clone()));
        Arc::new(Self { feed: Arc::downgrade(feed), pad, queue: Mutex::default(), sender })
    }

    /// A file waits for room. A camera never waits, and loses frames if there is none.
    pub fn offer(self: &Arc<Self>, mut frame: Frame) {
        let Some(feed) = self.feed.upgrade() else { return };
        let (clock, mut state) = (feed.clock(), feed.state.lock());
        let is_paced = state.attempt.is_paced;
        if is_paced && self.queue.lock().is_full(state.attempt.decodes) {
            feed.orders.wait_while(&mut state, |state| {
                !state.is_attempt_over() && !self.queue.lock().has_room(state.attempt.decodes)
            });
        }
        let mut queue = self.queue.lock();
        if !is_paced && !state.is_playing {
            return queue.lose_frame();
        }
        if !is_paced && queue.is_full(true) {
            log!(warning, &self.pad, "Dropped the frames that downstream has not taken");
            queue.clear();
        }
        if !queue.admits(&mut frame, feed.config.is_plain_file()) {
            return;
        }
        if let Some(clock) = clock.filter(|_| !is_paced) {
            sender::set_time_of_day(frame.buffer.make_mut(), HEADROOM + clock.now);
        }
        drop((queue, state));
        self.add(Item::Frame { frame, awaits_turn: is_paced && feed.config.is_live() });
    }

    /// Call it before each attempt, with whether its frames go on from those of the last.
    pub fn start_attempt(&self, goes_on: bool) {
        self.queue.lock().start_attempt(goes_on);
    }

    /// Says that there is no frame, unless some are on their way.
    pub fn push_gap(self: &Arc<Self>, start: gst::ClockTime, end: gst::ClockTime) {
        if self.pad.sticky_event::<gst::event::Segment>(0).is_none() {
            // GStreamer allows no gap before the first caps, and the codec is not known yet.
            gaps::preroll_sinks(&self.pad, |_| true);
        } else if !self.queue.lock().is_being_sent {
            self.add(Item::Gap { start, end });
        }
    }

    /// Call it for each frame that the pad cannot give.
    pub fn go_without(self: &Arc<Self>, reason: &str) {
        let Some((feed, element)) = self.feed.upgrade().zip(self.pad.parent_element()) else {
            return;
        };
        if self.queue.lock().note_refusal() {
            let uri = feed.config.address.shown();
            gst::element_warning!(
                element,
                gst::StreamError::WrongType,
                ("Only decoding {uri}: {reason}"),
                details: gst::Structure::new_empty("not-recorded")
            );
        }
        if feed.config.is_live() {
            gaps::preroll_sinks(&self.pad, |_| true);
        } else {
            self.end(gst::event::Eos::new());
        }
    }

    pub fn end(self: &Arc<Self>, eos: gst::Event) {
        if !std::mem::replace(&mut self.queue.lock().has_ended, true) {
            self.add(Item::End(eos));
        }
    }

    pub fn start_flush(&self, event: gst::Event) {
        self.close();
        self.pad.push_event(event);
    }

    pub fn stop_flush(&self, event: gst::Event) {
        let _turn = self.pad.stream_lock();
        self.queue.lock().reopen();
        self.pad.push_event(event);
    }

    /// Drops what waits and what comes, and wakes all who wait.
    pub fn close(&self) {
        self.queue.lock().close();
        self.feed.upgrade().inspect(|feed| feed.change(|_| ()));
    }

    fn add(self: &Arc<Self>, item: Item) {
        let mut queue = self.queue.lock();
        queue.push(item);
        if !std::mem::replace(&mut queue.is_being_sent, true) {
            let this = self.clone();
            watchdog::spawn(move || {
                this.feed.upgrade().map_or((), |feed| while this.send_next(&feed) {})
            });
        }
    }

    /// Gives false once the queue is empty.
    fn send_next(&self, feed: &Feed) -> bool {
        // An item that was taken before a flush must not be pushed after it.
        let _turn = self.pad.stream_lock();
        let state = feed.state.lock();
        let mut queue = self.queue.lock();
        let Some(item) = queue.pop() else {
            queue.is_being_sent = false;
            return false;
        };
        if state.attempt.is_paced && queue.has_room(state.attempt.decodes) {
            feed.orders.notify_all();
        }
        drop((queue, state));
        let offset = match &item {
            Item::Frame { frame, awaits_turn: true } => self.wait_for_turn(feed, frame),
            _ => Some(0),
        };
        if let Some(offset) = offset {
            self.sender.lock().send(feed, item, offset);
        }
        true
    }

    /// Waits until a frame of a file that is played live is due, and gives the offset from the
    /// timeline to running time. The decoded frames set that, if there are any.
    fn wait_for_turn(&self, feed: &Feed, frame: &Frame) -> Option<i128> {
        loop {
            let (clock, mut state) = (feed.clock()?, feed.state.lock());
            let queue = self.queue.lock();
            if state.is_called_off() || queue.is_closed() {
                return None;
            }
            // A decoder that has given nothing by then would wait for us as we wait for it.
            let sets_pace =
                !state.attempt.decodes || (state.playout.offset.is_none() && queue.is_full(true));
            drop(queue);
            let time = frame.due();
            if sets_pace && state.is_playing {
                state.playout.keep_pace(time, clock);
            }
            let offset = state.playout.offset.filter(|_| state.is_playing);
            let wait = match offset.map(|it| time + it - signed(clock.now)) {
                Some(..=0) => return offset,
                Some(early) => GAP_PERIOD.min(Duration::from_nanos(early as u64)),
                None => GAP_PERIOD,
            };
            feed.orders.wait_for(&mut state, wait);
        }
    }
}

//! The thread that starts attempts, watches them, and starts others. No state change waits for a
//! camera, because only this thread ever does.

use std::sync::Arc;
use std::time::{Duration, Instant};

use gst::prelude::*;
use gst::subclass::prelude::*;

use super::address::Kind;
use super::attempt::Attempt;
use super::decoders::Decoders;
use super::feed::{Feed, Outcome};
use super::timeline::Anchor;
use super::{Connection, UriSrc};
use crate::base::CAT;
use crate::base::silence::GAP_PERIOD;
use crate::ops::jpeg::KeptOpen;

/// The wait between tries doubles up to this many times `retry-interval`.
const MAX_BACKOFF: u32 = 16;
/// How long a camera that has not failed yet may be quiet before gaps are sent.
const SILENCE: Duration = Duration::from_secs(2);

pub struct Supervisor {
    nvjpeg: KeptOpen,
    element: UriSrc,
    feed: Arc<Feed>,
    /// Failures since the last frame.
    failures: u32,
    has_warned: bool,
}

impl Supervisor {
    pub fn run(element: UriSrc, feed: Arc<Feed>) {
        let mut supervisor =
            Self { nvjpeg: KeptOpen::default(), element, feed, failures: 0, has_warned: false };
        let reached_the_end = supervisor.keep_trying();
        let (is_stopping, wants_eos) = {
            let state = supervisor.feed.state.lock();
            (state.is_stopping, state.wants_eos)
        };
        if !is_stopping {
            supervisor.announce(Connection::Ended, None);
            if reached_the_end || wants_eos {
                supervisor.feed.push_eos();
            }
        }
    }

    /// Gives whether the stream has ended, rather than failed or been called off.
    fn keep_trying(&mut self) -> bool {
        let feed = self.feed.clone();
        let (config, mut avoids_gpu) = (&feed.config, false);
        let is_file = matches!(config.address.kind, Kind::File(_));
        loop {
            let mut state = feed.state.lock();
            feed.news.wait_while(&mut state, |state| {
                config.is_live() && !state.is_playing && !state.is_called_off()
            });
            if state.is_called_off() {
                return false;
            }
            drop(state);

            let gpu = config.decoders.gpu.filter(|_| !avoids_gpu);
            let Some((outcome, used_gpu)) = self.attempt(Decoders { gpu, ..config.decoders })
            else {
                return false;
            };
            let had_frames = feed.state.lock().frames > 0;
            let blames_gpu = used_gpu
                && !had_frames
                && matches!(outcome, Outcome::Failed { may_be_the_decoder: true, .. });
            avoids_gpu = blames_gpu && config.decoders.allows_software;
            // A snapshot or a clip ends every time.
            let is_routine = had_frames
                && matches!((&outcome, &config.address.kind), (Outcome::Ended, Kind::Http));
            let reason = match outcome {
                Outcome::Refused => return true,
                Outcome::Failed { reason, .. } => config.address.redacted(&reason),
                Outcome::Ended if !had_frames => "it has no video".into(),
                Outcome::Ended if !is_file => "the stream ended".into(),
                // It could not seek, and is opened afresh.
                Outcome::Ended if config.settings.looping => continue,
                Outcome::Ended => return true,
            };
            if avoids_gpu {
                let uri = config.address.shown();
                gst::element_warning!(
                    self.element,
                    gst::StreamError::Decode,
                    ("Decoding {uri} in software: {reason}")
                );
            } else if is_file {
                gst::element_error!(
                    self.element,
                    gst::StreamError::Decode,
                    ("Cannot play {}: {reason}", config.address.shown())
                );
                return true;
            } else {
                self.back_off(&reason, is_routine);
            }
        }
    }

    /// Gives how it ended and whether it decoded on the GPU, unless it was called off.
    fn attempt(&mut self, decoders: Decoders) -> Option<(Outcome, bool)> {
        self.announce(Connection::Connecting, None);
        let intake = self.feed.new_intake();
        let attempt = Attempt::new(
            self.element.upcast_ref(),
            &self.feed.config,
            decoders,
            self.nvjpeg.clone(),
            intake,
        );
        let outcome = match &attempt {
            Ok(attempt) => self.watch(attempt).map(|outcome| (outcome, attempt.uses_gpu())),
            Err(reason) => Some((Outcome::failed(reason), false)),
        };
        self.feed.change(|state| state.intake = None);
        outcome
    }

    fn watch(&mut self, attempt: &Attempt) -> Option<Outcome> {
        let feed = self.feed.clone();
        let config = &feed.config;
        let is_file = matches!(config.address.kind, Kind::File(_));
        let timeout = Some(Duration::from_millis(config.settings.timeout.into()))
            .filter(|timeout| !timeout.is_zero() && !is_file);
        if !attempt.play() {
            feed.report(Outcome::failed("its source did not start"));
        }
        let (mut is_connected, mut was_at_end) = (false, false);
        loop {
            let mut state = feed.state.lock();
            if !state.is_called_off()
                && state.outcome.is_none()
                && (is_connected || state.frames == 0)
            {
                feed.news.wait_for(&mut state, GAP_PERIOD);
            }
            if state.is_called_off() {
                return None;
            }
            let (outcome, has_frames) = (state.outcome.take(), state.frames > 0);
            let is_at_end = state.is_at_end;
            let silence =
                state.waiting_since.filter(|_| state.is_playing).map(|since| since.elapsed());
            let starts_over = has_frames
                && is_file
                && config.settings.looping
                && matches!(outcome, Some(Outcome::Ended));
            if starts_over {
                state.timeline.anchor = Anchor::End;
            }
            drop(state);

            if has_frames && !std::mem::replace(&mut is_connected, true) {
                (self.failures, self.has_warned) = (0, false);
                self.learn_latency(attempt);
                self.announce(Connection::Playing, None);
            }
            if std::mem::replace(&mut was_at_end, is_at_end) != is_at_end {
                self.announce(
                    if is_at_end { Connection::Ended } else { Connection::Playing },
                    None,
                );
            }
            if starts_over && attempt.rewind() {
                continue;
            }
            match (outcome, silence) {
                (Some(outcome), _) => return Some(outcome),
                (_, Some(silence)) if timeout.is_some_and(|timeout| silence >= timeout) => {
                    return Some(Outcome::failed(format!(
                        "no frame came for {} ms",
                        config.settings.timeout
                    )));
                }
                (_, Some(silence)) if !is_file && (self.failures > 0 || silence >= SILENCE) => {
                    feed.push_gap()
                }
                _ => {}
            }
        }
    }

    /// A decoder adds its own to the camera's.
    fn learn_latency(&self, attempt: &Attempt) {
        let mut query = gst::query::Latency::new();
        if !attempt.intake.peer_query(&mut query) || !query.result().0 {
            return;
        }
        let latency = query.result().1.max(self.feed.config.least_latency());
        if std::mem::replace(&mut self.feed.state.lock().latency, latency) != latency {
            let _ = self
                .element
                .post_message(gst::message::Latency::builder().src(&self.element).build());
        }
    }

    fn back_off(&mut self, reason: &str, is_routine: bool) {
        let feed = self.feed.clone();
        let factor = 2u32.saturating_pow(self.failures).min(MAX_BACKOFF);
        let delay = Duration::from_millis(feed.config.settings.retry_interval.into()) * factor;
        if !is_routine && !std::mem::replace(&mut self.has_warned, true) {
            let uri = feed.config.address.shown();
            gst::element_warning!(
                self.element,
                gst::ResourceError::Read,
                ("No video from {uri}, and retrying: {reason}")
            );
        }
        self.failures = self.failures.saturating_add(1);
        self.announce(Connection::Retrying, Some((reason, delay)));

        let end = Instant::now() + delay;
        while Instant::now() < end {
            if feed.state.lock().is_playing {
                feed.push_gap();
            }
            let mut state = feed.state.lock();
            feed.news.wait_while_until(
                &mut state,
                |state| !state.is_called_off(),
                end.min(Instant::now() + GAP_PERIOD),
            );
            if state.is_called_off() {
                return;
            }
        }
    }

    fn announce(&self, connection: Connection, retry: Option<(&str, Duration)>) {
        self.element.imp().set_connection(connection);
        let fields = gst::Structure::builder("cudaurisrc")
            .field("uri", self.feed.config.address.shown())
            .field("connection", connection.nick())
            .field_if_some("reason", retry.map(|(reason, _)| reason))
            .field_if_some("retry-in", retry.map(|(_, delay)| delay.as_millis() as u64))
            .build();
        gst::info!(CAT, obj = self.element, "{fields}");
        let _ = self
            .element
            .post_message(gst::message::Element::builder(fields).src(&self.element).build());
    }
}

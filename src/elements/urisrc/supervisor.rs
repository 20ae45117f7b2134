//! The thread that starts an attempt, watches it, and starts another when it fails. Only this
//! thread waits for a camera, so no state change does.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cudavision_core::ops::jpeg::KeptOpen;
use gst::prelude::*;
use gst::subclass::prelude::*;

use super::address::Kind;
use super::attempt::{Attempt, Way};
use super::feed::{Blame, Feed, Outcome, Progress};
use super::output::Output;
use super::{Connection, UriSrc};
use crate::base::gaps::GAP_PERIOD;
use crate::log::log;

/// The wait between tries doubles up to this many times `retry-interval`.
const MAX_BACKOFF: u32 = 16;
/// How long a camera that has not failed yet may be quiet before gaps are sent.
const SILENCE: Duration = Duration::from_secs(2);
/// While packets arrive, the wait for a key frame may take this many times `timeout`. Cameras with
/// smart codecs send one only every half minute.
const KEY_FRAME_TIMEOUTS: u32 = 12;
const NO_FRAME: &str = "it has no frame that can be decoded";

/// How an attempt ended.
struct Report {
    outcome: Outcome,
    used_gpu: bool,
    /// Set if the GPU had no decoder session for it.
    shortage: Option<String>,
}

pub struct Supervisor {
    nvjpeg: KeptOpen,
    element: UriSrc,
    feed: Arc<Feed>,
    output: Arc<Output>,
    /// Failures since the last frame.
    failures: u32,
    warned_of: Option<Blame>,
}

impl Supervisor {
    pub fn run(element: UriSrc, feed: Arc<Feed>) {
        let (nvjpeg, output) = (KeptOpen::default(), Output::new(feed.clone()));
        let mut supervisor = Self { nvjpeg, element, feed, output, failures: 0, warned_of: None };
        let reached_the_end = supervisor.keep_trying();
        let (is_stopping, wants_eos) = {
            let state = supervisor.feed.state.lock();
            (state.is_stopping, state.wants_eos)
        };
        if !is_stopping {
            supervisor.announce(Connection::Ended, None);
            if reached_the_end || wants_eos {
                supervisor.output.push_eos();
            }
        }
    }

    /// Returns true if the stream ended, and false if it was stopped or sent EOS.
    fn keep_trying(&mut self) -> bool {
        let feed = self.feed.clone();
        let config = &feed.config;
        let mut way = Way { decoders: config.decoders, is_second: false };
        while self.may_go_on() {
            if !self.login_wait().is_zero() {
                self.back_off("it refused the last login", Some(Blame::Login));
                continue;
            }
            let Some(Report { outcome, used_gpu, shortage }) = self.attempt(way) else { break };
            let had_frames = feed.state.lock().attempt.decoded > 0;
            way.decoders = config.decoders;
            let (reason, blame) = match outcome {
                Outcome::Refused => return true,
                Outcome::Failed { reason, blame } => (reason, blame),
                Outcome::Ended if !had_frames => (NO_FRAME.into(), Blame::MaybeTheDecoder),
                // A snapshot or a clip over HTTP always ends, so that earns no warning.
                Outcome::Ended if config.address.kind == Kind::Http => {
                    self.back_off("the stream ended", None);
                    continue;
                }
                Outcome::Ended if !config.is_file() => ("the stream ended".into(), Blame::Source),
                // The file could not seek back to its start, so it is reopened.
                Outcome::Ended if config.settings.looping => continue,
                Outcome::Ended => return true,
            };
            let uri = config.address.shown();
            let blames_gpu = used_gpu && !had_frames && blame == Blame::MaybeTheDecoder;
            let shortage = shortage.filter(|_| !had_frames && blame == Blame::MaybeTheDecoder);
            let reason = match &shortage {
                Some(shortage) if used_gpu => {
                    format!("{shortage}; use backend=auto, or another GPU")
                }
                Some(shortage) => format!("{shortage}, and decoding in software failed: {reason}"),
                None => reason,
            };
            if shortage.is_some() && used_gpu && config.decoders.allows_software {
                // Now that the limit is known, the next attempt is refused a session in time.
            } else if shortage.is_some() && config.is_live() {
                self.back_off(&reason, Some(Blame::MaybeTheDecoder));
            } else if blames_gpu && config.decoders.allows_software {
                way.decoders.gpu = None;
                let text = format!("Decoding {uri} in software: {reason}");
                gst::element_warning!(self.element, gst::StreamError::Decode, ("{text}"));
            } else if config.is_file() {
                let text = format!("Cannot play {uri}: {reason}");
                gst::element_error!(self.element, gst::StreamError::Decode, ("{text}"));
                return true;
            } else if blame == Blame::Login {
                self.back_off(&self.note_refusal(&reason), Some(blame));
            } else {
                way.is_second ^= !had_frames;
                let lacks_tls =
                    config.verifier.as_ref().is_some_and(|it| !had_frames && !it.was_asked());
                let hint = if lacks_tls { ". Check that its port speaks TLS" } else { "" };
                self.back_off(&format!("{reason}{hint}"), Some(Blame::Source));
            }
        }
        false
    }

    /// Returns false once the source is called off. A live source first blocks until it is playing.
    fn may_go_on(&self) -> bool {
        let mut state = self.feed.state.lock();
        self.feed.news.wait_while(&mut state, |state| {
            self.feed.config.is_live() && !state.is_playing && !state.is_called_off()
        });
        !state.is_called_off()
    }

    fn login_wait(&self) -> Duration {
        self.element.imp().logins.lock().wait(Instant::now())
    }

    /// Starts the wait after a refused login, and returns the reason for the user. A URI with no
    /// secret gets no wait, since it cannot lock an account.
    fn note_refusal(&self, reason: &str) -> String {
        let address = &self.feed.config.address;
        if address.login.is_none() && !address.rest.contains('=') {
            return format!(
                "it wants a login, as in {}://USER:PASSWORD@HOST: {reason}",
                address.scheme
            );
        }
        self.element.imp().logins.lock().note_refusal(Instant::now());
        format!(
            "it refused the login, which is tried at most 3 times in 30 minutes. If the user and \
             the password are right, the camera may take only SHA-256 digests, which GStreamer \
             lacks: let it take MD5 too. {reason}"
        )
    }

    /// Runs one attempt. Returns `None` if it was called off.
    fn attempt(&mut self, way: Way) -> Option<Report> {
        self.announce(Connection::Connecting, None);
        let (parent, intake) = (self.element.upcast_ref(), self.output.new_intake());
        let attempt = Attempt::new(parent, &self.feed, way, self.nvjpeg.clone(), intake);
        let outcome = match &attempt {
            Ok(attempt) => self.watch(attempt).map(|outcome| {
                let admission = &attempt.decode.admission;
                Report { outcome, used_gpu: admission.uses_gpu(), shortage: admission.shortage() }
            }),
            Err(reason) => {
                let outcome = Outcome::failed(self.feed.config.address.redacted(reason));
                Some(Report { outcome, used_gpu: false, shortage: None })
            }
        };
        self.feed.change(|state| state.attempt.intake = None);
        outcome
    }

    /// Returns the reason to give up on a network source that has decoded nothing for `silence`, if
    /// any.
    fn time_out(&self, progress: &Progress, silence: Duration) -> Option<String> {
        let config = &self.feed.config;
        let timeout = Duration::from_millis(config.settings.timeout.into());
        let awaits_key_frame = !progress.has_key_frame
            && progress.last_packet.is_some_and(|it| it.elapsed() < timeout);
        let (what, limit) = match awaits_key_frame {
            true => ("key frame", timeout * KEY_FRAME_TIMEOUTS),
            false => ("frame", timeout),
        };
        let is_over = !config.is_file() && !timeout.is_zero() && silence >= limit;
        is_over.then(|| format!("no {what} came for {} ms", limit.as_millis()))
    }

    fn watch(&mut self, attempt: &Attempt) -> Option<Outcome> {
        let feed = self.feed.clone();
        let config = &feed.config;
        if !attempt.play() {
            feed.report(Outcome::failed("its source did not start"));
        }
        let (mut is_connected, mut was_at_end, mut decoded_at_rewind) = (false, false, 0);
        loop {
            let mut state = feed.state.lock();
            if !state.is_called_off()
                && state.attempt.outcome.is_none()
                && (is_connected || state.attempt.decoded == 0)
            {
                feed.news.wait_for(&mut state, GAP_PERIOD);
            }
            if state.is_called_off() {
                return None;
            }
            let (outcome, decoded) = (state.attempt.outcome.take(), state.attempt.decoded);
            let is_at_end = state.is_at_end;
            let since = state.attempt.waiting_since.filter(|_| state.is_playing);
            let silence = since.map(|since| since.elapsed()).unwrap_or_default();
            let timed_out = self.time_out(&state.attempt, silence).map(Outcome::failed);
            let starts_over = decoded > decoded_at_rewind
                && config.is_file()
                && config.settings.looping
                && matches!(outcome, Some(Outcome::Ended));
            if starts_over {
                (state.timeline.offset, decoded_at_rewind) = (None, decoded);
            }
            drop(state);

            attempt.decode.admission.tidy();
            if decoded > 0 && !std::mem::replace(&mut is_connected, true) {
                (self.failures, self.warned_of) = (0, None);
                *self.element.imp().logins.lock() = Default::default();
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
            if let Some(outcome) = outcome.or(timed_out) {
                return Some(outcome);
            }
            if since.is_some() && !config.is_file() && (self.failures > 0 || silence >= SILENCE) {
                self.output.push_gap();
            }
        }
    }

    /// Queries the latency at the decoder's output, since a decoder adds its own to the camera's.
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

    /// Waits before the next attempt. It warns once per outage, and again if a login is refused. A
    /// `blame` of `None` is routine, and gives no warning.
    fn back_off(&mut self, reason: &str, blame: Option<Blame>) {
        let feed = self.feed.clone();
        let factor = 2u32.saturating_pow(self.failures).min(MAX_BACKOFF);
        let delay = Duration::from_millis(feed.config.settings.retry_interval.into()) * factor;
        let delay = delay.max(self.login_wait());
        if blame.is_some() && self.warned_of != blame && self.warned_of != Some(Blame::Login) {
            self.warned_of = blame;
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
                self.output.push_gap();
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
        log!(info, &self.element, "{fields}");
        let _ = self
            .element
            .post_message(gst::message::Element::builder(fields).src(&self.element).build());
    }
}

//! Starts an attempt, watches it, and starts another when it fails. Only its thread waits for a
//! camera, so no state change does. While frames flow it rests, and has no thread.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use cudavision_core::ops::jpeg::KeptOpen;
use gst::prelude::*;
use gst::subclass::prelude::*;

use super::address::Kind;
use super::attempt::{Attempt, Way};
use super::feed::{Blame, Feed, Outcome, Progress, State};
use super::output::Output;
use super::{Connection, UriSrc};
use crate::base::gaps::{GAP_PERIOD, SILENCE};
use crate::log::log;

/// The wait between tries doubles up to this many times `retry-interval`.
const MAX_BACKOFF: u32 = 16;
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

/// An attempt that is under way, and what has been made of its progress.
struct Watched {
    attempt: Attempt,
    is_connected: bool,
    was_at_end: bool,
    frames_at_rewind: u64,
}

/// Why a supervisor leaves its thread.
enum Exit {
    /// The stream has ended.
    Ended,
    /// The source was stopped, or sent EOS.
    CalledOff,
    Rests,
}

pub struct Supervisor {
    watched: Option<Watched>,
    way: Way,
    nvjpeg: KeptOpen,
    element: UriSrc,
    feed: Arc<Feed>,
    output: Arc<Output>,
    /// Failures since the last frame.
    failures: u32,
    warned_of: Option<Blame>,
    /// Last, so that all else is gone when the element sees it dropped.
    _alive: mpsc::Sender<()>,
}

impl Supervisor {
    /// The receiver disconnects when it has finished.
    pub fn new(element: UriSrc, feed: Arc<Feed>) -> (Self, mpsc::Receiver<()>) {
        let (output, (_alive, finished)) = (Output::new(feed.clone()), mpsc::channel());
        let way = Way { decoders: feed.config.decoders, is_second: false };
        let (watched, nvjpeg, failures, warned_of) = Default::default();
        (
            Self { watched, way, nvjpeg, element, feed, output, failures, warned_of, _alive },
            finished,
        )
    }

    pub fn run(mut self) {
        let feed = self.feed.clone();
        loop {
            let exit = self.keep_trying();
            let mut state = feed.state.lock();
            let sends_eos = match exit {
                Exit::Rests if self.may_rest(&state) => {
                    return state.resume = Some(Box::new(|| self.run()));
                }
                Exit::Rests => continue,
                _ if state.is_stopping => return,
                Exit::Ended => true,
                Exit::CalledOff => state.wants_eos,
            };
            drop(state);
            self.announce(Connection::Ended, None);
            return if sends_eos {
                self.output.push_eos()
            };
        }
    }

    fn may_rest(&self, state: &State) -> bool {
        self.watched.as_ref().is_some_and(|it| it.is_connected && it.was_at_end == state.is_at_end)
            && !state.is_called_off()
            && state.attempt.outcome.is_none()
            && !self.feed.is_overdue(state)
            && !self.feed.lacks_decoder(state)
    }

    fn keep_trying(&mut self) -> Exit {
        let feed = self.feed.clone();
        let config = &feed.config;
        while self.watched.is_some() || self.may_go_on() {
            if self.watched.is_none() && !self.login_wait().is_zero() {
                self.back_off("it refused the last login", Some(Blame::Login));
                continue;
            }
            let Report { outcome, used_gpu, shortage } = match self.attempt() {
                Ok(report) => report,
                Err(exit) => return exit,
            };
            let had_frames = feed.state.lock().attempt.frames > 0;
            self.way.decoders = config.decoders;
            let (reason, blame) = match outcome {
                Outcome::Refused => return Exit::Ended,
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
                Outcome::Ended => return Exit::Ended,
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
                self.way.decoders.gpu = None;
                let text = format!("Decoding {uri} in software: {reason}");
                gst::element_warning!(self.element, gst::StreamError::Decode, ("{text}"));
            } else if config.is_file() {
                let text = format!("Cannot play {uri}: {reason}");
                gst::element_error!(self.element, gst::StreamError::Decode, ("{text}"));
                return Exit::Ended;
            } else if blame == Blame::Login {
                self.back_off(&self.note_refusal(&reason), Some(blame));
            } else {
                self.way.is_second ^= !had_frames;
                let lacks_tls =
                    config.verifier.as_ref().is_some_and(|it| !had_frames && !it.was_asked());
                let hint = if lacks_tls { ". Check that its port speaks TLS" } else { "" };
                self.back_off(&format!("{reason}{hint}"), Some(Blame::Source));
            }
        }
        Exit::CalledOff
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

    /// Starts an attempt, or goes on with the one that is under way.
    fn attempt(&mut self) -> Result<Report, Exit> {
        let started = if self.watched.is_some() { Ok(()) } else { self.start_attempt() };
        let outcome = match started {
            Ok(()) => self.watch(),
            Err(reason) => Ok(Outcome::failed(self.feed.config.address.redacted(&reason))),
        };
        if matches!(outcome, Err(Exit::Rests)) {
            return Err(Exit::Rests);
        }
        let watched = self.watched.take();
        let admission =
            watched.as_ref().and_then(|it| Some(&it.attempt.decode.as_ref()?.admission));
        let report = outcome.map(|outcome| Report {
            outcome,
            used_gpu: admission.is_some_and(|it| it.uses_gpu()),
            shortage: admission.and_then(|it| it.shortage()),
        });
        self.feed.change(|state| (state.attempt.intake, state.attempt.compressed) = (None, None));
        report
    }

    fn start_attempt(&mut self) -> Result<(), String> {
        self.announce(Connection::Connecting, None);
        let (parent, intake) = (self.element.upcast_ref(), self.output.new_intake());
        let mut attempt = Attempt::new(parent, &self.feed, self.way, intake)?;
        attempt.decode_if_wanted(&self.feed, &self.nvjpeg)?;
        if !attempt.play() {
            self.feed.report(Outcome::failed("its source did not start"));
        }
        self.watched =
            Some(Watched { attempt, is_connected: false, was_at_end: false, frames_at_rewind: 0 });
        Ok(())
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

    fn watch(&mut self) -> Result<Outcome, Exit> {
        let feed = self.feed.clone();
        let config = &feed.config;
        for round in 0.. {
            let mut state = feed.state.lock();
            if self.may_rest(&state) {
                break;
            }
            let watched = self.watched.as_mut().expect("an attempt is under way");
            if round > 0
                && !state.is_called_off()
                && state.attempt.outcome.is_none()
                && (watched.is_connected || state.attempt.frames == 0)
            {
                feed.news.wait_for(&mut state, GAP_PERIOD);
            }
            if state.is_called_off() {
                return Err(Exit::CalledOff);
            }
            let (outcome, frames) = (state.attempt.outcome.take(), state.attempt.frames);
            let (is_at_end, silence) = (state.is_at_end, state.silence());
            let starts_over = frames > watched.frames_at_rewind
                && config.is_file()
                && config.settings.looping
                && matches!(outcome, Some(Outcome::Ended));
            if starts_over {
                (state.timeline.offset, watched.frames_at_rewind) = (None, frames);
            }
            let connects = frames > 0 && !std::mem::replace(&mut watched.is_connected, true);
            let reaches_or_leaves_end =
                std::mem::replace(&mut watched.was_at_end, is_at_end) != is_at_end;
            let timed_out = self.time_out(&state.attempt, silence.unwrap_or_default());
            drop(state);

            let attempt = &mut self.watched.as_mut().expect("an attempt is under way").attempt;
            if let Err(reason) = attempt.decode_if_wanted(&feed, &self.nvjpeg) {
                return Ok(Outcome::failed(reason));
            }
            let attempt = &self.watched.as_ref().expect("an attempt is under way").attempt;
            if connects {
                (self.failures, self.warned_of) = (0, None);
                *self.element.imp().logins.lock() = Default::default();
                self.learn_latency(attempt);
                attempt.release_idle_threads();
                self.announce(Connection::Playing, None);
            }
            if reaches_or_leaves_end {
                self.announce(
                    if is_at_end { Connection::Ended } else { Connection::Playing },
                    None,
                );
            }
            if starts_over && attempt.rewind() {
                continue;
            }
            if let Some(outcome) = outcome.or(timed_out.map(Outcome::failed)) {
                return Ok(outcome);
            }
            if !config.is_file() && silence.is_some_and(|it| self.failures > 0 || it >= SILENCE) {
                self.output.push_gap();
            }
        }
        Err(Exit::Rests)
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
                ("No video from {uri}, and retrying: {reason}"),
                details: gst::Structure::new_empty("retrying")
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

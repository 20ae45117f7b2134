//! What the supervisor knows of one camera that is ours.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::health::{Health, Stream};
use crate::log::log;
use crate::site::schema;
use crate::state::CameraStatus;
use crate::store::Event;
use crate::video::Tap;

/// The least time over which its rate is taken.
const RATE_PERIOD: Duration = Duration::from_secs(2);

/// A group's id, and a camera's number in it.
pub type Seat = (u64, u32);

pub struct Camera {
    pub settings: schema::Camera,
    pub seat: Option<Seat>,
    pub health: Health,
    record_health: Health,
    /// Its source plays, but its group has yet to show that it works.
    pub awaits_group: bool,
    pub tap: Arc<Tap>,
    /// When its frames were last counted, and how many there were.
    counted: (Instant, u64),
    rate: f64,
    last_warning: String,
}

impl Camera {
    /// `was_offline` tells a stream's last event, from an earlier run or from another pod.
    pub fn new(settings: schema::Camera, mut was_offline: impl FnMut(Stream) -> bool) -> Self {
        let [health, record_health] =
            [Stream::Analysed, Stream::Recorded].map(|it| Health::new(was_offline(it)));
        let (seat, awaits_group, tap, rate, last_warning) = Default::default();
        let counted = (Instant::now(), 0);
        Self {
            settings,
            seat,
            health,
            record_health,
            awaits_group,
            tap,
            counted,
            rate,
            last_warning,
        }
    }

    /// Gives the seat that it must leave, if its settings have changed.
    pub fn configure(&mut self, settings: &schema::Camera) -> Option<Seat> {
        if settings.enabled == Some(false) {
            (self.health.reason, self.health.connection) = (None, "stopped".into());
        }
        if self.settings == *settings {
            return None;
        }
        self.settings = settings.clone();
        self.health.forgive();
        (self.record_health.reason, self.awaits_group) = (None, false);
        self.seat.take()
    }

    pub fn is_due(&self, now: Instant) -> bool {
        self.seat.is_none() && self.settings.enabled != Some(false) && self.health.may_start(now)
    }

    /// Gives the event, if the stream has gone or come back.
    pub fn learn(
        &mut self,
        stream: Stream,
        connection: &str,
        reason: Option<&str>,
    ) -> Option<Event> {
        let health = match stream {
            Stream::Analysed => &mut self.health,
            Stream::Recorded => &mut self.record_health,
        };
        let mut event = health.learn(&self.settings.name, connection, reason)?;
        event.kind.insert_str(0, stream.prefix());
        let reason = reason.map(|it| format!(": {it}")).unwrap_or_default();
        log!("{}: {}{reason}", self.settings.name, event.kind);
        Some(event)
    }

    pub fn warn(&mut self, text: String) {
        // An outage has been logged already.
        if self.health.reason.is_none() && self.last_warning != text {
            log!("{}: {text}", self.settings.name);
            self.last_warning = text;
        }
    }

    /// Completes a status in which its group has filled in the counters.
    pub fn report(&mut self, status: &mut CameraStatus) {
        let (since, frames) = self.counted;
        if since.elapsed() >= RATE_PERIOD {
            let rate = status.frames.saturating_sub(frames) as f64 / since.elapsed().as_secs_f64();
            (self.counted, self.rate) =
                ((Instant::now(), status.frames), (rate * 10.0).round() / 10.0);
        }
        (status.connection, status.reason) =
            (self.health.connection.clone(), self.health.reason.clone());
        status.record_reason = self.record_health.reason.clone().or(status.record_reason.take());
        (status.rate, status.tap) = (self.rate, self.tap.clone());
    }
}

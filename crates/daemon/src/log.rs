//! The log on standard error, which never shows a secret.

use std::io::Write;

use parking_lot::RwLock;

/// A shorter secret would turn up in ordinary words.
const MIN_SECRET: usize = 3;

static SECRETS: RwLock<Vec<String>> = RwLock::new(Vec::new());

/// Has [`clean`] hide this text from now on.
pub fn hide(secret: &str) {
    let mut secrets = SECRETS.write();
    if secret.len() >= MIN_SECRET && !secrets.iter().any(|it| it == secret) {
        // Longest first, since one may be a part of another.
        let at = secrets.partition_point(|it| it.len() > secret.len());
        secrets.insert(at, secret.into());
    }
}

/// `text` with no secret, and with nothing by which a camera could steer a terminal.
pub fn clean(text: &str) -> String {
    let hidden = SECRETS.read().iter().fold(text.to_owned(), |text, it| text.replace(it, "***"));
    hidden.replace(char::is_control, " ")
}

pub fn write(text: &str) {
    // A log on a full disk must not stop the site.
    let _ = writeln!(std::io::stderr(), "{}", clean(text));
}

macro_rules! log {
    ($($format:tt)*) => { $crate::log::write(&format!($($format)*)) };
}
pub(crate) use log;

/// Logs a fault that lasts once, and its end.
pub struct Trouble {
    subject: String,
    is_present: bool,
}

impl Trouble {
    pub fn of(subject: impl Into<String>) -> Self {
        Self { subject: subject.into(), is_present: false }
    }

    /// Says whether the fault is new.
    pub fn begin(&mut self, cause: impl std::fmt::Display) -> bool {
        let is_new = !std::mem::replace(&mut self.is_present, true);
        if is_new {
            log!("{}: {cause:#}", self.subject);
        }
        is_new
    }

    pub fn end(&mut self) {
        if std::mem::take(&mut self.is_present) {
            log!("{} works again", self.subject);
        }
    }
}

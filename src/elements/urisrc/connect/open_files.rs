//! Raises the limit on open files to fit the process's sources. Linux allows 1024 by default, and
//! when they run out GStreamer only prints failed assertions.

use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::elements::urisrc::address::Kind;
use crate::elements::urisrc::settings::{Config, Protocols};

/// A camera and its branch were measured at 8 files (18 with UDP) on GStreamer 1.22, and at 2 (8)
/// on 1.28.
const FOR_ANY_SOURCE: u64 = 10;
const FOR_UDP: u64 = 20;

static CLAIMED: Mutex<u64> = Mutex::new(0);

pub struct Claim(u64);

impl Claim {
    /// Also returns a warning, but only for the source that takes the total past the hard limit.
    pub fn new(config: &Config) -> (Self, Option<String>) {
        let uses_udp = config.address.kind == Kind::Rtsp
            && (config.address.scheme.ends_with('u')
                || config.settings.protocols.intersects(Protocols::UDP | Protocols::UDP_MULTICAST));
        let count = if uses_udp { FOR_UDP } else { FOR_ANY_SOURCE };
        let mut claimed = CLAIMED.lock();
        let before = *claimed;
        *claimed += count;
        let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
        // Ask for twice the claims, to leave as many files for the rest of the program.
        let wanted = (2 * *claimed).min(maximum.unwrap_or(u64::MAX));
        if current.is_some_and(|current| current < wanted) {
            let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum });
        }
        let passed =
            getrlimit(Resource::Nofile).current.filter(|it| (before..*claimed).contains(it));
        let warning = passed.map(|limit| {
            format!(
                "So many cameras may need more than the {limit} open files that this process is \
                 allowed: raise the hard limit (`ulimit -Hn`, or a service's LimitNOFILE) \
                 to {FOR_UDP} for each camera"
            )
        });
        (Self(count), warning)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        *CLAIMED.lock() -= self.0;
    }
}

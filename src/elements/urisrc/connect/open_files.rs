//! Makes room for the open files that the process's sources need. Linux allows 1024 unless it is
//! asked for more, and when they run out GStreamer only prints failed assertions.

use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::elements::urisrc::address::Kind;
use crate::elements::urisrc::settings::{Config, Protocols};

/// A camera and its branch were measured at 8 and 18 on GStreamer 1.22, and 2 and 8 on 1.28.
const FOR_ANY_SOURCE: u64 = 10;
const FOR_UDP: u64 = 20;

static CLAIMED: Mutex<u64> = Mutex::new(0);

pub struct Claim(u64);

impl Claim {
    /// Also gives a warning, for the one source that takes the total past the hard limit.
    pub fn new(config: &Config) -> (Self, Option<String>) {
        let uses_udp = config.address.kind == Kind::Rtsp
            && (config.address.scheme.ends_with('u')
                || config.settings.protocols.intersects(Protocols::UDP | Protocols::UDP_MULTICAST));
        let count = if uses_udp { FOR_UDP } else { FOR_ANY_SOURCE };
        let mut claimed = CLAIMED.lock();
        let before = *claimed;
        *claimed += count;
        let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
        // As many again are left to the rest of the program.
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

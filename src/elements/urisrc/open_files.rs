//! Counts the open files that the process's sources need. Linux allows 1024 unless it is asked for
//! more, and when they run out GStreamer only prints failed assertions.

use std::sync::atomic::{AtomicU64, Ordering};

use rustix::process::{Resource, getrlimit};

use super::address::Kind;
use super::settings::{Config, Protocols};

/// A camera and its branch were measured at 8 and 18 on GStreamer 1.22, and 2 and 8 on 1.28.
const FOR_ANY_SOURCE: u64 = 10;
const FOR_UDP: u64 = 20;

static CLAIMED: AtomicU64 = AtomicU64::new(0);

pub struct Claim(u64);

impl Claim {
    /// Also gives a warning, for the one source that takes the total past the limit.
    pub fn new(config: &Config) -> (Self, Option<String>) {
        let uses_udp = config.address.kind == Kind::Rtsp
            && config.settings.protocols.intersects(Protocols::UDP | Protocols::UDP_MULTICAST);
        let count = if uses_udp { FOR_UDP } else { FOR_ANY_SOURCE };
        let before = CLAIMED.fetch_add(count, Ordering::Relaxed);
        let passed =
            getrlimit(Resource::Nofile).current.filter(|it| (before..before + count).contains(it));
        let warning = passed.map(|limit| {
            format!(
                "So many cameras may need more than the {limit} open files that this process is \
                 allowed: raise the limit with `ulimit -n`, to {FOR_UDP} for each camera"
            )
        });
        (Self(count), warning)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        CLAIMED.fetch_sub(self.0, Ordering::Relaxed);
    }
}

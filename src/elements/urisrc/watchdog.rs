//! A source whose frames are flowing needs no supervisor's thread. One thread watches all such
//! sources, and gives a supervisor a thread again when its camera falls silent.

use std::sync::{Arc, LazyLock, Weak};

use parking_lot::Mutex;

use super::decode::sessions;
use super::feed::Feed;
use crate::base::gaps::GAP_PERIOD;

/// `None` while the watchdog has no thread.
static WATCHED: Mutex<Option<Vec<Weak<Feed>>>> = Mutex::new(None);

/// Runs `work` on a thread of GLib's. If the system has none to give, it waits for one.
pub fn spawn(work: impl FnOnce() + Send + 'static) {
    static POOL: LazyLock<glib::ThreadPool> =
        LazyLock::new(|| glib::ThreadPool::shared(None).expect("only an exclusive pool can fail"));
    let _ = POOL.push(work);
}

/// Watches `feed` for as long as it exists.
pub fn watch(feed: &Arc<Feed>) {
    let mut watched = WATCHED.lock();
    if watched.is_none() {
        spawn(run);
    }
    watched.get_or_insert_default().push(Arc::downgrade(feed));
}

fn run() {
    loop {
        std::thread::sleep(GAP_PERIOD);
        let mut watched = WATCHED.lock();
        watched.iter_mut().for_each(|feeds| feeds.retain(|feed| feed.strong_count() > 0));
        watched.take_if(|feeds| feeds.is_empty());
        let Some(feeds) = watched.clone() else { return };
        drop(watched);
        for feed in feeds.iter().filter_map(Weak::upgrade) {
            if feed.is_overdue(&feed.state.lock()) {
                feed.change(|_| ());
            }
        }
        sessions::close_idle_spares();
    }
}

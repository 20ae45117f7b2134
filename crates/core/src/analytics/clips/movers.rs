//! Tells a track that moves from one whose box only trembles.

use std::collections::HashMap;
use std::time::Duration;

/// A track has moved when its centre is this much of its longer side from where it last moved to.
const STRIDE: f64 = 0.1;
/// A track that has not been seen for so long is forgotten.
const MEMORY: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Movers {
    /// Each track's centre, and when it was last seen.
    anchors: HashMap<u64, ([f64; 2], Duration)>,
}

impl Movers {
    /// Takes a frame's tracks, each with its x, y, width and height.
    pub fn any_moved(
        &mut self,
        time: Duration,
        tracks: impl Iterator<Item = (u64, [f64; 4])>,
    ) -> bool {
        self.anchors.retain(|_, (_, seen)| time.abs_diff(*seen) < MEMORY);
        let mut any = false;
        for (track, [x, y, width, height]) in tracks {
            let centre = [x + width / 2.0, y + height / 2.0];
            let (anchor, seen) = self.anchors.entry(track).or_insert((centre, time));
            *seen = time;
            if (centre[0] - anchor[0]).hypot(centre[1] - anchor[1]) > STRIDE * width.max(height) {
                (*anchor, any) = (centre, true);
            }
        }
        any
    }
}

//! Reads the pad `events`: what each frame means for the clips, and its line for the sidecar.

use std::sync::Arc;
use std::time::Duration;

use cudavision_core::analytics::clips::Movers;

use super::{Segment, time_in};
use crate::elements::json::line;
use crate::error::Error;
use crate::meta::{Frame, Region};

#[derive(Default)]
pub struct Events {
    pub segment: Segment,
    source: Option<u32>,
    movers: Movers,
}

/// What one frame says.
pub struct News {
    pub time: Duration,
    pub has_event: bool,
    pub moves_in_zone: bool,
    /// A frame with no region and no event has none.
    pub line: Option<Arc<[u8]>>,
}

impl Events {
    /// The next frame may be another camera's.
    pub fn break_off(&mut self) {
        (self.source, self.movers) = Default::default();
    }

    /// `otherwise` is the time for a frame that has none.
    pub fn read(
        &mut self,
        frame: &Frame<'_>,
        otherwise: Option<gst::ClockTime>,
    ) -> Result<News, Error> {
        let stamp = frame.stamp();
        let (first, source) = (*self.source.get_or_insert(stamp.source), stamp.source);
        if first != source {
            return Err(Error::Buffer(format!(
                "the pad `events` has frames of the sources {first} and {source}, but a cudarecord \
                 is for one camera: link it to that camera's pad of cudarestore"
            )));
        }
        let time = stamp.pts.or(otherwise).and_then(|pts| time_in(&self.segment, pts));
        let time = time
            .ok_or_else(|| Error::Buffer("a frame on the pad `events` has no timestamp".into()))?;
        let is_in_zone =
            |region: &Region<'_>| !region.is_predicted() && region.zones().next().is_some();
        let in_zones =
            frame.regions().filter(is_in_zone).filter_map(|it| it.track().zip(it.place()));
        let moves_in_zone = self.movers.any_moved(time, in_zones);
        let has_event = frame.events().next().is_some();
        let line = (has_event || frame.regions().next().is_some()).then(|| {
            let mut text = Vec::new();
            line::write(frame, &mut text);
            text.into()
        });
        Ok(News { time, has_event, moves_in_zone, line })
    }
}

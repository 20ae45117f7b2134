//! What the gate remembers of each camera, and the verdict on each slot.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use cudavision_core::analytics::gate::{Activity, History, Verdict};
use cudavision_core::image::{Affine, Rect, Size};
use cudavision_core::ops::gate::{CELL, Comparison, Counts, View};
use cudavision_core::ops::letterbox::Normalization;

use super::settings::Settings;
use super::tensors::Tensors;
use crate::error::Error;
use crate::meta::{Origin, Slot, origin};

/// A camera that has been away so long is forgotten, since a released pad sends no word.
const ABSENCE: Duration = Duration::from_secs(300);
/// The length of a frame that has no timestamp.
const USUAL_FRAME: Duration = Duration::from_millis(40);

/// Which part of a frame a slot shows, and where. Pictures can be compared only if this is alike.
#[derive(Clone, Copy, PartialEq)]
struct Placement {
    content: Rect,
    to_output: Affine,
}

impl Placement {
    fn view(self, size: Size, excluded: &[Rect]) -> View {
        let in_slot = excluded.iter().filter_map(|it| self.to_output.map_edges(it.edges(), size));
        View::new(size, self.content, &in_slot.collect::<Vec<_>>())
    }

    fn cells_in(self, source_pixels: u32) -> f64 {
        let [a, b, _, c, d, _] = self.to_output.0;
        f64::from(source_pixels) * (a * d - b * c).abs() / f64::from(CELL * CELL)
    }
}

struct Camera {
    placement: Placement,
    view: View,
    history: History,
    time: Duration,
    last_seen: Instant,
}

impl Camera {
    fn activity(&mut self, counts: Counts, min_area: u32) -> Activity {
        let activity = Activity::of(counts, self.view.watched(), self.placement.cells_in(min_area));
        self.view.advance(self.history.takes_reference(self.time, activity, counts));
        activity
    }
}

/// A source, and the number of one of its frame's slots.
type Key = (u32, u32);

#[derive(Default)]
pub struct Cameras {
    known: HashMap<Key, Camera>,
    /// What the views were made with.
    excluded: Vec<Rect>,
    last_sweep: Option<Instant>,
}

impl Cameras {
    pub fn forget(&mut self, source: u32) {
        self.known.retain(|key, _| key.0 != source);
    }

    /// Takes out the camera of `slot`, or makes a new one.
    fn take(&mut self, key: Key, slot: &Slot<'_>, size: Size, now: Instant) -> Option<Camera> {
        let placement = Placement { content: slot.content()?, to_output: slot.to_output()? };
        let known = self.known.remove(&key).filter(|known| known.placement == placement);
        let mut camera = known.unwrap_or_else(|| Camera {
            placement,
            view: placement.view(size, &self.excluded),
            history: History::new(key.0.wrapping_add(key.1)),
            time: Duration::ZERO,
            last_seen: now,
        });
        camera.time = slot.pts().map_or(camera.time + USUAL_FRAME, Into::into);
        camera.last_seen = now;
        Some(camera)
    }

    /// Gives each filled slot's source and verdict.
    pub fn judge(
        &mut self,
        tensors: &mut Tensors,
        batch: &gst::BufferRef,
        settings: &Settings,
        backoff: Duration,
    ) -> Result<Vec<(u32, Verdict)>, Error> {
        let (tensor, now, excluded) =
            (tensors.tensor, Instant::now(), settings.exclude.excluded()?);
        if excluded != self.excluded {
            *self = Self { excluded, ..Self::default() };
        }
        if now - *self.last_sweep.get_or_insert(now) > ABSENCE {
            self.known.retain(|_, camera| now - camera.last_seen < ABSENCE);
            self.last_sweep = Some(now);
        }

        let origin = Origin::of_picture(batch, tensor.size).ok_or_else(origin::missing)?;
        let mut slots_so_far = HashMap::<_, u32>::new();
        let take = |slot: Slot<'_>| {
            let count = slots_so_far.entry(slot.source()).and_modify(|it| *it += 1).or_default();
            let key = (slot.source(), *count);
            Some((key, self.take(key, &slot, tensor.size, now)?))
        };
        let present = origin.slots().map(take).collect::<Option<Vec<_>>>();
        let present = present.filter(|present| present.len() <= tensor.batch as usize);
        let mut present = present.ok_or_else(origin::missing)?;

        let counts = if settings.motion && !present.is_empty() {
            let values = origin.normalization().unwrap_or(Normalization::NONE);
            let plan = Comparison::plan(tensor, values, settings.threshold)?;
            let mut views: Vec<_> = present.iter_mut().map(|(_, it)| &mut it.view).collect();
            tensors.compare(&plan, batch, &mut views)?
        } else {
            Vec::new()
        };
        let policy = settings.policy(backoff);
        let decide = |(index, (key, mut camera)): (usize, (Key, Camera))| {
            let seen = counts.get(index).map(|&counts| camera.activity(counts, settings.min_area));
            let verdict =
                camera.history.decide(camera.time, seen.unwrap_or(Activity::Motion), &policy);
            self.known.insert(key, camera);
            (key.0, verdict)
        };
        Ok(present.into_iter().enumerate().map(decide).collect())
    }
}

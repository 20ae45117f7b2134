//! What the gate remembers of each camera, and the verdict on each slot.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use cudavision_core::analytics::USUAL_FRAME;
use cudavision_core::analytics::gate::{Activity, History, Verdict};
use cudavision_core::image::{Rect, Size};
use cudavision_core::ops::gate::{CELL, Comparison, Counts, View};
use cudavision_core::ops::letterbox::Normalization;
use cudavision_core::ops::roster::{Member, Occupant, Roster};

use super::settings::Settings;
use super::tensors::Tensors;
use crate::error::Error;
use crate::meta::{Origin, origin};

struct Camera {
    view: View,
    history: History,
    time: Duration,
}

impl Camera {
    fn new(occupant: &Occupant, size: Size, excluded: &[Rect]) -> Self {
        let in_slot =
            excluded.iter().filter_map(|it| occupant.to_output.map_edges(it.edges(), size));
        Self {
            view: View::new(size, occupant.content, &in_slot.collect::<Vec<_>>()),
            history: History::new(occupant.source),
            time: Duration::ZERO,
        }
    }

    fn activity(&mut self, counts: Counts, least_cells: f64) -> Activity {
        let activity = Activity::of(counts, self.view.watched(), least_cells);
        self.view.advance(self.history.takes_reference(self.time, activity, counts));
        activity
    }
}

fn cells_in(occupant: &Occupant, source_pixels: u32) -> f64 {
    let [a, b, _, c, d, _] = occupant.to_output.0;
    f64::from(source_pixels) * (a * d - b * c).abs() / f64::from(CELL * CELL)
}

#[derive(Default)]
pub struct Cameras {
    roster: Roster<Camera>,
    /// What the views were made with.
    excluded: Vec<Rect>,
}

impl Cameras {
    pub fn forget(&mut self, source: u32) {
        self.roster.forget(source);
    }

    /// Gives each filled slot's source and verdict.
    pub fn judge(
        &mut self,
        tensors: &mut Tensors,
        batch: &gst::BufferRef,
        settings: &Settings,
        round: Option<f64>,
    ) -> Result<Vec<(u32, Verdict)>, Error> {
        let (tensor, excluded) = (tensors.tensor, settings.exclude.excluded()?);
        if excluded != self.excluded {
            *self = Self { excluded, ..Self::default() };
        }
        let occupants = origin::occupants(batch, tensor)?;
        let make = |occupant: &_, _: Option<&mut _>| {
            Ok::<_, Infallible>(Camera::new(occupant, tensor.size, &self.excluded))
        };
        // Each comparison has waited for its work, so old views can go at once.
        let Ok(()) = self.roster.attend(&occupants, Instant::now(), &mut Vec::new(), make);
        let present = self.roster.present_mut();

        let counts = if settings.motion && !present.is_empty() {
            let values = Origin::of(batch).and_then(Origin::normalization);
            let plan = Comparison::plan(
                tensor,
                values.unwrap_or(Normalization::NONE),
                settings.threshold,
            )?;
            let mut views: Vec<_> = present.iter_mut().map(|it| &mut it.state.view).collect();
            tensors.compare(&plan, batch, &mut views)?
        } else {
            Vec::new()
        };
        let policy = settings.policy(round);
        let look = |(index, member): (usize, &mut Member<Camera>)| {
            let Member { occupant, state: camera, .. } = member;
            camera.time = occupant.time.map_or(camera.time + USUAL_FRAME, Duration::from_nanos);
            counts.get(index).map_or(Activity::Motion, |&counts| {
                camera.activity(counts, cells_in(occupant, settings.min_area))
            })
        };
        let mut activities = Vec::from_iter(present.iter_mut().enumerate().map(look));
        let origin = Origin::of(batch).ok_or_else(origin::missing)?;
        // What a seam cuts comes out whole only if the whole picture is seen too.
        for slot in 0..activities.len() {
            let whole = origin.frame_of(slot);
            if activities[slot] != Activity::Still && activities[whole] == Activity::Still {
                activities[whole] = Activity::Motion;
            }
        }
        let mut verdicts = Vec::<(u32, Verdict)>::with_capacity(present.len());
        for (slot, Member { occupant, state: Camera { history, time, .. }, .. }) in
            present.iter_mut().enumerate()
        {
            let verdict = match verdicts.get(origin.frame_of(slot)) {
                Some(&(_, whole)) => {
                    history.decide_for_tile(*time, activities[slot], &policy, whole)
                }
                None => history.decide(*time, activities[slot], &policy),
            };
            verdicts.push((occupant.source, verdict));
        }
        Ok(verdicts)
    }
}

//! Which camera is in each slot of a batch, and what an operation keeps for each camera.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::image::{Affine, Rect};

/// A camera that has been away so long is forgotten, since a released pad sends no word.
const ABSENCE: Duration = Duration::from_secs(300);

/// What a filled slot holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Occupant {
    pub source: u32,
    /// Which of its frame's slots this is.
    pub part: u32,
    /// The frame's timestamp.
    pub time: Option<u64>,
    /// The part of the slot that shows the frame. It is not empty.
    pub content: Rect,
    pub to_output: Affine,
}

impl Occupant {
    fn key(&self) -> (u32, u32) {
        (self.source, self.part)
    }
}

pub struct Member<T> {
    /// As it was when last seen.
    pub occupant: Occupant,
    pub state: T,
    last_seen: Instant,
    is_outdated: bool,
}

pub struct Roster<T> {
    /// Those of the last batch, in its order.
    present: Vec<Member<T>>,
    absent: HashMap<(u32, u32), Member<T>>,
    last_sweep: Option<Instant>,
}

impl<T> Default for Roster<T> {
    fn default() -> Self {
        Self { present: Vec::new(), absent: HashMap::new(), last_sweep: None }
    }
}

impl<T> Roster<T> {
    /// Makes `occupants` the present ones. `make` gives the state of one that is new, that lies
    /// elsewhere in its slot, or that is outdated; in the last case it gets the old state.
    ///
    /// States that are no longer needed go to `retired`, since a GPU may still be using them.
    pub fn attend<E>(
        &mut self,
        occupants: &[Occupant],
        now: Instant,
        retired: &mut Vec<T>,
        mut make: impl FnMut(&Occupant, Option<&mut T>) -> Result<T, E>,
    ) -> Result<(), E> {
        self.absent.extend(self.present.drain(..).map(|it| (it.occupant.key(), it)));
        if now - *self.last_sweep.get_or_insert(now) > ABSENCE {
            let gone = self.absent.extract_if(|_, it| now - it.last_seen > ABSENCE);
            retired.extend(gone.map(|(_, it)| it.state));
            self.last_sweep = Some(now);
        }
        for &occupant in occupants {
            let has_stayed = |it: &Member<T>| {
                (it.occupant.content, it.occupant.to_output)
                    == (occupant.content, occupant.to_output)
            };
            let state = match self.absent.remove(&occupant.key()) {
                Some(known) if has_stayed(&known) && !known.is_outdated => known.state,
                mut known => {
                    let earlier = known.as_mut().filter(|it| has_stayed(it));
                    let made = make(&occupant, earlier.map(|it| &mut it.state));
                    retired.extend(known.map(|it| it.state));
                    made?
                }
            };
            self.present.push(Member { occupant, state, last_seen: now, is_outdated: false });
        }
        Ok(())
    }

    pub fn present(&self) -> &[Member<T>] {
        &self.present
    }

    pub fn present_mut(&mut self) -> &mut [Member<T>] {
        &mut self.present
    }

    pub fn all(&mut self) -> impl Iterator<Item = &mut Member<T>> {
        self.present.iter_mut().chain(self.absent.values_mut())
    }

    /// Takes over the members of `earlier`, whose states were made with other settings.
    pub fn succeed(&mut self, earlier: &mut Self) {
        std::mem::swap(self, earlier);
        self.all().for_each(|member| member.is_outdated = true);
    }

    pub fn forget(&mut self, source: u32) {
        self.present.retain(|it| it.occupant.source != source);
        self.absent.retain(|key, _| key.0 != source);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A state counts how often it was made anew from an earlier one.
    fn attend(roster: &mut Roster<u32>, widths: &[(u32, u32)], now: Instant) -> (Vec<u32>, usize) {
        let occupant = |&(source, width): &(u32, u32)| {
            let (content, to_output) = (Rect::new(0, 0, width, 1), Affine::IDENTITY);
            Occupant { source, part: 0, time: None, content, to_output }
        };
        let (occupants, mut retired) = (Vec::from_iter(widths.iter().map(occupant)), Vec::new());
        let make = |_: &_, earlier: Option<&mut u32>| Ok::<_, ()>(earlier.map_or(0, |it| *it + 1));
        roster.attend(&occupants, now, &mut retired, make).unwrap();
        (roster.present().iter().map(|it| it.state).collect(), retired.len())
    }

    #[test]
    fn a_state_lasts_until_its_camera_moves_or_stays_away() {
        let (mut first, mut roster, now) = (Roster::default(), Roster::default(), Instant::now());
        assert_eq!(attend(&mut first, &[(1, 8), (2, 8), (3, 8)], now), (vec![0; 3], 0));
        roster.succeed(&mut first);
        assert_eq!(attend(&mut roster, &[(3, 8), (2, 9)], now), (vec![1, 0], 2));
        assert_eq!(attend(&mut roster, &[(3, 8)], now + ABSENCE), (vec![1], 0));
        assert_eq!(attend(&mut roster, &[(1, 8), (3, 8)], now + ABSENCE * 3 / 2), (vec![0, 1], 2));
    }
}

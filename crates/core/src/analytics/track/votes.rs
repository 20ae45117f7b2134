//! A track's label, which is the one that the detector has mostly given it of late.

use std::sync::Arc;

use arrayvec::ArrayVec;

/// What is left of a vote after each later one.
const FADE: f64 = 0.95;
/// Another label takes over only with this many times the votes, so that a tie does not flicker.
const LEAD: f64 = 1.5;

#[derive(Clone, Debug, PartialEq)]
pub struct Kind {
    pub label: Arc<str>,
    pub class: Option<u32>,
}

/// The winner is first.
#[derive(Default)]
pub struct Votes(ArrayVec<(Kind, f64), 3>);

impl Votes {
    /// There must have been a vote.
    pub fn winner(&self) -> &Kind {
        &self.0[0].0
    }

    pub fn has(&self, label: &str) -> bool {
        self.0.iter().any(|(kind, _)| *kind.label == *label)
    }

    pub fn cast(&mut self, label: &str, class: Option<u32>, weight: f64) {
        self.0.iter_mut().for_each(|(_, votes)| *votes *= FADE);
        let index = self.0.iter().position(|(kind, _)| *kind.label == *label);
        let index = index.unwrap_or_else(|| {
            self.0.truncate(self.0.capacity() - 1);
            self.0.push((Kind { label: label.into(), class }, 0.0));
            self.0.len() - 1
        });
        self.0[index].1 += weight;
        if self.0[index].1 > LEAD * self.0[0].1 {
            self.0.swap(0, index);
        }
    }
}

//! A model runs on a few of a batch's pictures at a time. This puts its outputs together again.

use std::ops::Range;

use super::ports::Output;
use crate::image::{Array, Scalar};

/// How the chunks' outputs make the batch's.
#[derive(Clone, Copy, PartialEq)]
enum Joint {
    /// Each picture has a part of so many bytes.
    Stacked(usize),
    /// One list for all, whose rows begin with the number of their picture.
    Flat,
    /// The one chunk is the whole batch.
    Whole,
}

/// An output whose length varies, as one chunk gave it on the host.
pub struct List {
    pub output: usize,
    pub sides: Vec<usize>,
    pub bytes: Vec<u8>,
}

pub struct Chunks {
    pub size: usize,
    /// The whole batch's outputs.
    pub arrays: Vec<Array>,
    outputs: Vec<(Output, Joint)>,
}

impl Chunks {
    /// `outputs` are those of `size` pictures. `None` if one cannot be split into pictures, and must.
    pub fn new(outputs: &[Output], size: usize, batch: usize, is_dynamic: bool) -> Option<Self> {
        let join = |output: &Output| {
            let mut array = output.array.clone();
            // A dynamic model's axis that happens to have the chunk's length is no batch.
            let may_be_batch = !is_dynamic || output.port.sides.first().is_none_or(Option::is_none);
            let has_batch = array.sides.first() == Some(&size)
                && may_be_batch
                && output.varying_axis != Some(0);
            let joint = Joint::Stacked(array.bytes() / size);
            if has_batch {
                array.sides[0] = batch;
            } else if output.port.is_flat_list() && output.varying_axis.is_some() {
                return Some((array, Joint::Flat));
            } else if size == batch {
                return Some((array, Joint::Whole));
            } else if size == 1 && !is_dynamic && !output.port.is_flat_list() {
                array.sides.insert(0, batch);
            } else {
                return None;
            }
            Some((array, joint))
        };
        let (arrays, joints): (_, Vec<_>) = outputs.iter().map(join).collect::<Option<_>>()?;
        Some(Self { size, arrays, outputs: outputs.iter().cloned().zip(joints).collect() })
    }

    /// The pictures of each run, if the first `filled` slots have one.
    pub fn runs(&self, filled: usize) -> impl Iterator<Item = Range<usize>> + use<> {
        let (size, needs_all) = (self.size, self.outputs.iter().any(|it| it.1 == Joint::Whole));
        let end = if needs_all && filled > 0 { size } else { filled };
        (0..end).step_by(size).map(move |first| first..end.min(first + size))
    }

    /// Where the start of each output of a run goes, unless it is a [`List`].
    pub fn places(&self, run: Range<usize>) -> impl Iterator<Item = (usize, Range<usize>)> {
        let place = move |(index, (output, joint)): (usize, &(Output, Joint))| {
            let bytes = match joint {
                Joint::Stacked(each) => run.start * each..run.end * each,
                _ => 0..if run.is_empty() { 0 } else { output.array.bytes() },
            };
            output.varying_axis.is_none().then_some((index, bytes))
        };
        self.outputs.iter().enumerate().filter_map(place)
    }

    /// The parts of those outputs that no run writes.
    pub fn unused(&self, filled: usize) -> impl Iterator<Item = (usize, Range<usize>)> {
        let all = 0..self.runs(filled).last().map_or(0, |run| run.end);
        let rest =
            |(index, used): (usize, Range<usize>)| (index, used.end..self.arrays[index].bytes());
        self.places(all).map(rest).filter(|(_, rest)| !rest.is_empty())
    }

    pub fn new_lists(&self) -> Lists<'_> {
        let room = |((output, _), array): (&(Output, _), &Array)| {
            output.varying_axis.map(|_| Vec::with_capacity(array.bytes()))
        };
        let joined = self.outputs.iter().zip(&self.arrays).map(room).collect();
        Lists { chunks: self, joined, overflowed: None }
    }
}

/// The outputs of varying length, of one batch's runs so far.
pub struct Lists<'a> {
    chunks: &'a Chunks,
    joined: Vec<Option<Vec<u8>>>,
    /// Set if one had more rows than the batch's output holds.
    pub overflowed: Option<Array>,
}

/// Renumbers a row of a flat list from its run to the batch. `None` if it is not of that run.
fn renumbered(row: &[u8], scalar: Scalar, run: &Range<usize>) -> Option<Vec<u8>> {
    let (number, rest) = row.split_at(scalar.bytes);
    let picture = scalar.to_f64(number) + run.start as f64;
    let number = match scalar {
        Scalar::FLOAT16 => half::f16::from_f64(picture).to_le_bytes().to_vec(),
        _ => (picture as f32).to_le_bytes().to_vec(),
    };
    (picture < run.end as f64).then(|| [&number, rest].concat())
}

impl Lists<'_> {
    /// Call it for each run in turn.
    pub fn add(&mut self, run: &Range<usize>, lists: Vec<List>) -> Result<(), String> {
        for List { output: index, sides, bytes } in lists {
            let ((output, joint), array) =
                (&self.chunks.outputs[index], &self.chunks.arrays[index]);
            let joined = self.joined[index].as_mut().expect("only such outputs come as lists");
            let was_cut = if *joint == Joint::Flat {
                output.check(&sides)?;
                let rows = bytes.chunks(array.bytes() / array.sides[0]);
                joined.extend(rows.filter_map(|row| renumbered(row, array.scalar, run)).flatten());
                joined.len() > array.bytes()
            } else {
                let (padded, was_cut) = output.padded(&sides, &bytes)?;
                joined.extend(&padded[..padded.len() / self.chunks.size * run.len()]);
                was_cut
            };
            if was_cut {
                self.overflowed = Some(array.clone());
            }
        }
        Ok(())
    }

    /// Each output's number and all its bytes.
    pub fn finish(self) -> impl Iterator<Item = (usize, Vec<u8>)> {
        self.joined.into_iter().enumerate().filter_map(|(index, bytes)| {
            let mut bytes = bytes?;
            bytes.resize(self.chunks.arrays[index].bytes(), 0);
            Some((index, bytes))
        })
    }
}

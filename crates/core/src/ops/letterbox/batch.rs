//! Runs many plans in one launch: whole frames, tiles, crops, or the cells of a mosaic.
#![allow(unsafe_code, reason = "launches kernels")]

use std::collections::{BTreeMap, HashMap};

use arrayvec::ArrayVec;
use bytemuck::{Pod, Zeroable};

use super::gpu::{Args, Reading};
use super::{Letterbox, Method};
use crate::gpu::{DevicePlane, Grid, GrowingMemory, Kernel, Ptx, Queue, Result};
use crate::image::{PerPlane, Table};
use crate::lazy::get_or_try;

const MAX_BLOCKS_DOWN: usize = 65535;
/// Each block must first load its slot's arguments and then its taps. To spread that delay it makes
/// several rounds of rows, as long as each multiprocessor still gets enough blocks to balance the
/// load.
const MAX_ROUNDS: usize = 4;
const MIN_BLOCKS_EACH: usize = 12;
/// The store of tables grows to hold what so many batches need, and then starts afresh.
const STORED_BATCHES: usize = 16;
const MAX_SPARE_WORDS: usize = 4 << 20;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct BatchArgs {
    slots: u64,
    blocks_per_slot: u32,
    rounds: u32,
}

pub struct Slot<'a> {
    pub plan: &'a Letterbox,
    /// A blank plan needs none.
    pub input: &'a [DevicePlane],
    pub output: PerPlane<DevicePlane>,
}

/// The slots that one kernel takes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    SemiPlanar,
    AnyLinear,
    Filtered,
    Turned,
}

impl Kind {
    /// Any kernel can pad.
    fn of(plan: &Letterbox) -> Option<Self> {
        Some(match plan.method {
            Method::Blank => return None,
            Method::Warp(_) => Self::Turned,
            _ if plan.is_filtered() => Self::Filtered,
            _ if Reading::of(&plan.source) == Reading::SemiPlanar => Self::SemiPlanar,
            _ => Self::AnyLinear,
        })
    }

    fn load(self, queue: &Queue<'_>, is_nv12: bool) -> Result<Kernel> {
        let (ptx, name) = match self {
            Self::SemiPlanar => (Ptx::LETTERBOX_LINEAR, "semi_planar"),
            Self::AnyLinear => (Ptx::LETTERBOX_LINEAR, "any"),
            Self::Filtered => (Ptx::LETTERBOX_FILTER, "filtered"),
            Self::Turned => (Ptx::LETTERBOX_TURNED, "turned"),
        };
        let suffix = if is_nv12 { "_to_nv12" } else { "" };
        Kernel::load(queue, &ptx, &format!("letterbox_batch_{name}{suffix}"))
    }
}

/// The plans' tables on the device. Each is uploaded when it is first seen.
#[derive(Default)]
struct Store {
    memory: GrowingMemory,
    /// By address, with the first word of each. Holding a table keeps its address its own.
    places: HashMap<usize, (Table, usize)>,
    used_words: usize,
}

impl Store {
    /// Lists the tables that are new, and gives their words.
    fn admit(&mut self, slots: &[Slot<'_>]) -> Vec<u32> {
        let mut new = Vec::new();
        for table in slots.iter().flat_map(|slot| slot.plan.tables()) {
            self.places.entry(table.as_ptr().addr()).or_insert_with(|| {
                let first = self.used_words + new.len();
                new.extend_from_slice(table);
                new.resize(new.len().next_multiple_of(4), 0);
                (table.clone(), first)
            });
        }
        new
    }

    fn add(&mut self, queue: &Queue<'_>, slots: &[Slot<'_>]) -> Result<()> {
        let mut new = self.admit(slots);
        if 4 * (self.used_words + new.len()) > self.memory.bytes() {
            (self.places, self.used_words) = Default::default();
            new = self.admit(slots);
            let spare = (STORED_BATCHES * new.len()).min(MAX_SPARE_WORDS);
            self.memory.reserve(queue, 4 * (new.len() + spare))?;
        }
        self.memory.write(queue, 4 * self.used_words, &new)?;
        self.used_words += new.len();
        Ok(())
    }

    fn address_of(&self, table: &Table) -> u64 {
        self.memory.address() + 4 * self.places[&table.as_ptr().addr()].1 as u64
    }
}

/// Use it on one stream. Drop it only once its launches have run, and after any error.
#[derive(Default)]
pub struct LoadedBatch {
    store: Store,
    table: GrowingMemory,
    kernels: BTreeMap<(Kind, bool), Option<Kernel>>,
}

impl LoadedBatch {
    /// Takes one launch for the slots with linear taps, one for those with filters, and one for
    /// those that are turned. All plans are for one kind of output.
    ///
    /// # Safety
    /// Each slot's input is what its plan was made for, and its output is at least as large as was
    /// planned. All stay allocated until the work has run.
    pub unsafe fn launch(&mut self, queue: &Queue<'_>, slots: &[Slot<'_>]) -> Result<()> {
        let Some(first) = slots.first() else { return Ok(()) };
        self.store.add(queue, slots)?;
        let kinds = || slots.iter().filter_map(|slot| Kind::of(slot.plan));
        let is_mixed = kinds().any(|kind| kind == Kind::AnyLinear);
        let usual = kinds().min().unwrap_or(Kind::SemiPlanar);
        let kind_of = |slot: &Slot<'_>| match Kind::of(slot.plan).unwrap_or(usual) {
            Kind::SemiPlanar if is_mixed => Kind::AnyLinear,
            kind => kind,
        };
        let mut sorted = Vec::from_iter(slots.iter().map(|slot| (kind_of(slot), slot)));
        sorted.sort_by_key(|&(kind, _)| kind);
        let args = |(_, Slot { plan, input, output }): &(_, &Slot<'_>)| {
            let tables: ArrayVec<_, 3> =
                plan.tables().map(|it| self.store.address_of(it)).collect();
            plan.args(&tables, input, output)
        };
        let entries = Vec::from_iter(sorted.iter().map(args));
        self.table.reserve(queue, size_of_val(&*entries))?;
        self.table.write(queue, 0, &entries)?;

        let mut address = self.table.address();
        for group in sorted.chunk_by(|a, b| a.0 == b.0) {
            let key @ (kind, is_nv12) = (group[0].0, first.plan.nv12.is_some());
            let kernel =
                get_or_try(self.kernels.entry(key).or_default(), || kind.load(queue, is_nv12))?;
            let (one, rounds) = grid_of_each(queue, group);
            for part in group.chunks(MAX_BLOCKS_DOWN / one.blocks_down) {
                let args =
                    BatchArgs { slots: address, blocks_per_slot: one.blocks_down as u32, rounds };
                let grid = Grid { blocks_down: one.blocks_down * part.len(), ..one };
                // SAFETY: each entry reads only its plan's input, and writes only its own planes.
                unsafe { queue.launch(kernel, grid, &args)? };
                address += (part.len() * size_of::<Args>()) as u64;
            }
        }
        Ok(())
    }
}

/// A grid that covers the largest slot, and the rounds that each block makes.
fn grid_of_each(queue: &Queue<'_>, group: &[(Kind, &Slot<'_>)]) -> (Grid, u32) {
    let grids = group.iter().map(|(_, slot)| slot.plan.grid(&slot.output));
    let larger = |a: Grid, b: Grid| Grid {
        blocks_across: a.blocks_across.max(b.blocks_across),
        blocks_down: a.blocks_down.max(b.blocks_down),
        ..a
    };
    let one = grids.reduce(larger).expect("a group is not empty");
    let blocks = one.blocks_across * one.blocks_down * group.len();
    let most = if group[0].0 == Kind::Filtered { 1 } else { MAX_ROUNDS };
    let rounds = (blocks / (MIN_BLOCKS_EACH * queue.multiprocessors())).clamp(1, most);
    (Grid { blocks_down: one.blocks_down.div_ceil(rounds), ..one }, rounds as u32)
}

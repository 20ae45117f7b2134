use super::Equalize;
use crate::image::{Plane, PlaneMut, mirrored, nearest};

#[inline(always)]
fn level_of<const BYTES: usize>(sample: [u8; BYTES]) -> usize {
    sample.iter().rev().fold(0, |level, &byte| level << 8 | usize::from(byte))
}

#[inline(always)]
fn sample_of<const BYTES: usize>(level: u16) -> [u8; BYTES] {
    std::array::from_fn(|byte| level.to_le_bytes()[byte])
}

/// Returns a tile's histogram. Where the tile extends past the picture, the picture is mirrored.
fn counts_of<const BYTES: usize>(plan: Equalize, input: Plane<'_>, tile: u32) -> Vec<u32> {
    let (width, mut counts) = (plan.size.width as usize, vec![0; plan.levels()]);
    let left = (tile % plan.tiles * plan.tile.width) as usize;
    let (right, top) = (left + plan.tile.width as usize, tile / plan.tiles * plan.tile.height);
    for y in top..top + plan.tile.height {
        let row = input.row(mirrored(y as isize, input.extent().rows)).as_chunks::<BYTES>().0;
        row[left.min(width)..right.min(width)].iter().for_each(|&it| counts[level_of(it)] += 1);
        (left.max(width)..right)
            .for_each(|x| counts[level_of(row[mirrored(x as isize, width)])] += 1);
    }
    counts
}

fn table_of(plan: Equalize, counts: Vec<u32>) -> impl Iterator<Item = u16> {
    let (levels, area) = (counts.len() as u32, plan.tile.width * plan.tile.height);
    let limited = move |count: u32| count.min(plan.clip.unwrap_or(u32::MAX));
    // Global equalisation maps the darkest level to 0. CLAHE spreads clipped counts over all
    // levels.
    let skipped =
        *counts.iter().find(|&&count| count > 0).filter(|_| plan.clip.is_none()).unwrap_or(&0);
    let clipped = area - counts.iter().copied().map(limited).sum::<u32>();
    let (each, rest) = (clipped / levels, clipped % levels);
    let (step, gain) = (levels / rest.max(1), (levels - 1) as f32 / (area - skipped) as f32);
    counts.into_iter().zip(0..).scan(0, move |sum, (count, level): (_, u32)| {
        *sum += limited(count) + each;
        let so_far = (*sum + (level / step + 1).min(rest)).saturating_sub(skipped);
        Some(if skipped == area {
            level as u16
        } else {
            nearest(so_far as f32 * gain).min(levels as i32 - 1) as u16
        })
    })
}

/// The two tiles around a pixel along one axis, and the weight of the second.
fn between(at: u32, tile_side: u32, tiles: u32) -> ([usize; 2], f32) {
    let place = at as f32 * (tile_side as f32).recip() - 0.5;
    let tile = |step: f32| ((place.floor() + step) as usize).min(tiles as usize - 1);
    ([tile(0.0), tile(1.0)], place - place.floor())
}

pub fn run<const BYTES: usize>(plan: Equalize, input: Plane<'_>, output: &mut PlaneMut<'_>) {
    let (levels, tiles) = (1 << (8 * BYTES), 0..plan.tiles * plan.tiles);
    let tables: Vec<_> =
        tiles.flat_map(|it| table_of(plan, counts_of::<BYTES>(plan, input, it))).collect();
    let columns: Vec<_> =
        (0..plan.size.width).map(|x| between(x, plan.tile.width, plan.tiles)).collect();
    let blend = |[a, b]: [f32; 2], weight: f32| a * (1.0 - weight) + b * weight;
    for y in 0..plan.size.height {
        let samples = input.row(y as usize).as_chunks::<BYTES>().0;
        let pairs = output.row(y as usize).as_chunks_mut::<BYTES>().0.iter_mut().zip(samples);
        if plan.clip.is_none() {
            let table = &tables[..levels];
            pairs.for_each(|(to, &from)| *to = sample_of(table[level_of(from)]));
            continue;
        }
        let (rows, down) = between(y, plan.tile.height, plan.tiles);
        let rows = rows.map(|row| &tables[row * plan.tiles as usize * levels..]);
        for ((to, &from), &(tiles, across)) in pairs.zip(&columns) {
            let in_row = |row: &[u16]| {
                blend(tiles.map(|it| row[it * levels + level_of(from)].into()), across)
            };
            *to = sample_of(nearest(blend(rows.map(in_row), down)).min(levels as i32 - 1) as u16);
        }
    }
}

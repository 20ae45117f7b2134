use multiversion::multiversion;

use super::Letterbox;
use crate::image::{Plane, PlaneMut};

/// One source row resized across: each channel's weighted sums, less their low four bits.
struct ResizedRow {
    index: Option<u16>,
    sums: [Vec<u16>; 3],
}

/// The bytes that the left and the right tap of each column read, by component.
type Gathered = [[Vec<u8>; 3]; 2];

#[multiversion(targets("x86_64+avx2"))]
pub fn run(plan: &Letterbox, input: &[Plane<'_>], output: &mut [PlaneMut<'_>]) {
    let extent = output[0].extent();
    let width = extent.row_bytes / (plan.pixel_elements * plan.element_bytes);
    let (left, top) = (plan.mapping.content.x as usize, plan.mapping.content.y as usize);
    let columns = plan.columns.len();

    let mut gathered = [(); 2].map(|()| [(); 3].map(|()| vec![0; columns]));
    let mut resized =
        [(); 2].map(|()| ResizedRow { index: None, sums: [(); 3].map(|()| vec![0; columns]) });
    let padding = [(); 3].map(|()| vec![plan.pad; width]);
    let mut levels = padding.clone();

    for y in 0..extent.rows {
        let Some(tap) = y.checked_sub(top).and_then(|row| plan.rows.get(row)) else {
            write_row(plan, &padding, output, y);
            continue;
        };
        if resized[1].index == Some(tap.index[0]) {
            resized.swap(0, 1);
        }
        for ((row, index), weight) in resized.iter_mut().zip(tap.index).zip(tap.weight) {
            if row.index != Some(index) && weight != 0 {
                gather(plan, input, index.into(), &mut gathered);
                resize_across(plan, &gathered, &mut row.sums);
                row.index = Some(index);
            }
        }
        let weighted = |row: usize, sum: u16| (u32::from(tap.weight[row]) * u32::from(sum)) >> 16;
        for (channel, levels) in levels.iter_mut().enumerate() {
            let sums = resized[0].sums[channel].iter().zip(&resized[1].sums[channel]);
            for (level, (&upper, &lower)) in levels[left..].iter_mut().zip(sums) {
                *level = ((weighted(0, upper) + weighted(1, lower) + 2) >> 2) as u8;
            }
        }
        write_row(plan, &levels, output, y);
    }
}

/// Reads the taps of source row `y`, as levels of the output's channels.
#[inline(always)]
fn gather(plan: &Letterbox, input: &[Plane<'_>], y: usize, gathered: &mut Gathered) {
    for (side, components) in gathered.iter_mut().enumerate() {
        for (index, (bytes, component)) in components.iter_mut().zip(plan.source).enumerate() {
            let halved = usize::from(index > 0 && plan.conversion.is_some());
            let row = &input[component.plane].row(y >> halved)[component.offset..];
            for (byte, tap) in bytes.iter_mut().zip(&plan.columns) {
                *byte = row[(usize::from(tap.index[side]) >> halved) * component.step];
            }
        }
        if let Some(conversion) = plan.conversion {
            let [luma, first, second] = components;
            for ((y, first), second) in luma.iter_mut().zip(first).zip(second) {
                let level = |channel| {
                    conversion.level(*y, conversion.chroma_term(channel, *first, *second))
                };
                (*y, *first, *second) = (level(0), level(1), level(2));
            }
        }
    }
}

#[inline(always)]
fn resize_across(plan: &Letterbox, [left, right]: &Gathered, sums: &mut [Vec<u16>; 3]) {
    for ((sums, left), right) in sums.iter_mut().zip(left).zip(right) {
        for (((sum, tap), &left), &right) in sums.iter_mut().zip(&plan.columns).zip(left).zip(right)
        {
            let [left_weight, right_weight] = tap.weight.map(u32::from);
            *sum = ((u32::from(left) * left_weight + u32::from(right) * right_weight) >> 4) as u16;
        }
    }
}

#[inline(always)]
fn write_row(plan: &Letterbox, levels: &[Vec<u8>; 3], output: &mut [PlaneMut<'_>], y: usize) {
    match plan.element_bytes {
        4 => write_elements::<4>(plan, levels, output, y),
        2 => write_elements::<2>(plan, levels, output, y),
        _ => write_elements::<1>(plan, levels, output, y),
    }
}

#[inline(always)]
fn write_elements<const BYTES: usize>(
    plan: &Letterbox,
    levels: &[Vec<u8>; 3],
    output: &mut [PlaneMut<'_>],
    y: usize,
) {
    if plan.pixel_elements == 4 {
        output[0].row(y).fill(255);
    }
    for (channel, (levels, values)) in
        levels.iter().zip(plan.values.as_chunks::<256>().0).enumerate()
    {
        let (plane, first) = if plan.pixel_elements == 1 { (channel, 0) } else { (0, channel) };
        let row = output[plane].row(y).as_chunks_mut::<BYTES>().0;
        for (element, &level) in row[first..].iter_mut().step_by(plan.pixel_elements).zip(levels) {
            element.copy_from_slice(&values[usize::from(level)].to_le_bytes()[..BYTES]);
        }
    }
}

use multiversion::multiversion;

use super::{Letterbox, Method};
use crate::image::{Arithmetic, Filter, LinearTap, Luma, Plane, PlaneMut, Resampling, Source};

type Channels<T> = [Vec<T>; 3];

fn channels<T: Clone>(value: T, length: usize) -> Channels<T> {
    [(); 3].map(|()| vec![value.clone(); length])
}

#[multiversion(targets("x86_64+avx2"))]
pub fn run(plan: &Letterbox, input: &[Plane<'_>], output: &mut [PlaneMut<'_>]) {
    let extent = output[0].extent();
    let mut levels =
        channels(plan.pad, extent.row_bytes / (plan.pixel_elements * plan.element_bytes));
    let (left, top) = (plan.content.x as usize, plan.content.y as usize);
    for y in (0..top).chain(top + plan.content.height as usize..extent.rows) {
        write_row(plan, &levels, output, y);
    }
    match &plan.method {
        Method::Blank => {}
        Method::Resize(Resampling { filters: [columns, rows], arithmetic: None }, _) => {
            let mut resizer = Linear::new(&plan.source, input, columns.linear_taps());
            for (y, tap) in (top..).zip(rows.linear_taps()) {
                resizer.resize(*tap, &mut levels, left);
                write_row(plan, &levels, output, y);
            }
        }
        Method::Resize(Resampling { filters: [columns, rows], arithmetic: Some(sums) }, _) => {
            let mut resizer = Filtered::new(&plan.source, input, columns, rows, *sums);
            for (y, (first, weights)) in (top..).zip(rows.entries()) {
                resizer.resize(first, &weights, &mut levels, left);
                write_row(plan, &levels, output, y);
            }
        }
        Method::Warp(warp) => {
            let mut pair = channels(0, 2);
            for y in 0..plan.content.height {
                for x in 0..plan.content.width {
                    let pixel = warp.pixel(&plan.source, input, [x, y], &mut pair);
                    levels.iter_mut().zip(pixel).for_each(|(row, it)| row[left + x as usize] = it);
                }
                write_row(plan, &levels, output, top + y as usize);
            }
        }
    }
}

/// A source row that has been resized horizontally, and is kept for later output rows.
#[derive(Clone)]
struct ResizedRow<T> {
    index: Option<usize>,
    sums: Channels<T>,
}

struct Linear<'a> {
    source: &'a Source,
    input: &'a [Plane<'a>],
    taps: &'a [LinearTap],
    sides_with_weight: usize,
    /// The left and the right pixel of each tap, and their levels in the row being read.
    sides: [(Vec<u16>, Channels<u16>); 2],
    /// The two source rows being blended. As in OpenCV, their sums are shifted right by four bits.
    rows: [ResizedRow<u16>; 2],
}

impl<'a> Linear<'a> {
    fn new(source: &'a Source, input: &'a [Plane<'a>], taps: &'a [LinearTap]) -> Self {
        let side = |side: usize| {
            (taps.iter().map(|tap| tap.index[side]).collect(), channels(0, taps.len()))
        };
        let row = ResizedRow { index: None, sums: channels(0, taps.len()) };
        let sides_with_weight = if taps.iter().any(|tap| tap.blends()) { 2 } else { 1 };
        Self {
            source,
            input,
            taps,
            sides_with_weight,
            sides: [side(0), side(1)],
            rows: [row.clone(), row],
        }
    }

    #[inline(always)]
    fn resize(&mut self, tap: LinearTap, levels: &mut Channels<u8>, left: usize) {
        if self.rows[1].index == Some(tap.index[0].into()) {
            self.rows.swap(0, 1);
        }
        for slot in 0..2 {
            if self.rows[slot].index != Some(tap.index[slot].into()) && tap.weight[slot] != 0 {
                self.resize_across(tap.index[slot].into(), slot);
            }
        }
        let weighted = |row: usize, sum: u16| (u32::from(tap.weight[row]) * u32::from(sum)) >> 16;
        for (channel, levels) in levels.iter_mut().enumerate() {
            let sums = self.rows[0].sums[channel].iter().zip(&self.rows[1].sums[channel]);
            for (level, (&upper, &lower)) in levels[left..].iter_mut().zip(sums) {
                *level = ((weighted(0, upper) + weighted(1, lower) + 2) >> 2) as u8;
            }
        }
    }

    #[inline(always)]
    fn resize_across(&mut self, y: usize, slot: usize) {
        for (columns, levels) in &mut self.sides[..self.sides_with_weight] {
            self.source.read(self.input, columns, y, levels);
        }
        self.rows[slot].index = Some(y);
        let [(_, left), (_, right)] = &self.sides;
        for ((sums, left), right) in self.rows[slot].sums.iter_mut().zip(left).zip(right) {
            for (((sum, tap), &left), &right) in sums.iter_mut().zip(self.taps).zip(left).zip(right)
            {
                let [left_weight, right_weight] = tap.weight.map(u32::from);
                *sum =
                    ((u32::from(left) * left_weight + u32::from(right) * right_weight) >> 4) as u16;
            }
        }
    }
}

struct Filtered<'a> {
    source: &'a Source,
    input: &'a [Plane<'a>],
    across: Vec<(usize, Vec<u32>)>,
    arithmetic: Arithmetic,
    /// The source columns that are read, and their levels in the row being read.
    columns: Vec<u16>,
    pixels: Channels<u16>,
    /// A ring buffer of resized rows, indexed by the source row modulo its length.
    rows: Vec<ResizedRow<u32>>,
    sums: Channels<u32>,
}

impl<'a> Filtered<'a> {
    fn new(
        source: &'a Source,
        input: &'a [Plane<'a>],
        filter: &Filter,
        down: &Filter,
        arithmetic: Arithmetic,
    ) -> Self {
        let across = filter.entries();
        let sums = channels(0, across.len());
        let rows = vec![ResizedRow { index: None, sums: sums.clone() }; down.most_taps()];
        let columns = filter.reach().map(|x| x as u16).collect();
        Self { source, input, across, arithmetic, columns, pixels: channels(0, 0), rows, sums }
    }

    #[inline(always)]
    fn resize(&mut self, first: usize, weights: &[u32], levels: &mut Channels<u8>, left: usize) {
        self.sums.iter_mut().for_each(|sums| sums.fill(0));
        for (y, &weight) in (first..).zip(weights) {
            let slot = y % self.rows.len();
            if self.rows[slot].index != Some(y) {
                self.resize_across(y, slot);
            }
            for (sums, values) in self.sums.iter_mut().zip(&self.rows[slot].sums) {
                for (sum, &value) in sums.iter_mut().zip(values) {
                    *sum = accumulate(self.arithmetic, *sum, weight, value);
                }
            }
        }
        for (levels, sums) in levels.iter_mut().zip(&self.sums) {
            for (level, &sum) in levels[left..].iter_mut().zip(sums) {
                *level = match self.arithmetic {
                    Arithmetic::Coverage => f32::from_bits(sum).round_ties_even() as u8,
                    Arithmetic::Mean { reciprocal } => {
                        (sum as f32 * reciprocal).round_ties_even() as u8
                    }
                    Arithmetic::Cubic | Arithmetic::Antialias => level_of_fixed(sum),
                };
            }
        }
    }

    #[inline(always)]
    fn resize_across(&mut self, y: usize, slot: usize) {
        self.source.read(self.input, &self.columns, y, &mut self.pixels);
        let (row, arithmetic) = (&mut self.rows[slot], self.arithmetic);
        row.index = Some(y);
        for (x, (first, weights)) in self.across.iter().enumerate() {
            let first = first - usize::from(self.columns[0]);
            let [red, green, blue] =
                self.pixels.each_ref().map(|levels| &levels[first..][..weights.len()]);
            let mut sums = [0; 3];
            for (tap, &weight) in weights.iter().enumerate() {
                for (sum, level) in sums.iter_mut().zip([red[tap], green[tap], blue[tap]]) {
                    let value = if arithmetic == Arithmetic::Coverage {
                        f32::from(level).to_bits()
                    } else {
                        level.into()
                    };
                    *sum = accumulate(arithmetic, *sum, weight, value);
                }
            }
            for (stored, sum) in row.sums.iter_mut().zip(sums) {
                stored[x] = if arithmetic == Arithmetic::Antialias {
                    level_of_fixed(sum).into()
                } else {
                    sum
                };
            }
        }
    }
}

/// `sum + weight * value`. With `Arithmetic::Coverage`, all three are the bits of floats.
#[inline(always)]
fn accumulate(arithmetic: Arithmetic, sum: u32, weight: u32, value: u32) -> u32 {
    if arithmetic == Arithmetic::Coverage {
        return (f32::from_bits(sum) + f32::from_bits(weight) * f32::from_bits(value)).to_bits();
    }
    sum.wrapping_add(weight.wrapping_mul(value))
}

#[inline(always)]
fn level_of_fixed(sum: u32) -> u8 {
    ((sum as i32 + (1 << 21)) >> 22).clamp(0, 255) as u8
}

#[inline(always)]
fn write_row(plan: &Letterbox, levels: &Channels<u8>, output: &mut [PlaneMut<'_>], y: usize) {
    match plan.element_bytes {
        4 => write_elements::<4>(plan, levels, output, y),
        2 => write_elements::<2>(plan, levels, output, y),
        _ => write_elements::<1>(plan, levels, output, y),
    }
}

#[inline(always)]
fn write_elements<const BYTES: usize>(
    plan: &Letterbox,
    levels: &Channels<u8>,
    output: &mut [PlaneMut<'_>],
    y: usize,
) {
    if plan.is_grey {
        let row = output[0].row(y).as_chunks_mut::<BYTES>().0;
        for (x, element) in row.iter_mut().enumerate() {
            let level = Luma::of_rgb(levels.each_ref().map(|levels| levels[x]));
            element.copy_from_slice(&plan.values[usize::from(level)].to_le_bytes()[..BYTES]);
        }
        return;
    }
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

use std::any::Any;

use super::{DRIFT_LIMIT, FIRST_VARIANCE, GROUP, Motion, RATE_BITS, Rules, Shapes, dither};
use crate::image::{Plane, PlaneMut};
use crate::ops::{Finding, Observer};

#[derive(Default)]
pub struct Model {
    means: Vec<u16>,
    variances: Vec<u16>,
    /// The number of frames that the model has learnt from since its last reset.
    age: i32,
    drift: i32,
    frames: u32,
    time: Option<u64>,
    findings: Vec<Finding>,
}

/// Fills `levels` with row `y` of the scaled picture.
fn read_scaled(shapes: Shapes, input: &[Plane<'_>], y: usize, row: &mut [u8], levels: &mut [u16]) {
    let (scale, width) = (shapes.scale as usize, shapes.input.width as usize);
    levels.fill((scale * scale / 2) as u16);
    for y in y * scale..(y + 1) * scale {
        shapes.luma.read(input, y.min(shapes.input.height as usize - 1), &mut row[..width]);
        let last = row[width - 1];
        row[width..].fill(last);
        if scale == 1 {
            return levels.iter_mut().zip(row).for_each(|(level, pixel)| *level = (*pixel).into());
        }
        for (level, pixels) in levels.iter_mut().zip(row.chunks_exact(scale)) {
            *level += pixels.iter().map(|&pixel| u16::from(pixel)).sum::<u16>();
        }
    }
    levels.iter_mut().for_each(|level| *level /= (scale * scale) as u16);
}

/// Compares one row and updates its model, at `rules.rate`. Returns the sum of the differences
/// within `DRIFT_LIMIT`, from which the exposure drift is estimated.
#[multiversion::multiversion(targets("x86_64+avx2"))]
fn compare_row(
    rules: Rules,
    [drift, dither]: [i32; 2],
    levels: &[u16],
    [means, variances]: [&mut [u16]; 2],
    mask: &mut [u8],
) -> i32 {
    let mut sum = 0;
    for (((level, stored), variance), mask) in levels.iter().zip(means).zip(variances).zip(mask) {
        let (mean, old) = ((i32::from(*stored) + drift).clamp(0, 255 << 8), i32::from(*variance));
        let difference = (i32::from(*level) << 8) - mean;
        let (square, limit) =
            ((difference >> 6).pow(2), ((old * rules.threshold) >> 4).max(rules.least));
        let step = if square > limit { rules.rate >> 3 } else { rules.rate };
        *stored = (mean + ((difference * step + dither) >> RATE_BITS)) as u16;
        *variance =
            (old + (((square.min(limit).min(0xffff) - old) * step + dither) >> RATE_BITS)) as u16;
        *mask = if square > limit { 255 } else { 0 };
        sum += if difference.abs() <= DRIFT_LIMIT { difference } else { 0 };
    }
    sum
}

impl Motion {
    pub(super) fn detect(&mut self, input: &[Plane<'_>], mask: &mut PlaneMut<'_>) {
        let Self { shapes, model, .. } = self;
        let (width, height) = (shapes.mask.width as usize, shapes.mask.height as usize);
        model.means.resize(width * height, 0);
        model.variances.resize(width * height, 0);
        let rate = self.rules.rate.max((1 << RATE_BITS) / (model.age + 1));
        let (rules, offsets) = (Rules { rate, ..self.rules }, [model.drift, dither(model.frames)]);
        let (mut row, mut levels) = (vec![0; width * shapes.scale as usize], vec![0; width]);
        let (mut sum, mut moving) = (0, 0);

        let stored = model.means.chunks_mut(width).zip(model.variances.chunks_mut(width));
        for (y, (means, variances)) in stored.enumerate() {
            read_scaled(*shapes, input, y, &mut row, &mut levels);
            if model.age == 0 {
                means.iter_mut().zip(&levels).for_each(|(mean, level)| *mean = level << 8);
                variances.fill(FIRST_VARIANCE);
                continue;
            }
            let pixels = mask.row(y);
            sum += i64::from(compare_row(rules, offsets, &levels, [means, variances], pixels));
            let groups = pixels.chunks_mut(GROUP).zip(&self.watched[y * shapes.groups_across()..]);
            for (group, bits) in groups.filter(|(_, bits)| **bits != u8::MAX) {
                group.iter_mut().zip(0..).for_each(|(pixel, bit)| *pixel *= bits >> bit & 1);
            }
            moving += pixels.iter().map(|&pixel| u32::from(pixel & 1)).sum::<u32>();
        }

        let has_changed = moving > rules.most_moving;
        if has_changed || model.age == 0 {
            (0..height).for_each(|y| mask.row(y).fill(0));
        }
        model
            .findings
            .extend(has_changed.then_some(Finding::SceneChange { time: model.time, source: None }));
        model.age = if has_changed { 0 } else { (model.age + 1).min(1 << RATE_BITS) };
        model.drift = (sum / (width * height) as i64) as i32;
        model.frames = model.frames.wrapping_add(1);
    }
}

impl Observer for Motion {
    fn inherit(&mut self, earlier: &mut dyn Any) {
        if let Some(earlier) = earlier.downcast_mut::<Self>()
            && self.shapes.can_use_model_of(earlier.shapes)
        {
            self.model = std::mem::take(&mut earlier.model);
        }
    }

    fn set_time(&mut self, time: Option<u64>) {
        self.model.time = time;
    }

    fn take_findings(&mut self) -> Vec<Finding> {
        std::mem::take(&mut self.model.findings)
    }
}

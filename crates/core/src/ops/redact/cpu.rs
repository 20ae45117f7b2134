//! The arithmetic is that of `cuda/redact.cu`.

use super::{Method, Patch, Redaction};
use crate::image::PlaneMut;

pub fn run(plan: &Redaction, planes: &mut [PlaneMut<'_>]) {
    for (channel, fill) in plan.surface.channels.iter().zip(plan.fill()) {
        let mut mean = |cell: &[u16; 4]| {
            let levels = channel.pixels(cell.map(u32::from)).map(|it| channel.level(planes, it));
            let (sum, count) = levels.fold((0, 0), |(sum, count), it| (sum + it, count + 1));
            (sum + count / 2) / count
        };
        let means = Vec::from_iter(plan.cells.iter().map(&mut mean));
        for patch in &plan.patches {
            let is_hidden = |&pixel: &[u32; 2]| {
                !patch.stencil.exists()
                    || patch.stencil.covers(&plan.stencils, plan.surface.leader_of(pixel))
            };
            for pixel in channel.pixels(patch.edges).filter(is_hidden) {
                let level = match plan.method {
                    Method::Fill => fill.into(),
                    method => patch.level(&means, pixel, method == Method::Blur),
                };
                channel.set(planes, pixel, level);
            }
        }
    }
}

impl Patch {
    fn level(&self, means: &[u32], pixel: [u32; 2], blends: bool) -> u32 {
        let mean = |column, row| means[(self.first_cell + row * self.counts[0] + column) as usize];
        let offsets = [0, 1].map(|axis| pixel[axis] - self.edges[axis]);
        if !blends {
            return mean(offsets[0] / self.side, offsets[1] / self.side);
        }
        // In 256ths of a cell, from the first cell's centre.
        let [u, v] = [0, 1].map(|axis| {
            let position = (256 * offsets[axis] + 128) / self.side;
            position.saturating_sub(128).min(256 * (self.counts[axis] - 1))
        });
        let in_row =
            |row| mean(u >> 8, row) * (256 - u % 256) + mean(u.div_ceil(256), row) * (u % 256);
        (in_row(v >> 8) * (256 - v % 256) + in_row(v.div_ceil(256)) * (v % 256) + 32768) >> 16
    }
}

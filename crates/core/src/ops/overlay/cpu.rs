use super::{Drawing, Mark};
use crate::image::PlaneMut;

impl Drawing {
    pub(super) fn draw(&self, mark: &Mark, planes: &mut [PlaneMut<'_>]) {
        let ([by_x, by_y, offset, reach], [left, top, ..]) = (mark.band, mark.edges);
        for (index, channel) in self.surface.channels.iter().enumerate() {
            let (fill, ink) = (u32::from(mark.fill[index]), u32::from(mark.ink[index]));
            for pixel @ [x, y] in channel.pixels(mark.edges) {
                let leader = self.surface.leader_of(pixel);
                if (by_x * leader[0] as i32 + by_y * leader[1] as i32 + offset).abs() > reach {
                    continue;
                }
                let level = if mark.stencil.exists() {
                    if !mark.stencil.covers(&self.stencils, leader) {
                        continue;
                    }
                    (3 * fill + 5 * channel.level(planes, pixel) + 4) >> 3
                } else if mark.pitch > 0 {
                    let ([across, down], coverage) = (channel.shift, &self.atlas.coverage);
                    let near = mark.offset + (y - top) * mark.pitch + (x - left);
                    let far = near + down * mark.pitch;
                    let pixels = [near, near + across, far, far + across];
                    let cover: u32 =
                        pixels.iter().map(|&at| u32::from(coverage[at as usize])).sum();
                    (ink * cover + fill * (1020 - cover) + 510) / 1020
                } else {
                    fill
                };
                channel.set(planes, pixel, level);
            }
        }
    }
}

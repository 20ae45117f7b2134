use super::{Channel, Drawing, Mark};
use crate::image::PlaneMut;

impl Drawing {
    pub fn run(&self, planes: &mut [PlaneMut<'_>]) {
        for mark in &self.marks {
            for (index, &channel) in self.channels.iter().enumerate() {
                self.draw(mark, index, channel, &mut planes[channel.at.plane]);
            }
        }
    }

    fn draw(&self, mark: &Mark, index: usize, channel: Channel, plane: &mut PlaneMut<'_>) {
        let Channel { at, shift: [across, down] } = channel;
        let (fill, ink) = (u32::from(mark.fill[index]), u32::from(mark.ink[index]));
        let ([by_x, by_y, offset, reach], grain) = (mark.band, self.grain());
        let is_in_band = |x: u32, y: u32| {
            let (x, y) = ((x & !(grain[0] - 1)) as i32, (y & !(grain[1] - 1)) as i32);
            (by_x * x + by_y * y + offset).abs() <= reach
        };
        for y in (mark.top..mark.bottom).step_by(1 << down) {
            let row = plane.row((y >> down) as usize);
            for x in (mark.left..mark.right).step_by(1 << across).filter(|&x| is_in_band(x, y)) {
                let mut level = fill;
                if mark.pitch > 0 {
                    let near = mark.offset + (y - mark.top) * mark.pitch + (x - mark.left);
                    let far = near + down * mark.pitch;
                    let pixels = [near, near + across, far, far + across];
                    let cover: u32 =
                        pixels.iter().map(|&at| u32::from(self.coverage[at as usize])).sum();
                    level = (ink * cover + fill * (1020 - cover) + 510) / 1020;
                }
                let sample = at.offset + (x >> across) as usize * at.step;
                let [low, high, ..] = (level << self.depth_shift).to_le_bytes();
                row[sample] = low;
                if self.depth_shift > 0 {
                    row[sample + 1] = high;
                }
            }
        }
    }
}

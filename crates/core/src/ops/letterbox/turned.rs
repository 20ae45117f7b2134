//! Sets a turned box upright. `cuda/letterbox_turned.cu` does the same arithmetic.

use crate::image::{Affine, MAX_SIDE, Outline, Plane, Rect, Size, Source};

/// The size of the box in whole pixels, and the map from that upright picture to the frame.
pub fn upright(outline: &Outline, frame: Size) -> (Size, Affine) {
    let [left, top, right, bottom] = outline.edges;
    // The limits keep every position within the 16 whole bits of a `Warp`.
    let sides = [right - left, bottom - top].map(|it| (it.round() as u32).clamp(1, MAX_SIDE));
    let (x, y) = outline.centre();
    let (x, y) = (x.clamp(0.0, frame.width.into()), y.clamp(0.0, frame.height.into()));
    let [across, down] = sides.map(|side| f64::from(side) / 2.0);
    let (sine, cosine) = outline.angle.unwrap_or(0.0).to_radians().sin_cos();
    let centred = Affine([1.0, 0.0, -across, 0.0, 1.0, -down]);
    (Size::new(sides[0], sides[1]), centred.then(Affine([cosine, -sine, x, sine, cosine, y])))
}

#[derive(Clone, Copy)]
pub struct Warp {
    /// From a pixel of the content to its position among the source's pixels, in 16.16 bits.
    pub matrix: [i32; 6],
    /// The source's last column and row, which repeat beyond it.
    pub last: [u32; 2],
}

impl Warp {
    pub fn new(to_source: Affine, content: Rect, frame: Size) -> Self {
        let [x, y] = [content.x, content.y].map(|it| f64::from(it) + 0.5);
        // Positions are cut to 8 fractional bits, and this rounds them.
        let back = -0.5 + 1.0 / 512.0;
        let map = Affine([1.0, 0.0, x, 0.0, 1.0, y])
            .then(to_source)
            .then(Affine([1.0, 0.0, back, 0.0, 1.0, back]));
        let matrix = map.0.map(|it| (it * 65536.0).round() as i32);
        Self { matrix, last: [frame.width - 1, frame.height - 1] }
    }

    /// `pair` is scratch.
    #[inline(always)]
    pub fn pixel(
        &self,
        source: &Source,
        input: &[Plane<'_>],
        [x, y]: [u32; 2],
        pair: &mut [Vec<u16>; 3],
    ) -> [u8; 3] {
        let [(columns, across), (rows, down)] = [0, 1].map(|axis| {
            let [by_x, by_y, shift] = self.matrix.as_chunks().0[axis];
            let position = by_x.wrapping_mul(x as i32).wrapping_add(by_y.wrapping_mul(y as i32));
            let position = position.wrapping_add(shift) >> 8;
            let index =
                |step: i32| ((position >> 8) + step).clamp(0, self.last[axis] as i32) as u16;
            ([index(0), index(1)], [256 - (position & 255), position & 255])
        });
        let mut sums = [1 << 15; 3];
        for (row, weight) in rows.into_iter().zip(down) {
            source.read(input, &columns, row.into(), pair);
            for (sum, levels) in sums.iter_mut().zip(&*pair) {
                *sum +=
                    weight * (across[0] * i32::from(levels[0]) + across[1] * i32::from(levels[1]));
            }
        }
        sums.map(|sum| (sum >> 16) as u8)
    }
}

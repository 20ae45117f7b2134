//! Where a sensor's picture lies on the canvas. As in OpenCV, whole numbers are pixels' centres.

use bytemuck::{Pod, Zeroable};

use crate::image::Size;

/// A sensor's edge inside the canvas fades out over this fraction of the sensor's shorter side.
const FADE: f32 = 1.0 / 32.0;

/// A 3x3 matrix in row-major order.
#[derive(Clone, Copy)]
pub struct Homography(pub [f64; 9]);

impl Homography {
    pub const IDENTITY: Self = Self([1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0]);

    /// Maps pixel centres as `cv2.resize` does.
    pub fn stretching(from: Size, to: Size) -> Self {
        let x = f64::from(to.width) / f64::from(from.width);
        let y = f64::from(to.height) / f64::from(from.height);
        Self([x, 0.0, (x - 1.0) / 2.0, 0.0, y, (y - 1.0) / 2.0, 0.0, 0.0, 1.0])
    }

    pub fn then(self, next: Self) -> Self {
        Self(std::array::from_fn(|at| {
            (0..3).map(|k| next.0[at / 3 * 3 + k] * self.0[3 * k + at % 3]).sum()
        }))
    }

    fn apply(self, x: f64, y: f64) -> [f64; 3] {
        [0, 3, 6].map(|row| self.0[row] * x + self.0[row + 1] * y + self.0[row + 2])
    }

    fn inverse(self) -> Self {
        let cell = |row: usize, column: usize| self.0[row % 3 * 3 + column % 3];
        let minor = |r, c| {
            cell(r + 1, c + 1) * cell(r + 2, c + 2) - cell(r + 1, c + 2) * cell(r + 2, c + 1)
        };
        let determinant: f64 = (0..3).map(|column| cell(0, column) * minor(0, column)).sum();
        Self(std::array::from_fn(|at| minor(at % 3, at / 3) / determinant))
    }
}

/// Mirrors `Placement` in `cuda/fuse_pixels.cu`.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
pub struct Placement {
    /// Maps the canvas to the sensor. The third coordinate is positive in front of the camera.
    pub matrix: [f32; 9],
    pub size: [u32; 2],
}

impl Placement {
    /// `None` if the homography has no inverse.
    pub fn new(to_canvas: Homography, size: Size) -> Option<Self> {
        let depth = to_canvas.apply(f64::from(size.width) / 2.0, f64::from(size.height) / 2.0)[2];
        let matrix =
            Homography(to_canvas.0.map(|cell| cell / depth)).inverse().0.map(|cell| cell as f32);
        matrix
            .iter()
            .all(|cell| cell.is_finite())
            .then_some(Self { matrix, size: [size.width, size.height] })
    }

    pub fn stretched(from: Size, to: Size) -> Self {
        Self::new(Homography::stretching(from, to), from).expect("no side is 0")
    }

    /// Returns how fast the sensor's opacity rises, per pixel, from its left, top, right and bottom
    /// edges. An edge on or outside the canvas's border does not fade.
    pub fn fades(self, canvas: Size) -> [f32; 4] {
        let to_canvas = Homography(self.matrix.map(f64::from)).inverse();
        let [right, bottom] = self.size.map(|side| f64::from(side - 1));
        let middles =
            [(0.0, bottom / 2.0), (right / 2.0, 0.0), (right, bottom / 2.0), (right / 2.0, bottom)];
        let outwards = [(-0.5, 0.0), (0.0, -0.5), (0.5, 0.0), (0.0, 0.5)];
        std::array::from_fn(|edge| {
            let [x, y, depth] = to_canvas
                .apply(middles[edge].0 + outwards[edge].0, middles[edge].1 + outwards[edge].1);
            let is_within = |at: f64, side: u32| (0.0..f64::from(side - 1)).contains(&(at / depth));
            let width = (FADE * self.size[0].min(self.size[1]) as f32).max(1.0);
            if is_within(x, canvas.width) && is_within(y, canvas.height) {
                width.recip()
            } else {
                1e9
            }
        })
    }
}

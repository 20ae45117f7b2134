//! Decodes with `zune-jpeg`.

use zune_jpeg::JpegDecoder;
use zune_jpeg::errors::DecodeErrors;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::options::DecoderOptions;

use super::check::MAX_SCANS;
use super::{Damage, Jpeg};
use crate::image::{Extent, Luma, MAX_SIDE, PerPlane, Plane, PlaneMut};

/// Upsamples a plane as libjpeg does: linearly by a factor of 2, and by repetition beyond that.
fn stretch(source: Plane<'_>, [across, down]: [usize; 2], target: &mut PlaneMut<'_>) {
    let Extent { row_bytes, rows } = source.extent();
    let is_linear = across.max(down) == 2 && (across == 1 || row_bytes > 2);
    let nearest_two = |place: usize, factor: usize, count: usize| {
        let own = place / factor;
        let other =
            if place.is_multiple_of(2) { own.saturating_sub(1) } else { (own + 1).min(count - 1) };
        [own, if is_linear && factor == 2 { other } else { own }]
    };
    for y in 0..target.extent().rows {
        let [near, far] = nearest_two(y, down, rows).map(|y| source.row(y));
        for (x, sample) in target.row(y).iter_mut().enumerate() {
            let columns = nearest_two(x, across, row_bytes);
            let [own, other] = columns.map(|x| 3 * u16::from(near[x]) + u16::from(far[x]));
            *sample = ((3 * own + other + 8) >> 4) as u8;
        }
    }
}

/// Overwrites the red plane of an RGBP picture with its luma.
pub fn luma_into_red(planes: &mut [PlaneMut<'_>]) {
    let [red, green, blue] = planes else { unreachable!("RGBP has three") };
    for y in 0..red.extent().rows {
        for ((red, green), blue) in red.row(y).iter_mut().zip(green.row(y)).zip(blue.row(y)) {
            *red = Luma::of_rgb([*red, *green, *blue]);
        }
    }
}

impl Jpeg<'_> {
    /// `planes` must have the shapes of `self.picture`.
    pub fn decode_on_cpu(&self, planes: &mut [PlaneMut<'_>]) -> Result<(), Damage> {
        if !self.is_stretched() {
            return self.decode_as_stored(planes);
        }
        let mut memories: [Vec<u8>; 3] = Default::default();
        let mut stored = PerPlane::new();
        for ((memory, plane), [across, down]) in
            memories.iter_mut().zip(&*planes).zip(self.stretches)
        {
            let Extent { row_bytes, rows } = plane.extent();
            let extent =
                Extent { row_bytes: row_bytes.div_ceil(across), rows: rows.div_ceil(down) };
            stored.push(PlaneMut::packed(memory, extent));
        }
        self.decode_as_stored(&mut stored)?;
        for ((source, factors), target) in stored.iter().zip(self.stretches).zip(planes) {
            stretch(source.as_plane(), factors, target);
        }
        Ok(())
    }

    fn decode_as_stored(&self, planes: &mut [PlaneMut<'_>]) -> Result<(), Damage> {
        let options = DecoderOptions::default()
            .set_strict_mode(true)
            .set_max_width(MAX_SIDE as usize)
            .set_max_height(MAX_SIDE as usize)
            .jpeg_set_max_scans(MAX_SCANS);
        let (mut memories, strides): (PerPlane<_>, PerPlane<_>) =
            planes.iter_mut().map(PlaneMut::with_stride).unzip();
        let decode = std::panic::AssertUnwindSafe(|| -> Result<(), DecodeErrors> {
            let mut decoder = JpegDecoder::new_with_options(ZCursor::new(&*self.bytes), options);
            decoder.decode_headers()?;
            decoder.raw_output().decode_into_planes_strided(&mut memories, &strides)
        });
        // A frame that trips the decoder must not end the stream.
        let result = std::panic::catch_unwind(decode).map(|it| it.map_err(|it| it.to_string()));
        let result = result.unwrap_or_else(|_| Err("the decoder panicked".into()));
        result.map_err(|reason| Damage(format!("its data is damaged: {}", reason.trim())))
    }
}

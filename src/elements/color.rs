//! The properties that override the colorimetry in the caps.

use cudavision_core::image::{Colorimetry, Matrix, Range};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, glib::Enum)]
#[enum_type(name = "GstCudaVisionMatrix")]
pub enum MatrixChoice {
    #[default]
    #[enum_value(name = "From the caps; else BT.709 above 576 rows, BT.601 below", nick = "auto")]
    Auto,
    #[enum_value(name = "BT.601, which OpenCV always uses", nick = "bt601")]
    Bt601,
    #[enum_value(name = "BT.709", nick = "bt709")]
    Bt709,
    #[enum_value(name = "BT.2020", nick = "bt2020")]
    Bt2020,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, glib::Enum)]
#[enum_type(name = "GstCudaVisionRange")]
pub enum RangeChoice {
    #[default]
    #[enum_value(name = "From the caps; else limited", nick = "auto")]
    Auto,
    #[enum_value(name = "Luma from 16 to 235", nick = "limited")]
    Limited,
    #[enum_value(name = "Luma from 0 to 255", nick = "full")]
    Full,
}

pub fn overridden(tagged: Colorimetry, matrix: MatrixChoice, range: RangeChoice) -> Colorimetry {
    Colorimetry {
        matrix: match matrix {
            MatrixChoice::Auto => tagged.matrix,
            MatrixChoice::Bt601 => Matrix::Bt601,
            MatrixChoice::Bt709 => Matrix::Bt709,
            MatrixChoice::Bt2020 => Matrix::Bt2020,
        },
        range: match range {
            RangeChoice::Auto => tagged.range,
            RangeChoice::Limited => Range::Limited,
            RangeChoice::Full => Range::Full,
        },
    }
}

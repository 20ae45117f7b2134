//! Dense tensors of any shape, as a model gives them.

use std::fmt;

/// The type of an array's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scalar {
    /// The type's name in NNStreamer's caps.
    pub name: &'static str,
    pub bytes: usize,
}

impl Scalar {
    pub const FLOAT32: Self = Self { name: "float32", bytes: 4 };
    pub const FLOAT16: Self = Self { name: "float16", bytes: 2 };
    pub const INT32: Self = Self { name: "int32", bytes: 4 };
    pub const INT64: Self = Self { name: "int64", bytes: 8 };

    /// The value of one element's bytes. Integers count as signed.
    pub fn to_f64(self, bytes: &[u8]) -> f64 {
        let word = bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte));
        let spare = 64 - 8 * self.bytes;
        match self.name {
            "float16" => half::f16::from_bits(word as u16).to_f64(),
            "float32" => f32::from_bits(word as u32).into(),
            "float64" => f64::from_bits(word),
            _ => ((word << spare) as i64 >> spare) as f64,
        }
    }

    pub fn from_name(name: &str) -> Option<Self> {
        let by_size: [&[&'static str]; 4] = [
            &["int8", "uint8"],
            &["int16", "uint16", "float16"],
            &["int32", "uint32", "float32"],
            &["int64", "uint64", "float64"],
        ];
        by_size.into_iter().enumerate().find_map(|(power, names)| {
            Some(Self { name: names.iter().find(|known| **known == name)?, bytes: 1 << power })
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Array {
    /// Empty if the tensor has no name.
    pub name: String,
    pub scalar: Scalar,
    /// The shape, outermost axis first.
    pub sides: Vec<usize>,
}

impl Array {
    pub fn bytes(&self) -> usize {
        self.sides.iter().fold(self.scalar.bytes, |bytes, &side| bytes.saturating_mul(side))
    }

    /// Formats the shape as NNStreamer's caps do, innermost axis first.
    pub fn dimensions(&self) -> String {
        let sides: Vec<_> = self.sides.iter().rev().map(usize::to_string).collect();
        if sides.is_empty() { "1".into() } else { sides.join(":") }
    }

    pub fn listed(arrays: &[Self]) -> String {
        arrays.iter().map(Self::to_string).collect::<Vec<_>>().join(" and ")
    }
}

impl fmt::Display for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sides: Vec<_> = self.sides.iter().map(usize::to_string).collect();
        write!(f, "{} {}", sides.join("x"), self.scalar.name)
    }
}

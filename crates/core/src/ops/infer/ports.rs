//! Fills a model's inputs other than the picture, and gives its outputs fixed shapes.

use ort::value::{Outlet, TensorElementType, ValueType};

use crate::image::{Array, Scalar, Tensor};

/// A variable-length list gets room for this many rows, or for `LIST_ROWS_FOR_EACH` per picture if
/// that is more. Exporters keep 100 to 1,000 boxes.
const LIST_ROWS: usize = 4096;
const LIST_ROWS_FOR_EACH: usize = 256;
/// Caps that room when rows are large, as masks are.
const MAX_LIST_BYTES: usize = 256 << 20;

#[derive(Clone)]
pub struct Port {
    pub name: String,
    pub kind: TensorElementType,
    pub scalar: Scalar,
    /// The shape as the model declares it, with `None` for a dynamic axis.
    pub sides: Vec<Option<usize>>,
}

impl Port {
    pub fn new(outlet: &Outlet) -> Result<Self, String> {
        let name = outlet.name().to_owned();
        let refused =
            format!("{name:?} is a {}, but must be a tensor of integers or floats", outlet.dtype());
        let &ValueType::Tensor { ty: kind, ref shape, .. } = outlet.dtype() else {
            return Err(refused);
        };
        // Apart from `Bool`, `ort`'s type names in lower case are NNStreamer's.
        let scalar = match kind {
            TensorElementType::Bool => Scalar::from_name("uint8"),
            _ => Scalar::from_name(&format!("{kind:?}").to_lowercase()),
        };
        let sides = shape.iter().map(|&side| side.try_into().ok()).collect();
        Ok(Self { name, kind, scalar: scalar.ok_or(refused)?, sides })
    }

    /// YOLOv7 has one list for all pictures, and may even call its length "batch".
    pub fn is_flat_list(&self) -> bool {
        matches!(self.sides[..], [_, Some(7)])
            && [Scalar::FLOAT32, Scalar::FLOAT16].contains(&self.scalar)
    }

    pub fn array(&self, sides: Vec<usize>) -> Array {
        Array { name: self.name.clone(), scalar: self.scalar, sides }
    }
}

/// An input other than the picture. Its value is the same for every run.
#[derive(Clone)]
pub struct ExtraInput {
    pub port: Port,
    /// True for Hugging Face's `pixel_mask`, and false for the size that boxes are scaled to.
    is_mask: bool,
}

impl ExtraInput {
    pub fn new(port: Port) -> Result<Self, String> {
        let is_mask = port.name == "pixel_mask" && port.sides.len() == 3;
        let is_size =
            matches!(port.sides[..], [Some(2)] | [_, Some(2)]) && !port.name.contains("scale");
        let is_number = [Scalar::INT64, Scalar::INT32, Scalar::FLOAT32].contains(&port.scalar);
        if (is_mask || is_size) && is_number {
            return Ok(Self { port, is_mask });
        }
        Err(format!(
            "its input {:?} is neither the picture, its size (N x 2) nor a pixel_mask; export it \
             without that",
            port.name
        ))
    }

    /// Returns the input's shape and bytes. Passing the tensor's own size keeps boxes in the
    /// tensor's pixels, whatever the size of the source frames.
    pub fn contents(&self, tensor: Tensor) -> Result<(Array, Vec<u8>), String> {
        let [batch, width, height] =
            [tensor.batch, tensor.size.width, tensor.size.height].map(|side| side as usize);
        let (usual, numbers) = match &*self.port.name {
            _ if self.is_mask => (vec![batch, height, width], vec![1]),
            "im_shape" | "image_shape" | "target_sizes" => (vec![batch, 2], vec![height, width]),
            name if name.starts_with("orig_") || width == height => {
                (vec![batch, 2], vec![width, height])
            }
            name => {
                return Err(format!(
                    "cannot tell whether its input {name:?} takes the width or the height first; \
                     call it orig_target_sizes (width first) or im_shape"
                ));
            }
        };
        let sides = self.port.sides.iter().zip(usual).map(|(fixed, usual)| fixed.unwrap_or(usual));
        let array = self.port.array(sides.collect());
        let bytes_of = |number: usize| match array.scalar {
            Scalar::INT64 => (number as i64).to_le_bytes().to_vec(),
            Scalar::INT32 => (number as i32).to_le_bytes().to_vec(),
            _ => (number as f32).to_le_bytes().to_vec(),
        };
        if array.bytes() > i32::MAX as usize {
            return Err(format!("its input {array} takes more than 2 GiB"));
        }
        let pattern: Vec<_> = numbers.into_iter().flat_map(bytes_of).collect();
        let bytes = pattern.repeat(array.bytes() / pattern.len());
        Ok((array, bytes))
    }
}

/// An output, with the fixed shape that we give it.
#[derive(Clone)]
pub struct Output {
    pub port: Port,
    pub array: Array,
    /// The axis whose length depends on the picture. It is padded with zeros.
    pub varying_axis: Option<usize>,
}

impl Output {
    /// `sides` is the shape that a trial run on `chunk` pictures produced. The lists have room for
    /// their share of a whole `batch`.
    pub fn new(
        port: Port,
        mut sides: Vec<usize>,
        may_vary: bool,
        [chunk, batch]: [usize; 2],
    ) -> Self {
        let is_flat = port.is_flat_list();
        let is_batch = |axis: usize| axis == 0 && sides[0] == chunk && !is_flat;
        let is_open = |axis: usize| port.sides.get(axis).is_none_or(Option::is_none);
        let varying_axis = (0..sides.len()).find(|&it| may_vary && is_open(it) && !is_batch(it));
        if let Some(axis) = varying_axis {
            let seen = std::mem::replace(&mut sides[axis], 1);
            let most = MAX_LIST_BYTES / port.array(sides.clone()).bytes().max(1);
            let (pictures, runs) =
                if is_flat { (batch, 1) } else { (chunk, batch.div_ceil(chunk)) };
            sides[axis] =
                LIST_ROWS.max(LIST_ROWS_FOR_EACH * pictures).min(most / runs).max(seen).max(1);
        }
        Self { array: port.array(sides), port, varying_axis }
    }

    /// Fails unless a run's result has this output's shape, but for the varying axis.
    pub fn check(&self, sides: &[usize]) -> Result<(), String> {
        let ours = &self.array.sides;
        let differs = |axis| Some(axis) != self.varying_axis && sides[axis] != ours[axis];
        if sides.len() != ours.len() || (0..sides.len()).any(differs) {
            let made = self.port.array(sides.into());
            return Err(format!("it gave {made} for {}, but only one axis may vary", self.array));
        }
        Ok(())
    }

    /// Pads a run's result to this output's shape. Also returns whether rows had to be dropped.
    pub fn padded(&self, sides: &[usize], bytes: &[u8]) -> Result<(Vec<u8>, bool), String> {
        self.check(sides)?;
        let lists =
            self.array.sides[..self.varying_axis.unwrap_or(0)].iter().product::<usize>().max(1);
        let mut padded = vec![0; self.array.bytes()];
        let (given, room) = (bytes.len() / lists, padded.len() / lists);
        for list in 0..lists {
            let length = given.min(room);
            padded[list * room..][..length].copy_from_slice(&bytes[list * given..][..length]);
        }
        Ok((padded, given > room))
    }
}

//! What a model's file says of its input, its outputs and its classes.

use std::fmt;
use std::path::{Path, PathBuf};

use ort::session::Session;
use ort::session::builder::GraphOptimizationLevel;
use ort::value::{Outlet, TensorElementType, ValueType};

use super::{Runtime, reason_of};
use crate::image::{ElementType, MAX_SIDE, Scalar, Size, Tensor, TensorLayout};
use crate::ops::boxes::labels;

/// A `GstBuffer` holds no more memories.
pub const MAX_OUTPUTS: usize = 16;
const LABEL_KEYS: [&str; 3] = ["names", "id2label", "labels"];

#[derive(Clone)]
pub(super) struct Port {
    pub name: String,
    pub kind: TensorElementType,
    pub scalar: Scalar,
}

impl Port {
    fn new(outlet: &Outlet) -> Result<Self, String> {
        let (name, kind) = (outlet.name().to_owned(), outlet.dtype().tensor_type());
        // The other names are NNStreamer's but for their case.
        let scalar = kind.and_then(|kind| match kind {
            TensorElementType::Bool => Scalar::from_name("uint8"),
            _ => Scalar::from_name(&format!("{kind:?}").to_lowercase()),
        });
        let (kind, scalar) = kind.zip(scalar).ok_or_else(|| {
            format!("{name:?} is a {}, but must be a tensor of integers or floats", outlet.dtype())
        })?;
        Ok(Self { name, kind, scalar })
    }
}

pub struct Model {
    pub(super) runtime: &'static Runtime,
    pub(super) path: PathBuf,
    pub(super) input: Port,
    pub(super) outputs: Vec<Port>,
    /// Of the input's axes. Those of fixed ones are empty.
    pub(super) symbols: Vec<String>,
    pub element: ElementType,
    pub layout: TensorLayout,
    /// `None` where the model takes any.
    pub batch: Option<u32>,
    pub width: Option<u32>,
    pub height: Option<u32>,
    /// The size that it was trained for, if it says.
    pub usual_size: Option<Size>,
    pub labels: Vec<String>,
}

/// Ultralytics' `imgsz`.
fn size_in(text: &str) -> Option<Size> {
    let [height, width]: [u32; 2] = serde_json::from_str(text).ok()?;
    Some(Size::new(width, height))
        .filter(|_| width.max(height) <= MAX_SIDE && width.min(height) > 0)
}

impl Model {
    pub fn open(runtime: &'static Runtime, path: &Path) -> Result<Self, String> {
        // Reading a pipe would wait for a writer.
        if !path.metadata().map_err(|error| error.to_string())?.is_file() {
            return Err("it is not a file".into());
        }
        let inspect = || -> ort::Result<Session> {
            Session::builder(&runtime.environment)?
                .with_optimization_level(GraphOptimizationLevel::Disable)?
                .with_intra_threads(1)?
                .with_prepacking(false)?
                .commit_from_file(path)
        };
        let session = inspect().map_err(|error| {
            format!("export it to ONNX again, or use a newer ONNX Runtime ({})", reason_of(error))
        })?;
        let [outlet] = session.inputs() else {
            let names: Vec<_> = session.inputs().iter().map(Outlet::name).collect();
            return Err(format!(
                "its inputs are {names:?}; export it with the picture as the only one"
            ));
        };
        if !(1..=MAX_OUTPUTS).contains(&session.outputs().len()) {
            return Err(format!(
                "it has {} outputs, but may have 1 to {MAX_OUTPUTS}",
                session.outputs().len()
            ));
        }
        let input = Port::new(outlet)?;
        let not_a_picture = || {
            format!(
                "its input is a {}, but must be N x 3 x H x W or N x H x W x 3, of float32, float16 \
                 or uint8, with no side over {MAX_SIDE}",
                outlet.dtype()
            )
        };
        let ValueType::Tensor { shape, dimension_symbols, .. } = outlet.dtype() else {
            return Err(not_a_picture());
        };
        let (layout, sides) = match shape[..] {
            [batch, 3, height, width] => (TensorLayout::Nchw, [batch, width, height]),
            [batch, height, width, 3] => (TensorLayout::Nhwc, [batch, width, height]),
            [batch, -1, height, width] => (TensorLayout::Nchw, [batch, width, height]),
            _ => return Err(not_a_picture()),
        };
        let element = ElementType::ALL.into_iter().find(|it| it.name() == input.scalar.name);
        let fits = sides.iter().all(|&side| side != 0 && side <= i64::from(MAX_SIDE));
        let is_flags = input.kind == TensorElementType::Bool;
        let element = element.filter(|_| fits && !is_flags).ok_or_else(not_a_picture)?;
        let [batch, width, height] = sides.map(|side| side.try_into().ok());

        let metadata = session.metadata().map_err(reason_of)?;
        let labels =
            LABEL_KEYS.iter().find_map(|key| labels::from_metadata(&metadata.custom(key)?));
        Ok(Self {
            runtime,
            path: path.into(),
            input,
            outputs: session.outputs().iter().map(Port::new).collect::<Result<_, _>>()?,
            symbols: dimension_symbols.to_vec(),
            element,
            layout,
            batch,
            width,
            height,
            usual_size: metadata.custom("imgsz").as_deref().and_then(size_in),
            labels: labels.unwrap_or_default(),
        })
    }

    pub fn takes(&self, tensor: Tensor) -> bool {
        let sides = [
            (self.batch, tensor.batch),
            (self.width, tensor.size.width),
            (self.height, tensor.size.height),
        ];
        (self.element, self.layout) == (tensor.element, tensor.layout)
            && sides.iter().all(|&(fixed, given)| fixed.is_none_or(|fixed| fixed == given))
    }
}

/// Its input.
impl fmt::Display for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let side =
            |fixed: Option<u32>, any: &str| fixed.map_or(any.into(), |side| side.to_string());
        let sides =
            [side(self.batch, "N"), "3".into(), side(self.height, "H"), side(self.width, "W")];
        write!(f, "{} {}", self.layout.ordered(sides).join("x"), self.element.name())
    }
}

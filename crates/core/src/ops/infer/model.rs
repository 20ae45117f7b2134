//! What a model's file says of its input, its outputs and its classes.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ort::session::Session;
use ort::session::builder::GraphOptimizationLevel;
use ort::value::{Outlet, TensorElementType, ValueType};

use super::graph::Graph;
use super::ports::{ExtraInput, Output, Port};
use super::{Chunks, Failure, Runtime, reason_of};
use crate::image::{Array, ElementType, MAX_SIDE, Tensor, TensorLayout};
use crate::ops::models::{self, Card, Choice, Contents, Recognised, Signature};

/// Each output takes one `GstMemory`, and a `GstBuffer` holds at most 16.
pub const MAX_OUTPUTS: usize = 16;

pub struct Model {
    pub(super) runtime: &'static Runtime,
    pub path: PathBuf,
    pub(super) picture: Port,
    pub(super) extra_inputs: Vec<ExtraInput>,
    /// Each output, with whether its shape may depend on the picture.
    pub(super) outputs: Vec<(Port, bool)>,
    /// The symbolic names of the picture's axes. A fixed axis has an empty name.
    pub(super) symbols: Vec<String>,
    /// Whether it picks the best of some candidates.
    pub(super) selects: bool,
    pub element: ElementType,
    pub layout: TensorLayout,
    pub channels: u32,
    /// `batch`, `width` and `height` are `None` where the model's axis is dynamic.
    pub batch: Option<u32>,
    pub width: Option<u32>,
    pub height: Option<u32>,
    pub card: Arc<Card>,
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
        let has_four_axes =
            |it: &&Outlet| it.dtype().tensor_shape().is_some_and(|it| it.len() == 4);
        let outlet = session.inputs().iter().find(has_four_axes).or(session.inputs().first());
        let outlet = outlet.ok_or("it has no input")?;
        if !(1..=MAX_OUTPUTS).contains(&session.outputs().len()) {
            return Err(format!(
                "it has {} outputs, but may have 1 to {MAX_OUTPUTS}",
                session.outputs().len()
            ));
        }
        let picture = Port::new(outlet)?;
        let not_a_picture = || {
            format!(
                "its input is a {}, but must be N x 3 x H x W or N x H x W x 3, or the same with one \
                 channel, of float32, float16 or uint8, with no side over {MAX_SIDE}",
                outlet.dtype()
            )
        };
        let ValueType::Tensor { shape, dimension_symbols, .. } = outlet.dtype() else {
            return Err(not_a_picture());
        };
        let (layout, channels, sides) = match shape[..] {
            [batch, 3, height, width] => (TensorLayout::Nchw, 3, [batch, width, height]),
            [batch, height, width, 3] => (TensorLayout::Nhwc, 3, [batch, width, height]),
            [batch, 1, height, width] => (TensorLayout::Nchw, 1, [batch, width, height]),
            [batch, height, width, 1] => (TensorLayout::Nhwc, 1, [batch, width, height]),
            [batch, -1, height, width] => (TensorLayout::Nchw, 3, [batch, width, height]),
            _ => return Err(not_a_picture()),
        };
        let element = ElementType::ALL.into_iter().find(|it| it.name() == picture.scalar.name);
        let fits = sides.iter().all(|&side| side != 0 && side <= i64::from(MAX_SIDE));
        let is_flags = picture.kind == TensorElementType::Bool;
        let element = element.filter(|_| fits && !is_flags).ok_or_else(not_a_picture)?;
        let [batch, width, height] = sides.map(|side| side.try_into().ok());

        let others = session.inputs().iter().filter(|it| it.name() != picture.name);
        let extra_inputs = others.clone().map(|it| ExtraInput::new(Port::new(it)?));
        let graph = Graph::parse(&std::fs::read(path).map_err(|error| error.to_string())?);
        let varying = graph.shaped_by(outlet.name());
        let output = |it: &Outlet| Ok((Port::new(it)?, varying.contains(it.name())));

        let metadata = session.metadata().map_err(reason_of)?;
        let entry = |key: String| metadata.custom(&key).map(|value| (key, value));
        let contents = Contents {
            inputs: [outlet].into_iter().chain(others).map(|it| it.name().into()).collect(),
            layers: &graph.layers(),
            metadata: metadata
                .custom_keys()
                .map_err(reason_of)?
                .into_iter()
                .filter_map(entry)
                .collect(),
        };
        Ok(Self {
            runtime,
            path: path.into(),
            extra_inputs: extra_inputs.collect::<Result<_, _>>()?,
            outputs: session.outputs().iter().map(output).collect::<Result<_, String>>()?,
            selects: graph.selects(),
            symbols: dimension_symbols.to_vec(),
            card: Arc::new(Card::read(contents, path)?),
            picture: picture.clone(),
            element,
            layout,
            channels,
            batch,
            width,
            height,
        })
    }

    /// Returns the family of detectors that matches these outputs for `tensor`, if any. A mismatch
    /// is left for `cudaboxes` to report, since it sees real pictures.
    pub(super) fn family(&self, tensor: Tensor, outputs: &[Array], values: &[&[u8]]) -> Recognised {
        let (card, batch) = (&*self.card, tensor.batch as usize);
        let labels = Some(card.labels.len()).filter(|&count| count > 0);
        let signature = Signature { card, outputs, input: tensor.size, batch, labels };
        let mut candidates =
            models::candidates(&signature, Default::default(), Default::default()).ok()?;
        // Without this check, any 4-D output would pass for a batch of matrices.
        candidates.retain(|candidate| candidate.head.slots == batch);
        match models::choose(&candidates, outputs, values, 1) {
            Choice::Confirmed(index, _) | Choice::Unconfirmed(index) => {
                Some((candidates[index].family, candidates[index].preset))
            }
            Choice::Refuted(_) => None,
        }
    }

    /// The only batch that it can serve, if it has a fixed one and an output that is not of
    /// single pictures.
    pub fn slots(&self) -> Option<u32> {
        self.batch.filter(|&batch| {
            self.outputs.iter().any(|(port, may_vary)| {
                let has_batch =
                    port.sides.first().is_some_and(|it| it.is_none_or(|it| it == batch as usize));
                let is_merged = *may_vary && port.is_flat_list() && port.sides[0].is_none();
                !(has_batch || is_merged || (batch == 1 && !port.is_flat_list()))
            })
        })
    }

    /// Builds the model for runs of its own batch, else of `usual` pictures, else of all at once.
    pub(super) fn in_chunks<T>(
        &self,
        batch: u32,
        usual: u32,
        build: impl Fn(u32) -> Result<(Vec<Output>, T), Failure>,
    ) -> Result<(Chunks, T), Failure> {
        for size in self.batch.map_or(vec![usual, batch], |fixed| vec![fixed]) {
            let (outputs, built) = build(size)?;
            if let Some(chunks) =
                Chunks::new(&outputs, size as usize, batch as usize, self.batch.is_none())
            {
                return Ok((chunks, built));
            }
        }
        Err(Failure::Outputs(format!(
            "the model has an output that is not of single pictures; give cudabatch batch-size={}",
            self.batch.unwrap_or(batch)
        )))
    }

    pub fn takes(&self, tensor: Tensor) -> bool {
        let sides = [
            (self.slots(), tensor.batch),
            (self.width, tensor.size.width),
            (self.height, tensor.size.height),
        ];
        (self.element, self.layout, self.channels)
            == (tensor.element, tensor.layout, tensor.channels)
            && sides.iter().all(|&(fixed, given)| fixed.is_none_or(|fixed| fixed == given))
    }
}

/// Describes the model's input tensor.
impl fmt::Display for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let side =
            |fixed: Option<u32>, any: &str| fixed.map_or(any.into(), |side| side.to_string());
        let sides = [
            side(self.slots(), "N"),
            self.channels.to_string(),
            side(self.height, "H"),
            side(self.width, "W"),
        ];
        write!(f, "{} {}", self.layout.ordered(sides).join("x"), self.element.name())
    }
}

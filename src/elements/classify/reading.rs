//! Finds each crop's numbers among a classifier's outputs, and says what they mean.

use std::sync::Arc;

use cudavision_core::analytics::subjects::{activate, normalize};
use cudavision_core::image::{Array, Scalar};
use cudavision_core::ops::PlanError;
use cudavision_core::ops::boxes::MAX_SCORE;
use cudavision_core::ops::models::labels::{Classes, Labels};

use crate::caps::arrays;
use crate::cuda::backend::Device;
use crate::cuda::readback::{Readback, Tensors};
use crate::error::Error;
use crate::meta::Attribute;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, glib::Enum)]
#[enum_type(name = "GstCudaVisionClassifyMode")]
pub enum Mode {
    #[default]
    #[enum_value(name = "A logit or a probability for each class", nick = "label")]
    Label,
    #[enum_value(name = "A vector that describes the object", nick = "embedding")]
    Embedding,
}

pub struct Reading {
    outputs: Vec<Array>,
    /// Which of them is read, and how many numbers it has for each crop.
    output: usize,
    length: usize,
    mode: Mode,
    labels: Vec<String>,
    /// A number outside 0 to 1 has shown it.
    has_logits: bool,
    on_device: Option<Readback>,
}

/// The length of its rows, if it has one row of floats for each picture.
fn row_length(Array { scalar, sides, .. }: &Array) -> Option<usize> {
    let is_row = sides[1..].iter().filter(|&&side| side > 1).count() <= 1;
    (is_row && [Scalar::FLOAT32, Scalar::FLOAT16].contains(scalar))
        .then(|| sides[1..].iter().product())
}

impl Reading {
    pub fn new(caps: &gst::Caps, mode: Mode, labels: Option<Labels>) -> Result<Self, Error> {
        let outputs = caps.structure(0).and_then(arrays::read).unwrap_or_default();
        let found = outputs.iter().enumerate().find_map(|(at, it)| Some((at, row_length(it)?)));
        let (output, length) = found.ok_or_else(|| {
            Error::Caps(format!(
                "the model gives {}, but a classifier gives a row of floats for each picture; a detector needs cudaboxes",
                Array::listed(&outputs)
            ))
        })?;
        // A lone number is the probability of the second of two classes.
        let labels = labels
            .filter(|_| mode == Mode::Label)
            .map(|it| it.matched_to(Classes::Exactly(length.max(2))));
        let labels = labels.transpose().map_err(PlanError)?.unwrap_or_default();
        Ok(Self { outputs, output, length, mode, labels, has_logits: false, on_device: None })
    }

    /// The probabilities, or the vector of length 1, of each of the first `slots` crops. A crop
    /// whose numbers are not finite has none.
    pub fn rows(
        &mut self,
        device: Option<Arc<Device>>,
        buffer: &gst::BufferRef,
        slots: usize,
    ) -> Result<Vec<Option<Vec<f32>>>, Error> {
        let array @ Array { scalar, sides, .. } = &self.outputs[self.output];
        if slots > sides[0] {
            return Err(Error::Buffer(format!(
                "it is of {slots} crops, but the model gives {array}"
            )));
        } else if slots == 0 {
            return Ok(Vec::new());
        }
        let tensors = Tensors::of(buffer, &self.outputs, |output| output == self.output)?;
        let row = |bytes: &[u8]| {
            let row: Vec<f32> = match *scalar {
                Scalar::FLOAT32 => bytemuck::pod_collect_to_vec(bytes),
                _ => bytes
                    .as_chunks()
                    .0
                    .iter()
                    .map(|&it| half::f16::from_le_bytes(it).to_f32())
                    .collect(),
            };
            row.iter().all(|it| it.is_finite()).then_some(row)
        };
        Readback::move_to(&mut self.on_device, device, buffer)?;
        let mut rows = Readback::on_host(self.on_device.as_mut(), &tensors, |outputs| {
            Vec::from_iter(
                outputs[self.output].chunks(self.length * scalar.bytes).take(slots).map(row),
            )
        })?;
        self.has_logits |=
            rows.iter().flatten().flatten().any(|it| !(0.0..=MAX_SCORE).contains(it));
        for row in rows.iter_mut().flatten() {
            match self.mode {
                Mode::Embedding => normalize(row),
                Mode::Label if self.has_logits => activate(row),
                Mode::Label => {}
            }
        }
        Ok(rows)
    }

    /// `mean` is of one or more of [`Self::rows`].
    pub fn attribute(&self, name: String, mean: &[f32]) -> Attribute {
        let mut values = Vec::from(mean);
        if self.mode == Mode::Embedding {
            normalize(&mut values);
            return Attribute { name, embedding: values, ..Attribute::default() };
        } else if let [second] = *mean {
            values = vec![1.0 - second, second];
        }
        let best =
            values.into_iter().enumerate().reduce(|best, it| if it.1 > best.1 { it } else { best });
        let (class, probability) = best.expect("a row is not empty");
        let label = self.labels.get(class).filter(|it| !it.is_empty()).cloned();
        let label = Some(label.unwrap_or_else(|| class.to_string()));
        Attribute {
            name,
            label,
            confidence: Some(probability.min(1.0).into()),
            embedding: Vec::new(),
        }
    }
}

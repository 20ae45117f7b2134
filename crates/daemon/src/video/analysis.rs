//! What is done to a camera's frames between `cudabatch` and `cudarules`.

use std::path::PathBuf;

use anyhow::Result;
use gst::prelude::*;

use super::{make, set, text};
use crate::site::schema::{Camera, Class, SecondModel};

/// The most slots that `cudainfer` takes by default.
const MAX_SLOTS: usize = 128;
const MIN_SLOTS: usize = 8;
/// The size of the masks of motion, and the least pixels of a blob in them.
const MASK: [u32; 2] = [480, 360];
const MIN_BLOB: u32 = 150;

/// Cameras that agree in this share a pipeline and its models.
#[derive(Clone, Default, PartialEq)]
pub struct Analysis {
    model: Option<PathBuf>,
    labels: Option<PathBuf>,
    classes: Vec<Class>,
    confidence: Option<f64>,
    is_gated: bool,
    tiles: Option<[u8; 2]>,
    second_models: Vec<SecondModel>,
}

fn list_of(classes: &[Class]) -> Option<glib::Value> {
    let value = |class: &Class| match class {
        Class::Number(number) => i32::from(*number).to_send_value(),
        Class::Label(label) => label.replace('\0', " ").to_send_value(),
    };
    set(gst::Array::from_values(classes.iter().map(value)))
}

impl Analysis {
    pub fn of(camera: &Camera) -> Self {
        let second_models = camera.second_model.clone().unwrap_or_default();
        if camera.model.is_none() {
            return Self { second_models, ..Self::default() };
        }
        Self {
            model: camera.model.clone(),
            labels: camera.labels.clone(),
            classes: camera.classes.clone().unwrap_or_default(),
            confidence: camera.confidence,
            is_gated: camera.gate.unwrap_or(true),
            tiles: camera
                .tiles
                .as_deref()
                .and_then(|it| it.try_into().ok())
                .filter(|&it| it != [1, 1]),
            second_models,
        }
    }

    pub fn title(&self) -> String {
        let file = self.model.as_ref().and_then(|it| it.file_name());
        file.map_or("motion".into(), |it| it.to_string_lossy().into())
    }

    /// The elements from `cudabatch` to the last one ahead of `cudarules`. If more `cameras` come
    /// later, they take turns.
    pub(super) fn elements(&self, cameras: usize) -> Result<Vec<gst::Element>> {
        let per_camera =
            self.tiles.map_or(1, |[columns, rows]| usize::from(columns) * usize::from(rows) + 1);
        let slots = (cameras * per_camera).next_multiple_of(MIN_SLOTS).min(MAX_SLOTS) as u32;
        let tiles = self.tiles.and_then(|it| set(gst::Array::new(it.map(i32::from))));
        let batch = make("cudabatch", &[("batch-size", set(slots)), ("tiles", tiles)])?;
        let mut elements = vec![batch];
        if self.model.is_some() {
            if self.is_gated {
                elements.push(make("cudagate", &[])?);
            }
            elements.push(make("cudainfer", &[("model", text(self.model.as_ref()))])?);
            let confidence = ("confidence", self.confidence.and_then(set));
            let labels = ("labels", text(self.labels.as_ref()));
            elements.push(make(
                "cudaboxes",
                &[labels, confidence, ("classes", list_of(&self.classes))],
            )?);
        } else {
            elements[0].set_properties(&[("width", &MASK[0]), ("height", &MASK[1])]);
            elements.push(make("cudamotion", &[])?);
            elements.push(make("cudamorph", &[("steps", set("open rect 3x3; close rect 9x9"))])?);
            elements.push(make("cudablobs", &[("min-area", set(MIN_BLOB))])?);
        }
        elements.push(make("cudatrack", &[])?);
        for second in &self.second_models {
            let answer = [
                ("attribute", text(second.attribute.as_ref())),
                ("labels", text(second.labels.as_ref())),
            ];
            elements.push(make("cudacrop", &[("classes", list_of(&second.classes))])?);
            elements.push(make("cudainfer", &[("model", text(Some(&second.model)))])?);
            elements.push(make("cudaclassify", &answer)?);
        }
        Ok(elements)
    }
}

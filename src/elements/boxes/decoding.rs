//! From a model's outputs to regions: settles on a head, matches the labels to it, and runs it.

use std::sync::Arc;

use cudavision_core::image::{Array, Bitmap, Mask, Outline, Size};
use cudavision_core::ops::PlanError;
use cudavision_core::ops::boxes::masks::Job;
use cudavision_core::ops::boxes::{Boxes, Detection, Detections, Scoring};
use cudavision_core::ops::models::labels::{Classes, Labels};
use cudavision_core::ops::models::{
    self, Activation, Candidate, Card, Choice, Decoder, Preset, Signature,
};

use super::finder::Finder;
use super::settings::Settings;
use crate::cuda::backend::Device;
use crate::cuda::readback::Tensors;
use crate::error::Error;
use crate::meta::Region;
use crate::meta::views::{self, Object, Sighting, View};

/// A change of any of these starts the decoding afresh.
#[derive(Clone, Copy, PartialEq)]
pub struct Question {
    pub decoder: Decoder,
    pub activation: Activation,
    pub input: Size,
    pub batch: usize,
}

/// A candidate, with its labels and the settings that it was planned for.
struct Planned {
    key: (usize, Settings),
    labels: Vec<String>,
    plan: Boxes,
}

/// The regions of each slot.
#[derive(Default)]
pub struct Found {
    pub strong: Vec<Vec<Region<'static>>>,
    pub weak: Vec<Vec<Region<'static>>>,
}

pub struct Decoding {
    pub question: Question,
    outputs: Vec<Array>,
    /// Only the one is left once values have confirmed it.
    candidates: Vec<Candidate>,
    is_confirmed: bool,
    labels: Option<Labels>,
    /// How many classes the model's own labels give a list of boxes.
    named_classes: Option<usize>,
    /// The fewest that its values have shown it to have.
    seen_classes: usize,
    planned: Option<Planned>,
    finder: Finder,
}

impl Decoding {
    /// Finds all that is wrong before a frame has come.
    pub fn new(
        question: Question,
        outputs: Vec<Array>,
        card: &Card,
        from_file: Option<&Labels>,
        settings: &Settings,
    ) -> Result<Self, Error> {
        let of_model = (!card.labels.is_empty()).then(|| Labels::of_model(card));
        let named_classes = card.has_own_labels.then_some(card.labels.len());
        let labels = from_file.cloned().or(of_model);
        let Question { decoder, activation, input, batch } = question;
        let model = Signature {
            card,
            outputs: &outputs,
            input,
            batch,
            labels: labels.as_ref().map(Labels::count),
        };
        let decoding = Self {
            candidates: models::candidates(&model, decoder, activation)?,
            question,
            outputs,
            is_confirmed: false,
            labels,
            named_classes,
            seen_classes: 0,
            planned: None,
            finder: Finder::default(),
        };
        let mut plans = (0..decoding.candidates.len()).map(|it| decoding.plan(it, settings));
        match plans.next() {
            Some(Err(error)) if !plans.any(|plan| plan.is_ok()) => Err(error.into()),
            _ => Ok(decoding),
        }
    }

    fn classes(&self, Candidate { head, preset, .. }: &Candidate) -> Classes {
        match head.scoring {
            Scoring::Listed => {
                self.named_classes.map_or(Classes::AtLeast(self.seen_classes), Classes::Exactly)
            }
            Scoring::Softmax => Classes::AndNoObject(head.classes),
            _ if *preset == Preset::RfDetr => Classes::WithSpare(head.classes),
            _ => Classes::Exactly(head.classes),
        }
    }

    fn plan(&self, index: usize, settings: &Settings) -> Result<Planned, PlanError> {
        let candidate = &self.candidates[index];
        let labels = self.labels.as_ref().map(|it| it.matched_to(self.classes(candidate)));
        let labels = labels.transpose().map_err(PlanError)?.unwrap_or_default();
        let plan = Boxes::plan(&settings.params(&labels)?, candidate.head.clone())?;
        Ok(Planned { key: (index, settings.clone()), labels, plan })
    }

    /// The value of the property `active-decoder`.
    pub fn description(&self) -> Option<String> {
        let Candidate { family, head, .. } =
            self.candidates.first().filter(|_| self.is_confirmed)?;
        let parts = [
            Some(format!("{} rows", head.rows)),
            head.labels.is_none().then(|| format!("{} classes", head.classes)),
            Some(head.coding.description().into()),
            head.angles.map(|_| "turned".into()),
            head.keypoints.map(|it| format!("{} key points", it.count)),
            head.masks.map(|_| "masks".into()),
            head.needs_nms.then(|| "with NMS".into()),
        ];
        Some(format!("{family}: {}", parts.into_iter().flatten().collect::<Vec<_>>().join(", ")))
    }

    pub fn is_confirmed(&self) -> bool {
        self.is_confirmed
    }

    /// The candidate to use. Once values have confirmed one they are never looked at again, so no
    /// odd frame can stop a stream.
    fn choose(&mut self, tensors: &Tensors, slots: usize) -> Result<usize, Error> {
        if self.is_confirmed {
            return Ok(0);
        }
        let choose =
            |values: &[&[u8]]| models::choose(&self.candidates, &self.outputs, values, slots);
        match self.finder.inspect(tensors, choose)? {
            Choice::Unconfirmed(index) => Ok(index),
            Choice::Refuted(reason) => Err(Error::Decode(format!("the output {reason}"))),
            Choice::Confirmed(index, highest_class) => {
                self.candidates = vec![self.candidates.swap_remove(index)];
                self.seen_classes = highest_class.map_or(0, |class| class as usize + 1);
                (self.is_confirmed, self.planned) = (true, None);
                self.finder.stop_inspecting();
                Ok(0)
            }
        }
    }

    /// `None` until a frame has come.
    pub fn labels(&self) -> Option<&[String]> {
        self.planned.as_ref().map(|planned| &*planned.labels)
    }

    pub fn regions(
        &mut self,
        device: Option<Arc<Device>>,
        buffer: &gst::BufferRef,
        views: &[View],
        settings: &Settings,
    ) -> Result<Found, Error> {
        if views.is_empty() {
            return Ok(Found::default());
        }
        let is_read = |output| self.candidates.iter().any(|it| it.head.reads(output));
        let (tensors, slots) = (Tensors::of(buffer, &self.outputs, is_read)?, views.len());
        let head = &self.candidates[0].head;
        if slots > head.slots {
            return Err(Error::Buffer(format!(
                "it is of {slots} frames, but the model's {} is for {}; export it with a dynamic batch",
                self.outputs[head.boxes.output], head.slots
            )));
        }
        self.finder.move_to(device, buffer)?;
        let index = self.choose(&tensors, slots)?;
        let planned = match self.planned.take() {
            Some(planned) if planned.key.0 == index && planned.key.1 == *settings => planned,
            _ => {
                self.finder.unload();
                self.plan(index, settings)?
            }
        };
        let planned = self.planned.insert(planned);
        let found = self.finder.find(&planned.plan, &tensors, slots)?;
        let of_slot = |(found, view): (&Detections, _)| {
            (0..found.boxes.len())
                .filter_map(|index| planned.sighting(found, index, view))
                .collect()
        };
        let sightings: Vec<_> = found.iter().zip(views).map(of_slot).collect();
        let mut objects = views::merge(views, sightings);
        objects.iter_mut().for_each(|objects| objects.truncate(settings.max_boxes as usize));
        let mut masks = planned.masks(&mut self.finder, &tensors, views, &objects)?.into_iter();

        let of_frame = |objects: &Vec<Object<u32>>| {
            let (mut strong, mut weak) = (Vec::with_capacity(objects.len()), Vec::new());
            for Object { whole, .. } in objects {
                let is_weak =
                    settings.keeps_weak && whole.score as f32 <= settings.confidence as f32;
                if is_weak { &mut weak } else { &mut strong }
                    .push(planned.region(whole, masks.next().flatten()));
            }
            (strong, weak)
        };
        let (strong, weak) = objects.iter().map(of_frame).unzip();
        Ok(Found { strong, weak })
    }
}

impl Planned {
    /// Its note is the box's row in the model's output.
    fn sighting(&self, all: &Detections, index: usize, view: &View) -> Option<Sighting<u32>> {
        let found @ &Detection { score, class, row, .. } = &all.boxes[index];
        let outline = Outline {
            edges: found.edges.map(f64::from),
            angle: self.plan.angle_of(found),
            keypoints: self.plan.keypoints_of(all, index),
        };
        Some(Sighting { outline: view.in_source(outline)?, class, score: score.into(), note: row })
    }

    /// One for each object, or none at all. An object that seams cut gets the union of its parts'.
    fn masks(
        &self,
        finder: &mut Finder,
        tensors: &Tensors,
        views: &[View],
        objects: &[Vec<Object<u32>>],
    ) -> Result<Vec<Option<Mask>>, Error> {
        let head = self.plan.head();
        if head.masks.is_none() {
            return Ok(Vec::new());
        }
        let (mut jobs, mut owners, mut masks) = (Vec::new(), Vec::new(), Vec::new());
        for object in objects.iter().flatten() {
            for (slot, &row, edges) in
                object.parts().filter(|_| object.whole.outline.angle.is_none())
            {
                let View { to_source, size, .. } = views[slot];
                let Some(rect) = object.whole.outline.mask_rect(size) else { continue };
                jobs.push(Job::new(head, [slot as u32, row], to_source.inverse(), rect, edges));
                owners.push(masks.len());
            }
            masks.push(None::<Mask>);
        }
        let mut owners = owners.into_iter();
        finder.masks(head, tensors, &jobs, |mut bitmap: Bitmap| {
            let mask = &mut masks[owners.next().expect("each job has one")];
            mask.iter().flat_map(Mask::spans).for_each(|(column, rows)| bitmap.fill(column, rows));
            *mask = Some(Mask::from(&bitmap));
        })?;
        Ok(masks)
    }

    fn region(&self, found: &Sighting<u32>, mask: Option<Mask>) -> Region<'static> {
        let mut region = match self.labels.get(found.class as usize).filter(|it| !it.is_empty()) {
            Some(label) => Region::new(label, &found.outline),
            None => Region::new(&found.class.to_string(), &found.outline),
        };
        region.set_class(found.class);
        region.set_confidence(found.score);
        mask.inspect(|mask| region.set_mask(mask));
        region
    }
}

//! Motion in each slot of a batch of grey pictures. Each camera has its own model, which covers
//! only the part of the slot that shows its frame.

use std::any::Any;
use std::convert::Infallible;
use std::time::Instant;

use super::{Motion, Params, gpu, mapping};
use crate::gpu::{Queue, ROW_ALIGNMENT};
use crate::image::{Format, Picture, Plane, PlaneMut, Rect, Tensor};
use crate::ops::roster::{Occupant, Roster};
use crate::ops::{Finding, LoadedPlan, Mapping, Observer, Plan};

/// What the plan of each camera is made from.
#[derive(Clone)]
pub(super) struct Recipe {
    pub params: Params,
    pub tensor: Tensor,
}

impl Recipe {
    /// The content, grown up and to the left until its mask starts where kernels can write.
    fn window(&self, content: Rect) -> Rect {
        let scale = self.params.scale;
        let (left, top) = (content.x % (scale * ROW_ALIGNMENT as u32), content.y % scale);
        Rect::new(content.x - left, content.y - top, content.width + left, content.height + top)
    }

    /// Where the camera of slot `index` lies in the planes of the whole input and the whole mask.
    pub fn places(&self, index: usize, occupant: &Occupant) -> [Rect; 2] {
        let (window, scale) = (self.window(occupant.content), self.params.scale);
        [1, scale].map(|by| {
            let top = index as u32 * self.tensor.size.height.div_ceil(by) + window.y / by;
            Rect::new(window.x / by, top, window.width.div_ceil(by), window.height.div_ceil(by))
        })
    }

    pub fn plan(&self, occupant: &Occupant) -> Motion {
        let (content, window) = (occupant.content, self.window(occupant.content));
        let padding = [
            Rect::new(0, 0, content.x - window.x, window.height),
            Rect::new(0, 0, window.width, content.y - window.y),
        ];
        let in_window = |&rect: &Rect| {
            let rect = occupant.to_output.map_rect(rect, content)?;
            Some(Rect { x: rect.x - window.x, y: rect.y - window.y, ..rect })
        };
        let excluded = self.params.excluded.iter().filter_map(in_window);
        let excluded = excluded.chain(padding).filter(|it| it.width > 0 && it.height > 0).collect();
        let picture = Picture { format: Format::Gray8, size: window.size() };
        Motion::plan(&Params { excluded, ..self.params }, picture).expect("all lie in the window")
    }
}

/// The scene changes that each camera's plan has to report.
pub(super) fn findings_of(cameras: &mut Roster<impl Observer>) -> Vec<Finding> {
    let mut findings = Vec::new();
    for camera in cameras.all() {
        for mut finding in camera.state.take_findings() {
            if let Finding::SceneChange { source, .. } = &mut finding {
                *source = Some(camera.occupant.source);
            }
            findings.push(finding);
        }
    }
    findings
}

pub struct BatchMotion {
    recipe: Recipe,
    cameras: Roster<Motion>,
}

impl BatchMotion {
    /// `tensor` is the input, of grey bytes. A rectangle is excluded from each frame that has it.
    pub fn plan(params: Params, tensor: Tensor) -> Self {
        Self { recipe: Recipe { params, tensor }, cameras: Roster::default() }
    }
}

impl Plan for BatchMotion {
    fn mapping(&self) -> Option<Mapping> {
        Some(mapping(self.recipe.tensor.size, self.recipe.params.scale))
    }

    fn set_occupants(&mut self, occupants: &[Occupant]) {
        let make = |occupant: &Occupant, earlier: Option<&mut Motion>| {
            let mut plan = self.recipe.plan(occupant);
            earlier.into_iter().for_each(|earlier| plan.inherit(earlier));
            Ok::<_, Infallible>(plan)
        };
        let Ok(()) = self.cameras.attend(occupants, Instant::now(), &mut Vec::new(), make);
    }

    fn run(&mut self, input: &[Plane<'_>], output: &mut [PlaneMut<'_>]) {
        let masks = &mut output[0];
        (0..masks.extent().rows).for_each(|y| masks.row(y).fill(0));
        for (index, camera) in self.cameras.present_mut().iter_mut().enumerate() {
            let [picture, mask] = self.recipe.places(index, &camera.occupant);
            camera.state.set_time(camera.occupant.time);
            camera.state.detect(&[input[0].part(picture)], &mut masks.part(mask));
        }
    }

    fn load(&self, queue: &Queue<'_>) -> crate::gpu::Result<Box<dyn LoadedPlan>> {
        Ok(Box::new(gpu::LoadedBatch::new(queue, self.recipe.clone())?))
    }

    fn observer(&mut self) -> Option<&mut dyn Observer> {
        Some(self)
    }
}

impl Observer for BatchMotion {
    fn inherit(&mut self, earlier: &mut dyn Any) {
        if let Some(earlier) = earlier.downcast_mut::<Self>() {
            self.cameras.succeed(&mut earlier.cameras);
        }
    }

    fn take_findings(&mut self) -> Vec<Finding> {
        findings_of(&mut self.cameras)
    }
}

//! Copies a picture unchanged, for planes that pass through or are then edited in place.
#![allow(unsafe_code, reason = "queues copies")]

use super::{LoadedPlan, Plan};
use crate::gpu::{self, DevicePlane, Queue};
use crate::image::{Plane, PlaneMut};

pub struct PlainCopy;

impl Plan for PlainCopy {
    fn run(&mut self, input: &[Plane<'_>], output: &mut [PlaneMut<'_>]) {
        output.iter_mut().zip(input).for_each(|(target, source)| target.copy_from(*source));
    }

    fn load(&self, _: &Queue<'_>) -> gpu::Result<Box<dyn LoadedPlan>> {
        Ok(Box::new(Self))
    }
}

impl LoadedPlan for PlainCopy {
    unsafe fn launch(
        &self,
        queue: &Queue<'_>,
        input: &[DevicePlane],
        output: &[DevicePlane],
    ) -> gpu::Result<()> {
        // SAFETY: as the caller promises.
        output.iter().zip(input).try_for_each(|(to, from)| unsafe { to.copy_from(queue, *from) })
    }
}

//! The CPU backend. Each step computes into a temporary buffer, and then stores it.

mod bands;
mod moments;
mod pixels;
mod sharpen;

use super::program::{Pixels, Place, Program, Sharpening, Step, Substitution, Window, Windows};
use crate::image::{Extent, PerPlane, Plane, PlaneLayout, PlaneMut};

#[derive(Default)]
pub struct Machine {
    scratch: Vec<Vec<u8>>,
    pub windows: Windows,
    fitted: Substitution,
}

struct Planes<'a, 'b> {
    input: &'a [Plane<'a>],
    output: &'a mut [PlaneMut<'b>],
    scratch: &'a mut [Vec<u8>],
    extents: &'a [Extent],
}

fn packed(bytes: &[u8], extent: Extent) -> Plane<'_> {
    Plane::new(bytes, PlaneLayout { offset: 0, stride: extent.row_bytes, extent })
        .expect("it was filled")
}

impl Planes<'_, '_> {
    fn get(&self, place: Place) -> Plane<'_> {
        match place {
            Place::Input(index) => self.input[index],
            Place::Output(index) => self.output[index].as_plane(),
            Place::Scratch(index) => packed(&self.scratch[index], self.extents[index]),
        }
    }

    fn of(&self, pixels: &Pixels) -> PerPlane<Plane<'_>> {
        pixels.planes.iter().map(|&place| self.get(place)).collect()
    }

    fn extent(&self, place: Place) -> Extent {
        if let Place::Scratch(index) = place {
            self.extents[index]
        } else {
            self.get(place).extent()
        }
    }

    fn copy(&mut self, source: Place, target: Place) {
        let mut copy = Vec::new();
        PlaneMut::packed(&mut copy, self.extent(target)).copy_from(self.get(source));
        self.set(target, copy);
    }

    /// Stores `bytes`, whose rows have no padding, as the plane at `place`.
    fn set(&mut self, place: Place, bytes: Vec<u8>) {
        let extent = self.extent(place);
        match place {
            Place::Input(_) => unreachable!("no step writes to its input"),
            Place::Output(index) => self.output[index].copy_from(packed(&bytes, extent)),
            Place::Scratch(index) => self.scratch[index] = bytes,
        }
    }
}

impl Machine {
    pub fn run(&mut self, program: &mut Program, input: &[Plane<'_>], output: &mut [PlaneMut<'_>]) {
        self.scratch.resize(program.scratch.len(), Vec::new());
        let mut planes =
            Planes { input, output, scratch: &mut self.scratch, extents: &program.scratch };
        for step in &program.steps {
            match step {
                Step::Convert { conversion, source, target } => {
                    let (mut rgb, source): (_, PerPlane<_>) =
                        (Vec::new(), source.iter().map(|&it| planes.get(it)).collect());
                    program.conversions[*conversion]
                        .run(&source, &mut [PlaneMut::packed(&mut rgb, planes.extent(*target))]);
                    drop(source);
                    planes.set(*target, rgb);
                }
                &Step::Window { sensor, source } => {
                    moments::follow(&mut self.windows[sensor], planes.get(source))
                }
                Step::Register(step) => {
                    let window = match step.from {
                        Window::Fixed(window) => window,
                        Window::Automatic(sensor) => self.windows[sensor],
                    };
                    planes.set(step.target, pixels::register(&planes, step, window));
                }
                Step::Owners { views, target } => {
                    planes.set(*target, pixels::owners(views, planes.extent(*target)))
                }
                Step::Guided { operation, guide, source, target } => {
                    let made = pixels::guided(&planes, *operation, *guide, source, target);
                    target
                        .planes
                        .iter()
                        .zip(made)
                        .for_each(|(&place, bytes)| planes.set(place, bytes));
                }
                Step::Bands(step) => {
                    bands::run(&mut planes, step);
                    step.copies.iter().for_each(|&[source, target]| planes.copy(source, target));
                }
                &Step::Fit { colour, grey } => {
                    self.fitted = moments::fit(planes.get(colour), planes.get(grey))
                }
                &Step::Sharpen { how, colour, grey, target } => {
                    let substitution = match how {
                        Sharpening::Brovey => None,
                        Sharpening::Fixed(substitution) => Some(substitution),
                        Sharpening::Fitted => Some(self.fitted),
                    };
                    planes.set(
                        target,
                        sharpen::run(planes.get(colour), planes.get(grey), substitution),
                    );
                }
            }
        }
    }
}

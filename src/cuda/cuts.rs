//! Fills the slots of a tensor, or the cells of a picture, from many frames in one launch.
#![allow(unsafe_code, reason = "launches kernels")]

use cudavision_core::image::{PerPlane, PlaneLayout, PlaneMut, Rect, Shape};
use cudavision_core::ops::letterbox::{Letterbox, Slot};

use super::backend::Opened;
use super::planes::{HostFrame, device_planes};
use super::{Input, Producer};
use crate::error::{Error, unmappable};

/// The work for one slot or cell. In a tensor they lie in the order of their list.
pub struct Cut<'a> {
    pub plan: &'a Letterbox,
    /// The index of the frame that it reads, unless the plan is blank.
    pub frame: Option<usize>,
    /// Its place in a picture. It starts and ends on a chroma sample.
    pub cell: Option<Rect>,
}

/// Whether each frame could be read.
pub type Outcomes = Vec<Result<(), Error>>;

/// In bytes and rows.
fn part_of(shape: Shape, plane: usize, cell: Rect) -> Rect {
    let Shape::Picture(picture) = shape else { unreachable!("a tensor has no cells") };
    let ((across, down), bytes) =
        (picture.format.subsampling(plane), picture.format.pixel_bytes()[plane] as u32);
    Rect::new(
        cell.x / across * bytes,
        cell.y / down,
        cell.width / across * bytes,
        cell.height / down,
    )
}

fn apart<T: Default>(results: impl Iterator<Item = Result<T, Error>>) -> (Vec<T>, Outcomes) {
    results.map(|it| it.map_or_else(|error| (T::default(), Err(error)), |it| (it, Ok(())))).unzip()
}

impl Producer {
    /// The first frame may bring a better context. After that we stay, as cameras may differ.
    pub fn prepare_for_cameras(
        &mut self,
        opened: &Opened,
        first: Option<&gst::BufferRef>,
    ) -> Result<(), Error> {
        let device = match (self.dispatcher.executor(), first) {
            (Some(executor), _) => Some(executor.device().clone()),
            (None, Some(frame)) => opened.device_for(frame)?,
            (None, None) => opened.device(),
        };
        self.prepare(device.as_ref(), None)
    }

    /// Each frame comes with its source. One that cannot be mapped or uploaded fails alone:
    /// `arrange` is told so, and must give it no cut. Each plan is made for its frame and its place.
    pub fn cut<'p>(
        &mut self,
        frames: &[(u32, Input<'_>)],
        arrange: impl FnOnce(&Outcomes) -> Vec<Cut<'p>>,
    ) -> Result<(gst::Buffer, Outcomes), Error> {
        let (mut buffer, shape) = (self.acquire()?, self.spec.shape);
        let layouts = match shape {
            Shape::Picture(_) => self.spec.layouts(&buffer)?,
            _ => PerPlane::new(),
        };
        let output = buffer.make_mut();
        let Some(executor) = self.dispatcher.executor() else {
            let outcomes = cut_on_cpu(frames, arrange, output, shape, &layouts)?;
            return Ok((buffer, outcomes));
        };
        let batch = &mut self.batch;
        let result = executor.submit(|submission| {
            let (inputs, outcomes) =
                apart(frames.iter().map(|&(source, it)| submission.read((source, 0), it)));
            // A wait tells a failure of the whole GPU from that of one frame.
            if outcomes.iter().any(Result::is_err) {
                submission.await_results();
            }
            let cuts = arrange(&outcomes);
            let outputs: Vec<_> = if let Shape::Tensor(tensor) = shape {
                let span = submission.write_memory(output.peek_memory(0))?;
                (0..cuts.len())
                    .map(|it| device_planes(span, &tensor.slot_layouts(it)))
                    .collect::<Result<_, _>>()?
            } else {
                let planes = submission.write(output, &layouts, true)?;
                let cell = |cell| {
                    (0..).zip(&planes).map(|(at, it)| it.part(part_of(shape, at, cell))).collect()
                };
                cuts.iter().filter_map(|cut| cut.cell).map(cell).collect()
            };
            let slot = |(cut, output): (&Cut<'p>, _)| Slot {
                plan: cut.plan,
                input: cut.frame.map_or(&[], |it| &inputs[it]),
                output,
            };
            let slots = Vec::from_iter(cuts.iter().zip(outputs).map(slot));
            // SAFETY: the submission checked the planes and keeps them, and the plans are for them.
            unsafe { batch.launch(submission.queue(), &slots)? };
            Ok(outcomes)
        });
        // The next frame gets a new executor, and new tables with it.
        let outcomes = result.inspect_err(|_| self.dispatcher.set_executor(None))?;
        Ok((buffer, outcomes))
    }
}

fn cut_on_cpu<'p>(
    frames: &[(u32, Input<'_>)],
    arrange: impl FnOnce(&Outcomes) -> Vec<Cut<'p>>,
    output: &mut gst::BufferRef,
    shape: Shape,
    layouts: &[PlaneLayout],
) -> Result<Outcomes, Error> {
    let (maps, outcomes) =
        apart(frames.iter().map(|(_, it)| HostFrame::map(it.buffer, it.layouts)));
    let mut bytes = output.map_writable().map_err(|_| unmappable())?;
    for (index, Cut { plan, frame, cell }) in arrange(&outcomes).into_iter().enumerate() {
        let input =
            frame.iter().flat_map(|&it| maps[it].planes()).collect::<Result<PerPlane<_>, _>>()?;
        if let Shape::Tensor(tensor) = shape {
            plan.run_on(&input, &mut PlaneMut::split(&mut bytes, &tensor.slot_layouts(index))?);
        } else if let Some(cell) = cell {
            let mut planes = PlaneMut::split(&mut bytes, layouts)?;
            let parts = (0..).zip(&mut planes).map(|(at, it)| it.part(part_of(shape, at, cell)));
            plan.run_on(&input, &mut parts.collect::<PerPlane<_>>());
        }
    }
    Ok(outcomes)
}

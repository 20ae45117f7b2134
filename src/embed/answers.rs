//! How the results of an application's own model get into the pipeline.

use std::collections::HashMap;
use std::ffi::c_void;

use cudavision_core::gpu::DeviceSpan;
use cudavision_core::image::{Array, Outline, Scalar};
use cudavision_core::lazy::get_or_try;

use super::{DataType, Error, Sample};
use crate::caps::{self, arrays};
use crate::cuda::Executor;
use crate::cuda::backend::{self, Device};
use crate::cuda::pool::ActivePool;
use crate::error::unmappable;
use crate::meta::views::{self, Object, Sighting};
use crate::meta::{self, Origin, origin, roi, transfer};

/// A box that the application's model has found.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Detection {
    /// The index of its picture in the batch.
    pub slot: usize,
    /// Left, top, right and bottom, in that picture's pixels.
    pub edges: [f64; 4],
    pub label: String,
    pub class: Option<u32>,
    /// From 0 to 1.
    pub confidence: f64,
}

impl Detection {
    fn region(&self, outline: &Outline, confidence: f64) -> meta::Region<'static> {
        let mut region = meta::Region::new(&self.label, outline);
        self.class.inspect(|&class| region.set_class(class));
        region.set_confidence(confidence);
        region
    }

    fn is_box(&self) -> bool {
        let [left, top, right, bottom] = self.edges;
        left < right
            && top < bottom
            && self.edges.iter().chain([&self.confidence]).all(|it| it.is_finite())
    }
}

/// Adds regions to a buffer that has `caps`, as `cudaboxes` would: they are mapped to their source
/// frames, and joined across tiles. Boxes that are empty, not finite or outside are left out.
pub fn add_regions(
    buffer: &mut gst::BufferRef,
    caps: &gst::CapsRef,
    found: &[Detection],
) -> Result<(), Error> {
    let plain =
        caps::video_size_of(caps).filter(|&size| Origin::of_picture(buffer, size).is_none());
    let views =
        if plain.is_some() { Vec::new() } else { views::of(buffer).ok_or_else(origin::missing)?.1 };
    let slots = if plain.is_some() { 1 } else { views.len() };
    if let Some(stray) = found.iter().find(|it| it.slot >= slots) {
        return Err(Error(format!("A box is for slot {}, but the buffer has {slots}", stray.slot)));
    }
    let found = found.iter().filter(|it| it.is_box());
    if let Some(size) = plain {
        roi::attach(
            buffer,
            size,
            found.map(|it| it.region(&Outline::upright(it.edges), it.confidence)).collect(),
        );
        return Ok(());
    }
    let (mut sightings, mut kinds) = (vec![Vec::new(); slots], HashMap::new());
    for note in found {
        let next = kinds.len() as u32;
        let class = *kinds.entry((&note.label, note.class)).or_insert(next);
        let outline = views[note.slot].in_source(Outline::upright(note.edges));
        sightings[note.slot].extend(outline.map(|outline| Sighting {
            outline,
            class,
            score: note.confidence,
            note,
        }));
    }
    let region =
        |Object { whole, .. }: Object<&Detection>| whole.note.region(&whole.outline, whole.score);
    let objects = views::merge(&views, sightings).into_iter();
    origin::add_regions(buffer, objects.map(|it| it.into_iter().map(region).collect()).collect());
    Ok(())
}

impl Sample {
    fn answer(
        &self,
        mut buffer: gst::Buffer,
        caps: &gst::Caps,
        found: &[Detection],
    ) -> Result<gst::Sample, Error> {
        transfer::copy_all(self.gst_sample().buffer().expect("it was checked"), buffer.make_mut());
        if !found.is_empty() {
            add_regions(buffer.make_mut(), caps, found)?;
        }
        Ok(gst::Sample::builder().buffer(&buffer).caps(caps).build())
    }

    /// What `cudaappinfer`'s signal returns for this batch, if the model gives boxes.
    pub fn answer_with_regions(&self, found: &[Detection]) -> Result<gst::Sample, Error> {
        self.answer(gst::Buffer::new(), &caps::bare_regions(), found)
    }
}

/// A dense tensor that the application's model has made.
#[derive(Clone, Debug)]
pub struct Output {
    /// It may be empty.
    pub name: String,
    pub data_type: DataType,
    /// Outermost first. The first axis counts the batch's slots, or just the filled ones.
    pub shape: Vec<usize>,
    pub address: u64,
}

/// Copies a model's outputs into buffers of the pipeline's.
pub struct OutputPool {
    executor: Option<Executor>,
    pool: Option<(Vec<Array>, ActivePool)>,
}

impl OutputPool {
    /// For outputs in the primary context of a GPU, or with none on the host.
    pub fn new(device: Option<u32>) -> Result<Self, Error> {
        let executor = |ordinal| {
            let device =
                Device::new(backend::primary_context(backend::library_for(ordinal)?, ordinal)?)?;
            Executor::new(device.clone(), device.own_stream.clone())
        };
        Ok(Self { executor: device.map(executor).transpose()?, pool: None })
    }

    /// The `CUstream` that reads the outputs. Make it wait for the model's work.
    pub fn stream(&self) -> Option<*mut c_void> {
        self.executor.as_ref().map(|executor| executor.stream().handle().raw().cast())
    }

    /// What `cudaappinfer`'s signal returns for `batch`, if the model gives tensors. With `sleeps`
    /// it returns once they are copied. Without, the model can queue its next batch meanwhile.
    ///
    /// # Safety
    /// Each output's address is that of so many elements, where [`Self::new`] was told. Without
    /// `sleeps`, they stay as they are until the work that is then on [`Self::stream`] has run.
    #[allow(unsafe_code, reason = "takes addresses")]
    pub unsafe fn answer(
        &mut self,
        batch: &Sample,
        outputs: &[Output],
        sleeps: bool,
    ) -> Result<gst::Sample, Error> {
        let array = |Output { name, data_type, shape, .. }: &Output| {
            let scalar = Scalar::from_name(data_type.name()).expect("the names are the same");
            Array { name: name.clone(), scalar, sides: shape.clone() }
        };
        let given = Vec::from_iter(outputs.iter().map(array));
        let is_usable = |it: &Array| !it.sides.is_empty() && it.bytes() > 0;
        let (mut arrays, slots) =
            (given.clone(), batch.tensors().next().map_or(1, |it| it.shape[0]));
        let filled = batch.gst_sample().buffer().and_then(Origin::of).map(|it| it.slots().count());
        // The caps then stay the same from batch to batch.
        arrays
            .iter_mut()
            .filter(|it| it.sides.first() == filled.as_ref())
            .for_each(|it| it.sides.iter_mut().take(1).for_each(|it| *it = slots));
        if !(1..=16).contains(&given.len())
            || !given.iter().all(is_usable)
            || arrays::total_bytes(&arrays) > arrays::MAX_BYTES
        {
            let given = Array::listed(&given);
            return Err(Error(format!(
                "The model gave [{given}], but must give 1 to 16 tensors, none empty, of up to 2 GiB"
            )));
        }

        self.pool.take_if(|(old, _)| *old != arrays);
        let device = self.executor.as_ref().map(|it| (&it.device().context, it.stream().shared()));
        let (_, pool) = get_or_try(&mut self.pool, || {
            ActivePool::arrays(device, &arrays).map(|it| (arrays.clone(), it))
        })?;
        let mut buffer = pool.acquire()?;
        let sources =
            outputs.iter().zip(&given).map(|(output, array)| (output.address, array.bytes()));
        if let Some(executor) = &mut self.executor {
            executor.submit(|submission| {
                if sleeps {
                    submission.await_results();
                }
                buffer.iter_memories().zip(sources).try_for_each(|(memory, (address, bytes))| {
                    let target = submission.write_memory(memory)?;
                    // SAFETY: as the caller promises.
                    Ok(unsafe {
                        target.copy_from(submission.queue(), DeviceSpan::new(address, bytes))
                    }?)
                })
            })?;
        } else {
            for (memory, (address, bytes)) in
                buffer.make_mut().iter_memories_mut().map_err(|_| unmappable())?.zip(sources)
            {
                // SAFETY: as the caller promises.
                let source = unsafe { std::slice::from_raw_parts(address as *const u8, bytes) };
                memory.map_writable().map_err(|_| unmappable())?[..bytes].copy_from_slice(source);
            }
        }
        let mut fields = arrays::any();
        arrays::describe(&mut fields, &arrays);
        fields.set("framerate", gst::Fraction::new(0, 1));
        batch.answer(buffer, &fields.into(), &[])
    }
}

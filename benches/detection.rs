//! Cameras through a detector, beside the model alone and the decoders alone.
#![allow(unsafe_code, reason = "runs the model on device memory")]

use std::path::Path;
use std::time::Instant;

use cudavision_core::gpu::{Context, DeviceMemory, Event, OwnedStream, PrimaryContext, Queue};
use cudavision_core::image::{ElementType, Size, Tensor};
use cudavision_core::ops::infer::{Engine, Model, Place, Provider, Runtime, TensorRtOptions};

use crate::{DECODER, FLAT_OUT_CAMERAS, ROUND, ROUNDS, SINK, flat_out, for_each, median};

/// Frames a second of batches that are already on the device, queued back to back.
fn model_alone(path: &Path) -> f64 {
    let model = Model::open(Runtime::get(|message| eprintln!("{message}")).unwrap(), path).unwrap();
    let (element, layout, batch) = (model.element, model.layout, FLAT_OUT_CAMERAS as u32);
    let tensor = Tensor { element, layout, size: Size::new(640, 640), channels: 3, batch };
    let primary = PrimaryContext::retain(0).unwrap();
    // SAFETY: the hold keeps the handle valid.
    let context = unsafe { Context::shared(primary.handle(), 0, primary) }.unwrap();
    let stream = OwnedStream::new(&context).unwrap();
    let queue = Queue::enter(&context, stream.handle()).unwrap();
    let tensorrt =
        TensorRtOptions { cache: Path::new(""), precision: Default::default(), report: &|_| () };
    let place = Place { queue: &queue, ordinal: 0, tensorrt };
    // SAFETY: the engine is dropped before the stream.
    let mut engine = unsafe { Engine::new(&model, tensor, Provider::Cuda, Some(&place)) }.unwrap();

    let noise = (0..tensor.as_array().bytes() / 4).map(|_| match element {
        ElementType::Float16 => {
            u32::from(half::f16::from_f32(fastrand::f32()).to_bits()) * 0x1_0001
        }
        _ => fastrand::f32().to_bits(),
    });
    let input = DeviceMemory::with_table(&queue, &noise.collect::<Vec<_>>()).unwrap();
    let output = DeviceMemory::allocate(&queue, engine.outputs()[0].bytes()).unwrap();
    let finished = Event::for_threads(&queue).unwrap();
    let round = |()| {
        let (start, mut batches) = (Instant::now(), 0);
        while start.elapsed() < ROUND / 2 {
            // SAFETY: both are whole tensors, and outlive the wait below.
            unsafe { engine.run(input.address(), &[output.address()]) }.unwrap();
            batches += 1;
        }
        finished.synchronize(&queue).unwrap();
        f64::from(batches * batch) / start.elapsed().as_secs_f64()
    };
    median([(); ROUNDS].map(round))
}

pub fn table(clip: &Path, models: &[&str]) {
    let rate = |rest: Option<&str>| {
        let rounds = flat_out::<ROUNDS>(clip, DECODER, rest);
        [0, 1].map(|figure| median(rounds.map(|round| round[figure])))
    };
    let [decoders, cpu] = rate(None);
    println!(
        "| {FLAT_OUT_CAMERAS} streams, flat out | Frames/s | Of the slower alone | CPU µs a frame |"
    );
    println!("| --- | --: | --: | --: |\n| the decoders alone | {decoders:.0} | | {cpu:.0} |");
    let branches = for_each(FLAT_OUT_CAMERAS, |index| {
        format!("r.src_{index} ! cudaoverlay ! cudaregions2json ! {SINK}")
    });
    for path in models.iter().map(Path::new) {
        let (name, alone) = (path.file_stem().unwrap().display(), model_alone(path));
        println!("| {name}: the model alone | {alone:.0} | | |");
        let infer = format!("cudainfer provider=cuda model={}", path.display());
        for (title, rest) in [
            ("to boxes", format!("{infer} ! queue ! cudaboxes ! {SINK}")),
            ("to boxes, with no queue", format!("{infer} ! cudaboxes ! {SINK}")),
            (
                "to drawn frames and JSON",
                format!("{infer} ! queue ! cudaboxes ! cudarestore name=r {branches}"),
            ),
        ] {
            let [frames, cpu] = rate(Some(&rest));
            println!(
                "| {name}: {title} | {frames:.0} | {:.3} | {cpu:.0} |",
                frames / alone.min(decoders)
            );
        }
    }
}

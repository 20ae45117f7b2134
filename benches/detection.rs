//! Cameras through a detector, beside the model alone and the decoders alone.
#![allow(unsafe_code, reason = "shares the primary context")]

use std::path::Path;
use std::time::Instant;

use cudavision_core::gpu::{Context, PrimaryContext};
use cudavision_core::image::{Size, Tensor};
use cudavision_core::ops::infer::{
    Lane, Model, Provider, Recipe, Runtime, TensorRtOptions, Variant,
};

use crate::{DECODER, FLAT_OUT_CAMERAS, ROUND, ROUNDS, SINK, flat_out, for_each, median};

/// Frames a second of ONNX Runtime at its defaults, on batches that are already on the device.
fn model_alone(path: &Path) -> f64 {
    let model = Model::open(Runtime::get(|message| eprintln!("{message}")).unwrap(), path).unwrap();
    let (element, layout) = (model.element, model.layout);
    let batch = model.batch.unwrap_or(FLAT_OUT_CAMERAS as u32);
    let tensor = Tensor { element, layout, size: Size::new(640, 640), channels: 3, batch };
    let primary = PrimaryContext::retain(0).unwrap();
    // SAFETY: the hold keeps the handle valid.
    let context = &unsafe { Context::shared(primary.handle(), 0, primary) }.unwrap();
    let tensorrt =
        TensorRtOptions { cache: Path::new(""), precision: Default::default(), report: &|_| () };
    let provider = Provider::Cuda;
    let recipe = Recipe { model: &model, tensor, batch, provider, context, ordinal: 0, tensorrt };
    let mut lane = Lane::new(recipe, Variant::PLAIN).unwrap();
    let round = |()| {
        let (start, mut batches) = (Instant::now(), 0);
        while start.elapsed() < ROUND / 2 {
            lane.run().unwrap();
            batches += 1;
        }
        lane.synchronize().unwrap();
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
        "| {FLAT_OUT_CAMERAS} streams, flat out | Frames/s | Over the model alone | CPU µs a frame |"
    );
    println!("| --- | --: | --: | --: |\n| the decoders alone | {decoders:.0} | | {cpu:.0} |");
    let branches = for_each(FLAT_OUT_CAMERAS, |index| {
        format!("r.src_{index} ! cudaoverlay ! cudaregions2json ! {SINK}")
    });
    for path in models.iter().map(Path::new) {
        let (name, alone) = (path.file_stem().unwrap().display(), model_alone(path));
        println!("| {name}: the model alone | {alone:.0} | | |");
        let infer = format!("cudainfer provider=cuda model={}", path.display());
        let drawn = format!("{infer} ! cudaboxes ! cudarestore name=r {branches}");
        let jobs = [
            ("to boxes", format!("{infer} ! cudaboxes ! {SINK}")),
            ("to drawn frames and JSON", drawn),
        ];
        for (title, rest) in
            jobs.into_iter().take(if name.to_string() == "float16" { 2 } else { 1 })
        {
            let [frames, cpu] = rate(Some(&rest));
            println!("| {name}: {title} | {frames:.0} | {:.2} | {cpu:.0} |", frames / alone);
        }
    }
}

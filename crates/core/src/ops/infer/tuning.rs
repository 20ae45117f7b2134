//! Finds the fastest way to run a model on a GPU by trying some, and remembers it.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::lane::{Lane, Recipe};
use super::session::{Provider, Variant};
use super::{Failure, cache};
use crate::gpu::CaptureTurn;

/// More gave nothing on an H100, even at one picture a run.
const MAX_LANES: usize = 8;
/// What is not so many times as fast is not worth its memory, or is noise.
const LEAST_GAIN: f64 = 1.02;
const TRIAL: Duration = Duration::from_millis(40);
const VERSION: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tuning {
    version: u32,
    #[serde(flatten)]
    pub variant: Variant,
    pub graphs: bool,
    pub lanes: usize,
}

impl Tuning {
    /// As ONNX Runtime runs a model by default.
    pub const PLAIN: Self =
        Self { version: VERSION, variant: Variant::PLAIN, graphs: false, lanes: 1 };

    fn read(file: &Path) -> Option<Self> {
        let tuning: Self = serde_json::from_slice(&std::fs::read(file).ok()?).ok()?;
        (tuning.version == VERSION && (1..=MAX_LANES).contains(&tuning.lanes)).then_some(tuning)
    }

    fn write(self, file: &Path) -> Result<(), Box<dyn std::error::Error>> {
        std::fs::create_dir_all(file.parent().expect("it is in the cache"))?;
        Ok(glib::file_set_contents(file, &serde_json::to_vec(&self)?)?)
    }

    fn lane(self, recipe: Recipe<'_>) -> Result<Lane, Failure> {
        let lane = Lane::new(recipe, self.variant)?;
        if self.graphs { lane.captured(recipe.model.selects) } else { Ok(lane) }
    }
}

fn file_for(recipe: Recipe<'_>, most_lanes: usize) -> Option<PathBuf> {
    let Recipe { model, tensor, provider, context, tensorrt, .. } = recipe;
    let (input, gpu, driver) =
        (tensor.as_array(), context.description(), crate::gpu::cuda_version().ok()?);
    let setting = format!("{input} {most_lanes} {provider:?} {gpu} {driver} {}", ort::info());
    Some(tensorrt.cache.join(cache::key_of(&model.path, &setting).ok()?).with_extension("json"))
}

/// Pictures a second, with all of `lanes` kept busy.
fn speed(lanes: &mut [Lane], pictures: u32) -> Result<f64, Failure> {
    // A decoder that opens would hold up the driver for as long as a trial takes.
    let _turn = CaptureTurn::take();
    let mut time = |rounds: u32| {
        let start = Instant::now();
        for _ in 0..rounds {
            lanes.iter_mut().try_for_each(|lane| lane.run().map(drop))?;
        }
        lanes.iter().try_for_each(Lane::synchronize).map(|()| start.elapsed() / rounds)
    };
    time(2)?;
    let rounds = (TRIAL.div_duration_f64(time(1)?) as u32).clamp(2, 50);
    // The best of three, since decoders and other programs share the GPU.
    let round = time(rounds)?.min(time(rounds)?).min(time(rounds)?);
    Ok(f64::from(pictures) * lanes.len() as f64 / round.as_secs_f64())
}

struct Search<'a> {
    recipe: Recipe<'a>,
    best: Tuning,
    lanes: Vec<Lane>,
    speed: f64,
}

impl Search<'_> {
    /// Says how a trial went, and takes note of it if it is the best so far.
    fn is_better(&mut self, tuning: Tuning, speed: Result<f64, Failure>) -> bool {
        let Tuning { variant: Variant { nhwc, fused_bias }, graphs, lanes, .. } = tuning;
        let outcome = match &speed {
            Ok(speed) => format!("{speed:.0} pictures/s"),
            Err(failure) => failure.to_string(),
        };
        (self.recipe.tensorrt.report)(&format!(
            "Tried nhwc={nhwc} fused-bias={fused_bias} graphs={graphs} lanes={lanes}: {outcome}"
        ));
        let speed = speed.ok().filter(|&speed| speed > LEAST_GAIN * self.speed);
        speed.map(|speed| (self.best, self.speed) = (tuning, speed)).is_some()
    }

    /// Keeps `lane` in place of the others if it is faster.
    fn compare(&mut self, tuning: Tuning, mut lane: Result<Lane, Failure>) {
        let speed = match &mut lane {
            Ok(lane) => speed(std::slice::from_mut(lane), self.recipe.tensor.batch),
            Err(failure) => Err(failure.clone()),
        };
        if self.is_better(tuning, speed) {
            self.lanes = Vec::from_iter(lane.ok());
        }
    }

    /// Gives whether one more lane helps. If not, it is not kept.
    fn widen(&mut self) -> bool {
        let tuning = Tuning { lanes: self.lanes.len() + 1, ..self.best };
        let added = tuning.lane(self.recipe).map(|lane| self.lanes.push(lane));
        let speed = added.and_then(|()| speed(&mut self.lanes, self.recipe.tensor.batch));
        let helps = self.is_better(tuning, speed);
        self.lanes.truncate(self.best.lanes);
        helps
    }
}

fn search(
    recipe: Recipe<'_>,
    mut plain: Lane,
    most_lanes: usize,
) -> Result<(Tuning, Vec<Lane>), Failure> {
    let (wanted, selects) = (plain.results()?, recipe.model.selects);
    let mut search = Search { recipe, best: Tuning::PLAIN, lanes: Vec::new(), speed: 0.0 };
    // TensorRT chooses layouts and fusions by itself.
    if recipe.provider == Provider::Cuda {
        let lane = plain.captured(selects).inspect_err(|failure| {
            (recipe.tensorrt.report)(&format!("It cannot run as a graph: {failure}"));
        });
        let first = Tuning { graphs: lane.is_ok(), ..Tuning::PLAIN };
        search.compare(first, lane.or_else(|_| first.lane(recipe)));
        for variant in Variant::OTHERS {
            let tuning = Tuning { variant, ..first };
            let checked = tuning.lane(recipe).and_then(|mut lane| {
                let differs = || Failure::Model("it gives other outputs".into());
                lane.gives(&wanted, selects)?.then_some(lane).ok_or_else(differs)
            });
            search.compare(tuning, checked);
        }
    } else {
        search.compare(Tuning::PLAIN, Ok(plain));
    }
    if search.lanes.is_empty() {
        return Ok((Tuning::PLAIN, vec![Tuning::PLAIN.lane(recipe)?]));
    }
    // Cameras may have yet to start, so further lanes take only about a quarter of what is free.
    let floor = recipe.context.free_memory()? / 4 * 3;
    while search.lanes.len() < most_lanes && recipe.context.free_memory()? > floor && search.widen()
    {
    }
    Ok((search.best, search.lanes))
}

/// The lanes for batches of up to `runs` runs.
pub fn fastest(recipe: Recipe<'_>, runs: usize) -> Result<(Tuning, Vec<Lane>), Failure> {
    let most_lanes = runs.min(MAX_LANES);
    let file = file_for(recipe, most_lanes);
    if let Some(tuning) = file.as_deref().and_then(Tuning::read)
        && let Ok(lanes) = (0..tuning.lanes).map(|_| tuning.lane(recipe)).collect()
    {
        return Ok((tuning, lanes));
    }
    let plain = Tuning::PLAIN.lane(recipe)?;
    // Such a model waits for the GPU in each run, and its lists are empty for a test picture.
    if plain.engine.outputs.iter().any(|output| output.varying_axis.is_some()) {
        return Ok((Tuning::PLAIN, vec![plain]));
    }
    let (tuning, lanes) = search(recipe, plain, most_lanes)?;
    if let Some(file) = file
        && let Err(error) = tuning.write(&file)
    {
        (recipe.tensorrt.report)(&format!("Cannot remember the fastest way in {file:?}: {error}"));
    }
    Ok((tuning, lanes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_sound_file_of_this_version_is_believed() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("new/model.json");
        let tuning =
            Tuning { variant: Variant::OTHERS[0], graphs: true, lanes: 3, ..Tuning::PLAIN };
        tuning.write(&file).unwrap();
        let text = r#"{"version":1,"nhwc":true,"fused-bias":true,"graphs":true,"lanes":3}"#;
        assert_eq!(std::fs::read_to_string(&file).unwrap(), text);
        assert_eq!(Tuning::read(&file), Some(tuning));
        for bad in [
            &text[..30],
            &text.replace(":1,", ":2,"),
            &text.replace(":3", ":0"),
            &text.replace(":3", ":99"),
        ] {
            std::fs::write(&file, bad).unwrap();
            assert_eq!(Tuning::read(&file), None, "{bad}");
        }
    }
}

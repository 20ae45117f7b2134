//! The program `cudavision` runs a site of cameras from one file. It only arranges the plugin's elements.

mod cluster;
mod doctor;
mod health;
mod http;
mod log;
mod outputs;
mod run;
mod site;
mod state;
mod store;
mod supervisor;
mod video;

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::Parser;

use crate::site::{Overrides, Source};

/// Runs a site of cameras, with events, clips, a page, MQTT and metrics.
#[derive(Parser)]
#[command(name = "cudavision", version)]
enum Arguments {
    /// Runs a site file, or tries out videos and keeps nothing
    Run {
        /// One file whose name ends in .toml, or any number of videos and cameras' URIs
        #[arg(required = true, value_name = "SITE_OR_VIDEO")]
        inputs: Vec<String>,
        /// An ONNX detector for the videos. Without one, what moves is tracked
        #[arg(long, value_name = "FILE")]
        model: Option<String>,
        /// The names of that model's classes
        #[arg(long, value_name = "FILE", requires = "model")]
        labels: Option<String>,
        #[command(flatten)]
        overrides: Overrides,
        #[command(flatten)]
        cluster: cluster::Options,
    },
    /// Looks for mistakes in a site file
    Check { site: PathBuf },
    /// Says what this machine has and lacks
    Doctor,
    /// Prints the site file's JSON Schema, for editors
    Schema,
}

/// The SHA-256 of a text, in hex.
fn digest(text: &str) -> String {
    glib::compute_checksum_for_string(glib::ChecksumType::Sha256, text).unwrap_or_default().into()
}

fn serve(source: Source, cluster: &cluster::Options) -> Result<()> {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let result = runtime.block_on(run::run(source, cluster));
    runtime.shutdown_background();
    result
}

fn execute(arguments: Arguments) -> Result<()> {
    let mut out = std::io::stdout();
    match arguments {
        Arguments::Run { inputs, model, labels, overrides, cluster } => {
            video::load_plugin()?;
            let is_site =
                |it: &&String| !it.contains("://") && it.to_lowercase().ends_with(".toml");
            if let Some(site) = inputs.iter().find(is_site) {
                ensure!(
                    inputs.len() == 1 && model.is_none(),
                    "with a site file, videos and the model go into that file"
                );
                return serve(Source::file(Path::new(site), overrides)?, &cluster);
            }
            let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
            let storage =
                tempfile::Builder::new().prefix("cudavision-").permissions(private).tempdir()?;
            let files = [("model", model), ("labels", labels)];
            serve(Source::trial(&inputs, files, storage.path(), overrides)?, &cluster)?
        }
        Arguments::Check { site } => {
            video::load_plugin()?;
            let cameras = Source::file(&site, Overrides::default())?.load()?.cameras;
            cameras.iter().try_for_each(site::Camera::check_videos)?;
            writeln!(out, "{} is valid. Cameras: {}", site.display(), cameras.len())?
        }
        Arguments::Doctor => {
            let (report, can_run) = doctor::examine()?;
            write!(out, "{report}")?;
            ensure!(can_run, "install what is missing");
        }
        Arguments::Schema => {
            writeln!(out, "{:#}", schemars::schema_for!(site::schema::File).as_value())?
        }
    }
    Ok(())
}

fn main() {
    let result =
        execute(Arguments::parse()).inspect_err(|error| log::log!("cudavision: {error:#}"));
    // Exit handlers would tear libraries down under a camera that is slow to stop.
    signal_hook::low_level::exit(result.is_err().into())
}

//! Knowledge of commonly exported models: the preprocessing that each needs, where it keeps its
//! boxes, and what it calls its classes.
//!
//! A model's metadata, names and shapes give the [`candidates`], likeliest first. Its output then
//! confirms one of them, or refutes them all: see [`choose`].

mod card;
mod families;
mod huggingface;
pub mod labels;
mod layouts;
mod preset;
mod survey;

pub use self::card::{Card, Contents, Signature};
pub use self::families::{Activation, Candidate, Decoder, Recognised, candidates};
pub use self::preset::{ChannelOrder, Preparation, Preset, Sizing};
pub use self::survey::{Choice, choose};

/// Reads a small text file, in UTF-8 or with a byte order mark.
fn read_text(path: &std::path::Path) -> Result<String, String> {
    const MAX_BYTES: u64 = 4 << 20;
    let about = path.metadata().map_err(|error| error.to_string())?;
    // Opening a pipe would wait for a writer.
    if !about.is_file() {
        return Err("it is not a file".into());
    }
    if about.len() > MAX_BYTES {
        return Err("it is larger than 4 MiB".into());
    }
    let bytes = std::fs::read(path).map_err(|error| error.to_string())?;
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    match text.lines().position(|line| line.contains(['\0', char::REPLACEMENT_CHARACTER])) {
        Some(line) => Err(format!("line {} is not Unicode text; save it as UTF-8", line + 1)),
        None => Ok(text.into_owned()),
    }
}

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
mod timm;

pub use self::card::{Card, Contents, Signature};
pub use self::families::{Activation, Candidate, Decoder, Recognised, candidates};
pub use self::preset::{ChannelOrder, Preparation, Preset, Sizing};
pub use self::survey::{Choice, choose};

//! The `config.json` that timm keeps beside a model's weights.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::card::per_channel;
use super::huggingface::{beside, parse};
use super::preset::{Preparation, Sizing};
use crate::image::{Interpolation, MAX_SIDE, Size};
use crate::ops::letterbox::{Fit, Rounding};

/// timm's own, where the file has none.
const USUAL_CROP: f64 = 0.875;

#[derive(Deserialize)]
struct Pretrained {
    /// Channels, height and width.
    input_size: [u32; 3],
    interpolation: Option<String>,
    crop_pct: Option<f64>,
    crop_mode: Option<String>,
    mean: Vec<f32>,
    std: Vec<f32>,
}

#[derive(Deserialize)]
pub struct Config {
    pretrained_cfg: Pretrained,
    #[serde(default)]
    pub label_names: Vec<String>,
}

impl Config {
    pub fn beside(model: &Path) -> Result<Option<(PathBuf, Self)>, String> {
        let is_timms = |text: &String| text.contains("\"pretrained_cfg\"");
        let file = beside(model, "config.json").filter(|(_, it)| it.as_ref().is_ok_and(is_timms));
        file.map(|(path, text)| parse(&path, text).map(|config| (path, config))).transpose()
    }

    /// That of `timm.data.create_transform`. With the mode "squash" no border is cut off here.
    pub fn preparation(&self) -> Result<Preparation, String> {
        let Pretrained { input_size, interpolation, crop_pct, crop_mode, mean, std } =
            &self.pretrained_cfg;
        let [_, height, width] = input_size.map(|side| side.clamp(1, MAX_SIDE));
        let short = f64::from(height.min(width)) / crop_pct.unwrap_or(USUAL_CROP);
        let levels = |it| per_channel(it).ok_or("timm's mean and std must have 1 or 3 numbers");
        Ok(Preparation {
            fit: match crop_mode.as_deref() {
                Some("squash") => Fit::Stretch,
                Some("border") => Fit::Contain,
                _ => Fit::Cover,
            },
            cover_size: if width == height { (short as u32).min(MAX_SIDE) } else { 0 },
            rounding: Rounding::Down,
            interpolation: match interpolation.as_deref() {
                Some("nearest") => Interpolation::Nearest,
                Some("bilinear") => Interpolation::Antialias,
                _ => Interpolation::AntialiasCubic,
            },
            mean: levels(mean)?,
            std: levels(std)?,
            sizing: Some(Sizing::Exactly(Size::new(width, height))),
            ..Preparation::DEFAULT
        })
    }
}

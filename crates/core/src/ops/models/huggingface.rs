//! The files that Hugging Face's exporters leave beside a model.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::card::per_channel;
use super::labels::Names;
use super::preset::{ChannelOrder, IMAGENET_MEAN, IMAGENET_STD, Preparation, Sizing};
use crate::image::{Interpolation, MAX_SIDE, Size};
use crate::ops::letterbox::{Align, Fit, Rounding};

/// Finds the file `name` beside the model, and returns its path and text. The hub keeps models in a
/// folder `onnx`, with these files one level up.
pub(super) fn beside(model: &Path, name: &str) -> Option<(PathBuf, Result<String, String>)> {
    let model = std::path::absolute(model).ok()?;
    let folder = model.parent()?;
    let above = folder.parent().filter(|_| folder.ends_with("onnx"));
    let path = [Some(folder), above]
        .into_iter()
        .flatten()
        .map(|it| it.join(name))
        .find(|it| it.exists())?;
    let text = crate::text::read(&path);
    Some((path, text))
}

pub(super) fn parse<T: DeserializeOwned>(
    path: &Path,
    text: Result<String, String>,
) -> Result<T, String> {
    text.and_then(|text| serde_json::from_str(&text).map_err(|error| error.to_string()))
        .map_err(|reason| format!("{path:?}, beside it: {reason}"))
}

pub fn labels_beside(model: &Path) -> Result<Option<Vec<String>>, String> {
    #[derive(Deserialize)]
    struct Config {
        id2label: Option<Names>,
    }
    // Many other programs have a file of this name.
    let is_ours = |text: &String| text.contains("\"id2label\"");
    let file = beside(model, "config.json").filter(|(_, text)| text.as_ref().is_ok_and(is_ours));
    let config = file.map(|(path, text)| parse::<Config>(&path, text)).transpose()?;
    Ok(config.and_then(|config| config.id2label).map(|names| names.by_class))
}

pub fn preparation_beside(model: &Path) -> Result<Option<(PathBuf, Preparation)>, String> {
    let Some((path, text)) = beside(model, "preprocessor_config.json") else { return Ok(None) };
    let preparation = parse::<Processor>(&path, text)?.preparation();
    let preparation = preparation.map_err(|reason| format!("{path:?}, beside it: {reason}"))?;
    Ok(Some((path, preparation)))
}

#[derive(Clone, Copy, Default, Deserialize)]
struct NamedSides {
    width: Option<u32>,
    height: Option<u32>,
    shortest_edge: Option<u32>,
    longest_edge: Option<u32>,
    max_width: Option<u32>,
    max_height: Option<u32>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(untagged, expecting = "a size must be a number, or name its sides")]
enum Sides {
    One(u32),
    HeightAndWidth([u32; 2]),
    Named(NamedSides),
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a mean or a deviation must be a number, or a list of them")]
enum Levels {
    One(f32),
    Each(Vec<f32>),
}

/// An image processor's settings.
#[derive(Deserialize)]
struct Processor {
    size: Option<Sides>,
    max_size: Option<u32>,
    resample: Option<u32>,
    do_center_crop: Option<bool>,
    crop_size: Option<Sides>,
    crop_pct: Option<f64>,
    do_rescale: Option<bool>,
    rescale_factor: Option<f64>,
    do_normalize: Option<bool>,
    image_mean: Option<Levels>,
    image_std: Option<Levels>,
    do_flip_channel_order: Option<bool>,
}

fn size(width: Option<u32>, height: Option<u32>) -> Option<Size> {
    let side = |side: Option<u32>| side.filter(|side| (1..=MAX_SIDE).contains(side));
    Some(Size::new(side(width)?, side(height)?))
}

impl Processor {
    /// ConvNeXt's processor does not crop from this size on.
    const WARPS_FROM: u32 = 384;

    fn named(sides: Option<Sides>, one_is_short_side: bool) -> NamedSides {
        let exactly = |width, height| NamedSides {
            width: Some(width),
            height: Some(height),
            ..NamedSides::default()
        };
        match sides {
            None => NamedSides::default(),
            Some(Sides::Named(sides)) => sides,
            Some(Sides::One(side)) if one_is_short_side => {
                NamedSides { shortest_edge: Some(side), ..NamedSides::default() }
            }
            Some(Sides::One(side)) => exactly(side, side),
            Some(Sides::HeightAndWidth([height, width])) => exactly(width, height),
        }
    }

    fn geometry(&self) -> Preparation {
        let crop = Self::named(self.crop_size.filter(|_| self.do_center_crop == Some(true)), false);
        let crop = size(crop.width, crop.height);
        let keeps_proportions =
            crop.is_some() || self.crop_pct.is_some() || self.max_size.is_some();
        let sides = Self::named(self.size, keeps_proportions);
        let short = sides.shortest_edge.filter(|side| (1..=MAX_SIDE).contains(side));

        let stretch = |sizing| Preparation { fit: Fit::Stretch, sizing, ..Preparation::DEFAULT };
        let cover = |size, cover_size: u32| Preparation {
            fit: Fit::Cover,
            cover_size: cover_size.min(MAX_SIDE),
            rounding: Rounding::Down,
            ..stretch(Some(Sizing::Exactly(size)))
        };
        if let Some(most) = size(sides.max_width, sides.max_height) {
            let padded = Preparation { fit: Fit::Contain, align: Align::TopLeft, ..cover(most, 0) };
            return Preparation { pad_value: 0, ..padded };
        }
        match (short, crop, self.crop_pct) {
            (Some(short), Some(crop), _) => cover(crop, short),
            (Some(short), _, Some(kept)) if short < Self::WARPS_FROM => {
                cover(Size::new(short, short), (f64::from(short) / kept) as u32)
            }
            (Some(short), _, Some(_)) => stretch(Some(Sizing::Exactly(Size::new(short, short)))),
            (Some(short), ..) => {
                let long = sides.longest_edge.or(self.max_size).unwrap_or(MAX_SIDE);
                stretch(Some(Sizing::Sides { short, long }))
            }
            (None, Some(crop), _) => cover(crop, sides.height.unwrap_or(0)),
            (None, None, _) => stretch(size(sides.width, sides.height).map(Sizing::Exactly)),
        }
    }

    fn preparation(&self) -> Result<Preparation, String> {
        let normalizes = self.do_normalize.unwrap_or(self.image_mean.is_some());
        let levels = |given: &Option<Levels>, usual, none| match given {
            _ if !normalizes => Ok([none; 3]),
            None => Ok(usual),
            Some(Levels::One(all)) => Ok([*all; 3]),
            Some(Levels::Each(each)) => {
                per_channel(each).ok_or("image_mean and image_std must have 1 or 3 numbers")
            }
        };
        let rescales = self.do_rescale.unwrap_or(true);
        let is_flipped = self.do_flip_channel_order == Some(true);
        Ok(Preparation {
            // `resample` is one of Pillow's filter numbers. All of them antialias except 0.
            interpolation: match self.resample {
                Some(0) => Interpolation::Nearest,
                Some(3) => Interpolation::AntialiasCubic,
                _ => Interpolation::Antialias,
            },
            channel_order: if is_flipped { ChannelOrder::Bgr } else { ChannelOrder::Rgb },
            divisor: if rescales { self.rescale_factor.map_or(255.0, f64::recip) } else { 1.0 },
            mean: levels(&self.image_mean, IMAGENET_MEAN, 0.0)?,
            std: levels(&self.image_std, IMAGENET_STD, 1.0)?,
            ..self.geometry()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Preparation {
        serde_json::from_str::<Processor>(text).unwrap().preparation().unwrap()
    }

    #[test]
    fn each_way_to_state_a_size_is_read() {
        let square = |side| Some(Sizing::Exactly(Size::new(side, side)));
        let detr = Some(Sizing::Sides { short: 800, long: 1333 });
        for (text, fit, cover_size, sizing) in [
            (r#"{"size": {"shortest_edge": 800, "longest_edge": 1333}}"#, Fit::Stretch, 0, detr),
            (r#"{"size": 800, "max_size": 1333}"#, Fit::Stretch, 0, detr),
            (r#"{"size": {"height": 640, "width": 640}}"#, Fit::Stretch, 0, square(640)),
            (r#"{"size": {"max_height": 480, "max_width": 480}}"#, Fit::Contain, 0, square(480)),
            (r#"{"size": 224}"#, Fit::Stretch, 0, square(224)),
            (r#"{"size": 224, "crop_pct": 0.875}"#, Fit::Cover, 256, square(224)),
            (
                r#"{"size": 256, "do_center_crop": true, "crop_size": 224}"#,
                Fit::Cover,
                256,
                square(224),
            ),
            (r#"{"size": {"height": 0, "width": 99999}}"#, Fit::Stretch, 0, None),
        ] {
            let made = read(text);
            assert_eq!(
                (made.fit, made.cover_size, made.sizing),
                (fit, cover_size, sizing),
                "{text}"
            );
        }
    }

    /// RT-DETR's file lists ImageNet's mean, and turns it off.
    #[test]
    fn levels_count_only_if_they_are_turned_on() {
        let levels = |text| (read(text).divisor, read(text).mean, read(text).std);
        let off = r#"{"do_normalize": false, "image_mean": [0.485, 0.456, 0.406]}"#;
        assert_eq!(levels(off), (255.0, [0.0; 3], [1.0; 3]));
        let on = r#"{"image_mean": 0.5, "image_std": [0.25], "rescale_factor": 0.5}"#;
        assert_eq!(levels(on), (2.0, [0.5; 3], [0.25; 3]));
        assert_eq!(levels(r#"{"do_rescale": false, "rescale_factor": 0.5}"#).0, 1.0);
    }
}

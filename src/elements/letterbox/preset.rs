//! Joins the properties that were set with what the model downstream asks for.

use cudavision_core::image::Tensor;
use cudavision_core::ops::PlanError;
use cudavision_core::ops::models::{Preparation, Preset};
use glib::property::PropertySetNested;
use gst::prelude::*;

use super::settings::Settings;
use crate::base::Watched;
use crate::caps::model::Request;
use crate::log::log;

fn nick(value: impl ToValue) -> String {
    value.to_value().serialize().map(Into::into).unwrap_or_default()
}

/// In the syntax of `gst-launch-1.0`.
fn as_properties(preparation: &Preparation) -> String {
    let &Preparation {
        fit,
        cover_size,
        align,
        rounding,
        pad_value,
        interpolation,
        channel_order,
        divisor,
        ..
    } = preparation;
    let [mean, std] = [preparation.mean, preparation.std].map(|[a, b, c]| format!("<{a},{b},{c}>"));
    format!(
        "fit={} cover-size={cover_size} align={} rounding={} pad-value={pad_value} interpolation={} \
         channel-order={} divisor={divisor} mean={mean} std={std}",
        nick(fit),
        nick(align),
        nick(rounding),
        nick(interpolation),
        nick(channel_order)
    )
}

impl Settings {
    fn requests(&self) -> &[Request] {
        self.requests.as_deref().filter(|_| self.preset == Preset::Auto).unwrap_or_default()
    }

    /// What holds for the properties that are not set.
    pub fn preset(&self) -> Preparation {
        match self.preset {
            Preset::Auto | Preset::None => {
                self.requests().first().map_or(self.usual, |it| self.wanted_by(it))
            }
            preset => preset.preparation(),
        }
    }

    fn wanted_by(&self, request: &Request) -> Preparation {
        request.preparation.unwrap_or(self.usual)
    }

    fn over(&self, preset: Preparation) -> Result<Preparation, PlanError> {
        let (mean, std) = (&self.mean, &self.std);
        Ok(Preparation {
            fit: self.fit.or(preset.fit),
            cover_size: self.cover_size.or(preset.cover_size),
            align: self.align.or(preset.align),
            rounding: self.rounding.or(preset.rounding),
            pad_value: self.pad_value.or(preset.pad_value),
            interpolation: self.interpolation.or(preset.interpolation),
            channel_order: self.channel_order.or(preset.channel_order),
            divisor: self.divisor.or(preset.divisor),
            mean: mean.as_ref().map_or(Ok(preset.mean), |it| it.per_channel("mean", 0.0))?,
            std: std.as_ref().map_or(Ok(preset.std), |it| it.per_channel("std", 1.0))?,
            sizing: None,
        })
    }

    pub fn preparation(&self) -> Result<Preparation, PlanError> {
        let chosen = self.over(self.preset())?;
        let differs =
            |it: &&Request| self.over(self.wanted_by(it)).is_ok_and(|other| other != chosen);
        match self.requests().iter().skip(1).find(differs) {
            None => Ok(chosen),
            Some(other) => Err(PlanError(format!(
                "two models get this tensor, but {} and {} want their pictures prepared differently; \
                 give each a tensor of its own, or set preset",
                self.requests()[0].origin,
                other.origin
            ))),
        }
    }

    /// The value of the property `active-preset`.
    pub fn description(&self) -> Option<String> {
        let origin = match (self.preset, self.requests.as_ref()?.first()) {
            (Preset::Auto, Some(request)) => request.origin.clone(),
            (Preset::Auto, None) => "no model downstream".into(),
            (preset, _) => format!("preset={}", nick(preset)),
        };
        Some(format!("{origin}: {}", as_properties(&self.preparation().ok()?)))
    }
}

/// Asks the models behind `pad` what they want. Until `tensor` is agreed on, they know only what
/// their files state.
pub fn consult_models(settings: &Watched<Settings>, pad: &gst::Pad, tensor: Option<Tensor>) {
    let requests = Request::ask_downstream(pad, tensor);
    settings.set_nested(|settings| settings.requests = Some(requests));
    if let Some(((element, description), _)) =
        pad.parent_element().zip(settings.snapshot().description()).zip(tensor)
    {
        log!(info, &element, "Preparing pictures for {description}");
        element.notify("active-preset");
    }
}

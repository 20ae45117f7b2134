//! The choice of provider, and what is said of a fall-back.

use cudavision_core::ops::PlanError;
use cudavision_core::ops::infer::Provider;

use crate::error::Error;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, glib::Enum)]
#[enum_type(name = "GstCudaVisionProvider")]
pub enum ProviderChoice {
    #[default]
    #[enum_value(
        name = "The first of the others that works, with a warning if not the first",
        nick = "auto"
    )]
    Auto,
    #[enum_value(name = "TensorRT, or fail", nick = "tensorrt")]
    TensorRt,
    #[enum_value(name = "CUDA and cuDNN, or fail", nick = "cuda")]
    Cuda,
    #[enum_value(name = "The CPU", nick = "cpu")]
    Cpu,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, glib::Enum)]
#[enum_type(name = "GstCudaVisionActiveProvider")]
pub enum ActiveProvider {
    #[default]
    #[enum_value(name = "Not chosen yet", nick = "none")]
    None,
    #[enum_value(name = "TensorRT", nick = "tensorrt")]
    TensorRt,
    #[enum_value(name = "CUDA and cuDNN", nick = "cuda")]
    Cuda,
    #[enum_value(name = "The CPU", nick = "cpu")]
    Cpu,
}

/// Best first, each with its name.
const PROVIDERS: [(Provider, ActiveProvider, &str); 3] = [
    (Provider::TensorRt, ActiveProvider::TensorRt, "tensorrt"),
    (Provider::Cuda, ActiveProvider::Cuda, "cuda"),
    (Provider::Cpu, ActiveProvider::Cpu, "cpu"),
];

impl ActiveProvider {
    pub fn name(self) -> &'static str {
        PROVIDERS.iter().find(|it| it.1 == self).map_or("none", |it| it.2)
    }
}

impl ProviderChoice {
    /// What `build` makes with the best provider that it can, and the warning if there was a better.
    pub fn first_that_works<T>(
        self,
        has_gpu: bool,
        build: impl Fn(Provider) -> Result<T, Error>,
    ) -> Result<(T, ActiveProvider, Option<String>), Error> {
        let candidates = match (self, has_gpu) {
            (Self::Cpu, _) | (Self::Auto, false) => &PROVIDERS[2..],
            (Self::Auto, true) => &PROVIDERS[..],
            (Self::TensorRt, true) => &PROVIDERS[..1],
            (Self::Cuda, true) => &PROVIDERS[1..2],
            (_, false) => {
                let text =
                    "provider=tensorrt and provider=cuda need a GPU, but the backend is the CPU";
                return Err(PlanError(text.into()).into());
            }
        };
        let mut failures = Vec::new();
        for &(provider, active, name) in candidates {
            match build(provider) {
                Ok(built) => {
                    let complaint = failures.pop().map(|failure| {
                        format!("Running the model with provider={name}; set that to silence this. {failure}")
                    });
                    return Ok((built, active, complaint));
                }
                Err(Error::Inference(reason)) if provider != Provider::Cpu => {
                    failures.push(format!("provider={name} failed: {reason}"))
                }
                Err(error) => return Err(error),
            }
        }
        Err(Error::Inference(failures.concat()))
    }
}

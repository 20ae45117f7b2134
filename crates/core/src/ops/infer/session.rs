//! Makes ONNX Runtime's session for a model, with a provider's options.
#![allow(unsafe_code, reason = "hands ONNX Runtime our stream")]

use std::path::Path;

use ort::ep;
use ort::session::Session;

use super::Model;
use super::cache::EngineCache;
use crate::gpu::Queue;
use crate::image::{ElementType, Tensor};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provider {
    TensorRt,
    Cuda,
    Cpu,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, glib::Enum)]
#[enum_type(name = "GstCudaVisionPrecision")]
pub enum Precision {
    #[default]
    #[enum_value(name = "That of the model's input", nick = "auto")]
    Auto,
    #[enum_value(name = "32-bit floats", nick = "fp32")]
    Single,
    #[enum_value(name = "Half floats, in the layers where they are faster", nick = "fp16")]
    Half,
}

/// Options of the CUDA provider that make some models faster, and others slower.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Variant {
    /// Convolutions keep their channels last, which tensor cores prefer.
    pub nhwc: bool,
    pub fused_bias: bool,
}

impl Variant {
    pub const PLAIN: Self = Self { nhwc: false, fused_bias: false };
    pub(super) const OTHERS: [Self; 2] =
        [Self { nhwc: true, fused_bias: true }, Self { nhwc: true, fused_bias: false }];
}

/// The GPU and stream that a GPU provider runs on.
pub struct Place<'a> {
    /// A stream of the GPU's primary context, which is the only context that ONNX Runtime can use.
    pub queue: &'a Queue<'a>,
    pub ordinal: u32,
    pub variant: Variant,
    pub tensorrt: TensorRtOptions<'a>,
}

#[derive(Clone, Copy)]
pub struct TensorRtOptions<'a> {
    pub cache: &'a Path,
    pub precision: Precision,
    /// Called with a message before each step that can take long.
    pub report: &'a dyn Fn(&str),
}

/// Builds a session and returns what `start` makes of it. TensorRT's engines are cached only if
/// `start` succeeds, since some are not built until the first run.
///
/// # Safety
/// The place's stream outlives the session.
pub unsafe fn build<T>(
    model: &Model,
    tensor: Tensor,
    provider: Provider,
    place: Option<&Place>,
    start: impl Fn(Session) -> ort::Result<T>,
) -> ort::Result<T> {
    let (input, environment) = (tensor.as_array(), &model.runtime.environment);
    let build_with = |tensorrt: Option<ep::TensorRT>| {
        // Threads that spin would take the decoders' cores.
        let mut builder = Session::builder(environment)?.with_intra_op_spinning(false)?;
        // With fixed dimensions, shape arithmetic is constant-folded and TensorRT needs no profile.
        for (symbol, &side) in model.symbols.iter().zip(&input.sides) {
            if !symbol.is_empty() {
                builder = builder.with_dimension_override(symbol, side as i64)?;
            }
        }
        if let Some(place) = place {
            // One thread is enough, since the host only queues work.
            builder = builder.with_intra_threads(1)?;
            // Each provider runs the nodes that those before it cannot.
            tensorrt.map(|it| it.build().register(&mut builder)).transpose()?;
            // SAFETY: as the caller promises.
            let mut cuda = unsafe {
                ep::CUDA::default().with_compute_stream(place.queue.stream().raw().cast())
            };
            // Older versions of ONNX Runtime refuse these options, even when they are off.
            if place.variant.nhwc {
                cuda = cuda.with_prefer_nhwc(true);
            }
            if place.variant.fused_bias {
                cuda = cuda.with_fuse_conv_bias(true);
            }
            cuda.with_device_id(place.ordinal as i32).build().register(&mut builder)?;
        }
        start(builder.commit_from_file(&model.path)?)
    };
    place.inspect(|_| model.runtime.open_nvidia_libraries());
    let Some(place) = place.filter(|_| provider == Provider::TensorRt) else {
        return build_with(None);
    };

    let TensorRtOptions { cache: root, precision, report } = place.tensorrt;
    let is_half = match precision {
        Precision::Auto => model.element == ElementType::Float16,
        given => given == Precision::Half,
    };
    // SAFETY: as the caller promises.
    let tensorrt =
        unsafe { ep::TensorRT::default().with_compute_stream(place.queue.stream().raw().cast()) };
    let tensorrt = tensorrt.with_device_id(place.ordinal as i32).with_fp16(is_half);
    // Check that TensorRT loads before creating a cache folder for it.
    tensorrt.clone().build().register(&mut Session::builder(environment)?)?;

    let unusable =
        |error| ort::Error::new(format!("engine-cache {root:?} cannot be used: {error}"));
    let variant = format!("{input} {is_half} {} {}", place.ordinal, ort::info());
    let waits =
        || report("Waiting for another pipeline, which is building the same TensorRT engine");
    let mut cache = EngineCache::open(root, &model.path, &variant, waits).map_err(unusable)?;
    let tensorrt = tensorrt.with_engine_cache(true).with_engine_cache_path(cache.folder.display());
    if cache.is_filled {
        // Loading fails if another version of TensorRT made the engines, and then they are rebuilt.
        if let Ok(built) = build_with(Some(tensorrt.clone())) {
            return Ok(built);
        }
        cache.empty().map_err(unusable)?;
    }
    report(&format!("Building a TensorRT engine, which can take minutes. It is kept in {root:?}"));
    let built = build_with(Some(tensorrt))?;
    cache.seal().map_err(unusable)?;
    Ok(built)
}

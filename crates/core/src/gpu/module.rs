//! The embedded PTX. Each kernel becomes a module of its own on first use, once for each context,
//! since the driver compiles all of a module, and a file holds seconds' worth of variants.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use cust::module::Module;
use cust::sys::CUfunction;
use parking_lot::Mutex;

use super::{Context, Queue, Result, dependent};

/// One file of `cuda/`, as `build.rs` compiled it.
pub struct Ptx {
    sm_61: &'static str,
    sm_80: &'static str,
}

macro_rules! embed {
    ($name:literal) => {
        Ptx {
            sm_61: include_str!(concat!(env!("OUT_DIR"), "/", $name, ".sm_61.ptx")),
            sm_80: include_str!(concat!(env!("OUT_DIR"), "/", $name, ".sm_80.ptx")),
        }
    };
}

impl Ptx {
    pub const BLOBS: Self = embed!("blobs");
    pub const FUSE_BANDS: Self = embed!("fuse_bands");
    pub const FUSE_MOMENTS: Self = embed!("fuse_moments");
    pub const FUSE_PIXELS: Self = embed!("fuse_pixels");
    pub const FUSE_SHARPEN: Self = embed!("fuse_sharpen");
    pub const FUSE_WAVELET: Self = embed!("fuse_wavelet");
    pub const GATE: Self = embed!("gate");
    pub const MOTION: Self = embed!("motion");
    pub const EQUALIZE: Self = embed!("equalize");
    pub const GAUSSIAN: Self = embed!("gaussian");
    pub const BILATERAL: Self = embed!("bilateral");
    pub const BOXES: Self = embed!("boxes");
    pub const BOXES_SELECT: Self = embed!("boxes_select");
    pub const BOXES_TURNED: Self = embed!("boxes_turned");
    pub const DEINTERLACE: Self = embed!("deinterlace");
    pub const ORIENT: Self = embed!("orient");
    pub const OVERLAY: Self = embed!("overlay");
    pub const RGB2YUV: Self = embed!("rgb2yuv");
    pub const YUV2RGB_420: Self = embed!("yuv2rgb_420");
    pub const YUV2RGB_422: Self = embed!("yuv2rgb_422");
    pub const YUV2RGB_DEEP: Self = embed!("yuv2rgb_deep");
    pub const YUV2RGB_LINEAR: Self = embed!("yuv2rgb_linear");
    pub const YUV2RGB_RGB: Self = embed!("yuv2rgb_rgb");
    pub const LETTERBOX_LINEAR: Self = embed!("letterbox_linear");
    pub const LETTERBOX_FILTER: Self = embed!("letterbox_filter");
    pub const LETTERBOX_TURNED: Self = embed!("letterbox_turned");
    pub const MASKS: Self = embed!("masks");
    pub const REDACT: Self = embed!("redact");
    pub const MORPH_ADAPTIVE: Self = embed!("morph_adaptive");
    pub const MORPH_BITS: Self = embed!("morph_bits");
    pub const MORPH_LUMA: Self = embed!("morph_luma");
    pub const MORPH_OTSU: Self = embed!("morph_otsu");
    pub const MORPH_SWEEPS: Self = embed!("morph_sweeps");
    pub const MORPH_TAPS: Self = embed!("morph_taps");
    pub const MORPH_RECT: Self = embed!("morph_rect");
    pub const MORPH_STAIRS: Self = embed!("morph_stairs");

    fn kernel(&self, name: &str, compute_major: i32) -> String {
        match compute_major {
            ..8 => only_kernel(self.sm_61, name),
            8..dependent::LEAST_COMPUTE_MAJOR => only_kernel(self.sm_80, name),
            _ => dependent::adapt(&only_kernel(self.sm_80, name)),
        }
    }
}

/// The header of `ptx` and one of its kernels. `build.rs` checks that each stands alone.
fn only_kernel(ptx: &str, name: &str) -> String {
    const ENTRY: &str = ".visible .entry ";
    let mut parts = ptx.split(ENTRY);
    let header = parts.next().unwrap_or_default();
    let kernel =
        parts.find(|part| part.strip_prefix(name).is_some_and(|rest| rest.starts_with('(')));
    [header, ENTRY, kernel.expect("the file has that kernel")].concat()
}

fn argument_bytes(kernel: &str) -> Option<usize> {
    kernel.split_once("_param_0[")?.1.split_once(']')?.0.parse().ok()
}

/// By the name of their kernel, which no two files share, with the size of its argument.
#[derive(Default)]
pub(super) struct Modules(Mutex<HashMap<String, (Module, usize)>>);

impl Modules {
    pub(super) fn unload(&self) {
        self.0.lock().clear();
    }
}

#[derive(Clone)]
pub struct Kernel {
    handle: usize,
    pub(super) argument_bytes: usize,
    /// Keeps the module loaded.
    _context: Arc<Context>,
}

impl Kernel {
    pub fn load(queue: &Queue<'_>, ptx: &Ptx, name: &str) -> Result<Self> {
        let context = queue.context();
        let mut modules = context.modules.0.lock();
        let &mut (ref module, argument_bytes) = match modules.entry(name.into()) {
            Entry::Occupied(loaded) => loaded.into_mut(),
            Entry::Vacant(slot) => {
                let text = ptx.kernel(name, context.code_major);
                let bytes = argument_bytes(&text).expect("a kernel takes one struct");
                slot.insert((Module::from_ptx(text, &[])?, bytes))
            }
        };
        let handle = module.get_function(name)?.to_raw() as usize;
        Ok(Self { handle, argument_bytes, _context: context.clone() })
    }

    pub(super) fn handle(&self) -> CUfunction {
        self.handle as CUfunction
    }
}

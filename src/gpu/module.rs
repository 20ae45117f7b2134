//! The embedded PTX. A module is compiled by the driver on first use, once for each context.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use cust::module::Module;
use cust::sys::CUfunction;
use parking_lot::Mutex;

use super::{Context, Queue, Result};

/// One file of `cuda/`, as `build.rs` compiled it.
pub struct Ptx {
    name: &'static str,
    sm_61: &'static str,
    sm_80: &'static str,
}

macro_rules! embed {
    ($name:literal) => {
        Ptx {
            name: $name,
            sm_61: include_str!(concat!(env!("OUT_DIR"), "/", $name, ".sm_61.ptx")),
            sm_80: include_str!(concat!(env!("OUT_DIR"), "/", $name, ".sm_80.ptx")),
        }
    };
}

impl Ptx {
    pub const YUV2RGB_420: Self = embed!("yuv2rgb_420");
    pub const YUV2RGB_422: Self = embed!("yuv2rgb_422");
    pub const YUV2RGB_DEEP: Self = embed!("yuv2rgb_deep");
    pub const YUV2RGB_RGB: Self = embed!("yuv2rgb_rgb");
    pub const LETTERBOX_LINEAR: Self = embed!("letterbox_linear");
    pub const LETTERBOX_FILTER: Self = embed!("letterbox_filter");
    pub const MORPH_ADAPTIVE: Self = embed!("morph_adaptive");
    pub const MORPH_BITS: Self = embed!("morph_bits");
    pub const MORPH_OTSU: Self = embed!("morph_otsu");
    pub const MORPH_SWEEPS: Self = embed!("morph_sweeps");
    pub const MORPH_TAPS: Self = embed!("morph_taps");
    /// For pixels of one to four bytes.
    pub const MORPH_RECT: [Self; 4] = [
        embed!("morph_rect_1"),
        embed!("morph_rect_2"),
        embed!("morph_rect_3"),
        embed!("morph_rect_4"),
    ];
    pub const MORPH_STAIRS: [Self; 4] = [
        embed!("morph_stairs_1"),
        embed!("morph_stairs_2"),
        embed!("morph_stairs_3"),
        embed!("morph_stairs_4"),
    ];

    fn text_for(&self, context: &Context) -> &'static str {
        // The variable lets a new card test the code that old ones run.
        let forced_old = std::env::var_os("CUDAVISION_PTX").is_some_and(|target| target == "sm_61");
        if context.compute_major < 8 || forced_old { self.sm_61 } else { self.sm_80 }
    }
}

#[derive(Default)]
pub(super) struct Modules(Mutex<HashMap<&'static str, Module>>);

impl Modules {
    pub(super) fn unload(&self) {
        self.0.lock().clear();
    }
}

#[derive(Clone)]
pub struct Kernel {
    handle: usize,
    /// Keeps the module loaded.
    _context: Arc<Context>,
}

impl Kernel {
    pub fn load(queue: &Queue<'_>, ptx: &Ptx, name: &str) -> Result<Self> {
        let context = queue.context();
        let mut modules = context.modules.0.lock();
        let module = match modules.entry(ptx.name) {
            Entry::Occupied(loaded) => loaded.into_mut(),
            Entry::Vacant(slot) => slot.insert(Module::from_ptx(ptx.text_for(context), &[])?),
        };
        let handle = module.get_function(name)?.to_raw() as usize;
        Ok(Self { handle, _context: context.clone() })
    }

    pub(super) fn handle(&self) -> CUfunction {
        self.handle as CUfunction
    }
}

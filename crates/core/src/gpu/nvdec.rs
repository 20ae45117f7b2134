//! Opens a session of the GPU's video decoder, only to see whether one is left, or to keep it free.
#![allow(unsafe_code, reason = "calls a C library")]

use std::ffi::{c_int, c_uint, c_ulong};
use std::sync::{Arc, LazyLock};

use libloading::Library;

use super::Context;
use super::context::InContext;

const OUT_OF_MEMORY: c_uint = 2;
const H264: c_int = 4;
const CHROMA_420: c_int = 1;

/// `CUVIDDECODECREATEINFO`. Zero is the default of all the fields that have no name here.
#[repr(C)]
#[derive(Default)]
struct CreateInfo {
    size: [c_ulong; 2],
    decode_surfaces: c_ulong,
    codec: c_int,
    chroma_format: c_int,
    before_target: [c_ulong; 8],
    target_size: [c_ulong; 2],
    output_surfaces: c_ulong,
    after_target: [c_ulong; 7],
}

struct Functions {
    create: unsafe extern "C" fn(*mut usize, *mut CreateInfo) -> c_uint,
    destroy: unsafe extern "C" fn(usize) -> c_uint,
    _library: Library,
}

// SAFETY: the library's initialisers are sound, those are its functions' types, and it stays open.
static NVCUVID: LazyLock<Option<Functions>> = LazyLock::new(|| unsafe {
    let library = Library::new("libnvcuvid.so.1").ok()?;
    let create = *library.get("cuvidCreateDecoder").ok()?;
    Some(Functions {
        create,
        destroy: *library.get("cuvidDestroyDecoder").ok()?,
        _library: library,
    })
});

struct RawSession(usize, &'static Functions);

impl Drop for RawSession {
    fn drop(&mut self) {
        // SAFETY: the decoder is ours.
        unsafe { (self.1.destroy)(self.0) };
    }
}

pub struct DecoderSession(#[allow(dead_code, reason = "it is only kept")] InContext<RawSession>);

#[derive(Debug, PartialEq, Eq)]
pub enum NoSession {
    /// The driver calls this "out of memory", however much is free.
    Exhausted,
    Unknown,
}

impl DecoderSession {
    pub fn open(context: &Arc<Context>) -> Result<Self, NoSession> {
        let (functions, _current) =
            NVCUVID.as_ref().zip(context.enter().ok()).ok_or(NoSession::Unknown)?;
        let mut info = CreateInfo {
            size: [128; 2],
            decode_surfaces: 1,
            codec: H264,
            chroma_format: CHROMA_420,
            target_size: [128; 2],
            output_surfaces: 1,
            ..CreateInfo::default()
        };
        let mut decoder = 0;
        // SAFETY: the context is current, and the struct has the header's layout.
        match unsafe { (functions.create)(&mut decoder, &mut info) } {
            0 => Ok(Self(InContext::new(context, RawSession(decoder, functions)))),
            OUT_OF_MEMORY => Err(NoSession::Exhausted),
            _ => Err(NoSession::Unknown),
        }
    }
}

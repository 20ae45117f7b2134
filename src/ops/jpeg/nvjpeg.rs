//! nvJPEG's functions, opened on first use, and its objects.
#![allow(unsafe_code, reason = "calls a C library")]

use std::ffi::{c_int, c_uint};
use std::sync::{Arc, LazyLock};

use libloading::Library;

use crate::gpu::{Context, DevicePlane, Queue, StreamHandle};

pub const BACKEND_DEFAULT: c_int = 0;
pub const BACKEND_HARDWARE: c_int = 3;
/// The planes as they are stored.
pub const OUTPUT_YUV: c_int = 1;

/// One of nvJPEG's opaque pointers.
pub type Raw = usize;

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Image {
    addresses: [u64; 4],
    pitches: [u64; 4],
}

impl Image {
    pub fn of(planes: &[DevicePlane]) -> Self {
        let mut image = Self::default();
        for (index, plane) in planes.iter().enumerate() {
            (image.addresses[index], image.pitches[index]) = (plane.address(), plane.pitch());
        }
        image
    }
}

/// The oldest is CUDA 11's. The toolkit's installer leaves its folder unknown to the loader.
fn open() -> Result<Library, String> {
    let names = ["", "/usr/local/cuda/lib64/"]
        .into_iter()
        .flat_map(|folder| [13, 12, 11].map(|version| format!("{folder}libnvjpeg.so.{version}")));
    // SAFETY: its initialisers are sound to run on any thread.
    let library = names.filter_map(|name| unsafe { Library::new(name) }.ok()).next();
    library.ok_or_else(|| "libnvjpeg.so.11 to .13, of the CUDA toolkit, is not installed".into())
}

static LIBRARY: LazyLock<Result<Library, String>> = LazyLock::new(open);

macro_rules! functions {
    ($(fn $name:ident = $symbol:ident($($argument:ident: $type:ty),*);)*) => {$(
        /// # Safety
        /// As nvJPEG's documentation asks, with the context of its objects current.
        pub unsafe fn $name($($argument: $type),*) -> Result<(), String> {
            type Function = unsafe extern "C" fn($($type),*) -> c_int;
            static FUNCTION: LazyLock<Result<Function, String>> = LazyLock::new(|| {
                // SAFETY: that is its type, and the library is never closed.
                let symbol = unsafe { LIBRARY.as_ref()?.get::<Function>(stringify!($symbol)) };
                symbol.map(|it| *it).map_err(|_| format!("nvJPEG lacks {}", stringify!($symbol)))
            });
            // SAFETY: as the caller promises.
            match unsafe { FUNCTION.as_ref()?($($argument),*) } {
                0 => Ok(()),
                status => Err(format!("{} gave status {status}", stringify!($symbol))),
            }
        }
    )*};
}

functions! {
    fn create = nvjpegCreateEx(backend: c_int, on_device: Raw, pinned: Raw, flags: c_uint, made: &mut Raw);
    fn destroy = nvjpegDestroy(handle: Raw);
    fn count_engines = nvjpegGetHardwareDecoderInfo(handle: Raw, engines: &mut c_uint, cores_each: &mut c_uint);
    fn create_state = nvjpegJpegStateCreate(handle: Raw, made: &mut Raw);
    fn destroy_state = nvjpegJpegStateDestroy(state: Raw);
    fn create_header = nvjpegJpegStreamCreate(handle: Raw, made: &mut Raw);
    fn destroy_header = nvjpegJpegStreamDestroy(header: Raw);
    fn parse_header = nvjpegJpegStreamParseHeader(handle: Raw, bytes: *const u8, length: usize, header: Raw);
    fn plane_size = nvjpegJpegStreamGetComponentDimensions(header: Raw, plane: c_uint, width: &mut c_uint, height: &mut c_uint);
    fn ask_hardware = nvjpegDecodeBatchedSupported(handle: Raw, header: Raw, objection: &mut c_int);
    fn decode = nvjpegDecode(handle: Raw, state: Raw, bytes: *const u8, length: usize, output: c_int, target: &mut Image, stream: Raw);
    fn begin_batch = nvjpegDecodeBatchedInitialize(handle: Raw, state: Raw, count: c_int, threads: c_int, output: c_int);
    fn decode_batch = nvjpegDecodeBatched(handle: Raw, state: Raw, bytes: *const *const u8, lengths: *const usize, targets: *mut Image, stream: Raw);
}

type Destroy = unsafe fn(Raw) -> Result<(), String>;

/// It is destroyed with its context current.
pub struct Object {
    pub raw: Raw,
    destroy: Destroy,
    context: Arc<Context>,
}

impl Object {
    /// # Safety
    /// `destroy` suits what `create` makes, and the value is dropped before its handle.
    pub unsafe fn new(
        queue: &Queue<'_>,
        create: impl FnOnce(&mut Raw) -> Result<(), String>,
        destroy: Destroy,
    ) -> Result<Self, String> {
        let mut raw = 0;
        create(&mut raw)?;
        Ok(Self { raw, destroy, context: queue.context().clone() })
    }

    /// # Safety
    /// The value is dropped before `handle`.
    pub unsafe fn state(queue: &Queue<'_>, handle: &Self) -> Result<Self, String> {
        // SAFETY: the functions belong together.
        unsafe { Self::new(queue, |made| create_state(handle.raw, made), destroy_state) }
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        let _current = Queue::enter(&self.context, StreamHandle::DEFAULT);
        // SAFETY: as promised to `new`.
        let _ = unsafe { (self.destroy)(self.raw) };
    }
}

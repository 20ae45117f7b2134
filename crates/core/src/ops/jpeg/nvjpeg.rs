//! nvJPEG's functions, opened on first use, and its objects.
#![allow(unsafe_code, reason = "calls a C library")]

use std::ffi::{c_int, c_uint};
use std::mem::ManuallyDrop;
use std::sync::Arc;

use libloading::Library;
use parking_lot::{Mutex, RwLock};

use crate::gpu::{Context, DevicePlane, Queue, StreamHandle};

pub const BACKEND_DEFAULT: c_int = 0;
pub const BACKEND_HARDWARE: c_int = 3;
/// Outputs the planes as they are stored, with no colour conversion.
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

/// The entry points of the library version that the functions below call.
static VERSION: RwLock<Option<Version>> = RwLock::new(None);

/// Runs `begin`, which creates the first objects, with each installed version, newest first, until
/// it succeeds: a library may be too new for the driver or the card. That version is then used for
/// good.
pub fn start<T>(begin: impl Fn() -> Result<T, String>) -> Result<T, String> {
    static IS_CHOSEN: Mutex<bool> = Mutex::new(false);
    let mut is_chosen = IS_CHOSEN.lock();
    if *is_chosen {
        return begin();
    }
    // The toolkit's installer does not add its folder to the loader's path.
    let names = ["", "/usr/local/cuda/lib64/"]
        .into_iter()
        .flat_map(|folder| [13, 12, 11].map(|version| format!("{folder}libnvjpeg.so.{version}")));
    let mut failures = Vec::new();
    for name in names {
        // SAFETY: the library's initialisers are sound to run on any thread.
        let Ok(library) = (unsafe { Library::new(&name) }) else { continue };
        // The library registers exit handlers, so it must never be closed.
        *VERSION.write() = Some(Version::of(&ManuallyDrop::new(library)));
        match begin() {
            Ok(begun) => {
                *is_chosen = true;
                return Ok(begun);
            }
            Err(reason) => failures.push(format!("{name}: {reason}")),
        }
    }
    if failures.is_empty() {
        return Err("libnvjpeg.so.11 to .13, of the CUDA toolkit, is not installed".into());
    }
    Err(failures.join("; "))
}

macro_rules! functions {
    ($(fn $name:ident = $symbol:ident($($argument:ident: $type:ty),*);)*) => {
        struct Version {
            $($name: Option<unsafe extern "C" fn($($type),*) -> c_int>,)*
        }

        impl Version {
            fn of(library: &Library) -> Self {
                // SAFETY: the signatures are nvJPEG's, and the library is never closed.
                Self { $($name: unsafe { library.get(stringify!($symbol)) }.ok().map(|it| *it),)* }
            }
        }
    $(
        /// # Safety
        /// As nvJPEG's documentation asks, with the context of its objects current.
        pub unsafe fn $name($($argument: $type),*) -> Result<(), String> {
            let function = VERSION.read().as_ref().and_then(|version| version.$name);
            let function = function.ok_or(concat!("nvJPEG lacks ", stringify!($symbol)))?;
            // SAFETY: as the caller promises.
            match unsafe { function($($argument),*) } {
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

/// An nvJPEG object, which is destroyed with its context current.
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
        // SAFETY: `destroy_state` matches `create_state`, and the caller orders the drops.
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

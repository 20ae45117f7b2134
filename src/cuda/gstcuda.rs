//! GStreamer's CUDA library, opened at run time: it has no Rust binding, its streams exist only
//! from 1.24 on, and the plugin must load without it.
#![allow(unsafe_code, reason = "binds a C library")]

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr::NonNull;
use std::sync::LazyLock;

use cudavision_core::gpu::{self, DeviceSpan, PrimaryContext, StreamHandle};
use glib::ffi::{GType, gboolean};
use glib::translate::{from_glib, from_glib_full, from_glib_none};
use gst::ffi::{GstBufferPool, GstContext, GstMemory, GstMiniObject, GstObject, GstStructure};
use gst::prelude::*;
use libloading::Library;

use super::slices;
use crate::error::{Error, unmappable};

/// The name of upstream's allocator, and the type of its memory.
pub const MEMORY_TYPE: &str = "gst.cuda.memory";
pub const CONTEXT_TYPE: &str = "gst.cuda.context";
const MAP_CUDA: gst::ffi::GstMapFlags = gst::ffi::GST_MAP_FLAG_LAST << 1;

// The public fields that the library's structs start with. They have no getters.

#[repr(C)]
struct RawMemory {
    parent: GstMemory,
    context: *mut GstObject,
    info: gst_video::ffi::GstVideoInfo,
}

#[repr(C)]
struct RawPool {
    parent: GstBufferPool,
    context: *mut GstObject,
}

#[repr(C)]
struct RawStream {
    parent: GstMiniObject,
    context: *mut GstObject,
}

macro_rules! functions {
    ($table:ident { $($name:ident($($argument:ty),*) $(-> $result:ty)?;)* }) => {
        struct $table {
            $($name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
        }

        impl $table {
            fn find(library: &'static Library) -> Result<Self, libloading::Error> {
                // SAFETY: these are the functions' types in every version that has them.
                unsafe { Ok(Self { $($name: *library.get(stringify!($name))?,)* }) }
            }
        }
    };
}

functions!(Core {
    gst_cuda_load_library() -> gboolean;
    gst_cuda_memory_init_once();
    gst_cuda_context_get_type() -> GType;
    gst_cuda_context_new_wrapped(*mut c_void, c_int) -> *mut GstObject;
    gst_cuda_context_get_handle(*mut GstObject) -> *mut c_void;
    gst_context_new_cuda_context(*mut GstObject) -> *mut GstContext;
    gst_is_cuda_memory(*const GstMemory) -> gboolean;
    gst_cuda_buffer_pool_new(*mut GstObject) -> *mut GstBufferPool;
    gst_cuda_buffer_pool_get_type() -> GType;
});

functions!(Streams {
    gst_cuda_stream_new(*mut GstObject) -> *mut RawStream;
    gst_cuda_stream_get_handle(*mut RawStream) -> *mut c_void;
    gst_cuda_memory_get_stream(*const GstMemory) -> *mut RawStream;
    gst_buffer_pool_config_get_cuda_stream(*const GstStructure) -> *mut RawStream;
    gst_buffer_pool_config_set_cuda_stream(*mut GstStructure, *mut RawStream);
});

/// Beside the running GStreamer if it is there: the search path may lead to another version.
fn library_path() -> PathBuf {
    const NAME: &str = "libgstcuda-1.0.so.0";
    let mut info = std::mem::MaybeUninit::uninit();
    // SAFETY: on success `info` is filled, and names a library that stays loaded.
    let gstreamer = unsafe {
        let found = libc::dladdr(gst::ffi::gst_init as *const c_void, info.as_mut_ptr()) != 0;
        found.then(|| CStr::from_ptr(info.assume_init().dli_fname).to_bytes())
    };
    let beside = gstreamer.map(|path| Path::new(OsStr::from_bytes(path)).with_file_name(NAME));
    beside.filter(|path| path.exists()).unwrap_or_else(|| NAME.into())
}

pub struct GstCuda {
    core: Core,
    streams: Option<Streams>,
}

impl GstCuda {
    pub fn get() -> Result<&'static Self, &'static str> {
        static LOADED: LazyLock<Result<GstCuda, String>> = LazyLock::new(GstCuda::load);
        LOADED.as_ref().map_err(String::as_str)
    }

    fn load() -> Result<Self, String> {
        let missing =
            |error| format!("libgstcuda, part of gst-plugins-bad, did not load ({error})");
        // SAFETY: its initialisers are sound. It registers types, so it is never closed.
        let library = unsafe { Library::new(library_path()) }.map_err(missing)?;
        let library = Box::leak(Box::new(library));
        let core = Core::find(library).map_err(missing)?;
        // SAFETY: neither takes an argument, and both may be called repeatedly.
        unsafe {
            if (core.gst_cuda_load_library)() == 0 {
                return Err("libgstcuda could not load the NVIDIA driver".into());
            }
            (core.gst_cuda_memory_init_once)();
        }
        gst::Allocator::find(Some(MEMORY_TYPE)).iter().for_each(slices::install);
        Ok(Self { core, streams: Streams::find(library).ok() })
    }

    /// A context object that holds on to `owner` for as long as it lives.
    ///
    /// # Safety
    /// `handle` is a context on that GPU, and stays valid while `owner` lives.
    pub unsafe fn wrap(
        &'static self,
        handle: *mut c_void,
        ordinal: u32,
        owner: impl Send + 'static,
    ) -> Option<CudaContext> {
        // SAFETY: as the caller promises; `owner` is dropped in the object's finalisation.
        unsafe {
            let raw = (self.core.gst_cuda_context_new_wrapped)(handle, ordinal as c_int);
            let object = from_glib_full::<_, Option<gst::Object>>(raw)?;
            object.set_data("cudavision-context-owner", owner);
            Some(CudaContext { library: self, object })
        }
    }

    pub fn wrap_primary(
        &'static self,
        primary: PrimaryContext,
        ordinal: u32,
    ) -> Option<CudaContext> {
        // SAFETY: the hold keeps the handle valid.
        unsafe { self.wrap(primary.handle().cast(), ordinal, primary) }
    }

    pub fn as_context(&'static self, object: gst::Object) -> Option<CudaContext> {
        // SAFETY: takes no argument.
        let context_type = unsafe { from_glib((self.core.gst_cuda_context_get_type)()) };
        object.type_().is_a(context_type).then_some(CudaContext { library: self, object })
    }

    /// The buffer's memory, if it is one block of CUDA memory.
    pub fn memory_of<'a>(&'static self, buffer: &'a gst::BufferRef) -> Option<CudaMemory<'a>> {
        self.as_cuda((buffer.n_memory() == 1).then(|| buffer.peek_memory(0))?)
    }

    pub fn as_cuda<'a>(&'static self, memory: &'a gst::MemoryRef) -> Option<CudaMemory<'a>> {
        // SAFETY: any memory may be asked.
        let is_cuda = unsafe { (self.core.gst_is_cuda_memory)(memory.as_ptr()) } != 0;
        is_cuda.then_some(CudaMemory { library: self, memory })
    }
}

/// A `GstCudaContext`.
#[derive(Clone)]
pub struct CudaContext {
    pub library: &'static GstCuda,
    pub object: gst::Object,
}

impl CudaContext {
    fn raw(&self) -> *mut GstObject {
        self.object.as_ptr()
    }

    pub fn ordinal(&self) -> u32 {
        self.object.property("cuda-device-id")
    }

    /// The buffer's memory, if it is one block of this context's.
    pub fn own_memory_of<'a>(&self, buffer: &'a gst::BufferRef) -> Option<CudaMemory<'a>> {
        self.library.memory_of(buffer).filter(|memory| memory.is_in(self))
    }

    pub fn to_gpu_context(&self) -> gpu::Result<std::sync::Arc<gpu::Context>> {
        // SAFETY: the object keeps its handle valid.
        unsafe {
            let handle = (self.library.core.gst_cuda_context_get_handle)(self.raw());
            gpu::Context::shared(handle.cast(), self.ordinal(), self.object.clone())
        }
    }

    /// The form in which elements pass a context to one another.
    pub fn to_gst_context(&self) -> gst::Context {
        // SAFETY: takes a live context, and gives a full reference.
        unsafe { from_glib_full((self.library.core.gst_context_new_cuda_context)(self.raw())) }
    }

    pub fn new_pool(&self) -> gst::BufferPool {
        // SAFETY: takes a live context, and gives a full reference.
        unsafe { from_glib_full((self.library.core.gst_cuda_buffer_pool_new)(self.raw())) }
    }

    /// Whether `pool` is a `GstCudaBufferPool` of this context.
    pub fn owns_pool(&self, pool: &gst::BufferPool) -> bool {
        // SAFETY: the field is read only after the type was checked.
        unsafe {
            pool.type_().is_a(from_glib((self.library.core.gst_cuda_buffer_pool_get_type)()))
                && (*pool.as_ptr().cast::<RawPool>()).context == self.raw()
        }
    }

    /// `None` before GStreamer 1.24, or if the driver fails.
    pub fn new_stream(&self) -> Option<CudaStream> {
        let streams = self.library.streams.as_ref()?;
        // SAFETY: takes a live context, and gives a full reference or null.
        let raw = NonNull::new(unsafe { (streams.gst_cuda_stream_new)(self.raw()) })?;
        Some(CudaStream { streams, raw })
    }

    /// The stream that `pool` is configured with, if it is one of this context.
    pub fn stream_of_pool(&self, pool: &gst::BufferPool) -> Option<CudaStream> {
        let (streams, config) = (self.library.streams.as_ref()?, pool.config());
        // SAFETY: takes any config, and gives a full reference or null.
        let raw = unsafe {
            (streams.gst_buffer_pool_config_get_cuda_stream)(
                AsRef::<gst::StructureRef>::as_ref(&*config).as_ptr(),
            )
        };
        Some(CudaStream { streams, raw: NonNull::new(raw)? }).filter(|stream| stream.is_in(self))
    }
}

/// A `GstCudaStream`.
pub struct CudaStream {
    streams: &'static Streams,
    raw: NonNull<RawStream>,
}

// SAFETY: a stream is immutable and counts its references atomically.
unsafe impl Send for CudaStream {}
// SAFETY: as above.
unsafe impl Sync for CudaStream {}

impl CudaStream {
    pub fn handle(&self) -> StreamHandle {
        // SAFETY: the stream is live, and users of a handle keep its `CudaStream`.
        unsafe {
            StreamHandle::new((self.streams.gst_cuda_stream_get_handle)(self.raw.as_ptr()).cast())
        }
    }

    pub fn is_in(&self, context: &CudaContext) -> bool {
        // SAFETY: the stream is live.
        unsafe { self.raw.as_ref().context == context.raw() }
    }

    pub fn set_on(&self, config: &mut gst::BufferPoolConfigRef) {
        let config = AsMut::<gst::StructureRef>::as_mut(config).as_mut_ptr();
        // SAFETY: the config is writable, and takes its own reference.
        unsafe { (self.streams.gst_buffer_pool_config_set_cuda_stream)(config, self.raw.as_ptr()) }
    }

    /// # Safety
    /// `raw` is a live stream.
    unsafe fn share(streams: &'static Streams, raw: NonNull<RawStream>) -> Self {
        // SAFETY: a stream is a mini object.
        unsafe { gst::ffi::gst_mini_object_ref(raw.as_ptr().cast()) };
        Self { streams, raw }
    }
}

impl Clone for CudaStream {
    fn clone(&self) -> Self {
        // SAFETY: we hold a reference.
        unsafe { Self::share(self.streams, self.raw) }
    }
}

impl Drop for CudaStream {
    fn drop(&mut self) {
        // SAFETY: gives up the reference that we hold.
        unsafe { gst::ffi::gst_mini_object_unref(self.raw.as_ptr().cast()) }
    }
}

/// A `GstCudaMemory`.
#[derive(Clone, Copy)]
pub struct CudaMemory<'a> {
    library: &'static GstCuda,
    memory: &'a gst::MemoryRef,
}

impl<'a> CudaMemory<'a> {
    fn fields(self) -> &'a RawMemory {
        // SAFETY: `as_cuda` checked the type.
        unsafe { &*self.memory.as_ptr().cast() }
    }

    pub fn is_in(self, context: &CudaContext) -> bool {
        self.fields().context == context.raw()
    }

    pub fn context(self) -> CudaContext {
        // SAFETY: the memory holds a reference to its context.
        let object = unsafe { from_glib_none(self.fields().context) };
        CudaContext { library: self.library, object }
    }

    /// The layout that the memory was allocated for.
    pub fn video_info(self) -> gst_video::VideoInfo {
        // SAFETY: every CUDA memory has a valid one.
        unsafe { from_glib_none(std::ptr::from_ref(&self.fields().info)) }
    }

    /// The stream on which work on this memory may still be pending.
    pub fn stream(self) -> Option<CudaStream> {
        let streams = self.library.streams.as_ref()?;
        // SAFETY: takes CUDA memory, and gives a borrowed stream or null.
        unsafe {
            let raw = NonNull::new((streams.gst_cuda_memory_get_stream)(self.memory.as_ptr()))?;
            Some(CudaStream::share(streams, raw))
        }
    }

    /// Maps for the GPU, which never waits but may queue an upload on the memory's stream. The
    /// safe map functions would download it instead.
    pub fn map(self, access: gst::ffi::GstMapFlags) -> Result<DeviceMap<'a>, Error> {
        let mut info = std::mem::MaybeUninit::uninit();
        // SAFETY: `info` is filled on success, and the library refuses to map for writing what
        // others share.
        unsafe {
            let mapped = gst::ffi::gst_memory_map(
                self.memory.as_mut_ptr(),
                info.as_mut_ptr(),
                access | MAP_CUDA,
            );
            let map =
                (mapped != 0).then(|| DeviceMap { memory: self.memory, info: info.assume_init() });
            map.ok_or_else(unmappable)
        }
    }
}

pub struct DeviceMap<'a> {
    memory: &'a gst::MemoryRef,
    info: gst::ffi::GstMapInfo,
}

impl DeviceMap<'_> {
    pub fn span(&self) -> DeviceSpan {
        DeviceSpan::new(self.info.data as u64, self.info.size)
    }
}

impl Drop for DeviceMap<'_> {
    fn drop(&mut self) {
        // SAFETY: balances the map that made this value.
        unsafe { gst::ffi::gst_memory_unmap(self.memory.as_mut_ptr(), &mut self.info) }
    }
}

//! The tests' own access to the driver and to libgstcuda, apart from the plugin's.
#![allow(unsafe_code, reason = "calls C libraries")]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::null_mut;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use glib::translate::from_glib_full;
use gst::prelude::*;
use libloading::Library;
use parking_lot::{Condvar, Mutex};

use super::{Backend, CUDA_VIDEO, Frame, convert_sample};

type Handle = *mut c_void;

fn open(name: &str) -> Option<Library> {
    // SAFETY: both libraries' initialisers are sound.
    unsafe { Library::new(name) }.ok()
}

static DRIVER: LazyLock<Option<Library>> = LazyLock::new(|| open("libcuda.so.1"));
static GSTCUDA: LazyLock<Option<Library>> = LazyLock::new(|| open("libgstcuda-1.0.so.0"));

macro_rules! call {
    ($library:ident.$name:ident($($argument:expr => $type:ty),*) -> $result:ty) => {{
        type Function = unsafe extern "C" fn($($type),*) -> $result;
        // SAFETY: each use spells out the function's C type, and passes it live objects.
        unsafe { $library.as_ref().unwrap().get::<Function>(stringify!($name)).unwrap()($($argument),*) }
    }};
}

pub fn gpu_count() -> u32 {
    let mut count = 0;
    if DRIVER.is_some() && call!(DRIVER.cuInit(0 => u32) -> c_int) == 0 {
        call!(DRIVER.cuDeviceGetCount(&mut count => *mut c_int) -> c_int);
    }
    count as u32
}

pub fn has_gpu() -> bool {
    gpu_count() > 0
}

pub fn is_stand_in() -> bool {
    // SAFETY: the symbol is only looked up.
    DRIVER.as_ref().is_some_and(|driver| unsafe { driver.get::<Handle>("standin_count") }.is_ok())
}

pub fn stand_in_count(name: &str) -> u64 {
    let name = CString::new(name).unwrap();
    call!(DRIVER.standin_count(name.as_ptr() => *const c_char) -> u64)
}

/// Runs `work` with the stand-in's call after the first `calls` failing, and names that call.
pub fn with_fault<T>(calls: u64, work: impl FnOnce() -> T) -> (T, Option<String>) {
    with_fault_among(&[], calls, work)
}

/// The same, counting only the calls of those functions, if any are named.
pub fn with_fault_among<T>(
    functions: &[&str],
    calls: u64,
    work: impl FnOnce() -> T,
) -> (T, Option<String>) {
    let functions = CString::new(functions.join(" ")).unwrap();
    call!(DRIVER.standin_fail_after(calls => u64, functions.as_ptr() => *const c_char) -> ());
    let (result, mut name) = (work(), [0; 64]);
    call!(DRIVER.standin_take_failed_call(&mut name => *mut [u8; 64]) -> ());
    let name = CStr::from_bytes_until_nul(&name).unwrap().to_str().unwrap();
    (result, (!name.is_empty()).then(|| name.into()))
}

pub fn current_context() -> usize {
    let mut context = 0;
    assert_eq!(call!(DRIVER.cuCtxGetCurrent(&mut context => *mut usize) -> c_int), 0);
    context
}

pub fn free_device_bytes(context: &gst::Object) -> usize {
    let (mut free, mut total) = (0, 0);
    let result = within(
        context,
        || call!(DRIVER.cuMemGetInfo_v2(&mut free => *mut usize, &mut total => *mut usize) -> c_int),
    );
    assert_eq!(result, 0);
    free
}

/// Runs `tests/standin/tickets.cu`, and gives the thread that drew each ticket.
pub fn draw_tickets() -> Vec<u32> {
    let declaration = c".entry tickets(.param .b8 tickets_param_0[24]) .maxntid 32";
    let (mut module, mut kernel, mut words) = (0, 0, [0_u32; 65]);
    let (mut argument, bytes, host) = ([0_u64; 3], size_of_val(&words), words.as_mut_ptr());
    let results = within(&object_of(&new_context(0)), || {
        [
            call!(DRIVER.cuModuleLoadDataEx(
            &mut module => *mut usize, declaration.as_ptr() => *const c_char, 0 => u32,
            0 => usize, 0 => usize
        ) -> c_int),
            call!(DRIVER.cuModuleGetFunction(
            &mut kernel => *mut usize, module => usize, c"tickets".as_ptr() => *const c_char
        ) -> c_int),
            call!(DRIVER.cuMemAlloc_v2(&mut argument[0] => *mut u64, bytes => usize) -> c_int),
            call!(DRIVER.cuMemcpyHtoDAsync_v2(
            argument[0] => u64, host => *mut u32, bytes => usize, 0 => usize
        ) -> c_int),
            call!(DRIVER.cuLaunchKernel(
            kernel => usize, 1 => u32, 1 => u32, 1 => u32, 32 => u32, 1 => u32, 1 => u32,
            0 => u32, 0 => usize, &argument.as_ptr() => *const *const u64, 0 => usize
        ) -> c_int),
            call!(DRIVER.cuMemcpyDtoHAsync_v2(
            host => *mut u32, argument[0] => u64, bytes => usize, 0 => usize
        ) -> c_int),
        ]
    });
    assert_eq!(results, [0; 6]);
    words[1..].to_vec()
}

pub fn is_cuda(buffer: &gst::BufferRef) -> bool {
    buffer.n_memory() == 1 && buffer.peek_memory(0).is_type("gst.cuda.memory")
}

/// Whether the GPU wrote the buffer last and no one has mapped it for the CPU since.
pub fn is_only_on_device(buffer: &gst::BufferRef) -> bool {
    const NEED_DOWNLOAD: u32 = gst::ffi::GST_MEMORY_FLAG_LAST;
    // SAFETY: reads a public field of a live memory.
    is_cuda(buffer)
        && unsafe { (*buffer.peek_memory(0).as_ptr()).mini_object.flags } & NEED_DOWNLOAD != 0
}

/// The `GstCudaContext` of a buffer in CUDA memory.
pub fn context_of(buffer: &gst::BufferRef) -> gst::Object {
    assert!(is_cuda(buffer));
    // SAFETY: the context is the field right after the `GstMemory`.
    unsafe {
        glib::translate::from_glib_none(
            *buffer.peek_memory(0).as_ptr().add(1).cast::<*mut gst::ffi::GstObject>(),
        )
    }
}

/// The driver's handle of the buffer's stream; 0 if it has none.
pub fn stream_of(buffer: &gst::BufferRef) -> usize {
    let memory = buffer.peek_memory(0).as_mut_ptr().cast();
    let stream = call!(GSTCUDA.gst_cuda_memory_get_stream(memory => Handle) -> Handle);
    call!(GSTCUDA.gst_cuda_stream_get_handle(stream => Handle) -> Handle) as usize
}

/// A context that is not the primary one, as an application would offer it.
pub fn new_context(ordinal: u32) -> gst::Context {
    let object = call!(GSTCUDA.gst_cuda_context_new(ordinal => u32) -> *mut gst::ffi::GstObject);
    // SAFETY: the function gives a full reference.
    offer_of(&unsafe { from_glib_full(object) })
}

/// The form in which a `GstCudaContext` is set on a pipeline.
pub fn offer_of(object: &gst::Object) -> gst::Context {
    let raw = object.as_ptr().cast();
    let context =
        call!(GSTCUDA.gst_context_new_cuda_context(raw => Handle) -> *mut gst::ffi::GstContext);
    // SAFETY: the function gives a full reference.
    unsafe { from_glib_full(context) }
}

pub fn object_of(context: &gst::Context) -> gst::Object {
    context.structure().get("gst.cuda.context").unwrap()
}

fn within<T>(context: &gst::Object, work: impl FnOnce() -> T) -> T {
    let raw = context.as_ptr().cast();
    assert_ne!(call!(GSTCUDA.gst_cuda_context_push(raw => Handle) -> c_int), 0);
    let result = work();
    call!(GSTCUDA.gst_cuda_context_pop(null_mut() => Handle) -> c_int);
    result
}

/// A buffer of CUDA memory that starts with `bytes`, and has no meta.
pub fn upload(bytes: &[u8]) -> gst::Buffer {
    const PITCH: usize = 512;
    let mut rows = Frame::filled("GRAY8", (PITCH as u32, bytes.len().div_ceil(PITCH) as u32), 0xa5);
    rows.bytes[..bytes.len()].copy_from_slice(bytes);
    let sample = convert_sample(
        Backend::Cuda,
        &rows.sample(),
        &format!("cudamorph iterations=0 ! {CUDA_VIDEO}"),
    );
    let mut pooled = sample.buffer_owned().unwrap();
    drop(sample);
    let memory = pooled.memory(0).unwrap();
    pooled.make_mut().remove_all_memory();
    assert_eq!(memory.size(), rows.bytes.len());
    let mut buffer = gst::Buffer::new();
    buffer.make_mut().append_memory(memory);
    buffer
}

#[derive(Default)]
struct Latch {
    is_open: Mutex<bool>,
    changed: Condvar,
}

/// Holds up a stream: nothing that is queued on it afterwards runs until the gate is dropped, or
/// its time is up.
pub struct Gate(Arc<Latch>);

impl Gate {
    pub fn on_stream_of(buffer: &gst::BufferRef, at_most: Duration) -> Self {
        Self::new(&context_of(buffer), stream_of(buffer), at_most)
    }

    /// Holds up all of the context's streams that are ordered with it, as GStreamer's and ours are.
    pub fn on_default_stream(context: &gst::Object, at_most: Duration) -> Self {
        Self::new(context, 0, at_most)
    }

    fn new(context: &gst::Object, stream: usize, at_most: Duration) -> Self {
        extern "C" fn hold(data: Handle) {
            // SAFETY: the box was leaked for this one call.
            let (latch, at_most) = *unsafe { Box::from_raw(data.cast::<(Arc<Latch>, Duration)>()) };
            let mut is_open = latch.is_open.lock();
            latch.changed.wait_while_for(&mut is_open, |is_open| !*is_open, at_most);
            *is_open = true;
        }
        let latch = Arc::<Latch>::default();
        let data = Box::into_raw(Box::new((latch.clone(), at_most))).cast();
        let result = within(
            context,
            || call!(DRIVER.cuLaunchHostFunc(stream => usize, hold => extern "C" fn(Handle), data => Handle) -> c_int),
        );
        assert_eq!(result, 0);
        Self(latch)
    }

    pub fn is_closed(&self) -> bool {
        !*self.0.is_open.lock()
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        *self.0.is_open.lock() = true;
        self.0.changed.notify_all();
    }
}

/// An application's stream, which is not ordered with the default one, and which copies a word from
/// each address that it is given.
pub struct Reader {
    context: gst::Object,
    pub stream: usize,
    words: *mut u32,
    count: usize,
}

impl Reader {
    const ROOM: usize = 64;

    pub fn new(context: gst::Object) -> Self {
        let (mut stream, mut words) = (0, null_mut());
        let results = within(&context, || {
            [
                call!(DRIVER.cuStreamCreate(&mut stream => *mut usize, 1 => u32) -> c_int),
                call!(DRIVER.cuMemAllocHost_v2(&mut words => *mut *mut u32, 4 * Self::ROOM => usize) -> c_int),
            ]
        });
        assert_eq!(results, [0; 2]);
        Self { context, stream, words, count: 0 }
    }

    pub fn hold_up(&self, at_most: Duration) -> Gate {
        Gate::new(&self.context, self.stream, at_most)
    }

    pub fn read(&mut self, address: u64) {
        assert!(self.count < Self::ROOM);
        let word = self.words.wrapping_add(self.count);
        let copy = || call!(DRIVER.cuMemcpyDtoHAsync_v2(word => *mut u32, address => u64, 4 => usize, self.stream => usize) -> c_int);
        assert_eq!(within(&self.context, copy), 0);
        self.count += 1;
    }

    pub fn finish(self) -> Vec<u32> {
        within(&self.context, || {
            call!(DRIVER.cuStreamSynchronize(self.stream => usize) -> c_int);
            // SAFETY: the copies have filled so many.
            let words = unsafe { std::slice::from_raw_parts(self.words, self.count) }.to_vec();
            call!(DRIVER.cuStreamDestroy_v2(self.stream => usize) -> c_int);
            call!(DRIVER.cuMemFreeHost(self.words => *mut u32) -> c_int);
            words
        })
    }
}

pub fn handle_of(context: &gst::Object) -> Handle {
    call!(GSTCUDA.gst_cuda_context_get_handle(context.as_ptr().cast() => Handle) -> Handle)
}

/// Takes the device's free memory, all but pieces under 16 MiB, until it is dropped.
pub struct Hoard {
    context: gst::Object,
    blocks: Vec<u64>,
}

impl Hoard {
    pub fn new() -> Self {
        let context = context_of(&upload(&[0]));
        let mut blocks = Vec::new();
        within(&context, || {
            for bytes in [1 << 32, 1 << 28, 1 << 24] {
                let mut block = 0;
                while call!(DRIVER.cuMemAlloc_v2(&mut block => *mut u64, bytes => usize) -> c_int)
                    == 0
                {
                    blocks.push(block);
                }
            }
        });
        Self { context, blocks }
    }
}

impl Drop for Hoard {
    fn drop(&mut self) {
        within(&self.context, || {
            for &block in &self.blocks {
                call!(DRIVER.cuMemFree_v2(block => u64) -> c_int);
            }
        });
    }
}

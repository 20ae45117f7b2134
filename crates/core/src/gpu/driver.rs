//! Defines the driver's functions as forwarders to `libcuda.so.1`, opened on first use, so that
//! the plugin loads on a machine without it. cust links against these.
#![allow(unsafe_code, reason = "defines and calls the driver's C functions")]

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::{LazyLock, OnceLock};
use std::{fmt, ptr};

use cust::sys::{
    CUDA_MEMCPY2D, CUcontext, CUdevice, CUdeviceptr, CUevent, CUfunction, CUgraph, CUgraphExec,
    CUmodule, CUresult, CUstream,
};
use libloading::Library;

static DRIVER: LazyLock<Option<Library>> = LazyLock::new(|| {
    // SAFETY: the driver's initialisers are sound to run on any thread.
    unsafe { Library::new("libcuda.so.1") }.ok()
});

/// # Safety
/// `F` must be the type of the driver's function `name`.
unsafe fn function<F: Copy>(name: &str) -> Option<F> {
    // SAFETY: the caller vouches for the type, and the library is never closed.
    unsafe { DRIVER.as_ref()?.get::<F>(name) }.ok().map(|symbol| *symbol)
}

/// A driver call that failed.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub struct Error {
    call: &'static str,
    code: c_uint,
}

thread_local! {
    /// cust's enums lack the codes of newer drivers, and its errors do not name the call. So the
    /// forwarders store the real failure here, and return only a generic error to cust.
    static LAST_FAILURE: Cell<Error> = const { Cell::new(Error::UNKNOWN) };
}

impl Error {
    const UNKNOWN: Self =
        Self { call: "a driver call", code: CUresult::CUDA_ERROR_UNKNOWN as c_uint };

    pub fn is_out_of_memory(self) -> bool {
        self.code == CUresult::CUDA_ERROR_OUT_OF_MEMORY as c_uint
    }

    fn description(self) -> Option<String> {
        type Describe = unsafe extern "C" fn(c_uint, *mut *const c_char) -> c_uint;
        let mut text = ptr::null();
        // SAFETY: this is the function's type, and on success it gives a static C string.
        unsafe {
            let described = function::<Describe>("cuGetErrorString")?(self.code, &mut text) == 0;
            described.then(|| CStr::from_ptr(text).to_string_lossy().into_owned())
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if DRIVER.is_none() {
            return f.write_str("no NVIDIA driver is installed (libcuda.so.1 did not load)");
        }
        let description = self.description().unwrap_or_else(|| "unknown error".into());
        write!(f, "{} failed: {description} (CUDA error {})", self.call, self.code)
    }
}

impl From<cust::error::CudaError> for Error {
    fn from(_: cust::error::CudaError) -> Self {
        LAST_FAILURE.replace(Self::UNKNOWN)
    }
}

/// Checks the result of a call through `cust::sys`.
pub(super) fn check(result: CUresult) -> super::Result<()> {
    match result {
        CUresult::CUDA_SUCCESS => Ok(()),
        _ => Err(LAST_FAILURE.replace(Error::UNKNOWN)),
    }
}

fn report(call: &'static str, code: Option<c_uint>) -> CUresult {
    let code = code.unwrap_or(CUresult::CUDA_ERROR_NO_DEVICE as c_uint);
    if code == 0 {
        return CUresult::CUDA_SUCCESS;
    }
    LAST_FAILURE.set(Error { call, code });
    CUresult::CUDA_ERROR_UNKNOWN
}

macro_rules! forward {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {$(
        // If it were exported, a forwarder would intercept other CUDA libraries' calls.
        std::arch::global_asm!(concat!(".hidden ", stringify!($name)));

        #[unsafe(no_mangle)]
        pub(super) unsafe extern "C" fn $name($($argument: $type),*) -> CUresult {
            static REAL: OnceLock<Option<unsafe extern "C" fn($($type),*) -> c_uint>> = OnceLock::new();
            // SAFETY: the signature is the driver's, and our caller keeps the driver's contract.
            let code = unsafe {
                REAL.get_or_init(|| function(stringify!($name))).map(|real| real($($argument),*))
            };
            report(stringify!($name), code)
        }
    )*};
}

forward! {
    cuInit(flags: c_uint);
    cuDriverGetVersion(version: *mut c_int);
    cuDeviceGetCount(count: *mut c_int);
    cuDeviceGet(device: *mut CUdevice, ordinal: c_int);
    cuDeviceGetAttribute(value: *mut c_int, attribute: c_uint, device: CUdevice);
    cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);
    cuDevicePrimaryCtxRelease_v2(device: CUdevice);
    cuCtxPushCurrent_v2(context: CUcontext);
    cuCtxPopCurrent_v2(context: *mut CUcontext);
    cuCtxSynchronize();
    cuCtxRecordEvent(context: CUcontext, event: CUevent);
    cuModuleLoadDataEx(
        module: *mut CUmodule, image: *const c_void, count: c_uint, options: *mut c_uint,
        values: *mut *mut c_void
    );
    cuModuleUnload(module: CUmodule);
    cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char);
    cuLaunchKernel(
        kernel: CUfunction, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint, block_x: c_uint,
        block_y: c_uint, block_z: c_uint, shared_bytes: c_uint, stream: CUstream,
        arguments: *mut *mut c_void, extra: *mut *mut c_void
    );
    cuLaunchKernelEx(
        config: &super::dependent::Config, kernel: CUfunction, arguments: *mut *mut c_void,
        extra: *mut *mut c_void
    );
    cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
    cuMemAlloc_v2(address: *mut CUdeviceptr, bytes: usize);
    cuMemFree_v2(address: CUdeviceptr);
    cuMemAllocHost_v2(address: *mut *mut c_void, bytes: usize);
    cuMemFreeHost(address: *mut c_void);
    cuMemcpyHtoDAsync_v2(to: CUdeviceptr, from: *const c_void, bytes: usize, stream: CUstream);
    cuMemcpyDtoHAsync_v2(to: *mut c_void, from: CUdeviceptr, bytes: usize, stream: CUstream);
    cuMemcpyDtoDAsync_v2(to: CUdeviceptr, from: CUdeviceptr, bytes: usize, stream: CUstream);
    cuMemsetD8Async(address: CUdeviceptr, value: u8, bytes: usize, stream: CUstream);
    cuMemcpy2DAsync_v2(copy: *const CUDA_MEMCPY2D, stream: CUstream);
    cuMemcpyPeerAsync(
        to: CUdeviceptr, to_context: CUcontext, from: CUdeviceptr, from_context: CUcontext,
        bytes: usize, stream: CUstream
    );
    cuStreamCreateWithPriority(stream: *mut CUstream, flags: c_uint, priority: c_int);
    cuStreamDestroy_v2(stream: CUstream);
    cuStreamWaitEvent(stream: CUstream, event: CUevent, flags: c_uint);
    cuStreamBeginCapture_v2(stream: CUstream, mode: c_uint);
    cuStreamIsCapturing(stream: CUstream, status: *mut c_uint);
    cuStreamEndCapture(stream: CUstream, graph: *mut CUgraph);
    cuGraphInstantiate_v2(
        ready: *mut CUgraphExec, graph: CUgraph, bad_node: *mut c_void, log: *mut c_char,
        log_bytes: usize
    );
    cuGraphLaunch(ready: CUgraphExec, stream: CUstream);
    cuGraphExecDestroy(ready: CUgraphExec);
    cuGraphDestroy(graph: CUgraph);
    cuEventCreate(event: *mut CUevent, flags: c_uint);
    cuEventDestroy_v2(event: CUevent);
    cuEventRecord(event: CUevent, stream: CUstream);
    cuEventSynchronize(event: CUevent);
}

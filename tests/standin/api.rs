//! The exported functions: the driver's, and the `standin_*` ones with which tests steer it.

use std::ffi::{CStr, c_char, c_void};
use std::sync::LazyLock;

use cust::sys::{CUDA_MEMCPY2D, CUmemorytype};

use crate::driver::{
    CURRENT, DEVICE_BYTES, DRIVER, Driver, Event, GPUS, Module, Result, code, destroy, live,
};
use crate::kernel::{Argument, Kernel};
use crate::memory::{Rows, Transfer};
use crate::stream::{Stream, Waiting, Work};
use crate::violation;

pub fn call(name: &'static str, body: impl FnOnce(&mut Driver) -> Result) -> u32 {
    static SKIPPED: LazyLock<Option<String>> = LazyLock::new(|| std::env::var("STANDIN_SKIP").ok());
    if SKIPPED.as_deref() == Some(name) {
        return 0;
    }
    let mut driver = DRIVER.lock();
    driver.count(name, 1);
    let counts = driver.may_fail.is_empty() || driver.may_fail.iter().any(|it| it == name);
    let fails = counts && driver.calls_until_fault == Some(0);
    driver.calls_until_fault =
        driver.calls_until_fault.and_then(|calls| calls.checked_sub(counts.into()));
    // No caller can try these again, so a failure must not count as its leak.
    let releases =
        ["Free", "Destroy", "Release", "Unload", "Pop"].iter().any(|verb| name.contains(verb));
    // Only libgstcuda makes this call, and it discards the result. Were the work left pending, its
    // download would later overwrite mapped memory, and no element could know.
    let is_unchecked = name == "cuStreamSynchronize";
    let mut result = if fails && !releases && !is_unchecked { Ok(()) } else { body(&mut driver) };
    if fails {
        (driver.failed_call, result) = (Some(name), Err(code::UNKNOWN));
    }
    let awaited = std::mem::take(&mut driver.awaited);
    drop(driver);
    awaited.iter().for_each(|(point, waiting)| point.wait(*waiting));
    result.err().unwrap_or(0)
}

macro_rules! export {
    ($driver:ident; $(fn $name:ident($($argument:ident: $type:ty),*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        #[allow(unused_unsafe, reason = "only some bodies need it")]
        unsafe extern "C" fn $name($($argument: $type),*) -> u32 {
            // SAFETY: callers keep the driver's contract on their pointers.
            call(stringify!($name), |$driver| unsafe { $body; let _ = $driver; Ok(()) })
        }
    )*};
}

fn transfer_2d(copy: &CUDA_MEMCPY2D) -> Transfer {
    let rows = |kind, host: *const c_void, device, pitch, x, y: usize| {
        let on_device = kind == CUmemorytype::CU_MEMORYTYPE_DEVICE;
        Rows {
            address: if on_device { device } else { host as u64 } + (y * pitch + x) as u64,
            pitch,
            on_device,
        }
    };
    Transfer {
        from: rows(
            copy.srcMemoryType,
            copy.srcHost,
            copy.srcDevice,
            copy.srcPitch,
            copy.srcXInBytes,
            copy.srcY,
        ),
        to: rows(
            copy.dstMemoryType,
            copy.dstHost,
            copy.dstDevice,
            copy.dstPitch,
            copy.dstXInBytes,
            copy.dstY,
        ),
        row_bytes: copy.WidthInBytes,
        rows: copy.Height,
    }
}

fn transfer(from: u64, to: u64, bytes: usize, is_upload: bool) -> Transfer {
    let rows = |address, on_device| Rows { address, pitch: bytes, on_device };
    Transfer { from: rows(from, !is_upload), to: rows(to, is_upload), row_bytes: bytes, rows: 1 }
}

export! { driver;
    fn cuInit(_flags: u32) {}
    fn cuDriverGetVersion(version: &mut i32) { *version = 11_000 }
    fn cuDeviceGetCount(count: &mut i32) { *count = GPUS as i32 }
    fn cuDeviceGet(device: &mut i32, ordinal: i32) {
        *device = (0..GPUS as i32).find(|&gpu| gpu == ordinal).ok_or(code::INVALID_DEVICE)?
    }
    fn cuDeviceGetName(name: *mut c_char, room: i32, _device: i32) {
        libc::strncpy(name, c"stand-in".as_ptr(), room as usize)
    }
    fn cuDeviceGetAttribute(value: &mut i32, attribute: u32, _device: i32) {
        const TEXTURE_ALIGNMENT: u32 = 14;
        const MULTIPROCESSOR_COUNT: u32 = 16;
        const COMPUTE_CAPABILITY_MAJOR: u32 = 75;
        *value = match attribute {
            TEXTURE_ALIGNMENT => 512,
            MULTIPROCESSOR_COUNT => 3,
            COMPUTE_CAPABILITY_MAJOR => 9,
            _ => 0,
        }
    }
    fn cuDeviceCanAccessPeer(can: &mut i32, _device: i32, _peer: i32) { *can = 0 }

    fn cuDevicePrimaryCtxRetain(context: &mut usize, gpu: u32) {
        *context = match driver.primary_context(gpu as usize) {
            Some(context) => context,
            None => driver.new_context(gpu as usize, Some(0))?,
        };
        let retains = &mut live(&mut driver.contexts, *context, "context").retains;
        *retains = retains.map(|count| count + 1)
    }
    fn cuDevicePrimaryCtxRelease_v2(gpu: u32) {
        let context = driver.primary_context(gpu as usize).unwrap_or_default();
        let retains = &mut live(&mut driver.contexts, context, "primary context").retains;
        *retains = retains.map(|count| count - 1);
        if *retains == Some(0) {
            driver.destroy_context(context);
        }
    }
    fn cuCtxCreate_v2(context: &mut usize, _flags: u32, gpu: u32) {
        *context = driver.new_context(gpu as usize, None)?;
        CURRENT.with_borrow_mut(|stack| stack.push(*context))
    }
    fn cuCtxDestroy_v2(context: usize) { driver.destroy_context(context) }
    fn cuCtxPushCurrent_v2(context: usize) {
        live(&mut driver.contexts, context, "context");
        CURRENT.with_borrow_mut(|stack| stack.push(context))
    }
    fn cuCtxPopCurrent_v2(popped: Option<&mut usize>) {
        *popped.unwrap_or(&mut 0) = driver.current()?;
        CURRENT.with_borrow_mut(Vec::pop)
    }
    fn cuCtxGetCurrent(context: &mut usize) {
        *context = CURRENT.with_borrow(|stack| stack.last().copied()).unwrap_or(0)
    }
    fn cuCtxSynchronize() {
        let context = driver.current()?;
        driver.finish_context(context)
    }
    fn cuCtxRecordEvent(context: usize, event: usize) {
        let joined = Stream::new(context, false);
        driver.points_of(context).into_iter().for_each(|point| _ = joined.push(Work::After(point)));
        live(&mut driver.events, event, "event").point = Some(joined.now())
    }
    fn cuCtxGetLimit(value: &mut usize, _limit: u32) { *value = 1024 }

    fn cuMemGetInfo_v2(free: &mut usize, total: &mut usize) { (*free, *total) = (driver.free_bytes()?, DEVICE_BYTES) }
    fn cuMemAlloc_v2(address: &mut u64, bytes: usize) { *address = driver.allocate(bytes, true)? }
    fn cuMemAllocHost_v2(address: &mut u64, bytes: usize) { *address = driver.allocate(bytes, false)? }
    fn cuMemAllocPitch_v2(address: &mut u64, pitch: &mut usize, row_bytes: usize, rows: usize, _element: u32) {
        *pitch = row_bytes.next_multiple_of(512);
        *address = driver.allocate(*pitch * rows, true)?
    }
    fn cuMemFree_v2(address: u64) { driver.free(address) }
    fn cuMemFreeHost(address: u64) { driver.free(address) }
    fn cuMemcpy2D_v2(copy: &CUDA_MEMCPY2D) { driver.copy(transfer_2d(copy), 0, false)? }
    fn cuMemcpy2DAsync_v2(copy: &CUDA_MEMCPY2D, stream: usize) { driver.copy(transfer_2d(copy), stream, true)? }
    fn cuMemcpyHtoDAsync_v2(to: u64, from: u64, bytes: usize, stream: usize) {
        driver.copy(transfer(from, to, bytes, true), stream, true)?
    }
    fn cuMemcpyDtoDAsync_v2(to: u64, from: u64, bytes: usize, stream: usize) {
        let [from, to] = [from, to].map(|address| Rows { address, pitch: bytes, on_device: true });
        driver.copy(Transfer { from, to, row_bytes: bytes, rows: 1 }, stream, true)?
    }
    fn cuMemsetD8Async(to: u64, value: u8, bytes: usize, stream: usize) {
        let filled = vec![value; bytes];
        driver.copy(transfer(filled.as_ptr() as u64, to, bytes, true), stream, true)?
    }
    fn cuMemcpyDtoHAsync_v2(to: u64, from: u64, bytes: usize, stream: usize) {
        driver.copy(transfer(from, to, bytes, false), stream, true)?
    }

    fn cuStreamCreate(stream: &mut usize, flags: u32) { *stream = new_stream(driver, flags)? }
    fn cuStreamCreateWithPriority(stream: &mut usize, flags: u32, _priority: i32) { *stream = new_stream(driver, flags)? }
    fn cuStreamDestroy(stream: usize) { destroy_stream(driver, stream) }
    fn cuStreamDestroy_v2(stream: usize) { destroy_stream(driver, stream) }
    fn cuStreamSynchronize(stream: usize) {
        let stream = driver.stream(stream)?;
        let point = driver.point(&stream);
        driver.wait_for(point, Waiting::Spinning)
    }
    fn cuStreamWaitEvent(stream: usize, event: usize, _flags: u32) {
        let stream = driver.stream(stream)?;
        if let Some(point) = live(&mut driver.events, event, "event").point.clone() {
            driver.enqueue(&stream, Work::After(point));
        }
    }
    fn cuLaunchHostFunc(stream: usize, function: extern "C" fn(usize), data: usize) {
        let stream = driver.stream(stream)?;
        driver.enqueue(&stream, Work::Host(Box::new(move || function(data))))
    }

    fn cuEventCreate(event: &mut usize, flags: u32) {
        const BLOCKING_SYNC: u32 = 1;
        let waiting = if flags & BLOCKING_SYNC != 0 { Waiting::Asleep } else { Waiting::Spinning };
        let context = driver.current()?;
        *event = driver.new_handle();
        driver.events.insert(*event, Event { context, waiting, point: None })
    }
    fn cuEventDestroy_v2(event: usize) {
        let context = destroy(&mut driver.events, event, "event").context;
        driver.check_current(context, "event")
    }
    fn cuEventRecord(event: usize, stream: usize) {
        let stream = driver.stream(stream)?;
        let point = driver.point(&stream);
        let event = live(&mut driver.events, event, "event");
        event.point = Some(point);
        let context = event.context;
        driver.check_current(context, "event")
    }
    fn cuEventSynchronize(event: usize) {
        let event = live(&mut driver.events, event, "event");
        if let (Some(point), waiting) = (event.point.clone(), event.waiting) {
            driver.wait_for(point, waiting);
        }
    }

    fn cuModuleLoadDataEx(module: &mut usize, ptx: *const c_char, _options: u32, _names: usize, _values: usize) {
        let (context, ptx) = (driver.current()?, CStr::from_ptr(ptx).to_string_lossy().into_owned());
        *module = driver.new_handle();
        driver.modules.insert(*module, Module { context, ptx })
    }
    fn cuModuleUnload(module: usize) {
        let context = destroy(&mut driver.modules, module, "module").context;
        driver.check_current(context, "module");
        driver.kernels.retain(|_, (owner, _)| *owner != module)
    }
    fn cuModuleGetFunction(function: &mut usize, module: usize, name: *const c_char) {
        let ptx = &live(&mut driver.modules, module, "module").ptx;
        let kernel = Kernel::find(ptx, &CStr::from_ptr(name).to_string_lossy()).ok_or(code::NOT_FOUND)?;
        *function = driver.new_handle();
        driver.kernels.insert(*function, (module, kernel))
    }
    fn cuLaunchKernel(
        function: usize, grid_x: u32, grid_y: u32, grid_z: u32, block_x: u32, block_y: u32,
        block_z: u32, shared_bytes: u32, stream: usize, arguments: *const *const u8, _extra: usize
    ) {
        if (block_z, shared_bytes) != (1, 0) {
            violation("blocks of three dimensions and dynamic shared memory are not simulated");
        }
        let grid = [grid_x, grid_y, grid_z].map(|side| side as usize);
        let block = [block_x, block_y].map(|side| side as usize);
        launch(driver, function, grid, block, stream, *arguments)?
    }
    fn cuLaunchKernelEx(config: &LaunchConfig, function: usize, arguments: *const *const u8, _extra: usize) {
        const PROGRAMMATIC_STREAM_SERIALIZATION: u32 = 6;
        let &LaunchConfig { grid, block: [x, y, z], shared_bytes, stream, attribute, count } = config;
        let [id, _, value] = *attribute;
        if (z, shared_bytes, count, id, value) != (1, 0, 1, PROGRAMMATIC_STREAM_SERIALIZATION, 1) {
            violation("only a dependent launch is simulated");
        }
        let module = live(&mut driver.kernels, function, "kernel").0;
        let ptx = &driver.modules[&module].ptx;
        if !ptx.contains(".target sm_90") || !ptx.contains("{\n\tgriddepcontrol.wait;") {
            violation("a dependent kernel does not wait for the one before");
        }
        // Tests count the launches of both kinds together.
        driver.count("cuLaunchKernel", 1);
        let (grid, block) = (grid.map(|side| side as usize), [x, y].map(|side| side as usize));
        launch(driver, function, grid, block, stream, *arguments)?
    }
}

#[repr(C)]
struct LaunchConfig {
    grid: [u32; 3],
    block: [u32; 3],
    shared_bytes: u32,
    stream: usize,
    /// The first one's id, padding and first word.
    attribute: *const [u32; 3],
    count: u32,
}

fn new_stream(driver: &mut Driver, flags: u32) -> Result<usize> {
    const NON_BLOCKING: u32 = 1;
    let (stream, handle) =
        (Stream::new(driver.current()?, flags & NON_BLOCKING == 0), driver.new_handle());
    driver.streams.insert(handle, stream);
    Ok(handle)
}

fn destroy_stream(driver: &mut Driver, handle: usize) {
    let stream = destroy(&mut driver.streams, handle, "stream");
    driver.check_current(stream.context, "stream");
    driver.orphans.push(stream);
}

/// # Safety
/// `source` points to the kernel's argument.
unsafe fn launch(
    driver: &mut Driver,
    function: usize,
    grid: [usize; 3],
    block: [usize; 2],
    stream: usize,
    source: *const u8,
) -> Result {
    let stream = driver.stream(stream)?;
    let (module, kernel) = live(&mut driver.kernels, function, "kernel").clone();
    driver.check_current(driver.modules[&module].context, "kernel");
    if grid[0] == 0
        || !grid[1..].iter().all(|side| (1..=65535).contains(side))
        || !(1..=kernel.max_threads).contains(&(block[0] * block[1]))
    {
        return Err(code::INVALID_VALUE);
    }
    let mut argument = Argument([0; _]);
    // SAFETY: as the caller promises.
    argument.0[..kernel.argument_bytes]
        .copy_from_slice(unsafe { std::slice::from_raw_parts(source, kernel.argument_bytes) });
    let blocks =
        driver.blocks.values().filter(|block| block.context == stream.context).cloned().collect();
    driver.enqueue(
        &stream,
        Work::Device(Box::new(move || kernel.run(grid, block, &argument, blocks))),
    );
    Ok(())
}

#[unsafe(export_name = "cuGetErrorString")]
extern "C" fn describe(error: u32, text: &mut *const c_char) -> u32 {
    *text =
        if error == code::OUT_OF_MEMORY { c"out of memory" } else { c"stand-in error" }.as_ptr();
    0
}

#[unsafe(export_name = "cuGetErrorName")]
extern "C" fn name_of(error: u32, text: &mut *const c_char) -> u32 {
    describe(error, text)
}

/// GStreamer refuses a driver that lacks any of these, and registers `cudaupload` only if it
/// finds a decoder library, which this also poses as.
macro_rules! unsupported {
    ($($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> u32 {
            code::NOT_SUPPORTED
        }
    )*};
}

unsupported! {
    cuCtxDisablePeerAccess cuCtxEnablePeerAccess cuCtxSetLimit cuDeviceGetUuid
    cuGLGetDevices_v2 cuGraphicsGLRegisterBuffer cuGraphicsGLRegisterImage cuGraphicsMapResources
    cuGraphicsResourceGetMappedPointer_v2 cuGraphicsResourceSetMapFlags_v2
    cuGraphicsSubResourceGetMappedArray cuGraphicsUnmapResources cuGraphicsUnregisterResource
    cuIpcCloseMemHandle cuIpcGetEventHandle cuIpcGetMemHandle cuIpcOpenEventHandle
    cuIpcOpenMemHandle cuMemcpyDtoD_v2 cuMemcpyDtoH_v2 cuMemcpyHtoD_v2
    cuMemsetD2D16_v2 cuMemsetD2D16Async cuMemsetD2D32_v2 cuMemsetD2D32Async cuMemsetD2D8_v2
    cuMemsetD2D8Async cuModuleLoadData cuTexObjectCreate cuTexObjectDestroy
    cuvidCreateDecoder cuvidCreateVideoParser cuvidCtxLock cuvidCtxLockCreate cuvidCtxLockDestroy
    cuvidCtxUnlock cuvidDecodePicture cuvidDestroyDecoder cuvidDestroyVideoParser
    cuvidGetDecoderCaps cuvidMapVideoFrame64 cuvidParseVideoData cuvidUnmapVideoFrame64
}

/// How many objects of a kind are live, or the total of a counter or of a function's calls.
#[unsafe(no_mangle)]
unsafe extern "C" fn standin_count(name: *const c_char) -> u64 {
    let driver = DRIVER.lock();
    // SAFETY: the caller passes a C string.
    match &*unsafe { CStr::from_ptr(name) }.to_string_lossy() {
        "contexts" => driver.contexts.len() as u64,
        "streams" => driver.streams.len() as u64,
        "events" => driver.events.len() as u64,
        "modules" => driver.modules.len() as u64,
        "blocks" => driver.blocks.len() as u64,
        counter => driver.counts.get(counter).copied().unwrap_or(0),
    }
}

/// Makes the call after the next `calls` fail. If `functions` names any, only theirs count.
#[unsafe(no_mangle)]
unsafe extern "C" fn standin_fail_after(calls: u64, functions: *const c_char) {
    let mut driver = DRIVER.lock();
    // SAFETY: the caller passes a C string.
    let functions = unsafe { CStr::from_ptr(functions) }.to_string_lossy();
    driver.may_fail = functions.split_whitespace().map(String::from).collect();
    driver.calls_until_fault = Some(calls);
}

/// Ends the fault, and copies the name of the call that failed; empty if none did.
#[unsafe(no_mangle)]
extern "C" fn standin_take_failed_call(name: &mut [u8; 64]) {
    let mut driver = DRIVER.lock();
    let failed = driver.failed_call.take().unwrap_or_default();
    driver.calls_until_fault = None;
    name.fill(0);
    name[..failed.len()].copy_from_slice(failed.as_bytes());
}

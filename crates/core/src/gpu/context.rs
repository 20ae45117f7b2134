//! Contexts. One is current only while a guard lives, so the calling thread's own stays as it was.
#![allow(unsafe_code, reason = "handles raw CUDA contexts")]

use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::ptr;
use std::sync::{Arc, Weak};

use cust::device::{Device, DeviceAttribute};
use cust::sys::{self, CUcontext};
use parking_lot::Mutex;

use super::Result;
use super::driver::check;
use super::module::Modules;

/// Starts the driver and counts its GPUs.
pub fn device_count() -> Result<u32> {
    cust::init(cust::CudaFlags::empty())?;
    Ok(Device::num_devices()?)
}

/// The newest major version of CUDA that the driver runs.
pub fn cuda_version() -> Result<u32> {
    Ok(cust::CudaApiVersion::get()?.major() as u32)
}

/// A hold on the context that PyTorch, TensorRT and the CUDA runtime use. cust's own type for it
/// would replace the thread's current context.
pub struct PrimaryContext {
    device: Device,
    handle: usize,
}

impl PrimaryContext {
    pub fn retain(ordinal: u32) -> Result<Self> {
        let device = Device::get_device(ordinal)?;
        let mut handle = ptr::null_mut();
        // SAFETY: `handle` is writable.
        check(unsafe { sys::cuDevicePrimaryCtxRetain(&mut handle, device.as_raw()) })?;
        Ok(Self { device, handle: handle as usize })
    }

    pub fn handle(&self) -> CUcontext {
        self.handle as CUcontext
    }
}

impl Drop for PrimaryContext {
    fn drop(&mut self) {
        // SAFETY: balances the retain that made this value.
        unsafe { sys::cuDevicePrimaryCtxRelease_v2(self.device.as_raw()) };
    }
}

/// A CUDA context, and the modules that are loaded into it.
pub struct Context {
    handle: usize,
    compute_major: i32,
    /// The compute capability whose code it runs.
    pub(super) code_major: i32,
    pub(super) multiprocessors: usize,
    pub(super) modules: Modules,
    _owner: Box<dyn Send + Sync>,
}

impl Context {
    /// The one value for `handle`, so that all its users share their modules.
    ///
    /// # Safety
    /// `handle` is a context on GPU `ordinal`, and stays valid while `owner` lives.
    pub unsafe fn shared(
        handle: CUcontext,
        ordinal: u32,
        owner: impl Send + Sync + 'static,
    ) -> Result<Arc<Self>> {
        static LIVE: Mutex<Vec<(usize, Weak<Context>)>> = Mutex::new(Vec::new());
        let handle = handle as usize;
        let mut live = LIVE.lock();
        live.retain(|(_, context)| context.strong_count() > 0);
        let mut same = live.iter().filter(|(known, _)| *known == handle);
        if let Some(context) = same.find_map(|(_, context)| context.upgrade()) {
            return Ok(context);
        }
        let device = Device::get_device(ordinal)?;
        let compute_major = device.get_attribute(DeviceAttribute::ComputeCapabilityMajor)?;
        // The variable lets a new card test the code that old ones run.
        let code_major = match std::env::var("CUDAVISION_PTX").as_deref() {
            Ok("sm_61") => 6,
            Ok("sm_80") => compute_major.min(8),
            _ => compute_major,
        };
        let context = Arc::new(Self {
            handle,
            compute_major,
            code_major,
            multiprocessors: device.get_attribute(DeviceAttribute::MultiprocessorCount)? as usize,
            modules: Modules::default(),
            _owner: Box::new(owner),
        });
        live.push((handle, Arc::downgrade(&context)));
        Ok(context)
    }

    pub fn handle(&self) -> CUcontext {
        self.handle as CUcontext
    }

    /// Enough to tell models of GPU apart.
    pub fn description(&self) -> String {
        format!("sm_{}x with {} multiprocessors", self.compute_major, self.multiprocessors)
    }

    /// In bytes.
    pub fn free_memory(&self) -> Result<usize> {
        let (_current, mut free, mut total) = (self.enter()?, 0, 0);
        // SAFETY: both are writable.
        check(unsafe { sys::cuMemGetInfo_v2(&mut free, &mut total) }).map(|()| free)
    }

    pub(super) fn enter(&self) -> Result<Current<'_>> {
        // SAFETY: `_owner` keeps the context valid.
        check(unsafe { sys::cuCtxPushCurrent_v2(self.handle()) })?;
        Ok(Current(PhantomData))
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        let _current = self.enter();
        self.modules.unload();
    }
}

/// Keeps a context current on this thread.
pub(super) struct Current<'a>(PhantomData<*const &'a ()>);

impl Drop for Current<'_> {
    fn drop(&mut self) {
        // SAFETY: balances the push that made this value, on the same thread.
        unsafe { sys::cuCtxPopCurrent_v2(&mut ptr::null_mut()) };
    }
}

/// A driver object that is dropped with its context current.
pub(super) struct InContext<T> {
    value: ManuallyDrop<T>,
    context: Arc<Context>,
}

impl<T> InContext<T> {
    pub(super) fn new(context: &Arc<Context>, value: T) -> Self {
        Self { value: ManuallyDrop::new(value), context: context.clone() }
    }
}

impl<T> Deref for InContext<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for InContext<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

impl<T> Drop for InContext<T> {
    fn drop(&mut self) {
        let _current = self.context.enter();
        // SAFETY: the value is not used again.
        unsafe { ManuallyDrop::drop(&mut self.value) };
    }
}

//! Hands a tensor out as a DLPack capsule, which keeps its sample alive, and reads those of others.
#![allow(unsafe_code, reason = "implements a C interface")]

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;
use std::sync::Arc;

use gstcudavision::{DataType, Output, Sample, Tensor};
use pyo3::exceptions::PyBufferError;
use pyo3::ffi;
use pyo3::prelude::*;

const CPU: i32 = 1;
const CUDA: i32 = 2;
const READ_ONLY: u64 = 1;
/// By DLPack's code.
const KINDS: [&str; 3] = ["int", "uint", "float"];

#[repr(C)]
struct DlTensor {
    data: u64,
    device: [i32; 2],
    axes: i32,
    kind: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

/// `DLManagedTensor`.
#[repr(C)]
struct Legacy {
    tensor: DlTensor,
    context: *mut c_void,
    deleter: unsafe extern "C" fn(*mut Self),
}

/// `DLManagedTensorVersioned`.
#[repr(C)]
struct Versioned {
    version: [u32; 2],
    context: *mut c_void,
    deleter: unsafe extern "C" fn(*mut Self),
    flags: u64,
    tensor: DlTensor,
}

trait Managed {
    const CAPSULE: &CStr;
}

impl Managed for Legacy {
    const CAPSULE: &CStr = c"dltensor";
}

impl Managed for Versioned {
    const CAPSULE: &CStr = c"dltensor_versioned";
}

/// What an export keeps alive: the shape followed by the strides, and the sample that owns the
/// memory.
type Held = (Vec<i64>, Arc<Sample>);

#[repr(C)]
struct Export<M>(M, Held);

unsafe extern "C" fn delete<M>(managed: *mut M) {
    // SAFETY: `managed` is the first field of a leaked box, and the deleter runs only once.
    drop(unsafe { Box::from_raw(managed.cast::<Export<M>>()) });
}

/// A consumer that takes the tensor renames the capsule.
unsafe extern "C" fn delete_unless_taken<M: Managed>(capsule: *mut ffi::PyObject) {
    // SAFETY: Python passes our capsule, which under that name still owns the tensor.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, M::CAPSULE.as_ptr()) != 0 {
            delete::<M>(ffi::PyCapsule_GetPointer(capsule, M::CAPSULE.as_ptr()).cast());
        }
    }
}

fn capsule<M: Managed>(python: Python<'_>, managed: M, held: Held) -> PyResult<Bound<'_, PyAny>> {
    let export = Box::into_raw(Box::new(Export(managed, held)));
    // SAFETY: the name is static, and the box goes to the capsule or else is freed.
    unsafe {
        let capsule =
            ffi::PyCapsule_New(export.cast(), M::CAPSULE.as_ptr(), Some(delete_unless_taken::<M>));
        Bound::from_owned_ptr_or_err(python, capsule).inspect_err(|_| delete::<M>(export.cast()))
    }
}

/// `address` is that of the tensor's first element, on `device` or else on the host. It goes in
/// `data` with no offset, since PyTorch may ignore `byte_offset`.
pub fn export<'py>(
    python: Python<'py>,
    sample: &Arc<Sample>,
    tensor: &Tensor,
    (address, device): (u64, Option<u32>),
    is_versioned: bool,
) -> PyResult<Bound<'py, PyAny>> {
    let (name, bytes) = (tensor.data_type.name(), tensor.data_type.bytes());
    if tensor.strides.iter().any(|stride| stride % bytes != 0) {
        let strides = &tensor.strides;
        return Err(PyBufferError::new_err(format!("The strides {strides:?} split a {name}")));
    }
    let strides = tensor.strides.iter().map(|stride| stride / bytes);
    let numbers: Vec<_> = tensor.shape.iter().copied().chain(strides).map(|it| it as i64).collect();
    let kind = KINDS.iter().position(|kind| name.starts_with(kind));
    let tensor = DlTensor {
        data: address,
        device: device.map_or([CPU, 0], |device| [CUDA, device as i32]),
        axes: tensor.shape.len() as i32,
        kind: kind.expect("each type is of one of them") as u8,
        bits: 8 * bytes as u8,
        lanes: 1,
        shape: numbers.as_ptr(),
        strides: numbers[tensor.shape.len()..].as_ptr(),
        byte_offset: 0,
    };
    let (context, held) = (null_mut(), (numbers, sample.clone()));
    if !is_versioned {
        return capsule(python, Legacy { tensor, context, deleter: delete }, held);
    }
    // Device memory is not flagged read-only, since CuPy would refuse it.
    let flags = if device.is_none() { READ_ONLY } else { 0 };
    capsule(python, Versioned { version: [1, 0], context, deleter: delete, flags, tensor }, held)
}

/// Describes the tensor in a capsule that is not versioned, and leaves it to the capsule.
pub fn peek(name: &str, capsule: &Bound<'_, PyAny>, device: Option<u32>) -> PyResult<Output> {
    let refuse =
        |reason: &str| PyBufferError::new_err(format!("The model's output {name:?} {reason}"));
    // SAFETY: a capsule of that name holds such a struct, whose arrays have an item for each axis.
    let (tensor, shape, strides) = unsafe {
        let managed = ffi::PyCapsule_GetPointer(capsule.as_ptr(), Legacy::CAPSULE.as_ptr());
        let tensor =
            &managed.cast::<Legacy>().as_ref().ok_or_else(|| PyErr::fetch(capsule.py()))?.tensor;
        let list = |first: *const i64| {
            (!first.is_null()).then(|| std::slice::from_raw_parts(first, tensor.axes as usize))
        };
        (tensor, list(tensor.shape).unwrap_or_default(), list(tensor.strides))
    };
    if tensor.device != device.map_or([CPU, 0], |device| [CUDA, device as i32]) {
        return Err(refuse("is on another device than the first"));
    }
    let is_dense = |(axis, &stride): (usize, &i64)| {
        shape[axis] == 1
            || shape.contains(&0)
            || stride == shape[axis + 1..].iter().product::<i64>()
    };
    if !strides.unwrap_or_default().iter().enumerate().all(is_dense) {
        return Err(refuse("is not contiguous"));
    }
    let kind = KINDS.get(usize::from(tensor.kind)).filter(|_| tensor.lanes == 1);
    let data_type = kind.and_then(|kind| DataType::named(&format!("{kind}{}", tensor.bits)));
    Ok(Output {
        name: name.into(),
        data_type: data_type.ok_or_else(|| {
            refuse("is of no type that caps have: convert it to float32 or float16")
        })?,
        shape: shape.iter().map(|&side| side as usize).collect(),
        address: tensor.data + tensor.byte_offset,
    })
}

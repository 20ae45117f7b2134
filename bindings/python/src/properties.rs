//! Elements' properties, by paths such as `batch::sink_0::crop`.

use glib::translate::{ToGlibPtr, ToGlibPtrMut};
use gst::prelude::*;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyKeyError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyDict;

fn find(
    pipeline: &gst::Pipeline,
    path: &str,
    access: glib::ParamFlags,
) -> PyResult<(glib::Object, glib::ParamSpec)> {
    let found = (!path.contains('\0')).then(|| pipeline.lookup(path).ok()).flatten();
    let is_fixed = |spec: &glib::ParamSpec| {
        access == glib::ParamFlags::WRITABLE
            && spec.flags().contains(glib::ParamFlags::CONSTRUCT_ONLY)
    };
    found.filter(|(_, spec)| spec.flags().contains(access) && !is_fixed(spec)).ok_or_else(|| {
        let access = if access == glib::ParamFlags::READABLE { "readable" } else { "writable" };
        PyKeyError::new_err(format!("{path:?} is not element::property of a {access} property"))
    })
}

/// `text` has the syntax of a pipeline description, except that a string is taken verbatim.
#[allow(unsafe_code, reason = "the bindings check a value only by panicking")]
pub fn set(pipeline: &gst::Pipeline, path: &str, text: &str) -> PyResult<()> {
    let (object, spec) = find(pipeline, path, glib::ParamFlags::WRITABLE)?;
    let value = match spec.value_type() {
        _ if text.contains('\0') => None,
        // GStreamer would wrap a negative number around.
        glib::Type::U32 | glib::Type::U64 if text.trim_start().starts_with('-') => None,
        glib::Type::STRING => Some(text.to_value()),
        _ => glib::Value::deserialize_with_pspec(text, &spec).ok(),
    };
    // SAFETY: the value is of the property's type.
    let is_in_range = |value: &glib::Value| unsafe {
        let (spec, mut copy) = (spec.to_glib_none(), value.clone());
        glib::gobject_ffi::g_param_value_validate(spec.0, copy.to_glib_none_mut().0) == 0
    };
    let value = value.filter(is_in_range);
    let value = value.ok_or_else(|| PyValueError::new_err(format!("{path} cannot be {text:?}")))?;
    object.set_property_from_value(spec.name(), &value);
    Ok(())
}

pub fn get<'py>(
    python: Python<'py>,
    pipeline: &gst::Pipeline,
    path: &str,
) -> PyResult<Bound<'py, PyAny>> {
    let (object, spec) = find(pipeline, path, glib::ParamFlags::READABLE)?;
    to_python(python, &object.property_value(spec.name()))
}

fn to_python<'py>(python: Python<'py>, value: &glib::Value) -> PyResult<Bound<'py, PyAny>> {
    macro_rules! as_it_is {
        ($($kind:ty),*) => {$(
            if let Ok(plain) = value.get::<$kind>() {
                return plain.into_bound_py_any(python);
            }
        )*};
    }
    as_it_is!(bool, i32, u32, i64, u64, f32, f64, Option<&str>);
    if let Ok(structure) = value.get::<&gst::StructureRef>() {
        let fields = PyDict::new(python);
        for (name, value) in structure.iter() {
            fields.set_item(name.as_str(), to_python(python, value)?)?;
        }
        return Ok(fields.into_any());
    }
    if let Ok(array) = value.get::<gst::ArrayRef>() {
        let items: PyResult<Vec<_>> = array.iter().map(|item| to_python(python, item)).collect();
        return items?.into_bound_py_any(python);
    }
    value.serialize().ok().as_deref().into_bound_py_any(python)
}

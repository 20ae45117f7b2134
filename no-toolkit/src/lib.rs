//! Replaces the crate that cust's build script uses to find a CUDA toolkit and link `libcuda`.
//! Linking it would stop the plugin from loading without a driver, so the core's `driver.rs` opens
//! the driver at run time instead.

/// Emits no link instruction.
pub fn include_cuda() {}

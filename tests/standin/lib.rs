//! A `libcuda.so.1` for machines with no GPU, under which the real libgstcuda and our real CUDA
//! path run. It is stricter than a GPU: what is undefined there aborts the process here.
//! `docs/testing.md` says what it checks, and lists its environment variables.
#![allow(unsafe_code, reason = "is a C library")]

mod api;
mod driver;
mod kernel;
mod memory;
mod nvjpeg;
mod stream;

/// Ends the process, since the program has broken a rule of the driver or the hardware.
fn violation(what: impl std::fmt::Display) -> ! {
    eprintln!("stand-in driver: {what}");
    std::process::abort()
}

//! Programmatic dependent launch, from sm_90 on. A kernel's blocks are set up while the kernel
//! before it ends, and wait for its results in their first instruction. On an H100 that saves a job
//! 1 to 1.5 µs for each launch after its first.

use std::ffi::c_uint;

use cust::sys::CUstream;

pub const LEAST_COMPUTE_MAJOR: i32 = 9;

/// Makes the PTX of one kernel for sm_80 fit for such a launch. Clang 14 knows no sm_90.
pub fn adapt(ptx: &str) -> String {
    let (head, body) = ptx.split_once("\n{\n").expect("a kernel has a body");
    let lines = head.lines().map(|line| match line.split_once(' ') {
        Some((".version", _)) => line.max(".version 7.8"),
        Some((".target", _)) => ".target sm_90",
        _ => line,
    });
    let head = Vec::from_iter(lines).join("\n");
    // The next kernel is let in as this one's blocks end. Doing so at their start was up to 23% slower.
    format!("{head}\n{{\n\tgriddepcontrol.wait;\n{body}")
}

/// `CUlaunchAttribute`, which cust lacks.
#[repr(C)]
pub struct Attribute {
    id: c_uint,
    value: [u64; 8],
}

/// `CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION`, turned on.
static IS_DEPENDENT: Attribute = Attribute { id: 6, value: [1, 0, 0, 0, 0, 0, 0, 0] };

/// `CUlaunchConfig`.
#[repr(C)]
pub struct Config {
    grid: [c_uint; 3],
    block: [c_uint; 3],
    shared_bytes: c_uint,
    stream: CUstream,
    attributes: &'static Attribute,
    attribute_count: c_uint,
}

impl Config {
    pub fn new(grid: [c_uint; 3], block: [c_uint; 3], stream: CUstream) -> Self {
        Self { grid, block, shared_bytes: 0, stream, attributes: &IS_DEPENDENT, attribute_count: 1 }
    }
}

//! CUDA graphs, which replay many launches for the host's cost of one.
#![allow(unsafe_code, reason = "captures and replays work")]

use std::ptr;

use cust::sys::{self, CUgraphExec, CUstreamCaptureMode};

use super::context::InContext;
use super::driver::{check, cuStreamIsCapturing};
use super::{Queue, Result};

struct RawGraph(CUgraphExec);

// SAFETY: a graph belongs to a context, not to a thread.
unsafe impl Send for RawGraph {}

impl Drop for RawGraph {
    fn drop(&mut self) {
        // SAFETY: the graph is ours, and the driver lets a running one be destroyed.
        unsafe { sys::cuGraphExecDestroy(self.0) };
    }
}

pub struct Graph(InContext<RawGraph>);

impl Graph {
    /// Records what `work` queues, which then does not run. It fails if `work` waits for the stream.
    pub fn capture<T>(queue: &Queue<'_>, work: impl FnOnce() -> T) -> Result<(Self, T)> {
        let (stream, mut graph, mut ready) =
            (queue.stream().raw(), ptr::null_mut(), ptr::null_mut());
        // In the other modes, a decoder that allocates meanwhile would fail, or `work` itself.
        let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the stream is live, and the pointers are writable. The graph is destroyed once.
        unsafe {
            check(sys::cuStreamBeginCapture_v2(stream, mode))?;
            let result = work();
            check(sys::cuStreamEndCapture(stream, &mut graph))?;
            let made = check(sys::cuGraphInstantiate_v2(
                &mut ready,
                graph,
                ptr::null_mut(),
                ptr::null_mut(),
                0,
            ));
            sys::cuGraphDestroy(graph);
            made.map(|()| (Self(InContext::new(queue.context(), RawGraph(ready))), result))
        }
    }

    /// Ends a capture that a library has left open when it failed.
    pub fn abandon_capture(queue: &Queue<'_>) {
        let (stream, mut status, mut graph) = (queue.stream().raw(), 0, ptr::null_mut());
        // SAFETY: the stream is live, the pointers are writable, and a graph that is made is ours.
        unsafe {
            let is_open = check(cuStreamIsCapturing(stream, &mut status)).is_ok() && status != 0;
            if is_open && check(sys::cuStreamEndCapture(stream, &mut graph)).is_ok() {
                sys::cuGraphDestroy(graph);
            }
        }
    }

    /// # Safety
    /// All memory that the captured work used stays allocated until it has run again.
    pub unsafe fn launch(&self, queue: &Queue<'_>) -> Result<()> {
        // SAFETY: as the caller promises.
        check(unsafe { sys::cuGraphLaunch(self.0.0, queue.stream().raw()) })
    }
}

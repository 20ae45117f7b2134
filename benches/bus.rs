//! What a 1080p frame costs from and to system memory, in a pipeline. The floor is a pinned copy.
#![allow(unsafe_code, reason = "queues the floor's copies")]

use std::path::Path;
use std::time::Instant;

use cudavision_core::gpu::{
    Context, DeviceMemory, Event, HostMemory, OwnedStream, PrimaryContext, Queue, device_count,
};
use gst::prelude::*;

use crate::{ROUND, ROUNDS, Running, median};

const NV12: &str = "format=NV12,width=1920,height=1080,framerate=30/1";
const PIXELS: usize = 1920 * 1080;
const ON_DEVICE: &str = "video/x-raw(memory:CUDAMemory)";

/// For one call of `step`. `finish` waits for all of them.
fn microseconds(mut step: impl FnMut(), finish: impl Fn()) -> f64 {
    median([(); ROUNDS].map(|()| {
        let (start, mut steps) = (Instant::now(), 0);
        while start.elapsed() < ROUND / 5 {
            step();
            steps += 1;
        }
        finish();
        start.elapsed().as_secs_f64() * 1e6 / f64::from(steps)
    }))
}

/// A copy of NV12 up, and one of RGB down.
fn floors() -> [f64; 2] {
    device_count().unwrap();
    let primary = PrimaryContext::retain(0).unwrap();
    // SAFETY: the hold keeps the handle valid.
    let context = unsafe { Context::shared(primary.handle(), 0, primary) }.unwrap();
    let stream = OwnedStream::new(&context).unwrap();
    let queue = Queue::enter(&context, stream.handle()).unwrap();
    let (device, done) =
        (DeviceMemory::zeroed(&queue, 3 * PIXELS).unwrap(), Event::for_threads(&queue).unwrap());
    let (mut host, wait) =
        (HostMemory::allocate(&queue, 3 * PIXELS).unwrap(), || done.synchronize(&queue).unwrap());
    let up = microseconds(|| device.write(&queue, &host[..PIXELS * 3 / 2]).unwrap(), wait);
    // SAFETY: the sizes agree, and the copies are waited for.
    [up, microseconds(|| unsafe { host.fetch(&queue, device.address()) }.unwrap(), wait)]
}

/// Feeds `element` by hand, so that no source's work is timed. With no `frame`, each comes from the
/// pool that it offers. Also gives its last output.
fn through(element: &str, memories: [&str; 2], frame: Option<&gst::Buffer>) -> (f64, gst::Buffer) {
    let description =
        format!("{element} name=it ! {} ! fakesink name=sink async=false", memories[1]);
    let job = Running::new(&description, Path::new(""));
    job.0.set_context(&gstcudavision::primary_context(0).unwrap());
    job.play();
    let input = job.0.by_name("it").unwrap().static_pad("sink").unwrap();
    let caps: gst::Caps = format!("{},{NV12}", memories[0]).parse().unwrap();
    input.send_event(gst::event::StreamStart::new("frames"));
    input.send_event(gst::event::Caps::new(&caps));
    input.send_event(gst::event::Segment::new(&gst::FormattedSegment::<gst::ClockTime>::new()));
    let pool = frame.is_none().then(|| {
        let mut query = gst::query::Allocation::new(Some(&caps), true);
        assert!(input.query(&mut query));
        let pool = query.allocation_pools().next().unwrap().0.unwrap();
        pool.set_active(true).map(|()| pool).unwrap()
    });
    let next = || frame.cloned().or_else(|| pool.as_ref()?.acquire_buffer(None).ok()).unwrap();
    let last = || {
        job.0
            .by_name("sink")
            .unwrap()
            .property::<gst::Sample>("last-sample")
            .buffer_owned()
            .unwrap()
    };
    let time =
        microseconds(|| _ = input.chain(next()).unwrap(), || drop(last().map_readable().unwrap()));
    pool.inspect(|pool| pool.set_active(false).unwrap());
    (time, last())
}

pub fn table() {
    let ([up, down], ours) = (floors(), "cudayuv2rgb backend=cuda");
    let (pageable, upwards) =
        (gst::Buffer::from_slice(vec![99; PIXELS * 3 / 2]), ["video/x-raw", ON_DEVICE]);
    let (upstream, on_device) = through("cudaupload", upwards, Some(&pageable));
    println!(
        "| A 1080p frame through `cudayuv2rgb` | µs | Beside | µs | Ratio |\n| --- | --: | --- | --: | --: |"
    );
    for (title, (time, _), beside, other) in [
        ("NV12 up, from our pool", through(ours, upwards, None), "a pinned copy", up),
        (
            "NV12 up, from other memory",
            through(ours, upwards, Some(&pageable)),
            "`cudaupload`",
            upstream,
        ),
        (
            "RGB down",
            through(ours, [ON_DEVICE, "video/x-raw,format=RGB"], Some(&on_device)),
            "a pinned copy",
            down,
        ),
    ] {
        println!("| {title} | {time:.0} | {beside} | {other:.0} | {:.2} |", time / other);
    }
}

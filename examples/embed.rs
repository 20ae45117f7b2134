//! Reads batches in an application, with no copy.
//!
//!     embed URI...

use gst::prelude::*;
use gstcudavision::Sample;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> Result<()> {
    let uris: Vec<_> = std::env::args().skip(1).collect();
    if uris.is_empty() {
        return Err("usage: embed URI...".into());
    }
    gstcudavision::register()?;
    let make = |name| gst::ElementFactory::make(name);
    let (pipeline, batcher) = (gst::Pipeline::new(), make("cudabatch").build()?);
    let sink = gst_app::AppSink::builder().sync(false).max_buffers(2).build();
    pipeline.add_many([&batcher, sink.upcast_ref()])?;
    batcher.link(&sink)?;
    for uri in uris {
        let camera = make("cudaurisrc").property("uri", uri).build()?;
        pipeline.add(&camera)?;
        camera.link(&batcher)?;
    }
    let result = run(&pipeline, &sink);
    pipeline.set_state(gst::State::Null)?;
    result
}

fn run(pipeline: &gst::Pipeline, sink: &gst_app::AppSink) -> Result<()> {
    // A failure to start is reported on the bus, with its cause.
    let _ = pipeline.set_state(gst::State::Playing);
    let bus = pipeline.bus().expect("a pipeline has one");
    loop {
        if let Some(sample) = sink.try_pull_sample(gst::ClockTime::from_mseconds(100)) {
            describe(&Sample::new(sample)?)?;
        }
        let end = bus.pop_filtered(&[gst::MessageType::Eos, gst::MessageType::Error]);
        match end.as_ref().map(|message| message.view()) {
            Some(gst::MessageView::Error(error)) => return Err(error.error().to_string().into()),
            Some(_) => return Ok(()),
            None => {}
        }
    }
}

#[allow(unsafe_code, reason = "names a CUDA stream")]
fn describe(batch: &Sample) -> Result<()> {
    let shape = &batch.tensors().next().expect("a batch is one tensor").shape;
    match batch.device() {
        // SAFETY: null is the default stream. A model that is queued on it next may read the tensor.
        Some(gpu) => println!("{shape:?} on GPU {gpu} at {:#x}", unsafe {
            batch.device_address(0, std::ptr::null_mut())?
        }),
        None => println!("{shape:?} on the host, from {}", batch.host_slice::<f32>(0)?[0]),
    }
    for slot in batch.slots() {
        let (width, height) = slot.source_size;
        println!("  camera {}, {width}x{height}, at {:.3}", slot.source, slot.pts.display());
    }
    Ok(())
}

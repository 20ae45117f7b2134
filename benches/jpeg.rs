//! `cudajpegdec` beside `nvjpegdec` and bare nvJPEG.
#![allow(unsafe_code, reason = "calls nvJPEG")]

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use cudavision_core::gpu::{
    Context, DeviceFrame, Event, OwnedStream, PrimaryContext, Queue, StreamHandle,
};
use cudavision_core::image::Extent;
use cudavision_core::ops::jpeg::nvjpeg::{self, Image, Object};
use gst::prelude::*;

use crate::{ROUNDS, Running, SINK, for_each, median, rate_of};

const STREAMS: usize = 12;
const ROUND: Duration = Duration::from_millis(700);
const CAPS: &str = "image/jpeg,width=1920,height=1080,framerate=30/1";

/// Two states take turns, so that the engines never wait for the host.
fn bare(photos: &[Vec<u8>]) -> [f64; 2] {
    let primary = PrimaryContext::retain(0).unwrap();
    // SAFETY: the hold keeps the handle valid.
    let context = unsafe { Context::shared(primary.handle(), 0, primary) }.unwrap();
    let queue = Queue::enter(&context, StreamHandle::DEFAULT).unwrap();
    let batch = photos.iter().cycle().take(STREAMS);
    let (starts, lengths): (Vec<_>, Vec<_>) = batch.map(|it| (it.as_ptr(), it.len())).unzip();
    // Rows as GStreamer's pool lays them out.
    let planes = [1080, 540, 540].map(|rows| Extent { row_bytes: 2048, rows });
    let frames = [(); 2 * STREAMS].map(|()| DeviceFrame::allocate(&queue, &planes).unwrap());
    let mut targets = frames.each_ref().map(|frame| Image::of(frame.planes()));
    let count = AtomicU64::default();
    // SAFETY: the states are dropped before the handle, and all outlives the waits.
    unsafe {
        let create = |made: &mut _| nvjpeg::create(nvjpeg::BACKEND_HARDWARE, 0, 0, 0, made);
        let handle = Object::new(&queue, create, nvjpeg::destroy).unwrap();
        let lanes = [(); 2].map(|()| {
            let state = Object::state(&queue, &handle).unwrap();
            nvjpeg::begin_batch(handle.raw, state.raw, STREAMS as i32, 1, nvjpeg::OUTPUT_YUV)
                .unwrap();
            (state, OwnedStream::new(&context).unwrap(), Event::for_threads(&queue).unwrap())
        });
        medians(&count, || {
            let (start, starts, lengths) = (Instant::now(), starts.as_ptr(), lengths.as_ptr());
            while start.elapsed() < ROUND {
                for ((state, stream, done), targets) in
                    lanes.iter().zip(targets.chunks_mut(STREAMS))
                {
                    let (targets, raw) = (targets.as_mut_ptr(), stream.handle().raw() as _);
                    done.wait().unwrap();
                    nvjpeg::decode_batch(handle.raw, state.raw, starts, lengths, targets, raw)
                        .unwrap();
                    done.record(stream.handle()).unwrap();
                    count.fetch_add(STREAMS as u64, Ordering::Relaxed);
                }
            }
            lanes.iter().for_each(|(.., done)| done.wait().unwrap());
        })
    }
}

/// A first round warms up.
fn medians(count: &AtomicU64, mut round: impl FnMut()) -> [f64; 2] {
    round();
    let rounds = [(); ROUNDS].map(|()| rate_of(count, &mut round));
    [0, 1].map(|figure| median(rounds.map(|round| round[figure])))
}

fn in_pipeline(photos: &[Vec<u8>], decoder: &str, streams: usize) -> [f64; 2] {
    let branch = |index| {
        format!(
            "appsrc name=camera{index} format=time caps={CAPS} ! {decoder} name=decoder{index} ! video/x-raw(memory:CUDAMemory) ! {SINK}"
        )
    };
    let (job, count) =
        (Running::new(&for_each(streams, branch), Path::new("")), Arc::<AtomicU64>::default());
    for index in 0..streams {
        let photos: Vec<_> = photos.iter().cloned().map(gst::Buffer::from_slice).collect();
        let mut frames = (0..).map(move |number: usize| {
            let mut frame = photos[(index + number) % photos.len()].copy();
            frame.make_mut().set_pts(gst::ClockTime::SECOND * number as u64 / 30);
            frame
        });
        let feed = gst_app::AppSrcCallbacks::builder()
            .need_data(move |source, _| _ = source.push_buffer(frames.next().unwrap()));
        let source = job.0.by_name(&format!("camera{index}")).unwrap();
        source.downcast::<gst_app::AppSrc>().unwrap().set_callbacks(feed.build());
        let count = count.clone();
        job.watch(&format!("decoder{index}"), "src", move |_| {
            _ = count.fetch_add(1, Ordering::Relaxed)
        });
    }
    job.preroll();
    medians(&count, || job.wait(ROUND))
}

pub fn table(paths: &[&str]) {
    let photos: Vec<_> = paths.iter().map(|path| std::fs::read(path).unwrap()).collect();
    let kilobytes = photos.concat().len() / photos.len() / 1000;
    println!("| 1080p JPEG of {kilobytes} kB | Frames/s | CPU µs a frame |\n| --- | --: | --: |");
    let print =
        |title: String, [rate, cpu]: [f64; 2]| println!("| {title} | {rate:.0} | {cpu:.0} |");
    for streams in [STREAMS, 1] {
        for decoder in ["cudajpegdec", "nvjpegdec"] {
            print(format!("{streams} x `{decoder}`"), in_pipeline(&photos, decoder, streams));
        }
    }
    // As many frames in flight as nvJPEG alone has.
    let twice = 2 * STREAMS;
    print(format!("{twice} x `cudajpegdec`"), in_pipeline(&photos, "cudajpegdec", twice));
    print(format!("nvJPEG alone, in batches of {STREAMS}"), bare(&photos));
}

//! Contexts, and the order of work on streams.

use std::time::Duration;

use gst::prelude::*;

use crate::support::cuda::Gate;
use crate::support::*;

trials! {
    #![Timed]
    Gpu => [pipelines_share_one_context, the_applications_context_is_used, a_foreign_context_is_adopted],
    Gpu if cuda::gpu_count() > 1 => [cuda_device_id_picks_the_gpu, input_from_another_gpu],
    WholeGpu => [a_waiting_thread_sleeps],
    WholeGpu if cuda::is_stand_in() => [steady_state_only_launches],
    Gpu if has_streams() => [one_stream_spreads_from_sink_to_source],
    WholeGpu if has_streams() => [a_slow_producer_is_waited_for, a_slow_consumer_keeps_its_input, input_with_no_stream_is_kept_but_not_waited_for],
}

fn on_device(pipeline: &Pipeline, frame: &Frame) -> gst::Sample {
    pipeline.play().unwrap();
    pipeline.exchange(&frame.sample())
}

fn uploader(backend: Backend) -> Pipeline {
    Pipeline::around(backend, &format!("cudamorph iterations=0 ! {CUDA_VIDEO}"))
}

fn pipelines_share_one_context(backend: Backend) {
    let frame = Frame::noise("NV12", (16, 16));
    let pipelines = [(); 16].map(|()| uploader(backend));
    let contexts = pipelines
        .each_ref()
        .map(|pipeline| cuda::context_of(on_device(pipeline, &frame).buffer().unwrap()));
    assert!(contexts.iter().all(|context| *context == contexts[0]));
}

fn the_applications_context_is_used(backend: Backend) {
    let (frame, context, pipeline) =
        (Frame::noise("NV12", (16, 16)), cuda::new_context(0), uploader(backend));
    pipeline.set_context(&context);
    let sample = on_device(&pipeline, &frame);
    assert_eq!(cuda::context_of(sample.buffer().unwrap()), cuda::object_of(&context));
    Frame::from_sample(&sample).assert_equals(&frame, "a copy");
}

/// Feeds a consumer from `producers` in turn. `stays` says if it must keep to its own GPU.
fn assert_follows(backend: Backend, producers: [Pipeline; 2], settings: &str, stays: Option<u32>) {
    let (frame, chain) =
        (Frame::noise("NV12", (66, 34)), format!("cudayuv2rgb {settings} ! cudamorph {settings}"));
    let consumer = Pipeline::around(backend, &format!("{chain} ! {CUDA_VIDEO}"));
    consumer.play().unwrap();
    for producer in producers.iter().cycle().take(4) {
        let input = on_device(producer, &frame);
        let output = consumer.exchange(&input);
        if let Some(gpu) = stays {
            assert_eq!(gpu_of(&output), gpu);
        } else {
            assert_eq!(
                cuda::context_of(output.buffer().unwrap()),
                cuda::context_of(input.buffer().unwrap())
            );
        }
        // Only a frame from another GPU may come through the host.
        assert_eq!(
            cuda::is_only_on_device(input.buffer().unwrap()),
            gpu_of(&input) == gpu_of(&output)
        );
        Frame::from_sample(&output).assert_equals(&expected(&frame, &chain, "RGB"), &chain);
    }
}

fn gpu_of(sample: &gst::Sample) -> u32 {
    cuda::context_of(sample.buffer().unwrap()).property("cuda-device-id")
}

fn a_foreign_context_is_adopted(backend: Backend) {
    for settings in ["", "cuda-device-id=0"] {
        let producers = [uploader(backend), uploader(backend)];
        producers[1].set_context(&cuda::new_context(0));
        assert_follows(backend, producers, settings, None);
    }
}

fn uploader_on(backend: Backend, gpu: u32) -> Pipeline {
    Pipeline::around(
        backend,
        &format!("cudamorph iterations=0 cuda-device-id={gpu} ! {CUDA_VIDEO}"),
    )
}

fn cuda_device_id_picks_the_gpu(backend: Backend) {
    for gpu in [0, 1] {
        let pipeline = uploader_on(backend, gpu);
        pipeline.set_context(&cuda::new_context(1 - gpu));
        assert_eq!(gpu_of(&on_device(&pipeline, &Frame::noise("NV12", (16, 16)))), gpu);
    }
}

fn input_from_another_gpu(backend: Backend) {
    for (settings, stays) in
        [("", None), ("cuda-device-id=0", Some(0)), ("cuda-device-id=1", Some(1))]
    {
        assert_follows(backend, [0, 1].map(|gpu| uploader_on(backend, gpu)), settings, stays);
    }
}

fn thread_cpu_time() -> Duration {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// With 20 ms of other work on the GPU ahead of each frame that has to be waited for.
fn a_waiting_thread_sleeps(backend: Backend) {
    const DELAY: Duration = Duration::from_millis(20);
    const FRAMES: u32 = 20;
    let (frame, pipeline) = (Frame::noise("GRAY8", (8, 8)), Pipeline::around(backend, "cudamorph"));
    let context = cuda::context_of(&cuda::upload(&[0]));
    on_device(&pipeline, &frame);
    let (sender, clocks) = std::sync::mpsc::channel();
    watch(&pipeline.ours()[0], "src", move |_| sender.send(thread_cpu_time()).unwrap());
    for _ in 0..=FRAMES {
        let gate = Gate::on_default_stream(&context, DELAY);
        pipeline.exchange(&frame.sample());
        assert!(!gate.is_closed());
    }
    let clocks: Vec<_> = clocks.try_iter().collect();
    let busy = clocks[FRAMES as usize] - clocks[0];
    assert!(busy < FRAMES * DELAY / 10, "{busy:?} of CPU time in {FRAMES} waits");
}

fn steady_state_only_launches(backend: Backend) {
    let chain =
        "cudayuv2rgb ! cudamorph operation=open ! cudaletterbox width=32 height=32 ! other/tensors";
    let (producer, consumer) = (uploader(backend), Pipeline::around(backend, chain));
    let input = on_device(&producer, &Frame::noise("NV12", (64, 36)));
    consumer.play().unwrap();
    drop([(); 3].map(|()| consumer.exchange(&input)));
    let counters =
        ["cuLaunchKernel", "waits", "allocations", "bytes up", "bytes down", "bytes within"];
    let before = counters.map(cuda::stand_in_count);
    (0..10).for_each(|_| drop(consumer.exchange(&input)));
    let after = counters.map(cuda::stand_in_count);
    let waits = if has_streams() { 0 } else { 3 };
    assert_eq!(
        std::array::from_fn(|index| after[index] - before[index]),
        [3 * 10, waits * 10, 0, 0, 0, 0]
    );
}

fn one_stream_spreads_from_sink_to_source(backend: Backend) {
    let chain = "cudaupload ! cudamorph ! video/x-raw(memory:CUDAMemory),format=GRAY8 ! cudamorph ! cudaletterbox ! other/tensors";
    let pipeline = Pipeline::around(backend, chain);
    let (sender, streams) = std::sync::mpsc::channel();
    for element in pipeline.ours() {
        let sender = sender.clone();
        watch(&element, "sink", move |buffer| sender.send(cuda::stream_of(buffer)).unwrap());
    }
    let last =
        cuda::stream_of(on_device(&pipeline, &Frame::noise("NV12", (16, 16))).buffer().unwrap());
    assert_ne!(last, 0);
    assert_eq!(streams.try_iter().collect::<Vec<_>>(), [last; 3]);
}

/// Two pipelines, the second fed by the first and on a stream of its own.
struct Relay {
    producer: Pipeline,
    consumer: Pipeline,
    /// A buffer of each, by which to find its stream.
    markers: [gst::Sample; 2],
}

impl Relay {
    fn frame(level: u8) -> Frame {
        Frame::filled("RGBA", (64, 64), level)
    }

    fn new(backend: Backend, producer: Pipeline) -> Self {
        let consumer = uploader(backend);
        // Given system memory first, the consumer cannot take up the producer's stream.
        let consumed = on_device(&consumer, &Self::frame(0));
        producer.set_context(&cuda::offer_of(&cuda::context_of(consumed.buffer().unwrap())));
        let markers = [on_device(&producer, &Self::frame(0)), consumed];
        let relay = Self { producer, consumer, markers };
        assert_ne!(relay.stream(0), relay.stream(1));
        // Enough buffers that no pool allocates, and so waits, while a stream is held up.
        drop([0; 4].map(|level| relay.producer.exchange(&Self::frame(level).sample())));
        drop([0; 4].map(|level| relay.pass(level)));
        relay
    }

    fn stream(&self, side: usize) -> usize {
        cuda::stream_of(self.markers[side].buffer().unwrap())
    }

    fn pass(&self, level: u8) -> gst::Sample {
        let frame = Self::frame(level);
        let produced = self.producer.exchange(&frame.sample()).buffer_owned().unwrap();
        // Under the same caps as before, so that the consumer does not negotiate again.
        self.consumer.exchange(&frame.sample_of(produced))
    }

    /// Passes more frames than the producer has buffers, while one side's stream is 50 ms late.
    fn assert_right_with_delay(&self, side: usize) {
        for first in [10, 20, 30] {
            let marker = self.markers[side].buffer().unwrap();
            let _gate = Gate::on_stream_of(marker, Duration::from_millis(50));
            let outputs: Vec<_> = (first..first + 10).map(|level| self.pass(level)).collect();
            for (output, level) in outputs.iter().zip(first..) {
                assert_eq!(cuda::stream_of(output.buffer().unwrap()), self.stream(1));
                Frame::from_sample(output).assert_equals(&Self::frame(level), "the relayed frame");
            }
        }
    }
}

fn a_slow_producer_is_waited_for(backend: Backend) {
    Relay::new(backend, uploader(backend)).assert_right_with_delay(0);
}

fn a_slow_consumer_keeps_its_input(backend: Backend) {
    Relay::new(backend, uploader(backend)).assert_right_with_delay(1);
}

fn input_with_no_stream_is_kept_but_not_waited_for(backend: Backend) {
    let relay =
        Relay::new(backend, Pipeline::around(backend, &format!("cudaupload ! {CUDA_VIDEO}")));
    assert_eq!(relay.stream(0), 0);
    relay.assert_right_with_delay(1);
    // It does wait while the thread that lets go of earlier inputs is several behind.
    eventually("a frame that passes a closed gate", || {
        let gate = Gate::on_stream_of(relay.markers[1].buffer().unwrap(), Duration::from_secs(2));
        let _output = relay.pass(1);
        gate.is_closed()
    });
}

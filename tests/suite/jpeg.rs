//! `cudajpegdec` on good frames, against libjpeg-turbo; and PNG, which stays with `pngdec`.

use std::sync::OnceLock;
use std::time::Duration;

use gst::prelude::*;

use crate::support::cameras::SINK;
use crate::support::cuda::Gate;
use crate::support::*;

trials! {
    EachBackend => [
        each_layout_leaves_as_it_is_stored,
        rgb_and_luma_are_given_on_request,
        sizes_and_layouts_change_mid_stream,
        frames_grow_and_shrink_by_megabytes,
        bytes_may_be_cut_anywhere,
        a_photo_is_one_frame_whatever_follows_in_its_file,
        many_streams_keep_their_own_frames,
        png_is_uploaded,
        exif_turns_the_picture,
    ],
    EachBackend if std::env::var_os(FOLDER).is_some() => [each_file_of_a_folder_agrees_or_is_refused],
    Gpu if cuda::gpu_count() > 1 && cuda::is_stand_in() => [a_card_with_no_engines_uses_kernels],
    Gpu if cuda::is_stand_in() => [an_nvjpeg_that_does_not_start_gives_way_to_the_next],
    Gpu if !cuda::is_stand_in() => [large_streams_keep_their_own_frames],
    WholeGpu if cuda::is_stand_in() => [streams_share_batches, a_stream_pins_its_memory_once],
    WholeGpu if has_streams() => [a_recycled_buffer_is_not_written_before_it_is_read],
}

/// Names a folder of JPEG files, such as github.com/robert-ancell/jpegsuite.
const FOLDER: &str = "CUDAVISION_JPEG_FOLDER";
/// Inverse DCTs may round differently. In RGB, chroma's differences add to that, nearly doubled.
const STORED_LEVELS: u8 = 1;
const RGB_LEVELS: u8 = 4;

/// `options` are those of `encoded` in `tests/oracle_jpeg.py`.
pub fn encoded(size: (u32, u32), options: &str) -> Vec<u8> {
    expected(&Frame::new("scene", size, Vec::new()), options, "JPEG").bytes
}

pub fn by_libjpeg(jpeg: &[u8], format: &str) -> Frame {
    expected(&Frame::new("JPEG", (1, 1), jpeg.into()), "", format)
}

/// A real nvJPEG takes a second to start, so from the first sample on one decoder stays open.
pub fn sample(jpeg: &[u8]) -> gst::Sample {
    static OPEN: OnceLock<Pipeline> = OnceLock::new();
    if cuda::has_gpu() && !cuda::is_stand_in() {
        OPEN.get_or_init(|| {
            let pipeline = Pipeline::around(Backend::Cuda, "cudajpegdec");
            pipeline.play().unwrap();
            pipeline.exchange(&plain_sample(&encoded((8, 8), "sampling=420")));
            pipeline
        });
    }
    plain_sample(jpeg)
}

fn plain_sample(jpeg: &[u8]) -> gst::Sample {
    let caps = gst::Caps::builder("image/jpeg").field("framerate", gst::Fraction::new(25, 1));
    let buffer = gst::Buffer::from_slice(jpeg.to_vec());
    gst::Sample::builder().buffer(&buffer).caps(&caps.build()).build()
}

pub fn stat(pipeline: &Pipeline, name: &str) -> u64 {
    pipeline.ours()[0].property::<gst::Structure>("stats").get(name).unwrap()
}

#[track_caller]
pub fn assert_is_decoded(made: &gst::Sample, jpeg: &[u8], what: &str) {
    let mut made = Frame::from_sample(made);
    if ["RGB", "BGR"].contains(&&*made.format) {
        return made.assert_within(RGB_LEVELS, &by_libjpeg(jpeg, &made.format), what);
    }
    made.bytes.truncate((made.width * made.height) as usize);
    let luma = Frame::new("GRAY8", made.size(), made.bytes);
    luma.assert_within(STORED_LEVELS, &by_libjpeg(jpeg, "GRAY8"), what);
}

fn best_memory(backend: Backend) -> &'static str {
    if backend == Backend::Cuda { CUDA_VIDEO } else { "video/x-raw" }
}

fn each_layout_leaves_as_it_is_stored(backend: Backend) {
    let layouts = [("420", "I420"), ("422", "Y42B"), ("444", "Y444"), ("grey", "GRAY8")];
    for (sampling, format) in layouts.into_iter().chain([("440", "Y444"), ("411", "Y444")]) {
        let pipeline =
            Pipeline::around(backend, &format!("cudajpegdec ! {}", best_memory(backend)));
        let converter =
            Pipeline::around(backend, "cudayuv2rgb chroma=linear ! video/x-raw,format=RGB");
        pipeline.play().and_then(|()| converter.play()).unwrap();
        let sizes = [(1, 1), (33, 17), (8, 9), (241, 50), (1030, 7)];
        for size in sizes {
            for more in ["", "progressive=1", "restarts=2"] {
                let options = format!("sampling={sampling} {more}");
                let jpeg = encoded(size, &options);
                let made = pipeline.exchange(&sample(&jpeg));
                assert_eq!(made.caps().unwrap().structure(0).unwrap().get("format"), Ok(format));
                assert_eq!(
                    cuda::is_only_on_device(made.buffer().unwrap()),
                    backend == Backend::Cuda
                );
                // Its chroma, and what its caps say of the colours.
                assert_is_decoded(&converter.exchange(&made), &jpeg, &options);
                assert_is_decoded(&made, &jpeg, &options);
            }
        }
        let [by_hardware, by_kernels, by_cpu] =
            ["by-hardware", "by-kernels", "by-cpu"].map(|it| stat(&pipeline, it));
        let count = sizes.len() as u64;
        if backend == Backend::Cuda && layouts.contains(&(sampling, format)) {
            assert!(
                [(2 * count, count), (0, 3 * count)].contains(&(by_hardware, by_kernels)),
                "{sampling}: {by_hardware} {by_kernels}"
            );
        } else {
            assert_eq!(by_cpu, 3 * count);
        }
        assert_eq!(pipeline.warnings(), [""; 0]);
    }
}

fn rgb_and_luma_are_given_on_request(backend: Backend) {
    for sampling in ["420", "422", "440", "grey", "rgb"] {
        let jpeg = encoded((67, 35), &format!("sampling={sampling}"));
        for format in ["RGB", "BGR", "GRAY8"] {
            for memory in ["video/x-raw", best_memory(backend)] {
                let chain = format!("cudajpegdec ! {memory},format={format}");
                assert_is_decoded(
                    &convert_sample(backend, &sample(&jpeg), &chain),
                    &jpeg,
                    &format!("{sampling} {chain}"),
                );
            }
        }
    }
    let pipeline = Pipeline::around(backend, "cudajpegdec ! video/x-raw,format=Y42B");
    pipeline.assert_refuses(&sample(&encoded((8, 8), "sampling=420")), "downstream takes none of");
}

fn assorted() -> Vec<Vec<u8>> {
    let kinds = [
        ((64, 48), "420"),
        ((64, 48), "420 seed=1"),
        ((64, 48), "grey"),
        ((19, 71), "444 progressive=1"),
        ((320, 9), "422 restarts=1"),
    ];
    kinds.map(|(size, options)| encoded(size, &format!("sampling={options}"))).into()
}

fn sizes_and_layouts_change_mid_stream(backend: Backend) {
    let frames = assorted();
    let mut samples: Vec<_> = frames.iter().map(|jpeg| sample(jpeg)).collect();
    let times = (0..frames.len() as u64).map(|index| gst::ClockTime::from_mseconds(7 + 40 * index));
    for (sample, time) in samples.iter_mut().zip(times.clone()) {
        let mut buffer = sample.buffer().unwrap().copy();
        buffer.make_mut().set_pts(time);
        sample.make_mut().set_buffer(Some(&buffer));
    }
    for chain in ["cudajpegdec", "cudajpegdec ! cudayuv2rgb chroma=linear ! video/x-raw,format=BGR"]
    {
        let made = run(backend, chain, &samples).unwrap();
        assert!(made.iter().map(|it| it.buffer().unwrap().pts().unwrap()).eq(times.clone()));
        made.iter().zip(&frames).for_each(|(made, jpeg)| assert_is_decoded(made, jpeg, chain));
    }
}

fn frames_grow_and_shrink_by_megabytes(backend: Backend) {
    let comment = [&[0xff, 0xfe, 0xff, 0xff][..], &[b' '; 0xfffd]].concat();
    let pipeline = Pipeline::around(backend, "cudajpegdec");
    pipeline.play().unwrap();
    // 127 are just within the limit of pinned memory.
    for (seed, comments) in [0, 3, 0, 127, 128, 1].into_iter().enumerate() {
        let plain = encoded((64, 48), &format!("sampling=420 seed={seed}"));
        let jpeg = [&plain[..2], &comment.repeat(comments), &plain[2..]].concat();
        assert_is_decoded(&pipeline.exchange(&sample(&jpeg)), &plain, &format!("{comments} more"));
    }
}

fn bytes_may_be_cut_anywhere(backend: Backend) {
    let mut frames = assorted();
    let thumbnail = encoded((8, 8), "sampling=grey");
    let length = (thumbnail.len() as u16 + 2).to_be_bytes();
    frames[0].splice(2..2, [&[0xff, 0xe1][..], &length, &thumbnail].concat());
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, frames.join(&b"\r\n--frame\r\n\xff"[..])).unwrap();
    for block in [1, 2, 3, 101, 4096, 1 << 20] {
        let source = format!("filesrc location={} blocksize={block}", file.path().display());
        let pipeline = Pipeline::new(
            backend,
            &format!("{source} ! cudajpegdec ! appsink name=sink sync=false wait-on-eos=false"),
        );
        pipeline.play().unwrap();
        frames.iter().for_each(|jpeg| assert_is_decoded(&pipeline.pull(), jpeg, &source));
        pipeline.finish().unwrap();
        assert_eq!(stat(&pipeline, "drops"), 0);
    }
}

fn a_photo_is_one_frame_whatever_follows_in_its_file(backend: Backend) {
    let (photo, next) = (encoded((40, 30), "sampling=mpo"), encoded((9, 9), "sampling=grey"));
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, [&photo[..], &next].concat()).unwrap();
    let pipeline = Pipeline::new(
        backend,
        &format!("filesrc location={} ! cudajpegdec ! {SINK}", file.path().display()),
    );
    pipeline.play().unwrap();
    [photo, next].iter().for_each(|jpeg| assert_is_decoded(&pipeline.pull(), jpeg, "a frame"));
}

/// Each stream has two pictures of its own, which take turns.
fn run_side_by_side(backend: Backend, streams: u32, (width, height): (u32, u32), frames: usize) {
    let kinds = ["420", "grey", "422", "444"].iter().cycle().zip(0..streams);
    let start = |(sampling, index)| {
        let pictures = [index, streams + index].map(|seed| {
            encoded((width + index, height), &format!("sampling={sampling} seed={seed}"))
        });
        let pipeline = Pipeline::around(backend, "cudajpegdec");
        pipeline.play().unwrap();
        (pipeline, pictures)
    };
    let streams: Vec<_> = kinds.map(start).collect();
    for number in 0..frames {
        streams.iter().for_each(|(pipeline, it)| pipeline.push(&sample(&it[number % 2])));
    }
    for (pipeline, pictures) in &streams {
        let firsts = pictures.each_ref().map(|jpeg| {
            let made = pipeline.pull();
            assert_is_decoded(&made, jpeg, "its first frame");
            Frame::from_sample(&made)
        });
        for number in 2..frames {
            Frame::from_sample(&pipeline.pull()).assert_equals(&firsts[number % 2], "a later frame")
        }
    }
}

fn many_streams_keep_their_own_frames(backend: Backend) {
    run_side_by_side(backend, 40, (160, 120), 10);
}

/// Their copies to the device take long enough for the engines to overtake them, if they could.
fn large_streams_keep_their_own_frames(backend: Backend) {
    run_side_by_side(backend, 12, (1920, 1080), 10);
}

fn streams_share_batches(backend: Backend) {
    let before = cuda::stand_in_count("nvjpegDecodeBatched");
    run_side_by_side(backend, 12, (160, 120), 50);
    let batches = cuda::stand_in_count("nvjpegDecodeBatched") - before;
    assert!((1..12 * 50 / 2).contains(&batches), "{batches}");
}

fn a_stream_pins_its_memory_once(backend: Backend) {
    let pipeline = Pipeline::around(backend, &format!("cudajpegdec ! {CUDA_VIDEO}"));
    let jpeg = encoded((64, 48), "sampling=420");
    pipeline.play().unwrap();
    let before = cuda::stand_in_count("cuMemAllocHost_v2");
    (0..20).for_each(|_| _ = pipeline.exchange(&sample(&jpeg)));
    assert_eq!(cuda::stand_in_count("cuMemAllocHost_v2") - before, 1);
}

fn a_card_with_no_engines_uses_kernels(backend: Backend) {
    let (pipeline, jpeg) = (
        Pipeline::around(backend, "cudajpegdec cuda-device-id=1"),
        encoded((33, 17), "sampling=420"),
    );
    pipeline.play().unwrap();
    assert_is_decoded(&pipeline.exchange(&sample(&jpeg)), &jpeg, "on GPU 1");
    assert_eq!(stat(&pipeline, "by-kernels"), 1);
}

/// The consumer's kernel is held up while the decoder gets its buffer back.
fn a_recycled_buffer_is_not_written_before_it_is_read(backend: Backend) {
    let frames = [1, 2].map(|seed| encoded((64, 48), &format!("sampling=444 seed={seed}")));
    let decoder = Pipeline::around(backend, &format!("cudajpegdec ! {CUDA_VIDEO}"));
    let consumer = Pipeline::around(backend, &format!("cudayuv2rgb ! {CUDA_VIDEO},format=RGB"));
    decoder.play().and_then(|()| consumer.play()).unwrap();
    let memory_of = |made: &gst::Sample| made.buffer().unwrap().peek_memory(0).as_ptr();
    let mut recycled = 0;
    for round in 0..200 {
        let decoded = decoder.exchange(&sample(&frames[0]));
        let _gate = Gate::on_stream_of(decoded.buffer().unwrap(), Duration::from_millis(5));
        let (converted, memory) = (consumer.exchange(&decoded), memory_of(&decoded));
        drop(decoded);
        let later = [(); 4].map(|()| memory_of(&decoder.exchange(&sample(&frames[1]))));
        recycled += usize::from(later.contains(&memory));
        assert_is_decoded(&converted, &frames[0], &format!("round {round}"));
    }
    assert!(recycled > 100, "{recycled}");
}

fn png_is_uploaded(backend: Backend) {
    for format in ["GRAY8", "GRAY16_LE", "RGB", "RGBA"] {
        let picture = Frame::noise(format, (35, 19));
        let file = gst::Buffer::from_slice(expected(&picture, "", "PNG").bytes);
        let caps = gst::Caps::new_empty_simple("image/png");
        // It gives 16-bit grey with the high byte first.
        let swap = if format == "GRAY16_LE" {
            "! videoconvert dither=none ! video/x-raw,format=GRAY16_LE"
        } else {
            ""
        };
        let chain = format!("pngdec {swap} ! cudamorph ! {}", best_memory(backend));
        let made = convert_sample(
            backend,
            &gst::Sample::builder().buffer(&file).caps(&caps).build(),
            &chain,
        );
        Frame::from_sample(&made).assert_equals(&expected(&picture, "cudamorph", format), &chain);
    }
}

fn each_file_of_a_folder_agrees_or_is_refused(backend: Backend) {
    let files = files_under(std::env::var_os(FOLDER).unwrap().as_ref());
    let files: Vec<_> =
        files.iter().filter(|it| it.extension().is_some_and(|it| it == "jpg")).collect();
    assert!(!files.is_empty());
    for path in files {
        let (jpeg, name) = (std::fs::read(path).unwrap(), path.to_str().unwrap());
        let pipeline =
            Pipeline::around(backend, "cudajpegdec max-errors=0 ! video/x-raw,format=RGB");
        match pipeline.run(&[sample(&jpeg)]) {
            // libjpeg refuses a height that comes late. The suite has the same picture without.
            Ok(made) => {
                let plain = std::fs::read(name.replace("_dnl", "_grayscale")).unwrap();
                assert_is_decoded(&made[0], &plain, name)
            }
            Err(failure) => {
                let is_explained = |it: &&str| failure.ours.concat().contains(it);
                assert!(["12 bits", "4 components"].iter().any(is_explained), "{name}: {failure:?}")
            }
        }
    }
}

/// A frame with that EXIF orientation, in either byte order.
fn with_orientation(jpeg: &[u8], value: u8) -> Vec<u8> {
    let exif = match value % 2 {
        0 => [&b"MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01"[..], &[0, value, 0, 0, 0, 0, 0, 0]],
        _ => [&b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0"[..], &[value, 0, 0, 0, 0, 0, 0, 0]],
    };
    [&jpeg[..2], b"\xff\xe1\0\x22Exif\0\0", &exif.concat(), &jpeg[2..]].concat()
}

fn exif_turns_the_picture(backend: Backend) {
    let sizes = [((301, 75), "420"), ((66, 34), "420"), ((35, 130), "422"), ((33, 17), "444")];
    for (size, sampling) in sizes {
        let stored = encoded(size, &format!("sampling={sampling}"));
        let turned: Vec<_> = (1..=9).map(|value| with_orientation(&stored, value)).collect();
        let samples: Vec<_> = turned.iter().map(|jpeg| sample(jpeg)).collect();
        let decode = |chain: &str, samples: &[gst::Sample]| {
            let made = Pipeline::around(backend, &format!("cudajpegdec {chain}")).run(samples);
            Vec::from_iter(made.unwrap().iter().map(Frame::from_sample))
        };
        let (rgb, rgba) = (
            decode("! video/x-raw,format=RGB", &samples),
            decode("! video/x-raw,format=RGBA", &samples),
        );
        let from_yuv = decode("! cudayuv2rgb ! video/x-raw,format=RGB", &samples);
        for (index, jpeg) in turned.iter().enumerate() {
            let what = format!("{size:?} {sampling} with orientation {}", index + 1);
            let wanted = by_libjpeg(jpeg, "RGB");
            rgb[index].assert_within(RGB_LEVELS, &wanted, &what);
            let colours = rgba[index].bytes.chunks(4).flat_map(|pixel| &pixel[..3]);
            assert!(colours.eq(&rgb[index].bytes), "{what}");
            // Turning the planes must only move the pixels that they give.
            let chain = format!("orient={}", index + 1);
            from_yuv[index].assert_equals(&expected(&from_yuv[0], &chain, "RGB"), &what);
        }
    }
}

fn an_nvjpeg_that_does_not_start_gives_way_to_the_next(_: Backend) {
    let (folder, libraries) =
        (tempfile::tempdir().unwrap(), std::env::var("LD_LIBRARY_PATH").unwrap());
    let stand_in = std::env::split_paths(&libraries).next().unwrap().join("libnvjpeg.so.13");
    let link = |target: &std::path::Path, name| {
        std::os::unix::fs::symlink(target, folder.path().join(name))
    };
    // It loads, but has none of the functions.
    link(&plugin_path(), "libnvjpeg.so.13").and(link(&stand_in, "libnvjpeg.so.12")).unwrap();
    let name = "standin::jpeg::each_layout_leaves_as_it_is_stored";
    let mut test = trial::alone(name);
    let output = test
        .env("LD_LIBRARY_PATH", format!("{}:{libraries}", folder.path().display()))
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains(" 1 passed"), "{output:?}");
}

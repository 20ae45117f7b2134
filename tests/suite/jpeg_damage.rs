//! `cudajpegdec` on what bad cameras send.

use cudavision_core::image::{PlaneLayout, PlaneMut};
use cudavision_core::ops::jpeg::{Cut, Jpeg, Splitter};

use crate::jpeg::{assert_is_decoded, encoded, sample, stat};
use crate::leaks::assert_no_leak;
use crate::support::cameras::SINK;
use crate::support::*;

trials! {
    Nothing => [fuzzed_frames_are_decoded_or_refused, fuzzed_streams_are_cut_alike_in_any_blocks],
    EachBackend => [
        damaged_frames_are_dropped_and_counted,
        what_libjpeg_forgives_is_decoded,
        each_refusal_says_why,
        a_bad_file_keeps_its_place_in_a_series,
        a_lone_bad_file_is_an_error_that_says_why,
        max_errors_counts_frames_in_a_row,
        fuzzed_frames_do_not_stop_the_stream,
    ],
    GpuAlone if cuda::is_stand_in() => [each_failing_call_is_an_error_or_worked_around],
}

fn place_of(code: u8, jpeg: &[u8]) -> usize {
    jpeg.windows(2).position(|it| it == [0xff, code]).unwrap()
}

fn with(jpeg: &[u8], at: usize, removed: usize, bytes: &[u8]) -> Vec<u8> {
    [&jpeg[..at], bytes, &jpeg[at + removed..]].concat()
}

fn without_segments(code: u8, jpeg: &[u8]) -> Vec<u8> {
    let (mut kept, mut at) = (jpeg[..2].to_vec(), 2);
    while jpeg[at + 1] != 0xda {
        let length = 2 + usize::from(u16::from_be_bytes([jpeg[at + 2], jpeg[at + 3]]));
        kept.extend(jpeg[at..at + length].iter().filter(|_| jpeg[at + 1] != code));
        at += length;
    }
    [&kept, &jpeg[at..]].concat()
}

fn damaged_frames_are_dropped_and_counted(backend: Backend) {
    let good = [1, 2, 3].map(|seed| encoded((64, 48), &format!("sampling=420 seed={seed}")));
    let stray = with(&good[1], place_of(0xc0, &good[1]), 0, b"stray");
    let (short, headless) =
        (&good[0][..good[0].len() - 200], &good[0][place_of(0xda, &good[0]) + 14..]);
    let pipeline = Pipeline::around(backend, "cudajpegdec");
    pipeline.play().unwrap();
    [&good[0], &stray, short, headless, &good[2]].iter().for_each(|it| pipeline.push(&sample(it)));
    good.iter().for_each(|jpeg| assert_is_decoded(&pipeline.pull(), jpeg, "a good frame"));
    assert_eq!(stat(&pipeline, "drops"), 2);
    let wanted = ["(1 so far): it is cut short", "(2 so far): it has no JPEG header"];
    assert_eq!(pipeline.warnings(), wanted.map(|it| format!("Dropped a JPEG frame {it}")));
}

fn what_libjpeg_forgives_is_decoded(backend: Backend) {
    let pipeline = Pipeline::around(backend, "cudajpegdec max-errors=0 ! video/x-raw,format=RGB");
    pipeline.play().unwrap();
    for options in ["sampling=422", "sampling=grey", "sampling=420 restarts=1"] {
        let jpeg = encoded((33, 17), options);
        let (header, end) = (place_of(0xc0, &jpeg), jpeg.len() - 2);
        let late_height = with(&jpeg, end, 0, &[0xff, 0xdc, 0, 4, 0, 17]);
        for (what, odd) in [
            ("no Huffman tables", without_segments(0xc4, &jpeg)),
            ("no JFIF segment", without_segments(0xe0, &jpeg)),
            ("bytes ahead", with(&jpeg, 0, 0, b"\r\n")),
            ("bytes before the end", with(&jpeg, end, 0, &[0x12; 40])),
            ("padding", [&jpeg[..], &[0; 500]].concat()),
            ("fill bytes", with(&with(&jpeg, end, 0, &[0xff; 3]), header, 0, &[0xff; 3])),
            ("a late height", with(&late_height, header + 5, 2, &[0, 0])),
        ] {
            assert_is_decoded(
                &pipeline.exchange(&sample(&odd)),
                &jpeg,
                &format!("{options}, {what}"),
            );
        }
    }
    assert_eq!(stat(&pipeline, "by-cpu") == 0, backend == Backend::Cuda);
}

fn each_refusal_says_why(backend: Backend) {
    let jpeg = encoded((64, 48), "sampling=420 restarts=1");
    let (header, scan) = (place_of(0xc0, &jpeg), place_of(0xda, &jpeg));
    let (second, third) = (place_of(0xd1, &jpeg), place_of(0xd2, &jpeg));
    let end = jpeg.len() - 2;
    for (bad, cause) in [
        (with(&jpeg, header + 5, 4, &[0x40, 1, 0, 8]), "8x16385, but a side must be 1 to 16384"),
        (with(&jpeg, header + 5, 4, &[0xff; 4]), "65535x65535"),
        (with(&jpeg, header + 5, 4, &[0x40, 0, 0x40, 0]), "claims to be 16384x16384, with"),
        (with(&jpeg, header + 5, 2, &[0, 0]), "claims to be 64x0"),
        (with(&jpeg, header + 4, 1, &[12]), "12 bits"),
        (with(&jpeg, header + 1, 1, &[0xc9]), "arithmetic"),
        (with(&jpeg, header + 11, 1, &[0x02]), "frame header is malformed"),
        (with(&jpeg, header + 14, 1, &[0x31]), "do not divide"),
        (with(&jpeg, place_of(0xc4, &jpeg) + 5, 1, &[3]), "Huffman table is malformed"),
        (with(&jpeg, second, third - second, &[]), "a part is missing"),
        (with(&jpeg, end, 0, &jpeg[scan..end].repeat(100)), "more than 100 scans"),
        (with(&jpeg, third, 0, &jpeg), "cut short"),
        (without_segments(0xdb, &jpeg), "lacks quantisation table 0"),
        (without_segments(0xc0, &jpeg), "no frame header"),
        (encoded((8, 8), "sampling=cmyk"), "4 components"),
    ] {
        Pipeline::around(backend, "cudajpegdec max-errors=0").assert_refuses(&sample(&bad), cause);
    }
}

fn a_bad_file_keeps_its_place_in_a_series(backend: Backend) {
    let (folder, good) = (tempfile::tempdir().unwrap(), encoded((64, 48), "sampling=420"));
    let files = [&good[..900], &good, b"<html>Not found</html>", &good, b"", &good];
    for (index, bytes) in files.iter().enumerate() {
        std::fs::write(folder.path().join(format!("{index}.jpg")), bytes).unwrap();
    }
    let source = format!(
        "multifilesrc location={}/%d.jpg caps=image/jpeg,framerate=10/1",
        folder.path().display()
    );
    let pipeline = Pipeline::new(backend, &format!("{source} ! cudajpegdec ! {SINK}"));
    pipeline.play().unwrap();
    let times = [(); 3].map(|()| pipeline.pull().buffer().unwrap().pts().unwrap().mseconds());
    assert_eq!((times, stat(&pipeline, "drops")), ([100, 300, 500], 3));
}

fn a_lone_bad_file_is_an_error_that_says_why(backend: Backend) {
    let (file, good) = (tempfile::NamedTempFile::new().unwrap(), encoded((64, 48), "sampling=420"));
    let cmyk = encoded((8, 8), "sampling=cmyk");
    for (bytes, cause) in
        [(&good[..900], "cut short"), (b"<html>", "no JPEG header"), (&cmyk, "4 components")]
    {
        std::fs::write(&file, bytes).unwrap();
        let pipeline = Pipeline::new(
            backend,
            &format!("filesrc location={} ! cudajpegdec ! {SINK}", file.path().display()),
        );
        let failure = pipeline.play().and_then(|()| pipeline.finish()).unwrap_err();
        assert!(matches!(&failure.ours[..], [error] if error.contains(cause)), "{failure:?}");
    }
}

fn max_errors_counts_frames_in_a_row(backend: Backend) {
    let (good, bad) = (sample(&encoded((16, 16), "sampling=420")), sample(b"junk"));
    let stream = |pattern: &str| -> Vec<_> {
        pattern.chars().map(|it| if it == 'x' { bad.clone() } else { good.clone() }).collect()
    };
    assert_eq!(run(backend, "cudajpegdec max-errors=2", &stream("xx.xx.xx")).unwrap().len(), 2);
    let failure = run(backend, "cudajpegdec max-errors=2", &stream(".xxx.")).unwrap_err();
    assert!(failure.ours[0].contains("max-errors=2. The last: it has no JPEG header"));

    let pipeline = Pipeline::around(backend, "cudajpegdec");
    pipeline.play().unwrap();
    stream(&"x".repeat(500)).iter().for_each(|it| pipeline.push(it));
    pipeline.exchange(&good);
    assert!(stat(&pipeline, "drops") == 500 && (1..50).contains(&pipeline.warnings().len()));
}

/// Without end. `CUDAVISION_FUZZ_SEED` gives others.
fn fuzzed() -> impl Iterator<Item = Vec<u8>> {
    let kinds =
        ["420", "422 restarts=1", "grey progressive=1", "444 progressive=1", "411", "rgb", "mpo"];
    let seeds = kinds.map(|it| encoded((33, 17), &format!("sampling={it}")));
    let seed = std::env::var("CUDAVISION_FUZZ_SEED").map_or(0, |it| it.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(seed);
    std::iter::repeat_with(move || {
        let mut jpeg = random.choice(&seeds).unwrap().clone();
        for _ in 0..random.usize(1..4) {
            // Most of what is parsed follows a marker.
            let markers = (0..jpeg.len()).filter(|&at| jpeg[at] == 0xff).collect::<Vec<_>>();
            let near = random.choice(markers).unwrap_or(0) + random.usize(..20);
            let at = if random.bool() { near.min(jpeg.len()) } else { random.usize(..=jpeg.len()) };
            let (removed, added) = match random.u8(..6) {
                0 => (random.usize(..300), Vec::new()),
                1 => (0, vec![0xff, random.u8(0xc0..)]),
                2 => (0, jpeg[random.usize(..=at)..at].into()),
                3 => (1, vec![random.choice([0, 1, 2, 4, 0x11, 0x21, 0x44, 0xff]).unwrap()]),
                _ => (1, vec![random.u8(..)]),
            };
            jpeg = with(&jpeg, at, removed.min(jpeg.len() - at), &added);
        }
        jpeg
    })
}

fn fuzzed_frames_are_decoded_or_refused(_: Backend) {
    const FRAMES: usize = 200_000;
    let is_decoded = |bytes: &Vec<u8>| {
        let Ok(jpeg) = Jpeg::check(bytes) else { return false };
        let (layouts, size) = PlaneLayout::stacked(&jpeg.picture.extents(), 1);
        assert!(size <= bytes.len() * 3 * 512, "{} from {bytes:02x?}", jpeg.picture);
        jpeg.decode_on_cpu(&mut PlaneMut::split(&mut vec![0; size], &layouts).unwrap()).is_ok()
    };
    let decoded = fuzzed().take(FRAMES).filter(is_decoded).count();
    assert!((FRAMES / 20..FRAMES * 9 / 10).contains(&decoded), "{decoded}");
}

fn fuzzed_streams_are_cut_alike_in_any_blocks(_: Backend) {
    let stream: Vec<u8> = fuzzed().take(3000).flatten().collect();
    let ends = |block: usize| {
        let (mut splitter, mut ends, mut from, mut to) = (Splitter::default(), Vec::new(), 0, 0);
        while to < stream.len() {
            to = (to + block).min(stream.len());
            loop {
                let cut = splitter.cut(&stream[from..to], false);
                let (Cut::Discard(count) | Cut::Collect(count) | Cut::Finish(count)) = cut;
                from += count;
                match cut {
                    Cut::Finish(_) => ends.push(from),
                    Cut::Discard(1..) => {}
                    _ => break,
                }
            }
        }
        ends
    };
    let whole = ends(stream.len());
    assert!(whole.len() > 100, "{}", whole.len());
    [1, 2, 3, 7, 4096].into_iter().for_each(|block| assert!(ends(block) == whole, "{block}"));
}

fn fuzzed_frames_do_not_stop_the_stream(backend: Backend) {
    let (good, count) = (encoded((64, 48), "sampling=420"), 2000);
    let pipeline = Pipeline::around(backend, "cudajpegdec");
    let frames = fuzzed().filter(|it| !it.is_empty()).take(count - 1).chain([good.clone()]);
    let made = pipeline.run(&frames.map(|it| sample(&it)).collect::<Vec<_>>()).unwrap();
    assert_is_decoded(made.last().unwrap(), &good, "the last frame");
    assert_eq!(made.len() + stat(&pipeline, "drops") as usize, count);
}

fn each_failing_call_is_an_error_or_worked_around(backend: Backend) {
    let frames = ["sampling=420", "sampling=444 progressive=1"].map(|it| encoded((33, 17), it));
    let samples = frames.each_ref().map(|it| sample(it));
    let attempt = |calls| {
        let decode = || run(backend, "cudajpegdec ! video/x-raw,format=RGB", &samples);
        let (result, failed) = cuda::with_fault(calls, decode);
        match result {
            Err(failure) => assert!(failed.is_some() && failure.ours.len() == 1, "{failure:?}"),
            Ok(made) => (0..2)
                .for_each(|it| assert_is_decoded(&made[it], &frames[it], &format!("{failed:?}"))),
        }
        failed
    };
    assert_eq!(attempt(u64::MAX), None);
    let failures =
        (0..).map_while(|calls| assert_no_leak(|it| format!("{it:?}"), || attempt(calls)));
    assert_eq!(failures.filter(|name| name.starts_with("nvjpegDecode")).count(), 2);
}

//! `cudajson2regions`.

use serde_json::{Value, json};

use crate::support::models::lines_of;
use crate::support::*;

trials! {
    Nothing => [
        a_line_comes_back_as_it_was,
        a_file_as_people_save_it_gives_the_same,
        a_bad_line_is_named,
        damaged_text_is_read_or_refused,
    ],
}

const FULL: &str = r#"{"source":3,"camera":"g\"té","pts":40,"time":"2026-01-31T08:00:59.999Z","width":1920,"height":1080,"skipped":true,"regions":[{"label":"car","x":643.0775,"y":2.1,"width":40.631496,"height":4.0,"confidence":0.9,"area":12,"cx":2.0,"cy":3.5,"id":4,"parent":0,"track":18446744073709551615,"predicted":true,"zones":["yard","a,b"],"angle":30.0,"keypoints":[[1.0,2.0,0.8]],"mask":{"size":[70,4],"counts":"03[3l1NRNhL"},"attributes":{"a b":{"label":"red","confidence":0.8},"look":{"embedding":[0.6,-0.8]}}}],"truncated":true,"events":[{"type":"cross","rule":"gate","track":7,"label":"car","direction":"right"},{"type":"exit","rule":"yard","track":8}]}"#;
const BARE: &str = r#"{"source":0,"width":8,"height":8,"regions":[]}"#;
const BOTH_WAYS: &str = "cudajson2regions ! cudaregions2json";

pub fn sample_of(bytes: impl AsRef<[u8]>) -> gst::Sample {
    gst::Sample::builder().buffer(&gst::Buffer::from_slice(bytes.as_ref().to_vec())).build()
}

/// Ten frames a second of a camera of 1000x1000, with people of 40x100 whose feet are at `feet`.
pub fn line(source: u32, frame: u64, feet: &[(f64, f64)]) -> Value {
    let person = |&(x, y): &(f64, f64)| json!({"label": "person", "x": x - 20.0, "y": y - 100.0, "width": 40.0, "height": 100.0});
    let regions = Vec::from_iter(feet.iter().map(person));
    json!({"source": source, "pts": frame * 100_000_000, "width": 1000, "height": 1000, "regions": regions})
}

/// A pipeline from JSON to JSON.
pub fn around(middle: &str) -> Pipeline {
    Pipeline::around(Backend::Cpu, &format!("cudajson2regions ! {middle} ! cudaregions2json"))
}

pub fn replay(pipeline: &Pipeline, lines: impl IntoIterator<Item = Value>) -> Vec<Value> {
    let text = String::from_iter(lines.into_iter().map(|line| format!("{line}\n")));
    pipeline.run(&[sample_of(text)]).unwrap().iter().flat_map(lines_of).collect()
}

fn text_after(bytes: &[u8], piece: usize) -> Result<String, Failure> {
    let outputs =
        run(Backend::Cpu, BOTH_WAYS, &Vec::from_iter(bytes.chunks(piece).map(sample_of)))?;
    let bytes = outputs.iter().flat_map(|it| it.buffer().unwrap().map_readable().unwrap().to_vec());
    Ok(String::from_utf8(bytes.collect()).unwrap())
}

fn a_line_comes_back_as_it_was(_: Backend) {
    let text = format!("{FULL}\n{BARE}\n");
    [1, 7, 4096]
        .into_iter()
        .for_each(|piece| assert_eq!(text_after(text.as_bytes(), piece).unwrap(), text));
}

fn a_file_as_people_save_it_gives_the_same(_: Backend) {
    let clean = format!("{FULL}\n{BARE}\n");
    let wide = format!("\u{feff}{FULL}\r\n{BARE}\r\n");
    for bytes in [
        format!("{FULL}\n{BARE}").into_bytes(),
        format!("\u{feff}# Monday\r\n\r\n  {FULL} \r\n\u{feff}{BARE}\r\n\r\n").into_bytes(),
        format!("{FULL}\n{}", r#"{"regions":[],"height":8,"width":8,"pts":null,"extra":{"a":1}}"#)
            .into_bytes(),
        wide.encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ] {
        assert_eq!(text_after(&bytes, 5).unwrap(), clean);
    }
    assert_eq!(text_after(b"", 1).unwrap(), "");
}

fn a_bad_line_is_named(backend: Backend) {
    let pipeline = Pipeline::around(backend, BOTH_WAYS);
    for (bad, cause) in [
        (FULL[..100].into(), "EOF while parsing"),
        (BARE.replace("regions", "Regions"), "missing field `regions`"),
        (BARE.replace("8,\"h", "0,\"h"), "`width` and `height` are 0 and 8"),
        (BARE.replace("\"source\":0", "\"pts\":18446744073709551615"), "`pts` is too large"),
        (BARE.replace(":0", ":4000000000"), "`source` is too large"),
        (FULL.replace("59.999Z", "59"), "`time` must be"),
        (FULL.replace("right", "up"), "`direction`"),
        (format!("[{BARE}]"), "invalid type"),
        ("x".repeat(17 << 20), "longer than 16 MiB"),
    ] {
        let failure = pipeline.run(&[sample_of(format!("{BARE}\n\n{bad}"))]).unwrap_err();
        let names_it = |error: &String| error.contains("line 3 ") && error.contains(cause);
        assert!(matches!(&failure.ours[..], [error] if names_it(error)), "{cause}: {failure:?}");
    }
}

fn damaged_text_is_read_or_refused(_: Backend) {
    let (pipeline, mut random) = (around("cudatrack ! cudarules"), fastrand::Rng::with_seed(25));
    let (text, mut read) =
        (FULL.replace("\"skipped\":true,", "").replace("\"predicted\":true,", ""), 0);
    for _ in 0..300 {
        let (mut bytes, at) = (text.clone().into_bytes(), random.usize(..text.len()));
        let pieces: [&[u8]; 8] =
            [b"e38", b"e99", b"-", b"0", b"\\u0000", b"\xff", b"99999999", b""];
        bytes.splice(at..at + random.usize(..2), random.choice(pieces).unwrap().to_vec());
        match pipeline.run(&[sample_of(bytes)]) {
            Ok(_) => read += 1,
            Err(failure) => {
                assert!(matches!(&failure.ours[..], [it] if it.contains("line 1 ")), "{failure:?}")
            }
        }
        gst::prelude::ElementExt::set_state(&*pipeline, gst::State::Ready).unwrap();
    }
    assert!((30..270).contains(&read), "{read}");
}

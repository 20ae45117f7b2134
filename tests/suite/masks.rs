//! `cudaboxes`'s masks, against Ultralytics' formula in NumPy and OpenCV.

use serde_json::{Value, json};

use crate::support::models::{Model, lines_of};
use crate::support::*;

trials! {
    #![Pixels]
    EachBackend => [masks_equal_the_formula],
    Gpu => [the_backends_agree_on_more_masks_than_a_launch_takes],
}

fn regions(backend: Backend, model: &Model, source: (u32, u32)) -> Vec<Value> {
    let chain = format!(
        "cudaletterbox ! {} ! cudaboxes decoder=yolov8 iou=1 max-boxes=1000 ! cudaregions2json",
        model.element()
    );
    let line =
        lines_of(&convert_sample(backend, &Frame::filled("GRAY8", source, 0).sample(), &chain))
            .remove(0);
    line["regions"].as_array().unwrap().clone()
}

/// Column by column, as COCO's documentation describes its text.
fn decoded(counts: &str) -> Vec<bool> {
    let mut runs = Vec::<i64>::new();
    for digits in counts.as_bytes().split_inclusive(|digit| (digit - 48) & 32 == 0) {
        let number =
            digits.iter().rev().fold(0, |number, digit| 32 * number + i64::from((digit - 48) & 31));
        let sign = i64::from((digits[digits.len() - 1] - 48) >> 4 & 1) << (5 * digits.len());
        runs.push(number - sign + if runs.len() > 2 { runs[runs.len() - 2] } else { 0 });
    }
    runs.iter().enumerate().flat_map(|(index, &run)| vec![index % 2 == 1; run as usize]).collect()
}

fn masks_equal_the_formula(backend: Backend) {
    for (source, kind, is_last) in [
        ((400, 300), "float32", false),
        ((320, 160), "float16", true),
        ((64, 48), "float32", false),
    ] {
        let model = Model::new(
            json!({"kind": "segmenter", "source": source, "count": 12, "type": kind, "channels-last": is_last}),
        );
        let (made, wanted) = (regions(backend, &model, source), model.wanted.as_array().unwrap());
        assert_eq!(made.len(), 12);
        let (mut both, mut either) = (0, 0);
        for (region, rows) in made.iter().zip(wanted) {
            let rows = Vec::from_iter(
                rows.as_array().unwrap().iter().map(|row| row.as_str().unwrap().as_bytes()),
            );
            assert_eq!(region["mask"]["size"], json!([rows.len(), rows[0].len()]));
            for (at, is_set) in
                decoded(region["mask"]["counts"].as_str().unwrap()).into_iter().enumerate()
            {
                let is_wanted = rows[at % rows.len()][at / rows.len()] == b'1';
                (both, either) = (
                    both + u32::from(is_set && is_wanted),
                    either + u32::from(is_set || is_wanted),
                );
            }
        }
        assert!(
            either > 500 && f64::from(both) > 0.995 * f64::from(either),
            "{source:?}: {both} of {either}"
        );
    }
}

fn the_backends_agree_on_more_masks_than_a_launch_takes(backend: Backend) {
    // A mask of the second has fewer pixels than its box.
    for (source, count) in [((64, 48), 780), ((4000, 3000), 3)] {
        let model = Model::new(
            json!({"kind": "segmenter", "source": source, "count": count, "type": "float32"}),
        );
        let made = regions(backend, &model, source);
        assert!(made.len() == count && made.iter().all(|region| region["mask"].is_object()));
        assert!(made == regions(Backend::Cpu, &model, source));
    }
}

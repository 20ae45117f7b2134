//! `cudafuse`'s methods against a model in NumPy, and what they are meant to do.

use gst::prelude::*;

use crate::support::cameras::{Rig, SINK};
use crate::support::*;

trials! {
    #![Pixels, Sweep]
    EachBackend => [
        #[ReadsPadding] bands_follow_the_model_at_any_size,
        #[ReadsPadding] each_rule_follows_it,
        #[ReadsPadding] every_format_leads_and_follows,
        #[ReadsPadding] eight_sensors_each_in_its_place,
        sharpening_follows_the_model,
        #[ReadsPadding] a_seam_follows_the_model,
        #[ReadsPadding] a_picture_fused_with_itself_or_with_no_weight_is_unchanged,
        a_hot_spot_lands_where_the_homography_says,
        an_automatic_window_moves_slowly,
        a_still_scene_flickers_less_than_its_inputs,
        bad_properties_name_their_pad,
    ],
}

/// Each with its pad's properties.
type Sensors<'a> = [(Frame, &'a str)];

fn rig(backend: Backend, settings: &str, sensors: &Sensors) -> Rig {
    let sources: Vec<_> = (0..sensors.len() as u32).collect();
    let rig = Rig::around("cudafuse", backend, &sources, false, &format!("{settings} ! {SINK}"));
    for (camera, (_, properties)) in rig.cameras.iter().zip(sensors) {
        for (name, value) in properties.split_whitespace().map(|it| it.split_once('=').unwrap()) {
            camera.pad.peer().unwrap().set_property_from_str(name, value);
        }
    }
    rig
}

fn next<'a>(rig: &Rig, index: u64, frames: impl IntoIterator<Item = &'a Frame>) -> Frame {
    for (camera, frame) in rig.cameras.iter().zip(frames) {
        camera.push(&frame.sample(), 40 * index).unwrap();
    }
    Frame::from_sample(&rig.pull())
}

fn fused(backend: Backend, settings: &str, sensors: &Sensors) -> Frame {
    next(&rig(backend, settings, sensors), 0, sensors.iter().map(|it| &it.0))
}

/// The result, which is the CPU's too, and the model's.
#[track_caller]
fn with_model(backend: Backend, settings: &str, sensors: &Sensors) -> [Frame; 2] {
    let made = fused(backend, settings, sensors);
    if backend == Backend::Cuda {
        made.assert_equals(&fused(Backend::Cpu, settings, sensors), settings);
    }
    for (index, (frame, properties)) in sensors.iter().enumerate() {
        let ask = if index == 0 { expected } else { expected_next };
        ask(frame, &format!("remember {properties}"), "GRAY8");
    }
    let chain = format!("cudafuse {}", settings.split('!').next().unwrap());
    let wanted = expected_next(&Frame::filled("GRAY8", made.size(), 0), &chain, &made.format);
    [made, wanted]
}

#[track_caller]
fn checked(backend: Backend, settings: &str, sensors: &Sensors) -> Frame {
    let [made, wanted] = with_model(backend, settings, sensors);
    made.assert_within(1, &wanted, &format!("{settings} of {} and {}", sensors[0].0, sensors[1].0));
    made
}

fn noise(format: &str, size: (u32, u32), seed: u64) -> (Frame, &'static str) {
    (Frame::seeded(format, size, seed), "")
}

fn bands_follow_the_model_at_any_size(backend: Backend) {
    for size in [(1, 1), (2, 2), (1, 9), (9, 1), (33, 17), (61, 29), (241, 50), (516, 35)] {
        for method in ["laplacian", "wavelet", "blend", "laplacian levels=15"] {
            checked(
                backend,
                &format!("method={method}"),
                &[noise("NV12", size, 1), noise("GRAY8", size, 2)],
            );
        }
    }
}

fn each_rule_follows_it(backend: Backend) {
    let sensors = [
        noise("GRAY8", (90, 41), 1),
        (Frame::seeded("GRAY8", (90, 41), 2), "weight=2.5"),
        noise("I420", (90, 41), 3),
    ];
    for method in ["laplacian", "wavelet"] {
        for settings in ["rule=activity levels=2", "rule=average levels=4", "levels=1"] {
            checked(backend, &format!("method={method} {settings}"), &sensors);
        }
        // Where two are within a sixteenth of a level of each other, either may win.
        let [made, wanted] =
            with_model(backend, &format!("method={method} rule=max levels=2"), &sensors);
        let off = made.bytes.iter().zip(&wanted.bytes).filter(|(a, b)| a.abs_diff(**b) > 1);
        assert!(off.count() < made.bytes.len() / 100, "{method}");
    }
}

fn every_format_leads_and_follows(backend: Backend) {
    for format in YUV_FORMATS.into_iter().chain(OTHER_FORMATS).chain(RGB_FORMATS) {
        checked(backend, "levels=3", &[noise(format, (35, 19), 1), noise("GRAY8", (35, 19), 2)]);
        checked(backend, "method=blend", &[noise("NV12", (35, 19), 1), noise(format, (21, 30), 2)]);
    }
}

const TILTED: &str = "homography=<1.5,0.2,9,-0.1,1.2,8,0.002,-0.001,1>";

fn eight_sensors_each_in_its_place(backend: Backend) {
    let mut sensors =
        vec![noise("BGRA", (130, 70), 0), (Frame::noise("GRAY16_LE", (64, 40)), TILTED)];
    sensors.push((Frame::noise("GRAY16_LE", (20, 11)), "window=<9000,30000> weight=0.5"));
    sensors.extend((3..8).map(|seed| noise("GRAY8", (10 * seed as u32, 33), seed)));
    for method in ["laplacian rule=average", "wavelet rule=average", "blend"] {
        checked(backend, &format!("method={method}"), &sensors);
    }
    let rig = rig(backend, "", &sensors);
    assert!(
        rig.batch.request_pad_simple("sink_%u").is_none()
            && rig.batch.request_pad_simple("sink_8").is_none()
    );
}

fn sharpening_follows_the_model(backend: Backend) {
    for (colour, grey) in
        [((1, 2), (5, 3)), ((33, 17), (33, 17)), ((35, 19), (140, 76)), ((90, 41), (131, 30))]
    {
        for method in ["brovey", "yiq", "pca"] {
            let mut picture = Frame::noise("RGB", colour);
            // Channels that go together, and some black.
            picture
                .bytes
                .as_chunks_mut()
                .0
                .iter_mut()
                .for_each(|[r, g, b]| [*g, *b] = [*r / 2 + *g / 4, *r / 3 + *b / 8]);
            picture.bytes[..3].fill(0);
            let made = checked(
                backend,
                &format!("method={method}"),
                &[(picture, ""), noise("GRAY8", grey, 2)],
            );
            assert_eq!(made.size(), grey);
        }
    }
    let placed = (Frame::noise("NV12", (40, 24)), "homography=<0.6,0,5,0,0.6,3,0,0,1>");
    checked(backend, "method=yiq", &[noise("I420", (36, 22), 1), placed]);
    let flat = [(Frame::filled("RGB", (4, 4), 90), ""), (Frame::filled("GRAY8", (8, 8), 7), "")];
    assert_eq!(fused(backend, "method=pca", &flat).bytes, [90; 8 * 8 * 3]);
}

fn a_seam_follows_the_model(backend: Backend) {
    // With these weights no two views tie for a pixel, where rounding would decide.
    let views = [
        noise("RGB", (70, 40), 1),
        (Frame::seeded("NV12", (70, 40), 2), "homography=<1,0,50,0,1,3,0,0,1> weight=1.31"),
        (Frame::seeded("BGRx", (40, 30), 3), "homography=<1,0,101,0,1,7,0,0,1> weight=1.73"),
    ];
    let made = checked(backend, "method=seam levels=4 ! video/x-raw,width=150,height=45", &views);
    assert_eq!(made.bytes[made.bytes.len() - 3..], [0; 3]);

    // A step of 60 levels between two views is spread out, and is gone far from the seam.
    let steps = [
        (Frame::filled("RGB", (200, 16), 100), ""),
        (Frame::filled("RGB", (200, 16), 160), "homography=<1,0,150,0,1,0,0,0,1>"),
    ];
    let row =
        &fused(backend, "method=seam levels=5 ! video/x-raw,width=350", &steps).bytes[..3 * 350];
    assert!(row.is_sorted() && row.windows(2).all(|pair| pair[1] - pair[0] <= 3));
    assert_eq!([row[0], row[3 * 349]], [100, 160]);
}

fn a_picture_fused_with_itself_or_with_no_weight_is_unchanged(backend: Backend) {
    for format in ["NV12", "GRAY8", "BGRx", "RGBP"] {
        let picture = Frame::noise(format, (131, 67));
        for settings in
            ["", "rule=max", "method=wavelet", "method=wavelet rule=average", "method=blend"]
        {
            for other in
                [(picture.clone(), "weight=3"), (Frame::noise("GRAY16_LE", (16, 12)), "weight=0")]
            {
                fused(backend, settings, &[(picture.clone(), ""), other])
                    .assert_equals(&picture, settings);
            }
        }
    }
}

fn thermal(level: impl Fn(usize, usize) -> u16) -> Frame {
    Frame::new(
        "GRAY16_LE",
        (160, 120),
        (0..160 * 120).flat_map(|at| level(at % 160, at / 160).to_le_bytes()).collect(),
    )
}

fn a_hot_spot_lands_where_the_homography_says(backend: Backend) {
    let visible = Frame::filled("GRAY8", (660, 490), 60);
    let (cold, hot) =
        (thermal(|_, _| 7000), thermal(|x, y| if (x, y) == (40, 30) { 9000 } else { 7000 }));
    let sensors = [
        (visible.clone(), ""),
        (cold.clone(), "homography=<4,0,10,0,4,6,0,0,1> window=<6800,9000>"),
    ];
    let rig = rig(backend, "", &sensors);
    let (before, after) = (next(&rig, 0, [&visible, &cold]), next(&rig, 1, [&visible, &hot]));
    let peak = (0..after.bytes.len()).max_by_key(|&at| after.bytes[at]).unwrap();
    assert_eq!((peak % 660, peak / 660), (170, 126));
    assert!(after.bytes[peak] > 200);
    let is_near = |at: usize| (at % 660).abs_diff(170) < 128 && (at / 660).abs_diff(126) < 128;
    assert!((0..after.bytes.len()).all(|at| is_near(at) || after.bytes[at] == before.bytes[at]));
}

fn an_automatic_window_moves_slowly(backend: Backend) {
    let ramp = |top: usize| {
        thermal(|x, _| 8000 + (x.min(79) * 1000 / 79 + usize::from(x > 100) * (top - 1000)) as u16)
    };
    let (visible, before, after) = (Frame::filled("GRAY8", (160, 120), 0), ramp(1000), ramp(2000));
    let rig = rig(backend, "method=blend", &[(visible.clone(), "weight=0"), (before.clone(), "")]);
    assert_eq!(next(&rig, 0, [&visible, &before]).bytes[79], 255);
    for index in 1..8 {
        // Which plans anew.
        rig.batch.set_property("levels", index as u32);
        let span = 2000.0 - 1000.0 * (31.0_f64 / 32.0).powi(index);
        let level = next(&rig, index as u64, [&visible, &after]).bytes[79];
        assert!((f64::from(level) - 255_000.0 / span).abs() <= 0.6, "{level} in frame {index}");
    }
}

fn a_still_scene_flickers_less_than_its_inputs(backend: Backend) {
    let mut random = fastrand::Rng::with_seed(1);
    // Edges of either sign, side by side and on top of each other.
    let mut noisy = |square: usize| {
        let level = |at: usize| {
            60 + 90 * ((at % 96 / square + at / 96 / square) % 2) as u8 + random.u8(..9)
        };
        Frame::new("GRAY8", (96, 64), (0..96 * 64).map(level).collect())
    };
    let pairs = [(); 2].map(|()| [noisy(24), noisy(17)]);
    let flicker = |a: &Frame, b: &Frame| {
        a.bytes.iter().zip(&b.bytes).map(|(a, b)| u32::from(a.abs_diff(*b)).pow(2)).sum::<u32>()
    };
    for method in ["laplacian", "wavelet"] {
        let [first, second] = pairs
            .clone()
            .map(|pair| fused(backend, &format!("method={method}"), &pair.map(|it| (it, ""))));
        assert!(flicker(&first, &second) < flicker(&pairs[0][0], &pairs[1][0]), "{method}");
    }
}

fn bad_properties_name_their_pad(backend: Backend) {
    for (property, cause) in [
        ("homography=<1,0,0,0,1,0>", "must be nine numbers"),
        ("homography=<1,2,3,2,4,6,0,0,1>", "which has no inverse"),
        ("window=<900,100>", "rising within 0 to 65535"),
    ] {
        let frame = Frame::noise("GRAY8", (8, 8));
        let rig = rig(backend, "", &[(frame.clone(), ""), (frame.clone(), property)]);
        rig.cameras.iter().for_each(|camera| _ = camera.push(&frame.sample(), 0));
        let errors = rig.finish().unwrap_err().ours;
        assert!(
            matches!(&errors[..], [it] if it.contains("sink_1::") && it.contains(cause)),
            "{errors:?}"
        );
    }
}

//! `cudaregions2json`, and the metas that regions are on video.

use gst::prelude::*;
use serde_json::json;

use crate::support::cameras::{Rig, SINK, slots_of};
use crate::support::models::{Model, add_region, lines_of};
use crate::support::*;

trials! {
    #![Pixels]
    Nothing => [a_line_has_the_documented_form, text_stays_text, regions_follow_a_resize, a_tensor_from_elsewhere_is_an_error],
    EachBackend => [restored_frames_name_their_camera, fields_outlast_a_converter, a_frame_owns_the_regions_of_all_its_slots],
    Gpu => [the_frame_is_not_mapped],
    Nothing if cfg!(feature = "analytics") => [regions_are_also_analytics_metas, tracks_are_also_analytics_metas],
}

fn text_of(chain: &str, frame: &Frame, buffer: gst::Buffer) -> String {
    let output = convert_sample(Backend::Cpu, &frame.sample_of(buffer), chain);
    String::from_utf8(output.buffer().unwrap().map_readable().unwrap().to_vec()).unwrap()
}

fn a_line_has_the_documented_form(_: Backend) {
    let frame = Frame::filled("GRAY8", (768, 432), 0);
    let mut buffer = frame.buffer();
    let bare = text_of("cudaregions2json", &frame, buffer.clone());
    assert_eq!(bare, "{\"source\":0,\"width\":768,\"height\":432,\"regions\":[]}\n");
    buffer.make_mut().set_pts(gst::ClockTime::ZERO);
    let fields = "x=1.0,y=2.0,width=3.0,height=4.0,confidence=0.9,area=12,cx=2.0,cy=3.5";
    add_region(&mut buffer, "car", (1, 2, 3, 4), fields);
    add_region(&mut buffer, "", (5, 6, 7, 8), "confidence=(double)nan");
    let wanted = r#"{"source":0,"pts":0,"width":768,"height":432,"regions":[{"label":"car","x":1.0,"y":2.0,"width":3.0,"height":4.0,"confidence":0.9,"area":12,"cx":2.0,"cy":3.5},{"x":5.0,"y":6.0,"width":7.0,"height":8.0}]}"#;
    assert_eq!(text_of("cudaregions2json", &frame, buffer), format!("{wanted}\n"));
}

#[allow(unsafe_code, reason = "adds a meta that the bindings cannot")]
fn text_stays_text(_: Backend) {
    let (frame, label) = (Frame::filled("GRAY8", (8, 8), 0), "\"}],\\\n\u{1}自転車");
    let mut buffer = frame.buffer();
    add_region(&mut buffer, label, (0, 0, 1, 1), "");
    for name in [c"v\xe9lo".as_ptr(), std::ptr::null()] {
        let raw = buffer.make_mut().as_mut_ptr();
        // SAFETY: the buffer is writable, and the name is a C string or null.
        unsafe {
            gst_video::ffi::gst_buffer_add_video_region_of_interest_meta(raw, name, 0, 0, 1, 1)
        };
    }
    for chain in ["cudaregions2json", "cudaletterbox ! cudaoverlay ! cudaregions2json"] {
        let lines =
            lines_of(&convert_sample(Backend::Cpu, &frame.sample_of(buffer.clone()), chain));
        let labels = [0, 1, 2].map(|index| lines[0]["regions"][index]["label"].as_str());
        assert_eq!((lines.len(), labels), (1, [Some(label), Some("v\u{fffd}lo"), None]));
    }
}

fn regions_follow_a_resize(_: Backend) {
    let frame = Frame::filled("RGB", (64, 32), 0);
    let mut buffer = frame.buffer();
    add_region(&mut buffer, "car", (8, 4, 16, 12), "x=8.25,y=4.0,width=16.0,height=12.0");
    for (chain, width, wanted) in [
        ("identity", 64, [8.25, 4.0, 16.0, 12.0]),
        ("videoscale ! video/x-raw,width=32,height=16", 32, [4.0, 2.0, 8.0, 6.0]),
        ("cudaletterbox width=32 height=32 ! video/x-raw", 64, [8.0, 4.0, 16.0, 12.0]),
    ] {
        let text = text_of(&format!("{chain} ! cudaregions2json"), &frame, buffer.clone());
        let line: serde_json::Value = serde_json::from_str(&text).unwrap();
        assert_eq!(line["width"], width, "{chain}");
        assert_eq!(
            ["x", "y", "width", "height"].map(|it| line["regions"][0][it].clone()),
            wanted,
            "{chain}"
        );
    }
}

fn a_tensor_from_elsewhere_is_an_error(backend: Backend) {
    let caps = gst::Caps::new_empty_simple("other/tensors");
    let sample = gst::Sample::builder().buffer(&gst::Buffer::new()).caps(&caps).build();
    Pipeline::around(backend, "cudaregions2json")
        .assert_refuses(&sample, "has no CudaVisionOriginMeta");
}

fn restored_frames_name_their_camera(backend: Backend) {
    let sizes = [(64, 36), (30, 50)];
    let model =
        Model::new(json!({"kind": "end2end", "size": [64, 64], "batch": 2, "sources": sizes}));
    let rest = format!(
        "! {} ! cudaboxes ! tee name=fork ! queue ! cudaregions2json ! {SINK} \
         fork. ! cudarestore name=r  r.src_9 ! cudaregions2json ! appsink name=nine async=false sync=false",
        model.element()
    );
    let rig = Rig::new(backend, &[4, 9], false, &rest);
    for (camera, size) in rig.cameras.iter().zip(sizes) {
        camera.push(&Frame::noise("NV12", size).sample(), 80).unwrap();
    }
    let restored = rig.named::<gst_app::AppSink>("nine").try_pull_sample(TIMEOUT).unwrap();
    let line = lines_of(&restored).remove(0);
    assert_eq!((&line["source"], &line["pts"]), (&json!(9), &json!(80_000_000)));
    assert_eq!(
        line["regions"].as_array().unwrap().len(),
        model.wanted[1].as_array().unwrap().len()
    );
    assert_eq!(line, lines_of(&rig.pull())[1]);
}

fn the_frame_is_not_mapped(backend: Backend) {
    let input = Frame::noise("NV12", (64, 36)).cuda_sample(0, 64);
    for chain in [
        "",
        "cudatrack ! cudarules !",
        "cudaletterbox ! cudarestore !",
        "cudaletterbox ! cudarestore ! cudaoverlay !",
    ] {
        let pipeline = Pipeline::around(backend, &format!("{chain} cudaregions2json name=json"));
        watch(&pipeline.named("json"), "sink", |frame| assert!(cuda::is_cuda(frame)));
        assert_eq!(pipeline.run(std::slice::from_ref(&input)).unwrap().len(), 1);
        assert!(cuda::is_only_on_device(input.buffer().unwrap()));
    }
}

#[cfg(not(feature = "analytics"))]
fn regions_are_also_analytics_metas(_: Backend) {
    panic!("this needs the cargo feature analytics");
}

#[cfg(not(feature = "analytics"))]
use regions_are_also_analytics_metas as tracks_are_also_analytics_metas;

#[cfg(feature = "analytics")]
fn tracks_are_also_analytics_metas(backend: Backend) {
    use gst_analytics::prelude::*;
    use gst_analytics::{AnalyticsODMtd, AnalyticsRelationMeta, AnalyticsTrackingMtd, RelTypes};

    let frame = Frame::filled("GRAY8", (64, 64), 0);
    let mut from_elsewhere = frame.buffer();
    let mut meta = AnalyticsRelationMeta::add(from_elsewhere.make_mut());
    for x in [2, 40] {
        meta.add_od_mtd(glib::Quark::from_str("car"), x, 0, 8, 8, 0.9).unwrap();
    }
    let mut mask = frame.clone();
    [2, 40].into_iter().for_each(|x| mask.bytes[x..x + 8].fill(255));
    for (input, chain) in [
        (frame.sample_of(from_elsewhere), "cudatrack ! cudarules"),
        (mask.sample(), "cudablobs ! cudatrack"),
        (
            mask.sample(),
            "cudaletterbox width=64 ! other/tensors,types=uint8,channels=1 ! cudablobs ! cudatrack ! cudarestore",
        ),
    ] {
        let output = convert_sample(backend, &input, chain).buffer_owned().unwrap();
        let meta = output.meta::<AnalyticsRelationMeta>().unwrap();
        let tracks = meta.iter::<AnalyticsODMtd>().map(|object| {
            let related =
                meta.iter_direct_related::<AnalyticsTrackingMtd>(object.id(), RelTypes::RELATE_TO);
            (object.location().unwrap().x, Vec::from_iter(related.map(|it| it.info().0)))
        });
        assert_eq!(Vec::from_iter(tracks), [(2, vec![1]), (40, vec![2])], "{chain}");
    }
}

#[cfg(feature = "analytics")]
fn regions_are_also_analytics_metas(backend: Backend) {
    use gst_analytics::{AnalyticsMetaRefExt, AnalyticsODMtd, AnalyticsRelationMeta};

    let graph = "two (float[1, 3, 64, 64] image) => (float[1, 2, 6] found) {
        found = Constant<value = float[1, 2, 6] {1.2, 2, 30.6, 40, 0.5, 1, 9, 9, 99, 20, 0.75, 0}>()
    }";
    let model = Model::new(json!({"kind": "text", "graph": graph, "names": ["car", "bus"]}));
    let (frame, chain) =
        (Frame::noise("RGB", (64, 64)), format!("cudaletterbox ! {} ! cudaboxes", model.element()));
    let output =
        convert_sample(backend, &frame.sample(), &format!("{chain} ! cudarestore ! cudaoverlay"));
    let mut buffer = output.buffer().unwrap().copy();
    let meta = buffer.meta::<AnalyticsRelationMeta>().unwrap();
    let objects = meta.iter::<AnalyticsODMtd>().map(|object| {
        let (label, place) = (object.obj_type().unwrap(), object.location().unwrap());
        (label.as_str().as_str(), [place.x, place.y, place.w, place.h], place.loc_conf_lvl)
    });
    assert_eq!(
        objects.collect::<Vec<_>>(),
        [("car", [9, 9, 55, 11], 0.75), ("bus", [1, 2, 30, 38], 0.5)]
    );

    // A detector that leaves only those is understood too.
    while let Some(meta) = buffer.make_mut().meta_mut::<gst_video::VideoRegionOfInterestMeta>() {
        meta.remove().unwrap();
    }
    let wanted = r#"{"label":"bus","x":1.0,"y":2.0,"width":30.0,"height":38.0,"confidence":0.5}]}"#;
    assert!(text_of("cudaregions2json", &frame, buffer).trim_end().ends_with(wanted));
}

fn fields_outlast_a_converter(backend: Backend) {
    let model =
        Model::new(json!({"kind": "end2end", "size": [64, 64], "batch": 1, "sources": [(64, 36)]}));
    let regions = |middle: &str| {
        let chain = format!(
            "cudaletterbox ! {} ! cudaboxes ! cudarestore ! {middle} ! cudaregions2json",
            model.element()
        );
        let output = convert_sample(backend, &Frame::noise("NV12", (64, 36)).sample(), &chain);
        lines_of(&output)[0]["regions"].as_array().unwrap().clone()
    };
    let plain = regions("identity");
    assert!(plain.len() > 1 && plain.iter().all(|region| region["confidence"].is_number()));
    assert_eq!(
        regions("videoconvert ! video/x-raw,format=BGRx ! videoconvert ! video/x-raw,format=I420"),
        plain
    );
    let scaled = regions("videoscale ! video/x-raw,width=128,height=72");
    assert_eq!(scaled.len(), plain.len());
    for (scaled, plain) in scaled.iter().zip(&plain) {
        assert_eq!(scaled["confidence"], plain["confidence"]);
        assert_eq!(scaled["x"].as_f64(), plain["x"].as_f64().map(|x| 2.0 * x.round()));
    }
}

/// A probe makes the second slot a part of the first one's frame, and adds a frame with no slot.
fn a_frame_owns_the_regions_of_all_its_slots(backend: Backend) {
    let model = Model::new(
        json!({"kind": "end2end", "size": [64, 64], "batch": 2, "sources": [(64, 36), (64, 36)]}),
    );
    let lines = |joins: bool| {
        let rest = format!("! {} ! cudaboxes ! cudaregions2json ! {SINK}", model.element());
        let rig = Rig::new(backend, &[0, 1], false, &rest);
        rig.batch.static_pad("src").unwrap().add_probe(
            gst::PadProbeType::BUFFER,
            move |_, probe| {
                let batch = probe.buffer_mut().unwrap().make_mut();
                let mut slots = slots_of(batch);
                if joins {
                    slots.push(slots[1].clone());
                    slots[1].set("frame", 0);
                    slots[2].set("skipped", true);
                }
                let mut meta =
                    gst::meta::CustomMeta::from_mut_buffer(batch, "CudaVisionOriginMeta").unwrap();
                meta.mut_structure().set("slots", gst::Array::new(slots));
                gst::PadProbeReturn::Ok
            },
        );
        let frame = Frame::noise("NV12", (64, 36)).sample();
        rig.cameras.iter().for_each(|camera| _ = camera.push(&frame, 0).unwrap());
        lines_of(&rig.pull())
    };
    let (apart, joined) = (lines(false), lines(true));
    let both: Vec<_> = apart.iter().flat_map(|line| line["regions"].as_array().unwrap()).collect();
    assert!(apart.iter().all(|line| line["regions"] != json!([])));
    // What both slots have found comes once.
    let merged = joined[0]["regions"].as_array().unwrap();
    assert!(joined.len() == 2 && merged.iter().all(|region| both.contains(&region)));
    assert!(apart.iter().all(|line| merged.contains(&line["regions"][0])));
    assert_eq!(
        joined[1],
        json!({"source": 1, "pts": 0, "width": 64, "height": 36, "skipped": true, "regions": []})
    );
}

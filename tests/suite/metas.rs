use gst::meta::CustomMeta;
use gst_video::{VideoCropMeta, VideoRegionOfInterestMeta};

use crate::support::*;

trials! {
    #![Pixels]
    EachBackend => [
        the_origin_meta_describes_the_frame,
        boxes_map_back_through_the_matrix,
        origin_metas_compose,
        only_a_foreign_resize_drops_the_origin_meta,
        regions_move_with_the_picture,
        a_crop_meta_selects_the_picture,
        a_crop_meta_cannot_split_a_pair_of_pixels,
    ],
}

const ORIGIN: &str = "CudaVisionOriginMeta";

/// The one slot of an origin meta.
pub struct Slot {
    fields: gst::Structure,
    pub content: [i32; 4],
    to_output: [f64; 6],
    to_source: [f64; 6],
}

impl Slot {
    pub fn of(sample: &gst::Sample) -> Self {
        fn array<T: for<'a> glib::value::FromValue<'a>, const N: usize>(
            fields: &gst::StructureRef,
            name: &str,
        ) -> [T; N] {
            let values = fields.get::<gst::ArrayRef>(name).unwrap();
            assert_eq!(values.len(), N);
            std::array::from_fn(|index| values[index].get().ok().unwrap())
        }
        let meta = CustomMeta::from_buffer(sample.buffer().unwrap(), ORIGIN).unwrap();
        let caps = sample.caps().unwrap().structure(0).unwrap();
        for side in ["width", "height"] {
            assert_eq!(meta.structure().get::<i32>(side), caps.get::<i32>(side));
        }
        let [fields]: [gst::Structure; 1] = array(meta.structure(), "slots");
        let (to_output, to_source) = (array(&fields, "to-output"), array(&fields, "to-source"));
        Self { content: array(&fields, "content"), to_output, to_source, fields }
    }

    pub fn source_size(&self) -> (u32, u32) {
        let side = |name| self.fields.get::<i32>(name).unwrap() as u32;
        (side("source-width"), side("source-height"))
    }

    #[track_caller]
    fn assert_maps(&self, output: (f64, f64), source: (f64, f64)) {
        for (m, from, to) in [(self.to_source, output, source), (self.to_output, source, output)] {
            let mapped =
                (m[0] * from.0 + m[1] * from.1 + m[2], m[3] * from.0 + m[4] * from.1 + m[5]);
            assert!(
                (mapped.0 - to.0).hypot(mapped.1 - to.1) < 0.01,
                "{from:?} maps to {mapped:?}, not {to:?}"
            );
        }
    }
}

fn slot_after(backend: Backend, size: (u32, u32), chain: &str) -> Slot {
    Slot::of(&convert_sample(backend, &Frame::filled("GRAY8", size, 0).sample(), chain))
}

fn the_origin_meta_describes_the_frame(backend: Backend) {
    let frame = Frame::noise("NV12", (64, 36));
    let mut buffer = frame.buffer();
    buffer.make_mut().set_pts(gst::ClockTime::from_mseconds(40));
    let sample = convert_sample(backend, &frame.sample_of(buffer), "cudaletterbox ! other/tensors");
    let slot = Slot::of(&sample);
    assert_eq!(slot.fields.get::<i32>("source"), Ok(0));
    assert_eq!(slot.fields.get::<u64>("pts"), Ok(40_000_000));
    assert_eq!(slot.source_size(), (64, 36));
    assert_eq!(slot.content, [0, 140, 640, 360]);
    assert_eq!(slot.to_output, [10.0, 0.0, 0.0, 0.0, 10.0, 140.0]);
    assert!(slot.fields.get::<gst::ArrayRef>("regions").unwrap().is_empty());
}

fn boxes_map_back_through_the_matrix(backend: Backend) {
    let portrait = slot_after(backend, (1600, 2128), "cudaletterbox width=320 height=320");
    portrait.assert_maps((39.0, 0.0), (0.0, 0.0));
    portrait.assert_maps((280.0, 320.0), (1600.0, 2128.0));

    let full_hd = slot_after(backend, (1920, 1080), "cudaletterbox");
    full_hd.assert_maps((308.406, 376.330), (925.22, 708.99));
    // In the padding, so past the frame, to which the meta's size lets a reader clip it.
    full_hd.assert_maps((463.912, 500.436), (1391.74, 1081.31));
    assert_eq!(full_hd.source_size(), (1920, 1080));

    let cut = slot_after(
        backend,
        (400, 200),
        "cudaletterbox width=50 height=50 fit=cover crop=\"<100,50,200,100>\"",
    );
    cut.assert_maps((0.0, 0.0), (150.0, 50.0));
    cut.assert_maps((50.0, 50.0), (250.0, 150.0));
}

fn origin_metas_compose(backend: Backend) {
    let chain = "cudaletterbox ! cudamorph ! cudaletterbox width=400 height=320";
    let slot = slot_after(backend, (1920, 1080), chain);
    assert_eq!((slot.source_size(), slot.content), ((1920, 1080), [40, 70, 320, 180]));
    slot.assert_maps((40.0, 70.0), (0.0, 0.0));
    slot.assert_maps((360.0, 250.0), (1920.0, 1080.0));
}

fn only_a_foreign_resize_drops_the_origin_meta(backend: Backend) {
    let input = Frame::noise("RGB", (64, 36)).sample();
    let origins_after = |foreign: &str| {
        let sample = convert_sample(
            backend,
            &input,
            &format!("cudaletterbox ! video/x-raw,format=RGB,width=64,height=64 ! {foreign}"),
        );
        let metas = sample.buffer().unwrap().iter_meta::<gst::Meta>();
        metas
            .filter(|meta| meta.try_as_custom_meta().is_some_and(|meta| meta.has_name(ORIGIN)))
            .count()
    };
    assert_eq!(origins_after("videoconvert ! video/x-raw,format=I420"), 1);
    assert_eq!(origins_after("cudaletterbox"), 1);
    assert_eq!(origins_after("videoscale ! video/x-raw,width=32,height=32"), 0);
}

fn regions_move_with_the_picture(backend: Backend) {
    let frame = Frame::noise("NV12", (200, 100));
    let mut buffer = frame.buffer();
    for (label, rect) in
        [("whole", (20, 10, 40, 20)), ("cut", (140, 0, 60, 10)), ("gone", (170, 0, 10, 10))]
    {
        let mut region = VideoRegionOfInterestMeta::add(buffer.make_mut(), label, rect);
        region.add_param(gst::Structure::new_empty("detection"));
    }
    let chain = "cudayuv2rgb ! cudaletterbox width=80 height=80 crop=\"<0,0,160,100>\"";
    let sample = convert_sample(backend, &frame.sample_of(buffer), chain);
    let regions = sample.buffer().unwrap().iter_meta::<VideoRegionOfInterestMeta>();
    let regions: Vec<_> = regions
        .map(|meta| (meta.roi_type().to_owned(), meta.rect(), meta.params().count()))
        .collect();
    assert_eq!(
        regions,
        [("whole".into(), (10, 20, 20, 10), 1), ("cut".into(), (70, 15, 10, 5), 1)]
    );
}

fn a_crop_meta_selects_the_picture(backend: Backend) {
    let stored = Frame::noise("NV12", (64, 48));
    let mut buffer = stored.padded(0);
    VideoCropMeta::add(buffer.make_mut(), (6, 4, 32, 20));
    let wanted = expected(&stored, "cudaletterbox width=32 height=20 crop=\"<6,4,32,20>\"", "RGB");

    // Caps may have the size of the crop, or of the stored frame.
    let cropped_caps = Frame::noise("NV12", (32, 20)).sample_of(buffer.clone());
    for (input, chain) in [
        (cropped_caps, "cudayuv2rgb"),
        (stored.sample_of(buffer), "cudayuv2rgb ! cudaletterbox width=32 height=20"),
    ] {
        let sample = convert_sample(backend, &input, chain);
        Frame::from_sample(&sample).assert_equals(&wanted, chain);
        assert!(sample.buffer().unwrap().meta::<VideoCropMeta>().is_none());
    }
}

fn a_crop_meta_cannot_split_a_pair_of_pixels(backend: Backend) {
    let mut buffer = Frame::noise("YUY2", (64, 48)).padded(0);
    VideoCropMeta::add(buffer.make_mut(), (5, 4, 32, 20));
    let sample = Frame::noise("YUY2", (32, 20)).sample_of(buffer);
    Pipeline::around(backend, "cudayuv2rgb").assert_refuses(&sample, "splits a pair of pixels");
}

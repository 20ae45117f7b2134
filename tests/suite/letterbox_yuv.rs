//! `cudaletterbox`'s output in YUV, for encoders.

use gst::prelude::*;

use crate::metas::Slot;
use crate::support::*;

trials! {
    #![Pixels, Sweep]
    EachBackend => [
        yuv_follows_the_formula_at_every_size_and_chroma_site,
        yuv_follows_the_formula_in_every_colorimetry,
        yuv_of_pure_colours_and_of_padding,
        yuv_caps_say_how_the_pixels_are_encoded,
        yuv_follows_downstream_while_playing,
        rgb_and_tensors_win_over_yuv,
    ],
    EachBackend if has_element("openh264enc") => [an_encoder_can_follow_directly],
}

fn with_caps(settings: &str, fields: &str) -> String {
    format!("cudaletterbox {settings} ! capsfilter caps=\"video/x-raw,{fields}\"")
}

fn yuv_follows_the_formula_at_every_size_and_chroma_site(backend: Backend) {
    let sizes = AWKWARD_SIZES.into_iter().chain([(15, 3), (16, 8), (17, 10), (512, 9)]);
    for (width, height) in sizes {
        let (input, size) =
            (Frame::noise("RGB", (width, height)), format!("width={width} height={height}"));
        for site in ["jpeg", "mpeg2", "cosited", "v-cosited"] {
            let chain = with_caps(&size, &format!("chroma-site={site}"));
            for output in ["NV12", "I420"] {
                check(backend, &input, &chain, output);
            }
        }
    }
    for settings in [
        "",
        "width=131 height=45 pad-value=0",
        "width=75 height=77 interpolation=area channel-order=bgr",
        "width=100 stride=7",
    ] {
        let (input, chain) =
            (Frame::noise("NV12", (333, 127)), format!("cudaletterbox {settings}"));
        for output in ["NV12", "I420"] {
            check(backend, &input, &chain, output);
        }
    }
}

fn yuv_follows_the_formula_in_every_colorimetry(backend: Backend) {
    let (input, size) = (Frame::noise("BGRA", (201, 99)), "width=201 height=99");
    for colorimetry in ["bt601", "bt709", "bt2020", "1:4:0:0", "1:3:5:1"] {
        let fields = format!("colorimetry={colorimetry}");
        let chain = with_caps(size, &fields);
        let made = convert(backend, &input, &chain, "I420");
        made.assert_equals(&expected(&input, &chain, "I420"), &chain);
        let unrounded = with_caps(size, &format!("{fields},exact=true"));
        made.assert_within(1, &expected(&input, &unrounded, "I420"), &unrounded);
    }
}

/// The levels are those of the standards' colour bars. Grey 114 has a luma of 114 in either range.
fn yuv_of_pure_colours_and_of_padding(backend: Backend) {
    for (colorimetry, rgb, [y, u, v]) in [
        ("bt601", [255, 0, 0], [81, 90, 240]),
        ("bt601", [255, 255, 255], [235, 128, 128]),
        ("bt709", [0, 255, 0], [173, 42, 26]),
        ("bt709", [0, 0, 0], [16, 128, 128]),
        ("1:4:0:0", [0, 0, 255], [29, 255, 107]),
    ] {
        let input = Frame::new("RGB", (2, 2), rgb.repeat(4));
        let chain = with_caps("width=6 height=2", &format!("colorimetry={colorimetry}"));
        let luma = [114, 114, y, y, 114, 114].repeat(2);
        let wanted = [luma, vec![128, 128, u, v, 128, 128]].concat();
        assert_eq!(convert(backend, &input, &chain, "NV12").bytes, wanted, "{rgb:?}, {chain}");
    }
}

fn field(sample: &gst::Sample, name: &str) -> String {
    sample.caps().unwrap().structure(0).unwrap().get(name).unwrap()
}

fn yuv_caps_say_how_the_pixels_are_encoded(backend: Backend) {
    let frame = |format, colorimetry| Frame { colorimetry, ..Frame::noise(format, (8, 6)) };
    for (input, fields, colorimetry, site) in [
        (frame("I420", Some("bt709")), "height=16", "bt709", "jpeg"),
        (frame("I420", Some("bt2100-pq")), "height=16", "bt2100-pq", "jpeg"),
        (frame("I420", Some("1:4:0:0")), "height=16", "1:4:0:0", "jpeg"),
        (frame("I420", None), "height=578", "bt601", "jpeg"),
        // These keep the transfer function and the primaries of sRGB.
        (frame("RGB", None), "height=576", "2:4:7:1", "jpeg"),
        (frame("RGB", Some("sRGB")), "height=578", "2:3:7:1", "jpeg"),
        (frame("I420", None), "colorimetry=bt709,chroma-site=mpeg2", "bt709", "mpeg2"),
        (frame("I420", None), "colorimetry={bt709,bt601},chroma-site={dv,none}", "bt601", "none"),
    ] {
        let chain = with_caps("width=16", &format!("format=NV12,{fields}"));
        let sample = convert_sample(backend, &input.sample(), &chain);
        assert_eq!(
            [field(&sample, "colorimetry"), field(&sample, "chroma-site")],
            [colorimetry, site]
        );
        assert_eq!(Slot::of(&sample).source_size(), (8, 6));
    }
    // The input's colorimetry is also the one that the pixels get.
    let (input, chain) = (frame("I420", Some("1:3:5:1")), "cudaletterbox width=16");
    let rgb = convert(backend, &input, chain, "RGB");
    let wanted = expected(&rgb, &with_caps("width=16", "colorimetry=1:3:5:1"), "I420");
    convert(backend, &input, chain, "I420").assert_equals(&wanted, chain);

    Pipeline::around(backend, &with_caps("width=16", "format=NV12,colorimetry=sRGB"))
        .assert_refuses(&input.sample(), "16x16 NV12 with a colorimetry that is only for RGB");
}

fn yuv_follows_downstream_while_playing(backend: Backend) {
    let input = Frame::noise("NV12", (40, 30));
    let pipeline = Pipeline::around(backend, "cudaletterbox width=32 ! capsfilter name=filter");
    pipeline.play().unwrap();
    for (output, fields) in [
        ("NV12", "colorimetry=bt601"),
        ("NV12", "colorimetry=bt709"),
        ("NV12", "colorimetry=bt709,chroma-site=cosited"),
        ("RGB", "width=32"),
        ("I420", "width=32"),
    ] {
        let caps = format!("video/x-raw,format={output},{fields}");
        pipeline.named::<gst::Element>("filter").set_property_from_str("caps", &caps);
        Frame::from_sample(&pipeline.exchange(&input.sample()))
            .assert_equals(&expected(&input, &with_caps("width=32", fields), output), &caps);
    }
}

fn rgb_and_tensors_win_over_yuv(backend: Backend) {
    let input = Frame::noise("NV12", (8, 6)).sample();
    for (downstream, format) in [
        ("video/x-raw,format={NV12,I420,BGRx}", "BGRx"),
        ("video/x-raw,format=NV12; other/tensors", "static"),
        ("video/x-raw(memory:CUDAMemory),format=NV12; video/x-raw,format=RGBA", "RGBA"),
        ("video/x-raw(memory:CUDAMemory),format=NV12; other/tensors", "static"),
        ("video/x-raw,format={Y444,I420,NV12}", "NV12"),
    ] {
        let chain = format!("cudaletterbox width=16 ! capsfilter caps=\"{downstream}\"");
        assert_eq!(field(&convert_sample(backend, &input, &chain), "format"), format, "{chain}");
    }
}

fn an_encoder_can_follow_directly(backend: Backend) {
    let source = "videotestsrc num-buffers=3 ! video/x-raw,format=I420,width=320,height=240";
    for (between, format) in [("", "I420"), ("videoconvert !", "RGB")] {
        let chain = format!("{source} ! cudaletterbox ! {between} openh264enc ! fakesink");
        let pipeline = Pipeline::new(backend, &chain);
        pipeline.play().and_then(|()| pipeline.finish()).unwrap();
        let caps = pipeline.ours()[0].static_pad("src").unwrap().current_caps().unwrap();
        assert_eq!(caps.structure(0).unwrap().get("format"), Ok(format), "{chain}");
    }
}

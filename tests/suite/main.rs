//! The test suite. It loads the built plugin as GStreamer would, and compares it with OpenCV.
//!
//! A test is written once, and listed for each leg: `cpu`, and `cuda` or, when the stand-in driver
//! is loaded, `standin`. What the machine cannot run is listed as ignored.
//!
//! Beside libtest's arguments it takes `--tag=Name` and `--skip-tag=Name`.

mod bad_input;
mod batch;
mod batch_live;
mod blobs;
mod boxes;
mod branches;
mod build;
mod conformance;
mod crop;
mod docs;
mod embed;
mod equalize;
mod exports;
mod faults;
mod footage;
mod fuse;
mod fuse_timing;
mod gate;
mod infer;
mod infer_batches;
mod jpeg;
mod jpeg_damage;
mod json;
mod leaks;
mod letterbox;
mod letterbox_yuv;
mod masks;
mod metas;
mod morph;
mod morph_elements;
mod morph_steps;
mod mosaic;
mod motion;
mod motion_batches;
mod negotiation;
mod overlay;
mod pinned;
mod record;
mod redact;
mod reference;
mod replay;
mod restore;
mod rules;
mod second_models;
mod smooth;
mod standin;
mod streams;
mod support;
mod tiles;
mod track;
mod urisrc;
mod yuv2rgb;

fn main() -> std::process::ExitCode {
    let choice = support::trial::Choice::from_args();
    let _plugin = support::start();
    let trials = [
        bad_input::trials(),
        batch::trials(),
        batch_live::trials(),
        blobs::trials(),
        boxes::trials(),
        branches::trials(),
        build::trials(),
        conformance::trials(),
        crop::trials(),
        docs::trials(),
        embed::trials(),
        equalize::trials(),
        exports::trials(),
        faults::trials(),
        faults::trials_of_elements(),
        footage::trials(),
        fuse::trials(),
        fuse_timing::trials(),
        gate::trials(),
        infer::trials(),
        infer_batches::trials(),
        jpeg::trials(),
        jpeg_damage::trials(),
        json::trials(),
        leaks::trials(),
        letterbox::trials(),
        letterbox_yuv::trials(),
        masks::trials(),
        metas::trials(),
        morph::trials(),
        morph_elements::trials(),
        morph_steps::trials(),
        mosaic::trials(),
        motion::trials(),
        motion_batches::trials(),
        negotiation::trials(),
        overlay::trials(),
        pinned::trials(),
        redact::trials(),
        record::trials(),
        reference::trials(),
        replay::trials(),
        restore::trials(),
        rules::trials(),
        second_models::trials(),
        smooth::trials(),
        standin::trials(),
        streams::trials(),
        tiles::trials(),
        track::trials(),
        urisrc::decoders::trials(),
        urisrc::files::trials(),
        urisrc::fresh::trials(),
        urisrc::mjpeg::trials(),
        urisrc::network::trials(),
        urisrc::protocols::trials(),
        urisrc::saved::trials(),
        urisrc::secrets::trials(),
        urisrc::sparse::trials(),
        urisrc::crowd::trials(),
        yuv2rgb::trials(),
    ];
    choice.run(trials.into_iter().flatten())
}

//! The test suite. It loads the built plugin as GStreamer would, and compares it with OpenCV.
//!
//! A test of pixels is written once and runs on each backend. With no GPU the `cuda` ones are
//! listed as ignored; `--include-ignored` makes them fail instead.

mod bad_input;
mod build;
mod footage;
mod letterbox;
mod metas;
mod morph;
mod negotiation;
mod streams;
mod support;
mod yuv2rgb;

fn main() -> std::process::ExitCode {
    let arguments = libtest_mimic::Arguments::from_args();
    let _plugin = support::start();
    let trials = [
        bad_input::trials(),
        build::trials(),
        footage::trials(),
        letterbox::trials(),
        metas::trials(),
        morph::trials(),
        negotiation::trials(),
        streams::trials(),
        yuv2rgb::trials(),
    ];
    libtest_mimic::run(&arguments, trials.into_iter().flatten().collect()).exit_code()
}

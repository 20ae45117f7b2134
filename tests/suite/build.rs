//! Properties of the source tree and of the built library.

use std::path::{Path, PathBuf};
use std::process::Command;

use gst::prelude::*;

use crate::support::*;

trials! {
    Nothing if source().exists() => [imports_point_one_way, the_library_neither_needs_nor_exports_the_driver],
    Nothing => [defaults_are_what_gst_inspect_shows],
}

fn source() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

fn imports_point_one_way(_: Backend) {
    let layers = ["image", "gpu", "ops", "base", "elements"];
    for (height, layer) in layers.into_iter().enumerate() {
        let mut banned: Vec<_> =
            layers[height + 1..].iter().map(|above| format!("crate::{above}")).collect();
        // A grouped import would hide the others from this test.
        banned.push("crate::{".into());
        if height < 3 {
            banned.extend(["gst::", "gst_base", "gst_video"].map(String::from));
        }
        for file in files_under(&source().join(layer)) {
            let text = std::fs::read_to_string(&file).unwrap();
            assert_eq!(
                banned.iter().find(|name| text.contains(*name)),
                None,
                "in {}",
                file.display()
            );
        }
    }
}

fn the_library_neither_needs_nor_exports_the_driver(_: Backend) {
    let output = |tool: &str, flag: &str| {
        String::from_utf8(Command::new(tool).arg(flag).arg(plugin_path()).output().unwrap().stdout)
            .unwrap()
    };
    let symbols = output("nm", "--dynamic");
    let names: Vec<_> = symbols.lines().filter_map(|line| line.split(' ').next_back()).collect();
    assert!(names.contains(&"gst_plugin_cudavision_get_desc"));
    assert_eq!(
        names.iter().find(|name| name.starts_with("cu") || name.starts_with("gst_cuda")),
        None
    );
    let libraries = output("readelf", "--dynamic");
    assert!(
        libraries.contains("libgstreamer")
            && !libraries.contains("libcuda")
            && !libraries.contains("libgstcuda")
    );
}

fn defaults_are_what_gst_inspect_shows(_: Backend) {
    let features = gst::Registry::get().features_by_plugin("cudavision");
    assert!(!features.is_empty());
    for feature in features {
        let element = gst::ElementFactory::make(&feature.name()).build().unwrap();
        for property in element.list_properties() {
            if property.owner_type().name().starts_with("GstCudaVision") {
                let (actual, shown) =
                    (element.property_value(property.name()), property.default_value());
                assert_eq!(
                    actual.serialize().unwrap(),
                    shown.serialize().unwrap(),
                    "{}",
                    property.name()
                );
            }
        }
    }
}

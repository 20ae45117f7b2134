//! Properties of the source tree and of the built library.

use std::process::Command;

use crate::support::*;

trials! {
    Nothing if source_tree().join("src").exists() => [imports_point_one_way, every_file_of_tests_is_run, the_library_neither_needs_nor_exports_the_driver],
}

/// Each module of `root` may import only those before it.
fn assert_layered(root: &str, layers: &[&str]) {
    for (height, layer) in layers.iter().enumerate() {
        let mut banned: Vec<_> =
            layers[height + 1..].iter().map(|above| format!("crate::{above}")).collect();
        // A grouped import would hide the others from this test.
        banned.push("crate::{".into());
        for file in files_under(&source_tree().join(root).join(layer)) {
            let text = std::fs::read_to_string(&file).unwrap();
            let found = banned.iter().find(|name| text.contains(*name));
            assert_eq!(found, None, "in {}", file.display());
        }
    }
}

fn imports_point_one_way(_: Backend) {
    assert_layered("crates/core/src", &["image", "gpu", "ops", "analytics"]);
    assert_layered("src", &["caps", "cuda", "meta", "base", "elements", "embed"]);
}

fn every_file_of_tests_is_run(_: Backend) {
    let (folder, read) = (source_tree().join("tests/suite"), std::fs::read_to_string);
    let main = read(folder.join("main.rs")).unwrap();
    for file in files_under(&folder) {
        let module = file.strip_prefix(&folder).unwrap().with_extension("");
        let call = format!(" {}::trials(),", module.display()).replace('/', "::");
        let has_tests = read(file).unwrap().contains("\ntrials! {");
        assert!(!has_tests || main.contains(&call), "main.rs lacks{call}");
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

//! Properties of the source tree and of the built library.

use std::process::Command;

use crate::support::*;

trials! {
    Nothing if source_tree().join("src").exists() => [imports_point_one_way, the_library_neither_needs_nor_exports_the_driver],
}

fn imports_point_one_way(_: Backend) {
    let layers = ["image", "gpu", "ops", "base", "elements", "embed"];
    for (height, layer) in layers.into_iter().enumerate() {
        let mut banned: Vec<_> =
            layers[height + 1..].iter().map(|above| format!("crate::{above}")).collect();
        // A grouped import would hide the others from this test.
        banned.push("crate::{".into());
        if height < 3 {
            banned.extend(["gst::", "gst_base", "gst_video"].map(String::from));
        }
        for file in files_under(&source_tree().join("src").join(layer)) {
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

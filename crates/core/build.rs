//! Compiles each `cuda/*.cu` to PTX with clang, which needs no CUDA toolkit.

use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::{env, fs};

const KERNELS: &str = "../../cuda";
/// `src/gpu/module.rs` picks between these when it loads a module.
const TARGETS: [&str; 2] = ["sm_61", "sm_80"];

fn main() {
    println!("cargo::rerun-if-changed={KERNELS}");
    println!("cargo::rerun-if-env-changed=CLANG");
    let clang = env::var("CLANG").unwrap_or_else(|_| "clang".into());
    let out_dir = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));

    let last_clang = out_dir.join("clang");
    if fs::read_to_string(&last_clang).ok().as_ref() != Some(&clang) {
        fs::write(&last_clang, &clang).expect("OUT_DIR is writable");
    }
    let entries = fs::read_dir(KERNELS).expect("the cuda folder is readable");
    let sources = entries
        .map(|entry| entry.expect("the cuda folder is readable").path())
        .filter(|file| file.extension().is_some_and(|extension| extension == "cu"));
    let common = [last_clang, "build.rs".into()];
    let changed = |file: &PathBuf| file.metadata().and_then(|it| it.modified()).ok();

    for source in sources {
        // All of them take two minutes.
        let newest = common.iter().chain(&with_headers(&source)).map(changed).max().flatten();
        let stale = TARGETS.iter().filter(|it| changed(&output(&source, it, &out_dir)) <= newest);
        let compilers = Vec::from_iter(stale.map(|it| compile(&clang, &source, it, &out_dir)));
        for mut compiler in compilers {
            let status = compiler.wait().expect("clang was started");
            assert!(status.success(), "{clang} failed on {}", source.display());
        }
        for target in TARGETS {
            let ptx =
                fs::read_to_string(output(&source, target, &out_dir)).expect("clang wrote it");
            // Kernels are loaded one by one, with only the file's header.
            assert!(
                !ptx.contains(".func"),
                "{} has a function that was not inlined",
                source.display()
            );
        }
    }
}

fn with_headers(file: &Path) -> Vec<PathBuf> {
    let text = fs::read_to_string(file).expect("a kernel's source is readable");
    let headers = text.lines().filter_map(|line| line.strip_prefix("#include "));
    let headers = headers.map(|name| file.with_file_name(name.trim_matches('"')));
    headers.flat_map(|header| with_headers(&header)).chain([file.into()]).collect()
}

fn output(source: &Path, target: &str, out_dir: &Path) -> PathBuf {
    let name = source.file_name().expect("a source file has a name");
    out_dir.join(name).with_extension(format!("{target}.ptx"))
}

fn compile(clang: &str, source: &Path, target: &str, out_dir: &Path) -> Child {
    Command::new(clang)
        .args(["-x", "cuda", "--cuda-device-only", "-nocudainc", "-nocudalib"])
        // An installed toolkit would raise the PTX version, and old drivers refuse newer PTX.
        .args(["--cuda-path=/nonexistent", "-Wno-unknown-cuda-version"])
        .args(["-Xclang", "-target-feature", "-Xclang", "+ptx70"])
        // Arrays stay in registers only if their loops unroll fully.
        .args(["-mllvm", "-pragma-unroll-threshold=1000000"])
        // Merging the tails of two branches would index such an array at run time.
        .args(["-mllvm", "-sink-common-insts=false"])
        .args(["-std=c++17", "-fno-strict-aliasing", "-O3", "-Wall", "-Wextra", "-S"])
        .arg(format!("--cuda-gpu-arch={target}"))
        .arg(source)
        .arg("-o")
        .arg(output(source, target, out_dir))
        .spawn()
        .unwrap_or_else(|error| {
            panic!("cannot run {clang} ({error}): install clang 14 or later, or set CLANG")
        })
}

//! Gives the library the name that programs find it by.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libcudavision.so.0");
}

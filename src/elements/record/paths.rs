//! The names of a clip's files. `docs/recording.md` has the layout, whose version is in each sidecar.

use std::fmt::Write;
use std::path::{Path, PathBuf};

const UNNAMED: &str = "camera";
/// File systems allow 255 bytes, and some that encrypt names only 143.
const MAX_NAME_BYTES: usize = 128;
const DIGEST_BYTES: usize = 16;

/// One part of a path, which no other camera's name gives. All but letters, digits, `-`, `_` and
/// inner spaces and dots is escaped as in a URI.
fn folder_of(camera: &str) -> String {
    let mut name = String::new();
    for (at, letter) in camera.char_indices() {
        let is_inner = at > 0 && at + 1 < camera.len();
        if letter.is_alphanumeric() || "-_".contains(letter) || (is_inner && " .".contains(letter))
        {
            name.push(letter);
        } else {
            letter.to_string().bytes().for_each(|byte| _ = write!(name, "%{byte:02X}"));
        }
    }
    if name.len() > MAX_NAME_BYTES {
        let digest = glib::compute_checksum_for_data(glib::ChecksumType::Sha256, camera.as_bytes());
        name.truncate(name.floor_char_boundary(MAX_NAME_BYTES - DIGEST_BYTES - 1));
        name = format!("{name}~{}", &digest.expect("GLib has SHA-256")[..DIGEST_BYTES]);
    }
    name
}

/// The name that a camera goes by.
pub fn name_of(camera: Option<&str>) -> &str {
    camera.filter(|name| !name.is_empty()).unwrap_or(UNNAMED)
}

/// `format` is as `strftime`'s, and is followed by the milliseconds and `Z`.
fn utc_text(time: gst::ClockTime, format: &str) -> String {
    let second =
        glib::DateTime::from_unix_utc(time.seconds() as i64).and_then(|it| it.format(format));
    format!(
        "{}.{:03}Z",
        second.expect("64 bits of nanoseconds end in 2554"),
        time.mseconds() % 1000
    )
}

pub fn rfc_3339(time: gst::ClockTime) -> String {
    utc_text(time, "%FT%T")
}

/// The paths that a clip may have, in the order in which they are tried.
pub fn candidates(
    folder: &Path,
    camera: &str,
    time: gst::ClockTime,
) -> impl Iterator<Item = PathBuf> + use<> {
    let stem = folder.join(folder_of(camera)).join(utc_text(time, "%F/%Y%m%dT%H%M%S"));
    (1..).map(move |count: u32| {
        let mut path = stem.clone().into_os_string();
        path.push(if count == 1 { ".mp4".into() } else { format!("_{count}.mp4") });
        path.into()
    })
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;
    use std::path::Component;

    use super::*;

    #[test]
    fn a_path_has_the_camera_the_day_and_the_time() {
        let time = gst::ClockTime::from_mseconds(1_769_846_400_120);
        let paths = Vec::from_iter(candidates(Path::new("/v"), "../Tür 1", time).take(2));
        let stem = "/v/%2E.%2FTür 1/2026-01-31/20260131T080000.120Z";
        assert_eq!(paths, [".mp4", "_2.mp4"].map(|end| PathBuf::from(format!("{stem}{end}"))));
    }

    #[test]
    fn any_name_gives_one_plain_folder_of_its_own() {
        let (mut random, mut seen) = (fastrand::Rng::with_seed(28), HashMap::new());
        for _ in 0..20_000 {
            let length = if random.bool() { random.usize(1..5) } else { random.usize(40..200) };
            let letters = ['.', '/', '\\', '%', '2', 'F', '~', ' ', '\n', ':', 'é', '門'];
            let camera = String::from_iter((0..length).map(|_| random.choice(letters).unwrap()));
            let name = folder_of(&camera);
            assert!(Path::new(&name).components().eq([Component::Normal(name.as_ref())]), "{name}");
            assert!(name.len() <= MAX_NAME_BYTES && !name.contains(['\\', '\n', ':']), "{name}");
            assert_eq!(*seen.entry(name).or_insert(camera.clone()), camera);
        }
    }
}

//! Puts the values of `${VARIABLE}` and `${file:PATH}` into the site file's texts.

use std::path::Path;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::read_text;
use crate::log;

/// All that may have a meaning in some part of a URI.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

fn look_up(name: &str, folder: &Path) -> Result<String, String> {
    match name.strip_prefix("file:") {
        Some(path) => read_text(&folder.join(path))
            .map(|text| text.trim_end_matches(['\r', '\n']).into())
            .map_err(|error| format!("{error:#}")),
        None => std::env::var(name).map_err(|_| format!("the variable {name} is not set")),
    }
}

/// A value is escaped within a URI, unless it stands for the URI's start or its host.
pub fn expand(key: &str, text: &str, folder: &Path) -> Result<String, String> {
    let (mut done, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("${") {
        done += before;
        if before.ends_with('$') {
            done.push('{');
            rest = after;
            continue;
        }
        let name;
        (name, rest) =
            after.split_once('}').ok_or("a `${` lacks its `}`; write `$${` for itself")?;
        let value = look_up(name, folder)?;
        let address = done.split_once("://").map(|it| it.1).filter(|_| key.ends_with("uri"));
        let is_host = |address: &str| !address.contains(['/', '?']) && !rest.contains('@');
        if address.is_some_and(|it| !is_host(it)) {
            let escaped = utf8_percent_encode(&value, RESERVED).to_string();
            log::hide(&value);
            log::hide(&escaped);
            done += &escaped;
        } else {
            done += &value;
        }
    }
    Ok(done + rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_password_survives_in_a_uri() {
        let (mut random, folder) = (fastrand::Rng::with_seed(29), tempfile::tempdir().unwrap());
        std::fs::write(folder.path().join("host"), "gate:554\r\n").unwrap();
        for _ in 0..200 {
            let password = String::from_iter((0..12).map(|_| random.char('!'..='~'))) + " é";
            std::fs::write(folder.path().join("key"), &password).unwrap();
            let text = "rtsp://me:${file:key}@${file:host}/$${x}?key=${file:key}";
            let uri = url::Url::parse(&expand("uri", text, folder.path()).unwrap()).unwrap();
            let decoded = percent_encoding::percent_decode_str(uri.password().unwrap());
            assert_eq!(decoded.decode_utf8().unwrap(), password);
            assert_eq!(uri.query_pairs().next().unwrap().1, password);
            assert_eq!((uri.host_str(), uri.port()), (Some("gate"), Some(554)));
            assert_eq!(uri.path(), "/$%7Bx%7D");
            assert_eq!(log::clean(&format!("<{password}>")), "<***>");
        }
    }
}

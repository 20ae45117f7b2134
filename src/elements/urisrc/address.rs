//! What `uri` names: a camera, with its login kept apart, or a file.

use std::path::{Path, PathBuf};

use glib::{Uri, UriFlags};

use super::secrets::{masked_text, masked_uri};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    Rtsp,
    Http,
    Rtmp,
    Srt,
    Udp,
    File(PathBuf),
}

impl Kind {
    fn of_camera(scheme: &str) -> Option<Self> {
        Some(match scheme.to_ascii_lowercase().as_str() {
            "rtsp" | "rtspt" | "rtspu" | "rtsph" | "rtsps" | "rtspst" | "rtspsu" | "rtspsh" => {
                Self::Rtsp
            }
            "http" | "https" => Self::Http,
            "rtmp" | "rtmps" => Self::Rtmp,
            "srt" => Self::Srt,
            "udp" => Self::Udp,
            _ => return None,
        })
    }
}

#[derive(Clone)]
pub struct Address {
    pub kind: Kind,
    /// The scheme in lower case, or empty for a plain path.
    pub scheme: String,
    /// What follows the scheme and the login.
    pub rest: String,
    pub login: Option<(String, String)>,
}

impl Address {
    /// An error never quotes `text`, since in a malformed URI the password could be anywhere.
    pub fn parse(text: &str) -> Result<Self, String> {
        let Some((scheme, rest)) = text.trim().split_once("://") else {
            return match text.trim().split_once(':').and_then(|it| Kind::of_camera(it.0)) {
                Some(_) => Err("it needs :// after its scheme".into()),
                None => Self::of_file("", text, text.into()),
            };
        };
        let scheme = scheme.to_ascii_lowercase();
        if scheme == "file" {
            return Self::of_file(&scheme, rest, path_of(rest)?);
        }
        let kind = Kind::of_camera(&scheme)
            .ok_or("its scheme must be rtsp, rtsps, http, https, rtmp, rtmps, srt, udp or file")?;
        // Users often leave an @ in a password unescaped, so the last @ ends the login.
        let authority = rest.split('/').next().unwrap_or_default();
        let is_in_value =
            |at: usize| rest[..at].split_once('?').is_some_and(|it| it.1.contains('='));
        let has_path = authority.len() < rest.len();
        let (login, rest) = match authority.rfind('@').filter(|&at| has_path || !is_in_value(at)) {
            Some(at) => {
                (Some(rest[..at].split_once(':').unwrap_or((&rest[..at], ""))), &rest[at + 1..])
            }
            None => (None, rest),
        };
        // A listener with no host takes every interface, as in VLC and ffmpeg.
        let is_listener = matches!(kind, Kind::Udp | Kind::Srt) && rest.starts_with(':');
        let rest = if is_listener { format!("0.0.0.0{rest}") } else { rest.into() };
        let parsed =
            Uri::parse(&format!("{scheme}://{rest}"), UriFlags::ENCODED | UriFlags::PARSE_RELAXED);
        let is_plain = |host: &str| {
            !host.is_empty() && !host.contains(|c: char| c.is_whitespace() || c == '%')
        };
        let has_host = parsed.ok().and_then(|uri| uri.host()).is_some_and(|host| is_plain(&host));
        if !has_host || rest.contains(char::is_control) {
            return Err("it has no valid host and port; write a / in a password as %2F".into());
        }
        let unescaped =
            |text: &str| Uri::unescape_string(text, None).map_or_else(|| text.into(), String::from);
        let login = login.map(|(user, password)| (unescaped(user), unescaped(password)));
        Ok(Self { kind, scheme, rest, login })
    }

    fn of_file(scheme: &str, rest: &str, path: PathBuf) -> Result<Self, String> {
        if rest.trim().is_empty() {
            return Err("it is empty".into());
        }
        Ok(Self { kind: Kind::File(path), scheme: scheme.into(), rest: rest.into(), login: None })
    }

    /// The URI without its login.
    pub fn location(&self) -> String {
        let separator = if self.scheme.is_empty() { "" } else { "://" };
        format!("{}{separator}{}", self.scheme, self.rest)
    }

    /// Masks the secrets of any URI in `text`, so that it can go in a message.
    pub fn redacted(&self, text: &str) -> String {
        match self.kind {
            Kind::File(_) => text.into(),
            // Mask our own URI first, since it may contain spaces, at which `masked_text` splits.
            _ => masked_text(&text.replace(&self.rest, &masked_uri(&self.rest))),
        }
    }

    /// The URI with its secrets masked. A path that does not exist is masked too, since it may be a
    /// camera's URI with a typo.
    pub fn shown(&self) -> String {
        match &self.kind {
            Kind::File(path) if !self.scheme.is_empty() || path.exists() => self.location(),
            _ => masked_uri(&self.location()),
        }
    }
}

/// Returns the path that follows `file://`. It is unescaped, unless only the literal text names a
/// file.
fn path_of(rest: &str) -> Result<PathBuf, String> {
    let typed = rest.strip_prefix("localhost").unwrap_or(rest);
    if !typed.starts_with('/') {
        return Err("after file:// a path must be absolute, as in file:///clip.mp4".into());
    }
    let unescaped = glib::filename_from_uri(&format!("file://{}", typed.replace('#', "%23")));
    let unescaped = unescaped.ok().map(|(path, _)| path);
    // GLib drops everything after a `?`, which may be part of the file's name.
    let is_whole = |path: &PathBuf| !typed.contains('?') || path.to_string_lossy().contains('?');
    let is_meant = |path: &PathBuf| path.exists() || !Path::new(typed).exists();
    Ok(unescaped.filter(is_whole).filter(is_meant).unwrap_or_else(|| typed.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_login_is_kept_apart() {
        for (text, shown, password) in [
            ("rtsp://admin:hunter2@cam:554/live", "rtsp://cam:554/live", Some("hunter2")),
            (" RTSP://admin:hun@ter:2#?@[::1]/a ", "rtsp://[::1]/a", Some("hun@ter:2#?")),
            ("http://admin:hun%2Fter%@cam/", "http://cam/", Some("hun%2Fter%")),
            ("http://admin:hun%2Fter@cam/", "http://cam/", Some("hun/ter")),
            ("srt://cam:9000?passphrase=x@hunter2", "srt://cam:9000?passphrase=***", None),
            ("rtsp://admin:12/hunter2@cam/live", "rtsp://***@cam/live", None),
            ("admin:hunter2@cam/live", "***@cam/live", None),
            ("udp://@:5000", "udp://0.0.0.0:5000", Some("")),
        ] {
            let address = Address::parse(text).unwrap();
            assert_eq!(address.shown(), shown);
            assert_eq!(address.login.map(|(_, password)| password).as_deref(), password);
        }
    }

    #[test]
    fn malformed_uris_are_refused_without_being_quoted() {
        for text in [
            "",
            "ftp://a:hunter2@cam",
            "rtsp://",
            "rtsp://a:hunter2@",
            "rtsp://a:hunter2/x@cam",
            "rtsp://a:hunter2@cam:99999",
            "http://hunter2 cam/",
            "http://cam/hunter2\r\nHost: other",
            "file://hunter2/clip.mp4",
        ] {
            assert!(Address::parse(text).is_err_and(|error| !error.contains("hunter2")), "{text}");
        }
    }

    #[test]
    fn any_text_is_parsed_or_refused() {
        let pieces = [
            "rtsp://", "file://", "udp://", "/", "@", ":", "?", "=", "%", "#", "é", "a", "1", "\0",
        ];
        let mut random = fastrand::Rng::with_seed(22);
        let mut parsed = 0;
        for _ in 0..20_000 {
            let text: String =
                (0..random.usize(..9)).filter_map(|_| random.choice(pieces)).collect();
            // A property's value has no NUL.
            let text = text.split('\0').next().unwrap();
            if let Ok(address) = Address::parse(text) {
                let host = address.rest.split(['/', '?']).next().unwrap();
                assert!(matches!(address.kind, Kind::File(_)) || !host.contains('@'), "{text}");
                parsed += usize::from(!address.shown().is_empty());
            }
        }
        assert!(parsed > 5000);
    }
}

//! A camera's URI, with its secrets kept apart.

use std::path::PathBuf;

use glib::{Uri, UriFlags};

const MASK: &str = "***";
/// A parameter whose name holds one of these has a secret for its value.
const SECRET_NAMES: [&str; 6] = ["pass", "pwd", "token", "secret", "auth", "key"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    Rtsp,
    Http,
    File(PathBuf),
}

#[derive(Clone)]
pub struct Address {
    pub kind: Kind,
    /// With no user or password, so that no source can repeat them.
    pub location: String,
    pub login: Option<(String, String)>,
    /// Each secret in its surroundings, and what is shown in its place.
    secrets: Vec<(String, String)>,
}

impl Address {
    /// An error never quotes the text, since there is no telling where its password is.
    pub fn parse(text: &str) -> Result<Self, String> {
        let (scheme, rest) = text
            .trim()
            .split_once("://")
            .ok_or("it must start with rtsp://, http:// or file://")?;
        let scheme = scheme.to_ascii_lowercase();
        let kind = match scheme.as_str() {
            "rtsp" | "rtsps" | "rtspt" | "rtspu" | "rtsph" => Kind::Rtsp,
            "http" | "https" => Kind::Http,
            "file" => return Self::of_file(format!("file://{rest}")),
            _ => return Err("its scheme must be rtsp, rtsps, http, https or file".into()),
        };
        // People do not escape an @ in a password, so the last one ends it.
        let authority = rest.split('/').next().unwrap_or_default();
        let (login, rest) = match authority.rfind('@') {
            Some(at) => {
                (Some(rest[..at].split_once(':').unwrap_or((&rest[..at], ""))), &rest[at + 1..])
            }
            None => (None, rest),
        };
        let location = format!("{scheme}://{rest}");
        let parsed = Uri::parse(&location, UriFlags::ENCODED | UriFlags::PARSE_RELAXED).ok();
        let is_plain = |host: &str| {
            !host.is_empty() && !host.contains(|c: char| c.is_whitespace() || c == '%')
        };
        let has_host = parsed.and_then(|uri| uri.host()).is_some_and(|host| is_plain(&host));
        if !has_host || location.contains(char::is_control) {
            return Err("it has no valid host and port; write a / in a password as %2F".into());
        }
        let unescaped =
            |text: &str| Uri::unescape_string(text, None).map_or_else(|| text.into(), String::from);
        let login = login.map(|(user, password)| (unescaped(user), unescaped(password)));
        Ok(Self { kind, location, login, secrets: secrets_in(rest) })
    }

    fn of_file(location: String) -> Result<Self, String> {
        let (path, host) =
            glib::filename_from_uri(&location).map_err(|_| "it names no absolute path")?;
        if host.is_some_and(|host| host != "localhost") {
            return Err("a file's path must be absolute, as in file:///clip.mp4".into());
        }
        Ok(Self { kind: Kind::File(path), location, login: None, secrets: Vec::new() })
    }

    /// `text` with each secret masked.
    pub fn redacted(&self, text: &str) -> String {
        masked(text, &self.secrets)
    }

    /// The URI, fit for a message.
    pub fn shown(&self) -> String {
        self.redacted(&self.location)
    }
}

fn masked(text: &str, secrets: &[(String, String)]) -> String {
    secrets.iter().fold(text.into(), |text, (secret, shown)| text.replace(secret, shown))
}

/// Some cameras take their password as a parameter, in the query or even in the path. And what
/// precedes an @ further on may be a password with a slash in it.
fn secrets_in(rest: &str) -> Vec<(String, String)> {
    let before_at =
        |text: &str| text.rfind('@').map(|at| (text[..=at].to_owned(), format!("{MASK}@")));
    let parameter = |part: &str| {
        let names = part.rsplit_once('=')?.0.to_ascii_lowercase();
        let is_secret = SECRET_NAMES.iter().any(|secret| names.contains(secret));
        let (first_name, _) = part.split_once('=').filter(|_| is_secret)?;
        Some((part.to_owned(), format!("{first_name}={MASK}")))
    };
    // Each is looked for in what the others leave.
    let mut secrets = Vec::from_iter(rest.split('?').next().and_then(before_at));
    secrets.extend(masked(rest, &secrets).split(['?', '&', ';']).filter_map(parameter));
    secrets.extend(before_at(&masked(rest, &secrets)));
    secrets
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_password_is_shown() {
        for (text, shown, password) in [
            ("rtsp://admin:hunter2@cam:554/live", "rtsp://cam:554/live", Some("hunter2")),
            (" RTSP://admin:hun@ter:2#?@[::1]/a ", "rtsp://[::1]/a", Some("hun@ter:2#?")),
            ("http://admin:hun%2Fter%@cam/", "http://cam/", Some("hun%2Fter%")),
            ("http://admin:hun%2Fter@cam/", "http://cam/", Some("hun/ter")),
            (
                "http://cam/v.cgi?user=a&PWD=hunter2&fps=5",
                "http://cam/v.cgi?user=a&PWD=***&fps=5",
                None,
            ),
            ("rtsp://cam/user=admin_password=hunter2_channel=1", "rtsp://cam/user=***", None),
            ("http://cam/v?user=a&pwd=x@hunter2", "http://cam/v?user=a&pwd=***", None),
            ("rtsp://admin:12/pass=hunter2@cam/live", "rtsp://***@cam/live", None),
            ("rtsp://admin:12/hunter?2@cam/live", "rtsp://***@cam/live", None),
            ("rtsp://admin:12/hunter2@cam/live", "rtsp://***@cam/live", None),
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
            "hunter2",
            "/hunter2.mp4",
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
}

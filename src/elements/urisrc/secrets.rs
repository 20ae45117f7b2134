//! Hides what may be secret in a URI: the user info and every value, whatever its name. Cameras
//! take passwords as parameters of the query, and even of the path.

pub const MASK: &str = "***";
const SEPARATORS: [char; 4] = ['?', '&', ';', '#'];

/// A parameter with no value may itself be a token, also one that ends in Base64's padding.
fn masked_parameter(text: &str, may_be_bare: bool) -> String {
    match text.trim_end_matches('=').split_once('=') {
        Some((name, _)) => format!("{name}={MASK}"),
        None if may_be_bare || text.is_empty() => text.into(),
        None => MASK.into(),
    }
}

/// What precedes an @ may be a password, even with a slash in it, unless the @ is in a value.
fn end_of_login(rest: &str) -> Option<usize> {
    let is_in_value = |at: usize| {
        let query = rest[..at].split_once('?');
        query.is_some_and(|(_, query)| query.contains('='))
    };
    rest.rmatch_indices('@').map(|(at, _)| at).find(|&at| !is_in_value(at))
}

pub fn masked_uri(uri: &str) -> String {
    let is_scheme = |text: &str| !text.contains(['@', '?']);
    let scheme = uri.find("://").filter(|&end| is_scheme(&uri[..end])).map_or(0, |end| end + 3);
    let (scheme, mut rest) = uri.split_at(scheme);
    let mut shown = scheme.to_owned();
    if let Some(at) = end_of_login(rest) {
        shown += MASK;
        rest = &rest[at..];
    }
    for (index, part) in rest.split_inclusive(SEPARATORS).enumerate() {
        let parameter = part.trim_end_matches(SEPARATORS);
        shown += &masked_parameter(parameter, index == 0);
        shown += &part[parameter.len()..];
    }
    shown
}

/// Masks every URI in a message, which may also quote where a server redirected us.
pub fn masked_text(text: &str) -> String {
    let words = text.split_inclusive(char::is_whitespace).map(|piece| {
        let word = piece.trim_end();
        match word.contains("://") || word.contains('?') {
            true => masked_uri(word) + &piece[word.len()..],
            false => piece.into(),
        }
    });
    words.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_names_are_left() {
        for (uri, shown) in [
            ("rtsp://cam:554/live", "rtsp://cam:554/live"),
            ("rtsp://admin:hunter2@cam/live", "rtsp://***@cam/live"),
            ("http://cam/v?loginpas=hunter2&fps=5", "http://cam/v?loginpas=***&fps=***"),
            ("http://cam/v?hunter2==#hunter2", "http://cam/v?***#***"),
            ("rtsp://cam/user=admin_password=hunter2_channel=1", "rtsp://cam/user=***"),
            ("http://cam/v?user=a&pwd=x@hunter2", "http://cam/v?user=***&pwd=***"),
            ("rtsp://admin:12/pass=hunter2@cam/live", "rtsp://***@cam/live"),
            ("rtsp://admin:12/hunter?2@cam/live", "rtsp://***@cam/live"),
            ("admin:hunter2@cam/live?next=http://a", "***@cam/live?next=***"),
        ] {
            assert_eq!(masked_uri(uri), shown);
        }
    }

    #[test]
    fn no_value_survives_in_any_message() {
        let mut random = fastrand::Rng::with_seed(22);
        for _ in 0..5000 {
            let mut word = |letters: &str, most| -> String {
                (0..random.usize(1..most))
                    .filter_map(|_| random.choice(letters.chars().collect::<Vec<_>>()))
                    .collect()
            };
            // Only the secrets have capitals.
            let secret = "XYZÉ%=:/@+.";
            let (user, password) = (word("XYZ", 5), word("XYZ:@/%#&;=", 9));
            let parameters = [(); 3].map(|()| format!("{}=X{}", word("abc-", 5), word(secret, 9)));
            let uri = format!("https://{user}:{password}@cam/a?{}", parameters.join("&"));
            let text = format!("not found (404), url: {uri}, redirect to: /b?{}\n", parameters[0]);
            let shown = masked_text(&text);
            assert!(!shown.contains(char::is_uppercase), "{text} gives {shown}");
            assert!(shown.starts_with("not found (404), url: https://***@cam/a?"), "{shown}");
            assert_eq!(masked_text(&shown), shown);
        }
    }
}

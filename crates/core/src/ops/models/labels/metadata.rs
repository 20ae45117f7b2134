//! Labels as exporters write them into a model.

use std::iter::Peekable;
use std::str::Chars;

use crate::ops::boxes::MAX_CLASS;

/// Reads a list of names, or a map from numbers to names, in JSON or as Python prints it.
/// Ultralytics writes the latter.
pub fn from_metadata(text: &str) -> Option<Vec<String>> {
    let mut rest = text.trim().chars().peekable();
    let is_map = match (rest.next()?, text.trim().chars().next_back()?) {
        ('{', '}') => true,
        ('[', ']') => false,
        _ => return None,
    };
    let mut labels = Vec::new();
    while let Some(word) = next_word(&mut rest) {
        let (class, name) =
            if is_map { (word.parse().ok()?, next_word(&mut rest)?) } else { (labels.len(), word) };
        if class > MAX_CLASS as usize {
            return None;
        }
        labels.resize(labels.len().max(class + 1), String::new());
        labels[class] = name.replace('\0', "");
    }
    Some(labels).filter(|labels| !labels.is_empty() && rest.next().is_none())
}

/// Reads the next number, or the next string in either kind of quotes.
fn next_word(rest: &mut Peekable<Chars>) -> Option<String> {
    while rest.next_if(|&next| next.is_whitespace() || ",:]}".contains(next)).is_some() {}
    let Some(quote) = rest.next_if(|&next| next == '\'' || next == '"') else {
        let digits: String = std::iter::from_fn(|| rest.next_if(char::is_ascii_digit)).collect();
        return Some(digits).filter(|digits| !digits.is_empty());
    };
    // Collect UTF-16, since JSON escapes a character outside the basic plane as a surrogate pair.
    let mut units = Vec::new();
    loop {
        let code = match rest.next()? {
            end if end == quote => return Some(String::from_utf16_lossy(&units)),
            '\\' => {
                let kind = rest.next()?;
                let mut hex =
                    |digits| u32::from_str_radix(&rest.take(digits).collect::<String>(), 16).ok();
                match kind {
                    'x' => hex(2)?,
                    'u' => hex(4)?,
                    'U' => hex(8)?,
                    'n' | 'r' | 't' => ' '.into(),
                    other => other.into(),
                }
            }
            plain => plain.into(),
        };
        match u16::try_from(code) {
            Ok(unit) => units.push(unit),
            Err(_) => units.extend(&*char::from_u32(code)?.encode_utf16(&mut [0; 2])),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PYTHON: &str = r#"{0: 'a, b: c', 1: "lady's slipper", 3: 'é\xa0\'"\\\U0001f697'}"#;

    #[test]
    fn metadata_is_read_as_python_and_json_write_it() {
        let wanted = ["a, b: c", "lady's slipper", "", "é\u{a0}'\"\\🚗"];
        assert_eq!(from_metadata(PYTHON).unwrap(), wanted);
        assert_eq!(from_metadata(r#"{"1": "\ud83d\ude97", "0": "\u00e9"}"#).unwrap(), ["é", "🚗"]);
        assert_eq!(from_metadata(" ['a', \"b\"]\n").unwrap(), ["a", "b"]);
        for text in ["", "{}", "a, b", "{0: 'a'", "{x: 'a'}", "{99999999999: 'a'}", "['a', b]"] {
            assert_eq!(from_metadata(text), None, "{text}");
        }
    }

    #[test]
    fn no_edit_of_metadata_does_harm() {
        let (mut random, letters) = (fastrand::Rng::with_seed(1), Vec::from_iter(PYTHON.chars()));
        for _ in 0..20_000 {
            let mut text = letters.clone();
            for _ in 0..random.usize(1..5) {
                text[random.usize(..letters.len())] = letters[random.usize(..letters.len())];
            }
            let labels = from_metadata(&String::from_iter(text)).unwrap_or_default();
            assert!(labels.len() <= MAX_CLASS as usize + 1 && !labels.concat().contains('\0'));
        }
    }
}

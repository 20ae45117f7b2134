//! The names of a model's classes, by number. An empty one is a class with no name.

use std::io::Read;
use std::iter::Peekable;
use std::path::Path;
use std::str::Chars;

use super::MAX_CLASS;

const MAX_FILE_BYTES: u64 = 4 << 20;

/// Reads a file with a name on each line.
pub fn from_file(path: &Path) -> Result<Vec<String>, String> {
    let mut bytes = Vec::new();
    // Opening a pipe would wait for a writer.
    if !path.metadata().map_err(|error| error.to_string())?.is_file() {
        return Err("it is not a file".into());
    }
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| error.to_string())?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err("it is larger than 4 MiB".into());
    }
    from_text(&bytes)
}

fn from_text(bytes: &[u8]) -> Result<Vec<String>, String> {
    let wide = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => wide(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => wide(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8_lossy(rest).into_owned(),
    };
    let text = text.trim_end().replace("\r\n", "\n");
    let labels: Vec<_> = text.split(['\n', '\r']).map(|line| line.trim().to_owned()).collect();
    let is_garbled = |label: &String| label.contains(['\0', char::REPLACEMENT_CHARACTER]);
    if let Some(line) = labels.iter().position(is_garbled) {
        return Err(format!("line {} is not Unicode text; save the file as UTF-8", line + 1));
    }
    if text.is_empty() || labels.len() > MAX_CLASS as usize + 1 {
        return Err(format!("it must have 1 to {} lines, each with a name", MAX_CLASS + 1));
    }
    Ok(labels)
}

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

/// A number, or a string in either kind of quotes.
fn next_word(rest: &mut Peekable<Chars>) -> Option<String> {
    while rest.next_if(|&next| next.is_whitespace() || ",:]}".contains(next)).is_some() {}
    let Some(quote) = rest.next_if(|&next| next == '\'' || next == '"') else {
        let digits: String = std::iter::from_fn(|| rest.next_if(char::is_ascii_digit)).collect();
        return Some(digits).filter(|digits| !digits.is_empty());
    };
    // JSON escapes a character outside the basic plane as two of these.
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

    #[test]
    fn files_are_read_as_editors_save_them() {
        let text = "person \r\n\r\n自転車\rسيارة\n\n";
        let wide = |unit: fn(u16) -> [u8; 2]| {
            "\u{feff}".encode_utf16().chain(text.encode_utf16()).flat_map(unit).collect::<Vec<_>>()
        };
        let marked = format!("\u{feff}{text}").into_bytes();
        for bytes in [text.into(), marked, wide(u16::to_le_bytes), wide(u16::to_be_bytes)] {
            assert_eq!(from_text(&bytes).unwrap(), ["person", "", "自転車", "سيارة"]);
        }
        for (bytes, cause) in
            [(&b"a\nv\xe9lo"[..], "line 2"), (b"a\0b\0", "line 1"), (b" \n", "1 to")]
        {
            assert!(from_text(bytes).unwrap_err().contains(cause));
        }
    }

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

//! Text files that users write.

/// Reads a small text file, in UTF-8 or with a byte order mark.
pub fn read(path: &std::path::Path) -> Result<String, String> {
    const MAX_BYTES: u64 = 4 << 20;
    let about = path.metadata().map_err(|error| error.to_string())?;
    // Opening a pipe would wait for a writer.
    if !about.is_file() {
        return Err("it is not a file".into());
    }
    if about.len() > MAX_BYTES {
        return Err("it is larger than 4 MiB".into());
    }
    let bytes = std::fs::read(path).map_err(|error| error.to_string())?;
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    match text.lines().position(|line| line.contains(['\0', char::REPLACEMENT_CHARACTER])) {
        Some(line) => Err(format!("line {} is not Unicode text; save it as UTF-8", line + 1)),
        None => Ok(text.into_owned()),
    }
}

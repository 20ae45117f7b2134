//! Phrases an attempt's error for the user.

/// Cuts a line at its first buffer value, since caps may hold kilobytes of codec headers.
fn without_headers(line: &str) -> String {
    line.split_once("=(buffer)").map_or(line.into(), |(start, _)| format!("{start}=...)"))
}

pub fn reason_of(error: &glib::Error, debug: &str, allows_software: bool) -> String {
    // The first line is a location in the element's source code.
    let lines = debug.lines().skip(1).filter(|line| !line.is_empty());
    if error.matches(gst::CoreError::MissingPlugin) && !allows_software {
        return "it has no video that NVDEC takes, and backend=cuda allows no other decoder".into();
    }
    let details: Vec<_> = lines.take(2).map(without_headers).collect();
    format!("{error} {}", details.join(" ")).trim_end().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_codec_is_named_without_its_headers() {
        gst::init().unwrap();
        let error = glib::Error::new(gst::CoreError::MissingPlugin, "A plug-in is missing.");
        let debug = "gstdecodebin2.c(4705):\nno suitable plugins found:\n\
            Missing decoder: Theora (video/x-theora, streamheader=(buffer)< 8074, 8174 >)\n";
        assert_eq!(
            reason_of(&error, debug, true),
            "A plug-in is missing. no suitable plugins found: \
             Missing decoder: Theora (video/x-theora, streamheader=...)"
        );
    }
}

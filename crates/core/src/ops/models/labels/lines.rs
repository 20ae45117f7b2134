//! Labels with a name on each line, perhaps after its number.

use super::{Labels, Names};

fn is_comment(line: &str) -> bool {
    line.starts_with('#') || line.starts_with("//")
}

/// Strips a trailing comment and surrounding quotes.
fn bare(name: &str) -> String {
    let name = name
        .match_indices("# ")
        .find(|&(at, _)| name[..at].ends_with([' ', '\t']))
        .map_or(name, |it| &name[..it.0]);
    let name = name.trim();
    let unquoted =
        ['"', '\''].iter().find_map(|&quote| name.strip_prefix(quote)?.strip_suffix(quote));
    unquoted.unwrap_or(name).into()
}

/// Parses `0 person`, `0: person`, `0,person` or `1. person`.
fn numbered(line: &str) -> Option<(usize, String)> {
    let (number, rest) = line.split_at(line.find(|it: char| !it.is_ascii_digit())?);
    let marked = [":", ",", ";", "=", ". ", ") ", "- "]
        .iter()
        .find_map(|it| rest.trim_start().strip_prefix(it));
    let name = marked.or(rest.strip_prefix(char::is_whitespace))?;
    Some((number.parse().ok()?, bare(name)))
}

/// Returns `None` if the numbers look like parts of the names, as in "20 km/h" and "30 km/h".
fn by_number(lines: &[&str]) -> Option<Result<Names, String>> {
    // A spreadsheet's first row names its columns.
    let is_heading = |line: &str| numbered(line).is_none() && line.contains([',', ';', '\t']);
    let lines = &lines[usize::from(is_heading(lines.first()?))..];
    let entries: Vec<_> = lines.iter().map(|line| numbered(line)).collect::<Option<_>>()?;
    let lowest = entries.iter().map(|entry| entry.0).min()?;
    let is_one_unit = entries.len() > 1 && entries.iter().all(|entry| entry.1 == entries[0].1);
    let names = (lowest <= 1 && !is_one_unit).then(|| Names::numbered(entries))?;
    (lowest == 0 || names.is_ok()).then_some(names)
}

/// Returns the line number of the first blank line that may stand for a class. A blank line next to
/// a comment is only layout.
fn first_gap(lines: &[&str]) -> Option<usize> {
    let mut start = 0;
    for run in lines.chunk_by(|a, b| a.is_empty() == b.is_empty()) {
        let neighbours = [lines[..start].last(), lines.get(start + run.len())];
        if run[0].is_empty() && !neighbours.into_iter().flatten().any(|line| is_comment(line)) {
            return Some(start + 1);
        }
        start += run.len();
    }
    None
}

pub fn read(text: &str) -> Result<Labels, String> {
    let text = text.trim_end().replace("\r\n", "\n");
    let lines: Vec<_> = text.split(['\n', '\r']).map(str::trim).collect();
    let those = |is_kept: fn(&str) -> bool| -> Vec<_> {
        lines.iter().copied().filter(|line| is_kept(line)).collect()
    };
    let listed = |lines: &[&str]| Names::listed(lines.iter().map(|line| bare(line)).collect());
    let names = those(|line| !line.is_empty() && !is_comment(line));

    let mut readings = Vec::from_iter(by_number(&names).transpose()?);
    let doubt = first_gap(&lines).filter(|_| readings.is_empty()).map(|line| {
        format!(
            "line {line} of the labels is blank, and the model does not say how many classes it \
             has; remove the line, or begin each line with its class's number"
        )
    });
    if let [line] = names[..] {
        let parts: Vec<_> = line.trim_end_matches([',', ';']).split([',', ';']).collect();
        readings.push(listed(&parts));
    }
    readings.push(listed(&names));
    readings.push(listed(&those(|line| !is_comment(line))));
    // A model that reads text may have a class named `#`.
    readings.push(listed(&those(|line| !line.is_empty() && (line == "#" || !is_comment(line)))));
    Ok(Labels { readings, doubt, is_authority: false })
}

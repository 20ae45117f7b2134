//! Reads `steps`, `mask` and `weights`. Letter case and spacing don't matter, and an error gives
//! the position and the reason.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;

use glib::prelude::*;
use glib::value::FromValue;

use super::drawing::Drawing;
use super::step::*;
use crate::image::Size;
use crate::ops::PlanError;

type Result<T> = std::result::Result<T, PlanError>;

const MAX_WEIGHT: i32 = u16::MAX as i32;
/// An error quotes this many characters at most.
const MAX_QUOTE: usize = 24;
const OPTIONS: [&str; 11] = [
    "iterations",
    "angle",
    "anchor-x",
    "anchor-y",
    "mask",
    "weights",
    "border",
    "border-value",
    "adaptive",
    "adaptive-window",
    "adaptive-deviation",
];

pub fn is_blank(text: &str) -> bool {
    text.chars().all(is_space)
}

/// Parses a chain of steps. Any setting that a step leaves out is taken from `defaults`.
pub fn steps(text: &str, defaults: &Filter) -> Result<Vec<Step>> {
    let mut reader = Reader::new("steps", text);
    let mut steps = Vec::new();
    loop {
        while reader.take(';') {}
        if reader.rest.is_empty() && !steps.is_empty() {
            return Ok(steps);
        }
        if steps.len() == MAX_STEPS {
            return Err(reader.error(format!("there can be at most {MAX_STEPS} steps")));
        }
        steps.push(reader.step(defaults)?);
        if !reader.is_at_end_of_step() {
            return Err(reader.expected("; after the step"));
        }
    }
}

pub fn mask(text: &str) -> Result<Table<MaskCell>> {
    Reader::new("mask", text).whole(Reader::mask, "0, 1, - or /, as in 010/111/010")
}

pub fn weights(text: &str) -> Result<Table<i32>> {
    Reader::new("weights", text).whole(Reader::weights, ", or /, as in 0,5,0/5,9,5/0,5,0")
}

/// A byte-order mark counts as a space, since text that was read from a file may start with one.
fn is_space(character: char) -> bool {
    character.is_whitespace() || character == '\u{feff}'
}

/// An enum whose values have GLib nicks.
trait Named:
    StaticType + HasParamSpec<ParamSpec = glib::ParamSpecEnum> + for<'a> FromValue<'a>
{
    fn by_nick(word: &str) -> Option<Self> {
        glib::EnumClass::new::<Self>().to_value_by_nick(&word.to_ascii_lowercase())?.get().ok()
    }

    fn nicks() -> String {
        let class = glib::EnumClass::new::<Self>();
        class.values().iter().map(glib::EnumValue::nick).collect::<Vec<_>>().join(", ")
    }
}

impl Named for Operation {}
impl Named for ElementShape {}
impl Named for Border {}
impl Named for Adaptive {}

/// A position in a property's text. Spaces are skipped, so it never points at one.
#[derive(Clone, Copy)]
struct Reader<'a> {
    property: &'static str,
    text: &'a str,
    rest: &'a str,
}

impl<'a> Reader<'a> {
    fn new(property: &'static str, text: &'a str) -> Self {
        Self { property, text, rest: text.trim_start_matches(is_space) }
    }

    fn error(&self, reason: impl Display) -> PlanError {
        let position = self.text[..self.text.len() - self.rest.len()].chars().count() + 1;
        PlanError(format!("{}, at character {position}: {reason}", self.property))
    }

    fn expected(&self, what: impl Display) -> PlanError {
        let Some(first) = self.rest.chars().next() else {
            return self.error(format!("expected {what}, but the text ends"));
        };
        let more = self.rest.chars().skip(1).take_while(|&next| !is_space(next) && next != ';');
        let found: String = [first].into_iter().chain(more).take(MAX_QUOTE).collect();
        self.error(format!("expected {what}, but found {found:?}"))
    }

    fn advance(&mut self, bytes: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(bytes);
        self.rest = rest.trim_start_matches(is_space);
        taken
    }

    fn take(&mut self, character: char) -> bool {
        self.rest.starts_with(character).then(|| self.advance(character.len_utf8())).is_some()
    }

    fn is_at_end_of_step(&self) -> bool {
        self.rest.is_empty() || self.rest.starts_with(';')
    }

    /// Reads a word of letters, which may have hyphens between them.
    fn word(&mut self) -> &'a str {
        let bytes = self.rest.as_bytes();
        let is_letter = |at: usize| bytes.get(at).is_some_and(u8::is_ascii_alphabetic);
        let belongs =
            |&at: &usize| is_letter(at) || (at > 0 && bytes[at] == b'-' && is_letter(at + 1));
        self.advance((0..bytes.len()).take_while(belongs).count())
    }

    fn keyword(&mut self, keyword: &str) -> bool {
        let mut ahead = *self;
        ahead.word().eq_ignore_ascii_case(keyword).then(|| *self = ahead).is_some()
    }

    fn number<T>(&mut self, name: &str, range: RangeInclusive<T>) -> Result<T>
    where
        T: FromStr + PartialOrd + Display,
    {
        let start = *self;
        let sign = usize::from(self.rest.starts_with(['-', '+']));
        let digits =
            self.rest[sign..].bytes().take_while(|&byte| matches!(byte, b'0'..=b'9' | b'.'));
        let number = self.advance(sign + digits.count()).parse().ok();
        number.filter(|number| range.contains(number)).ok_or_else(|| {
            start.expected(format!("{name} from {} to {}", range.start(), range.end()))
        })
    }

    fn choice<T: Named>(&mut self, name: &str) -> Result<T> {
        let start = *self;
        T::by_nick(self.word()).ok_or_else(|| start.expected(format!("{name} ({})", T::nicks())))
    }

    fn whole<T>(mut self, read: fn(&mut Self) -> Result<T>, wanted: &str) -> Result<T> {
        let value = read(&mut self)?;
        if self.rest.is_empty() { Ok(value) } else { Err(self.expected(wanted)) }
    }

    fn step(&mut self, defaults: &Filter) -> Result<Step> {
        let start = *self;
        if self.keyword("threshold") {
            self.take('=');
            return Ok(Step::Threshold(if self.keyword("otsu") {
                Threshold::Otsu
            } else {
                Threshold::Level(self.number("otsu or a level", 0..=u16::MAX)?)
            }));
        }
        let mut filter =
            Filter { operation: self.choice("threshold or an operation")?, ..defaults.clone() };
        let mut said = Vec::new();
        while !self.is_at_end_of_step() {
            let item = *self;
            let name = self.item(&mut filter)?;
            if said.contains(&name) {
                return Err(item.error(format!("the step already has its {name}")));
            }
            said.push(name);
        }

        let has = |name| said.contains(&name);
        if has("size") && (has("mask") || has("weights")) {
            return Err(start.error("the step has a size, but a mask or weights have their own"));
        }
        // A step that describes its own element does not inherit the default mask or weights.
        if ["shape", "size", "mask", "weights"].into_iter().any(has) {
            filter.mask.take_if(|_| !has("mask"));
            filter.weights.take_if(|_| !has("weights"));
        }
        Drawing::new(&filter).map_err(|reason| start.error(reason))?;
        Ok(Step::Filter(filter))
    }

    /// Reads a shape, a size or an option into `filter`, and gives its name.
    fn item(&mut self, filter: &mut Filter) -> Result<&'static str> {
        if self.rest.starts_with(|first: char| first.is_ascii_digit()) {
            let width = self.number("a width", 1..=MAX_ELEMENT_SIDE)?;
            let has_height = self.take('x') || self.take('X') || self.take('×');
            let height =
                if has_height { self.number("a height", 1..=MAX_ELEMENT_SIDE)? } else { width };
            filter.size = Size::new(width, height);
            return Ok("size");
        }
        let start = *self;
        let word = self.word();
        if let Some(shape) = ElementShape::by_nick(word) {
            filter.shape = shape;
            return Ok("shape");
        }
        let Some(name) = OPTIONS.into_iter().find(|name| name.eq_ignore_ascii_case(word)) else {
            let (shapes, options) = (ElementShape::nicks(), OPTIONS.join(", "));
            return Err(start.expected(format!(
                "a shape ({shapes}), a size such as 5x5, an option ({options}) or ;"
            )));
        };
        self.take('=');
        let anchors = -1..=MAX_ELEMENT_SIDE as i32 - 1;
        match name {
            "iterations" => filter.iterations = self.number(name, 0..=MAX_ITERATIONS)?,
            "angle" => filter.angle = self.number("degrees", -MAX_ANGLE..=MAX_ANGLE)?,
            "anchor-x" => filter.anchor.0 = self.number("a column", anchors)?.try_into().ok(),
            "anchor-y" => filter.anchor.1 = self.number("a row", anchors)?.try_into().ok(),
            "mask" => filter.mask = Some(self.mask()?),
            "weights" => filter.weights = Some(self.weights()?),
            "border" => filter.border = self.choice("a border")?,
            "border-value" => filter.border_value = self.number("a level", 0..=u16::MAX)?,
            "adaptive" => filter.adaptive = self.choice("a way to adapt")?,
            "adaptive-window" => {
                filter.adaptive_window = self.number("a side", 0..=MAX_ADAPTIVE_WINDOW)?
            }
            _ => filter.adaptive_deviation = self.number("a deviation", 1..=u16::MAX)?,
        }
        Ok(name)
    }

    fn mask(&mut self) -> Result<Table<MaskCell>> {
        let kinds = [('0', MaskCell::Unused), ('1', MaskCell::Hit), ('-', MaskCell::Miss)];
        self.table(
            |reader| {
                let kind = kinds.into_iter().find(|&(character, _)| reader.take(character));
                kind.map(|(_, kind)| kind).ok_or_else(|| reader.expected("a mask's 0, 1 or -"))
            },
            // Any other character that cannot end a row is a wrong cell, and is reported as one.
            |reader| {
                reader
                    .rest
                    .starts_with(|next: char| !next.is_ascii_alphabetic() && !"/;".contains(next))
            },
        )
    }

    fn weights(&mut self) -> Result<Table<i32>> {
        self.table(
            |reader| reader.number("a whole weight", -MAX_WEIGHT..=MAX_WEIGHT),
            |reader| reader.take(','),
        )
    }

    fn table<T>(
        &mut self,
        cell: impl Fn(&mut Self) -> Result<T>,
        row_goes_on: impl Fn(&mut Self) -> bool,
    ) -> Result<Table<T>> {
        let mut table = Table { size: Size::new(0, 0), cells: Vec::new() };
        let Size { width, height } = &mut table.size;
        while *height == 0 || self.take('/') {
            if *height == MAX_ELEMENT_SIDE {
                return Err(self.error(format!("there can be at most {MAX_ELEMENT_SIDE} rows")));
            }
            let (start, mut length) = (*self, 0);
            while length == 0 || row_goes_on(self) {
                if length == MAX_ELEMENT_SIDE {
                    return Err(
                        self.error(format!("a row can have at most {MAX_ELEMENT_SIDE} cells"))
                    );
                }
                table.cells.push(cell(self)?);
                length += 1;
            }
            *height += 1;
            if *height > 1 && length != *width {
                return Err(start
                    .error(format!("row {height} has {length} cell(s), but row 1 has {width}")));
            }
            *width = length;
        }
        Ok(table)
    }
}

#[cfg(test)]
mod tests;

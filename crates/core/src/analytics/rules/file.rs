//! Reads rules from TOML. Each error has its line and key.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use toml::{Spanned, Value};

use super::shapes::Point;
use super::{Cameras, Rule, RuleKind};
use crate::analytics::ClassFilter;

const MAX_POINTS: usize = 1000;
const MAX_RULES: usize = 20_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    line: Vec<Spanned<Table>>,
    #[serde(default)]
    zone: Vec<Spanned<Table>>,
    #[serde(default)]
    ignore: Vec<Spanned<Table>>,
}

/// Values of any type, so that an error can say what its key wants.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    name: Option<Spanned<Value>>,
    points: Option<Spanned<Value>>,
    classes: Option<Spanned<Value>>,
    source: Option<Spanned<Value>>,
    camera: Option<Spanned<Value>>,
    dwell: Option<Spanned<Value>>,
}

/// What is wrong with a text, and where.
#[derive(Debug, thiserror::Error)]
#[error("line {line} ({excerpt}): {reason}")]
pub struct ParseError {
    /// The first is 1.
    pub line: usize,
    excerpt: String,
    pub reason: String,
}

struct Mistake {
    place: Range<usize>,
    reason: String,
}

fn mistake<T>(at: &Spanned<T>, reason: impl Display) -> Mistake {
    Mistake { place: at.span(), reason: reason.to_string() }
}

/// The value of `key`, if it is given.
fn read<T>(
    key: &str,
    given: &Option<Spanned<Value>>,
    convert: impl FnOnce(&Value) -> Result<T, String>,
) -> Result<Option<T>, Mistake> {
    let converted = |it: &Spanned<_>| {
        convert(it.get_ref()).map_err(|why| mistake(it, format!("`{key}` {why}")))
    };
    given.as_ref().map(converted).transpose()
}

fn number(value: &Value) -> Option<f64> {
    value.as_float().or(value.as_integer().map(|whole| whole as f64)).filter(|it| it.is_finite())
}

fn name(value: &Value) -> Result<Arc<str>, String> {
    let text = value.as_str().filter(|text| !text.trim().is_empty() && !text.contains('\0'));
    Ok(text.ok_or("must be a name in quotes")?.into())
}

fn points(value: &Value, kind: RuleKind) -> Result<Vec<Point>, String> {
    let point = |item: &Value| match &item.as_array()?[..] {
        [x, y] => Some([number(x)?, number(y)?]),
        _ => None,
    };
    let points = value.as_array().and_then(|items| items.iter().map(point).collect());
    let mut points: Vec<_> =
        points.ok_or("must be pairs of numbers, as [[0.5, 0.0], [0.5, 1.0]]")?;
    if let Some(&[x, y]) = points.iter().find(|it| it.iter().any(|at| !(0.0..=1.0).contains(at))) {
        let cure = ". These look like pixels: divide x by the frame's width, and y by its height";
        let cure = if x.max(y) >= 2.0 { cure } else { "" };
        return Err(format!(
            "has [{x}, {y}], but must be fractions of the frame, from 0 to 1{cure}"
        ));
    }
    points.dedup();
    let is_aside = |&[x, y]: &Point| {
        let ([x0, y0], [x1, y1]) = (points[0], points[1]);
        ((x1 - x0) * (y - y0) - (y1 - y0) * (x - x0)).abs() > 1e-12
    };
    match (kind, points.len()) {
        (_, count) if count > MAX_POINTS => Err(format!("has more than {MAX_POINTS}")),
        (RuleKind::Line, 2..) => Ok(points),
        (RuleKind::Line, _) => Err("must have two or more that differ".into()),
        (_, 3..) if points.iter().any(is_aside) => Ok(points),
        _ => Err("must have three or more that are not in a row".into()),
    }
}

fn classes(value: &Value) -> Result<ClassFilter, String> {
    let class = |item: &Value| match item {
        Value::Integer(number @ 0..) => Some(number.to_string()),
        _ => Some(name(item).ok()?.to_string()),
    };
    let items = value.as_array().map_or(std::slice::from_ref(value), |items| items);
    let classes = items.iter().map(class).collect::<Option<_>>().filter(|_| !items.is_empty());
    classes.ok_or(r#"must list labels or numbers, as ["person", 2]; leave it out for all"#.into())
}

fn rule(kind: RuleKind, table: &Spanned<Table>) -> Result<Rule, Mistake> {
    let (keys, title) = (table.get_ref(), kind.name());
    let lacks = |key| mistake(table, format!("this [[{title}]] has no `{key}`"));
    let source = read("source", &keys.source, |value| {
        let number = value.as_integer().and_then(|it| it.try_into().ok());
        number.ok_or("must be a number from 0 on; a camera's name goes in `camera`".into())
    })?;
    let cameras = match (source, read("camera", &keys.camera, name)?) {
        (None, None) => Cameras::All,
        (Some(source), None) => Cameras::Source(source),
        (None, Some(name)) => Cameras::Named(name),
        _ => {
            return Err(mistake(table, format!("this [[{title}]] has both `source` and `camera`")));
        }
    };
    let dwell = read("dwell", &keys.dwell, |value| {
        let time = number(value).and_then(|it| Duration::try_from_secs_f64(it / 1000.0).ok());
        match kind {
            RuleKind::Zone => time.ok_or("must be milliseconds, as 10000".into()),
            _ => Err("is only for a [[zone]]".into()),
        }
    })?;
    let name = read("name", &keys.name, name)?.or((kind == RuleKind::Ignore).then(Arc::default));
    Ok(Rule {
        kind,
        name: name.ok_or_else(|| lacks("name"))?,
        points: read("points", &keys.points, |it| points(it, kind))?
            .ok_or_else(|| lacks("points"))?,
        classes: read("classes", &keys.classes, classes)?.unwrap_or_default(),
        cameras,
        dwell: dwell.filter(|time| !time.is_zero()),
    })
}

fn rules(text: &str) -> Result<Vec<Rule>, Mistake> {
    let file: File = toml::from_str(text).map_err(|error| {
        let place = error.span().unwrap_or_default();
        let is_single = error.message().contains("expected a sequence");
        let cure =
            if is_single { "; each `line`, `zone` and `ignore` has [[two brackets]]" } else { "" };
        Mistake { place, reason: format!("{}{cure}", error.message()) }
    })?;
    let tables =
        [(RuleKind::Line, file.line), (RuleKind::Zone, file.zone), (RuleKind::Ignore, file.ignore)];
    let (mut rules, mut names) = (Vec::new(), HashMap::<_, HashSet<_>>::new());
    for (kind, table) in tables.iter().flat_map(|(kind, all)| all.iter().map(|it| (*kind, it))) {
        let rule = rule(kind, table)?;
        let others = names.entry((kind, rule.name.clone())).or_default();
        let shares_all =
            others.contains(&Cameras::All) || (rule.cameras == Cameras::All && !others.is_empty());
        if kind != RuleKind::Ignore && (shares_all || !others.insert(rule.cameras.clone())) {
            let reason = format!(
                "another [[{}]] of that camera has the `name` {:?}",
                kind.name(),
                rule.name
            );
            return Err(mistake(table, reason));
        }
        if rules.len() == MAX_RULES {
            return Err(mistake(table, format!("there are more than {MAX_RULES} rules")));
        }
        rules.push(rule);
    }
    Ok(rules)
}

pub fn parse(text: &str) -> Result<Vec<Rule>, ParseError> {
    rules(text).map_err(|Mistake { place, reason }| {
        let number = text.bytes().take(place.start).filter(|&byte| byte == b'\n').count();
        let line = text.lines().nth(number).unwrap_or_default().trim();
        ParseError { line: number + 1, excerpt: line.chars().take(60).collect(), reason }
    })
}

//! A camera's rules, and the text that `cudarules` gets for them.

use jiff::civil::DateTime;
use serde::{Deserialize, Serialize};
use toml_edit::InlineTable;

use super::schema::Rule;

pub const KINDS: [&str; 3] = ["line", "zone", "ignore"];

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rules {
    pub line: Vec<Rule>,
    pub zone: Vec<Rule>,
    pub ignore: Vec<Rule>,
}

impl Rules {
    /// In the order of [`KINDS`].
    pub fn by_kind(&self) -> [&[Rule]; 3] {
        [&self.line, &self.zone, &self.ignore]
    }

    /// The lines that give a camera just these rules.
    pub fn to_toml(&self) -> String {
        let list = |(kind, rules): (&str, &[Rule])| {
            format!(
                "{kind} = [{}]\n",
                String::from_iter(rules.iter().map(|it| format!("\n  {},", it.to_toml())))
            )
        };
        KINDS.into_iter().zip(self.by_kind()).map(list).collect()
    }

    /// With no line and no zone, the whole frame is a zone.
    pub fn or_whole_frame(&self) -> Self {
        let mut rules = self.clone();
        if rules.line.is_empty() && rules.zone.is_empty() {
            let points = vec![vec![0.0, 0.0], vec![1.0, 0.0], vec![1.0, 1.0], vec![0.0, 1.0]];
            rules.zone.push(Rule { name: Some("frame".into()), points, ..Rule::default() });
        }
        rules
    }
}

impl Rule {
    pub fn applies_at(&self, time: DateTime) -> bool {
        self.hours.is_empty() || self.hours.iter().any(|hours| hours.contains(time))
    }

    pub fn to_toml(&self) -> InlineTable {
        let value = self.serialize(toml_edit::ser::ValueSerializer::new());
        value.ok().and_then(|it| it.as_inline_table().cloned()).expect("a rule is a table")
    }

    fn for_element(&self, camera: &str) -> InlineTable {
        let mut table = self.to_toml();
        table.remove("hours");
        table.insert("camera", camera.into());
        table
    }
}

/// The rules of these cameras that apply at `time`.
pub fn text_at<'a>(cameras: impl Iterator<Item = (&'a str, &'a Rules)>, time: DateTime) -> String {
    let mut lists = <[String; 3]>::default();
    for (camera, rules) in cameras {
        for (list, rules) in lists.iter_mut().zip(rules.or_whole_frame().by_kind()) {
            let applying = rules.iter().filter(|rule| rule.applies_at(time));
            list.extend(applying.map(|rule| format!("{},\n", rule.for_element(camera))));
        }
    }
    KINDS.iter().zip(lists).map(|(kind, list)| format!("{kind} = [\n{list}]\n")).collect()
}

/// Has `cudarules` judge all rules. A mistake is the rule's path in the site file, and the reason.
pub fn check(cameras: &[(&str, &Rules)]) -> Result<(), (String, String)> {
    let (mut text, mut paths) = (String::new(), Vec::new());
    for (at, kind) in KINDS.iter().enumerate() {
        text += &format!("{kind} = [");
        for (number, (camera, rules)) in cameras.iter().enumerate() {
            for (index, rule) in rules.by_kind()[at].iter().enumerate() {
                let (path, table) =
                    (format!("camera.{number}.{kind}.{index}"), rule.for_element(camera));
                let line = table.to_string();
                if line.contains(char::is_control) {
                    return Err((path, "a name or a class has a control character".into()));
                }
                text += &format!("{line},\n");
                paths.push(path);
            }
        }
        text += "]\n";
        paths.push(String::new());
    }
    let Some((line, reason)) = crate::video::mistake_in_rules(&text) else { return Ok(()) };
    Err((paths.get(line - 1).cloned().unwrap_or_default(), reason))
}

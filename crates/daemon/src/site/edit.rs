//! Writes a camera's rules into the site file's text, and keeps its comments and its layout.

use anyhow::{Context, Result};
use toml_edit::{Array, ArrayOfTables, DocumentMut, InlineTable, Item, TableLike, Value};

use super::document::canonical;
use super::rules::{KINDS, Rules};
use super::schema::Rule;

const RULE_KEYS: [&str; 5] = ["name", "points", "classes", "dwell", "hours"];

/// `key` as the table spells it.
fn spelling(table: &dyn TableLike, key: &str) -> String {
    table.iter().map(|it| it.0).find(|it| canonical(it) == key).unwrap_or(key).into()
}

/// Changes only the keys that differ.
fn update(table: &mut dyn TableLike, old: &Rule, new: &Rule) {
    let (old, new) = (old.to_toml(), new.to_toml());
    let shown = |rule: &InlineTable, key| rule.get(key).map(Value::to_string);
    for key in RULE_KEYS.into_iter().filter(|key| shown(&old, key) != shown(&new, key)) {
        let spelt = spelling(table, key);
        match (new.get(key).cloned(), table.get_mut(&spelt).and_then(Item::as_value_mut)) {
            (Some(mut value), Some(present)) => {
                *value.decor_mut() = present.decor().clone();
                *present = value;
            }
            (Some(value), None) => drop(table.insert(key, value.into())),
            (None, _) => drop(table.remove(&spelt)),
        }
    }
}

/// For each new rule, the old one that it continues: its equal, else one with its name or its points.
fn predecessors(old: &[Rule], new: &[Rule]) -> Vec<Option<usize>> {
    let likenesses: [fn(&Rule, &Rule) -> bool; 3] =
        [|a, b| a == b, |a, b| a.name == b.name, |a, b| a.points == b.points];
    let (mut found, mut is_taken) = (vec![None; new.len()], vec![false; old.len()]);
    for is_like in likenesses {
        for (rule, found) in new.iter().zip(&mut found).filter(|it| it.1.is_none()) {
            *found = (0..old.len()).find(|&at| !is_taken[at] && is_like(&old[at], rule));
            found.inspect(|&at| is_taken[at] = true);
        }
    }
    found
}

fn replace(item: &mut Item, old: &[Rule], new: &[Rule]) {
    let pairs = new.iter().zip(predecessors(old, new));
    if let Some(tables) = item.as_array_of_tables().filter(|_| !new.is_empty()) {
        let table = |(rule, from): (&Rule, Option<usize>)| {
            let kept = from.and_then(|at| Some((tables.get(at)?.clone(), &old[at])));
            let Some((mut table, old)) = kept else { return rule.to_toml().into_table() };
            update(&mut table, old, rule);
            table
        };
        let mut edited = ArrayOfTables::from_iter(pairs.map(table));
        // Tables are written by their old places in the file, whatever their order here.
        let mut places = Vec::from_iter(tables.iter().map(|it| it.position())).into_iter();
        edited.iter_mut().for_each(|it| it.set_position(places.next().flatten()));
        *item = edited.into();
        return;
    }
    let present = item.as_array().cloned();
    let mut list = present.clone().unwrap_or_else(Array::new);
    list.clear();
    for (rule, from) in pairs {
        let kept =
            from.and_then(|at| Some((present.as_ref()?.get(at)?.as_inline_table()?, &old[at])));
        list.push_formatted(match kept {
            Some((table, old)) => {
                let mut table = table.clone();
                update(&mut table, old, rule);
                table.into()
            }
            None => Value::from(rule.to_toml()).decorated("\n  ", ""),
        });
    }
    if present.is_none() && !new.is_empty() {
        list.set_trailing_comma(true);
        list.set_trailing("\n");
    }
    *item = list.into();
}

/// `text`, in which the camera at `index` has the rules `old`, with `new` in their place.
pub fn with_rules(text: &str, index: usize, old: &Rules, new: &Rules) -> Result<String> {
    let mut document: DocumentMut = text.parse().ok().context("the site file is not TOML")?;
    let key = spelling(document.as_table(), "camera");
    let camera = document.get_mut(&key).and_then(|all| all.get_mut(index)?.as_table_like_mut());
    let camera = camera.context("the site file has lost the camera")?;
    for ((kind, old), new) in KINDS.into_iter().zip(old.by_kind()).zip(new.by_kind()) {
        if old != new {
            let key = spelling(camera, kind);
            let mut item = camera.get(&key).cloned().unwrap_or_default();
            replace(&mut item, old, new);
            match camera.get_mut(&key).filter(|it| it.type_name() == item.type_name()) {
                // Inserting would drop the comment above the key.
                Some(present) => *present = item,
                None => drop(camera.insert(&key, item)),
            }
        }
    }
    let edited = document.to_string();
    Ok(if text.contains("\r\n") {
        edited.replace("\r\n", "\n").replace('\n', "\r\n")
    } else {
        edited
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::site::document::Document;

    const SITE: &str = r#"# The site
ignore = [{ points = [[0, 0], [1, 0], [1, 1]] }]

[[Camera]]  # the first
name = "a"
uri = "a.mp4"
# the lines
Line = [
  # kept
  { name = "0", points = [[0, 0], [1, 1]] },
]

# the porch
[[Camera.zone]]
name = "0"
Points = [[0, 0], [1, 0], [1, 1]]  # by the door

[[Camera]]
name = "b"
uri = "b.mp4"
"#;

    fn rules_in(text: &str) -> Vec<Rules> {
        let (_, file) =
            Document::read(text, ".".as_ref()).unwrap_or_else(|it| panic!("{it}\n{text}"));
        let rules = |mut camera: crate::site::schema::Camera| {
            camera.inherit(&file);
            camera.take_rules()
        };
        file.camera.iter().cloned().map(rules).collect()
    }

    #[test]
    fn any_edits_are_read_back_and_leave_the_rest() {
        let mut random = fastrand::Rng::with_seed(29);
        for _ in 0..100 {
            let mut text = SITE.to_owned();
            for _ in 0..4 {
                let mut some = || {
                    let rule = |number: usize| Rule {
                        name: Some(["0", "\"]\n#", "${HOME}"][number].into()),
                        points: vec![vec![f64::from(random.u8(..2)), 0.25]; 2],
                        dwell: random.bool().then_some(5),
                        ..Rule::default()
                    };
                    let mut rules = Vec::from_iter((0..3).map(rule));
                    rules.retain(|_| random.bool());
                    rules
                };
                let new = Rules { line: some(), zone: some(), ignore: some() };
                let (mut expected, index) = (rules_in(&text), random.usize(..2));
                text = with_rules(&text, index, &expected[index], &new).unwrap();
                expected[index] = new;
                assert_eq!(rules_in(&text), expected, "{text}");
                assert!(
                    ["# The site", "# the first", "# the lines"].iter().all(|it| text.contains(it))
                );
            }
        }
    }

    #[test]
    fn a_moved_point_changes_nothing_else() {
        let old = rules_in(SITE).remove(0);
        let mut new = old.clone();
        new.zone[0].points[0][0] = 0.5;
        let expected =
            SITE.replace("[[0, 0], [1, 0], [1, 1]]  #", "[[0.5, 0.0], [1.0, 0.0], [1.0, 1.0]]  #");
        for ending in ["\n", "\r\n"] {
            let edited = with_rules(&SITE.replace('\n', ending), 0, &old, &new).unwrap();
            assert_eq!(edited, expected.replace('\n', ending));
        }
    }
}

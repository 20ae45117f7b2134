//! Writes and finds events.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use rusqlite::types::Value as Sql;
use rusqlite::{Connection, Row, params_from_iter};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::files::{self, Kind};
use super::{Store, now, timestamp};

const PAGE: u32 = 100;
const MAX_PAGE: u32 = 1000;
const MAX_STEPS: i64 = 2000;
/// Fewer events than this are read faster than an index of all is searched.
const RARE: u32 = 5000;
const COLUMNS: &str = "number, time, type, camera, rule, label, direction, details, keep";

#[derive(Clone, Default, Serialize)]
pub struct Event {
    /// In milliseconds since 1970.
    #[serde(serialize_with = "as_utc")]
    pub time: i64,
    #[serde(rename = "type")]
    pub kind: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub camera: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub direction: Option<String>,
    /// The fields that nothing searches by.
    #[serde(flatten)]
    pub details: Map<String, Value>,
}

fn as_utc<S: serde::Serializer>(time: &i64, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{:.3}", timestamp(*time)))
}

impl Event {
    /// Something that has just happened to a camera, or to the site.
    pub fn of_state(kind: &str, camera: Option<&str>, reason: Option<&str>) -> Self {
        let details =
            Map::from_iter(reason.map(|it| ("reason".into(), crate::log::clean(it).into())));
        let (kind, camera) = (kind.into(), camera.map(Into::into));
        Self { time: now(), kind, camera, details, ..Self::default() }
    }
}

#[derive(Serialize)]
pub struct Stored {
    #[serde(skip)]
    pub number: i64,
    pub id: String,
    #[serde(flatten)]
    pub event: Event,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub keep: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clip: Option<String>,
    /// Milliseconds from the clip's start.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offset: Option<i64>,
}

impl Stored {
    pub fn link(&self, kind: Kind) -> String {
        format!("/api/events/{}/{}", self.id, kind.file_name())
    }
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Filter {
    pub camera: Option<String>,
    pub rule: Option<String>,
    pub label: Option<String>,
    #[serde(rename = "type", default, deserialize_with = "known_type")]
    pub kind: Option<String>,
    #[serde(default)]
    pub keep: bool,
    pub from: Option<Timestamp>,
    pub to: Option<Timestamp>,
    /// The id of the last event of the page before.
    pub before: Option<String>,
    pub limit: Option<u32>,
    /// Milliseconds, for counts.
    pub step: Option<i64>,
}

/// A misspelt type would look like a site where nothing has happened.
fn known_type<'de, D: serde::Deserializer<'de>>(text: D) -> Result<Option<String>, D::Error> {
    const TYPES: &[&str] = &[
        "cross",
        "enter",
        "dwell",
        "exit",
        "offline",
        "online",
        "record-offline",
        "record-online",
        "disk-full",
    ];
    match String::deserialize(text)? {
        kind if TYPES.contains(&&*kind) => Ok(Some(kind)),
        kind => Err(serde::de::Error::unknown_variant(&kind, TYPES)),
    }
}

impl Filter {
    pub fn page_size(&self) -> u32 {
        self.limit.unwrap_or(PAGE).min(MAX_PAGE)
    }

    /// Unless they are given, it ends now and lasts a day.
    pub fn fill_period(&mut self) -> [Timestamp; 2] {
        let to = *self.to.get_or_insert(timestamp(now() + 1));
        [*self.from.get_or_insert(timestamp(to.as_millisecond() - 86_400_000)), to]
    }

    /// What follows `FROM` in a query, and its values.
    fn to_sql(&self, connection: &Connection) -> Result<(String, Vec<Sql>)> {
        let texts = [
            ("camera", &self.camera),
            ("rule", &self.rule),
            ("label", &self.label),
            ("type", &self.kind),
        ];
        let given = Vec::from_iter(texts.iter().filter_map(|it| Some((it.0, it.1.clone()?))));
        // The first one's index has the other columns too, but a rare value's is shorter.
        let mut index = (RARE, given.first().map_or("time", |it| it.0));
        for (column, value) in given.iter().skip(1) {
            let count = format!(
                "SELECT count(*) FROM (SELECT 1 FROM events WHERE {column} = ? LIMIT {RARE})"
            );
            let count = connection.query_one(&count, [value], |row| row.get(0))?;
            if count < index.0 {
                index = (count, column);
            }
        }
        let index = if self.keep { "keep" } else { index.1 };
        let mut sql = format!("events INDEXED BY by_{index} WHERE time >= ? AND time < ?");
        let bound = |time: Option<Timestamp>, or| time.map_or(or, Timestamp::as_millisecond).into();
        let mut values = vec![bound(self.from, i64::MIN), bound(self.to, i64::MAX)];
        for (column, value) in given {
            sql += &format!(" AND {column} = ?");
            values.push(value.into());
        }
        Ok((sql + if self.keep { " AND keep" } else { "" }, values))
    }
}

/// A filter for counts whose period is known and not too finely cut.
pub struct Counting(Filter, i64);

impl TryFrom<Filter> for Counting {
    type Error = anyhow::Error;

    fn try_from(mut filter: Filter) -> Result<Self> {
        let [from, to] = filter.fill_period().map(Timestamp::as_millisecond);
        let step = filter.step.unwrap_or(3_600_000);
        ensure!(
            step > 0 && (to - from) / step <= MAX_STEPS,
            "`step` must cut the period into at most {MAX_STEPS}"
        );
        Ok(Self(filter, step))
    }
}

impl Store {
    /// They are on the disk before anyone learns of them.
    pub(super) fn add_events(&self, events: &[Event]) -> Result<()> {
        let mut writer = self.writer.lock();
        let (transaction, mut last) = (writer.transaction()?, None);
        for it in events {
            let mut insert = transaction.prepare_cached(
                "INSERT INTO events (time, type, camera, rule, label, direction, details) VALUES (?, ?, ?, ?, ?, ?, ?)",
            )?;
            let details = serde_json::to_string(&it.details)?;
            let values =
                (it.time, &it.kind, &it.camera, &it.rule, &it.label, &it.direction, details);
            last = Some(insert.insert(values)?);
        }
        transaction.commit()?;
        last.map(|number| self.latest.send_replace(number));
        Ok(())
    }

    pub fn number_of(&self, id: &str) -> Option<i64> {
        id.strip_prefix(&self.name)?.strip_prefix('-')?.parse().ok()
    }

    fn stored(&self, connection: &Connection, row: &Row) -> Result<Stored> {
        let number = row.get("number")?;
        let event = Event {
            time: row.get("time")?,
            kind: row.get("type")?,
            camera: row.get("camera")?,
            rule: row.get("rule")?,
            label: row.get("label")?,
            direction: row.get("direction")?,
            details: serde_json::from_str(row.get_ref("details")?.as_str()?)?,
        };
        let [snapshot, clip] =
            [Kind::Snapshot, Kind::Clip].map(|kind| files::of(connection, &event, kind));
        let (id, keep) = (format!("{}-{number}", self.name), row.get("keep")?);
        let offset = clip?.map(|clip| event.time - clip.start);
        let mut stored = Stored { number, id, event, keep, snapshot: None, clip: None, offset };
        stored.snapshot = snapshot?.map(|_| stored.link(Kind::Snapshot));
        stored.clip = offset.map(|_| stored.link(Kind::Clip));
        Ok(stored)
    }

    /// `from` is what follows `FROM` in the query.
    fn select(&self, from: &str, values: Vec<Sql>) -> Result<Vec<Stored>> {
        self.read(|connection| {
            let mut query = connection.prepare_cached(&format!("SELECT {COLUMNS} FROM {from}"))?;
            query
                .query_and_then(params_from_iter(values), |row| self.stored(connection, row))?
                .collect()
        })
    }

    pub fn event(&self, id: &str) -> Result<Option<Stored>> {
        Ok(self.select("events WHERE number = ?", vec![self.number_of(id).into()])?.pop())
    }

    /// In the order in which they were stored.
    pub(super) fn events_after(&self, number: i64) -> Result<Vec<Stored>> {
        self.select(
            "events WHERE number > ? ORDER BY number LIMIT ?",
            vec![number.into(), PAGE.into()],
        )
    }

    /// The newest first. There is no page before an event that is gone.
    pub fn page(&self, filter: &Filter) -> Result<Option<Vec<Stored>>> {
        let (mut from, mut values) = self.read(|it| filter.to_sql(it))?;
        if let Some(id) = &filter.before {
            let Some(last) = self.event(id)? else { return Ok(None) };
            // SQLite starts its search at the first upper bound.
            values[1] = filter
                .to
                .map_or(i64::MAX, Timestamp::as_millisecond)
                .min(last.event.time + 1)
                .into();
            from += " AND (time < ? OR number < ?)";
            values.extend([last.event.time.into(), last.number.into()]);
        }
        values.push(filter.page_size().into());
        self.select(&format!("{from} ORDER BY time DESC, number DESC LIMIT ?"), values).map(Some)
    }

    /// How many objects have crossed a line or entered a zone, in each step that has any.
    pub fn counts(&self, Counting(filter, step): &Counting) -> Result<Vec<Value>> {
        let (from, values) = self.read(|it| filter.to_sql(it))?;
        let start = filter.from.map_or(0, Timestamp::as_millisecond);
        let kinds = if filter.kind.is_some() { "" } else { "AND type IN ('cross', 'enter')" };
        let sql = format!(
            "SELECT time - (time - ({start})) % {step}, type, rule, direction, count(*) FROM {from} {kinds} \
             GROUP BY 1, 2, 3, 4"
        );
        self.read(|connection| {
            let count = |row: &Row| {
                let (time, kind, rule, direction, count): (_, _, _, _, i64) = row.try_into()?;
                let details = Map::from_iter([("count".into(), count.into())]);
                Ok(json!(Event { time, kind, rule, direction, details, ..Event::default() }))
            };
            connection.prepare(&sql)?.query_and_then(params_from_iter(values), count)?.collect()
        })
    }

    /// The cameras whose last event of the types `offline` and `online`, after `prefix`, is the first.
    pub fn offline_cameras(&self, prefix: &str) -> Result<HashSet<String>> {
        self.read(|connection| {
            let mut query = connection.prepare(
                "SELECT camera FROM (
                     SELECT camera, type, max(number) FROM events INDEXED BY by_type WHERE type IN (?1, ?2) GROUP BY camera
                 ) WHERE type = ?1",
            )?;
            let kinds = ["offline", "online"].map(|it| format!("{prefix}{it}"));
            Ok(query.query_map(kinds, |row| row.get(0))?.collect::<Result<_, _>>()?)
        })
    }

    pub fn set_keep(&self, id: &str, keep: bool) -> Result<()> {
        let _guard = self.deleting.lock();
        self.writer
            .lock()
            .execute("UPDATE events SET keep = ? WHERE number = ?", (keep, self.number_of(id)))?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pages_of_any_filter_have_each_match_once_and_newest_first() {
        let (mut random, folder) = (fastrand::Rng::with_seed(29), tempfile::tempdir().unwrap());
        let name = |random: &mut fastrand::Rng| {
            random.choice([None, Some("a"), Some("' OR 1")])?.map(String::from)
        };
        let event = |_| Event {
            time: random.i64(0..40),
            camera: name(&mut random),
            rule: name(&mut random),
            label: name(&mut random),
            ..Event::default()
        };
        let (store, events) =
            (Store::open(folder.path()).unwrap(), Vec::from_iter((0..400).map(event)));
        store.add_events(&events).unwrap();
        for _ in 0..60 {
            let [camera, rule, label] = [(); 3].map(|()| name(&mut random));
            let period = random.i64(0..20)..random.i64(20..45);
            let (from, to) = (Some(timestamp(period.start)), Some(timestamp(period.end)));
            let mut filter =
                Filter { camera, rule, label, from, to, limit: Some(7), ..Filter::default() };
            let matches = |it: &Event| {
                let pairs = [
                    (&filter.camera, &it.camera),
                    (&filter.rule, &it.rule),
                    (&filter.label, &it.label),
                ];
                period.contains(&it.time)
                    && pairs.iter().all(|(wanted, own)| wanted.is_none() || wanted == own)
            };
            let matching = events.iter().zip(1..).filter(|it| matches(it.0));
            let mut expected = Vec::from_iter(matching.map(|(it, number)| (it.time, number)));
            expected.sort_by(|a, b| b.cmp(a));
            let mut found = Vec::new();
            while let page @ [.., last] = &store.page(&filter).unwrap().unwrap()[..] {
                found.extend(page.iter().map(|it| (it.event.time, it.number)));
                filter.before = Some(last.id.clone());
            }
            assert_eq!(found, expected);
        }
    }
}

//! The times of the week at which a rule applies.

use jiff::civil::DateTime;
use serde::{Deserialize, Serialize};

const DAY: u32 = 24 * 60;
const DAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct Hours {
    text: String,
    /// The first and the last day on which it begins, from Monday as 0.
    days: [u32; 2],
    /// Its start and end within the day. An end that is not later is on the next day.
    minutes: [u32; 2],
}

fn day(text: &str) -> Option<u32> {
    (0..).zip(DAYS).find(|(_, name)| text.len() >= 3 && name.starts_with(text)).map(|it| it.0)
}

fn minute(text: &str) -> Option<u32> {
    let (hours, minutes) = text.split_once(':')?;
    let [hours, minutes] = [hours, minutes].map(|it| it.parse::<u8>().ok().map(u32::from));
    Some(hours? * 60 + minutes.filter(|&it| it < 60)?).filter(|&it| it <= DAY)
}

fn range(text: &str, read: fn(&str) -> Option<u32>) -> Option<[u32; 2]> {
    let (first, last) = text.split_once(['-', '–'])?;
    Some([read(first.trim())?, read(last.trim())?])
}

impl TryFrom<String> for Hours {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let lower = text.trim().to_lowercase();
        let (days, times) = lower.split_at(lower.find(char::is_numeric).unwrap_or(lower.len()));
        let days = match days.trim() {
            "" if !times.is_empty() => Some([0, 6]),
            days => range(days, day).or(day(days).map(|one| [one; 2])),
        };
        let minutes = if times.is_empty() { Some([0, DAY]) } else { range(times, minute) };
        let (days, minutes) = days
            .zip(minutes.filter(|[start, _]| *start < DAY))
            .ok_or("write hours as '22:00-06:00', 'mon-fri 08:00-17:00' or 'sun'")?;
        Ok(Self { text, days, minutes })
    }
}

impl From<Hours> for String {
    fn from(hours: Hours) -> Self {
        hours.text
    }
}

impl Hours {
    pub fn contains(&self, time: DateTime) -> bool {
        let ([first, last], [start, end]) = (self.days, self.minutes);
        let begins_on = |day: u32| (day + 7 - first) % 7 <= (last + 7 - first) % 7;
        let today = time.weekday().to_monday_zero_offset() as u32;
        let now = time.hour() as u32 * 60 + time.minute() as u32;
        match start < end {
            true => begins_on(today) && (start..end).contains(&now),
            false => (begins_on(today) && now >= start) || (begins_on(today + 6) && now < end),
        }
    }
}

#[cfg(test)]
mod tests {
    use jiff::ToSpan;

    use super::*;

    /// The oracle marks each minute of a week, one period after another.
    #[test]
    fn hours_hold_from_their_start_to_their_end() {
        let (mut random, monday) = (fastrand::Rng::with_seed(29), jiff::civil::date(2024, 1, 1));
        for _ in 0..50 {
            let (first, count) = (random.usize(..7), random.usize(1..=7));
            let (start, length) = (random.usize(..1440), random.usize(1..=1440));
            let clock = |minute: usize| format!("{}:{:02}", minute / 60 % 24, minute % 60);
            let (from, to) = (DAYS[first].to_uppercase(), &DAYS[(first + count - 1) % 7][..3]);
            let text = format!(" {from}-{to} {} - {}", clock(start), clock(start + length));
            let (hours, mut week) = (Hours::try_from(text).unwrap(), [false; 7 * 1440]);
            for day in first..first + count {
                (start..start + length).for_each(|at| week[(day * 1440 + at) % (7 * 1440)] = true);
            }
            for (at, expected) in (0i64..).zip(week) {
                let time = monday.at(0, 0, 0, 0) + at.minutes();
                assert_eq!(hours.contains(time), expected, "{hours:?} at {time}");
            }
        }
    }

    #[test]
    fn what_is_no_period_is_refused() {
        for text in ["", "8-17", "08:00", "25:00-03:00", "08:60-09:00", "mo", "night", "٣:00-4:00"]
        {
            assert!(Hours::try_from(text.to_owned()).is_err(), "{text}");
        }
    }
}

//! `--since` and `--until`.

use std::time::{Duration, SystemTime};

use super::{AuditError, Log, Stored, line};
use crate::base::units::Span;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// Both ends count. They are spelled as events spell their time, so that texts compare.
#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
pub struct Period {
    /// Only events from this time on: 2027-01-31, 2027-01-31T09:00+01:00, or 2h for two hours ago
    #[arg(long, value_name = "TIME", value_parser = |text: &str| parse(text, false))]
    pub since: Option<String>,
    /// Only events up to this time; a date includes its day, and a time with no zone is UTC
    #[arg(long, value_name = "TIME", value_parser = |text: &str| parse(text, true))]
    pub until: Option<String>,
}

impl Period {
    /// An event that cannot be read is passed on, so that the caller reports it.
    pub(super) fn holds(&self, event: Stored) -> bool {
        if self.since.is_none() && self.until.is_none() {
            return true;
        }
        let Ok(fields) = event.fields_unchecked() else { return true };
        let time = &*fields.timestamp;
        self.since.as_deref().is_none_or(|since| time >= since)
            && self.until.as_deref().is_none_or(|until| time <= until)
    }

    /// From the first such event at or after `from` to the last, with all between: a clock that was
    /// put back must leave no hole in an export.
    pub(super) fn stretch(&self, log: &Log, from: u64) -> Result<std::ops::Range<u64>, AuditError> {
        let (mut reader, mut found) = (log.read_from(from), None::<(u64, u64)>);
        while let Some(event) = reader.next_event()? {
            if self.holds(event) {
                found = Some((found.map_or(event.index, |(first, _)| first), event.index + 1));
            }
        }
        Ok(found.map_or(from..from, |(first, end)| first..end))
    }
}

pub fn parse(text: &str, is_end: bool) -> Result<String, String> {
    let text = text.trim().to_ascii_uppercase();
    let ago = || {
        let span = text.strip_suffix("AGO").unwrap_or(&text);
        // A bare number could as well be a year.
        let Span(span) = span.parse().ok().filter(|_| span.contains(char::is_alphabetic))?;
        SystemTime::now().checked_sub(span)
    };
    absolute(&text, is_end).or_else(ago).map(line::timestamp).ok_or_else(|| {
        "write a date (2027-01-31), a time (2027-01-31T09:00Z) or an age (2h, 30d)".to_owned()
    })
}

fn absolute(text: &str, is_end: bool) -> Option<SystemTime> {
    let (date, rest) = text.split_at_checked("2027-01-31".len())?;
    let rest = rest.trim_start_matches(['T', ' ']);
    let (clock, zone) = rest.split_at(rest.find(['Z', 'U', '+', '-']).unwrap_or(rest.len()));
    let clock = clock.trim();
    // As an end, a time takes in all of its smallest unit.
    let (padding, unit) = match clock.len() {
        0 => ("00:00:00", DAY),
        5 => (":00", Duration::from_secs(60)),
        8 => ("", Duration::from_secs(1)),
        _ => ("", Duration::from_millis(1)),
    };
    let mut time = humantime::parse_rfc3339(&format!("{date}T{clock}{padding}Z")).ok()?;
    if is_end && date < "9999" {
        time += unit - Duration::from_millis(1);
    }
    if matches!(zone, "" | "Z" | "UTC") {
        return Some(time);
    }
    let digits = zone[1..].replace(':', "");
    let (hours, minutes) =
        format!("{digits:0<4}").parse::<u16>().ok().map(|n| (n / 100, n % 100))?;
    let offset = Duration::from_secs(u64::from(hours) * 3600 + u64::from(minutes) * 60);
    match zone.as_bytes()[0] {
        _ if ![2, 4].contains(&digits.len()) || hours > 23 || minutes > 59 || date >= "9999" => {
            None
        }
        b'+' => time.checked_sub(offset),
        b'-' => time.checked_add(offset),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn times_are_read_as_people_write_them() {
        for (text, is_end, meant) in [
            ("2027-01-31", false, "2027-01-31T00:00:00.000Z"),
            ("2027-01-31", true, "2027-01-31T23:59:59.999Z"),
            (" 2027-01-31 09:30 ", false, "2027-01-31T09:30:00.000Z"),
            ("2027-01-31t09:30:15z", true, "2027-01-31T09:30:15.999Z"),
            ("2027-01-31T09:30:15.25Z", true, "2027-01-31T09:30:15.250Z"),
            ("2027-01-31T00:30+05:45", false, "2027-01-30T18:45:00.000Z"),
            ("2027-01-31T23:00:00-02", false, "2027-02-01T01:00:00.000Z"),
        ] {
            assert_eq!(parse(text, is_end).as_deref(), Ok(meant), "{text}");
        }
        assert!(parse("2 days ago", false).unwrap() < parse("2h", false).unwrap());
        for text in
            ["", "2027", "soon", "2027-02-31", "2027-01-31T09:30+99", "2027-01-31é", "éééééé"]
        {
            assert!(parse(text, false).is_err(), "{text}");
        }
    }
}

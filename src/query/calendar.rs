//! Dates and timestamps as PostgreSQL prints them, on the Gregorian calendar and in UTC.

use std::fmt;
use std::str::FromStr;

use chrono::{Datelike, Days, Months, NaiveDate, NaiveTime, TimeDelta};

use crate::error::{Error, ErrorKind, Result};
use crate::key::parse_date;
use crate::names::parse_name;

const MINUTE: i128 = 60_000_000;
const DAY: i128 = 24 * 60 * MINUTE;
/// The calendar repeats after 400 years. PostgreSQL has more years than the library.
const CYCLE_DAYS: i64 = 146_097;
const EPOCH: NaiveDate = NaiveDate::from_ymd_opt(2000, 1, 1).unwrap();

/// A period by which dates and timestamps are grouped, as `date_trunc` has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TimeUnit {
    Minute,
    Hour,
    Day,
    /// From a Monday.
    Week,
    Month,
    Quarter,
    Year,
}

/// Microseconds from the start of 2000. The least and the greatest stand for the infinities.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Instant(pub i128);

/// Days from 2000-01-01 to a date, or to the day in UTC of a timestamp.
pub fn parse_day(text: &str) -> Result<i32> {
    let instant = Instant::parse(text).map(|(instant, _)| instant.day());
    instant.ok_or_else(|| Error::new(ErrorKind::InvalidArgument, "not a date"))
}

/// The reverse of [`parse_day`].
pub fn print_day(day: i32) -> String {
    Instant::of_day(day).print(None)
}

impl TimeUnit {
    pub(crate) const ALL: [Self; 7] =
        [Self::Minute, Self::Hour, Self::Day, Self::Week, Self::Month, Self::Quarter, Self::Year];

    /// The first day of the period that holds a day.
    pub fn truncate_day(self, day: i32) -> i32 {
        self.start(Instant::of_day(day), 0).day()
    }

    /// The start of the period that holds an instant, or of one so many periods later.
    pub(crate) fn start(self, instant: Instant, later: u32) -> Instant {
        if !instant.is_finite() {
            return instant;
        }
        let even = |length: i128, first: i128| {
            Instant(instant.0 - (instant.0 - first).rem_euclid(length) + i128::from(later) * length)
        };
        let months = match self {
            Self::Minute => return even(MINUTE, 0),
            Self::Hour => return even(60 * MINUTE, 0),
            Self::Day => return even(DAY, 0),
            // 2000-01-03 was a Monday.
            Self::Week => return even(7 * DAY, 2 * DAY),
            Self::Month => 1,
            Self::Quarter => 3,
            Self::Year => 12,
        };
        let (date, cycles) = instant.date();
        let first = NaiveDate::from_ymd_opt(date.year(), date.month0() / months * months + 1, 1);
        let first = first.expect("a month of that year") + Months::new(later * months);
        Instant(i128::from((first - EPOCH).num_days() + cycles * CYCLE_DAYS) * DAY)
    }
}

impl fmt::Display for TimeUnit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["minute", "hour", "day", "week", "month", "quarter", "year"][*self as usize])
    }
}

impl FromStr for TimeUnit {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        parse_name(name, "period", &Self::ALL)
    }
}

impl Instant {
    /// Reads a date with its year first, and perhaps a time. Also says whether it had a zone.
    pub fn parse(text: &str) -> Option<(Self, bool)> {
        let text = text.trim_ascii();
        let Some(colon) = text.find(':') else {
            return parse_date(text).map(|day| (Self::of_day(day), false));
        };
        let (date, _) = text[..colon].rsplit_once([' ', 'T', 't'])?;
        let (rest, day) = match text[date.len() + 1..].strip_suffix(" BC") {
            Some(rest) => (rest, parse_date(&format!("{} BC", date.trim_ascii()))?),
            None => (&text[date.len() + 1..], parse_date(date)?),
        };
        let is_of_time = |c: char| c.is_ascii_digit() || c == ':' || c == '.';
        let (time, zone) = rest.split_at(rest.find(|c| !is_of_time(c)).unwrap_or(rest.len()));
        let time = (time.parse::<NaiveTime>().ok()? - NaiveTime::MIN).num_microseconds()?;
        let instant = i128::from(day) * DAY + i128::from(time) - zone_offset(zone.trim_ascii())?;
        Self::of_day(day).is_finite().then_some((Self(instant), !zone.is_empty()))
    }

    pub fn of_day(day: i32) -> Self {
        Self(match day {
            i32::MIN => i128::MIN,
            i32::MAX => i128::MAX,
            _ => i128::from(day) * DAY,
        })
    }

    pub fn day(self) -> i32 {
        self.0.div_euclid(DAY).clamp(i32::MIN.into(), i32::MAX.into()) as i32
    }

    pub fn is_finite(self) -> bool {
        self.0 != i128::MIN && self.0 != i128::MAX
    }

    /// As a date, or with `zone` as a timestamp of whole seconds that ends in that.
    pub fn print(self, zone: Option<&str>) -> String {
        if !self.is_finite() {
            return if self.0 < 0 { "-infinity" } else { "infinity" }.into();
        }
        let (date, cycles) = self.date();
        let year = i64::from(date.year()) + 400 * cycles;
        let (year, era) = if year > 0 { (year, "") } else { (1 - year, " BC") };
        let time = NaiveTime::MIN + TimeDelta::microseconds(self.0.rem_euclid(DAY) as i64);
        let time = zone.map(|zone| format!(" {time}{zone}")).unwrap_or_default();
        format!("{year:04}-{:02}-{:02}{time}{era}", date.month(), date.day())
    }

    /// The like date from 2000 to 2399, and how many times 400 years this one is after that.
    fn date(self) -> (NaiveDate, i64) {
        let day = self.0.div_euclid(DAY) as i64;
        (EPOCH + Days::new(day.rem_euclid(CYCLE_DAYS) as u64), day.div_euclid(CYCLE_DAYS))
    }
}

/// How far a zone such as `+02`, `-0330` or `+05:45` is ahead of UTC.
fn zone_offset(zone: &str) -> Option<i128> {
    if ["", "Z", "z", "UTC", "+00"].contains(&zone) {
        return Some(0);
    }
    let (sign, digits) = zone.split_at_checked(1)?;
    let sign = [("+", 1), ("-", -1)].into_iter().find(|(known, _)| *known == sign)?.1;
    let digits = format!("{:0<6}", digits.replace(':', ""));
    let offset = NaiveTime::parse_from_str(&digits, "%H%M%S").ok().filter(|_| zone.len() > 2)?;
    Some(sign * i128::from((offset - NaiveTime::MIN).num_microseconds()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn instant(text: &str) -> Instant {
        Instant::parse(text).unwrap().0
    }

    #[test]
    fn an_instant_is_read_in_any_zone_and_printed_in_utc() {
        for text in ["2026-11-01 00:30", "2026-11-01T02:30:00+02", "2026-10-31 21:00:00.000 -03:30"]
        {
            assert_eq!(instant(text).print(Some("+00")), "2026-11-01 00:30:00+00", "{text}");
        }
        for text in ["0044-03-15 12:00:00 BC", "294276-12-31 23:59:59", "-infinity"] {
            assert_eq!(instant(text).print(Some("")), text);
        }
        for text in ["5874897-12-31", "4714-11-24 BC", "0001-01-01", "infinity"] {
            assert_eq!(print_day(parse_day(text).unwrap()), text);
        }
        for text in ["", "11/01/2026", "2026-02-30", "2026-11-01 25:00", "2026-11-01 1:00 PM"] {
            assert!(Instant::parse(text).is_none(), "{text}");
        }
    }

    #[test]
    fn periods_start_where_date_trunc_has_them() {
        let starts = |text, later| {
            TimeUnit::ALL.map(|unit| unit.start(instant(text), later).print(Some("")))
        };
        let at_midnight = |days: [&str; 5]| days.map(|day| format!("{day} 00:00:00"));
        let now = starts("1999-11-17 13:45:59.9", 0);
        assert_eq!(now[..2], ["1999-11-17 13:45:00", "1999-11-17 13:00:00"]);
        let days = ["1999-11-17", "1999-11-15", "1999-11-01", "1999-10-01", "1999-01-01"];
        assert_eq!(now[2..], at_midnight(days));
        let days = ["1999-11-18", "1999-11-22", "1999-12-01", "2000-01-01", "2000-01-01"];
        assert_eq!(starts("1999-11-17", 1)[2..], at_midnight(days));
        assert_eq!(TimeUnit::Month.truncate_day(i32::MAX), i32::MAX);
    }
}

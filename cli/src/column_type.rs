//! The types that a column keeps on its way from a Parquet file, or from the owner, to a Parquet
//! file. In between its values are text, from which they can be had back exactly.

use std::borrow::Cow;
use std::fmt::{self, Display};

use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, NaiveTime, Timelike};
use ethnum::I256;
use parquet::basic::TimeUnit;
use pgpsi_core::Decimal;

use crate::record::{Field, Kind, Record};

/// The widest decimals that all readers of Parquet take.
const MOST_DECIMAL_DIGITS: i32 = 38;
const NANOSECONDS: i64 = 1_000_000_000;
/// How PostgreSQL ends a time in UTC.
const UTC: &str = "+00";

#[derive(Clone, Copy, PartialEq)]
pub enum ColumnType {
    Text,
    Bytes,
    Uuid,
    Boolean,
    Integer { bits: i8, is_signed: bool },
    Float,
    Double,
    Decimal { precision: i32, scale: i32 },
    Date,
    Time(TimeUnit),
    Timestamp { unit: TimeUnit, is_utc: bool },
}

/// A value as Parquet stores it.
pub enum Stored<'a> {
    Truth(bool),
    Whole(i64),
    Float(f32),
    Double(f64),
    Bytes(Cow<'a, [u8]>),
}

impl ColumnType {
    pub const BIGINT: Self = Self::Integer { bits: 64, is_signed: true };
    pub const TIMESTAMP: Self = Self::Timestamp { unit: TimeUnit::MICROS, is_utc: false };

    /// Of one of the owner's columns. A plain `numeric` takes its scale from the values.
    pub fn of_sql(sql_type: &str, values: impl Iterator<Item = impl AsRef<str>>) -> Self {
        let (base, rest) = sql_type.split_once('(').unwrap_or((sql_type, ")"));
        let (modifiers, end) = rest.split_once(')').unwrap_or_default();
        match &*[base, end].concat() {
            "boolean" => Self::Boolean,
            "smallint" => Self::Integer { bits: 16, is_signed: true },
            "integer" => Self::Integer { bits: 32, is_signed: true },
            "bigint" => Self::BIGINT,
            "real" => Self::Float,
            "double precision" => Self::Double,
            "numeric" => match modifiers.split_once(',').map(|(p, s)| (p.parse(), s.parse())) {
                Some((Ok(precision), Ok(scale))) if (0..=precision).contains(&scale) => {
                    Self::Decimal { precision, scale }
                }
                _ => Self::decimal_for(values),
            },
            "bytea" => Self::Bytes,
            "date" => Self::Date,
            "time without time zone" => Self::Time(TimeUnit::MICROS),
            "timestamp without time zone" => Self::TIMESTAMP,
            "timestamp with time zone" => Self::Timestamp { unit: TimeUnit::MICROS, is_utc: true },
            _ => Self::Text,
        }
    }

    /// A decimal with as many places as any of these numbers has.
    pub fn decimal_for(numbers: impl Iterator<Item = impl AsRef<str>>) -> Self {
        let places = numbers.filter_map(|text| Some(text.as_ref().split_once('.')?.1.len())).max();
        let scale = places.unwrap_or(0).min(MOST_DECIMAL_DIGITS as usize) as i32;
        Self::Decimal { precision: MOST_DECIMAL_DIGITS, scale }
    }

    /// Whether Parquet files can have it.
    pub fn is_storable(self) -> bool {
        !matches!(self, Self::Decimal { precision, .. } if !(1..=MOST_DECIMAL_DIGITS).contains(&precision))
    }

    /// Of its values.
    pub fn kind(self) -> Kind {
        match self {
            Self::Text | Self::Uuid | Self::Time(_) => Kind::Quoted,
            Self::Bytes => Kind::Bytes,
            Self::Boolean => Kind::Truth,
            Self::Integer { .. } | Self::Float | Self::Double | Self::Decimal { .. } => {
                Kind::Number
            }
            Self::Date | Self::Timestamp { .. } => Kind::Date,
        }
    }

    /// Appends a value as text; `None` if it is not of this type.
    pub fn print(self, value: Stored, record: &mut Record) -> Option<()> {
        let kind = self.kind();
        let mut push = |value: &dyn Display| record.push_shown(value, kind);
        let decimal = |units, scale: i32| Some(Decimal { units, scale: scale.try_into().ok()? });
        match (self, value) {
            (Self::Text, Stored::Bytes(bytes)) => record.push(str::from_utf8(&bytes).ok()?, kind),
            (Self::Bytes, Stored::Bytes(bytes)) => push(&format_args!("\\x{}", Hex(&bytes))),
            (Self::Uuid, Stored::Bytes(bytes)) if bytes.len() == 16 => {
                let [a, b, c, d, e] = [0..4, 4..6, 6..8, 8..10, 10..16].map(|at| Hex(&bytes[at]));
                push(&format_args!("{a}-{b}-{c}-{d}-{e}"));
            }
            (_, Stored::Truth(truth)) => push(&truth),
            (Self::Integer { is_signed: true, .. }, Stored::Whole(number)) => push(&number),
            (Self::Integer { bits: 64, .. }, Stored::Whole(number)) => push(&(number as u64)),
            (Self::Integer { .. }, Stored::Whole(number)) => push(&(number as u32)),
            // Where a whole number may have lost digits it gets an exponent, as in a spreadsheet.
            (_, Stored::Float(number)) if number.abs() < 2f32.powi(24) => push(&number),
            (_, Stored::Double(number)) if number.abs() < 2f64.powi(53) => push(&number),
            (_, Stored::Float(number)) => push(&format!("{number:E}").replace('E', "E+")),
            (_, Stored::Double(number)) => push(&format!("{number:E}").replace('E', "E+")),
            (Self::Decimal { scale, .. }, Stored::Whole(units)) => {
                push(&decimal(units.into(), scale)?);
            }
            (Self::Decimal { scale, .. }, Stored::Bytes(bytes)) => {
                let mut wide = [if *bytes.first()? > 0x7f { 0xff } else { 0 }; 32];
                wide[32usize.checked_sub(bytes.len())?..].copy_from_slice(&bytes);
                push(&decimal(I256::from_be_bytes(wide), scale)?);
            }
            (Self::Date, Stored::Whole(days)) => {
                push_date(NaiveDate::from_epoch_days(days.try_into().ok()?)?, record);
            }
            (Self::Time(unit), Stored::Whole(ticks)) => push(&instant(ticks, unit)?.time()),
            (Self::Timestamp { unit, is_utc }, Stored::Whole(ticks)) => {
                push(&format_args!("{}{}", instant(ticks, unit)?, if is_utc { UTC } else { "" }));
            }
            _ => return None,
        }
        Some(())
    }

    /// A value from its text; `None` if this type does not hold it.
    pub fn parse(self, field: Field<'_>) -> Option<Stored<'_>> {
        let text = field.text;
        Some(match self {
            Self::Text => Stored::Bytes(text.as_bytes().into()),
            Self::Bytes => Stored::Bytes(unhex(text.strip_prefix("\\x")?)?.into()),
            Self::Uuid => Stored::Bytes(unhex(&text.replace('-', ""))?.into()),
            Self::Boolean => Stored::Truth(field.truth()?),
            Self::Integer { bits, is_signed } => {
                let (number, span) = (text.parse::<i128>().ok()?, 1i128 << bits);
                let range = if is_signed { -span / 2..span / 2 } else { 0..span };
                Stored::Whole(range.contains(&number).then_some(number as i64)?)
            }
            Self::Float => Stored::Float(text.parse().ok()?),
            Self::Double => Stored::Double(text.parse().ok()?),
            Self::Decimal { precision, scale } => {
                let number = Decimal::parse_rounded(text, scale.try_into().ok()?)?;
                let is_within = number.units.abs() < I256::new(10).pow(precision as u32);
                let units = (is_within && number == text.parse().ok()?).then_some(number.units)?;
                Stored::Bytes(units.as_i128().to_be_bytes().to_vec().into())
            }
            Self::Date => Stored::Whole(text.parse::<NaiveDate>().ok()?.to_epoch_days().into()),
            Self::Time(unit) => {
                let time: NaiveTime = text.parse().ok()?;
                Stored::Whole(ticks(DateTime::UNIX_EPOCH.date_naive().and_time(time), unit)?)
            }
            Self::Timestamp { unit, is_utc } => {
                let local = text.strip_suffix(if is_utc { UTC } else { "" })?;
                Stored::Whole(ticks(timestamp(local)?, unit)?)
            }
        })
    }
}

/// As it prints, and several times as quickly for a year of four digits.
fn push_date(date: NaiveDate, record: &mut Record) {
    let Ok(year @ ..10_000) = u32::try_from(date.year()) else {
        return record.push_shown(&date, Kind::Date);
    };
    let [[a, b], [c, d], [e, f], [g, h]] = [year / 100, year % 100, date.month(), date.day()]
        .map(|pair| [b'0' + (pair / 10) as u8, b'0' + (pair % 10) as u8]);
    let text = [a, b, c, d, b'-', e, f, b'-', g, h];
    record.push(str::from_utf8(&text).expect("it is ASCII"), Kind::Date);
}

/// A date, perhaps with a time of day, and without a zone.
pub fn timestamp(text: &str) -> Option<NaiveDateTime> {
    let date = || text.parse::<NaiveDate>().map(NaiveDateTime::from);
    NaiveDateTime::parse_from_str(text, "%F %T%.f").or_else(|_| date()).ok()
}

/// The floating-point number that prints as this number, if there is one.
pub fn exact_double(text: &str) -> Option<f64> {
    let number: f64 = text.parse().ok()?;
    (number.to_string().parse::<Decimal>().ok()? == text.parse().ok()?).then_some(number)
}

fn ticks_a_second(unit: TimeUnit) -> i64 {
    match unit {
        TimeUnit::MILLIS => 1_000,
        TimeUnit::MICROS => 1_000_000,
        TimeUnit::NANOS => NANOSECONDS,
    }
}

fn instant(ticks: i64, unit: TimeUnit) -> Option<NaiveDateTime> {
    let rate = ticks_a_second(unit);
    let nanoseconds = ticks.rem_euclid(rate) * (NANOSECONDS / rate);
    Some(DateTime::from_timestamp(ticks.div_euclid(rate), nanoseconds as u32)?.naive_utc())
}

fn ticks(instant: NaiveDateTime, unit: TimeUnit) -> Option<i64> {
    let rate = ticks_a_second(unit);
    let fraction = i64::from(instant.nanosecond()) / (NANOSECONDS / rate);
    let whole = i128::from(instant.and_utc().timestamp()) * i128::from(rate);
    (whole + i128::from(fraction)).try_into().ok()
}

struct Hex<'a>(&'a [u8]);

impl Display for Hex<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

fn unhex(digits: &str) -> Option<Vec<u8>> {
    let byte = |at| u8::from_str_radix(digits.get(at..at + 2)?, 16).ok();
    (0..digits.len()).step_by(2).map(byte).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_date_of_any_year_prints_as_the_library_prints_it() {
        for days in (-800_000..3_100_000).step_by(97) {
            let mut record = Record::default();
            ColumnType::Date.print(Stored::Whole(days.into()), &mut record).unwrap();
            assert_eq!(record.field(0).text, NaiveDate::from_epoch_days(days).unwrap().to_string());
        }
    }
}

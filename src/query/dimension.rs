//! The types by which rows can be grouped and filtered, and how their values compare.
//!
//! An index keeps each value as the text that PostgreSQL prints under fixed settings. Conditions
//! come as text too, and both are read here, so no SQL and no setting takes part.

use std::borrow::Cow;
use std::cmp::Ordering;

use super::calendar::Instant;
use crate::codec::{Reader, Writer};
use crate::error::Result;
use crate::key::{ordered_number, parse_uuid};

/// How the values of a column compare.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DimensionKind {
    /// Two values are equal if their bytes are.
    Text {
        /// Spaces at the end do not count, as in `char(n)`.
        is_padded: bool,
        /// Its collation also sorts by the bytes.
        is_bytewise: bool,
    },
    Number,
    Uuid,
    Date,
    Boolean,
    Timestamp,
    TimestampTz,
    /// With its labels in their order.
    Enum(Vec<String>),
}

/// A value, in a form that is equal and ordered where SQL's values of one type are.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Datum<'a> {
    Time(Instant),
    /// The place of a label, or of a truth value.
    Place(usize),
    Bytes(Cow<'a, [u8]>),
}

impl DimensionKind {
    pub fn is_time(&self) -> bool {
        matches!(self, Self::Date | Self::Timestamp | Self::TimestampTz)
    }

    /// Whether the text is a value of this type.
    pub fn accepts(&self, text: &str) -> bool {
        self.read(text).is_some()
    }

    /// Text that is no value comes first.
    pub fn compare(&self, one: &str, other: &str) -> Ordering {
        self.read(one).cmp(&self.read(other))
    }

    /// All its values, if they are few.
    pub(crate) fn labels(&self) -> Option<Vec<String>> {
        match self {
            Self::Boolean => Some(vec!["f".into(), "t".into()]),
            Self::Enum(labels) => Some(labels.clone()),
            _ => None,
        }
    }

    pub(crate) fn read<'a>(&self, text: &'a str) -> Option<Datum<'a>> {
        Some(match self {
            Self::Text { is_padded, .. } => {
                let text = if *is_padded { text.trim_end_matches(' ') } else { text };
                Datum::Bytes(text.as_bytes().into())
            }
            Self::Number => Datum::Bytes(ordered_number(text)?.into()),
            Self::Uuid => Datum::Bytes(parse_uuid(text)?.to_vec().into()),
            Self::Date | Self::Timestamp | Self::TimestampTz => {
                let (instant, has_zone) = Instant::parse(text)?;
                (!has_zone || *self == Self::TimestampTz).then_some(Datum::Time(instant))?
            }
            Self::Boolean => {
                let words = [["f", "false", "n", "no", "0"], ["t", "true", "y", "yes", "1"]];
                let is_given = |word: &&str| text.trim_ascii().eq_ignore_ascii_case(word);
                Datum::Place(words.iter().position(|words| words.iter().any(is_given))?)
            }
            Self::Enum(labels) => Datum::Place(labels.iter().position(|label| label == text)?),
        })
    }

    /// One text for all that are the same value, where the type keeps how it was written.
    pub(crate) fn shortest<'a>(&self, text: &'a str) -> &'a str {
        match self {
            Self::Number if text.contains('.') => text.trim_end_matches('0').trim_end_matches('.'),
            Self::Text { is_padded: true, .. } => text.trim_end_matches(' '),
            _ => text,
        }
    }

    /// As PostgreSQL prints a date or a timestamp of this type.
    pub(crate) fn print(&self, instant: Instant) -> String {
        instant.print(match self {
            Self::Timestamp => Some(""),
            Self::TimestampTz => Some("+00"),
            _ => None,
        })
    }

    /// What a value looks like, for a hint.
    pub(crate) fn example(&self) -> &'static str {
        match self {
            Self::Text { .. } => "any text",
            Self::Number => "a number such as 19.90",
            Self::Uuid => "32 hexadecimal digits",
            Self::Date => "a date such as 2026-11-30",
            Self::Boolean => "true or false",
            Self::Timestamp => "a time without a zone, such as 2026-11-30 14:00",
            Self::TimestampTz => "a time such as 2026-11-30 14:00+01; without a zone it is in UTC",
            Self::Enum(_) => "one of the labels of its enum",
        }
    }

    pub(crate) fn encode(&self, writer: &mut Writer) {
        match self {
            Self::Text { is_padded, is_bytewise } => {
                writer.u8(0).bool(*is_padded).bool(*is_bytewise)
            }
            Self::Number => writer.u8(1),
            Self::Uuid => writer.u8(2),
            Self::Date => writer.u8(3),
            Self::Boolean => writer.u8(4),
            Self::Timestamp => writer.u8(5),
            Self::TimestampTz => writer.u8(6),
            Self::Enum(labels) => writer.u8(7).list(labels, |writer, label| _ = writer.str(label)),
        };
    }

    /// `None` for a kind that only a later release knows.
    pub(crate) fn decode(bytes: &[u8]) -> Result<Option<Self>> {
        let mut reader = Reader::message(bytes);
        let kind = match reader.u8()? {
            0 => Self::Text { is_padded: reader.bool()?, is_bytewise: reader.bool()? },
            1 => Self::Number,
            2 => Self::Uuid,
            3 => Self::Date,
            4 => Self::Boolean,
            5 => Self::Timestamp,
            6 => Self::TimestampTz,
            7 => Self::Enum(reader.list(1 << 20, |reader| reader.str().map(String::from))?),
            _ => return Ok(None),
        };
        reader.finish().map(|()| Some(kind))
    }
}

impl Datum<'_> {
    pub fn into_owned(self) -> Datum<'static> {
        match self {
            Self::Time(instant) => Datum::Time(instant),
            Self::Place(place) => Datum::Place(place),
            Self::Bytes(bytes) => Datum::Bytes(bytes.into_owned().into()),
        }
    }

    /// Writes bytes that only an equal value of its type gives.
    pub fn identify(&self, writer: &mut Writer) {
        match self {
            Self::Time(instant) => writer.raw(&instant.0.to_le_bytes()),
            Self::Place(place) => writer.count(*place),
            Self::Bytes(bytes) => writer.bytes(bytes),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_in_the_order_of_numeric() {
        let rising = "-Infinity -1e20 -10 -9.99 -1.25 -1.2 -0.5 -0.05 0 0.001 0.5 1.2 1.25 9 10 \
                      1e20 Infinity NaN";
        let data = Vec::from_iter(rising.split(' ').map(|text| DimensionKind::Number.read(text)));
        assert!(data[0].is_some() && data.is_sorted_by(|low, high| low < high));
        for [one, other] in [["1.50", "15e-1"], ["-0", "0.00"], ["+100", "100.0"]] {
            assert!(DimensionKind::Number.compare(one, other).is_eq());
        }
    }

    #[test]
    fn a_zone_suits_only_a_timestamp_that_has_one() {
        let kinds = [DimensionKind::Date, DimensionKind::Timestamp, DimensionKind::TimestampTz];
        assert_eq!(kinds.map(|kind| kind.accepts("2026-11-01 10:00+02")), [false, false, true]);
    }
}

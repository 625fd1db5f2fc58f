//! One column's values, from their usual spellings to SQL's.
//!
//! Dates and numbers each have two conventions. A value that only one of them can read is evidence
//! for it. A value that they read differently needs an option, or evidence that is all for one.

use std::borrow::Cow;

use pgpsi_core::key::KeyType;
use pgpsi_core::{Error, Result};

use super::{Name, date, invalid, number};
use crate::arguments::{Exponents, Reading};
use crate::marks::has_any;
use crate::record::{Field, Kind};

/// Spreadsheets shorten numbers of twelve digits and more, whatever a column's width.
const LEAST_SHORTENED_EXPONENT: usize = 11;

/// A column of keys, of weights or of a report's dates.
pub struct Speller {
    /// `None` for weights.
    key_type: Option<KeyType>,
    exponents: Option<Exponents>,
    trims: bool,
    /// The file is of a kind in which a lone point is a decimal point.
    favours_point: bool,
    /// 0 for day first or a decimal point, and 1 for month first or a decimal comma.
    convention: Option<usize>,
    evidence: [bool; 2],
    /// The first line that reads two ways, and the first that has no favoured reading either.
    doubts: [Option<u64>; 2],
}

/// A value in SQL's spelling, or a hint at why it has none.
pub type Spelled<'a> = Result<Cow<'a, str>, &'static str>;

impl Speller {
    pub fn new(key_type: Option<KeyType>, options: &Reading, favours_point: bool) -> Self {
        let convention = match key_type {
            Some(KeyType::Date) => options.date_order.map(|order| order as usize),
            _ => options.decimal_mark.map(|mark| mark as usize),
        };
        Self {
            key_type,
            exponents: options.exponents,
            trims: options.trim,
            favours_point,
            convention,
            evidence: [false; 2],
            doubts: [None; 2],
        }
    }

    /// Until [`Self::settle`], a value that reads two ways is read by the first convention.
    #[inline]
    pub(super) fn spell<'a>(
        &mut self,
        field: Field<'a>,
        line: u64,
        file: &Name,
    ) -> Result<Spelled<'a>> {
        if field.kind == Kind::Json {
            return Ok(Err("It is a JSON array, object or truth value."));
        }
        if field.kind == Kind::Bytes {
            return Ok(self.binary(field.text));
        }
        let text = unwrapped(if self.trims { field.text.trim() } else { field.text });
        let spelled = match self.key_type {
            Some(KeyType::Text | KeyType::Char | KeyType::Bytea) => Ok(text.into()),
            Some(KeyType::Uuid) => Ok(text.trim().trim_start_matches("urn:uuid:").into()),
            Some(KeyType::Date) if field.kind == Kind::Date && text.len() == 10 => Ok(text.into()),
            Some(KeyType::Date) => self
                .choose(date::readings(text), line, false)
                .map(Cow::Owned)
                .ok_or("Check the day and the month, and --date-order if you gave it."),
            _ if !text.is_empty() && number::is_digits(text) => return Ok(Ok(text.into())),
            // NaN and the infinities, if anything.
            _ if !text.contains(char::is_numeric) => Ok(text.into()),
            _ => self.number(text, field.kind, line).map(Cow::Owned).ok_or(
                "Write a number with no unit or other words. --decimal-mark says how to read it.",
            ),
        };
        if !self.is_shortened(text) {
            return Ok(spelled);
        }
        match self.exponents {
            Some(Exponents::Exact) => Ok(spelled),
            Some(Exponents::Skip) => Ok(Err("It has an exponent, and may have lost digits.")),
            None => Err(invalid(format!("the key on {} has an exponent", file.at(line)))
                .with_detail(
                    "A spreadsheet shortens long identifiers so, and their last digits are lost.",
                )
                .with_hint(
                    "Export the column again as text. Or give --exponents skip to leave such keys \
                     out, or --exponents exact to take them as they are.",
                )),
        }
    }

    /// After the last row: whether the column must be read again, by the second convention.
    pub(super) fn settle(&mut self, file: &Name) -> Result<bool> {
        match (self.doubts, self.evidence) {
            ([None, _], _) | (_, [true, false]) | ([_, None], [false, false]) => Ok(false),
            ([any, unfavoured], [false, true]) if any == unfavoured => {
                (self.convention, self.doubts) = (Some(1), [None; 2]);
                Ok(true)
            }
            ([Some(first), unfavoured], [_, for_second]) => {
                let line = unfavoured.filter(|_| !for_second).unwrap_or(first);
                Err(self.ambiguous(&file.at(line)))
            }
        }
    }

    /// Binary data is a key as it is, or as the bytes of a UUID or of a SHA-256.
    fn binary<'a>(&self, text: &'a str) -> Spelled<'a> {
        let digits = text.trim_start_matches("\\x");
        match (self.key_type, digits.len() / 2) {
            (Some(KeyType::Bytea), _) => Ok(text.into()),
            (Some(KeyType::Uuid), 16) | (Some(KeyType::Text), 32) => Ok(digits.into()),
            _ => Err("It is stored as binary data. Save the column as text."),
        }
    }

    fn number(&mut self, text: &str, kind: Kind, line: u64) -> Option<String> {
        let is_integer = self.key_type == Some(KeyType::Integer);
        let read = |mark| {
            let number = number::read(text, mark)?;
            if is_integer { number::whole(number) } else { Some(number) }
        };
        let is_favoured = self.favours_point && !text.contains(',');
        let is_fraction = || is_favoured && number::read(text, '.').is_some();
        let readings = ['.', ','].map(read);
        if kind == Kind::Number
            || self.convention.is_none() && readings[0].is_none() && is_fraction()
        {
            let [with_point, _] = readings;
            return with_point;
        }
        self.choose(readings, line, is_favoured)
    }

    fn choose(
        &mut self,
        mut readings: [Option<String>; 2],
        line: u64,
        is_favoured: bool,
    ) -> Option<String> {
        if let Some(convention) = self.convention {
            return readings[convention].take();
        }
        match &readings {
            [first, second] if first == second => {}
            [Some(_), Some(_)] => {
                let noted = &mut self.doubts[..if is_favoured { 1 } else { 2 }];
                noted.iter_mut().for_each(|doubt| _ = doubt.get_or_insert(line));
            }
            [first, _] => self.evidence[usize::from(first.is_none())] = true,
        }
        let [first, second] = readings;
        first.or(second)
    }

    /// Whether a key looks like a long identifier that a spreadsheet has rounded.
    #[inline]
    fn is_shortened(&self, text: &str) -> bool {
        let least = match self.key_type {
            Some(KeyType::Integer) if has_any(text, *b"eE") => 0,
            Some(KeyType::Numeric) if text.contains("E+") => LEAST_SHORTENED_EXPONENT,
            Some(KeyType::Text | KeyType::Char) if has_any(text, *b"+") && is_scientific(text) => 0,
            _ => return false,
        };
        let number = number::read(text, '.').or_else(|| number::read(text, ','));
        number.as_deref().and_then(number::lossy_exponent).is_some_and(|exponent| exponent >= least)
    }

    fn ambiguous(&self, place: &str) -> Error {
        let (what, cause, hint) = match self.key_type {
            Some(KeyType::Date) => (
                "date",
                "Either the day or the month may come first",
                "Give --date-order dmy or --date-order mdy.",
            ),
            key_type => (
                if key_type.is_some() { "number" } else { "weight" },
                "Its mark may set apart decimals or thousands",
                "Give --decimal-mark point or --decimal-mark comma.",
            ),
        };
        invalid(format!("the {what} on {place} is ambiguous"))
            .with_detail(format!("{cause}, and the other rows do not settle it."))
            .with_hint(hint)
    }
}

/// Exports write ="007" to keep a spreadsheet from making a number of it.
#[inline]
pub fn unwrapped(text: &str) -> &str {
    let formula = text.strip_prefix("=\"").and_then(|text| text.strip_suffix('"'));
    formula.filter(|inner| !inner.contains('"')).unwrap_or(text)
}

/// One digit before any mark, and two in the exponent.
fn is_scientific(text: &str) -> bool {
    matches!(
        text.trim().as_bytes(),
        [b'1'..=b'9', b'.' | b',', .., b'E' | b'e', b'+', _, _]
            | [b'1'..=b'9', b'E' | b'e', b'+', _, _]
    )
}

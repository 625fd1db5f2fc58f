//! Text typed by a client, read as a `uuid`, `date`, `bytea` or integer.
//!
//! Only spellings that mean the same under every server setting are taken.

use super::decimal::Finite;
use super::hash;

/// Whether the text is a whole number written out in full, as in `7` or `7.0`.
///
/// An exponent is refused: it is what a spreadsheet leaves of a long identifier.
pub(super) fn is_integer(text: &str) -> bool {
    !text.contains(['e', 'E']) && Finite::parse(text).is_some_and(|number| number.exponent >= 0)
}

/// 32 hexadecimal digits, with any hyphens, optionally in braces.
pub(crate) fn uuid(text: &str) -> Option<[u8; 16]> {
    let text = text.trim_ascii();
    let braced = text.strip_prefix('{').and_then(|t| t.strip_suffix('}'));
    let digits = braced.unwrap_or(text).bytes().filter(|&byte| byte != b'-');
    hex(digits)?.try_into().ok()
}

/// The hex or the escape format of `bytea`, or a digest in bare hex or in base64.
pub(super) fn bytea(text: &str) -> Option<Vec<u8>> {
    if let Some(digits) = text.strip_prefix("\\x") {
        return hex(digits.bytes().filter(|byte| !byte.is_ascii_whitespace()));
    }
    if let Some(digest) = hash::spelled(text) {
        return Some(digest);
    }
    let mut bytes = Vec::with_capacity(text.len());
    let mut rest = text.as_bytes();
    loop {
        let (byte, length) = match *rest {
            [] => return Some(bytes),
            [b'\\', b'\\', ..] => (b'\\', 2),
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', ..] => {
                ((a - b'0') * 64 + (b - b'0') * 8 + (c - b'0'), 4)
            }
            [b'\\', ..] => return None,
            [byte, ..] => (byte, 1),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
}

pub(super) fn hex(digits: impl Iterator<Item = u8>) -> Option<Vec<u8>> {
    let mut nibbles = digits.map(|digit| char::from(digit).to_digit(16));
    let mut bytes = Vec::with_capacity(32);
    while let Some(high) = nibbles.next() {
        bytes.push((high? * 16 + nibbles.next()??) as u8);
    }
    Some(bytes)
}

/// Days from 2000-01-01 to a date that is written year first.
pub(crate) fn date(text: &str) -> Option<i32> {
    // A report reads the date of every row, and this is how an index keeps nearly all of them.
    if let [b'0'..=b'9', _, _, _, b'-', _, _, b'-', _, b'0'..=b'9'] = text.as_bytes() {
        return day_number(&text[..4], &text[5..7], &text[8..], false);
    }
    let text = text.trim_ascii().to_ascii_lowercase();
    match text.as_str() {
        "infinity" | "+infinity" => return Some(i32::MAX),
        "-infinity" => return Some(i32::MIN),
        _ => {}
    }
    let (text, before_christ) = match text.strip_suffix(" bc") {
        Some(text) => (text, true),
        None => (text.as_str(), false),
    };
    let fields: Vec<&str> = text.split(['-', '/', '.']).collect();
    let (year, month, day) = match fields[..] {
        [all] if all.len() == 8 => (all.get(..4)?, all.get(4..6)?, all.get(6..)?),
        [year, month, day] if year.len() >= 4 => (year, month, day),
        _ => return None,
    };
    day_number(year, month, day, before_christ)
}

fn day_number(year: &str, month: &str, day: &str, before_christ: bool) -> Option<i32> {
    let number = |field: &str| {
        let number = field.parse::<u32>().ok()?;
        (number > 0 && !field.starts_with('+')).then_some(i64::from(number))
    };
    let year = number(year)?;
    let year = if before_christ { 1 - year } else { year };
    let (month, day) = (number(month)?, number(day)?);
    let days = first_of_month(year, month) + day - 1;
    if month > 12 || days >= first_of_month(year, month + 1) {
        return None;
    }
    let days = i32::try_from(days - first_of_month(2000, 1)).ok()?;
    (days != i32::MIN && days != i32::MAX).then_some(days)
}

/// Whether the text is a spreadsheet's count of days, for a date from 1927 to 2173.
pub fn is_serial_date(text: &str) -> bool {
    let (days, time) = text.trim().split_once(['.', ',']).unwrap_or((text.trim(), ""));
    days.len() == 5 && days.bytes().chain(time.bytes()).all(|byte| byte.is_ascii_digit())
}

/// The Gregorian day number of a month's first day; month 13 is next January.
fn first_of_month(year: i64, month: i64) -> i64 {
    // Years that start in March have their leap day last.
    let (year, month) = if month < 3 { (year - 1, month + 9) } else { (year, month - 3) };
    let leap_days = year.div_euclid(4) - year.div_euclid(100) + year.div_euclid(400);
    year * 365 + leap_days + (153 * month + 2) / 5
}

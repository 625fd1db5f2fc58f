//! Telephone numbers to E.164, by libphonenumber's numbering plans.
//!
//! The plans come from the `phonenumber` crate and are loaded on first use.
//! Its parser is not used: it takes the default region's trunk prefix off
//! foreign numbers too, so `+49 151 ...` read in the US would lose its `1`.
//!
//! A number needs only a length that its country uses. Asking whether its
//! range is assigned would make every new range a key that matches nothing.

use std::borrow::Cow;
use std::str::FromStr;

use phonenumber::country::Id;
use phonenumber::metadata::DATABASE;
use phonenumber::{Metadata, Type};

use crate::error::{Error, ErrorKind, Result};

/// The libphonenumber release inside the pinned `phonenumber` crate.
pub(super) const METADATA_VERSION: (u8, u8, u8) = (9, 0, 33);

/// Longer values are not telephone numbers, however they are punctuated.
const MAX_BYTES: usize = 250;

const NUMBER_TYPES: [Type; 10] = [
    Type::Mobile,
    Type::FixedLine,
    Type::TollFree,
    Type::PremiumRate,
    Type::SharedCost,
    Type::PersonalNumber,
    Type::Voip,
    Type::Pager,
    Type::Uan,
    Type::Voicemail,
];

/// The country in which numbers without a `+` are dialled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Region(Id);

impl Region {
    pub(super) fn code(&self) -> &str {
        self.0.as_ref()
    }
}

impl FromStr for Region {
    type Err = Error;

    fn from_str(code: &str) -> Result<Self> {
        code.to_ascii_uppercase().parse().map(Self).map_err(|_| {
            Error::new(ErrorKind::InvalidArgument, format!("unknown phone region \"{code}\""))
                .with_hint("Use a two-letter ISO 3166 code, such as US or GB.")
        })
    }
}

pub(super) fn e164(value: &str, region: Option<Region>) -> Option<String> {
    let (has_plus, digits) = dialled_digits(value)?;
    if has_plus {
        return international(&digits);
    }
    let plan = DATABASE.by_id(region?.code())?;
    let exit = plan.international_prefix().and_then(|p| p.find(&digits));
    if let Some(exit) = exit.filter(|exit| exit.start() == 0)
        && let Some(number) = international(&digits[exit.end()..])
    {
        return Some(number);
    }
    // Spreadsheets drop the plus of a number that has its country code.
    if let Some(rest) = digits.strip_prefix(&plan.country_code().to_string())
        && !(fits_pattern(plan, &digits) && fits_length(plan, &digits))
        && fits_pattern(plan, rest)
    {
        return national(plan, rest);
    }
    national(plan, &digits)
}

/// Whether a plus leads the number, and its digits without any extension.
fn dialled_digits(value: &str) -> Option<(bool, String)> {
    if value.len() > MAX_BYTES {
        return None;
    }
    let value = value.trim().to_ascii_lowercase();
    let value = value.strip_prefix("tel:").unwrap_or(&value);
    let (number, extension) =
        value.split_at(value.find(['e', 'x', '#', ';']).unwrap_or(value.len()));
    if !extension.is_empty() && !is_extension(extension) {
        return None;
    }
    let (mut has_plus, mut digits) = (false, String::new());
    for c in number.chars() {
        match c {
            '+' | '＋' if digits.is_empty() => has_plus = true,
            '-' | '.' | '/' | ',' | '(' | ')' | '[' | ']' | '（' | '）' | '－' | '−' => {}
            // Dashes, and the invisible marks that address books add.
            '\u{200b}'..='\u{2015}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {}
            _ if c.is_whitespace() => {}
            _ => digits.push(digit(c)?),
        }
    }
    Some((has_plus, digits))
}

fn is_extension(text: &str) -> bool {
    [";ext=", "extension", "ext", "x", "#"]
        .into_iter()
        .find_map(|mark| text.strip_prefix(mark))
        .map(|rest| rest.trim_start_matches(['.', ':', ' ']))
        .is_some_and(|rest| !rest.is_empty() && rest.bytes().all(|b| b.is_ascii_digit()))
}

/// An ASCII, Arabic, Persian, Devanagari, Bengali or full-width digit.
fn digit(c: char) -> Option<char> {
    ['0', '٠', '۰', '०', '০', '０']
        .into_iter()
        .find_map(|zero| char::from_digit((c as u32).checked_sub(zero as u32)?, 10))
}

fn international(digits: &str) -> Option<String> {
    if digits.starts_with('0') {
        return None;
    }
    // No country code begins another, and a code's main country comes first.
    (1..=3).find_map(|length| {
        let (code, rest) = digits.split_at_checked(length)?;
        let plans = DATABASE.by_code(&code.parse::<u16>().ok()?)?;
        national(plans.first()?, rest)
    })
}

fn national(plan: &Metadata, digits: &str) -> Option<String> {
    // Some numbers begin with the digit that is also their trunk prefix.
    let plain = plan.national_prefix().and_then(|prefix| digits.strip_prefix(prefix));
    let readings = [without_dialling_prefix(plan, digits), plain.map(Cow::from)];
    let stripped = readings.into_iter().flatten().find(|stripped| {
        fits_length(plan, stripped) && (fits_pattern(plan, stripped) || !fits_pattern(plan, digits))
    });
    let number = stripped.as_deref().unwrap_or(digits);
    fits_length(plan, number).then(|| format!("+{}{number}", plan.country_code()))
}

/// Takes off a trunk prefix and carrier code, in the plans that have rules for them.
fn without_dialling_prefix<'a>(plan: &Metadata, digits: &'a str) -> Option<Cow<'a, str>> {
    let pattern = plan.national_prefix_for_parsing()?;
    let groups = pattern.captures(digits)?;
    let prefix = groups.get(0).filter(|prefix| prefix.start() == 0)?;
    Some(match plan.national_prefix_transform_rule() {
        Some(rule) if groups.get(groups.len() - 1).is_some() => pattern.replace(digits, rule),
        _ => digits[prefix.end()..].into(),
    })
}

fn fits_pattern(plan: &Metadata, digits: &str) -> bool {
    let pattern = plan.descriptors().general().national_number();
    pattern.find(digits).is_some_and(|found| found.range() == (0..digits.len()))
}

/// Whether any country that shares the plan's code has numbers this long.
fn fits_length(plan: &Metadata, digits: &str) -> bool {
    let plans = DATABASE.by_code(&plan.country_code()).unwrap_or_default();
    plans.iter().any(|plan| {
        NUMBER_TYPES
            .into_iter()
            .filter_map(|kind| plan.descriptors().get(kind))
            .any(|kind| kind.possible_length().contains(&(digits.len() as u16)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn recorded_metadata_version_is_the_locked_one() {
        let (major, minor, patch) = METADATA_VERSION;
        let lock = include_str!("../../Cargo.lock");
        let (_, entry) = lock.split_once("name = \"phonenumber\"\n").unwrap();
        let version = entry.lines().next().unwrap();
        assert!(version.ends_with(&format!("+{major}.{minor}.{patch}\"")));
    }

    #[test]
    fn every_country_reads_its_own_example_numbers() {
        let elsewhere = "US".parse().ok();
        let mut checked = 0;
        for plan in DATABASE.iter() {
            let Ok(region) = plan.id().parse::<Region>() else {
                continue;
            };
            for kind in [Type::Mobile, Type::FixedLine] {
                let Some(example) = plan.descriptors().get(kind).and_then(|d| d.example()) else {
                    continue;
                };
                let expected = Some(format!("+{}{example}", plan.country_code()));
                let trunk = plan.national_prefix().unwrap_or("");
                let dialled = e164(&format!("{trunk}{example}"), Some(region));
                assert_eq!(dialled, expected, "{region:?}");
                assert_eq!(e164(expected.as_ref().unwrap(), elsewhere), expected);
                checked += 1;
            }
        }
        assert!(checked > 400);
    }
}

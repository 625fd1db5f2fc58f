//! The `normalize` rules, and the versions that pin what they do.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use caseless::Caseless;
use unicode_normalization::UnicodeNormalization;

use super::lowercase::lowercase;
use super::phone::{self, Region};
use crate::error::{Error, Result};
use crate::names::parse_name;

/// What is done to a text value before it is compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rule {
    /// Nothing: keys are equal as under SQL's `=`.
    None,
    /// Trimming, NFC and full case folding.
    Casefold,
    /// Trimming, NFC and lower case; at Gmail, no dots or `+suffix`.
    Email,
    /// E.164.
    Phone,
}

/// The key that `value` becomes under `rule`, or `None` if it has none.
pub fn normalize(value: &str, rule: Rule, region: Option<&str>) -> Result<Option<String>> {
    let region = region.map(Region::from_str).transpose()?;
    Ok(rule.apply(value, region).map(Cow::into_owned))
}

/// Our own revision of a rule, then the versions of the two tables it reads.
pub(super) type RuleVersion = [u8; 7];

impl Rule {
    /// In the order of their stored codes.
    pub(super) const ALL: [Self; 4] = [Self::None, Self::Casefold, Self::Email, Self::Phone];

    fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Casefold => "casefold",
            Self::Email => "email",
            Self::Phone => "phone",
        }
    }

    /// Changes whenever this build could normalise some value differently.
    pub(super) fn version(self) -> RuleVersion {
        let (major, minor, patch) = caseless::UNICODE_VERSION;
        let folding = (major as u8, minor as u8, patch as u8);
        let composition = unicode_normalization::UNICODE_VERSION;
        let unused = (0, 0, 0);
        let (revision, a, b) = match self {
            Self::None => (1, unused, unused),
            Self::Casefold | Self::Email => (1, composition, folding),
            Self::Phone => (1, phone::METADATA_VERSION, unused),
        };
        [revision, a.0, a.1, a.2, b.0, b.1, b.2]
    }

    pub(super) fn apply(self, value: &str, region: Option<Region>) -> Option<Cow<'_, str>> {
        match self {
            Self::None => Some(value.into()),
            Self::Casefold => Some(casefold(value.trim())),
            Self::Email => Some(email(value.trim())),
            Self::Phone => phone::e164(value, region).map(Cow::Owned),
        }
    }
}

impl FromStr for Rule {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        parse_name(name.trim(), "normalization rule", &Self::ALL)
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

fn ascii_lowercase(value: &str) -> Cow<'_, str> {
    if value.bytes().any(|byte| byte.is_ascii_uppercase()) {
        value.to_ascii_lowercase().into()
    } else {
        value.into()
    }
}

fn casefold(value: &str) -> Cow<'_, str> {
    if value.is_ascii() {
        return ascii_lowercase(value);
    }
    // Folding keeps canonical equivalence only on decomposed text.
    value.nfd().default_case_fold().nfc().collect()
}

fn email(value: &str) -> Cow<'_, str> {
    let address = if value.is_ascii() {
        ascii_lowercase(value)
    } else {
        lowercase(&value.nfc().collect::<Vec<_>>()).nfc().collect()
    };
    match address.rsplit_once('@') {
        Some((local, domain @ ("gmail.com" | "googlemail.com"))) if local.contains(['.', '+']) => {
            let mailbox = local.split_once('+').map_or(local, |(mailbox, _)| mailbox);
            format!("{}@{domain}", mailbox.replace('.', "")).into()
        }
        _ => address,
    }
}

//! The `normalize` rules, and the versions that pin what they do.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use super::email::{self, Aliases};
use super::phone::{self, Dialling};
use super::{hash, text};
use crate::error::{Error, Result};
use crate::names::parse_name;

/// What is done to a text value before it is compared.
///
/// Under every rule but [`Rule::None`], a value of which nothing is left has no key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rule {
    /// Nothing: keys are equal as under SQL's `=`.
    None,
    /// Trimming, NFC and full case folding; one kind of space, and no invisible marks.
    Casefold,
    /// One address, in NFC and lower case; at Gmail, with no dots or `+suffix`.
    Email,
    /// E.164.
    Phone,
    /// [`Rule::Casefold`], with no accents, one kind of apostrophe and hyphen, and single spaces.
    Name,
    /// Only letters and digits, in upper case.
    Alnum,
    /// [`Rule::Email`], once any spaces are taken out.
    EmailGoogle,
    /// [`Rule::Email`], with Gmail as any other domain.
    EmailPlain,
    /// [`Rule::Email`], with googlemail.com as any other domain.
    EmailUid2,
    /// E.164 without the plus.
    PhoneDigits,
    /// Lower case, with accents but no punctuation.
    NamePlain,
}

/// Our own revision of a rule, then the versions of the two tables it reads.
pub(super) type RuleVersion = [u8; 7];

impl Rule {
    /// In the order of their stored codes.
    pub(super) const ALL: [Self; 11] = [
        Self::None,
        Self::Casefold,
        Self::Email,
        Self::Phone,
        Self::Name,
        Self::Alnum,
        Self::EmailGoogle,
        Self::EmailPlain,
        Self::EmailUid2,
        Self::PhoneDigits,
        Self::NamePlain,
    ];

    /// Whether its values are e-mail addresses.
    #[inline]
    pub fn is_email(self) -> bool {
        matches!(self, Self::Email | Self::EmailGoogle | Self::EmailPlain | Self::EmailUid2)
    }

    /// Whether its values are telephone numbers.
    #[inline]
    pub fn is_phone(self) -> bool {
        matches!(self, Self::Phone | Self::PhoneDigits)
    }

    fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Casefold => "casefold",
            Self::Email => "email",
            Self::Phone => "phone",
            Self::Name => "name",
            Self::Alnum => "alnum",
            Self::EmailGoogle => "email_google",
            Self::EmailPlain => "email_plain",
            Self::EmailUid2 => "email_uid2",
            Self::PhoneDigits => "phone_digits",
            Self::NamePlain => "name_plain",
        }
    }

    /// Changes whenever this build could normalise some value differently.
    pub(super) fn version(self) -> RuleVersion {
        let (major, minor, patch) = caseless::UNICODE_VERSION;
        let folding = (major as u8, minor as u8, patch as u8);
        // The table of general categories is of this version too, as a test makes sure.
        let composition = unicode_normalization::UNICODE_VERSION;
        let unused = (0, 0, 0);
        let (revision, a, b) = match self {
            Self::None => (1, unused, unused),
            _ if self.is_phone() => (2, phone::METADATA_VERSION, unused),
            _ => (2, composition, folding),
        };
        [revision, a.0, a.1, a.2, b.0, b.1, b.2]
    }

    #[inline]
    pub(super) fn apply(self, value: &str, dialling: Dialling) -> Option<Cow<'_, str>> {
        let key = match self {
            Self::None => return Some(value.into()),
            Self::Casefold => text::casefold(value),
            // It would be a key that no name has, and nobody would hear of the mistake.
            Self::Name | Self::NamePlain if hash::looks_like_digest(value) => return None,
            Self::Name => text::name(value),
            Self::NamePlain => text::name_plain(value).into(),
            Self::Alnum => text::alnum(value),
            Self::Email => email::address(value, Aliases::AtBothDomains)?,
            Self::EmailGoogle => {
                let joined: String = value.split_whitespace().collect();
                email::address(&joined, Aliases::AtBothDomains)?.into_owned().into()
            }
            Self::EmailPlain => email::address(value, Aliases::Nowhere)?,
            Self::EmailUid2 => email::address(value, Aliases::AtGmail)?,
            Self::Phone => phone::e164(value, dialling)?.into(),
            Self::PhoneDigits => {
                // Or the rule could not read its own keys.
                let has_country_code = dialling.has_country_code || dialling.region.is_none();
                let mut number = phone::e164(value, Dialling { has_country_code, ..dialling })?;
                number.remove(0);
                number.into()
            }
        };
        (!key.is_empty()).then_some(key)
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

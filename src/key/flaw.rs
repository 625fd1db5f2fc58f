//! Why a value is no key, said without showing it.

use super::hash::{self, Hash};
use super::schema::{KeyColumn, KeySchema, KeyType};
use super::{Part, Rule, phone, text, typed};

/// What a value looks like, in place of what its column should hold.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Flaw {
    /// A SHA-256, in a column that is not hashed.
    Digest,
    OtherDigest,
    SerialDate,
    SeveralAddresses,
    SeveralNumbers,
    /// A telephone number with its country code and no plus.
    NoPlus,
    /// A national number, where the index has no region.
    NoCountry,
    /// An address in a column of telephone numbers.
    Address,
    /// The other way round.
    Number,
    NotAnAddress,
    NotANumber,
    NoLetters,
}

impl Flaw {
    pub const ALL: [Self; 12] = [
        Self::Digest,
        Self::OtherDigest,
        Self::SerialDate,
        Self::SeveralAddresses,
        Self::SeveralNumbers,
        Self::NoPlus,
        Self::NoCountry,
        Self::Address,
        Self::Number,
        Self::NotAnAddress,
        Self::NotANumber,
        Self::NoLetters,
    ];

    /// Of a value that a column does not accept. `None` if it only says that there is no value.
    pub fn of(schema: &KeySchema, column: usize, part: Part) -> Option<Self> {
        let KeyColumn { rule, .. } = schema.columns()[column];
        let is_hashed = schema.hashes()[column] == Hash::Sha256;
        let value = match part {
            Part::Text(text) => text,
            // Only the digest of a missing value is refused.
            Part::Bytes(bytes) if hash::is_raw_digest(bytes) => return None,
            Part::Bytes(bytes) => &*String::from_utf8_lossy(bytes),
            _ => return None,
        };
        if text::is_blank(value) || is_hashed && hash::stands_for_nothing(value, rule) {
            return None;
        }
        Some(match rule {
            _ if hash::sha256(value).is_some() => Self::Digest,
            _ if hash::looks_like_digest(value) => Self::OtherDigest,
            _ if rule.is_email() => Self::of_address(value),
            _ if rule.is_phone() => Self::of_number(value, rule, schema),
            _ => Self::NoLetters,
        })
    }

    /// Of a text that is not of its column's type, if it has a known look.
    pub fn of_invalid(key_type: KeyType, text: &str) -> Option<Self> {
        (key_type == KeyType::Date && typed::is_serial_date(text)).then_some(Self::SerialDate)
    }

    /// A sentence about so many keys.
    pub fn describe(self, count: u64) -> String {
        let (one, many) = match self {
            Self::Digest => ("looks like a SHA-256 digest", "look like SHA-256 digests"),
            Self::OtherDigest => {
                ("looks like a digest, but not by SHA-256", "look like digests, but not by SHA-256")
            }
            Self::SerialDate => (
                "looks like a spreadsheet's serial number for a date",
                "look like a spreadsheet's serial numbers for dates",
            ),
            Self::SeveralAddresses => {
                ("has several addresses in one value", "have several addresses in one value")
            }
            Self::SeveralNumbers => {
                ("has several numbers in one value", "have several numbers in one value")
            }
            Self::NoPlus => (
                "looks like a number with a country code and no plus",
                "look like numbers with a country code and no plus",
            ),
            Self::NoCountry => (
                "looks like a number without a country code",
                "look like numbers without a country code",
            ),
            Self::Address => ("looks like an e-mail address", "look like e-mail addresses"),
            Self::Number => ("looks like a telephone number", "look like telephone numbers"),
            Self::NotAnAddress => ("is not an e-mail address", "are not e-mail addresses"),
            Self::NotANumber => ("is not a telephone number", "are not telephone numbers"),
            Self::NoLetters => ("has no letter or digit", "have no letter or digit"),
        };
        format!("{count} {}.", if count == 1 { one } else { many })
    }

    /// `country_codes` is the caller's way to say that numbers begin with theirs.
    pub fn hint(self, country_codes: &str) -> Option<&str> {
        Some(match self {
            Self::Digest => {
                "Digests match only in an index that the table's owner makes with hash = 'sha256'."
            }
            Self::OtherDigest => {
                "Give the values themselves, or their SHA-256 to an index with hash = 'sha256'."
            }
            Self::SerialDate => "Format the column as dates, and export it again.",
            Self::SeveralAddresses | Self::SeveralNumbers => "Make each a key of its own.",
            Self::NoPlus => country_codes,
            Self::NoCountry => {
                "Write numbers with a plus and their country code, unless the table's owner sets \
                 phone_region."
            }
            Self::Address | Self::Number => "Check that the column is the one that you meant.",
            Self::NotAnAddress | Self::NotANumber | Self::NoLetters => return None,
        })
    }

    fn of_address(value: &str) -> Self {
        match value.matches('@').count() {
            2.. if value.contains(is_separator) || value.trim().contains(' ') => {
                Self::SeveralAddresses
            }
            0 if phone::looks_like_number(value) => Self::Number,
            _ => Self::NotAnAddress,
        }
    }

    fn of_number(value: &str, rule: Rule, schema: &KeySchema) -> Self {
        let dialling = schema.dialling;
        let with_code = phone::Dialling { has_country_code: true, ..dialling };
        let numbers = value.split(|c| is_separator(c) || c == '/');
        if value.contains('@') {
            Self::Address
        } else if numbers.filter(|number| phone::looks_like_number(number)).count() > 1 {
            Self::SeveralNumbers
        } else if !phone::looks_like_number(value) || value.contains('+') {
            Self::NotANumber
        } else if rule.apply(value, with_code).is_some() {
            Self::NoPlus
        } else if dialling.region.is_none() {
            Self::NoCountry
        } else {
            Self::NotANumber
        }
    }
}

fn is_separator(c: char) -> bool {
    matches!(c, ',' | ';' | ':' | '|' | '\n')
}

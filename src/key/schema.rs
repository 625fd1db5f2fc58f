//! An index's key columns, and how their values become a canonical key.

use std::fmt;
use std::io::Write;

use super::decimal::Number;
use super::hash::{self, Hash};
use super::phone::{Dialling, Region};
use super::rule::{Rule, RuleVersion};
use super::{CanonicalKey, Digest, Part, typed};
use crate::codec::{Reader, Writer};
use crate::error::{Error, ErrorKind, Result};

/// Set in the stored code of a column's rule under [`Hash::Sha256`].
const HASHED: u8 = 0x80;

/// As in any PostgreSQL index.
const MAX_COLUMNS: usize = 32;

/// A family of SQL types whose values compare alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyType {
    /// `text`, `varchar`, `name` and `citext`.
    Text,
    /// `char(n)`, in which trailing spaces do not count.
    Char,
    /// `smallint`, `integer` and `bigint`.
    Integer,
    /// `numeric`.
    Numeric,
    /// `uuid`.
    Uuid,
    /// `date`.
    Date,
    /// `bytea`.
    Bytea,
}

/// One column of a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyColumn {
    /// How values compare.
    pub key_type: KeyType,
    /// What is done to them first.
    pub rule: Rule,
}

/// All that decides which digest a key has.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeySchema {
    columns: Vec<KeyColumn>,
    hashes: Vec<Hash>,
    /// Of each column's rule, when the index was built.
    versions: Vec<RuleVersion>,
    pub(super) dialling: Dialling,
}

impl KeyType {
    /// In the order of their stored codes.
    const ALL: [Self; 7] =
        [Self::Text, Self::Char, Self::Integer, Self::Numeric, Self::Uuid, Self::Date, Self::Bytea];
}

impl fmt::Display for KeyType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Text => "text",
            Self::Char => "character",
            Self::Integer => "integer",
            Self::Numeric => "numeric",
            Self::Uuid => "uuid",
            Self::Date => "date",
            Self::Bytea => "bytea",
        })
    }
}

impl KeyColumn {
    fn check(&self, hash: Hash) -> Result<()> {
        let Self { key_type, rule } = *self;
        let (what, hint) = match (key_type, hash) {
            (KeyType::Text | KeyType::Char, _) | (KeyType::Bytea, Hash::Sha256) => return Ok(()),
            (_, Hash::None) if rule == Rule::None => return Ok(()),
            (_, Hash::None) => (
                format!("rule \"{rule}\""),
                "List one rule per key column, with none for those that are not text.",
            ),
            _ => (
                format!("hash \"{hash}\""),
                "List one hash per key column, with none for those that are not text or bytea.",
            ),
        };
        let message = format!("cannot apply {what} to a key of type {key_type}");
        Err(Error::new(ErrorKind::InvalidArgument, message).with_hint(hint))
    }
}

impl KeySchema {
    /// A schema under this build's rules, with no column hashed.
    pub fn new(columns: Vec<KeyColumn>, phone_region: Option<&str>) -> Result<Self> {
        Self::hashed(columns.into_iter().map(|column| (column, Hash::None)).collect(), phone_region)
    }

    /// A schema under this build's rules.
    pub fn hashed(columns: Vec<(KeyColumn, Hash)>, phone_region: Option<&str>) -> Result<Self> {
        if !(1..=MAX_COLUMNS).contains(&columns.len()) {
            let message = format!("a key must have 1 to {MAX_COLUMNS} columns");
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        columns.iter().try_for_each(|(column, hash)| column.check(*hash))?;
        let versions = columns.iter().map(|(column, _)| column.rule.version()).collect();
        let (columns, hashes) = columns.into_iter().unzip();
        Ok(Self { columns, hashes, versions, dialling: Dialling::within(phone_region)? })
    }

    #[inline]
    pub fn columns(&self) -> &[KeyColumn] {
        &self.columns
    }

    /// One for each column.
    pub fn hashes(&self) -> &[Hash] {
        &self.hashes
    }

    pub fn phone_region(&self) -> Option<&str> {
        self.dialling.region.as_ref().map(Region::code)
    }

    /// Whether values that differ in SQL may be one key in that column.
    pub fn normalizes(&self, column: usize) -> bool {
        self.columns[column].rule != Rule::None || self.hashes[column] != Hash::None
    }

    /// Whether this build normalises keys as the one that made the schema did.
    pub fn rules_are_current(&self) -> bool {
        self.columns.iter().map(|column| column.rule.version()).eq(self.versions.iter().copied())
    }

    pub fn encode(&self, writer: &mut Writer) {
        writer.option(self.phone_region(), |writer, code| {
            writer.str(code);
        });
        writer.count(self.columns.len());
        for ((column, hash), version) in self.columns.iter().zip(&self.hashes).zip(&self.versions) {
            let hashed = if *hash == Hash::Sha256 { HASHED } else { 0 };
            writer.u8(column.key_type as u8).u8(column.rule as u8 | hashed).raw(version);
        }
    }

    pub fn decode(reader: &mut Reader) -> Result<Self> {
        let region = reader.option(|reader| {
            reader.str()?.parse().map_err(|_| reader.invalid("unknown phone region"))
        })?;
        let columns = reader.list(MAX_COLUMNS, |reader| {
            let key_type = KeyType::ALL.get(usize::from(reader.u8()?));
            let code = reader.u8()?;
            let rule = Rule::ALL.get(usize::from(code & !HASHED));
            let hash = if code & HASHED == 0 { Hash::None } else { Hash::Sha256 };
            let column = key_type
                .zip(rule)
                .map(|(&key_type, &rule)| KeyColumn { key_type, rule })
                .filter(|column| column.check(hash).is_ok())
                .ok_or_else(|| reader.invalid("unknown key type or rule"))?;
            Ok((column, hash, reader.array::<{ size_of::<RuleVersion>() }>()?))
        })?;
        reader.require(!columns.is_empty(), "a key has no columns")?;
        let (columns, hashes, versions) = columns.into_iter().collect();
        let dialling = Dialling { region, has_country_code: false };
        Ok(Self { columns, hashes, versions, dialling })
    }

    /// `None` if a part is NULL or cannot be normalised.
    ///
    /// # Panics
    /// Unless there is one part for each column.
    pub fn digest(&self, parts: &[Option<Part>]) -> Option<Digest> {
        let mut key = CanonicalKey::new();
        self.canonical(parts, &mut key).then(|| key.digest())
    }

    /// [`KeySchema::digest`] of text that is first read as the columns' types.
    pub fn digest_text(&self, parts: &[Option<&str>]) -> Result<Option<Digest>> {
        let mut key = CanonicalKey::new();
        Ok(self.canonical_text(parts, &mut key)?.then(|| key.digest()))
    }

    /// [`KeySchema::digest`] short of the hashing: whether `key` now holds the key.
    pub(super) fn canonical(&self, parts: &[Option<Part>], key: &mut CanonicalKey) -> bool {
        assert_eq!(parts.len(), self.columns.len(), "one part for each key column");
        key.clear();
        let mut parts = parts.iter().enumerate();
        parts.all(|(column, part)| part.and_then(|part| self.absorb(key, column, part)).is_some())
    }

    /// The same for [`KeySchema::digest_text`].
    #[inline]
    pub(super) fn canonical_text(
        &self,
        parts: &[Option<&str>],
        key: &mut CanonicalKey,
    ) -> Result<bool> {
        if parts.len() != self.columns.len() {
            let (given, wanted) = (parts.len(), self.columns.len());
            let message = format!("a key has {given} part(s), but the index's keys have {wanted}");
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        key.clear();
        let mut is_key = true;
        for (column, text) in parts.iter().enumerate() {
            let Some(text) = *text else {
                is_key = false;
                continue;
            };
            let mut bytes = None;
            let part = self.read(column, text, &mut bytes);
            let part = part.ok_or_else(|| not_of_type(self.columns[column].key_type, text))?;
            is_key &= self.absorb(key, column, part).is_some();
        }
        Ok(is_key)
    }

    /// The text as a value of a column's type. `bytes` is a place for those of a `bytea`.
    #[inline]
    pub(super) fn read<'a>(
        &self,
        column: usize,
        text: &'a str,
        bytes: &'a mut Option<Vec<u8>>,
    ) -> Option<Part<'a>> {
        let is_hashed = self.hashes[column] == Hash::Sha256;
        match self.columns[column].key_type {
            KeyType::Text | KeyType::Char => Some(Part::Text(text)),
            KeyType::Integer => typed::is_integer(text).then_some(Part::Numeric(text)),
            KeyType::Numeric => Number::parse(text).map(|_| Part::Numeric(text)),
            KeyType::Uuid => typed::uuid(text).map(Part::Uuid),
            KeyType::Date => typed::date(text).map(Part::Date),
            KeyType::Bytea if is_hashed && !text.starts_with("\\x") => Some(Part::Text(text)),
            KeyType::Bytea => Some(Part::Bytes(bytes.insert(typed::bytea(text)?))),
        }
    }

    /// Whether a value can be part of a key in that column.
    pub(super) fn accepts(&self, column: usize, part: Part) -> bool {
        self.absorb(&mut CanonicalKey::new(), column, part).is_some()
    }

    #[inline]
    fn absorb(&self, key: &mut CanonicalKey, column: usize, part: Part) -> Option<()> {
        let KeyColumn { key_type, rule } = self.columns[column];
        let is_hashed = self.hashes[column] == Hash::Sha256;
        match part {
            Part::Text(text) => {
                let text =
                    if key_type == KeyType::Char { text.trim_end_matches(' ') } else { text };
                if is_hashed {
                    key.field(b'h', &[&hash::of_text(text, rule, self.dialling)?]);
                } else {
                    key.field(b't', &[rule.apply(text, self.dialling)?.as_bytes()]);
                }
            }
            Part::Bytes(bytes) if is_hashed => {
                key.field(b'h', &[&hash::of_bytes(bytes, rule, self.dialling)?]);
            }
            Part::Integer(integer) => {
                const LONGEST: usize = "-9223372036854775808".len();
                let mut buffer = [b' '; LONGEST];
                write!(&mut buffer[..], "{integer}").ok()?;
                key.number(Number::parse(str::from_utf8(&buffer).ok()?)?);
            }
            Part::Numeric(text) => key.number(Number::parse(text)?),
            Part::Uuid(bytes) => key.field(b'u', &[&bytes]),
            Part::Date(days) => key.field(b'd', &[&days.to_le_bytes()]),
            Part::Bytes(bytes) => key.field(b'b', &[bytes]),
        }
        Some(())
    }
}

fn not_of_type(key_type: KeyType, text: &str) -> Error {
    let error = Error::new(ErrorKind::InvalidKey, format!("invalid key for type {key_type}"));
    match key_type {
        KeyType::Date if typed::is_serial_date(text) => error.with_hint(
            "It looks like a spreadsheet's serial number. Write dates year first, as in 2025-04-03.",
        ),
        KeyType::Date => error.with_hint("Write dates year first, as in 2025-04-03."),
        KeyType::Integer => error.with_hint("Write integers in full, with no separators."),
        _ => error,
    }
}

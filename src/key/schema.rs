//! An index's key columns, and the canonical bytes of a key.
//!
//! The bytes are a label and then each part as a kind, a 64-bit length and its
//! contents. A finite number's kind is its sign, its contents are its
//! significant digits, and a 64-bit exponent follows.

use std::borrow::Cow;
use std::fmt;
use std::io::Write;

use libsodium_rs::crypto_generichash::State;

use super::decimal::Number;
use super::phone::Region;
use super::rule::{Rule, RuleVersion};
use super::{Digest, Part, typed};
use crate::codec::{Reader, Writer};
use crate::error::{Error, ErrorKind, Result};

const KEY_LABEL: &[u8] = b"psi/v1/key";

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
    /// Of each column's rule, when the index was built.
    versions: Vec<RuleVersion>,
    region: Option<Region>,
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
    fn rule_suits_type(&self) -> bool {
        self.rule == Rule::None || matches!(self.key_type, KeyType::Text | KeyType::Char)
    }
}

impl KeySchema {
    /// A schema under this build's rules.
    pub fn new(columns: Vec<KeyColumn>, phone_region: Option<&str>) -> Result<Self> {
        if !(1..=MAX_COLUMNS).contains(&columns.len()) {
            let message = format!("a key must have 1 to {MAX_COLUMNS} columns");
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        if let Some(KeyColumn { key_type, rule }) = columns.iter().find(|c| !c.rule_suits_type()) {
            let message = format!("cannot apply rule \"{rule}\" to a key of type {key_type}");
            return Err(Error::new(ErrorKind::InvalidArgument, message).with_hint(
                "List one rule per key column, with none for those that are not text.",
            ));
        }
        let versions = columns.iter().map(|column| column.rule.version()).collect();
        Ok(Self { columns, versions, region: phone_region.map(str::parse).transpose()? })
    }

    pub fn columns(&self) -> &[KeyColumn] {
        &self.columns
    }

    pub fn phone_region(&self) -> Option<&str> {
        self.region.as_ref().map(Region::code)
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
        for (column, version) in self.columns.iter().zip(&self.versions) {
            writer.u8(column.key_type as u8).u8(column.rule as u8).raw(version);
        }
    }

    pub fn decode(reader: &mut Reader) -> Result<Self> {
        let region = reader.option(|reader| {
            reader.str()?.parse().map_err(|_| reader.invalid("unknown phone region"))
        })?;
        let columns = reader.list(MAX_COLUMNS, |reader| {
            let key_type = KeyType::ALL.get(usize::from(reader.u8()?));
            let rule = Rule::ALL.get(usize::from(reader.u8()?));
            let column = key_type
                .zip(rule)
                .map(|(&key_type, &rule)| KeyColumn { key_type, rule })
                .filter(KeyColumn::rule_suits_type)
                .ok_or_else(|| reader.invalid("unknown key type or rule"))?;
            Ok((column, reader.array::<{ size_of::<RuleVersion>() }>()?))
        })?;
        reader.require(!columns.is_empty(), "a key has no columns")?;
        let (columns, versions) = columns.into_iter().unzip();
        Ok(Self { columns, versions, region })
    }

    /// `None` if a part is NULL or cannot be normalised.
    ///
    /// # Panics
    /// Unless there is one part for each column.
    pub fn digest(&self, parts: &[Option<Part>]) -> Option<Digest> {
        assert_eq!(parts.len(), self.columns.len(), "one part for each key column");
        let mut hasher = Hasher::new();
        for (column, part) in self.columns.iter().zip(parts) {
            self.absorb(&mut hasher, column, (*part)?)?;
        }
        Some(hasher.finish())
    }

    /// [`KeySchema::digest`] of text that is first read as the columns' types.
    pub fn digest_text(&self, parts: &[Option<&str>]) -> Result<Option<Digest>> {
        if parts.len() != self.columns.len() {
            let (given, wanted) = (parts.len(), self.columns.len());
            let message = format!("a key has {given} part(s), but the index's keys have {wanted}");
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        let mut hasher = Hasher::new();
        let mut is_key = true;
        for (column, text) in self.columns.iter().zip(parts) {
            let Some(text) = *text else {
                is_key = false;
                continue;
            };
            let bytes;
            let part = match column.key_type {
                KeyType::Text | KeyType::Char => Some(Part::Text(text)),
                KeyType::Integer => typed::is_integer(text).then_some(Part::Numeric(text)),
                KeyType::Numeric => Number::parse(text).map(|_| Part::Numeric(text)),
                KeyType::Uuid => typed::uuid(text).map(Part::Uuid),
                KeyType::Date => typed::date(text).map(Part::Date),
                KeyType::Bytea => {
                    bytes = typed::bytea(text);
                    bytes.as_deref().map(Part::Bytes)
                }
            };
            let part = part.ok_or_else(|| not_of_type(column.key_type))?;
            is_key &= self.absorb(&mut hasher, column, part).is_some();
        }
        Ok(is_key.then(|| hasher.finish()))
    }

    fn absorb(&self, hasher: &mut Hasher, column: &KeyColumn, part: Part) -> Option<()> {
        match part {
            Part::Text(text) => hasher.field(b't', &[self.canonical(column, text)?.as_bytes()]),
            Part::Integer(integer) => {
                const LONGEST: usize = "-9223372036854775808".len();
                let mut buffer = [b' '; LONGEST];
                write!(&mut buffer[..], "{integer}").ok()?;
                hasher.number(Number::parse(str::from_utf8(&buffer).ok()?)?);
            }
            Part::Numeric(text) => hasher.number(Number::parse(text)?),
            Part::Uuid(bytes) => hasher.field(b'u', &[&bytes]),
            Part::Date(days) => hasher.field(b'd', &[&days.to_le_bytes()]),
            Part::Bytes(bytes) => hasher.field(b'b', &[bytes]),
        }
        Some(())
    }

    fn canonical<'a>(&self, column: &KeyColumn, text: &'a str) -> Option<Cow<'a, str>> {
        let padded = column.key_type == KeyType::Char;
        column.rule.apply(if padded { text.trim_end_matches(' ') } else { text }, self.region)
    }
}

fn not_of_type(key_type: KeyType) -> Error {
    let error = Error::new(ErrorKind::InvalidKey, format!("invalid key for type {key_type}"));
    match key_type {
        KeyType::Date => error.with_hint("Write dates year first, as in 2025-04-03."),
        KeyType::Integer => error.with_hint("Write integers in full, with no separators."),
        _ => error,
    }
}

struct Hasher(State);

impl Hasher {
    fn new() -> Self {
        let mut state = State::new(None, size_of::<Digest>()).expect("a valid BLAKE2b length");
        state.update(KEY_LABEL);
        Self(state)
    }

    fn field(&mut self, kind: u8, runs: &[&[u8]]) {
        let length: usize = runs.iter().map(|run| run.len()).sum();
        let mut header = [kind; 9];
        header[1..].copy_from_slice(&(length as u64).to_le_bytes());
        self.0.update(&header);
        runs.iter().for_each(|run| self.0.update(run));
    }

    fn number(&mut self, number: Number) {
        match number {
            Number::Finite(finite) => {
                let sign = if finite.negative { b'-' } else { b'+' };
                self.field(sign, &finite.runs.map(str::as_bytes));
                self.0.update(&finite.exponent.to_le_bytes());
            }
            Number::Infinite { negative } => self.field(if negative { b'<' } else { b'>' }, &[]),
            Number::NaN => self.field(b'?', &[]),
        }
    }

    fn finish(mut self) -> Digest {
        Digest(self.0.finalize().try_into().expect("the length asked for"))
    }
}

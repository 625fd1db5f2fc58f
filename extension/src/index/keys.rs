//! SQL values as keys, and the keys of a query, given as an array.

use std::borrow::Cow;
use std::collections::HashSet;

use pgpsi_core::key::{Digest, Hash, KeyType, Part, Survey};
use pgpsi_core::query::IndexInfo;
use pgpsi_core::query::QueryKind;
use pgpsi_core::{Decimal, Error, ErrorKind, Result};

use super::definition;
use crate::pg::text_form::Printer;
use crate::pg::{Arena, Class, Type, Value, call, encoding, session};

/// The distinct keys that could match, in the order given; or, where weights pair with them,
/// a digest for every element.
#[derive(Default)]
pub struct Keys {
    pub given: Vec<Value>,
    /// One for each of `given`. Two spellings of a key have the same one.
    pub digests: Vec<Option<Digest>>,
}

impl Keys {
    /// A NULL array has no keys, as in `key = ANY (NULL)`.
    pub fn read(array: Option<Value>, kind: QueryKind, index: &IndexInfo) -> Result<Self> {
        let (mut keys, mut seen, arena) = (Self::default(), HashSet::new(), Arena::new());
        let mut survey = Survey::new(&index.layout.key);
        let elements: Vec<_> = array.into_iter().flat_map(Value::elements).collect();
        let are_rows = elements.iter().flatten().next().is_some_and(|first| first.ty().is_row());
        for element in elements {
            session::check_for_interrupts();
            let identity = arena.scope(|| -> Result<_> {
                let Some(element) = element else { return Ok(None) };
                let parts = if are_rows { element.fields() } else { vec![Some(element)] };
                let digest = digest(&parts, index, &mut survey)?;
                Ok(digest.map(|digest| (digest, spelling(&parts))))
            })?;
            if kind == QueryKind::WeightedSum {
                keys.digests.push(identity.map(|(digest, _)| digest));
            } else if let Some((digest, spelling)) = identity
                && seen.insert((digest, spelling))
            {
                keys.given.extend(element);
                keys.digests.push(Some(digest));
            }
        }
        report(&survey).map(|()| keys)
    }
}

/// Fails if a query's keys are mostly unreadable, and warns if a few are.
pub fn report(survey: &Survey) -> Result<()> {
    let country_codes = "If they all have a country code, put a plus before them: '+' || phone.";
    survey.findings(|_| None, country_codes)?.iter().for_each(call::warn);
    Ok(())
}

/// The digest of a key whose parts all have key types, which the survey counts.
pub fn digest_surveyed(survey: &mut Survey, key: &[Option<Value>]) -> Option<Digest> {
    with_parts(key, |parts| survey.digest(parts))
}

/// Passes on a key whose parts all have key types, as the core takes it.
pub fn with_parts<T>(key: &[Option<Value>], take: impl FnOnce(&[Option<Part>]) -> T) -> T {
    if let [Some(only)] = key {
        return take(&[part(only, &mut None)]);
    }
    let mut texts = vec![None; key.len()];
    let parts = key.iter().zip(&mut texts).map(|(value, text)| part(value.as_ref()?, text));
    take(&parts.collect::<Vec<_>>())
}

/// `text` is a place for the part's text, should it need converting.
fn part<'a, 'v: 'a>(value: &'v Value, text: &'a mut Option<Cow<'v, str>>) -> Option<Part<'a>> {
    Some(match value.ty().class() {
        Class::Int2 | Class::Int4 | Class::Int8 => Part::Integer(value.integer()),
        Class::Date => Part::Date(value.integer() as i32),
        Class::Uuid => Part::Uuid(value.bytes().try_into().ok()?),
        Class::Bytea => Part::Bytes(value.bytes()),
        Class::Numeric => Part::Numeric(text.insert(value.text())),
        _ => Part::Text(text.insert(encoding::to_utf8(value.bytes()).ok()?)),
    })
}

/// The weights of a weighted sum, from a `numeric[]`.
pub fn weights(array: Value) -> Result<Vec<Option<Decimal>>> {
    let arena = Arena::new();
    let weight = |(position, element): (usize, Option<Value>)| {
        session::check_for_interrupts();
        let read =
            element.map(|value| arena.scope(|| Printer::new(value.ty()).print(&value).parse()));
        read.transpose().map_err(|cause: Error| {
            Error::new(cause.kind(), format!("weight {} is {cause}", position + 1))
        })
    };
    array.elements().into_iter().enumerate().map(weight).collect()
}

fn digest(
    parts: &[Option<Value>],
    index: &IndexInfo,
    survey: &mut Survey,
) -> Result<Option<Digest>> {
    let schema = &index.layout.key;
    if parts.len() != schema.columns().len() {
        let (given, wanted, name) = (parts.len(), schema.columns().len(), &index.name);
        let message =
            format!("a key has {given} part(s), but index {name} has {wanted} key column(s)");
        return Err(Error::new(ErrorKind::WrongType, message)
            .with_hint("Give composite keys as an array of rows."));
    }
    let mut needs_reading = false;
    for (at, (part, named)) in parts.iter().zip(&index.key_columns).enumerate() {
        let Some(ty) = part.map(Value::ty) else { continue };
        let is_comparable = comparable(ty, schema.columns()[at].key_type)
            || schema.hashes()[at] == Hash::Sha256 && ty.class() == Class::Bytea;
        if !is_comparable && !ty.class().is_text() {
            let message =
                format!("cannot match a key of type {} with column \"{}\"", ty.name(), named.name);
            return Err(Error::new(ErrorKind::WrongType, message)
                .with_detail(format!("The column is of type {}.", named.sql_type))
                .with_hint("Cast the keys to that type, or to text."));
        }
        needs_reading |= !is_comparable || ty.class() == Class::Char;
    }
    if needs_reading { digest_as_text(parts, survey) } else { Ok(digest_surveyed(survey, parts)) }
}

/// Whether a value of the type has its digest as it is, in a column of that family.
pub fn comparable(ty: Type, column: KeyType) -> bool {
    let family = |key_type| match key_type {
        KeyType::Char => KeyType::Text,
        KeyType::Integer => KeyType::Numeric,
        other => other,
    };
    definition::key_type(ty).map(family) == Some(family(column))
}

/// Reads text as the index's types, as the driver does with a file.
fn digest_as_text(parts: &[Option<Value>], survey: &mut Survey) -> Result<Option<Digest>> {
    let text = |part: &Option<Value>| {
        let value = part.as_ref()?;
        Some(match value.ty().class() {
            Class::Char => encoding::to_utf8(value.bytes()).ok()?.trim_end_matches(' ').into(),
            class if class.is_text() => encoding::to_utf8(value.bytes()).ok()?.into_owned(),
            _ => Printer::new(value.ty()).print(value).into_owned(),
        })
    };
    let texts: Vec<Option<String>> = parts.iter().map(text).collect();
    survey.digest_text(&texts.iter().map(Option::as_deref).collect::<Vec<_>>())
}

/// What tells apart two keys that have one digest: their text, with a zero after each part.
pub fn spelling(parts: &[Option<Value>]) -> Vec<u8> {
    let texts = parts.iter().flatten().filter(|part| part.ty().class().is_text());
    texts.flat_map(|part| part.bytes().iter().copied().chain([0])).collect()
}

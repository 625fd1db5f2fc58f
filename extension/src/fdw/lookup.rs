//! What scans and aggregates share: a foreign table, tied to the owner's index for one query.

use std::collections::HashSet;
use std::ffi::CStr;
use std::rc::Rc;

use pgpsi_core::codec::{Reader, Writer};
use pgpsi_core::grant::Description;
use pgpsi_core::key::{Digest, GivenKeys, Hash, KeySchema, KeyType, Rule, Survey};
use pgpsi_core::query::{self, IndexInfo, Wanted};
use pgpsi_core::run::Question;
use pgpsi_core::{Error, ErrorKind, Result};

use super::key_source::Recipe;
use super::remote::{self, Remote};
use super::table::{Column, RemoteTable};
use crate::index::{changes, definition, keys};
use crate::pg::executor::Explain;
use crate::pg::foreign::Server;
use crate::pg::{Class, Oid, Value, session};

/// The part of a plan that says whom to ask about which keys.
pub struct Origin {
    pub table: Oid,
    /// The role whose user mapping applies, if not the current user.
    pub checked_as: Option<Oid>,
    pub recipe: Recipe,
}

/// Connects only when it first needs the index.
pub struct Lookup {
    pub table: RemoteTable,
    remote: Remote,
    index: Option<Rc<RemoteIndex>>,
}

/// The owner's index, whose key is known to be the table's.
pub struct RemoteIndex {
    pub description: Description,
    /// For each of its key columns, the place in the table's key.
    places: Vec<usize>,
}

/// The distinct keys of one query, gathered in memory that grows only with their number.
pub struct KeySet<'a> {
    index: &'a RemoteIndex,
    survey: Survey,
    digests: Vec<Option<Digest>>,
    distinct: usize,
}

/// How many keys an owner is to see, whatever the answers that a query's own keys come from.
#[derive(Clone, Copy)]
pub struct Padding {
    pub keys: usize,
    /// Whether the query's own keys are left out, because the statement is going to fail.
    pub is_alone: bool,
}

impl Origin {
    pub fn encode(&self, writer: &mut Writer) {
        writer.u32(self.table.to_u32());
        writer.option(self.checked_as, |writer, role| _ = writer.u32(role.to_u32()));
        self.recipe.encode(writer);
    }

    pub fn decode(reader: &mut Reader) -> Result<Self> {
        Ok(Self {
            table: reader.u32()?.into(),
            checked_as: reader.option(Reader::u32)?.map(Oid::from),
            recipe: Recipe::decode(reader)?,
        })
    }
}

impl Lookup {
    pub fn new(origin: &Origin) -> Result<Self> {
        let table = RemoteTable::get(origin.table)?;
        let role = origin.checked_as.unwrap_or_else(session::user);
        Ok(Self { remote: Remote::new(Server::get(table.server), role)?, table, index: None })
    }

    pub fn index(&mut self) -> Result<Rc<RemoteIndex>> {
        if let Some(index) = &self.index {
            return Ok(index.clone());
        }
        let index = RemoteIndex::new(self.remote.describe(&self.table.index)?, &self.table)?;
        Ok(self.index.insert(Rc::new(index)).clone())
    }

    /// Fails unless the grant and the index allow the question.
    pub fn require(&mut self, wanted: &Wanted) -> Result<()> {
        let index = self.index()?;
        remote::choose(&index.description, wanted, 1, self.table.protocol).map(drop)
    }

    pub fn ask<Q: Question>(&mut self, question: &Q, keys: impl GivenKeys) -> Result<Q::Answer> {
        let index = self.index()?;
        self.remote.ask(&index.description, question, keys, self.table.protocol)
    }

    /// Shows what was asked, or else what would be of about so many keys.
    pub fn explain(&mut self, lines: &Explain, questions: &[Wanted], keys: f64) -> Result<()> {
        let mut protocols = Vec::new();
        if lines.is_plan_only() {
            let (index, named) = (self.index()?, self.table.protocol);
            for question in questions {
                let chosen = remote::choose(&index.description, question, keys as u64, named);
                protocols.push(chosen?.to_string());
            }
        }
        let usage = &self.remote.usage;
        for used in usage.protocols.iter().map(ToString::to_string) {
            if !protocols.contains(&used) {
                protocols.push(used);
            }
        }
        protocols.dedup();
        lines.text(c"Remote Index", &self.table.index);
        explain_list(lines, c"Private Query", questions, ", ");
        for breakdown in questions.iter().filter_map(Wanted::breakdown) {
            let window = breakdown.window.iter().map(|(on, days)| format!("{days} day(s) of {on}"));
            explain_list(lines, c"Remote Conditions", &breakdown.conditions, " AND ");
            explain_list(lines, c"Remote Groups", &breakdown.groupings, ", ");
            explain_list(lines, c"Remote Window", window, ", ");
        }
        explain_list(lines, c"Protocol", protocols, ", ");
        if lines.is_analyze() {
            lines.number(c"Queries", usage.protocols.len() as u64);
            lines.number(c"Keys", usage.keys);
            if usage.own_groups > 1 {
                lines.number(c"Local Groups", usage.own_groups.into());
                lines.number(c"Groups per Key", usage.seats.into());
            }
            lines.number(c"Bytes Sent", usage.bytes_sent);
            lines.number(c"Bytes Received", usage.bytes_received);
            lines.number(c"Round Trips", usage.round_trips);
        }
        Ok(())
    }
}

impl RemoteIndex {
    fn new(description: Description, table: &RemoteTable) -> Result<Self> {
        let schema = &description.index.layout.key;
        let places = description.index.key_columns.iter().enumerate().map(|(at, named)| {
            let is_it =
                |key: &Column| key.remote_name == named.name && compares_as(key, schema, at);
            table.keys.iter().position(is_it)
        });
        match places.collect::<Option<Vec<_>>>() {
            Some(places) if (0..table.keys.len()).all(|place| places.contains(&place)) => {
                Ok(Self { description, places })
            }
            _ => Err(other_key(&description.index, table)),
        }
    }

    /// The digest of a key whose parts are in the table's order.
    pub fn digest(&self, parts: &[Option<Value>]) -> Option<Digest> {
        changes::digest(&self.description.index.layout.key, &self.in_own_order(parts))
    }

    fn in_own_order(&self, parts: &[Option<Value>]) -> Vec<Option<Value>> {
        self.places.iter().map(|place| parts[*place]).collect()
    }

    pub fn gather(&self) -> KeySet<'_> {
        KeySet {
            index: self,
            survey: Survey::new(&self.description.index.layout.key),
            digests: Vec::new(),
            distinct: 0,
        }
    }

    /// What the owner says of the column at that place in the table's key.
    pub fn key_column(&self, place: usize) -> &query::Column {
        let at = self.places.iter().position(|own| *own == place);
        &self.description.index.key_columns[at.expect("every key column is the index's")]
    }

    pub fn value_column(&self, name: &str) -> Option<&query::Column> {
        self.description.index.value_columns.iter().find(|column| column.name == name)
    }

    pub fn normalizes(&self) -> bool {
        (0..self.places.len()).any(|at| self.description.index.layout.key.normalizes(at))
    }
}

/// Leaves the line out if there is no item.
fn explain_list(
    lines: &Explain,
    label: &CStr,
    items: impl IntoIterator<Item = impl ToString>,
    separator: &str,
) {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if !items.is_empty() {
        lines.text(label, &items.join(separator));
    }
}

/// Whether values that are equal in the declared column are equal in the index's too.
fn compares_as(declared: &Column, schema: &KeySchema, at: usize) -> bool {
    let (column, is_hashed) = (&schema.columns()[at], schema.hashes()[at] != Hash::None);
    match (definition::key_type(declared.ty), column.key_type) {
        (Some(KeyType::Numeric), KeyType::Integer) => true,
        _ if declared.ty.class() == Class::Citext && column.rule == Rule::None => false,
        (Some(KeyType::Text | KeyType::Char | KeyType::Bytea), _) if is_hashed => true,
        (declared, key_type) => declared == Some(key_type),
    }
}

/// Whether the error may be one that only the partner knows of, having opened an answer.
pub fn error_is_private(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Withheld | ErrorKind::Limit | ErrorKind::Malformed)
}

fn other_key(index: &IndexInfo, table: &RemoteTable) -> Error {
    let columns = index.key_columns.iter().map(|key| format!("{} {}", key.name, key.sql_type));
    let message = format!("foreign table \"{}\" does not match index {}", table.name, index.name);
    Error::new(ErrorKind::WrongType, message)
        .with_detail(format!("The index's key is ({}).", columns.collect::<Vec<_>>().join(", ")))
        .with_hint("Drop the foreign table, and run IMPORT FOREIGN SCHEMA again.")
}

pub fn unstable_key() -> Error {
    Error::new(ErrorKind::Unsupported, "a key changed its value during the query")
        .with_hint("Check that no function in the join's condition is wrongly marked as stable.")
}

impl Padding {
    /// Adds random keys, which match nothing, after the given ones.
    pub fn fill(self, digests: &mut Vec<Option<Digest>>) -> Result<()> {
        let distinct = digests.iter().flatten().map(|key| key.0).collect::<HashSet<_>>().len();
        let missing = self.keys.checked_sub(distinct).ok_or_else(unstable_key)?;
        let bytes = libsodium_rs::random::bytes(missing * size_of::<Digest>());
        digests.extend(bytes.as_chunks().0.iter().map(|random| Some(Digest(*random))));
        Ok(())
    }
}

impl KeySet<'_> {
    const SLACK: usize = 1 << 16;

    /// The parts are in the table's order.
    pub fn add(&mut self, parts: &[Option<Value>]) {
        let digest = self.digest(parts);
        self.digests.extend(digest.map(Some));
        if self.digests.len() > 2 * self.distinct + Self::SLACK {
            self.compact();
        }
    }

    /// Counts the key among those to be checked, and leaves keeping it to the caller.
    pub fn digest(&mut self, parts: &[Option<Value>]) -> Option<Digest> {
        keys::digest_surveyed(&mut self.survey, &self.index.in_own_order(parts))
    }

    /// Whether it was given just one value, which may well be no key and so find no row.
    pub fn is_lone_value(&self) -> bool {
        self.survey.is_lone_value()
    }

    /// Fails if the keys were mostly unreadable.
    pub fn checked(self) -> Result<Vec<Option<Digest>>> {
        keys::report(&self.survey).map(|()| self.unchecked())
    }

    /// In order, and in the form that a query takes.
    pub fn unchecked(mut self) -> Vec<Option<Digest>> {
        self.compact();
        self.digests.shrink_to_fit();
        self.digests
    }

    fn compact(&mut self) {
        self.digests.sort_unstable();
        self.digests.dedup();
        self.distinct = self.digests.len();
    }
}

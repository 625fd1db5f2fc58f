//! From an index's SQL definition to the core's layout, with all that is refused on the way.

use pgpsi_core::key::{Hash, KeyColumn, KeySchema, KeyType, Rule};
use pgpsi_core::store::{Layout, SumType, ValueColumn};
use pgpsi_core::{Error, ErrorKind, Result};

use super::options::Options;
use crate::pg::relation::IndexColumn;
use crate::pg::{Class, Relation, Type, access_method};

/// A float or plain `numeric` can be summed while it has at most this many digits before the point.
const WHOLE_DIGITS: u8 = 30;

/// What a build would make of an index now.
pub struct Definition {
    pub layout: Layout,
    pub scale: Option<i16>,
}

impl Definition {
    pub fn of(index: &Relation) -> Result<Self> {
        let options = Options::parse(&access_method::options(index))?;
        let columns = index.index_columns();
        let (keys, values) = columns.split_at(index.key_count());
        let key = key_schema(keys, &options)?;
        let values =
            values.iter().map(|column| value_column(column, &options)).collect::<Result<_>>()?;
        let mut layout = Layout::new(key, values);
        layout.curve = options.curve;
        layout.false_match_bits = options.false_match_bits;
        layout.stores = options.stores;
        layout.bin_encoding = options.bin_encoding;
        layout.max_join_bytes = options.max_join_bytes;
        Ok(Self { layout, scale: options.scale })
    }
}

/// The storage is ordinary tables, so it can only mirror permanent tables of this server.
pub fn check_table(table: &Relation) -> Result<()> {
    table.unusual_kind().map_or(Ok(()), |kind| {
        Err(unsupported(format!("cannot have a psi index on \"{}\"", table.name()))
            .with_detail(format!("Psi indexes are not supported on {kind}.")))
    })
}

/// The family of key types that a type belongs to.
pub fn key_type(ty: Type) -> Option<KeyType> {
    Some(match ty.class() {
        Class::Text | Class::Citext | Class::CString => KeyType::Text,
        Class::Char => KeyType::Char,
        Class::Int2 | Class::Int4 | Class::Int8 => KeyType::Integer,
        Class::Numeric => KeyType::Numeric,
        Class::Uuid => KeyType::Uuid,
        Class::Date => KeyType::Date,
        Class::Bytea => KeyType::Bytea,
        Class::Float4 | Class::Float8 | Class::Other => return None,
    })
}

/// What partners know an index's key columns by.
pub fn key_names(index: &Relation) -> Vec<String> {
    match Options::parse(&access_method::options(index)) {
        Ok(Options { key_names, .. }) if key_names.len() == index.key_count() => key_names,
        _ => index.index_columns().drain(..index.key_count()).map(|column| column.name).collect(),
    }
}

fn key_schema(columns: &[IndexColumn], options: &Options) -> Result<KeySchema> {
    if ![0, columns.len()].contains(&options.key_names.len()) {
        let message = "parameter \"key_names\" must have one name for each key column";
        return Err(miscounted(message, options.key_names.len(), "name(s)", columns.len()));
    }
    let class = |at: usize| columns[at].ty.class();
    let can_hash = |at| class(at).is_text() || class(at) == Class::Bytea;
    let hashes = spread(&options.hash, Hash::None, columns.len(), can_hash).ok_or_else(|| {
        let message = "parameter \"hash\" must have one value, or one for each key column";
        miscounted(message, options.hash.len(), "values", columns.len())
    })?;
    let has_text = |at| class(at).is_text() || hashes[at] != Hash::None;
    let rules =
        spread(&options.normalize, Rule::None, columns.len(), has_text).ok_or_else(|| {
            let message = "parameter \"normalize\" must have one rule, or one for each key column";
            miscounted(message, options.normalize.len(), "rules", columns.len())
        })?;
    let columns = columns.iter().zip(rules).zip(hashes);
    let columns = columns.map(|((column, rule), hash)| Ok((key_column(column, rule)?, hash)));
    KeySchema::hashed(columns.collect::<Result<_>>()?, options.phone_region.as_deref())
}

/// An option's value for each column. A single one is for the columns that it suits; if it suits
/// none it is given to all, so that it is refused and not ignored.
fn spread<T: Copy>(
    given: &[T],
    unset: T,
    columns: usize,
    suits: impl Fn(usize) -> bool,
) -> Option<Vec<T>> {
    match *given {
        [one] if (0..columns).any(&suits) => {
            Some((0..columns).map(|at| if suits(at) { one } else { unset }).collect())
        }
        [one] => Some(vec![one; columns]),
        _ => (given.len() == columns).then(|| given.into()),
    }
}

fn miscounted(message: &str, given: usize, items: &str, columns: usize) -> Error {
    Error::new(ErrorKind::InvalidArgument, message)
        .with_detail(format!("It has {given} {items} for {columns} key column(s)."))
}

fn key_column(column: &IndexColumn, rule: Rule) -> Result<KeyColumn> {
    let key_type = key_type(column.ty).ok_or_else(|| {
        unsupported(format!("type {} cannot be a key of a psi index", column.ty.name()))
            .with_detail("Keys are text types, citext, integers, numeric, uuid, date and bytea.")
            .with_hint(format!(
                "Index an expression that converts \"{}\" to one of those.",
                column.name
            ))
    })?;
    if !column.collation_is_deterministic {
        return Err(unsupported(format!(
            "key \"{}\" has a nondeterministic collation",
            column.name
        ))
        .with_hint("Index it with COLLATE \"C\" and normalize = 'casefold'."));
    }
    let ignores_case = column.ty.class() == Class::Citext && rule == Rule::None;
    Ok(KeyColumn { key_type, rule: if ignores_case { Rule::Casefold } else { rule } })
}

fn value_column(column: &IndexColumn, options: &Options) -> Result<ValueColumn> {
    if options.max_join_bytes > 0 && column.ty.prints_object_names() {
        return Err(unsupported(format!(
            "type {} cannot be included in a psi index",
            column.ty.name()
        ))
        .with_detail("Its values change their text when other objects are renamed."));
    }
    let whole = |digits| Some(SumType { scale: 0, digits });
    let sum = match (column.ty.class(), column.ty.precision_and_scale()) {
        (Class::Int2, _) => whole(5),
        (Class::Int4, _) => whole(10),
        (Class::Int8, _) => whole(19),
        (_, Some((precision, scale))) => {
            Some(SumType { scale, digits: precision.min(SumType::MAX_DIGITS.into()) as u8 })
        }
        (Class::Numeric | Class::Float4 | Class::Float8, None) => {
            options.scale.map(|scale| SumType { scale, digits: WHOLE_DIGITS + scale as u8 })
        }
        _ => None,
    };
    Ok(ValueColumn { sum, binary: column.ty.class() == Class::Bytea })
}

fn unsupported(message: String) -> Error {
    Error::new(ErrorKind::Unsupported, message)
}

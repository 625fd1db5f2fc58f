//! The owner's types and values, here.
//!
//! A type's name is the owner's word. It is never parsed as SQL, and never picks a type whose
//! input could run code or read this database's catalogs, such as a domain or a `regclass`.

use pgpsi_core::{Error, ErrorKind, Result};

use crate::pg::{Class, Type, Value, catalog, text_form};

/// As `format_type` prints them, less any modifier.
#[rustfmt::skip]
const BUILTIN: &[&str] = &[
    "\"char\"", "\"bit\"", "bigint", "bit", "bit varying", "boolean", "box", "bpchar", "bytea",
    "character", "character varying", "cidr", "circle", "date", "datemultirange", "daterange",
    "double precision", "inet", "int4multirange", "int4range", "int8multirange", "int8range",
    "integer", "interval", "json", "jsonb", "jsonpath", "line", "lseg", "macaddr", "macaddr8",
    "money", "name", "numeric", "nummultirange", "numrange", "oid", "path", "pg_lsn", "point",
    "polygon", "real", "smallint", "text", "tid", "time with time zone", "time without time zone",
    "timestamp with time zone", "timestamp without time zone", "tsmultirange", "tsquery",
    "tsrange", "tstzmultirange", "tstzrange", "tsvector", "uuid", "xid", "xid8", "xml",
];

/// The local type for one of the owner's: a built-in one, or an enum or `citext` of that name.
pub fn resolve(name: &str) -> Option<Type> {
    let (element, brackets) = name.strip_suffix("[]").map_or((name, ""), |rest| (rest, "[]"));
    let element = match builtin(element) {
        Some(checked) => checked,
        None => match &catalog::split_name(element)?[..] {
            [name] => Type::harmless(None, name)?.name(),
            [schema, name] => Type::harmless(Some(schema), name)?.name(),
            _ => return None,
        },
    };
    Some(Type::parse(&(element + brackets)))
}

/// What stands in for a type that is not here.
pub fn text() -> Type {
    Type::parse("pg_catalog.text")
}

/// A joined value as `ty`. It came as its bytes if `is_binary`, and else as its text.
pub fn read(cell: &[u8], is_binary: bool, ty: Type) -> Result<Value> {
    if is_binary && ty.class() == Class::Bytea {
        return Ok(cell.into());
    }
    if is_binary {
        let digits: String = cell.iter().map(|byte| format!("{byte:02x}")).collect();
        return Ok(text_form::parse(ty, &format!("\\x{digits}")));
    }
    let text = str::from_utf8(cell).ok().filter(|text| !text.contains('\0'));
    let malformed = || Error::new(ErrorKind::Malformed, "invalid psi message: a value is not text");
    Ok(text_form::parse(ty, text.ok_or_else(malformed)?))
}

/// The name, if it is a listed one with nothing added but a modifier of numbers.
fn builtin(name: &str) -> Option<String> {
    // An interval's fields, as in "interval day to second(3)", change none of its values.
    if name.starts_with("interval ") {
        return Some("interval".into());
    }
    let (plain, modifier) = match name.split_once('(') {
        None => (name.to_owned(), "0"),
        Some((before, rest)) => {
            rest.split_once(')').map(|(modifier, after)| ([before, after].concat(), modifier))?
        }
    };
    let is_numbers = modifier.split(',').all(|number| number.parse::<i32>().is_ok());
    (is_numbers && BUILTIN.contains(&plain.as_str())).then(|| name.into())
}

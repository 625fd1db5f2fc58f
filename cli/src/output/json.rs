//! The answer as JSON objects, one a line.

use std::borrow::Cow;
use std::io::Write;

use pgpsi_core::Result;
use serde_json::Value;

use super::{Heading, Rows, distinct_names, failed};
use crate::escape;
use crate::record::{Field, Kind};

pub fn write(out: &mut dyn Write, heading: &Heading, rows: Rows, is_array: bool) -> Result<()> {
    let names = distinct_names(&heading.names).into_iter();
    let names: Vec<_> = names.map(|name| Value::from(name).to_string()).collect();
    let (first, later, after) = if is_array { ("[\n", ",\n", "") } else { ("", "", "\n") };
    let mut is_empty = true;
    rows(&mut |row| {
        let members = names.iter().zip(row.fields());
        let members: Vec<_> =
            members.map(|(name, field)| format!("{name}: {}", value(field))).collect();
        let before = if std::mem::take(&mut is_empty) { first } else { later };
        write!(out, "{before}{{{}}}{after}", escape::for_json(&members.join(", "))).map_err(failed)
    })?;
    if is_array {
        writeln!(out, "{}", if is_empty { "[]" } else { "\n]" }).map_err(failed)?;
    }
    Ok(())
}

fn value(field: Field) -> Cow<str> {
    let Field { text, kind } = field;
    // The owner's numbers may be NaN, or anything at all.
    let is_number = || text.parse::<serde_json::Number>().is_ok();
    match (kind, field.truth()) {
        (_, Some(truth)) => truth.to_string().into(),
        (Kind::Null, _) => "null".into(),
        (Kind::Json, _) => text.into(),
        (Kind::Number, _) if is_number() => text.into(),
        _ => Value::from(text).to_string().into(),
    }
}

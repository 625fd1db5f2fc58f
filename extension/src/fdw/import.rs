//! `IMPORT FOREIGN SCHEMA`: a foreign table for each index that the mapped role may ask.

use pgpsi_core::grant::Description;
use pgpsi_core::key::Hash;
use pgpsi_core::query::Column;
use pgpsi_core::{Condition, Result};

use super::options::{self, COLUMN_NAME, INDEX, KEY};
use super::remote::Remote;
use super::{order, types};
use crate::pg::catalog::{literal, quoted};
use crate::pg::foreign::{Import, Server};
use crate::pg::{Class, Oid, Type, call, session};

/// The statements that create the tables. Every name in them is quoted, and every type is local.
pub fn commands(import: &Import, server: Oid) -> Result<Vec<String>> {
    if let Some((name, _)) = import.options().0.first() {
        return Err(options::unknown(name, &[]));
    }
    let mut remote = Remote::new(Server::get(server), session::user())?;
    let (schema, server) = (import.remote_schema(), quoted(remote.name()));
    let names = remote.list(&schema)?;
    if names.is_empty() {
        let message = format!("schema \"{schema}\" of server {server} has no psi index to import");
        call::warn(
            &Condition::Warning
                .error(message)
                .with_hint("A table's owner can allow queries with psi.grant."),
        );
    }
    let command = |name: &String| {
        let index = format!("{}.{}", quoted(&schema), quoted(name));
        let columns = columns(&remote.describe(&index)?)?.join(", ");
        let (table, index) = (quoted(name), literal(&index));
        Ok(format!(
            "CREATE FOREIGN TABLE {table} ({columns}) SERVER {server} OPTIONS ({INDEX} {index})"
        ))
    };
    names.iter().filter(|name| import.wants(name)).map(command).collect()
}

fn columns(Description { index, rights, .. }: &Description) -> Result<Vec<String>> {
    let (mut names, mut definitions) = (Vec::new(), Vec::new());
    for (at, column) in index.key_columns.iter().enumerate() {
        if names.contains(&column.name) {
            continue;
        }
        // A key comes back as it was given, which may be longer than what it is normalized to.
        let ty = local_type(column);
        let ty = match ty.class() {
            Class::Text if index.layout.key.normalizes(at) => ty.without_modifier(),
            // Plain values and digests in any notation can be given for a hashed key.
            Class::Char | Class::Bytea if index.layout.key.hashes()[at] != Hash::None => {
                types::text()
            }
            _ => ty,
        };
        let (name, collate) = (quoted(&column.name), order::collate_clause(column, ty)?);
        definitions.push(format!("{name} {} OPTIONS ({KEY} 'true'){collate}", ty.name()));
        names.push(column.name.clone());
    }
    let mut seen = Vec::new();
    for column in &index.value_columns {
        let is_granted =
            [&rights.columns, &rights.dimensions].iter().any(|it| it.contains(&column.name));
        if !is_granted || seen.contains(&&column.name) {
            continue;
        }
        seen.push(&column.name);
        let (name, ty) = (&column.name, local_type(column));
        let (ty, collate) = (ty.name(), order::collate_clause(column, ty)?);
        definitions.push(match names.contains(name) {
            false => format!("{} {ty}{collate}", quoted(name)),
            true => {
                let local = quoted(&format!("stored_{name}"));
                format!("{local} {ty} OPTIONS ({COLUMN_NAME} {}){collate}", literal(name))
            }
        });
    }
    Ok(definitions)
}

fn local_type(column: &Column) -> Type {
    types::resolve(&column.sql_type).unwrap_or_else(|| {
        let message = format!("column \"{}\" is imported as text", column.name);
        call::warn(
            &Condition::Warning
                .error(message)
                .with_detail(format!("At the foreign server its type is {}.", column.sql_type))
                .with_hint("ALTER FOREIGN TABLE can give it any type that reads the same text."),
        );
        types::text()
    })
}

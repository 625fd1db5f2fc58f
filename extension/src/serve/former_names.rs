//! Which index an audit record is of, after renames and drops: rows of `psi.former_names`.
//!
//! A record is never changed. It has its index's name at the time, and that name's *generation*:
//! how many indexes of the table had given the name up before. When an index gives one up, a row
//! here says where that generation's records went.

use std::collections::BTreeSet;

use pgpsi_core::{Condition, Result};

use super::grants;
use crate::pg::table::{DirectTable, Where};
use crate::pg::{Oid, Snapshot, Value, catalog, session};
use crate::schema::Schema;

pub const TABLE: i16 = 1;
const NAME: i16 = 2;
const GENERATION: i16 = 3;
const LAST_NAME: i16 = 4;
const IS_DROPPED: i16 = 5;

/// That of the index which has the name at the snapshot; `None` until the extension is updated.
pub fn generation(schema: Schema, table: Oid, name: &str, snapshot: &Snapshot) -> Option<i32> {
    Some(count(&schema.former_names()?.read(), table, name, snapshot))
}

pub fn renamed(schema: Schema, table: Oid, old: &str, new: &str) -> Result<()> {
    let Some(names) = schema.former_names() else {
        return Err(Condition::NotReady
            .error("cannot rename a psi index until the extension is updated")
            .with_hint("A superuser can run ALTER EXTENSION pg_psi UPDATE."));
    };
    if old != new {
        give_up(&names.write(), table, old, Some(new));
    }
    Ok(())
}

pub fn dropped(schema: Schema, table: Oid, name: &str) {
    // A table that is gone has no later index to be mistaken for this one.
    if let Some(names) = schema.former_names().filter(|_| catalog::relation(table).is_some()) {
        give_up(&names.write(), table, name, None);
    }
}

/// Removes the rows of the tables that are gone and have no audit record left.
pub fn prune(schema: Schema) -> Result<()> {
    let Some(names) = schema.former_names().map(|names| names.write()) else { return Ok(()) };
    let tables = names.collect(&Snapshot::latest(), &[], |row| row.value(TABLE).oid());
    session::refresh_catalogs();
    let gone = tables.into_iter().filter(|&table| catalog::relation(table).is_none());
    let mut unused: BTreeSet<u32> = gone.map(Oid::to_u32).collect();
    if !unused.is_empty() {
        schema.audit().read().for_each(&Snapshot::latest(), &[], |record| {
            unused.remove(&record.value(grants::TABLE).oid().to_u32());
            Ok(())
        })?;
    }
    for table in unused.into_iter().map(Oid::from) {
        if grants::change_lock(table).try_acquire() {
            names.delete(&Snapshot::latest(), &[Where::Equal(TABLE, table.into())]);
        }
    }
    session::next_command();
    Ok(())
}

/// `new` is `None` if the index is dropped.
fn give_up(names: &DirectTable, table: Oid, old: &str, new: Option<&str>) {
    let (snapshot, of_table) = (Snapshot::latest(), [Where::Equal(TABLE, table.into())]);
    names.collect(&snapshot, &of_table, |row| {
        if !row.value(IS_DROPPED).boolean() && row.value(LAST_NAME).text() == old {
            match new {
                Some(new) => row.set(LAST_NAME, Value::name(new)),
                None => row.set(IS_DROPPED, true.into()),
            }
        }
    });
    let row = [
        table.into(),
        Value::name(old),
        count(names, table, old, &snapshot).into(),
        Value::name(new.unwrap_or(old)),
        new.is_none().into(),
    ];
    names.insert(&row.map(Some));
    session::next_command();
}

fn count(names: &DirectTable, table: Oid, name: &str, snapshot: &Snapshot) -> i32 {
    let of_name = [Where::Equal(TABLE, table.into()), Where::Equal(NAME, Value::name(name))];
    names.last(snapshot, &of_name, |row| row.value(GENERATION).integer() as i32 + 1).unwrap_or(0)
}

//! Tables of which a query reads rows that the table's own trigger never sees.

use pgpsi_core::{Condition, Error, ErrorKind, Result};

use crate::pg::table::DirectTable;
use crate::pg::{Lock, Oid, Relation, Snapshot, call, catalog, inheritance, session};
use crate::schema::Schema;

const CHILDREN: &str = "The table has inheritance children, whose rows an index does not cover.";
const CHUNKS: &str = "The table is a hypertable of TimescaleDB, whose rows are in its chunks.";
const SHARDS: &str = "The table is managed by Citus, and its rows are in its shards.";

/// Why an index of the table would not have all that `SELECT` finds in it, if there is a reason.
pub fn gap(table: &Relation) -> Option<&'static str> {
    if is_hypertable(table) {
        Some(CHUNKS)
    } else if is_distributed(table.oid()) {
        Some(SHARDS)
    } else {
        has_children(table).then_some(CHILDREN)
    }
}

/// What to do about a [`gap`]; `None` for any other text.
pub fn remedy(gap: &str) -> Option<&'static str> {
    match gap {
        CHILDREN => Some("Use a partitioned table, or detach the children with NO INHERIT."),
        CHUNKS | SHARDS => Some("Keep the keys in a plain or partitioned table, and index that."),
        _ => None,
    }
}

/// For `CREATE INDEX`. A dump may have such an index, and must restore all the same.
pub fn check_new_index(table: &Relation) -> Result<()> {
    if session::is_restoring() {
        return Ok(());
    }
    let refusal = |detail, hint| {
        let message = format!("cannot have a psi index on \"{}\"", table.name());
        Err(Error::new(ErrorKind::Unsupported, message).with_detail(detail).with_hint(hint))
    };
    if let Some((gap, remedy)) = gap(table).and_then(|gap| Some((gap, remedy(gap)?))) {
        return refusal(gap, remedy);
    }
    let has_faulty_merge = matches!(session::server_version(), ..150_006 | 160_000..160_002);
    if has_faulty_merge && (table.is_partitioned() || table.is_partition()) {
        return refusal(
            "In this version of PostgreSQL, MERGE fires the wrong triggers for a row that it \
             moves to another partition.",
            "Update PostgreSQL to 15.6, 16.2 or later.",
        );
    }
    Ok(())
}

/// For a table that comes by a gap after it was indexed. That is not refused, since it may happen
/// in the middle of a write.
pub fn warn_of_gap(schema: Schema, table: &Relation) {
    if !schema.indexes_of(table).is_empty()
        && let Some(gap) = gap(table)
    {
        let message = format!("the psi indexes on \"{}\" will answer no query", table.name());
        let warning = Condition::Warning.error(message).with_detail(gap);
        call::warn(&remedy(gap).into_iter().fold(warning, Error::with_hint));
    }
}

fn has_children(table: &Relation) -> bool {
    !table.is_partitioned() && inheritance::has_children(table)
}

fn is_hypertable(table: &Relation) -> bool {
    let columns = ["schema_name", "table_name"];
    others_catalog("_timescaledb_catalog", "hypertable", columns).is_some_and(|(list, columns)| {
        let wanted = [catalog::schema_name(table.schema()), table.name()].map(Some);
        let names = list.collect(&Snapshot::latest(), &[], |row| {
            columns.map(|column| row.get(column).map(|name| name.text().into_owned()))
        });
        names.contains(&wanted)
    })
}

fn is_distributed(table: Oid) -> bool {
    others_catalog("pg_catalog", "pg_dist_partition", ["logicalrelid"]).is_some_and(
        |(list, [column])| {
            let tables = list.collect(&Snapshot::latest(), &[], |row| row.value(column).oid());
            tables.contains(&table)
        },
    )
}

/// A table of another extension, and the numbers of some of its columns. One that an ordinary user
/// has made under that name does not count.
fn others_catalog<const N: usize>(
    schema: &str,
    name: &str,
    columns: [&str; N],
) -> Option<(DirectTable, [i16; N])> {
    let info = catalog::relation(catalog::relation_in(catalog::schema(schema)?, name)?)?;
    let numbers: Option<Vec<i16>> =
        columns.iter().map(|column| catalog::column_number(info.oid, column)).collect();
    let numbers = numbers?.try_into().ok()?;
    session::is_superuser(info.owner)
        .then(|| (DirectTable::open(info.oid, None, Lock::AccessShare), numbers))
}

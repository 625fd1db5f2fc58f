//! The access method: all that it does is build.

use std::ffi::CStr;

use pgpsi_core::Result;

use super::build::{self, Source};
use super::notes;
use super::{ddl, triggers};
use crate::host::BUILD_PHASES;
use crate::index::definition::Definition;
use crate::index::options::Options;
use crate::index::{self, repack, storage};
use crate::pg::access_method::{self, AccessMethod, RowCounts};
use crate::pg::statement::Statement;
use crate::pg::{Call, Relation, Snapshot, Value, catalog, session};
use crate::schema::Schema;

struct Psi;

/// `psi.handler`
pub fn handler(_: &Call) -> Result<Option<Value>> {
    Ok(Some(access_method::routine::<Psi>()))
}

impl AccessMethod for Psi {
    const PHASES: &[&CStr] = BUILD_PHASES;

    fn build(table: &Relation, relation: &Relation) -> Result<RowCounts> {
        let schema = Schema::get()?;
        if table.unusual_kind().is_some() {
            // Whether it is refused or left out depends on the statement.
            notes::lacks_storage(relation.oid());
            return Ok(RowCounts::default());
        }
        let definition = Definition::of(relation)?;
        if let Some(original) = repack::original_of(schema, relation) {
            repack::copy_page(original, relation);
            return Ok(RowCounts::default());
        }
        index::require_settled(table.oid())?;
        triggers::attach(schema, table);
        if session::is_binary_upgrade() {
            return Ok(RowCounts::default());
        }
        if table.is_partition() {
            ddl::partition_indexed(table.oid());
        }
        if relation.is_partition() || replaces_a_partition(schema, table, relation) {
            return Ok(RowCounts::default());
        }
        storage::write_lock(relation.oid()).acquire();
        storage::hold(schema);
        session::next_command();
        let source = Source { table: table.oid(), index: relation.oid() };
        build::fill(schema, relation, definition, &[source], &Snapshot::latest())
    }

    fn check_options(options: &[String]) -> Result<()> {
        Options::parse(options).map(drop)
    }
}

/// Whether the index can only be what `REINDEX CONCURRENTLY` will swap for part of a partitioned
/// index. Until then it looks like an index of its own.
fn replaces_a_partition(schema: Schema, table: &Relation, index: &Relation) -> bool {
    let mut others = schema.indexes_of(table);
    others.retain(|&other| other != index.oid());
    let is_partition = |other| catalog::relation(other).is_some_and(|info| info.is_partition);
    !index.is_valid()
        && Statement::running_reindex().is_some()
        && !others.is_empty()
        && others.into_iter().all(is_partition)
}

//! The trigger that logs every write to an indexed table.
//!
//! It waits for nobody and does no curve arithmetic, and what it logs does not depend on the
//! secret, so it also serves an index whose concurrent build is still to come.

use pgpsi_core::store::Layout;
use pgpsi_core::{Error, ErrorKind, Result};

use super::merge;
use crate::index::changes::Encoder;
use crate::index::definition::Definition;
use crate::index::leaves::Leaves;
use crate::index::{Metadata, repack, storage};
use crate::pg::trigger::Firing;
use crate::pg::{Call, Lock, Oid, Relation, Snapshot, Value, inheritance};
use crate::schema::{Schema, TableId};

/// What one statement needs to log its writes to one table.
struct Logger {
    log: TableId,
    indexes: Vec<(Oid, Encoder)>,
}

/// `psi.log_change`
pub fn log_change(call: &Call) -> Result<Option<Value>> {
    let firing = Firing::of(call)?;
    if !firing.is_internal() {
        let message = "psi.log_change can only be called by the trigger that CREATE INDEX makes";
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    if firing.is_update_of_moved_row() {
        return Ok(None);
    }
    let Some(logger) = firing.statement_state(|| Logger::new(firing.table())) else {
        return Ok(None);
    };
    let (old, new) = firing.old_and_new();
    let mut changes = Vec::with_capacity(256);
    for (index, encoder) in &logger.indexes {
        changes.clear();
        let count = encoder.encode(old, new, &mut changes);
        if count > 0 {
            storage::append_to_log(&logger.log.append(), *index, &changes);
            merge::count_changes(*index, count);
        }
    }
    Ok(None)
}

impl Logger {
    fn new(table: &Relation) -> Option<Self> {
        let schema = Schema::find()?;
        let open = |index| Relation::open(index, Lock::RowExclusive);
        let mut indexes: Vec<_> = schema.indexes_of(table).into_iter().filter_map(open).collect();
        indexes.retain(|index| repack::original_of(schema, index).is_none());
        // One for all, since REINDEX CONCURRENTLY swaps a partition's indexes under no lock of ours.
        let snapshot = table.is_partition().then(|| {
            Lock::AccessShare.acquire(schema.leaves().oid());
            Snapshot::latest()
        });
        let indexes = indexes.iter().filter_map(|index| {
            let root = snapshot.as_ref().map_or(index.oid(), |s| inheritance::root(index.oid(), s));
            let layout = if root == index.oid() {
                layout(index)?
            } else if (Leaves { schema, index: root }).contains(table.oid(), snapshot.as_ref()?) {
                Metadata::of_partitioned(root).ok()??.index.layout
            } else {
                return None;
            };
            Some((root, Encoder::new(index, layout)))
        });
        Some(Self { log: schema.log(), indexes: indexes.collect() })
    }
}

/// The layout in force, or that of the coming build. An index with neither answers no query
/// until it is rebuilt, and must not stop the table's writers meanwhile.
fn layout(index: &Relation) -> Option<Layout> {
    match Metadata::read(index).ok()? {
        Some(metadata) => Some(metadata.index.layout),
        None => Definition::of(index).ok().map(|definition| definition.layout),
    }
}

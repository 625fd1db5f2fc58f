//! Keeping a partitioned index in step with its table's partitions.
//!
//! Only the index at the top of a tree has a secret and storage. Each partition's own index holds
//! nothing: it gives the definition in that partition's column numbers. A partition that joins or
//! leaves is logged row by row, like a write, so its cost does not depend on the others.
//!
//! The trigger locks a partition's index before it asks whether the partition is a leaf. So a lock
//! on that index puts each write wholly before a change of the leaves, or wholly after it.

pub mod statements;

use pgpsi_core::store::{Sign, StoredIndex};
use pgpsi_core::{Condition, Result};

use super::build::{self, Source};
use super::{merge, triggers};
use crate::index::definition::{self, Definition};
use crate::index::leaves::{Difference, Leaves, root_of};
use crate::index::storage::{self, Storage};
use crate::index::{self, Metadata, OpenIndex, basis};
use crate::pg::access_method::Progress;
use crate::pg::trigger::Truncation;
use crate::pg::{
    Call, Lock, Oid, Relation, Snapshot, Value, call, catalog, inheritance, metapage, metarow,
    session,
};
use crate::schema::Schema;
use crate::serve::grants;

/// A partition's rows are logged in batches of about this size.
const BATCH_BYTES: usize = 64 << 10;

/// Whether [`refresh`] builds an index that it could keep.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rebuild {
    IfNeeded,
    /// Writers and queries go on meanwhile, unless the options have changed.
    Always,
    /// For a change in how rows are logged, which no writer may straddle.
    WithoutWriters,
}

/// `psi.log_truncate`: a partition leaves before it is emptied, and joins again afterwards. So it
/// does not matter what other triggers write to it in between.
pub fn log_truncate(call: &Call) -> Result<Option<Value>> {
    let Truncation { table, is_done } = Truncation::of(call)?;
    let schema = Schema::get()?;
    for index in schema.indexes_of(&table) {
        let leaves = Leaves { schema, index: root_of(index) };
        match (table.is_partitioned(), leaves.index == index, is_done) {
            (true, true, false) => empty(leaves)?,
            (true, true, true) => {
                for table in leaves.difference(&Snapshot::latest()).missing {
                    admit(leaves, table)?;
                }
            }
            (false, false, false) => withdraw(leaves, table.oid())?,
            (false, false, true) if covering(schema, table.oid()).contains(&leaves.index) => {
                admit(leaves, table.oid())?;
            }
            _ => {}
        }
    }
    Ok(None)
}

/// The partitioned indexes on a table and on those above it.
pub fn covering(schema: Schema, table: Oid) -> Vec<Oid> {
    let mut indexes = stored_indexes(schema);
    indexes.retain(|&index| catalog::relation(index).is_some_and(|info| info.is_partitioned));
    if !indexes.is_empty() {
        let above = inheritance::ancestors(table, &Snapshot::latest());
        let covers = |top| top == table || above.contains(&top);
        indexes.retain(|&index| catalog::table_of_index(index).is_some_and(covers));
    }
    indexes
}

/// Every index, partitioned or not, that has a build or a row of `psi.secrets`.
pub fn stored_indexes(schema: Schema) -> Vec<Oid> {
    let mut indexes = [storage::built_indexes(schema), metarow::indexes()].concat();
    indexes.sort_by_key(|index| index.to_u32());
    indexes.dedup();
    indexes
}

/// Brings the top of an index's tree up to date with the partitions, whatever DDL has done to
/// them, and builds it once each partition has its index.
pub fn refresh(schema: Schema, index: Oid, mut rebuild: Rebuild) -> Result<()> {
    let mut leaves = Leaves { schema, index };
    // While one waits for the lock of an unbuilt index, that may become part of another.
    let mut was_built = is_built(leaves);
    while root_of(index) != leaves.index {
        leaves.index = root_of(index);
        was_built = is_built(leaves);
    }
    if metarow::read(leaves.index).is_none() {
        enrol(leaves)?;
        was_built = false;
    }
    let mut adopted = inheritance::tree(leaves.index, &Snapshot::latest()).split_off(1);
    let stored = stored_indexes(schema);
    adopted.retain(|index| stored.contains(index));
    adopted.iter().for_each(|&index| storage::write_lock(index).acquire());

    let Difference { missing, departed } = leaves.difference(&Snapshot::latest());
    let mut is_complete = true;
    for table in missing {
        let Some(partition) = Relation::open(table, Lock::AccessShare) else { continue };
        definition::check_table(&partition)?;
        partition.require_unused(c"add partition");
        is_complete &= admit(leaves, table)?;
    }
    adopted.into_iter().for_each(|index| retire(schema, index));
    // These went before their rows could be read, as a cascade makes them.
    for table in departed {
        storage::write_lock(leaves.index).acquire();
        leaves.remove(table);
        rebuild = rebuild.max(Rebuild::Always);
    }
    let is_due = if was_built { rebuild > Rebuild::IfNeeded } else { is_complete };
    if is_due { build_afresh(leaves, rebuild) } else { Ok(()) }
}

/// Removes all that is stored for an index. The caller holds the storage's write lock.
pub fn clear(schema: Schema, index: Oid) {
    storage::hold(schema);
    Storage::for_writing(schema, index, &Snapshot::latest()).clear();
    session::next_command();
    Leaves { schema, index }.clear();
    basis::forget(schema, index);
    metarow::remove(index);
}

/// An index that has become part of another gives up its own storage and grants.
pub fn retire(schema: Schema, index: Oid) {
    storage::write_lock(index).acquire();
    clear(schema, index);
    if let Some((table, info)) = catalog::table_of_index(index).zip(catalog::relation(index))
        && grants::revoke_all(schema, table, &info.name)
    {
        let message = format!("the psi grants on index \"{}\" are revoked", info.name);
        call::warn(&Condition::Warning.error(message).with_detail(
            "It is now part of a partitioned index, which has its own options and grants.",
        ));
    }
}

/// Gives a new index the layout by which its partitions log until it is built.
fn enrol(leaves: Leaves) -> Result<()> {
    let Some(open) = OpenIndex::lock(leaves.schema, leaves.index) else { return Ok(()) };
    definition::check_table(&open.table)?;
    let Definition { layout, scale } = Definition::of(&open.relation)?;
    triggers::attach(leaves.schema, &open.table);
    storage::write_lock(leaves.index).acquire();
    clear(leaves.schema, leaves.index);
    let hint = merge::first_hint(&layout, 0);
    let metadata = Metadata { index: StoredIndex::generate(layout), scale };
    metapage::create(&open.relation, &metadata.encode(), hint);
    Ok(())
}

/// Makes a partition a leaf, unless it has no index in the tree. Returns whether it has.
fn admit(leaves: Leaves, table: Oid) -> Result<bool> {
    let Some(source) = hold_writers(leaves, table) else { return Ok(false) };
    if !leaves.contains(table, &Snapshot::latest()) {
        triggers::attach(leaves.schema, &Relation::open_locked(table));
        log_rows(leaves, source, Sign::Insert)?;
        leaves.add(table, source.block_count() == 0);
    }
    Ok(true)
}

fn withdraw(leaves: Leaves, table: Oid) -> Result<()> {
    if let Some(source) = hold_writers(leaves, table)
        && leaves.contains(table, &Snapshot::latest())
    {
        log_rows(leaves, source, Sign::Delete)?;
        leaves.remove(table);
    }
    Ok(())
}

fn hold_writers(leaves: Leaves, table: Oid) -> Option<Source> {
    let source = Source::of_partition(leaves, table)?;
    Lock::ShareRowExclusive.acquire(source.index);
    Some(source)
}

fn log_rows(leaves: Leaves, source: Source, sign: Sign) -> Result<()> {
    if !is_built(leaves) {
        return Ok(());
    }
    // An index whose layout cannot be read answers nothing, and must not stop DDL meanwhile.
    let Ok(Some(metadata)) = Metadata::of_partitioned(leaves.index) else { return Ok(()) };
    session::next_command();
    let (log, mut batch, mut count) = (leaves.schema.log().append(), Vec::new(), 0);
    // It outlives the scan, because PostgreSQL expects a snapshot for the last batch too.
    let snapshot = Snapshot::latest();
    source.scan(&metadata.index.layout, sign, &snapshot, |_, change| {
        batch.extend_from_slice(change);
        count += u64::from(!change.is_empty());
        if batch.len() >= BATCH_BYTES {
            storage::append_to_log(&log, leaves.index, &batch);
            batch.clear();
        }
        Ok(())
    })?;
    if !batch.is_empty() {
        storage::append_to_log(&log, leaves.index, &batch);
    }
    merge::count_changes(leaves.index, count);
    Ok(())
}

/// If it is not, no other transaction builds it until this one has ended.
fn is_built(leaves: Leaves) -> bool {
    let is_built =
        || storage::find_build(leaves.schema, leaves.index, &Snapshot::latest()).is_some();
    is_built() || {
        storage::write_lock(leaves.index).acquire();
        is_built()
    }
}

/// For `TRUNCATE` of the whole table, which need not read a row.
fn empty(leaves: Leaves) -> Result<()> {
    leaves.clear();
    if is_built(leaves) { build_afresh(leaves, Rebuild::Always) } else { Ok(()) }
}

fn build_afresh(leaves: Leaves, rebuild: Rebuild) -> Result<()> {
    let Leaves { schema, index } = leaves;
    let Some(root) = OpenIndex::lock(schema, index) else { return Ok(()) };
    let definition = Definition::of(&root.relation)?;
    let keeps_layout = root.metadata().is_ok_and(|old| old.index.layout == definition.layout);
    if rebuild == Rebuild::WithoutWriters || !keeps_layout {
        inheritance::lock_tree(root.table.oid(), Lock::ShareRowExclusive);
    }
    // No leaf of the snapshot may be truncated or dropped before it is read.
    let snapshot = loop {
        let locked = leaves.tables(&Snapshot::latest());
        for table in locked.iter().filter_map(|&table| Relation::open(table, Lock::AccessShare)) {
            index::require_settled(table.oid())?;
            triggers::attach(schema, &table);
        }
        storage::write_lock(index).acquire();
        storage::hold(schema);
        session::next_command();
        let snapshot = Snapshot::latest();
        if leaves.tables(&snapshot) == locked {
            break snapshot;
        }
    };
    let sources = Source::all(&root, &snapshot);
    Progress::of_build(&root.table, &root.relation, || {
        build::fill(schema, &root.relation, definition, &sources, &snapshot).map(drop)
    })
}

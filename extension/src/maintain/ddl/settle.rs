//! Acting on the notes of what DDL has touched, once the catalogs are consistent again.

use std::collections::BTreeMap;

use pgpsi_core::Result;

use crate::index::definition::{self, Definition};
use crate::index::leaves::{Leaves, root_of};
use crate::index::{OpenIndex, coverage, repack, storage};
use crate::maintain::notes::{DroppedIndex, NOTES, Note, note};
use crate::maintain::partitions::{self, Rebuild, statements};
use crate::maintain::{rebuild, triggers};
use crate::pg::statement::Statement;
use crate::pg::{Lock, Oid, Relation, Snapshot, catalog, inheritance, metapage, session};
use crate::schema::Schema;
use crate::serve::access::Target;
use crate::serve::{former_names, grants};

/// The partitioned indexes to bring up to date, each once however many notes concern it.
#[derive(Default)]
struct Stale(BTreeMap<u32, Rebuild>);

pub fn settle() -> Result<()> {
    let notes = NOTES.take();
    if notes.is_empty() {
        return Ok(());
    }
    session::next_command();
    let Some(schema) = Schema::find() else { return Ok(()) };
    // pg_upgrade creates the extension's tables among the others, and fills them afterwards.
    if session::is_binary_upgrade() {
        attach_triggers_for_upgrade(schema, &notes);
        return Ok(());
    }
    let (mut retyped, mut stale) = (Vec::new(), Stale::default());
    for (position, item) in notes.iter().enumerate() {
        match *item {
            Note::Relation(index) if schema.is_psi_index(index) => {
                check_index(schema, index, &mut stale)?
            }
            Note::Relation(_) | Note::RenameSeen(_) => {}
            Note::Named { index, ref name } => {
                follow_unseen_rename(schema, index, name, &notes, position)?
            }
            Note::Parent { child, parent } => {
                for index in partitions::covering(schema, parent) {
                    stale.add(index, Rebuild::IfNeeded);
                }
                for index in indexes_of(schema, child) {
                    check_index(schema, index, &mut stale)?;
                }
                warn_of_child(schema, child, parent);
            }
            Note::Columns(relation) => {
                retyped.extend(catalog::relation(relation).map(|info| info.row_type));
            }
            Note::AlteredTrigger(trigger) => {
                trigger.undo_alteration(schema);
                if !trigger.was_firing {
                    for index in indexes_of(schema, trigger.table) {
                        check_index(schema, index, &mut stale)?;
                    }
                }
            }
            Note::DroppedTrigger(trigger) => trigger.refuse_drop(schema)?,
            Note::DroppedIndex(ref dropped) => {
                if !schema.is_psi_index(dropped.index) {
                    clean_up_after(schema, dropped, &mut stale);
                } else if dropped.concurrently {
                    note(Note::DroppedIndex(dropped.clone()));
                }
            }
            Note::LoadedLate => {
                for dropped in unseen_drops(schema, &notes) {
                    clean_up_after(schema, &dropped, &mut stale);
                }
            }
            Note::Table(table) => release_table(schema, table),
            Note::Type(ty) => retyped.push(ty),
            Note::IndexedPartition(table) => {
                statements::due_for_reindex(schema, table)
                    .into_iter()
                    .map(Note::Reindexed)
                    .for_each(note);
            }
            // Until its last transaction it holds a partition's locks. That partition's users would
            // wait for the whole rebuild, and its writers could deadlock with it.
            Note::Reindexed(index) => match Statement::running_reindex() {
                Some(_) => note(Note::Reindexed(index)),
                None => stale.add(index, Rebuild::Always),
            },
            Note::RewrittenPartition(table) => {
                for index in partitions::covering(schema, table) {
                    Leaves { schema, index }.renew(table);
                }
            }
            Note::Shrinking(index) => stale.add(index, Rebuild::IfNeeded),
        }
    }
    rebuild_for_types(schema, &retyped, &mut stale)?;
    let mut stale = stale.0.into_iter().filter(|&(index, _)| schema.is_psi_index(index.into()));
    let mut refresh = || {
        stale.try_for_each(|(index, rebuild)| partitions::refresh(schema, index.into(), rebuild))
    };
    match notes.iter().any(|note| matches!(note, Note::Reindexed(_))) {
        true => session::under_statement_timeout(refresh),
        false => refresh(),
    }
}

/// Takes an index's grants and audit records along to its new name.
pub fn follow_rename(schema: Schema, table: Oid, old: &str, new: &str) -> Result<()> {
    grants::rename_index(schema, table, old, new);
    former_names::renamed(schema, table, old, new)
}

impl Stale {
    fn add(&mut self, index: Oid, rebuild: Rebuild) {
        let due = self.0.entry(root_of(index).to_u32()).or_insert(rebuild);
        *due = rebuild.max(*due);
    }
}

/// A partitioned table has no build to give it its triggers, and no event trigger runs yet.
fn attach_triggers_for_upgrade(schema: Schema, notes: &[Note]) {
    for note in notes {
        if let Note::Relation(index) = *note
            && schema.is_psi_index(index)
            && let Some(table) = catalog::table_of_index(index).and_then(open_table)
        {
            triggers::attach(schema, &table);
        }
    }
}

/// Refuses a definition that could not be built, and builds an index that has no storage:
/// `ALTER COLUMN TYPE` can give an index a new OID without building it, and a detached
/// partition's index has had none.
fn check_index(schema: Schema, index: Oid, stale: &mut Stale) -> Result<()> {
    let Some(open) = OpenIndex::lock(schema, index) else { return Ok(()) };
    definition::check_table(&open.table)?;
    Definition::of(&open.relation)?;
    if repack::original_of(schema, &open.relation).is_some() {
        return Ok(());
    }
    if open.relation.is_partitioned() || open.relation.is_partition() {
        if !open.relation.is_valid() {
            // Its failed build has left nothing but a log.
            partitions::retire(schema, index);
        }
        stale.add(index, Rebuild::IfNeeded);
        return Ok(());
    }
    if metapage::read(&open.relation).is_none() {
        // Writers log by the declared options until the build; none may straddle a change.
        Lock::AccessExclusive.acquire(index);
    }
    let lacks_storage = open.relation.is_valid()
        && storage::find_build(schema, index, &Snapshot::latest()).is_none();
    drop(open);
    if lacks_storage {
        Relation::reindex(index);
    }
    Ok(())
}

/// For a rename of which no event trigger heard. The index had that name at the note in that
/// position, and kept its next until the next such note.
fn follow_unseen_rename(
    schema: Schema,
    index: Oid,
    name: &str,
    notes: &[Note],
    position: usize,
) -> Result<()> {
    if notes.iter().any(|note| matches!(note, Note::RenameSeen(seen) if *seen == index)) {
        return Ok(());
    }
    let next = notes[position + 1..].iter().find_map(|note| match note {
        Note::Named { index: same, name } if *same == index => Some((None, name.clone())),
        Note::DroppedIndex(gone) if gone.index == index => {
            Some((Some(gone.table), gone.name.clone()))
        }
        _ => None,
    });
    let (table, next) = next.unwrap_or_else(|| (None, catalog::name_of(index)));
    match table.or_else(|| catalog::table_of_index(index)) {
        Some(table) if next != name => follow_rename(schema, table, name, &next),
        _ => Ok(()),
    }
}

fn warn_of_child(schema: Schema, child: Oid, parent: Oid) {
    if catalog::relation(child).is_some_and(|child| !child.is_partition)
        && inheritance::tree(parent, &Snapshot::latest()).contains(&child)
        && let Some(parent) = open_table(parent)
    {
        coverage::warn_of_gap(schema, &parent);
    }
}

/// The indexes that this transaction dropped before the library was there to hear of it.
fn unseen_drops(schema: Schema, notes: &[Note]) -> Vec<DroppedIndex> {
    let is_noted = |index| {
        notes.iter().any(|note| matches!(note, Note::DroppedIndex(noted) if noted.index == index))
    };
    let mut indexes = partitions::stored_indexes(schema);
    indexes.retain(|&index| !schema.is_psi_index(index) && !is_noted(index));
    let before = Snapshot::without_own_writes();
    let describe = |index| {
        let (table, name) = catalog::index_at(index, &before)?;
        let (concurrently, is_internal) = (false, false);
        Some(DroppedIndex { index, table, name, root: index, concurrently, is_internal })
    };
    indexes.into_iter().filter_map(describe).collect()
}

fn clean_up_after(schema: Schema, dropped: &DroppedIndex, stale: &mut Stale) {
    let DroppedIndex { index, table, ref name, root, is_internal, .. } = *dropped;
    sweep_storage(schema, index);
    let namesake = (Target { table, name: name.clone() }).find();
    let has_namesake = namesake.is_some();
    if has_namesake && !is_internal {
        // Without the event triggers, it was dropped and made again before anything was settled.
        grants::revoke_all(schema, table, name);
    } else {
        grants::forget_index(schema, table, name);
    }
    // `ALTER COLUMN TYPE` and `REINDEX CONCURRENTLY` drop an index only to replace it.
    let is_replaced = is_internal && (has_namesake || Statement::running_reindex().is_some());
    if !is_replaced {
        former_names::dropped(schema, table, name);
    } else if let Some(open) = namesake.and_then(|index| OpenIndex::lock(schema, index)) {
        grants::dimensions::review(&open);
    }
    release_table(schema, table);
    if root != index {
        stale.add(root, Rebuild::IfNeeded);
    } else {
        retire_replacements(schema, table);
    }
}

fn release_table(schema: Schema, table: Oid) {
    if let Some(table) = open_table(table) {
        triggers::detach(schema, &table);
    }
}

/// `REINDEX CONCURRENTLY` stores for a partition's new index until it is swapped for the old.
fn retire_replacements(schema: Schema, table: Oid) {
    if Statement::running_reindex().is_some() {
        for index in indexes_of(schema, table) {
            if catalog::relation(index).is_some_and(|info| info.is_partition) {
                partitions::retire(schema, index);
            }
        }
    }
}

fn indexes_of(schema: Schema, table: Oid) -> Vec<Oid> {
    open_table(table).map_or(Vec::new(), |table| schema.indexes_of(&table))
}

fn open_table(table: Oid) -> Option<Relation> {
    Relation::open(table, Lock::AccessShare)
}

/// Removes the storage of a dropped index, and of any that went while event triggers were off.
fn sweep_storage(schema: Schema, dropped: Oid) {
    let mut indexes = partitions::stored_indexes(schema);
    indexes.retain(|&index| index != dropped);
    for index in indexes.into_iter().chain([dropped]) {
        // Taking the lock also brings the caches up to date, hence the second look.
        let is_gone = || !schema.is_psi_index(index);
        if is_gone() && storage::write_lock(index).try_acquire() && is_gone() {
            partitions::clear(schema, index);
        }
    }
}

/// The stored text of an INCLUDE value must be what deleting its row would log.
fn rebuild_for_types(schema: Schema, types: &[Oid], stale: &mut Stale) -> Result<()> {
    if types.is_empty() {
        return Ok(());
    }
    for index in storage::built_indexes(schema) {
        let columns = catalog::column_types(index);
        if !columns.iter().any(|column| types.iter().any(|&ty| column.contains(ty))) {
            continue;
        }
        match catalog::relation(index) {
            Some(info) if info.is_partitioned || info.is_partition => {
                stale.add(index, Rebuild::WithoutWriters);
            }
            _ => rebuild::refill(schema, index)?,
        }
    }
    Ok(())
}

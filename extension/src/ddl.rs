//! Keeping triggers, storage and grants in step with DDL.
//!
//! The event triggers make sure that this library is loaded before any DDL runs. Its
//! object-access hook then notes what the statement touches, which catches what `sql_drop` and
//! `ambuild` miss, and the notes are acted on once the catalogs are consistent again: at the
//! statement's end, or before the commit for `REINDEX`, which fires no event trigger.

use std::cell::RefCell;

use pgpsi::Result;

use crate::definition::{self, Definition};
use crate::index::OpenIndex;
use crate::pg::hooks::{ObjectChange, Stage, Statement};
use crate::pg::session::Subtransaction;
use crate::pg::{Call, Lock, Oid, Relation, Snapshot, Value, catalog, metapage, session};
use crate::schema::{ACCESS_METHOD, Schema};
use crate::storage::{self, Storage};
use crate::{grants, log};

thread_local! {
    static NOTES: RefCell<Vec<Note>> = const { RefCell::new(Vec::new()) };
    /// Where each running `ALTER TABLE` began. DDL nested in one sees it half done.
    static ALTERING: RefCell<Vec<Subtransaction>> = const { RefCell::new(Vec::new()) };
}

/// Something to look at again. A savepoint may have undone it since.
enum Note {
    Changed(ObjectChange),
    DroppedIndex {
        index: Oid,
        table: Oid,
        name: String,
        concurrently: bool,
    },
    /// A table that was given the trigger for an index that may not come.
    Table(Oid),
    /// A type whose values are now printed differently.
    Type(Oid),
}

/// `psi.before_ddl`
pub fn before(call: &Call) -> Result<Option<Value>> {
    let schema = Schema::get()?;
    match Statement::of(call)? {
        // The trigger comes before the index, so that a concurrent build misses no write. Its
        // lock comes before the build's weaker one, or two builds would deadlock over it.
        Statement::CreateIndex { table, method, concurrently } if method == ACCESS_METHOD => {
            let lock =
                if concurrently { Lock::ShareUpdateExclusive } else { Lock::ShareRowExclusive };
            if let Some(table) = Relation::open(table.lock_as_owner(lock), lock) {
                definition::check_table(&table)?;
                log::attach_trigger(schema, &table);
                note(Note::Table(table.oid()));
            }
        }
        Statement::RenameRelation { relation, new_name }
            if schema.is_psi_index(relation.peek()) =>
        {
            let index = relation.lock_as_owner(Lock::ShareUpdateExclusive);
            if let Some((table, index)) =
                catalog::table_of_index(index).zip(catalog::relation(index))
            {
                grants::rename_index(schema, table, &index.name, &new_name);
            }
        }
        Statement::RenameEnumValue { ty } => note(Note::Type(ty)),
        Statement::AlterTable => {
            ALTERING.with_borrow_mut(|open| open.push(Subtransaction::current()))
        }
        _ => {}
    }
    Ok(Some(Value::void()))
}

/// `psi.after_ddl`
pub fn after(call: &Call) -> Result<Option<Value>> {
    let mut altering = ALTERING.take();
    altering.retain(|began| began.is_active());
    if matches!(Statement::of(call)?, Statement::AlterTable) {
        altering.pop();
    }
    let is_outermost = altering.is_empty();
    ALTERING.set(altering);
    if is_outermost {
        settle()?;
    }
    Ok(Some(Value::void()))
}

pub fn object_changed(change: ObjectChange) {
    let ObjectChange::Dropping { relation: index, concurrently } = change else {
        return note(Note::Changed(change));
    };
    if Schema::find().is_some_and(|schema| schema.is_psi_index(index))
        && let Some((table, info)) = catalog::table_of_index(index).zip(catalog::relation(index))
    {
        note(Note::DroppedIndex { index, table, name: info.name, concurrently });
    }
}

pub fn transaction_ending(stage: Stage) -> Result<()> {
    ALTERING.take();
    match stage {
        Stage::BeforeCommit | Stage::BeforePrepare => {
            // With the event triggers off, rows may have been written since a trigger was
            // disabled. It then stays so, and readers refuse.
            let is_trigger = |note: &Note| matches!(note, Note::Changed(ObjectChange::Trigger(_)));
            NOTES.with_borrow_mut(|notes| notes.retain(|note| !is_trigger(note)));
            settle()?;
        }
        // Only a concurrent drop is still noted, and it goes on in the next transaction.
        Stage::Committed => {}
        Stage::Abandoned => drop(NOTES.take()),
    }
    Ok(())
}

fn note(note: Note) {
    NOTES.with_borrow_mut(|notes| notes.push(note));
}

fn settle() -> Result<()> {
    let notes = NOTES.take();
    // pg_upgrade creates the extension's tables among the others, and fills them afterwards.
    if notes.is_empty() || session::is_binary_upgrade() {
        return Ok(());
    }
    session::next_command();
    let Some(schema) = Schema::find() else { return Ok(()) };
    let mut retyped = Vec::new();
    for item in notes {
        match item {
            Note::Changed(ObjectChange::Relation(index)) if schema.is_psi_index(index) => {
                check_index(schema, index)?
            }
            Note::Changed(ObjectChange::Columns(relation)) => {
                retyped.extend(catalog::relation(relation).map(|info| info.row_type));
            }
            Note::Changed(ObjectChange::Trigger(trigger)) => {
                if let Some(table) = catalog::table_of_trigger(trigger).and_then(open_table)
                    && !schema.indexes_of(&table).is_empty()
                {
                    log::attach_trigger(schema, &table);
                }
            }
            Note::Changed(_) => {}
            Note::DroppedIndex { index, table, ref name, concurrently } => {
                if !schema.is_psi_index(index) {
                    sweep_storage(schema, index);
                    grants::forget_index(schema, table, name);
                    release_table(schema, table);
                } else if concurrently {
                    note(item);
                }
            }
            Note::Table(table) => release_table(schema, table),
            Note::Type(ty) => retyped.push(ty),
        }
    }
    rebuild_for_types(schema, &retyped);
    Ok(())
}

/// Refuses a definition that could not be built, and builds an index that has no storage:
/// `ALTER COLUMN TYPE` can give an index a new OID without building it.
fn check_index(schema: Schema, index: Oid) -> Result<()> {
    let Some(open) = OpenIndex::lock(schema, index) else { return Ok(()) };
    definition::check_table(&open.table)?;
    Definition::of(&open.relation)?;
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

fn release_table(schema: Schema, table: Oid) {
    if let Some(table) = open_table(table) {
        log::detach_trigger(schema, &table);
    }
}

fn open_table(table: Oid) -> Option<Relation> {
    Relation::open(table, Lock::AccessShare)
}

/// Removes the storage of a dropped index, and of any that went while event triggers were off.
fn sweep_storage(schema: Schema, dropped: Oid) {
    let mut indexes = storage::built_indexes(schema);
    indexes.retain(|&index| index != dropped);
    for index in indexes.into_iter().chain([dropped]) {
        // Taking the lock also brings the caches up to date, hence the second look.
        let is_gone = || !schema.is_psi_index(index);
        if is_gone() && storage::write_lock(index).try_acquire() && is_gone() {
            Storage::for_writing(schema, index, &Snapshot::latest()).clear();
            session::next_command();
        }
    }
}

/// The stored text of an INCLUDE value must be what deleting its row would log.
fn rebuild_for_types(schema: Schema, types: &[Oid]) {
    if types.is_empty() {
        return;
    }
    for index in storage::built_indexes(schema) {
        let columns = catalog::column_types(index);
        if columns.iter().any(|column| types.iter().any(|&ty| column.contains(ty))) {
            Relation::reindex(index);
        }
    }
}

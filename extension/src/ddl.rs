//! Keeping triggers, storage and grants in step with DDL.
//!
//! The event triggers make sure that this library is loaded before any DDL runs. Its
//! object-access hook then notes what the statement touches, which catches what `sql_drop` and
//! `ambuild` miss, and the notes are acted on once the catalogs are consistent again: at the
//! statement's end, or before the commit for `REINDEX`, which fires no event trigger.

use std::cell::RefCell;
use std::collections::BTreeMap;

use pgpsi::{Error, ErrorKind, Result};

use crate::definition::{self, Definition};
use crate::index::OpenIndex;
use crate::leaves::Leaves;
use crate::partitions::{self, Rebuild, statements};
use crate::pg::hooks::{ObjectChange, Stage};
use crate::pg::session::Subtransaction;
use crate::pg::statement::{Action, Statement};
use crate::pg::{Call, Lock, Oid, Relation, Snapshot, Value};
use crate::pg::{catalog, inheritance, metapage, metarow, session};
use crate::schema::{ACCESS_METHOD, Schema};
use crate::{grants, log, storage};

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
        /// The top of its tree of partitions.
        root: Oid,
        concurrently: bool,
    },
    /// A table that was given the trigger for an index that may not come.
    Table(Oid),
    /// A type whose values are now printed differently.
    Type(Oid),
    /// A partition that has had a psi index built.
    IndexedPartition(Oid),
    /// Likewise, by `ALTER TABLE`, whose rewrite hides the rows from older snapshots.
    RewrittenPartition(Oid),
    /// A partitioned index that is about to lose a partition.
    Shrinking(Oid),
}

/// The partitioned indexes to bring up to date, each once however many notes concern it.
#[derive(Default)]
struct Stale(BTreeMap<u32, Rebuild>);

/// `psi.before_ddl`
pub fn before(call: &Call) -> Result<Option<Value>> {
    let schema = Schema::get()?;
    match Statement::of(call)? {
        // The trigger comes before the index, so that a concurrent build misses no write. Its
        // lock comes before the build's weaker one, or two builds would deadlock over it.
        Statement::CreateIndex { table, method, concurrently } if method == ACCESS_METHOD => {
            let lock =
                if concurrently { Lock::ShareUpdateExclusive } else { Lock::ShareRowExclusive };
            let top = table.lock_as_owner(lock);
            let recurses = table.recurses()
                && !concurrently
                && catalog::relation(top).is_some_and(|top| top.is_partitioned);
            let tables = if recurses { inheritance::lock_tree(top, lock) } else { vec![top] };
            for table in tables.into_iter().filter_map(|table| Relation::open(table, lock)) {
                definition::check_table(&table)?;
                log::attach_triggers(schema, &table);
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
        Statement::AlterTable { relation, action } => {
            ALTERING.with_borrow_mut(|open| open.push(Subtransaction::current()));
            match action {
                Action::Detach { partition, concurrently } => {
                    let indexes = statements::detach(schema, &relation, &partition, concurrently)?;
                    indexes.into_iter().map(Note::Shrinking).for_each(note);
                }
                Action::SetOptions(changes) => statements::set_options(schema, &relation, changes)?,
                _ => {}
            }
        }
        Statement::DropTables(tables) => {
            statements::drop_tables(schema, &tables)?
                .into_iter()
                .map(Note::Shrinking)
                .for_each(note);
        }
        Statement::Refresh(view) if Some(view.peek()) == metarow::relation() => {
            return Err(Error::new(ErrorKind::Unsupported, "cannot refresh psi.secrets")
                .with_detail(
                    "It holds the secrets of partitioned psi indexes, not a query's rows.",
                ));
        }
        _ => {}
    }
    Ok(Some(Value::void()))
}

/// `psi.after_ddl`
pub fn after(call: &Call) -> Result<Option<Value>> {
    let mut altering = ALTERING.take();
    altering.retain(|began| began.is_active());
    match Statement::of(call)? {
        Statement::AlterTable { action, .. } => {
            altering.pop();
            // The hook does not hear of an index that is attached.
            if let Action::Attach { partition } = action {
                note(Note::Changed(ObjectChange::Relation(partition.peek())));
            }
        }
        // Not before the statement, when nothing has yet checked that the user owns the type.
        Statement::RenameEnumValue { ty } => note(Note::Type(ty)),
        _ => {}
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
        let root = partitions::root_of(index);
        note(Note::DroppedIndex { index, table, name: info.name, root, concurrently });
    }
}

pub fn partition_indexed(table: Oid) {
    let is_altering = ALTERING.with_borrow(|open| open.iter().any(|began| began.is_active()));
    note(if is_altering { Note::RewrittenPartition(table) } else { Note::IndexedPartition(table) });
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
    for item in notes {
        match item {
            Note::Changed(ObjectChange::Relation(index)) if schema.is_psi_index(index) => {
                check_index(schema, index, &mut stale)?
            }
            Note::Changed(ObjectChange::Parent { child, parent }) => {
                for index in partitions::covering(schema, parent) {
                    stale.add(index, Rebuild::IfNeeded);
                }
                for index in indexes_of(schema, child) {
                    check_index(schema, index, &mut stale)?;
                }
            }
            Note::Changed(ObjectChange::Columns(relation)) => {
                retyped.extend(catalog::relation(relation).map(|info| info.row_type));
            }
            Note::Changed(ObjectChange::Trigger(trigger)) => {
                if let Some(table) = catalog::table_of_trigger(trigger).and_then(open_table)
                    && !schema.indexes_of(&table).is_empty()
                {
                    log::attach_triggers(schema, &table);
                }
            }
            Note::Changed(_) => {}
            Note::DroppedIndex { index, table, ref name, root, concurrently } => {
                if !schema.is_psi_index(index) {
                    sweep_storage(schema, index);
                    grants::forget_index(schema, table, name);
                    release_table(schema, table);
                    if root != index {
                        stale.add(root, Rebuild::IfNeeded);
                    } else {
                        retire_replacements(schema, table);
                    }
                } else if concurrently {
                    note(item);
                }
            }
            Note::Table(table) => release_table(schema, table),
            Note::Type(ty) => retyped.push(ty),
            Note::IndexedPartition(table) => {
                for index in statements::due_for_reindex(schema, table) {
                    stale.add(index, Rebuild::Always);
                }
            }
            Note::RewrittenPartition(table) => {
                for index in partitions::covering(schema, table) {
                    Leaves { schema, index }.renew(table);
                }
            }
            Note::Shrinking(index) => stale.add(index, Rebuild::IfNeeded),
        }
    }
    rebuild_for_types(schema, &retyped, &mut stale);
    let mut stale = stale.0.into_iter().filter(|&(index, _)| schema.is_psi_index(index.into()));
    stale.try_for_each(|(index, rebuild)| partitions::refresh(schema, index.into(), rebuild))
}

impl Stale {
    fn add(&mut self, index: Oid, rebuild: Rebuild) {
        let due = self.0.entry(partitions::root_of(index).to_u32()).or_insert(rebuild);
        *due = rebuild.max(*due);
    }
}

/// A partitioned table has no build to give it its triggers, and no event trigger runs yet.
fn attach_triggers_for_upgrade(schema: Schema, notes: &[Note]) {
    for note in notes {
        if let Note::Changed(ObjectChange::Relation(index)) = *note
            && schema.is_psi_index(index)
            && let Some(table) = catalog::table_of_index(index).and_then(open_table)
        {
            log::attach_triggers(schema, &table);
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

fn release_table(schema: Schema, table: Oid) {
    if let Some(table) = open_table(table) {
        log::detach_triggers(schema, &table);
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
fn rebuild_for_types(schema: Schema, types: &[Oid], stale: &mut Stale) {
    if types.is_empty() {
        return;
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
            _ => Relation::reindex(index),
        }
    }
}

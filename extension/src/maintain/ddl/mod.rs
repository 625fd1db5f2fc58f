//! Keeping triggers, storage and grants in step with DDL.
//!
//! The event triggers make sure that this library is loaded before any DDL runs. Its
//! object-access hook then notes what the statement touches, which catches what `sql_drop` and
//! `ambuild` miss, and the notes are acted on once the catalogs are consistent again: at the
//! statement's end, or before the commit for `REINDEX`, which fires no event trigger.

mod settle;

use std::cell::RefCell;

use pgpsi_core::{Condition, Error, ErrorKind, Result};

use super::notes::{DroppedIndex, NOTES, Note, note};
use super::partitions::statements;
use super::rebuild;
use super::triggers::{self, Touched};
use crate::index::leaves::root_of;
use crate::index::{OpenIndex, basis, coverage, definition};
use crate::pg::hooks::{ObjectChange, Stage};
use crate::pg::session::{self, Subtransaction};
use crate::pg::statement::{Action, Statement};
use crate::pg::{
    Call, Lock, Oid, Relation, Value, access_method, call, catalog, inheritance, metarow,
};
use crate::schema::{ACCESS_METHOD, Schema};
use crate::serve::grants::dimensions;
use settle::{follow_rename, settle};

thread_local! {
    /// Where each running `ALTER TABLE` began. DDL nested in one sees it half done.
    static ALTERING: RefCell<Vec<Subtransaction>> = const { RefCell::new(Vec::new()) };
}

pub fn library_loaded() {
    if catalog::is_event_trigger_off("psi_before_ddl") {
        note(Note::LoadedLate);
    }
}

/// `psi.before_ddl`
pub fn before(call: &Call) -> Result<Option<Value>> {
    let schema = Schema::get()?;
    if !is_altering() {
        leave_triggers_disabled();
    }
    let statement = Statement::of(call)?;
    if !matches!(statement, Statement::DropIndexConcurrently) {
        basis::adopt_from_old_cluster(schema);
    }
    match statement {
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
                coverage::check_new_index(&table)?;
                match concurrently {
                    true => triggers::attach_concurrently(schema, &table)?,
                    false => triggers::attach(schema, &table),
                }
                note(Note::Table(table.oid()));
            }
        }
        Statement::RenameRelation { relation, new_name }
            if schema.is_psi_index(relation.peek()) =>
        {
            let index = relation.lock_as_owner(Lock::ShareUpdateExclusive);
            if let Some((table, info)) =
                catalog::table_of_index(index).zip(catalog::relation(index))
            {
                follow_rename(schema, table, &info.name, &new_name)?;
                note(Note::RenameSeen(index));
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
        Statement::CreateUnfiredTrigger(table)
            if schema.contains(table.peek()) && !session::is_running_extension_script() =>
        {
            return Err(triggers::would_not_fire(&catalog::name_of(table.peek())));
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
    let schema = Schema::get()?;
    let mut altering = ALTERING.take();
    altering.retain(|began| began.is_active());
    match Statement::of(call)? {
        Statement::AlterTable { action, .. } => {
            altering.pop();
            // The hook does not hear of an index that is attached.
            if let Action::Attach { partition } = action {
                note(Note::Relation(partition.peek()));
            }
        }
        Statement::CreateTable => drop_unfit_copies(schema),
        // Not before the statement, when nothing has yet checked that the user owns the type.
        Statement::RenameEnumValue { ty, old, new } => {
            dimensions::follow_label(schema, ty, &old, &new)?;
            note(Note::Type(ty));
        }
        _ => {}
    }
    let is_outermost = altering.is_empty();
    ALTERING.set(altering);
    if is_outermost {
        settle()?;
        session::next_command();
        for index in basis::review(schema) {
            rebuild::rebuild_or_suspend(schema, index)?;
        }
    }
    Ok(Some(Value::void()))
}

pub fn object_changed(change: ObjectChange) {
    let psi_index = |index| {
        Schema::find().filter(|schema| schema.is_psi_index(index))?;
        catalog::table_of_index(index).zip(catalog::relation(index))
    };
    let our_trigger = |trigger| Touched::of(Schema::find()?, trigger);
    let item = match change {
        ObjectChange::Relation(relation) => {
            // The catalogs still show it as it was.
            if let Some((_, info)) = psi_index(relation) {
                note(Note::Named { index: relation, name: info.name });
            }
            Some(Note::Relation(relation))
        }
        ObjectChange::Dropping { relation: index, concurrently, is_internal } => psi_index(index)
            .map(|(table, info)| {
                let (name, root) = (info.name, root_of(index));
                let dropped = DroppedIndex { index, table, name, root, concurrently, is_internal };
                Note::DroppedIndex(dropped)
            }),
        ObjectChange::Columns(relation) => Some(Note::Columns(relation)),
        ObjectChange::Trigger(trigger) => our_trigger(trigger).map(Note::AlteredTrigger),
        ObjectChange::DroppingTrigger(trigger) => our_trigger(trigger).map(Note::DroppedTrigger),
        ObjectChange::Parent { child, parent } => Some(Note::Parent { child, parent }),
    };
    item.into_iter().for_each(note);
}

pub fn partition_indexed(table: Oid) {
    note(if is_altering() {
        Note::RewrittenPartition(table)
    } else {
        Note::IndexedPartition(table)
    });
}

pub fn transaction_ending(stage: Stage) -> Result<()> {
    ALTERING.take();
    match stage {
        Stage::BeforeCommit | Stage::BeforePrepare => {
            leave_triggers_disabled();
            settle()?;
        }
        // Only a concurrent drop or a `REINDEX` of partitions is still noted, and it goes on
        // in the next transaction.
        Stage::Committed => {}
        Stage::Abandoned => drop(NOTES.take()),
    }
    Ok(())
}

fn is_altering() -> bool {
    ALTERING.with_borrow(|open| open.iter().any(|began| began.is_active()))
}

/// With the event triggers off, rows may have been written since an earlier statement disabled a
/// trigger. It then stays so, and readers refuse.
fn leave_triggers_disabled() {
    let is_disabling = |note: &Note| matches!(note, Note::AlteredTrigger(it) if it.was_firing);
    NOTES.with_borrow_mut(|notes| notes.retain(|note| !is_disabling(note)));
}

/// `LIKE` copies every index, also to a temporary or unlogged table, which can have no psi index.
fn drop_unfit_copies(schema: Schema) {
    session::next_command();
    let mut notes = NOTES.take();
    notes.retain(|note| {
        let Note::Relation(index) = *note else { return true };
        let open = schema.is_psi_index(index).then(|| OpenIndex::lock(schema, index)).flatten();
        let Some((table, kind)) = open
            .filter(|open| !open.relation.is_partition())
            .and_then(|open| Some((open.table.name(), open.table.unusual_kind()?)))
        else {
            return true;
        };
        access_method::drop_index(index);
        let notice = Condition::Notice.error(format!("not copying a psi index to \"{table}\""));
        call::inform(&notice.with_detail(format!("Psi indexes are not supported on {kind}.")));
        false
    });
    // The drops were noted too, and have left nothing to clean up.
    NOTES.set(notes);
}

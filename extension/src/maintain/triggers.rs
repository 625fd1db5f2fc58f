//! Keeping the triggers of an indexed table in place, and what follows if one was not.

use pgpsi_core::{Condition, Error, ErrorKind, Result};

use super::notes;
use crate::index::leaves::{Leaves, root_of};
use crate::index::storage;
use crate::pg::trigger::{self, Event};
use crate::pg::{Lock, Oid, Relation, Snapshot, queueing, session};
use crate::schema::Schema;

/// Makes sure that the table has its triggers, and that they fire. An index that has had to do
/// without one may have missed writes, and is rebuilt.
pub fn attach(schema: Schema, table: &Relation) {
    if !missing(schema, table).is_empty() {
        Lock::ShareRowExclusive.acquire(table.oid());
    }
    for (function, event) in missing(schema, table) {
        distrust(schema, table, event);
        match trigger::find(table, function, event) {
            Some(trigger) => notes::unnoted(|| trigger.enable_always(table)),
            None => trigger::create(table, function, event),
        }
    }
}

/// [`attach`] for `CREATE INDEX CONCURRENTLY`, which promises not to hold writers up.
pub fn attach_concurrently(schema: Schema, table: &Relation) -> Result<()> {
    if !missing(schema, table).is_empty() {
        queueing::acquire_politely(Lock::ShareRowExclusive, table.oid())?;
    }
    attach(schema, table);
    Ok(())
}

/// The triggers that the table needs, and that are absent or do not fire.
fn missing(schema: Schema, table: &Relation) -> Vec<(Oid, Event)> {
    let is_missing = |&(function, event): &(Oid, Event)| {
        let is_needed = match event {
            Event::Write => !table.is_partitioned(),
            _ => table.is_partitioned() || table.is_partition(),
        };
        is_needed && !trigger::find(table, function, event).is_some_and(|it| it.fires_always)
    };
    schema.triggers().into_iter().filter(is_missing).collect()
}

/// Removes the triggers from a table that has no psi index.
///
/// `DROP INDEX CONCURRENTLY` promises not to block others, so if they are using the table the
/// triggers stay, with nothing to do.
pub fn detach(schema: Schema, table: &Relation) {
    for (function, event) in schema.triggers() {
        let idle = || {
            trigger::find(table, function, event).filter(|_| schema.indexes_of(table).is_empty())
        };
        if idle().is_some()
            && Lock::AccessExclusive.try_acquire(table.oid())
            && let Some(trigger) = idle()
        {
            trigger.remove();
        }
    }
}

/// One of these triggers, as it was before a statement altered or dropped it.
#[derive(Clone, Copy)]
pub struct Touched {
    pub table: Oid,
    function: Oid,
    event: Event,
    pub was_firing: bool,
}

impl Touched {
    /// `None` for any other trigger. The statement's change must not be visible yet.
    pub fn of(schema: Schema, trigger: Oid) -> Option<Self> {
        let found = trigger::describe_internal(trigger)?;
        let mut ours = schema.find_triggers()?.into_iter();
        let (function, event) = ours.find(|&(function, event)| found.is(function, event))?;
        Some(Self { table: found.table, function, event, was_firing: found.fires_always })
    }

    /// Switches it back on. If it was firing when the statement began, it has missed nothing.
    pub fn undo_alteration(self, schema: Schema) {
        let Some(table) = self.indexed_table(schema) else { return };
        if !self.was_firing {
            distrust(schema, &table, self.event);
        }
        if let Some(trigger) = trigger::find(&table, self.function, self.event)
            && !trigger.fires_always
        {
            notes::unnoted(|| trigger.enable_always(&table));
        }
    }

    /// Fails if it is gone, and the indexes that it served are not.
    pub fn refuse_drop(self, schema: Schema) -> Result<()> {
        match self.indexed_table(schema) {
            Some(table) if trigger::find(&table, self.function, self.event).is_none() => {
                let message = format!("cannot drop a psi trigger of table \"{}\"", table.name());
                Err(Condition::StillNeeded
                    .error(message)
                    .with_detail("It keeps the table's psi indexes current.")
                    .with_hint("Drop those indexes, and the trigger goes with them."))
            }
            _ => Ok(()),
        }
    }

    fn indexed_table(self, schema: Schema) -> Option<Relation> {
        Relation::open(self.table, Lock::AccessShare)
            .filter(|table| !schema.indexes_of(table).is_empty())
    }
}

/// The error for a trigger on one of the extension's tables that its writes would not fire.
pub fn would_not_fire(table: &str) -> Error {
    Error::new(ErrorKind::Unsupported, format!("cannot have such a trigger on psi.{table}"))
        .with_detail("The extension's own writes would not fire it.")
        .with_hint(
            "Use an AFTER ... FOR EACH ROW trigger that is not deferrable, and has no list of \
             columns and no transition table.",
        )
}

/// Takes out of service, and has rebuilt, each index that relied on that trigger of the table.
fn distrust(schema: Schema, table: &Relation, event: Event) {
    // pg_upgrade fills the extension's tables later.
    if session::is_binary_upgrade() {
        return;
    }
    for index in schema.indexes_of(table) {
        let root = root_of(index);
        let relied = match root == index {
            true => matches!(event, Event::Write),
            false => Leaves { schema, index: root }.contains(table.oid(), &Snapshot::latest()),
        };
        if relied && storage::find_build(schema, root, &Snapshot::latest()).is_some() {
            storage::write_lock(root).acquire();
            storage::forget_build(schema, root);
            notes::lacks_storage(root);
        }
    }
}

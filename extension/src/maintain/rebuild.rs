//! Rebuilds that nobody asked for by name: after a function was replaced, or at an upgrade.

use pgpsi_core::{Condition, ErrorKind, Result};

use super::build::{self, Source};
use super::partitions::{self, Rebuild};
use super::triggers;
use crate::index::basis::Basis;
use crate::index::{Metadata, OpenIndex, coverage, storage};
use crate::pg::access_method::Progress;
use crate::pg::attempt::attempt;
use crate::pg::{Call, Lock, Oid, Relation, Snapshot, Value, call, catalog, inheritance, session};
use crate::schema::Schema;

/// Rebuilds an index, plain or partitioned, while its table's writers wait.
///
/// A function may be broken between two steps of a migration. So if the build fails the statement
/// does not: the index answers nothing until its basis changes again, or until `REINDEX`.
pub fn rebuild_or_suspend(schema: Schema, index: Oid) -> Result<()> {
    // The locks come first, so that a deadlock or a time-out does fail the statement.
    let Some(table) = catalog::table_of_index(index) else { return Ok(()) };
    inheritance::lock_tree(table, Lock::ShareRowExclusive);
    let Some(info) = catalog::relation(index) else { return Ok(()) };
    if !info.is_partitioned {
        Lock::AccessExclusive.acquire(index);
    }
    storage::write_lock(index).acquire();
    let rebuilt = attempt(|| {
        if info.is_partitioned {
            return partitions::refresh(schema, index, Rebuild::WithoutWriters);
        }
        Relation::reindex(index);
        Ok(())
    });
    match rebuilt {
        Err(cause) if cause.kind() != ErrorKind::Canceled => {
            storage::forget_build(schema, index);
            Basis::of(index).replace_recorded(schema, index);
            call::warn(
                &Condition::Warning
                    .error(format!("could not rebuild psi index \"{}\": {cause}", info.name))
                    .with_detail("It answers no query until it is rebuilt.")
                    .with_hint("Mend the function, which rebuilds it, or run REINDEX."),
            );
            Ok(())
        }
        outcome => outcome,
    }
}

/// Fills a plain index's storage afresh, after a change in how its rows are logged.
///
/// `REINDEX` would lock the index, for which the table's readers wait as they plan. This keeps the
/// index's file, and with it the options and the secret, so only writers wait.
pub fn refill(schema: Schema, index: Oid) -> Result<()> {
    let Some(table) = catalog::table_of_index(index) else { return Ok(()) };
    Lock::ShareRowExclusive.acquire(table);
    let Some(open) = OpenIndex::lock(schema, index) else { return Ok(()) };
    let Some(Metadata { index: stored, .. }) = open.metadata().ok().filter(|metadata| {
        open.relation.is_valid() && metadata.index.layout.key.rules_are_current()
    }) else {
        drop(open);
        Relation::reindex(index);
        return Ok(());
    };
    open.require_settled()?;
    triggers::attach(schema, &open.table);
    storage::write_lock(index).acquire();
    storage::hold(schema);
    session::next_command();
    let snapshot = Snapshot::latest();
    let sources = Source::all(&open, &snapshot);
    Progress::of_build(&open.table, &open.relation, || {
        build::fill_under(schema, &open.relation, &stored, &sources, &snapshot).map(drop)
    })
}

/// For the script that upgrades from 0.1.0, which recorded no basis.
pub fn record_basis(call: &Call) -> Result<Option<Value>> {
    let open = OpenIndex::lock_as_owner(call.required(0, "index")?.oid())?;
    Basis::of(open.oid()).record(open.schema, open.oid());
    coverage::warn_of_gap(open.schema, &open.table);
    Ok(Some(Value::void()))
}

/// For upgrade scripts, in which `REINDEX` would refuse a partitioned index.
pub fn rebuild(call: &Call) -> Result<Option<Value>> {
    let index = OpenIndex::lock_as_owner(call.required(0, "index")?.oid())?.oid();
    rebuild_or_suspend(Schema::get()?, index).map(|()| Some(Value::void()))
}

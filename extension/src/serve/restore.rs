//! Rows that reach the extension's tables from outside: from a dump, or from a subscription.

use std::cell::RefCell;
use std::collections::BTreeSet;

use pgpsi_core::{Condition, Error, ErrorKind, Result};

use super::{former_names, grants};
use crate::pg::trigger::Firing;
use crate::pg::{Call, Oid, Value, call, catalog, session};

thread_local! {
    /// When the latest statement to miss something began, and what it has missed.
    static MISSED: RefCell<(i64, BTreeSet<String>)> = const { RefCell::new((0, BTreeSet::new())) };
}

/// `psi.role_ref_in`: a role that does not exist reads as no role, so that the other rows load.
pub fn read_role(call: &Call) -> Result<Option<Value>> {
    read_reference(call, "role", |name| match name {
        [role] => catalog::role(role),
        _ => None,
    })
}

/// `psi.table_ref_in`: likewise, for a table that a dump left out.
pub fn read_table(call: &Call) -> Result<Option<Value>> {
    read_reference(call, "table", |name| match name {
        [table] => catalog::visible_relation(table),
        [schema, table] => catalog::relation_in(catalog::schema(schema)?, table),
        _ => None,
    })
}

/// `psi.screen_grant`: the trigger on `psi.rights` and `psi.charges`. This library's own writes
/// do not fire it.
pub fn screen_grant(call: &Call) -> Result<Option<Value>> {
    let firing = Firing::of(call)?;
    let reference = |column| firing.column(column).map_or(Oid::INVALID, Value::oid);
    let (table, role) = (reference(grants::TABLE), reference(grants::ROLE));
    if [table, role].contains(&Oid::INVALID) { Ok(None) } else { screen_record(call) }
}

/// `psi.screen_former_name`: the trigger on `psi.former_names`.
pub fn screen_former_name(call: &Call) -> Result<Option<Value>> {
    let table = Firing::of(call)?.column(former_names::TABLE).map(Value::oid);
    if table == Some(Oid::INVALID) { Ok(None) } else { screen_record(call) }
}

/// `psi.screen_record`: the trigger on `psi.audit_records`, whose rows outlast roles and tables.
pub fn screen_record(call: &Call) -> Result<Option<Value>> {
    let firing = Firing::of(call)?;
    if session::is_applying_subscription() {
        return Ok(None);
    }
    // Otherwise pg_write_all_data could grant itself any index, and cover its tracks.
    if !session::is_superuser(session::user()) && !is_restoring_its_own(&firing) {
        return Err(Error::new(ErrorKind::Denied, "permission denied to change psi's own tables")
            .with_hint("Use psi.grant, psi.revoke and psi.prune_audit."));
    }
    Ok(Some(firing.proceed()))
}

/// `psi.screen_storage`: a publication `FOR ALL TABLES` also sends the publisher's own storage,
/// whose index OIDs mean something else here.
pub fn screen_storage(call: &Call) -> Result<Option<Value>> {
    let firing = Firing::of(call)?;
    Ok((!session::is_applying_subscription()).then(|| firing.proceed()))
}

/// Whether the database's owner adds a row for a table that it owns, or for one that is gone.
fn is_restoring_its_own(firing: &Firing) -> bool {
    let table = firing.column(grants::TABLE).and_then(|table| catalog::relation(table.oid()));
    firing.old_and_new().0.is_none()
        && session::owns_database()
        && table.is_none_or(|table| session::has_privileges_of(table.owner))
}

fn read_reference(
    call: &Call,
    kind: &str,
    find: impl FnOnce(&[String]) -> Option<Oid>,
) -> Result<Option<Value>> {
    let name = call.required(0, kind)?.text().into_owned();
    // This is how one prints that was gone before the dump.
    if name == "-" || name.bytes().all(|byte| byte.is_ascii_digit()) {
        return Ok(Some(Oid::INVALID.into()));
    }
    let found = catalog::split_name(&name).and_then(|parts| find(&parts));
    if found.is_none() && !session::is_applying_subscription() {
        warn_once(format!("skipping any psi grant of {kind} {name}, which does not exist"));
    }
    Ok(Some(found.unwrap_or(Oid::INVALID).into()))
}

/// An audit may name one role a million times.
fn warn_once(message: String) {
    const MOST_WARNINGS: usize = 1000;
    let is_new = MISSED.with_borrow_mut(|(statement, missed)| {
        if std::mem::replace(statement, session::statement_start()) != *statement {
            missed.clear();
        }
        missed.len() < MOST_WARNINGS && missed.insert(message.clone())
    });
    if is_new {
        call::warn(&Condition::Warning.error(message));
    }
}

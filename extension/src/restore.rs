//! Rows that reach the extension's tables from outside: from a dump, or from a subscription.

use pgpsi::{Error, ErrorKind, Result};

use crate::grants;
use crate::pg::trigger::Firing;
use crate::pg::{Call, Oid, Value, call, catalog, session};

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

/// `psi.screen_grant`: the trigger on `psi.rights`, which `psi.grant` itself does not fire.
pub fn screen_grant(call: &Call) -> Result<Option<Value>> {
    let firing = Firing::of(call)?;
    let reference = |column| firing.column(column).map_or(Oid::INVALID, Value::oid);
    let (table, role) = (reference(grants::TABLE), reference(grants::ROLE));
    if session::is_applying_subscription() || [table, role].contains(&Oid::INVALID) {
        return Ok(None);
    }
    // Otherwise pg_write_all_data could grant itself any index.
    if !session::is_superuser() {
        return Err(Error::new(ErrorKind::Denied, "permission denied for table rights")
            .with_hint("Use psi.grant and psi.revoke."));
    }
    Ok(Some(firing.proceed()))
}

/// `psi.screen_storage`: a publication `FOR ALL TABLES` also sends the publisher's own storage,
/// whose index OIDs mean something else here.
pub fn screen_storage(call: &Call) -> Result<Option<Value>> {
    let firing = Firing::of(call)?;
    Ok((!session::is_applying_subscription()).then(|| firing.proceed()))
}

fn read_reference(
    call: &Call,
    kind: &str,
    find: impl FnOnce(&[String]) -> Option<Oid>,
) -> Result<Option<Value>> {
    let name = call.required(0, kind)?;
    let found = catalog::split_name(&name.text()).and_then(|parts| find(&parts));
    if found.is_none() && !session::is_applying_subscription() {
        let message = format!("skipping a psi grant because {kind} {} does not exist", name.text());
        call::warn(&Error::remote("01000", message));
    }
    Ok(Some(found.unwrap_or(Oid::INVALID).into()))
}

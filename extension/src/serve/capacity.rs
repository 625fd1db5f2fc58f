//! The refusal of an index that has outgrown a grant's `capacity`.
//!
//! It shows that the index has more keys than that, and has no noise in it. So once a query has
//! found it so, the grant stays closed until the owner changes it. Otherwise a partner who can add
//! and remove keys could bring the index to the limit, and test any key for nothing.
//!
//! The mark of that is a row of `psi.charges` that costs nothing and never ends.

use pgpsi_core::grant::past_capacity;
use pgpsi_core::{Error, ErrorKind, Result};

use super::access::Target;
use super::budget::CHARGED_AT;
use super::grants::{self, Grant};
use crate::pg::table::Where;
use crate::pg::{Oid, Snapshot, Value, session};
use crate::schema::Schema;

/// The `timestamptz` infinity.
const NEVER: i64 = i64::MAX;

/// Fails if the partner could see that the grant is being closed, and stop that. Under
/// `SERIALIZABLE`, a second session of its own can make just the commit that closes it fail.
pub fn require_closable(paying: Option<&Grant>) -> Result<()> {
    if session::is_serializable() && paying.is_some_and(|grant| grant.rights.privacy.is_some()) {
        let message = "a query under epsilon cannot be opened in a serializable transaction";
        return Err(Error::new(ErrorKind::Unsupported, message)
            .with_hint("Begin it with BEGIN ISOLATION LEVEL READ COMMITTED, as the clients do."));
    }
    Ok(())
}

/// Fails if the grant that pays has a capacity, and is closed.
pub fn require_open(schema: Schema, target: &Target, paying: Option<&Grant>) -> Result<()> {
    match paying.and_then(|grant| Some((grant.role, grant.rights.privacy.as_ref()?))) {
        Some((role, privacy)) if is_closed(schema, target, role) => {
            Err(past_capacity(privacy.capacity))
        }
        _ => Ok(()),
    }
}

fn is_closed(schema: Schema, target: &Target, role: Oid) -> bool {
    schema.charges().read().last(&Snapshot::latest(), &mark(target, role), |_| ()).is_some()
}

/// The caller holds the lock for charges.
pub fn close(schema: Schema, target: &Target, role: Oid) {
    if !is_closed(schema, target, role) {
        let (table, name) = (target.table.into(), Value::name(&target.name));
        let row = [table, name, role.into(), NEVER.into(), 0_i64.into()];
        schema.charges().write().insert(&row.map(Some));
    }
}

pub fn reopen(schema: Schema, target: &Target, role: Oid) {
    schema.charges().write().delete(&Snapshot::latest(), &mark(target, role));
    session::next_command();
}

fn mark(target: &Target, role: Oid) -> [Where; 4] {
    let [table, name, role] = grants::of_role(target.table, &target.name, role);
    [table, name, role, Where::Equal(CHARGED_AT, NEVER.into())]
}

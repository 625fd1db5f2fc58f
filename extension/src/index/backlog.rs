//! Starting the merge that a restart has kept from happening.
//!
//! The count that starts merges is only a hint, which a crash loses and a stopped merge has
//! already taken. After a restart every backend is new, so each looks at the log itself, once.

use std::cell::RefCell;

use super::storage;
use crate::pg::{Oid, Relation, Snapshot, metapage, session, worker};
use crate::schema::Schema;

thread_local! {
    /// The indexes whose logs this backend has looked at.
    static SEEN: RefCell<Vec<Oid>> = const { RefCell::new(Vec::new()) };
}

/// Starts a background worker; false if no slot is free.
pub fn launch_merge(index: Oid) -> bool {
    worker::launch(c"psi merge", index)
}

/// On this backend's first use of an index: whether its log is due, and no merge of it is running
/// or has failed since the server was started.
pub fn is_forgotten(index: &Relation) -> bool {
    let oid = index.oid();
    if SEEN.with_borrow(|seen| seen.contains(&oid)) || session::is_on_standby() {
        return false;
    }
    SEEN.with_borrow_mut(|seen| seen.push(oid));
    let Some((schema, hint)) = Schema::find().zip(metapage::read_hint(index)) else { return false };
    if hint.tried_since == session::server_start() {
        return false;
    }
    // Reading the log would conflict with every other serializable writer.
    match session::is_serializable() {
        true => hint.changes >= hint.threshold.into(),
        false => storage::has_logged(schema, oid, &Snapshot::latest(), hint.threshold.into()),
    }
}

//! The mark of a confined role, which is membership of one other role.

use crate::pg::{Oid, catalog, roles, session};

/// The role whose members are confined.
pub const MARK: &str = "psi_confined";

/// A superuser cannot be confined, whatever it is a member of.
pub fn is_marked(role: Oid) -> bool {
    catalog::role(MARK).is_some_and(|mark| roles::is_member(role, mark))
        && !session::is_superuser(role)
}

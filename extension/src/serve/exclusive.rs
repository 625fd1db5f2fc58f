//! A role that holds a grant with `epsilon` holds no other on that table: a second one would show
//! what the noise hides, or double the budget.
//!
//! A role holds the grants of every role that it is a member of, inheriting or not, since it could
//! connect as that role. All the indexes of a tree of partitions count as those of one table.

use pgpsi_core::{Condition, Error, ErrorKind, Result};

use super::access::Target;
use super::grants::{EPSILON, INDEX_NAME, TABLE, role_of};
use crate::pg::{Oid, Snapshot, catalog, inheritance, roles, session};
use crate::schema::Schema;

/// As much of a grant as matters here.
struct Listed {
    index: Target,
    role: Oid,
    has_epsilon: bool,
}

/// For a grant that has just been stored: fails if any member of its role now holds too much.
pub fn require_for_members(schema: Schema, table: Oid, role: Oid) -> Result<()> {
    let grants = beside_epsilon(schema, table, |_| true);
    if grants.is_empty() {
        return Ok(());
    }
    for member in roles::members(role) {
        let Some((noisy, other)) = conflict(&grants, member) else { continue };
        let name = catalog::role_name(member).unwrap_or_default();
        let other = other.map_or("the rights of the table's owner".into(), Listed::to_string);
        return Err(Condition::NotReady
            .error(format!("role \"{name}\" cannot hold a grant with epsilon beside another"))
            .with_detail(format!("It would hold {noisy}, and {other}."))
            .with_hint(
                "Take the other grant or membership away first, or make a new login with \
                 psi.create_partner.",
            ));
    }
    Ok(())
}

/// For a query. Memberships, partitions and a restore can all change what a login holds.
pub fn require_for_login(schema: Schema, table: Oid) -> Result<()> {
    let login = session::authenticated_user();
    let grants = beside_epsilon(schema, table, |role| roles::is_member(login, role));
    if conflict(&grants, login).is_none() {
        return Ok(());
    }
    let name = catalog::role_name(login).unwrap_or_default();
    let message = format!("role \"{name}\" holds a grant with epsilon beside another");
    Err(Error::new(ErrorKind::Denied, message).with_detail(
        "Both are on this table. Neither is served until its owner revokes one, or the role's \
         membership that brings it ends.",
    ))
}

/// The grants to such roles on the table's tree; none, unless one has `epsilon`.
fn beside_epsilon(schema: Schema, table: Oid, is_wanted: impl Fn(Oid) -> bool) -> Vec<Listed> {
    let snapshot = Snapshot::latest();
    let grants = schema.rights().read().collect(&snapshot, &[], |row| {
        is_wanted(role_of(row)).then(|| Listed {
            index: Target {
                table: row.value(TABLE).oid(),
                name: row.value(INDEX_NAME).text().into_owned(),
            },
            role: role_of(row),
            has_epsilon: row.get_if_added(EPSILON).is_some(),
        })
    });
    let mut grants: Vec<_> = grants.into_iter().flatten().collect();
    let any_epsilon = |grants: &[Listed]| grants.iter().any(|grant| grant.has_epsilon);
    if any_epsilon(&grants) {
        let root = inheritance::root(table, &snapshot);
        grants.retain(|Listed { index, role, .. }| {
            // A restore may leave the grants of an index that it never built.
            inheritance::root(index.table, &snapshot) == root
                && index.find().is_some()
                && catalog::role_exists(*role)
        });
    }
    if any_epsilon(&grants) { grants } else { Vec::new() }
}

/// A grant with `epsilon` that the role holds, and another; `None` stands for the owner's rights,
/// which a member of a superuser can take too. A superuser itself is nobody's partner.
fn conflict(grants: &[Listed], role: Oid) -> Option<(&Listed, Option<&Listed>)> {
    if session::is_superuser(role) {
        return None;
    }
    let mut held: Vec<_> =
        grants.iter().filter(|grant| roles::is_member(role, grant.role)).collect();
    let noisy = held.remove(held.iter().position(|grant| grant.has_epsilon)?);
    let owns = |table| catalog::relation(table).is_some_and(|of| roles::is_member(role, of.owner));
    let owns_any = || {
        let snapshot = Snapshot::latest();
        let root = inheritance::root(noisy.index.table, &snapshot);
        inheritance::tree(root, &snapshot).into_iter().any(owns)
            || roles::all()
                .into_iter()
                .any(|other| roles::is_member(role, other) && session::is_superuser(other))
    };
    (!held.is_empty() || owns_any()).then(|| (noisy, held.first().copied()))
}

impl std::fmt::Display for Listed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let role = catalog::role_name(self.role).unwrap_or_default();
        write!(f, "the grant to \"{role}\" on index \"{}\"", self.index.name)
    }
}

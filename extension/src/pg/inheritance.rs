//! The trees that partitioned tables and their indexes form, as a snapshot sees them.
//!
//! No relation of a tree is locked. As in a query, a partition has left its parent once the first
//! transaction of `DETACH PARTITION CONCURRENTLY` has committed.

use pgrx::pg_sys::Oid;

use super::table::{DirectTable, Row, Where};
use super::{Lock, Relation, Snapshot};

// pg_inherits, its indexes and its columns, which pgrx does not name.
pub(super) const CATALOG: Oid = Oid::from_u32(2611);
const BY_CHILD: u32 = 2680;
const BY_PARENT: u32 = 2187;
const CHILD: i16 = 1;
const PARENT: i16 = 2;
const IS_DETACHING: i16 = 4;

/// The parent first, and the top of the tree last.
pub fn ancestors(relation: Oid, snapshot: &Snapshot) -> Vec<Oid> {
    let links = open(BY_CHILD);
    let parent = |&child: &Oid| {
        links.last(snapshot, &[Where::Equal(CHILD, child.into())], |link| end(link, PARENT))?
    };
    std::iter::successors(parent(&relation), parent).collect()
}

/// The top of the relation's tree, which may be the relation itself.
pub fn root(relation: Oid, snapshot: &Snapshot) -> Oid {
    ancestors(relation, snapshot).pop().unwrap_or(relation)
}

/// The relation and all below it, in the order in which PostgreSQL locks them.
pub fn tree(relation: Oid, snapshot: &Snapshot) -> Vec<Oid> {
    let (links, mut tree, mut visited) = (open(BY_PARENT), vec![relation], 0);
    while let Some(&parent) = tree.get(visited) {
        let of_parent = [Where::Equal(PARENT, parent.into())];
        let first = tree.len();
        tree.extend(links.collect(snapshot, &of_parent, |link| end(link, CHILD)).iter().flatten());
        tree[first..].sort_by_key(|child| child.to_u32());
        visited += 1;
    }
    tree
}

pub fn has_children(table: &Relation) -> bool {
    table.class().relhassubclass && {
        let of_parent = [Where::Equal(PARENT, table.oid().into())];
        open(BY_PARENT).last(&Snapshot::latest(), &of_parent, |_| ()).is_some()
    }
}

/// Locks a table and all below it, and returns them.
pub fn lock_tree(table: Oid, lock: Lock) -> Vec<Oid> {
    let mut locked = Vec::new();
    loop {
        let now = tree(table, &Snapshot::latest());
        if now == locked {
            return now;
        }
        now.iter().for_each(|&table| lock.acquire(table));
        locked = now;
    }
}

fn open(index: u32) -> DirectTable {
    DirectTable::open(CATALOG, Some(index.into()), Lock::AccessShare)
}

fn end(link: &Row, column: i16) -> Option<Oid> {
    (!link.value(IS_DETACHING).boolean()).then(|| link.value(column).oid())
}

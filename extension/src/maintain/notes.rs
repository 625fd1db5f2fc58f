//! What DDL has touched so far, to be acted on once the catalogs are consistent again.

use std::cell::RefCell;

use super::triggers::Touched;
use crate::pg::Oid;

thread_local! {
    pub static NOTES: RefCell<Vec<Note>> = const { RefCell::new(Vec::new()) };
}

/// Something to look at again. A savepoint may have undone it since.
pub enum Note {
    /// One that was created or altered, and may be a psi index.
    Relation(Oid),
    /// The name that a psi index had before it was altered.
    Named {
        index: Oid,
        name: String,
    },
    /// A psi index whose rename the event trigger has already followed.
    RenameSeen(Oid),
    /// A table or a composite type that gained or lost a column.
    Columns(Oid),
    Parent {
        child: Oid,
        parent: Oid,
    },
    AlteredTrigger(Touched),
    DroppedTrigger(Touched),
    DroppedIndex(DroppedIndex),
    /// The library was loaded with the event triggers off, and so perhaps in the middle of a drop.
    LoadedLate,
    /// A table that was given the trigger for an index that may not come.
    Table(Oid),
    /// A type whose values are now printed differently.
    Type(Oid),
    /// A partition that has had a psi index built.
    IndexedPartition(Oid),
    /// A partitioned index that the running `REINDEX` is to rebuild at its end.
    Reindexed(Oid),
    /// A partition that has had one built by `ALTER TABLE`, whose rewrite hides the rows from older snapshots.
    RewrittenPartition(Oid),
    /// A partitioned index that is about to lose a partition.
    Shrinking(Oid),
}

#[derive(Clone)]
pub struct DroppedIndex {
    pub index: Oid,
    pub table: Oid,
    pub name: String,
    /// The top of its tree of partitions.
    pub root: Oid,
    pub concurrently: bool,
    pub is_internal: bool,
}

/// Has the index built, or refused, by the end of the statement or else of the transaction.
pub fn lacks_storage(index: Oid) {
    note(Note::Relation(index));
}

/// For a change of our own, which the hook would take for a statement's.
pub fn unnoted(change: impl FnOnce()) {
    let noted = NOTES.with_borrow(Vec::len);
    change();
    NOTES.with_borrow_mut(|notes| notes.truncate(noted));
}

pub fn note(note: Note) {
    NOTES.with_borrow_mut(|notes| notes.push(note));
}

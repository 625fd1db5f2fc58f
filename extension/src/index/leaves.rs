//! The partitions whose rows a partitioned index counts, as rows of `psi.leaves`.
//!
//! A row changes in the same transaction as the log entries that add or remove the partition's
//! rows, so at any snapshot the blocks and the log add up to the partitions listed here.

use std::cell::RefCell;
use std::collections::HashSet;

use crate::pg::table::Where;
use crate::pg::{Oid, Snapshot, catalog, inheritance, session};
use crate::schema::Schema;

const INDEX: i16 = 1;
const TABLE: i16 = 2;
const ADDED_BY: i16 = 3;
const WAS_EMPTY: i16 = 4;

thread_local! {
    /// The indexes that have gained or lost rows with a partition, each with its transaction.
    static CHANGED: RefCell<Vec<(Oid, i64)>> = const { RefCell::new(Vec::new()) };
}

/// The leaves of one index, which is at the top of its tree.
#[derive(Clone, Copy)]
pub struct Leaves {
    pub schema: Schema,
    pub index: Oid,
}

/// How the leaves differ from the table's partitions.
pub struct Difference {
    pub missing: Vec<Oid>,
    pub departed: Vec<Oid>,
}

#[derive(PartialEq, Eq, Hash)]
struct Leaf {
    table: Oid,
    added_by: i64,
    was_empty: bool,
}

impl Leaves {
    pub fn tables(self, snapshot: &Snapshot) -> Vec<Oid> {
        self.rows(snapshot).iter().rev().map(|leaf| leaf.table).collect()
    }

    pub fn contains(self, table: Oid, snapshot: &Snapshot) -> bool {
        self.schema.leaves().read().last(snapshot, &self.only(table), |_| ()).is_some()
    }

    pub fn add(self, table: Oid, is_empty: bool) {
        let added_by = session::assign_transaction_id();
        let row = [self.index.into(), table.into(), added_by.into(), is_empty.into()];
        self.schema.leaves().write().insert(&row.map(Some));
        session::next_command();
        if !is_empty {
            self.note_change();
        }
    }

    pub fn remove(self, table: Oid) {
        self.schema.leaves().write().delete(&Snapshot::latest(), &self.only(table));
        session::next_command();
        self.note_change();
    }

    /// Makes a leaf count as changed for the snapshots taken so far.
    pub fn renew(self, table: Oid) {
        if self.contains(table, &Snapshot::latest()) {
            self.remove(table);
            self.add(table, false);
        }
    }

    pub fn clear(self) {
        self.tables(&Snapshot::latest()).into_iter().for_each(|table| self.remove(table));
    }

    pub fn difference(self, snapshot: &Snapshot) -> Difference {
        let tree = catalog::table_of_index(self.index)
            .map_or(Vec::new(), |table| inheritance::tree(table, snapshot));
        let mut counted: HashSet<Oid> = self.tables(snapshot).into_iter().collect();
        let is_leaf = |table| catalog::relation(table).is_some_and(|info| !info.is_partitioned);
        let missing = tree.into_iter().filter(|&table| !counted.remove(&table) && is_leaf(table));
        Difference { missing: missing.collect(), departed: counted.into_iter().collect() }
    }

    /// Whether a query of the table at that snapshot would read other partitions than the storage
    /// there has: PostgreSQL plans with the latest partitions, and `TRUNCATE` spares no snapshot.
    pub fn changed_since(self, snapshot: &Snapshot) -> bool {
        let mut then: HashSet<Leaf> = self.rows(snapshot).into_iter().collect();
        let mut now = self.rows(&Snapshot::latest()).into_iter();
        now.any(|leaf| !then.remove(&leaf) && !leaf.was_empty) || !then.is_empty()
    }

    /// Such a change reads the latest rows, whatever the transaction's snapshot shows.
    pub fn changed_in_this_transaction(self) -> bool {
        CHANGED.with_borrow(|changed| {
            changed
                .iter()
                .any(|&(index, by)| index == self.index && session::is_own_transaction(by))
        })
    }

    fn note_change(self) {
        let change = (self.index, session::assign_transaction_id());
        CHANGED.with_borrow_mut(|changed| {
            changed.retain(|&(index, by)| index != change.0 && by == change.1);
            changed.push(change);
        });
    }

    fn rows(self, snapshot: &Snapshot) -> Vec<Leaf> {
        let of_index = [Where::Equal(INDEX, self.index.into())];
        self.schema.leaves().read().collect(snapshot, &of_index, |row| Leaf {
            table: row.value(TABLE).oid(),
            added_by: row.value(ADDED_BY).integer(),
            was_empty: row.value(WAS_EMPTY).boolean(),
        })
    }

    fn only(self, table: Oid) -> [Where; 2] {
        [Where::Equal(INDEX, self.index.into()), Where::Equal(TABLE, table.into())]
    }
}

/// The top of an index's tree of partitions.
pub fn root_of(index: Oid) -> Oid {
    inheritance::root(index, &Snapshot::latest())
}

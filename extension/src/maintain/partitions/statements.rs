//! What a partitioned index must do about a statement, beyond catching up after it.
//!
//! Each function takes the locks that the statement will take, in its order, and only once the
//! user is known to own the relation.

use std::cell::RefCell;

use pgpsi_core::Result;

use super::{covering, withdraw};
use crate::index::definition::Definition;
use crate::index::leaves::Leaves;
use crate::index::{self, OpenIndex};
use crate::pg::statement::{OptionChanges, RelationName, Statement};
use crate::pg::{Lock, Oid, Relation, Snapshot, catalog, inheritance, session};
use crate::schema::Schema;

thread_local! {
    /// When the latest `REINDEX` began, and the partitioned indexes that it has reached.
    static REINDEXED: RefCell<(i64, Vec<Oid>)> = const { RefCell::new((0, Vec::new())) };
}

/// Before `DETACH PARTITION`; returns the indexes that lose it.
///
/// Even `CONCURRENTLY` this is in the transaction that hides the partition from queries.
pub fn detach(
    schema: Schema,
    parent: &RelationName,
    partition: &RelationName,
    concurrently: bool,
) -> Result<Vec<Oid>> {
    let lock = if concurrently { Lock::ShareUpdateExclusive } else { Lock::AccessExclusive };
    let parent = parent.lock_as_owner(lock);
    let partition = partition.peek();
    if parent_of(partition) != Some(parent) {
        return Ok(Vec::new());
    }
    let indexes = covering(schema, parent);
    remove_partition(schema, &indexes, partition, lock).map(|()| indexes)
}

/// Before `DROP TABLE`; returns the indexes that lose a partition.
pub fn drop_tables(schema: Schema, tables: &[RelationName]) -> Result<Vec<Oid>> {
    let tables: Vec<Oid> = tables.iter().map(RelationName::peek).collect();
    let mut changed = Vec::new();
    for info in tables.iter().filter_map(|&table| catalog::relation(table)) {
        let above = inheritance::ancestors(info.oid, &Snapshot::latest());
        let goes_with_another = above.iter().any(|table| tables.contains(table));
        if !info.is_partition || goes_with_another || !session::has_privileges_of(info.owner) {
            continue;
        }
        let indexes = above.first().map_or(Vec::new(), |&parent| covering(schema, parent));
        if !indexes.is_empty() {
            Lock::AccessExclusive.acquire(above[0]);
            remove_partition(schema, &indexes, info.oid, Lock::AccessExclusive)?;
            changed.extend(indexes);
        }
    }
    Ok(changed)
}

/// Before `ALTER INDEX ... SET` or `RESET`, which PostgreSQL allows on the parts of a partitioned
/// index and not on the whole. Here it is the other way round.
pub fn set_options(schema: Schema, index: &RelationName, changes: OptionChanges) -> Result<()> {
    let is_concerned = catalog::relation(index.peek()).is_some_and(|info| {
        schema.is_psi_index(info.oid) && (info.is_partitioned || info.is_partition)
    });
    if !is_concerned {
        return Ok(());
    }
    let index = index.lock_as_owner(Lock::ShareUpdateExclusive);
    let Some(open) = OpenIndex::lock(schema, index) else { return Ok(()) };
    index::require_whole(&open.relation)?;
    if open.relation.is_partitioned() {
        changes.carry_out(&open.relation);
        Definition::of(&open.relation)?;
    }
    Ok(())
}

/// The partitioned indexes to rebuild, now that an index of that partition has been built.
///
/// PostgreSQL turns `REINDEX` of a partitioned index or table into a transaction for each
/// partition. Each index is returned for the first of them.
pub fn due_for_reindex(schema: Schema, partition: Oid) -> Vec<Oid> {
    let Some(statement) = Statement::running_reindex() else { return Vec::new() };
    let mut indexes = covering(schema, partition);
    indexes.retain(|&index| match &statement {
        Statement::Reindex(Some(named)) => {
            let named = named.peek();
            let is_within = |table| {
                table == named
                    || inheritance::ancestors(table, &Snapshot::latest()).contains(&named)
            };
            index == named || catalog::table_of_index(index).is_some_and(is_within)
        }
        // The owner of a schema that has only a partition has no say over the whole.
        Statement::ReindexSchema(named) => {
            catalog::relation(index).is_some_and(|index| index.schema == *named)
        }
        _ => true,
    });
    REINDEXED.with_borrow_mut(|(statement, done)| {
        if *statement != session::statement_start() {
            (*statement, *done) = (session::statement_start(), Vec::new());
        }
        indexes.retain(|index| !done.contains(index));
        done.extend(&indexes);
    });
    indexes
}

/// Takes the rows of a partition, and of all below it, out of the indexes while they can be read.
fn remove_partition(schema: Schema, indexes: &[Oid], partition: Oid, lock: Lock) -> Result<()> {
    for &index in indexes {
        for table in inheritance::lock_tree(partition, lock) {
            let Some(open) = Relation::open(table, lock) else { continue };
            open.require_unused(c"remove partition");
            withdraw(Leaves { schema, index }, table)?;
        }
    }
    Ok(())
}

fn parent_of(table: Oid) -> Option<Oid> {
    inheritance::ancestors(table, &Snapshot::latest()).first().copied()
}

//! Building an index's storage from the rows of its table, or of its table's partitions.

use std::cell::RefCell;
use std::rc::Rc;

use pgpsi_core::key::Survey;
use pgpsi_core::store::{Builder, Layout, Sign, StoredIndex};
use pgpsi_core::{Condition, Error, Result};

use super::merge;
use crate::host::Work;
use crate::index::basis::Basis;
use crate::index::changes::Encoder;
use crate::index::definition::Definition;
use crate::index::leaves::Leaves;
use crate::index::storage::Storage;
use crate::index::{Metadata, OpenIndex};
use crate::pg::access_method::{Progress, RowCounts};
use crate::pg::{
    Arena, Lock, Oid, Relation, Snapshot, call, inheritance, metapage, projection, session,
};
use crate::schema::Schema;

/// A table that has rows, and its own index, whose definition numbers the columns as it does.
#[derive(Clone, Copy)]
pub struct Source {
    pub table: Oid,
    pub index: Oid,
}

impl Source {
    /// What an index counts at that snapshot.
    pub fn all(open: &OpenIndex, snapshot: &Snapshot) -> Vec<Self> {
        let Some(leaves) = open.leaves() else {
            return vec![Self { table: open.table.oid(), index: open.oid() }];
        };
        let tables = leaves.tables(snapshot).into_iter();
        tables.filter_map(|table| Self::of_partition(leaves, table)).collect()
    }

    /// `None` unless the partition has an index below that of the leaves.
    pub fn of_partition(leaves: Leaves, table: Oid) -> Option<Self> {
        // In this order, since `REINDEX CONCURRENTLY` may swap the index at any time, but waits
        // for the table's lock before it drops the old one.
        let partition = Relation::open(table, Lock::AccessShare)?;
        let snapshot = Snapshot::latest();
        session::refresh_catalogs();
        let mut indexes = leaves.schema.indexes_of(&partition);
        indexes.retain(|&index| inheritance::root(index, &snapshot) == leaves.index);
        indexes.pop().map(|index| Self { table, index })
    }

    /// Passes on each row's block number and the change that would add or remove it; returns how
    /// many rows.
    pub fn scan(
        self,
        layout: &Layout,
        sign: Sign,
        snapshot: &Snapshot,
        each: impl FnMut(u32, &[u8]) -> Result<()>,
    ) -> Result<u64> {
        self.scan_surveyed(layout, sign, snapshot, None, each)
    }

    fn scan_surveyed(
        self,
        layout: &Layout,
        sign: Sign,
        snapshot: &Snapshot,
        survey: Option<&Rc<RefCell<Survey>>>,
        mut each: impl FnMut(u32, &[u8]) -> Result<()>,
    ) -> Result<u64> {
        let (table, index) = (Relation::open_locked(self.table), Relation::open_locked(self.index));
        let (mut changes, mut rows) = (Vec::new(), 0);
        let mut scan = || {
            let encoder = Encoder::new(&index, layout.clone()).surveyed_by(survey.cloned());
            projection::scan(&table, snapshot, |row| {
                changes.clear();
                match sign {
                    Sign::Insert => encoder.encode(None, Some(row), &mut changes),
                    Sign::Delete => encoder.encode(Some(row), None, &mut changes),
                };
                rows += 1;
                each(row.block(), &changes)
            })
        };
        // Index expressions may need an active snapshot, and a commit has none.
        snapshot.while_active(|| Arena::new().scope(&mut scan))?;
        Ok(rows)
    }

    pub fn block_count(self) -> u64 {
        Relation::open_locked(self.table).block_count().into()
    }
}

/// Replaces the index's storage and its secret. The caller holds the storage's write lock, and
/// has taken the snapshot since.
///
/// That one snapshot decides both which rows are built in and which logged changes go. What it
/// does not see of a concurrent writer stays in the log, for the new blocks.
pub fn fill(
    schema: Schema,
    index: &Relation,
    Definition { layout, scale }: Definition,
    sources: &[Source],
    snapshot: &Snapshot,
) -> Result<RowCounts> {
    let metadata = Metadata { index: StoredIndex::generate(layout), scale };
    let (counts, keys) = fill_under(schema, index, &metadata.index, sources, snapshot)?;
    let hint = merge::first_hint(&metadata.index.layout, keys);
    metapage::create(index, &metadata.encode(), hint);
    Ok(counts)
}

/// [`fill`] under a secret that the caller keeps. It also returns the number of keys.
pub fn fill_under(
    schema: Schema,
    index: &Relation,
    stored: &StoredIndex,
    sources: &[Source],
    snapshot: &Snapshot,
) -> Result<(RowCounts, u64)> {
    // Before any row is read, so that a function that is replaced meanwhile shows as changed.
    let basis = Basis::of(index.oid());
    let mut builder = Builder::new(stored, &Work::Build);
    let sizes: Vec<u64> = sources.iter().map(|source| source.block_count()).collect();
    Progress::BlocksTotal.report(sizes.iter().sum());
    let (mut scanned, mut done) = (0, 0);
    let layout = &stored.layout;
    let survey = Rc::new(RefCell::new(Survey::new(&layout.key)));
    for (source, blocks) in sources.iter().zip(sizes) {
        let mut reported = 0;
        scanned +=
            source.scan_surveyed(layout, Sign::Insert, snapshot, Some(&survey), |block, row| {
                if (reported + 1..=blocks).contains(&block.into()) {
                    reported = block.into();
                    Progress::BlocksDone.report(done + reported);
                }
                builder.push(row)
            })?;
        done += blocks;
        Progress::BlocksDone.report(done);
    }

    let mut storage = Storage::for_writing(schema, index.oid(), snapshot);
    let secret_drawn_at = storage.secret_drawn_at(stored.build);
    storage.clear();
    let summary = builder.finish(&mut storage)?;
    storage.record_build(stored.build, secret_drawn_at);
    basis.replace_recorded(schema, index.oid());
    warn_of_doubts(index, &survey.borrow());
    Ok((RowCounts { scanned, indexed: summary.rows }, summary.keys))
}

/// Keys that are mostly unreadable never fail a build, which may be part of a restore.
fn warn_of_doubts(index: &Relation, survey: &Survey) {
    let country_codes = "If they all have a country code, index the expression ('+' || phone).";
    let Some(doubt) = survey.doubt(country_codes) else { return };
    let warning = Condition::Warning.error(format!("in index \"{}\", {doubt}", index.name()));
    let warning = doubt.detail().into_iter().fold(warning, Error::with_detail);
    call::warn(&doubt.hint().into_iter().fold(warning, Error::with_hint));
}

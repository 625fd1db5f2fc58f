//! The access method: all that it does is build.

use std::ffi::CStr;

use pgpsi::Result;
use pgpsi::store::{Builder, Index, Layout};

use crate::changes::Encoder;
use crate::definition::{self, Definition};
use crate::host::{BUILD_PHASES, Work};
use crate::index::{self, Metadata};
use crate::options::Options;
use crate::pg::access_method::{self, AccessMethod, Progress, RowCounts};
use crate::pg::{Call, Relation, Snapshot, Value, metapage, projection, session};
use crate::schema::Schema;
use crate::storage::{self, Storage};
use crate::{log, merge};

struct Psi;

/// `psi.handler`
pub fn handler(_: &Call) -> Result<Option<Value>> {
    Ok(Some(access_method::routine::<Psi>()))
}

impl AccessMethod for Psi {
    const PHASES: &[&CStr] = BUILD_PHASES;

    fn build(table: &Relation, relation: &Relation) -> Result<RowCounts> {
        let schema = Schema::get()?;
        definition::check_table(table)?;
        let Definition { layout, scale } = Definition::of(relation)?;
        index::require_settled(table)?;
        log::attach_trigger(schema, table);
        if session::is_binary_upgrade() {
            return Ok(RowCounts::default());
        }

        // One snapshot decides both which rows are built in and which logged changes go. What
        // it does not see of a concurrent writer stays in the log, for the new blocks.
        storage::write_lock(relation.oid()).acquire();
        session::next_command();
        let snapshot = Snapshot::latest();
        let metadata = Metadata { index: Index::generate(layout), scale };
        let mut builder = Builder::new(&metadata.index, &Work::Build);
        let blocks = table.block_count();
        Progress::BlocksTotal.report(blocks.into());
        let mut reported = 0;
        let scanned =
            scan(table, relation, &metadata.index.layout, &snapshot, |block, changes| {
                if (reported + 1..=blocks).contains(&block) {
                    Progress::BlocksDone.report(block.into());
                    reported = block;
                }
                builder.push(changes)
            })?;
        Progress::BlocksDone.report(blocks.into());

        let mut storage = Storage::for_writing(schema, relation.oid(), &snapshot);
        storage.clear();
        let summary = builder.finish(&mut storage)?;
        storage.record_build(metadata.index.build);
        metapage::create(relation, &metadata.encode(), merge::first_hint(summary.keys));
        Ok(RowCounts { scanned, indexed: summary.rows })
    }

    fn check_options(options: &[String]) -> Result<()> {
        Options::parse(options).map(drop)
    }
}

/// Passes on each row's block number and the change that would add it; returns how many rows.
pub fn scan(
    table: &Relation,
    index: &Relation,
    layout: &Layout,
    snapshot: &Snapshot,
    mut each: impl FnMut(u32, &[u8]) -> Result<()>,
) -> Result<u64> {
    let encoder = Encoder::new(index, layout.clone());
    let (mut changes, mut rows) = (Vec::new(), 0);
    projection::scan(table, snapshot, |row| {
        changes.clear();
        encoder.encode(None, Some(row), &mut changes);
        rows += 1;
        each(row.block(), &changes)
    })?;
    Ok(rows)
}

//! Builds and merges, and how much of an index each merge rewrites.
//!
//! Scattered changes touch every block of the filter, of the bins and of the base, so rewriting
//! one of those costs the same for few changes as for many. A merge therefore only appends a
//! run, and each of the three waits until it lacks a fixed share of the keys. Queries patch in
//! what it lacks. Smaller shares would make them faster, and cost more WAL.

use super::block::Sink;
use super::change::Changes;
use super::derived;
use super::layout::{Layout, Store, StoredIndex};
use super::manifest::Manifest;
use super::rewrite::{self, Purpose};
use super::summary::Summary;
use crate::error::Result;
use crate::host::Host;

/// The filter is rewritten once one key in so many has changed.
const FILTER_SHARE: u64 = 32;
/// Likewise for the bins and the base, but by weight.
const BINS_SHARE: u64 = 4;
const BASE_SHARE: u64 = 2;
/// More runs than this that the filter lacks are made one, however small they are.
const MOST_NEW_RUNS: usize = 128;
/// With more of the others than this, everything is rewritten.
const MOST_OLD_RUNS: usize = 64;

/// How much a merge rewrites.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// Only what has waited long enough.
    Due,
    /// All that has changed, so that queries have nothing to patch.
    Whole,
}

/// Builds an index from a change for each row of its table.
pub struct Builder<'a> {
    index: &'a StoredIndex,
    host: &'a dyn Host,
    changes: Changes,
}

impl<'a> Builder<'a> {
    pub fn new(index: &'a StoredIndex, host: &'a dyn Host) -> Self {
        Self { index, host, changes: Changes::default() }
    }

    /// Adds what [`super::Layout::encode_change`] wrote.
    pub fn push(&mut self, changes: &[u8]) -> Result<()> {
        self.changes.push(changes, 1, self.host)
    }

    /// Writes the index to a sink that holds no blocks.
    pub fn finish(self, sink: &mut dyn Sink) -> Result<Summary> {
        let Self { index, host, changes } = self;
        let mut manifest = Manifest::empty(&index.layout);
        rewrite::apply(index, sink, &mut manifest, changes.sort(host)?, Purpose::Build, host)?;
        rewrite_all(index, sink, &mut manifest, host)?;
        manifest.write(index, sink).map(|()| manifest.summary)
    }
}

/// How many changes in the log are worth a merge. Each costs every query a look-up, and a new key
/// its tag.
pub fn merge_threshold(layout: &Layout, keys: u64) -> u64 {
    let share = if layout.stores.contains(Store::Bloom) { 100 } else { 1024 };
    (keys / share).clamp(1024, 1 << 16)
}

/// Folds the sink's log into its blocks. The caller then removes those rows of the log.
pub fn merge(
    index: &StoredIndex,
    sink: &mut dyn Sink,
    depth: Depth,
    host: &dyn Host,
) -> Result<Summary> {
    let stored = Manifest::read(index, sink)?;
    let (mut manifest, changes) = (stored.clone(), Changes::of_log(sink, host)?);
    rewrite::apply(index, sink, &mut manifest, changes, Purpose::Merge, host)?;
    let (keys, runs) = (manifest.summary.keys, &manifest.runs);
    // A Bloom filter cannot be patched.
    let rewrites_all = depth == Depth::Whole
        || index.layout.stores.contains(Store::Bloom)
        || runs.changes_after(0).weight() >= keys / BASE_SHARE
        || runs.in_filter > MOST_OLD_RUNS;
    match rewrites_all {
        true if runs.list.is_empty() => {}
        true => rewrite_all(index, sink, &mut manifest, host)?,
        false => rewrite_due(index, sink, &mut manifest, host)?,
    }
    if manifest != stored {
        manifest.write(index, sink)?;
    }
    Ok(manifest.summary)
}

fn rewrite_all(
    index: &StoredIndex,
    sink: &mut dyn Sink,
    manifest: &mut Manifest,
    host: &dyn Host,
) -> Result<()> {
    derived::refresh_filter(index, sink, manifest, host)?;
    derived::refresh_bins(index, sink, manifest, host)?;
    rewrite::absorb(index, sink, &mut manifest.runs, host)?;
    derived::refresh_bloom(index, sink, manifest, host)
}

fn rewrite_due(
    index: &StoredIndex,
    sink: &mut dyn Sink,
    manifest: &mut Manifest,
    host: &dyn Host,
) -> Result<()> {
    let (keys, runs) = (manifest.summary.keys, &manifest.runs);
    let newest = runs.changes_after(runs.in_filter);
    let are_bins_due = runs.missing_from_bins().weight() >= keys / BINS_SHARE
        || derived::is_outgrown(index, manifest, Store::Bins);
    // The filter is never behind the bins, so that runs which it lacks can always be made one.
    let is_filter_due = are_bins_due
        || newest.keys() >= keys / FILTER_SHARE
        || derived::is_outgrown(index, manifest, Store::Filter);
    if is_filter_due || newest.runs.len() > MOST_NEW_RUNS {
        rewrite::combine_newest(index, sink, &mut manifest.runs, host)?;
    }
    if is_filter_due {
        derived::refresh_filter(index, sink, manifest, host)?;
    }
    if are_bins_due {
        derived::refresh_bins(index, sink, manifest, host)?;
    }
    Ok(())
}

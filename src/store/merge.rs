//! Folding changes into storage, for builds and merges.

use super::block::Sink;
use super::change::{Changes, SortedChanges};
use super::entry::Entry;
use super::layout::{StoredIndex, Stores};
use super::manifest::{Manifest, Shapes};
use super::summary::Summary;
use super::{derived, entries};
use crate::error::Result;
use crate::host::Host;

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
        entries::create(index, sink)?;
        let empty = Manifest { summary: Summary::new(&index.layout), shapes: Shapes::default() };
        Ok(fold(index, sink, empty, changes.sort(host)?, index.layout.stores, host)?.summary)
    }
}

/// Folds the sink's log into its blocks. The caller then removes those rows of the log.
pub fn merge(index: &StoredIndex, sink: &mut dyn Sink, host: &dyn Host) -> Result<Summary> {
    let manifest = Manifest::read(index, sink)?;
    let mut changes = Changes::default();
    changes.push_log(sink, host)?;
    Ok(fold(index, sink, manifest, changes.sort(host)?, index.layout.stores, host)?.summary)
}

/// Applies `changes` to the entries, the `wanted` stores and the manifest.
pub(super) fn fold(
    index: &StoredIndex,
    sink: &mut dyn Sink,
    mut manifest: Manifest,
    mut changes: SortedChanges,
    wanted: Stores,
    host: &dyn Host,
) -> Result<Manifest> {
    let keys_before = manifest.summary.keys;
    let (mut updates, mut bytes) = (Some(Vec::new()), 0);
    manifest.summary.skip(changes.skipped);
    entries::rewrite(index, sink, &mut changes, host, &mut |update| {
        manifest.summary.update(&index.layout, &update);
        bytes += update.old.iter().chain(&update.new).map(Entry::memory_bytes).sum::<usize>();
        updates.take_if(|updates| {
            bytes > host.memory_bytes() / 2
                || !derived::worth_patching(updates.len() as u64, keys_before)
        });
        if let Some(updates) = updates.as_mut().filter(|_| update.old != update.new) {
            updates.push(update);
        }
    })?;
    drop(changes);
    derived::refresh(index, sink, &mut manifest, updates.as_deref(), wanted, host)?;
    manifest.write(index, sink)?;
    Ok(manifest)
}

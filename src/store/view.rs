//! What a query sees: the stored blocks with the pending changes applied.
//!
//! A short log becomes a list of updates, which each store patches into its private
//! copy of a block as that streams by. A long one, or one that outgrows a store's
//! shape, is merged as usual, but into a temporary file.

use super::bins::BinsShape;
use super::block::{Layered, Overlay, Source};
use super::change::{Changes, SortedChanges};
use super::entry::{Entry, Update};
use super::layout::{Index, Store, Stores};
use super::manifest::{Manifest, Summary};
use super::{derived, entries, merge};
use crate::error::{Error, Result};
use crate::host::Host;
use crate::key::Digest;

/// The counts as of the last merge. It reads one block.
pub fn summary(index: &Index, source: &mut dyn Source) -> Result<Summary> {
    Ok(Manifest::read(index, source)?.summary)
}

/// The counts with the pending changes applied.
pub fn current_summary(index: &Index, source: &mut dyn Source, host: &dyn Host) -> Result<Summary> {
    let mut summary = summary(index, source)?;
    let mut changes = sorted_log(source, host)?;
    summary.skip(changes.skipped);
    entries::preview(index, source, &mut changes, host, &mut |update| {
        summary.update(&index.layout, &update);
        Ok(())
    })?;
    Ok(summary)
}

fn sorted_log(source: &mut dyn Source, host: &dyn Host) -> Result<SortedChanges> {
    let mut changes = Changes::default();
    changes.push_log(source, host)?;
    changes.sort(host)
}

/// The state of one query's view, which outlives each call into the host.
pub(crate) struct View {
    manifest: Manifest,
    updates: Vec<Update>,
    overlay: Overlay,
}

/// A [`View`] and all that reading it takes.
pub(crate) struct Snapshot<'a> {
    pub index: &'a Index,
    /// The current counts, and the shapes of the blocks in `source`.
    pub manifest: &'a Manifest,
    /// What `source` lacks, in the order of the digests.
    pub updates: &'a [Update],
    pub source: Layered<'a>,
    pub host: &'a dyn Host,
}

impl View {
    /// Opens a view in which the entries and the `wanted` stores are current. The Bloom filter
    /// is left to its protocol, which makes it only for a client that lacks it.
    pub fn open(
        index: &Index,
        source: &mut dyn Source,
        wanted: Stores,
        host: &dyn Host,
    ) -> Result<Self> {
        let (stored, wanted) = (Manifest::read(index, source)?, wanted.without(Store::Bloom));
        let mut changes = sorted_log(source, host)?;
        if derived::worth_patching(changes.total, stored.summary.keys) {
            let (mut manifest, mut updates, mut bytes) = (stored.clone(), Vec::new(), 0);
            manifest.summary.skip(changes.skipped);
            entries::preview(index, source, &mut changes, host, &mut |update| {
                manifest.summary.update(&index.layout, &update);
                bytes +=
                    update.old.iter().chain(&update.new).map(Entry::memory_bytes).sum::<usize>();
                if bytes <= host.memory_bytes() {
                    updates.push(update);
                }
                Ok(())
            })?;
            if bytes <= host.memory_bytes() && derived::shapes_fit(&manifest, wanted) {
                entries::assign_tags(index, &mut updates, host)?;
                return Ok(Self { manifest, updates, overlay: Overlay::default() });
            }
            changes = sorted_log(source, host)?;
        }
        let mut overlay = Overlay::default();
        let mut sink = Layered { overlay: &mut overlay, base: source, host };
        let manifest = merge::fold(index, &mut sink, stored, changes, wanted, host)?;
        Ok(Self { manifest, updates: Vec::new(), overlay })
    }

    /// `source` must show the same snapshot as it did to [`View::open`].
    pub fn on<'a>(
        &'a mut self,
        index: &'a Index,
        source: &'a mut dyn Source,
        host: &'a dyn Host,
    ) -> Snapshot<'a> {
        let source = Layered { overlay: &mut self.overlay, base: source, host };
        Snapshot { index, manifest: &self.manifest, updates: &self.updates, source, host }
    }
}

impl Snapshot<'_> {
    pub fn bins_shape(&self) -> Result<BinsShape> {
        self.manifest.shapes.bins.clone().ok_or_else(|| Error::damaged("it has no bins"))
    }

    /// Whether it is certain that no key has come or gone since the last merge.
    pub fn has_stored_keys(&self) -> bool {
        self.source.overlay.is_empty()
            && self.updates.iter().all(|update| update.old.is_some() && update.new.is_some())
    }

    /// Passes the digests of all current keys to `each`, up to `step` at a time.
    pub fn for_each_digests(
        &mut self,
        step: usize,
        each: &mut dyn FnMut(&[Digest]) -> Result<()>,
    ) -> Result<()> {
        let mut digests = Vec::new();
        self.for_each_entry(&mut |entry| {
            if digests.len() == step {
                each(&digests)?;
                digests.clear();
            }
            digests.push(entry.digest);
            Ok(())
        })?;
        each(&digests)
    }

    /// Passes every current entry to `each`, in no particular order.
    pub fn for_each_entry(&mut self, each: &mut dyn FnMut(&Entry) -> Result<()>) -> Result<()> {
        let mut replaced = self.updates.iter().filter_map(|update| update.old.as_ref()).peekable();
        entries::scan(self.index, &mut self.source, self.host, &mut |batch| {
            let unchanged =
                |entry: &&Entry| replaced.next_if(|old| old.digest == entry.digest).is_none();
            batch.iter().filter(unchanged).try_for_each(&mut *each)
        })?;
        self.updates.iter().filter_map(|update| update.new.as_ref()).try_for_each(each)
    }
}

//! What a query sees: the stored blocks with the pending changes applied.
//!
//! The log becomes one more run, which is private to the query. Each store patches the runs that
//! it lacks into its private copy of a block as that streams by. If it lacks very many changes,
//! or they outgrow its shape, the query builds a private store instead.

use std::ops::RangeInclusive;

use super::bins::BinsShape;
use super::block::{Layered, Overlay, Source};
use super::change::{Changes, count_skipped};
use super::derived;
use super::encoded::EncodedEntry;
use super::entries::{Finder, Scan};
use super::entry::Entry;
use super::layout::{Store, StoredIndex, Stores};
use super::manifest::Manifest;
use super::rewrite::{self, Purpose};
use super::summary::Summary;
use crate::error::{Error, Result};
use crate::host::Host;
use crate::key::Digest;

/// The counts as of the last merge. It reads one block.
pub fn summary(index: &StoredIndex, source: &mut dyn Source) -> Result<Summary> {
    Ok(Manifest::read(index, source)?.summary)
}

/// The counts with the pending changes applied.
pub fn current_summary(
    index: &StoredIndex,
    source: &mut dyn Source,
    host: &dyn Host,
) -> Result<Summary> {
    Ok(ViewState::open(index, source, Stores::NONE, false, host)?.manifest.summary)
}

/// The rows without a key, with the pending changes applied. It reads the log, and no entry.
pub fn current_skipped(index: &StoredIndex, source: &mut dyn Source) -> Result<u64> {
    let mut pending = 0;
    source.log(&mut |row| count_skipped(row).map(|count| pending += count))?;
    Ok(summary(index, source)?.skipped.saturating_add_signed(pending))
}

/// How many keys have a column that `join` cannot return, with the pending changes applied.
pub fn oversized_keys(
    index: &StoredIndex,
    source: &mut dyn Source,
    host: &dyn Host,
) -> Result<u64> {
    let (columns, mut count) = (Vec::from_iter(0..index.layout.values.len()), 0);
    let mut view = ViewState::open(index, source, Stores::NONE, false, host)?;
    view.on(index, &[], source, host).for_each_busy(&columns, &mut |entry, _| {
        count += u64::from(columns.iter().any(|column| entry.values.refusal(*column).is_some()));
        Ok(())
    })?;
    Ok(count)
}

/// Takes an entry, and the source of any rows that it keeps apart.
type EachEntry<'a> = &'a mut dyn FnMut(&Entry, &mut dyn Source) -> Result<()>;

/// The state of one query's view, which outlives each call into the host.
pub(crate) struct ViewState {
    manifest: Manifest,
    overlay: Overlay,
}

/// A [`ViewState`] and all that reading it takes.
pub(crate) struct IndexView<'a> {
    pub index: &'a StoredIndex,
    /// For each INCLUDE column, whether the client may see it.
    pub granted: &'a [bool],
    /// The current counts, and the shapes and runs of the blocks in `source`.
    pub manifest: &'a Manifest,
    pub source: Layered<'a>,
    pub host: &'a dyn Host,
}

impl ViewState {
    /// Opens a view in which the entries and the `wanted` stores are current. The Bloom filter
    /// is left to its protocol, which makes it only for a client that lacks it.
    ///
    /// Without `needs_tags`, the entries of keys that are new in the log may lack theirs.
    pub fn open(
        index: &StoredIndex,
        source: &mut dyn Source,
        wanted: Stores,
        needs_tags: bool,
        host: &dyn Host,
    ) -> Result<Self> {
        let (mut manifest, changes) =
            (Manifest::read(index, source)?, Changes::of_log(source, host)?);
        let mut overlay = Overlay::default();
        let sink = &mut Layered { overlay: &mut overlay, base: source, host };
        rewrite::apply(index, sink, &mut manifest, changes, Purpose::Query { needs_tags }, host)?;
        let has_changes = !manifest.runs.list.is_empty();
        let builds = |store| {
            wanted.contains(store)
                && has_changes
                && derived::needs_building(index, &manifest, store)
        };
        let (builds_filter, builds_bins) = (builds(Store::Filter), builds(Store::Bins));
        if builds_filter {
            derived::refresh_filter(index, sink, &mut manifest, host)?;
        }
        if builds_bins {
            derived::refresh_bins(index, sink, &mut manifest, host)?;
        }
        Ok(Self { manifest, overlay })
    }

    /// `source` must show the same snapshot as it did to [`ViewState::open`].
    pub fn on<'a>(
        &'a mut self,
        index: &'a StoredIndex,
        granted: &'a [bool],
        source: &'a mut dyn Source,
        host: &'a dyn Host,
    ) -> IndexView<'a> {
        let source = Layered { overlay: &mut self.overlay, base: source, host };
        IndexView { index, granted, manifest: &self.manifest, source, host }
    }
}

impl IndexView<'_> {
    pub fn bins_shape(&self) -> Result<BinsShape> {
        self.manifest.shapes.bins.clone().ok_or_else(|| Error::damaged("it has no bins"))
    }

    /// Whether it is certain that no key has come or gone since the Bloom filter was made.
    pub fn has_stored_keys(&self) -> bool {
        self.manifest.runs.changes_after(0).turnover() == 0
    }

    /// Passes the digests of all current keys to `each`, up to `step` at a time.
    pub fn for_each_digests(
        &mut self,
        step: usize,
        each: &mut dyn FnMut(&[Digest]) -> Result<()>,
    ) -> Result<()> {
        let mut digests = Vec::new();
        self.for_each_in(0..=u64::MAX, |entry, _| {
            if digests.len() == step {
                each(&digests)?;
                digests.clear();
            }
            digests.push(entry.digest());
            Ok(())
        })?;
        each(&digests)
    }

    /// Passes every current entry to `each`, in the order of the digests.
    pub fn for_each_entry(&mut self, each: &mut dyn FnMut(&Entry) -> Result<()>) -> Result<()> {
        self.for_each_entry_with_source(&mut |entry, _| each(entry))
    }

    /// [`Self::for_each_entry`], for those who read the entries' rows.
    pub fn for_each_entry_with_source(&mut self, each: EachEntry) -> Result<()> {
        self.for_each_in(0..=u64::MAX, |entry, source| each(&entry.decode()?, source))
    }

    /// Passes on, in order, the current entries whose digests' first eight bytes are in `range`
    /// as a big-endian number. It lends `each` the source of any rows that are kept apart.
    ///
    /// It holds little in memory, and costs little more for being called range by range.
    pub fn for_each_in(
        &mut self,
        range: RangeInclusive<u64>,
        mut each: impl FnMut(EncodedEntry, &mut dyn Source) -> Result<()>,
    ) -> Result<()> {
        let (index, layers) = (self.index, self.manifest.runs.entries());
        let prefixes = range.start() >> 1..(range.end() >> 1) + 1;
        let mut scan = Scan::new(index, &mut self.source, &layers, prefixes, self.host)?;
        while let Some(record) = scan.next(&mut self.source)? {
            let start = u64::from_be_bytes(*record.bytes.first_chunk().expect("a digest"));
            if let Some(entry) = record.entry(&index.layout).filter(|_| range.contains(&start)) {
                each(entry, &mut self.source)?;
            }
        }
        Ok(())
    }

    /// Passes on the current entries that outgrow `max_join_bytes` in one of these columns.
    pub fn for_each_busy(&mut self, columns: &[usize], each: EachEntry) -> Result<()> {
        let (index, summary) = (self.index, &self.manifest.summary);
        let mut counts = columns.iter().filter_map(|column| summary.columns.get(*column));
        if counts.all(|counts| counts.outgrown == 0) {
            return Ok(());
        }
        let mut if_busy = |entry: &Entry, source: &mut dyn Source| {
            if entry.is_busy(&index.layout, columns) { each(entry, source) } else { Ok(()) }
        };
        let Some(listed) = &summary.busy else {
            return self.for_each_entry_with_source(&mut if_busy);
        };
        let layers = self.manifest.runs.entries();
        let mut finder = Finder::new(index, &layers, summary.keys, listed.len() as u64);
        for digest in listed.iter().copied().map(Digest) {
            self.host.poll()?;
            let entry = finder.find(&mut self.source, digest)?;
            let disagrees = || Error::damaged("its counts do not agree with its entries");
            if_busy(&entry.ok_or_else(disagrees)?, &mut self.source)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::run::testing::{Fixture, digests};
    use crate::store::{Amount, Cell, Depth, Sign};

    #[test]
    fn ranges_of_digests_give_each_current_entry_once_and_in_order() {
        let Fixture { index, mut store, host, .. } = Fixture::new(0..5000);
        // The first changes are in the log, and then in a run under the second.
        for changed in [0..300, 300..4000] {
            for (sign, first) in [(Sign::Delete, 0), (Sign::Insert, 5000)] {
                let keys = first + changed.start..first + changed.end;
                for (key, digest) in keys.clone().zip(digests(keys)) {
                    let (text, mut change) = (key.to_string(), Vec::new());
                    let join_value = Some(text.as_bytes());
                    let cell = Cell { amount: Amount::Units(key.into()), join_value };
                    index.layout.encode_change(sign, Some(digest), &[cell], &mut change);
                    store.log.push(change);
                }
            }
            let mut state =
                ViewState::open(&index, &mut store, Stores::NONE, false, &host).unwrap();
            let (mut view, mut seen) = (state.on(&index, &[], &mut store, &host), Vec::new());
            for number in 0..8u64 {
                let range = number << 61..=number << 61 | u64::MAX >> 3;
                let each = |entry: EncodedEntry, _: &mut dyn Source| {
                    let text = entry.total(0).to_string();
                    assert_eq!(entry.single_row().map(|row| &row[1..]), Some(text.as_bytes()));
                    seen.push((entry.digest(), entry.rows(), entry.total(0).as_i64()));
                    Ok(())
                };
                view.for_each_in(range, each).unwrap();
            }
            let present = changed.end..changed.end + 5000;
            let expected = digests(present.clone()).into_iter().zip(present);
            let mut expected: Vec<_> = expected.map(|(digest, key)| (digest, 1, key)).collect();
            expected.sort();
            assert!(seen == expected);
            crate::store::merge(&index, &mut store, Depth::Due, &host).unwrap();
            store.log.clear();
        }
    }
}

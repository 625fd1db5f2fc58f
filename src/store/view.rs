//! What a query sees: the stored blocks with the pending changes applied.
//!
//! A short log becomes a list of updates, which each store patches into its private
//! copy of a block as that streams by. A long one, or one that outgrows a store's
//! shape, is merged as usual, but into a temporary file.

use std::ops::RangeInclusive;

use super::bins::BinsShape;
use super::block::{Layered, Overlay, Source};
use super::change::{Changes, SortedChanges, count_skipped};
use super::encoded::{self, EncodedEntry};
use super::entry::{Entry, Update};
use super::layout::{Store, StoredIndex, Stores};
use super::manifest::Manifest;
use super::summary::Summary;
use super::{derived, entries, merge};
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
    let mut summary = summary(index, source)?;
    let mut changes = sorted_log(source, host)?;
    summary.skip(changes.skipped);
    let mut scratch = Layered { overlay: &mut Overlay::default(), base: source, host };
    entries::preview(index, &mut scratch, &mut changes, host, &mut |update| {
        summary.update(&index.layout, &update);
        Ok(())
    })?;
    Ok(summary)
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
    if !current_summary(index, source, host)?.has_busy_keys() {
        return Ok(0);
    }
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

fn sorted_log(source: &mut dyn Source, host: &dyn Host) -> Result<SortedChanges> {
    let mut changes = Changes::default();
    changes.push_log(source, host)?;
    changes.sort(host)
}

/// The state of one query's view, which outlives each call into the host.
pub(crate) struct ViewState {
    manifest: Manifest,
    updates: Vec<Update>,
    overlay: Overlay,
}

/// A [`ViewState`] and all that reading it takes.
pub(crate) struct IndexView<'a> {
    pub index: &'a StoredIndex,
    /// For each INCLUDE column, whether the client may see it.
    pub granted: &'a [bool],
    /// The current counts, and the shapes of the blocks in `source`.
    pub manifest: &'a Manifest,
    /// What `source` lacks, in the order of the digests.
    pub updates: &'a [Update],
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
        let (stored, wanted) = (Manifest::read(index, source)?, wanted.without(Store::Bloom));
        let mut changes = sorted_log(source, host)?;
        if derived::worth_patching(changes.total, stored.summary.keys) {
            let (mut manifest, mut updates, mut bytes) = (stored.clone(), Vec::new(), 0);
            manifest.summary.skip(changes.skipped);
            let mut overlay = Overlay::default();
            let mut scratch = Layered { overlay: &mut overlay, base: source, host };
            entries::preview(index, &mut scratch, &mut changes, host, &mut |update| {
                manifest.summary.update(&index.layout, &update);
                bytes +=
                    update.old.iter().chain(&update.new).map(Entry::memory_bytes).sum::<usize>();
                if bytes <= host.memory_bytes() {
                    updates.push(update);
                }
                Ok(())
            })?;
            if bytes <= host.memory_bytes() && derived::shapes_fit(&manifest, wanted) {
                if needs_tags {
                    entries::assign_tags(index, &mut updates, host)?;
                }
                return Ok(Self { manifest, updates, overlay });
            }
            changes = sorted_log(source, host)?;
        }
        let mut overlay = Overlay::default();
        let mut sink = Layered { overlay: &mut overlay, base: source, host };
        let manifest = merge::fold(index, &mut sink, stored, changes, wanted, host)?;
        Ok(Self { manifest, updates: Vec::new(), overlay })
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
        IndexView { index, granted, manifest: &self.manifest, updates: &self.updates, source, host }
    }
}

impl IndexView<'_> {
    pub fn bins_shape(&self) -> Result<BinsShape> {
        self.manifest.shapes.bins.clone().ok_or_else(|| Error::damaged("it has no bins"))
    }

    /// Whether it is certain that no key has come or gone since the last merge.
    pub fn has_stored_keys(&self) -> bool {
        !self.source.overlay.has_merge()
            && self.updates.iter().all(|update| update.old.is_some() && update.new.is_some())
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
        let (index, updates) = (self.index, self.updates);
        let updates_before =
            |end: u64| updates.partition_point(|update| encoded::prefix(&update.digest().0) < end);
        let (mut start, end) = (range.start() >> 1, (range.end() >> 1) + 1);
        while start < end {
            self.host.poll()?;
            let (stored, reached) = entries::read_some(index, &mut self.source, start..end)?;
            let pending = &updates[updates_before(start)..updates_before(reached)];
            let pending = encoded::outcomes(&index.layout, pending);
            for (_, bytes) in encoded::overlaid(stored.iter(), pending.iter()) {
                if range.contains(&u64::from_be_bytes(*bytes.first_chunk().expect("a digest"))) {
                    each(EncodedEntry { layout: &index.layout, bytes }, &mut self.source)?;
                }
            }
            start = reached;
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
        for digest in listed.iter().copied().map(Digest) {
            self.host.poll()?;
            let entry = match self.updates.binary_search_by_key(&digest, Update::digest) {
                Ok(position) => self.updates[position].new.clone(),
                Err(_) => entries::find(index, &mut self.source, digest)?,
            };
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
    use crate::store::{Amount, Cell, Sign};

    #[test]
    fn ranges_of_digests_give_each_current_entry_once_and_in_order() {
        let Fixture { index, mut store, host, .. } = Fixture::new(0..5000);
        // The first log is patched in, and the second is merged into a temporary file.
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
        }
    }
}

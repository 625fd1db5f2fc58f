//! The entries in storage: small blocks, each holding a range of digests in order.
//!
//! A block's number is the first 63-bit digest prefix of its range, and its body
//! starts with the end of the range, so a missing block is always noticed.
//! Blocks split and join locally, like the leaves of a B-tree.

use super::apart;
use super::block::{Layered, Part, Sink, Source, missing};
use super::change::SortedChanges;
use super::encoded::{self, EncodedEntry};
use super::entry::{Entry, Update, Values};
use super::layout::StoredIndex;
use super::sorter::{Records, Sorted, Sorter};
use crate::codec::{Reader, Writer};
use crate::crypto::tag::{TAGS_PER_JOB, Tag};
use crate::error::Result;
use crate::host::{Host, Phase, parallel, parallel_beside};
use crate::key::Digest;

/// Small enough for PostgreSQL to keep a block in line, four to a page.
const BLOCK_BYTES: usize = 1940;
/// A block with fewer entries than this joins the next.
const FEW_ENTRIES: usize = 4;
/// How much is read or rewritten at a time, for each thread.
const BATCH_BYTES: usize = 512 << 10;
/// One past the last prefix.
const END: u64 = 1 << 63;

fn prefix(digest: &Digest) -> u64 {
    u64::from_be_bytes(*digest.0.first_chunk().expect("32 bytes")) >> 1
}

/// The entries of one or more adjacent blocks.
struct Span {
    numbers: Vec<i64>,
    end: u64,
    entries: Vec<Entry>,
}

impl Span {
    /// The block that covers `prefix`.
    fn read(index: &StoredIndex, source: &mut dyn Source, prefix: u64) -> Result<Self> {
        let (number, body) = index.build.read_floor(source, Part::Entries, prefix as i64)?;
        let mut reader = Reader::stored(&body);
        let end = reader.u64()?;
        if end <= prefix || end > END {
            return Err(missing(Part::Entries));
        }
        let mut entries = Vec::with_capacity(body.len() / 64);
        while !reader.is_empty() {
            entries.push(Entry::decode(&index.layout, &mut reader)?);
        }
        Ok(Self { numbers: vec![number], end, entries })
    }

    /// Writes the entries back, in blocks of about equal size.
    fn write(self, index: &StoredIndex, sink: &mut dyn Sink) -> Result<()> {
        let (mut all, mut ends) = (Writer::new(), Vec::with_capacity(self.entries.len()));
        for entry in &self.entries {
            entry.encode(&index.layout, &mut all);
            ends.push(all.0.len());
        }
        for number in &self.numbers[1..] {
            sink.delete(Part::Entries as u8, *number)?;
        }
        let even = all.0.len() / all.0.len().div_ceil(BLOCK_BYTES).max(1);
        let (mut number, mut start) = (self.numbers[0], 0);
        let mut put = |start: usize, stop: usize, end: u64| {
            let body = [&end.to_le_bytes(), &all.0[start..stop]].concat();
            index.build.write(sink, Part::Entries, std::mem::replace(&mut number, end as i64), body)
        };
        for (pair, ends) in self.entries.windows(2).zip(ends.windows(2)) {
            let next = prefix(&pair[1].digest);
            let full = ends[0] - start >= even || ends[1] - start > BLOCK_BYTES;
            if full && next != prefix(&pair[0].digest) {
                put(start, ends[0], next)?;
                start = ends[0];
            }
        }
        put(start, all.0.len(), self.end)
    }
}

/// Writes the one block of an index without keys.
pub(super) fn create(index: &StoredIndex, sink: &mut dyn Sink) -> Result<()> {
    Span { numbers: vec![0], end: END, entries: Vec::new() }.write(index, sink)
}

/// The stored entry of a key, if it has one.
pub(super) fn find(
    index: &StoredIndex,
    source: &mut dyn Source,
    digest: Digest,
) -> Result<Option<Entry>> {
    let span = Span::read(index, source, prefix(&digest))?;
    Ok(span.entries.into_iter().find(|entry| entry.digest == digest))
}

/// The first entries with these prefixes, by prefix, and the prefix before which none is left.
pub(super) fn read_some(
    index: &StoredIndex,
    source: &mut dyn Source,
    prefixes: std::ops::Range<u64>,
) -> Result<(Records, u64)> {
    let first = index.build.read_floor(source, Part::Entries, prefixes.start as i64)?.0;
    let numbers = first..=(prefixes.end - 1) as i64;
    let (mut entries, mut end) = (Records::default(), first as u64);
    for (number, body) in index.build.read_several(source, Part::Entries, numbers)? {
        let mut reader = Reader::stored(&body);
        let start = std::mem::replace(&mut end, reader.u64()?);
        if number as u64 != start || end <= start.max(prefixes.start) || end > END {
            return Err(missing(Part::Entries));
        }
        while !reader.is_empty() {
            let bytes = EncodedEntry::read(&index.layout, &mut reader)?.bytes;
            if prefixes.contains(&encoded::prefix(bytes)) {
                entries.push(encoded::prefix(bytes), bytes);
            }
        }
    }
    Ok((entries, end.min(prefixes.end)))
}

/// Reads all entries in the order of their digests, some thousands at a time. It lends `source`
/// to `each`, for the rows that are kept apart.
pub(super) fn scan(
    index: &StoredIndex,
    source: &mut dyn Source,
    host: &dyn Host,
    mut each: impl FnMut(Vec<Entry>, &mut dyn Source) -> Result<()>,
) -> Result<()> {
    let mut next = 0;
    while next < END {
        host.poll()?;
        let (mut batch, mut bytes) = (Vec::new(), 0);
        while next < END && bytes < BATCH_BYTES * host.threads() {
            let span = Span::read(index, source, next)?;
            next = span.end;
            bytes += span.entries.iter().map(Entry::memory_bytes).sum::<usize>();
            batch.extend(span.entries);
        }
        each(batch, source)?;
    }
    Ok(())
}

/// Applies the next key's changes to its entry. A new key has no tag yet.
fn next_update(
    index: &StoredIndex,
    sink: &mut dyn Sink,
    changes: &mut SortedChanges,
    digest: Digest,
    old: Option<Entry>,
    host: &dyn Host,
) -> Result<Update> {
    let (tag, mut values) = match &old {
        Some(old) => (old.tag, old.values.clone()),
        None => (Tag::default(), Values::new(&index.layout)),
    };
    changes.apply(&mut values, index, sink, host)?;
    Ok(Update { old, new: values.settle()?.map(|values| Entry { digest, tag, values }) })
}

/// Passes on what `changes` would do to each key, and writes no entry. New keys have no tags.
pub(super) fn preview(
    index: &StoredIndex,
    source: &mut Layered,
    changes: &mut SortedChanges,
    host: &dyn Host,
    each: &mut dyn FnMut(Update) -> Result<()>,
) -> Result<()> {
    let mut span = Span { numbers: Vec::new(), end: 0, entries: Vec::new() };
    while let Some(digest) = changes.next_digest() {
        if prefix(&digest) >= span.end {
            host.poll()?;
            span = Span::read(index, source, prefix(&digest))?;
        }
        let old = span.entries.iter().find(|entry| entry.digest == digest).cloned();
        let update = next_update(index, source, changes, digest, old, host)?;
        if update.old != update.new {
            each(update)?;
        }
    }
    Ok(())
}

/// The entries of the keys that `updates` bring in, which have no tags yet.
fn untagged(updates: &mut [Update]) -> impl Iterator<Item = &mut Entry> {
    updates
        .iter_mut()
        .filter(|update| update.old.is_none())
        .filter_map(|update| update.new.as_mut())
}

/// Gives the new keys among `updates` their tags.
pub(super) fn assign_tags(
    index: &StoredIndex,
    updates: &mut [Update],
    host: &dyn Host,
) -> Result<()> {
    let digests: Vec<Digest> = untagged(updates).map(|entry| entry.digest).collect();
    untagged(updates).zip(index.tags(&digests, host)?).for_each(|(entry, tag)| entry.tag = tag);
    Ok(())
}

/// Applies `changes` to the stored entries, and passes on what happened to each key.
///
/// While the other threads compute one batch's tags, this one writes the batch before and
/// reads the next. That is sound because no two batches share a block.
pub(super) fn rewrite(
    index: &StoredIndex,
    sink: &mut dyn Sink,
    changes: &mut SortedChanges,
    host: &dyn Host,
    each: &mut dyn FnMut(Update),
) -> Result<()> {
    let mut reader = BatchReader { index, changes, host, rest: None };
    let (mut tagged, mut next) = (Batch::default(), reader.read(sink)?);
    while !next.spans.is_empty() {
        let mut batch = std::mem::take(&mut next);
        let digests: Vec<Digest> = untagged(&mut batch.updates).map(|entry| entry.digest).collect();
        let tags = parallel_beside(
            host,
            digests.chunks(TAGS_PER_JOB),
            |digests| Tag::of_some(index.layout.curve, index.secret(), digests),
            || {
                std::mem::take(&mut tagged).write(index, sink, each)?;
                host.progress(Phase::Entries, reader.changes.done, reader.changes.total);
                next = reader.read(sink)?;
                Ok(())
            },
        )?;
        untagged(&mut batch.updates)
            .zip(tags.into_iter().flatten())
            .for_each(|(entry, tag)| entry.tag = tag);
        tagged = batch;
    }
    tagged.write(index, sink, each)
}

/// Spans without the entries that changed, and the updates that replace those.
#[derive(Default)]
struct Batch {
    spans: Vec<Span>,
    updates: Vec<Update>,
    bytes: usize,
}

impl Batch {
    fn write(
        self,
        index: &StoredIndex,
        sink: &mut dyn Sink,
        each: &mut dyn FnMut(Update),
    ) -> Result<()> {
        let mut updates = self.updates.into_iter().peekable();
        for mut span in self.spans {
            let within = |update: &Update| {
                update.old.iter().chain(&update.new).all(|entry| prefix(&entry.digest) < span.end)
            };
            while let Some(update) = updates.next_if(within) {
                span.entries.extend(update.new.clone());
                each(update);
            }
            span.entries.sort_by_key(|entry| entry.digest);
            span.write(index, sink)?;
        }
        Ok(())
    }
}

struct BatchReader<'a> {
    index: &'a StoredIndex,
    changes: &'a mut SortedChanges,
    host: &'a dyn Host,
    /// The part of a block that the last batch had no room for, as a new block.
    rest: Option<Span>,
}

impl BatchReader<'_> {
    fn read(&mut self, sink: &mut dyn Sink) -> Result<Batch> {
        let mut batch = Batch::default();
        while let Some(digest) = self.changes.next_digest().filter(|_| !self.is_full(&batch)) {
            // The block of the next change, and the ones after it while few entries remain.
            let mut span = Span { numbers: Vec::new(), end: prefix(&digest), entries: Vec::new() };
            let mut remaining = 0;
            while remaining < FEW_ENTRIES && span.end < END && !self.is_full(&batch) {
                let stored = || Span::read(self.index, sink, span.end);
                let mut block = self.rest.take().map_or_else(stored, Ok)?;
                remaining += self.apply(sink, &mut block, &mut batch)?;
                span.numbers.extend(block.numbers);
                span.entries.extend(block.entries);
                span.end = block.end;
            }
            batch.spans.push(span);
        }
        Ok(batch)
    }

    fn is_full(&self, batch: &Batch) -> bool {
        batch.bytes >= BATCH_BYTES * self.host.threads()
    }

    /// Moves a block's changed entries to the batch's updates, and returns how many it will
    /// hold. If the batch fills up first, the block ends before the next change.
    fn apply(&mut self, sink: &mut dyn Sink, block: &mut Span, batch: &mut Batch) -> Result<usize> {
        batch.bytes += block.entries.iter().map(Entry::memory_bytes).sum::<usize>();
        let (mut last, mut updated) = (END, 0);
        while let Some(digest) = self.changes.next_digest().filter(|next| prefix(next) < block.end)
        {
            if self.is_full(batch) && last < prefix(&digest) {
                let start = prefix(&digest);
                let entries =
                    block.entries.extract_if(.., |entry| prefix(&entry.digest) >= start).collect();
                let end = std::mem::replace(&mut block.end, start);
                self.rest = Some(Span { numbers: vec![start as i64], end, entries });
                break;
            }
            last = prefix(&digest);
            let position = block.entries.iter().position(|entry| entry.digest == digest);
            let old = position.map(|position| block.entries.remove(position));
            let mut update = next_update(self.index, sink, self.changes, digest, old, self.host)?;
            if let Some(new) = &mut update.new {
                apart::compact(&mut new.values, self.index, sink, self.host)?;
            }
            updated += usize::from(update.new.is_some());
            batch.bytes += update.new.as_ref().map_or(0, Entry::memory_bytes);
            if update.old.is_some() || update.new.is_some() {
                batch.updates.push(update);
            }
        }
        Ok(updated + block.entries.len())
    }
}

/// Sorts the records that `route` makes of every stored entry.
pub(super) fn route_entries(
    index: &StoredIndex,
    source: &mut dyn Source,
    host: &dyn Host,
    route: impl Fn(&Entry, &mut Records) + Sync,
) -> Result<Sorted> {
    let mut sorter = Sorter::default();
    scan(index, source, host, |batch, _| {
        let routed = parallel(host, batch.chunks(1024), |chunk| {
            let mut records = Records::default();
            chunk.iter().for_each(|entry| route(entry, &mut records));
            Ok(records)
        })?;
        let mut records = routed.iter().flat_map(Records::iter);
        records.try_for_each(|(key, record)| sorter.push(key, record, host))
    })?;
    sorter.finish(host)
}

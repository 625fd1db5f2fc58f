//! Reading entries, or changes to them, through several layers as if those were one.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::ops::Range;

use super::block::{Part, Source};
use super::effect::{Effect, Presence};
use super::entry::Entry;
use super::layer::{Cursor, END, Record, prefix};
use super::layout::StoredIndex;
use super::runs::Layers;
use super::sorter::{Records, Sorted, Sorter};
use crate::error::Result;
use crate::host::{Host, parallel};
use crate::key::Digest;

/// How many bytes of records make one job for a thread.
const JOB_BYTES: usize = 256 << 10;
const RECORDS_BETWEEN_POLLS: usize = 1024;
/// Looking for one key takes as long as reading past so many.
const KEYS_IN_A_JUMP: u64 = 80;

/// Goes through a range of digests in order.
pub(super) struct Scan<'a> {
    index: &'a StoredIndex,
    host: &'a dyn Host,
    prefixes: Range<u64>,
    /// Oldest first.
    cursors: Vec<Cursor>,
    /// The digest at which each cursor stands, and that cursor's position.
    heap: BinaryHeap<Reverse<([u128; 2], usize)>>,
    /// The record that [`Scan::next`] returned.
    bytes: Vec<u8>,
    passed: usize,
}

/// Looks keys up, in the order of their digests.
pub(super) struct Finder<'a> {
    index: &'a StoredIndex,
    /// Newest first, and with each whether it is quicker to read all its blocks than some.
    cursors: Vec<(Cursor, bool)>,
}

/// Records that are held in memory.
#[derive(Default)]
pub(super) struct Batch(Records);

/// A digest in a form that is quick to compare.
#[inline]
fn order(digest: &[u8]) -> [u128; 2] {
    let halves = digest.as_chunks().0;
    [u128::from_be_bytes(halves[0]), u128::from_be_bytes(halves[1])]
}

impl<'a> Scan<'a> {
    pub fn new(
        index: &'a StoredIndex,
        source: &mut dyn Source,
        layers: &Layers,
        prefixes: Range<u64>,
        host: &'a dyn Host,
    ) -> Result<Self> {
        let (mut cursors, mut heap) = (Vec::new(), BinaryHeap::new());
        let base = layers.has_base.then_some(Part::Entries);
        for part in base.into_iter().chain(layers.runs.iter().map(|run| run.part())) {
            let mut cursor = Cursor::new(part, prefixes.end);
            if prefixes.start > 0 {
                cursor.jump(index, source, prefixes.start)?;
            }
            cursor.refill(index, source)?;
            heap.extend(cursor.record().map(|first| Reverse((order(first.bytes), cursors.len()))));
            cursors.push(cursor);
        }
        Ok(Self { index, host, prefixes, cursors, heap, bytes: Vec::new(), passed: 0 })
    }

    /// What the layers together say of the next key. One that came and went again is left out.
    #[inline]
    pub fn next(&mut self, source: &mut dyn Source) -> Result<Option<Record<'_>>> {
        while let Some(&Reverse((digest, _))) = self.heap.peek() {
            if self.passed.is_multiple_of(RECORDS_BETWEEN_POLLS) {
                self.host.poll()?;
            }
            self.passed += 1;
            let mut effect = self.take_first(source)?;
            while self.heap.peek().is_some_and(|Reverse((next, _))| *next == digest) {
                effect = effect.then(self.take_first(source)?);
            }
            let is_unchanged = effect.after() == Presence::Absent && !effect.is_turnover();
            if self.prefixes.contains(&prefix(&self.bytes)) && !is_unchanged {
                return Ok(Some(Record { effect, bytes: &self.bytes }));
            }
        }
        Ok(None)
    }

    /// Copies the first record of all layers, and returns its effect.
    #[inline]
    fn take_first(&mut self, source: &mut dyn Source) -> Result<Effect> {
        let mut first = self.heap.peek_mut().expect("a record");
        let Reverse((digest, position)) = &mut *first;
        let cursor = &mut self.cursors[*position];
        let Record { effect, bytes } = cursor.record().expect("it is in the heap");
        bytes.clone_into(&mut self.bytes);
        cursor.step(&self.index.layout)?;
        cursor.refill(self.index, source)?;
        match cursor.record() {
            Some(next) => *digest = order(next.bytes),
            None => _ = PeekMut::pop(first),
        }
        Ok(effect)
    }
}

impl<'a> Finder<'a> {
    /// For about `lookups` keys, in an index of about `keys`.
    pub fn new(index: &'a StoredIndex, layers: &Layers, keys: u64, lookups: u64) -> Self {
        let runs = layers.runs.iter().rev().map(|run| (run.part(), run.keys));
        let parts = runs.chain(layers.has_base.then_some((Part::Entries, keys)));
        let cursor = |(part, keys)| (Cursor::new(part, END), keys < lookups * KEYS_IN_A_JUMP);
        Self { index, cursors: parts.map(cursor).collect() }
    }

    /// A key's entry, if it has one.
    pub fn find(&mut self, source: &mut dyn Source, digest: Digest) -> Result<Option<Entry>> {
        let (index, wanted, prefix) = (self.index, order(&digest.0), prefix(&digest.0));
        for (cursor, reads_all) in &mut self.cursors {
            while cursor.covered.end <= prefix {
                match reads_all {
                    true => cursor.next_block(index, source)?,
                    false => cursor.jump(index, source, prefix)?,
                }
            }
            while cursor.record().is_some_and(|record| order(record.bytes) < wanted) {
                cursor.step(&index.layout)?;
            }
            if let Some(record) = cursor.record().filter(|record| order(record.bytes) == wanted) {
                return record.entry(&index.layout).map(|entry| entry.decode()).transpose();
            }
        }
        Ok(None)
    }
}

impl Batch {
    pub fn push(&mut self, record: Record) {
        self.0.push(record.effect.0.into(), record.bytes);
    }

    pub fn is_full(&self) -> bool {
        self.0.memory_bytes() >= JOB_BYTES
    }

    pub fn iter(&self) -> impl Iterator<Item = Record<'_>> {
        self.0.iter().map(|(effect, bytes)| Record { effect: Effect(effect as u8), bytes })
    }

    /// Those of keys that are present.
    pub fn entries(&self, index: &StoredIndex) -> Result<Vec<Entry>> {
        self.iter().filter_map(|record| Some(record.entry(&index.layout)?.decode())).collect()
    }
}

/// Has the host's threads `work` on all records in batches, and passes the results on in order.
/// It lends `each` the source, for the rows that are kept apart.
pub(super) fn map_batches<R: Send>(
    index: &StoredIndex,
    source: &mut dyn Source,
    layers: &Layers,
    host: &dyn Host,
    work: impl Fn(&Batch) -> Result<R> + Sync,
    mut each: impl FnMut(R, &mut dyn Source) -> Result<()>,
) -> Result<()> {
    let (mut scan, mut has_more) = (Scan::new(index, source, layers, 0..END, host)?, true);
    while has_more {
        let mut batches = Vec::new();
        while has_more && batches.len() < 2 * host.threads() {
            let mut batch = Batch::default();
            while has_more && !batch.is_full() {
                has_more = scan.next(source)?.map(|record| batch.push(record)).is_some();
            }
            batches.push(batch);
        }
        for result in parallel(host, &batches, &work)? {
            each(result, source)?;
        }
    }
    Ok(())
}

/// Reads all entries in the order of their digests, some thousands at a time.
pub(super) fn scan(
    index: &StoredIndex,
    source: &mut dyn Source,
    layers: &Layers,
    host: &dyn Host,
    each: impl FnMut(Vec<Entry>, &mut dyn Source) -> Result<()>,
) -> Result<()> {
    map_batches(index, source, layers, host, |batch| batch.entries(index), each)
}

/// Sorts the records that `route` makes of every entry.
pub(super) fn route_entries(
    index: &StoredIndex,
    source: &mut dyn Source,
    layers: &Layers,
    host: &dyn Host,
    route: impl Fn(&Entry, &mut Records) + Sync,
) -> Result<Sorted> {
    let mut sorter = Sorter::default();
    let work = |batch: &Batch| {
        let mut records = Records::default();
        for entry in batch.iter().filter_map(|record| record.entry(&index.layout)) {
            route(&entry.decode()?, &mut records);
        }
        Ok(records)
    };
    map_batches(index, source, layers, host, work, |records, _| {
        records.iter().try_for_each(|(key, record)| sorter.push(key, record, host))
    })?;
    sorter.finish(host)
}

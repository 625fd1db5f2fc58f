//! The stored cuckoo filter of tags, and the sketch that clients catch up from.
//!
//! The filter is cut into shards, each a block and a small filter of its own, so that
//! builds, patches and downloads handle one at a time. A stored shard's bytes depend
//! only on its present fingerprints: they say nothing of keys that have left.

mod shard;
pub(crate) mod sketch;

use std::collections::BTreeMap;

pub(crate) use shard::{Fingerprint, Shard};
use sketch::Sketch;

use super::block::{Part, Sink, Source, clear};
use super::effect::Presence;
use super::entries::{Batch, map_batches, route_entries};
use super::layout::StoredIndex;
use super::runs::Layers;
use super::sorter::Sorted;
use crate::codec::{Reader, Writer};
use crate::crypto::hash::word;
use crate::error::{Error, Result};
use crate::host::{Host, Phase, parallel};

const SLOTS_PER_BUCKET: usize = 4;
const MOST_BUCKETS_PER_SHARD: usize = 4096;
const SHARDS_PER_JOB: usize = 16;
/// Percentages of the slots: a new filter's load, and the loads at which it is rebuilt.
const BUILT_LOAD: u64 = 89;
const MOST_LOAD: u64 = 95;
/// Room for a small table to grow without a new shape, which costs clients a download.
const SPARE_KEYS: u64 = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FilterShape {
    pub shards: usize,
    pub buckets_per_shard: usize,
    pub fingerprint_bits: u32,
}

impl FilterShape {
    pub fn for_keys(keys: u64, false_match_bits: u8) -> Self {
        let slots = ((keys + SPARE_KEYS) * 100).div_ceil(BUILT_LOAD) as usize;
        let buckets = slots.div_ceil(SLOTS_PER_BUCKET);
        let shards = buckets.div_ceil(MOST_BUCKETS_PER_SHARD);
        // A lookup meets two buckets: fewer than 2^3 fingerprints.
        let fingerprint_bits = u32::from(false_match_bits) + 3;
        Self { shards, buckets_per_shard: buckets.div_ceil(shards), fingerprint_bits }
    }

    /// Neither too full for `keys`, nor more than twice the size that they need.
    pub fn fits(self, keys: u64) -> bool {
        let slots = (self.buckets() * SLOTS_PER_BUCKET) as u64;
        keys * 100 <= slots * MOST_LOAD && slots * BUILT_LOAD <= 2 * (keys + SPARE_KEYS) * 100
    }

    pub fn buckets(self) -> usize {
        self.shards * self.buckets_per_shard
    }

    /// The size of a whole download.
    pub fn bytes(self) -> usize {
        self.shards * self.shard_bytes()
    }

    pub fn shard_bytes(self) -> usize {
        crate::codec::packed_bytes(self.buckets_per_shard * SLOTS_PER_BUCKET, self.fingerprint_bits)
    }

    pub fn encode(self, writer: &mut Writer) {
        writer.count(self.shards).count(self.buckets_per_shard).u8(self.fingerprint_bits as u8);
    }

    pub fn decode(reader: &mut Reader) -> Result<Self> {
        let shape = Self {
            shards: reader.count(u32::MAX as usize / MOST_BUCKETS_PER_SHARD)?,
            buckets_per_shard: reader.count(MOST_BUCKETS_PER_SHARD)?,
            fingerprint_bits: reader.u8()?.into(),
        };
        let sound = shape.shards > 0
            && shape.buckets_per_shard >= 256
            && (8..=63).contains(&shape.fingerprint_bits);
        reader.require(sound, "the filter's shape is out of range").map(|()| shape)
    }
}

/// Every entry's fingerprint, in order.
fn sorted_fingerprints(
    index: &StoredIndex,
    source: &mut dyn Source,
    shape: FilterShape,
    entries: &Layers,
    host: &dyn Host,
) -> Result<Sorted> {
    route_entries(index, source, entries, host, |entry, records| {
        let Fingerprint { bucket, bits } = Fingerprint::of(&entry.tag, shape);
        let top_bits = (bits << (64 - shape.fingerprint_bits)) >> 32;
        records.push((u64::from(bucket) << 32) | top_bits, &bits.to_be_bytes());
    })
}

/// Makes every block of the filter.
fn derive(
    mut sorted: Sorted,
    shape: FilterShape,
    host: &dyn Host,
    emit: &mut dyn FnMut(Part, i64, Vec<u8>) -> Result<()>,
) -> Result<()> {
    let mut sketch = Sketch::new(shape);
    let shards: Vec<usize> = (0..shape.shards).collect();
    for round in shards.chunks(SHARDS_PER_JOB * host.threads()) {
        let end = |shard: usize| (((shard + 1) * shape.buckets_per_shard) as u64) << 32;
        let taken = round.iter().map(|shard| Ok((*shard, sorted.take_below(end(*shard))?)));
        let taken = taken.collect::<Result<Vec<_>>>()?;
        let jobs = parallel(host, taken.chunks(taken.len().div_ceil(host.threads())), |job| {
            let (mut bodies, mut sketch) = (Vec::new(), Sketch::new(shape));
            for (shard, records) in job {
                let fingerprints = records.iter().map(|(key, bits)| Fingerprint {
                    bucket: (key >> 32) as u32,
                    bits: word(bits, 0).swap_bytes(),
                });
                let mut fingerprints: Vec<_> = fingerprints.collect();
                bodies.push((*shard, Shard::build(shape, *shard, &fingerprints).to_bytes()));
                fingerprints.dedup();
                sketch.toggle_all(&fingerprints);
            }
            Ok((bodies, sketch))
        })?;
        for (bodies, part) in jobs {
            sketch.combine(&part);
            for (shard, body) in bodies {
                emit(Part::Filter, shard as i64, body)?;
                host.progress(Phase::Filter, shard as u64 + 1, shape.shards as u64);
            }
        }
    }
    emit(Part::Sketch, 0, sketch.to_bytes())
}

pub(super) fn build(
    index: &StoredIndex,
    sink: &mut dyn Sink,
    shape: FilterShape,
    entries: &Layers,
    host: &dyn Host,
) -> Result<()> {
    clear(sink, Part::Filter, host)?;
    let sorted = sorted_fingerprints(index, sink, shape, entries, host)?;
    derive(sorted, shape, host, &mut |part, number, body| {
        index.build.write(sink, part, number, body)
    })
}

/// Fails unless the stored filter is exactly what these entries give.
pub(super) fn check(
    index: &StoredIndex,
    source: &mut dyn Source,
    shape: FilterShape,
    entries: &Layers,
    host: &dyn Host,
) -> Result<()> {
    let sorted = sorted_fingerprints(index, source, shape, entries, host)?;
    derive(sorted, shape, host, &mut |part, number, body| {
        if index.build.read(source, part, number)? == body { Ok(()) } else { Err(disagrees()) }
    })
}

fn disagrees() -> Error {
    Error::damaged("its filter does not agree with its entries")
}

pub(super) fn patch(
    index: &StoredIndex,
    sink: &mut dyn Sink,
    shape: FilterShape,
    changes: &Layers,
    host: &dyn Host,
) -> Result<()> {
    let patch = Patch::new(index, sink, shape, changes, host)?;
    if patch.shards.is_empty() {
        return Ok(());
    }
    let sketch = patch.sketch(index, sink, host)?;
    for number in patch.shards.keys() {
        host.poll()?;
        let body = patch.shard(index, sink, *number)?.to_bytes();
        index.build.write(sink, Part::Filter, *number as i64, body)?;
    }
    index.build.write(sink, Part::Sketch, 0, sketch.to_bytes())
}

/// By shard and in order: the fingerprints of keys that came, with 1, and that went, with -1.
pub(crate) struct Patch {
    pub shape: FilterShape,
    shards: BTreeMap<usize, Vec<(Fingerprint, isize)>>,
}

/// The net change in the copies of each fingerprint.
fn net(changes: &[(Fingerprint, isize)]) -> impl Iterator<Item = (Fingerprint, isize)> {
    let same = changes.chunk_by(|a, b| a.0 == b.0);
    same.map(|same| (same[0].0, same.iter().map(|(_, change)| change).sum()))
}

impl Patch {
    pub fn new(
        index: &StoredIndex,
        source: &mut dyn Source,
        shape: FilterShape,
        changes: &Layers,
        host: &dyn Host,
    ) -> Result<Self> {
        let work = |batch: &Batch| {
            let moved = batch.iter().filter(|change| change.effect.is_turnover()).map(|change| {
                let sign = if change.effect.after() == Presence::Absent { -1 } else { 1 };
                (Fingerprint::of(&change.tag(), shape), sign)
            });
            Ok(moved.collect::<Vec<_>>())
        };
        let mut shards: BTreeMap<_, Vec<_>> = BTreeMap::new();
        map_batches(index, source, changes, host, work, |moved, _| {
            for (fingerprint, sign) in moved {
                shards.entry(fingerprint.shard(shape)).or_default().push((fingerprint, sign));
            }
            Ok(())
        })?;
        shards.values_mut().for_each(|changes| changes.sort_unstable());
        Ok(Self { shape, shards })
    }

    fn stored(&self, index: &StoredIndex, source: &mut dyn Source, number: usize) -> Result<Shard> {
        let body = index.build.read(source, Part::Filter, number as i64)?;
        let mut reader = Reader::stored(&body);
        let shard = Shard::decode(&mut reader, self.shape, number)?;
        reader.finish().map(|()| shard)
    }

    /// A shard with the changes applied.
    pub fn shard(
        &self,
        index: &StoredIndex,
        source: &mut dyn Source,
        number: usize,
    ) -> Result<Shard> {
        let mut shard = self.stored(index, source, number)?;
        let Some(changes) = self.shards.get(&number) else { return Ok(shard) };
        let mut added = Vec::new();
        for (fingerprint, change) in net(changes) {
            // Two keys may share a fingerprint, so a deletion takes out one copy.
            if !(change..0).all(|_| shard.remove(fingerprint)) {
                return Err(disagrees());
            }
            added.extend((0..change).map(|_| fingerprint));
        }
        added.extend(shard.fingerprints());
        added.sort_unstable();
        Ok(Shard::build(self.shape, number, &added))
    }

    /// The sketch with the changes applied.
    pub fn sketch(
        &self,
        index: &StoredIndex,
        source: &mut dyn Source,
        host: &dyn Host,
    ) -> Result<Sketch> {
        let body = index.build.read(source, Part::Sketch, 0)?;
        let mut reader = Reader::stored(&body);
        let mut sketch = Sketch::decode(&mut reader, self.shape)?;
        reader.finish()?;
        for (number, changes) in &self.shards {
            host.poll()?;
            let shard = self.stored(index, source, *number)?;
            let toggled = net(changes).filter_map(|(fingerprint, change)| {
                let copies = shard.copies(fingerprint) as isize;
                ((copies == 0) != (copies + change == 0)).then_some(fingerprint)
            });
            sketch.toggle_all(&toggled.collect::<Vec<_>>());
        }
        Ok(sketch)
    }
}

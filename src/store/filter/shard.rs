//! One shard: a cuckoo filter with any number of buckets, kept as packed bits.
//!
//! A fingerprint sits in one of two buckets whose numbers add up to a hash of it.
//! The rare one that finds no room goes to a stash, so an insertion never fails.

use super::{FilterShape, SLOTS_PER_BUCKET};
use crate::codec::{Reader, Writer, unpack};
use crate::crypto::hash::{mix, scale, word};
use crate::crypto::tag::Tag;
use crate::error::Result;

const MOST_EVICTIONS: u64 = 500;

/// What the filter keeps of a tag.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Fingerprint {
    /// The lower of its two buckets, counted over all shards.
    pub bucket: u32,
    /// Never 0, which marks an empty slot.
    pub bits: u64,
}

pub(crate) struct Shard {
    shape: FilterShape,
    first_bucket: usize,
    slots: Vec<u8>,
    stash: Vec<Fingerprint>,
}

impl Fingerprint {
    pub fn of(tag: &Tag, shape: FilterShape) -> Self {
        let uniform = tag.expand::<24>("psi/v1/fingerprint");
        let bucket = scale(word(&uniform, 0), shape.buckets() as u64) as usize;
        let wide = u128::from(word(&uniform, 1)) << 64 | u128::from(word(&uniform, 2));
        let bits = 1 + (wide % ((1 << shape.fingerprint_bits) - 1)) as u64;
        let local = bucket % shape.buckets_per_shard;
        Self { bucket: (bucket - local + local.min(other_bucket(shape, local, bits))) as u32, bits }
    }

    pub fn shard(self, shape: FilterShape) -> usize {
        self.bucket as usize / shape.buckets_per_shard
    }

    pub fn encode(self, writer: &mut Writer) {
        writer.u32(self.bucket).u64(self.bits);
    }

    pub fn decode(reader: &mut Reader, shape: FilterShape) -> Result<Self> {
        let fingerprint = Self { bucket: reader.u32()?, bits: reader.u64()? };
        let sound = fingerprint.is_valid(shape);
        reader.require(sound, "a fingerprint is out of range").map(|()| fingerprint)
    }

    /// Whether some tag could have this fingerprint.
    pub fn is_valid(self, shape: FilterShape) -> bool {
        let local = self.bucket as usize % shape.buckets_per_shard;
        self.shard(shape) < shape.shards
            && (1..1 << shape.fingerprint_bits).contains(&self.bits)
            && local <= other_bucket(shape, local, self.bits)
    }
}

#[inline]
fn other_bucket(shape: FilterShape, bucket: usize, bits: u64) -> usize {
    let sum = scale(mix(bits), shape.buckets_per_shard as u64) as usize;
    if sum >= bucket { sum - bucket } else { sum + shape.buckets_per_shard - bucket }
}

impl Shard {
    /// The same fingerprints in the same order give the same bytes.
    pub fn build(shape: FilterShape, number: usize, fingerprints: &[Fingerprint]) -> Self {
        let first_bucket = number * shape.buckets_per_shard;
        let mut shard =
            Self { shape, first_bucket, slots: vec![0; shape.shard_bytes()], stash: Vec::new() };
        fingerprints.iter().for_each(|fingerprint| shard.insert(*fingerprint));
        shard
    }

    pub fn decode(reader: &mut Reader, shape: FilterShape, number: usize) -> Result<Self> {
        let slots = reader.take(shape.shard_bytes())?.to_vec();
        let stash = reader.list(shape.buckets_per_shard, |reader| {
            let fingerprint = Fingerprint::decode(reader, shape)?;
            let sound = fingerprint.shard(shape) == number;
            reader.require(sound, "a fingerprint is out of place").map(|()| fingerprint)
        })?;
        Ok(Self { shape, first_bucket: number * shape.buckets_per_shard, slots, stash })
    }

    pub fn encode(&self, writer: &mut Writer) {
        writer.raw(&self.slots).list(&self.stash, |writer, fingerprint| fingerprint.encode(writer));
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut writer = Writer::new();
        self.encode(&mut writer);
        writer.finish()
    }

    pub fn copies(&self, fingerprint: Fingerprint) -> usize {
        let slots = self.slots_for(fingerprint).filter(|slot| self.get(*slot) == fingerprint.bits);
        slots.count() + self.stash.iter().filter(|stashed| **stashed == fingerprint).count()
    }

    /// Every copy of every fingerprint.
    pub fn fingerprints(&self) -> impl Iterator<Item = Fingerprint> {
        let slots = (0..self.shape.buckets_per_shard * SLOTS_PER_BUCKET).filter_map(|slot| {
            let bits = self.get(slot);
            (bits != 0).then(|| self.at(slot / SLOTS_PER_BUCKET, bits))
        });
        slots.chain(self.stash.iter().copied())
    }

    pub fn insert(&mut self, fingerprint: Fingerprint) {
        let mut homeless = fingerprint;
        for eviction in 0..MOST_EVICTIONS {
            let mut candidates = self.slots_for(homeless);
            if let Some(free) = candidates.clone().find(|slot| self.get(*slot) == 0) {
                return self.set(free, homeless.bits);
            }
            let choice = mix(fingerprint.bits.wrapping_add(eviction << 48)) as usize;
            let slot = candidates.nth(choice % candidates.clone().count()).expect("in range");
            let evicted = self.at(slot / SLOTS_PER_BUCKET, self.get(slot));
            self.set(slot, homeless.bits);
            homeless = evicted;
        }
        self.stash.push(homeless);
    }

    /// Takes out one copy, if there is one.
    pub fn remove(&mut self, fingerprint: Fingerprint) -> bool {
        if let Some(position) = self.stash.iter().position(|stashed| *stashed == fingerprint) {
            self.stash.remove(position);
            return true;
        }
        let slot = self.slots_for(fingerprint).find(|slot| self.get(*slot) == fingerprint.bits);
        slot.map(|slot| self.set(slot, 0)).is_some()
    }

    fn at(&self, bucket: usize, bits: u64) -> Fingerprint {
        let lower = bucket.min(other_bucket(self.shape, bucket, bits));
        Fingerprint { bucket: (self.first_bucket + lower) as u32, bits }
    }

    /// The slots of both buckets in turn, which keeps the two about equally full.
    #[inline]
    fn slots_for(&self, fingerprint: Fingerprint) -> impl Iterator<Item = usize> + Clone + use<> {
        let first = fingerprint.bucket as usize - self.first_bucket;
        let buckets = [first, other_bucket(self.shape, first, fingerprint.bits)];
        let different = usize::from(buckets[0] != buckets[1]);
        (0..SLOTS_PER_BUCKET << different)
            .map(move |i| buckets[i & different] * SLOTS_PER_BUCKET + (i >> different))
    }

    #[inline]
    fn get(&self, slot: usize) -> u64 {
        unpack(&self.slots, self.shape.fingerprint_bits, slot)
    }

    #[inline]
    fn set(&mut self, slot: usize, bits: u64) {
        let bit = slot * self.shape.fingerprint_bits as usize;
        let flips = (u128::from(self.get(slot) ^ bits) << (bit % 8)).to_le_bytes();
        self.slots[bit / 8..].iter_mut().zip(flips).for_each(|(byte, flip)| *byte ^= flip);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::crypto::random::Generator;

    fn fingerprints(shape: FilterShape, seed: u8, count: usize) -> Vec<Fingerprint> {
        let mut generator = Generator::from_seed([seed; 32]);
        (0..count).map(|_| Fingerprint::of(&Tag(generator.array()), shape)).collect()
    }

    #[test]
    fn nothing_is_lost_at_any_load() {
        let shape = FilterShape { shards: 1, buckets_per_shard: 1001, fingerprint_bits: 43 };
        for (count, stashes) in [(3800, false), (4100, true)] {
            let mut given = fingerprints(shape, 1, count);
            given.sort();
            let shard = Shard::build(shape, 0, &given);
            assert_eq!(!shard.stash.is_empty(), stashes);
            assert!(given.iter().all(|fingerprint| shard.copies(*fingerprint) == 1));
            let mut held: Vec<_> = shard.fingerprints().collect();
            held.sort();
            assert_eq!(held, given);
        }
    }

    #[test]
    fn removal_takes_out_one_copy() {
        let shape = FilterShape::for_keys(0, 40);
        let twin = fingerprints(shape, 2, 1)[0];
        let mut shard = Shard::build(shape, 0, &[twin; 10]);
        for left in (0..10).rev() {
            assert!(shard.remove(twin));
            assert_eq!(shard.copies(twin), left);
        }
        assert!(!shard.remove(twin));
    }

    #[test]
    fn false_matches_stay_below_the_promised_rate() {
        let shape = FilterShape::for_keys(12_000, 8);
        let shard = Shard::build(shape, 0, &fingerprints(shape, 3, 12_000));
        let strangers = fingerprints(shape, 4, 256_000);
        let matches = strangers.iter().filter(|stranger| shard.copies(**stranger) > 0).count();
        assert!((500..1000).contains(&matches), "{matches} of 1000 allowed");
    }
}

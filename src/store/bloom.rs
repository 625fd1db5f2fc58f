//! The encrypted Bloom filter of an index's digests: one segment for each hash function, and
//! at each position an ElGamal pair that decrypts to zero just where a key has set it.
//!
//! It is never patched, which would show the positions that changed. Its id is a keyed hash
//! of the whole set, and its key, its hash functions and all its bytes follow from the id. So
//! another set has a filter with nothing in common, and the same set has the very same filter,
//! whether a merge made it or a query. Two different filters under one key would show their
//! ones, as the places where they agree.
//!
//! Block 0 is the id, and the positions follow.

use zeroize::Zeroizing;

use super::block::{Part, Sink, Source, clear};
use super::entries;
use super::layout::StoredIndex;
use super::manifest::Manifest;
use crate::codec::Reader;
use crate::crypto::elgamal;
use crate::crypto::group::{Point, Scalar};
use crate::crypto::hash::{hash, scale, word};
use crate::crypto::random::{Generator, stream};
use crate::error::{Error, Result};
use crate::host::{Host, Phase, parallel};
use crate::key::Digest;

/// A larger index keeps no Bloom filter.
pub(crate) const MOST_KEYS: u64 = 1 << 18;
const BLOCK_POSITIONS: usize = 1 << 13;
const POSITIONS_PER_JOB: usize = 256;

/// The length of a segment in which so many keys set a position with probability below one
/// half: `(1 - 1/length)^keys > 1/2`.
pub(crate) fn segment_length(keys: u64) -> usize {
    (keys * 14_427).div_ceil(10_000) as usize + 1
}

pub(crate) type BloomId = [u8; 24];

/// What is public about a filter.
#[derive(Clone, Copy)]
pub(crate) struct BloomShape {
    pub id: BloomId,
    hashes: usize,
    segment_length: usize,
}

/// A set of keys, from which its filter can be made.
pub(crate) struct KeySet {
    pub shape: BloomShape,
    digests: Vec<[u8; 32]>,
}

fn numbered(prefix: &[u8; 24], position: usize) -> Digest {
    let mut name = Digest([0; 32]);
    name.0[..24].copy_from_slice(prefix);
    name.0[24..].copy_from_slice(&(position as u64).to_le_bytes());
    name
}

impl BloomShape {
    /// Each hash function halves the chance of a false match.
    pub fn new(id: BloomId, keys: u64, false_match_bits: u8) -> Self {
        Self { id, hashes: false_match_bits.into(), segment_length: segment_length(keys) }
    }

    /// That of the stored filter, which is of so many keys.
    pub fn read(index: &StoredIndex, source: &mut dyn Source, keys: u64) -> Result<Self> {
        let id = Reader::stored(&index.build.read(source, Part::Bloom, 0)?).array()?;
        Ok(Self::new(id, keys, index.layout.false_match_bits))
    }

    pub fn bytes(&self) -> usize {
        size_of::<Point>() * self.hashes * self.segment_length
    }

    pub fn blocks(&self) -> usize {
        (self.hashes * self.segment_length).div_ceil(BLOCK_POSITIONS)
    }

    pub fn block_bytes(&self, number: usize) -> usize {
        const FULL: usize = size_of::<Point>() * BLOCK_POSITIONS;
        FULL.min(self.bytes() - number * FULL)
    }

    pub fn read_block(
        &self,
        index: &StoredIndex,
        source: &mut dyn Source,
        number: usize,
    ) -> Result<Vec<u8>> {
        let body = index.build.read(source, Part::Bloom, number as i64 + 1)?;
        Reader::stored(&body)
            .require(body.len() == self.block_bytes(number), "its Bloom filter has a wrong size")?;
        Ok(body)
    }

    /// A key's position in each segment.
    pub fn positions(&self, digest: &[u8; 32]) -> impl Iterator<Item = usize> + use<> {
        let key = hash("psi/v1/bloom-positions", &[&self.id, digest]);
        let (words, length) = (stream(&key, 0, 8 * self.hashes), self.segment_length);
        (0..self.hashes)
            .map(move |at| at * length + scale(word(&words, at), length as u64) as usize)
    }

    /// What the first half of a position's pair is the hash of.
    pub fn name(&self, position: usize) -> Digest {
        numbered(&self.id, position)
    }

    /// The filter's ElGamal key, which is kept nowhere.
    pub fn secret(&self, index: &StoredIndex) -> Scalar {
        let seed = hash("psi/v1/bloom-key", &[&*index.secret().0, &self.id]);
        index.layout.curve.random_scalar(&mut Generator::from_seed(seed))
    }
}

impl KeySet {
    pub fn new(index: &StoredIndex, mut digests: Vec<[u8; 32]>) -> Self {
        digests.sort_unstable();
        let id = hash("psi/v1/bloom-id", &[&*index.secret().0, digests.as_flattened()]);
        let shape = BloomShape::new(id, digests.len() as u64, index.layout.false_match_bits);
        Self { shape, digests }
    }

    fn of_entries(
        index: &StoredIndex,
        source: &mut dyn Source,
        manifest: &Manifest,
        host: &dyn Host,
    ) -> Result<Self> {
        let mut digests = Vec::new();
        entries::scan(index, source, &manifest.runs.entries(), host, |batch, _| {
            digests.extend(batch.iter().map(|entry| entry.digest.0));
            Ok(())
        })?;
        Ok(Self::new(index, digests))
    }

    /// Whether `source` holds this set's filter. One whose id is unreadable is no set's.
    pub fn is_stored(&self, index: &StoredIndex, source: &mut dyn Source) -> bool {
        BloomShape::read(index, source, 0).is_ok_and(|stored| stored.id == self.shape.id)
    }

    pub fn write(&self, index: &StoredIndex, sink: &mut dyn Sink, host: &dyn Host) -> Result<()> {
        index.build.write(sink, Part::Bloom, 0, self.shape.id.into())?;
        self.encrypt(index, host, &mut |number, body| {
            host.progress(Phase::Bloom, number as u64 + 1, self.shape.blocks() as u64);
            index.build.write(sink, Part::Bloom, number as i64 + 1, body)
        })
    }

    /// Passes on each block of the filter, with its number.
    fn encrypt(
        &self,
        index: &StoredIndex,
        host: &dyn Host,
        each: &mut dyn FnMut(usize, Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        let Self { shape, digests } = self;
        let mut bits = vec![false; shape.hashes * shape.segment_length];
        for digests in digests.chunks(4096) {
            host.poll()?;
            digests
                .iter()
                .flat_map(|digest| shape.positions(digest))
                .for_each(|at| bits[at] = true);
        }
        let (curve, secret) = (index.layout.curve, shape.secret(index));
        let noise = Zeroizing::new(hash("psi/v1/bloom-noise", &[&*index.secret().0, &shape.id]));
        for (number, bits) in bits.chunks(BLOCK_POSITIONS).enumerate() {
            let starts = (number * BLOCK_POSITIONS..).step_by(POSITIONS_PER_JOB);
            let parts =
                parallel(host, bits.chunks(POSITIONS_PER_JOB).zip(starts), |(bits, start)| {
                    let positions = || bits.iter().copied().zip(start..);
                    let set = positions().filter(|(bit, _)| *bit).map(|(_, at)| shape.name(at));
                    let mut zeros =
                        elgamal::zeros(curve, &secret, &set.collect::<Vec<_>>())?.into_iter();
                    let pairs = positions().map(|(bit, at)| match bit {
                        true => zeros.next().expect("one for each position that is set"),
                        false => elgamal::noise(curve, &numbered(&noise, at)),
                    });
                    Ok(pairs.collect::<Vec<_>>())
                })?;
            each(number, parts.concat().into_flattened())?;
        }
        Ok(())
    }
}

/// Makes the stored filter that of the stored entries.
pub(super) fn refresh(
    index: &StoredIndex,
    sink: &mut dyn Sink,
    manifest: &Manifest,
    host: &dyn Host,
) -> Result<()> {
    if manifest.summary.keys > MOST_KEYS {
        return clear(sink, Part::Bloom, host);
    }
    let set = KeySet::of_entries(index, sink, manifest, host)?;
    if set.is_stored(index, sink) {
        return Ok(());
    }
    clear(sink, Part::Bloom, host)?;
    set.write(index, sink, host)
}

/// Fails unless it is.
pub(super) fn check(
    index: &StoredIndex,
    source: &mut dyn Source,
    manifest: &Manifest,
    host: &dyn Host,
) -> Result<()> {
    if manifest.summary.keys > MOST_KEYS {
        return Ok(());
    }
    let set = KeySet::of_entries(index, source, manifest, host)?;
    let require = |agrees: bool| match agrees {
        true => Ok(()),
        false => Err(Error::damaged("its Bloom filter does not agree with its entries")),
    };
    require(BloomShape::read(index, source, manifest.summary.keys)?.id == set.shape.id)?;
    set.encrypt(index, host, &mut |number, body| {
        require(set.shape.read_block(index, source, number)? == body)
    })
}

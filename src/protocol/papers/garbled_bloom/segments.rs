//! The filter as both sides see it: one segment for each hash function, so that its pads can
//! stream by, and none is kept once its segment is complete.

use crate::crypto::hash::{hash, scale};
use crate::crypto::ot::Cipher;
use crate::error::Result;
use crate::host::{Host, parallel};
use crate::key::Digest;
use crate::store::bloom::segment_length;

/// As in the paper: all pads of a key that is not the client's are its with probability 2^-128.
pub(super) const HASHES: usize = 128;
/// Keys that are worked on together, within the processor's cache.
const STEP: usize = 1024;
const KEYS_PER_JOB: usize = 16 * STEP;
/// Look-ups between two chances to cancel.
const ROUND_LOOKUPS: usize = 1 << 24;

/// One side's keys, and for each the XOR of the pads at its positions so far.
pub(super) struct Garbler {
    /// The public hash functions.
    cipher: Cipher,
    length: usize,
    /// Each digest chained down to one word, which stands for its key.
    items: Vec<u128>,
    sums: Vec<u128>,
    /// The segments that are in the sums, and the pads of those that are not yet.
    folded: usize,
    pads: Vec<u128>,
}

impl Garbler {
    pub fn new(seed: [u8; 16], client_keys: u64) -> Self {
        let (cipher, length) = (Cipher::new(seed), segment_length(client_keys));
        Self { cipher, length, items: Vec::new(), sums: Vec::new(), folded: 0, pads: Vec::new() }
    }

    pub fn add_keys(&mut self, digests: &[Digest]) {
        self.items.extend(self.cipher.chain(digests.iter().map(|digest| &digest.0)));
        self.sums.resize(self.items.len(), 0);
    }

    pub fn positions_left(&self) -> usize {
        (HASHES - self.folded) * self.length - self.pads.len()
    }

    /// One segment of the Bloom filter of the keys.
    pub fn bits(&self, segment: usize) -> Vec<bool> {
        let (mut bits, mut words) = (vec![false; self.length], [0; STEP]);
        for items in self.items.chunks(STEP) {
            positions(&self.cipher, items, segment, self.length, &mut words)
                .for_each(|position| bits[position] = true);
        }
        bits
    }

    /// Takes the pads of the next positions.
    pub fn take_pads(&mut self, pads: &[u128], host: &dyn Host) -> Result<()> {
        self.pads.extend(pads);
        let Self { cipher, length, items, sums, folded, pads } = self;
        let complete = pads.len() / *length;
        if complete == 0 {
            return Ok(());
        }
        let round = (ROUND_LOOKUPS / complete).next_multiple_of(KEYS_PER_JOB);
        for (items, sums) in items.chunks(round).zip(sums.chunks_mut(round)) {
            let jobs = items.chunks(KEYS_PER_JOB).zip(sums.chunks_mut(KEYS_PER_JOB));
            parallel(host, jobs, |(items, sums)| {
                let mut words = [0; STEP];
                for (items, sums) in items.chunks(STEP).zip(sums.chunks_mut(STEP)) {
                    for (pads, segment) in pads.chunks_exact(*length).zip(*folded..) {
                        positions(cipher, items, segment, *length, &mut words)
                            .zip(sums.iter_mut())
                            .for_each(|(position, sum)| *sum ^= pads[position]);
                    }
                }
                Ok(())
            })?;
        }
        pads.drain(..complete * *length);
        *folded += complete;
        Ok(())
    }

    /// What each key's mask is cut from, once all pads are in.
    pub fn words(mut self, host: &dyn Host) -> Result<Vec<u128>> {
        let round = 16 * KEYS_PER_JOB;
        for (items, sums) in self.items.chunks(round).zip(self.sums.chunks_mut(round)) {
            parallel(host, items.chunks(STEP).zip(sums.chunks_mut(STEP)), |(items, sums)| {
                for (item, sum) in items.iter().zip(sums) {
                    let parts: [&[u8]; 2] = [&item.to_le_bytes(), &sum.to_le_bytes()];
                    *sum = u128::from_le_bytes(hash("psi/v1/garbled-mask", &parts));
                }
                Ok(())
            })?;
        }
        Ok(self.sums)
    }
}

/// Where up to [`STEP`] items fall in one segment.
#[inline]
fn positions<'a>(
    cipher: &Cipher,
    items: &[u128],
    segment: usize,
    length: usize,
    words: &'a mut [u128; STEP],
) -> impl Iterator<Item = usize> + use<'a> {
    let words = &mut words[..items.len()];
    words.iter_mut().zip(items).for_each(|(word, item)| *word = item ^ segment as u128);
    cipher.encrypt(words);
    words.iter().map(move |word| scale(*word as u64, length as u64) as usize)
}

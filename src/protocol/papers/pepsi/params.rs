//! What both sides derive for one query: the code, the ring, and the meaning of each limb.

use std::ops::Range;

use crate::crypto::hash::{hash, word};
use crate::crypto::random::stream;
use crate::crypto::ring::{Ring, inverse};
use crate::crypto::tag::{Tag, three_bins};
use crate::protocol::parts::placement::capacity;
use crate::query::{Measure, QueryKind, Task};
use crate::store::Layout;
use crate::store::payload::Width;

pub(super) const BINS: usize = 16_384;
pub(super) const BATCH_KEYS: usize = capacity(BINS);
/// The plaintext modulus: the least prime that holds a limb.
pub(super) const MODULUS: u32 = 65_537;
pub(super) const LIMB_BITS: u32 = 16;
/// More limbs than this take another pass over the entries, to bound the server's memory.
pub(super) const LIMBS_PER_PASS: usize = 32;
/// Encrypted code bits in one message.
pub(super) const BITS_PER_MESSAGE: usize = 8;

// The primes, in the order in which they are dropped. Noise is bounded in the canonical
// embedding, where SEAL leaves at most 2^38 after a drop, except with probability 2^-40.
/// Takes the inner product, at 2^57, down to that floor.
const WORD_PRIME_BITS: u32 = 38;
/// Takes a product, at 2^76, down to the floor. There is one for each level of products.
const LEVEL_PRIME_BITS: u32 = 42;
/// Takes the sum of 2^16 rows' equality bits times limbs or pads, at 2^84, down to the floor.
const LIMB_PRIME_BITS: u32 = 50;
/// Two primes hold the flooded reply; one of them travels.
const REPLY_PRIME_BITS: u32 = 55;
/// The primes that are left when the equality bits meet the limbs.
pub(super) const LIMB_PRIMES: usize = 3;
/// Flooding spans 2^106 with the plaintext modulus: 2^40 × 16,384 coefficients × 2^14
/// replies above the floor.
pub(super) const FLOOD_BITS: u32 = 90;

pub(super) struct Params {
    pub code: Code,
    pub ring: Ring,
    pub batches: usize,
    pub contents: Contents,
    /// Drawn by the server, so that no pad is ever used twice.
    pub nonce: [u8; 32],
}

/// What the limbs of a bin hold.
pub(super) enum Contents {
    /// 1 at a match, then the payload of each column in its width.
    Matches(Vec<(usize, Width)>),
    /// Masked numbers of so many limbs each.
    Totals(Vec<(Measure<usize>, usize)>),
}

/// The words of `length` bits that have `weight` ones.
pub(super) struct Code {
    pub length: usize,
    pub weight: usize,
    fingerprint_bits: u32,
    /// `binomials[n][k]` is n choose k.
    binomials: Vec<Vec<u128>>,
}

impl Params {
    /// For a server with `keys` keys; `widths` are those of a join's columns.
    pub fn new(
        layout: &Layout,
        task: &Task,
        keys: u64,
        widths: Vec<Width>,
        nonce: [u8; 32],
    ) -> Self {
        // A key is compared with its bin's load. Its bin is drawn apart from its fingerprint,
        // which saves the bits that permutation-based hashing would.
        let load = (3 * keys).div_ceil(BINS as u64) + 1;
        let code =
            Code::cheapest(u32::from(layout.false_match_bits) + load.next_power_of_two().ilog2());
        // Primes that are 1 modulo the plaintext modulus spare BGV its correction factors.
        let ring = Ring::new(BINS, MODULUS, &prime_bits(code.weight), MODULUS.into());
        let limbs = |bits: u32| bits.div_ceil(LIMB_BITS) as usize;
        let total = |measure: Measure<usize>| (measure, limbs(measure.sum_bits(layout)));
        let contents = match task.kind() {
            QueryKind::Sample => unreachable!("it draws no samples"),
            QueryKind::Intersect | QueryKind::Join => {
                Contents::Matches(task.payloads().zip(widths).collect())
            }
            QueryKind::Count => Contents::Totals(vec![(Measure::Keys, limbs(32))]),
            QueryKind::Sum | QueryKind::WeightedSum => {
                Contents::Totals(task.sums().map(total).collect())
            }
        };
        Self { code, ring, batches: (task.keys as usize).div_ceil(BATCH_KEYS), contents, nonce }
    }

    /// The primes of an encrypted code bit.
    pub fn word_primes(&self) -> usize {
        self.ring.primes.len() - 1
    }

    pub fn is_aggregate(&self) -> bool {
        matches!(self.contents, Contents::Totals(_))
    }

    pub fn limbs(&self) -> usize {
        match &self.contents {
            Contents::Matches(columns) => {
                1 + columns.iter().map(|(_, width)| payload_limbs(*width)).sum::<usize>()
            }
            Contents::Totals(totals) => totals.iter().map(|(_, limbs)| limbs).sum(),
        }
    }

    pub fn passes(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let limbs = self.limbs();
        (0..limbs)
            .step_by(LIMBS_PER_PASS)
            .map(move |first| first..limbs.min(first + LIMBS_PER_PASS))
    }

    /// A tag's bins and its fingerprint.
    pub fn locate(&self, tag: &Tag) -> ([usize; 3], u128) {
        let uniform = tag.expand::<40>("psi/v1/pepsi-place");
        let wide = u128::from(word(&uniform, 3)) << 64 | u128::from(word(&uniform, 4));
        (three_bins(&uniform, BINS), wide >> (128 - self.code.fingerprint_bits))
    }

    /// The pads of a tag's limbs in one bin of one pass.
    pub fn pads(&self, tag: &Tag, batch: usize, bin: usize, pass: &Range<usize>) -> Vec<u32> {
        let place = [batch, bin, pass.start].map(|number| (number as u32).to_le_bytes());
        let seed = hash("psi/v1/pepsi-pad", &[&tag.0, &self.nonce, place.as_flattened()]);
        let uniform = stream(&seed, 0, 8 * pass.len());
        (0..pass.len()).map(|limb| (word(&uniform, limb) % u64::from(MODULUS)) as u32).collect()
    }

    /// The circuit gives `weight!` at a match; whatever it multiplies is divided by that first.
    pub fn divide_by_factorial(&self, mut slots: Vec<u32>) -> Vec<u32> {
        let modulus = u64::from(MODULUS);
        let factor = inverse((1..=self.code.weight as u64).product::<u64>() % modulus, modulus);
        slots.iter_mut().for_each(|slot| *slot = (u64::from(*slot) * factor % modulus) as u32);
        slots
    }
}

pub(super) fn payload_limbs(width: Width) -> usize {
    width.sealed_bytes().div_ceil(2)
}

fn prime_bits(weight: usize) -> Vec<u32> {
    let mut bits = vec![REPLY_PRIME_BITS, REPLY_PRIME_BITS, LIMB_PRIME_BITS];
    bits.extend((0..weight.ilog2()).map(|_| LEVEL_PRIME_BITS));
    bits.extend([WORD_PRIME_BITS, REPLY_PRIME_BITS]);
    bits
}

impl Code {
    /// The code for fingerprints of so many bits whose encrypted words are smallest.
    fn cheapest(fingerprint_bits: u32) -> Self {
        let codes =
            [4, 8, 16].into_iter().filter_map(|weight| Self::shortest(fingerprint_bits, weight));
        let size = |code: &Self| code.length as u32 * prime_bits(code.weight).iter().sum::<u32>();
        codes.min_by_key(size).expect("weight 16 holds any fingerprint")
    }

    fn shortest(fingerprint_bits: u32, weight: usize) -> Option<Self> {
        let mut binomials = vec![(0..=weight).map(|k| u128::from(k == 0)).collect::<Vec<_>>()];
        for length in 1..=512 {
            let last = &binomials[length - 1];
            binomials.push(
                (0..=weight).map(|k| last[k] + if k > 0 { last[k - 1] } else { 0 }).collect(),
            );
            if binomials[length][weight] >> fingerprint_bits > 0 {
                return Some(Self { length, weight, fingerprint_bits, binomials });
            }
        }
        None
    }

    /// For each bit, its value in every bin's word. A bin without a fingerprint has no ones.
    pub fn spread(&self, fingerprints: impl Iterator<Item = (usize, u128)>) -> Vec<Vec<u32>> {
        let mut bits = vec![vec![0; BINS]; self.length];
        for (bin, mut rank) in fingerprints {
            // The combinatorial number system: a rank is a sum of binomials, one for each one.
            let mut ones = self.weight;
            for position in (0..self.length).rev() {
                if ones > 0 && self.binomials[position][ones] <= rank {
                    rank -= self.binomials[position][ones];
                    bits[position][bin] = 1;
                    ones -= 1;
                }
            }
        }
        bits
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn fingerprints_get_different_words_of_full_weight() {
        let code = Code::cheapest(14);
        let bits = code.spread((0..BINS).map(|bin| (bin, bin as u128)));
        let words: BTreeSet<Vec<u32>> =
            (0..BINS).map(|bin| bits.iter().map(|bit| bit[bin]).collect()).collect();
        assert_eq!(words.len(), BINS);
        assert!(words.iter().all(|word| word.iter().sum::<u32>() as usize == code.weight));
    }

    #[test]
    fn longer_fingerprints_take_heavier_codes() {
        assert_eq!([9, 20, 44, 89].map(|bits| Code::cheapest(bits).weight), [4, 8, 16, 16]);
    }
}

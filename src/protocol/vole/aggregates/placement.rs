//! The client's keys of one slice, each in one of its three bins.

use super::sizing::Binning;
use crate::crypto::okvs::Okvs;
use crate::crypto::ot::Cipher;
use crate::crypto::random::random;
use crate::error::Result;
use crate::protocol::parts::placement::place;

/// The bins that a key can be in.
pub(super) const CHOICES: usize = 3;

/// Which bins each item can be in, and where the table of choices has it. The client draws the
/// seed, so that the server cannot grind out a failure. A crafted one gains the client nothing.
pub(super) struct BinHash {
    cipher: Cipher,
    bins: usize,
    pub choices: Okvs,
}

/// All that the client puts in for one slice.
pub(super) struct Placement {
    pub seed: [u8; 16],
    /// For each bin, the item that is in it, or else 0.
    pub items: Vec<u128>,
    /// A table that gives each item's choice, in the lowest two bits of its cells.
    pub choice_cells: Vec<u128>,
    /// In the order in which the items were given.
    pub keys: Vec<PlacedKey>,
    /// For each window of each bin, if the report has a window.
    pub first_days: Vec<i64>,
}

#[derive(Clone, Copy)]
pub(super) struct PlacedKey {
    pub item: u128,
    pub bin: u32,
    /// Which of its bins that is.
    pub choice: u8,
}

/// Among so many bins, `keys` have no placement with probability below 2^-42.
pub(super) fn bins_for(keys: usize) -> usize {
    if keys <= CHOICES { CHOICES } else { (13 * keys).div_ceil(10) + (36 + 4 * keys).min(136) }
}

impl BinHash {
    pub fn new(seed: [u8; 16], binning: Binning) -> Self {
        let other_seed = (!u128::from_le_bytes(seed)).to_le_bytes();
        let choices = Okvs::new(binning.slices.capacity(), other_seed);
        Self { cipher: Cipher::new(seed), bins: binning.bins, choices }
    }

    /// Three different bins for each item.
    pub fn bins_of(&self, items: &[u128]) -> Vec<[usize; CHOICES]> {
        const BITS: usize = 128 / CHOICES;
        let mut words = items.to_vec();
        self.cipher.encrypt(&mut words);
        let three = |word: u128| {
            let [first, mut second, mut third] = [0, 1, 2].map(|taken| {
                let fraction = (word >> (BITS * taken)) as u64 & ((1 << BITS) - 1);
                ((fraction * (self.bins - taken) as u64) >> BITS) as usize
            });
            second += usize::from(second >= first);
            third += usize::from(third >= first.min(second));
            third += usize::from(third >= first.max(second));
            [first, second, third]
        };
        words.into_iter().map(three).collect()
    }
}

impl Placement {
    pub fn new(items: &[u128], binning: Binning) -> Result<Self> {
        let seed = random();
        let hash = BinHash::new(seed, binning);
        let bins_of = hash.bins_of(items);
        let mut keys: Vec<_> =
            items.iter().map(|item| PlacedKey { item: *item, bin: 0, choice: 0 }).collect();
        let mut in_bins = vec![0; binning.bins];
        for (bin, key) in place(&bins_of, binning.bins)?.into_iter().enumerate() {
            let Some(key) = key else { continue };
            let choice = u8::from(bins_of[key][1] == bin) + 2 * u8::from(bins_of[key][2] == bin);
            (keys[key].bin, keys[key].choice, in_bins[bin]) = (bin as u32, choice, items[key]);
        }
        let choices: Vec<u128> = keys.iter().map(|key| key.choice.into()).collect();
        let choice_cells = hash.choices.encoder(&hash.choices.footprints(items))?.encode(&choices);
        Ok(Self { seed, items: in_bins, choice_cells, keys, first_days: Vec::new() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A bound on the chance of no placement. By Hall's theorem some `k` keys then have only
    /// `k - 1` bins, and if no fewer keys fail, each of those bins belongs to two of them.
    fn log2_of_failure(keys: usize) -> f64 {
        let bins = bins_for(keys);
        let mut log_factorial = vec![0.0; 3 * bins + 1];
        (1..=3 * bins).for_each(|n| log_factorial[n] = log_factorial[n - 1] + (n as f64).ln());
        let log_choose =
            |n: usize, k: usize| log_factorial[n] - log_factorial[k] - log_factorial[n - k];
        let terms = (4..=keys).map(|k| {
            // The ways to cover each bin twice are a coefficient of `(e^z - 1 - z)^(k - 1)`, which
            // its value at any `z` bounds.
            let (z, size) = (2.149f64, k as f64);
            let twice = log_factorial[3 * k] + (size - 1.0) * (z.exp() - 1.0 - z).ln()
                - size * (6.0 * z.powi(3)).ln();
            let ways = twice.min(size * log_choose(k - 1, 3));
            (log_choose(keys, k) + log_choose(bins, k - 1) + ways - size * log_choose(bins, 3))
                .exp()
        });
        terms.sum::<f64>().log2()
    }

    #[test]
    fn there_are_bins_enough_for_any_number_of_keys() {
        for keys in (4..600).chain((600..140_000).step_by(4999)) {
            assert!(log2_of_failure(keys) < -42.0, "{keys} keys: {}", log2_of_failure(keys));
        }
    }

    #[test]
    fn an_item_has_three_different_bins_and_each_is_as_likely() {
        let hash =
            BinHash { cipher: Cipher::new([1; 16]), bins: 5, choices: Okvs::new(1, [0; 16]) };
        let mut seen = std::collections::BTreeMap::new();
        for bins in hash.bins_of(&Vec::from_iter(0..60_000)) {
            assert!(bins[0] != bins[1] && bins[0] != bins[2] && bins[1] != bins[2]);
            *seen.entry(bins).or_insert(0) += 1;
        }
        assert!(seen.len() == 60 && seen.values().all(|count| (870..1130).contains(count)));
    }
}

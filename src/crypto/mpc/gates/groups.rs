//! Totals for each of many groups, where only the client knows which group a number is for.
//!
//! For each row of shared numbers the server grows a tree of seeds with a leaf for each group, and
//! the client learns every leaf but that of its group. Each leaf gives a pad for each column. The
//! server takes the pads off its totals, the client adds them to its own, and so they cancel. The
//! server then sends its share plus the sum of all the pads. Less the pads that the client knows,
//! that is the share plus the missing pad, which the client adds to its group.
//!
//! So whatever the client sends, the server's share goes to exactly one leaf, and stays masked.

use ethnum::U256;

use super::GateCost;
use crate::codec::{Reader, Writer};
use crate::crypto::defence::Defence;
use crate::crypto::mpc::{Ring, Role, Wide};
use crate::crypto::ot::Cipher;
use crate::error::Result;

/// Trees are grown together until they have about so many leaves, which fit the cache.
const BATCH_LEAVES: usize = 1 << 12;
const LEAST_BATCH_TREES: usize = 8;
/// One round trip takes up to so many pads, and so many bits of traffic.
const ROUND_PADS: usize = 1 << 25;
const ROUND_BITS: usize = 1 << 27;

/// One party's additive shares of a total for each group and column.
pub(crate) struct GroupShares {
    groups: usize,
    /// The levels of a tree. Its leaves past the last group are padding, and must never be opened.
    pub(super) depth: usize,
    /// Each column is wanted modulo two to this power, and carries junk above that.
    column_bits: Vec<u32>,
    /// For each column in turn, one for each leaf.
    shares: Vec<U256>,
}

/// The leaves of some trees: the first of each, then the second of each, and so on.
pub(super) struct Leaves {
    cipher: Cipher,
    /// After the inner step of [`Cipher::hash`], which all columns share.
    words: Vec<u128>,
    pads: Vec<u128>,
}

impl GroupShares {
    /// With `has_spare`, a row may also go to the leaf `groups`, and so to no group.
    pub fn new(groups: usize, has_spare: bool, column_bits: Vec<u32>) -> Self {
        let depth = Self::depth(groups, has_spare);
        Self { groups, depth, shares: vec![U256::ZERO; column_bits.len() << depth], column_bits }
    }

    /// What one row takes.
    pub fn cost(groups: usize, has_spare: bool, column_bits: &[u32]) -> GateCost {
        Self::cost_at(Self::depth(groups, has_spare), column_bits)
    }

    /// The leaves whose totals are opened.
    pub fn opened_groups(&self) -> usize {
        if Defence::PaddingStaysClosed.is_up() { self.groups } else { 1 << self.depth }
    }

    pub fn columns(&self) -> usize {
        self.column_bits.len()
    }

    pub fn get(&self, group: usize, column: usize) -> U256 {
        self.shares[(column << self.depth) + group]
    }

    #[inline]
    pub fn add(&mut self, group: usize, column: usize, share: U256) {
        let total = &mut self.shares[(column << self.depth) + group];
        *total = total.wrapping_add(share);
    }

    /// Adds shares of the same groups and columns.
    pub fn add_all(&mut self, other: &Self) {
        for (total, share) in self.shares.iter_mut().zip(&other.shares) {
            *total = total.wrapping_add(*share);
        }
    }

    /// Those of all groups, without the padding.
    pub fn encode(&self) -> Vec<u8> {
        let mut writer = Writer::new();
        for (column, shares) in self.shares.chunks(1 << self.depth).enumerate() {
            self.ring(column).write(&shares[..self.groups], &mut writer);
        }
        writer.finish()
    }

    /// Adds what [`Self::encode`] gave for other rows.
    pub fn add_encoded(&mut self, bytes: &[u8]) -> Result<()> {
        let mut reader = Reader::message(bytes);
        for column in 0..self.columns() {
            let shares = self.ring(column).read(self.groups, &mut reader)?;
            shares
                .into_iter()
                .enumerate()
                .for_each(|(group, share)| self.add(group, column, share));
        }
        reader.finish()
    }

    fn depth(groups: usize, has_spare: bool) -> usize {
        (groups + usize::from(has_spare)).next_power_of_two().ilog2() as usize
    }

    fn cost_at(depth: usize, column_bits: &[u32]) -> GateCost {
        let Some(corrected) = depth.checked_sub(1) else { return GateCost::default() };
        let of_columns = column_bits.iter().map(|bits| bits.next_multiple_of(8) as usize);
        GateCost { transfers: depth, bits: depth + 128 * corrected + of_columns.sum::<usize>() }
    }

    pub(super) fn round_rows(&self) -> usize {
        let bits = Self::cost_at(self.depth, &self.column_bits).bits;
        (ROUND_PADS / self.shares.len()).min(ROUND_BITS / bits).clamp(1, 1 << 18)
    }

    pub(super) fn batch_rows(&self) -> usize {
        (BATCH_LEAVES >> self.depth).max(LEAST_BATCH_TREES)
    }

    /// What the server sends for so many rows.
    pub(super) fn reply_bytes(&self, rows: usize) -> usize {
        rows * ((Self::cost_at(self.depth, &self.column_bits).bits - self.depth) / 8)
    }

    pub(super) fn ring(&self, column: usize) -> Wide {
        Wide { bytes: self.column_bits[column].div_ceil(8) as usize }
    }

    /// Enters each leaf's pad for a column into its total, and returns each tree's sum of them.
    pub(super) fn enter_pads(
        &mut self,
        role: Role,
        column: usize,
        leaves: &mut Leaves,
    ) -> Vec<U256> {
        let trees = leaves.words.len() >> self.depth;
        let summed = if Defence::AllLeavesSummed.is_up() { 1 << self.depth } else { self.groups };
        let mut sums = vec![U256::ZERO; trees];
        for word in 0..self.column_bits[column].div_ceil(128) {
            let tweak = if Defence::PadForEachColumn.is_up() { column as u128 } else { 0 };
            leaves.encrypt_with(tweak << 65 | u128::from(word) << 64);
            let by_leaf = leaves.pads.chunks(trees).zip(leaves.words.chunks(trees)).take(summed);
            let mut by_tree = vec![Sum::default(); trees];
            for (leaf, (outer, inner)) in by_leaf.enumerate() {
                let mut total = Sum::default();
                for ((outer, inner), sum) in outer.iter().zip(inner).zip(&mut by_tree) {
                    total.add(outer ^ inner);
                    sum.add(outer ^ inner);
                }
                let total = total.in_word(word);
                self.add(
                    leaf,
                    column,
                    if role == Role::Client { total } else { total.wrapping_neg() },
                );
            }
            for (sum, part) in sums.iter_mut().zip(by_tree) {
                *sum = sum.wrapping_add(part.in_word(word));
            }
        }
        sums
    }
}

impl Leaves {
    /// `cipher` must be a fresh one.
    pub fn new(cipher: Cipher, mut words: Vec<u128>) -> Self {
        cipher.encrypt(&mut words);
        Self { cipher, pads: vec![0; words.len()], words }
    }

    /// The outer step of the hash. Each leaf has its position in its tweak.
    fn encrypt_with(&mut self, tweak: u128) {
        for (at, (pad, word)) in self.pads.iter_mut().zip(&self.words).enumerate() {
            *pad = word ^ tweak ^ at as u128;
        }
        self.cipher.encrypt(&mut self.pads);
    }
}

/// A sum of words, with what it has carried out of them.
#[derive(Clone, Copy, Default)]
struct Sum {
    low: u128,
    carries: u64,
}

impl Sum {
    #[inline(always)]
    fn add(&mut self, word: u128) {
        let (low, carry) = self.low.overflowing_add(word);
        (self.low, self.carries) = (low, self.carries + u64::from(carry));
    }

    /// Its worth as the low word of a number, or the high one.
    #[inline]
    fn in_word(self, word: u32) -> U256 {
        match word {
            0 => U256::from_words(self.carries.into(), self.low),
            _ => U256::from_words(self.low, 0),
        }
    }
}

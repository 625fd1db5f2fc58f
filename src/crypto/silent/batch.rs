//! The size of one run of the code, and the pool of transfers that such runs fill.

use super::code::{Over, compress};
use crate::crypto::ot::Cipher;
use crate::error::Result;

/// The fewest noisy positions: one in each tree. With the code's rows covering 15% of the
/// vector, a linear test then has a bias of `0.7^248`, or about 2^-128.
const LEAST_TREES: usize = 248;
const LEAST_LEVELS: usize = 5;
/// Deeper trees would save traffic, but their words would no longer fit the cache.
const MOST_LEVELS: usize = 11;
/// No batch takes more transfers for its trees.
const RESERVE: usize = 2 * LEAST_TREES * (MOST_LEVELS - 1);

/// Half of its trees make the first half of the code's input, and the others the second.
#[derive(Clone, Copy)]
pub(super) struct Batch {
    pub trees: usize,
    pub levels: usize,
}

impl Batch {
    const SMALLEST: Self = Self { trees: LEAST_TREES, levels: LEAST_LEVELS };
    const LARGEST: Self = Self { trees: LEAST_TREES, levels: MOST_LEVELS };

    /// The batch with the fewest trees that just yields `wanted` words, or else the largest.
    pub fn yielding(wanted: usize) -> Self {
        let wanted = wanted.clamp(Self::SMALLEST.words(), Self::LARGEST.words());
        let levels = (2 * wanted / LEAST_TREES).ilog2() as usize;
        Self { trees: 2 * wanted.div_ceil(1 << levels), levels }
    }

    /// The batches that together yield `wanted` words.
    pub fn series(mut wanted: usize) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let batch = (wanted > 0).then(|| Self::yielding(wanted))?;
            wanted = wanted.saturating_sub(batch.words());
            Some(batch)
        })
    }

    /// How many it yields.
    pub fn words(self) -> usize {
        (self.trees / 2) << self.levels
    }

    /// How many its trees take.
    pub fn transfers(self) -> usize {
        self.trees * self.levels
    }
}

/// What the batches of one generator share.
pub(super) struct Forest {
    /// Each cipher has a key of its own, so that an attack on many trees at once gains nothing.
    key: u128,
    ciphers: u128,
    /// The second half of the last batch's vector, kept for its memory.
    second: Vec<u128>,
}

impl Forest {
    pub fn new(key: [u8; 16]) -> Self {
        Self { key: u128::from_le_bytes(key), ciphers: 0, second: Vec::new() }
    }

    /// A forest for these batches alone, whose keys this one then skips.
    pub fn fork(&mut self, batches: impl Iterator<Item = Batch>) -> Self {
        let fork = Self { second: Vec::new(), ..*self };
        self.ciphers += batches.map(|batch| 2 * batch.trees as u128).sum::<u128>();
        fork
    }

    /// Has `fill` write each tree's leaves, given its number and what makes its ciphers 0 and 1,
    /// and compresses them all into `words`.
    pub fn run(
        &mut self,
        batch: Batch,
        over: Over,
        words: &mut [u128],
        mut fill: impl FnMut(usize, &dyn Fn(usize) -> Cipher, &mut [u128]) -> Result<()>,
    ) -> Result<()> {
        if self.second.len() < words.len() {
            self.second = vec![0; words.len()];
        }
        let second = &mut self.second[..words.len()];
        let trees = words.chunks_mut(1 << batch.levels).chain(second.chunks_mut(1 << batch.levels));
        for (tree, leaves) in trees.enumerate() {
            let key = self.key ^ self.ciphers;
            self.ciphers += 2;
            fill(tree, &|which| Cipher::new((key ^ which as u128).to_le_bytes()), leaves)?;
        }
        compress(over, words, second);
        Ok(())
    }

    /// Compresses the noise of the VOLE batch that has just run into `zeros`. Each tree has a
    /// leaf and a value.
    pub fn compress_noise(
        &mut self,
        batch: Batch,
        noise: impl Iterator<Item = (usize, u128)>,
        zeros: &mut [u128],
    ) {
        let second = &mut self.second[..zeros.len()];
        second.fill(0);
        let trees = zeros.chunks_mut(1 << batch.levels).chain(second.chunks_mut(1 << batch.levels));
        trees.zip(noise).for_each(|(leaves, (leaf, value))| leaves[leaf] = value);
        compress(Over::Field, zeros, second);
    }
}

/// Transfers that are ready to be drawn. Each batch's trees grow from the batch before.
pub(super) struct Pool {
    words: Vec<u128>,
    ready: std::ops::Range<usize>,
    /// Those that were promised and are not made yet.
    owed: usize,
    /// For the next batch's trees.
    reserve: Vec<u128>,
}

impl Pool {
    /// How many transfers the extension must make for a pool of `total`: all of them, if that is
    /// less traffic, or else those of the first batch's trees.
    pub fn first_transfers(total: usize) -> usize {
        if Self::is_small(total) { total } else { Batch::yielding(total).transfers() }
    }

    fn is_small(total: usize) -> bool {
        total <= 2 * Batch::SMALLEST.transfers()
    }

    /// The bytes of all the trees of a pool of `total`, or nearly.
    pub fn tree_bytes(total: usize) -> usize {
        let batches = Batch::series(if Self::is_small(total) { 0 } else { total });
        batches.map(|batch| 16 * (batch.transfers() - batch.trees)).sum()
    }

    pub fn new(total: usize, first: Vec<u128>) -> Self {
        match Self::is_small(total) {
            true => Self { words: first, ready: 0..total, owed: 0, reserve: Vec::new() },
            false => Self { words: Vec::new(), ready: 0..0, owed: total, reserve: first },
        }
    }

    /// The next `count` transfers. `fill` writes a tree's leaves, given a transfer for each level.
    pub fn draw(
        &mut self,
        count: usize,
        forest: &mut Forest,
        mut fill: impl FnMut(&Cipher, &[u128], &mut [u128]) -> Result<()>,
    ) -> Result<&mut [u128]> {
        assert!(count <= self.ready.len() + self.owed, "more transfers than were set up");
        while self.ready.len() < count {
            let (batch, left) = (Batch::yielding(self.owed), self.ready.len());
            let mut end = left + batch.words();
            if self.ready.start > 0 {
                self.words.copy_within(self.ready.clone(), 0);
            }
            self.ready = 0..left;
            self.words.reserve_exact(end.saturating_sub(self.words.len()));
            self.words.resize(end.max(self.words.len()), 0);
            let reserve = std::mem::take(&mut self.reserve);
            forest.run(batch, Over::Bits, &mut self.words[left..end], |tree, cipher, leaves| {
                fill(&cipher(0), &reserve[tree * batch.levels..][..batch.levels], leaves)
            })?;
            if self.owed > batch.words() {
                end -= RESERVE;
                self.reserve = self.words[end..][..RESERVE].to_vec();
            }
            self.owed = self.owed.saturating_sub(end - left);
            self.ready = 0..end;
        }
        self.ready.start += count;
        Ok(&mut self.words[self.ready.start - count..self.ready.start])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_batch_has_enough_noise_and_fits_the_reserve() {
        let edges = (LEAST_LEVELS..=MOST_LEVELS).map(|levels| (LEAST_TREES / 2) << levels);
        for wanted in edges.flat_map(|edge| [edge - 1, edge, edge + 1]).chain([1, 1 << 30]) {
            let batch = Batch::yielding(wanted);
            assert!(batch.trees >= 248 && batch.transfers() <= RESERVE);
            assert!(batch.words() >= wanted.min(Batch::LARGEST.words()));
            assert!(batch.words() <= Batch::SMALLEST.words().max(wanted + wanted / 100));
        }
    }
}

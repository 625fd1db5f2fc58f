//! How large a table must be. Both sides compute this, so it is all in integers.
//!
//! Encoding can fail in three ways, each with probability below 2^-42: a cluster gets more keys
//! than it is sized for; peeling leaves a large core; or the core's rows are dependent even with
//! their dense cells.

use super::DENSE_CELLS;

const FAILURE_BITS: usize = 42;
/// A cluster has up to so many keys on average. Its cells then take 690 kB.
const CLUSTER_KEYS: usize = 1 << 15;

#[derive(Clone, Copy)]
pub(super) struct Size {
    pub clusters: usize,
    /// The most keys in a cluster.
    pub cluster_keys: usize,
    /// A key has one cell in each third of its cluster.
    pub third: usize,
}

impl Size {
    pub fn new(capacity: usize) -> Self {
        let clusters = capacity.div_ceil(CLUSTER_KEYS).max(1);
        let cluster_keys = most_in_a_part(capacity as u64, clusters);
        let third = third(cluster_keys, FAILURE_BITS + log(clusters));
        Self { clusters, cluster_keys, third }
    }

    pub fn cells(self) -> usize {
        3 * self.third * self.clusters + DENSE_CELLS
    }
}

fn log(count: usize) -> usize {
    count.next_power_of_two().ilog2() as usize
}

/// A third of the cells among which `keys` fail to peel with probability below `2^-bits`.
///
/// This is the line that Raghuraman and Rindal fitted to their measurements, for three cells a
/// key: `1.223·keys + (bits + 9.2)·keys^0.445 / 5.05`.
pub(super) fn third(keys: usize, bits: usize) -> usize {
    // The power 4/9 is short of theirs by less than the divisor 5 makes up.
    let power = (1u128..).find(|root| root.pow(9) >= (keys as u128).pow(4)).expect("a root");
    (1223 * keys + (200 * bits + 1840) * power as usize).div_ceil(3000)
}

/// If `items` fall at random into `parts`, some part gets more than this with probability
/// below 2^-42, by Bernstein's inequality.
pub(crate) fn most_in_a_part(items: u64, parts: usize) -> usize {
    let mean = items.div_ceil(parts as u64);
    // The natural logarithm of the odds for one part.
    let odds = (7 * (FAILURE_BITS + log(parts)) as u64).div_ceil(10);
    let excess = odds.div_ceil(3) + (odds * odds / 9 + 2 * odds * mean).isqrt() + 1;
    items.min(mean + excess) as usize
}

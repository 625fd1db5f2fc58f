//! Equal ranges of digests, each of which is worked on by itself.
//!
//! Anyone can compute a key's digest, so the true number of keys in a range would tell about
//! the keys. Each side pads every range to a size that follows from its total alone.

use std::ops::RangeInclusive;

use crate::crypto::hash::scale;
use crate::crypto::okvs::most_in_a_part;
use crate::key::Digest;

#[derive(Clone, Copy)]
pub(super) struct Slices {
    count: usize,
    capacity: usize,
}

impl Slices {
    /// For one side's keys. With `k` times the count, `k` ranges in turn make up each of these.
    pub fn new(keys: u64, count: usize) -> Self {
        Self { count, capacity: most_in_a_part(keys, count) }
    }

    pub fn count(self) -> usize {
        self.count
    }

    /// The padded size of each. Some range has more keys with probability below 2^-42.
    pub fn capacity(self) -> usize {
        self.capacity
    }

    /// The number of the range that a key is in. It rises with the digest.
    #[inline]
    pub fn of(self, key: &Digest) -> usize {
        let prefix = u64::from_be_bytes(*key.0.first_chunk().expect("32 bytes"));
        scale(prefix, self.count as u64) as usize
    }

    /// The first eight bytes of the digests in a range, as big-endian numbers.
    pub fn prefixes(self, number: usize) -> RangeInclusive<u64> {
        let start = |number: usize| ((number as u128) << 64).div_ceil(self.count as u128);
        start(number) as u64..=(start(number + 1) - 1) as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ranges_cover_all_digests_and_nest() {
        let digest =
            |prefix: u64| Digest([prefix.to_be_bytes(); 4].as_flattened().try_into().unwrap());
        for count in [1, 2, 3, 7, 1000] {
            let (slices, finer, mut next) = (Slices::new(0, count), Slices::new(0, 5 * count), 0);
            for number in 0..count {
                let (first, last) = slices.prefixes(number).into_inner();
                assert_eq!([first, last].map(|end| slices.of(&digest(end))), [number; 2]);
                assert_eq!(
                    [first, last].map(|end| finer.of(&digest(end))),
                    [5 * number, 5 * number + 4]
                );
                assert_eq!(first, std::mem::replace(&mut next, last.wrapping_add(1)));
            }
            assert_eq!(next, 0);
        }
    }
}

//! Tags: the pseudonyms under which an index knows its keys.
//!
//! A tag is a hash of `k · hash_to_curve(digest)`, for a key's digest and the
//! index's secret `k`. All that a protocol sends about a key is derived from its tag.

use super::group::{Curve, Point, Scalar};
use super::hash::{hash, scale, word};
use crate::error::Result;
use crate::host::{Host, parallel_chunks};
use crate::key::Digest;

/// So many points share their field inversions, and make one job for a thread.
pub(crate) const TAGS_PER_JOB: usize = 32;

/// A key's pseudonym in one build of one index.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Tag(pub [u8; 32]);

impl Tag {
    /// The tag of `k · hash_to_curve(digest)`. The digest stays out of the hash, since
    /// in a shuffled count the client does not know which one a point belongs to.
    pub fn of_point(point: &Point) -> Self {
        Self(hash("psi/v1/tag", &[point]))
    }

    /// The tags of some digests under `secret`, on this thread.
    pub fn of_some(curve: Curve, secret: &Scalar, digests: &[Digest]) -> Result<Vec<Self>> {
        let pairs: Vec<_> = digests.iter().map(|digest| (digest, secret)).collect();
        Ok(curve.hash_and_multiply_all(&pairs)?.iter().map(Self::of_point).collect())
    }

    /// The same for any number, on the host's threads.
    pub fn of_all(
        curve: Curve,
        secret: &Scalar,
        digests: &[Digest],
        host: &dyn Host,
    ) -> Result<Vec<Self>> {
        parallel_chunks(host, digests, TAGS_PER_JOB, |some| Self::of_some(curve, secret, some))
    }

    /// `N` bytes for the purpose that `label` names.
    pub fn expand<const N: usize>(&self, label: &str) -> [u8; N] {
        hash(label, &[&self.0])
    }
}

impl std::fmt::Debug for Tag {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Tag")
    }
}

/// Three different bins out of `count`, from the first 24 of some uniform bytes.
///
/// They must differ, or one key could match twice.
pub(crate) fn three_bins(uniform: &[u8], count: usize) -> [usize; 3] {
    let draw = |i: usize| scale(word(uniform, i), (count - i) as u64) as usize;
    let skip = |bin: usize, taken: usize| bin + usize::from(bin >= taken);
    let first = draw(0);
    let second = skip(draw(1), first);
    [first, second, skip(skip(draw(2), first.min(second)), first.max(second))]
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::crypto::random::Generator;

    #[test]
    fn every_triple_of_different_bins_is_drawn_and_no_other() {
        let mut generator = Generator::from_seed([0; 32]);
        let drawn: BTreeSet<_> =
            (0..2000).map(|_| three_bins(&generator.array::<24>(), 4)).collect();
        assert_eq!(drawn.len(), 4 * 3 * 2);
        assert!(drawn.iter().all(|[a, b, c]| a != b && b != c && a != c && *a.max(b).max(c) < 4));
    }
}

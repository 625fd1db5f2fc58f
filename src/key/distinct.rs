//! The keys that a protocol asks about, which may be too many for memory.

use std::cell::OnceCell;
use std::ops::Range;

use super::Digest;
use super::pile::{PIECE_RECORDS, Piece, Pile};
use crate::error::Result;
use crate::host::Host;

/// Distinct digests, in rising order.
#[derive(Default)]
pub(crate) struct DistinctKeys {
    pile: Pile<32>,
    /// All are full.
    pieces: Vec<Piece<32>>,
    /// The keys after those.
    rest: Vec<[u8; 32]>,
    whole: OnceCell<Vec<Digest>>,
    /// In place of all those: how many keys another thread has, and how to ask it for some.
    elsewhere: Option<(usize, Fetch)>,
}

type Fetch = Box<dyn Fn(Range<usize>) -> Result<Vec<Digest>>>;

impl DistinctKeys {
    /// In the order given, whatever that is.
    #[cfg(test)]
    pub fn as_given(keys: &[Digest]) -> Self {
        Self { rest: keys.iter().map(|key| key.0).collect(), ..Self::default() }
    }

    pub fn elsewhere(count: usize, fetch: Fetch) -> Self {
        Self { elsewhere: Some((count, fetch)), ..Self::default() }
    }

    pub fn len(&self) -> usize {
        let here = self.pieces.len() * PIECE_RECORDS + self.rest.len();
        self.elsewhere.as_ref().map_or(here, |(count, _)| *count)
    }

    /// How many keys are before the first for which `is_before` is false.
    pub fn partition_point(&self, is_before: impl Fn(&Digest) -> bool) -> Result<usize> {
        let (mut low, mut high) = (0, self.len());
        while low < high {
            let middle = low.midpoint(high);
            if is_before(&self.read(middle..middle + 1)?[0]) {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        Ok(low)
    }

    /// The keys at these positions.
    pub fn read(&self, range: Range<usize>) -> Result<Vec<Digest>> {
        if let Some((_, fetch)) = &self.elsewhere {
            return fetch(range);
        }
        let (mut keys, mut next) = (Vec::with_capacity(range.len()), range.start);
        while next < range.end {
            let number = (next / PIECE_RECORDS).min(self.pieces.len());
            let within = next - number * PIECE_RECORDS..range.end - number * PIECE_RECORDS;
            let records = match self.pieces.get(number) {
                Some(piece) => self.pile.read(piece, within.start..within.end.min(piece.len()))?,
                None => self.rest[within].into(),
            };
            keys.extend(records.iter().copied().map(Digest));
            next += records.len();
        }
        Ok(keys)
    }

    /// For a protocol that needs them all at once. They stay in memory from then on.
    pub fn all(&self) -> Result<&[Digest]> {
        if let Some(whole) = self.whole.get() {
            return Ok(whole);
        }
        let whole = self.read(0..self.len())?;
        Ok(self.whole.get_or_init(|| whole))
    }

    /// Adds a key that is above all others.
    #[inline]
    pub(super) fn push(&mut self, digest: [u8; 32], host: Option<&dyn Host>) -> Result<()> {
        self.rest.push(digest);
        if self.rest.len() == PIECE_RECORDS {
            self.pieces.push(self.pile.put(&mut self.rest, host)?);
            self.rest.reserve_exact(PIECE_RECORDS);
        }
        Ok(())
    }
}

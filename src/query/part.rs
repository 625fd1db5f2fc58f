//! A query that is spread over several connections has *parts*: equal ranges of digests.

use std::ops::RangeInclusive;

use crate::codec::{Reader, Writer};
use crate::crypto::hash::scale;
use crate::crypto::okvs::most_in_a_part;
use crate::crypto::sealed::Sealer;
use crate::error::Result;
use crate::key::Digest;

/// One of a query's parts. A query on one connection is a single part.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Part {
    pub number: u32,
    pub count: u32,
}

/// What the server of one part of a count or a sum has from the query's pass.
#[derive(Clone)]
pub(crate) struct PartTerms {
    pub sealer: Sealer,
    /// What the primary settled for all parts, such as the owner's groups.
    pub notes: Vec<u8>,
}

/// The server's share of one part's totals.
pub(crate) struct ServerShare {
    /// Under `epsilon`, the part had more keys than it is padded to. Nobody is told until the total
    /// is opened, since a part may be run any number of times.
    pub is_past_capacity: bool,
    pub numbers: Vec<u8>,
}

impl Part {
    pub const WHOLE: Self = Self { number: 0, count: 1 };
    pub const MOST: u32 = 1 << 16;

    /// The most parts that so many keys justify.
    pub(crate) fn most_for(keys: u64) -> u32 {
        (keys >> 18).clamp(16, Self::MOST.into()) as u32
    }

    /// The number of the part that a key is in, among so many.
    pub fn number_of(key: &Digest, count: u32) -> u32 {
        scale(u64::from_be_bytes(*key.0.first_chunk().expect("32 bytes")), count.into()) as u32
    }

    /// The first eight bytes of its digests, as big-endian numbers.
    pub(crate) fn prefixes(self) -> RangeInclusive<u64> {
        let start = |number: u32| (u128::from(number) << 64).div_ceil(self.count.into());
        start(self.number) as u64..=(start(self.number + 1) - 1) as u64
    }

    /// What its share of so many keys is padded to, since anyone can compute a digest.
    pub(crate) fn padded(self, keys: u64) -> u64 {
        most_in_a_part(keys, self.count as usize) as u64
    }

    /// Its share of a grant's capacity. A partner could fill a small share with a few chosen keys,
    /// so more parts than the capacity justifies do not make it smaller.
    pub(crate) fn capacity(self, capacity: u64) -> u64 {
        Self { number: 0, count: self.count.min(Self::most_for(capacity)) }.padded(capacity)
    }
}

impl ServerShare {
    pub fn seal(&self, sealer: &Sealer, part: u32) -> Vec<u8> {
        let mut writer = Writer::new();
        writer.bool(self.is_past_capacity).raw(&self.numbers);
        sealer.seal(&part.to_le_bytes(), &writer.0)
    }

    /// `None` unless that query's sealer sealed it for that part.
    pub fn open(sealer: &Sealer, part: u32, sealed: &[u8]) -> Result<Option<Self>> {
        let Some(bytes) = sealer.open(&part.to_le_bytes(), sealed) else { return Ok(None) };
        let mut reader = Reader::message(&bytes);
        Ok(Some(Self { is_past_capacity: reader.bool()?, numbers: reader.rest().into() }))
    }
}

//! A piece: the masks of the server's keys in one range of digests, padded, sorted and compressed.
//!
//! A mask's high bits pick one of as many *buckets* as the piece has room for keys, and its low
//! bytes are its *check*. In the order of the masks, which is a shuffle, the buckets take two
//! bits a record (Elias and Fano's code): the `i`-th record, if in bucket `b`, sets bit `b + i`.
//!
//! A piece is its number of pages, those bits, the checks, and then the payloads. It has one page
//! of records, unless someone has filled the range with keys that were chosen for their digests.

use crate::codec::{Reader, Writer};
use crate::error::{Error, ErrorKind, Result};

const MOST_PAGES: usize = 4;
/// Even with all pages, a bucket has more records with probability below 2^-79.
const MOST_BUCKET_RECORDS: u32 = 40;
/// So many records are compared for every key, so that a match takes no longer than a miss.
const ALWAYS_COMPARED: usize = 4;
/// A record is sorted as one word: its bucket, its check and its position.
const POSITION_BITS: u32 = 20;
const BUCKET_SHIFT: u32 = 128 - POSITION_BITS;

#[derive(Clone, Copy)]
pub(super) struct PieceShape {
    /// The records in a page, and the buckets.
    capacity: usize,
    check_bytes: usize,
    pub payload_bytes: usize,
}

/// A piece as the client reads it.
pub(super) struct Piece<'a> {
    shape: PieceShape,
    /// Where each bucket's records start, and where the last one's end.
    starts: Vec<u32>,
    /// With room to read whole words past the last.
    checks: Vec<u8>,
    payloads: &'a [u8],
}

impl PieceShape {
    /// A key meets one record on average, so a false match anywhere in a query of `client_keys`
    /// has probability `2^-false_match_bits`.
    pub fn new(
        capacity: usize,
        false_match_bits: u8,
        client_keys: u64,
        payload_bytes: usize,
    ) -> Self {
        let bits = u32::from(false_match_bits) + client_keys.next_power_of_two().ilog2();
        // Only the most bits that an index can ask for pass this, and only in a query of many parts.
        let bits = bits.min(BUCKET_SHIFT - POSITION_BITS);
        assert!(MOST_PAGES * capacity < 1 << POSITION_BITS);
        Self { capacity: capacity.max(1), check_bytes: bits.div_ceil(8) as usize, payload_bytes }
    }

    /// With one page.
    pub fn bytes(self) -> usize {
        let records = self.capacity * (self.check_bytes + self.payload_bytes);
        1 + 8 * self.bucket_words(self.capacity) + records
    }

    /// The records that so many keys are padded to.
    #[inline]
    pub fn padded(self, keys: usize) -> Result<usize> {
        self.require_room(keys).map(|()| keys.max(1).next_multiple_of(self.capacity))
    }

    #[inline]
    pub fn require_room(self, keys: usize) -> Result<()> {
        if keys <= MOST_PAGES * self.capacity { Ok(()) } else { Err(uneven("index")) }
    }

    /// Writes the records, which must be [`Self::padded`].
    pub fn write(self, masks: &[u128], payloads: &[u8]) -> Vec<u8> {
        let (sorted, pages) = (self.sorted(masks), masks.len() / self.capacity);
        let mut buckets = vec![0u64; self.bucket_words(masks.len())];
        for (rank, record) in sorted.iter().enumerate() {
            let bit = (record >> BUCKET_SHIFT) as usize + rank;
            buckets[bit / 64] |= 1 << (bit % 64);
        }
        let mut out = Writer(Vec::with_capacity(pages * self.bytes() + 16));
        out.count(pages).packed(buckets, 64);
        for record in &sorted {
            // A whole word is far faster to write than a part of one.
            out.raw(&(record >> POSITION_BITS).to_le_bytes());
            out.0.truncate(out.0.len() - (16 - self.check_bytes));
        }
        for record in sorted.iter().filter(|_| self.payload_bytes > 0) {
            let position = *record as usize % (1 << POSITION_BITS);
            out.raw(&payloads[position * self.payload_bytes..][..self.payload_bytes]);
        }
        out.finish()
    }

    /// Whether it fails depends on the reply alone.
    pub fn read<'a>(self, reply: &mut Reader<'a>) -> Result<Piece<'a>> {
        let records = reply.count(MOST_PAGES)? * self.capacity;
        let (mut starts, mut rank) = (vec![0u32; self.capacity + 1], 0);
        for (at, mut bits) in reply.packed(self.bucket_words(records), 64)?.enumerate() {
            while bits != 0 {
                let bucket = 64 * at + bits.trailing_zeros() as usize - rank;
                reply.require(bucket < self.capacity, "a mask is out of range")?;
                starts[bucket + 1] += 1;
                (bits, rank) = (bits & (bits - 1), rank + 1);
            }
        }
        reply.require(rank == records && records > 0, "a piece has the wrong number of masks")?;
        let is_even = starts.iter().max() <= Some(&MOST_BUCKET_RECORDS);
        reply.require(is_even, "too many masks are alike")?;
        accumulate(&mut starts);
        let spare = [0; 16 * ALWAYS_COMPARED];
        let checks = [reply.take(records * self.check_bytes)?, &spare].concat();
        Ok(Piece {
            shape: self,
            starts,
            checks,
            payloads: reply.take(records * self.payload_bytes)?,
        })
    }

    fn bucket_words(self, records: usize) -> usize {
        (self.capacity + records).div_ceil(64)
    }

    #[inline]
    fn bucket(self, mask: u128) -> usize {
        (((mask >> 96) as u64 * self.capacity as u64) >> 32) as usize
    }

    #[inline]
    fn check(self, word: u128) -> u128 {
        word & ((1 << (8 * self.check_bytes)) - 1)
    }

    /// By counting, and then by insertion. That second step matters: within a bucket the records
    /// would otherwise be in the order of their digests, with the padding last.
    fn sorted(self, masks: &[u128]) -> Vec<u128> {
        let mut starts = vec![0u32; self.capacity + 1];
        masks.iter().for_each(|mask| starts[self.bucket(*mask) + 1] += 1);
        accumulate(&mut starts);
        let mut records = vec![0; masks.len()];
        for (position, mask) in (0..).zip(masks) {
            let bucket = self.bucket(*mask);
            records[starts[bucket] as usize] =
                (bucket as u128) << BUCKET_SHIFT | self.check(*mask) << POSITION_BITS | position;
            starts[bucket] += 1;
        }
        for next in 1..records.len() {
            let (record, mut at) = (records[next], next);
            while at > 0 && records[at - 1] > record {
                records[at] = records[at - 1];
                at -= 1;
            }
            records[at] = record;
        }
        records
    }
}

fn accumulate(counts: &mut [u32]) {
    let mut total = 0;
    for count in counts {
        total += *count;
        *count = total;
    }
}

/// For a side whose keys crowd one range of digests.
#[cold]
pub(super) fn uneven(side: &str) -> Error {
    Error::new(ErrorKind::Limit, format!("the {side}'s keys are too uneven for protocol vole"))
        .with_detail("Their digests crowd one range, as if the keys had been chosen for that.")
        .with_hint("Name another protocol.")
}

impl Piece<'_> {
    pub fn records(&self) -> usize {
        self.starts[self.shape.capacity] as usize
    }

    /// One more than the number of the record that has this mask, or else 0.
    #[inline]
    pub fn find(&self, mask: u128) -> u32 {
        let (bucket, check) = (self.shape.bucket(mask), self.shape.check(mask));
        let (start, end) = (self.starts[bucket], self.starts[bucket + 1]);
        let compare = |found: u32, record: u32| {
            let word = self.checks[record as usize * self.shape.check_bytes..].first_chunk();
            let theirs = self.shape.check(u128::from_le_bytes(*word.expect("room for a word")));
            std::hint::select_unpredictable((theirs == check) & (record < end), record + 1, found)
        };
        let always = ALWAYS_COMPARED as u32;
        let found = (0..always).map(|step| start + step).fold(0, compare);
        (start + always..end).fold(found, compare)
    }

    #[inline]
    pub fn payload(&self, record: usize) -> &[u8] {
        &self.payloads[record * self.shape.payload_bytes..][..self.shape.payload_bytes]
    }

    /// Each record's bucket and check, as they came.
    #[cfg(test)]
    pub fn masks(&self) -> Vec<(usize, u128)> {
        let buckets = self.starts.windows(2).enumerate();
        let buckets = buckets.flat_map(|(bucket, ends)| (ends[0]..ends[1]).map(move |_| bucket));
        let word = |bytes: &[u8]| u128::from_le_bytes(bytes.try_into().unwrap());
        let words = self.checks.windows(16).step_by(self.shape.check_bytes).map(word);
        buckets.zip(words.map(|word| self.shape.check(word))).collect()
    }
}

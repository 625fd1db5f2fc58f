//! The blocks of the base or of one run: small, each with a range of digests in order.
//!
//! A block's number is the first 63-bit digest prefix of its range, and its body starts with the
//! end of the range, so a missing block is always noticed. Then come its records. In the base a
//! record is an entry. In a run it is an [`Effect`], and then
//! the new entry; or just the digest and the tag, if the key is gone.

use std::collections::VecDeque;
use std::ops::Range;

use super::block::{Part, Sink, Source, missing};
use super::effect::{Effect, Presence};
use super::encoded::{DIGEST_BYTES, EncodedEntry, TAG_BYTES};
use super::layout::{Layout, StoredIndex};
use crate::codec::Reader;
use crate::crypto::tag::Tag;
use crate::error::Result;
use crate::key::Digest;

/// Small enough for PostgreSQL to keep a block in line, four to a page.
pub(super) const BLOCK_BYTES: usize = 1940;
/// One past the last prefix.
pub(super) const END: u64 = 1 << 63;

/// What one or more layers say of a key.
#[derive(Clone, Copy)]
pub(super) struct Record<'a> {
    pub effect: Effect,
    pub bytes: &'a [u8],
}

/// Reads one layer in order.
pub(super) struct Cursor {
    part: Part,
    /// No block that starts here or later is read.
    until: u64,
    body: Vec<u8>,
    /// The prefixes that `body` covers.
    pub covered: Range<u64>,
    /// The present record's place in `body`, unless that has run out.
    record: Option<(Effect, Range<usize>)>,
    ahead: VecDeque<(i64, Vec<u8>)>,
}

/// Cuts records into blocks.
pub(super) struct BlockWriter {
    part: Part,
    /// Where the next block starts.
    pub start: u64,
    /// The records that are not written yet.
    bytes: Vec<u8>,
    /// The offset and the prefix of each of them at which a block could start.
    cuts: Vec<(usize, u64)>,
}

/// The first 63 bits of a digest, by which records are filed.
#[inline]
pub(super) fn prefix(digest: &[u8]) -> u64 {
    u64::from_be_bytes(*digest.first_chunk().expect("a digest")) >> 1
}

impl<'a> Record<'a> {
    #[inline]
    pub fn digest(self) -> Digest {
        Digest(*self.bytes.first_chunk().expect("a digest"))
    }

    #[inline]
    pub fn tag(self) -> Tag {
        Tag(*self.bytes[DIGEST_BYTES..].first_chunk().expect("a tag"))
    }

    /// `None` if the key is gone.
    #[inline]
    pub fn entry(self, layout: &'a Layout) -> Option<EncodedEntry<'a>> {
        (self.effect.after() != Presence::Absent)
            .then_some(EncodedEntry { layout, bytes: self.bytes })
    }
}

impl Cursor {
    /// It stands before the first block.
    pub fn new(part: Part, until: u64) -> Self {
        Self { part, until, body: Vec::new(), covered: 0..0, record: None, ahead: VecDeque::new() }
    }

    /// `None` at the end of a block.
    #[inline]
    pub fn record(&self) -> Option<Record<'_>> {
        let (effect, place) = self.record.clone()?;
        Some(Record { effect, bytes: &self.body[place] })
    }

    /// Goes to the next record of this block.
    #[inline]
    pub fn step(&mut self, layout: &Layout) -> Result<()> {
        match self.record.take() {
            Some((_, place)) => self.read_record(layout, place.end),
            None => Ok(()),
        }
    }

    /// Goes to the start of the block that covers `prefix`, and reads no other.
    pub fn jump(
        &mut self,
        index: &StoredIndex,
        source: &mut dyn Source,
        prefix: u64,
    ) -> Result<()> {
        self.ahead.clear();
        let (number, body) = index.build.read_floor(source, self.part, prefix as i64)?;
        self.enter(&index.layout, number as u64, body)?;
        if self.covered.contains(&prefix) { Ok(()) } else { Err(missing(self.part)) }
    }

    /// Goes to the start of the next block, and reads some more ahead.
    pub fn next_block(&mut self, index: &StoredIndex, source: &mut dyn Source) -> Result<()> {
        let start = self.covered.end;
        if self.ahead.is_empty() {
            let numbers = start as i64..=(self.until - 1) as i64;
            self.ahead = index.build.read_several(source, self.part, numbers)?.into();
        }
        let next = self.ahead.pop_front().filter(|(number, _)| *number as u64 == start);
        self.enter(&index.layout, start, next.ok_or_else(|| missing(self.part))?.1)
    }

    /// At the end of a block, goes on to the next record if there is one.
    #[inline]
    pub fn refill(&mut self, index: &StoredIndex, source: &mut dyn Source) -> Result<()> {
        while self.record.is_none() && self.covered.end < self.until {
            self.next_block(index, source)?;
        }
        Ok(())
    }

    fn enter(&mut self, layout: &Layout, start: u64, body: Vec<u8>) -> Result<()> {
        let end = Reader::stored(&body).u64()?;
        if end <= start || end > END {
            return Err(missing(self.part));
        }
        (self.body, self.covered, self.record) = (body, start..end, None);
        self.read_record(layout, size_of::<u64>())
    }

    #[inline]
    fn read_record(&mut self, layout: &Layout, offset: usize) -> Result<()> {
        let mut reader = Reader::stored(&self.body[offset..]);
        if reader.is_empty() {
            return Ok(());
        }
        let effect =
            if self.part == Part::Entries { Effect::ANY_VALUES } else { Effect(reader.u8()?) };
        let bytes = match effect.after() {
            Presence::Absent => reader.take(DIGEST_BYTES + TAG_BYTES)?,
            _ => EncodedEntry::read(layout, &mut reader)?.bytes,
        };
        reader.require(self.covered.contains(&prefix(bytes)), "an entry is out of place")?;
        let end = self.body.len() - reader.peek().len();
        self.record = Some((effect, end - bytes.len()..end));
        Ok(())
    }
}

impl BlockWriter {
    pub fn new(part: Part, start: u64) -> Self {
        Self { part, start, bytes: Vec::new(), cuts: Vec::new() }
    }

    pub fn unwritten_bytes(&self) -> usize {
        self.bytes.len()
    }

    /// Takes records in order. The base leaves out those of keys that are gone.
    pub fn push(&mut self, index: &StoredIndex, sink: &mut dyn Sink, record: Record) -> Result<()> {
        let (is_base, prefix) = (self.part == Part::Entries, prefix(record.bytes));
        if is_base && record.effect.after() == Presence::Absent {
            return Ok(());
        }
        if self.cuts.last().is_none_or(|(_, last)| *last != prefix) {
            self.cuts.push((self.bytes.len(), prefix));
        }
        self.bytes.extend((!is_base).then_some(record.effect.0));
        self.bytes.extend_from_slice(record.bytes);
        // It holds back enough for the last blocks to be of about equal size.
        while self.bytes.len() > 2 * BLOCK_BYTES && self.cuts.len() > 1 {
            self.write_block(index, sink, BLOCK_BYTES)?;
        }
        Ok(())
    }

    /// Writes what is left, as blocks that reach to `end`.
    pub fn finish(mut self, index: &StoredIndex, sink: &mut dyn Sink, end: u64) -> Result<()> {
        while self.bytes.len() > BLOCK_BYTES && self.cuts.len() > 1 {
            self.write_block(index, sink, BLOCK_BYTES.min(self.bytes.len() * 9 / 16))?;
        }
        self.put(index, sink, self.bytes.len(), end)
    }

    /// Writes as many records as fit `most_bytes`, and at least one.
    fn write_block(
        &mut self,
        index: &StoredIndex,
        sink: &mut dyn Sink,
        most_bytes: usize,
    ) -> Result<()> {
        let cut = self.cuts.partition_point(|(offset, _)| *offset <= most_bytes).max(2) - 1;
        let (length, end) = self.cuts[cut];
        self.put(index, sink, length, end)?;
        self.start = end;
        self.bytes.drain(..length);
        self.cuts.drain(..cut);
        self.cuts.iter_mut().for_each(|(offset, _)| *offset -= length);
        Ok(())
    }

    fn put(&self, index: &StoredIndex, sink: &mut dyn Sink, length: usize, end: u64) -> Result<()> {
        let body = [&end.to_le_bytes(), &self.bytes[..length]].concat();
        index.build.write(sink, self.part, self.start as i64, body)
    }
}

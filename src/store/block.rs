//! Blocks: the host's interface for keeping them, and the frame around each.
//!
//! A block is its body, a format version, and a CRC-32 that also covers the
//! build id and the block's address, so a block out of place counts as damaged.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::layout::BuildId;
use super::spool::{Kept, Spool};
use crate::error::{Error, Result};
use crate::host::Host;

const BLOCK_VERSION: u8 = 1;
/// How much is read at a time, which stays in the processor's cache.
const SEVERAL_BLOCKS_BYTES: usize = 96 << 10;

/// An index's blocks and log, as of one snapshot.
pub trait Source {
    /// The block of `part` with the greatest number up to `at_most`, and that number.
    fn block(&mut self, part: u8, at_most: i64) -> Result<Option<(i64, Vec<u8>)>>;

    /// The first blocks of `part` with these numbers, in order: at least one if there is any, and
    /// no more once they take `enough_bytes`. It is far quicker than asking for each.
    fn blocks(
        &mut self,
        part: u8,
        numbers: RangeInclusive<i64>,
        enough_bytes: usize,
    ) -> Result<Vec<(i64, Vec<u8>)>>;

    /// Passes every row of the log to `each`, in any order.
    fn log(&mut self, each: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()>;
}

/// A [`Source`] that can be written, and reads its own writes.
pub trait Sink: Source {
    /// Inserts or replaces a block.
    fn put(&mut self, part: u8, number: i64, bytes: &[u8]) -> Result<()>;

    /// Removes a block that exists.
    fn delete(&mut self, part: u8, number: i64) -> Result<()>;
}

/// What a block belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Part {
    Manifest,
    /// The base.
    Entries,
    Filter,
    Sketch,
    Bins,
    Long,
    Bloom,
    Rows,
    /// The run in this slot.
    Run(u8),
}

impl Part {
    /// Its number in storage, and its name in messages.
    fn code_and_name(self) -> (u8, &'static str) {
        match self {
            Self::Manifest => (0, "manifest"),
            Self::Entries => (1, "entries"),
            Self::Filter => (2, "filter"),
            Self::Sketch => (3, "sketch"),
            Self::Bins => (4, "bins"),
            Self::Long => (5, "long"),
            Self::Bloom => (6, "bloom"),
            Self::Rows => (7, "rows"),
            Self::Run(slot) => (8 + slot, "changed entries"),
        }
    }

    pub fn code(self) -> u8 {
        self.code_and_name().0
    }
}

impl BuildId {
    pub(super) fn checksum(&self, part: u8, number: i64, bytes: &[u8]) -> [u8; 4] {
        let mut hasher = crc32fast::Hasher::new();
        for piece in [&self.0[..], &[part], &number.to_le_bytes(), bytes] {
            hasher.update(piece);
        }
        hasher.finalize().to_le_bytes()
    }

    /// The body and number of the last block up to `at_most`, which must exist.
    pub(crate) fn read_floor(
        &self,
        source: &mut dyn Source,
        part: Part,
        at_most: i64,
    ) -> Result<(i64, Vec<u8>)> {
        self.unframe(part, source.block(part.code(), at_most)?.ok_or_else(|| missing(part))?)
    }

    /// The numbers and bodies of the first blocks with these numbers, of which there must be one.
    pub(crate) fn read_several(
        &self,
        source: &mut dyn Source,
        part: Part,
        numbers: RangeInclusive<i64>,
    ) -> Result<Vec<(i64, Vec<u8>)>> {
        let blocks = source.blocks(part.code(), numbers, SEVERAL_BLOCKS_BYTES)?;
        if blocks.is_empty() {
            return Err(missing(part));
        }
        blocks.into_iter().map(|block| self.unframe(part, block)).collect()
    }

    fn unframe(&self, part: Part, (number, mut bytes): (i64, Vec<u8>)) -> Result<(i64, Vec<u8>)> {
        let sound = bytes.split_last_chunk().is_some_and(|(framed, checksum)| {
            *checksum == self.checksum(part.code(), number, framed)
                && framed.last() == Some(&BLOCK_VERSION)
        });
        if !sound {
            return Err(Error::damaged(format!("a block of its {} is unreadable", name(part))));
        }
        bytes.truncate(bytes.len() - 5);
        Ok((number, bytes))
    }

    /// The body of a block that must exist.
    pub(crate) fn read(&self, source: &mut dyn Source, part: Part, number: i64) -> Result<Vec<u8>> {
        let (found, body) = self.read_floor(source, part, number)?;
        if found == number { Ok(body) } else { Err(missing(part)) }
    }

    pub(crate) fn write(
        &self,
        sink: &mut dyn Sink,
        part: Part,
        number: i64,
        mut body: Vec<u8>,
    ) -> Result<()> {
        body.push(BLOCK_VERSION);
        body.extend(self.checksum(part.code(), number, &body));
        sink.put(part.code(), number, &body)
    }
}

/// Deletes every block of `part`.
pub(crate) fn clear(sink: &mut dyn Sink, part: Part, host: &dyn Host) -> Result<()> {
    let mut at_most = i64::MAX;
    while let Some((number, _)) = sink.block(part.code(), at_most)? {
        host.poll()?;
        sink.delete(part.code(), number)?;
        at_most = number - 1;
    }
    Ok(())
}

fn name(part: Part) -> &'static str {
    part.code_and_name().1
}

pub(crate) fn missing(part: Part) -> Error {
    Error::damaged(format!("a block of its {} is missing", name(part)))
}

/// Writes that stay private to one query, over the stored blocks.
#[derive(Default)]
pub(crate) struct Overlay {
    spool: Spool,
    /// `None` hides a stored block.
    blocks: BTreeMap<(u8, i64), Option<Kept>>,
}

/// An [`Overlay`] on its source.
pub(crate) struct Layered<'a> {
    pub overlay: &'a mut Overlay,
    pub base: &'a mut dyn Source,
    pub host: &'a dyn Host,
}

impl Source for Layered<'_> {
    fn block(&mut self, part: u8, mut at_most: i64) -> Result<Option<(i64, Vec<u8>)>> {
        let Overlay { spool, blocks } = &mut *self.overlay;
        while at_most >= 0 {
            let written = blocks.range((part, 0)..=(part, at_most)).next_back();
            let written = written.map(|((_, number), place)| (*number, place));
            if written.is_none_or(|(number, _)| number < at_most) {
                let stored = self.base.block(part, at_most)?;
                if stored.as_ref().map(|block| block.0) > written.map(|block| block.0) {
                    return Ok(stored);
                }
            }
            match written {
                Some((number, Some(kept))) => return Ok(Some((number, spool.read([kept])?))),
                Some((number, None)) => at_most = number - 1,
                None => break,
            }
        }
        Ok(None)
    }

    fn blocks(
        &mut self,
        part: u8,
        numbers: RangeInclusive<i64>,
        enough_bytes: usize,
    ) -> Result<Vec<(i64, Vec<u8>)>> {
        let (Overlay { spool, blocks }, (mut first, last)) =
            (&mut *self.overlay, numbers.into_inner());
        loop {
            let mut found = self.base.blocks(part, first..=last, enough_bytes)?;
            let mut reached = found.last().map_or(last, |(number, _)| *number);
            found.retain(|(number, _)| !blocks.contains_key(&(part, *number)));
            let mut written_bytes = 0;
            for ((_, number), place) in blocks.range((part, first)..=(part, reached)) {
                let Some(kept) = place else { continue };
                let bytes = spool.read([kept])?;
                written_bytes += bytes.len();
                found.push((*number, bytes));
                if written_bytes >= enough_bytes {
                    reached = *number;
                    break;
                }
            }
            found.retain(|(number, _)| *number <= reached);
            found.sort_by_key(|(number, _)| *number);
            if !found.is_empty() || reached == last {
                return Ok(found);
            }
            first = reached + 1;
        }
    }

    fn log(&mut self, each: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        self.base.log(each)
    }
}

impl Sink for Layered<'_> {
    fn put(&mut self, part: u8, number: i64, bytes: &[u8]) -> Result<()> {
        self.overlay
            .blocks
            .insert((part, number), Some(self.overlay.spool.keep(bytes, self.host)?));
        Ok(())
    }

    fn delete(&mut self, part: u8, number: i64) -> Result<()> {
        self.overlay.blocks.insert((part, number), None);
        Ok(())
    }
}

/// Blocks and a log in memory, for tests and tools that have no database.
#[derive(Clone, Default)]
pub struct MemoryBlocks {
    pub blocks: BTreeMap<(u8, i64), Vec<u8>>,
    pub log: Vec<Vec<u8>>,
}

impl Source for MemoryBlocks {
    fn block(&mut self, part: u8, at_most: i64) -> Result<Option<(i64, Vec<u8>)>> {
        let last = self.blocks.range((part, i64::MIN)..=(part, at_most)).next_back();
        Ok(last.map(|((_, number), bytes)| (*number, bytes.clone())))
    }

    fn blocks(
        &mut self,
        part: u8,
        numbers: RangeInclusive<i64>,
        enough_bytes: usize,
    ) -> Result<Vec<(i64, Vec<u8>)>> {
        let (mut found, mut found_bytes) = (Vec::new(), 0);
        let addresses = (part, *numbers.start())..=(part, *numbers.end());
        for ((_, number), bytes) in self.blocks.range(addresses) {
            found.push((*number, bytes.clone()));
            found_bytes += bytes.len();
            if found_bytes >= enough_bytes {
                break;
            }
        }
        Ok(found)
    }

    fn log(&mut self, each: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        self.log.iter().try_for_each(|row| each(row))
    }
}

impl Sink for MemoryBlocks {
    fn put(&mut self, part: u8, number: i64, bytes: &[u8]) -> Result<()> {
        self.blocks.insert((part, number), bytes.to_vec());
        Ok(())
    }

    fn delete(&mut self, part: u8, number: i64) -> Result<()> {
        let removed = self.blocks.remove(&(part, number));
        removed.map(drop).ok_or_else(|| Error::damaged("a block to delete is missing"))
    }
}

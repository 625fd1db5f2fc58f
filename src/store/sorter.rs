//! Sorts records in bounded memory: runs that fit the processor's cache are sorted, kept in
//! memory or in a temporary file, and merged.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::ops::Range;

use crate::codec::{Reader, Writer};
use crate::error::Result;
use crate::host::{Host, Scratch};

/// Runs start small, where sorting is fast, and grow with the input, so that they stay few;
/// but never so large that sorting one holds up a cancel.
const RUN_BYTES: Range<usize> = 4 << 20..64 << 20;
/// Runs are kept in pieces of whole records, of about this size.
const PIECE_BYTES: usize = 32 << 10;

/// Collects records, to be read back in the order of their keys and then their bytes.
#[derive(Default)]
pub(crate) struct Sorter {
    unsorted: Records,
    file: Option<Box<dyn Scratch>>,
    /// The pieces of each run, last first.
    runs: Vec<Vec<Piece>>,
    /// The bytes of all pieces.
    sorted_bytes: usize,
    count: u64,
}

enum Piece {
    Memory(Vec<u8>),
    File { offset: u64, length: usize },
}

/// Records in memory.
#[derive(Default)]
pub(crate) struct Records {
    bytes: Vec<u8>,
    /// Key, offset and length.
    slots: Vec<(u64, u32, u32)>,
}

/// The sorted records.
pub(crate) struct Sorted {
    file: Option<Box<dyn Scratch>>,
    runs: BinaryHeap<Reverse<(u64, Box<Run>)>>,
}

/// A run that has a current record. The heap holds that record's key beside it.
struct Run {
    piece: Records,
    position: usize,
    pieces: Vec<Piece>,
}

impl Records {
    #[inline]
    pub fn push(&mut self, key: u64, record: &[u8]) {
        self.slots.push((key, self.bytes.len() as u32, record.len() as u32));
        self.bytes.extend_from_slice(record);
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (u64, &[u8])> {
        self.slots.iter().map(|slot| record(&self.bytes, slot))
    }

    pub fn memory_bytes(&self) -> usize {
        self.bytes.len() + size_of_val(&self.slots[..])
    }

    fn sort(&mut self) {
        self.slots.sort_unstable_by_key(|slot| slot.0);
        for ties in self.slots.chunk_by_mut(|a, b| a.0 == b.0).filter(|ties| ties.len() > 1) {
            ties.sort_unstable_by_key(|slot| record(&self.bytes, slot).1);
        }
    }

    fn clear(&mut self) {
        self.bytes.clear();
        self.slots.clear();
    }
}

#[inline]
fn record<'a>(bytes: &'a [u8], &(key, offset, length): &(u64, u32, u32)) -> (u64, &'a [u8]) {
    (key, &bytes[offset as usize..][..length as usize])
}

impl Sorter {
    #[inline]
    pub fn push(&mut self, key: u64, record: &[u8], host: &dyn Host) -> Result<()> {
        self.unsorted.push(key, record);
        self.count += 1;
        let bytes = self.unsorted.memory_bytes();
        if bytes > RUN_BYTES.start && bytes > (self.sorted_bytes / 64).min(RUN_BYTES.end) {
            self.end_run(host)?;
        }
        Ok(())
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    fn end_run(&mut self, host: &dyn Host) -> Result<()> {
        host.poll()?;
        self.unsorted.sort();
        let (mut piece, mut pieces) = (Writer::new(), Vec::new());
        let count = self.unsorted.slots.len();
        for (position, (key, record)) in self.unsorted.iter().enumerate() {
            piece.u64(key).bytes(record);
            if piece.0.len() < PIECE_BYTES && position + 1 < count {
                continue;
            }
            self.sorted_bytes += piece.0.len();
            // Half, since the next sorter may fill while this one is read.
            pieces.push(if self.sorted_bytes <= host.memory_bytes() / 2 {
                Piece::Memory(piece.0.clone())
            } else {
                let file = match &mut self.file {
                    Some(file) => file,
                    none => none.insert(host.scratch()?),
                };
                Piece::File { offset: file.append(&piece.0)?, length: piece.0.len() }
            });
            piece.0.clear();
        }
        pieces.reverse();
        self.runs.push(pieces);
        self.unsorted.clear();
        Ok(())
    }

    pub fn finish(mut self, host: &dyn Host) -> Result<Sorted> {
        self.end_run(host)?;
        let mut runs = BinaryHeap::new();
        for pieces in self.runs {
            let mut run = Box::new(Run { piece: Records::default(), position: 0, pieces });
            if run.load(&mut self.file)? {
                runs.push(Reverse((run.current().0, run)));
            }
        }
        Ok(Sorted { file: self.file, runs })
    }
}

impl Sorted {
    /// The first record not passed yet.
    #[inline]
    pub fn current(&self) -> Option<(u64, &[u8])> {
        self.runs.peek().map(|Reverse((_, run))| run.current())
    }

    #[inline]
    pub fn advance(&mut self) -> Result<()> {
        if let Some(mut first) = self.runs.peek_mut() {
            let Reverse((key, run)) = &mut *first;
            run.position += 1;
            if run.position < run.piece.slots.len() || run.load(&mut self.file)? {
                *key = run.piece.slots[run.position].0;
            } else {
                PeekMut::pop(first);
            }
        }
        Ok(())
    }

    /// Takes the records whose keys are below `end`.
    pub fn take_below(&mut self, end: u64) -> Result<Records> {
        let mut taken = Records::default();
        while let Some((key, record)) = self.current().filter(|(key, _)| *key < end) {
            taken.push(key, record);
            self.advance()?;
        }
        Ok(taken)
    }
}

impl Run {
    #[inline]
    fn current(&self) -> (u64, &[u8]) {
        record(&self.piece.bytes, &self.piece.slots[self.position])
    }

    /// Reads the next piece, if there is one.
    fn load(&mut self, file: &mut Option<Box<dyn Scratch>>) -> Result<bool> {
        let Records { bytes, slots } = &mut self.piece;
        match self.pieces.pop() {
            None => return Ok(false),
            Some(Piece::Memory(piece)) => *bytes = piece,
            Some(Piece::File { offset, length }) => {
                bytes.resize(length, 0);
                file.as_mut().expect("written to before").read_at(offset, bytes)?;
            }
        }
        let length = bytes.len();
        slots.clear();
        let mut reader = Reader::stored(bytes);
        while !reader.is_empty() {
            let (key, size) = (reader.u64()?, reader.bytes()?.len());
            slots.push((key, (length - reader.peek().len() - size) as u32, size as u32));
        }
        self.position = 0;
        Ok(true)
    }
}

impl Ord for Run {
    #[inline]
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.current().cmp(&other.current())
    }
}

impl PartialOrd for Run {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Run {
    fn eq(&self, other: &Self) -> bool {
        self.current() == other.current()
    }
}

impl Eq for Run {}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::crypto::random::Generator;
    use crate::host::ProcessHost;

    #[test]
    fn spilled_records_come_back_in_order() {
        let host = ProcessHost { memory_bytes: 5 << 20, ..ProcessHost::new(1) };
        let mut generator = Generator::from_seed([3; 32]);
        let mut records: Vec<(u64, Vec<u8>)> = (0..400_000)
            .map(|i| (generator.below(5000), generator.array::<40>()[..i % 41].to_vec()))
            .collect();
        let mut sorter = Sorter::default();
        records.iter().for_each(|(key, record)| sorter.push(*key, record, &host).unwrap());
        assert!(sorter.runs.len() >= 3 && sorter.file.is_some());
        let sorted = sorter.finish(&host).unwrap().take_below(u64::MAX).unwrap();
        records.sort();
        assert!(sorted.iter().eq(records.iter().map(|(key, record)| (*key, &record[..]))));
    }
}

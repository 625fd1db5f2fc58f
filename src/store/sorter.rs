//! Sorts records in bounded memory: sorted runs go to a temporary file and are merged.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::ops::Range;

use crate::codec::{Reader, Writer};
use crate::error::Result;
use crate::host::{Host, Scratch};

/// A run is at least this large, so that runs stay few, and at most so large
/// that sorting it does not hold up a cancel.
const RUN_BYTES: Range<usize> = 1 << 20..96 << 20;
/// Runs are written and read in pieces of whole records, of about this size.
const PIECE_BYTES: usize = 32 << 10;

/// Collects records, to be read back in the order of their keys and then their bytes.
#[derive(Default)]
pub(crate) struct Sorter {
    memory: Records,
    file: Option<Box<dyn Scratch>>,
    /// The pieces of each run, as offset and length, last first.
    runs: Vec<Vec<(u64, usize)>>,
    count: u64,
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
    runs: BinaryHeap<Reverse<Run>>,
}

/// A run that has a current record.
struct Run {
    piece: Records,
    position: usize,
    pieces: Vec<(u64, usize)>,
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
        self.memory.push(key, record);
        self.count += 1;
        // Half, since the next sorter may fill while this one is read.
        let limit = (host.memory_bytes() / 2).clamp(RUN_BYTES.start, RUN_BYTES.end);
        if self.memory.memory_bytes() > limit { self.spill(host) } else { Ok(()) }
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    fn spill(&mut self, host: &dyn Host) -> Result<()> {
        host.poll()?;
        self.memory.sort();
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(host.scratch()?),
        };
        let (mut piece, mut pieces) = (Writer::new(), Vec::new());
        let mut records = self.memory.iter();
        while let Some((key, record)) = records.next() {
            piece.u64(key).bytes(record);
            if piece.0.len() >= PIECE_BYTES || records.len() == 0 {
                pieces.push((file.append(&piece.0)?, piece.0.len()));
                piece.0.clear();
            }
        }
        drop(records);
        pieces.reverse();
        self.runs.push(pieces);
        self.memory.clear();
        Ok(())
    }

    pub fn finish(mut self, host: &dyn Host) -> Result<Sorted> {
        host.poll()?;
        self.memory.sort();
        let mut runs = BinaryHeap::new();
        if !self.memory.slots.is_empty() {
            runs.push(Reverse(Run { piece: self.memory, position: 0, pieces: Vec::new() }));
        }
        for pieces in self.runs {
            let mut run = Run { piece: Records::default(), position: 0, pieces };
            if run.load(&mut self.file)? {
                runs.push(Reverse(run));
            }
        }
        Ok(Sorted { file: self.file, runs })
    }
}

impl Sorted {
    /// The first record not passed yet.
    #[inline]
    pub fn current(&self) -> Option<(u64, &[u8])> {
        self.runs.peek().map(|run| run.0.current())
    }

    #[inline]
    pub fn advance(&mut self) -> Result<()> {
        if let Some(mut first) = self.runs.peek_mut() {
            let run = &mut first.0;
            run.position += 1;
            if run.position == run.piece.slots.len() && !run.load(&mut self.file)? {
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
        let (Some((offset, length)), Some(file)) = (self.pieces.pop(), file) else {
            return Ok(false);
        };
        let Records { bytes, slots } = &mut self.piece;
        bytes.resize(length, 0);
        file.read_at(offset, bytes)?;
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
        let key = |run: &Self| run.piece.slots[run.position].0;
        key(self).cmp(&key(other)).then_with(|| self.current().cmp(&other.current()))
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
        let host = ProcessHost { threads: 1, memory_bytes: 0 };
        let mut generator = Generator::from_seed([3; 32]);
        let mut records: Vec<(u64, Vec<u8>)> = (0..100_000)
            .map(|i| (generator.below(5000), generator.array::<40>()[..i % 41].to_vec()))
            .collect();
        let mut sorter = Sorter::default();
        records.iter().for_each(|(key, record)| sorter.push(*key, record, &host).unwrap());
        assert!(sorter.runs.len() >= 3);
        let sorted = sorter.finish(&host).unwrap().take_below(u64::MAX).unwrap();
        records.sort();
        assert!(sorted.iter().eq(records.iter().map(|(key, record)| (*key, &record[..]))));
    }
}

//! Keys in the order of their *items*: their digests under a salt that the server draws for the
//! query. A slice is a range of items.
//!
//! Ranges of the digests themselves would need no sorting. But anyone can compute a digest, so
//! whoever can add keys to the table could fill one range to its padded size, and then see from
//! an error whether it had one key more. Under a fresh salt no table overflows but by chance.
//!
//! In a report, a key of the server's has a *record* for each of its [`Cell`]s. A record is filed
//! under a *label*, which is anywhere in its key's slice, and a page is a range of labels. So a key
//! with many cells crowds no page. Where each key has one cell, its label is its item.

use crate::crypto::hash::scale;
use crate::crypto::ot::Cipher;
use crate::error::{Error, ErrorKind, Result};
use crate::host::Host;
use crate::key::Digest;
use crate::protocol::vole::slices::Slices;
use crate::store::sorter::{Sorted, Sorter};

/// Records that are salted together.
const STEP: usize = 1024;

/// Those of a key's rows that are in one of the owner's groups and, under a window, of one day.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Cell {
    pub layer: u16,
    pub day: i64,
}

#[derive(Clone, Copy)]
pub(super) struct Salt {
    pub bytes: [u8; 16],
    pub slices: Slices,
    /// Whether a key can have several cells.
    pub splits_keys: bool,
}

/// Collects records, each with some words, in bounded memory.
pub(super) struct Scatter {
    salt: Salt,
    /// How many records each slice has.
    loads: Vec<u64>,
    /// How many bytes of each word are kept.
    word_bytes: Vec<usize>,
    waiting: Vec<Digest>,
    waiting_cells: Vec<Cell>,
    waiting_words: Vec<u128>,
    sorter: Sorter,
}

pub(super) struct Scattered {
    splits_keys: bool,
    has_lost_keys: bool,
    word_bytes: Vec<usize>,
    sorted: Sorted,
}

/// The records of one range, in the order of their labels.
#[derive(Default)]
pub(super) struct Records {
    pub labels: Vec<u128>,
    pub items: Vec<u128>,
    pub cells: Vec<Cell>,
    /// Those of one record after those of another.
    pub words: Vec<u128>,
}

impl Records {
    /// Adds random records, each with so many words of zeros, until it has `count`. It returns how
    /// many it had.
    pub fn fill(&mut self, count: usize, words: usize) -> usize {
        let (own, random) = (self.labels.len(), Cipher::random_words(count - self.labels.len()));
        self.words.resize(self.words.len() + random.len() * words, 0);
        self.cells.resize(count, Cell::default());
        self.labels.extend(&random);
        self.items.extend(random);
        own
    }
}

impl Salt {
    pub fn items(self, keys: &[Digest]) -> Vec<u128> {
        Cipher::new(self.bytes).chain(keys.iter().map(|key| &key.0))
    }

    /// The label of each item's cell.
    pub fn labels(self, items: &[u128], cells: &[Cell]) -> Vec<u128> {
        if !self.splits_keys {
            return items.into();
        }
        let with_cell = |(item, Cell { layer, day }): (&u128, &Cell)| {
            item ^ (u128::from(*layer) << 64 | u128::from(*day as u64))
        };
        let mut labels: Vec<_> = items.iter().zip(cells).map(with_cell).collect();
        Cipher::new(self.bytes.map(|byte| !byte)).encrypt(&mut labels);
        let mut range = self.slices.prefixes(0);
        for (label, item) in labels.iter_mut().zip(items) {
            if !range.contains(&prefix(*item)) {
                range = self.slices.prefixes(self.slice(*item));
            }
            let place = range.start() + scale(prefix(*label), range.end() - range.start());
            *label = u128::from(place) << 64 | u128::from(*label as u64);
        }
        labels
    }

    fn slice(self, item: u128) -> usize {
        scale(prefix(item), self.slices.count() as u64) as usize
    }
}

impl Scatter {
    /// Each record will come with words of which so many bits matter.
    pub fn new(salt: Salt, word_bits: &[u32]) -> Self {
        Self {
            salt,
            loads: vec![0; salt.slices.count()],
            word_bytes: word_bits.iter().map(|bits| bits.div_ceil(8) as usize).collect(),
            waiting: Vec::new(),
            waiting_cells: Vec::new(),
            waiting_words: Vec::new(),
            sorter: Sorter::default(),
        }
    }

    #[inline]
    pub fn push(&mut self, key: Digest, cell: Cell, words: &[u128], host: &dyn Host) -> Result<()> {
        self.waiting.push(key);
        self.waiting_cells.push(cell);
        self.waiting_words.extend_from_slice(words);
        if self.waiting.len() == STEP { self.flush(host) } else { Ok(()) }
    }

    /// The most records in a slice.
    pub fn fullest_slice(&mut self, host: &dyn Host) -> Result<u64> {
        self.flush(host).map(|()| self.loads.iter().copied().fold(0, u64::max))
    }

    /// Adds random records until there are so many. They are sorted like the others, so that the
    /// size of a temporary file, and whether that passes a limit, tells nothing about the keys.
    pub fn fill(&mut self, records: u64, host: &dyn Host) -> Result<()> {
        self.flush(host)?;
        let (mut record, zeros) = (Vec::new(), vec![0; self.word_bytes.len()]);
        let mut missing = records.saturating_sub(self.loads.iter().sum());
        while missing > 0 {
            host.poll()?;
            for label in Cipher::random_words(missing.min(16 * STEP as u64) as usize) {
                self.write(label, label, Cell::default(), &zeros, &mut record);
                self.sorter.push(prefix(label), &record, host)?;
                missing -= 1;
            }
        }
        Ok(())
    }

    pub fn finish(mut self, host: &dyn Host) -> Result<Scattered> {
        self.flush(host)?;
        let Self { salt: Salt { splits_keys, .. }, word_bytes, sorter, .. } = self;
        Ok(Scattered {
            splits_keys,
            has_lost_keys: false,
            word_bytes,
            sorted: sorter.finish(host)?,
        })
    }

    fn flush(&mut self, host: &dyn Host) -> Result<()> {
        let (items, mut record) = (self.salt.items(&self.waiting), Vec::new());
        let labels = self.salt.labels(&items, &self.waiting_cells);
        for (at, (label, item)) in labels.into_iter().zip(items).enumerate() {
            let words = &self.waiting_words[at * self.word_bytes.len()..];
            self.write(label, item, self.waiting_cells[at], words, &mut record);
            self.loads[self.salt.slice(item)] += 1;
            self.sorter.push(prefix(label), &record, host)?;
        }
        self.waiting.clear();
        self.waiting_cells.clear();
        self.waiting_words.clear();
        Ok(())
    }

    /// All of a record but the start of its label, which it is sorted by.
    #[inline]
    fn write(&self, label: u128, item: u128, cell: Cell, words: &[u128], record: &mut Vec<u8>) {
        record.clear();
        record.extend((label as u64).to_le_bytes());
        if self.salt.splits_keys {
            record.extend(item.to_le_bytes());
            record.extend(cell.layer.to_le_bytes());
            record.extend((cell.day as i32).to_le_bytes());
        }
        for (bytes, word) in self.word_bytes.iter().zip(words) {
            record.extend(word.to_le_bytes());
            record.truncate(record.len() - size_of::<u128>() + bytes);
        }
    }
}

impl Scattered {
    /// The records of one of the `ranges`, which must be taken in turn.
    pub fn take(&mut self, ranges: Slices, number: usize) -> Result<Records> {
        let (last, capacity) = (*ranges.prefixes(number).end(), ranges.capacity());
        let mut taken = Records {
            labels: Vec::with_capacity(capacity),
            items: Vec::with_capacity(capacity),
            cells: Vec::with_capacity(capacity),
            words: Vec::with_capacity(capacity * self.word_bytes.len()),
        };
        while let Some((high, mut record)) = self.sorted.current().filter(|(high, _)| *high <= last)
        {
            let label = u128::from(high) << 64 | u128::from(u64::from_le_bytes(next(&mut record)));
            if taken.labels.last() == Some(&label) || taken.labels.len() == capacity {
                self.has_lost_keys = true;
            } else {
                let (mut item, mut cell) = (label, Cell::default());
                if self.splits_keys {
                    item = u128::from_le_bytes(next(&mut record));
                    cell.layer = u16::from_le_bytes(next(&mut record));
                    cell.day = i32::from_le_bytes(next(&mut record)).into();
                }
                taken.labels.push(label);
                taken.items.push(item);
                taken.cells.push(cell);
                for bytes in &self.word_bytes {
                    let own = record.split_off(..*bytes).expect("every word");
                    taken
                        .words
                        .push(own.iter().rfold(0, |high, byte| high << 8 | u128::from(*byte)));
                }
            }
            self.sorted.advance()?;
        }
        Ok(taken)
    }

    /// Fails if a record has been left out: its range was full, or another had the same label.
    pub fn require_whole(&self) -> Result<()> {
        if !self.has_lost_keys {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Internal, "could not spread the keys evenly")
            .with_detail("This happens by chance in fewer than one query in a million million."))
    }
}

#[inline]
fn next<const N: usize>(record: &mut &[u8]) -> [u8; N] {
    *record.split_off(..N).and_then(<[u8]>::first_chunk).expect("a whole record")
}

/// What decides the range of an item or a label.
pub(super) fn prefix(item: u128) -> u64 {
    (item >> 64) as u64
}

//! Keys in the order of their *items*: their digests under a salt that the server draws for the
//! query. A slice or a page is a range of items.
//!
//! Ranges of the digests themselves would need no sorting. But anyone can compute a digest, so
//! whoever can add keys to the table could fill one range to its padded size, and then see from
//! an error whether it had one key more. Under a fresh salt no table overflows but by chance.

use crate::crypto::hash::scale;
use crate::crypto::ot::Cipher;
use crate::error::{Error, ErrorKind, Result};
use crate::host::Host;
use crate::key::Digest;
use crate::protocol::vole::slices::Slices;
use crate::store::sorter::{Sorted, Sorter};

/// Keys that are salted together.
const STEP: usize = 1024;

/// Collects keys, each with some words, in bounded memory.
pub(super) struct Scatter {
    salt: Cipher,
    ranges: Slices,
    /// How many more keys each range takes.
    room: Vec<u32>,
    has_lost_keys: bool,
    /// How many bytes of each word are kept.
    word_bytes: Vec<usize>,
    waiting: Vec<Digest>,
    waiting_words: Vec<u128>,
    sorter: Sorter,
}

pub(super) struct Scattered {
    ranges: Slices,
    has_lost_keys: bool,
    word_bytes: Vec<usize>,
    sorted: Sorted,
}

/// The keys of one range, in the order of their items.
pub(super) struct SaltedKeys {
    pub items: Vec<u128>,
    /// Those of one key after those of another.
    pub words: Vec<u128>,
}

impl Scatter {
    /// Each key will come with words of which so many bits matter.
    pub fn new(salt: [u8; 16], ranges: Slices, word_bits: &[u32]) -> Self {
        Self {
            salt: Cipher::new(salt),
            ranges,
            room: vec![ranges.capacity() as u32; ranges.count()],
            has_lost_keys: false,
            word_bytes: word_bits.iter().map(|bits| bits.div_ceil(8) as usize).collect(),
            waiting: Vec::new(),
            waiting_words: Vec::new(),
            sorter: Sorter::default(),
        }
    }

    #[inline]
    pub fn push(&mut self, key: Digest, words: &[u128], host: &dyn Host) -> Result<()> {
        self.waiting.push(key);
        self.waiting_words.extend_from_slice(words);
        if self.waiting.len() == STEP { self.flush(host) } else { Ok(()) }
    }

    /// Fills every range with random items. They are sorted like the others, so that the size of a
    /// temporary file, and whether that passes a limit, tells nothing about the keys.
    pub fn fill(&mut self, host: &dyn Host) -> Result<()> {
        self.flush(host)?;
        let mut record = vec![0; size_of::<u64>() + self.word_bytes.iter().sum::<usize>()];
        for (number, room) in self.room.iter_mut().enumerate() {
            let (first, last) = self.ranges.prefixes(number).into_inner();
            for word in Cipher::random_words(std::mem::take(room) as usize) {
                record[..size_of::<u64>()].copy_from_slice(&(word as u64).to_le_bytes());
                self.sorter.push(first + scale(prefix(word), last - first), &record, host)?;
            }
        }
        Ok(())
    }

    pub fn finish(mut self, host: &dyn Host) -> Result<Scattered> {
        self.flush(host)?;
        let Self { ranges, has_lost_keys, word_bytes, sorter, .. } = self;
        Ok(Scattered { ranges, has_lost_keys, word_bytes, sorted: sorter.finish(host)? })
    }

    fn flush(&mut self, host: &dyn Host) -> Result<()> {
        let (mut words, mut record) = (self.waiting_words.drain(..), Vec::new());
        for item in self.salt.chain(self.waiting.iter().map(|key| &key.0)) {
            record.clear();
            record.extend((item as u64).to_le_bytes());
            for (bytes, word) in self.word_bytes.iter().zip(&mut words) {
                record.extend(word.to_le_bytes());
                record.truncate(record.len() - size_of::<u128>() + bytes);
            }
            match &mut self.room[scale(prefix(item), self.ranges.count() as u64) as usize] {
                0 => self.has_lost_keys = true,
                room => {
                    *room -= 1;
                    self.sorter.push(prefix(item), &record, host)?;
                }
            }
        }
        self.waiting.clear();
        Ok(())
    }
}

impl Scattered {
    /// The keys of a range. The ranges must be taken in turn.
    pub fn take(&mut self, number: usize) -> Result<SaltedKeys> {
        let (last, capacity) = (*self.ranges.prefixes(number).end(), self.ranges.capacity());
        let mut items = Vec::with_capacity(capacity);
        let mut words = Vec::with_capacity(capacity * self.word_bytes.len());
        while let Some((high, record)) = self.sorted.current().filter(|(high, _)| *high <= last) {
            let (low, mut rest) = record.split_first_chunk().expect("half an item");
            let item = u128::from(high) << 64 | u128::from(u64::from_le_bytes(*low));
            if items.last() == Some(&item) {
                self.has_lost_keys = true;
            } else {
                items.push(item);
                for bytes in &self.word_bytes {
                    let own = rest.split_off(..*bytes).expect("every word");
                    words.push(own.iter().rfold(0, |high, byte| high << 8 | u128::from(*byte)));
                }
            }
            self.sorted.advance()?;
        }
        Ok(SaltedKeys { items, words })
    }

    /// Fails if a key has been left out: its range was full, or another key had the same item.
    pub fn require_whole(&self) -> Result<()> {
        if !self.has_lost_keys {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Internal, "could not spread the keys evenly")
            .with_detail("This happens by chance in fewer than one query in a million million."))
    }
}

/// What decides an item's range.
pub(super) fn prefix(item: u128) -> u64 {
    (item >> 64) as u64
}

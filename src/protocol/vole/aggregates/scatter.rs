//! Keys in the order of their *items*: their digests under a salt that the server draws for the
//! query. A slice or a page is a range of items.
//!
//! Ranges of the digests themselves would need no sorting. But anyone can compute a digest, so
//! whoever can add keys to the table could fill one range to its padded size, and then see from
//! an error whether it had one key more. Under a fresh salt no table overflows but by chance.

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
    /// How many bytes of each word are kept.
    word_bytes: Vec<usize>,
    waiting: Vec<Digest>,
    waiting_words: Vec<u128>,
    sorter: Sorter,
}

pub(super) struct Scattered {
    word_bytes: Vec<usize>,
    sorted: Sorted,
}

/// The keys of one range, in the order of their items.
pub(super) struct SaltedKeys {
    pub items: Vec<u128>,
    /// Those of one key after those of another.
    pub words: Vec<u128>,
    /// Whether there were more keys than the range's padded size. Those are left out.
    pub has_overflowed: bool,
}

impl Scatter {
    /// Each key will come with words of which so many bits matter.
    pub fn new(salt: [u8; 16], word_bits: &[u32]) -> Self {
        Self {
            salt: Cipher::new(salt),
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

    pub fn count(&self) -> u64 {
        self.sorter.count() + self.waiting.len() as u64
    }

    pub fn finish(mut self, host: &dyn Host) -> Result<Scattered> {
        self.flush(host)?;
        Ok(Scattered { word_bytes: self.word_bytes, sorted: self.sorter.finish(host)? })
    }

    fn flush(&mut self, host: &dyn Host) -> Result<()> {
        let (mut words, mut record) = (self.waiting_words.drain(..), Vec::new());
        for item in self.salt.chain(self.waiting.iter().map(|key| &key.0)) {
            record.clear();
            record.extend((item as u64).to_le_bytes());
            for (bytes, word) in self.word_bytes.iter().zip(&mut words) {
                record.extend(word.to_le_bytes());
                record.truncate(record.len() - 16 + bytes);
            }
            self.sorter.push(prefix(item), &record, host)?;
        }
        self.waiting.clear();
        Ok(())
    }
}

impl Scattered {
    /// The keys of a range. The ranges must be taken in turn.
    pub fn take(&mut self, ranges: Slices, number: usize) -> Result<SaltedKeys> {
        let (last, capacity) = (*ranges.prefixes(number).end(), ranges.capacity());
        let mut keys = SaltedKeys {
            items: Vec::with_capacity(capacity),
            words: Vec::with_capacity(capacity * self.word_bytes.len()),
            has_overflowed: false,
        };
        while let Some((high, record)) = self.sorted.current().filter(|(high, _)| *high <= last) {
            if keys.items.len() == capacity {
                keys.has_overflowed = true;
            } else {
                let (low, mut rest) = record.split_first_chunk().expect("half an item");
                keys.items.push(u128::from(high) << 64 | u128::from(u64::from_le_bytes(*low)));
                for bytes in &self.word_bytes {
                    let mut word = [0; 16];
                    word[..*bytes].copy_from_slice(rest.split_off(..*bytes).expect("every word"));
                    keys.words.push(u128::from_le_bytes(word));
                }
            }
            self.sorted.advance()?;
        }
        Ok(keys)
    }
}

/// What decides an item's range.
pub(super) fn prefix(item: u128) -> u64 {
    (item >> 64) as u64
}

/// The error for [`SaltedKeys::has_overflowed`].
pub(super) fn overflow() -> Error {
    Error::new(ErrorKind::Internal, "could not spread the keys evenly")
        .with_detail("This happens by chance in fewer than one query in a million million.")
}

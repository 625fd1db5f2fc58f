//! Payloads for `join`: all of a key's rows in one column, encrypted under its tag.
//!
//! Each row is a varint (1 for NULL, else its length plus 2) and its bytes; zeros
//! pad the whole to a [`Width`]. Every column lists the rows in the same order.
//! Content without rows starts with a zero, and then says why if it is a [`Refusal`].
//! The nonce is a keyed hash of the content, as in SIV: a changed payload gets a new
//! key stream, an unchanged one needs no stored state, and a wrong one is noticed.

use super::entry::{Entry, JoinValue, Values, join_value};
use super::layout::{Layout, StoredIndex};
use crate::codec::{Reader, Writer};
use crate::crypto::hash::{hash, word};
use crate::crypto::random::stream;
use crate::crypto::tag::Tag;
use crate::error::{Error, Result};

const NONCE_BYTES: usize = 8;

/// Stands for a column in a join that asks for none. Its one value is the number of the key's rows.
pub(crate) const ROW_COUNT: usize = 0xffff;

/// A padded size: a power of two, and two bytes for the length of a single value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Width(pub u8);

/// Why a key's payload holds no rows. Only a client that has the key can read it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    TooLarge = 1,
    Lost = 2,
}

impl Width {
    /// Enough for twice the largest `max_join_bytes`, which rows of one byte each would take.
    pub const COUNT: usize = 15;
    /// The same for [`Layout::MAX_KEY_BYTES`]. Only a busy key's payload is past [`Self::all`].
    const WIDEST: usize = Layout::MAX_KEY_BYTES.ilog2() as usize + 1;
    pub const OF_ROW_COUNT: Self = Self(3);

    pub fn all() -> impl DoubleEndedIterator<Item = Self> {
        (0..Self::COUNT as u8).map(Self)
    }

    pub fn content_bytes(self) -> usize {
        (1 << self.0) + 2
    }

    pub fn sealed_bytes(self) -> usize {
        NONCE_BYTES + self.content_bytes()
    }

    /// Whether some key's rows within `max_join_bytes` could need it.
    pub fn is_possible(self, layout: &Layout) -> bool {
        self <= Self::OF_ROW_COUNT || 1 << self.0 < 4 * usize::from(layout.max_join_bytes)
    }

    pub fn decode(reader: &mut Reader) -> Result<Self> {
        reader.count(Self::COUNT - 1).map(|log| Self(log as u8))
    }

    /// The least width for a key's rows in `column`; `None` if they outgrew `max_join_bytes`.
    pub fn of(layout: &Layout, values: &Values, column: usize) -> Option<Self> {
        if column == ROW_COUNT {
            return Some(Self::OF_ROW_COUNT);
        }
        let (mut counted, mut encoded) = (0usize, 0usize);
        for (row, count) in values.kept_rows()? {
            let length = match join_value(row, column) {
                JoinValue::Null => 0,
                JoinValue::Absent => return None,
                JoinValue::Bytes(bytes) => bytes.len(),
            };
            let prefix = if length + 2 < 0x80 { 1 } else { 2 };
            counted = counted.saturating_add(length.max(1).saturating_mul(count as usize));
            encoded = encoded.saturating_add((prefix + length).saturating_mul(count as usize));
            if counted > layout.max_join_bytes.into() {
                return None;
            }
        }
        Some(Self::holding(encoded))
    }

    fn holding(bytes: usize) -> Self {
        Self(bytes.saturating_sub(2).next_power_of_two().ilog2() as u8)
    }
}

/// Encrypts a key's rows in `column`, which must fit `width`.
pub(crate) fn seal(index: &StoredIndex, entry: &Entry, column: usize, width: Width) -> Vec<u8> {
    encrypt(&entry.tag, column, content(index, entry, column, width))
}

/// The padded rows that [`seal`] encrypts.
pub(crate) fn content(index: &StoredIndex, entry: &Entry, column: usize, width: Width) -> Vec<u8> {
    let mut content = unpadded(index, entry, column, width.sealed_bytes());
    content.resize(width.content_bytes(), 0);
    content
}

/// [`content`] in the least width that holds it, which may be past `max_join_bytes`.
pub(super) fn least_content(index: &StoredIndex, entry: &Entry, column: usize) -> (Width, Vec<u8>) {
    let mut content = unpadded(index, entry, column, Width(4).sealed_bytes());
    let width = Width::holding(content.len());
    content.resize(width.content_bytes(), 0);
    (width, content)
}

/// Content without rows, for a key of which this column or another is refused.
pub(super) fn refused_content(refusal: Option<Refusal>) -> (Width, Vec<u8>) {
    (Width(0), vec![0, refusal.map_or(0, |refusal| refusal as u8), 0])
}

fn unpadded(index: &StoredIndex, entry: &Entry, column: usize, capacity: usize) -> Vec<u8> {
    let kept = entry.values.kept_rows().filter(|_| column != ROW_COUNT);
    let mut rows: Vec<_> = kept.into_iter().flatten().collect();
    if rows.len() > 1 {
        rows.sort_by_cached_key(|(row, _)| index.row_order(&entry.tag, row));
    }
    let mut content = Writer(Vec::with_capacity(capacity));
    for (row, count) in rows {
        for _ in 0..count {
            match join_value(row, column) {
                JoinValue::Bytes(bytes) => content.count(bytes.len() + 2).raw(bytes),
                JoinValue::Null | JoinValue::Absent => content.u8(1),
            };
        }
    }
    if column == ROW_COUNT {
        content.count(8 + 2).u64(entry.values.rows as u64);
    }
    content.finish()
}

pub(crate) fn encrypt(tag: &Tag, column: usize, mut sealed: Vec<u8>) -> Vec<u8> {
    let keys = Keys::new(tag, column);
    let nonce = keys.nonce(&sealed);
    keys.apply(nonce, &mut sealed);
    sealed.extend(nonce.to_le_bytes());
    sealed
}

/// A width, and a payload of that width.
pub(crate) fn read<'a>(reader: &mut Reader<'a>) -> Result<&'a [u8]> {
    let width = Width(reader.count(Width::WIDEST)? as u8);
    reader.take(width.sealed_bytes())
}

/// Decrypts what [`seal`] made, and gives its content.
pub(crate) fn open(tag: &Tag, column: usize, sealed: &[u8]) -> Result<Vec<u8>> {
    let wrong = || Error::malformed("a joined value does not decrypt");
    let (content, nonce) = sealed.split_last_chunk().ok_or_else(wrong)?;
    let (mut content, nonce) = (content.to_vec(), u64::from_le_bytes(*nonce));
    let keys = Keys::new(tag, column);
    keys.apply(nonce, &mut content);
    if keys.nonce(&content) != nonce {
        return Err(wrong());
    }
    Ok(content)
}

/// Why a content has no rows, if it says so.
#[inline]
pub(crate) fn refusal(content: &[u8]) -> Option<Refusal> {
    let says = |refusal: &Refusal| content.starts_with(&[0, *refusal as u8]);
    [Refusal::TooLarge, Refusal::Lost].into_iter().find(says)
}

/// The next row's value or NULL; `None` where the content's rows end.
#[inline]
pub(crate) fn next_value<'a>(content: &mut Reader<'a>) -> Result<Option<Option<&'a [u8]>>> {
    if content.peek().first().is_none_or(|byte| *byte == 0) {
        return Ok(None);
    }
    let length = content.count(usize::MAX)?.checked_sub(2);
    length.map(|length| content.take(length)).transpose().map(Some)
}

/// The reverse of [`next_value`].
#[inline]
pub(crate) fn write_value(value: Option<&[u8]>, content: &mut Writer) {
    match value {
        Some(bytes) => content.count(bytes.len() + 2).raw(bytes),
        None => content.u8(1),
    };
}

/// A key for the nonce and a key for the stream.
struct Keys([u8; 64]);

impl Keys {
    fn new(tag: &Tag, column: usize) -> Self {
        Self(hash("psi/v1/payload-keys", &[&tag.0, &(column as u16).to_le_bytes()]))
    }

    fn nonce(&self, content: &[u8]) -> u64 {
        word(&hash::<16>("psi/v1/payload-nonce", &[&self.0[..32], content]), 0)
    }

    fn apply(&self, nonce: u64, content: &mut [u8]) {
        let pad = stream(self.0.last_chunk().expect("64 bytes"), nonce, content.len());
        content.iter_mut().zip(pad).for_each(|(byte, pad)| *byte ^= pad);
    }
}

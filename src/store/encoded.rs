//! Entries as they are stored, for those who read many and need little of each.

use ethnum::I256;

use super::apart::Apart;
use super::block::Source;
use super::entry::{Entry, MOST_ROWS, check_row, read_units};
use super::layout::{Layout, StoredIndex};
use crate::codec::Reader;
use crate::error::Result;
use crate::host::Host;
use crate::key::Digest;

pub(super) const DIGEST_BYTES: usize = 32;
pub(super) const TAG_BYTES: usize = 32;

/// What [`Entry::encode`] wrote, checked as far as its lengths.
#[derive(Clone, Copy)]
pub(crate) struct EncodedEntry<'a> {
    pub(super) layout: &'a Layout,
    pub(super) bytes: &'a [u8],
}

impl<'a> EncodedEntry<'a> {
    #[inline]
    pub(super) fn read(layout: &'a Layout, reader: &mut Reader<'a>) -> Result<Self> {
        let start = reader.peek();
        reader.take(DIGEST_BYTES + TAG_BYTES)?;
        reader.count(MOST_ROWS)?;
        for _ in layout.values.iter().filter(|column| column.sum.is_some()) {
            let length = reader.count(size_of::<I256>())?;
            reader.take(length)?;
            reader.varint()?;
        }
        if layout.joins() {
            for _ in 0..reader.varint()? {
                reader.varint()?;
                reader.bytes()?;
            }
        }
        Ok(Self { layout, bytes: &start[..start.len() - reader.peek().len()] })
    }

    #[inline]
    pub fn digest(self) -> Digest {
        Digest(*self.bytes.first_chunk().expect("a digest"))
    }

    /// The number of the key's rows.
    #[inline]
    pub fn rows(self) -> i64 {
        self.counts().varint().expect("it was checked") as i64
    }

    /// The sum over the key's rows of a column that can be summed.
    #[inline]
    pub fn total(self, column: usize) -> I256 {
        let read = |mut reader: Reader| {
            reader.varint()?;
            for _ in self.layout.values[..column].iter().filter(|column| column.sum.is_some()) {
                reader.bytes()?;
                reader.varint()?;
            }
            read_units(&mut reader)
        };
        assert!(self.layout.values[column].sum.is_some(), "the column cannot be summed");
        read(self.counts()).expect("it was checked")
    }

    /// The join forms of the key's row, if it has just one and the entry holds that.
    #[inline]
    pub fn single_row(self) -> Option<&'a [u8]> {
        if self.rows() != 1 || !self.layout.joins() {
            return None;
        }
        let mut reader = self.after_totals().ok()?;
        let (different, copies) = (reader.varint().ok()?, reader.varint().ok()?);
        let row = reader.bytes().ok().filter(|_| different == 1 && copies == 1)?;
        check_row(self.layout, row).ok()
    }

    /// Passes on the join forms of each different row, with how often it occurs. Of a very large
    /// key they may come several times, and with a negative number for those that have gone.
    ///
    /// It returns `false`, having passed on none, if the rows are lost.
    #[inline]
    pub fn for_each_row(
        self,
        index: &StoredIndex,
        source: &mut dyn Source,
        host: &dyn Host,
        mut each: impl FnMut(&[u8], i64) -> Result<()>,
    ) -> Result<bool> {
        let mut reader = self.after_totals()?;
        let different = reader.varint()?;
        for _ in 0..different {
            match (reader.count(MOST_ROWS)? as i64, reader.bytes()?) {
                // That comes first, and the entry's own rows then lack some columns.
                (0, apart) => {
                    Apart::decode(self.layout, apart)?.read(index, source, host, each)?;
                    break;
                }
                (copies, row) => each(check_row(self.layout, row)?, copies)?,
            }
        }
        Ok(different > 0)
    }

    /// All of it, which takes ten times as long as reading one part.
    pub fn decode(self) -> Result<Entry> {
        Entry::decode(self.layout, &mut Reader::stored(self.bytes))
    }

    #[inline]
    fn after_totals(self) -> Result<Reader<'a>> {
        let mut reader = self.counts();
        reader.varint()?;
        for _ in self.layout.values.iter().filter(|column| column.sum.is_some()) {
            reader.bytes()?;
            reader.varint()?;
        }
        Ok(reader)
    }

    fn counts(self) -> Reader<'a> {
        Reader::stored(&self.bytes[DIGEST_BYTES + TAG_BYTES..])
    }
}

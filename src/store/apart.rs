//! The rows of a very large key, which are kept apart from its entry.
//!
//! The entry then holds each column's size, and its rows only in the columns that fit
//! `max_join_bytes`. The whole rows are in blocks of their own, each a list of rows and how
//! often they came or went. A merge appends blocks, and folds them together once they are
//! several times as many as needed. So a key may have any number of rows, and they cost nothing
//! to a query that does not join them, and little to a change of one.

use super::block::{Part, Sink, Source};
use super::entry::{self, Values};
use super::layout::{Layout, StoredIndex};
use super::sorter::Sorter;
use crate::codec::{Reader, Writer};
use crate::error::Result;
use crate::host::Host;

const BLOCK_BYTES: usize = 128 << 10;

/// What an entry knows of the rows that are kept apart.
#[derive(Clone, PartialEq)]
pub(super) struct Apart {
    /// For each column, as [`Values::size`] counts it.
    pub sizes: Vec<i64>,
    /// Oldest first.
    blocks: Vec<i64>,
}

impl Apart {
    pub fn encode(&self) -> Vec<u8> {
        let mut writer = Writer::new();
        self.sizes.iter().for_each(|size| _ = writer.varint(*size as u64));
        writer.list(&self.blocks, |writer, number| _ = writer.varint(*number as u64));
        writer.finish()
    }

    pub fn decode(layout: &Layout, bytes: &[u8]) -> Result<Self> {
        let mut reader = Reader::stored(bytes);
        let number = |reader: &mut Reader| Ok(reader.count(i64::MAX as usize)? as i64);
        let sizes = layout.values.iter().map(|_| number(&mut reader)).collect::<Result<_>>()?;
        let blocks = reader.list(usize::MAX, number)?;
        reader.finish().map(|()| Self { sizes, blocks })
    }

    /// Passes on every row of its blocks, with how often it came or, if negative, went.
    pub fn read(
        &self,
        index: &StoredIndex,
        source: &mut dyn Source,
        host: &dyn Host,
        mut each: impl FnMut(&[u8], i64) -> Result<()>,
    ) -> Result<()> {
        for number in &self.blocks {
            host.poll()?;
            let body = index.build.read(source, Part::Rows, *number)?;
            let mut reader = Reader::stored(&body);
            while !reader.is_empty() {
                let (count, row) = (reader.varint()? as i64, reader.bytes()?);
                reader.require(count.unsigned_abs() <= 1 << 48, "a size is out of range")?;
                entry::check_row(&index.layout, row)?;
                each(row, count)?;
            }
        }
        Ok(())
    }

    /// For each column, whether it fits `max_join_bytes`.
    fn fitting(&self, layout: &Layout) -> Vec<bool> {
        self.sizes.iter().map(|size| *size <= layout.max_join_bytes.into()).collect()
    }

    fn is_fragmented(&self) -> bool {
        let bytes = self.sizes.iter().fold(0, |bytes: i64, size| bytes.saturating_add(*size));
        // Besides its values, a row takes at most two bytes for each of theirs.
        self.blocks.len() > 6 * (bytes as usize / BLOCK_BYTES) + 8
    }

    fn delete_blocks(&mut self, sink: &mut dyn Sink, host: &dyn Host) -> Result<()> {
        self.blocks.drain(..).try_for_each(|number| {
            host.poll()?;
            sink.delete(Part::Rows.code(), number)
        })
    }

    fn append_block(
        &mut self,
        index: &StoredIndex,
        sink: &mut dyn Sink,
        body: Vec<u8>,
    ) -> Result<()> {
        let last = sink.block(Part::Rows.code(), i64::MAX)?;
        let number = last.map_or(0, |(number, _)| number + 1);
        self.blocks.push(number);
        index.build.write(sink, Part::Rows, number, body)
    }
}

/// Folds a key's blocks together, if they have become too many.
pub(super) fn compact(
    values: &mut Values,
    index: &StoredIndex,
    sink: &mut dyn Sink,
    host: &dyn Host,
) -> Result<()> {
    if !values.apart.as_ref().is_some_and(|apart| apart.is_fragmented()) {
        return Ok(());
    }
    let changes = RowChanges::start(values, &index.layout, host)?;
    RowChanges { rewrites_all: true, ..changes }.finish(values, index, sink, host)
}

/// Changes to the rows of one large key, collected in bounded memory.
pub(super) struct RowChanges {
    /// With the sizes after the changes so far.
    apart: Apart,
    /// The columns that the entry's own rows have.
    kept_columns: Vec<bool>,
    rewrites_all: bool,
    /// Each record is a row and a count.
    sorter: Sorter,
}

impl RowChanges {
    /// Rows that are not apart yet become the first changes.
    pub fn start(values: &mut Values, layout: &Layout, host: &dyn Host) -> Result<Self> {
        let rewrites_all = values.apart.is_none();
        let empty = || Apart { sizes: vec![0; layout.values.len()], blocks: Vec::new() };
        let apart = values.apart.take().map_or_else(empty, |apart| *apart);
        let kept_columns = apart.fitting(layout);
        let mut changes = Self { apart, kept_columns, rewrites_all, sorter: Sorter::default() };
        if rewrites_all {
            let mut rows = values.kept_rows().into_iter().flatten();
            rows.try_for_each(|(row, count)| changes.push(row, count, host))?;
        }
        Ok(changes)
    }

    pub fn push(&mut self, row: &[u8], count: i64, host: &dyn Host) -> Result<()> {
        for (size, value) in self.apart.sizes.iter_mut().zip(entry::columns(row)) {
            *size = size.saturating_add(value.size().saturating_mul(count));
        }
        sort_in(&mut self.sorter, row, count, host)
    }

    /// Leaves the rows apart if a column outgrows `max_join_bytes`, and else in the entry.
    pub fn finish(
        self,
        values: &mut Values,
        index: &StoredIndex,
        sink: &mut dyn Sink,
        host: &dyn Host,
    ) -> Result<()> {
        let Self { mut apart, kept_columns, rewrites_all, mut sorter } = self;
        let fitting = apart.fitting(&index.layout);
        let stays_apart = values.rows > 0 && fitting.contains(&false);
        let regains_column = fitting.iter().zip(kept_columns).any(|(fits, kept)| *fits && !kept);
        let rewrites_all = rewrites_all || regains_column || !stays_apart;
        if rewrites_all {
            apart.read(index, sink, host, |row, count| sort_in(&mut sorter, row, count, host))?;
            apart.delete_blocks(sink, host)?;
            *values = values.without_rows();
        } else {
            *values = values.only(|column| fitting[column]);
        }

        let (mut sorted, mut block) = (sorter.finish(host)?, Writer::new());
        let (mut row, mut is_sound) = (Vec::new(), true);
        while is_sound && let Some((_, record)) = sorted.current() {
            split(record).0.clone_into(&mut row);
            let mut count = 0;
            while let Some((next, more)) = sorted.current().map(|(_, record)| split(record))
                && next == row
            {
                count += more;
                sorted.advance()?;
            }
            is_sound = count >= 0 || !rewrites_all;
            if count != 0 {
                values.keep(&entry::only(&row, |column| fitting[column]), count);
                if stays_apart {
                    block.varint(count as u64).bytes(&row);
                }
            }
            if block.0.len() >= BLOCK_BYTES {
                host.poll()?;
                apart.append_block(index, sink, std::mem::take(&mut block).finish())?;
            }
        }
        if !is_sound || values.has_unmatched_deletion() {
            values.lose_rows();
            return apart.delete_blocks(sink, host);
        }
        if !block.0.is_empty() {
            apart.append_block(index, sink, block.finish())?;
        }
        values.apart = stays_apart.then(|| apart.into());
        Ok(())
    }
}

/// Equal rows sort together, in no order that matters.
fn sort_in(sorter: &mut Sorter, row: &[u8], count: i64, host: &dyn Host) -> Result<()> {
    sorter.push(crc32fast::hash(row).into(), &[row, &count.to_le_bytes()].concat(), host)
}

fn split(record: &[u8]) -> (&[u8], i64) {
    let (row, count) = record.split_last_chunk().expect("a count");
    (row, i64::from_le_bytes(*count))
}

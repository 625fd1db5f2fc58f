//! Changes: what a write logs, and the same changes sorted by key.
//!
//! A change is a version, flags, the key's digest if it has one, and a row: the
//! amount of each summable column, then the join form of every column.

use ethnum::I256;

use super::apart::RowChanges;
use super::block::Sink;
use super::entry::{self, Values};
use super::layout::{Layout, StoredIndex};
use super::sorter::{Sorted, Sorter};
use crate::codec::{Reader, Writer};
use crate::error::Result;
use crate::host::Host;
use crate::key::Digest;

const CHANGE_VERSION: u8 = 1;
const REMOVES: u8 = 1;
const HAS_KEY: u8 = 2;

/// Whether a row enters or leaves the index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sign {
    Insert,
    Delete,
}

/// One INCLUDE column of one row.
#[derive(Clone, Copy)]
pub struct Cell<'a> {
    pub amount: Amount,
    /// What `join` returns: text in UTF-8, or the bytes of a `bytea`. `None` is NULL.
    pub join_value: Option<&'a [u8]>,
}

/// What a value adds to a sum.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Amount {
    /// NULL, or a column that cannot be summed.
    Zero,
    /// In units of the column's scale. Past the column's digits it counts as `NotFinite`.
    Units(I256),
    /// NaN or an infinity.
    NotFinite,
}

impl Layout {
    /// Appends one change to `out`. A row without a digest is only counted, as skipped.
    pub fn encode_change(
        &self,
        sign: Sign,
        digest: Option<Digest>,
        cells: &[Cell],
        out: &mut Vec<u8>,
    ) {
        let mut writer = Writer(std::mem::take(out));
        let flags = if sign == Sign::Delete { REMOVES } else { 0 };
        writer.u8(CHANGE_VERSION).u8(flags | if digest.is_some() { HAS_KEY } else { 0 });
        if let Some(digest) = digest {
            writer.raw(&digest.0).bytes(&self.encode_row(cells));
        }
        *out = writer.finish();
    }

    fn encode_row(&self, cells: &[Cell]) -> Vec<u8> {
        assert_eq!(cells.len(), self.values.len(), "one cell for each INCLUDE column");
        let mut row = Writer::new();
        for (column, cell) in self.values.iter().zip(cells) {
            let Some(sum) = column.sum else { continue };
            let units = match cell.amount {
                Amount::Zero => Some(I256::ZERO),
                Amount::Units(units) => Some(units).filter(|units| units.abs() < sum.limit()),
                Amount::NotFinite => None,
            };
            row.option(units, entry::write_units);
        }
        if self.joins() {
            cells.iter().for_each(|cell| entry::write_join_value(&mut row, cell.join_value));
        }
        row.finish()
    }
}

/// One change: -1 or 1, and the digest and row unless the row is skipped.
type Parsed<'a> = (i8, Option<(&'a [u8], &'a [u8])>);

fn parse<'a>(reader: &mut Reader<'a>) -> Result<Parsed<'a>> {
    let (version, flags) = (reader.u8()?, reader.u8()?);
    reader.require(version == CHANGE_VERSION && flags < 4, "a logged change is unreadable")?;
    let keyed = if flags & HAS_KEY == 0 { None } else { Some((reader.take(32)?, reader.bytes()?)) };
    Ok((if flags & REMOVES == 0 { 1 } else { -1 }, keyed))
}

/// A row of the log: some changes and their CRC-32.
pub fn seal_log_row(changes: &[u8]) -> Vec<u8> {
    Writer(changes.to_vec()).finish_with_checksum()
}

/// The changes in what [`seal_log_row`] made.
pub fn open_log_row(row: &[u8]) -> Result<&[u8]> {
    Ok(Reader::stored(row).before_checksum("a logged change is unreadable")?.rest())
}

/// How many changes a row of the log holds.
pub fn count_changes(log_row: &[u8]) -> Result<u64> {
    let (mut reader, mut count) = (Reader::stored(log_row), 0);
    while !reader.is_empty() {
        parse(&mut reader)?;
        count += 1;
    }
    Ok(count)
}

/// The net change in skipped rows that a row of the log makes.
pub(super) fn count_skipped(log_row: &[u8]) -> Result<i64> {
    let (mut reader, mut count) = (Reader::stored(log_row), 0);
    while !reader.is_empty() {
        if let (sign, None) = parse(&mut reader)? {
            count += i64::from(sign);
        }
    }
    Ok(count)
}

/// Changes being collected.
#[derive(Default)]
pub(crate) struct Changes {
    sorter: Sorter,
    record: Vec<u8>,
    skipped: i64,
}

/// Changes in the order of their digests.
pub(crate) struct SortedChanges {
    sorted: Sorted,
    /// The net change in skipped rows.
    pub skipped: i64,
    pub total: u64,
    pub done: u64,
}

impl Changes {
    /// Adds the changes in `bytes`, or with `direction` -1 their opposites.
    pub fn push(&mut self, bytes: &[u8], direction: i8, host: &dyn Host) -> Result<()> {
        let mut reader = Reader::stored(bytes);
        while !reader.is_empty() {
            let (sign, keyed) = parse(&mut reader)?;
            let Some((digest, row)) = keyed else {
                self.skipped += i64::from(sign * direction);
                continue;
            };
            // With the sign last, a row's insertions and deletions sort together and cancel.
            self.record.clear();
            self.record.extend_from_slice(digest);
            self.record.extend_from_slice(row);
            self.record.push((sign * direction) as u8);
            let prefix = u64::from_be_bytes(*digest.first_chunk().expect("32 bytes"));
            self.sorter.push(prefix, &self.record, host)?;
        }
        Ok(())
    }

    pub fn push_log(&mut self, source: &mut dyn super::Source, host: &dyn Host) -> Result<()> {
        source.log(&mut |row| self.push(row, 1, host))
    }

    /// All that the log holds.
    pub fn of_log(source: &mut dyn super::Source, host: &dyn Host) -> Result<SortedChanges> {
        let mut changes = Self::default();
        changes.push_log(source, host)?;
        changes.sort(host)
    }

    pub fn sort(self, host: &dyn Host) -> Result<SortedChanges> {
        let total = self.sorter.count();
        Ok(SortedChanges {
            sorted: self.sorter.finish(host)?,
            skipped: self.skipped,
            total,
            done: 0,
        })
    }
}

impl SortedChanges {
    /// The next key that has changes.
    pub fn next_digest(&self) -> Option<Digest> {
        self.sorted.current().map(|(_, record)| Digest(*record.first_chunk().expect("a digest")))
    }

    /// Takes the changes of [`Self::next_digest`], and applies them to that key's `values`.
    /// Only rows that are kept apart go to `sink`.
    pub fn apply(
        &mut self,
        values: &mut Values,
        index: &StoredIndex,
        sink: &mut dyn Sink,
        host: &dyn Host,
    ) -> Result<()> {
        let (digest, layout, mut large) = (self.next_digest(), &index.layout, None);
        while let Some((_, record)) = self.sorted.current().filter(|_| self.next_digest() == digest)
        {
            let (sign, row) = record[32..].split_last().expect("a sign");
            let count = i64::from(*sign as i8);
            if large.is_none() && values.is_large() {
                large = Some(RowChanges::start(values, layout, host)?);
            }
            match (values.count_row(layout, count, row)?, &mut large) {
                (Some(row), Some(large)) => large.push(row, count, host)?,
                (Some(row), None) => values.keep(row, count),
                (None, _) => {}
            }
            self.sorted.advance()?;
            self.done += 1;
            if self.done.is_multiple_of(1 << 14) {
                host.poll()?;
            }
        }
        if large.is_none() && values.is_large() {
            large = Some(RowChanges::start(values, layout, host)?);
        }
        large.map_or(Ok(()), |large| large.finish(values, index, sink, host))
    }
}

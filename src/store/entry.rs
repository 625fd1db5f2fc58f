//! An entry: all that the index knows of one distinct key.

use std::collections::BTreeMap;

use ethnum::I256;

use super::layout::Layout;
use crate::codec::{Reader, Writer};
use crate::crypto::tag::Tag;
use crate::error::{Error, Result};
use crate::key::Digest;

/// A key's rows are kept past `max_join_bytes`, so that `join` works again once
/// enough are deleted; but not past this many bytes of memory.
const MOST_KEPT_BYTES: usize = 4 << 20;
const ROW_OVERHEAD_BYTES: usize = 48;

#[derive(Clone, PartialEq)]
pub(crate) struct Entry {
    pub digest: Digest,
    pub tag: Tag,
    pub values: Values,
}

/// A key's rows, folded together.
#[derive(Clone, PartialEq)]
pub(crate) struct Values {
    pub rows: i64,
    /// One for each INCLUDE column.
    pub totals: Vec<Total>,
    /// The join forms of each different row, and how often it occurs; `None` once given up.
    kept: Option<BTreeMap<Vec<u8>, i64>>,
    kept_bytes: usize,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Total {
    pub units: I256,
    pub not_finite: i64,
}

/// One column of a kept row.
#[derive(Clone, Copy)]
pub(crate) enum Shown<'a> {
    Null,
    /// Longer by itself than `max_join_bytes`.
    TooLong,
    Bytes(&'a [u8]),
}

/// A key before and after the pending changes. At least one side is there.
pub(crate) struct Update {
    pub old: Option<Entry>,
    pub new: Option<Entry>,
}

impl Entry {
    pub fn encode(&self, layout: &Layout, writer: &mut Writer) {
        writer.raw(&self.digest.0).raw(&self.tag.0).varint(self.values.rows as u64);
        for (_, total) in summable(layout, &self.values.totals) {
            write_units(writer, total.units);
            writer.varint(total.not_finite as u64);
        }
        if layout.joins() {
            // No rows at all stands for rows given up, since an entry has at least one.
            writer.count(self.values.kept.as_ref().map_or(0, BTreeMap::len));
            for (row, count) in self.values.kept.iter().flatten() {
                writer.varint(*count as u64).bytes(row);
            }
        }
    }

    pub fn decode(layout: &Layout, reader: &mut Reader) -> Result<Self> {
        const MOST_ROWS: usize = 1 << 48;
        let (digest, tag) = (Digest(reader.array()?), Tag(reader.array()?));
        let mut values = Values::new(layout);
        values.rows = reader.count(MOST_ROWS)? as i64;
        for (column, total) in layout.values.iter().zip(&mut values.totals) {
            if column.sum.is_some() {
                let units = read_units(reader)?;
                *total = Total { units, not_finite: reader.count(MOST_ROWS)? as i64 };
            }
        }
        if layout.joins() {
            let different = reader.count(MOST_KEPT_BYTES)?;
            for _ in 0..different {
                let count = reader.count(MOST_ROWS)? as i64;
                values.keep(layout, count, reader.bytes()?)?;
            }
            values.kept.take_if(|_| different == 0);
        }
        Ok(Self { digest, tag, values })
    }

    /// About how much memory it takes.
    pub fn memory_bytes(&self) -> usize {
        size_of::<Self>() + size_of_val(&self.values.totals[..]) + self.values.kept_bytes
    }
}

fn summable<'a>(
    layout: &'a Layout,
    totals: &'a [Total],
) -> impl Iterator<Item = (usize, &'a Total)> {
    totals.iter().enumerate().filter(|(column, _)| layout.values[*column].sum.is_some())
}

impl Values {
    pub fn new(layout: &Layout) -> Self {
        let totals = vec![Total::default(); layout.values.len()];
        Self { rows: 0, totals, kept: Some(BTreeMap::new()), kept_bytes: 0 }
    }

    /// Adds a logged row `count` times, which may be negative.
    pub fn add_row(&mut self, layout: &Layout, count: i64, row: &[u8]) -> Result<()> {
        let mut reader = Reader::stored(row);
        self.rows += count;
        for (column, total) in layout.values.iter().zip(&mut self.totals) {
            if column.sum.is_some() {
                match reader.option(read_units)? {
                    Some(units) => {
                        total.units = total.units.wrapping_add(units.wrapping_mul(count.into()));
                    }
                    None => total.not_finite += count,
                }
            }
        }
        if layout.joins() { self.keep(layout, count, reader.rest()) } else { reader.finish() }
    }

    fn keep(&mut self, layout: &Layout, count: i64, row: &[u8]) -> Result<()> {
        let mut reader = Reader::stored(row);
        layout.values.iter().try_for_each(|_| read_shown(&mut reader).map(drop))?;
        reader.finish()?;
        let Some(kept) = &mut self.kept else { return Ok(()) };
        let bytes = row.len() + ROW_OVERHEAD_BYTES;
        match kept.get_mut(row) {
            Some(held) if *held + count == 0 => {
                kept.remove(row);
                self.kept_bytes -= bytes;
            }
            Some(held) => *held += count,
            None => {
                kept.insert(row.to_vec(), count);
                self.kept_bytes += bytes;
            }
        }
        // Twice the limit while changes are applied, as insertions may come before deletions.
        if self.kept_bytes > 2 * MOST_KEPT_BYTES {
            self.give_up_rows();
        }
        Ok(())
    }

    fn give_up_rows(&mut self) {
        (self.kept, self.kept_bytes) = (None, 0);
    }

    /// After all of a key's changes: its values, unless it has no rows left.
    pub fn settle(mut self) -> Result<Option<Self>> {
        if self.rows < 0 || self.totals.iter().any(|total| total.not_finite < 0) {
            return Err(Error::damaged("a deleted row was never indexed")
                .with_detail("An index expression or predicate may have changed its result."));
        }
        // A deletion that found no such row means that a value now prints differently.
        let unmatched = self.kept.iter().flatten().any(|(_, count)| *count < 0);
        if unmatched || self.kept_bytes > MOST_KEPT_BYTES {
            self.give_up_rows();
        }
        Ok(Some(self).filter(|values| values.rows > 0))
    }

    /// Each different row and its count, unless they were given up.
    pub fn kept_rows(&self) -> Option<impl ExactSizeIterator<Item = (&[u8], i64)>> {
        self.kept.as_ref().map(|kept| kept.iter().map(|(row, count)| (&row[..], *count)))
    }
}

/// Two's complement, in as few bytes as hold it.
pub(super) fn write_units(writer: &mut Writer, units: I256) {
    let length = if units == 0 { 0 } else { signed_bits(units).div_ceil(8) };
    writer.bytes(&units.to_le_bytes()[..length as usize]);
}

fn read_units(reader: &mut Reader) -> Result<I256> {
    let length = reader.count(32)?;
    let low = reader.take(length)?;
    let mut bytes = [if low.last().is_some_and(|top| *top >= 0x80) { 0xff } else { 0 }; 32];
    bytes[..length].copy_from_slice(low);
    Ok(I256::from_le_bytes(bytes))
}

/// The bits that hold `units` with its sign.
pub(crate) fn signed_bits(units: I256) -> u32 {
    257 - if units < 0 { !units } else { units }.leading_zeros()
}

pub(super) fn write_shown(writer: &mut Writer, shown: Option<&[u8]>, layout: &Layout) {
    match shown {
        None => writer.u8(0),
        Some(bytes) if bytes.len() > layout.max_join_bytes.into() => writer.u8(1),
        Some(bytes) => writer.count(bytes.len() + 2).raw(bytes),
    };
}

fn read_shown<'a>(reader: &mut Reader<'a>) -> Result<Shown<'a>> {
    Ok(match reader.count(usize::MAX)? {
        0 => Shown::Null,
        1 => Shown::TooLong,
        length => Shown::Bytes(reader.take(length - 2)?),
    })
}

/// One column of a row from [`Values::kept_rows`].
pub(crate) fn shown(row: &[u8], column: usize) -> Shown<'_> {
    let mut reader = Reader::stored(row);
    let mut columns = std::iter::repeat_with(|| read_shown(&mut reader));
    columns.nth(column).and_then(Result::ok).expect("checked when the row was kept")
}

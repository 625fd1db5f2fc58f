//! An entry: all that the index knows of one distinct key.

use std::collections::BTreeMap;

use ethnum::I256;

use super::apart::Apart;
use super::layout::Layout;
use crate::codec::{Reader, Writer};
use crate::crypto::tag::Tag;
use crate::error::{Error, Result};
use crate::key::Digest;

/// Rows that take more memory than this are kept apart from their entry.
const LARGE_BYTES: usize = 64 << 10;
pub(super) const MOST_ROWS: usize = 1 << 48;
const ROW_OVERHEAD_BYTES: usize = 48;
/// The join form of [`JoinValue::Absent`].
const ABSENT: u8 = 1;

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
    /// The join forms of each different row, and how often it occurs; `None` if they are lost.
    kept: Option<BTreeMap<Vec<u8>, i64>>,
    kept_bytes: usize,
    /// With this, `kept` has only the columns that fit `max_join_bytes`.
    pub(super) apart: Option<Box<Apart>>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Total {
    pub units: I256,
    pub not_finite: i64,
}

/// One column of a kept row.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum JoinValue<'a> {
    Null,
    /// Too long for any join, or left out of this copy of the row.
    Absent,
    Bytes(&'a [u8]),
}

impl JoinValue<'_> {
    /// What it adds to [`Values::size`].
    pub fn size(self) -> i64 {
        match self {
            Self::Null => 1,
            // Past the limit even if a value within it is taken off.
            Self::Absent => 2 * Layout::MAX_KEY_BYTES as i64 + 1,
            Self::Bytes(bytes) => bytes.len().max(1) as i64,
        }
    }
}

impl Entry {
    pub fn encode(&self, layout: &Layout, writer: &mut Writer) {
        writer.raw(&self.digest.0).raw(&self.tag.0).varint(self.values.rows as u64);
        for (_, total) in summable(layout, &self.values.totals) {
            write_units(writer, total.units);
            writer.varint(total.not_finite as u64);
        }
        if layout.joins() {
            // No rows at all stands for lost rows, since an entry has at least one. A row that
            // occurs no times says where the rows are kept apart.
            let Values { kept, apart, .. } = &self.values;
            writer.count(kept.as_ref().map_or(0, BTreeMap::len) + usize::from(apart.is_some()));
            if let Some(apart) = apart {
                writer.varint(0).bytes(&apart.encode());
            }
            for (row, count) in self.values.kept.iter().flatten() {
                writer.varint(*count as u64).bytes(row);
            }
        }
    }

    pub fn decode(layout: &Layout, reader: &mut Reader) -> Result<Self> {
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
            let different = reader.count(usize::MAX)?;
            for _ in 0..different {
                match (reader.count(MOST_ROWS)? as i64, reader.bytes()?) {
                    (0, apart) => values.apart = Some(Apart::decode(layout, apart)?.into()),
                    (count, row) => values.keep(check_row(layout, row)?, count),
                }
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
        Self { rows: 0, totals, kept: Some(BTreeMap::new()), kept_bytes: 0, apart: None }
    }

    /// Counts a logged row `count` times, which may be negative, and returns its join forms
    /// if the index keeps those.
    pub fn count_row<'a>(
        &mut self,
        layout: &Layout,
        count: i64,
        row: &'a [u8],
    ) -> Result<Option<&'a [u8]>> {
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
        match layout.joins() {
            true => check_row(layout, reader.rest()).map(Some),
            false => reader.finish().map(|()| None),
        }
    }

    /// Adds a row's join forms `count` times, which may be negative.
    pub fn keep(&mut self, row: &[u8], count: i64) {
        let Some(kept) = &mut self.kept else { return };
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
    }

    /// Whether its rows are too many to be changed in memory.
    pub fn is_large(&self) -> bool {
        self.apart.is_some() || self.kept_bytes > LARGE_BYTES
    }

    /// A deletion that found no such row means that a value now prints differently.
    pub fn has_unmatched_deletion(&self) -> bool {
        self.kept.iter().flatten().any(|(_, count)| *count < 0)
    }

    pub fn lose_rows(&mut self) {
        (self.kept, self.kept_bytes, self.apart) = (None, 0, None);
    }

    /// A copy of its counts and totals, to which rows can be added unless they are lost.
    pub fn without_rows(&self) -> Self {
        let kept = self.kept.as_ref().map(|_| BTreeMap::new());
        Self { rows: self.rows, totals: self.totals.clone(), kept, kept_bytes: 0, apart: None }
    }

    /// A copy in whose rows the other columns are absent.
    pub fn only(&self, is_wanted: impl Fn(usize) -> bool) -> Self {
        let mut values = self.without_rows();
        for (row, count) in self.kept_rows().into_iter().flatten() {
            values.keep(&only(row, &is_wanted), count);
        }
        values
    }

    /// The bytes of all its values in a column, where NULL or an empty value counts as one.
    pub fn size(&self, column: usize) -> i64 {
        if let Some(apart) = &self.apart {
            return apart.sizes[column];
        }
        self.kept_rows().into_iter().flatten().fold(0, |size: i64, (row, count)| {
            size.saturating_add(join_value(row, column).size().saturating_mul(count))
        })
    }

    /// After all of a key's changes: its values, unless it has no rows left.
    pub fn settle(mut self) -> Result<Option<Self>> {
        if self.rows < 0 || self.totals.iter().any(|total| total.not_finite < 0) {
            return Err(Error::damaged("a deleted row was never indexed")
                .with_detail("An index expression or predicate may have changed its result."));
        }
        if self.has_unmatched_deletion() {
            self.lose_rows();
        }
        Ok(Some(self).filter(|values| values.rows > 0))
    }

    /// Each different row and its count, unless they are lost.
    pub fn kept_rows(&self) -> Option<impl ExactSizeIterator<Item = (&[u8], i64)>> {
        self.kept.as_ref().map(|kept| kept.iter().map(|(row, count)| (&row[..], *count)))
    }
}

/// Two's complement, in as few bytes as hold it.
pub(super) fn write_units(writer: &mut Writer, units: I256) {
    let length = if units == 0 { 0 } else { signed_bits(units).div_ceil(8) };
    writer.bytes(&units.to_le_bytes()[..length as usize]);
}

pub(super) fn read_units(reader: &mut Reader) -> Result<I256> {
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

pub(super) fn write_join_value(writer: &mut Writer, value: Option<&[u8]>) {
    match value {
        None => writer.u8(0),
        Some(bytes) if bytes.len() > Layout::MAX_KEY_BYTES => writer.u8(ABSENT),
        Some(bytes) => writer.count(bytes.len() + 2).raw(bytes),
    };
}

fn read_join_value<'a>(reader: &mut Reader<'a>) -> Result<JoinValue<'a>> {
    Ok(match reader.count(usize::MAX)? {
        0 => JoinValue::Null,
        1 => JoinValue::Absent,
        length => JoinValue::Bytes(reader.take(length - 2)?),
    })
}

/// Returns `row` if it holds a join form for each column.
pub(super) fn check_row<'a>(layout: &Layout, row: &'a [u8]) -> Result<&'a [u8]> {
    let mut reader = Reader::stored(row);
    layout.values.iter().try_for_each(|_| read_join_value(&mut reader).map(drop))?;
    reader.finish().map(|()| row)
}

/// The columns of a row that has been checked.
pub(super) fn columns(row: &[u8]) -> impl Iterator<Item = JoinValue<'_>> {
    let mut reader = Reader::stored(row);
    std::iter::from_fn(move || {
        (!reader.is_empty()).then(|| read_join_value(&mut reader).expect("the row was checked"))
    })
}

/// One column of a row from [`Values::kept_rows`].
pub(crate) fn join_value(row: &[u8], column: usize) -> JoinValue<'_> {
    columns(row).nth(column).expect("the row was checked")
}

/// The same, or `None` for NULL. A value that was too long to keep is bytes that are no text.
pub(crate) fn row_value(row: &[u8], column: usize) -> Option<&[u8]> {
    match join_value(row, column) {
        JoinValue::Null => None,
        JoinValue::Absent => Some(&[0xff]),
        JoinValue::Bytes(bytes) => Some(bytes),
    }
}

/// A copy of a row in which the other columns are absent.
pub(super) fn only(row: &[u8], is_wanted: impl Fn(usize) -> bool) -> Vec<u8> {
    let mut copy = Writer::new();
    for (column, value) in columns(row).enumerate() {
        match value {
            JoinValue::Null if is_wanted(column) => write_join_value(&mut copy, None),
            JoinValue::Bytes(bytes) if is_wanted(column) => {
                write_join_value(&mut copy, Some(bytes))
            }
            _ => _ = copy.u8(ABSENT),
        }
    }
    copy.finish()
}

//! The stated limits on a file.

use std::fmt::Display;

use pgpsi_core::{Error, ErrorKind, Result};

use super::Name;
use crate::record::Record;

#[derive(Clone, Copy)]
pub enum Limit {
    Value,
    Row,
    Columns,
    /// Of one row, for one index.
    Keys,
    /// All its parts, unpacked.
    Workbook,
    /// Few bytes of Parquet can stand for any number.
    ParquetRows,
    /// A workbook or a Parquet file that is compressed once more, and so has to be copied.
    Repacked,
    /// What the reader of a workbook or a Parquet file holds at one time.
    Memory,
    /// Of the groups in a Parquet schema, which its reader follows by recursion.
    Nesting,
}

impl Limit {
    pub const fn most(self) -> u64 {
        match self {
            Self::Value => 64 << 20,
            Self::Row => 128 << 20,
            // As in a spreadsheet.
            Self::Columns => 1 << 14,
            Self::Keys => 100,
            Self::Workbook => 2 << 30,
            Self::ParquetRows => 1 << 28,
            Self::Repacked => 256 << 20,
            Self::Memory => 1 << 30,
            Self::Nesting => 100,
        }
    }

    pub fn check(self, amount: u64, place: impl Display) -> Result<()> {
        if amount > self.most() { Err(self.passed(place)) } else { Ok(()) }
    }

    pub fn passed(self, place: impl Display) -> Error {
        let (most, megabytes) = (self.most(), self.most() >> 20);
        let limit = match self {
            Self::Value => format!("{megabytes} MB for a value"),
            Self::Row => format!("{megabytes} MB for a row"),
            Self::Columns => format!("{most} columns"),
            Self::Keys => format!("{most} keys in a row"),
            Self::Workbook => format!("{megabytes} MB for an unpacked workbook"),
            Self::ParquetRows => format!("{most} rows of Parquet"),
            Self::Repacked => format!("{megabytes} MB for a workbook or Parquet in gzip or zstd"),
            Self::Memory => format!("{megabytes} MB of memory for reading it"),
            Self::Nesting => format!("{most} levels of nesting"),
        };
        let error = Error::new(ErrorKind::Limit, format!("{place} is past the limit of {limit}"));
        match self {
            Self::Value | Self::Row | Self::Columns | Self::Keys | Self::Nesting => error,
            Self::Workbook | Self::Memory => error.with_hint("Save it as CSV, or in parts."),
            Self::ParquetRows => error.with_hint("Save it in parts."),
            Self::Repacked => error.with_hint("Unpack it first."),
        }
    }
}

/// Checks a record that has just grown by a field.
#[inline]
pub(super) fn check_growth(record: &Record, name: &Name) -> Result<()> {
    let (width, bytes) = (record.width(), record.bytes() as u64);
    let passed = if width as u64 > Limit::Columns.most() {
        Limit::Columns
    } else if bytes <= Limit::Value.most() {
        return Ok(());
    } else if record.field(width - 1).text.len() as u64 > Limit::Value.most() {
        Limit::Value
    } else if bytes > Limit::Row.most() {
        Limit::Row
    } else {
        return Ok(());
    };
    Err(passed.passed(name.at(record.line)))
}

//! The rows under a header.

use pgpsi_core::{Error, Result};

use super::header::{Columns, KeyColumns, KeyPositions};
use super::{Input, Source, counted, invalid};
use crate::arguments::Reading;
use crate::column_type::ColumnType;
use crate::record::{Kind, Record};

/// A file whose keys have been found.
pub struct InputTable {
    pub(super) input: Input,
    pub(super) columns: Columns,
    /// For each index.
    pub(super) keys: Vec<KeyPositions>,
    /// Which columns have a name or a value, once the rows have been read.
    is_used: Vec<bool>,
    /// The first line of any notes below the table.
    pub(super) footer: Option<u64>,
}

impl InputTable {
    /// The header is found by the first index's key.
    pub fn find(mut input: Input, wanted: &[KeyColumns], options: &Reading) -> Result<Self> {
        let columns = input.find_columns(&wanted[0], !options.no_header)?;
        let keys = wanted.iter().map(|wanted| columns.keys(wanted, &input.name));
        let keys = keys.collect::<Result<Vec<_>>>()?;
        let mut is_used = match &columns {
            Columns::Named(header) => header.fields().map(|field| !field.is_blank()).collect(),
            Columns::Numbered(_) => Vec::new(),
        };
        keys.iter().flatten().flatten().for_each(|position| mark(&mut is_used, *position));
        Ok(Self { input, columns, keys, is_used, footer: None })
    }

    pub fn header(&self) -> Option<&Record> {
        match &self.columns {
            Columns::Named(header) => Some(header),
            Columns::Numbered(_) => None,
        }
    }

    /// Of the first key for the first index.
    pub fn key_positions(&self) -> &[usize] {
        &self.keys[0][0]
    }

    /// Whether two indexes have their keys in the same columns.
    pub fn shares_keys(&self, one: usize, other: usize) -> bool {
        self.keys[one] == self.keys[other]
    }

    /// `None` where each value has a type of its own.
    pub fn column_type(&self, position: usize) -> Option<ColumnType> {
        match &self.input.source {
            Source::Csv(_) => Some(ColumnType::Text),
            Source::Parquet(file) => Some(file.column_type(position)),
            Source::Json(_) | Source::Workbook(_) => None,
        }
    }

    /// Says that only these columns will be looked at, so that others need not be read.
    pub(super) fn narrow(&mut self, positions: Vec<usize>) {
        if let Source::Parquet(file) = &mut self.input.source {
            file.needed = Some(positions);
        }
    }

    /// The columns to print: under a header, not those with neither a name nor a value.
    pub fn printed_positions(&self) -> Vec<usize> {
        (0..self.is_used.len()).filter(|at| self.is_used[*at] || self.header().is_none()).collect()
    }

    pub fn size(&mut self) -> Option<u64> {
        self.input.size()
    }

    /// Visits the rows that are not blank: the same ones every time.
    pub fn rows(&mut self, visit: &mut dyn FnMut(&Record) -> Result<()>) -> Result<()> {
        let parts = self.key_positions().len();
        let Self { input, columns, is_used, footer, .. } = self;
        let header = match &*columns {
            Columns::Named(header) => Some(header),
            Columns::Numbered(_) => None,
        };
        let is_delimited = matches!(input.source, Source::Csv(_));
        // Nobody leaves a gap in Parquet, where a row of NULLs is a row.
        let has_gaps = !matches!(input.source, Source::Parquet(_));
        // A sheet's row ends with its last value, so only a list's can be too wide.
        let is_checked = is_delimited || matches!(columns, Columns::Numbered(1));
        let name = input.name.clone();
        let wrong_width = |(line, width): (u64, usize), (other, expected): (u64, usize)| -> Error {
            let (place, found) = (name.at(line), counted(width as u64, "field"));
            invalid(format!("{place} has {found}, but {} {other} has {expected}", name.line))
                .with_hint(
                    "Put values that hold the delimiter in double quotes. \
                     Name another delimiter with --delimiter, or pass over titles with --skip.",
                )
        };
        let (mut model, mut notes, mut after_blank) = (None, None, false);
        input.scan(&mut |row| {
            if header.is_some_and(|header| row.line <= header.line) {
                return Ok(true);
            }
            // Empty strings are a key, where the key is all that a row holds.
            let is_key = || row.width() == parts && row.fields().all(|f| f.kind == Kind::Quoted);
            let is_blank = has_gaps && row.is_blank() && !is_key();
            let follows_gap = std::mem::replace(&mut after_blank, is_blank) || row.follows_gap;
            if is_blank {
                return Ok(true);
            }
            let shape = (row.line, row.width());
            let expected = model.unwrap_or_else(|| match header {
                Some(header) if !fits(row, header) => (header.line, header.width()),
                _ => shape,
            });
            if is_checked && row.width() != expected.1 {
                if row.width() > 1 || !(notes.is_some() || follows_gap || row.is_remark()) {
                    return Err(wrong_width(shape, expected));
                }
                notes.get_or_insert(shape);
                return Ok(true);
            }
            if let Some(shape) = notes {
                return Err(wrong_width(shape, expected));
            }
            model = Some(expected);
            for position in 0..row.width() {
                if is_used.get(position) != Some(&true)
                    && (header.is_none() || !row.field(position).is_blank())
                {
                    mark(is_used, position);
                }
            }
            visit(row).map(|()| true)
        })?;
        *footer = notes.map(|(line, _)| line);
        Ok(())
    }
}

/// The first row may differ from the header by empty fields at the end of either.
fn fits(row: &Record, header: &Record) -> bool {
    let longer = if row.width() > header.width() { row } else { header };
    longer.fields().skip(row.width().min(header.width())).all(|field| field.is_blank())
}

fn mark(is_used: &mut Vec<bool>, position: usize) {
    is_used.resize(is_used.len().max(position + 1), false);
    is_used[position] = true;
}

//! The answer as an `.xlsx` workbook. Text is stored as text, which is never run as a formula.

use std::io;

use chrono::{Datelike, NaiveDateTime, NaiveTime, Timelike};
use pgpsi_core::{Error, ErrorKind, Result};
use rust_xlsxwriter::{ExcelDateTime, Format, Workbook, Worksheet, XlsxError};

use super::{Heading, Out, Rows, Shape, failed};
use crate::column_type::{exact_double, timestamp};
use crate::record::{Field, Kind, Record};

/// A spreadsheet shows no more than 15 digits.
const MOST_NUMBER: f64 = 1e15;
/// In characters: enough for a date and a time, which a narrower column shows as `###`.
const DATE_WIDTH: u8 = 19;

struct Sheet<'a> {
    cells: &'a mut Worksheet,
    rows: u32,
    date: Format,
    date_and_time: Format,
}

pub fn write(out: Out, heading: &Heading, rows: Rows) -> Result<()> {
    let mut book = Workbook::new();
    let mut sheet = Sheet {
        cells: book.add_worksheet_with_constant_memory().map_err(unwritten)?,
        rows: 0,
        date: Format::new().set_num_format("yyyy-mm-dd"),
        date_and_time: Format::new().set_num_format("yyyy-mm-dd hh:mm:ss"),
    };
    if heading.shape != Shape::Headless {
        sheet.append(&heading.names).map_err(unwritten)?;
    }
    rows(&mut |row| sheet.append(row).map_err(unwritten))?;
    book.save_to_writer(out).map_err(unwritten)
}

impl Sheet<'_> {
    fn append(&mut self, row: &Record) -> Result<(), XlsxError> {
        for (column, field) in (0..).zip(row.fields()) {
            if let Some(truth) = field.truth() {
                self.cells.write_boolean(self.rows, column, truth)?;
            } else if let Some(number) = number(field) {
                self.cells.write_number(self.rows, column, number)?;
            } else if let Some(instant) = instant(field) {
                let has_time = instant.time() != NaiveTime::MIN;
                let format = if has_time { &self.date_and_time } else { &self.date };
                let date = ExcelDateTime::from_timestamp(instant.and_utc().timestamp())?;
                self.cells.write_datetime_with_format(self.rows, column, date, format)?;
                self.cells.set_column_width(column, DATE_WIDTH)?;
            } else {
                self.cells.write_string(self.rows, column, field.text)?;
            }
        }
        self.rows += 1;
        Ok(())
    }
}

/// A number that a cell holds without loss.
fn number(field: Field) -> Option<f64> {
    let number = (field.kind == Kind::Number).then(|| exact_double(field.text))?;
    number.filter(|number| number.abs() < MOST_NUMBER)
}

/// A date that a cell holds without loss. Spreadsheets disagree about those of 1900, and have no
/// earlier ones.
fn instant(field: Field) -> Option<NaiveDateTime> {
    let instant = (field.kind == Kind::Date).then(|| timestamp(field.text))?;
    instant.filter(|instant| (1901..=9999).contains(&instant.year()) && instant.nanosecond() == 0)
}

fn unwritten(cause: XlsxError) -> Error {
    let limit = match cause {
        XlsxError::RowColumnLimitError => "1048576 rows and 16384 columns",
        XlsxError::MaxStringLengthExceeded => "32767 characters for a value",
        XlsxError::IoError(cause) => return failed(cause),
        _ => return failed(io::Error::other(cause)),
    };
    Error::new(ErrorKind::Limit, format!("the answer is past a workbook's limit of {limit}"))
        .with_hint("Write it as .csv or .parquet.")
}

//! The sheets of an `.xlsx` workbook as rows of text.

use calamine::{DataRef, Reader, SheetType, SheetVisible, Xlsx};
use pgpsi_core::Result;
use zip::ZipArchive;
use zip::result::ZipResult;

use super::bytes::Bytes;
use super::limits::{self, Limit};
use super::{Name, Visit, invalid};
use crate::arguments::Reading;
use crate::record::{Kind, Record};

pub struct Workbook {
    book: Xlsx<Bytes>,
    /// The one that `--sheet` names, or else all that are visible.
    pub sheets: Vec<String>,
    /// The position among them of the one to read.
    pub chosen: usize,
    skipped_rows: u64,
}

impl Workbook {
    pub(super) fn open(mut bytes: Bytes, name: &Name, options: &Reading) -> Result<Self> {
        // Of an archive that cannot be read, the next step says more.
        Limit::Workbook.check(unpacked_size(&mut bytes).unwrap_or(0), name)?;
        let book = Xlsx::new(bytes).map_err(|cause| {
            invalid(format!("cannot read {name}: it is a zip archive, but no .xlsx workbook"))
                .with_detail(format!("{cause}."))
                .with_hint("Unpack it, or save it as CSV or .xlsx.")
        })?;
        let all = book.sheets_metadata().iter().filter(|sheet| sheet.typ == SheetType::WorkSheet);
        let offered = all.clone().filter(|sheet| match &options.sheet {
            Some(wanted) => sheet.name.to_lowercase() == wanted.to_lowercase(),
            None => sheet.visible == SheetVisible::Visible,
        });
        let sheets: Vec<_> = offered.map(|sheet| sheet.name.clone()).collect();
        if sheets.is_empty() {
            let names: Vec<_> = all.map(|sheet| format!("{:?}", sheet.name)).collect();
            return Err(invalid(format!("{name} has no such sheet"))
                .with_detail(format!("Its sheets are {}.", names.join(", ")))
                .with_hint("Name one with --sheet."));
        }
        Ok(Self { book, sheets, chosen: 0, skipped_rows: options.skip })
    }

    /// A record ends with its last value, and rows without one are left out.
    pub(super) fn scan(&mut self, name: &Name, visit: Visit) -> Result<()> {
        let cells = self.book.worksheet_cells_reader(&self.sheets[self.chosen]);
        let mut cells = cells.map_err(|cause| name.unreadable(cause))?;
        let mut record = Record::default();
        while let Some(cell) = cells.next_cell().map_err(|cause| name.unreadable(cause))? {
            let ((row, column), (text, kind)) = (cell.get_position(), value(cell.get_value()));
            let line = u64::from(row) + 1;
            if text.is_empty() || line <= self.skipped_rows {
                continue;
            }
            let is_in_order = (line, column as usize) >= (record.line, record.width());
            if u64::from(column) >= Limit::Columns.most() {
                return Err(Limit::Columns.passed(name.at(line)));
            }
            if !is_in_order {
                return Err(invalid(format!("{} has a cell out of place", name.at(line))));
            }
            if line > record.line {
                if record.width() > 0 && !visit(&record)? {
                    return Ok(());
                }
                record.clear();
                (record.follows_gap, record.line) = (line > record.line + 1, line);
            }
            (record.width()..column as usize).for_each(|_| record.push("", Kind::Null));
            record.push(&text, kind);
            limits::check_growth(&record, name)?;
        }
        if record.width() > 0 {
            visit(&record)?;
        }
        Ok(())
    }
}

/// As the archive states it. No part is unpacked past its stated size.
fn unpacked_size(bytes: &mut Bytes) -> ZipResult<u64> {
    let archive = ZipArchive::new(bytes)?;
    let sizes = (0..archive.len()).flat_map(|part| archive.by_index_data(part).map(|p| p.size()));
    Ok(sizes.fold(0, u64::saturating_add))
}

fn value(cell: &DataRef) -> (String, Kind) {
    let text = match cell {
        DataRef::Int(number) => return (number.to_string(), Kind::Number),
        DataRef::Float(number) => return (shown(*number), Kind::Number),
        DataRef::DateTime(time) if time.is_duration() || time.as_f64() < 1.0 => {
            let seconds = (time.as_f64().abs() * 86_400.0).round() as u64;
            let sign = if time.as_f64() < 0.0 { "-" } else { "" };
            format!("{sign}{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)
        }
        // Past the year 9999 a spreadsheet shows no date either.
        DataRef::DateTime(time) if time.as_f64() >= 2_958_466.0 => shown(time.as_f64()),
        DataRef::DateTime(time) => {
            let (year, month, day, hour, minute, second, _) = time.to_ymd_hms_milli();
            let mut text = format!("{year:04}-{month:02}-{day:02}");
            if (hour, minute, second) != (0, 0, 0) {
                text += &format!(" {hour:02}:{minute:02}:{second:02}");
            }
            return (text, Kind::Date);
        }
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => {
            text.clone()
        }
        DataRef::SharedString(text) => (*text).into(),
        DataRef::Bool(truth) => return (truth.to_string().to_uppercase(), Kind::Truth),
        DataRef::Error(error) => error.to_string(),
        DataRef::Empty => String::new(),
    };
    (text, Kind::Bare)
}

/// At the 15 digits that a spreadsheet keeps. Where digits may be lost, with an exponent.
fn shown(number: f64) -> String {
    let is_exact_whole = number.abs() < 2f64.powi(53) && number.fract() == 0.0;
    if is_exact_whole && (number.abs() < 1e15 || number % 10.0 != 0.0) {
        return number.to_string();
    }
    let rounded: f64 = format!("{number:.14e}").parse().unwrap_or(number);
    if rounded.abs() < 1e15 {
        rounded.to_string()
    } else {
        format!("{rounded:E}").replace('E', "E+")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_as_the_spreadsheet_shows_them() {
        assert_eq!(shown(0.1 + 0.2), "0.3");
        assert_eq!(shown(120_000_000_000.0), "120000000000");
        assert_eq!(shown(4_111_111_111_111_111.0), "4111111111111111");
        assert_eq!(shown(4_111_111_111_111_110.0), "4.11111111111111E+15");
    }
}

//! `pgpsi report`: figures by group.

use pgpsi_core::Result;
use pgpsi_core::grant::Description;
use pgpsi_driver::{ReportTable, ReportValues};

use crate::answer::Printer;
use crate::arguments::Format;
use crate::column_type::ColumnType;
use crate::connection::Server;
use crate::input::{Beside, Keys, LabelKinds};
use crate::message;
use crate::output::{self, Heading, Shape};
use crate::record::{Kind, Record};

/// Asks about the keys with what stands `beside` them, and prints the groups.
pub fn run(
    mut server: Server,
    index: &Description,
    keys: Keys,
    beside: Beside,
    printer: Printer,
) -> Result<()> {
    beside.findings()?.iter().for_each(message::warning);
    let (draft, kinds) = beside.finish();
    let table = server.ask(index, |index, planned| index.report(draft, keys.sorted, planned))?;
    table.notices.iter().for_each(message::notice);
    print(&table, &kinds, printer)
}

fn print(report: &ReportTable, kinds: &LabelKinds, printer: Printer) -> Result<()> {
    let rows = Vec::from_iter(report.groups.iter().map(|group| report.cells(group)));
    let types = report.columns.iter().enumerate().map(|(at, column)| match &column.values {
        ReportValues::Own(position) => printer.table.column_type(*position),
        ReportValues::Typed(sql_type) => {
            Some(ColumnType::of_sql(sql_type, rows.iter().flat_map(|row| &row[at])))
        }
    });
    let heading = Heading {
        names: Record::of(Kind::Bare, report.columns.iter().map(|column| &column.name)),
        types: types.collect(),
        own: 0,
        shape: Shape::Groups,
    };
    let is_workbook = printer.writing.format() == Format::Xlsx;
    let written = output::write(printer.destination, printer.writing, &heading, &mut |visit| {
        let mut record = Record::default();
        for (group, cells) in report.groups.iter().zip(&rows) {
            record.clear();
            for ((cell, column), of) in cells.iter().zip(&report.columns).zip(&heading.types) {
                match (cell, &column.values, of) {
                    (None, ..) => record.push("", Kind::Null),
                    (Some(text), ReportValues::Own(position), _) => {
                        let kind = kinds[group.own.0].iter().find(|(at, _)| at == position);
                        record.push(text, kind.expect("the column was read").1);
                    }
                    // With all of an average's digits, its cell would be text.
                    (Some(text), _, Some(ColumnType::Double)) if is_workbook => {
                        record.push_shown(&text.parse().unwrap_or(f64::NAN), Kind::Number);
                    }
                    (Some(text), _, of) => {
                        record.push(text, of.map_or(Kind::Bare, ColumnType::kind))
                    }
                }
            }
            visit(&record)?;
        }
        Ok(())
    });
    written.map(drop)
}

//! The answer as CSV, JSON or a table.

mod destination;
pub mod escape;

use std::borrow::Cow;
use std::collections::HashSet;
use std::io::{self, Write};

use pgpsi::Result;
use unicode_width::UnicodeWidthStr;

use crate::arguments::{Format, Writing};
use crate::record::{Field, Kind, Record};
pub use destination::{Destination, failed};

/// One long value does not widen a table's column further.
const MOST_PADDED_WIDTH: usize = 60;

/// Visits the rows of an answer, as often as it is called.
pub type Rows<'a> = &'a mut dyn FnMut(&mut dyn FnMut(&Record) -> Result<()>) -> Result<()>;

/// What an answer's columns are called, and where that is said.
pub struct Heading {
    pub names: Record,
    pub shape: Shape,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    /// Rows of a file with a header.
    Headed,
    /// Rows of a file without one, which CSV then has none for either.
    Headless,
    /// One row of numbers: no header in CSV, and no array in JSON.
    Totals,
}

pub fn write(to: Destination, options: &Writing, heading: &Heading, rows: Rows) -> Result<()> {
    let is_terminal = to.is_terminal();
    to.write(|out| match options.format {
        Format::Csv => csv(out, heading, rows, options.spreadsheet, is_terminal),
        Format::Json => json(out, heading, rows),
        Format::Table => table(out, heading, rows),
    })
}

fn csv(
    mut out: &mut dyn Write,
    heading: &Heading,
    rows: Rows,
    is_for_spreadsheet: bool,
    is_terminal: bool,
) -> Result<()> {
    if is_for_spreadsheet {
        // Without the mark, Excel does not take a file for UTF-8.
        out.write_all("\u{feff}".as_bytes()).map_err(failed)?;
    }
    let guard: fn(&str) -> Cow<str> = match (is_for_spreadsheet, is_terminal) {
        (false, false) => |text| text.into(),
        (false, true) => escape::for_terminal,
        (true, false) => escape::for_spreadsheet,
        (true, true) => {
            |text| escape::for_terminal(&escape::for_spreadsheet(text)).into_owned().into()
        }
    };
    let mut write = |row: &Record| write_csv(&mut out, row, guard).map_err(failed);
    if heading.shape == Shape::Headed {
        write(&heading.names)?;
    }
    rows(&mut write)
}

pub fn write_csv(
    out: &mut impl Write,
    row: &Record,
    guard: fn(&str) -> Cow<str>,
) -> io::Result<()> {
    for (position, field) in row.fields().enumerate() {
        if position > 0 {
            out.write_all(b",")?;
        }
        let text = guard(field.text);
        // Unquoted, `\.` would end a COPY.
        let needs_quotes = matches!(&*text, "" | "\\.")
            || text.bytes().any(|byte| matches!(byte, b',' | b'"' | b'\r' | b'\n'));
        if needs_quotes && field.kind != Kind::Null {
            write!(out, "\"{}\"", text.replace('"', "\"\""))?;
        } else {
            out.write_all(text.as_bytes())?;
        }
    }
    out.write_all(b"\n")
}

fn json(out: &mut dyn Write, heading: &Heading, rows: Rows) -> Result<()> {
    let names = distinct_names(&heading.names);
    let is_array = heading.shape != Shape::Totals;
    let (mut before, mut is_empty) = (if is_array { "[\n" } else { "" }, true);
    rows(&mut |row| {
        let members = names.iter().zip(row.fields());
        let members: Vec<_> =
            members.map(|(name, field)| format!("{name}: {}", json_value(field))).collect();
        write!(out, "{before}{{{}}}", escape::for_json(&members.join(", "))).map_err(failed)?;
        (before, is_empty) = (",\n", false);
        Ok(())
    })?;
    let end = if is_empty {
        "[]"
    } else if is_array {
        "\n]"
    } else {
        ""
    };
    writeln!(out, "{end}").map_err(failed)
}

/// As JSON strings. A name that is taken gets a number, as in `tier_2`.
fn distinct_names(names: &Record) -> Vec<String> {
    let mut taken = HashSet::new();
    let distinct = names.fields().map(|field| {
        let name = field.text.trim();
        let mut tried = std::iter::once(name.into()).chain((2..).map(|n| format!("{name}_{n}")));
        tried.find(|name: &String| taken.insert(name.clone())).expect("some number is free")
    });
    distinct.map(|name| serde_json::Value::from(name).to_string()).collect()
}

fn json_value(Field { text, kind }: Field) -> Cow<str> {
    // The owner's numbers may be NaN, or anything at all.
    let is_number = || text.parse::<serde_json::Number>().is_ok();
    match kind {
        Kind::Null => "null".into(),
        Kind::Json => text.into(),
        Kind::Number if is_number() => text.into(),
        _ => serde_json::Value::from(text).to_string().into(),
    }
}

/// Aligned as in psql, with numbers to the right.
fn table(out: &mut dyn Write, heading: &Heading, rows: Rows) -> Result<()> {
    let (mut widths, mut count) = (vec![0; heading.names.width()], 0u64);
    let mut measure = |row: &Record| {
        for (width, field) in widths.iter_mut().zip(row.fields()) {
            *width = escape::for_terminal(field.text).width().min(MOST_PADDED_WIDTH).max(*width);
        }
    };
    measure(&heading.names);
    rows(&mut |row| {
        count += 1;
        measure(row);
        Ok(())
    })?;
    let line = |row: &Record| {
        let cells = widths.iter().zip(row.fields()).map(|(width, field)| {
            let text = escape::for_terminal(field.text);
            let padding = " ".repeat(width.saturating_sub(text.width()));
            match field.kind {
                Kind::Number => format!(" {padding}{text} "),
                _ => format!(" {text}{padding} "),
            }
        });
        cells.collect::<Vec<_>>().join("|").trim_end().to_owned()
    };
    let rule: Vec<_> = widths.iter().map(|width| "-".repeat(width + 2)).collect();
    writeln!(out, "{}\n{}", line(&heading.names), rule.join("+")).map_err(failed)?;
    rows(&mut |row| writeln!(out, "{}", line(row)).map_err(failed))?;
    if heading.shape == Shape::Totals {
        return Ok(());
    }
    writeln!(out, "({count} {})", if count == 1 { "row" } else { "rows" }).map_err(failed)
}

//! The answer aligned as in psql, with numbers to the right.

use std::io::Write;

use pgpsi_core::Result;
use unicode_width::UnicodeWidthStr;

use super::{Heading, Rows, Shape, failed};
use crate::escape;
use crate::record::{Kind, Record};

/// One long value does not widen a table's column further.
const MOST_PADDED_WIDTH: usize = 60;

pub fn write(out: &mut dyn Write, heading: &Heading, rows: Rows) -> Result<()> {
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

//! The answer as CSV, in which no value of the owner's is a formula.

use std::borrow::Cow;
use std::io::{self, BufWriter, Write};

use pgpsi_core::{Error, ErrorKind, Result};

use super::{Heading, Rows, Shape, failed};
use crate::arguments::Writing;
use crate::escape;
use crate::marks::has_any;
use crate::message;
use crate::record::{Kind, Record};

pub(super) fn write(
    out: &mut dyn Write,
    heading: &Heading,
    rows: Rows,
    delimiter: u8,
    options: &Writing,
    is_terminal: bool,
) -> Result<()> {
    // One whose type is known, so that writing a field is no more than copying it.
    let mut out = BufWriter::with_capacity(1 << 17, out);
    if options.spreadsheet {
        out.write_all("\u{feff}".as_bytes()).map_err(failed)?;
    }
    let mut changed = 0u64;
    let mut write = |row: &Record| {
        write_line(&mut out, row, delimiter, |position, text| {
            let safe = match position >= heading.own && !options.raw {
                true => escape::for_spreadsheet(text, delimiter),
                false => text.into(),
            };
            changed += u64::from(safe.len() != text.len());
            if is_terminal { escape::for_terminal(&safe).into_owned().into() } else { safe }
        })
        .map_err(failed)
    };
    if matches!(heading.shape, Shape::Headed | Shape::Groups) {
        write(&heading.names)?;
    }
    rows(&mut write)?;
    out.flush().map_err(failed)?;
    if changed > 0 {
        let what = if heading.shape == Shape::Groups { "labels" } else { "owner's values" };
        let message = format!("{changed} of the {what} got an apostrophe");
        message::warning(
            &Error::new(ErrorKind::InvalidArgument, message)
                .with_detail("A spreadsheet runs what starts with =, +, - or @ as a formula.")
                .with_hint("Give --raw for the exact values, or write .xlsx, .json or .parquet."),
        );
    }
    Ok(())
}

/// `shown` gives what is written for the text at a position.
#[inline]
pub fn write_line(
    out: &mut impl Write,
    row: &Record,
    delimiter: u8,
    mut shown: impl FnMut(usize, &str) -> Cow<str>,
) -> io::Result<()> {
    for (position, field) in row.fields().enumerate() {
        if position > 0 {
            out.write_all(&[delimiter])?;
        }
        let text = shown(position, field.text);
        // Unquoted, `\.` would end a COPY.
        let needs_quotes =
            matches!(&*text, "" | "\\.") || has_any(&text, [delimiter, b'"', b'\r', b'\n']);
        if needs_quotes && field.kind != Kind::Null {
            write!(out, "\"{}\"", text.replace('"', "\"\""))?;
        } else {
            out.write_all(text.as_bytes())?;
        }
    }
    out.write_all(b"\n")
}

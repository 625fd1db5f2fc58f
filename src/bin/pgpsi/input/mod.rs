//! The partner's file, from its bytes to the digests of its keys.
//!
//! No file is held in memory. It is read once for its keys and again for the rows to print,
//! and no message shows a key or a weight.

mod bytes;
mod csv;
mod date;
mod header;
mod json;
mod keys;
mod number;
mod spelling;
mod table;
mod workbook;

use std::fmt;

use pgpsi::{Error, ErrorKind, Result};

use crate::arguments::Reading;
use crate::record::Record;
use bytes::Content;
pub use header::Wanted;
pub use keys::Keys;
pub use table::Table;

/// A file whose form is known, but not yet its header.
pub struct Input {
    name: Name,
    source: Source,
}

enum Source {
    Csv(Box<csv::Csv>),
    Json(json::Json),
    Workbook(Box<workbook::Workbook>),
}

/// Takes a record, and says whether to go on.
type Visit<'a> = &'a mut dyn FnMut(&Record) -> Result<bool>;

/// What messages call a file, and its lines.
#[derive(Clone)]
struct Name {
    file: String,
    line: &'static str,
}

impl Input {
    /// Opens a file, or takes in standard input for `-`.
    pub fn open(path: &std::path::Path, options: &Reading) -> Result<Self> {
        let (name, content) = bytes::open(path, options.encoding)?;
        let source = match content {
            Content::Zip(bytes) => {
                refuse(&name, "a workbook", "--delimiter", options.delimiter.is_some())?;
                refuse(&name, "a workbook", "--encoding", options.encoding.is_some())?;
                Source::Workbook(Box::new(workbook::Workbook::open(bytes, &name, options)?))
            }
            Content::Text(mut text) => {
                refuse(&name, "text", "--sheet", options.sheet.is_some())?;
                let start = text.beginning(&name)?;
                if options.delimiter.is_none() && json::is_start(&start) {
                    refuse(&name, "JSON", "--skip", options.skip > 0)?;
                    refuse(&name, "JSON", "--no-header", options.no_header)?;
                    Source::Json(json::Json::open(text, &name)?)
                } else {
                    Source::Csv(Box::new(csv::Csv::new(text, &start, options)))
                }
            }
        };
        Ok(Self { name, source })
    }

    /// Visits the records from the first on, titles and header included.
    fn scan(&mut self, visit: Visit) -> Result<()> {
        match &mut self.source {
            Source::Csv(csv) => csv.scan(&self.name, visit),
            Source::Json(json) => json.scan(&self.name, visit),
            Source::Workbook(workbook) => workbook.scan(&self.name, visit),
        }
    }

    /// The bytes that a scan reports as its progress, if that is known.
    fn size(&self) -> Option<u64> {
        match &self.source {
            Source::Csv(csv) => Some(csv.text.size()),
            Source::Json(json) => Some(json.text.size()),
            Source::Workbook(_) => None,
        }
    }
}

impl Name {
    fn at(&self, line: u64) -> String {
        format!("{} {line} of {}", self.line, self.file)
    }

    fn unreadable(&self, cause: impl fmt::Display) -> Error {
        Error::new(ErrorKind::Io, format!("could not read {self}: {cause}"))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.file)
    }
}

fn refuse(name: &Name, form: &str, option: &str, is_given: bool) -> Result<()> {
    if is_given {
        return Err(invalid(format!("{option} does not apply to {name}, which is {form}")));
    }
    Ok(())
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn invalid(message: String) -> Error {
    Error::new(ErrorKind::InvalidArgument, message)
}

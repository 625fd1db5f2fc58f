//! The partner's file, from its bytes to the digests of its keys.
//!
//! No file is held in memory. It is read once for its keys and again for the rows to print,
//! and no message shows a key or a weight.

mod beside;
mod bytes;
mod csv;
mod date;
mod guard;
mod header;
mod json;
mod keys;
mod limits;
mod number;
mod parquet;
mod several;
mod spelling;
mod table;
mod text;
mod workbook;

use std::fmt;

use pgpsi_core::{Error, ErrorKind, Result};

use self::bytes::Content;
use self::parquet::Parquet;
use crate::arguments::Reading;
use crate::record::Record;
pub use beside::{Beside, LabelKinds};
use guard::{guarded, unguarded};
pub use header::KeyColumns;
pub use keys::{Keys, Places, Surveyed};
pub use table::InputTable;

/// A file whose form is known, but not yet its header.
pub struct Input {
    name: Name,
    source: Source,
}

enum Source {
    Csv(Box<csv::Csv>),
    Json(json::Json),
    Workbook(Box<workbook::Workbook>),
    Parquet(Box<Parquet>),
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
        let (mut name, content) = bytes::open(path)?;
        let source = match content {
            Content::Zip(bytes) => {
                refuse(&name, "a workbook", "--delimiter", options.delimiter.is_some())?;
                refuse(&name, "a workbook", "--encoding", options.encoding.is_some())?;
                let book = guarded(&name, || workbook::Workbook::open(bytes, &name, options))?;
                Source::Workbook(Box::new(book))
            }
            Content::Parquet(bytes) => {
                refuse(&name, "Parquet", "--delimiter", options.delimiter.is_some())?;
                refuse(&name, "Parquet", "--encoding", options.encoding.is_some())?;
                refuse(&name, "Parquet", "--sheet", options.sheet.is_some())?;
                refuse(&name, "Parquet", "--skip", options.skip > 0)?;
                refuse(&name, "Parquet", "--no-header", options.no_header)?;
                name.line = "row";
                Source::Parquet(Box::new(guarded(&name, || Parquet::open(bytes, &name))?))
            }
            Content::Text(bytes) => {
                let mut text = text::Text::new(bytes, options.encoding);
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
        let name = &self.name;
        match &mut self.source {
            Source::Csv(csv) => csv.scan(name, visit),
            Source::Json(json) => json.scan(name, visit),
            Source::Workbook(book) => {
                guarded(name, || book.scan(name, &mut |row| unguarded(|| visit(row))))
            }
            Source::Parquet(file) => {
                guarded(name, || file.scan(name, &mut |row| unguarded(|| visit(row))))
            }
        }
    }

    /// The bytes that a scan reports as its progress, if that is known.
    fn size(&mut self) -> Option<u64> {
        match &mut self.source {
            Source::Csv(csv) => csv.text.bytes.size(),
            Source::Json(json) => json.text.bytes.size(),
            Source::Workbook(_) => None,
            Source::Parquet(file) => Some(file.size),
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

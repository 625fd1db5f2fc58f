//! The answer in each of its formats.

pub mod csv;
mod destination;
mod json;
mod parquet;
mod table;
mod workbook;

use std::collections::{HashMap, HashSet};

use flate2::write::GzEncoder;
use pgpsi_core::{Error, ErrorKind, Result};

use crate::arguments::{Compression, Format, Writing};
use crate::column_type::ColumnType;
use crate::record::Record;
use destination::Out;
pub use destination::{Destination, failed};

/// Visits the rows of an answer, as often as it is called.
pub type Rows<'a> = &'a mut dyn FnMut(&mut dyn FnMut(&Record) -> Result<()>) -> Result<()>;

/// An answer's columns.
pub struct Heading {
    pub names: Record,
    /// `None` where each value has a type of its own.
    pub types: Vec<Option<ColumnType>>,
    /// So many of the first are the caller's own, and the rest the owner's.
    pub own: usize,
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
    /// A report. It is made to be passed on, so even the caller's own labels are kept text.
    Groups,
}

pub fn open(options: &Writing) -> Result<Destination> {
    let destination = Destination::open(options.output.as_deref())?;
    if destination.is_terminal() && matches!(options.format(), Format::Parquet | Format::Xlsx) {
        let error = Error::new(ErrorKind::InvalidArgument, "a terminal cannot show this format");
        return Err(error.with_hint("Name a file with --output."));
    }
    Ok(destination)
}

/// False if the reader stopped early.
pub fn write(to: Destination, options: &Writing, heading: &Heading, rows: Rows) -> Result<bool> {
    let is_terminal = to.is_terminal();
    let mut format = |out: Out| match options.format() {
        Format::Csv => csv::write(out, heading, rows, b',', options, is_terminal),
        Format::Tsv => csv::write(out, heading, rows, b'\t', options, is_terminal),
        Format::Json => json::write(out, heading, rows, heading.shape != Shape::Totals),
        Format::Jsonl => json::write(out, heading, rows, false),
        Format::Parquet => self::parquet::write(out, heading, rows),
        Format::Xlsx => workbook::write(out, heading, rows),
        Format::Table => table::write(out, heading, rows),
    };
    to.write(|out| match options.compression() {
        None => format(out),
        Some(Compression::Gzip) => {
            let mut packer = GzEncoder::new(out, flate2::Compression::default());
            buffered(&mut packer, format)?;
            packer.try_finish().map_err(failed)
        }
        Some(Compression::Zstd) => {
            let mut packer = zstd::Encoder::new(out, 0).map_err(failed)?;
            buffered(&mut packer, format)?;
            packer.do_finish().map_err(failed)
        }
    })
}

fn buffered(out: Out, fill: impl FnOnce(Out) -> Result<()>) -> Result<()> {
    let mut out = std::io::BufWriter::with_capacity(1 << 16, out);
    fill(&mut out)?;
    out.into_inner().map(drop).map_err(|error| failed(error.into_error()))
}

/// A name that is taken gets a number, as in `tier_2`.
fn distinct_names(names: &Record) -> Vec<String> {
    let (mut taken, mut numbers) = (HashSet::new(), HashMap::new());
    let distinct = names.fields().map(|field| {
        let name = field.text.trim();
        let numbered = numbers.entry(name).or_insert(2..).map(|n| format!("{name}_{n}"));
        let mut tried = std::iter::once(name.into()).chain(numbered);
        tried.find(|name: &String| taken.insert(name.clone())).expect("some number is free")
    });
    distinct.collect()
}

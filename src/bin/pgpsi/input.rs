//! The partner's file: its text, its header, and the key of each row.

use std::io::{self, Read};
use std::path::Path;
use std::{fmt, fs};

use pgpsi::key::{Digest, KeyColumn, KeySchema, KeyType, Rule};
use pgpsi::{Decimal, Error, ErrorKind, Key, Result};

use crate::csv::{Field, Record, Records, StrayQuote};

/// A delimiter other than the comma is taken only if it brings out the key's name.
const DELIMITERS: [u8; 4] = *b",;\t|";

/// A file that is known to be text.
pub struct Input {
    name: String,
    text: String,
}

/// A file whose keys have been read.
pub struct Table<'a> {
    pub header: Option<Vec<Field<'a>>>,
    pub rows: Vec<Row>,
    pub warnings: Vec<Error>,
    input: &'a Input,
    delimiter: u8,
}

impl<'a> Table<'a> {
    /// For reading rows again.
    pub fn records(&self) -> Records<'a> {
        Records::new(&self.input.text, self.delimiter)
    }

    /// Each row's number in the named column; an empty field is NULL.
    pub fn weights(&self, name: &str) -> Result<Vec<Option<Decimal>>> {
        let (input, header) = (self.input, self.header.as_deref().unwrap_or_default());
        let Some(positions) = input.positions(&[name], header)? else {
            let hint = "Name the weights' column with --weight. The header must be the first line.";
            return Err(input.no_column(&[name], header).with_hint(hint));
        };
        let mut records = self.records();
        let weight = |row: &Row| {
            let field = records.at(row.offset).swap_remove(positions[0]);
            field
                .filter(|text| !text.trim().is_empty())
                .map(|text| text.parse())
                .transpose()
                .map_err(|cause| {
                    invalid(format!("the weight on {} is {cause}", input.place(row.offset)))
                        .with_hint(
                            "Write weights with a decimal point and no other marks, as in 1234.50.",
                        )
                })
        };
        self.rows.iter().map(weight).collect()
    }
}

/// One row. Only those that match have their other fields read again.
pub struct Row {
    pub offset: usize,
    digest: Option<Digest>,
}

impl Key for Row {
    fn digest(&self, _: &KeySchema) -> Result<Option<Digest>> {
        Ok(self.digest)
    }
}

/// The columns that hold the key, by name.
pub struct KeyNames<'a> {
    pub names: Vec<&'a str>,
    /// The user chose them, so they have to be there.
    pub chosen: bool,
}

/// How the file is laid out.
struct Shape {
    delimiter: u8,
    has_header: bool,
    width: usize,
    key_positions: Vec<usize>,
}

impl Input {
    /// Reads a file, or standard input for `-`.
    pub fn read(path: &Path) -> Result<Self> {
        let (name, bytes) = if path == Path::new("-") {
            let mut bytes = Vec::new();
            ("standard input".into(), io::stdin().read_to_end(&mut bytes).map(|_| bytes))
        } else {
            (format!("\"{}\"", path.display()), fs::read(path))
        };
        let bytes = bytes.map_err(|cause| {
            Error::new(ErrorKind::Io, format!("could not read {name}: {cause}"))
        })?;
        Self::decode(name, bytes)
    }

    fn decode(name: String, bytes: Vec<u8>) -> Result<Self> {
        let not_text = |bytes: &[u8], offset| {
            invalid(format!("line {} of {name} is not UTF-8 text", line_at(bytes, offset)))
                .with_hint("Save the file as CSV in UTF-8, or convert it with iconv.")
        };
        let mut text = String::from_utf8(bytes)
            .map_err(|error| not_text(error.as_bytes(), error.utf8_error().valid_up_to()))?;
        // No SQL text holds a zero byte, and UTF-16 is full of them.
        if let Some(offset) = text.find('\0') {
            return Err(not_text(text.as_bytes(), offset));
        }
        text.drain(..text.len() - text.trim_start_matches('\u{feff}').len());
        Ok(Self { name, text })
    }

    pub fn table(&self, key: &KeyNames, schema: &KeySchema) -> Result<Table<'_>> {
        let shape = self.shape(key)?;
        let (mut header, mut rows) = (None, Vec::new());
        let mut doubts = Doubts::default();
        for record in Records::new(&self.text, shape.delimiter) {
            let record = record.map_err(|stray| self.stray_quote(stray))?;
            if shape.has_header && header.is_none() {
                header = Some(record.fields).filter(|fields| !is_blank(fields));
                continue;
            }
            if record.fields.len() != shape.width {
                if is_blank(&record.fields) {
                    continue;
                }
                return Err(self.wrong_width(&record, &shape));
            }
            let parts: Vec<_> =
                shape.key_positions.iter().map(|&at| record.fields[at].as_deref()).collect();
            let digest = doubts.digest(schema, &parts, record.offset);
            rows.push(Row { offset: record.offset, digest });
        }
        let warnings = doubts.warnings(self, rows.len());
        Ok(Table { header, rows, warnings, input: self, delimiter: shape.delimiter })
    }

    fn shape(&self, key: &KeyNames) -> Result<Shape> {
        let first_record = |delimiter| {
            let mut records = Records::new(&self.text, delimiter);
            records.find(|record| !record.as_ref().is_ok_and(|record| is_blank(&record.fields)))
        };
        for delimiter in DELIMITERS {
            if let Some(Ok(Record { fields, .. })) = first_record(delimiter)
                && let Some(key_positions) = self.positions(&key.names, &fields)?
            {
                return Ok(Shape {
                    delimiter,
                    has_header: true,
                    width: fields.len(),
                    key_positions,
                });
            }
        }
        if ["{\"", "[{", "[\n", "[\r"].iter().any(|start| self.text.starts_with(start)) {
            return Err(invalid(format!("cannot read {}: it is JSON, not CSV", self.name)));
        }
        let first = first_record(b',').transpose().map_err(|stray| self.stray_quote(stray))?;
        let is_list = !key.chosen && key.names.len() == 1;
        match first {
            Some(Record { fields, .. }) if fields.len() > 1 || !is_list => {
                let hint = "Name the key's columns with --key. The header must be the first line.";
                Err(self.no_column(&key.names, &fields).with_hint(hint))
            }
            _ => Ok(Shape {
                delimiter: b',',
                has_header: false,
                width: key.names.len(),
                key_positions: (0..key.names.len()).collect(),
            }),
        }
    }

    /// Where the header has each name, if it has them all.
    fn positions(&self, names: &[&str], header: &[Field]) -> Result<Option<Vec<usize>>> {
        let mut positions = Vec::new();
        for name in names {
            match *find_column(name, header) {
                [] => return Ok(None),
                [position] => positions.push(position),
                _ => {
                    let message = format!("{} has more than one column \"{name}\"", self.name);
                    return Err(invalid(message).with_hint("Rename one of them."));
                }
            }
        }
        Ok(Some(positions))
    }

    fn no_column(&self, names: &[&str], header: &[Field]) -> Error {
        let missing = names.iter().find(|name| find_column(name, header).is_empty());
        let missing = missing.expect("the header lacks one of the names");
        let columns: Vec<_> =
            header.iter().map(|name| format!("{:?}", name.as_deref().unwrap_or(""))).collect();
        Error::new(ErrorKind::UnknownColumn, format!("{} has no column \"{missing}\"", self.name))
            .with_detail(format!("Its columns are {}.", columns.join(", ")))
    }

    fn wrong_width(&self, record: &Record, shape: &Shape) -> Error {
        let (found, expected) = (record.fields.len(), shape.width);
        let place = self.place(record.offset);
        invalid(format!("{place} has {}, but the first has {expected}", counted(found, "field")))
            .with_hint("Put values that contain a comma in double quotes, and any header first.")
    }

    fn stray_quote(&self, StrayQuote(offset): StrayQuote) -> Error {
        invalid(format!("{} has a quote that is not closed", self.place(offset)))
            .with_hint("Inside a quoted value, write a quote twice.")
    }

    fn place(&self, offset: usize) -> impl fmt::Display {
        format!("line {} of {}", line_at(self.text.as_bytes(), offset), self.name)
    }
}

/// Keys that will not match, or probably not as their owner meant.
#[derive(Default)]
struct Doubts {
    unreadable: Tally,
    first_cause: Option<Error>,
    unnormalised: Tally,
    padded: Tally,
    delimited: Tally,
}

#[derive(Default)]
struct Tally {
    count: usize,
    first_offset: usize,
}

impl Tally {
    fn note(&mut self, applies: bool, offset: usize) {
        if applies && self.count == 0 {
            self.first_offset = offset;
        }
        self.count += usize::from(applies);
    }

    fn warning(&self, input: &Input, what: &str) -> Option<Error> {
        (self.count > 0).then(|| {
            let (keys, place) = (counted(self.count, "key"), input.place(self.first_offset));
            Error::new(ErrorKind::InvalidKey, format!("{keys} {what}, first on {place}"))
        })
    }
}

impl Doubts {
    /// The digest of a row's key, with any doubt about it noted.
    fn digest(&mut self, schema: &KeySchema, parts: &[Option<&str>], at: usize) -> Option<Digest> {
        const EXACT: KeyColumn = KeyColumn { key_type: KeyType::Text, rule: Rule::None };
        let is_padded = |(column, part): (&KeyColumn, &Option<&str>)| {
            *column == EXACT && part.is_some_and(|text| text.trim() != text)
        };
        self.padded.note(schema.columns().iter().zip(parts).any(is_padded), at);
        let has_delimiter = |text: &&str| text.bytes().any(|byte| DELIMITERS[1..].contains(&byte));
        self.delimited.note(parts.iter().flatten().any(has_delimiter), at);
        match schema.digest_text(parts) {
            Ok(digest) => {
                self.unnormalised.note(digest.is_none() && !parts.contains(&None), at);
                digest
            }
            Err(cause) => {
                self.unreadable.note(true, at);
                self.first_cause.get_or_insert(cause);
                None
            }
        }
    }

    fn warnings(self, input: &Input, rows: usize) -> Vec<Error> {
        let unreadable = self.first_cause.and_then(|cause| {
            let warning = self.unreadable.warning(input, "could not be read and cannot match")?;
            let warning = warning.with_detail(format!("That line has an {cause}."));
            Some(cause.hint().into_iter().fold(warning, Error::with_hint))
        });
        let unnormalised =
            self.unnormalised.warning(input, "could not be normalized and cannot match");
        let padded = self.padded.warning(input, "with space at an end");
        let padded = padded.map(|w| w.with_detail("This index compares keys exactly as they are."));
        let delimited = self.delimited.warning(input, "with a semicolon, tab or bar");
        let delimited = delimited.filter(|_| self.delimited.count > rows / 2).map(|warning| {
            warning.with_hint("If those separate columns, name the key's column with --key.")
        });
        [unreadable, unnormalised, padded, delimited].into_iter().flatten().collect()
    }
}

/// The columns with exactly this name or, failing that, apart from case and outer spaces.
fn find_column(name: &str, header: &[Field]) -> Vec<usize> {
    let matching = |same: &dyn Fn(&str) -> bool| -> Vec<usize> {
        (0..header.len()).filter(|&at| header[at].as_deref().is_some_and(same)).collect()
    };
    let exact = matching(&|title| title == name);
    if exact.is_empty() {
        matching(&|title| title.trim().to_lowercase() == name.trim().to_lowercase())
    } else {
        exact
    }
}

fn is_blank(fields: &[Field]) -> bool {
    fields.iter().flatten().all(|text| text.trim().is_empty())
}

/// Counts from 1, with LF, CRLF or CR ending a line.
fn line_at(text: &[u8], offset: usize) -> usize {
    let ends_line = |&at: &usize| match text[at] {
        b'\r' => text.get(at + 1) != Some(&b'\n'),
        byte => byte == b'\n',
    };
    1 + (0..offset).filter(ends_line).count()
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn invalid(message: String) -> Error {
    Error::new(ErrorKind::InvalidArgument, message)
}

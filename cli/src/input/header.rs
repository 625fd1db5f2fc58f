//! Finding the table in a file: its delimiter or sheet, its header, and the key's columns.
//!
//! The header is the row that has the key's names. So nothing is guessed from the look of a file,
//! except in order to say what is wrong with it.

use std::cmp::Reverse;

use pgpsi_core::{Error, ErrorKind, Result};

use super::csv::DELIMITERS;
use super::limits::Limit;
use super::{Input, Name, Source, counted, invalid};
use crate::message;
use crate::record::{Kind, Record};

/// The header is among so many of the first rows.
const SAMPLE_ROWS: usize = 50;
/// A sample ends early once its rows are so long together.
const SAMPLE_BYTES: usize = 8 << 20;

/// The columns that hold the key.
pub struct KeyColumns<'a> {
    /// One for each of the key's parts, or several such sets.
    pub names: Vec<&'a str>,
    pub parts: usize,
    /// What names other columns, as a hint would put it.
    pub option: &'a str,
    /// The user chose them, so they have to be there.
    pub is_chosen: bool,
    /// The key is one number, whose commas need not be delimiters.
    pub is_number: bool,
}

/// The keys of a row, each as the positions of its parts.
pub type KeyPositions = Vec<Vec<usize>>;

/// What a file's columns are called.
pub enum Columns {
    Named(Record),
    /// So many, from 1.
    Numbered(usize),
}

/// The first rows that are not blank, and whether an error cut them short.
struct Sample {
    rows: Vec<Record>,
    error: Option<Error>,
}

impl Input {
    /// Settles how the file is read, and returns its columns.
    pub(super) fn find_columns(
        &mut self,
        wanted: &KeyColumns,
        has_header: bool,
    ) -> Result<Columns> {
        match &self.source {
            Source::Csv(_) => self.choose_delimiter(wanted, has_header),
            Source::Workbook(_) => self.choose_sheet(wanted, has_header)?,
            Source::Json(_) | Source::Parquet(_) => {}
        }
        let Sample { rows, error } = self.sample();
        let header = match self.source {
            Source::Json(_) | Source::Parquet(_) => rows.first(),
            _ if has_header => find_header(&rows, wanted).map(|at| &rows[at]),
            _ => None,
        };
        if let Some(header) = header {
            let titles = rows.iter().filter(|row| row.line < header.line && !row.is_remark());
            if header.width() == 1 && !wanted.is_chosen && titles.count() > 0 {
                let message = format!("what stands above {} is no key", self.name.at(header.line));
                message::warning(
                    &invalid(message)
                        .with_detail("That line is taken for the header.")
                        .with_hint("If every line is a key, give --no-header."),
                );
            }
            return Ok(Columns::Named(header.clone()));
        }
        // It may have kept the header from being seen.
        error.map_or(Ok(()), Err)?;
        let Some(first) = rows.first() else { return Ok(Columns::Numbered(usize::MAX)) };
        let is_list =
            wanted.parts == 1 && !wanted.is_chosen && first.width() == 1 && !is_table(&rows);
        if has_header && !is_list {
            let likely = rows.iter().rev().max_by_key(|row| row.filled()).unwrap_or(first);
            return Err(no_column(&wanted.names, likely, wanted.option, &self.name));
        }
        Ok(Columns::Numbered(first.width()))
    }

    fn sample(&mut self) -> Sample {
        let (mut rows, mut bytes, mut after_blank) = (Vec::new(), 0, false);
        let scanned = self.scan(&mut |record| {
            if !record.is_blank() {
                let mut row = record.clone();
                row.follows_gap |= after_blank;
                bytes += row.bytes();
                rows.push(row);
            }
            after_blank = record.is_blank();
            Ok(rows.len() < SAMPLE_ROWS && bytes < SAMPLE_BYTES)
        });
        Sample { rows, error: scanned.err() }
    }

    fn sample_at(&mut self, delimiter: u8, is_padded: bool) -> Vec<Record> {
        if let Source::Csv(csv) = &mut self.source {
            (csv.delimiter, csv.is_padded) = (delimiter, is_padded);
        }
        self.sample().rows
    }

    fn choose_delimiter(&mut self, wanted: &KeyColumns, has_header: bool) {
        let Source::Csv(csv) = &self.source else { return };
        let declared = csv.declared;
        let delimiters = declared.map_or(DELIMITERS.to_vec(), |delimiter| vec![delimiter]);
        let samples: Vec<_> =
            delimiters.iter().map(|&at| (at, self.sample_at(at, false))).collect();
        // Of equal ones `max_by_key` takes the last, and the comma should win.
        let headers =
            samples.iter().rev().filter(|_| has_header).filter_map(|(delimiter, rows)| {
                Some((*delimiter, &rows[find_header(rows, wanted)?]))
            });
        let (delimiter, is_padded) = match headers.max_by_key(|(_, header)| rank(header)) {
            Some((_, header)) if header.width() == 1 && wanted.is_number => {
                (declared.unwrap_or(b';'), false)
            }
            Some((delimiter, header)) => (delimiter, is_padded(header)),
            None => {
                // Some identifiers have a bar, but few names of columns have digits.
                let is_list = has_header && !wanted.is_chosen && wanted.names.len() == 1;
                let has_digit =
                    |row: &Record| row.fields().any(|f| f.text.contains(char::is_numeric));
                let tables = samples.iter().rev().filter(|(delimiter, rows)| {
                    is_table(rows) && !(*delimiter == b'|' && is_list && has_digit(&rows[0]))
                });
                let widest = tables.max_by_key(|(_, rows)| rows.iter().map(Record::width).min());
                (widest.map_or(delimiters[0], |(delimiter, _)| *delimiter), false)
            }
        };
        if let Source::Csv(csv) = &mut self.source {
            (csv.delimiter, csv.is_padded) = (delimiter, is_padded);
        }
    }

    /// The one sheet with the key's names or, failing that, the one that is not empty.
    fn choose_sheet(&mut self, wanted: &KeyColumns, has_header: bool) -> Result<()> {
        let Source::Workbook(book) = &self.source else { return Ok(()) };
        let (sheets, mut keyed, mut filled) = (book.sheets.clone(), Vec::new(), Vec::new());
        let choose = |source: &mut Source, sheet| {
            if let Source::Workbook(book) = source {
                book.chosen = sheet;
            }
        };
        for sheet in 0..sheets.len() {
            choose(&mut self.source, sheet);
            let Sample { rows, error } = self.sample();
            if has_header && find_header(&rows, wanted).is_some() {
                keyed.push(sheet);
            } else if !rows.is_empty() || error.is_some() {
                filled.push(sheet);
            }
        }
        let candidates = if keyed.is_empty() { filled } else { keyed };
        if candidates.len() > 1 {
            let names: Vec<_> = candidates.iter().map(|at| format!("{:?}", sheets[*at])).collect();
            return Err(invalid(format!(
                "more than one sheet of {} could hold the keys",
                self.name
            ))
            .with_detail(format!("They are {}.", names.join(", ")))
            .with_hint("Name one with --sheet."));
        }
        let sheet = candidates.first().copied().unwrap_or(0);
        choose(&mut self.source, sheet);
        self.name =
            Name { file: format!("sheet {:?} in {}", sheets[sheet], self.name), line: "row" };
        Ok(())
    }
}

impl Columns {
    /// Where a row has its keys. Columns of one name are alternatives, and pair up in their order.
    pub(super) fn keys(&self, wanted: &KeyColumns, file: &Name) -> Result<KeyPositions> {
        let KeyColumns { names, parts, option, is_chosen, .. } = wanted;
        match *self {
            // A file without rows has any column.
            Self::Numbered(width) if width == usize::MAX || width == *parts && !is_chosen => {
                return Ok(vec![(0..*parts).collect()]);
            }
            Self::Numbered(width) if !is_chosen => {
                let found = counted(width as u64, "column");
                return Err(invalid(format!("{file} has {found}, and the key {parts}"))
                    .with_hint(format!("Number the key's columns from 1, with {option}.")));
            }
            _ => {}
        }
        let mut keys = KeyPositions::new();
        for names in names.chunks(*parts) {
            let named = names.iter().map(|name| self.named(name, option, file));
            let columns = named.collect::<Result<Vec<_>>>()?;
            let count = columns.iter().map(Vec::len).max().unwrap_or(0);
            if columns.iter().any(|positions| ![1, count].contains(&positions.len())) {
                return Err(invalid(format!("the key's columns in {file} do not pair up"))
                    .with_hint("Have each of them once, or as often as the others."));
            }
            keys.extend((0..count).map(|at| columns.iter().map(|c| c[at % c.len()]).collect()));
        }
        Limit::Keys.check(keys.len() as u64, file).map(|()| keys)
    }

    /// Where the one column is that `option` names.
    pub(super) fn position(&self, name: &str, option: &str, file: &Name) -> Result<usize> {
        match *self.named(name, option, file)? {
            [position] => Ok(position),
            _ => Err(invalid(format!("{file} has more than one column \"{name}\""))
                .with_hint("Rename one of them.")),
        }
    }

    /// At least one position.
    pub(super) fn named(&self, name: &str, option: &str, file: &Name) -> Result<Vec<usize>> {
        match self {
            Self::Named(header) => Some(matching(name, header))
                .filter(|positions| !positions.is_empty())
                .ok_or_else(|| no_column(&[name], header, option, file)),
            Self::Numbered(usize::MAX) => Ok(vec![0]),
            Self::Numbered(width) => {
                let number = name.parse().ok().filter(|number| (1..=*width).contains(number));
                number.map(|number: usize| vec![number - 1]).ok_or_else(|| {
                    Error::new(ErrorKind::UnknownColumn, format!("{file} has no column \"{name}\""))
                        .with_hint(format!("Without a header, {option} takes numbers, from 1."))
                })
            }
        }
    }
}

/// The position of the best row that has all the names, and only titles above it.
fn find_header(rows: &[Record], wanted: &KeyColumns) -> Option<usize> {
    let has_names = |row: &Record| wanted.names.iter().all(|name| !matching(name, row).is_empty());
    let is_header = |&at: &usize| has_names(&rows[at]) && has_titles_above(rows, at, wanted);
    (0..rows.len()).filter(is_header).max_by_key(|&at| rank(&rows[at]))
}

/// A title may be the key's name too, but it stands alone.
fn rank(header: &Record) -> impl Ord + use<> {
    (header.filled() > 1, header.width(), Reverse(header.line))
}

/// Tells a header from a row of data that happens to hold the key's name.
fn has_titles_above(rows: &[Record], at: usize, wanted: &KeyColumns) -> bool {
    let header = &rows[at];
    let start = rows[..=at].iter().rposition(|row| row.follows_gap).unwrap_or(0);
    let mut adjoining = rows[start..at].iter().filter(|row| !row.is_remark());
    if header.width() > 1 {
        return adjoining.all(|row| row.filled() < header.filled());
    }
    let has_words = |row: &Record| row.field(0).text.trim().contains(' ');
    let has_bare_keys = at + 1 < rows.len() && !rows[at + 1..].iter().any(has_words);
    adjoining.all(|row| row.filled() == 1 && (wanted.is_chosen || has_bare_keys && has_words(row)))
}

/// Most of its rows have several fields.
fn is_table(rows: &[Record]) -> bool {
    2 * rows.iter().filter(|row| row.width() > 1).count() > rows.len()
}

/// It has a space after every delimiter.
fn is_padded(header: &Record) -> bool {
    let mut later = header.fields().skip(1).filter(|field| field.kind == Kind::Bare).peekable();
    later.peek().is_some() && later.all(|field| field.text.starts_with(' '))
}

/// The columns with exactly this name; or else apart from case and outer spaces; or else, in a
/// row of several, by letters and digits alone.
fn matching(name: &str, header: &Record) -> Vec<usize> {
    let forms: [fn(&str) -> String; 3] = [
        |text| text.into(),
        |text| text.trim().to_lowercase(),
        |text| text.to_lowercase().replace(|mark: char| !mark.is_alphanumeric(), ""),
    ];
    let mut found = forms.iter().take(if header.width() > 1 { 3 } else { 2 }).map(|form| {
        let name = form(name);
        let is_same = |at: &usize| !name.is_empty() && form(header.field(*at).text) == name;
        (0..header.width()).filter(is_same).collect::<Vec<_>>()
    });
    found.find(|positions| !positions.is_empty()).unwrap_or_default()
}

fn no_column(names: &[&str], header: &Record, option: &str, file: &Name) -> Error {
    let missing = names.iter().find(|name| matching(name, header).is_empty());
    let Some(missing) = missing else {
        return invalid(format!(
            "{} has the key's names, but no titles above",
            file.at(header.line)
        ))
        .with_hint(format!("If it is the header, give --skip {}.", header.line - 1));
    };
    let named = header.fields().filter(|field| !field.is_blank());
    let columns: Vec<_> = named.map(|field| format!("{:?}", field.text)).collect();
    Error::new(ErrorKind::UnknownColumn, format!("{file} has no column \"{missing}\""))
        .with_detail(format!("Its columns are {}.", columns.join(", ")))
        .with_hint(format!(
            "Name the columns with {option}. If the header is missing, give --no-header, \
             and if it is further down, --skip."
        ))
}

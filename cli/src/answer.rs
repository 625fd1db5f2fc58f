//! From what the indexes answered to the rows that are printed.

use std::borrow::Cow;

use pgpsi_core::Result;
use pgpsi_driver::PrintedRows;

use crate::arguments::Writing;
use crate::column_type::ColumnType;
use crate::input::{InputTable, Places};
use crate::output::{self, Destination, Heading, Shape};
use crate::progress;
use crate::record::{Kind, Record};

/// Which of the file's rows are printed.
#[derive(Clone, Copy, PartialEq)]
pub enum Kept {
    Matched,
    Unmatched,
    All,
}

/// One index's answer, by the positions of the keys.
pub enum Found {
    Matches(Vec<bool>),
    Rows {
        rows: PrintedRows,
        /// For each appended column, its place in these rows, unless the index was not asked for it.
        places: Vec<Option<usize>>,
    },
}

/// What a row of the file has matched.
#[derive(Clone, Copy)]
pub enum Match<'a> {
    /// A key, of which nothing more is known.
    Bare,
    /// The key at this position, with the fields of [`Found::Rows`].
    Rows(usize, &'a PrintedRows, &'a [Option<usize>]),
}

/// One of the owner's columns.
pub struct Appended {
    pub name: String,
    pub column_type: ColumnType,
}

pub struct Printer<'a> {
    pub table: InputTable,
    /// The names of the first index's key columns.
    pub key_names: Vec<String>,
    pub writing: &'a Writing,
    pub destination: Destination,
}

impl Found {
    /// All values of one of the appended columns.
    pub fn values(&self, column: usize) -> impl Iterator<Item = Cow<'_, str>> {
        let values = match self {
            Self::Matches(_) => None,
            Self::Rows { rows, places } => places[column].map(|place| rows.column(place)),
        };
        values.into_iter().flatten()
    }

    #[inline]
    fn of_key(&self, key: usize) -> Option<Match<'_>> {
        match self {
            Self::Matches(found) => found[key].then_some(Match::Bare),
            Self::Rows { rows, places } => {
                rows.has_rows(key).then_some(Match::Rows(key, rows, places))
            }
        }
    }
}

/// For a row of the file, the first index and the first key that match.
#[inline]
pub fn first_match(answers: &[(Places, Found)], row: usize) -> Option<Match<'_>> {
    answers.iter().find_map(|(places, found)| places.of_row(row).find_map(|key| found.of_key(key)))
}

impl Printer<'_> {
    pub fn totals(self, names: &[String], totals: &[(String, ColumnType)]) -> Result<bool> {
        let heading = Heading {
            names: Record::of(Kind::Bare, names),
            types: totals.iter().map(|(_, column_type)| Some(*column_type)).collect(),
            own: names.len(),
            shape: Shape::Totals,
        };
        let row = Record::of(Kind::Number, totals.iter().map(|(total, _)| total));
        output::write(self.destination, self.writing, &heading, &mut |visit| visit(&row))
    }

    /// Prints each row that is kept, once with each of the owner's rows for its position.
    ///
    /// False if the reader stopped early.
    pub fn rows<'r>(
        mut self,
        columns: &[Appended],
        kept: Kept,
        matched: impl Fn(usize) -> Option<Match<'r>>,
    ) -> Result<bool> {
        let positions = self.table.printed_positions();
        let heading = self.heading(&positions, columns);
        let is_as_read = columns.is_empty() && positions.iter().copied().eq(0..positions.len());
        let is_file = self.destination.path().is_some();
        output::write(self.destination, self.writing, &heading, &mut |visit| {
            if is_file {
                progress::begin("writing", self.table.size());
            }
            let (mut printed, mut theirs, mut numbers) = (Record::default(), Vec::new(), 0..);
            self.table.rows(&mut |own| {
                let mut print = |theirs: &[Option<Cow<str>>], places: &[Option<usize>]| {
                    if is_as_read && own.width() == positions.len() {
                        return visit(own);
                    }
                    printed.clear();
                    for field in positions.iter().map(|position| own.field(*position)) {
                        printed.push(field.text, field.kind);
                    }
                    for (at, column) in columns.iter().enumerate() {
                        match places.get(at).and_then(|place| theirs[(*place)?].as_deref()) {
                            Some(text) => printed.push(text, column.column_type.kind()),
                            None => printed.push("", Kind::Null),
                        }
                    }
                    visit(&printed)
                };
                match (matched(numbers.next().expect("rows can be counted")), kept) {
                    (Some(_), Kept::Unmatched) | (None, Kept::Matched) => Ok(()),
                    (None | Some(Match::Bare), _) => print(&[], &[]),
                    (Some(Match::Rows(key, rows, places)), _) => {
                        rows.of_key(key).try_for_each(|row| {
                            theirs.clear();
                            theirs.extend(row);
                            print(&theirs, places)
                        })
                    }
                }
            })
        })
    }

    /// Without a header, the key's columns have the index's names, and others their numbers.
    fn heading(&self, positions: &[usize], columns: &[Appended]) -> Heading {
        let (mut names, header) = (Record::default(), self.table.header());
        for &position in positions {
            let part = self.table.key_positions().iter().position(|key| *key == position);
            match (header.map(|header| header.field(position)), part) {
                (Some(field), _) if field.kind == Kind::Null => names.push("", Kind::Null),
                (Some(field), _) => names.push(field.text, Kind::Quoted),
                (None, Some(part)) => names.push(&self.key_names[part], Kind::Bare),
                (None, None) => names.push(&(position + 1).to_string(), Kind::Bare),
            }
        }
        columns.iter().for_each(|column| names.push(&column.name, Kind::Bare));
        let types = positions.iter().map(|position| self.table.column_type(*position));
        Heading {
            names,
            types: types.chain(columns.iter().map(|column| Some(column.column_type))).collect(),
            own: positions.len(),
            shape: if header.is_some() { Shape::Headed } else { Shape::Headless },
        }
    }
}

//! From what the indexes answered to the rows that are printed.

use pgpsi_core::Result;
use pgpsi_driver::Row;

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
    /// `groups[group_of[i]]` are the owner's rows for key `i`, with all the appended columns.
    Rows {
        group_of: Vec<usize>,
        groups: Vec<Vec<Row>>,
    },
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
    /// The owner's rows for a key. A bare match is one row without columns.
    fn rows(&self, key: usize) -> &[Row] {
        const MATCH: &[Row] = &[Vec::new()];
        match self {
            Self::Matches(found) if found[key] => MATCH,
            Self::Matches(_) => &[],
            Self::Rows { group_of, groups } => &groups[group_of[key]],
        }
    }
}

/// The owner's rows for a row of the file: from the first index and the first key that match.
pub fn first_match(answers: &[(Places, Found)], row: usize) -> Option<&[Row]> {
    answers.iter().find_map(|(places, found)| {
        places.of_row(row).map(|key| found.rows(key)).find(|rows| !rows.is_empty())
    })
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
        matched: impl Fn(usize) -> Option<&'r [Row]>,
    ) -> Result<bool> {
        let positions = self.table.printed_positions();
        let heading = self.heading(&positions, columns);
        let (is_file, nulls) = (self.destination.path().is_some(), [vec![None; columns.len()]]);
        output::write(self.destination, self.writing, &heading, &mut |visit| {
            if is_file {
                progress::begin("writing", self.table.size());
            }
            let (mut printed, mut numbers) = (Record::default(), 0..);
            self.table.rows(&mut |own| {
                let appended = match (matched(numbers.next().expect("rows can be counted")), kept) {
                    (Some(rows), Kept::Matched | Kept::All) => rows,
                    (None, Kept::Unmatched | Kept::All) => &nulls,
                    _ => return Ok(()),
                };
                appended.iter().try_for_each(|theirs| {
                    printed.clear();
                    for field in positions.iter().map(|position| own.field(*position)) {
                        printed.push(field.text, field.kind);
                    }
                    for (value, column) in theirs.iter().zip(columns) {
                        match value {
                            Some(text) => printed.push(text, column.column_type.kind()),
                            None => printed.push("", Kind::Null),
                        }
                    }
                    visit(&printed)
                })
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

//! What a report takes from the file beside each key: its labels, and its date.

use std::collections::HashMap;

use pgpsi_core::key::KeyType;
use pgpsi_core::query::parse_day;
use pgpsi_core::{Error, Result};
use pgpsi_driver::{OwnColumn, OwnNames, ReportDraft};

use super::date::without_time;
use super::header::Columns;
use super::spelling::{Speller, unwrapped};
use super::{InputTable, Name, invalid};
use crate::arguments::Reading;
use crate::record::{Field, Kind, Record};

/// Fills a report's draft while the keys are read.
pub struct Beside {
    empty: ReportDraft,
    draft: ReportDraft,
    kinds: LabelKinds,
    readers: Vec<ColumnReader>,
    file: Name,
    trims: bool,
}

/// For each of the caller's groups, how the file has its labels, by their columns' positions.
pub type LabelKinds = Vec<Vec<(usize, Kind)>>;

struct ColumnReader {
    column: OwnColumn,
    speller: Speller,
    /// The dates so far, as they are written. A file has few, and spelling one takes long.
    days: HashMap<String, i32>,
    /// The first line on which a label has space at an end.
    padded: Option<u64>,
}

impl OwnNames for InputTable {
    fn title(&self) -> String {
        self.input.name.to_string()
    }

    fn all(&self) -> Vec<String> {
        match &self.columns {
            Columns::Named(header) => header
                .fields()
                .filter(|name| !name.is_blank())
                .map(|name| name.text.into())
                .collect(),
            Columns::Numbered(usize::MAX) => Vec::new(),
            Columns::Numbered(width) => (1..=*width).map(|number| number.to_string()).collect(),
        }
    }

    fn find(&self, name: &str) -> Vec<usize> {
        match self.columns {
            Columns::Numbered(usize::MAX) => Vec::new(),
            _ => self.columns.named(name, "--by", &self.input.name).unwrap_or_default(),
        }
    }
}

impl Beside {
    pub fn new(empty: ReportDraft, table: &InputTable, options: &Reading) -> Self {
        let readers = empty.own_columns().iter().map(|column| ColumnReader {
            column: column.clone(),
            speller: Speller::new(Some(KeyType::Date), options, true),
            days: HashMap::new(),
            padded: None,
        });
        let (readers, file, trims) = (readers.collect(), table.input.name.clone(), options.trim);
        Self { draft: empty.clone(), empty, kinds: Vec::new(), readers, file, trims }
    }

    /// About the values that were read. It fails if no key has a date for the window.
    pub fn findings(&self) -> Result<Vec<Error>> {
        let padded = self.readers.iter().filter_map(|ColumnReader { column, padded, .. }| {
            let (name, place) = (&column.name, self.file.at((*padded)?));
            let message = format!("a label of \"{name}\" has space at an end, first on {place}");
            Some(invalid(message).with_hint("It is a group of its own. --trim removes the space."))
        });
        Ok(padded.chain(self.draft.findings()?).collect())
    }

    pub fn finish(self) -> (ReportDraft, LabelKinds) {
        (self.draft, self.kinds)
    }

    pub(super) fn positions(&self) -> impl Iterator<Item = usize> {
        self.readers.iter().map(|reader| reader.column.position)
    }

    /// Before the first row, each time that the file is read.
    pub(super) fn begin(&mut self) {
        (self.draft, self.kinds) = (self.empty.clone(), Vec::new());
        self.readers.iter_mut().for_each(|reader| reader.days.clear());
    }

    /// Takes the values of a row that has so many keys.
    pub(super) fn take(&mut self, row: &Record, keys: usize) -> Result<()> {
        if keys == 0 {
            self.draft.push_keyless();
            return Ok(());
        }
        for (at, reader) in self.readers.iter_mut().enumerate() {
            let field = row.field(reader.column.position);
            let text = unwrapped(field.text.trim());
            match (reader.column.is_date, text.is_empty()) {
                (true, true) => self.draft.set_day(at, None),
                (true, false) => {
                    let day = reader.day(Field { text, ..field }, row.line, &self.file)?;
                    self.draft.set_day(at, Some(day));
                }
                // Whether a blank is in quotes depends on what saved the file.
                (false, true) => self.draft.set_text(at, None),
                (false, false) if self.trims => self.draft.set_text(at, Some(text)),
                (false, false) => {
                    let label = unwrapped(field.text);
                    if label.len() != text.len() {
                        reader.padded.get_or_insert(row.line);
                    }
                    self.draft.set_text(at, Some(label));
                }
            }
        }
        for _ in 0..keys {
            if self.draft.push()? == self.kinds.len() {
                self.kinds.push(self.positions().map(|at| (at, row.field(at).kind)).collect());
            }
        }
        Ok(())
    }

    /// After the last row: whether its dates turned out to have the month first.
    pub(super) fn must_read_again(&mut self) -> Result<bool> {
        let mut again = false;
        for reader in &mut self.readers {
            again |= reader.speller.settle(&self.file)?;
        }
        Ok(again)
    }
}

impl ColumnReader {
    /// A time with an offset is on its day in UTC, as the owner's times are.
    fn day(&mut self, field: Field, line: u64, file: &Name) -> Result<i32> {
        let date = without_time(field.text);
        let time = &field.text[date.len()..];
        let has_offset = time.contains(['+', '-']);
        if !has_offset && let Some(day) = self.days.get(date) {
            return Ok(*day);
        }
        if has_offset && let Ok(day) = parse_day(field.text) {
            return Ok(day);
        }
        let spelled = self.speller.spell(Field { text: date, ..field }, line, file)?;
        let unread = || self.column.not_a_date(date, &format!("on {}", file.at(line)));
        let spelled = spelled.map_err(|hint| unread().with_hint(hint))?;
        if has_offset {
            let hint = "Write a time with an offset as 2026-11-30 23:30:00-05:00.";
            return parse_day(&format!("{spelled}{time}")).map_err(|_| unread().with_hint(hint));
        }
        let day = parse_day(&spelled).map_err(|_| unread())?;
        self.days.insert(date.into(), day);
        Ok(day)
    }
}

//! What a report takes from the file beside each key: its labels, and its date.

use std::collections::HashMap;

use pgpsi_core::key::{Digest, KeyColumn, KeySchema, KeyType, Rule};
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
    /// The first spelling of each label and its line, by what the rule `casefold` makes of it.
    labels: HashMap<Digest, (String, u64)>,
    /// The lines of the first two labels that look alike.
    alike: Option<(u64, u64)>,
}

impl OwnNames for InputTable {
    fn title(&self) -> String {
        match self.columns {
            Columns::Numbered(usize::MAX) => format!("{}, which is empty,", self.input.name),
            _ => self.input.name.to_string(),
        }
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
            labels: HashMap::new(),
            alike: None,
        });
        let (readers, file, trims) = (readers.collect(), table.input.name.clone(), options.trim);
        Self { draft: empty.clone(), empty, kinds: Vec::new(), readers, file, trims }
    }

    /// About the values that were read. It fails if no key has a date for the window.
    pub fn findings(&self) -> Result<Vec<Error>> {
        let alike = self.readers.iter().filter_map(|ColumnReader { column, alike, .. }| {
            let (name, (first, later)) = (&column.name, (*alike)?);
            let places = format!("{} {first} and {}", self.file.line, self.file.at(later));
            let warning = invalid(format!("the labels of \"{name}\" on {places} look alike"))
                .with_detail("They differ only in case, spaces or encoding, and are two groups.");
            Some(warning.with_hint("Spell them the same. --trim removes space at their ends."))
        });
        Ok(alike.chain(self.draft.findings()?).collect())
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
            if reader.column.is_date {
                let date = trimmed(field).map(|text| Field { text, ..field });
                let day = date.map(|date| reader.day(date, row.line, &self.file));
                self.draft.set_day(at, day.transpose()?);
            } else {
                self.draft.set_text(at, label(field, self.trims));
            }
        }
        for _ in 0..keys {
            if self.draft.push()? == self.kinds.len() {
                self.note_group(row)?;
            }
        }
        Ok(())
    }

    /// For the first row of each group.
    fn note_group(&mut self, row: &Record) -> Result<()> {
        self.kinds.push(self.positions().map(|at| (at, row.field(at).kind)).collect());
        let column = KeyColumn { key_type: KeyType::Text, rule: Rule::Casefold };
        let folding = KeySchema::new(vec![column], None)?;
        for reader in self.readers.iter_mut().filter(|reader| !reader.column.is_date) {
            let text = label(row.field(reader.column.position), self.trims);
            if let (Some(text), Ok(Some(folded))) = (text, folding.digest_text(&[text])) {
                let (first, line) = reader.labels.entry(folded).or_insert((text.into(), row.line));
                if first != text {
                    reader.alike.get_or_insert((*line, row.line));
                }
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

/// A blank one is NULL, since whether it is in quotes depends on what saved the file.
#[inline]
fn label(field: Field<'_>, trims: bool) -> Option<&str> {
    trimmed(field).map(|text| if trims { text } else { unwrapped(field.text) })
}

#[inline]
fn trimmed(field: Field<'_>) -> Option<&str> {
    Some(unwrapped(field.text.trim())).filter(|text| !text.is_empty())
}

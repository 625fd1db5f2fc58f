//! From a request and the caller's own values to the core's question.

use std::collections::HashMap;

use pgpsi_core::grant::Description;
use pgpsi_core::key::{SortedKeys, is_serial_date};
use pgpsi_core::protocol::Protocol;
use pgpsi_core::query::{
    Grouping, MAX_OWN_GROUPS, Report, ReportAnswer, RowCondition, TimeUnit, Window, parse_day,
    print_day,
};
use pgpsi_core::{Error, ErrorKind, Result, run};

use super::names::{By, Names, OwnNames, Side};
use super::{ReportLayout, ReportRequest, ReportTable};

/// A report whose names have been found, and which still lacks the caller's values.
#[derive(Clone)]
pub struct ReportDraft {
    report: Report,
    layout: ReportLayout,
    /// Those that it is grouped by, and then the window's.
    columns: Vec<OwnColumn>,
    /// The number of each of the caller's groups, by its labels.
    numbers: HashMap<Vec<Label>, u32>,
    /// The next key's.
    labels: Vec<Label>,
    day: Option<i32>,
    given: usize,
    /// Keys without a date for the window.
    undated: u64,
}

/// One of the caller's columns that a report reads.
#[derive(Clone)]
pub struct OwnColumn {
    pub name: String,
    /// Among the [`OwnNames`].
    pub position: usize,
    /// Its values are read as dates, and not taken as they are.
    pub is_date: bool,
    unit: Option<TimeUnit>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Label {
    Null,
    Text(String),
    Day(i32),
}

impl ReportDraft {
    pub fn new(
        request: &ReportRequest,
        description: &Description,
        protocol: Option<Protocol>,
        own: &dyn OwnNames,
    ) -> Result<Self> {
        let names = Names { description, own };
        let mut report = Report { epsilon: request.epsilon, ..Report::of(request.statistics()) };
        let (mut columns, mut all) = (Vec::new(), Vec::<By>::new());
        for text in &request.by {
            let by = names.by(text)?;
            if all.iter().any(|other| (&other.side, other.unit) == (&by.side, by.unit)) {
                continue;
            }
            match (&by.side, by.unit) {
                (Side::Owner(column), unit) => {
                    report.groupings.push(Grouping { column: column.name.clone(), unit });
                }
                (Side::Own(name, _), Some(TimeUnit::Minute | TimeUnit::Hour)) => {
                    let message = format!("cannot group your column \"{name}\" by less than a day");
                    return Err(Error::new(ErrorKind::InvalidArgument, message)
                        .with_hint("Give it a column of its own with the hour or the minute."));
                }
                (Side::Own(name, position), unit) => {
                    let (name, position) = (name.clone(), *position);
                    columns.push(OwnColumn { name, position, is_date: unit.is_some(), unit });
                }
            }
            all.push(by);
        }
        report.own_groups = (!columns.is_empty()).then(Vec::new);
        let labels = vec![Label::Null; columns.len()];
        for RowCondition { column, comparison } in &request.conditions {
            let (column, comparison) = (names.dimension(column)?.name.clone(), comparison.clone());
            report.conditions.push(RowCondition { column, comparison });
        }
        if let Some(window) = &request.window {
            let column = names.dimension(&window.dimension)?.name.clone();
            let (name, position) = (window.own_column.clone(), names.own(&window.own_column)?);
            columns.push(OwnColumn { name, position, is_date: true, unit: None });
            let (from, to) = (window.from, window.to);
            report.window = Some(Window { column, from, to, dates: Vec::new() });
        }
        run::choose(description, &report.wanted(description, protocol)?, 0, protocol, None)?;
        let layout = ReportLayout::new(all, &report, description.rights.privacy.is_some());
        let numbers = HashMap::new();
        Ok(Self { report, layout, columns, numbers, labels, day: None, given: 0, undated: 0 })
    }

    /// Those of which each key needs a value.
    pub fn own_columns(&self) -> &[OwnColumn] {
        &self.columns
    }

    /// Gives the next key's value in one of [`Self::own_columns`] that is not of dates.
    #[inline]
    pub fn set_text(&mut self, column: usize, text: Option<&str>) {
        match (&mut self.labels[column], text) {
            (Label::Text(label), Some(text)) => text.clone_into(label),
            (label, text) => *label = text.map_or(Label::Null, |text| Label::Text(text.into())),
        }
    }

    /// Likewise for one of dates.
    #[inline]
    pub fn set_day(&mut self, column: usize, day: Option<i32>) {
        match self.columns[column].unit {
            Some(unit) => {
                self.labels[column] = day.map_or(Label::Null, |d| Label::Day(unit.truncate_day(d)));
            }
            None => self.day = day,
        }
    }

    /// Adds a key with the values that were last set, and gives the number of its group. Groups
    /// count up from 0 as they turn up.
    pub fn push(&mut self) -> Result<usize> {
        self.undated += u64::from(self.day.is_none());
        let group = self.group()?;
        self.add(group, self.day);
        Ok(group as usize)
    }

    /// For a key that matches nothing. Its row may be one of notes or totals, so it makes no group.
    pub fn push_keyless(&mut self) {
        self.add(0, None);
    }

    /// Takes all values at once: a column of them for each of [`Self::own_columns`].
    pub fn push_columns(&mut self, keys: &SortedKeys, columns: &[&[Option<String>]]) -> Result<()> {
        for (own, values) in self.columns.iter().zip(columns) {
            let (keys, values) = (keys.given(), values.len());
            if values != keys {
                let message = format!("keys and values of \"{}\" differ in number", own.name);
                return Err(Error::new(ErrorKind::InvalidArgument, message)
                    .with_detail(format!("There are {keys} keys and {values} values.")));
            }
        }
        for position in 0..keys.given() {
            if !keys.has_key(position) {
                self.push_keyless();
                continue;
            }
            for (at, values) in columns.iter().enumerate() {
                let (column, text) = (&self.columns[at], values[position].as_deref());
                if !column.is_date {
                    self.set_text(at, text);
                    continue;
                }
                let day = text.filter(|text| !text.trim().is_empty()).map(|text| {
                    let place = || format!("at position {position}");
                    parse_day(text).map_err(|_| column.not_a_date(text, &place()))
                });
                self.set_day(at, day.transpose()?);
            }
            self.push()?;
        }
        Ok(())
    }

    /// Says how many keys lack the window's date, and fails if all do.
    pub fn findings(&self) -> Result<Option<Error>> {
        let mut dates = self.report.window.iter().flat_map(|window| &window.dates);
        self.findings_of(self.undated, dates.any(Option::is_some))
    }

    /// The same for keys that other drafts were given.
    pub fn findings_of(&self, undated: u64, has_dates: bool) -> Result<Option<Error>> {
        let (Some(_), Some(column), 1..) = (&self.report.window, self.columns.last(), undated)
        else {
            return Ok(None);
        };
        let about = |keys: String| {
            let message = format!("{keys} no date in column \"{}\"", column.name);
            Error::new(ErrorKind::InvalidArgument, message)
                .with_detail("Without a date, no row is in a key's window.")
        };
        match undated {
            _ if !has_dates => Err(about("the keys have".into())),
            1 => Ok(Some(about("1 key has".into()))),
            keys => Ok(Some(about(format!("{keys} keys have")))),
        }
    }

    /// With the group and the date of each key so far.
    pub fn report(&self) -> &Report {
        &self.report
    }

    /// For each of the caller's groups so far, the position of its first key, and its labels.
    pub fn groups(&self) -> &[(usize, Vec<Option<String>>)] {
        &self.layout.own_groups
    }

    /// For a report that was asked with these numbers for its groups.
    pub fn table(self, answer: ReportAnswer) -> ReportTable {
        self.layout.table(answer)
    }

    pub(crate) fn finish(self) -> (Report, ReportLayout) {
        (self.report, self.layout)
    }

    fn group(&mut self) -> Result<u32> {
        if let Some(number) = self.numbers.get(&self.labels) {
            return Ok(*number);
        }
        let number = self.numbers.len() as u32;
        if number == MAX_OWN_GROUPS {
            let message = format!("your columns make more than {MAX_OWN_GROUPS} groups");
            return Err(Error::new(ErrorKind::Limit, message).with_hint(
                "Group by fewer columns, or by a date's week or month, as in NAME:month.",
            ));
        }
        self.numbers.insert(self.labels.clone(), number);
        let texts = self.labels.iter().map(|label| match label {
            Label::Null => None,
            Label::Text(text) => Some(text.clone()),
            Label::Day(day) => Some(print_day(*day)),
        });
        self.layout.own_groups.push((self.given, texts.collect()));
        Ok(number)
    }

    fn add(&mut self, group: u32, day: Option<i32>) {
        self.given += 1;
        if let Some(groups) = &mut self.report.own_groups {
            groups.push(group);
        }
        if let Some(window) = &mut self.report.window {
            window.dates.push(day);
        }
    }
}

impl OwnColumn {
    /// `place` is such as "on line 7". The error does not show the `text`.
    pub fn not_a_date(&self, text: &str, place: &str) -> Error {
        let message = format!("the value of \"{}\" {place} is not a date", self.name);
        let error = Error::new(ErrorKind::InvalidArgument, message);
        match is_serial_date(text) {
            true => error
                .with_detail("It looks like a spreadsheet's serial number.")
                .with_hint("Format the column as dates, and save it again."),
            false => error.with_hint(
                "Write it as 2026-11-30, with all four digits of the year, or leave it empty.",
            ),
        }
    }
}

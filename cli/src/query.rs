//! One query: from the file's keys to the answers of one index or of several.
//!
//! Whatever can fail beforehand does so before the first index is charged. Each index is asked
//! about all rows, and no answer is looked at until the last has been asked, so that nothing which
//! one owner sees depends on another's matches.

use std::borrow::Cow;

use pgpsi_core::grant::Description;
use pgpsi_core::key::{GivenKeys, KeyType};
use pgpsi_core::query::{
    Aggregate, Epsilon, IndexInfo, Intersect, Join, QueryKind, Sample, Wanted, WeightList,
    noise_notice,
};
use pgpsi_core::run::{Question, Watch};
use pgpsi_core::{Error, ErrorKind, Result};
use pgpsi_driver::ReportRequest;

use crate::answer::{Appended, Found, Kept, Match, Printer, first_match};
use crate::arguments::{OtherIndex, Query};
use crate::column_type::ColumnType;
use crate::connection::Server;
use crate::input::{Beside, Input, InputTable, KeyColumns, Keys, Places, Surveyed};
use crate::output::Destination;
use crate::record::Kind;
use crate::watch::State;
use crate::{message, report, tuning};

/// What a subcommand asks.
pub struct Job<'a> {
    pub kind: QueryKind,
    pub query: &'a Query,
    pub others: &'a [OtherIndex],
    /// The indexes'; for a join, none means all that are granted.
    pub columns: &'a [String],
    pub weight: Option<&'a str>,
    pub epsilon: Option<Epsilon>,
    pub kept: Kept,
    pub state: Option<State>,
    /// Asked in place of a plain count.
    pub report: Option<ReportRequest>,
    pub sample_size: u64,
}

impl<'a> Job<'a> {
    pub fn new(kind: QueryKind, query: &'a Query) -> Self {
        let kept = Kept::Matched;
        Self {
            kind,
            query,
            others: &[],
            columns: &[],
            weight: None,
            epsilon: None,
            kept,
            state: None,
            report: None,
            sample_size: 0,
        }
    }

    pub fn run(mut self, input: Input, mut server: Server, destination: Destination) -> Result<()> {
        let names = [&self.query.index].into_iter().chain(self.others.iter().map(|o| &o.name));
        let indexes = names.map(|name| server.describe(name)).collect::<Result<Vec<_>>>()?;
        let wanted = indexes
            .iter()
            .enumerate()
            .map(|(number, index)| self.key_columns(number, &index.index));
        let wanted = wanted.collect::<Result<Vec<_>>>()?;
        let mut table = InputTable::find(input, &wanted, &self.query.reading)?;
        let draft =
            self.report.as_ref().map(|asked| server.index(&indexes[0]).draft(asked, &table));
        let reading = &self.query.reading;
        let mut beside = draft.transpose()?.map(|draft| Beside::new(draft, &table, reading));
        let mut keys = self.read_keys(&mut table, &indexes, beside.as_mut())?;
        tuning::warn_if_slow(keys.iter().map(|keys| keys.sorted.given()).sum());

        let key_names =
            indexes[0].index.key_columns.iter().map(|column| column.name.clone()).collect();
        let printer = Printer { table, key_names, writing: &self.query.writing, destination };
        match (self.state.take(), beside) {
            (Some(state), _) => watch(state, server, &indexes, keys, printer),
            (None, Some(beside)) => {
                report::run(server, &indexes[0], keys.remove(0), beside, printer)
            }
            (None, None) => self.ask(server, &indexes, keys, printer).map(drop),
        }
    }

    fn key_columns<'i>(&self, number: usize, index: &'i IndexInfo) -> Result<KeyColumns<'i>>
    where
        'a: 'i,
    {
        let (option, given) = match number.checked_sub(1) {
            None => ("--key", &self.query.reading.key),
            Some(other) => ("--or INDEX=COL", &self.others[other].key),
        };
        let own: Vec<&str> = index.key_columns.iter().map(|column| column.name.as_str()).collect();
        let (given, parts): (Vec<&str>, _) =
            (given.iter().map(String::as_str).collect(), own.len());
        if !given.len().is_multiple_of(parts) {
            let message = format!(
                "{option} names {} column(s), but the index's key has {parts}",
                given.len()
            );
            return Err(Error::new(ErrorKind::InvalidArgument, message)
                .with_detail(format!("The index's key is ({}).", own.join(", "))));
        }
        let is_number = matches!(
            index.layout.key.columns(),
            [only] if matches!(only.key_type, KeyType::Integer | KeyType::Numeric)
        );
        let is_chosen = !given.is_empty();
        Ok(KeyColumns {
            names: if is_chosen { given } else { own },
            parts,
            option,
            is_chosen,
            is_number,
        })
    }

    /// Gives the warnings, and fails if the keys for some index are mostly unreadable.
    fn read_keys(
        &self,
        table: &mut InputTable,
        indexes: &[Description],
        mut beside: Option<&mut Beside>,
    ) -> Result<Vec<Keys>> {
        let are_printed =
            matches!(self.kind, QueryKind::Intersect | QueryKind::Join | QueryKind::Sample);
        let read = |(number, Description { index, .. }): (usize, &Description)| {
            let key = (number, &index.layout.key);
            Keys::read(
                table,
                key,
                self.weight,
                beside.as_deref_mut(),
                are_printed,
                &self.query.reading,
            )
        };
        let surveyed: Vec<Surveyed> =
            indexes.iter().enumerate().map(read).collect::<Result<_>>()?;
        for (number, (_, findings)) in surveyed.iter().enumerate() {
            let named = |error: &Error| match indexes {
                [_] => error.clone(),
                _ => about(&indexes[number].index, error),
            };
            // One column may hold addresses for one index and telephone numbers for another.
            let is_read_by_others = || {
                let sharing = (0..indexes.len()).filter(|other| table.shares_keys(number, *other));
                let keys: Vec<_> = sharing.map(|other| &surveyed[other].0).collect();
                let rows = keys[0].places.rows();
                let has_key = |row: &usize| keys.iter().any(|keys| keys.has_key(*row));
                let readable = |keys: &&Keys| keys.sorted.distinct() > 0;
                keys.len() > 1
                    && keys.iter().all(readable)
                    && 2 * (0..rows).filter(has_key).count() > rows
            };
            match findings {
                Ok(warnings) => warnings.iter().for_each(|w| message::warning(&named(w))),
                Err(error) if is_read_by_others() => message::warning(&named(error)),
                Err(error) => return Err(named(error)),
            }
        }
        Ok(surveyed.into_iter().map(|(keys, _)| keys).collect())
    }

    fn ask(
        &self,
        mut server: Server,
        indexes: &[Description],
        keys: Vec<Keys>,
        printer: Printer,
    ) -> Result<bool> {
        let (names, asked) = self.columns(indexes);
        if indexes.len() > 1 {
            let charges = indexes.iter().zip(&asked).zip(&keys).map(|((index, columns), keys)| {
                let wanted = Wanted::of_kind(self.kind, columns)?;
                server.index(index).check(&wanted, keys.sorted.distinct() as u64)
            });
            require_budgets(indexes, &charges.collect::<Result<Vec<_>>>()?)?;
        }
        let mut answers = Vec::new();
        match self.kind {
            QueryKind::Intersect => {
                for (places, found) in ask_each(&mut server, indexes, keys, |_, _| Intersect)? {
                    answers.push((places, Found::Matches(found)));
                }
            }
            QueryKind::Sample => {
                let sample = |_, _| Sample { size: self.sample_size };
                for (places, found) in ask_each(&mut server, indexes, keys, sample)? {
                    answers.push((places, Found::Matches(found)));
                }
            }
            QueryKind::Join => {
                let joined = ask_each(&mut server, indexes, keys, |at, _| Join::of(&asked[at]))?;
                for ((places, joined), (index, columns)) in
                    joined.into_iter().zip(indexes.iter().zip(&asked))
                {
                    let rows = server.index(index).printed(joined, columns)?;
                    let found = Found::Rows { rows, places: places_among(columns, &names) };
                    answers.push((places, found));
                }
            }
            _ => return self.total(server, indexes, keys, printer),
        }
        let found = || answers.iter().map(|(_, found)| found);
        let columns = names.into_iter().enumerate().map(|(position, name)| {
            let column_type =
                column_type(indexes, &name, || found().flat_map(|found| found.values(position)));
            Appended { name, column_type }
        });
        printer.rows(&columns.collect::<Vec<_>>(), self.kept, |row| first_match(&answers, row))
    }

    /// Prints a count or sums, and on standard error the margins of any noise in them.
    fn total(
        &self,
        mut server: Server,
        indexes: &[Description],
        keys: Vec<Keys>,
        printer: Printer,
    ) -> Result<bool> {
        let (is_count, is_weighted) = (self.kind == QueryKind::Count, self.weight.is_some());
        let plain = if is_count { Aggregate::count() } else { Aggregate::sum(self.columns, None) };
        let question = |_, weights| {
            let weights = is_weighted.then_some(weights);
            Aggregate { weights, epsilon: self.epsilon, ..plain.clone() }
        };
        let (_, figures) = &ask_each(&mut server, indexes, keys, question)?[0];
        noise_notice(&plain.measures, figures, "±").inspect(message::notice);
        let mut totals = figures.iter().map(|figure| figure.value.to_string());
        if is_count {
            let count = totals.next().expect("it was asked for");
            return printer.totals(&["count".into()], &[(count, ColumnType::BIGINT)]);
        }
        let typed = totals.map(|sum| {
            let column_type = ColumnType::decimal_for([&*sum].into_iter());
            (sum, column_type)
        });
        printer.totals(self.columns, &typed.collect::<Vec<_>>())
    }

    /// The owner's columns in the answer, and those of them that each index is asked for.
    fn columns(&self, indexes: &[Description]) -> (Vec<String>, Vec<Vec<String>>) {
        let offers = |index: &Description, name: &String| index.rights.columns.contains(name);
        let mut names = self.columns.to_vec();
        if self.kind == QueryKind::Join && names.is_empty() {
            for described in indexes {
                for name in described.index.value_columns.iter().map(|column| &column.name) {
                    if offers(described, name) && !names.contains(name) {
                        names.push(name.clone());
                    }
                }
            }
        }
        // A column that none of them offers is asked for all the same, and the refusal says why.
        let is_offered = |name| indexes.iter().any(|index| offers(index, name));
        let asked = indexes.iter().map(|index| {
            names.iter().filter(|name| offers(index, name) || !is_offered(name)).cloned().collect()
        });
        (names.clone(), asked.collect())
    }
}

/// Asks each index the question for its number and its keys' weights, and then opens the answers.
fn ask_each<Q: Question>(
    server: &mut Server,
    indexes: &[Description],
    keys: Vec<Keys>,
    question: impl Fn(usize, WeightList) -> Q,
) -> Result<Vec<(Places, Q::Answer)>> {
    let mut received = Vec::new();
    for (number, (index, Keys { sorted, weights, places })) in indexes.iter().zip(keys).enumerate()
    {
        let question = question(number, weights);
        let unopened =
            server.ask(index, |index, planned| index.exchange(question, sorted, planned))?;
        received.push((places, unopened));
    }
    received.into_iter().map(|(places, unopened)| Ok((places, unopened.open()?))).collect()
}

/// Prints the rows that match now and did not last time, and only then saves the new state.
fn watch(
    mut state: State,
    mut server: Server,
    indexes: &[Description],
    keys: Vec<Keys>,
    printer: Printer,
) -> Result<()> {
    server.protocol = Some(Watch::PROTOCOL);
    let mut earlier = Vec::new();
    for index in indexes {
        let index = server.index(index);
        index.check(&Wanted::Matches, 0).map_err(|error| {
            let detail = error.detail().map_or(String::new(), |detail| format!("{detail} "));
            error.with_detail(format!("{detail}--watch asks by the protocol filter."))
        })?;
        earlier.push(state.take(&index).unwrap_or_default());
    }
    state.require_all_taken()?;
    let keys = keys.into_iter().map(|keys| Ok((keys.sorted.into_digests()?, keys.places)));
    let keys = keys.collect::<Result<Vec<_>>>()?;
    if indexes.len() > 1 {
        let charges = indexes.iter().zip(&earlier).zip(&keys).map(|((index, earlier), keys)| {
            Ok(earlier.untagged(&keys.0, index.index.sizes.build).sorted()?.distinct() as u64)
        });
        require_budgets(indexes, &charges.collect::<Result<Vec<_>>>()?)?;
    }
    let mut received = Vec::new();
    for ((index, earlier), (digests, _)) in indexes.iter().zip(&earlier).zip(&keys) {
        received.push(server.ask(index, |index, planned| index.watch(earlier, digests, planned))?);
    }
    let now = received.into_iter().map(|open| open()).collect::<Result<Vec<_>>>()?;

    let matches = |watches: &[Watch], row| {
        watches.iter().zip(&keys).any(|(watch, (digests, places))| {
            places.of_row(row).flat_map(|at| &digests[at]).any(|key| watch.has_matched(key))
        })
    };
    let is_new = |row| (matches(&now, row) && !matches(&earlier, row)).then_some(Match::Bare);
    if printer.rows(&[], Kept::Matched, is_new)? { state.save(&now) } else { Ok(()) }
}

/// Fails unless every index has enough budget left for its charge in keys. Otherwise the first ones
/// would be charged for an answer that is never printed.
fn require_budgets(indexes: &[Description], charges: &[u64]) -> Result<()> {
    for Description { index: IndexInfo { name, .. }, budget, .. } in indexes {
        // One index may be asked about several columns.
        let asked = indexes.iter().zip(charges).filter(|(other, _)| other.index.name == *name);
        let keys: u64 = asked.map(|(_, charge)| charge).sum();
        if let Some(left) = budget.keys_left.filter(|left| *left < keys) {
            let message = format!("daily key budget for index {name} is too small for this file");
            return Err(Error::new(ErrorKind::Exhausted, message)
                .with_detail(format!("It needs {keys} and has {left} left. No index was asked."))
                .with_hint(
                    "Keys come back after 24 hours, or the table's owner can raise keys_per_day.",
                ));
        }
    }
    Ok(())
}

/// Says which of several indexes a message is about.
fn about(index: &IndexInfo, error: &Error) -> Error {
    let named = Error::new(error.kind(), format!("for index {}, {error}", index.name));
    let named = error.detail().into_iter().fold(named, Error::with_detail);
    error.hint().into_iter().fold(named, Error::with_hint)
}

/// Where each of `all` the columns is among those that an index was `asked` for.
fn places_among(asked: &[String], all: &[String]) -> Vec<Option<usize>> {
    all.iter().map(|name| asked.iter().position(|other| other == name)).collect()
}

/// Where indexes disagree, a number if all have one, and otherwise text.
fn column_type<'a, I: Iterator<Item = Cow<'a, str>>>(
    indexes: &[Description],
    name: &str,
    values: impl Fn() -> I,
) -> ColumnType {
    let columns = indexes
        .iter()
        .flat_map(|described| &described.index.value_columns)
        .filter(|c| c.name == name);
    let types = columns.map(|column| ColumnType::of_sql(&column.sql_type, values()));
    let common = |one: ColumnType, other: ColumnType| match (one.kind(), other.kind()) {
        _ if one == other => one,
        (Kind::Number, Kind::Number) => ColumnType::decimal_for(values()),
        _ => ColumnType::Text,
    };
    types.reduce(common).unwrap_or(ColumnType::Text)
}

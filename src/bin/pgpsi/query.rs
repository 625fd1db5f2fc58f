//! One query: from the file's keys to the printed answer.

use pgpsi::driver::Canceller;
use pgpsi::key::KeyType;
use pgpsi::protocol::{Answer, Question};
use pgpsi::{Error, ErrorKind, Index, QueryKind, Result, Row};

use crate::arguments::{Format, Query};
use crate::input::{Input, Keys, Table, Wanted};
use crate::output::{self, Destination, Heading, Shape};
use crate::record::{Kind, Record};
use crate::{interrupt, progress, tuning};

const NUMBER_TYPES: [&str; 6] =
    ["smallint", "integer", "bigint", "numeric", "real", "double precision"];

/// What a subcommand asks.
pub struct Job<'a> {
    pub kind: QueryKind,
    pub query: &'a Query,
    /// The index's; for a join, none means all that are granted.
    pub columns: &'a [String],
    pub weight: Option<&'a str>,
    /// Print the rows that do not match.
    pub invert: bool,
}

impl Job<'_> {
    pub fn run(
        &self,
        input: Input,
        mut index: Index,
        canceller: Option<Canceller>,
        destination: Destination,
    ) -> Result<()> {
        let reading = &self.query.reading;
        let mut table = Table::find(input, &self.wanted(&index)?, reading)?;
        let schema = &index.description().layout.key;
        let Keys { digests, weights } = Keys::read(&mut table, schema, self.weight, reading)?;
        let mut columns = self.columns.to_vec();
        if self.kind == QueryKind::Join && columns.is_empty() {
            columns.extend(index.columns().map(|column| column.name.clone()));
        }

        tuning::warn_if_slow(digests.len());
        let question = Question { kind: self.kind, columns: columns.clone(), weights };
        progress::begin("planning", None);
        let answer = index.ask_digests(question, digests, |estimated_bytes| {
            progress::begin("asking", Some(estimated_bytes));
            interrupt::cancelling(canceller);
        });
        interrupt::cancelling(None);

        let key_names = index.key_columns().iter().map(|column| column.name.clone()).collect();
        let printer = Printer { job: self, table, key_names, columns, destination };
        match answer? {
            Answer::Count(count) => printer.totals(&["count".into()], [count.to_string()]),
            Answer::Sums(sums) => printer.totals(self.columns, sums.iter().map(|s| s.to_string())),
            Answer::Matches(found) => {
                let once = [Row::new()];
                printer
                    .rows(&[], |at| if found.get(at) == Some(&!self.invert) { &once } else { &[] })
            }
            Answer::Rows { group_of, groups } => {
                let groups = index.printed(groups, &printer.columns)?;
                let kinds: Vec<_> =
                    printer.columns.iter().map(|name| kind_of(&index, name)).collect();
                printer.rows(&kinds, |at| group_of.get(at).map_or(&[], |group| &groups[*group]))
            }
        }
    }

    fn wanted<'a>(&'a self, index: &'a Index) -> Result<Wanted<'a>> {
        let own: Vec<&str> =
            index.key_columns().iter().map(|column| column.name.as_str()).collect();
        let given: Vec<&str> = self.query.reading.key.iter().map(String::as_str).collect();
        if !given.is_empty() && given.len() != own.len() {
            let message = format!(
                "--key names {} column(s), but the index's key has {}",
                given.len(),
                own.len()
            );
            return Err(Error::new(ErrorKind::InvalidArgument, message)
                .with_detail(format!("The index's key is ({}).", own.join(", "))));
        }
        let is_number = matches!(
            index.description().layout.key.columns(),
            [only] if matches!(only.key_type, KeyType::Integer | KeyType::Numeric)
        );
        let is_chosen = !given.is_empty();
        Ok(Wanted { names: if is_chosen { given } else { own }, is_chosen, is_number })
    }
}

/// What JSON and tables make of one of the owner's columns.
fn kind_of(index: &Index, name: &str) -> Kind {
    let sql_type = index.columns().find(|column| column.name == name).map_or("", |c| &c.sql_type);
    match sql_type.split('(').next().unwrap_or_default() {
        "boolean" => Kind::Json,
        base if NUMBER_TYPES.contains(&base) => Kind::Number,
        _ => Kind::Quoted,
    }
}

struct Printer<'a> {
    job: &'a Job<'a>,
    table: Table,
    key_names: Vec<String>,
    columns: Vec<String>,
    destination: Destination,
}

impl Printer<'_> {
    fn totals(self, names: &[String], totals: impl IntoIterator<Item = String>) -> Result<()> {
        let heading = Heading { names: Record::of(Kind::Bare, names), shape: Shape::Totals };
        let row = Record::of(Kind::Number, totals);
        output::write(self.destination, &self.job.query.writing, &heading, &mut |visit| visit(&row))
    }

    /// Prints each row of the file once with each of the owner's rows for its position.
    fn rows<'r>(mut self, kinds: &[Kind], appended: impl Fn(usize) -> &'r [Row]) -> Result<()> {
        let (positions, writing) = (self.table.printed_positions(), &self.job.query.writing);
        let heading = self.heading(&positions);
        let is_json = writing.format == Format::Json;
        let is_stream = matches!(self.destination, Destination::Stream(_));
        output::write(self.destination, writing, &heading, &mut |visit| {
            if !is_stream {
                progress::begin("writing", self.table.size());
            }
            let (mut printed, mut numbers) = (Record::default(), 0..);
            self.table.rows(&mut |own| {
                appended(numbers.next().expect("rows can be counted")).iter().try_for_each(
                    |theirs| {
                        printed.clear();
                        for field in positions.iter().map(|position| own.field(*position)) {
                            printed.push(field.text, field.kind);
                        }
                        for (value, kind) in theirs.iter().zip(kinds) {
                            match (value.as_deref(), kind) {
                                (None, _) => printed.push("", Kind::Null),
                                (Some("t"), Kind::Json) if is_json => {
                                    printed.push("true", Kind::Json)
                                }
                                (Some("f"), Kind::Json) if is_json => {
                                    printed.push("false", Kind::Json)
                                }
                                (Some(text), Kind::Number) => printed.push(text, Kind::Number),
                                (Some(text), _) => printed.push(text, Kind::Quoted),
                            }
                        }
                        visit(&printed)
                    },
                )
            })
        })
    }

    /// Without a header, the key's columns have the index's names, and others their numbers.
    fn heading(&self, positions: &[usize]) -> Heading {
        let (mut names, header) = (Record::default(), self.table.header());
        for &position in positions {
            let part = self.table.key_positions().iter().position(|key| *key == position);
            match (header.map(|header| header.field(position)), part) {
                (Some(field), _) => names.push(field.text, field.kind),
                (None, Some(part)) => names.push(&self.key_names[part], Kind::Bare),
                (None, None) => names.push(&(position + 1).to_string(), Kind::Bare),
            }
        }
        self.columns.iter().for_each(|name| names.push(name, Kind::Bare));
        Heading { names, shape: if header.is_some() { Shape::Headed } else { Shape::Headless } }
    }
}

//! `pgpsi`: private queries from a shell.

mod arguments;
mod csv;
mod describe;
mod input;

use std::io::{self, BufWriter, StdoutLock, Write};
use std::process::ExitCode;
use std::time::Instant;

use pgpsi::{Client, Error, ErrorKind, Index, Result, Row};

use arguments::{Arguments, Command, Keys};
use input::{Input, KeyNames, Table};

const WITHHELD: u8 = 3;

fn main() -> ExitCode {
    let started = Instant::now();
    let arguments = Arguments::of_process();
    let mut session = Session { arguments: &arguments, client: None };
    let outcome = session.run();
    if let Some(cause) = session.client.as_mut().and_then(Client::take_cache_error) {
        let warning = Error::new(ErrorKind::Io, format!("could not keep the filter: {cause}"));
        report(
            "warning",
            &warning.with_hint("Name a directory that you can write with --cache-dir."),
        );
    }
    if let Err(error) = &outcome {
        report("error", error);
    }
    if let Some(client) = session.client.filter(|_| arguments.stats) {
        report_stats(&client, started);
    }
    match outcome.map_err(|error| error.kind()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(ErrorKind::Withheld) => WITHHELD.into(),
        Err(_) => ExitCode::FAILURE,
    }
}

/// One run of the command, whose client outlives any error.
struct Session<'a> {
    arguments: &'a Arguments,
    client: Option<Client>,
}

impl Session<'_> {
    fn run(&mut self) -> Result<()> {
        let arguments = self.arguments;
        match &arguments.command {
            Command::Intersect(keys) => self.query(keys, intersect),
            Command::Join { keys, columns } => {
                self.query(keys, |index, table| join(index, table, columns))
            }
            Command::Count(keys) => self.query(keys, |index, table| {
                let count = index.count(&table.rows)?;
                print(|out| writeln!(out, "{count}"))
            }),
            Command::Sum { keys, columns, weight } => self.query(keys, |index, table| {
                let sums = match weight {
                    Some(name) => index.weighted_sum(
                        &table.rows,
                        &table.weights(name)?,
                        &borrowed(columns),
                    )?,
                    None => index.sum(&table.rows, &borrowed(columns))?,
                };
                let sums: Vec<_> = sums.iter().map(ToString::to_string).collect();
                print(|out| writeln!(out, "{}", sums.join(",")))
            }),
            Command::Describe { index, for_keys } => {
                let index = self.open(index)?;
                print(|out| describe::write(out, &index, *for_keys, arguments.protocol.0))
            }
        }
    }

    fn open(&mut self, index: &str) -> Result<Index<'_>> {
        let Arguments { dbname, protocol, threads, cache_dir, .. } = self.arguments;
        let mut client = Client::connect(dbname.as_deref().unwrap_or(""))?;
        if let Some(threads) = threads {
            client = client.with_threads(*threads);
        }
        if cache_dir.is_some() {
            client = client.with_cache_dir(cache_dir.clone());
        }
        Ok(self.client.insert(client).index(index)?.with_protocol(protocol.0))
    }

    fn query(
        &mut self,
        keys: &Keys,
        ask: impl FnOnce(&mut Index, Table) -> Result<()>,
    ) -> Result<()> {
        let input = Input::read(&keys.file)?;
        let mut index = self.open(&keys.index)?;
        let table = input.table(&key_names(keys, &index)?, &index.description().layout.key)?;
        table.warnings.iter().for_each(|warning| report("warning", warning));
        ask(&mut index, table)
    }
}

fn key_names<'a>(keys: &'a Keys, index: &'a Index) -> Result<KeyNames<'a>> {
    let own: Vec<&str> = index.key_columns().iter().map(|column| column.name.as_str()).collect();
    match keys.key.len() {
        0 => Ok(KeyNames { names: own, chosen: false }),
        given if given == own.len() => Ok(KeyNames { names: borrowed(&keys.key), chosen: true }),
        given => {
            let message =
                format!("--key names {given} column(s), but the index's key has {}", own.len());
            Err(Error::new(ErrorKind::InvalidArgument, message)
                .with_detail(format!("The index's key is ({}).", own.join(", "))))
        }
    }
}

fn intersect(index: &mut Index, table: Table) -> Result<()> {
    let matches = index.intersect(&table.rows)?;
    print_rows(&table, &[], matches.into_iter().map(|row| (row, Row::new())))
}

fn join(index: &mut Index, table: Table, columns: &[String]) -> Result<()> {
    let granted: Vec<String> = index.columns().map(|column| column.name.clone()).collect();
    let columns = borrowed(if columns.is_empty() { &granted } else { columns });
    print_rows(&table, &columns, index.join(&table.rows, &columns)?)
}

/// Prints rows of the file, under its header if it has one, with the owner's columns appended.
fn print_rows<'a>(
    table: &Table,
    columns: &[&str],
    rows: impl IntoIterator<Item = (&'a input::Row, Row)>,
) -> Result<()> {
    print(|out| {
        if let Some(header) = &table.header {
            let titles = header.iter().map(Option::as_deref);
            csv::write_record(out, titles.chain(columns.iter().copied().map(Some)))?;
        }
        let mut records = table.records();
        for (row, appended) in rows {
            let fields = records.at(row.offset);
            let own = fields.iter().map(Option::as_deref);
            csv::write_record(out, own.chain(appended.iter().map(Option::as_deref)))?;
        }
        Ok(())
    })
}

fn borrowed(names: &[String]) -> Vec<&str> {
    names.iter().map(String::as_str).collect()
}

/// A reader that stops early, as `head` does, is no failure.
fn print(write: impl FnOnce(&mut BufWriter<StdoutLock>) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::new(ErrorKind::Io, format!("could not write the answer: {cause}")))
        }
        _ => Ok(()),
    }
}

fn report(severity: &str, error: &Error) {
    note(format!("pgpsi: {severity}: {error}"));
    for (label, text) in [("DETAIL", error.detail()), ("HINT", error.hint())] {
        if let Some(text) = text {
            note(format!("{label}: {text}"));
        }
    }
}

fn report_stats(client: &Client, started: Instant) {
    let traffic = client.traffic();
    let fields = [
        ("protocol", client.last_protocol().map_or("null".into(), |name| format!("\"{name}\""))),
        ("bytes_sent", traffic.bytes_sent.to_string()),
        ("bytes_received", traffic.bytes_received.to_string()),
        ("round_trips", traffic.round_trips.to_string()),
        ("seconds", format!("{:.4}", started.elapsed().as_secs_f64())),
    ];
    note(format!("{{{}}}", fields.map(|(name, value)| format!("\"{name}\": {value}")).join(", ")));
}

/// Writes a line to standard error. The server's words may be in it, so no control codes are.
fn note(line: String) {
    let line = line.replace(|c: char| c.is_control() && c != '\n' && c != '\t', "?");
    // There is nowhere left to report a failure to.
    let _ = writeln!(io::stderr(), "{line}");
}

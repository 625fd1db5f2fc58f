//! `pgpsi`: private queries from a shell.

mod arguments;
mod connection;
mod describe;
mod input;
mod interrupt;
mod output;
mod progress;
mod query;
mod record;
mod report;
mod tuning;

use std::process::ExitCode;
use std::time::Instant;

use pgpsi::driver::Canceller;
use pgpsi::{Client, Error, ErrorKind, Index, QueryKind, Result};

use arguments::{Arguments, Asking, Command};
use input::Input;
use output::Destination;
use query::Job;

const WITHHELD: u8 = 3;

fn main() -> ExitCode {
    let started = Instant::now();
    let Arguments { command, asking } = Arguments::of_process();
    interrupt::listen();
    let mut session = Session { options: &asking, client: None };
    let outcome = session.run(&command);
    interrupt::give_way();
    progress::end();
    if let Some(cause) = session.client.as_mut().and_then(Client::take_cache_error) {
        let warning = Error::new(ErrorKind::Io, format!("could not keep the filter: {cause}"));
        report::warning(
            &warning.with_hint("Name a directory that you can write with --cache-dir."),
        );
    }
    if let Err(error) = &outcome {
        report::error(error);
    }
    if let Some(client) = session.client.filter(|_| asking.stats) {
        report::stats(&client, started);
    }
    match outcome.map_err(|error| error.kind()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(ErrorKind::Withheld) => WITHHELD.into(),
        Err(_) => ExitCode::FAILURE,
    }
}

/// One run of the command, whose client outlives any error.
struct Session<'a> {
    options: &'a Asking,
    client: Option<Client>,
}

impl Session<'_> {
    fn run(&mut self, command: &Command) -> Result<()> {
        let job = |kind, query| Job { kind, query, columns: &[], weight: None, invert: false };
        let job = match command {
            Command::Intersect { query, invert } => {
                Job { invert: *invert, ..job(QueryKind::Intersect, query) }
            }
            Command::Join { query, columns } => Job { columns, ..job(QueryKind::Join, query) },
            Command::Count { query } => job(QueryKind::Count, query),
            Command::Sum { query, columns, weight } => {
                let kind = if weight.is_some() { QueryKind::WeightedSum } else { QueryKind::Sum };
                Job { columns, weight: weight.as_deref(), ..job(kind, query) }
            }
            Command::Describe { index, for_keys } => {
                let protocol = self.options.protocol.0;
                let (index, _) = self.open(index)?;
                return print(&describe::text(&index, *for_keys, protocol));
            }
            Command::Completions { shell } => return print(&Arguments::completions(*shell)),
        };
        let destination = Destination::open(job.query.writing.output.as_deref())?;
        let input = Input::open(&job.query.file, &job.query.reading)?;
        let (index, canceller) = self.open(&job.query.index)?;
        job.run(input, index, canceller, destination)
    }

    fn open(&mut self, name: &str) -> Result<(Index<'_>, Option<Canceller>)> {
        progress::end();
        let (client, canceller) = connection::connect(self.options)?;
        // Looking an index up may wait for a lock.
        interrupt::cancelling(canceller.clone());
        let index = self.client.insert(client).index(name);
        interrupt::cancelling(None);
        Ok((index?.with_protocol(self.options.protocol.0), canceller))
    }
}

fn print(text: &str) -> Result<()> {
    Destination::open(None)?.write(|out| out.write_all(text.as_bytes()).map_err(output::failed))
}

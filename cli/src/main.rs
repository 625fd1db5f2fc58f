//! `pgpsi`: private queries from a shell.

mod answer;
mod arguments;
mod column_type;
mod connection;
mod describe;
mod escape;
mod input;
mod interrupt;
mod list;
mod marks;
mod message;
mod output;
mod progress;
mod query;
mod record;
mod report;
mod tuning;
mod watch;

use std::num::NonZeroU32;
use std::process::ExitCode;
use std::time::Instant;

use pgpsi_core::query::QueryKind;
use pgpsi_core::{Error, ErrorKind, Result};
use pgpsi_driver::Driver;

use answer::Kept;
use arguments::{Arguments, Asking, Command};
use connection::Server;
use input::Input;
use output::Destination;
use query::Job;
use watch::State;

const WITHHELD: u8 = 3;

fn main() -> ExitCode {
    let started = Instant::now();
    let Arguments { command, asking } = Arguments::of_process();
    interrupt::listen();
    let mut session = Session { options: &asking, client: None };
    let outcome = session.run(&command);
    interrupt::give_way();
    progress::end();
    if let Some(cause) = session.client.as_mut().and_then(Driver::take_cache_error) {
        let warning = Error::new(ErrorKind::Io, format!("could not keep the filter: {cause}"));
        message::warning(
            &warning.with_hint("Name a directory that you can write with --cache-dir."),
        );
    }
    if let Err(error) = &outcome {
        message::error(error);
    }
    if let Some(client) = session.client.filter(|_| asking.stats) {
        message::stats(&client, started, command.jobs().is_some());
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
    client: Option<Driver>,
}

impl Session<'_> {
    fn run(&mut self, command: &Command) -> Result<()> {
        let job = match command {
            Command::Intersect { query, invert, watch, others, .. } => Job {
                kept: if *invert { Kept::Unmatched } else { Kept::Matched },
                others: &others.or,
                state: watch.as_deref().map(State::open).transpose()?,
                ..Job::new(QueryKind::Intersect, query)
            },
            Command::Join { query, columns, left, others, .. } => Job {
                kept: if *left { Kept::All } else { Kept::Matched },
                others: &others.or,
                columns,
                ..Job::new(QueryKind::Join, query)
            },
            Command::Count { query, spending, .. } => {
                Job { epsilon: spending.epsilon, ..Job::new(QueryKind::Count, query) }
            }
            Command::Sum { query, columns, weight, spending, .. } => {
                let kind = if weight.is_some() { QueryKind::WeightedSum } else { QueryKind::Sum };
                let (weight, epsilon) = (weight.as_deref(), spending.epsilon);
                Job { columns, weight, epsilon, ..Job::new(kind, query) }
            }
            Command::Report { query, reporting, .. } => {
                Job { report: Some(reporting.request()?), ..Job::new(QueryKind::Count, query) }
            }
            Command::Sample { query, size } => {
                Job { sample_size: size.get(), ..Job::new(QueryKind::Sample, query) }
            }
            Command::Describe { index, for_keys } => {
                let protocol = self.options.protocol.0;
                let mut server = self.connect(command)?;
                let description = server.describe(index)?;
                let index = server.index(&description);
                return print(&describe::text(&index, *for_keys, protocol));
            }
            Command::List => {
                let (client, _) = connection::connect(self.options)?;
                return print(&list::text(self.client.insert(client))?);
            }
            Command::Completions { shell } => return print(&Arguments::completions(*shell)),
        };
        let destination = output::open(&job.query.writing)?;
        job.state.iter().try_for_each(|state| state.require_apart_from(&destination))?;
        let input = Input::open(&job.query.file, &job.query.reading)?;
        job.run(input, self.connect(command)?, destination)
    }

    fn connect(&mut self, command: &Command) -> Result<Server<'_>> {
        progress::end();
        let (client, canceller) = connection::connect(self.options)?;
        let (protocol, jobs) = (self.options.protocol.0, command.jobs().unwrap_or(NonZeroU32::MIN));
        Ok(Server { client: self.client.insert(client), canceller, protocol, jobs })
    }
}

fn print(text: &str) -> Result<()> {
    let out = Destination::open(None)?;
    out.write(|out| out.write_all(text.as_bytes()).map_err(output::failed)).map(drop)
}

//! The command's connection: a password from the terminal, and traffic as progress.

use std::io;
use std::num::NonZeroU32;

use nix::sys::signal::Signal;
use pgpsi_core::Result;
use pgpsi_core::grant::Description;
use pgpsi_core::protocol::Protocol;
use pgpsi_driver::{
    Canceller, Driver, IndexHandle, Libpq, PartHosts, Statement, Transport, wait_in_poll,
};

use crate::arguments::Asking;
use crate::{interrupt, progress};

/// A connection whose statements an interrupt cancels.
pub struct Server<'a> {
    pub client: &'a mut Driver,
    pub canceller: Option<Canceller>,
    pub protocol: Option<Protocol>,
    pub jobs: NonZeroU32,
}

impl Server<'_> {
    pub fn describe(&mut self, index: &str) -> Result<Description> {
        // Looking an index up may wait for a lock.
        interrupt::cancelling(self.canceller.clone());
        let description = self.client.describe(index);
        interrupt::cancelling(None);
        description
    }

    pub fn index(&mut self, description: &Description) -> IndexHandle<'_> {
        self.client.described(description.clone()).with_protocol(self.protocol).with_jobs(self.jobs)
    }

    /// Runs one query, which is to call what it is given once it is planned.
    pub fn ask<T>(
        &mut self,
        description: &Description,
        query: impl FnOnce(&mut IndexHandle, &dyn Fn(u64)) -> Result<T>,
    ) -> Result<T> {
        let canceller = self.canceller.clone();
        progress::begin("planning", None);
        let outcome = query(&mut self.index(description), &|estimated_bytes| {
            progress::begin("asking", Some(estimated_bytes));
            interrupt::cancelling(canceller.clone());
        });
        interrupt::cancelling(None);
        outcome
    }
}

pub fn connect(options: &Asking) -> Result<(Driver, Option<Canceller>)> {
    let conninfo = options.dbname.as_deref().unwrap_or("");
    let given = options.password.then(|| prompt("Password: ")).flatten();
    let may_ask = !options.no_password && given.is_none();
    let ask = |user: &str| may_ask.then(|| prompt(&format!("Password for user {user}: ")))?;
    let mut connection = Libpq::connect_asking(conninfo, given.as_deref(), ask, wait_in_poll)?;
    let canceller = connection.canceller();
    let mut client = Driver::over(Watched(connection));
    if let Some(threads) = options.threads {
        client = client.with_threads(threads);
    }
    if options.cache_dir.is_some() {
        client = client.with_cache_dir(options.cache_dir.clone());
    }
    Ok((client, canceller))
}

/// `None` without a terminal. Standard input is never read, as it may hold the keys.
fn prompt(words: &str) -> Option<String> {
    progress::end();
    match rpassword::prompt_password(words) {
        Err(cause) if cause.kind() == io::ErrorKind::Interrupted => interrupt::quit(Signal::SIGINT),
        password => password.ok(),
    }
}

fn carried(bytes: usize) {
    interrupt::give_way();
    progress::advance(bytes);
}

struct Watched(Libpq);

impl Transport for Watched {
    fn send(&mut self, statement: Statement) -> Result<()> {
        carried(statement.parameters.iter().map(|bytes| bytes.len()).sum());
        self.0.send(statement)
    }

    fn receive(&mut self) -> Result<Vec<u8>> {
        self.0.receive().inspect(|reply| progress::advance(reply.len()))
    }

    fn origin(&self) -> Vec<u8> {
        self.0.origin()
    }

    fn connect_to_primary(&mut self) -> Result<Box<dyn Transport + Send>> {
        self.0.connect_to_primary()
    }

    fn part_hosts(&mut self, index: &str) -> Result<Box<dyn PartHosts>> {
        let servers = self.0.servers(index)?.with_progress(carried);
        interrupt::cancelling_parts(servers.clone());
        Ok(Box::new(servers))
    }
}

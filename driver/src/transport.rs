//! The SQL that carries a query, over any connection that can run it.
//!
//! ```text
//! BEGIN; psi.open(index, request); COMMIT AND CHAIN; psi.exchange(message)...; COMMIT
//! ```
//!
//! The first commit charges and audits the query, and the server answers only
//! after it, so that a client cannot take an answer and roll back the record of
//! having asked. Nothing waits for that commit: it travels with the first message.
//!
//! A standby cannot charge. Before that commit it gives a nonce, for which the
//! client fetches a [ticket](pgpsi_core::grant::Nonce) from the primary.

use std::collections::VecDeque;
use std::ops::AddAssign;

use pgpsi_core::grant::{Description, Step, no_primary};
use pgpsi_core::host::Host;
use pgpsi_core::run::{Hosts, Plan, Question, Received};
use pgpsi_core::wire::Channel;
use pgpsi_core::{Error, ErrorKind, Result};

use crate::statements as sql;

/// One SQL statement with its parameters, which are sent in binary form.
#[derive(Clone, Copy)]
pub struct Statement<'a> {
    pub sql: &'static str,
    pub parameters: &'a [&'a [u8]],
}

/// A connection to the owner's server, idle and with UTF-8 as its client encoding.
pub trait Transport {
    /// Sends a statement, if possible without waiting for earlier results.
    fn send(&mut self, statement: Statement) -> Result<()>;

    /// The result of the oldest statement not yet received: the one value
    /// that it returned, in binary form, or no bytes if it returned none.
    fn receive(&mut self) -> Result<Vec<u8>>;

    /// Tells this server and database from others, by nothing that the server has said.
    fn origin(&self) -> Vec<u8>;

    /// A second connection with the same settings, to whichever of its hosts is the primary.
    fn connect_to_primary(&mut self) -> Result<Box<dyn Transport + Send>> {
        Err(Error::new(ErrorKind::Connection, "this connection has no other host"))
    }

    /// All of its hosts, with the same settings, for one query of an index that runs in parts.
    fn part_hosts(&mut self, _index: &str) -> Result<Box<dyn PartHosts>> {
        Err(Error::new(ErrorKind::Unsupported, "this connection cannot run a query in parts"))
    }
}

/// Where the parts of a query run.
pub trait PartHosts: Hosts {
    /// The sum over all of their connections.
    fn carried(&self) -> Traffic;
}

/// What a connection has carried, apart from PostgreSQL's own framing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// Bytes of messages to the server.
    pub bytes_sent: u64,
    /// Bytes of messages from the server.
    pub bytes_received: u64,
    /// Times that the client waited; messages in flight together count once.
    pub round_trips: u64,
}

impl AddAssign for Traffic {
    fn add_assign(&mut self, other: Self) {
        self.bytes_sent += other.bytes_sent;
        self.bytes_received += other.bytes_received;
        self.round_trips += other.round_trips;
    }
}

/// A transport, and the account of what is in flight on it.
pub(super) struct SqlChannel {
    transport: Box<dyn Transport + Send>,
    traffic: Traffic,
    /// For each statement in flight, whether its result is a reply to hand on.
    in_flight: VecDeque<bool>,
    /// How many of them were already in flight during the last wait.
    overlapped: usize,
}

impl SqlChannel {
    pub(super) fn new(transport: Box<dyn Transport + Send>) -> Self {
        Self { transport, traffic: Traffic::default(), in_flight: VecDeque::new(), overlapped: 0 }
    }

    pub(super) fn traffic(&self) -> Traffic {
        self.traffic
    }

    pub(super) fn origin(&self) -> Vec<u8> {
        self.transport.origin()
    }

    /// The encoded description of an index.
    pub(super) fn describe(&mut self, index: &str) -> Result<Vec<u8>> {
        self.look_up(sql::DESCRIBE, &[index.as_bytes()])
    }

    /// The result of [`sql::LIST`].
    pub(super) fn list(&mut self) -> Result<Vec<u8>> {
        self.look_up(sql::LIST, &[])
    }

    /// Runs a plan up to its last message. If it has parts, they get connections of their own.
    pub(super) fn exchange<Q: Question>(
        &mut self,
        description: &Description,
        plan: Plan<Q>,
        host: &dyn Host,
    ) -> Result<Received<Q::Answer>> {
        if plan.request().step != Step::Whole {
            let hosts = self.transport.part_hosts(&description.index.name)?;
            let received = plan.exchange_in_parts(&*hosts, host);
            self.traffic += hosts.carried();
            return received;
        }
        let (request, needs_ticket) = (plan.request().encode(), description.budget.needs_ticket);
        let talk = |channel: &mut Self| plan.exchange(channel, host);
        self.query(&description.index.name, &request, needs_ticket, talk)
    }

    fn look_up(&mut self, sql: &'static str, parameters: &[&[u8]]) -> Result<Vec<u8>> {
        self.post(sql, parameters, true)?;
        self.receive().map_err(|error| match error.sqlstate() {
            // No schema psi, or no such function or view in it.
            "3F000" | "42883" | "42P01" => Error::new(
                ErrorKind::Unsupported,
                "pg_psi is not installed in this database",
            )
            .with_hint(
                "Check the database's name. A superuser there can run CREATE EXTENSION pg_psi.",
            ),
            _ => error,
        })
    }

    /// Opens a query, lets `run` exchange its messages, and leaves the connection idle.
    pub(super) fn query<T>(
        &mut self,
        index: &str,
        request: &[u8],
        needs_ticket: bool,
        run: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.in_transaction(|channel| {
            channel.post(sql::OPEN, &[index.as_bytes(), request], false)?;
            if needs_ticket {
                channel.pay_by_ticket(index, request)?;
            }
            channel.post(sql::COMMIT_AND_CHAIN, &[], false)?;
            run(channel)
        })
    }

    fn in_transaction<T>(&mut self, run: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let answer = self.post(sql::BEGIN, &[], false).and_then(|()| run(self));
        // A failure ends as a success does, or the server would learn that the
        // client found fault with a reply. A failed transaction rolls back.
        let mut ended = self.post(sql::COMMIT, &[], false);
        while !self.in_flight.is_empty() {
            ended = ended.and(self.next_result().map(drop));
        }
        answer.and_then(|answer| ended.map(|()| answer))
    }

    /// Has the primary charge the request that is open here.
    fn pay_by_ticket(&mut self, index: &str, request: &[u8]) -> Result<()> {
        self.post(sql::NONCE, &[], true)?;
        let nonce = self.receive()?;
        // The server is the primary, or this grant has no budget.
        if nonce.is_empty() {
            return Ok(());
        }
        let primary = self.transport.connect_to_primary();
        let unreached = |cause: Error| match cause.kind() {
            ErrorKind::Canceled => cause,
            _ => no_primary(index, cause.message()),
        };
        let mut primary = Self::new(primary.map_err(unreached)?);
        primary.traffic = self.traffic;
        let ticket = primary.in_transaction(|primary| {
            primary.post(sql::OPEN_FOR_STANDBY, &[index.as_bytes(), request, &nonce], false)?;
            primary.post(sql::COMMIT_AND_CHAIN, &[], false)?;
            primary.post(sql::TICKET, &[], true)?;
            primary.receive()
        });
        self.traffic = primary.traffic;
        self.post(sql::REDEEM, &[&ticket?], false)
    }

    fn post(&mut self, sql: &'static str, parameters: &[&[u8]], has_reply: bool) -> Result<()> {
        self.transport.send(Statement { sql, parameters })?;
        self.traffic.bytes_sent += parameters.iter().map(|bytes| bytes.len() as u64).sum::<u64>();
        self.in_flight.push_back(has_reply);
        Ok(())
    }

    /// The next result, if it is a reply.
    fn next_result(&mut self) -> Result<Option<Vec<u8>>> {
        if self.overlapped == 0 {
            self.traffic.round_trips += 1;
            self.overlapped = self.in_flight.len();
        }
        let is_reply = self.in_flight.pop_front().expect("a statement is in flight");
        self.overlapped -= 1;
        let result = self.transport.receive()?;
        self.traffic.bytes_received += result.len() as u64;
        Ok(is_reply.then_some(result))
    }
}

impl Channel for SqlChannel {
    fn send(&mut self, message: &[u8]) -> Result<()> {
        self.post(sql::EXCHANGE, &[message], true)
    }

    fn receive(&mut self) -> Result<Vec<u8>> {
        loop {
            if let Some(reply) = self.next_result()? {
                return Ok(reply);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::{self, Receiver, Sender};

    use super::*;

    /// Echoes each statement's last parameter, and fails if that is `fail`.
    struct Echo {
        results: VecDeque<Vec<u8>>,
        log: Sender<&'static str>,
    }

    impl Transport for Echo {
        fn send(&mut self, statement: Statement) -> Result<()> {
            self.log.send(statement.sql).unwrap();
            self.results.push_back(statement.parameters.last().map_or(vec![], |p| p.to_vec()));
            Ok(())
        }

        fn receive(&mut self) -> Result<Vec<u8>> {
            let result = self.results.pop_front().unwrap();
            if result == b"fail" { Err(Error::remote("42501", None, "denied")) } else { Ok(result) }
        }

        fn origin(&self) -> Vec<u8> {
            Vec::new()
        }
    }

    fn channel() -> (SqlChannel, Receiver<&'static str>) {
        let (log, statements) = mpsc::channel();
        (SqlChannel::new(Box::new(Echo { results: VecDeque::new(), log })), statements)
    }

    #[test]
    fn messages_in_flight_together_cost_one_round_trip() {
        let (mut channel, _statements) = channel();
        let replies = channel.query("i", b"", false, |channel| {
            channel.send(b"a")?;
            channel.send(b"bb")?;
            let first = channel.receive()?;
            channel.send(b"c")?;
            let second = channel.receive()?;
            assert_eq!(channel.traffic().round_trips, 1);
            Ok([first, second, channel.receive()?].concat())
        });
        assert_eq!(replies.unwrap(), b"abbc");
        assert_eq!(channel.traffic(), Traffic { bytes_sent: 5, bytes_received: 4, round_trips: 3 });
    }

    #[test]
    fn a_refusal_is_reported_even_if_nothing_is_exchanged() {
        let (mut channel, _statements) = channel();
        assert_eq!(
            channel.query("i", b"fail", false, |_| Ok(())).unwrap_err().kind(),
            ErrorKind::Denied
        );
        assert_eq!(channel.describe("next").unwrap(), b"next");
    }

    #[test]
    fn the_server_cannot_tell_that_the_client_failed() {
        let statements = |outcome: Result<()>| {
            let (mut channel, statements) = channel();
            let failed = outcome.is_err();
            let ended = channel.query("i", b"", false, |channel| channel.send(b"a").and(outcome));
            assert_eq!(ended.is_err(), failed);
            statements.try_iter().collect::<Vec<_>>()
        };
        assert_eq!(statements(Err(Error::malformed("noise"))), statements(Ok(())));
    }
}

//! The owner's primary and standbys, as the places where the steps of a query in parts run.
//!
//! Each step has a connection of its own. A part is repeated only for what a server or the network
//! did, never for what the client found in a reply: a server could learn from that.

#![deny(unsafe_code)]

use std::collections::BTreeMap;
use std::fmt;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::{self, ThreadId};

use pgpsi_core::grant::{Description, Request};
use pgpsi_core::run::{Hosts, Talk};
use pgpsi_core::{Error, ErrorKind, Result};

use super::listed::Listed;
use super::{Canceller, Libpq, wait_in_poll};
use crate::driver::Driver;
use crate::transport::{PartHosts, SqlChannel, Statement, Traffic, Transport};

/// All the hosts of a connection string, for the queries of one index. Clones share their traffic,
/// and stop together and for good.
#[derive(Clone)]
pub struct Servers {
    listed: Arc<Listed>,
    index: String,
    poll: Option<(ThreadId, Poll)>,
    on_traffic: fn(usize),
    state: Arc<Mutex<State>>,
}

type Poll = Arc<dyn Fn() -> Result<()> + Send + Sync>;

#[derive(Default)]
struct State {
    is_stopped: bool,
    traffic: Traffic,
    /// Where the primary was last found.
    primary: Option<usize>,
    /// The hosts that have failed a part, and are tried last from then on.
    failed: Vec<usize>,
    /// Of the open connections, by their numbers.
    cancellers: BTreeMap<u64, Canceller>,
    connections: u64,
}

/// Why a step failed.
struct Failure {
    error: Error,
    /// Whether another host might do better.
    is_of_host: bool,
}

impl Servers {
    /// Takes `conninfo` and `password` as [`Libpq::connect_asking`] does, and the index's SQL name.
    /// It connects to nothing yet.
    pub fn new(conninfo: &str, password: Option<&str>, index: &str) -> Result<Self> {
        Ok(Self::of(Listed::new(conninfo, password)?, index))
    }

    pub(super) fn of(listed: Listed, index: &str) -> Self {
        let (listed, index) = (Arc::new(listed), index.into());
        Self { listed, index, poll: None, on_traffic: |_| {}, state: Arc::default() }
    }

    /// Calls `poll` while the thread that calls this waits for a server; an error ends the step.
    #[must_use]
    pub fn with_poll(self, poll: impl Fn() -> Result<()> + Send + Sync + 'static) -> Self {
        Self { poll: Some((thread::current().id(), Arc::new(poll))), ..self }
    }

    /// Tells `on_traffic` the bytes of each message and reply, on the thread that carries it.
    #[must_use]
    pub fn with_progress(self, on_traffic: fn(usize)) -> Self {
        Self { on_traffic, ..self }
    }

    /// A connection to the primary, for looking the index up. Its traffic is its own.
    pub fn driver(&self) -> Result<Driver> {
        Ok(Driver::over(self.primary(&Arc::default())?))
    }

    /// The index and the grant, as the primary has them now.
    pub fn describe(&self) -> Result<Description> {
        self.driver()?.describe(&self.index)
    }

    /// The sum over all steps that have ended, failed ones too.
    pub fn traffic(&self) -> Traffic {
        self.state().traffic
    }

    /// One for each connection that is open now.
    pub fn cancellers(&self) -> Vec<Canceller> {
        self.state().cancellers.values().cloned().collect()
    }

    fn primary(&self, fault: &Fault) -> Result<Line> {
        let (first, count) = (self.state().primary.unwrap_or(0), self.listed.count());
        let mut causes = Vec::new();
        for host in (first..count).chain(0..first) {
            match self.connect(host, "primary", fault) {
                Ok(line) => {
                    self.state().primary = Some(host);
                    return Ok(line);
                }
                Err(error) if error.kind() == ErrorKind::Connection => {
                    causes.push(error.message().to_owned());
                }
                Err(error) => return Err(error),
            }
        }
        let message = format!("could not connect to the primary: {}", causes.join("\n"));
        Err(Error::new(ErrorKind::Connection, message)
            .with_hint("A query in parts starts on the primary, so list that among your hosts."))
    }

    fn connect(&self, host: usize, target: &str, fault: &Fault) -> Result<Line> {
        self.require_going()?;
        let servers = self.clone();
        let wait = move |socket: BorrowedFd, writing| {
            servers.require_going().and_then(|()| wait_in_poll(socket, writing))
        };
        let mut libpq = self.listed.connect(host, target, Arc::new(wait))?;
        let mut state = self.state();
        state.connections += 1;
        let number = state.connections;
        state.cancellers.extend(libpq.canceller().map(|canceller| (number, canceller)));
        let (may_lag, servers, fault) =
            (target != "primary" && !libpq.is_primary(), self.clone(), fault.clone());
        Ok(Line { libpq, number, may_lag, in_flight: 0, servers, fault })
    }

    /// The host whose turn a part is. If that has failed, the best of those that the part has not
    /// tried. Other parts keep their hosts, or it would depend on timing whether some stay idle.
    fn turn(&self, part: usize, tried: &[usize], spares_primary: bool) -> Option<usize> {
        let (state, listed) = (self.state(), 0..self.listed.count());
        let is_spared = |host: &usize| spares_primary && state.primary == Some(*host);
        let is_last = |host: &usize| state.failed.contains(host) || is_spared(host);
        let untried = listed.clone().filter(|host| !tried.contains(host));
        let (last, first): (Vec<_>, Vec<_>) = untried.partition(is_last);
        let best = if first.is_empty() { last } else { first };

        let in_turn = Vec::from_iter(listed.filter(|host| !is_spared(host)));
        let own = in_turn.iter().cycle().nth(part).filter(|host| best.contains(host));
        // The hosts at the end of the list have the fewest parts of their own.
        let round = part / in_turn.len().max(1);
        own.or_else(|| best.iter().rev().cycle().nth(round)).copied()
    }

    fn run(
        &self,
        connect: impl FnOnce(&Fault) -> Result<Line>,
        request: &Request,
        talk: Talk,
    ) -> Result<(), Failure> {
        let fault = Fault::default();
        let line = connect(&fault).map_err(|error| Failure {
            is_of_host: error.kind() == ErrorKind::Connection,
            error,
        })?;
        let mut channel = SqlChannel::new(Box::new(line));
        let may_need_ticket = request.is_metered_part();
        let mut has_talked = false;
        let outcome = channel.query(&self.index, &request.encode(), may_need_ticket, |open| {
            talk(open).inspect(|()| has_talked = true)
        });
        self.state().traffic += channel.traffic();
        // The last commit writes nothing, so a step that lacks only that need not be paid for again.
        if has_talked {
            return Ok(());
        }
        outcome.map_err(|error| {
            let is_same = |first: &Error| {
                (first.sqlstate(), first.message()) == (error.sqlstate(), error.message())
            };
            let is_of_host =
                fault.get().is_some_and(|first| first.is_of_host && is_same(&first.error));
            Failure { error, is_of_host }
        })
    }

    fn require_going(&self) -> Result<()> {
        if self.state().is_stopped {
            return Err(Error::new(ErrorKind::Canceled, "the query has been stopped"));
        }
        let own = self.poll.iter().find(|(thread, _)| *thread == thread::current().id());
        own.map_or(Ok(()), |(_, poll)| poll())
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Hosts for Servers {
    fn on_primary(&self, request: &Request, talk: Talk) -> Result<()> {
        self.run(|fault| self.primary(fault), request, talk).map_err(|failure| failure.error)
    }

    /// Each host is tried at most once.
    fn on_any(&self, request: &Request, talk: Talk) -> Result<()> {
        let spares_primary = matches!(&*self.listed.target, "standby" | "prefer-standby");
        let target = if spares_primary { "standby" } else { "any" };
        let (part, mut tried) = (request.task.part.number as usize, Vec::new());
        let mut errors = Vec::new();
        while let Some(host) = self.turn(part, &tried, spares_primary) {
            match self.run(|fault| self.connect(host, target, fault), request, talk) {
                Err(Failure { error, is_of_host: true }) => errors.push(error),
                outcome => return outcome.map_err(|failure| failure.error),
            }
            tried.push(host);
            let failed = &mut self.state().failed;
            failed.retain(|other| *other != host);
            failed.push(host);
        }
        if self.listed.target == "prefer-standby" {
            return self.on_primary(request, talk);
        }
        // What a server said tells more than that another could not be reached.
        let telling = errors.into_iter().min_by_key(|error| error.kind() == ErrorKind::Connection);
        Err(telling.expect("there is a host"))
    }

    fn stop(&self) {
        self.state().is_stopped = true;
    }
}

impl PartHosts for Servers {
    fn carried(&self) -> Traffic {
        self.traffic()
    }
}

impl fmt::Debug for Servers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (index, hosts) = (&self.index, self.listed.count());
        f.debug_struct("Servers").field("index", index).field("hosts", &hosts).finish()
    }
}

/// The first error that came over a step's connections.
type Fault = Arc<OnceLock<Failure>>;

/// One connection of a step.
struct Line {
    libpq: Libpq,
    number: u64,
    may_lag: bool,
    /// Statements whose results have not come.
    in_flight: usize,
    servers: Servers,
    fault: Fault,
}

impl Line {
    fn note(&self, error: &Error) {
        // A conflict with recovery is a serialization failure, as `Changed` is, or a deadlock.
        let is_of_recovery = error.kind() == ErrorKind::Changed || error.sqlstate() == "40P01";
        let is_of_host = error.kind() == ErrorKind::Connection || (self.may_lag && is_of_recovery);
        self.fault.get_or_init(|| Failure { error: error.clone(), is_of_host });
    }
}

impl Transport for Line {
    fn send(&mut self, statement: Statement) -> Result<()> {
        (self.servers.on_traffic)(statement.parameters.iter().map(|bytes| bytes.len()).sum());
        self.in_flight += 1;
        self.libpq.send(statement).inspect_err(|error| self.note(error))
    }

    fn receive(&mut self) -> Result<Vec<u8>> {
        let reply = self.libpq.receive().inspect_err(|error| self.note(error))?;
        self.in_flight -= 1;
        (self.servers.on_traffic)(reply.len());
        Ok(reply)
    }

    fn origin(&self) -> Vec<u8> {
        self.libpq.origin()
    }

    fn connect_to_primary(&mut self) -> Result<Box<dyn Transport + Send>> {
        Ok(Box::new(self.servers.primary(&self.fault)?))
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        let canceller = self.servers.state().cancellers.remove(&self.number);
        let is_abandoned = self.in_flight > 0 && self.servers.require_going().is_err();
        // A backend that waits for a lock does not notice that its client has gone. The request
        // may itself wait without limit, so nothing waits for it.
        if let Some(canceller) = canceller.filter(|_| is_abandoned) {
            _ = thread::Builder::new().spawn(move || canceller.cancel());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_take_turns_among_the_hosts_that_have_not_failed() {
        let servers = Servers::new("host=/a,/b,/c port=1", None, "i").unwrap();
        let turns = |tried: &[usize], spares_primary| {
            [0, 1, 2, 3].map(|part| servers.turn(part, tried, spares_primary).unwrap())
        };
        servers.state().primary = Some(0);
        assert_eq!(turns(&[], false), [0, 1, 2, 0]);
        assert_eq!(turns(&[], true), [1, 2, 1, 2]);
        servers.state().failed.push(1);
        assert_eq!(turns(&[], false), [0, 2, 2, 0]);
        assert_eq!(turns(&[], true), [2; 4]);
        assert_eq!(turns(&[0, 2], false), [1; 4]);
        assert_eq!(servers.turn(0, &[0, 1, 2], false), None);
    }

    #[test]
    fn only_the_parts_of_a_failed_host_move_and_the_others_share_them() {
        let servers = Servers::new("host=/a,/b,/c port=1", None, "i").unwrap();
        let turns = || [0, 1, 2, 3, 4, 5].map(|part| servers.turn(part, &[], false).unwrap());
        assert_eq!(turns(), [0, 1, 2, 0, 1, 2]);
        servers.state().failed.push(0);
        assert_eq!(turns(), [2, 1, 2, 1, 1, 2]);
    }

    #[test]
    fn no_password_is_shown() {
        for conninfo in [
            "host=/a password=top secret",
            "postgresql://u:secret%zz@%2Fa/db",
            "postgresql://u:secret@[::1/db",
            "postgresql://u:top@secret@localhost/db",
            "postgresql://u:secret/x@localhost/db",
            "host=/a,/b,/c port=1,2 password=secret",
        ] {
            let error = Servers::new(conninfo, None, "i").unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidArgument, "{conninfo}");
            assert!(!format!("{error:?}").contains("secret"), "{conninfo}");
        }
        let nowhere = tempfile::tempdir().unwrap();
        let conninfo = format!("host={} password=secret", nowhere.path().display());
        let servers = Servers::new(&conninfo, Some("secret"), "i").unwrap();
        let error = servers.describe().err().unwrap();
        assert_eq!(error.kind(), ErrorKind::Connection);
        assert!(!format!("{servers:?} {error:?}").contains("secret"));
    }
}

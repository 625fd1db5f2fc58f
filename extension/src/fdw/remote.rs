//! Connections to foreign servers, and the queries that go over them.
//!
//! A private query is a transaction of its own at the owner, so a connection is idle between
//! calls and takes no part in local transactions. It is out of the pool while it is in use: a
//! cancel or any other local error closes it by unwinding, which ends the owner's transaction.

use std::cell::RefCell;
use std::mem::ManuallyDrop;

use pgpsi_core::grant::Description;
use pgpsi_core::key::GivenKeys;
use pgpsi_core::protocol::Protocol;
use pgpsi_core::query::{MAX_KEYS, Wanted};
use pgpsi_core::run::{self, Plan, Question};
use pgpsi_core::{Condition, Error, ErrorKind, Result};
use pgpsi_driver::{Driver, Libpq};

use super::cache::Filters;
use super::options::{self, KEEP_CONNECTIONS, PASSWORD_REQUIRED};
use super::password;
use crate::host::Work;
use crate::pg::foreign::{self, Descriptor, Options, Server};
use crate::pg::{Oid, catalog, session};

thread_local! {
    /// Never dropped: at exit PostgreSQL can no longer be called, and the sockets close anyway.
    static IDLE: ManuallyDrop<RefCell<Vec<Connection>>> =
        const { ManuallyDrop::new(RefCell::new(Vec::new())) };
}

/// A foreign server, as one role reaches it.
pub struct Remote {
    name: String,
    route: Route,
    keeps_connection: bool,
    /// The connection, if it is not to outlast this.
    private: Option<Connection>,
    pub usage: Usage,
}

/// What has been asked and carried so far.
#[derive(Default)]
pub struct Usage {
    /// One for each query.
    pub protocols: Vec<Protocol>,
    pub keys: u64,
    /// The most local groups in a query, and the most that one key was in.
    pub own_groups: u32,
    pub seats: u32,
    pub bytes_sent: u64,
    pub bytes_received: u64,
    pub round_trips: u64,
}

/// All that decides whether a connection may be used again.
#[derive(Clone, PartialEq)]
struct Route {
    mapping: Oid,
    settings: Options,
    needs_password: bool,
}

struct Connection {
    route: Route,
    client: Driver,
    /// libpq's, and the two of its relay.
    _descriptors: [Descriptor; 3],
}

impl Remote {
    /// The server that a function's argument names, for the current user.
    pub fn named(name: &str) -> Result<Self> {
        let server = Server::usable(name);
        let handler =
            catalog::schema("psi").and_then(|psi| catalog::function_in(psi, "fdw_handler"));
        if handler != Some(server.handler) {
            let message = format!("server \"{name}\" does not use the psi wrapper");
            return Err(Condition::WrongObjectType.error(message));
        }
        Self::new(server, session::user())
    }

    pub fn new(server: Server, role: Oid) -> Result<Self> {
        let mapping = server.mapping(role);
        let needs_password = !session::is_superuser(role)
            && options::flag(&mapping.options, PASSWORD_REQUIRED, true)?;
        let keeps_connection = options::flag(&server.options, KEEP_CONNECTIONS, true)?;
        let mut settings = [server.options.0, mapping.options.0].concat();
        settings.retain(|(name, _)| name != KEEP_CONNECTIONS && name != PASSWORD_REQUIRED);
        Ok(Self {
            name: server.name,
            route: Route { mapping: mapping.oid, settings: Options(settings), needs_password },
            keeps_connection,
            private: None,
            usage: Usage::default(),
        })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Spends no budget.
    pub fn describe(&mut self, index: &str) -> Result<Description> {
        self.look_up(|client| client.describe(index))
    }

    /// The names of the indexes in a schema that the mapped role may ask.
    pub fn list(&mut self, schema: &str) -> Result<Vec<String>> {
        self.look_up(|client| client.list(schema))
    }

    /// Never retried: a server that can provoke a retry can learn from it.
    pub fn ask<Q: Question>(
        &mut self,
        description: &Description,
        question: &Q,
        keys: impl GivenKeys,
        protocol: Option<Protocol>,
    ) -> Result<Q::Answer> {
        description.index.require_current_rules()?;
        let plan = Plan::new(description, question, keys, protocol, Some(&Filters))?;
        let (usage, task) = (&mut self.usage, &plan.request().task);
        usage.protocols.push(plan.request().protocol);
        usage.keys += task.keys;
        usage.own_groups = usage.own_groups.max(task.own_groups);
        usage.seats = usage.seats.max(task.seats);
        let connection = self.take_idle().map_or_else(|| self.connect(), Ok)?;
        self.using(connection, |client| client.run(description, plan, &Work::Query))
    }

    /// For calls that involve no keys, and so can find out that an idle connection has died.
    fn look_up<T>(&mut self, call: impl Fn(&mut Driver) -> Result<T>) -> Result<T> {
        if let Some(connection) = self.take_idle() {
            match self.using(connection, &call) {
                Err(_) => drop(self.take_idle()),
                found => return found,
            }
        }
        self.using(self.connect()?, call)
    }

    fn using<T>(
        &mut self,
        mut connection: Connection,
        call: impl FnOnce(&mut Driver) -> Result<T>,
    ) -> Result<T> {
        let before = connection.client.traffic();
        let result = call(&mut connection.client);
        let after = connection.client.traffic();
        self.usage.bytes_sent += after.bytes_sent - before.bytes_sent;
        self.usage.bytes_received += after.bytes_received - before.bytes_received;
        self.usage.round_trips += after.round_trips - before.round_trips;
        // Kept after a failure too, or hanging up would tell the owner that an answer was withheld.
        if self.keeps_connection {
            IDLE.with(|idle| idle.borrow_mut().push(connection));
        } else {
            self.private = Some(connection);
        }
        result.map_err(|error| self.reported(error))
    }

    /// Also closes the connections whose mapping has been dropped, or has other settings now.
    fn take_idle(&mut self) -> Option<Connection> {
        let mut found = self.private.take();
        for connection in IDLE.with(|idle| idle.take()) {
            let Route { mapping, settings, .. } = &connection.route;
            let is_outdated = *mapping == self.route.mapping && *settings != self.route.settings;
            if connection.route == self.route {
                found = Some(connection);
            } else if !is_outdated && foreign::mapping_exists(*mapping) {
                IDLE.with(|idle| idle.borrow_mut().push(connection));
            }
        }
        found
    }

    fn connect(&self) -> Result<Connection> {
        let Route { settings, needs_password, .. } = &self.route;
        let failed = |cause: &str| {
            let message = format!("could not connect to server \"{}\"", self.name);
            Condition::CannotConnect.error(message).with_detail(cause)
        };
        // Without one, libpq would look for a password in this server's own files.
        if *needs_password && settings.get("password").is_none_or(str::is_empty) {
            return Err(password::required(
                "A role that is not a superuser needs one in its mapping.",
            ));
        }
        let acquire =
            || Descriptor::acquire().ok_or_else(|| failed("There are too many open files."));
        let descriptors = [acquire()?, acquire()?, acquire()?];
        let given = settings.0.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let settings: Vec<_> = given.chain([("fallback_application_name", "pg_psi")]).collect();
        let transport = Libpq::connect_with(&settings, foreign::wait)
            .map_err(|error| failed(error.message()))?;
        let client = Driver::over(password::Checked::new(transport, *needs_password)?);
        Ok(Connection { route: self.route.clone(), client, _descriptors: descriptors })
    }

    /// Names the server in a broken connection's error, and takes no SQLSTATE on trust.
    fn reported(&self, error: Error) -> Error {
        let state = error.sqlstate().as_bytes();
        let is_code = |byte: &u8| byte.is_ascii_digit() || byte.is_ascii_uppercase();
        let is_sound = state.len() == 5 && state.iter().all(is_code) && !state.starts_with(b"00");
        // Class 57P is a shutdown, which a client of this server must not take for its own.
        if is_sound && error.kind() != ErrorKind::Connection && !state.starts_with(b"57P") {
            return error;
        }
        let message = format!("lost the connection to server \"{}\"", self.name);
        Error::new(ErrorKind::Connection, message).with_detail(error.message())
    }
}

/// The protocol that a question about so many keys would run by.
pub fn choose(
    description: &Description,
    wanted: &Wanted,
    keys: u64,
    named: Option<Protocol>,
) -> Result<Protocol> {
    run::choose(description, wanted, keys.min(MAX_KEYS), named, Some(&Filters))
}

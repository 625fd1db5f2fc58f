//! Serving a partner: `psi.describe`, `psi.open` and `psi.exchange`, and a standby's tickets.
//!
//! A query is opened in one transaction and answered in the next. The commit of the first
//! charges and audits it, and only that commit arms it, so a client that has its answer cannot
//! roll either back. The state lives in this backend and dies with the second transaction.
//!
//! Each [step](pgpsi_core::grant::Step) of a query in parts is opened and answered in that way.

pub mod access;
pub mod allowance;
pub mod audit;
pub mod budget;
mod capacity;
pub mod confinement;
pub mod deadline;
mod exclusive;
pub mod former_names;
pub mod granting;
pub mod grants;
mod mark;
mod passes;
pub mod restore;

use std::cell::RefCell;
use std::time::Instant;

use pgpsi_core::grant::{Nonce, Request};
use pgpsi_core::run::Server;
use pgpsi_core::store::BuildId;
use pgpsi_core::wire::MAX_MESSAGE_BYTES;
use pgpsi_core::{Condition, Error, ErrorKind, Result};

use crate::host::Work;
use crate::index::OpenIndex;
use crate::pg::hooks::Stage;
use crate::pg::{Call, Oid, Snapshot, Value, session, settings};
use crate::schema::Schema;
use access::{Caller, Target};
use allowance::Allowance;
use deadline::Serving;

thread_local! {
    static QUERY: RefCell<Query> = const { RefCell::new(Query::None) };
}

#[derive(Default)]
enum Query {
    #[default]
    None,
    /// Waiting for its transaction to commit.
    Opened(Box<Allowance>),
    /// Charged and audited, if the commit goes through.
    Paid(Box<Allowance>),
    /// For the transaction that the committing statement, which began then, goes on to start.
    Armed {
        allowance: Box<Allowance>,
        statement_start: i64,
        since: Instant,
    },
    Running(Box<Allowance>, Box<Running>),
    Failed,
}

struct Running {
    server: Server,
    index: Oid,
    build: BuildId,
    snapshot: Snapshot,
}

/// `psi.describe`
pub fn describe(call: &Call) -> Result<Option<Value>> {
    let target = asked_index(call)?;
    let _serving = Serving::begin(&target)?;
    let ready = target.lock()?;
    let access = allowance::admit(&target, &ready)?;
    let budget = budget::describe(ready.open.schema, &target, &access);
    let mut description = target.describe(&ready, access.rights, &ready.snapshot)?;
    description.budget = budget;
    ready.describe_null_keys(&mut description)?;
    Ok(Some(description.encode()[..].into()))
}

/// `psi.open`, and with a nonce as its third argument `psi.open_for_standby`
pub fn open(call: &Call) -> Result<Option<Value>> {
    QUERY.take();
    if session::in_subtransaction() {
        return Err(Condition::NotReady.error("cannot open a psi query in a subtransaction"));
    }
    let target = asked_index(call)?;
    let request = Request::decode(bounded(call.required(1, "request")?)?.bytes())?;
    let nonce = || Nonce::decode(bounded(call.required(2, "nonce")?)?.bytes());
    let nonce = (call.argument_count() > 2).then(nonce).transpose()?;
    let _serving = Serving::begin(&target)?;
    QUERY.set(Query::Opened(Box::new(Allowance::new(target, request, nonce)?)));
    Ok(Some(Value::void()))
}

/// `psi.nonce`: empty if the opened query needs no ticket.
pub fn nonce(_: &Call) -> Result<Option<Value>> {
    let nonce = QUERY.with_borrow(|query| match query {
        Query::Opened(allowance) => Ok(allowance.nonce().map(Nonce::encode).unwrap_or_default()),
        _ => Err(not_open()),
    });
    Ok(Some(nonce?[..].into()))
}

/// `psi.ticket`
pub fn ticket(_: &Call) -> Result<Option<Value>> {
    let allowance = QUERY.take().into_armed()?;
    allowance.require_same_user()?;
    let _serving = Serving::begin(&allowance.target)?;
    Ok(Some(allowance.into_ticket()?[..].into()))
}

/// `psi.redeem`
pub fn redeem(call: &Call) -> Result<Option<Value>> {
    let Query::Opened(allowance) = QUERY.take() else { return Err(not_open()) };
    let _serving = Serving::begin(&allowance.target)?;
    let ticket = bounded(call.required(0, "ticket")?)?;
    QUERY.set(Query::Opened(Box::new(allowance.redeem(ticket.bytes())?)));
    Ok(Some(Value::void()))
}

/// `psi.exchange`
pub fn exchange(call: &Call) -> Result<Option<Value>> {
    // Only a reply puts the query back, so any error ends it, whoever catches that.
    let (mut allowance, running) = match QUERY.replace(Query::Failed) {
        Query::Running(allowance, running) => (allowance, Some(running)),
        query => (query.into_armed()?, None),
    };
    allowance.require_same_user()?;
    let _serving = Serving::begin(&allowance.target)?;
    let mut running = running.map_or_else(|| Running::start(&mut allowance), Ok)?;
    let message = bounded(call.required(0, "message")?)?;
    let reply = Value::from(&running.respond(&allowance, message.bytes())?[..]);
    QUERY.set(Query::Running(allowance, running));
    Ok(Some(reply))
}

pub fn transaction_ending(stage: Stage) -> Result<()> {
    QUERY.set(match (QUERY.take(), stage) {
        (Query::Opened(allowance), Stage::BeforeCommit) => Query::Paid(Box::new(allowance.pay()?)),
        (Query::Paid(allowance), Stage::Committed) => Query::Armed {
            allowance,
            statement_start: session::statement_start(),
            since: Instant::now(),
        },
        _ => Query::None,
    });
    Ok(())
}

impl Query {
    /// What was paid for, if this is the transaction that may use it.
    fn into_armed(self) -> Result<Box<Allowance>> {
        match self {
            Self::Armed { allowance, statement_start, since }
                if statement_start == session::transaction_start() =>
            {
                deadline::require_fresh(&allowance.target, since).map(|()| allowance)
            }
            Self::Failed => Err(Condition::NotReady
                .error("the psi query has failed")
                .with_hint("Open a new one.")),
            _ => Err(not_open()),
        }
    }
}

impl Running {
    /// Takes the locks, and then the snapshot.
    fn start(allowance: &mut Allowance) -> Result<Box<Self>> {
        let ready = allowance.target.lock()?;
        let (index, build) = (ready.open.oid(), ready.index.build);
        let (server, snapshot) = allowance.server(ready)?;
        Ok(Box::new(Self { server, index, build, snapshot }))
    }

    fn respond(&mut self, allowance: &Allowance, message: &[u8]) -> Result<Vec<u8>> {
        // The locks keep other sessions from changing the index, unless a savepoint released them.
        let open = OpenIndex::lock(Schema::get()?, self.index)
            .filter(|open| open.still_serves(self.build))
            .ok_or_else(|| {
                Error::new(ErrorKind::Changed, "the index was rebuilt or dropped during the query")
                    .with_hint("Run the query again.")
            })?;
        allowance.require_still_granted(&open)?;
        self.server.respond(message, &mut open.storage(&self.snapshot), &Work::Query)
    }
}

/// The index that a call's first argument names, if this connection may ask about any.
fn asked_index(call: &Call) -> Result<Target> {
    if settings::requires_ssl() && !session::is_local_or_encrypted() {
        return Err(Condition::Unencrypted
            .error("cannot serve a psi query from another host without encryption")
            .with_detail("Whoever is on the path could falsify the answer, or take the session.")
            .with_hint(
                "Connect with sslmode=verify-full, once the server has ssl = on. Where the \
                 network is encrypted by other means, a superuser can set psi.require_ssl = off.",
            ));
    }
    let name = call.required(0, "index")?.text().into_owned();
    Target::resolve(&name, Caller::Remote)
        .map_err(|error| confinement::hide_existence(&name, error))
}

fn not_open() -> Error {
    Condition::NotReady
        .error("no psi query is open")
        .with_hint("Call psi.open, then COMMIT AND CHAIN, then psi.exchange.")
}

/// Refuses a message by its size, before it is fetched or decompressed.
fn bounded(message: Value) -> Result<Value> {
    if message.size() <= MAX_MESSAGE_BYTES {
        return Ok(message);
    }
    Err(Error::new(ErrorKind::Limit, "psi message is too large").with_detail(format!(
        "It has {} bytes, and the limit is {MAX_MESSAGE_BYTES}.",
        message.size()
    )))
}

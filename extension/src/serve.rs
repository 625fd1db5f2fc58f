//! Serving a partner: `psi.describe`, `psi.open` and `psi.exchange`.
//!
//! A query is opened in one transaction and answered in the next. Only a real commit of the
//! first arms it, so whatever opening records cannot be rolled back by a client that has its
//! answer. The state lives in this backend and dies with the second transaction.

use std::cell::RefCell;

use pgpsi::protocol::{MAX_MESSAGE_BYTES, Request, Server};
use pgpsi::store::BuildId;
use pgpsi::{Error, ErrorKind, Result};

use crate::access::{Caller, Target};
use crate::errors::State;
use crate::host::Work;
use crate::index::OpenIndex;
use crate::pg::hooks::Stage;
use crate::pg::{Call, Oid, Snapshot, Value, session};
use crate::schema::Schema;

thread_local! {
    static QUERY: RefCell<Query> = const { RefCell::new(Query::None) };
}

#[derive(Default)]
enum Query {
    #[default]
    None,
    /// Waiting for its transaction to commit.
    Opened(Allowance),
    /// For the transaction that the committing statement, which began then, goes on to start.
    Armed(Allowance, i64),
    Running(Box<Running>),
    Failed,
}

/// The right to have one request answered.
struct Allowance {
    target: Target,
    request: Request,
    user: Oid,
}

struct Running {
    server: Server,
    index: Oid,
    build: BuildId,
    snapshot: Snapshot,
    user: Oid,
}

/// `psi.describe`
pub fn describe(call: &Call) -> Result<Option<Value>> {
    let target = Target::resolve(&call.required(0, "index")?.text(), Caller::Remote)?;
    let ready = target.lock()?;
    let description = target.describe(&ready, &Snapshot::latest())?;
    Ok(Some(description.encode()[..].into()))
}

/// `psi.open`
pub fn open(call: &Call) -> Result<Option<Value>> {
    QUERY.take();
    if session::in_subtransaction() {
        return Err(State::NotReady.error("cannot open a psi query in a subtransaction"));
    }
    let target = Target::resolve(&call.required(0, "index")?.text(), Caller::Remote)?;
    let request = Request::decode(bounded(call.required(1, "request")?)?.bytes())?;
    let ready = target.lock()?;
    request.authorize(&target.describe(&ready, &Snapshot::latest())?)?;
    QUERY.set(Query::Opened(Allowance { target, request, user: session::user() }));
    Ok(Some(Value::void()))
}

/// `psi.exchange`
pub fn exchange(call: &Call) -> Result<Option<Value>> {
    // Only a reply puts the query back, so any error ends it, whoever catches that.
    let mut running = match QUERY.replace(Query::Failed) {
        Query::Running(running) => running,
        Query::Armed(allowance, at) if at == session::transaction_start() => start(allowance)?,
        Query::Failed => {
            return Err(State::NotReady
                .error("the psi query has failed")
                .with_hint("Open a new one."));
        }
        _ => {
            return Err(State::NotReady
                .error("no psi query is open")
                .with_hint("Call psi.open, then COMMIT AND CHAIN, then psi.exchange."));
        }
    };
    let message = bounded(call.required(0, "message")?)?;
    let reply = running.respond(message.bytes())?;
    let reply = Value::from(&reply[..]);
    QUERY.set(Query::Running(running));
    Ok(Some(reply))
}

pub fn transaction_ending(stage: Stage) {
    QUERY.set(match (QUERY.take(), stage) {
        (opened @ Query::Opened(_), Stage::BeforeCommit) => opened,
        (Query::Opened(allowance), Stage::Committed) => {
            Query::Armed(allowance, session::statement_start())
        }
        _ => Query::None,
    });
}

/// Takes the locks and then the snapshot, and checks the grant again: time has passed.
fn start(Allowance { target, request, user }: Allowance) -> Result<Box<Running>> {
    require_user(user)?;
    let ready = target.lock()?;
    let snapshot = Snapshot::latest();
    let description = target.describe(&ready, &snapshot)?;
    let (index, build) = (ready.open.oid(), ready.index.build);
    let server = Server::new(request, &description, ready.index)?;
    Ok(Box::new(Running { server, index, build, snapshot, user }))
}

impl Running {
    fn respond(&mut self, message: &[u8]) -> Result<Vec<u8>> {
        require_user(self.user)?;
        // The locks keep other sessions from changing the index, unless a savepoint released them.
        let open = OpenIndex::lock(Schema::get()?, self.index)
            .filter(|open| open.metadata().is_ok_and(|now| now.index.build == self.build))
            .ok_or_else(|| {
                Error::new(ErrorKind::Changed, "the index was rebuilt or dropped during the query")
                    .with_hint("Run the query again.")
            })?;
        self.server.respond(message, &mut open.storage(&self.snapshot), &Work::Query)
    }
}

fn require_user(user: Oid) -> Result<()> {
    match session::user() == user {
        true => Ok(()),
        false => Err(Error::new(ErrorKind::Denied, "the psi query was opened by another role")),
    }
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

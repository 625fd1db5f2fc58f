//! The server's end of one query.

use std::collections::VecDeque;

use crate::codec::{Reader, Writer};
use crate::error::{Error, Result};
use crate::grant::{Description, Pass, Request, Step, past_capacity, require_capacity};
use crate::host::Host;
use crate::protocol::{Serve, Tags, vole};
use crate::query::{PartTerms, QueryKind, Terms};
use crate::store::{IndexView, Source, StoredIndex, Stores, ViewState};
use crate::wire::{Channel, Sequence, unexpected};

/// Answers the messages of one request. It borrows nothing, so it can wait between calls.
pub struct Server {
    request: Request,
    index: StoredIndex,
    column_names: Vec<String>,
    /// For each INCLUDE column, whether the client may see it.
    granted: Vec<bool>,
    terms: Terms,
    pass: Option<Pass>,
    received: Sequence,
    sent: Sequence,
    stage: Stage,
}

enum Stage {
    Opened,
    Running(Box<ViewState>, Box<dyn Serve>),
    Failed,
}

impl Server {
    /// Fails unless `description`, which must be of `index`, allows the request.
    pub fn new(request: Request, description: &Description, index: StoredIndex) -> Result<Self> {
        Self::with_pass(request, description, index, None)
    }

    /// For any step of a query. One that has parts needs the pass that was issued for this request,
    /// or verified.
    pub fn with_pass(
        request: Request,
        description: &Description,
        index: StoredIndex,
        pass: Option<Pass>,
    ) -> Result<Self> {
        if pass.is_some() == (request.step == Step::Whole) {
            return Err(Error::malformed("it has no pass"));
        }
        assert_eq!(description.index.layout, index.layout, "the description is of another index");
        request.authorize(description)?;
        let column_names: Vec<_> =
            description.index.value_columns.iter().map(|column| column.name.clone()).collect();
        let granted = description.granted();
        let part = pass.as_ref().filter(|_| matches!(request.step, Step::Part { .. }));
        let part =
            part.map(|pass| PartTerms { sealer: pass.sealer.clone(), notes: pass.notes.clone() });
        let start = Sequence { id: request.id, next: 0 };
        Ok(Self {
            request,
            index,
            column_names,
            granted,
            terms: Terms { part, ..description.terms() },
            pass,
            received: start,
            sent: start,
            stage: Stage::Opened,
        })
    }

    /// `source` must show the same snapshot at every call. After an error, or an unwind,
    /// the query is over.
    pub fn respond(
        &mut self,
        message: &[u8],
        source: &mut dyn Source,
        host: &dyn Host,
    ) -> Result<Vec<u8>> {
        let stage = std::mem::replace(&mut self.stage, Stage::Failed);
        let mut message = self.received.open(message)?;
        let (mut state, mut role) = match stage {
            Stage::Opened => self.start(source, host)?,
            Stage::Running(state, role) => (state, role),
            Stage::Failed => return Err(Error::malformed("the query has already failed")),
        };
        let reply = self.sent.seal(|reply| {
            role.respond(
                &mut message,
                reply,
                &mut state.on(&self.index, &self.granted, source, host),
            )?;
            message.finish()
        })?;
        self.stage = Stage::Running(state, role);
        Ok(reply)
    }

    fn start(
        &self,
        source: &mut dyn Source,
        host: &dyn Host,
    ) -> Result<(Box<ViewState>, Box<dyn Serve>)> {
        let (spec, task) = (self.request.protocol.spec(), &self.request.task);
        let wanted = spec.reads.map_or(Stores::NONE, |store| Stores::NONE.with(store));
        // A key's tag also decides the order of its rows in a join.
        let needs_tags = spec.tags == Tags::OfIndex || task.kind() == QueryKind::Join;
        let mut state = Box::new(ViewState::open(&self.index, source, wanted, needs_tags, host)?);
        let mut view = state.on(&self.index, &self.granted, source, host);
        let summary = &view.manifest.summary;
        if let Some(noise) = &self.terms.noise {
            // No other error may depend on the rows. One that cannot be summed counts as 0.
            match (&self.request.step, &self.pass) {
                (Step::Whole | Step::Start, _) => require_capacity(summary.keys, noise.capacity)?,
                (_, Some(pass)) if pass.is_past_capacity() => {
                    return Err(past_capacity(noise.capacity));
                }
                _ => {}
            }
        } else if !matches!(self.request.step, Step::Total { .. }) {
            self.request.protocol.check_sizes(summary.keys, task.keys)?;
            for column in task.columns().filter(|_| task.kind().is_sum()) {
                summary.columns[column].check_summable(&self.column_names[column])?;
            }
        }
        let role = match (&self.request.step, &self.pass) {
            (Step::Start, Some(pass)) => {
                let totals =
                    task.wanted.breakdown().map(|_| vole::start(task, &self.terms, &mut view));
                let ([notes, outline], mut reply) =
                    (totals.transpose()?.unwrap_or_default(), Writer::new());
                reply.bytes(&pass.encode(&notes)).raw(&outline);
                Box::new(OneReply(Some(reply.finish())))
            }
            (Step::Total { .. }, Some(pass)) => vole::serve_total(
                (task, &self.index.layout),
                &self.terms,
                &pass.notes,
                &pass.shares,
            )?,
            _ => (spec.serve)(task, &self.terms, &mut view)?,
        };
        Ok((state, role))
    }
}

struct OneReply(Option<Vec<u8>>);

impl Serve for OneReply {
    fn respond(&mut self, _: &mut Reader, reply: &mut Writer, _: &mut IndexView) -> Result<()> {
        self.0.take().map(|bytes| _ = reply.raw(&bytes)).ok_or_else(unexpected)
    }
}

/// A channel to a server in the same process.
pub struct Loopback<'a> {
    server: Server,
    source: &'a mut dyn Source,
    host: &'a dyn Host,
    replies: VecDeque<Vec<u8>>,
}

impl<'a> Loopback<'a> {
    pub fn new(server: Server, source: &'a mut dyn Source, host: &'a dyn Host) -> Self {
        Self { server, source, host, replies: VecDeque::new() }
    }
}

impl Channel for Loopback<'_> {
    fn send(&mut self, message: &[u8]) -> Result<()> {
        self.replies.push_back(self.server.respond(message, self.source, self.host)?);
        Ok(())
    }

    fn receive(&mut self) -> Result<Vec<u8>> {
        Ok(self.replies.pop_front().expect("a message was sent for every reply"))
    }
}

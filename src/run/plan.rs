//! The client's side of a query, from the keys as they were given to the answer.

use std::borrow::Cow;
use std::sync::Arc;

use super::planner::Cached;
use crate::error::Result;
use crate::grant::{Description, Request};
use crate::host::Host;
use crate::key::{DistinctKeys, GivenKeys, SortedKeys};
use crate::protocol::{Ask, Asks, Cache, ClientSide, Finish, Protocol};
use crate::query::{Epsilon, IndexInfo, Seats, Task, Terms, Wanted, WeightList, Weights};
use crate::wire::{Channel, Link};

/// Something that can be asked, and the type of its answer.
pub trait Question {
    type Answer;

    /// What the server is told of it.
    fn wanted(&self) -> Wanted;

    /// One for each given key, if it has any.
    fn weights(&self) -> Option<Cow<'_, WeightList>> {
        None
    }

    /// What it is to spend under a grant with `epsilon`, if not all that a query may.
    fn epsilon(&self) -> Option<Epsilon> {
        None
    }

    /// The groups and dates of the distinct keys, if it has any.
    fn seats(&self) -> Option<Arc<Seats>> {
        None
    }

    fn role(&self) -> Role<Self::Answer>;
}

/// Runs the client's side of a question. It keeps of the question only what the answer needs.
pub type Role<A> = Box<dyn FnOnce(Exchange) -> Result<Received<A>>>;

/// A query that is ready to be opened.
pub struct Plan<'a, Q: Question> {
    prepared: Prepared<'a>,
    role: Role<Q::Answer>,
}

/// A query that the server has opened, and the channel to that server.
pub struct Exchange<'a> {
    prepared: Prepared<'a>,
    channel: &'a mut dyn Channel,
    host: &'a dyn Host,
}

/// All that the server sent, not yet looked at.
pub struct Received<A>(Finish<A>);

struct Prepared<'a> {
    index: &'a IndexInfo,
    request: Request,
    terms: Terms,
    distinct: DistinctKeys,
    positions: Positions,
    weights: Weights,
    seats: Option<Arc<Seats>>,
    cache: Option<&'a dyn Cache>,
    cached: Cached<'a>,
}

/// For each given key, one more than its position among the distinct keys; 0 if it matches nothing.
pub(super) type Positions = Vec<u32>;

impl<'a, Q: Question> Plan<'a, Q> {
    /// Without a `protocol`, it takes the cheapest that the grant allows.
    pub fn new(
        description: &'a Description,
        question: &Q,
        keys: impl GivenKeys,
        protocol: Option<Protocol>,
        cache: Option<&'a dyn Cache>,
    ) -> Result<Self> {
        let SortedKeys { distinct, positions } = keys.sorted()?;
        let mut task = description.task(&question.wanted(), distinct.len() as u64)?;
        task.epsilon = task.epsilon.map(|most| question.epsilon().unwrap_or(most));
        let mut weights = Weights::default();
        if let Some(given) = question.weights() {
            weights = Weights::new(&given, &positions, distinct.len())?;
            task.weight_bits = weights.bits();
        }
        let seats = question.seats();
        if let Some(seats) = &seats {
            assert_eq!(seats.keys(), distinct.len(), "a report was prepared for other keys");
            (task.own_groups, task.seats) = (seats.told_groups, seats.most);
        }
        let cached = Cached::load(description, &task, protocol, cache);
        let protocol = cached.choose(description, &task, protocol)?;
        let (index, request) = (&description.index, Request::new(description, task, protocol));
        let terms = description.terms();
        let prepared =
            Prepared { index, request, terms, distinct, positions, weights, seats, cache, cached };
        Ok(Self { prepared, role: question.role() })
    }

    pub fn request(&self) -> &Request {
        &self.prepared.request
    }

    /// The traffic to expect, both ways together.
    pub fn estimated_bytes(&self) -> u64 {
        let Prepared { index, request: Request { protocol, task, .. }, cached, .. } =
            &self.prepared;
        (protocol.spec().estimate)(index, task, cached.has_copy_for(*protocol)).bytes as u64
    }

    /// Talks to a server that has opened [`Self::request`].
    pub fn exchange(
        self,
        channel: &mut dyn Channel,
        host: &dyn Host,
    ) -> Result<Received<Q::Answer>> {
        (self.role)(Exchange { prepared: self.prepared, channel, host })
    }

    /// For a server that has nothing to learn from the client's timing.
    pub fn run(self, channel: &mut dyn Channel, host: &dyn Host) -> Result<Q::Answer> {
        self.exchange(channel, host)?.open()
    }
}

impl Exchange<'_> {
    pub fn task(&self) -> &Task {
        &self.prepared.request.task
    }

    pub(super) fn index(&self) -> &IndexInfo {
        self.prepared.index
    }

    pub(super) fn protocol(&self) -> Protocol {
        self.prepared.request.protocol
    }

    /// The decimal places that the weights add to a sum.
    pub(super) fn weight_scale(&self) -> i16 {
        self.prepared.weights.scale
    }

    /// Runs one of the chosen protocol's roles.
    pub(super) fn ask<T>(
        self,
        pick: impl FnOnce(&Asks) -> Option<Ask<T>>,
    ) -> Result<(Finish<T>, Positions)> {
        let ask = pick(&self.protocol().spec().asks);
        self.play(ask.expect("a plan's protocol answers its question"))
    }

    /// Lets `role` be the client.
    pub(super) fn play<T>(
        self,
        role: impl FnOnce(ClientSide) -> Result<T>,
    ) -> Result<(T, Positions)> {
        let Prepared {
            index,
            request,
            terms,
            distinct,
            positions,
            weights,
            seats,
            cache,
            mut cached,
        } = self.prepared;
        let result = role(ClientSide {
            index,
            task: &request.task,
            terms,
            keys: &distinct,
            weights: &weights.units,
            seats,
            link: Link::new(self.channel, request.id),
            host: self.host,
            cache,
            cached: cached.take_copy_for(request.protocol),
        })?;
        cached.settle(index, &request.task, request.protocol);
        Ok((result, positions))
    }
}

impl<A: 'static> Received<A> {
    pub(super) fn new(finish: impl FnOnce() -> Result<A> + 'static) -> Self {
        Self(Box::new(finish))
    }

    pub fn map<B: 'static>(self, convert: impl FnOnce(A) -> B + 'static) -> Received<B> {
        Received::new(|| self.open().map(convert))
    }
}

impl<A> Received<A> {
    /// How long this takes, and whether it fails, depends on the matches: so call it only
    /// once the server has heard the last of the query.
    pub fn open(self) -> Result<A> {
        (self.0)()
    }
}

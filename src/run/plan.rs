//! The client's side of a query, from the keys as they were given to the answer.

use std::borrow::Cow;
use std::sync::Arc;

use super::planner::Cached;
use super::received::{Positions, Received};
use super::spread::{Hosts, Jobs, most_parts};
use crate::error::Result;
use crate::grant::{Description, Request, Step};
use crate::host::Host;
use crate::key::{DistinctKeys, GivenKeys, SortedKeys};
use crate::protocol::{Ask, Asks, Cache, ClientSide, Finish, Protocol};
use crate::query::{
    Epsilon, FoundRows, IndexInfo, Part, Seats, Task, Terms, Wanted, WeightList, Weights,
};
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

/// A query, and the way to its server.
pub struct Exchange<'a> {
    prepared: Prepared<'a>,
    route: Route<'a>,
    host: &'a dyn Host,
}

enum Route<'a> {
    /// To a server that has opened the request.
    Whole(&'a mut dyn Channel),
    /// To the servers that are yet to open its steps.
    InParts(&'a dyn Hosts),
}

struct Prepared<'a> {
    description: &'a Description,
    request: Request,
    terms: Terms,
    distinct: DistinctKeys,
    positions: Positions,
    weights: Weights,
    seats: Option<Arc<Seats>>,
    cache: Option<&'a dyn Cache>,
    cached: Cached<'a>,
}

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
        let request = Request::new(description, task, protocol);
        let terms = description.terms();
        let prepared = Prepared {
            description,
            request,
            terms,
            distinct,
            positions,
            weights,
            seats,
            cache,
            cached,
        };
        Ok(Self { prepared, role: question.role() })
    }

    pub fn request(&self) -> &Request {
        &self.prepared.request
    }

    /// The traffic to expect, both ways together.
    pub fn estimated_bytes(&self) -> u64 {
        let Prepared {
            description: Description { index, .. },
            request: Request { protocol, task, .. },
            cached,
            ..
        } = &self.prepared;
        (protocol.spec().estimate)(index, task, cached.has_copy_for(*protocol)).bytes as u64
    }

    /// Talks to a server that has opened [`Self::request`].
    pub fn exchange(
        self,
        channel: &mut dyn Channel,
        host: &dyn Host,
    ) -> Result<Received<Q::Answer>> {
        (self.role)(Exchange { prepared: self.prepared, route: Route::Whole(channel), host })
    }

    /// Splits it into up to `jobs` parts that run by `vole`, whichever protocol it had. It stays as
    /// it is if that is not allowed, or if even two parts would be charged more than one.
    #[must_use]
    pub fn in_parts(mut self, jobs: u32) -> Self {
        let Prepared { description, request, .. } = &mut self.prepared;
        let count = most_parts(description, &request.task, (1..=jobs.min(Part::MOST)).rev());
        if count > 1 {
            let task = Task { part: Part { number: 0, count }, ..request.task.clone() };
            *request = Request::new(description, task, Protocol::Vole).at_step(Step::Start);
        }
        self
    }

    /// In place of [`Self::exchange`], if it has parts: runs them all at once, each on a thread.
    pub fn exchange_in_parts(
        self,
        hosts: &dyn Hosts,
        host: &dyn Host,
    ) -> Result<Received<Q::Answer>> {
        (self.role)(Exchange { prepared: self.prepared, route: Route::InParts(hosts), host })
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
        &self.prepared.description.index
    }

    pub(super) fn protocol(&self) -> Protocol {
        self.prepared.request.protocol
    }

    /// The decimal places that the weights add to a sum.
    pub(super) fn weight_scale(&self) -> i16 {
        self.prepared.weights.scale
    }

    /// Runs the role that `pick` finds in the chosen protocol, or if there are parts, `in_parts`.
    pub(super) fn ask_either<T>(
        self,
        pick: impl FnOnce(&Asks) -> Option<Ask<T>>,
        in_parts: impl FnOnce(&Jobs) -> Result<Finish<T>>,
    ) -> Result<(Finish<T>, Positions)> {
        let Route::InParts(hosts) = self.route else { return self.ask(pick) };
        let Prepared { description, request, distinct, weights, seats, positions, .. } =
            self.prepared;
        let (task, keys, weights, host) = (&request.task, &distinct, &weights.units, self.host);
        let jobs = Jobs { description, task, keys, weights, seats: seats.as_deref(), hosts, host };
        Ok((in_parts(&jobs)?, positions))
    }

    pub(super) fn matches(self) -> Result<(Finish<Vec<bool>>, Positions)> {
        self.ask_either(|asks| asks.intersect, |jobs| jobs.matches())
    }

    pub(super) fn rows(self) -> Result<(Finish<FoundRows>, Positions)> {
        self.ask_either(|asks| asks.join, |jobs| jobs.rows())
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
        let Route::Whole(channel) = self.route else { unreachable!("it does not run in parts") };
        let Prepared {
            description: Description { index, .. },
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
            link: Link::new(channel, request.id),
            host: self.host,
            cache,
            cached: cached.take_copy_for(request.protocol),
        })?;
        cached.settle(index, &request.task, request.protocol);
        Ok((result, positions))
    }
}

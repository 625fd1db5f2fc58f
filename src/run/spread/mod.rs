//! One query in [parts](Part), which may run at once, on any connections and in any processes.
//!
//! [`Spread::start`] has the primary charge and audit it. What comes back holds no key and no
//! password, and goes to whoever runs a part. A part of `intersect` or `join` gives its answer
//! [`Unopened`]. A part of a count, a sum or a report gives a *share*, and one of each part makes
//! the total. A report that is worked out from rows gets its shares by opening such answers.

mod jobs;
mod share;
#[cfg(test)]
mod tests;
mod unopened;

use std::sync::Arc;

pub(super) use self::jobs::Jobs;
use self::share::Share;
pub use self::unopened::{KeyName, Unopened, name_of};
use self::unopened::{Packing, Unpacking};
use super::received::checked;
use crate::codec::{Reader, Writer};
use crate::error::{Error, ErrorKind, Result};
use crate::grant::{Description, Request, Step};
use crate::host::Host;
use crate::key::{Digest, DistinctKeys, GivenKeys, SortedKeys};
use crate::protocol::{ClientSide, Finish, Grouped, Protocol, vole};
use crate::query::{
    Aggregate, Epsilon, Figure, FoundRows, Joined, Part, Report, ReportAnswer, Seats, Task, Wanted,
    WholeNumbers,
};
use crate::wire::{Channel, Link};

/// Exchanges the messages of a request that has been opened. It may be called again, from the start.
pub type Talk<'a> = &'a mut dyn FnMut(&mut dyn Channel) -> Result<()>;

/// The owner's servers.
pub trait Hosts: Sync {
    fn on_primary(&self, request: &Request, talk: Talk) -> Result<()>;

    /// Runs a part on the host whose turn that part is, and on another if that one fails.
    fn on_any(&self, request: &Request, talk: Talk) -> Result<()>;

    /// Makes the calls that are under way on other threads fail soon.
    fn stop(&self) {}
}

/// All that the owner learns of the client's data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OwnSizes {
    /// Distinct keys.
    pub keys: u64,
    /// In a report by the client's own columns, the number of their groups.
    pub groups: Option<u32>,
    /// The most of those groups that one key is in.
    pub seats: u32,
}

/// A query that has been paid for.
pub struct Spread {
    description: Description,
    /// That of its start.
    request: Request,
    pass: Vec<u8>,
    outline: Vec<u8>,
    /// The groups of the client's that there are; the owner may have been told of more.
    own_groups: u32,
}

/// The client's input to one part.
#[derive(Default)]
struct PartKeys {
    distinct: DistinctKeys,
    weights: WholeNumbers,
    seats: Option<Arc<Seats>>,
}

impl Spread {
    /// Has the primary charge and audit a query. It gets the most parts, up to `parts`, that the
    /// owner allows and that cost no more than one: `parts`, or half that, or a quarter, and so on.
    pub fn start(
        description: &Description,
        wanted: &Wanted,
        sizes: OwnSizes,
        epsilon: Option<Epsilon>,
        parts: u32,
        hosts: &dyn Hosts,
    ) -> Result<Self> {
        let mut task = description.task(wanted, sizes.keys)?;
        task.epsilon = task.epsilon.map(|most| epsilon.unwrap_or(most));
        if wanted.breakdown().is_some() {
            (task.own_groups, task.seats) = (Seats::told(sizes.groups), sizes.seats.max(1));
        }
        let halves =
            std::iter::successors(Some(parts), |parts| Some(parts / 2).filter(|half| *half > 0));
        task.part.count = most_parts(description, &task, halves);
        let spread = Self::open(description, task, hosts)?;
        Ok(Self { own_groups: sizes.groups.unwrap_or(1), ..spread })
    }

    fn open(description: &Description, task: Task, hosts: &dyn Hosts) -> Result<Self> {
        let request = Request::new(description, task, Protocol::Vole).at_step(Step::Start);
        request.authorize(description)?;
        let (mut pass, mut outline) = (Vec::new(), Vec::new());
        hosts.on_primary(&request, &mut |channel| {
            (pass, outline) = Link::new(channel, request.id)
                .exchange(&[], |reply| Ok((reply.bytes()?.into(), reply.rest().into())))?;
            Ok(())
        })?;
        let own_groups = request.task.own_groups;
        Ok(Self { description: description.clone(), request, pass, outline, own_groups })
    }

    /// The index and the grant, as they were at the start.
    pub fn description(&self) -> &Description {
        &self.description
    }

    /// How many parts it has. [`Part::number_of`] says which a key belongs to.
    pub fn parts(&self) -> u32 {
        self.request.task.part.count
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut writer = Writer::new();
        writer.bytes(&self.description.encode()).bytes(&self.request.encode());
        writer.bytes(&self.pass).bytes(&self.outline).u32(self.own_groups);
        writer.finish()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let mut reader = Reader::message(bytes);
        let description = Description::decode(reader.bytes()?)?;
        let request = Request::decode(reader.bytes()?)?;
        request.authorize(&description)?;
        let (pass, outline, own_groups) =
            (reader.bytes()?.into(), reader.bytes()?.into(), reader.u32()?);
        reader.finish().map(|()| Self { description, request, pass, outline, own_groups })
    }

    /// Runs one part of an intersection, of a join, or of the report that is worked out from one and
    /// has these keys' groups and dates. It gives `keep` each piece of the [`Unopened`] answer.
    ///
    /// Neither its time nor its outcome depends on the matches. Those of opening do, so no part may
    /// be opened before all have been received.
    pub fn receive(
        &self,
        part: u32,
        report: Option<&Report>,
        keys: impl GivenKeys,
        (hosts, host): (&dyn Hosts, &dyn Host),
        keep: &mut dyn FnMut(Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        if self.request.task.wanted.breakdown().is_some() {
            return Err(other_question());
        }
        let (keys, cut_keys) = self.part_keys(part, report, keys)?;
        let (seats, keys) = (keys.seats, PartKeys { seats: None, ..keys });
        let kept = self.play(part, &keys, hosts, host, vole::keep)?;
        Packing { part, keys: &keys.distinct, seats: seats.as_deref(), cut_keys, kept }.give(keep)
    }

    /// Opens one part of an intersection: its distinct keys, and whether each matches.
    pub fn matches(&self, unopened: Unopened) -> Result<(Vec<KeyName>, Vec<bool>)> {
        if self.request.task.wanted != Wanted::Matches {
            return Err(other_question());
        }
        let mut part = Unpacking::new(unopened)?;
        Ok((part.names()?, vole::open_matches(part.keys, part)?))
    }

    /// Opens one part of a join: its distinct keys, and the rows of each.
    pub fn rows(&self, unopened: Unopened) -> Result<(Vec<KeyName>, Joined)> {
        let mut part = Unpacking::new(unopened)?;
        let (names, keys) = (part.names()?, part.keys);
        Ok((names, self.open_rows(part)?.finish((1..=keys as u32).collect(), keys)))
    }

    /// Opens one part of a report, and gives its share. The report has no groups or dates of keys.
    pub fn share_of_rows(&self, report: &Report, unopened: Unopened) -> Result<Vec<u8>> {
        let no_keys = Vec::<Option<Digest>>::new().sorted()?;
        let prepared = report.prepare(&self.description, &no_keys, Some(Protocol::Vole))?;
        let local = prepared.local_totals(&self.description.index).ok_or_else(other_question)?;
        let mut opened = Unpacking::new(unopened)?;
        let local = local.with_seats(opened.seats()?);
        let Unpacking { part, keys, cut_keys, .. } = opened;
        let groups = match &self.request.task.wanted {
            Wanted::Rows(columns) => local.of_rows(self.open_rows(opened)?, columns)?,
            _ => local.of_matches(&vole::open_matches(keys, opened)?)?,
        };
        Ok(Share { part, cut_keys, content: share::of_local(groups) }.encode())
    }

    fn open_rows(&self, part: Unpacking) -> Result<FoundRows> {
        let Wanted::Rows(_) = self.request.task.wanted else { return Err(other_question()) };
        vole::open_rows(&self.description.index, &self.request.task, part)
    }

    /// The share of one part of an [`Aggregate`] without weights, or of the report from totals that
    /// has these keys' groups and dates.
    ///
    /// It never fails because of what it decrypted: such an error is in the share, and comes out
    /// with the total. So whoever repeats a part that has failed shows the owner nothing.
    pub fn share(
        &self,
        part: u32,
        report: Option<&Report>,
        keys: impl GivenKeys,
        hosts: &dyn Hosts,
        host: &dyn Host,
    ) -> Result<Vec<u8>> {
        let ((keys, cut_keys), task) = (self.part_keys(part, report, keys)?, &self.request.task);
        if keys
            .seats
            .as_ref()
            .is_some_and(|all| all.most > task.seats || all.groups > task.own_groups)
        {
            return Err(other_data());
        }
        let content = share::of_sealed(self.find_share(part, &keys, hosts, host)?);
        Ok(Share { part, cut_keys, content }.encode())
    }

    /// The figures of the aggregate that was started, from one share of each part in any order.
    pub fn total(
        &self,
        shares: &[Vec<u8>],
        hosts: &dyn Hosts,
        host: &dyn Host,
    ) -> Result<Vec<Figure>> {
        let (grouped, _) = self.add_up(shares, hosts, host)?;
        Ok(Aggregate::figures(grouped, &self.request.task, &self.description.index.layout, 0))
    }

    /// The same for the report that was started. It needs no groups or dates of keys here.
    pub fn report(
        &self,
        report: &Report,
        shares: &[Vec<u8>],
        hosts: &dyn Hosts,
        host: &dyn Host,
    ) -> Result<ReportAnswer> {
        let (grouped, cut_keys) = self.add_up(shares, hosts, host)?;
        report.answer(&self.description, self.own_groups, cut_keys, grouped)
    }

    /// Also how many keys were in more groups than the grant allows.
    fn add_up(
        &self,
        shares: &[Vec<u8>],
        hosts: &dyn Hosts,
        host: &dyn Host,
    ) -> Result<(Grouped, usize)> {
        let mut shares =
            shares.iter().map(|bytes| Share::decode(bytes)).collect::<Result<Vec<_>>>()?;
        shares.sort_by_key(|share| share.part);
        if !shares.iter().map(|share| share.part).eq(0..self.parts()) {
            let message = "there must be exactly one share of each part";
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        let cut_keys = shares.iter().map(|share| share.cut_keys as usize).sum();
        let contents = shares.into_iter().map(|share| share.content);
        let grouped = match self.request.task.wanted {
            Wanted::Totals { .. } => self.open_total(
                contents.map(share::to_sealed).collect::<Result<_>>()?,
                hosts,
                host,
            )?()?,
            _ => share::add_local(contents)?,
        };
        Ok((grouped, cut_keys))
    }

    /// Also how many keys were in more of a report's groups than the grant allows.
    fn part_keys(
        &self,
        part: u32,
        report: Option<&Report>,
        keys: impl GivenKeys,
    ) -> Result<(PartKeys, u64)> {
        let keys = keys.sorted()?;
        let prepared =
            report.map(|report| report.prepare(&self.description, &keys, Some(Protocol::Vole)));
        let (seats, cut_keys) =
            prepared.transpose()?.map_or((None, 0), |prepared| (prepared.seats, prepared.cut_keys));
        let (distinct, count) = (keys.distinct, self.parts());
        let before = |part: u32| distinct.partition_point(|key| Part::number_of(key, count) < part);
        if part >= count || before(part)? > 0 || before(part + 1)? < distinct.len() {
            return Err(other_data());
        }
        // Without keys no message is sent, and so none can be answered.
        if distinct.len() as u64 > self.request.task.keys {
            return Err(other_data());
        }
        Ok((PartKeys { distinct, seats, ..PartKeys::default() }, cut_keys as u64))
    }

    fn find_matches(
        &self,
        part: u32,
        keys: &PartKeys,
        hosts: &dyn Hosts,
        host: &dyn Host,
    ) -> Result<Finish<Vec<bool>>> {
        let role =
            vole::SPEC.asks.intersect.filter(|_| self.request.task.wanted == Wanted::Matches);
        self.play(part, keys, hosts, host, role.ok_or_else(other_question)?)
    }

    fn find_rows(
        &self,
        part: u32,
        keys: &PartKeys,
        hosts: &dyn Hosts,
        host: &dyn Host,
    ) -> Result<Finish<FoundRows>> {
        let role =
            vole::SPEC.asks.join.filter(|_| matches!(self.request.task.wanted, Wanted::Rows(_)));
        self.play(part, keys, hosts, host, role.ok_or_else(other_question)?)
    }

    fn find_share(
        &self,
        part: u32,
        keys: &PartKeys,
        hosts: &dyn Hosts,
        host: &dyn Host,
    ) -> Result<vole::ClientShare> {
        self.request.task.wanted.breakdown().ok_or_else(other_question)?;
        self.play(part, keys, hosts, host, |client| vole::ask_part(client, &self.outline))
    }

    /// The total is opened even if a part has gone wrong, or the owner would see that it has.
    fn open_total(
        &self,
        shares: Vec<vole::ClientShare>,
        hosts: &dyn Hosts,
        host: &dyn Host,
    ) -> Result<Finish<Grouped>> {
        let (pass, seals) =
            (self.pass.clone(), shares.iter().map(|share| share.sealed.clone()).collect());
        let (request, mut finish) = (self.request.at_step(Step::Total { pass, seals }), None);
        hosts.on_primary(&request, &mut |channel| {
            let (keys, numbers) =
                (PartKeys::default(), shares.iter().map(|share| &share.numbers[..]));
            finish = Some(vole::ask_total(
                self.client(&request, &keys, channel, host),
                &self.outline,
                numbers,
            )?);
            Ok(())
        })?;
        let (finish, task) = (finish.expect("it has talked"), request.task);
        let outcome = shares.into_iter().try_for_each(|share| share.outcome);
        Ok(Box::new(move || outcome.and_then(|()| checked(finish()?, &task))))
    }

    fn play<T>(
        &self,
        part: u32,
        keys: &PartKeys,
        hosts: &dyn Hosts,
        host: &dyn Host,
        role: impl Fn(ClientSide) -> Result<T>,
    ) -> Result<T> {
        let (request, mut result) = (self.request.of_part(part, &self.pass), None);
        hosts.on_any(&request, &mut |channel| {
            result = Some(role(self.client(&request, keys, channel, host))?);
            Ok(())
        })?;
        Ok(result.expect("it has talked"))
    }

    fn client<'a>(
        &'a self,
        request: &'a Request,
        keys: &'a PartKeys,
        channel: &'a mut dyn Channel,
        host: &'a dyn Host,
    ) -> ClientSide<'a> {
        ClientSide {
            index: &self.description.index,
            task: &request.task,
            terms: self.description.terms(),
            keys: &keys.distinct,
            weights: &keys.weights,
            seats: keys.seats.clone(),
            link: Link::new(channel, request.id),
            host,
            cache: None,
            cached: None,
        }
    }
}

impl OwnSizes {
    /// Those of a list of keys, and of any report that has their groups and dates.
    pub fn of(
        description: &Description,
        report: Option<&Report>,
        keys: &SortedKeys,
    ) -> Result<Self> {
        let prepared = report.map(|report| report.prepare(description, keys, Some(Protocol::Vole)));
        let seats = prepared.transpose()?.and_then(|prepared| prepared.seats);
        let is_grouped = report.is_some_and(|report| report.own_groups.is_some());
        Ok(Self {
            keys: keys.distinct() as u64,
            groups: seats.as_ref().filter(|_| is_grouped).map(|seats| seats.groups),
            seats: seats.map_or(1, |seats| seats.most),
        })
    }

    /// Those of two lists together, which have no key in common and number their groups alike.
    #[must_use]
    pub fn and(self, other: Self) -> Self {
        Self {
            keys: self.keys + other.keys,
            groups: self.groups.max(other.groups),
            seats: self.seats.max(other.seats),
        }
    }
}

/// The first of these numbers of parts that the owner allows, and that costs no more than one part.
pub(super) fn most_parts(
    description: &Description,
    task: &Task,
    counts: impl Iterator<Item = u32>,
) -> u32 {
    let in_parts = |count| Task { part: Part { number: 0, count }, ..task.clone() };
    let mut counts = counts.filter(|count| *count > 1).map(in_parts);
    let is_free = |task: &Task| (vole::SPEC.charge)(task) <= (vole::SPEC.charge)(&in_parts(1));
    let found = counts.find(|task| description.authorize_start(task).is_ok() && is_free(task));
    found.map_or(1, |task| task.part.count)
}

fn other_data() -> Error {
    Error::new(ErrorKind::InvalidArgument, "the keys are not those that this part was planned for")
        .with_hint("The data must not change while it is being asked about.")
}

fn other_question() -> Error {
    Error::new(ErrorKind::InvalidArgument, "the query was started for another question")
}

//! A small index in memory, with changes pending, and its right answers.

use std::ops::Range;

use super::parts::OneHost;
use super::reports::{Shape, day_of};
use super::sent;
use crate::error::Result;
use crate::grant::{ColumnBounds, Description, Privacy, PublicLabels, Request, Rights};
use crate::host::ProcessHost;
use crate::key::{Decimal, Digest, GivenKeys, Part};
use crate::protocol::Protocol;
use crate::protocol::parts::cache::Cache;
use crate::query::{
    Aggregate, Epsilon, Figure, Intersect, Join, Measure, QueryKind, Sample, Sizes, Wanted,
    print_day,
};
use crate::run::{Loopback, Plan, Question, Server};
use crate::store::{
    Amount, Builder, Cell, Fault, Layout, MemoryBlocks, Sign, StoredIndex, Verifier,
};
use crate::wire::Channel;

/// Each key has one row, in which both columns hold the key, unless the index is dated.
const BUILT: Range<i64> = 0..40;
pub(super) const PRESENT: Range<i64> = 2..42;
pub(super) const ASKED: [i64; 5] = [1, 2, 20, 41, 99];
pub(crate) static HOST: ProcessHost =
    ProcessHost { threads: 1, memory_bytes: 64 << 20, poll: None };

#[derive(Clone)]
pub(crate) struct SampleIndex {
    pub index: StoredIndex,
    pub store: MemoryBlocks,
    privacy: Option<Privacy>,
    min_count: Option<u32>,
    pub is_in_steps: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Query {
    Plain(QueryKind),
    Report(Shape),
}

/// Sees, and may change, each message and each reply.
pub(crate) type Tap<'a> = &'a mut (dyn FnMut(&mut Vec<u8>) + Send);

pub(super) struct Tapped<'a>(pub Loopback<'a>, pub Tap<'a>);

impl Channel for Tapped<'_> {
    fn send(&mut self, message: &[u8]) -> Result<()> {
        let mut message = message.to_vec();
        (self.1)(&mut message);
        self.0.send(&message)
    }

    fn receive(&mut self) -> Result<Vec<u8>> {
        let mut reply = self.0.receive()?;
        (self.1)(&mut reply);
        Ok(reply)
    }
}

pub(crate) fn wanted(kind: QueryKind) -> Wanted {
    let columns: &[&str] = match kind {
        QueryKind::Join => &["bytes"],
        QueryKind::Sum | QueryKind::WeightedSum => &["number"],
        QueryKind::Intersect | QueryKind::Count => &[],
        QueryKind::Sample => return Wanted::Sample(2),
    };
    Wanted::of_kind(kind, columns).expect("columns that suit the kind")
}

impl SampleIndex {
    pub fn new(layout: Layout) -> Self {
        let mut table = Self {
            index: super::generate(layout),
            store: MemoryBlocks::default(),
            privacy: None,
            min_count: None,
            is_in_steps: false,
        };
        let mut builder = Builder::new(&table.index, &HOST);
        builder.push(&table.changes(Sign::Insert, BUILT)).expect("sound changes");
        builder.finish(&mut table.store).expect("a build");
        table.store.log = vec![
            table.changes(Sign::Delete, BUILT.start..PRESENT.start),
            table.changes(Sign::Insert, BUILT.end..PRESENT.end),
        ];
        table
    }

    /// Its second column is a date, `day`, and both are dimensions.
    pub fn dated() -> Self {
        let mut layout = super::layout();
        layout.values[1].binary = false;
        Self::new(layout)
    }

    /// Under an exact grant that has no right to rows, so that the server works out a report.
    pub fn under_min_count(self, min_count: u32) -> Self {
        Self { min_count: Some(min_count), ..self }
    }

    /// Under a grant with so much epsilon that the answers have no noise.
    pub fn under_epsilon(self) -> Self {
        let (measure, low, high) = (Measure::named("number"), (-5).into(), 100.into());
        let (epsilon, bounds) = (Epsilon::MOST, vec![ColumnBounds { measure, low, high }]);
        let labels = vec![PublicLabels { column: "number".into(), labels: vec!["2".into()] }];
        let privacy = Privacy { labels, ..Privacy::new(epsilon, bounds, 50) };
        Self { privacy: Some(privacy), ..self }
    }

    /// Asked by a start, one part and any total, so that a pass and a sealed share are sent.
    pub fn in_steps(self) -> Self {
        Self { is_in_steps: true, ..self }
    }

    /// Whether the grant gives the rows, so that the client works out a report.
    pub fn may_join(&self) -> bool {
        self.privacy.is_none() && self.min_count.is_none()
    }

    pub fn digest(&self, key: i64) -> Option<Digest> {
        self.index.layout.key.digest(&[Some(Part::Integer(key))])
    }

    fn changes(&self, sign: Sign, keys: Range<i64>) -> Vec<u8> {
        let mut changes = Vec::new();
        for key in keys {
            let (text, day) = (key.to_string(), print_day(day_of(key)));
            let cell =
                Cell { amount: Amount::Units(key.into()), join_value: Some(text.as_bytes()) };
            let dated = Cell { join_value: Some(day.as_bytes()), ..cell };
            let cells = [cell, if self.index.layout.values[1].binary { cell } else { dated }];
            self.index.layout.encode_change(sign, self.digest(key), &cells, &mut changes);
        }
        changes
    }

    pub fn description(&mut self) -> Result<Description> {
        let sizes = Sizes::read(&self.index, &mut self.store)?;
        let Description { index, mut rights, .. } = sent::describe(&self.index.layout, sizes);
        if !self.may_join() {
            let (queries, privacy) = (vec![QueryKind::Count, QueryKind::Sum], self.privacy.clone());
            let (min_count, exact) = (self.min_count.unwrap_or(0), privacy.is_none());
            rights = Rights { queries, privacy, protocols: None, min_count, exact, ..rights };
        }
        Ok(Description::new(index, rights))
    }

    pub fn faults(&mut self) -> Result<Vec<Fault>> {
        let mut verifier = Verifier::new(&self.index, &HOST);
        verifier.push(&self.changes(Sign::Insert, PRESENT))?;
        verifier.finish(&mut self.store)
    }

    /// Whether the answer is right.
    pub fn ask(
        &mut self,
        protocol: Protocol,
        query: Query,
        cache: Option<&dyn Cache>,
        tap: Tap,
    ) -> Result<bool> {
        let kind = match query {
            Query::Plain(kind) => kind,
            Query::Report(shape) => {
                let keys = ASKED.map(|key| self.digest(key)).sorted()?;
                let report = shape.report().prepare(&self.description()?, &keys, Some(protocol))?;
                let answer = self.run(&report, protocol, cache, tap)?;
                return Ok(shape.is_right(&answer, self.min_count.unwrap_or(0)));
            }
        };
        let matches = ASKED.into_iter().filter(|key| PRESENT.contains(key));
        Ok(match wanted(kind) {
            Wanted::Matches => {
                self.run(&Intersect, protocol, cache, tap)?
                    == ASKED.map(|key| PRESENT.contains(&key))
            }
            Wanted::Rows(columns) => {
                let joined = self.run(&Join { columns }, protocol, cache, tap)?;
                let rows = joined.to_vecs().into_iter().flatten();
                rows.eq(matches.map(|key| vec![Some(key.to_string().into_bytes())]))
            }
            Wanted::Sample(size) => {
                let is_drawn = self.run(&Sample { size }, protocol, cache, tap)?;
                let drawn = ASKED.iter().zip(is_drawn).filter(|(_, is_drawn)| *is_drawn);
                drawn.map(|(key, _)| PRESENT.contains(key)).eq((0..size).map(|_| true))
            }
            Wanted::Totals { measures, is_weighted, .. } => {
                let weights = is_weighted.then(|| ASKED.iter().map(|_| Some(1.into())).collect());
                let total: i64 = matches.map(|key| if kind.is_sum() { key } else { 1 }).sum();
                let margin = self.privacy.as_ref().map(|_| Decimal::from(0));
                self.run(&Aggregate { measures, weights, epsilon: None }, protocol, cache, tap)?
                    == [Figure { value: Decimal::from(total), margin }]
            }
        })
    }

    fn run<Q: Question>(
        &mut self,
        question: &Q,
        protocol: Protocol,
        cache: Option<&dyn Cache>,
        tap: Tap,
    ) -> Result<Q::Answer> {
        let description = Description::decode(&self.description()?.encode())?;
        let keys = ASKED.map(|key| self.digest(key));
        let plan = Plan::new(&description, question, keys, Some(protocol), cache)?;
        if self.is_in_steps {
            return plan.exchange_in_parts(&OneHost::new(self, tap), &HOST)?.open();
        }
        let request = Request::decode(&plan.request().encode())?;
        let server = Server::new(request, &description, self.index.clone())?;
        plan.run(&mut Tapped(Loopback::new(server, &mut self.store, &HOST), tap), &HOST)
    }
}

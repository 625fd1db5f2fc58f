//! A small index in memory, with changes pending, and its right answers.

use std::ops::Range;

use super::sent;
use crate::error::Result;
use crate::grant::{ColumnBounds, Description, Privacy, Request, Rights};
use crate::host::ProcessHost;
use crate::key::{Decimal, Digest, Part};
use crate::protocol::Protocol;
use crate::protocol::parts::cache::Cache;
use crate::query::{
    Aggregate, Epsilon, Figure, Intersect, Join, Measure, QueryKind, Sizes, Wanted,
};
use crate::run::{Loopback, Plan, Question, Server};
use crate::store::{
    Amount, Builder, Cell, Fault, Layout, MemoryBlocks, Sign, StoredIndex, Verifier,
};
use crate::wire::Channel;

/// Each key has one row, in which both columns hold the key.
const BUILT: Range<i64> = 0..40;
const PRESENT: Range<i64> = 2..42;
const ASKED: [i64; 5] = [1, 2, 20, 41, 99];
pub(crate) static HOST: ProcessHost =
    ProcessHost { threads: 1, memory_bytes: 64 << 20, poll: None };

#[derive(Clone)]
pub(crate) struct SampleIndex {
    pub index: StoredIndex,
    pub store: MemoryBlocks,
    privacy: Option<Privacy>,
}

/// Sees, and may change, each message and each reply.
pub(crate) type Tap<'a> = &'a mut dyn FnMut(&mut Vec<u8>);

struct Tapped<'a>(Loopback<'a>, Tap<'a>);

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
    };
    Wanted::of_kind(kind, columns).expect("columns that suit the kind")
}

impl SampleIndex {
    pub fn new(layout: Layout) -> Self {
        let mut table =
            Self { index: super::generate(layout), store: MemoryBlocks::default(), privacy: None };
        let mut builder = Builder::new(&table.index, &HOST);
        builder.push(&table.changes(Sign::Insert, BUILT)).expect("sound changes");
        builder.finish(&mut table.store).expect("a build");
        table.store.log = vec![
            table.changes(Sign::Delete, BUILT.start..PRESENT.start),
            table.changes(Sign::Insert, BUILT.end..PRESENT.end),
        ];
        table
    }

    /// Under a grant with so much epsilon that the answers have no noise.
    pub fn under_epsilon(self) -> Self {
        let (measure, low, high) = (Measure::named("number"), (-5).into(), 100.into());
        let (epsilon, bounds) = (Epsilon::MOST, vec![ColumnBounds { measure, low, high }]);
        let privacy = Privacy { epsilon, epsilon_per_month: epsilon, bounds, capacity: 50 };
        Self { privacy: Some(privacy), ..self }
    }

    fn digest(&self, key: i64) -> Option<Digest> {
        self.index.layout.key.digest(&[Some(Part::Integer(key))])
    }

    fn changes(&self, sign: Sign, keys: Range<i64>) -> Vec<u8> {
        let mut changes = Vec::new();
        for key in keys {
            let text = key.to_string();
            let cell =
                Cell { amount: Amount::Units(key.into()), join_value: Some(text.as_bytes()) };
            self.index.layout.encode_change(sign, self.digest(key), &[cell; 2], &mut changes);
        }
        changes
    }

    pub fn description(&mut self) -> Result<Description> {
        let sizes = Sizes::read(&self.index, &mut self.store)?;
        let Description { index, mut rights, .. } = sent::describe(&self.index.layout, sizes);
        if self.privacy.is_some() {
            let (queries, privacy) = (vec![QueryKind::Count, QueryKind::Sum], self.privacy.clone());
            rights = Rights { queries, privacy, protocols: None, exact: false, ..rights };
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
        kind: QueryKind,
        cache: Option<&dyn Cache>,
        tap: Tap,
    ) -> Result<bool> {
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
            Wanted::Totals { measures, is_weighted } => {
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
        let request = Request::decode(&plan.request().encode())?;
        let server = Server::new(request, &description, self.index.clone())?;
        plan.run(&mut Tapped(Loopback::new(server, &mut self.store, &HOST), tap), &HOST)
    }
}

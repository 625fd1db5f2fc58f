//! A small index in memory, with changes pending, and its right answers.

use std::ops::Range;

use crate::error::Result;
use crate::host::ProcessHost;
use crate::key::{Decimal, Digest, Part};
use crate::protocol::{
    Answer, Cache, Channel, Description, Loopback, Plan, Protocol, QueryKind, Question, Request,
    Server, Sizes, fuzzing,
};
use crate::store::{Amount, Builder, Cell, Fault, Index, Layout, MemoryStore, Sign, Verifier};

/// Each key has one row, in which both columns hold the key.
const BUILT: Range<i64> = 0..40;
const PRESENT: Range<i64> = 2..42;
const ASKED: [i64; 5] = [1, 2, 20, 41, 99];
pub(crate) static HOST: ProcessHost =
    ProcessHost { threads: 1, memory_bytes: 64 << 20, poll: None };

#[derive(Clone)]
pub(crate) struct Table {
    pub index: Index,
    pub store: MemoryStore,
}

/// Sees, and may change, each message and each reply.
pub(crate) type Wire<'a> = &'a mut dyn FnMut(&mut Vec<u8>);

struct Tapped<'a>(Loopback<'a>, Wire<'a>);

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

pub(crate) fn question(kind: QueryKind) -> Question {
    match kind {
        QueryKind::Join => Question::new(kind, &["bytes"]),
        QueryKind::Sum => Question::new(kind, &["number"]),
        QueryKind::WeightedSum => Question::weighted_sum(&["number"], vec![Some(1.into()); 5]),
        _ => Question::new(kind, &[]),
    }
}

impl Table {
    pub fn new(layout: Layout) -> Self {
        let mut table = Self { index: super::generate(layout), store: MemoryStore::default() };
        let mut builder = Builder::new(&table.index, &HOST);
        builder.push(&table.changes(Sign::Insert, BUILT)).expect("sound changes");
        builder.finish(&mut table.store).expect("a build");
        table.store.log = vec![
            table.changes(Sign::Delete, BUILT.start..PRESENT.start),
            table.changes(Sign::Insert, BUILT.end..PRESENT.end),
        ];
        table
    }

    fn digest(&self, key: i64) -> Option<Digest> {
        self.index.layout.key.digest(&[Some(Part::Integer(key))])
    }

    fn changes(&self, sign: Sign, keys: Range<i64>) -> Vec<u8> {
        let mut changes = Vec::new();
        for key in keys {
            let text = key.to_string();
            let cell = Cell { amount: Amount::Units(key.into()), shown: Some(text.as_bytes()) };
            self.index.layout.encode_change(sign, self.digest(key), &[cell; 2], &mut changes);
        }
        changes
    }

    pub fn description(&mut self) -> Result<Description> {
        Ok(fuzzing::describe(&self.index.layout, Sizes::read(&self.index, &mut self.store)?))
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
        wire: Wire,
    ) -> Result<bool> {
        let description = Description::decode(&self.description()?.encode())?;
        let keys = ASKED.map(|key| self.digest(key));
        let plan = Plan::new(&description, &question(kind), &keys, Some(protocol), cache)?;
        let request = Request::decode(&plan.request().encode())?;
        let server = Server::new(request, &description, self.index.clone())?;
        let mut channel = Tapped(Loopback::new(server, &mut self.store, &HOST), wire);
        let matches = ASKED.into_iter().filter(|key| PRESENT.contains(key));
        Ok(match plan.run(&mut channel, &HOST)? {
            Answer::Matches(found) => found == ASKED.map(|key| PRESENT.contains(&key)),
            Answer::Count(count) => count == matches.count() as u64,
            Answer::Sums(sums) => sums == [Decimal::from(matches.sum::<i64>())],
            Answer::Rows { group_of, groups } => {
                let rows = group_of.iter().flat_map(|group| groups[*group].clone());
                rows.eq(matches.map(|key| vec![Some(key.to_string().into_bytes())]))
            }
        })
    }
}

//! A small index in memory, for tests that look inside a protocol.

use std::ops::Range;

use ethnum::I256;

use super::{Loopback, Server};
use crate::error::Result;
use crate::grant::{Description, Privacy, Request, Rights};
use crate::host::ProcessHost;
use crate::key::{Digest, DistinctKeys, KeyColumn, KeySchema, KeyType, Part, Rule};
use crate::protocol::{ClientSide, Protocol};
use crate::query::{Column, IndexInfo, QueryKind, Sizes, Wanted};
use crate::store::{
    Amount, Builder, Cell, Layout, MemoryBlocks, Sign, StoredIndex, SumType, ValueColumn,
};
use crate::wire::{Channel, Link};

/// Integer keys, each with itself as its column `value`. A second column would not be granted.
pub(crate) struct Fixture {
    pub index: StoredIndex,
    pub store: MemoryBlocks,
    pub host: ProcessHost,
    /// The number of keys that a cheating client's request claims.
    pub declared: Option<u64>,
    /// With this, the grant has only `count` and `sum`.
    pub privacy: Option<Privacy>,
}

/// Everything that crossed the channel.
#[derive(Default)]
pub(crate) struct Transcript {
    pub sent: Vec<Vec<u8>>,
    pub received: Vec<Vec<u8>>,
}

struct Recorder<'a>(Loopback<'a>, Transcript);

impl Channel for Recorder<'_> {
    fn send(&mut self, message: &[u8]) -> Result<()> {
        self.1.sent.push(message.to_vec());
        self.0.send(message)
    }

    fn receive(&mut self) -> Result<Vec<u8>> {
        self.0.receive().inspect(|reply| self.1.received.push(reply.clone()))
    }
}

fn schema() -> KeySchema {
    KeySchema::new(vec![KeyColumn { key_type: KeyType::Integer, rule: Rule::None }], None).unwrap()
}

pub(crate) fn digests(keys: Range<i64>) -> Vec<Digest> {
    let schema = schema();
    keys.map(|key| schema.digest(&[Some(Part::Integer(key))]).unwrap()).collect()
}

impl Fixture {
    pub fn new(keys: Range<i64>) -> Self {
        Self::with_layout(keys, |_| {})
    }

    pub fn with_layout(keys: Range<i64>, adjust: impl FnOnce(&mut Layout)) -> Self {
        let value = ValueColumn { sum: Some(SumType { scale: 0, digits: 10 }), binary: false };
        let mut layout = Layout::new(schema(), vec![value]);
        adjust(&mut layout);
        let (index, host) = (StoredIndex::generate(layout), ProcessHost::new(2));
        let (mut builder, mut store) = (Builder::new(&index, &host), MemoryBlocks::default());
        for (key, digest) in keys.clone().zip(digests(keys)) {
            let (text, mut change) = (key.to_string(), Vec::new());
            let cell =
                Cell { amount: Amount::Units(I256::from(key)), join_value: Some(text.as_bytes()) };
            index.layout.encode_change(Sign::Insert, Some(digest), &[cell], &mut change);
            builder.push(&change).unwrap();
        }
        builder.finish(&mut store).unwrap();
        Self { index, store, host, declared: None, privacy: None }
    }

    pub fn description(&mut self) -> Description {
        let column = |name: &str| vec![Column::new(name.into(), "integer".into())];
        let mut value_columns = [column("value"), column("hidden")].concat();
        value_columns.truncate(self.index.layout.values.len());
        let index = IndexInfo {
            name: "test".into(),
            identity: [0; 16],
            layout: self.index.layout.clone(),
            key_columns: column("key"),
            value_columns,
            sizes: Sizes::read(&self.index, &mut self.store).unwrap(),
        };
        let mut rights =
            Rights { privacy: self.privacy.clone(), ..Rights::all(vec!["value".into()]) };
        if rights.privacy.is_some() {
            rights.queries = vec![QueryKind::Count, QueryKind::Sum];
        }
        Description::new(index, rights)
    }

    /// Opens a query, and lets `play` be its client.
    pub fn with_client<T>(
        &mut self,
        protocol: Protocol,
        kind: QueryKind,
        columns: &[&str],
        keys: &[Digest],
        play: impl FnOnce(ClientSide) -> Result<T>,
    ) -> (Result<T>, Transcript) {
        self.with_wanted(protocol, &Wanted::of_kind(kind, columns).unwrap(), keys, play)
    }

    /// [`Self::with_client`] for any question.
    pub fn with_wanted<T>(
        &mut self,
        protocol: Protocol,
        wanted: &Wanted,
        keys: &[Digest],
        play: impl FnOnce(ClientSide) -> Result<T>,
    ) -> (Result<T>, Transcript) {
        let description = self.description();
        let declared = self.declared.unwrap_or(keys.len() as u64);
        let task = description.task(wanted, declared).unwrap();
        let request = Request::new(&description, task, protocol);
        let server = Server::new(request.clone(), &description, self.index.clone()).unwrap();
        let mut recorder =
            Recorder(Loopback::new(server, &mut self.store, &self.host), Transcript::default());
        let result = play(ClientSide {
            index: &description.index,
            task: &request.task,
            terms: description.terms(),
            keys: &DistinctKeys::as_given(keys),
            weights: &Default::default(),
            seats: None,
            link: Link::new(&mut recorder, request.id),
            host: &self.host,
            cache: None,
            cached: None,
        });
        (result, recorder.1)
    }
}

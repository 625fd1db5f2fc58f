//! Tests against the real server's role: of what it gives an honest client, and a cheating one.

mod cheats;
mod groups;
mod honest;
mod prying;
mod reports;

use std::sync::Arc;

use ethnum::I256;

use crate::codec::Writer;
use crate::error::Result;
use crate::grant::{ColumnBounds, Description, Privacy, Request, Rights};
use crate::host::ProcessHost;
use crate::key::{Digest, DistinctKeys};
use crate::protocol::{ClientSide, Grouped, Protocol};
use crate::query::{Column, Measure, QueryKind, Seats, Task, Wanted};
use crate::run::testing::Fixture;
use crate::run::{Loopback, Server};
use crate::store::{Amount, Builder, Cell, MemoryBlocks, Sign, Stores};
use crate::wire::{Channel, Link};

/// What comes before a message's body, and after it.
const HEADER_BYTES: usize = 13;
const CHECKSUM_BYTES: usize = 4;

/// An index whose columns `c0`, `c1` and so on all hold the same, and a grant with `epsilon`.
struct Owner {
    fixture: Fixture,
    /// `None` makes the grant exact.
    privacy: Option<Privacy>,
}

/// The bodies of all messages and replies.
#[derive(Default)]
struct Bodies {
    sent: Vec<Vec<u8>>,
    received: Vec<Vec<u8>>,
}

/// May change a whole message, given the bodies before it.
type Tamper<'a> = &'a dyn Fn(&Bodies, &mut Vec<u8>);

struct Tapped<'a>(Loopback<'a>, Bodies, Tamper<'a>);

impl Channel for Tapped<'_> {
    fn send(&mut self, message: &[u8]) -> Result<()> {
        let mut message = message.to_vec();
        (self.2)(&self.1, &mut message);
        self.1.sent.push(body(&message));
        self.0.send(&message)
    }

    fn receive(&mut self) -> Result<Vec<u8>> {
        self.0.receive().inspect(|reply| self.1.received.push(body(reply)))
    }
}

fn body(message: &[u8]) -> Vec<u8> {
    message[HEADER_BYTES..message.len() - CHECKSUM_BYTES].to_vec()
}

/// Puts another body into a message, under a checksum that suits it.
fn replace_body(message: &mut Vec<u8>, body: &[u8]) {
    *message = Writer([&message[..HEADER_BYTES], body].concat()).finish_with_checksum();
}

fn key(number: u64) -> Digest {
    Digest(crate::crypto::hash::hash("test", &[&number.to_le_bytes()]))
}

fn row(number: u64, value: i64) -> (Digest, Amount) {
    (key(number), Amount::Units(value.into()))
}

fn sum(column: usize) -> Measure {
    Measure::Sum(format!("c{column}"))
}

impl Owner {
    /// With ε = 1, a capacity of 20, and these bounds for every column.
    fn new(rows: &[(Digest, Amount)], columns: usize, [low, high]: [i64; 2]) -> Self {
        let mut fixture = Fixture::with_layout(0..0, |layout| {
            (layout.values, layout.stores) = (vec![layout.values[0]; columns], Stores::NONE);
        });
        let Fixture { index, store, host, .. } = &mut fixture;
        let mut builder = Builder::new(index, host);
        for (digest, amount) in rows {
            let (cell, mut change) = (Cell { amount: *amount, join_value: None }, Vec::new());
            index.layout.encode_change(
                Sign::Insert,
                Some(*digest),
                &vec![cell; columns],
                &mut change,
            );
            builder.push(&change).unwrap();
        }
        *store = MemoryBlocks::default();
        builder.finish(store).unwrap();
        let bounds = |measure, low: i64, high: i64| ColumnBounds {
            measure,
            low: low.into(),
            high: high.into(),
        };
        let of_columns = (0..columns).map(|column| bounds(sum(column), low, high));
        let bounds = of_columns.chain([bounds(Measure::Rows, 0, 2)]).collect();
        let epsilon = "1".parse().unwrap();
        let privacy = Some(Privacy::new(epsilon, bounds, 20));
        Self { fixture, privacy }
    }

    fn with_capacity(mut self, capacity: u64) -> Self {
        self.privacy.as_mut().unwrap().capacity = capacity;
        self
    }

    fn with_epsilon(mut self, epsilon: &str) -> Self {
        let privacy = self.privacy.as_mut().unwrap();
        [privacy.epsilon, privacy.epsilon_per_month] = [epsilon.parse().unwrap(); 2];
        self
    }

    /// Opens a query about `keys`, and lets `role` be its client.
    fn play<T>(
        &mut self,
        measures: &[Measure],
        keys: &[Digest],
        tamper: Tamper,
        role: impl FnOnce(ClientSide) -> Result<T>,
    ) -> (Result<T>, Bodies) {
        let mut index = self.fixture.description().index;
        let names: Vec<_> = (0..index.layout.values.len()).map(|at| format!("c{at}")).collect();
        index.value_columns =
            names.iter().map(|name| Column::new(name.clone(), "integer".into())).collect();
        let (queries, privacy) = (vec![QueryKind::Count, QueryKind::Sum], self.privacy.clone());
        let description =
            Description::new(index, Rights { queries, privacy, ..Rights::all(names) });
        let wanted = Wanted::totals(measures.into(), false);
        let task = description.task(&wanted, keys.len() as u64).unwrap();
        let keys = (&DistinctKeys::as_given(keys), None);
        play(&mut self.fixture, &description, task, keys, tamper, role)
    }

    fn ask(&mut self, measures: &[Measure], keys: &[Digest]) -> (Result<Grouped>, Bodies) {
        self.play(measures, keys, &|_, _| {}, |client| super::ask(client)?())
    }
}

/// Opens a task, and lets `role` be its client.
fn play<T>(
    fixture: &mut Fixture,
    description: &Description,
    task: Task,
    (keys, seats): (&DistinctKeys, Option<Arc<Seats>>),
    tamper: Tamper,
    role: impl FnOnce(ClientSide) -> Result<T>,
) -> (Result<T>, Bodies) {
    let request = Request::new(description, task, Protocol::Vole);
    let server = match Server::new(request.clone(), description, fixture.index.clone()) {
        Ok(server) => server,
        Err(refusal) => return (Err(refusal), Bodies::default()),
    };
    // So little memory that larger sets go through a temporary file.
    let host = ProcessHost { memory_bytes: 1 << 16, ..ProcessHost::new(1) };
    let mut channel =
        Tapped(Loopback::new(server, &mut fixture.store, &host), Bodies::default(), tamper);
    let result = role(ClientSide {
        index: &description.index,
        task: &request.task,
        terms: description.terms(),
        keys,
        weights: &Default::default(),
        seats,
        link: Link::new(&mut channel, request.id),
        host: &host,
        cache: None,
        cached: None,
    });
    (result, channel.1)
}

/// The totals of one group after those of another.
fn units(groups: Vec<Vec<I256>>) -> Vec<i64> {
    groups.concat().into_iter().map(I256::as_i64).collect()
}

fn all_units(answer: Grouped) -> Vec<i64> {
    units(answer.groups.into_iter().map(|group| group.totals.unwrap()).collect())
}

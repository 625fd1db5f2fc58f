//! A table with a psi index, kept twice: as plain rows, and in the core's storage.

use std::collections::{BTreeMap, BTreeSet};

use ethnum::I256;
use pgpsi_core::Result;
use pgpsi_core::grant::{Description, Request, Rights};
use pgpsi_core::host::ProcessHost;
use pgpsi_core::key::{Decimal, Digest, KeyColumn, KeySchema, KeyType, Part, Rule};
use pgpsi_core::protocol::{Cache, Protocol};
use pgpsi_core::query::{Column, DimensionKind, IndexInfo, JoinedRow, QueryKind, Sizes};
use pgpsi_core::run::{self, Loopback, Plan, Server};
use pgpsi_core::store::{
    self, Amount, Builder, Cell, Depth, Fault, Layout, MemoryBlocks, Sign, Store, StoredIndex,
    SumType, ValueColumn, Verifier,
};
use pgpsi_core::wire::Channel;

use crate::any::{Answer, Question, SAMPLE_SIZE};

/// Its INCLUDE columns are `a` and `b`, which are numbers, and `note`.
#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub key: Option<String>,
    pub a: Option<i128>,
    pub b: i128,
    pub note: Option<Vec<u8>>,
}

pub fn row(key: impl ToString, a: i128) -> Row {
    Row { key: Some(key.to_string()), a: Some(a), b: 0, note: None }
}

pub fn keys<T: ToString>(keys: impl IntoIterator<Item = T>) -> Vec<Option<String>> {
    keys.into_iter().map(|key| Some(key.to_string())).collect()
}

pub struct Table {
    pub rows: Vec<Row>,
    pub index: StoredIndex,
    pub store: MemoryBlocks,
    pub host: ProcessHost,
    pub rights: Rights,
}

/// Sees, and may change, each message (`true`) and each reply (`false`).
pub type Wire<'a> = &'a mut dyn FnMut(bool, &mut Vec<u8>);

struct Tapped<'a>(Loopback<'a>, Wire<'a>);

impl Channel for Tapped<'_> {
    fn send(&mut self, message: &[u8]) -> Result<()> {
        let mut message = message.to_vec();
        (self.1)(true, &mut message);
        self.0.send(&message)
    }

    fn receive(&mut self) -> Result<Vec<u8>> {
        let mut reply = self.0.receive()?;
        (self.1)(false, &mut reply);
        Ok(reply)
    }
}

/// The kinds of query that take no weights.
pub const UNWEIGHTED: [QueryKind; 4] =
    [QueryKind::Intersect, QueryKind::Join, QueryKind::Count, QueryKind::Sum];

/// A table of at most so many rows gets a Bloom filter, and is asked by `circuit` too.
const FEW_ROWS: usize = 200;

/// The protocols that are quick on any table here; `pepsi` takes seconds for each query.
pub fn fast_protocols() -> Vec<Protocol> {
    let slow = [Protocol::Pepsi, Protocol::Bloom, Protocol::Circuit];
    Protocol::ALL.into_iter().filter(|protocol| !slow.contains(protocol)).collect()
}

pub fn question(kind: QueryKind) -> Question {
    match kind {
        QueryKind::Join => Question::new(kind, &["note", "a"]),
        QueryKind::Sum | QueryKind::WeightedSum => Question::new(kind, &["a", "b", "*"]),
        _ => Question::new(kind, &[]),
    }
}

impl Table {
    pub fn new(rows: impl IntoIterator<Item = Row>) -> Self {
        Self::with_layout(rows, |_| {})
    }

    pub fn with_layout(
        rows: impl IntoIterator<Item = Row>,
        adjust: impl FnOnce(&mut Layout),
    ) -> Self {
        let key =
            KeySchema::new(vec![KeyColumn { key_type: KeyType::Text, rule: Rule::None }], None);
        let number = ValueColumn { sum: Some(SumType { scale: 0, digits: 19 }), binary: false };
        let mut layout = Layout::new(
            key.unwrap(),
            vec![number, number, ValueColumn { sum: None, binary: true }],
        );
        let rows: Vec<Row> = rows.into_iter().collect();
        if (1..=FEW_ROWS).contains(&rows.len()) {
            layout.stores = "filter,bins,bloom".parse().unwrap();
        }
        adjust(&mut layout);
        let index = StoredIndex::generate(layout);
        let rights = Rights::all(["a", "b", "note"].map(String::from).into());
        let mut table =
            Self { rows, index, store: MemoryBlocks::default(), host: ProcessHost::new(2), rights };
        table.reindex();
        table
    }

    pub fn reindex(&mut self) {
        self.index = StoredIndex::generate(self.index.layout.clone());
        self.store = MemoryBlocks::default();
        let mut builder = Builder::new(&self.index, &self.host);
        self.rows.iter().for_each(|row| builder.push(&self.change(Sign::Insert, row)).unwrap());
        builder.finish(&mut self.store).unwrap();
    }

    pub fn digest(&self, key: &Option<String>) -> Option<Digest> {
        self.index.layout.key.digest(&[key.as_deref().map(Part::Text)])
    }

    pub fn change(&self, sign: Sign, row: &Row) -> Vec<u8> {
        let (a, b) = (row.a.map(|a| a.to_string()), row.b.to_string());
        let amount =
            |number: Option<i128>| number.map_or(Amount::Zero, |units| Amount::Units(units.into()));
        let cells = [
            Cell { amount: amount(row.a), join_value: a.as_ref().map(String::as_bytes) },
            Cell { amount: amount(Some(row.b)), join_value: Some(b.as_bytes()) },
            Cell { amount: Amount::Zero, join_value: row.note.as_deref() },
        ];
        let mut change = Vec::new();
        self.index.layout.encode_change(sign, self.digest(&row.key), &cells, &mut change);
        change
    }

    pub fn insert(&mut self, rows: impl IntoIterator<Item = Row>) {
        for row in rows {
            self.store.log.push(self.change(Sign::Insert, &row));
            self.rows.push(row);
        }
    }

    pub fn delete(&mut self, mut doomed: impl FnMut(&Row) -> bool) {
        for row in self.rows.extract_if(.., |row| doomed(row)).collect::<Vec<_>>() {
            self.store.log.push(self.change(Sign::Delete, &row));
        }
    }

    pub fn merge(&mut self) {
        self.merge_to(Depth::Whole);
    }

    pub fn merge_to(&mut self, depth: Depth) {
        store::merge(&self.index, &mut self.store, depth, &self.host).unwrap();
        self.store.log.clear();
    }

    pub fn faults(&mut self) -> Vec<Fault> {
        let mut verifier = Verifier::new(&self.index, &self.host);
        self.rows.iter().for_each(|row| verifier.push(&self.change(Sign::Insert, row)).unwrap());
        verifier.finish(&mut self.store).unwrap()
    }

    pub fn description(&mut self) -> Result<Description> {
        let columns = |names: &[&str]| -> Vec<_> {
            names.iter().map(|name| Column::new((*name).into(), "any".into())).collect()
        };
        let mut index = IndexInfo {
            name: "members".into(),
            identity: [1; 16],
            layout: self.index.layout.clone(),
            key_columns: columns(&["key"]),
            value_columns: columns(&["a", "b", "note"]),
            sizes: Sizes::read(&self.index, &mut self.store)?,
        };
        for number in &mut index.value_columns[..2] {
            number.kind = Some(DimensionKind::Number);
        }
        let description = Description::new(index, self.rights.clone());
        Description::decode(&description.encode())
    }

    pub fn ask_over(
        &mut self,
        protocol: Protocol,
        question: &Question,
        keys: &[Option<String>],
        cache: Option<&dyn Cache>,
        wire: Wire,
    ) -> Result<Answer> {
        let description = self.description()?;
        let digests: Vec<_> = keys.iter().map(|key| self.digest(key)).collect();
        let plan = Plan::new(&description, question, &digests, Some(protocol), cache)?;
        self.run(plan, &description, wire)
    }

    /// A server knows the types of ungranted columns, which the client's description leaves out.
    pub fn server(&self, request: &[u8], description: &Description) -> Result<Server> {
        let mut own = description.clone();
        own.index.layout = self.index.layout.clone();
        Server::new(Request::decode(request)?, &own, self.index.clone())
    }

    pub fn run<Q: run::Question>(
        &mut self,
        plan: Plan<Q>,
        description: &Description,
        wire: Wire,
    ) -> Result<Q::Answer> {
        let server = self.server(&plan.request().encode(), description)?;
        plan.run(&mut Tapped(Loopback::new(server, &mut self.store, &self.host), wire), &self.host)
    }

    pub fn ask(
        &mut self,
        protocol: Protocol,
        question: &Question,
        keys: &[Option<String>],
    ) -> Result<Answer> {
        self.ask_over(protocol, question, keys, None, &mut |_, _| {})
    }

    /// Fails unless `answer` is what the plain rows give.
    #[track_caller]
    pub fn assert_right(
        &self,
        question: &Question,
        keys: &[Option<String>],
        answer: &Answer,
        by: Protocol,
    ) {
        let mut by_key: BTreeMap<&String, Vec<&Row>> = BTreeMap::new();
        for row in &self.rows {
            row.key.iter().for_each(|key| by_key.entry(key).or_default().push(row));
        }
        let rows_of = |key: &Option<String>| key.as_ref().and_then(|key| by_key.get(key));
        let matched = || keys.iter().collect::<BTreeSet<_>>().into_iter().filter_map(rows_of);
        let number = |row: &Row, column: &str| match column {
            "a" => row.a,
            "b" => Some(row.b),
            _ => Some(1),
        };
        let right = match answer {
            Answer::Matches(found) => {
                found.iter().copied().eq(keys.iter().map(|key| rows_of(key).is_some()))
            }
            Answer::Sample(is_drawn) => {
                let drawn = keys.iter().zip(is_drawn).filter(|(_, is_drawn)| **is_drawn);
                let drawn = BTreeSet::from_iter(drawn.map(|(key, _)| key));
                is_drawn.iter().copied().eq(keys.iter().map(|key| drawn.contains(key)))
                    && drawn.iter().all(|key| rows_of(key).is_some())
                    && drawn.len() == matched().count().min(SAMPLE_SIZE as usize)
            }
            Answer::Count(count) => *count == matched().count() as u64,
            Answer::Sums(sums) => sums.iter().cloned().eq(question.columns.iter().map(|column| {
                let total = |rows: &Vec<&Row>| -> I256 {
                    rows.iter().filter_map(|row| number(row, column)).map(I256::from).sum()
                };
                // The weights here are whole numbers.
                let weighted = |(key, weight): (_, &Option<Decimal>)| {
                    Some(total(rows_of(key)?) * weight.as_ref()?.units)
                };
                let units = match question.kind {
                    QueryKind::Sum => matched().map(total).sum(),
                    _ => keys.iter().zip(&question.weights).filter_map(weighted).sum(),
                };
                Decimal { units, scale: 0 }
            })),
            Answer::Rows(joined) => {
                let shown = |row: &&Row| -> JoinedRow {
                    let shown = |column: &String| match column.as_str() {
                        "note" => row.note.clone(),
                        _ => number(row, column).map(|number| number.to_string().into_bytes()),
                    };
                    question.columns.iter().map(shown).collect()
                };
                let sorted = |mut rows: Vec<JoinedRow>| {
                    rows.sort();
                    rows
                };
                let expected =
                    keys.iter().map(|key| rows_of(key).into_iter().flatten().map(shown).collect());
                joined.to_vecs().into_iter().map(sorted).eq(expected.map(sorted))
            }
        };
        assert!(right, "{} by {by} is wrong", question.kind);
    }

    /// Asks each of these kinds of query by each of these protocols that answers it.
    #[track_caller]
    pub fn check_by(
        &mut self,
        protocols: &[Protocol],
        kinds: &[QueryKind],
        keys: &[Option<String>],
    ) {
        for protocol in protocols {
            for question in
                kinds.iter().filter(|kind| protocol.answers(**kind)).map(|kind| question(*kind))
            {
                let answer = self.ask(*protocol, &question, keys).unwrap();
                self.assert_right(&question, keys, &answer, *protocol);
            }
        }
    }

    /// The fast protocols, and those that are quick on a small table if this is one.
    pub fn quick_protocols(&self) -> Vec<Protocol> {
        let mut protocols = fast_protocols();
        if self.rows.len() <= FEW_ROWS + 10 {
            protocols.push(Protocol::Circuit);
            protocols
                .extend(self.index.layout.stores.contains(Store::Bloom).then_some(Protocol::Bloom));
        }
        protocols
    }

    /// Asks everything by the quick protocols, and these kinds by `pepsi` too.
    #[track_caller]
    pub fn check(&mut self, keys: &[Option<String>], by_pepsi: &[QueryKind]) {
        self.check_by(&self.quick_protocols(), &UNWEIGHTED, keys);
        self.check_by(&[Protocol::Pepsi], by_pepsi, keys);
    }
}

//! Samples of all that a release stores and sends, kept in `tests/formats/RELEASE/`.
//!
//! A released sample never changes, and nor may the rows and keys here that it was made from.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use pgpsi_core::codec::{Reader, Writer};
use pgpsi_core::grant::{Description, Request};
use pgpsi_core::key::GivenKeys;
use pgpsi_core::protocol::{Cache, MemoryCache, Protocol};
use pgpsi_core::query::Comparison::Less;
use pgpsi_core::query::{Grouping, QueryKind, Report, ReportRow, RowCondition, Statistic};
use pgpsi_core::run::{self, Plan, Server};
use pgpsi_core::store::{BinEncoding, Curve, Layout, StoredIndex};
use pgpsi_core::{Decimal, Result};

use crate::any::Question;
use crate::table::{Row, Table, UNWEIGHTED, keys, question, row};

/// Of a longer conversation, only the first messages are kept whole.
const KEPT_BYTES: usize = 200_000;

pub struct Sample {
    pub name: String,
    pub table: Table,
    pub description: Vec<u8>,
    pub cache: MemoryCache,
    pub conversations: Vec<Conversation>,
}

pub struct Conversation {
    pub request: Vec<u8>,
    /// Of every message.
    pub lengths: Vec<usize>,
    /// The first messages, as far as none depends on what the server drew at random.
    pub steps: Vec<Step>,
}

pub struct Step {
    pub message: Vec<u8>,
    pub reply_bytes: usize,
    /// Unless the reply is random.
    pub reply_checksum: Option<u32>,
}

pub fn asked() -> Vec<Option<String>> {
    keys(["0", "3", "7", "9", "late", "stranger", ""])
}

/// A question about [`asked`].
fn sample_question(kind: QueryKind) -> Question {
    let weights = [Some(2), Some(-3), Some(1 << 40), Some(5), Some(7), Some(11), None];
    let weights =
        weights.map(|weight: Option<i64>| Some(Decimal { units: weight?.into(), scale: 0 }));
    let weights = if kind == QueryKind::WeightedSum { weights.into() } else { Vec::new() };
    Question { weights, ..question(kind) }
}

fn built_rows() -> Vec<Row> {
    let noted = |key: i128, length| Row { note: Some(vec![key as u8; length]), ..row(key, -key) };
    let odd = [Row { key: None, ..row(0, 1) }, Row { a: None, b: -5, ..row("", 0) }, noted(7, 200)];
    (0..10).map(|key| noted(key, 3)).chain(odd).collect()
}

fn change(table: &mut Table) {
    table.insert([row("late", i64::MAX.into()), row(3, 1)]);
    table.delete(|row| row.key.as_deref() == Some("9"));
}

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats")
}

pub fn checksum(reply: &[u8]) -> u32 {
    u32::from_le_bytes(*reply.last_chunk().unwrap())
}

impl Conversation {
    /// Whether it is in version 1 of the wire, which only release 0.1.0 spoke.
    pub fn is_outdated(&self) -> bool {
        self.request[0] == 1
    }

    pub fn subject(&self) -> (Protocol, QueryKind) {
        if self.is_outdated() {
            // They followed the version, the query's id and the definition.
            let [kind, protocol] = [25, 26].map(|at| usize::from(self.request[at]));
            return (Protocol::ALL[protocol], QueryKind::ALL[kind]);
        }
        let request = Request::decode(&self.request).unwrap();
        (request.protocol, request.task.kind())
    }

    /// Asks the same again.
    pub fn again(&self, table: &mut Table) -> Self {
        let (protocol, kind) = self.subject();
        match self.is_report() {
            true => Self::of_report(table),
            false => Self::new(table, protocol, &sample_question(kind)),
        }
    }

    pub fn is_report(&self) -> bool {
        Request::decode(&self.request).unwrap().task.own_groups > 1
    }

    /// Has a query with no cache, and checks its answer.
    fn new(table: &mut Table, protocol: Protocol, question: &Question) -> Self {
        let (conversation, answer) = Self::have(table, protocol, question);
        table.assert_right(question, &asked(), &answer, protocol);
        conversation
    }

    /// Likewise, of a report with a condition and the groups of both sides.
    fn of_report(table: &mut Table) -> Self {
        let report = Report {
            groupings: vec![Grouping { column: "b".into(), unit: None }],
            conditions: vec![RowCondition { column: "a".into(), comparison: Less("0".into()) }],
            own_groups: Some(vec![0, 0, 1, 1, 2, 2, 2]),
            ..Report::of(vec![Statistic::Keys, Statistic::Sum("a".into())])
        };
        let mut without_join = table.description().unwrap();
        without_join.rights.queries = vec![QueryKind::Count, QueryKind::Sum];
        let digests: Vec<_> = asked().iter().map(|key| table.digest(key)).collect();
        let question = report.prepare(&without_join, &digests.sorted().unwrap(), None).unwrap();
        let (conversation, answer) = Self::have(table, Protocol::Vole, &question);
        let shown = |row: &ReportRow| {
            let figures = row.figures.iter().map(|figure| figure.unwrap().value.to_string());
            format!("{} {:?} {:?}", row.own_group, row.labels, Vec::from_iter(figures))
        };
        let expected = [r#"0 [Some("0")] ["1", "-3"]"#, r#"1 [Some("0")] ["1", "-14"]"#];
        assert_eq!(
            BTreeSet::from_iter(answer.rows.iter().map(shown)),
            expected.map(String::from).into()
        );
        conversation
    }

    fn have<Q: run::Question>(
        table: &mut Table,
        protocol: Protocol,
        question: &Q,
    ) -> (Self, Q::Answer) {
        let (description, mut said) = (table.description().unwrap(), [Vec::new(), Vec::new()]);
        let digests: Vec<_> = asked().iter().map(|key| table.digest(key)).collect();
        let plan = Plan::new(&description, question, &digests, Some(protocol), None).unwrap();
        let request = plan.request().encode();
        let mut wire = |sent, bytes: &mut Vec<u8>| said[usize::from(sent)].push(bytes.clone());
        let answer = table.run(plan, &description, &mut wire).unwrap();

        let [replies, messages] = said;
        let (mut server, mut total) = (serve(table, &request, &description), 0);
        let lengths = messages.iter().map(Vec::len).collect();
        let steps = messages.into_iter().zip(replies).map_while(|(message, reply)| {
            total += message.len();
            let again = (total <= KEPT_BYTES)
                .then(|| server.respond(&message, &mut table.store, &table.host).ok())??;
            let reply_checksum = (again == reply).then(|| checksum(&reply));
            (again.len() == reply.len()).then_some(Step {
                message,
                reply_bytes: reply.len(),
                reply_checksum,
            })
        });
        (Self { request, lengths, steps: steps.collect() }, answer)
    }

    fn encode(&self, writer: &mut Writer) {
        writer.bytes(&self.request).list(&self.lengths, |writer, length| _ = writer.count(*length));
        writer.list(&self.steps, |writer, step| {
            writer.bytes(&step.message).count(step.reply_bytes);
            writer.option(step.reply_checksum, |writer, checksum| _ = writer.u32(checksum));
        });
    }

    fn decode(reader: &mut Reader) -> Result<Self> {
        let request = reader.bytes()?.into();
        let lengths = reader.list(usize::MAX, |reader| reader.count(usize::MAX))?;
        let steps = reader.list(usize::MAX, |reader| {
            let (message, reply_bytes) = (reader.bytes()?.into(), reader.count(usize::MAX)?);
            Ok(Step { message, reply_bytes, reply_checksum: reader.option(Reader::u32)? })
        })?;
        Ok(Self { request, lengths, steps })
    }
}

pub fn serve(table: &Table, request: &[u8], description: &Description) -> Server {
    table.server(request, description).unwrap()
}

impl Sample {
    /// Those of every release.
    pub fn all() -> Vec<Self> {
        let paths = |folder| fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
        let files = paths(folder()).flat_map(paths);
        let samples = files.filter(|path| path.extension().is_some_and(|ending| ending == "gz"));
        let open = |path: PathBuf| {
            let mut bytes = Vec::new();
            GzDecoder::new(File::open(&path).unwrap()).read_to_end(&mut bytes).unwrap();
            Self::decode(path.display().to_string(), &mut Reader::stored(&bytes)).unwrap()
        };
        let samples: Vec<_> = samples.map(open).collect();
        assert!(samples.len() >= 5);
        samples
    }

    /// Those whose conversations are in the present version of the wire.
    pub fn of_this_wire() -> Vec<Self> {
        let mut samples = Self::all();
        samples.retain(|sample| !sample.conversations[0].is_outdated());
        assert!(samples.len() >= 5);
        samples
    }

    fn record(
        name: &str,
        protocols: &[Protocol],
        kinds: &[QueryKind],
        adjust: impl FnOnce(&mut Layout),
    ) -> Self {
        let (mut table, cache) = (Table::with_layout(built_rows(), adjust), MemoryCache::default());
        let fill_cache = |table: &mut Table| {
            for protocol in protocols {
                let question = question(QueryKind::Intersect);
                if [Protocol::Filter, Protocol::Bloom].contains(protocol) {
                    table
                        .ask_over(*protocol, &question, &[], Some(&cache), &mut |_, _| {})
                        .unwrap();
                }
            }
        };
        fill_cache(&mut table);
        change(&mut table);
        fill_cache(&mut table);
        let mut conversations = Vec::new();
        for protocol in protocols {
            let kinds = kinds.iter().copied().filter(|kind| protocol.answers(*kind));
            let has_values = table.index.layout.bin_encoding == BinEncoding::Links;
            let is_worth_its_time = |kind: &QueryKind| match protocol {
                Protocol::Pepsi => *kind == QueryKind::Sum,
                _ => has_values || *kind == QueryKind::Intersect,
            };
            for kind in kinds.filter(is_worth_its_time) {
                conversations.push(Conversation::new(
                    &mut table,
                    *protocol,
                    &sample_question(kind),
                ));
            }
        }
        let description = table.description().unwrap().encode();
        Self { name: name.into(), table, description, cache, conversations }
    }

    fn encode(&self) -> Vec<u8> {
        let Table { index, store, .. } = &self.table;
        let mut writer = Writer::new();
        writer.bytes(&index.encode()).bytes(&self.description);
        writer.list(&Vec::from_iter(&store.blocks), |writer, ((part, number), bytes)| {
            writer.u8(*part).u64(*number as u64).bytes(bytes);
        });
        writer.list(&store.log, |writer, change| _ = writer.bytes(change));
        writer
            .list(&self.cache.entries(), |writer, (name, bytes)| _ = writer.raw(name).bytes(bytes));
        writer.list(&self.conversations, |writer, conversation| conversation.encode(writer));
        writer.finish()
    }

    fn decode(name: String, reader: &mut Reader) -> Result<Self> {
        let (mut table, cache) = (Table::new([]), MemoryCache::default());
        table.rows = built_rows();
        change(&mut table);
        table.index = StoredIndex::decode(reader.bytes()?)?;
        let description = reader.bytes()?.into();
        let blocks = reader.list(usize::MAX, |reader| {
            Ok(((reader.u8()?, reader.u64()? as i64), reader.bytes()?.into()))
        })?;
        table.store.blocks = blocks.into_iter().collect();
        table.store.log = reader.list(usize::MAX, |reader| Ok(reader.bytes()?.into()))?;
        for (name, bytes) in
            reader.list(usize::MAX, |reader| Ok((reader.array()?, reader.bytes()?)))?
        {
            cache.save(&name, bytes);
        }
        let conversations = reader.list(usize::MAX, Conversation::decode)?;
        reader.finish().map(|()| Self { name, table, description, cache, conversations })
    }
}

#[test]
#[ignore = "run once for each release: it writes that release's samples, and overwrites none"]
fn record() {
    let folder = folder().join(env!("CARGO_PKG_VERSION"));
    fs::create_dir_all(&folder).unwrap();
    let other_curve = [Protocol::Filter, Protocol::Bloom, Protocol::Dh];
    let with_weights = [Protocol::Shares, Protocol::Vole];
    let mut with_report =
        Sample::record("sample_and_report", &[Protocol::Shares], &[QueryKind::Sample], |_| {});
    with_report.conversations.push(Conversation::of_report(&mut with_report.table));
    let samples = [
        Sample::record("default", &Protocol::ALL, &UNWEIGHTED, |_| {}),
        Sample::record("weighted_sum", &with_weights, &[QueryKind::WeightedSum], |_| {}),
        with_report,
        Sample::record("ristretto255", &other_curve, &UNWEIGHTED, |layout| {
            layout.curve = Curve::Ristretto255
        }),
        Sample::record("vbf", &[Protocol::Bins], &UNWEIGHTED, |layout| {
            layout.bin_encoding = BinEncoding::Vbf
        }),
        Sample::record("vbf_links", &[Protocol::Bins], &UNWEIGHTED, |layout| {
            layout.bin_encoding = BinEncoding::VbfLinks;
        }),
    ];
    for sample in samples {
        let file = File::create_new(folder.join(format!("{}.gz", sample.name))).unwrap();
        let mut encoder = GzEncoder::new(file, Compression::best());
        encoder.write_all(&sample.encode()).unwrap();
        encoder.finish().unwrap();
    }
}

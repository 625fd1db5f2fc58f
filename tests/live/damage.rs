//! Damaged and misplaced messages, replies and stored blocks, under every protocol.

use std::sync::{Arc, Mutex};

use pgpsi::{Decimal, ErrorKind, Protocol, QueryKind, Result};
use pgpsi_core::key::Part;
use pgpsi_core::query::{Aggregate, Figure, Intersect, Join, Sample};
use pgpsi_driver::{Driver, Libpq, Statement, Transport, wait_in_poll};
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::Database;

const SETUP: &str = "
    CREATE TABLE t AS SELECT k, k AS v, repeat('x', k / 19 * 200) AS note FROM generate_series(1, 20) k;
    CREATE INDEX members ON t USING psi (k) INCLUDE (v, note) WITH (store = 'filter,bins,bloom');
    DELETE FROM t WHERE k = 1; INSERT INTO t VALUES (21, 21, '')";
const ASKED: [i64; 5] = [1, 2, 20, 21, 99];
const MATCHES: [i64; 3] = [2, 20, 21];
/// The version, the query's id and the message's number.
const HEADER_BYTES: usize = 13;

#[derive(Clone, Copy, Debug)]
enum Fault {
    FlipBit,
    Cut,
    /// The one before it, once more.
    Replay,
    /// It has the number of the next.
    Skip,
    // The rest have a sound envelope, so they reach the protocol.
    /// The body that belongs at another point of the query.
    Misplace,
    Overwrite,
    Resize,
}

const OF_ENVELOPE: [Fault; 4] = [Fault::FlipBit, Fault::Cut, Fault::Replay, Fault::Skip];
const OF_BODY: [Fault; 3] = [Fault::Misplace, Fault::Overwrite, Fault::Resize];

/// One direction of the connection.
#[derive(Default)]
struct Lane {
    seen: Vec<Vec<u8>>,
    /// Replaces the message at that position.
    planned: Option<(usize, Edit)>,
}

type Edit = Box<dyn FnOnce(&mut Vec<u8>, &[Vec<u8>]) + Send>;
/// Messages, then replies.
type Lanes = Arc<Mutex<[Lane; 2]>>;

struct Faulty {
    connection: Libpq,
    lanes: Lanes,
    is_exchange: std::collections::VecDeque<bool>,
}

impl Lane {
    fn pass(&mut self, mut bytes: Vec<u8>) -> Vec<u8> {
        if let Some((_, edit)) = self.planned.take_if(|(at, _)| *at == self.seen.len()) {
            edit(&mut bytes, &self.seen);
        }
        self.seen.push(bytes.clone());
        bytes
    }
}

impl Transport for Faulty {
    fn send(&mut self, statement: Statement) -> Result<()> {
        let is_exchange = statement.sql.contains("psi.exchange");
        self.is_exchange.push_back(is_exchange);
        if !is_exchange {
            return self.connection.send(statement);
        }
        let message = self.lanes.lock().unwrap()[0].pass(statement.parameters[0].into());
        self.connection.send(Statement { parameters: &[&message], ..statement })
    }

    fn receive(&mut self) -> Result<Vec<u8>> {
        let is_exchange = self.is_exchange.pop_front().unwrap();
        let reply = self.connection.receive()?;
        Ok(if is_exchange { self.lanes.lock().unwrap()[1].pass(reply) } else { reply })
    }

    fn origin(&self) -> Vec<u8> {
        self.connection.origin()
    }
}

fn below(random: &mut TestRng, bound: usize) -> usize {
    random.next_u64() as usize % bound.max(1)
}

impl Fault {
    /// `sound` is what an undisturbed query sent in this direction.
    fn plan(self, sound: &[Vec<u8>], random: &mut TestRng) -> (usize, Edit) {
        let position = below(random, sound.len());
        let other = sound[(position + 1 + below(random, sound.len() - 1)) % sound.len()].clone();
        let (place, byte) = (below(random, usize::MAX), below(random, 256) as u8);
        let edit = move |bytes: &mut Vec<u8>, earlier: &[Vec<u8>]| {
            let (length, body) = (bytes.len(), bytes.len() - HEADER_BYTES - 4);
            // Half of all places are among a body's first bytes, which say what follows.
            let at = HEADER_BYTES + place % body.clamp(1, if byte < 128 { 8 } else { usize::MAX });
            match self {
                Self::FlipBit => return bytes[place % length] ^= 1 << (byte % 8),
                Self::Cut => return bytes.truncate(place % length),
                Self::Replay => return bytes.clone_from(earlier.last().unwrap_or(&other)),
                Self::Skip => bytes[HEADER_BYTES - 4] ^= 1,
                Self::Misplace => _ = bytes.splice(HEADER_BYTES.., other[HEADER_BYTES..].to_vec()),
                Self::Overwrite => bytes[at..length.min(at + 40)].fill(byte),
                Self::Resize => bytes.resize(at + 4 + usize::from(byte % 2) * length, byte),
            }
            bytes.truncate(bytes.len() - 4);
            bytes.extend(crc32fast::hash(bytes).to_le_bytes());
        };
        (position, Box::new(edit))
    }
}

fn create(name: &'static str) -> Database {
    let database = Database::create(name, SETUP);
    let protocols = Protocol::ALL.map(|protocol| protocol.to_string()).join(",");
    database.sql(&format!(
        "SELECT psi.grant('members', '{name}_partner', '{{intersect,join,count,sum,weighted_sum,sample}}',
            protocols => '{{{protocols}}}', keys_per_day => NULL)"
    ));
    database
}

fn kinds(protocol: Protocol) -> impl DoubleEndedIterator<Item = QueryKind> {
    QueryKind::ALL.into_iter().filter(move |kind| protocol.answers(*kind))
}

/// Whether the answer is right.
fn ask(client: &mut Driver, protocol: Protocol, kind: QueryKind) -> Result<bool> {
    let mut members = client.index("members")?.with_protocol(Some(protocol));
    let key = &members.description().index.layout.key;
    let keys = ASKED.map(|asked| key.digest(&[Some(Part::Integer(asked))])).to_vec();
    let total = [Figure::exact(Decimal::from(MATCHES.iter().sum::<i64>()))];
    Ok(match kind {
        QueryKind::Intersect => {
            members.ask(Intersect, keys)? == ASKED.map(|key| MATCHES.contains(&key))
        }
        QueryKind::Sample => {
            members.ask(Sample { size: 3 }, keys)? == ASKED.map(|key| MATCHES.contains(&key))
        }
        QueryKind::Count => {
            members.ask(Aggregate::count(), keys)?
                == [Figure::exact(Decimal::from(MATCHES.len() as i64))]
        }
        QueryKind::Sum => members.ask(Aggregate::sum(&["v"], None), keys)? == total,
        QueryKind::WeightedSum => {
            members.ask(Aggregate::sum(&["v"], Some(vec![Some(1.into()); 5])), keys)? == total
        }
        _ => {
            let note = |key: i64| "x".repeat(if key == 20 { 200 } else { 0 });
            let row = |key: i64| vec![Some(key.to_string().into()), Some(note(key).into())];
            let expected =
                ASKED.map(|key| Vec::from_iter(MATCHES.contains(&key).then(|| row(key))));
            members.ask(Join::of(&["v", "note"]), keys)?.to_vecs() == expected
        }
    })
}

#[test]
#[ignore = "needs a server"]
fn damaged_and_misplaced_messages_and_replies_leave_the_connection_usable() {
    let (database, lanes) = (create("tampered"), Lanes::default());
    let connection = Libpq::connect(&database.conninfo(), wait_in_poll).unwrap();
    let faulty = Faulty { connection, lanes: lanes.clone(), is_exchange: Default::default() };
    let mut client = Driver::over(faulty).with_cache_dir(None);
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[6; 32]);
    let (mut tried, mut refused) = (0, 0);
    for protocol in Protocol::ALL {
        // A query by pepsi takes seconds.
        let (most_kinds, step) = if protocol == Protocol::Pepsi { (1, 4) } else { (usize::MAX, 1) };
        for kind in kinds(protocol).take(most_kinds) {
            assert!(ask(&mut client, protocol, kind).unwrap(), "{protocol} {kind}");
            let sound = std::mem::take(&mut *lanes.lock().unwrap()).map(|lane| lane.seen);
            let envelope = OF_ENVELOPE.map(|fault| (fault, true));
            let faults = envelope.into_iter().chain(OF_BODY.map(|fault| (fault, false)));
            let cases = [0, 1].map(|lane| faults.clone().map(move |fault| (lane, fault)));
            for (lane, (fault, must_fail)) in cases.into_iter().flatten().step_by(step) {
                let (position, edit) = fault.plan(&sound[lane], &mut random);
                let case = format!("{protocol} {kind}: {fault:?} at {position} of lane {lane}");
                lanes.lock().unwrap()[lane].planned = Some((position, edit));
                match ask(&mut client, protocol, kind) {
                    // A well-formed lie is beyond any check.
                    Ok(_) => assert!(!must_fail, "{case}"),
                    Err(error) => {
                        use ErrorKind::{Limit, Malformed, Withheld};
                        let allowed =
                            &[Malformed, Limit, Withheld][..if must_fail { 1 } else { 3 }];
                        assert!(allowed.contains(&error.kind()), "{case}: {error}");
                        refused += usize::from(!must_fail);
                    }
                }
                tried += usize::from(!must_fail);
                let left = std::mem::take(&mut *lanes.lock().unwrap());
                assert!(left[lane].planned.is_none(), "{case} never happened");
            }
        }
    }
    assert!(2 * refused > tried, "only {refused} of {tried} damaged bodies were refused");
    assert!(ask(&mut client, Protocol::Filter, QueryKind::Intersect).unwrap());
}

#[test]
#[ignore = "needs a server"]
fn damaged_storage_is_never_believed_and_reindex_mends_it() {
    let database = create("damaged");
    let mut client = Driver::over(Libpq::connect(&database.conninfo(), wait_in_poll).unwrap())
        .with_cache_dir(None);
    let flipped = |column: &str| {
        let middle = format!("length({column}) / 2");
        format!("{column} = set_byte({column}, {middle}, get_byte({column}, {middle}) # 16)")
    };
    let mut damages = vec![
        format!("UPDATE psi.log SET {}", flipped("changes")),
        "UPDATE psi.log SET changes = substr(changes, 2)".into(),
    ];
    for part in database.sql("SELECT DISTINCT part FROM psi.blocks").lines() {
        damages.push(format!("UPDATE psi.blocks SET {} WHERE part = {part}", flipped("data")));
        damages.push(format!("DELETE FROM psi.blocks WHERE part = {part}"));
    }
    assert!(damages.len() >= 2 + 2 * 7, "some kind of block is not stored");
    for damage in damages {
        database.sql(&damage);
        let faults = database.sql("SELECT DISTINCT fault FROM psi.verify('members')");
        assert_eq!(faults, "damaged block", "{damage}");
        let mut refusals = 0;
        // pepsi is slow, and reads what ot reads.
        for protocol in Protocol::ALL.into_iter().filter(|protocol| *protocol != Protocol::Pepsi) {
            let kind = kinds(protocol).take(2).last().unwrap();
            match ask(&mut client, protocol, kind) {
                Ok(is_right) => assert!(is_right, "{protocol} after {damage}"),
                Err(error) => {
                    assert_eq!(error.sqlstate(), "XX002", "{protocol} after {damage}: {error}");
                    assert!(error.hint().unwrap().contains("REINDEX"));
                    refusals += 1;
                }
            }
        }
        assert!(refusals > 0, "nothing noticed {damage}");

        // The log is left with changes, but no new key, so that the stored Bloom filter is read.
        database.sql("REINDEX INDEX members; UPDATE t SET v = v + 1 WHERE k = 5");
        assert_eq!(database.sql("SELECT * FROM psi.verify('members')"), "");
    }
}

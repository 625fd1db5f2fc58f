//! Open, commit, spend: the server answers a committed query, once.

use std::sync::mpsc::{self, Sender};

use pgpsi::{ErrorKind, Result};
use pgpsi_core::key::Part;
use pgpsi_core::query::Intersect;
use pgpsi_driver::{Driver, Libpq, Statement, Transport, wait_in_poll};

use crate::Database;

const SETUP: &str = "CREATE TABLE t AS SELECT 'a' AS k; CREATE INDEX members ON t USING psi (k)";
const OPEN: &str = "SELECT psi.open($1::text, $2::bytea)";
const EXCHANGE: &str = "SELECT psi.exchange($1::bytea)";

/// Passes on each request and message that the driver sends.
struct Recorder(Libpq, Sender<Vec<u8>>);

impl Transport for Recorder {
    fn send(&mut self, statement: Statement) -> Result<()> {
        if statement.sql.contains("bytea") {
            self.1.send(statement.parameters.last().unwrap().to_vec()).unwrap();
        }
        self.0.send(statement)
    }

    fn receive(&mut self) -> Result<Vec<u8>> {
        self.0.receive()
    }

    fn origin(&self) -> Vec<u8> {
        self.0.origin()
    }
}

/// A partner who sends a real query's bytes by hand.
struct Partner {
    connection: Libpq,
    request: Vec<u8>,
    messages: Vec<Vec<u8>>,
}

impl Partner {
    fn of(database: &Database) -> Self {
        let quiet = database.conninfo() + " options='-c client_min_messages=error'";
        let connect = || Libpq::connect(&quiet, wait_in_poll).unwrap();
        let (sender, recorded) = mpsc::channel();
        let mut client = Driver::over(Recorder(connect(), sender)).with_cache_dir(None);
        let mut members = client.index("members").unwrap();
        let key = &members.description().index.layout.key;
        let digests = ["a", "b"].map(|text| key.digest(&[Some(Part::Text(text))]));
        assert_eq!(members.ask(Intersect, digests).unwrap(), [true, false]);
        let request = recorded.recv().unwrap();
        Self { connection: connect(), request, messages: recorded.try_iter().collect() }
    }

    fn run(&mut self, sql: &'static str, parameters: &[&[u8]]) -> Result<Vec<u8>> {
        self.connection.send(Statement { sql, parameters })?;
        self.connection.receive()
    }

    /// Starts afresh and runs each step; `open` and `ask` stand for the recorded query's.
    fn play(&mut self, steps: &[&'static str]) {
        self.run("ROLLBACK", &[]).unwrap();
        for &step in steps {
            let done = match step {
                "open" => self.open(),
                "ask" => self.ask(),
                sql => self.run(sql, &[]).map(drop),
            };
            done.unwrap_or_else(|error| panic!("{step} of {steps:?}: {error}"));
        }
    }

    fn open(&mut self) -> Result<()> {
        self.run(OPEN, &[b"members", &self.request.clone()]).map(drop)
    }

    fn ask(&mut self) -> Result<()> {
        let messages = self.messages.clone();
        messages.iter().try_for_each(|message| self.run(EXCHANGE, &[message]).map(drop))
    }

    fn first_reply(&mut self) -> Result<Vec<u8>> {
        self.run(EXCHANGE, &[&self.messages[0].clone()])
    }
}

#[test]
#[ignore = "needs a server"]
fn only_the_transaction_chained_to_the_commit_is_answered() {
    const CHAIN: &str = "COMMIT AND CHAIN";
    let mut partner = Partner::of(&Database::create("spend", SETUP));
    let refused: [&[&str]; 7] = [
        &["BEGIN"],
        &["BEGIN", "open"],
        &["BEGIN", "open", "ROLLBACK AND CHAIN"],
        &["BEGIN", "open", "ROLLBACK", "BEGIN", CHAIN],
        &["BEGIN", "open", CHAIN, CHAIN],
        &["BEGIN", "open", CHAIN, "ROLLBACK", "BEGIN"],
        &["BEGIN", "open", CHAIN, "ask", CHAIN],
    ];
    for steps in refused {
        partner.play(steps);
        let refusal = partner.first_reply().expect_err(&steps.join("; "));
        assert_ne!(refusal.kind(), ErrorKind::Internal, "{refusal}");
    }
    // A savepoint would let the opening be rolled back and the transaction still commit.
    partner.play(&["BEGIN", "SAVEPOINT s"]);
    assert!(partner.open().is_err());
    partner.play(&["BEGIN", "open", CHAIN]);
    assert!(!partner.first_reply().unwrap().is_empty());
}

#[test]
#[ignore = "needs a server"]
fn a_query_is_answered_once() {
    let mut partner = Partner::of(&Database::create("once", SETUP));
    partner.play(&["BEGIN", "open", "COMMIT AND CHAIN", "ask"]);
    assert!(partner.ask().is_err());
    partner.play(&["BEGIN", "open", "COMMIT AND CHAIN", "SAVEPOINT s", "ask", "ROLLBACK TO s"]);
    assert!(partner.ask().is_err());
}

#[test]
#[ignore = "needs a server"]
fn cut_off_requests_and_messages_are_refused() {
    let mut partner = Partner::of(&Database::create("cut", SETUP));
    let (request, messages) = (partner.request.clone(), partner.messages.clone());
    for length in 0..request.len() {
        let refusal = partner.run(OPEN, &[b"members", &request[..length]]).unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::Malformed, "{refusal}");
    }
    for (position, message) in messages.iter().enumerate() {
        for length in [0, message.len() - 1] {
            partner.play(&["BEGIN", "open", "COMMIT AND CHAIN"]);
            for earlier in &messages[..position] {
                partner.run(EXCHANGE, &[earlier]).unwrap();
            }
            let refusal = partner.run(EXCHANGE, &[&message[..length]]).unwrap_err();
            assert_eq!(refusal.kind(), ErrorKind::Malformed, "{refusal}");
        }
    }
    partner.play(&["BEGIN", "open", "COMMIT AND CHAIN", "ask", "COMMIT"]);
}

#[test]
#[ignore = "needs a server"]
fn large_messages_in_both_directions_at_once_do_not_deadlock() {
    let mut connection = Libpq::connect("", wait_in_poll).unwrap();
    let messages = [1, 2, 3, 4].map(|byte| vec![byte; 4 << 20]);
    for message in &messages {
        connection.send(Statement { sql: "SELECT $1::bytea", parameters: &[message] }).unwrap();
    }
    for message in &messages {
        assert!(connection.receive().unwrap() == *message);
    }
    let rows = Statement { sql: "SELECT generate_series(1, 2)", parameters: &[] };
    connection.send(rows).unwrap();
    assert_eq!(connection.receive().unwrap_err().kind(), ErrorKind::Malformed);
}

#[test]
#[ignore = "needs a server"]
fn a_notification_ends_the_connection_instead_of_piling_up() {
    let database = Database::create("notified", SETUP);
    let mut connection = Libpq::connect(&database.conninfo(), wait_in_poll).unwrap();
    let mut run = |sql| {
        connection.send(Statement { sql, parameters: &[] }).and_then(|()| connection.receive())
    };
    run("LISTEN noise").unwrap();
    let error = run("NOTIFY noise").and_then(|_| run("SELECT 1")).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Malformed);
}

#[test]
#[ignore = "needs a server"]
fn replies_do_not_pile_up_while_the_server_reads_nothing() {
    let mut connection = Libpq::connect("", wait_in_poll).unwrap();
    let sql = "SELECT repeat('x', 40 << 20), $1::bytea IS NULL";
    let statement = Statement { sql, parameters: &[&vec![0; 4 << 20]] };
    let error = (0..6).try_for_each(|_| connection.send(statement)).unwrap_err();
    assert!(error.message().contains("more than a reply may hold"), "{error}");
}

#[test]
#[ignore = "needs a server"]
fn what_a_server_has_sent_before_does_not_count_against_its_next_reply() {
    let mut connection = Libpq::connect("", wait_in_poll).unwrap();
    let mut run = |sql| {
        connection.send(Statement { sql, parameters: &[] }).and_then(|()| connection.receive())
    };
    for _ in 0..2 {
        assert_eq!(run("SELECT repeat('x', 64 << 20)").unwrap().len(), 64 << 20);
        run("DO $$ BEGIN RAISE NOTICE '%', repeat('x', 1 << 20); END $$").unwrap();
    }
    for _ in 0..100 {
        assert_eq!(run("SELECT repeat('x', 9000)::int").unwrap_err().sqlstate(), "22P02");
    }
    run("SET client_min_messages = debug5").unwrap();
    for _ in 0..5000 {
        assert_eq!(run("SELECT 'a'").unwrap(), b"a");
    }
    let error = run("SELECT repeat('x', 80 << 20)").unwrap_err();
    assert_eq!(error.detail(), Some("The limit is 64 MB."));
}

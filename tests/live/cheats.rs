//! A client that alters its messages under a grant with `epsilon`, over a real connection.
//!
//! The grant's epsilon is so large that there is no noise. The cheats that need the protocol's
//! insides are among the unit tests of `vole`.

use pgpsi::{ErrorKind, Result};
use pgpsi_core::codec::Writer;
use pgpsi_core::key::Part;
use pgpsi_core::query::Aggregate;
use pgpsi_driver::{Driver, Libpq, Statement, Transport, wait_in_poll};

use crate::Database;

const HEADER_BYTES: usize = 13;
/// The numbers of a count's messages: the transfers, the bins, and the shares of the matches.
const TRANSFERS: usize = 1;
const BINS: usize = 2;
const LAST: usize = 6;

/// Given all messages so far without their checksums, the messages to send in the last one's place.
type Cheat = Box<dyn Fn(&[Vec<u8>]) -> Vec<Vec<u8>> + Send>;

struct Cheating {
    connection: Libpq,
    cheat: Cheat,
    messages: Vec<Vec<u8>>,
    /// Replies to messages that the driver did not send.
    extra_replies: usize,
}

impl Transport for Cheating {
    fn send(&mut self, statement: Statement) -> Result<()> {
        if !statement.sql.contains("psi.exchange") {
            return self.connection.send(statement);
        }
        let message = statement.parameters[0];
        self.messages.push(message[..message.len() - 4].into());
        let messages = (self.cheat)(&self.messages);
        self.extra_replies = messages.len() - 1;
        messages.into_iter().try_for_each(|message| {
            let message = Writer(message).finish_with_checksum();
            self.connection.send(Statement { sql: statement.sql, parameters: &[&message] })
        })
    }

    fn receive(&mut self) -> Result<Vec<u8>> {
        for _ in 0..std::mem::take(&mut self.extra_replies) {
            self.connection.receive()?;
        }
        self.connection.receive()
    }

    fn origin(&self) -> Vec<u8> {
        self.connection.origin()
    }
}

fn owner(name: &'static str) -> Database {
    let setup = "CREATE TABLE t AS SELECT 'in' AS k; CREATE INDEX members ON t USING psi (k)";
    let database = Database::create(name, setup);
    database.sql(&format!(
        "SELECT psi.confine('{name}_partner');
         SELECT psi.grant('members', '{name}_partner', '{{count}}', epsilon => 20000,
                          epsilon_per_month => 1000000, capacity => 10)"
    ));
    database
}

/// The counts of a key that the table lacks and of one that it has, with message `number` changed.
fn counts(
    database: &Database,
    number: usize,
    change: impl Fn(&[Vec<u8>]) -> Vec<Vec<u8>> + Copy + Send + 'static,
) -> [Result<i64>; 2] {
    ["out", "in"].map(|text| {
        let cheat: Cheat = Box::new(move |messages| match messages.len() == number + 1 {
            true => change(messages),
            false => messages[messages.len() - 1..].into(),
        });
        let connection = Libpq::connect(&database.conninfo(), wait_in_poll).unwrap();
        let cheating = Cheating { connection, cheat, messages: Vec::new(), extra_replies: 0 };
        let mut driver = Driver::over(cheating).with_cache_dir(None);
        let mut members = driver.index("members").unwrap();
        let digest = members.description().index.layout.key.digest(&[Some(Part::Text(text))]);
        Ok(members.ask(Aggregate::count(), [digest])?[0].count())
    })
}

/// The last message, with `bits` flipped in one byte of its body.
fn flipped(messages: &[Vec<u8>], byte: usize, bits: u8) -> Vec<Vec<u8>> {
    let mut message = messages[messages.len() - 1].clone();
    message[HEADER_BYTES + byte] ^= bits;
    vec![message]
}

#[test]
#[ignore = "needs a server"]
fn altered_inputs_move_a_count_by_one_at_most() {
    let database = owner("altered");
    let counts = |number, byte, bits| {
        counts(&database, number, move |sent| flipped(sent, byte, bits)).map(Result::unwrap)
    };
    assert_eq!(counts(LAST, 0, 0), [0, 1]);
    // Each of the three bins now counts just if it does not match.
    assert_eq!(counts(LAST, 0, 0b111), [3, 2]);
    // Another item in the first bin, and other digits of its tag. The key may be in any bin.
    for (number, byte) in [(BINS, 4), (BINS + 1, 0)] {
        assert!(matches!(counts(number, byte, 1), [0, 0 | 1]));
    }
}

#[test]
#[ignore = "needs a server"]
fn inconsistent_replayed_and_reordered_messages_are_refused_and_paid_for() {
    let database = owner("replayed");
    let twice = |sent: &[Vec<u8>]| vec![sent[LAST].clone(); 2];
    let renumbered = |sent: &[Vec<u8>]| {
        let mut again = sent[LAST].clone();
        again[HEADER_BYTES - 4] += 1;
        vec![sent[LAST].clone(), again]
    };
    let inconsistent = |sent: &[Vec<u8>]| {
        let mut message = sent[TRANSFERS].clone();
        // Half the columns of one transfer, which pass only if those 64 bits of Δ are 0.
        message[HEADER_BYTES + 4..][..8].iter_mut().for_each(|byte| *byte = !*byte);
        vec![message]
    };
    for (refusals, cause) in [
        (counts(&database, TRANSFERS, inconsistent), "not consistent"),
        (counts(&database, LAST, twice), "out of order"),
        (counts(&database, LAST, renumbered), "does not expect it now"),
        (counts(&database, BINS + 1, |sent| vec![sent[BINS].clone()]), "out of order"),
    ] {
        for refusal in refusals.map(Result::unwrap_err) {
            assert!(refusal.kind() == ErrorKind::Malformed && refusal.message().contains(cause));
        }
    }
    assert_eq!(database.sql("SELECT epsilon_left = 1000000 - 8 * 20000 FROM psi.grants"), "t");
}

//! A partner's replies in `bins` are the same to the byte, whatever the ungranted columns hold.

use pgpsi_core::protocol::Protocol;
use pgpsi_core::query::QueryKind;
use pgpsi_core::run::Plan;

use crate::any::Question;
use crate::samples::serve;
use crate::table::{Row, Table, keys, row};

/// A request and its messages, which can be put to the index again.
struct Recording(Vec<u8>, Vec<Vec<u8>>);

impl Recording {
    /// Checks the answer, too.
    fn new(table: &mut Table, question: &Question) -> Self {
        let (description, asked) = (table.description().unwrap(), keys(0..3000));
        let digests: Vec<_> = asked.iter().map(|key| table.digest(key)).collect();
        let plan = Plan::new(&description, question, &digests, Some(Protocol::Bins), None).unwrap();
        let (request, mut messages) = (plan.request().encode(), Vec::new());
        let mut wire =
            |sent: bool, bytes: &mut Vec<u8>| messages.extend(sent.then(|| bytes.clone()));
        let answer = table.run(plan, &description, &mut wire).unwrap();
        table.assert_right(question, &asked, &answer, Protocol::Bins);
        Self(request, messages)
    }

    fn replies(&self, table: &mut Table) -> Vec<Vec<u8>> {
        let description = table.description().unwrap();
        let mut server = serve(table, &self.0, &description);
        let reply = |message: &Vec<u8>| server.respond(message, &mut table.store, &table.host);
        self.1.iter().map(reply).collect::<Result<_, _>>().unwrap()
    }
}

/// So many keys, of which the first have six rows. `b` is not granted.
fn table(keys: i128, repeated: i128) -> Table {
    let rows_of = |key| {
        let count = match key {
            0 => 400,
            _ if key < repeated => 6,
            _ => 1,
        };
        let note = move |i| Some(vec![i as u8 % 2; if key == 1 { 30 } else { 1 }]);
        (0..count).map(move |i| Row { note: note(i), ..row(key, i % 3) })
    };
    let mut table = Table::new((0..keys).flat_map(rows_of));
    table.rights.columns = vec!["a".into(), "note".into()];
    table
}

/// Gives `b` other values in the first keys.
fn change_b(table: &mut Table, factor: i128) {
    let is_changed = |row: &Row| row.key.as_ref().unwrap().len() <= 2;
    let old: Vec<_> = table.rows.iter().filter(|row| is_changed(row)).cloned().collect();
    table.delete(is_changed);
    table.insert(old.into_iter().zip(1..).map(|(row, i)| Row { b: i * factor, ..row }));
}

#[track_caller]
fn assert_b_does_not_show(mut table: Table, question: &Question) {
    let recording = Recording::new(&mut table, question);
    let before = recording.replies(&mut table);
    for factor in [1, -1_000_003] {
        change_b(&mut table, factor);
        assert!(recording.replies(&mut table) == before, "pending");
        table.merge();
        assert!(recording.replies(&mut table) == before, "merged");
    }
    table.insert([row(2, 77), row(2999, 1), row("new", 1), row("new", 2)]);
    table.delete(|row| row.key.as_deref() == Some("3"));
    Recording::new(&mut table, question);
    assert_eq!(table.faults(), []);
}

fn join() -> Question {
    Question::new(QueryKind::Join, &["note", "a"])
}

#[test]
fn when_all_payloads_are_in_the_long_table() {
    assert_b_does_not_show(table(300, 50), &join());
}

#[test]
fn when_few_keys_have_several_rows() {
    assert_b_does_not_show(table(9000, 50), &join());
}

#[test]
fn when_many_keys_have_several_rows() {
    assert_b_does_not_show(table(9000, 2000), &join());
}

#[test]
fn when_the_bins_have_several_bundles() {
    // A changed key must stay in its own, or the client would see it move.
    assert_b_does_not_show(table(50_000, 0), &Question::new(QueryKind::Intersect, &[]));
}

#[test]
fn the_stored_payloads_would_show_it() {
    let mut table = table(300, 50);
    table.rights.columns.push("b".into());
    let recording = Recording::new(&mut table, &join());
    let before = recording.replies(&mut table);
    change_b(&mut table, 1);
    assert!(recording.replies(&mut table) != before);
}

#[test]
fn the_greeting_says_nothing_of_an_ungranted_columns_size() {
    let greeting = |bytes, protocol, kind| {
        let rows = (0..8300).map(|key| Row { note: Some(vec![1; bytes]), ..row(key, 1) });
        let (mut table, mut replies) = (Table::new(rows), Vec::new());
        table.rights.columns = vec!["a".into()];
        let mut wire =
            |sent: bool, bytes: &mut Vec<u8>| replies.extend((!sent).then(|| bytes.clone()));
        table.ask_over(protocol, &Question::new(kind, &["a"]), &[], None, &mut wire).unwrap();
        // Without the query's id and the checksum.
        replies[0][9..replies[0].len() - 4].to_vec()
    };
    for (by, kind) in [(Protocol::Bins, QueryKind::Join), (Protocol::Shares, QueryKind::Sum)] {
        assert_eq!(greeting(1, by, kind), greeting(30, by, kind), "{by}");
    }
}

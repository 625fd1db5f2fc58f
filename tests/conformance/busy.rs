//! One key's size does not affect other keys.

use pgpsi_core::ErrorKind;
use pgpsi_core::protocol::Protocol::{self, Bins, Ot, Pepsi, Vole};
use pgpsi_core::query::QueryKind::{Intersect, Join, Sum};
use pgpsi_core::store::{self, Layout, Sign};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::any::Question;
use crate::table::{Row, Table, keys, question, row};

/// The part of an index that holds the rows of very large keys.
const ROWS_PART: u8 = 7;

fn orders(key: &str, numbers: std::ops::Range<i128>) -> impl Iterator<Item = Row> {
    numbers.map(move |i| Row { note: Some(format!("order {i}").into()), ..row(key, i) })
}

fn noted(key: &str, fill: u8, bytes: usize) -> Row {
    Row { note: Some(vec![fill; bytes]), ..row(key, 1) }
}

fn oversized(table: &mut Table) -> u64 {
    store::oversized_keys(&table.index, &mut table.store, &table.host).unwrap()
}

fn blocks_apart(table: &Table) -> usize {
    table.store.blocks.keys().filter(|(part, _)| *part == ROWS_PART).count()
}

/// Joins and verifies, before a merge and after it.
#[track_caller]
fn check_and_merge(table: &mut Table, asked: &[Option<String>]) {
    for _ in 0..2 {
        table.check_by(&[Bins, Ot, Vole], &[Join], asked);
        assert_eq!(table.faults(), []);
        table.merge();
    }
}

/// The length of every message and reply of a join, and whether it failed.
fn traffic(table: &mut Table, by: Protocol, asked: &[&str]) -> (Vec<usize>, bool) {
    let mut lengths = Vec::new();
    let mut wire = |_, bytes: &mut Vec<u8>| lengths.push(bytes.len());
    let failed = table.ask_over(by, &question(Join), &keys(asked), None, &mut wire).is_err();
    (lengths, failed)
}

#[test]
fn a_customer_with_thousands_of_orders_is_joined_by_every_protocol() {
    let rows = orders("one", 0..1).chain(orders("forty", 0..40)).chain(orders("many", 0..5000));
    let mut table = Table::new(rows.chain([noted("essay", 1, 100_000)]));
    table.insert(orders("many", 5000..5003).chain(orders("late", 0..600)));
    table.delete(|row| row.a == Some(7));
    let asked = keys(["one", "forty", "many", "late", "essay", "stranger"]);
    let joining: Vec<_> = Protocol::ALL.into_iter().filter(|by| by.answers(Join)).collect();
    table.check_by(&joining, &[Join], &asked);
    check_and_merge(&mut table, &asked);
    assert_eq!(oversized(&mut table), 0);
}

#[test]
fn a_join_without_columns_takes_a_key_of_many_rows() {
    let (mut table, asked) = (Table::new(orders("a", 0..20_000)), keys(["a", "b"]));
    let question = Question::new(Join, &[]);
    for protocol in [Bins, Ot, Vole] {
        let answer = table.ask(protocol, &question, &asked).unwrap();
        table.assert_right(&question, &asked, &answer, protocol);
    }
}

#[test]
fn a_key_of_100000_rows_cut_to_one_gives_one_row() {
    let long = |i| Row { note: Some(format!("{i:060}").into()), ..row("a", i) };
    let mut table = Table::new((0..100_000).map(long).chain([row("b", 1)]));
    table.host.memory_bytes = 1 << 20;
    assert_eq!((oversized(&mut table), blocks_apart(&table) > 0), (1, true));
    table.delete(|row| row.a != Some(1));
    assert_eq!(oversized(&mut table), 0);
    check_and_merge(&mut table, &keys(["a", "b"]));
    assert_eq!(blocks_apart(&table), 0);
}

#[test]
fn past_the_limit_only_a_query_that_matches_the_key_fails() {
    let half = Layout::MAX_KEY_BYTES / 2;
    let mut table = Table::new([noted("big", 1, half), noted("big", 2, half), row("small", 1)]);
    table.check_by(&[Bins], &[Join], &keys(["big"]));
    let one_too_many = [noted("big", 3, 1), noted("huge", 4, 2 * half + 1)];
    table.insert(one_too_many.clone());
    for protocols in [&[Bins, Ot, Vole][..], &[Bins, Ot, Pepsi, Vole]] {
        assert_eq!((oversized(&mut table), table.faults()), (2, Vec::new()));
        table.check_by(protocols, &[Join], &keys(["small", "stranger"]));
        for (protocol, key) in protocols.iter().zip(["big", "huge", "big", "huge"]) {
            let error = table.ask(*protocol, &question(Join), &keys([key])).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Limit);
            assert_eq!(error.message(), "cannot join column \"note\": a matching key is too large");
        }
        table.merge();
    }

    let (others, asked) = (Question::new(Join, &["a", "b"]), keys(["big", "huge"]));
    for protocol in [Bins, Ot, Vole] {
        let answer = table.ask(protocol, &others, &asked).unwrap();
        table.assert_right(&others, &asked, &answer, protocol);
        // The server sees the same, whether or not the query is going to fail.
        let (failing, passing) =
            (traffic(&mut table, protocol, &["big"]), traffic(&mut table, protocol, &["small"]));
        assert_eq!((failing.0, failing.1, passing.1), (passing.0, true, false));
    }
    table.check_by(&[Bins, Protocol::Shares], &[Intersect, Sum], &asked);

    table.delete(|row| one_too_many.contains(row));
    assert_eq!(oversized(&mut table), 0);
    table.check_by(&[Bins], &[Join], &asked);
}

#[test]
fn a_key_may_be_larger_than_a_reply() {
    // Two columns of 8 MB each: a value of one byte takes two.
    let mut table = Table::new([row("b", 2)]);
    let rows = Layout::MAX_KEY_BYTES / 2 + 2;
    let change = table.change(Sign::Insert, &noted("a", 1, 1));
    table.store.log.push(change.repeat(rows));
    table.merge();
    let (lengths, failed) = traffic(&mut table, Ot, &["b"]);
    assert!(!failed && lengths.iter().any(|length| *length > 16 << 20));
    assert!(lengths.iter().all(|length| *length < 17 << 20));
    table.check_by(&[Ot, Vole], &[Join], &keys(["b"]));
}

#[test]
fn a_busy_key_costs_a_join_only_its_own_bytes() {
    let mut table = Table::new((0..200).map(|key| row(key, key)));
    let bytes = |table: &mut Table, by| traffic(table, by, &["7"]).0.iter().sum::<usize>();
    let before = [Bins, Ot, Pepsi, Vole].map(|by| bytes(&mut table, by));
    table.insert(orders("7", 0..5000));
    table.merge();
    // Its two columns are padded to 64 and 32 kB, and `ot` sends every key three times.
    for ((by, copies), before) in
        [(Bins, 1), (Ot, 3), (Pepsi, 1), (Vole, 1)].into_iter().zip(before)
    {
        assert!(bytes(&mut table, by) < before + copies * (97 << 10), "{by}");
    }
}

#[test]
fn more_busy_keys_than_are_listed_are_found_all_the_same() {
    let mut table = Table::new((0..1100).map(|key| noted(&key.to_string(), 1, 300)));
    table.insert([noted("late", 2, 300)]);
    table.delete(|row| row.key.as_deref() == Some("5"));
    check_and_merge(&mut table, &keys((0..1200).map(|key| key.to_string()).chain(["late".into()])));
}

#[test]
fn a_change_to_a_large_key_writes_little_and_leaves_few_blocks() {
    let mut table = Table::new(orders("a", 0..20_000));
    let (blocks, mut written) = (blocks_apart(&table), 0);
    for number in 0..100 {
        let before = table.store.blocks.clone();
        table.delete(|row| row.a == Some(number));
        table.merge();
        let new = table.store.blocks.iter().filter(|(at, bytes)| before.get(*at) != Some(*bytes));
        let rows = new.filter(|((part, _), _)| [1, ROWS_PART].contains(part));
        written += rows.map(|(_, bytes)| bytes.len()).sum::<usize>();
        assert!(blocks_apart(&table) <= 6 * blocks + 8);
    }
    // The key has 400 kB, so rewriting it each time would take 40 MB.
    assert!(written < 4 << 20, "{written}");
    check_and_merge(&mut table, &keys(["a"]));
}

#[test]
fn a_deletion_of_a_row_that_was_never_there_spoils_only_its_key() {
    for count in [3, 5000] {
        let mut table = Table::new(orders("a", 0..count).chain([row("b", 1)]));
        // As if the value had come to print differently.
        table.rows[1].note = Some("ORDER 1".into());
        assert_eq!(table.faults()[0].kind, "wrong values");
        table.delete(|row| row.note == Some("ORDER 1".into()));
        table.merge();
        assert_eq!(table.faults()[0].kind, "wrong values");
        table.check_by(&[Bins, Ot, Vole], &[Join], &keys(["b"]));
        let error = table.ask(Bins, &question(Join), &keys(["a"])).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Damaged);
    }
}

proptest! {
    #![proptest_config(Config { cases: 4, rng_seed: RngSeed::Fixed(3), failure_persistence: None, max_shrink_iters: 0, ..Config::default() })]

    /// Each column grows past `max_join_bytes` and falls back at its own time.
    #[test]
    fn keys_grow_and_shrink_through_every_size(
        steps in prop::collection::vec((0..2u8, prop::sample::select(&[(1, 70_000), (3, 5), (150, 600), (2500, 3)][..]), 0..200i128, any::<bool>()), 8),
    ) {
        let mut table = Table::new([]);
        for (key, (count, bytes), kept, merges) in steps {
            let note = |i| Some(vec![i as u8; bytes]).filter(|_| i % 7 != 6);
            table.delete(|row| row.key == Some(key.to_string()) && kept < 120 && row.a >= Some(kept));
            table.insert((0..count).map(|i| Row { note: note(i), ..row(key, i) }));
            if merges {
                table.merge();
            }
            table.check_by(&[Bins, Ot, Vole], &[Join], &keys(0..3));
            prop_assert_eq!(table.faults(), []);
        }
        table.delete(|_| true);
        table.merge();
        prop_assert_eq!(blocks_apart(&table), 0);
    }
}

//! Answers stay exact through any mix of writes and merges.

use pgpsi_core::query::QueryKind;
use pgpsi_core::store::{self, Depth};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::table::{Row, Table, keys, row};

#[derive(Clone, Debug)]
enum Step {
    Insert { first: i128, count: i128, value: i128, note_bytes: usize },
    Delete { every: i128, from: i128 },
    Merge(Depth),
}

fn step() -> impl Strategy<Value = Step> {
    let count = prop_oneof![0..5i128, 0..300i128, 0..3000i128];
    prop_oneof![
        3 => (0..3000i128, count, -1000..1000i128, 0..20usize)
            .prop_map(|(first, count, value, note_bytes)| Step::Insert { first, count, value, note_bytes }),
        2 => (1..40i128, 0..3000i128).prop_map(|(every, from)| Step::Delete { every, from }),
        1 => Just(Step::Merge(Depth::Whole)),
        2 => Just(Step::Merge(Depth::Due)),
    ]
}

fn number(row: &Row) -> i128 {
    row.key.as_ref().unwrap().parse().unwrap()
}

proptest! {
    #![proptest_config(Config { cases: 8, rng_seed: RngSeed::Fixed(1), failure_persistence: None, max_shrink_iters: 0, ..Config::default() })]

    #[test]
    fn random_writes_and_merges_keep_answers_exact(steps in prop::collection::vec(step(), 4..10)) {
        let mut table = Table::new([]);
        for step in steps {
            match step {
                Step::Insert { first, count, value, note_bytes } => table.insert(
                    (first..first + count).map(|key| Row { note: Some(vec![7; note_bytes]), ..row(key, key * value) }),
                ),
                Step::Delete { every, from } => table.delete(|row| number(row) >= from && number(row) % every == 0),
                Step::Merge(depth) => table.merge_to(depth),
            }
            table.check(&keys((0..6000).step_by(7)), &[]);
        }
        prop_assert_eq!(table.faults(), []);
    }
}

#[test]
fn storage_grows_and_shrinks_with_the_table_in_little_memory() {
    let mut table = Table::new([]);
    table.host.memory_bytes = 1 << 20;
    let bytes = |table: &Table| table.store.blocks.values().map(Vec::len).sum::<usize>();
    let (empty, asked) = (bytes(&table), keys((0..70_000).step_by(50)));
    table.insert((0..60_000).map(|key| row(key, key)));
    table.check_by(&[pgpsi_core::protocol::Protocol::Filter], &[QueryKind::Intersect], &asked);
    table.merge();
    table.check(&asked, &[]);
    assert_eq!(table.faults(), []);
    table.delete(|row| number(row) >= 5);
    table.merge();
    table.check(&asked, &[]);
    assert_eq!(table.faults(), []);
    assert!(bytes(&table) < 10 * empty + 1_000_000, "{} bytes for five rows", bytes(&table));
    assert!(table.store.blocks.len() < 100);
}

#[test]
fn pepsi_sees_pending_changes_of_any_number() {
    let mut table = Table::new((0..100).map(|key| row(key, key)));
    table.delete(|row| number(row) % 3 == 0);
    table.insert((50..150).map(|key| row(key, 1000)));
    table.check(&keys(0..2000), &[QueryKind::Sum]);
    table.insert((1000..2500).map(|key| row(key, -1)));
    table.check(&keys(0..2000), &[QueryKind::Sum]);
}

#[test]
fn the_counts_include_pending_changes() {
    let mut table =
        Table::new([row("a", 1), row("a", 2), row("b", 3), Row { key: None, ..row("", 0) }]);
    table.delete(|row| row.a == Some(3) || row.key.is_none());
    table.insert([row("c", 1), row("d", 1), row("d", 1)]);
    let counts = |summary: store::Summary| (summary.keys, summary.rows, summary.skipped);
    assert_eq!(counts(store::summary(&table.index, &mut table.store).unwrap()), (2, 3, 1));
    assert_eq!(
        counts(store::current_summary(&table.index, &mut table.store, &table.host).unwrap()),
        (3, 5, 0)
    );
    table.insert(vec![Row { key: None, ..row("", 0) }; 2]);
    assert_eq!(store::current_skipped(&table.index, &mut table.store).unwrap(), 2);
}

#[test]
fn one_busy_key_does_not_widen_the_bins() {
    let note = |key: i32, bytes: usize| Row { note: Some(vec![key as u8; bytes]), ..row(key, 1) };
    let bytes = |table: &Table| table.store.blocks.values().map(Vec::len).sum::<usize>();
    let mut table = Table::new((0..20_000).map(|key| note(key, 8)));
    let (before, asked) = (bytes(&table), keys((0..21_000).step_by(7)));
    table.insert((0..30).map(|row| note(7, row % 8)));
    table.insert((20_000..20_300).map(|key| note(key, 6)));
    table.delete(|row| number(row) % 100 == 0);
    table.check(&asked, &[]);
    table.merge();
    table.check(&asked, &[]);
    assert_eq!(table.faults(), []);
    table.reindex();
    assert!(bytes(&table) < before + before / 10);

    // When most payloads grow, the bins follow.
    table.insert((0..18_000).map(|key| note(key, 100)));
    table.merge();
    assert!(bytes(&table) > 2 * before);
    table.insert([note(20_300, 3)]);
    table.check(&asked, &[]);
}

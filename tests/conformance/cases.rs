//! Kinds of fault that users have met in other PSI software.

use pgpsi_core::ErrorKind;
use pgpsi_core::protocol::Protocol;
use pgpsi_core::query::QueryKind::{self, Count, Intersect, Join, Sum};
use pgpsi_core::store::{Curve, SumType};

use crate::any::{Answer, Question};
use crate::table::{Row, Table, UNWEIGHTED, keys, row};

const ALL: &[QueryKind] = &UNWEIGHTED;

fn by_each(kind: QueryKind) -> impl Iterator<Item = Protocol> {
    Protocol::ALL.into_iter().filter(move |protocol| protocol.answers(kind))
}

#[track_caller]
fn assert_sums(table: &mut Table, columns: &[&str], asked: &[Option<String>], expected: &[&str]) {
    for protocol in by_each(Sum) {
        let answer = table.ask(protocol, &Question::new(Sum, columns), asked).unwrap();
        let Answer::Sums(sums) = answer else { panic!("not sums") };
        assert_eq!(
            sums.iter().map(ToString::to_string).collect::<Vec<_>>(),
            expected,
            "{protocol}"
        );
    }
}

fn note(key: &str, note: Option<&[u8]>) -> Row {
    Row { note: note.map(Into::into), ..row(key, 0) }
}

#[test]
fn no_match_is_lost_in_any_mode() {
    let (mut table, asked) =
        (Table::new((1..=10_000).map(|key| row(key, key))), keys(5001..=15_000));
    table.check(&asked, &[Join, Count]);
    assert_sums(&mut table, &["a", "*"], &asked, &["37502500", "5000"]);
}

#[test]
fn the_client_may_be_larger_than_the_server() {
    let asked = keys((1..=100_000).map(|key| format!("k{key}")));
    let by_all_but_bloom = Protocol::ALL.into_iter().filter(|by| *by != Protocol::Bloom);
    Table::new([row("k7", 7)]).check_by(&Vec::from_iter(by_all_but_bloom), &[Intersect], &asked);
    // It takes 40 additions for each key. These are one more than a window of its messages.
    Table::new([row("k7", 7)]).check_by(&[Protocol::Bloom], &[Intersect], &asked[..32_769]);
    Table::new([row("k7", 7)]).check_by(&[Protocol::Shares], &[Sum], &asked);
}

#[test]
fn there_may_be_fewer_keys_than_threads() {
    for (size, pepsi_threads) in [(0, 8), (1, 8), (2, 1), (5, 2), (7, 8), (9, 2)] {
        for threads in [1, 2, 8] {
            let mut table = Table::new([row(0, 0)]);
            table.host.threads = threads;
            table.rows = (0..size).map(|key| row(key, key)).collect();
            table.reindex();
            let by_pepsi = if size == 0 { ALL } else { &[Sum] };
            table.check(&keys(0..size), if threads == pepsi_threads { by_pepsi } else { &[] });
        }
    }
}

#[test]
fn an_empty_table_matches_nothing() {
    Table::new([]).check(&keys(["a"]), &[Join, Sum]);
}

#[test]
fn nothing_is_lost_at_the_edge_of_a_batch() {
    let mut table = Table::new((0..=3 * 5535).map(|key| row(key, key)));
    for size in [512, 513, 5534, 5535, 5536, 3 * 5535 + 1] {
        table.check(&keys(0..size), &[]);
    }
    // A small table keeps `pepsi` quick; the next test has every key match.
    let mut table = Table::new((0..=3 * 11_070).step_by(410).map(|key| row(key, key)));
    for (size, kind) in [(11_069, Count), (11_070, Intersect), (11_071, Sum), (3 * 11_070 + 1, Sum)]
    {
        table.check_by(&[Protocol::Pepsi], &[kind], &keys(0..size));
    }
}

#[test]
fn a_full_batch_of_matches_is_counted() {
    Table::new((0..11_071).map(|key| row(key, -key))).check_by(
        &[Protocol::Pepsi],
        &[Sum],
        &keys(0..11_071),
    );
}

#[test]
fn keys_that_only_share_halves_do_not_match() {
    Table::new([row("aaaa1111", 1), row("bbbb2222", 2)]).check(&keys(["aaaa2222"]), ALL);
}

#[test]
fn duplicates_count_once_and_sum_whole() {
    let mut table = Table::new([row("a", 10), row("a", 20), row("b", 5)]);
    let asked = keys(["a", "a", "a", "z"]);
    table.check(&asked, &[Join, Count]);
    assert_sums(&mut table, &["a"], &asked, &["30"]);
    table.delete(|row| row.a == Some(10));
    table.check(&asked, &[Count]);
    assert_sums(&mut table, &["a"], &asked, &["20"]);
}

#[test]
fn a_join_without_columns_gives_a_row_for_each_match() {
    let rows = (0..700).map(|value| row("a", value)).chain([row("b", 0)]);
    let mut table = Table::with_layout(rows, |layout| layout.max_join_bytes = 0);
    let (question, asked) = (Question::new(Join, &[]), keys(["a", "z", "b", "a"]));
    for protocol in by_each(Join) {
        let answer = table.ask(protocol, &question, &asked).unwrap();
        table.assert_right(&question, &asked, &answer, protocol);
    }
}

#[test]
fn null_matches_nothing() {
    let mut table = Table::new([row("a", 1), Row { key: None, ..row("", 2) }]);
    table.check(&[Some("a".into()), None, Some(String::new())], &[Intersect]);
}

#[test]
fn payloads_come_back_as_they_went_in() {
    let notes: [Option<&[u8]>; 5] = [Some(b"0"), Some(b""), None, Some(b"ab\0\0"), Some(b"red")];
    let mut table =
        Table::new(notes.iter().enumerate().map(|(key, text)| note(&key.to_string(), *text)));
    table.insert([note("long", Some(&[b'x'; 40])), Row { a: None, ..row("4", 0) }]);
    table.check(&keys(["0", "1", "2", "3", "4", "long"]), &[Join]);
}

#[test]
fn sums_do_not_overflow() {
    let (most, least) = (i64::MAX.into(), i64::MIN.into());
    let pair = |key, a, b| Row { b, ..row(key, a) };
    let mut table = Table::new([
        pair("a", most, -7),
        pair("b", most, 2),
        pair("c", least, 0),
        pair("c", least, 0),
    ]);
    assert_sums(&mut table, &["a", "b"], &keys(["a", "b"]), &["18446744073709551614", "-5"]);
    assert_sums(&mut table, &["a"], &keys(["c"]), &["-18446744073709551616"]);
}

#[test]
fn two_sums_do_not_run_into_each_other() {
    let mut table =
        Table::new([Row { b: 1, ..row("a", 4_294_967_295) }, Row { b: 2, ..row("b", 1) }]);
    assert_sums(&mut table, &["a", "b"], &keys(["a", "b"]), &["4294967296", "3"]);
}

#[test]
fn sums_keep_their_scale_at_any_width() {
    let rows =
        [("a", 10), ("b", 20), ("c", 1999)].map(|(key, a)| Row { b: -i128::MAX, ..row(key, a) });
    let mut table = Table::with_layout(rows, |layout| {
        layout.values[0].sum = Some(SumType { scale: 2, digits: 64 });
        layout.values[1].sum = Some(SumType { scale: 0, digits: 64 });
    });
    let expected = ["20.29", "-510423550381407695195061911147652317181", "3"];
    assert_sums(&mut table, &["a", "b", "*"], &keys(["a", "b", "c"]), &expected);
}

#[test]
fn a_value_past_the_declared_width_fails_only_its_own_sum() {
    let mut table = Table::new([row("a", 1), Row { b: 3, ..row("b", 10i128.pow(19)) }]);
    for protocol in by_each(Sum) {
        let error = table.ask(protocol, &Question::new(Sum, &["a"]), &keys(["a"])).unwrap_err();
        assert_eq!(
            (error.kind(), error.message()),
            (ErrorKind::OutOfRange, "cannot sum column \"a\"")
        );
    }
    assert_sums(&mut table, &["b"], &keys(["b"]), &["3"]);
}

#[test]
fn both_curves_and_all_precisions_agree() {
    for (curve, bits) in [(Curve::Ristretto255, 40), (Curve::Gls254, 24), (Curve::Gls254, 60)] {
        let mut table = Table::with_layout((0..20).map(|key| row(key, key)), |layout| {
            (layout.curve, layout.false_match_bits) = (curve, bits);
        });
        table.check(&keys(15..25), &[Sum]);
    }
}

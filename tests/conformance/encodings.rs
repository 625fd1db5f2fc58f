//! The bin encodings other than the default: what they answer, and what they refuse.

use pgpsi_core::ErrorKind;
use pgpsi_core::grant::Rights;
use pgpsi_core::protocol::Protocol;
use pgpsi_core::query::QueryKind::{self, Count, Intersect, Join, Sum};
use pgpsi_core::run::Question as _;
use pgpsi_core::run::choices;
use pgpsi_core::store::{BinEncoding, Curve};

use crate::table::{Row, Table, keys, question, row};

const ENCODINGS: [BinEncoding; 2] = [BinEncoding::Vbf, BinEncoding::VbfLinks];

fn table(encoding: BinEncoding, rows: impl IntoIterator<Item = Row>) -> Table {
    Table::with_layout(rows, |layout| layout.bin_encoding = encoding)
}

#[track_caller]
fn check(table: &mut Table, asked: &[Option<String>]) {
    table.check_by(&[Protocol::Bins], &[Intersect, Count], asked);
}

#[test]
fn no_match_is_lost_or_made_up_at_any_size() {
    for encoding in ENCODINGS {
        check(&mut table(encoding, []), &keys(["a"]));
        let mut few = table(encoding, [row("aaaa1111", 1), row("bbbb2222", 2), row("", 3)]);
        check(&mut few, &[]);
        check(&mut few, &[keys(["aaaa2222", "bbbb2222", "bbbb2222", ""]), vec![None]].concat());
        let mut many = table(encoding, (0..12_000).map(|key| row(key, key)));
        for asked in [0..5535, 9000..9000 + 5536, 0..5 * 5535 + 1] {
            many.check_by(&[Protocol::Bins], &[Intersect], &keys(asked));
        }
    }
}

#[test]
fn both_curves_and_all_precisions_agree() {
    for encoding in ENCODINGS {
        for (curve, bits) in [(Curve::Ristretto255, 40), (Curve::Gls254, 8), (Curve::Gls254, 60)] {
            let mut table = Table::with_layout((0..20).map(|key| row(key, key)), |layout| {
                (layout.curve, layout.false_match_bits) = (curve, bits);
                layout.bin_encoding = encoding;
            });
            check(&mut table, &keys(15..25));
        }
    }
}

#[test]
fn answers_stay_exact_through_patches_merges_and_new_shapes() {
    let steps: [fn(&mut Table); 5] = [
        |table| table.insert((2900..3200).map(|key| row(key, -1))),
        // Some keys leave, and some lose one of their two rows.
        |table| table.delete(|row| row.a.is_some_and(|a| a % 7 == 0)),
        |table| table.insert((0..100).map(|key| row(key, 1))),
        |table| table.insert((4000..24_000).map(|key| row(key, key))),
        |table| table.delete(|row| row.a != Some(1)),
    ];
    let asked = keys((0..6000).step_by(3));
    for encoding in ENCODINGS {
        let mut table = table(encoding, (0..3000).map(|key| row(key, key)));
        table.host.memory_bytes = 1 << 20;
        for step in steps {
            step(&mut table);
            table.check_by(&[Protocol::Bins], &[Intersect], &asked);
            table.merge();
            table.check_by(&[Protocol::Bins], &[Count], &asked);
            assert_eq!(table.faults(), []);
        }
    }
}

#[test]
fn verify_finds_any_block_that_missed_a_merge() {
    for encoding in ENCODINGS {
        let mut table = table(encoding, (0..50).map(|key| row(key, key)));
        let before = table.store.blocks.clone();
        table.insert([row("new", 1)]);
        table.merge();
        let after = table.store.blocks.clone();
        let stale: Vec<_> = before.into_iter().filter(|(at, old)| after[at] != *old).collect();
        assert!(stale.len() >= 5);
        for block in stale {
            table.store.blocks = after.clone();
            table.store.blocks.extend([block]);
            assert_ne!(table.faults(), []);
        }
    }
}

#[test]
fn what_needs_values_in_the_bins_is_refused_and_never_chosen() {
    let refused: [(Protocol, QueryKind); 3] =
        [(Protocol::Bins, Join), (Protocol::Shares, Count), (Protocol::Shares, Sum)];
    for encoding in ENCODINGS {
        let (mut table, asked) = (table(encoding, [row("a", 1), row("a", 2)]), keys(["a", "b"]));
        for (protocol, kind) in refused {
            let error = table.ask(protocol, &question(kind), &asked).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Unsupported);
            assert!(error.message().ends_with(&format!("bin_encoding is {encoding}")));
            assert!(error.detail().unwrap().contains("sub-items"));
            let offered =
                choices(&table.description().unwrap(), &question(kind).wanted(), 2, None).unwrap();
            assert!(
                !offered.is_empty() && offered.iter().all(|choice| choice.protocol != protocol)
            );
        }
        table.check_by(&[Protocol::Filter, Protocol::Ot], &[Intersect, Join], &asked);

        let queries = vec![Count];
        table.rights = Rights { queries, protocols: None, min_count: 1, ..table.rights };
        let offered = |table: &mut Table| {
            choices(&table.description().unwrap(), &question(Count).wanted(), 2, None)
        };
        let protocols = offered(&mut table).unwrap().into_iter().map(|choice| choice.protocol);
        assert_eq!(Vec::from_iter(protocols), [Protocol::Vole]);
        table.rights.protocols = Some(vec![Protocol::Shares]);
        assert!(offered(&mut table).unwrap_err().message().contains("bin_encoding"));
    }
}

#[test]
fn estimates_count_every_layer() {
    for encoding in ENCODINGS {
        let mut table = table(encoding, (0..5000).map(|key| row(key, key)));
        let (description, question) = (table.description().unwrap(), question(Intersect));
        let offered = choices(&description, &question.wanted(), 100, None).unwrap();
        let estimate = offered.iter().find(|choice| choice.protocol == Protocol::Bins).unwrap();
        let mut bytes = 0.0;
        let mut wire = |_, message: &mut Vec<u8>| bytes += message.len() as f64;
        table.ask_over(Protocol::Bins, &question, &keys(0..100), None, &mut wire).unwrap();
        assert!((0.95..1.05).contains(&(estimate.bytes as f64 / bytes)), "{encoding}");
    }
}

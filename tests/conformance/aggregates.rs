//! Thresholds, weights, the edges of limbs, and what the planner picks.

use ethnum::I256;
use pgpsi_core::grant::{ColumnBounds, Privacy, Rights};
use pgpsi_core::protocol::Protocol;
use pgpsi_core::query::QueryKind::{Count, Intersect, Join, Sample, Sum, WeightedSum};
use pgpsi_core::query::{Aggregate, Epsilon, Figure, Measure};
use pgpsi_core::run::Question as _;
use pgpsi_core::run::{Plan, choices};
use pgpsi_core::store::SumType;
use pgpsi_core::{Decimal, ErrorKind};

use crate::any::{Answer, Question, SAMPLE_SIZE};
use crate::table::{Row, Table, keys, question, row};

/// The protocols that open nothing but the totals, and that take weights and `min_count`.
const ON_SHARES: [Protocol; 2] = [Protocol::Shares, Protocol::Vole];

fn with_min_count(mut table: Table, min_count: u32) -> Table {
    table.rights = Rights { queries: vec![Count, Sum], protocols: None, min_count, ..table.rights };
    table
}

#[track_caller]
fn assert_withheld(table: &mut Table, asked: &[Option<String>]) {
    for (protocol, kind) in ON_SHARES.into_iter().flat_map(|by| [(by, Count), (by, Sum)]) {
        let error = table.ask(protocol, &question(kind), asked).unwrap_err();
        assert_eq!((error.kind(), error.sqlstate()), (ErrorKind::Withheld, "PS001"));
    }
}

#[test]
fn an_answer_below_the_threshold_is_withheld() {
    let mut table = with_min_count(Table::new((0..40).map(|value| row(value % 10, value))), 4);
    for asked in [keys([0, 1, 2, 77]), keys([5, 5, 5, 5]), keys([77]), Vec::new()] {
        assert_withheld(&mut table, &asked);
    }
    for asked in [keys(0..4), keys(0..20)] {
        table.check_by(&ON_SHARES, &[Count, Sum], &asked);
    }
    for protocol in [Protocol::Filter, Protocol::Bins, Protocol::Pepsi] {
        let error = table.ask(protocol, &question(Count), &keys(0..4)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Denied);
    }
}

#[test]
fn the_server_enforces_a_grant_that_the_client_ignores() {
    let mut table = Table::new([row("a", 1)]);
    let everything = table.description().unwrap();
    let mut refusal = |rights: Rights, kind, protocol| {
        let plan = Plan::new(&everything, &question(kind), [], Some(protocol), None).unwrap();
        table.rights = rights;
        let granted = table.description().unwrap();
        // The hash of the definition is that of the granted columns, which the client knows.
        let allowed = Plan::new(&granted, &question(Count), [], None, None).unwrap();
        let (mut request, definition) = (plan.request().encode(), 14..30);
        request[definition.clone()].copy_from_slice(&allowed.request().encode()[definition]);
        table.server(&request, &granted).err().map(|error| error.kind())
    };
    let aggregates =
        Rights { queries: vec![Count, Sum], protocols: None, ..everything.rights.clone() };
    assert_eq!(refusal(aggregates.clone(), Sum, Protocol::Pepsi), None);
    for (rights, kind, protocol) in [
        (aggregates.clone(), Intersect, Protocol::Pepsi),
        (aggregates.clone(), WeightedSum, Protocol::Shares),
        (aggregates.clone(), Count, Protocol::Filter),
        (aggregates.clone(), Count, Protocol::Bins),
        (Rights { min_count: 1, ..aggregates.clone() }, Count, Protocol::Pepsi),
        (Rights { columns: vec!["a".into()], ..aggregates.clone() }, Sum, Protocol::Shares),
        (Rights { protocols: Some(vec![Protocol::Filter]), ..aggregates }, Count, Protocol::Shares),
    ] {
        assert_eq!(
            refusal(rights, kind, protocol),
            Some(ErrorKind::Denied),
            "{kind} by {protocol}"
        );
    }
}

#[test]
fn a_threshold_is_reached_across_batches() {
    // No batch holds more than 5,535 keys, and the second query's batches are in two groups.
    let mut table = with_min_count(Table::new((0..6000).map(|key| row(key, key))), 6000);
    table.check_by(&ON_SHARES, &[Count, Sum], &keys(0..6000));
    table.check_by(&ON_SHARES, &[Count], &keys(0..50_000));
    assert_withheld(&mut table, &keys(1..7000));
}

#[test]
fn a_count_and_sums_are_one_query() {
    let mut table = with_min_count(Table::new((0..40).map(|value| row(value % 10, value))), 3);
    let question = Aggregate::of(vec![Measure::named("a"), Measure::Keys, Measure::Rows]);
    let description = table.description().unwrap();
    for protocol in ON_SHARES {
        let mut ask = |asked: Vec<_>| {
            let digests: Vec<_> = asked.iter().map(|key| table.digest(key)).collect();
            let plan = Plan::new(&description, &question, digests, Some(protocol), None)?;
            table.run(plan, &description, &mut |_, _| {})
        };
        assert_eq!(ask(keys(7..20)).unwrap(), [276, 3, 12].map(|n| Figure::exact(n.into())));
        assert_eq!(ask(keys(8..20)).unwrap_err().kind(), ErrorKind::Withheld);
    }
}

#[test]
fn a_sample_has_only_present_keys_and_the_server_holds_it_to_its_size() {
    let mut table = Table::new((0..40).map(|value| row(value % 10, value)));
    table.delete(|row| row.key.as_deref() == Some("3"));
    table.insert([row("new", 1)]);
    for asked in [keys(["3", "new", "new", "77"]), keys([3]), keys([1, 1, 2, 2, 4, 4]), Vec::new()]
    {
        table.check_by(&[Protocol::Shares], &[Sample], &asked);
    }
    let everything = table.description().unwrap();
    let plan = Plan::new(&everything, &question(Sample), [], None, None).unwrap();
    for (most, refusal) in [(SAMPLE_SIZE, None), (SAMPLE_SIZE - 1, Some(ErrorKind::Denied))] {
        table.rights.sample_size = Some(most);
        let granted = table.description().unwrap();
        let server = table.server(&plan.request().encode(), &granted);
        assert_eq!(server.err().map(|error| error.kind()), refusal);
    }
}

#[test]
fn bins_without_a_key_never_match() {
    // At this rate, some of 8,192 empty bins would if each had a key's chance.
    let mut table = Table::with_layout([row("a", 5)], |layout| layout.false_match_bits = 8);
    (0..6).for_each(|_| table.check_by(&[Protocol::Shares], &[Sum], &keys(["a"])));
}

#[test]
fn sums_are_exact_on_both_sides_of_every_limb() {
    for (digits, bits) in [(5, 15), (10, 31), (19, 63), (38, 126)] {
        let edges = (0..=bits).filter(|bit| [0, 18].contains(&(bit % 19)) || *bit == bits);
        let values: Vec<i128> = edges.flat_map(|bit| [(1 << bit) - 1, 1 << bit]).collect();
        let rows = values.iter().enumerate().map(|(key, a)| Row { b: -a, ..row(key, *a) });
        let mut table = Table::with_layout(rows, |layout| {
            layout.values[..2]
                .iter_mut()
                .for_each(|column| column.sum = Some(SumType { scale: 0, digits }));
        });
        table.check_by(&ON_SHARES, &[Sum], &keys(0..100));
        table.check_by(&ON_SHARES, &[Sum], &keys((0..100).step_by(3)));
        // One key's total now needs more limbs than the column's type does.
        table.insert((0..900).map(|_| Row { b: -1 << bits, ..row(1, 1 << bits) }));
        table.check_by(&ON_SHARES, &[Sum], &keys(0..3));
    }
}

fn weighted(table: &mut Table, pairs: &[(&str, &str)]) -> pgpsi_core::Result<Vec<String>> {
    let weights = pairs.iter().map(|(_, weight)| weight.parse().ok()).collect();
    let question = Question::weighted_sum(&["a", "*"], weights);
    let asked = keys(pairs.iter().map(|pair| pair.0));
    let [by_shares, by_vole] = ON_SHARES.map(|protocol| table.ask(protocol, &question, &asked));
    assert_eq!(by_shares.as_ref().ok(), by_vole.as_ref().ok());
    let Answer::Sums(sums) = by_shares? else {
        panic!("not sums");
    };
    Ok(sums.iter().map(Decimal::to_string).collect())
}

#[test]
fn weights_multiply_as_in_an_inner_join() {
    let mut table = Table::new([
        row("a", 10),
        row("a", 20),
        row("b", -5),
        row("c", 7),
        row("d", i64::MAX.into()),
    ]);
    let pairs = [("a", "2"), ("b", "-0.25"), ("a", "1.5"), ("c", "NULL"), ("z", "1000")];
    assert_eq!(weighted(&mut table, &pairs).unwrap(), ["106.25", "6.75"]);
    for weight in [i64::MIN.into(), i64::MAX.into(), 1 << 63, -i128::MAX] {
        let sums = weighted(&mut table, &[("d", &weight.to_string())]).unwrap();
        assert_eq!(
            sums,
            [(I256::from(weight) * I256::from(i64::MAX)).to_string(), weight.to_string()]
        );
    }
    assert_eq!(weighted(&mut table, &[("a", "1e50")]).unwrap_err().kind(), ErrorKind::OutOfRange);
    let uneven = Question::weighted_sum(&["a"], vec![None]);
    let error = table.ask(Protocol::Shares, &uneven, &keys(["a", "b"])).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidArgument);
}

#[test]
fn weights_follow_their_keys_through_every_batch() {
    let mut table = Table::new((0..9000).map(|key| row(key, key)));
    let question = Question::weighted_sum(
        &["a"],
        (0..12_000).map(|key| Some(Decimal::from(key - 4000))).collect(),
    );
    let expected: i64 = (0..9000).map(|key| key * (key - 4000)).sum();
    for protocol in ON_SHARES {
        let answer = table.ask(protocol, &question, &keys(0..12_000)).unwrap();
        assert_eq!(answer, Answer::Sums(vec![expected.into()]));
    }
}

#[test]
fn a_noisy_sum_is_that_of_each_keys_clamped_total_and_its_traffic_is_as_estimated() {
    let mut table = Table::new((0..3000).map(|value| row(value % 1000, value - 1000)));
    table.delete(|row| row.a.is_some_and(|a| a % 7 == 0));
    table.insert((990..1020).map(|key| row(key, -5000)));
    let bounds =
        ColumnBounds { measure: Measure::named("a"), low: (-1000).into(), high: 2000.into() };
    // So much epsilon leaves no noise.
    let privacy = Some(Privacy::new(Epsilon::MOST, vec![bounds], 30_000));
    table.rights = Rights {
        queries: vec![Count, Sum],
        protocols: None,
        exact: false,
        privacy,
        ..table.rights
    };

    let (question, asked, mut bytes) = (Question::new(Sum, &["a"]), keys(500..2500), 0);
    let clamped = |key: &Option<String>| {
        let rows = table.rows.iter().filter(|row| row.key == *key);
        rows.filter_map(|row| row.a).sum::<i128>().clamp(-1000, 2000) as i64
    };
    let expected = Answer::Sums(vec![asked.iter().map(clamped).sum::<i64>().into()]);
    let mut wire = |_, message: &mut Vec<u8>| bytes += message.len();
    assert_eq!(
        table.ask_over(Protocol::Vole, &question, &asked, None, &mut wire).unwrap(),
        expected
    );

    table.rights.privacy.as_mut().unwrap().epsilon = "1".parse().unwrap();
    let choices = choices(&table.description().unwrap(), &question.wanted(), 2000, None).unwrap();
    let ratio = choices[0].bytes as f64 / bytes as f64;
    assert!(choices.len() == 1 && (0.9..1.1).contains(&ratio), "{ratio}");
}

#[test]
fn estimates_are_close_to_the_traffic() {
    let mut table = Table::new((0..30_000).map(|key| row(key, key)));
    let (description, asked) = (table.description().unwrap(), keys(0..2000));
    for question in [Intersect, Join, Sum, Sample].map(question) {
        for choice in choices(&description, &question.wanted(), 2000, None).unwrap() {
            if choice.protocol == Protocol::Pepsi && question.kind != Intersect
                || !choice.protocol.is_automatic()
            {
                continue;
            }
            let mut bytes = 0.0;
            let mut wire = |_, message: &mut Vec<u8>| bytes += message.len() as f64;
            table.ask_over(choice.protocol, &question, &asked, None, &mut wire).unwrap();
            let ratio = choice.bytes as f64 / bytes;
            assert!(
                (0.7..1.4).contains(&ratio),
                "{} by {}: {ratio}",
                question.kind,
                choice.protocol
            );
        }
    }
}

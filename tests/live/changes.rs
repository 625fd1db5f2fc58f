//! Random writes and merges, with every answer beside plain SQL's. The test reads the
//! index's secret, to pick keys that crowd one bin and keys that share a first slice.

use std::collections::HashMap;

use pgpsi::Protocol;
use pgpsi_core::host::ProcessHost;
use pgpsi_core::key::Part;
use pgpsi_core::store::StoredIndex;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::Database;

const SETUP: &str = "CREATE TABLE t (k int, v bigint, note text);
    CREATE INDEX members ON t USING psi (k) INCLUDE (v, note)";

fn index_of(database: &Database) -> StoredIndex {
    database.sql("CHECKPOINT");
    let page = "SELECT encode(pg_read_binary_file(pg_relation_filepath('members')), 'hex')";
    let page = hex::decode(database.sql(page)).unwrap();
    let spans = (0..100).flat_map(|start| (start + 50..start + 150).map(move |end| start..end));
    spans.into_iter().find_map(|span| StoredIndex::decode(&page[span]).ok()).expect("a metapage")
}

/// 24 keys of one bin, which overfill its partitions, and 4 pairs that cannot share a partition.
fn awkward_keys(index: &StoredIndex) -> Vec<i64> {
    let (mut crowd, mut pairs, mut seen) = (Vec::new(), Vec::new(), HashMap::new());
    for first in (10_000..).step_by(50_000) {
        let digest = |key| index.layout.key.digest(&[Some(Part::Integer(key))]).unwrap();
        let digests: Vec<_> = (first..first + 50_000).map(digest).collect();
        for (key, (bins, slice)) in
            (first..).zip(index.places(&digests, &ProcessHost::new(2)).unwrap())
        {
            crowd.extend(bins.contains(&0).then_some(key));
            for twin in bins.into_iter().filter_map(|bin| seen.insert((bin, slice), key)) {
                pairs.extend([twin, key]);
            }
        }
        if crowd.len() >= 24 && pairs.len() >= 8 {
            break;
        }
    }
    [&crowd[..24], &pairs[..8]].concat()
}

fn listed(keys: &[i64]) -> String {
    format!("'{{{}}}'::int[]", keys.iter().map(i64::to_string).collect::<Vec<_>>().join(","))
}

/// Returns the bytes that an intersection by `bins` brought back.
fn compare(database: &Database, keys: &[i64]) -> u64 {
    let plain = |columns: &str| {
        database.sql(&format!("SELECT {columns} FROM t WHERE k = ANY ({})", listed(keys)))
    };
    let sorted = |text: String| {
        let mut lines: Vec<_> = text.lines().map(String::from).collect();
        lines.sort();
        lines
    };
    let (matches, rows) = (sorted(plain("DISTINCT k")), sorted(plain("k, v, note")));
    let (mut client, mut bins_bytes) = (database.client(), 0);
    for protocol in [Protocol::Filter, Protocol::Bins, Protocol::Ot] {
        let before = client.traffic().bytes_received;
        let found =
            client.index("members").unwrap().with_protocol(Some(protocol)).intersect(keys).unwrap();
        assert_eq!(
            sorted(found.iter().map(|key| format!("{key}\n")).collect()),
            matches,
            "{protocol}"
        );
        bins_bytes +=
            u64::from(protocol == Protocol::Bins) * (client.traffic().bytes_received - before);
    }
    let mut members = client.index("members").unwrap().with_protocol(Some(Protocol::Bins));
    assert_eq!(members.count(keys).unwrap(), matches.len() as u64);
    let joined = members.join(keys, &["v", "note"]).unwrap().into_iter().map(|(key, row)| {
        format!(
            "{key}|{}\n",
            row.into_iter().map(Option::unwrap_or_default).collect::<Vec<_>>().join("|")
        )
    });
    assert_eq!(sorted(joined.collect()), rows);
    let sums = members.with_protocol(Some(Protocol::Shares)).sum(keys, &["v", "*"]).unwrap();
    assert_eq!(format!("{}|{}", sums[0], sums[1]), plain("coalesce(sum(v), 0), count(*)"));
    bins_bytes
}

#[test]
#[ignore = "needs a server"]
fn answers_equal_plain_sql_through_full_partitions_and_colliding_slices() {
    let database = Database::create("crowded", SETUP);
    database.grant("{intersect,join,count,sum}");
    let keys: Vec<i64> = awkward_keys(&index_of(&database)).into_iter().chain(0..30).collect();
    let insert = |keys: &[i64], value: i64| {
        let row = format!("k, k * {value}::bigint, nullif(repeat('x', (k + {value}) % 4), '')");
        database.sql(&format!("INSERT INTO t SELECT {row} FROM unnest({}) k", listed(keys)));
    };
    let empty = compare(&database, &keys);
    insert(&keys, 1);
    assert!(compare(&database, &keys) > 2 * empty, "the crowd has not filled the partitions");

    let some = || prop::sample::subsequence(keys.clone(), 0..keys.len());
    let config = Config {
        cases: 12,
        rng_seed: RngSeed::Fixed(3),
        failure_persistence: None,
        max_shrink_iters: 0,
        ..Config::default()
    };
    let steps = TestRunner::new(config).run(
        &(some(), some(), 0..1_000_000i64, any::<bool>()),
        |(leaving, coming, value, merges)| {
            database.sql(&format!("DELETE FROM t WHERE k = ANY ({})", listed(&leaving)));
            insert(&coming, value);
            if merges {
                database.sql("SELECT psi.merge('members')");
            }
            compare(&database, &keys);
            prop_assert_eq!(database.sql("SELECT * FROM psi.verify('members')"), "");
            Ok(())
        },
    );
    steps.unwrap();
}

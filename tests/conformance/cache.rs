//! The client's cached filter: what travels, and that it never makes an answer wrong.

use pgpsi_core::protocol::{Cache, MemoryCache, Protocol};
use pgpsi_core::query::QueryKind;

use crate::table::{Table, keys, question, row};

/// Changes the download (0), or the changes since (1).
fn edit(cache: &MemoryCache, entry: usize, change: impl FnOnce(&mut Vec<u8>)) {
    let (name, mut bytes) = cache.entries().remove(entry);
    change(&mut bytes);
    cache.save(&name, &bytes);
}

/// Checks an answer, and returns the replies that were not about tags.
#[track_caller]
fn filter_replies(table: &mut Table, cache: &MemoryCache) -> Vec<u8> {
    let (question, asked) = (question(QueryKind::Intersect), keys((0..30_000).step_by(60)));
    let mut replies = Vec::new();
    let mut wire = |sent: bool, bytes: &mut Vec<u8>| replies.extend((!sent).then(|| bytes.clone()));
    let answer =
        table.ask_over(Protocol::Filter, &question, &asked, Some(cache), &mut wire).unwrap();
    table.assert_right(&question, &asked, &answer, Protocol::Filter);
    replies.pop();
    replies.iter().flat_map(|reply| &reply[13..reply.len() - 4]).copied().collect()
}

#[test]
fn only_differences_travel() {
    let (mut table, cache) =
        (Table::new((0..20_000).map(|key| row(key, 0))), MemoryCache::default());
    let download = filter_replies(&mut table, &cache).len();
    assert!(download > 100_000);
    assert!(filter_replies(&mut table, &cache).len() < 50);
    for merge in [false, true] {
        let first = 20_000 + 300 * i32::from(merge);
        table.insert((first..first + 100).map(|key| row(key, 0)));
        table.delete(|row| row.key.as_ref().unwrap().ends_with(if merge { "120" } else { "180" }));
        if merge {
            table.merge();
        }
        assert!((1000..download / 10).contains(&filter_replies(&mut table, &cache).len()));
        assert!(filter_replies(&mut table, &cache).len() < 50);
    }
}

#[test]
fn a_few_changes_are_kept_beside_the_download() {
    let mut table = Table::new((0..20_000).map(|key| row(key, 0)));
    let cache = MemoryCache::default();
    filter_replies(&mut table, &cache);
    let download = cache.entries()[0].clone();
    // Asked keys come, go, and come back.
    for (arriving, leaving) in [(20_040, "19980"), (19_980, "20040"), (20_100, "19920")] {
        table.insert([row(arriving, 0)]);
        table.delete(|row| row.key.as_ref().unwrap().ends_with(leaving));
        assert!((50..10_000).contains(&filter_replies(&mut table, &cache).len()));
        assert!(filter_replies(&mut table, &cache).len() < 50);
        assert!(cache.entries()[0] == download);
    }
    edit(&cache, 1, |bytes| bytes[8] ^= 1);
    assert!((50..10_000).contains(&filter_replies(&mut table, &cache).len()));

    // Many are folded into it, and the old ones are then not applied twice.
    table.insert((21_000..21_100).map(|key| row(key, 0)));
    filter_replies(&mut table, &cache);
    assert!(cache.entries()[0] != download);
    assert!(filter_replies(&mut table, &cache).len() < 50);
}

#[test]
fn a_stale_or_damaged_cache_is_replaced() {
    let (mut table, cache) = (Table::new((0..3000).map(|key| row(key, 0))), MemoryCache::default());
    let download = filter_replies(&mut table, &cache).len();
    let upsets: [fn(&mut Table, &mut Vec<u8>); 5] = [
        |_, bytes| bytes[5000] ^= 1,
        |_, bytes| bytes.truncate(100),
        |table, _| table.reindex(),
        |table, _| {
            table.delete(|_| true);
            table.insert((3000..6000).map(|key| row(key, 0)));
        },
        |table, _| table.insert((6000..12_000).map(|key| row(key, 0))),
    ];
    for upset in upsets {
        edit(&cache, 0, |bytes| upset(&mut table, bytes));
        assert!(filter_replies(&mut table, &cache).len() >= download);
        assert!(filter_replies(&mut table, &cache).len() < 50);
    }
}

#[test]
fn a_download_shows_no_trace_of_keys_that_left() {
    let mut table = Table::new((0..5000).map(|key| row(key, 0)));
    let before = filter_replies(&mut table, &MemoryCache::default());
    table.insert((5000..5900).map(|key| row(key, 1)));
    table.merge();
    table.delete(|row| row.a == Some(1));
    assert!(filter_replies(&mut table, &MemoryCache::default()) == before);
    table.merge();
    assert!(filter_replies(&mut table, &MemoryCache::default()) == before);
}

#[test]
fn a_key_survives_the_deletion_of_its_fingerprints_twin() {
    // With 11-bit fingerprints, some dozens of these keys share theirs with another.
    let rows = (0..30_000).map(|key| row(key, key % 30));
    let mut table = Table::with_layout(rows, |layout| layout.false_match_bits = 8);
    let (cache, question) = (MemoryCache::default(), question(QueryKind::Intersect));
    for round in 0..4 {
        let asked: Vec<_> = table.rows.iter().map(|row| row.key.clone()).collect();
        let answer =
            table.ask_over(Protocol::Filter, &question, &asked, Some(&cache), &mut |_, _| {});
        table.assert_right(&question, &asked, &answer.unwrap(), Protocol::Filter);
        table.merge();
        table.delete(|row| row.a.unwrap() / 3 == round);
    }
}

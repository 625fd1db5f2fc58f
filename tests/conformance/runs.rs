//! Merges that rewrite only what is due: what they write, and what queries see meanwhile.

use std::collections::BTreeSet;

use pgpsi_core::protocol::Protocol;
use pgpsi_core::query::QueryKind;
use pgpsi_core::run::{Loopback, Plan};
use pgpsi_core::store::{Builder, Depth, MemoryBlocks, Sign};
use pgpsi_core::wire::Channel;

use crate::table::{Row, Table, keys, question, row};

const KEYS: i128 = 16_000;
const BASE: u8 = 1;
const FILTER: u8 = 2;
const BINS: u8 = 4;

fn number(row: &Row) -> i128 {
    row.key.as_ref().unwrap().parse().unwrap()
}

/// One key in a hundred has a payload that is too long for the bins.
fn noted(key: i128, value: i128) -> Row {
    Row { note: Some(vec![7; if (key + value) % 100 == 0 { 90 } else { 1 }]), ..row(key, value) }
}

fn table() -> Table {
    Table::new((0..KEYS).map(|key| noted(key, 0)))
}

fn update(table: &mut Table, keys: std::ops::Range<i128>, value: i128) {
    table.delete(|row| keys.contains(&number(row)));
    table.insert(keys.map(|key| noted(key, value)));
}

/// Merges, and returns the addresses of the blocks that were written.
fn merge(table: &mut Table) -> BTreeSet<(u8, i64)> {
    let before = table.store.blocks.clone();
    table.merge_to(Depth::Due);
    let written = table.store.blocks.iter().filter(|(at, now)| before.get(at) != Some(now));
    written.map(|(address, _)| *address).collect()
}

#[test]
fn each_part_is_rewritten_once_it_lacks_its_share_and_answers_stay_exact() {
    let (mut table, asked) = (table(), keys((0..2 * KEYS).step_by(13)));
    table.host.memory_bytes = 1 << 20;
    let mut rewritten = [BASE, FILTER, BINS].map(|part| (part, Vec::new()));
    for step in 1..=19 {
        // Each step changes a thirty-second of the keys.
        let first = (step - 1) * 400;
        table.delete(|row| (first..first + 100).contains(&number(row)));
        table.insert((KEYS + first..KEYS + first + 100).map(|key| noted(key, 1)));
        update(&mut table, first + 100..first + 400, step);
        if step == 18 {
            table.check(&asked, &[]);
            assert_eq!(table.faults(), []);
        }
        let written = merge(&mut table);
        for (part, steps) in &mut rewritten {
            steps.extend(written.iter().any(|(own, _)| own == part).then_some(step));
        }
    }
    let every_step = (1..=19).collect();
    assert_eq!(rewritten, [(BASE, vec![19]), (FILTER, every_step), (BINS, vec![10, 19])]);
    assert!(table.store.blocks.keys().all(|(part, _)| *part < 8), "a run is left");
    assert_eq!(table.faults(), []);
}

#[test]
fn the_filter_waits_for_a_thirty_second_of_the_keys() {
    let mut table = table();
    let rewritten = [0, 1, 2, 3].map(|step| {
        // Each step changes a sixty-fourth of the keys.
        let gone = step * 125..(step + 1) * 125;
        table.delete(|row| gone.contains(&number(row)));
        table.insert(gone.map(|key| noted(KEYS + key, 1)));
        merge(&mut table).iter().any(|(part, _)| *part == FILTER)
    });
    assert_eq!(rewritten, [false, true, false, true]);
}

#[test]
fn updates_of_one_column_rewrite_only_its_polynomials() {
    let mut table = table();
    let blocks = table.store.blocks.keys().filter(|(part, _)| *part == BINS).count();
    table.delete(|row| number(row) % 4 == 0);
    table.insert((0..KEYS).step_by(4).map(|key| Row { b: 5, ..noted(key, 0) }));
    let written = merge(&mut table);
    let bins = written.iter().filter(|(part, _)| *part == BINS).count();
    assert!(bins > 0 && bins < blocks / 3, "{bins} of {blocks} blocks");
    assert!(written.iter().all(|(part, _)| ![BASE, FILTER].contains(part)));
    assert_eq!(table.faults(), []);
}

#[test]
fn a_query_patches_each_column_that_any_run_has_changed() {
    let (mut table, asked) = (table(), keys(0..400));
    // Wide enough for a join to take its polynomials in several passes.
    let wide = |key: i128| Row { note: Some(vec![key as u8; 100]), ..row(key, 0) };
    table.rows = (0..KEYS).map(wide).collect();
    table.reindex();
    let changes: [fn(&mut Row); 3] =
        [|row| row.a = None, |row| row.b += 7, |row| row.note = Some(b"short".into())];
    // Each key gets another choice of the three, of which the last stays in the log.
    for (bit, change) in changes.into_iter().enumerate() {
        table.merge_to(Depth::Due);
        let is_chosen = |row: &Row| number(row) < 300 && number(row) >> bit & 1 == 1;
        let mut chosen: Vec<_> = table.rows.iter().filter(|row| is_chosen(row)).cloned().collect();
        chosen.iter_mut().for_each(change);
        table.delete(is_chosen);
        table.insert(chosen);
    }
    table.insert([row(8, 1), row(KEYS, 1)]);
    table.delete(|row| number(row) == 16);
    table.check_by(&[Protocol::Bins, Protocol::Shares], &[QueryKind::Join, QueryKind::Sum], &asked);
    table.merge();
    assert_eq!(table.faults(), []);
}

#[test]
fn a_few_keys_that_change_all_the_time_leave_few_runs() {
    let mut table = Table::new((0..4000).map(|key| noted(key, 0)));
    for value in 1..=300 {
        update(&mut table, 7..8, value);
        table.merge_to(Depth::Due);
    }
    let parts: BTreeSet<u8> = table.store.blocks.keys().map(|(part, _)| *part).collect();
    assert!((9..140).contains(&parts.len()), "{} parts", parts.len());
    table.check_by(&[Protocol::Bins], &[QueryKind::Join], &keys(0..10));
    assert_eq!(table.faults(), []);
}

#[test]
fn a_run_that_is_damaged_or_lacks_a_block_is_an_error() {
    let mut table = table();
    update(&mut table, 0..300, 1);
    let run: Vec<_> = merge(&mut table).into_iter().filter(|(part, _)| *part >= 8).collect();
    let sound = table.store.clone();
    for address in [run[0], run[run.len() / 2], run[run.len() - 1]] {
        for is_lost in [false, true] {
            table.store = sound.clone();
            match is_lost {
                true => _ = table.store.blocks.remove(&address),
                false => table.store.blocks.get_mut(&address).unwrap()[9] ^= 1,
            }
            let answer = table.ask(Protocol::Bins, &question(QueryKind::Join), &keys([1]));
            assert_eq!(answer.err().unwrap().kind(), pgpsi_core::ErrorKind::Damaged);
            assert_eq!(table.faults()[0].kind, "damaged block");
        }
    }
}

/// Fails unless `other` gives a client of `table` the very same replies.
#[track_caller]
fn assert_same_replies(table: &mut Table, other: &mut MemoryBlocks, by: Protocol, kind: QueryKind) {
    let (description, question) = (table.description().unwrap(), question(kind));
    let digests: Vec<_> = keys(0..50).iter().map(|key| table.digest(key)).collect();
    let plan = Plan::new(&description, &question, &digests, Some(by), None).unwrap();
    let server = table.server(&plan.request().encode(), &description).unwrap();
    let (mut messages, mut replies) = (Vec::new(), Vec::new());
    let mut record = |is_message: bool, bytes: &mut Vec<u8>| match is_message {
        true => messages.push(bytes.clone()),
        false => replies.push(bytes.clone()),
    };
    table.run(plan, &description, &mut record).unwrap();
    assert!(replies.len() > 2 && replies.len() == messages.len());
    let mut replay = Loopback::new(server, other, &table.host);
    for (message, reply) in messages.iter().zip(replies) {
        replay.send(message).unwrap();
        assert!(replay.receive().unwrap() == reply, "{kind} by {by} shows the history");
    }
}

#[test]
fn replies_show_no_key_or_value_that_came_and_went() {
    let (mut table, ghosts) = (table(), -700..0);
    let (built, rows) = (table.store.clone(), table.rows.clone());
    let lasting_changes = |table: &mut Table| {
        table.delete(|row| (0..200).contains(&number(row)));
        table.insert((KEYS..KEYS + 200).map(|key| noted(key, 3)));
        update(table, 200..400, 4);
    };
    lasting_changes(&mut table);
    let mut direct = std::mem::replace(&mut table.store, built);

    // The same rows, by way of other keys and values that reach the runs and the filter.
    table.rows = rows;
    table.insert(ghosts.clone().map(|key| noted(key, 1)));
    update(&mut table, 100..500, 2);
    assert!(merge(&mut table).iter().any(|(part, _)| *part == FILTER));
    table.delete(|row| (-700..-300).contains(&number(row)));
    update(&mut table, 100..500, 0);
    merge(&mut table);
    table.delete(|row| ghosts.contains(&number(row)));
    lasting_changes(&mut table);
    assert_same_replies(&mut table, &mut direct, Protocol::Bins, QueryKind::Intersect);
    assert_same_replies(&mut table, &mut direct, Protocol::Bins, QueryKind::Join);

    // The filter is even that of an index which never had any other rows.
    let (mut builder, mut fresh) =
        (Builder::new(&table.index, &table.host), MemoryBlocks::default());
    table.rows.iter().for_each(|row| builder.push(&table.change(Sign::Insert, row)).unwrap());
    builder.finish(&mut fresh).unwrap();
    assert_same_replies(&mut table, &mut fresh, Protocol::Filter, QueryKind::Intersect);
}

#[test]
fn keys_that_were_written_to_the_bins_leave_no_trace_there() {
    let mut table = table();
    let mut stored = table.store.blocks.clone();
    stored.retain(|(part, _), _| (FILTER..8).contains(part));
    let is_kept = |table: &Table| {
        stored.iter().all(|(address, bytes)| table.store.blocks.get(address) == Some(bytes))
    };
    table.insert((-500..0).map(|key| noted(key, 1)));
    update(&mut table, 0..3000, 9);
    table.merge();
    assert!(!is_kept(&table));
    table.delete(|row| number(row) < 0);
    update(&mut table, 0..3000, 0);
    table.merge();
    assert!(is_kept(&table));
}

#[test]
fn a_few_more_keys_with_wide_payloads_take_little_more_storage() {
    let bytes = |count: i128| {
        let rows = (0..count).map(|key| Row { note: Some(vec![1; 600]), ..row(key, 0) });
        let table = Table::with_layout(rows, |layout| layout.max_join_bytes = 8192);
        let stored = |part| table.store.blocks.iter().filter(move |((own, _), _)| *own == part);
        [BASE, BINS, 5].into_iter().flat_map(stored).map(|(_, block)| block.len()).sum::<usize>()
    };
    // Past 8,192 keys the short payloads of the other columns move to the bins.
    let (fewer, more) = (bytes(8000), bytes(8400));
    assert!(more < fewer + fewer / 4, "{fewer} bytes, and then {more}");
}

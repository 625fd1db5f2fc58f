//! The protocols that run only when named: their grants, their limits, larger sets and changes.

use std::cell::Cell;

use pgpsi_core::grant::Rights;
use pgpsi_core::host::{Host, ProcessHost, Scratch};
use pgpsi_core::key::Digest;
use pgpsi_core::protocol::Protocol::{self, Bloom, Circuit, Dh, GarbledBloom};
use pgpsi_core::protocol::{Cache, MemoryCache};
use pgpsi_core::query::QueryKind::{Count, Intersect, Sum};
use pgpsi_core::run::Question as _;
use pgpsi_core::run::{Loopback, Plan, Server, choices};
use pgpsi_core::{Error, ErrorKind, Result};

use crate::any::{Answer, Question};
use crate::table::{Table, UNWEIGHTED, keys, question, row};

const NAMED: [Protocol; 4] = [Bloom, GarbledBloom, Circuit, Dh];

fn with_bloom(keys: std::ops::Range<i128>) -> Table {
    let rows = keys.map(|key| row(key, key));
    Table::with_layout(rows, |layout| layout.stores = "bloom".parse().unwrap())
}

#[test]
fn they_must_be_named_in_the_grant_and_in_the_query() {
    let mut table = with_bloom(0..5);
    let plan = |table: &mut Table, kind, protocol| {
        let description = table.description().unwrap();
        let plan = Plan::new(&description, &question(kind), [], protocol, None);
        plan.map(|plan| plan.request().protocol).map_err(|error| error.kind())
    };
    // Here `dh` and `circuit` would be the cheapest by far.
    for kind in UNWEIGHTED {
        assert!(plan(&mut table, kind, None).unwrap().is_automatic());
    }
    for protocol in NAMED {
        table.rights.protocols = None;
        assert_eq!(plan(&mut table, Intersect, Some(protocol)), Err(ErrorKind::Denied));
        table.rights.protocols = Some(vec![protocol]);
        assert_eq!(plan(&mut table, Intersect, Some(protocol)), Ok(protocol));
        assert_eq!(plan(&mut table, Intersect, None), Err(ErrorKind::Unsupported));
    }
    table.rights =
        Rights { queries: vec![Count, Sum], protocols: Some(NAMED.into()), ..table.rights };
    for protocol in NAMED {
        assert_eq!(plan(&mut table, Intersect, Some(protocol)), Err(ErrorKind::Denied));
    }
    table.rights.min_count = 1;
    assert!(table.rights.validate().is_err());
    assert_eq!(plan(&mut table, Sum, Some(Circuit)), Err(ErrorKind::Denied));
    assert_eq!(plan(&mut table, Count, Some(Dh)), Err(ErrorKind::Denied));
}

#[test]
fn sizes_past_a_limit_are_refused_before_a_query_opens() {
    let mut table = with_bloom(0..1);
    let mut description = table.description().unwrap();
    for (protocol, index_keys, query_keys) in [
        (Bloom, 1 << 18, 1 << 20),
        (GarbledBloom, 1 << 22, 1 << 20),
        (Circuit, 1 << 18, 1 << 18),
        (Dh, 1 << 24, 1 << 24),
    ] {
        description.index.sizes.keys = 1;
        let plan = Plan::new(&description, &question(Intersect), [], Some(protocol), None);
        let mut request = plan.unwrap().request().clone();
        for (n, m) in [(0, 0), (1, 0), (0, 1)] {
            (description.index.sizes.keys, request.task.keys) = (index_keys + n, query_keys + m);
            let refusal = Server::new(request.clone(), &description, table.index.clone()).err();
            assert_eq!(refusal.map(|error| error.kind()), (n + m > 0).then_some(ErrorKind::Limit));
        }
    }
}

#[test]
fn an_index_may_outgrow_a_limit_and_only_those_queries_fail() {
    let mut table = with_bloom(0..10);
    table.insert((10..=1 << 18).map(|key| row(key, 0)));
    let refused = |table: &mut Table, protocol| {
        let error = table.ask(protocol, &question(Intersect), &keys([1])).unwrap_err();
        assert_eq!(error.detail(), Some("The index has 262145 keys, and the limit is 262144."));
    };
    refused(&mut table, Circuit);
    table.merge();
    refused(&mut table, Bloom);
    table.check_by(&[GarbledBloom], &[Intersect], &keys([1, -1]));
    table.delete(|row| row.a == Some(0));
    table.merge();
    table.check_by(&[Bloom], &[Intersect], &keys(0..20));
    assert_eq!(table.faults(), []);
}

#[test]
fn large_sets_agree_with_or_without_pending_changes() {
    // These take several blocks of `bloom`, and several slabs in a layer of `circuit`.
    let mut table = with_bloom(0..700);
    table.check_by(&[Bloom], &[Intersect], &keys(400..913));
    table.delete(|row| row.a.unwrap() % 3 == 0);
    table.insert((650..800).map(|key| row(key, -5)));
    table.check_by(&NAMED, &[Intersect, Count], &keys(400..912));
    table.insert((1000..2500).map(|key| row(key, key)));
    table.check_by(&NAMED, &[Intersect], &keys((0..3000).step_by(11)));
    table.insert((2500..24_000).map(|key| row(key, key)));
    table.check_by(&[Circuit], &[Intersect, Sum], &keys([7, 23_999, 24_000]));
    table.check_by(&[Circuit], &[Sum], &keys(23_000..24_500));
}

#[test]
fn no_match_is_missed_however_short_the_masks_are() {
    let mut table = Table::with_layout((0..1000).map(|key| row(key, 1)), |layout| {
        (layout.stores, layout.false_match_bits) = ("bloom".parse().unwrap(), 8);
    });
    for protocol in NAMED {
        let answer = table.ask(protocol, &question(Intersect), &keys(0..3000)).unwrap();
        let Answer::Matches(found) = answer else { panic!("not matches") };
        assert!(found[..1000].iter().all(|found| *found), "{protocol}");
        // One in 256 would be eight.
        assert!(found[1000..].iter().filter(|found| **found).count() < 35, "{protocol}");
    }
}

/// Checks an answer, and returns the pairs that were downloaded for it.
#[track_caller]
fn download(table: &mut Table, cache: Option<&dyn Cache>) -> Vec<[u8; 32]> {
    let (question, asked, mut replies) = (question(Intersect), keys(90..110), Vec::new());
    let mut wire = |sent: bool, bytes: &mut Vec<u8>| replies.extend((!sent).then(|| bytes.clone()));
    let answer = table.ask_over(Bloom, &question, &asked, cache, &mut wire).unwrap();
    table.assert_right(&question, &asked, &answer, Bloom);
    let blocks = replies[1..replies.len() - 1].iter();
    blocks.flat_map(|reply| reply[13..].as_chunks().0).copied().collect()
}

#[test]
fn a_changed_set_has_a_bloom_filter_with_nothing_in_common() {
    let (mut table, cache) = (with_bloom(0..100), MemoryCache::default());
    let mut seen = std::collections::BTreeSet::from_iter(download(&mut table, Some(&cache)));
    let changes: [fn(&mut Table); 4] = [
        |table| table.insert([row(105, 105)]),
        |table| table.delete(|row| row.a == Some(95)),
        |table| {
            table.delete(|row| row.a == Some(96));
            table.insert([row(106, 106)]);
        },
        Table::reindex,
    ];
    for change in changes {
        change(&mut table);
        let pending = download(&mut table, Some(&cache));
        assert!(pending.len() > 5000 && pending.iter().all(|pair| seen.insert(*pair)));
        assert!(download(&mut table, Some(&cache)).is_empty());
        // If these differed under one key, the places where they agree would be the ones.
        table.merge();
        assert!(download(&mut table, None) == pending);
        assert!(download(&mut table, Some(&cache)).is_empty());
        assert_eq!(table.faults(), []);
    }
    // Further rows of a key change no set.
    table.insert([row(99, 1)]);
    assert!(download(&mut table, Some(&cache)).is_empty());
}

#[test]
fn a_damaged_copy_of_the_bloom_filter_is_replaced() {
    let (mut table, cache) = (with_bloom(0..100), MemoryCache::default());
    let pairs = download(&mut table, Some(&cache));
    let (name, whole) = cache.entries().remove(0);
    let damage: [fn(&mut Vec<u8>); 4] =
        [|bytes| bytes[0] ^= 1, |bytes| bytes[70_000] ^= 1, |bytes| _ = bytes.pop(), Vec::clear];
    for damage in damage {
        let mut bytes = whole.clone();
        damage(&mut bytes);
        cache.save(&name, &bytes);
        assert!(download(&mut table, Some(&cache)) == pairs);
        assert!(download(&mut table, Some(&cache)).is_empty());
    }
}

#[test]
fn a_spoiled_bloom_filter_changes_nothing_that_the_client_sends() {
    let (mut table, asked) = (with_bloom(0..100), keys(0..300));
    let [sound, spoiled] = [false, true].map(|spoil| {
        let mut sent = Vec::new();
        let mut wire = |is_sent: bool, bytes: &mut Vec<u8>| {
            sent.extend(is_sent.then_some(bytes.len()));
            if spoil && !is_sent && bytes.len() > 100_000 {
                bytes[100..4000].fill(0xff);
                bytes.truncate(bytes.len() - 4);
                bytes.extend(crc32fast::hash(bytes).to_le_bytes());
            }
        };
        (table.ask_over(Bloom, &question(Intersect), &asked, None, &mut wire), sent)
    });
    // An error would show, by what the application does next, that a spoiled key was asked.
    assert_ne!(sound.0.unwrap(), spoiled.0.unwrap());
    assert_eq!(sound.1, spoiled.1);
}

#[test]
fn their_estimates_are_close_to_the_traffic() {
    let (mut table, asked) = (with_bloom(0..500), keys(0..200));
    let description = table.description().unwrap();
    for question in [Intersect, Count, Sum].map(question) {
        let choices = choices(&description, &question.wanted(), 200, None).unwrap();
        assert!(choices.is_sorted_by_key(|choice| !choice.protocol.is_automatic()));
        for choice in choices.iter().filter(|choice| !choice.protocol.is_automatic()) {
            let mut bytes = 0.0;
            let mut wire = |_, message: &mut Vec<u8>| bytes += message.len() as f64;
            table.ask_over(choice.protocol, &question, &asked, None, &mut wire).unwrap();
            let ratio = choice.bytes as f64 / bytes;
            assert!((0.7..1.4).contains(&ratio), "{}: {ratio}", choice.protocol);
        }
    }
}

/// Cancels at one poll.
struct Impatient(ProcessHost, Cell<u32>);

impl Host for Impatient {
    fn threads(&self) -> usize {
        self.0.threads()
    }

    fn memory_bytes(&self) -> usize {
        self.0.memory_bytes()
    }

    fn poll(&self) -> Result<()> {
        match self.1.replace(self.1.get().wrapping_sub(1)) {
            0 => Err(Error::new(ErrorKind::Canceled, "canceled")),
            _ => Ok(()),
        }
    }

    fn scratch(&self) -> Result<Box<dyn Scratch>> {
        self.0.scratch()
    }
}

#[test]
fn either_side_can_cancel_at_any_stage() {
    let mut table = with_bloom(0..20);
    table.insert([row(20, 0)]);
    let (description, question) = (table.description().unwrap(), Question::new(Intersect, &[]));
    let asked: Vec<_> = (0..20).map(|byte| Some(Digest([byte; 32]))).collect();
    for (protocol, side) in NAMED.into_iter().flat_map(|protocol| [(protocol, 0), (protocol, 1)]) {
        let mut run = |patience: u32| {
            let mut hosts = [0, 1].map(|_| Impatient(ProcessHost::new(1), Cell::new(u32::MAX)));
            hosts[side].1 = Cell::new(patience);
            let plan = Plan::new(&description, &question, &asked, Some(protocol), None).unwrap();
            let server = Server::new(plan.request().clone(), &description, table.index.clone());
            let mut channel = Loopback::new(server.unwrap(), &mut table.store, &hosts[0]);
            let failure = plan.run(&mut channel, &hosts[1]).err().map(|error| error.kind());
            (failure, patience.wrapping_sub(hosts[side].1.get()))
        };
        let (failure, polls) = run(u32::MAX);
        assert!(failure.is_none() && polls >= 2, "{protocol}");
        for patience in [0, polls / 2, polls - 1] {
            assert_eq!(run(patience).0, Some(ErrorKind::Canceled), "{protocol}");
        }
    }
}

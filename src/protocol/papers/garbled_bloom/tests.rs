//! The client's filter is hidden from the server, and opens only the client's own keys.

use std::collections::BTreeSet;

use super::*;
use crate::protocol::Protocol;
use crate::query::QueryKind;
use crate::run::testing::{Fixture, digests};

#[test]
fn at_most_half_of_a_segment_is_expected_to_be_set() {
    for keys in (0..2000).chain([LIMIT.query_keys]) {
        let length = segment_length(keys) as f64;
        assert!((1.0 - 1.0 / length).powf(keys as f64) > 0.5, "{keys}");
    }
    let mut garbler = Garbler::new([1; 16], 2000);
    garbler.add_keys(&digests(0..2000));
    let segments: BTreeSet<_> = (0..HASHES).map(|segment| garbler.bits(segment)).collect();
    assert_eq!(segments.len(), HASHES);
    let ones = segments.iter().flatten().filter(|bit| **bit).count();
    assert!((0.495..0.505).contains(&(ones as f64 / (HASHES * segment_length(2000)) as f64)));
}

#[test]
fn a_client_cannot_mask_a_key_that_it_left_out_of_its_filter() {
    let (mut fixture, keys) = (Fixture::new(0..200), digests(0..100));
    let (found, _) = fixture.with_client(
        Protocol::GarbledBloom,
        QueryKind::Intersect,
        &[],
        &keys,
        |mut client| {
            let (mut garbler, mut receiver, server_keys) = greet(&mut client)?;
            let bits: Vec<_> = (0..HASHES).flat_map(|segment| garbler.bits(segment)).collect();
            garbler.add_keys(&digests(100..200));
            for bits in bits.chunks(CHUNK) {
                let mut message = Writer::new();
                let pads = receiver.choose(bits, &mut message).pads(&[[0]], 1);
                client.link.exchange(&message.0, |_| Ok(()))?;
                garbler.take_pads(&pads, client.host)?;
            }
            let words = garbler.words(client.host)?;
            masks::matches(&mut client, &words, server_keys)
        },
    );
    assert_eq!(found.unwrap(), [[true; 100], [false; 100]].concat());
}

#[test]
fn no_transfer_or_mask_is_ever_seen_twice() {
    let (mut fixture, keys) = (Fixture::new(0..500), digests(0..50));
    let (mut rows, mut masks) = (BTreeSet::new(), BTreeSet::new());
    for _ in 0..2 {
        let (_, transcript) = fixture.with_client(
            Protocol::GarbledBloom,
            QueryKind::Intersect,
            &[],
            &keys,
            intersect,
        );
        rows.extend(transcript.sent[1][13..].as_chunks::<16>().0.to_vec());
        let last = transcript.received.last().unwrap();
        let sent = last[13..last.len() - 4].chunks(mask_bytes(40, 500, 50));
        assert!(sent.clone().is_sorted());
        masks.extend(sent.map(<[u8]>::to_vec));
    }
    assert_eq!((rows.len(), masks.len()), (2 * HASHES * segment_length(50), 1000));
}

#[test]
fn masks_differ_even_where_all_keys_have_the_same_pads() {
    assert_eq!(segment_length(0), 1);
    let (_, transcript) = Fixture::new(0..500).with_client(
        Protocol::GarbledBloom,
        QueryKind::Intersect,
        &[],
        &[],
        intersect,
    );
    let last = transcript.received.last().unwrap();
    assert_eq!(
        BTreeSet::from_iter(last[13..last.len() - 4].chunks(mask_bytes(40, 500, 0))).len(),
        500
    );
}

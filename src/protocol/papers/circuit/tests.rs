//! Only the result is opened, and nothing else that travels depends on the keys.

use super::*;
use crate::protocol::Protocol;
use crate::query::QueryKind;
use crate::run::testing::{Fixture, Transcript, digests};

fn run(kind: QueryKind, index: i64, asked: i64) -> (Vec<u128>, Vec<U256>, Transcript) {
    let columns: &[&str] = if kind == QueryKind::Sum { &["value"] } else { &[] };
    let (result, transcript) = Fixture::new(index..index + 200).with_client(
        Protocol::Circuit,
        kind,
        columns,
        &digests(asked..asked + 200),
        |mut client| evaluate(&mut client),
    );
    let (_, elements, opened) = result.unwrap();
    (elements, opened, transcript)
}

#[test]
fn only_matches_are_opened_and_in_a_random_order() {
    let (elements, opened, _) = run(QueryKind::Intersect, 0, 50);
    let shown: Vec<_> = opened.iter().map(|number| number.as_u128()).filter(|e| *e != 0).collect();
    assert_eq!(BTreeSet::from_iter(&shown), BTreeSet::from_iter(&elements[..150]));
    assert_eq!(shown.len(), 150);
    // Without the shuffle they would rise, and none would be among the padding.
    let rises = shown.windows(2).filter(|pair| pair[0] < pair[1]).count();
    assert!((50..100).contains(&rises), "{rises} of 149 rise");
    assert!(opened[200..].iter().any(|element| *element != 0));
}

#[test]
fn only_the_server_sets_the_shuffle_and_afresh_each_time() {
    use super::evaluate::switches;
    assert!(!switches(Role::Client, 64).concat().contains(&true));
    assert_ne!(switches(Role::Server, 64), switches(Role::Server, 64));
}

#[test]
fn a_sum_opens_one_number() {
    let (_, opened, _) = run(QueryKind::Sum, 0, 190);
    assert_eq!(opened.iter().map(|total| total.as_u64()).collect::<Vec<_>>(), [1945]);
}

#[test]
fn messages_have_the_same_lengths_and_look_random_whatever_matches() {
    for kind in [QueryKind::Intersect, QueryKind::Count, QueryKind::Sum] {
        let [all, none] = [0, 200].map(|asked| {
            let Transcript { sent, received } = run(kind, 0, asked).2;
            [sent, received].concat()
        });
        assert!(all.iter().map(Vec::len).eq(none.iter().map(Vec::len)));
        // Half of all input shares are zero, so a gate without its mask would stand out.
        for message in all.iter().chain(&none).filter(|message| message.len() > 300) {
            let body = &message[13..];
            let zeros = body.iter().filter(|byte| **byte == 0).count();
            assert!(zeros < 20 + body.len() / 50, "{zeros} of {} bytes are zero", body.len());
        }
    }
}

#[test]
fn keys_that_share_an_element_become_one_and_the_list_keeps_its_length() {
    let ring = Wide { bytes: 8 };
    let circuit = SortCircuit {
        kind: QueryKind::Sum,
        server_keys: 5,
        client_keys: 0,
        element_bits: 3,
        values: 1,
        ring,
    };
    let wires = list(&circuit, &[5, 2, 5, 5, 7], &[1u8, 10, 100, 3, 0].map(U256::from));
    assert!(wires.elements.len() == 5 && wires.elements.is_sorted_by(|a, b| a < b));
    for (element, value) in wires.elements.iter().zip(&wires.values) {
        assert_eq!(*value, [0, 0, 10, 0, 0, 104, 0, 0][*element as usize]);
    }
}

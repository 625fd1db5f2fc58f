//! What the client sees is good for one query, and in no telling order.

use std::collections::BTreeSet;

use super::*;
use crate::key::Digest;
use crate::protocol::Protocol;
use crate::query::QueryKind;
use crate::run::testing::{Fixture, digests};

/// The client's tags, and the server's masks in the order sent.
fn seen(fixture: &mut Fixture, kind: QueryKind, keys: &[Digest]) -> (Vec<Tag>, Vec<Vec<u8>>) {
    let (seen, _) = fixture.with_client(Protocol::Dh, kind, &[], keys, |mut client| {
        let length = mask_bytes(40, greet(&mut client)? as u64, keys.len() as u64);
        let order = Order::shuffled_for_count(client.task);
        let tags = tags::fetch(&mut client, order)?;
        assert_eq!(client.link.exchange(&[], |reply| reply.varint())?, 1);
        let masks = client.link.exchange(&[], |reply| Ok(reply.rest().to_vec()))?;
        Ok((tags, masks.chunks(length).map(<[u8]>::to_vec).collect()))
    });
    seen.unwrap()
}

#[test]
fn nothing_links_a_query_to_another_or_to_the_index() {
    let (mut fixture, keys) = (Fixture::new(0..300), digests(0..300));
    let (first_tags, first_masks) = seen(&mut fixture, QueryKind::Intersect, &keys);
    let (second_tags, second_masks) = seen(&mut fixture, QueryKind::Count, &keys);
    let stored = fixture.index.tags(&keys, &fixture.host).unwrap();
    assert_eq!(BTreeSet::from_iter([first_tags, second_tags, stored].concat()).len(), 900);
    assert!(first_masks.is_sorted() && second_masks.is_sorted());
    assert_eq!(BTreeSet::from_iter([first_masks, second_masks].concat()).len(), 600);
}

#[test]
fn a_count_does_not_show_which_keys_match() {
    let (mut fixture, keys) = (Fixture::new(0..300), digests(0..600));
    let mut matches_in_front = |kind| {
        let (tags, masks) = seen(&mut fixture, kind, &keys);
        let matches = |tag: &&Tag| masks.iter().any(|mask| tag.0.starts_with(mask));
        assert_eq!(tags.iter().filter(matches).count(), 300);
        tags[..300].iter().filter(matches).count()
    };
    assert_eq!(matches_in_front(QueryKind::Intersect), 300);
    assert!((105..195).contains(&matches_in_front(QueryKind::Count)));
}

#[test]
fn the_same_keys_never_look_the_same_to_the_server() {
    let (mut fixture, keys) = (Fixture::new(0..1), digests(0..100));
    let mut points = BTreeSet::new();
    for kind in [QueryKind::Intersect, QueryKind::Count].repeat(2) {
        let (_, transcript) = fixture.with_client(Protocol::Dh, kind, &[], &keys, intersect);
        points.extend(transcript.sent[1][13..].as_chunks::<32>().0.to_vec());
    }
    assert_eq!(points.len(), 400);
}

//! The filter shows nothing, and the server decrypts nothing that the client did not know.

use std::collections::BTreeSet;

use super::*;
use crate::key::Digest;
use crate::protocol::Protocol;
use crate::query::QueryKind;
use crate::run::testing::{Fixture, digests};
use crate::store::Stores;

fn fixture() -> Fixture {
    Fixture::with_layout(0..50, |layout| layout.stores = Stores::NONE.with(Store::Bloom))
}

fn play<T>(
    fixture: &mut Fixture,
    keys: &[Digest],
    play: impl FnOnce(ClientSide) -> Result<T>,
) -> Result<T> {
    fixture.with_client(Protocol::Bloom, QueryKind::Intersect, &[], keys, play).0
}

/// The filter's shape, and its pairs as they are stored.
fn downloaded(client: &mut ClientSide) -> Result<(Greeting, Vec<Point>)> {
    let greeting = greet(client)?;
    let mut filter = LocalBloom::get(client, greeting.shape)?;
    let pairs =
        (0..greeting.shape.bytes() / 32).map(|at| filter.pair(at)).collect::<Result<_>>()?;
    Ok((greeting, pairs))
}

#[test]
fn only_the_keys_positions_decrypt_to_zero_and_the_others_to_no_two_points_alike() {
    let mut fixture = fixture();
    let (Greeting { shape, public, .. }, pairs) =
        play(&mut fixture, &[], |mut client| downloaded(&mut client)).unwrap();
    let (curve, secret) = (fixture.index.layout.curve, shape.secret(&fixture.index));
    assert!(public != elgamal::public_key(curve, fixture.index.secret()));
    let set: BTreeSet<_> = digests(0..50).iter().flat_map(|key| shape.positions(&key.0)).collect();
    let names: Vec<_> = (0..pairs.len()).map(|at| shape.name(at)).collect();
    let zeros = elgamal::zeros(curve, &secret, &names).unwrap();
    assert!((0..pairs.len()).filter(|at| pairs[*at] == zeros[*at]).eq(set.iter().copied()));
    assert!((0.45..0.53).contains(&(set.len() as f64 / pairs.len() as f64)));
    // Nor is an unset position's pair made from what is public.
    let public_noise = names.iter().map(|name| elgamal::noise(curve, name));
    assert_eq!(
        BTreeSet::from_iter(pairs.iter().copied().chain(public_noise)).len(),
        2 * pairs.len()
    );
}

#[test]
fn no_pair_can_be_made_without_the_indexs_secret() {
    let (own, other) = (fixture(), fixture());
    let set = KeySet::new(&own.index, digests(0..50).iter().map(|key| key.0).collect());
    let [own, other] = [own, other].map(|Fixture { index, mut store, host, .. }| {
        set.write(&index, &mut store, &host).unwrap();
        set.shape.read_block(&index, &mut store, 0).unwrap()
    });
    assert!(own.chunks(32).zip(other.chunks(32)).all(|(own, other)| own != other));
}

#[test]
fn the_same_keys_never_look_the_same_to_the_server_even_decrypted() {
    let (mut fixture, keys) = (fixture(), digests(25..75));
    let shape = BloomShape::read(&fixture.index, &mut fixture.store, 50).unwrap();
    let (curve, secret) = (fixture.index.layout.curve, shape.secret(&fixture.index));
    let mut seen = BTreeSet::new();
    for _ in 0..2 {
        let (_, transcript) =
            fixture.with_client(Protocol::Bloom, QueryKind::Intersect, &[], &keys, intersect);
        let sums = transcript.sent.last().unwrap()[14..].as_chunks().0.as_chunks().0;
        seen.extend(elgamal::decrypt(curve, &secret, sums).unwrap());
        seen.extend(sums.as_flattened());
    }
    assert_eq!(seen.len(), 2 * 3 * 50);
}

#[test]
fn answers_are_hashes_that_cannot_be_compared_and_only_as_many_as_were_declared() {
    let (mut fixture, mut seen) = (fixture(), BTreeSet::new());
    let curve = fixture.index.layout.curve;
    let point = |byte| elgamal::noise(curve, &Digest([byte; 32]));
    let message = [&[SUMS][..], [[point(1), point(2)]; 2].as_flattened().as_flattened()].concat();
    for _ in 0..2 {
        let third = play(&mut fixture, &digests(0..2), |mut client| {
            greet(&mut client)?;
            let reply = client.link.exchange(&message, |reply| reply.array::<32>())?;
            seen.extend(reply.as_chunks::<16>().0.to_vec());
            client.link.exchange(&message[..65], |reply| Ok(reply.rest().len()))
        });
        assert!(third.unwrap_err().message().contains("does not expect it"));
    }
    assert_eq!(seen.len(), 4);
}

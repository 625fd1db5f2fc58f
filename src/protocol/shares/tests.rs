//! What the client holds before the circuit tells it nothing, and a sample shows only itself.

use std::ops::Range;

use super::*;
use crate::crypto::bgv::MODULUS;
use crate::protocol::Protocol;
use crate::run::testing::{Fixture, digests};

#[test]
fn the_clients_shares_are_uniform_whether_or_not_its_keys_match() {
    let mut fixture = Fixture::new(0..4000);
    let (group, _) = fixture.with_client(
        Protocol::Shares,
        QueryKind::Sum,
        &["value"],
        &digests(0..4000),
        |mut client| {
            let (params, _, _) = greet(&mut client)?;
            let tags = fetch_tags(&mut client, Order::OfKeys)?;
            let mut asker = Asker::new(&params)?;
            gather(&mut client, &mut asker, &params, &tags, 0..4000, &mut DeferredError::default())
        },
    );
    for bundle in &group.unwrap()[0].slots {
        let own: Vec<usize> = (0..SLOTS).filter(|bin| bundle[0][*bin] != circuit::NO_KEY).collect();
        assert_eq!(own.len(), 4000);
        for slots in bundle {
            // Without the mask a match would give 0 for each slice, and a 19-bit limb.
            let high = own.iter().filter(|bin| slots[**bin] > MODULUS / 2).count();
            assert!((1780..2220).contains(&high), "{high} of 4000 shares are high");
        }
    }
}

/// The positions of the sampled keys among `asked`, and the length of every message both ways.
fn sampled(fixture: &mut Fixture, asked: Range<i64>, size: u64) -> (Vec<usize>, Vec<usize>) {
    let (wanted, keys) = (Wanted::Sample(size), digests(asked));
    let (finish, transcript) = fixture.with_wanted(Protocol::Shares, &wanted, &keys, sample::ask);
    let is_sampled = finish.unwrap()().unwrap();
    let messages = transcript.sent.iter().chain(&transcript.received);
    ((0..keys.len()).filter(|at| is_sampled[*at]).collect(), messages.map(Vec::len).collect())
}

#[test]
fn a_sample_is_spread_over_the_matches_of_all_batches() {
    // Two batches: the first has 2,000 matches, and the second 1,000.
    let first = BATCH_KEYS - 2000;
    let mut fixture = Fixture::new(first as i64..first as i64 + 3000);
    let (found, _) = sampled(&mut fixture, 0..7000, 900);
    assert_eq!(found.len(), 900);
    assert!(found.iter().all(|at| (first..first + 3000).contains(at)));
    for third in 0..3 {
        // Six standard deviations are 71.
        let within = found.iter().filter(|at| (*at - first) / 1000 == third).count();
        assert!(within.abs_diff(300) <= 71, "{within} are in third {third}");
    }
}

#[test]
fn the_messages_of_a_sample_are_as_long_whatever_matches() {
    let mut fixture = Fixture::new(0..100);
    let [all, few, none] = [0, 97, 100].map(|from| sampled(&mut fixture, from..from + 100, 5));
    assert_eq!((all.0.len(), few.0, none.0), (5, vec![0, 1, 2], vec![]));
    assert!(all.1 == few.1 && few.1 == none.1);
    assert!(sampled(&mut fixture, 0..0, 5).0.is_empty());
}

#[test]
fn the_size_of_a_sample_is_that_of_the_request() {
    let (mut fixture, keys) = (Fixture::new(0..100), digests(0..100));
    let (found, _) =
        fixture.with_wanted(Protocol::Shares, &Wanted::Sample(3), &keys, |mut client| {
            let (params, circuit, _) = greet(&mut client)?;
            pursue(&mut client, &params, &circuit, Sample::new(Role::Client, 100))
        });
    let ((drawn, bins), _) = found.unwrap();
    assert_eq!((0..bins.len()).filter(|bin| drawn.get(*bin)).count(), 3);
}

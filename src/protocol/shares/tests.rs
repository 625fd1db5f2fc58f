//! What the client holds before the circuit tells it nothing.

use super::*;
use crate::crypto::bgv::MODULUS;
use crate::protocol::Protocol;
use crate::query::QueryKind;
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

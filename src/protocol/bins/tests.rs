//! Wu and Yuen's deception attack against each encoding, and layers that grow unevenly.
//!
//! The deceiving server runs the real protocol on forged tables: in the bins that it picks,
//! the polynomial that should vanish only on its keys vanishes everywhere.

use super::*;
use crate::crypto::random::Generator;
use crate::grant::Request;
use crate::key::Digest;
use crate::protocol::Protocol;
use crate::protocol::parts::placement::place;
use crate::query::Wanted;
use crate::run::testing::{Fixture, Transcript, digests};
use crate::store::BinEncoding::{self, Links, Vbf, VbfLinks};
use crate::store::bin_encoding::SUB_ITEMS;
use crate::store::bins::item::Place;
use crate::store::bins::{BinTable, read_tables, write_tables};
use crate::store::{Amount, Cell, Layout, Manifest, Sign};

/// The server has the first of the client's keys, and no others.
const SHARED_KEYS: usize = 10;

fn fixture(encoding: BinEncoding) -> Fixture {
    Fixture::with_layout(-100..SHARED_KEYS as i64, |layout| layout.bin_encoding = encoding)
}

fn places(fixture: &Fixture, keys: &[Digest], layer: usize) -> Vec<Place> {
    let tags = fixture.index.tags(keys, &fixture.host).unwrap();
    tags.iter().map(|tag| Place::of(tag, fixture.index.layout.bin_encoding, layer)).collect()
}

/// For each sub-item, the key that the client puts in each bin. A real server cannot know it.
fn owners(fixture: &Fixture, keys: &[Digest]) -> [Vec<Option<usize>>; SUB_ITEMS] {
    std::array::from_fn(|layer| {
        let choices: Vec<_> = places(fixture, keys, layer).iter().map(|place| place.bins).collect();
        place(&choices, SLOTS).unwrap()
    })
}

/// The positions of the keys that the client takes for matches.
fn intersect(fixture: &mut Fixture, keys: &[Digest]) -> (Result<Vec<usize>>, Transcript) {
    let (finish, transcript) =
        fixture.with_client(Protocol::Bins, QueryKind::Intersect, &[], keys, super::intersect);
    let found = finish.expect("no error shows while the server listens")()
        .map(|found| (0..keys.len()).filter(|key| found[*key]).collect());
    (found, transcript)
}

/// Asks a server that claims a match wherever `claims` says so of a sub-item and a bin.
fn deceived(
    fixture: &mut Fixture,
    keys: &[Digest],
    claims: impl Fn(usize, usize) -> bool,
) -> (Result<Vec<usize>>, Transcript) {
    let (honest, shape) =
        (fixture.store.blocks.clone(), fixture.description().index.sizes.shapes.bins.unwrap());
    let Fixture { index, store, .. } = fixture;
    for layer in 0..shape.layers {
        for (first, range) in (0..).step_by(shape.range_bins).zip(shape.ranges_of(layer)) {
            let stored = read_tables(index, store, &shape, 0, &[0], range).unwrap().remove(0);
            let (mut forged, mut row) =
                (BinTable::zero(shape.range_bins), vec![0; shape.range_bins]);
            for exponent in 0..stored.rows() {
                stored.read_row(exponent, &mut row);
                let claimed =
                    (first..).zip(&mut row).filter(|(bin, _)| claims(layer % SUB_ITEMS, *bin));
                claimed.for_each(|(_, coefficient)| *coefficient = 0);
                forged.push_row(&row);
            }
            write_tables(index, store, &shape, 0, range, [(0, forged)]).unwrap();
        }
    }
    let result = intersect(fixture, keys);
    fixture.store.blocks = honest;
    result
}

fn truth() -> Vec<usize> {
    (0..SHARED_KEYS).collect()
}

#[test]
fn claiming_every_bin_is_caught_by_spies_and_defeated_by_links() {
    let keys = digests(0..300);
    for encoding in [Links, VbfLinks] {
        assert_eq!(deceived(&mut fixture(encoding), &keys, |_, _| true).0.unwrap(), truth());
    }
    let mut fixture = fixture(Vbf);
    let (found, honest) = intersect(&mut fixture, &keys);
    assert_eq!(found.unwrap(), truth());
    let (caught, transcript) = deceived(&mut fixture, &keys, |_, _| true);
    assert!(caught.unwrap_err().message().contains("claims a match where no key was asked"));
    let sizes = |transcript: Transcript| transcript.sent.iter().map(Vec::len).collect::<Vec<_>>();
    assert_eq!(sizes(transcript), sizes(honest), "the server can tell that it was caught");
}

#[test]
fn a_server_that_guesses_the_bins_of_a_key_deceives_only_without_links() {
    let (keys, victim) = (digests(0..300), 200);
    for encoding in BinEncoding::ALL {
        let mut fixture = fixture(encoding);
        let owners = owners(&fixture, &keys);
        let is_victim = |sub_item: usize, bin: usize| owners[sub_item][bin] == Some(victim);
        let false_match = Some(victim).filter(|_| encoding == Vbf);
        let expected: Vec<_> = truth().into_iter().chain(false_match).collect();
        assert_eq!(deceived(&mut fixture, &keys, is_victim).0.unwrap(), expected, "{encoding}");
        for guessed in 0..SUB_ITEMS {
            let half = |sub_item, bin| sub_item == guessed && is_victim(sub_item, bin);
            assert_eq!(deceived(&mut fixture, &keys, half).0.unwrap(), truth(), "{encoding}");
        }
    }
}

/// The paper's table 4, for 5,535 keys: caught with probability 0.543, and hardly ever successful.
#[test]
fn a_blind_guess_against_vbf_is_caught_about_half_the_time() {
    let (mut fixture, keys) = (fixture(Vbf), digests(0..BATCH_KEYS as i64));
    let owners = owners(&fixture, &keys);
    let mut generator = Generator::from_seed([4; 32]);
    let guesses: Vec<[usize; SUB_ITEMS]> = (0..1_000_000)
        .map(|_| std::array::from_fn(|_| generator.below(SLOTS as u64) as usize))
        .collect();
    // `None` if it is caught, and otherwise the key that it passes off, if any.
    let fate = |[first, second]: [usize; SUB_ITEMS]| {
        let (key, other) = (owners[0][first]?, owners[1][second]?);
        Some(Some(key).filter(|key| *key == other && *key >= SHARED_KEYS))
    };
    let caught = guesses.iter().filter(|guess| fate(**guess).is_none()).count();
    assert!((540_000..547_000).contains(&caught), "{caught} of a million are caught");
    let lucky: Vec<_> = guesses.iter().filter(|guess| fate(**guess).flatten().is_some()).collect();
    assert!((30..150).contains(&lucky.len()), "{} of a million succeed", lucky.len());

    // The protocol does what was predicted.
    for guess in guesses.iter().take(10).chain([lucky[0]]) {
        let (found, _) = deceived(&mut fixture, &keys, |sub_item, bin| guess[sub_item] == bin);
        let predicted = fate(*guess).map(|extra| truth().into_iter().chain(extra).collect());
        assert_eq!(found.ok(), predicted);
    }
}

#[test]
fn a_server_may_not_give_itself_roots_enough_to_match_strangers() {
    // With the bundles that pending changes may add, the second has a root for every slice.
    for forged in [(1000, 100, 4), (1099, 813, 14), (1099, 813, 128)] {
        let mut fixture = fixture(Vbf);
        let mut manifest = Manifest::read(&fixture.index, &mut fixture.store).unwrap();
        let shape = manifest.shapes.bins.as_mut().unwrap();
        (shape.degree, shape.bundles, shape.layers) = forged;
        manifest.write(&fixture.index, &mut fixture.store).unwrap();
        let (result, transcript) = fixture.with_client(
            Protocol::Bins,
            QueryKind::Intersect,
            &[],
            &digests(0..9),
            super::intersect,
        );
        assert!(result.err().unwrap().message().contains("too few layers"));
        assert_eq!(transcript.sent.len(), 1, "the client went on");
    }
}

#[test]
fn no_table_size_makes_a_block_or_a_message_large() {
    for (encoding, bits) in BinEncoding::ALL.into_iter().flat_map(|e| [(e, 8), (e, 40), (e, 60)]) {
        let mut fixture = fixture(encoding);
        let mut summary = Manifest::read(&fixture.index, &mut fixture.store).unwrap().summary;
        let layout = Layout { false_match_bits: bits, ..fixture.index.layout };
        for keys_log2 in (0..=if encoding == Links { 32 } else { 28 }).step_by(2) {
            summary.keys = 1 << keys_log2;
            let shape = BinsShape::choose(&layout, &summary);
            let block_bytes = 3 * shape.range_bins * (shape.degree + 1);
            let asked = shape.slices..shape.polynomials();
            let params = Params::new(shape, asked, BATCH_KEYS as u64, false);
            let reply_bytes = params.passes()[0].len() * params.scheme.reply_bytes();
            assert!(block_bytes.max(reply_bytes).max(params.scheme.query_bytes()) < 32 << 20);
        }
    }
}

#[test]
fn an_index_past_the_limit_is_refused_before_any_message() {
    for encoding in BinEncoding::ALL {
        let mut description = fixture(encoding).description();
        let task = description.task(&Wanted::Matches, 1).unwrap();
        let request = Request::new(&description, task, Protocol::Bins);
        description.index.sizes.keys = MOST_LAYERED_KEYS;
        request.authorize(&description).unwrap();
        description.index.sizes.keys += 1;
        let refusal = request.authorize(&description).err().map(|error| error.kind());
        assert_eq!(refusal, (encoding != Links).then_some(ErrorKind::Limit));
    }
}

#[test]
fn pending_changes_may_give_one_layer_more_bundles_than_another() {
    let (candidates, keys) = (digests(1000..21_000), digests(0..1000));
    for encoding in [Vbf, VbfLinks] {
        let mut fixture = fixture(encoding);
        let shape = fixture.description().index.sizes.shapes.bins.unwrap();
        let before = intersect(&mut fixture, &keys[..1]).1.received.len();
        // The fullest bin of the second sub-item, which overfills its bundles.
        let mut bins = vec![Vec::new(); SLOTS];
        for (key, place) in candidates.iter().zip(places(&fixture, &candidates, 1)) {
            place.bins.iter().for_each(|bin| bins[*bin].push(*key));
        }
        let crowd = bins.into_iter().max_by_key(Vec::len).unwrap();
        let crowd = &crowd[..=shape.degree * shape.bundles];
        for key in crowd {
            let (cell, mut change) = (Cell { amount: Amount::Zero, join_value: None }, Vec::new());
            fixture.index.layout.encode_change(Sign::Insert, Some(*key), &[cell], &mut change);
            fixture.store.log.push(change);
        }
        assert!(intersect(&mut fixture, &keys[..1]).1.received.len() > before);
        let found = intersect(&mut fixture, &[&keys[..], &digests(-9000..-4000), crowd].concat()).0;
        assert_eq!(
            found.unwrap(),
            truth().into_iter().chain(6000..6000 + crowd.len()).collect::<Vec<_>>()
        );
    }
}

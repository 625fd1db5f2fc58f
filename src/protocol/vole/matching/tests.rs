use std::collections::BTreeSet;
use std::ops::Range;

use super::client::{Session, table_message};
use super::hashes::item;
use super::*;
use crate::codec::Reader;
use crate::crypto::okvs::{Decoder, Footprint};
use crate::error::{ErrorKind, Result};
use crate::key::Digest;
use crate::protocol::{ClientSide, Protocol};
use crate::query::QueryKind::{Intersect, Join};
use crate::query::Wanted;
use crate::run::testing::{Fixture, Transcript, digests};
use crate::store::{Amount, Cell, Sign, Stores};

const HEADER_BYTES: usize = 13;

fn fixture(keys: Range<i64>) -> Fixture {
    Fixture::with_layout(keys, |layout| layout.stores = Stores::NONE)
}

/// In the order of their digests, each with its number.
fn sorted(keys: Range<i64>) -> (Vec<Digest>, Vec<i64>) {
    let mut both: Vec<_> = digests(keys.clone()).into_iter().zip(keys).collect();
    both.sort_unstable();
    both.into_iter().unzip()
}

fn task(fixture: &mut Fixture, keys: u64) -> Task {
    fixture.description().task(&Wanted::Matches, keys).unwrap()
}

fn intersected(fixture: &mut Fixture, keys: &[Digest]) -> (Result<Vec<bool>>, Transcript) {
    let (finish, transcript) = fixture.with_client(Protocol::Vole, Intersect, &[], keys, intersect);
    (finish.and_then(|finish| finish()), transcript)
}

/// Each key's one value, if it matches.
fn joined(fixture: &mut Fixture, keys: &[Digest]) -> (Vec<Option<i64>>, Transcript) {
    let (finish, transcript) = fixture.with_client(Protocol::Vole, Join, &["value"], keys, join);
    let number = |text: &[u8]| std::str::from_utf8(text).unwrap().parse().unwrap();
    let rows = finish.unwrap()().unwrap().unsorted(keys.len()).into_iter();
    (
        rows.map(|rows| rows.first().map(|row| number(row[0].as_ref().unwrap()))).collect(),
        transcript,
    )
}

fn lengths(messages: &[Vec<u8>]) -> Vec<usize> {
    messages.iter().map(Vec::len).collect()
}

fn body(message: &[u8]) -> &[u8] {
    &message[HEADER_BYTES..message.len() - 4]
}

/// Lets `play` be a client that has declared so many keys, and set up its generator.
fn with_session<T>(
    fixture: &mut Fixture,
    declared: u64,
    play: impl FnOnce(&mut ClientSide, &mut Session) -> Result<T>,
) -> Result<T> {
    fixture.declared = Some(declared);
    let start = |mut client: ClientSide| {
        let mut session = Session::start(&mut client)?.unwrap();
        play(&mut client, &mut session)
    };
    fixture.with_client(Protocol::Vole, Intersect, &[], &[], start).0
}

#[test]
fn many_slices_and_pieces_agree_with_the_plain_sets_on_any_number_of_threads() {
    // Three slices, and for the intersection two pieces in each. A few values are long.
    let (held, asked) = (-99_999..101_000, 60_000..330_000);
    let (mut fixture, (keys, numbers)) = (fixture(held.clone()), sorted(asked));
    // The client of a join spills to its temporary file.
    fixture.host.memory_bytes = 4 << 20;
    for threads in [1, 2] {
        fixture.host.threads = threads;
        let (matches, transcript) = intersected(&mut fixture, &keys);
        assert!(matches.unwrap().into_iter().eq(numbers.iter().map(|key| held.contains(key))));
        assert_eq!(transcript.sent.len(), 2 + 3 * (2 + 2));
        let (task, index) = (task(&mut fixture, keys.len() as u64), fixture.description().index);
        let bytes: usize = transcript.sent.iter().chain(&transcript.received).map(Vec::len).sum();
        assert!((estimate(&index, &task, false).bytes / bytes as f64 - 1.0).abs() < 0.01);
    }
    let expected = numbers.iter().map(|key| held.contains(key).then_some(*key));
    assert!(joined(&mut fixture, &keys).0.into_iter().eq(expected));
}

/// The true number of keys in a range would tell about their digests.
#[test]
fn the_size_of_every_message_follows_from_the_numbers_of_keys() {
    let [one, other] = [100_000, 500_000].map(|first| {
        let keys = sorted(first + 1000..first + 136_000).0;
        joined(&mut fixture(first..first + 3000), &keys).1
    });
    assert_eq!(one.sent.len(), 2 + 2 * 3);
    assert_eq!(lengths(&one.sent), lengths(&other.sent));
    assert_eq!(lengths(&one.received), lengths(&other.received));
}

/// A server can time each piece, and can make pieces so small that many have no key of the client's.
#[test]
fn the_client_works_on_as_many_keys_for_every_piece() {
    let (mut fixture, mut seen) = (fixture(0..1000), Vec::new());
    let play = |mut client: ClientSide| {
        Session::start(&mut client)?.unwrap().run(&mut client, &mut |_, outputs, keys| {
            seen.push((outputs.masks().len(), keys.len()));
            Ok(())
        })
    };
    fixture.with_client(Protocol::Vole, Intersect, &[], &sorted(0..135_001).0, play).0.unwrap();
    assert!(seen.len() == 2 && seen[0].0 == seen[1].0 && seen[0].1 != seen[1].1, "{seen:?}");
}

#[test]
fn a_column_wider_than_the_index_allows_is_refused() {
    let description = fixture(0..0).description();
    let task = description.task(&Wanted::Rows(vec!["value".into()]), 1).unwrap();
    let layout = &description.index.layout;
    let decodes = |width| Columns::decode(&task, layout, &mut Reader::message(&[width, 0])).is_ok();
    assert_eq!([4, 14].map(decodes), [true, false]);
}

/// If the seed were the cipher's key, this table would get 87 bits of every key's value right, and
/// the other 41 could be fitted for several keys a cell.
#[test]
fn a_client_that_takes_the_salt_for_its_seed_still_has_128_bits_to_fit() {
    let (salt, third) = ([[3; 16], [4; 16]], 8192);
    let capacity = (19_000..).find(|keys| Okvs::cells_for(*keys) == 3 * third + 48).unwrap();
    let sparse = (1..=3).flat_map(|part| (0..third as u128).map(move |at| at << (64 - 13 * part)));
    let table: Vec<_> = sparse.chain((64..112).map(|bit| 1 << bit)).collect();
    let (items, decoder) = (Vec::from_iter(digests(0..200).iter().map(item)), Decoder::new(&table));
    let footprints = Okvs::new(capacity, salt[0]).footprints(&items);
    let targets = hashes::Hashes::new(salt).targets(&items);
    let wrong = footprints.iter().zip(targets).map(|(cells, target)| decoder.get(cells) ^ target);
    assert_eq!(wrong.fold(0, |bits, wrong| bits | wrong), u128::MAX);
}

#[test]
fn the_table_is_masked_and_the_salt_is_fresh() {
    let (mut fixture, mut salts) = (fixture(0..1), BTreeSet::new());
    // The first is packed from transfers, and the second grown from trees.
    for count in [50, 5000] {
        let keys = sorted(0..count).0;
        let transcript = intersected(&mut fixture, &keys).1;
        let mut greeting = Reader::message(&body(&transcript.received[0])[1..]);
        let salt = [greeting.array().unwrap(), greeting.array().unwrap()];
        assert!(salt.iter().all(|half| salts.insert(*half)));
        let (seed, cells) = body(&transcript.sent[3])[1..].split_first_chunk().unwrap();
        let cells: Vec<_> = cells.as_chunks().0.iter().copied().map(u128::from_le_bytes).collect();
        assert_eq!(cells.len(), Okvs::cells_for(keys.len()));
        // What a server would try, to test its guesses.
        let (items, decoder) = (Vec::from_iter(keys.iter().map(item)), Decoder::new(&cells));
        let footprints = Okvs::new(keys.len(), *seed).footprints(&items);
        let targets = hashes::Hashes::new(salt).targets(&items);
        let left =
            footprints.iter().zip(targets).map(|(cells, target)| decoder.get(cells) ^ target);
        assert_eq!(left.chain([0]).collect::<BTreeSet<_>>().len(), keys.len() + 1);
    }
}

#[test]
fn masks_are_sorted_and_fresh_and_padding_looks_like_any_record() {
    let (mut fixture, keys) = (fixture(100_000..101_000), sorted(0..135_000).0);
    let shape = PieceShape::new(Slices::new(1000, 2).capacity(), 40, keys.len() as u64, 10);
    let (mut masks, mut payloads, mut records) = (BTreeSet::new(), BTreeSet::new(), 0);
    for _ in 0..2 {
        for reply in joined(&mut fixture, &keys).1.received {
            if body(&reply).len() != shape.bytes() {
                continue;
            }
            let piece = shape.read(&mut Reader::message(body(&reply))).unwrap();
            assert!(piece.masks().is_sorted());
            records += piece.records();
            masks.extend(piece.masks());
            // Every content ends in these three zeros.
            payloads.extend((0..piece.records()).map(|at| piece.payload(at)[7..].to_vec()));
        }
    }
    assert!(records > 2 * 1300, "{records} records");
    assert!(masks.len() == records && payloads.len() > records - 10);
}

#[test]
fn only_the_few_keys_past_the_columns_width_show_theirs() {
    let traffic = |held: Range<i64>| {
        let (keys, numbers) = sorted(held.start - 2..held.end + 2);
        let (values, transcript) = joined(&mut fixture(held.clone()), &keys);
        assert!(
            values.into_iter().eq(numbers.iter().map(|key| held.contains(key).then_some(*key)))
        );
        lengths(&transcript.received)
    };
    // Values of one and of two digits, as against two alone.
    assert_eq!(traffic(0..80), traffic(10..90));
    // Five of three digits, each with a locator, a width, a nonce and four bytes.
    let (plain, with_long) = (traffic(10..90), traffic(25..105));
    assert_eq!(with_long[..plain.len()], plain);
    assert_eq!(with_long[plain.len()..], [17 + 1, 17 + 5 * (16 + 1 + 8 + 4)]);
}

/// A table in which as many of the keys as possible have their values, by Gaussian elimination.
fn fullest_table(cells: usize, footprints: &[Footprint], values: &[u128]) -> Vec<u128> {
    let mut rows = vec![Vec::new(); footprints.len()];
    for first in (0..cells).step_by(128) {
        let unit = |cell: usize| if cell / 128 == first / 128 { 1 << (cell % 128) } else { 0 };
        let units: Vec<u128> = (0..cells).map(unit).collect();
        let decoder = Decoder::new(&units);
        rows.iter_mut().zip(footprints).for_each(|(row, cells)| row.push(decoder.get(cells)));
    }
    let has = |row: &[u128], cell: usize| row[cell / 128] >> (cell % 128) & 1 == 1;
    let mut basis: Vec<(usize, Vec<u128>)> = Vec::new();
    for (mut row, value) in rows.into_iter().zip(values) {
        row.push(*value);
        for (pivot, earlier) in &basis {
            if has(&row, *pivot) {
                row.iter_mut().zip(earlier).for_each(|(word, earlier)| *word ^= earlier);
            }
        }
        basis.extend((0..cells).find(|cell| has(&row, *cell)).map(|pivot| (pivot, row)));
    }
    let mut table = vec![0; cells];
    for (pivot, row) in basis.iter().rev() {
        let used = (0..cells).filter(|cell| has(row, *cell));
        table[*pivot] = used.fold(*row.last().unwrap(), |sum, cell| sum ^ table[cell]);
    }
    table
}

#[test]
fn a_client_that_encodes_all_it_can_tests_a_key_and_a_half_for_each_that_it_is_charged() {
    let mut fixture = fixture(0..8000);
    let items: Vec<_> = digests(0..8000).iter().map(item).collect();
    for declared in [1, 100, 2000] {
        let tested = with_session(&mut fixture, declared, |client, session| {
            let (cells, seed) = (session.geometry.tables.cells, [1; 16]);
            let vole =
                client.link.exchange(&[step::TREES], |r| session.generator.vole(cells, r))?;
            let footprints = Okvs::new(declared as usize, seed).footprints(&items);
            let table = fullest_table(cells, &footprints, &session.hashes.targets(&items));
            client.link.send_only(&table_message(seed, &table, &vole.a))?;
            let decoder = Decoder::new(&vole.c);
            let values = footprints.iter().map(|cells| decoder.get(cells)).collect();
            let masks = session.hashes.outputs(0, items.clone(), values).masks();
            client.link.exchange(&[step::PIECE], |reply| {
                let piece = session.geometry.piece.read(reply)?;
                Ok(masks.iter().filter(|mask| piece.find(**mask) > 0).count() as u64)
            })
        });
        let (tested, charged) = (tested.unwrap(), charge(&task(&mut fixture, declared)));
        assert!(3 * tested > 4 * declared, "the attack must work: {tested} for {declared}");
        assert!(2 * tested <= 3 * charged, "{tested} for a charge of {charged}");
    }
}

#[test]
fn only_small_queries_are_charged_more_than_their_keys() {
    let mut fixture = fixture(0..0);
    let charges = [0, 1, 100].map(|keys| charge(&task(&mut fixture, keys)));
    assert_eq!(charges, [0, 40, 170]);
    let large = (1100..1200).chain((11..=28).flat_map(|log| [(1 << log) - 1, (1 << log) / 2 + 99]));
    large.for_each(|keys| assert_eq!(charge(&task(&mut fixture, keys)), keys));
}

/// Each further table would be more keys for the same charge.
#[test]
fn no_step_is_answered_out_of_turn_or_twice() {
    use step::*;
    let mut fixture = fixture(0..10);
    let mut run = |declared: u64, steps: &[u8]| {
        with_session(&mut fixture, declared, |client, session| {
            let zeros = vec![0; session.geometry.tables.cells];
            let table = table_message([0; 16], &zeros, &zeros);
            let mut send = |step: &u8| {
                let message = if *step == TABLE { &table } else { &[*step][..] };
                client.link.exchange(message, |reply| Ok(reply.rest().len()))
            };
            Ok(steps.iter().take_while(|step| send(step).is_ok()).count())
        })
    };
    let last_is_refused: [&[u8]; 8] = [
        &[TABLE],
        &[TREES, PIECE],
        &[TREES, TREES],
        &[TREES, TABLE, TABLE],
        &[TREES, TABLE, PIECE, TABLE],
        &[TREES, TABLE, PIECE, TREES],
        &[TREES, TABLE, PIECE, PIECE],
        &[TREES, TABLE, PIECE, LONG],
    ];
    for steps in last_is_refused {
        assert_eq!(run(5, steps).unwrap(), steps.len() - 1, "{steps:?}");
    }
    // Nor can a client have the server hold any number of VOLEs.
    assert_eq!(run(1 << 22, &[TREES; 9]).unwrap(), 8);
}

/// Keys whose digests all lie in the first slice and piece.
fn crowded(count: u64) -> Vec<Digest> {
    let digest = |key: u64| Digest(bytemuck::cast([0, key.to_be(), key, key]));
    (0..count).map(digest).collect()
}

#[test]
fn keys_that_cannot_be_encoded_are_an_error_and_the_server_cannot_tell() {
    let mut fixture = fixture(0..10);
    let mut twins = crowded(300);
    twins[1].0[16..].fill(0);
    for (keys, kind) in [(crowded(135_000), ErrorKind::Limit), (twins, ErrorKind::Internal)] {
        let (failed, transcript) = intersected(&mut fixture, &keys);
        assert_eq!(failed.unwrap_err().kind(), kind);
        let sound = intersected(&mut fixture, &sorted(0..keys.len() as i64).0).1;
        assert_eq!(lengths(&transcript.sent), lengths(&sound.sent));
        let table = body(transcript.sent.iter().max_by_key(|sent| sent.len()).unwrap());
        assert!(!table[17..].as_chunks().0.contains(&[0; 16]));
    }
}

/// Anyone who can add rows to the table can choose keys for their digests.
#[test]
fn a_crowded_piece_takes_more_pages_and_past_those_is_an_error() {
    let (mut fixture, held) = (fixture(0..0), crowded(3000));
    for key in &held {
        let (cell, mut change) =
            (Cell { amount: Amount::Units(1.into()), join_value: None }, vec![]);
        fixture.index.layout.encode_change(Sign::Insert, Some(*key), &[cell], &mut change);
        fixture.store.log.push(change);
    }
    let mut ask =
        |others: i64| intersected(&mut fixture, &[&held[..10], &sorted(0..others).0].concat()).0;
    let matches = ask(135_000).unwrap();
    assert!(matches[..10] == [true; 10] && !matches[10..].contains(&true));
    assert_eq!(ask(700_000).unwrap_err().kind(), ErrorKind::Limit);
}

#[test]
fn a_piece_that_would_take_long_to_search_is_refused() {
    let shape = PieceShape::new(100, 40, 1, 0);
    let read = |alike: u128| {
        let masks: Vec<_> = (0..100).map(|at| if at < alike { at } else { at << 121 }).collect();
        shape.read(&mut Reader::message(&shape.write(&masks, &[]))).map(|piece| piece.find(39))
    };
    assert_eq!(read(40).unwrap(), 40);
    assert!(read(41).is_err());
}

//! Clients that try to read what they are sent, and so to learn of the target without any noise.
//!
//! Each must fail, and succeed once the defence against it is down.

use super::super::ask::Greeted;
use super::super::hints::read_sheet;
use super::super::pads::{OwnHint, OwnPads};
use super::super::placement::{BinHash, PlacedKey};
use super::super::totals::{BinShares, NoisyTotals, Totals, matches};
use super::cheats::{Cheat, PLANTED, SEED, TARGET, neighbours, opened};
use super::*;
use crate::codec::Reader;
use crate::crypto::defence::Defence;
use crate::crypto::gf128::mul;
use crate::crypto::mpc::Session;
use crate::protocol::parts::turns::converse;

/// A table of 16 entries is the sum of its covers and one odd entry. If the covers are sums of
/// four bits, they are an affine function of the entry's number, and the odd one stands out.
fn odd_entry(table: u16) -> Option<u8> {
    let is_affine = |table: u16| {
        let at = |entry: usize| table >> entry & 1;
        (0..16).all(|a| (0..16).all(|b| at(a) ^ at(b) ^ at(0) == at(a ^ b)))
    };
    (0..16).find(|entry| is_affine(table ^ 1 << entry))
}

/// An honest count: the target's bin, what the client found there, and its share of the match.
fn watch(owner: &mut Owner) -> ((usize, u128, u8), Bodies) {
    let role = |mut client: ClientSide| {
        let mut greeted = Greeted::new(&mut client)?;
        let conversation = greeted.gates.conversation.clone();
        let session = Session::new(&conversation, async move {
            let placement = Cheat::default().place(&mut greeted)?;
            let (bins, own) =
                (opened(&mut greeted, &placement).await?, placement.keys[0].bin as usize);
            let Greeted { gates, format, binning, .. } = &mut greeted;
            let (matches, mut totals) = (
                matches(gates, format, *binning, &bins).await?,
                NoisyTotals::new(format, *binning),
            );
            totals.add_matches(gates, &bins, &matches).await?;
            totals.receive(&gates.conversation).await?;
            Ok((own, bins.words[own], matches[own]))
        });
        converse(&mut client, session)
    };
    let (result, bodies) = owner.play(&[Measure::Keys], &[key(TARGET)], &|_, _| {}, role);
    (result.unwrap(), bodies)
}

#[test]
fn the_clients_share_of_a_match_is_a_coin() {
    let shares = |mut owner: Owner| (0..24).map(|_| watch(&mut owner).0.2).sum::<u8>();
    assert!(neighbours(0, 1).map(shares).iter().all(|ones| (1..24).contains(ones)));
    assert_eq!(Defence::GateMasks.without(|| neighbours(0, 1).map(shares)), [0, 24]);
}

#[test]
fn a_gates_table_does_not_show_the_servers_tag() {
    // The number of the tag's ten digits that the client can confirm, with the noise in place.
    let confirmed = |mut owner: Owner| {
        let ((own, tag, _), bodies) = watch(&mut owner);
        let word = |body: &[u8], at: usize| u16::from_le_bytes([body[2 * at], body[2 * at + 1]]);
        let is_confirmed = |digit: &usize| {
            let shift = word(&bodies.sent[3], *digit) >> (4 * own);
            let own_entry = (shift as u8 ^ (tag >> (4 * digit)) as u8) & 15;
            odd_entry(word(&bodies.received[3], 3 * digit + own)) == Some(own_entry)
        };
        (0..10).filter(is_confirmed).count()
    };
    assert!(neighbours(0, 1).map(confirmed).iter().all(|digits| *digits < 4));
    let [without, with] = Defence::OwnBitOfPad.without(|| neighbours(0, 1).map(confirmed));
    assert!(without < 10 && with == 10);
}

/// So many sums of one bit each take two words of a hint, and have a total for each bit of Δ.
const SUMS: usize = 127;

/// Flips one column in the transfer that counts a bit of each sum. A sum of zeros then comes out
/// as nonsense just if that bit of Δ is 1.
fn probe_delta(before: &Bodies, message: &mut Vec<u8>) {
    if before.sent.len() == 1 {
        let mut body = body(message);
        // The transfers are followed by 128 more, and by 17 bytes of proof for each of those.
        let first = body.len() - 128 * (16 + 17) - 16 * 3 * SUMS;
        (1..=SUMS).for_each(|bit| body[first + 16 * 3 * (bit - 1) + bit / 8] ^= 1 << (bit % 8));
        replace_body(message, &body);
    }
}

/// The client asks about the planted key alone. With what the totals say of Δ, it then opens that
/// key's hint, and the target's for the same bin. This gives the start of both words of each.
fn pry(has_target: bool, tamper: Tamper) -> Result<[[u32; 2]; 2]> {
    let rows = [row(PLANTED, 0), row(TARGET, 0)];
    let owner = Owner::new(&rows[..1 + usize::from(has_target)], SUMS, [0, 1]);
    let role = |mut client: ClientSide| {
        let mut greeted = Greeted::new(&mut client)?;
        let conversation = greeted.gates.conversation.clone();
        let session = Session::new(&conversation.clone(), async move {
            let mut placement = Cheat::default().place(&mut greeted)?;
            placement.choice_cells.fill(0);
            let Greeted { gates, format, binning, paging, .. } = &mut greeted;
            let pads = OwnPads::agree(gates, *binning, &placement).await?;
            let page =
                conversation.read(paging.sheet_bytes, |reply| Ok(reply.rest().to_vec())).await?;
            let (words, mut totals) =
                (vec![0; 3 * format.words()], NoisyTotals::new(format, *binning));
            let bins = BinShares { words, is_unused: vec![true; 3], ..BinShares::default() };
            totals.add(gates, bins).await?;
            Ok((units(totals.receive(&conversation).await?), placement, pads, page, greeted))
        });
        converse(&mut client, session)
    };
    // So small an epsilon makes the totals wide, and nonsense unmistakable.
    let (mut owner, measures) =
        (owner.with_epsilon("0.000001"), Vec::from_iter((0..SUMS).map(sum)));
    let (result, _) =
        Defence::Noise.without(|| owner.play(&measures, &[key(PLANTED)], tamper, role));
    let (totals, mut placement, pads, page, Greeted { format, binning, paging, salt, .. }) =
        result?;
    let planted = placement.keys[0];
    let delta = totals.iter().rfold(0, |high, total| high << 1 | u128::from(*total != 0)) << 1 | 1;

    let item = salt.items(&[key(TARGET)])[0];
    let bins = BinHash::new(SEED, binning).bins_of(&[item])[0];
    let choice = bins.iter().position(|bin| *bin == planted.bin as usize).unwrap() as u8;
    Ok([planted, PlacedKey { item, choice, ..planted }].map(|key| {
        placement.keys = vec![key];
        let hints: Vec<OwnHint> = pads.hints(&placement, 0, salt);
        let ((spots, mut secrets), mut words) =
            (pads.secrets(&hints, 0), vec![0; 3 * format.words()]);
        secrets.of_bins[0] ^= mul(delta, planted.item ^ key.item);
        secrets.of_items[0] ^= mul(delta, key.choice.into());
        read_sheet((&spots, &secrets), &mut words, &format, paging, &mut Reader::message(&page))
            .unwrap();
        [0, 1].map(|word| words[2 * key.bin as usize + word] as u32)
    }))
}

#[test]
fn inconsistent_transfers_are_refused_before_any_hint() {
    let have_one_tag = |[planted, target]: [[u32; 2]; 2]| planted[0] == target[0];
    let learn = || [false, true].map(|has_target| pry(has_target, &probe_delta).map(have_one_tag));
    for refusal in learn() {
        assert!(refusal.unwrap_err().message().contains("not consistent"));
    }
    assert_eq!(Defence::ConsistentTransfers.without(learn).map(Result::unwrap), [false, true]);
}

#[test]
fn the_words_of_a_closed_hint_do_not_cancel_each_others_pads() {
    let learn = || {
        let hints = [false, true].map(|has_target| pry(has_target, &|_, _| {}).unwrap());
        hints.map(|[planted, target]| planted[0] ^ planted[1] == target[0] ^ target[1])
    };
    assert_eq!([learn(), Defence::PadForEachWord.without(learn)], [[false, false], [false, true]]);
}

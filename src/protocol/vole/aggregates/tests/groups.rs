//! Clients that cheat with groups and windows, each after the *target*, which is its one key.
//!
//! With the noise stubbed out, the target must not move more terms than the noise allows for. And
//! each cheat must succeed once the defence against it is down.

use ethnum::U256;

use super::super::ask::Greeted;
use super::super::hints::read_sheet;
use super::super::pads::OwnPads;
use super::super::totals::{BinShares, NoisyTotals, Totals};
use super::cheats::{Cheat, TARGET, opened};
use super::reports::{Exposure, Sale, Shop, report};
use super::*;
use crate::codec::Reader;
use crate::crypto::defence::Defence;
use crate::crypto::mpc::Session;
use crate::error::ErrorKind;
use crate::protocol::parts::turns::converse;
use crate::query::{Report, Statistic};

/// The target has spent the most that counts, in every region on each of ten days.
fn shop(has_target: bool, groups_per_key: u32, days_per_key: u32) -> Shop {
    let sale = |at: usize| Sale {
        key: TARGET,
        spend: Some(100),
        region: Some(at % 3),
        day: at as i32 / 3,
    };
    let sales = Vec::from_iter((0..30).filter(|_| has_target).map(sale));
    Shop::new(&sales).noisy(groups_per_key, days_per_key, 5)
}

/// The target in so many groups, of three or more.
fn seated(seats: u32) -> Vec<Exposure> {
    (0..seats).map(|seat| (TARGET, 2 + seat, Some(0))).collect()
}

/// A client with the target in its first bin, which may change its shares before the gates. It
/// returns all totals that are opened, and what it holds at the end.
fn cheat(
    shop: &mut Shop,
    asked: (&Report, &[Exposure]),
    change: impl FnOnce(&mut BinShares, usize) + 'static,
) -> (Vec<i64>, NoisyTotals) {
    let role = |mut client: ClientSide| {
        let mut greeted = Greeted::new(&mut client)?;
        let conversation = greeted.gates.conversation.clone();
        let session = Session::new(&conversation.clone(), async move {
            let (mut placement, binning) = (Cheat::default().place(&mut greeted)?, greeted.binning);
            placement.first_days =
                vec![0; if binning.has_window { 3 * binning.windows } else { 0 }];
            let mut bins = opened(&mut greeted, &placement).await?;
            change(&mut bins, placement.keys[0].bin as usize);
            let mut totals = NoisyTotals::new(&greeted.format, binning);
            totals.add(&mut greeted.gates, bins).await?;
            Ok((units(totals.receive(&conversation).await?), totals))
        });
        converse(&mut client, session)
    };
    shop.play(asked, |_| {}, role).unwrap()
}

/// The sum over all groups of the count, and of the spend.
fn moved(totals: &[i64]) -> [i64; 2] {
    [0, 1].map(|measure| totals[measure..].iter().step_by(2).map(|total| total.abs()).sum())
}

#[test]
fn a_key_counts_in_no_more_of_the_owners_groups_and_days_than_the_grant_says() {
    let moves = |groups, days, window| {
        let asked = (&report(false, true, window), &seated(1)[..]);
        moved(&Defence::Noise.without(|| cheat(&mut shop(true, groups, days), asked, |_, _| {}).0))
    };
    assert_eq!([moves(1, 4, None), moves(2, 4, None)], [[1, 100], [2, 200]]);
    assert_eq!([moves(1, 4, Some(10)), moves(2, 3, Some(10))], [[1, 400], [2, 600]]);
    assert_eq!(Defence::CellsPerKey.without(|| moves(1, 4, Some(10))), [3, 3000]);
}

#[test]
fn the_groups_and_days_that_count_are_drawn_anew() {
    let asked = (&report(false, true, Some(5)), &seated(1)[..]);
    let ask = |_| Defence::Noise.without(|| cheat(&mut shop(true, 1, 2), asked, |_, _| {}).0);
    // Three regions, with one or both days in the window; or neither.
    assert!(std::collections::BTreeSet::from_iter((0..60).map(ask)).len() >= 6);
}

#[test]
fn a_request_for_more_seats_than_the_grant_says_is_refused() {
    let ask = |seats| {
        let asked = (&report(true, false, None), &seated(2)[..]);
        shop(true, 2, 1)
            .play(asked, |task| task.seats = seats, |_| Ok(()))
            .map_err(|error| error.kind())
    };
    assert_eq!([ask(2), ask(3)], [Ok(()), Err(ErrorKind::Denied)]);
}

#[test]
fn whichever_groups_a_client_names_a_key_moves_one_for_each_seat() {
    // Each of the five leaves that stand for groups, and each of the three that are padding.
    for [first, second] in [[0, 4], [3, 3], [1, 5], [7, 6]] {
        for (window, days) in [(None, 1), (Some(10), 3)] {
            let own = [(TARGET, 0, Some(0)), (TARGET, 4, Some(0))];
            let name_groups =
                move |bins: &mut BinShares, _| bins.groups = [first, second].repeat(3);
            let asked = (&report(true, false, window), &own[..]);
            let (totals, _) =
                Defence::Noise.without(|| cheat(&mut shop(true, 2, 3), asked, name_groups));
            let seats = |group| i64::from(first == group) + i64::from(second == group);
            let expected = (0..5).flat_map(|group| [seats(group), seats(group) * 100 * days]);
            assert_eq!(totals, Vec::from_iter(expected));
        }
    }
}

#[test]
fn a_hint_is_of_no_use_for_another_day_layer_or_seat() {
    let counts = || {
        let copy = |bins: &mut BinShares, own: usize| {
            let spots = bins.words.len() / 3;
            let hint = bins.words[own * spots..][..1].to_vec();
            (bins.words, bins.is_unused) = (hint.repeat(3 * spots), vec![false; 6]);
        };
        let sale = Sale { key: TARGET, spend: Some(100), region: Some(0), day: 0 };
        let mut shop = Shop::new(&[sale]).noisy(2, 1, 5);
        let asked = (&report(true, true, Some(4)), &seated(2)[..]);
        moved(&Defence::Noise.without(|| cheat(&mut shop, asked, copy).0))
    };
    assert_eq!(counts(), [1, 100]);
    assert_eq!(Defence::FreshMasks.without(counts), [3 * 2 * 3, 3 * 2 * 3 * 4 * 100]);
}

/// Days 0 and 4 have the same spot in a window of four. Two hints under one tag would show the key.
#[test]
fn a_client_cannot_open_two_days_in_one_spot() {
    let have_one_tag = |has_target| {
        let role = |mut client: ClientSide| {
            let mut greeted = Greeted::new(&mut client)?;
            let conversation = greeted.gates.conversation.clone();
            let session = Session::new(&conversation.clone(), async move {
                let mut placement = Cheat::default().place(&mut greeted)?;
                placement.first_days = vec![0; 3];
                let Greeted { gates, format, binning, paging, salt, .. } = &mut greeted;
                let pads = OwnPads::agree(gates, *binning, &placement).await?;
                let sheet = conversation
                    .read(paging.sheet_bytes, |reply| Ok(reply.rest().to_vec()))
                    .await?;
                let tags = [0, 4].map(|first_day| {
                    placement.first_days.fill(first_day);
                    let (spots, secrets) = pads.secrets(&pads.hints(&placement, 0, *salt), 0);
                    let (mut words, sheet) = (vec![0; 3 * 4], &mut Reader::message(&sheet));
                    read_sheet((&spots, &secrets), &mut words, format, *paging, sheet).unwrap();
                    words[4 * placement.keys[0].bin as usize] as u32
                });
                let mut totals = NoisyTotals::new(format, *binning);
                totals
                    .add(gates, BinShares { words: vec![0; 3 * 4], ..BinShares::default() })
                    .await?;
                totals.receive(&conversation).await.map(|_| tags[0] == tags[1])
            });
            converse(&mut client, session)
        };
        shop(has_target, 1, 10)
            .play((&report(false, false, Some(4)), &seated(1)), |_| {}, role)
            .unwrap()
    };
    assert_eq!([false, true].map(have_one_tag), [false, false]);
    assert_eq!(Defence::OneDayASpot.without(|| [false, true].map(have_one_tag)), [false, true]);
}

/// It names the fourth leaf of a tree for three groups, and looks at what it holds for that.
fn behind_padding(has_target: bool, statistics: &[Statistic]) -> (Vec<i64>, Vec<U256>) {
    let report = Report { statistics: statistics.into(), ..report(true, false, None) };
    let to_padding = |bins: &mut BinShares, _| bins.groups = vec![3; 3];
    let (opened, totals) = cheat(&mut shop(has_target, 1, 1), (&report, &seated(1)), to_padding);
    (opened, (0..statistics.len()).map(|column| totals.shares.get(3, column)).collect())
}

#[test]
fn a_padding_leaf_shows_nothing() {
    let lowest_bits = |has_target| {
        Vec::from_iter(
            (0..12).map(|_| behind_padding(has_target, &[Statistic::Keys]).1[0].as_u8() & 31),
        )
    };
    assert!([false, true].map(lowest_bits).iter().all(|seen| seen.iter().any(|bits| *bits > 1)));
    assert_eq!(
        Defence::AllLeavesSummed.without(|| [false, true].map(lowest_bits)),
        [[0; 12], [1; 12]]
    );

    let opened = || Defence::Noise.without(|| behind_padding(true, &[Statistic::Keys]).0);
    assert_eq!(opened(), [0, 0, 0]);
    assert_eq!(Defence::PaddingStaysClosed.without(opened), [0, 0, 0, 1]);
}

#[test]
fn the_columns_of_a_leaf_do_not_cancel_each_others_pads() {
    // The target has 30 rows, of which 5 count.
    let differences = |has_target| {
        let shares =
            (0..12).map(|_| behind_padding(has_target, &[Statistic::Keys, Statistic::Rows]).1);
        Vec::from_iter(shares.map(|held| held[1].wrapping_sub(held[0]).as_u8() & 31))
    };
    assert!(
        [false, true].map(differences).iter().all(|seen| seen.iter().any(|bits| *bits != seen[0]))
    );
    assert_eq!(
        Defence::PadForEachColumn.without(|| [false, true].map(differences)),
        [[0; 12], [4; 12]]
    );
}

#[test]
fn every_group_has_noise_of_its_own_for_all_the_terms_of_a_key() {
    // The mean size of the noise in the sums of 1,500 groups, and how many values it takes.
    let noise = || {
        let own = [(TARGET, 0, Some(0)), (TARGET, 499, Some(0))];
        let answer = shop(false, 2, 3).ask(&report(true, true, Some(10)), &own).0.unwrap();
        let sums = Vec::from_iter(answer.rows.iter().map(|row| row.figures[1].unwrap().count()));
        let mean = sums.iter().map(|sum| sum.abs()).sum::<i64>() / sums.len() as i64;
        (mean, std::collections::BTreeSet::from_iter(sums).len())
    };
    // Two figures, two seats, two layers and three days, times bounds of 100.
    let (mean, values) = noise();
    assert!((2000..2800).contains(&mean) && values > 1000, "{mean}, {values}");
    assert!(Defence::NoiseForEachTerm.without(noise).0 < 300);
    assert_eq!(Defence::NoiseForEachGroup.without(noise).1, 1);
}

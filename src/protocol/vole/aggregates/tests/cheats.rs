//! Clients that cheat. Each is after one key of the owner's, the *target*, and has three bins.
//!
//! With the noise stubbed out, the target must not move a result by more than the sensitivity.
//! And each cheat must succeed once the defence against it is down, or it would prove nothing.

use ethnum::U256;

use super::super::ask::Greeted;
use super::super::placement::{BinHash, PlacedKey, Placement};
use super::super::totals::BinShares;
use super::super::totals::{ExactTotals, NoisyTotals, Totals, matches};
use super::*;
use crate::crypto::defence::Defence;
use crate::crypto::mpc::{AndInputs, ClientGates, Gates, GroupShares, LiftedBits, Role, Session};
use crate::crypto::random::Generator;
use crate::error::ErrorKind;
use crate::protocol::parts::turns::converse;

pub const TARGET: u64 = 0;
/// A key that the cheat has planted in the table.
pub const PLANTED: u64 = 1;
const BOUNDS: [i64; 2] = [-20, 100];
pub const SEED: [u8; 16] = [7; 16];

/// The ways in which a client departs from the protocol. The default is an honest one.
#[derive(Clone, Copy, Default)]
pub struct Cheat {
    /// It puts the target into all three bins, and tries to open all three hints.
    takes_every_bin: bool,
    /// The choice that its table gives the target, from 0 to 3.
    choice: u128,
    /// It alters each bin's item so as to cancel the difference in the choice.
    cancels: bool,
    /// It copies the target's hint into the other bins.
    copies_hint: bool,
    /// It says that the target's bin is empty.
    feigns_empty: bool,
    /// What it adds to the target's hint, to its match, and to its inputs to the last gates.
    hint_flips: u128,
    match_flip: u8,
    counted_flips: u64,
}

/// Gates that flip the client's share of one bin in some of the columns that are counted.
struct Flipping<'a>(&'a mut ClientGates, usize, u64);

impl Gates for Flipping<'_> {
    const ROLE: Role = Role::Client;

    async fn and(&mut self, columns: &[AndInputs]) -> Result<Vec<Vec<u8>>> {
        self.0.and(columns).await
    }

    async fn lift(&mut self, columns: &[LiftedBits]) -> Result<Vec<Vec<u64>>> {
        let flip = |(at, column): (usize, &LiftedBits)| {
            let mut shares = column.shares.clone();
            shares[self.1] ^= (self.2 >> at) as u8 & 1;
            LiftedBits { shares, ..*column }
        };
        self.0.lift(&columns.iter().enumerate().map(flip).collect::<Vec<_>>()).await
    }

    async fn route(
        &mut self,
        rows: &[U256],
        groups: &[u32],
        totals: &mut GroupShares,
    ) -> Result<()> {
        self.0.route(rows, groups, totals).await
    }
}

impl Cheat {
    pub(super) fn place(self, greeted: &mut Greeted) -> Result<Placement> {
        let item = greeted.keys.take(greeted.binning.slices, 0)?.items[0];
        let hash = BinHash::new(SEED, greeted.binning);
        let (mut items, mut keys) = (vec![0; 3], Vec::new());
        for (choice, bin) in
            (0..if self.takes_every_bin { 3 } else { 1 }).zip(hash.bins_of(&[item])[0])
        {
            items[bin] = if self.cancels { item ^ self.choice ^ u128::from(choice) } else { item };
            keys.push(PlacedKey { item, bin: bin as u32, choice });
        }
        let choice_cells =
            hash.choices.encoder(&hash.choices.footprints(&[item]))?.encode(&[self.choice]);
        Ok(Placement { seed: SEED, items, choice_cells, keys, first_days: Vec::new() })
    }

    /// Its result, and its shares from which it could take more openings.
    fn run(self, client: &mut ClientSide) -> Result<(i64, Greeted, NoisyTotals)> {
        let mut greeted = Greeted::new(client)?;
        let conversation = greeted.gates.conversation.clone();
        let session = Session::new(&conversation.clone(), async move {
            let placement = self.place(&mut greeted)?;
            let (mut bins, own) =
                (opened(&mut greeted, &placement).await?, placement.keys[0].bin as usize);
            bins.words[own] ^= self.hint_flips;
            bins.is_unused[own] = self.feigns_empty;
            if self.copies_hint {
                (bins.words, bins.is_unused) = (vec![bins.words[own]; 3], vec![false; 3]);
            }
            let Greeted { gates, format, binning, .. } = &mut greeted;
            let (mut matches, mut totals) = (
                matches(gates, format, *binning, &bins).await?,
                NoisyTotals::new(format, *binning),
            );
            matches[own] ^= self.match_flip;
            let mut gates = Flipping(gates, own, self.counted_flips);
            totals.add_matches(&mut gates, &bins, &matches).await?;
            Ok((units(totals.receive(&conversation).await?)[0], greeted, totals))
        });
        converse(client, session)
    }

    /// Without noise, its results on tables that lack the target and that have it with `value`.
    fn results(self, measure: &Measure, value: i64) -> [i64; 2] {
        neighbours(value, 1).map(|mut owner| {
            let role = |mut client: ClientSide| Ok(self.run(&mut client)?.0);
            let play =
                || owner.play(std::slice::from_ref(measure), &[key(TARGET)], &|_, _| {}, role);
            Defence::Noise.without(play).0.unwrap()
        })
    }

    fn counts(self) -> [i64; 2] {
        self.results(&Measure::Keys, 0)
    }
}

/// What the client holds for the bins of the first slice, all for its first group.
pub(super) async fn opened(greeted: &mut Greeted, placement: &Placement) -> Result<BinShares> {
    let (words, binning) = (greeted.open_hints(0, placement).await?, greeted.binning);
    let is_unused = |at| placement.keys.iter().all(|key| key.bin as usize != at / binning.windows);
    let is_unused = (0..binning.bins * binning.windows).map(is_unused).collect();
    Ok(BinShares {
        words,
        is_unused,
        groups: vec![0; binning.bins * binning.seats],
        weights: Vec::new(),
    })
}

pub(super) fn neighbours(value: i64, columns: usize) -> [Owner; 2] {
    let rows = [row(PLANTED, 0), row(TARGET, value)];
    [&rows[..1], &rows].map(|rows| Owner::new(rows, columns, BOUNDS))
}

#[test]
fn a_key_in_all_its_bins_counts_once() {
    assert_eq!(Cheat::default().counts(), [0, 1]);
    for choice in 0..3 {
        let cheat = Cheat { takes_every_bin: true, choice, ..Cheat::default() };
        assert_eq!((cheat.counts(), cheat.results(&sum(0), 999)), ([0, 1], [0, 100]));
    }
    let cheat = Cheat { takes_every_bin: true, ..Cheat::default() };
    assert_eq!(Defence::OneBinAKey.without(|| cheat.results(&sum(0), 999)), [0, 300]);
}

#[test]
fn a_crafted_table_of_choices_opens_no_second_bin() {
    let crafted =
        |choice, cancels| Cheat { takes_every_bin: true, choice, cancels, ..Cheat::default() };
    // Both bits set are no choice at all, rather than two.
    assert_eq!(crafted(3, false).counts(), [0, 0]);
    assert_eq!([crafted(3, true).counts(), crafted(1, true).counts()], [[0, 0], [0, 1]]);
    assert_eq!(Defence::SecretsApart.without(|| crafted(3, true).counts()), [0, 3]);
}

#[test]
fn a_hint_is_of_no_use_in_another_bin() {
    let cheat = Cheat { copies_hint: true, ..Cheat::default() };
    assert_eq!(cheat.counts(), [0, 1]);
    assert_eq!(Defence::FreshMasks.without(|| cheat.counts()), [0, 3]);
}

#[test]
fn an_empty_bin_does_not_match_even_with_the_right_tag() {
    assert_eq!(Cheat { feigns_empty: true, ..Cheat::default() }.counts(), [0, 0]);
}

#[test]
fn flipped_shares_move_a_sum_by_the_width_of_its_bounds_and_no_more() {
    assert_eq!(Cheat { match_flip: 1, ..Cheat::default() }.counts(), [1, 0]);
    // With the bits of -20 flipped, a missing key adds -20 and one of 100 would add 100 - (-20).
    // So noise that was scaled to the larger bound alone would be too little.
    let moves = |counted_flips: u64, value| {
        let [without, with] = Cheat { counted_flips, ..Cheat::default() }.results(&sum(0), value);
        with - without
    };
    let of_lowest = 20;
    assert_eq!([moves(0, 100), moves(0, -20), moves(of_lowest, -20)], [100, -20, 20]);
    let mut generator = Generator::from_seed([1; 32]);
    let mechanism = crate::crypto::noise::Mechanism::new((-20).into(), 100.into(), 1.0, 1, 1);
    let widest =
        (-20..=100).find(|value: &i64| mechanism.encode((*value).into(), &mut generator) == 0x7f);
    assert_eq!(moves(of_lowest, widest.unwrap()), 120);
}

#[test]
fn no_mixture_of_cheats_takes_a_result_out_of_one_keys_bounds() {
    let mut generator = Generator::from_seed([2; 32]);
    let mut seen = std::collections::BTreeSet::new();
    for _ in 0..24 {
        let [takes_every_bin, cancels, copies_hint, flips_match] =
            generator.array::<4>().map(|byte| byte & 1 == 1);
        let cheat = Cheat {
            takes_every_bin,
            choice: (generator.below(6) % 4).into(),
            cancels,
            copies_hint,
            // Above the tag, and so also far above the value.
            hint_flips: u128::from_le_bytes(generator.array()) << 40,
            match_flip: flips_match.into(),
            counted_flips: generator.u64(),
            feigns_empty: false,
        };
        // The target may have gone to another bin than the one whose shares are flipped.
        let [without, with] = cheat.results(&sum(0), generator.below(300) as i64 - 100);
        if cheat.choice == 0 || !takes_every_bin {
            assert!([without, with].iter().all(|result| (-20..=100).contains(result)));
        } else if !flips_match {
            assert!((with - without).abs() <= 120);
        } else {
            // The flipped bin then adds random bits, whatever the table is.
            assert!((-20..=100).contains(&without) && (-40..=200).contains(&with));
        }
        seen.insert(with - without);
    }
    assert!(seen.len() > 8, "{seen:?}");
}

/// The defence here is that `epsilon` does without the multiplexer, which an exact grant takes.
#[test]
fn an_altered_hint_adds_a_number_of_the_clients_choice_only_under_an_exact_grant() {
    // With all seven bits flipped, a value of 0 becomes the sum of all the weights.
    let cheat = Cheat { hint_flips: 0x7f << 40, ..Cheat::default() };
    assert_eq!(cheat.results(&sum(0), 0), [0, 100 - 20]);
    let role = |mut client: ClientSide| {
        let mut greeted = Greeted::new(&mut client)?;
        let conversation = greeted.gates.conversation.clone();
        let asked = (client.task, &client.index.layout);
        let mut totals =
            ExactTotals::new(Role::Client, asked, &greeted.format, greeted.binning, &conversation);
        let session = Session::new(&conversation, async move {
            let placement = Cheat::default().place(&mut greeted)?;
            let mut bins = opened(&mut greeted, &placement).await?;
            let value = &mut bins.words[2 * placement.keys[0].bin as usize + 1];
            *value = value.wrapping_add(1 << 60);
            totals.add(&mut greeted.gates, bins).await?;
            totals.open(0, &[]).await
        });
        Ok(converse(&mut client, session)?.remove(0).unwrap().totals[0].as_i64())
    };
    let exact = neighbours(5, 1).map(|owner| Owner { privacy: None, ..owner });
    let results =
        exact.map(|mut owner| owner.play(&[sum(0)], &[key(TARGET)], &|_, _| {}, role).0.unwrap());
    assert_eq!(results, [0, (1 << 60) + 5]);
}

#[test]
fn a_total_is_not_opened_again_with_other_noise() {
    const OPENINGS: i64 = 2000;
    let average = |mut owner: Owner| {
        let role = |mut client: ClientSide| {
            let (mut total, mut greeted, mut totals) = Cheat::default().run(&mut client)?;
            for _ in 1..OPENINGS {
                let session = Session::new(&greeted.gates.conversation.clone(), async move {
                    Ok((
                        units(totals.receive(&greeted.gates.conversation).await?)[0],
                        greeted,
                        totals,
                    ))
                });
                let again;
                (again, greeted, totals) = converse(&mut client, session)?;
                total += again;
            }
            Ok((total + OPENINGS / 2) / OPENINGS)
        };
        owner.play(&[Measure::Keys], &[key(TARGET)], &|_, _| {}, role)
    };
    for (result, bodies) in neighbours(0, 1).map(average) {
        assert_eq!((result.unwrap_err().kind(), bodies.received.len()), (ErrorKind::Malformed, 7));
    }
    let averages = Defence::OneOpening.without(|| neighbours(0, 1).map(average));
    assert_eq!(averages.map(|(average, _)| average.unwrap()), [0, 1]);
}

#[test]
fn a_replayed_or_reordered_message_fares_the_same_with_and_without_the_target() {
    let mut owners = neighbours(100, 1);
    let mut outcomes = |tamper: Tamper| {
        owners.each_mut().map(|owner| {
            let role = |mut client: ClientSide| Ok(Cheat::default().run(&mut client)?.0);
            let (result, bodies) =
                Defence::Noise.without(|| owner.play(&[sum(0)], &[key(TARGET)], tamper, role));
            // A body of the right length is only another input, which may be any in each bin.
            assert!(result.as_ref().map_or(true, |total| (-60..=300).contains(total)));
            (result.err().map(|error| error.to_string()), bodies.received.len())
        })
    };
    let messages = outcomes(&|_, _| {})[0].1;
    for place in 1..messages {
        let renumbered = |before: &Bodies, message: &mut Vec<u8>| {
            if before.sent.len() == place {
                message[HEADER_BYTES - 4] += 1;
                replace_body(message, &body(message));
            }
        };
        let [without, with] = outcomes(&renumbered);
        assert!(without == with && with.1 == place && with.0.unwrap().contains("out of order"));
        let repeated = |before: &Bodies, message: &mut Vec<u8>| {
            if before.sent.len() == place {
                replace_body(message, &before.sent[place - 1]);
            }
        };
        let [without, with] = outcomes(&repeated);
        assert_eq!(without, with);
    }
    // Nor can a client get ahead of the server, and have it answer several messages in one.
    let hurried = |before: &Bodies, message: &mut Vec<u8>| {
        if before.sent.len() == 2 {
            replace_body(message, &[body(message), vec![0; 1000]].concat());
        }
    };
    assert!(outcomes(&hurried).iter().all(|(error, replies)| error.is_some() && *replies == 2));
}

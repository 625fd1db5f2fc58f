//! From shares of each spot's hint to shares of each group's totals. Both parties run the same code.
//!
//! Gates find the spots that match, and keep their values. The days of a window add up, and each
//! of a bin's seats then takes what its layers hold to its group.
//!
//! Under `epsilon` a value goes through the [`Gates`] bit by bit, so whatever the client feeds in,
//! a spot adds some of the bits' weights and nothing else. An exact sum takes the cheaper
//! multiplexer of `shares`, in which a cheating client could add any number times a match.

mod exact;
mod noisy;

use ethnum::{I256, U256};

pub(super) use self::exact::{ExactTotals, OpenedGroup, tally_bytes};
pub(super) use self::noisy::NoisyTotals;
use super::format::{HintFormat, ValueFormat};
use super::sizing::Binning;
use crate::crypto::defence::Defence;
use crate::crypto::mpc::{Conversation, GateCost, Gates, GroupShares, LiftedBits, Role};
use crate::error::Result;
use crate::query::Task;
use crate::store::Layout;

/// One party's part of some bins. The server leaves all but the words empty.
#[derive(Default)]
pub(super) struct BinShares {
    /// The words of one spot after those of another: the server's masks, or the client's hints.
    pub words: Vec<u128>,
    /// For each window of each bin, whether it has no key or no date.
    pub is_unused: Vec<bool>,
    /// For each seat of each bin.
    pub groups: Vec<u32>,
    /// The same, in a weighted sum.
    pub weights: Vec<I256>,
}

/// One party's shares of the totals so far.
pub(super) trait Totals {
    async fn add(&mut self, gates: &mut impl Gates, bins: BinShares) -> Result<()>;
}

/// Those that the grant calls for.
pub(super) enum AnyTotals {
    Noisy(NoisyTotals),
    Exact(Box<ExactTotals>),
}

impl Totals for AnyTotals {
    async fn add(&mut self, gates: &mut impl Gates, bins: BinShares) -> Result<()> {
        match self {
            Self::Noisy(totals) => totals.add(gates, bins).await,
            Self::Exact(totals) => totals.add(gates, bins).await,
        }
    }
}

impl AnyTotals {
    pub fn new(
        role: Role,
        asked: (&Task, &Layout),
        format: &HintFormat,
        binning: Binning,
        conversation: &Conversation,
    ) -> Self {
        match format.values {
            ValueFormat::Noisy(_) => Self::Noisy(NoisyTotals::new(format, binning)),
            ValueFormat::Exact { .. } => {
                Self::Exact(ExactTotals::new(role, asked, format, binning, conversation).into())
            }
        }
    }

    pub fn shares(&mut self) -> &mut GroupShares {
        match self {
            Self::Noisy(totals) => &mut totals.shares,
            Self::Exact(totals) => &mut totals.shares,
        }
    }

    /// The server's side of the opening.
    pub async fn give(
        self,
        min_count: u32,
        label_keys: &[U256],
        conversation: &Conversation,
    ) -> Result<()> {
        match self {
            Self::Exact(totals) => totals.open(min_count, label_keys).await.map(drop),
            Self::Noisy(totals) => {
                totals.send(conversation);
                while !Defence::OneOpening.is_up() {
                    conversation.hand_over().await;
                    totals.send(conversation);
                }
                Ok(())
            }
        }
    }

    /// The client's side: what is opened of each of its groups and each layer, and any margins.
    pub async fn take(
        self,
        min_count: u32,
        conversation: &Conversation,
    ) -> Result<(Vec<Option<OpenedGroup>>, Option<Vec<I256>>)> {
        match self {
            Self::Exact(totals) => Ok((totals.open(min_count, &[]).await?, None)),
            Self::Noisy(totals) => {
                let opened = totals.receive(conversation).await?.into_iter();
                let opened = opened.map(|totals| Some(OpenedGroup { totals, key: Vec::new() }));
                Ok((opened.collect(), Some(totals.margins())))
            }
        }
    }
}

/// What a bin takes of the gates.
pub(super) fn cost_per_bin(format: &HintFormat, binning: Binning) -> GateCost {
    let (for_values, count_bits) = match &format.values {
        ValueFormat::Noisy(measures) => noisy::cost_per_spot(measures),
        ValueFormat::Exact { .. } => (GateCost::default(), Some(exact::COUNT_BITS)),
    };
    let counting = |bits| GateCost::of_any_set(binning.days) + GateCost::of_lifting(bits);
    let routing = GroupShares::cost(
        binning.own_groups,
        binning.has_spare_group(),
        &format.column_bits().repeat(binning.layers),
    );
    (GateCost::of_all_set(format.tag_bits + 1) + for_values) * binning.spots()
        + count_bits.map_or_else(GateCost::default, counting) * (binning.windows * binning.layers)
        + routing * binning.seats
}

/// For each of the client's groups, a share of each layer's columns.
fn no_totals(format: &HintFormat, binning: Binning) -> GroupShares {
    let column_bits = format.column_bits().repeat(binning.layers);
    GroupShares::new(binning.own_groups, binning.has_spare_group(), column_bits)
}

/// For each spot, an XOR share of whether the client found the server's tag there.
pub(super) async fn matches<G: Gates>(
    gates: &mut G,
    format: &HintFormat,
    binning: Binning,
    bins: &BinShares,
) -> Result<Vec<u8>> {
    // Bits are equal where one and the other's complement differ. One more bit makes sure that an
    // unused spot never matches.
    let (bits, complement) = (format.tag_bits, if G::ROLE == Role::Server { !0 } else { 0 });
    let mut tags = Vec::with_capacity(bins.words.len() / format.words());
    for (at, window) in
        bins.words.chunks(format.words() * binning.layers * binning.days).enumerate()
    {
        let unused = u64::from(bins.is_unused.get(at) == Some(&true)) << bits;
        let first_words = window.iter().step_by(format.words());
        tags.extend(
            first_words.map(|word| (*word as u64 & ((1 << bits) - 1) | unused) ^ complement),
        );
    }
    gates.all_set(tags, bits + 1).await
}

/// For each layer of each window, an additive share of whether any of its days matches.
async fn count_keys(
    gates: &mut impl Gates,
    binning: Binning,
    matches: &[u8],
    ring_bits: u32,
) -> Result<Vec<u64>> {
    let shares = gates.any_set(matches.into(), binning.days).await?;
    Ok(gates.lift(&[LiftedBits { ring_bits, shares }]).await?.remove(0))
}

/// From a row of so many numbers for each window of each bin, one for each seat.
fn for_each_seat(rows: Vec<U256>, length: usize, binning: Binning) -> Vec<U256> {
    if binning.windows == binning.seats {
        return rows;
    }
    rows.chunks(length).flat_map(|row| row.repeat(binning.seats)).collect()
}

//! Totals under an exact grant, or one with `min_count`.

use ethnum::{I256, U256};

use super::{BinShares, Totals, count_keys, for_each_seat, matches, no_totals};
use crate::crypto::mpc::{Conversation, Gates, GroupShares, Ring, Role, Wide};
use crate::error::Result;
pub(super) use crate::protocol::parts::tally::COUNT_BITS;
use crate::protocol::parts::tally::Tally;
use crate::protocol::vole::aggregates::format::{HintFormat, ValueFormat, exact_values};
use crate::protocol::vole::aggregates::labels::KEY_NUMBERS;
use crate::protocol::vole::aggregates::sizing::Binning;
use crate::query::Task;
use crate::store::Layout;

/// About so many numbers go through the multiplexer, or through the bits of their weights, in one
/// round trip.
const ROUND_NUMBERS: usize = 1 << 18;
/// So many groups are opened together.
const ROUND_GROUPS: usize = 1 << 12;

pub(in crate::protocol::vole::aggregates) struct ExactTotals {
    tally: Tally,
    format: HintFormat,
    binning: Binning,
    ring: Wide,
    sums: usize,
    weight_bits: usize,
    has_labels: bool,
    /// For each layer, a column for the number of keys and then one for each sum.
    pub shares: GroupShares,
}

/// A group that has enough matches.
pub(in crate::protocol::vole::aggregates) struct OpenedGroup {
    /// One for each measure.
    pub totals: Vec<I256>,
    /// The numbers of the key of its labels, if it has any.
    pub key: Vec<U256>,
}

/// About how much traffic so many spots make outside the gates.
pub(in crate::protocol::vole::aggregates) fn tally_bytes(
    task: &Task,
    format: &HintFormat,
    spots: f64,
) -> f64 {
    const CONNECTING_BYTES: f64 = 30e3;
    match &format.values {
        ValueFormat::Noisy(_) => 0.0,
        ValueFormat::Exact { sums: 0, .. } => CONNECTING_BYTES,
        ValueFormat::Exact { ring, sums } => {
            let per_spot = 2 * (16 + ring.bytes(*sums)) + Tally::weighing_bytes(task, *ring);
            CONNECTING_BYTES + spots * per_spot as f64
        }
    }
}

impl Totals for ExactTotals {
    async fn add(&mut self, gates: &mut impl Gates, bins: BinShares) -> Result<()> {
        let (binning, sums) = (self.binning, self.sums);
        let matches = matches(gates, &self.format, binning, &bins).await?;
        let counts = count_keys(gates, binning, &matches, COUNT_BITS).await?;
        let counts = counts.into_iter().map(U256::from).collect();
        let mut rows = for_each_seat(counts, binning.layers, binning);
        if sums > 0 {
            let values = self.select(&bins, &matches).await?;
            let values = for_each_seat(values, binning.layers * sums, binning);
            let values = self.weigh(values, &bins.weights).await?;
            let of_layers = rows.iter().zip(values.chunks(sums));
            rows = of_layers
                .flat_map(|(count, sums)| [count].into_iter().chain(sums))
                .copied()
                .collect();
        }
        gates.add_to_groups(&rows, &bins.groups, &mut self.shares).await
    }
}

impl ExactTotals {
    pub fn new(
        role: Role,
        (task, layout): (&Task, &Layout),
        format: &HintFormat,
        binning: Binning,
        conversation: &Conversation,
    ) -> Self {
        let ring = Tally::ring(task, layout);
        let mut tally = Tally::new(role, task, ring, conversation);
        // A part can be run for nothing, and so must show nothing even to a client that cheats.
        tally.checks_client = true;
        Self {
            tally,
            format: format.clone(),
            binning,
            ring,
            sums: task.sums().count(),
            weight_bits: task.weight_bits as usize,
            has_labels: task.groupings() > 0,
            shares: no_totals(format, binning),
        }
    }

    /// For each layer of each window, shares of the sums of the days that match.
    async fn select(&mut self, bins: &BinShares, matches: &[u8]) -> Result<Vec<U256>> {
        let (ring, words, sums, days) =
            (self.ring, self.format.words(), self.sums, self.binning.days);
        let (mut totals, mut spot) = (vec![U256::ZERO; matches.len() / days * sums], 0);
        let step = ROUND_NUMBERS.div_ceil(sums);
        for (spots, matches) in bins.words.chunks(step * words).zip(matches.chunks(step)) {
            let values =
                Vec::from_iter(spots.chunks(words).flat_map(|words| exact_values(ring, words)));
            let matches = Vec::from_iter(matches.iter().map(|share| *share == 1));
            for kept in
                self.tally.party().await?.select(ring, &matches, &values).await?.chunks(sums)
            {
                let totals = totals[spot / days * sums..].iter_mut();
                totals.zip(kept).for_each(|(total, value)| *total = ring.add(*total, *value));
                spot += 1;
            }
        }
        Ok(totals)
    }

    /// In a weighted sum, multiplies each seat's sums by its weight.
    async fn weigh(&mut self, values: Vec<U256>, weights: &[I256]) -> Result<Vec<U256>> {
        if self.weight_bits == 0 {
            return Ok(values);
        }
        let length = self.binning.layers * self.sums;
        let step = ROUND_NUMBERS.div_ceil(length * self.weight_bits);
        let (mut weighed, mut weights) = (Vec::with_capacity(values.len()), weights.chunks(step));
        for values in values.chunks(step * length) {
            let weights = weights.next().unwrap_or_default();
            weighed.extend(self.tally.weigh(values.into(), weights, length).await?);
        }
        Ok(weighed)
    }

    /// Gives the client, for each of its groups and each layer, the totals if they have enough
    /// matches. The server puts in the `keys` of the layers' labels, and learns nothing.
    pub async fn open(mut self, min_count: u32, keys: &[U256]) -> Result<Vec<Option<OpenedGroup>>> {
        let (layers, own_groups) = (self.binning.layers, self.binning.own_groups);
        let least = min_count.max(u32::from(self.has_labels || own_groups > 1));
        let key_numbers = if self.has_labels { KEY_NUMBERS } else { 0 };
        let mut opened = Vec::new();
        for first in (0..own_groups * layers).step_by(ROUND_GROUPS) {
            let (mut counts, mut shares) = (Vec::new(), Vec::new());
            for at in first..(own_groups * layers).min(first + ROUND_GROUPS) {
                let (group, layer) = (at / layers, at % layers);
                let column = |number| self.shares.get(group, layer * (1 + self.sums) + number);
                let (count, sums) =
                    (column(0).as_u32(), Vec::from_iter((1..=self.sums).map(column)));
                counts.push(count);
                shares.extend(self.tally.by_measure(count, &sums));
                let of_key = |number| keys.get(layer * KEY_NUMBERS + number).copied();
                shares.extend((0..key_numbers).map(|number| of_key(number).unwrap_or_default()));
            }
            let groups = self.tally.open_groups(&counts, &shares, least).await?;
            opened.extend(groups.into_iter().map(|numbers| {
                let numbers = numbers?;
                let key = numbers[numbers.len() - key_numbers..].into();
                Some(OpenedGroup { totals: self.tally.totals(&numbers), key })
            }));
        }
        Ok(opened)
    }
}

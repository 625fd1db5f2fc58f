//! Totals under `epsilon`.

use ethnum::{I256, U256};

use super::{BinShares, Totals, count_keys, for_each_seat, matches, no_totals};
use crate::codec::packed_bytes;
use crate::crypto::defence::Defence;
use crate::crypto::mpc::{AndInputs, Conversation, GateCost, Gates, GroupShares, LiftedBits};
use crate::crypto::random::Generator;
use crate::error::Result;
use crate::protocol::vole::aggregates::format::{HintFormat, NoisyMeasure};
use crate::protocol::vole::aggregates::sizing::Binning;

/// About so many bits of values go through the gates in one round trip.
const ROUND_BITS: usize = 9 << 18;

pub(in crate::protocol::vole::aggregates) struct NoisyTotals {
    format: HintFormat,
    binning: Binning,
    /// In steps, with a column for each measure of each layer.
    pub shares: GroupShares,
}

/// One bit of a measure's value.
#[derive(Clone, Copy)]
struct ValueBit {
    measure: usize,
    word: usize,
    shift: u32,
    weight: i64,
    /// A weight that ends in zeros spares the shares of this bit as many.
    ring_bits: u32,
}

fn value_bits(measures: &[NoisyMeasure]) -> Vec<ValueBit> {
    let mut bits = Vec::new();
    for (measure, NoisyMeasure { mechanism, place }) in measures.iter().enumerate() {
        let Some((word, lowest)) = *place else { continue };
        bits.extend((lowest..).zip(mechanism.weights()).map(|(shift, weight)| {
            let ring_bits = mechanism.total_bits() - weight.trailing_zeros();
            ValueBit { measure, word, shift, weight, ring_bits }
        }));
    }
    bits
}

/// What a spot's values take of the gates, and the ring of any count of keys.
pub(super) fn cost_per_spot(measures: &[NoisyMeasure]) -> (GateCost, Option<u32>) {
    let bits = value_bits(measures).into_iter();
    let bits = bits.map(|bit| GateCost::of_and(2) + GateCost::of_lifting(bit.ring_bits));
    let count = measures.iter().find(|measure| measure.place.is_none());
    (bits.fold(GateCost::default(), std::ops::Add::add), count.map(|of| of.mechanism.total_bits()))
}

impl Totals for NoisyTotals {
    async fn add(&mut self, gates: &mut impl Gates, bins: BinShares) -> Result<()> {
        let matches = matches(gates, &self.format, self.binning, &bins).await?;
        self.add_matches(gates, &bins, &matches).await
    }
}

impl NoisyTotals {
    pub fn new(format: &HintFormat, binning: Binning) -> Self {
        Self { format: format.clone(), binning, shares: no_totals(format, binning) }
    }

    /// Adds the spots for which `matches` are shares of 1.
    pub async fn add_matches(
        &mut self,
        gates: &mut impl Gates,
        bins: &BinShares,
        matches: &[u8],
    ) -> Result<()> {
        let (measures, days) = (self.format.noisy_measures(), self.binning.days);
        // For each measure, a share for each layer of each window.
        let mut columns = vec![vec![0u64; matches.len() / days]; measures.len()];
        if let Some(at) = measures.iter().position(|measure| measure.place.is_none()) {
            let ring_bits = measures[at].mechanism.total_bits();
            columns[at] = count_keys(gates, self.binning, matches, ring_bits).await?;
        }
        for round in value_bits(measures).chunks(ROUND_BITS.div_ceil(matches.len())) {
            let with_match = |bit: &ValueBit| {
                let words = bins.words[bit.word..].iter().step_by(self.format.words()).zip(matches);
                let shares =
                    words.map(|(word, matched)| ((word >> bit.shift) as u8 & 1) << 1 | matched);
                AndInputs { width: 2, shares: shares.collect() }
            };
            let kept = gates.and(&round.iter().map(with_match).collect::<Vec<_>>()).await?;
            let kept = round.iter().zip(kept);
            let kept = kept.map(|(bit, shares)| LiftedBits { ring_bits: bit.ring_bits, shares });
            for (bit, lifted) in round.iter().zip(gates.lift(&kept.collect::<Vec<_>>()).await?) {
                for (share, days) in columns[bit.measure].iter_mut().zip(lifted.chunks(days)) {
                    let count = days.iter().copied().fold(0, u64::wrapping_add);
                    *share = share.wrapping_add(count.wrapping_mul(bit.weight as u64));
                }
            }
        }
        let row = |at: usize| columns.iter().map(move |column| U256::from(column[at]));
        let rows = (0..matches.len() / days).flat_map(row).collect();
        let rows = for_each_seat(rows, self.shares.columns(), self.binning);
        gates.add_to_groups(&rows, &bins.groups, &mut self.shares).await
    }

    /// The server's last words: each of its shares, with fresh noise.
    pub fn send(&self, conversation: &Conversation) {
        let mut generator = Generator::fresh();
        for (at, NoisyMeasure { mechanism, .. }) in self.format.noisy_measures().iter().enumerate()
        {
            let first_noise = mechanism.noise(&mut generator);
            // Above the ring, a share is not masked by the client's.
            let bits = mechanism.total_bits();
            let noisy = self.of_measure(at).map(|share| {
                let noise = match (Defence::Noise.is_up(), Defence::NoiseForEachGroup.is_up()) {
                    (true, true) => mechanism.noise(&mut generator),
                    (true, false) => first_noise,
                    (false, _) => 0,
                };
                share.wrapping_add_signed(noise) & u64::MAX >> (64 - bits)
            });
            conversation.write(|reply| _ = reply.packed(noisy, bits));
        }
    }

    /// The client's side of [`Self::send`]: for each of its groups and each layer, every total.
    pub async fn receive(&self, conversation: &Conversation) -> Result<Vec<Vec<I256>>> {
        let mut groups = vec![Vec::new(); self.shares.opened_groups() * self.binning.layers];
        for (at, NoisyMeasure { mechanism, .. }) in self.format.noisy_measures().iter().enumerate()
        {
            let (count, bits) = (groups.len(), mechanism.total_bits());
            let reading = conversation.read(packed_bytes(count, bits), |reply| {
                let both = reply.packed(count, bits)?.zip(self.of_measure(at));
                for (totals, (theirs, own)) in groups.iter_mut().zip(both) {
                    let steps = (own.wrapping_add(theirs) << (64 - bits)) as i64 >> (64 - bits);
                    totals.push(mechanism.units(steps));
                }
                Ok(())
            });
            reading.await?;
        }
        Ok(groups)
    }

    pub fn margins(&self) -> Vec<I256> {
        self.format.noisy_measures().iter().map(|measure| measure.mechanism.margin()).collect()
    }

    /// A measure's share for each of the client's groups and each layer.
    fn of_measure(&self, measure: usize) -> impl Iterator<Item = u64> {
        let (measures, layers) = (self.format.noisy_measures().len(), self.binning.layers);
        let share = move |at: usize| self.shares.get(at / layers, at % layers * measures + measure);
        (0..self.shares.opened_groups() * layers).map(share).map(U256::as_u64)
    }
}

//! From shares of each bin's hint to shares of the totals. Both parties run the same code.
//!
//! Under `epsilon` a value goes through the [`Gates`] bit by bit, so whatever the client feeds in,
//! a bin adds some of the bits' weights and nothing else. An exact sum takes the cheaper
//! multiplexer of `shares`, in which a cheating client could add any number times a match.

use ethnum::I256;

use super::format::{HintFormat, NoisyMeasure, ValueFormat, exact_values};
use crate::codec::packed_bytes;
use crate::crypto::defence::Defence;
use crate::crypto::mpc::{AndInputs, Conversation, CountedBits, GateCost, Gates, Ring, Role, Wide};
use crate::crypto::random::Generator;
use crate::error::Result;
use crate::protocol::parts::tally::{COUNT_BITS, Tally};
use crate::query::Task;
use crate::store::Layout;

/// About so many bits of values go through the gates in one round trip.
const ROUND_BITS: usize = 9 << 18;
/// And so many numbers through the multiplexer, or through the bits of their weights.
const ROUND_NUMBERS: usize = 1 << 18;

pub(super) struct NoisyTotal {
    pub units: I256,
    pub margin: I256,
}

/// One party's part of one slice.
pub(super) struct BinShares {
    /// The words of one bin after those of another: the server's masks, or the client's hints.
    pub words: Vec<u128>,
    /// The client's bins that have no key. The server has `false` for each.
    pub is_empty: Vec<bool>,
    /// In a weighted sum, the client's for each bin.
    pub weights: Vec<I256>,
}

/// One party's shares of the totals so far.
pub(super) trait Totals {
    async fn add(
        &mut self,
        gates: &mut impl Gates,
        format: &HintFormat,
        bins: BinShares,
    ) -> Result<()>;
}

pub(super) struct NoisyTotals {
    measures: Vec<NoisyMeasure>,
    /// In steps, modulo the ring of each.
    shares: Vec<u64>,
}

pub(super) struct ExactTotals {
    pub tally: Tally,
    ring: Wide,
    round_bins: usize,
}

/// One bit of a noisy measure's value.
#[derive(Clone, Copy)]
struct ValueBit {
    measure: usize,
    word: usize,
    shift: u32,
    weight: i64,
    /// A weight that ends in zeros spares the count of this bit as many.
    ring_bits: u32,
}

fn value_bits(measures: &[NoisyMeasure]) -> Vec<ValueBit> {
    let mut bits = Vec::new();
    for (measure, NoisyMeasure { mechanism, place, .. }) in measures.iter().enumerate() {
        let Some((word, lowest)) = *place else { continue };
        bits.extend((lowest..).zip(mechanism.weights()).map(|(shift, weight)| {
            let ring_bits = mechanism.total_bits() - weight.trailing_zeros();
            ValueBit { measure, word, shift, weight, ring_bits }
        }));
    }
    bits
}

/// What a bin takes of the gates.
pub(super) fn cost_per_bin(format: &HintFormat) -> GateCost {
    let matching = GateCost::of_all_set(format.tag_bits + 1);
    let ValueFormat::Noisy(measures) = &format.values else {
        return matching + GateCost::of_counting(COUNT_BITS);
    };
    let counts = measures.iter().filter(|measure| measure.place.is_none());
    let counts = counts.map(|count| GateCost::of_counting(count.mechanism.total_bits()));
    let bits = value_bits(measures).into_iter();
    let bits = bits.map(|bit| GateCost::of_and(2) + GateCost::of_counting(bit.ring_bits));
    counts.chain(bits).fold(matching, std::ops::Add::add)
}

/// About how much traffic so many bins make outside the gates.
pub(super) fn tally_bytes(task: &Task, format: &HintFormat, bins: f64) -> f64 {
    const CONNECTING_BYTES: f64 = 30e3;
    match &format.values {
        ValueFormat::Noisy(_) => 0.0,
        ValueFormat::Exact { sums, .. } if sums.is_empty() => CONNECTING_BYTES,
        ValueFormat::Exact { ring, sums } => {
            let per_bin = 2 * (16 + ring.bytes(sums.len())) + Tally::weighing_bytes(task, *ring);
            CONNECTING_BYTES + bins * per_bin as f64
        }
    }
}

/// For each bin, an XOR share of whether the client found the server's tag there.
pub(super) async fn matches<G: Gates>(
    gates: &mut G,
    format: &HintFormat,
    bins: &BinShares,
) -> Result<Vec<u8>> {
    // Bits are equal where one and the other's complement differ. One more bit makes sure that an
    // empty bin never matches.
    let (bits, complement) = (format.tag_bits, if G::ROLE == Role::Server { !0 } else { 0 });
    let tags = bins.words.chunks(format.words()).zip(&bins.is_empty).map(|(words, is_empty)| {
        (words[0] as u64 & ((1 << bits) - 1) | u64::from(*is_empty) << bits) ^ complement
    });
    gates.all_set(tags.collect(), bits + 1).await
}

impl Totals for NoisyTotals {
    async fn add(
        &mut self,
        gates: &mut impl Gates,
        format: &HintFormat,
        bins: BinShares,
    ) -> Result<()> {
        let matches = matches(gates, format, &bins).await?;
        self.add_matches(gates, format, &bins, &matches).await
    }
}

impl NoisyTotals {
    pub fn new(format: &HintFormat) -> Self {
        let measures = format.noisy_measures();
        Self { measures: measures.to_vec(), shares: vec![0; measures.len()] }
    }

    /// Adds the bins for which `matches` are shares of 1.
    pub async fn add_matches(
        &mut self,
        gates: &mut impl Gates,
        format: &HintFormat,
        bins: &BinShares,
        matches: &[u8],
    ) -> Result<()> {
        for (measure, share) in self.measures.iter().zip(&mut self.shares) {
            if measure.place.is_none() {
                let ring_bits = measure.mechanism.total_bits();
                let counts =
                    gates.count(&[CountedBits { ring_bits, shares: matches.into() }]).await?;
                *share = share.wrapping_add(counts[0]);
            }
        }
        for round in value_bits(&self.measures).chunks(ROUND_BITS.div_ceil(matches.len())) {
            let with_match = |bit: &ValueBit| {
                let words = bins.words[bit.word..].iter().step_by(format.words()).zip(matches);
                let shares =
                    words.map(|(word, matched)| ((word >> bit.shift) as u8 & 1) << 1 | matched);
                AndInputs { width: 2, shares: shares.collect() }
            };
            let kept = gates.and(&round.iter().map(with_match).collect::<Vec<_>>()).await?;
            let counted = round.iter().zip(kept);
            let counted =
                counted.map(|(bit, shares)| CountedBits { ring_bits: bit.ring_bits, shares });
            for (bit, count) in round.iter().zip(gates.count(&counted.collect::<Vec<_>>()).await?) {
                let share = &mut self.shares[bit.measure];
                *share = share.wrapping_add(count.wrapping_mul(bit.weight as u64));
            }
        }
        Ok(())
    }

    /// The server's last words: each of its shares, with fresh noise.
    pub fn send(&self, conversation: &Conversation) {
        let mut generator = Generator::fresh();
        for (NoisyMeasure { mechanism, .. }, share) in self.measures.iter().zip(&self.shares) {
            let noise = if Defence::Noise.is_up() { mechanism.noise(&mut generator) } else { 0 };
            // Above the ring, a share is not masked by the client's.
            let bits = mechanism.total_bits();
            let noisy = share.wrapping_add_signed(noise) & u64::MAX >> (64 - bits);
            conversation.write(|reply| _ = reply.packed([noisy], bits));
        }
    }

    /// The client's side of [`Self::send`].
    pub async fn receive(&self, conversation: &Conversation) -> Result<Vec<NoisyTotal>> {
        let mut totals = Vec::new();
        for (NoisyMeasure { mechanism, .. }, share) in self.measures.iter().zip(&self.shares) {
            let bits = mechanism.total_bits();
            let theirs =
                conversation.read(packed_bytes(1, bits), |reply| Ok(reply.packed(1, bits)?.sum()));
            let steps = (share.wrapping_add(theirs.await?) << (64 - bits)) as i64 >> (64 - bits);
            totals.push(NoisyTotal { units: mechanism.units(steps), margin: mechanism.margin() });
        }
        Ok(totals)
    }
}

impl ExactTotals {
    pub fn new(role: Role, task: &Task, layout: &Layout, conversation: &Conversation) -> Self {
        let ring = Tally::ring(task, layout);
        let numbers = task.sums().count().max(1) * (1 + task.weight_bits as usize);
        let round_bins = ROUND_NUMBERS.div_ceil(numbers);
        Self { tally: Tally::new(role, task, ring, conversation), ring, round_bins }
    }
}

impl Totals for ExactTotals {
    async fn add(
        &mut self,
        gates: &mut impl Gates,
        format: &HintFormat,
        bins: BinShares,
    ) -> Result<()> {
        let (shares, words) = (matches(gates, format, &bins).await?, format.words());
        let matches: Vec<bool> = shares.iter().map(|share| *share == 1).collect();
        let counts = gates.count(&[CountedBits { ring_bits: COUNT_BITS, shares }]).await?;
        self.tally.add_matches(counts[0] as u32);
        if words == 1 {
            return Ok(());
        }
        let mut weights = bins.weights.chunks(self.round_bins);
        let rounds =
            bins.words.chunks(self.round_bins * words).zip(matches.chunks(self.round_bins));
        for (bins, matches) in rounds {
            let values = bins.chunks(words).flat_map(|words| exact_values(self.ring, words));
            let party = self.tally.party().await?;
            let kept = party.select(self.ring, matches, &values.collect::<Vec<_>>()).await?;
            self.tally.add_values(kept, weights.next().unwrap_or_default()).await?;
        }
        Ok(())
    }
}

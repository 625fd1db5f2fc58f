//! Drawing a sample from shares of the matches. Both parties run the same code.
//!
//! Mahdavi et al. (2024, appendix D) open the first matches in some order. If the client knew that
//! order, it would learn that the keys before them do not match, and from their places about how
//! many do. So here the server gives each bin a secret *rank*, and the sample is the matches of
//! the least ranks.
//!
//! They are found one bit of the ranks at a time, highest first. Of the matches that are still
//! *tied*, those with a 0 there are *ahead*. If the sample has room for all of those, they join it
//! and the others stay tied; if not, they alone stay tied. No count and no decision is opened.

use ethnum::U256;

use crate::codec::packed_bytes;
use crate::crypto::mpc::{Party, Ring, Wide};
use crate::crypto::random::Generator;
use crate::error::Result;

/// Holds any number of bins.
const COUNTS: Wide = Wide { bytes: 4 };
/// So many bins are counted in one round trip.
const ROUND_BINS: usize = 1 << 18;
const WORD_BITS: usize = u64::BITS as usize;

/// One party's XOR shares of a bit for each bin.
#[derive(Clone, Default)]
pub(crate) struct BinBits {
    words: Vec<u64>,
    bins: usize,
}

impl BinBits {
    pub fn push(&mut self, bit: bool) {
        self.words.resize(self.bins / WORD_BITS + 1, 0);
        self.words[self.bins / WORD_BITS] |= u64::from(bit) << (self.bins % WORD_BITS);
        self.bins += 1;
    }

    pub fn get(&self, bin: usize) -> bool {
        self.words[bin / WORD_BITS] >> (bin % WORD_BITS) & 1 == 1
    }

    fn flip(&mut self, words: impl IntoIterator<Item = u64>) {
        self.words.iter_mut().zip(words).for_each(|(own, other)| *own ^= other);
    }
}

/// About how much traffic a draw makes.
pub(crate) fn bytes(bins: usize) -> usize {
    const DECIDING_BYTES: usize = 8 << 10;
    rank_bits(bins) as usize * (bins * (18 + COUNTS.bytes) + DECIDING_BYTES)
}

/// Shows the client `size` of the bins that match, each set as likely as any other, or all of them
/// if there are no more. The server learns nothing, and gets its share back.
pub(crate) async fn draw(party: &mut Party, matches: BinBits, size: u64) -> Result<BinBits> {
    let bins = matches.bins;
    let ranks = if party.is_client() { Vec::new() } else { random_ranks(bins) };
    let mut room = if party.is_client() { 0 } else { size.min(bins as u64) as u32 };
    let mut drawn = BinBits { words: vec![0; matches.words.len()], bins };
    let mut tied = matches;
    for bit in (0..rank_bits(bins)).rev() {
        let (ahead, count) = find_ahead(party, &tied, &ranks, bit).await?;
        let fit = party.is_negative(&[room.wrapping_sub(count)]).await?[0] ^ party.is_client();
        room = room.wrapping_sub(party.select(COUNTS, &[fit], &[count.into()]).await?[0].as_u32());
        let [ahead_if_fit, tied_if_fit] = keep_if(party, fit, [&ahead, &tied]).await?;
        drawn.flip(ahead_if_fit);
        tied = ahead;
        tied.flip(tied_if_fit);
    }
    open(party, drawn).await
}

/// No rank is all ones in so many bits. So if all the matches fit, each is ahead at some bit.
fn rank_bits(bins: usize) -> u32 {
    usize::BITS - bins.leading_zeros()
}

fn random_ranks(bins: usize) -> Vec<u32> {
    let (mut ranks, mut generator) = (Vec::from_iter(0..bins as u32), Generator::fresh());
    for last in 1..bins {
        ranks.swap(last, generator.below(last as u64 + 1) as usize);
    }
    ranks
}

/// Shares of which tied bins have a 0 in that bit of their rank, and of how many they are.
///
/// One transfer gives additive shares of a bin's bit, and their lowest bits are XOR shares of it.
async fn find_ahead(
    party: &mut Party,
    tied: &BinBits,
    ranks: &[u32],
    bit: u32,
) -> Result<(BinBits, u32)> {
    let (mut ahead, mut count) = (BinBits::default(), 0u32);
    for first in (0..tied.bins).step_by(ROUND_BINS) {
        let round = first..tied.bins.min(first + ROUND_BINS);
        let shares = if party.is_client() {
            let own: Vec<_> = round.map(|bin| tied.get(bin)).collect();
            party.client_bits_times(COUNTS, &own, &[], 1).await?
        } else {
            // A bin's bit, if the client's share of whether it is tied is this.
            let given = |bin: usize, share: bool| {
                U256::from((tied.get(bin) ^ share) & (ranks[bin] >> bit & 1 == 0))
            };
            let step = |bin| COUNTS.subtract(given(bin, true), given(bin, false));
            let steps: Vec<_> = round.clone().map(step).collect();
            let products = party.client_bits_times(COUNTS, &[], &steps, 1).await?;
            round.zip(products).map(|(bin, step)| COUNTS.add(given(bin, false), step)).collect()
        };
        for share in shares.into_iter().map(U256::as_u32) {
            ahead.push(share & 1 == 1);
            count = count.wrapping_add(share);
        }
    }
    Ok((ahead, count))
}

/// Shares of the words of both, if the shared `gate` is 1, and else of zeros.
async fn keep_if(party: &mut Party, gate: bool, both: [&BinBits; 2]) -> Result<[Vec<u64>; 2]> {
    let words = both.into_iter().flat_map(|bits| &bits.words);
    let gates: Vec<_> = words.map(|word| (gate, u128::from(*word))).collect();
    let mut triples = party.triples(gates.len()).await?;
    let kept = party.and(&gates, u64::BITS, &mut triples).await?;
    let (first, second) = kept.split_at(both[0].words.len());
    Ok([first, second].map(|words| words.iter().map(|word| *word as u64).collect()))
}

async fn open(party: &Party, mut bits: BinBits) -> Result<BinBits> {
    let words = bits.words.len();
    if party.is_client() {
        let theirs = party.conversation.read(packed_bytes(words, u64::BITS), |reply| {
            (0..words).map(|_| reply.u64()).collect::<Result<Vec<_>>>()
        });
        bits.flip(theirs.await?);
    } else {
        party.conversation.write(|reply| bits.words.iter().for_each(|word| _ = reply.u64(*word)));
    }
    Ok(bits)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::crypto::mpc::tests::both;

    fn shares(party: &Party, bins: usize, matches: impl Fn(usize) -> bool) -> BinBits {
        let (mut masks, mut bits) = (Generator::from_seed([3; 32]), BinBits::default());
        for bin in 0..bins {
            bits.push((masks.u64() & 1 == 1) ^ (party.is_client() && matches(bin)));
        }
        bits
    }

    fn set_bins(bits: &BinBits) -> Vec<usize> {
        (0..bits.bins).filter(|bin| bits.get(*bin)).collect()
    }

    #[test]
    fn a_draw_has_as_many_matches_as_were_asked_for_or_all() {
        let cases = [0, 1, 7, 8, 64, 65].into_iter().flat_map(|bins| {
            let sizes = [1, 2, 7, 8, 22, 64, u64::MAX];
            [1, 3, 99].into_iter().flat_map(move |step| sizes.map(|size| (bins, step, size)))
        });
        both(async move |party| {
            for (bins, step, size) in cases.clone() {
                let matches = |bin: usize| (bin + 1).is_multiple_of(step);
                let drawn = set_bins(&draw(party, shares(party, bins, matches), size).await?);
                if party.is_client() {
                    assert_eq!(drawn.len() as u64, size.min((bins / step) as u64));
                    assert!(drawn.into_iter().all(matches));
                }
            }
            Ok(())
        });
    }

    /// Whoever took neighbours, or the first in an order of the client's, would miss most pairs.
    #[test]
    fn every_set_of_matches_is_as_likely_as_any_other() {
        const DRAWS: usize = 1000;
        let [seen, _] = both(async |party| {
            let mut seen = BTreeMap::<_, f64>::new();
            for _ in 0..DRAWS {
                let matches = shares(party, 7, |bin| ![1, 4].contains(&bin));
                *seen.entry(set_bins(&draw(party, matches, 2).await?)).or_default() += 1.0;
            }
            Ok(seen)
        });
        assert_eq!(seen.len(), 10);
        let expected = DRAWS as f64 / 10.0;
        let chi_square: f64 = seen.values().map(|n| (n - expected).powi(2) / expected).sum();
        // With 9 degrees of freedom, chance passes this once in a thousand million.
        assert!(chi_square < 61.0, "{seen:?}");
    }

    #[test]
    fn the_clients_shares_show_neither_the_ranks_nor_a_count() {
        const BINS: usize = 4096;
        let [of_client, _] = both(async |party| {
            let mut seen = Vec::new();
            for (matches, rank) in [(false, 0), (false, 1), (true, 0), (true, 1)] {
                // Even with shares of its own that are all alike.
                let mut tied = BinBits::default();
                (0..BINS).for_each(|_| tied.push(matches && !party.is_client()));
                let (ahead, count) = find_ahead(party, &tied, &[rank; BINS], 0).await?;
                let [kept, _] = keep_if(party, false, [&tied, &tied]).await?;
                seen.push((count, set_bins(&ahead), set_bins(&BinBits { words: kept, ..tied })));
            }
            Ok(seen)
        });
        for (_, ahead, kept) in &of_client {
            assert!([ahead, kept].iter().all(|set| set.len().abs_diff(BINS / 2) < 200));
        }
        let is_near_zero = |count: u32| (count as i32).unsigned_abs() as usize <= BINS;
        assert!(of_client.iter().filter(|(count, ..)| is_near_zero(*count)).count() <= 1);
    }
}

//! Boolean circuits on XOR shares (Goldreich, Micali and Wigderson), with the vector
//! multiplication triples of Pinkas, Schneider and Zohner: one bit ANDed with a whole
//! vector costs the two random transfers of a single gate.

use super::party::Party;
use crate::codec::packed_bytes;
use crate::error::Result;

/// Transfers that are worked on together, within the processor's cache. With the rows of a
/// consistency check, they fill whole tiles of the extension.
const STEP: usize = (1 << 14) - 128;

/// A word that holds a vector of bits.
pub(crate) trait Bits: Copy + Into<u128> {
    fn lowest(bits: u128) -> Self;
}

impl Bits for u8 {
    fn lowest(bits: u128) -> Self {
        bits as u8
    }
}

impl Bits for u128 {
    fn lowest(bits: u128) -> Self {
        bits
    }
}

/// Shares of a random bit, a random vector, and their product.
#[derive(Clone, Copy)]
pub(crate) struct Triple<V> {
    bit: bool,
    vector: V,
    product: V,
}

fn when(bit: bool, vector: u128) -> u128 {
    vector & u128::from(bit).wrapping_neg()
}

impl Party {
    /// A receiver with choice `a` and a sender with pads `p0, p1` hold shares, `p_a` and
    /// `p0`, of `a · (p0 ⊕ p1)`. One such transfer each way gives both cross terms.
    pub async fn triples<V: Bits>(&mut self, count: usize) -> Result<Vec<Triple<V>>> {
        let mut triples = Vec::with_capacity(count);
        for bits in self.random_bits(count).chunks(STEP) {
            let chosen = bits.iter().zip(self.choose(bits).pads(&[[0]], 1));
            triples.extend(chosen.map(|(bit, pad)| Triple {
                bit: *bit,
                vector: V::lowest(0),
                product: V::lowest(pad),
            }));
        }
        for triples in triples.chunks_mut(STEP) {
            let offered = self.offer(triples.len()).await?.pads(1);
            for (triple, [zero, one]) in triples.iter_mut().zip(offered.as_chunks().0) {
                let product = triple.product.into() ^ zero ^ when(triple.bit, zero ^ one);
                (triple.vector, triple.product) = (V::lowest(zero ^ one), V::lowest(product));
            }
        }
        Ok(triples)
    }

    /// One layer of gates, each a bit AND a vector of `width` bits (at most 127). It uses up
    /// a triple for each.
    pub async fn and<V: Bits>(
        &mut self,
        gates: &[(bool, V)],
        width: u32,
        triples: &mut Vec<Triple<V>>,
    ) -> Result<Vec<V>> {
        assert!(width as usize <= 8 * size_of::<V>(), "a triple masks the whole vector");
        let (count, mask) = (gates.len(), (1 << width) - 1);
        let triples = triples.split_off(triples.len() - count);
        let masked = || {
            gates.iter().zip(&triples).map(|((bit, vector), triple)| {
                (((*vector).into() ^ triple.vector.into()) & mask) << 1
                    | u128::from(bit ^ triple.bit)
            })
        };
        // Each gate's lowest 64 bits travel first, and then any others.
        let (low_bits, high_bits) = ((width + 1).min(64), (width + 1).saturating_sub(64));
        self.conversation.write(|message| {
            message.packed(masked().map(|own| own as u64), low_bits);
            if high_bits > 0 {
                message.packed(masked().map(|own| (own >> 64) as u64), high_bits);
            }
        });
        let length = packed_bytes(count, low_bits) + packed_bytes(count, high_bits);
        let products = self.conversation.read(length, |message| {
            let low = message.packed(count, low_bits)?;
            let mut high = message.packed(if high_bits > 0 { count } else { 0 }, high_bits)?;
            let products = low.zip(masked()).zip(&triples).map(|((low, own), triple)| {
                let opened = own ^ u128::from(low) ^ u128::from(high.next().unwrap_or(0)) << 64;
                let (bit, vector) = (opened & 1 == 1, opened >> 1);
                let product = triple.product.into() ^ when(bit, triple.vector.into());
                V::lowest((product ^ when(triple.bit ^ (bit & self.is_client()), vector)) & mask)
            });
            Ok(products.collect())
        });
        products.await
    }

    /// Shares of whether each pair's first number is the greater, in their lowest `bits` bits.
    /// For equal numbers it may say either.
    ///
    /// The answer is the first number's bit at the highest position where they differ. A tree
    /// of multiplexers finds that, with one triple for each position but one.
    pub async fn is_greater(&mut self, pairs: &[[u128; 2]], bits: u32) -> Result<Vec<bool>> {
        let count = pairs.len();
        let mut triples = self.triples(count * (bits as usize - 1)).await?;
        // Each span of positions, lowest first, for each pair, as: differs | the answer << 1.
        let mut spans: Vec<u8> = Vec::with_capacity(count * bits as usize);
        for at in 0..bits {
            spans.extend(pairs.iter().map(|[a, b]| ((a ^ b) >> at & 1 | (a >> at & 1) << 1) as u8));
        }
        while spans.len() > count {
            let joined = spans.chunks_exact(2 * count);
            let (mut gates, mut lows) = (Vec::new(), Vec::new());
            for (low, high) in joined.clone().map(|both| both.split_at(count)) {
                gates.extend(low.iter().zip(high).map(|(low, high)| (high & 1 == 1, low ^ high)));
                lows.extend_from_slice(low);
            }
            let changes = self.and(&gates, 2, &mut triples).await?;
            lows.iter_mut().zip(changes).for_each(|(low, change)| *low ^= change);
            lows.extend_from_slice(joined.remainder());
            spans = lows;
        }
        Ok(spans.into_iter().map(|span| span & 2 != 0).collect())
    }

    /// Exchanges the numbers at each pair of places if its shared bit is 1.
    pub async fn swap(
        &mut self,
        numbers: &mut [u128],
        bits: u32,
        pairs: &[[u32; 2]],
        swaps: &[bool],
        triples: &mut Vec<Triple<u128>>,
    ) -> Result<()> {
        let gap = |[a, b]: &[u32; 2]| numbers[*a as usize] ^ numbers[*b as usize];
        let gates: Vec<_> = swaps.iter().copied().zip(pairs.iter().map(gap)).collect();
        for (pair, change) in pairs.iter().zip(self.and(&gates, bits, triples).await?) {
            pair.iter().for_each(|at| numbers[*at as usize] ^= change);
        }
        Ok(())
    }

    /// Shares of whether the two parties' numbers add up to negative ones, in 32 bits.
    pub async fn is_negative(&mut self, shares: &[u32]) -> Result<Vec<bool>> {
        let (count, is_client) = (shares.len(), self.is_client());
        let bits = |position: usize| shares.iter().map(move |share| share >> position & 1 == 1);
        let mut triples = self.triples(count * (31 + 30)).await?;
        // A position makes a carry if both bits are 1, and passes one on if just one is.
        let inputs =
            (0..31).flat_map(bits).map(|bit| (bit & is_client, u8::from(bit & !is_client)));
        let makes = self.and(&inputs.collect::<Vec<_>>(), 1, &mut triples).await?;
        // Each span of positions, lowest first, for each number, as: makes a carry | passes one
        // on << 1.
        let spans = makes.iter().zip((0..31).flat_map(bits));
        let mut spans: Vec<u8> = spans.map(|(makes, bit)| makes | u8::from(bit) << 1).collect();
        while spans.len() > count {
            let joined = spans.chunks_exact(2 * count);
            let pairs = joined.clone().flat_map(|both| both[..count].iter().zip(&both[count..]));
            let gates: Vec<_> = pairs.clone().map(|(low, high)| (high & 2 != 0, *low)).collect();
            let passed = self.and(&gates, 2, &mut triples).await?;
            let wider = pairs.zip(passed).map(|((_, high), passed)| passed ^ (high & 1));
            spans = wider.chain(joined.remainder().iter().copied()).collect();
        }
        Ok(bits(31).zip(spans).map(|(top, span)| top ^ (span & 1 == 1)).collect())
    }
}

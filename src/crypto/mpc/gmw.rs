//! Boolean circuits on XOR shares (Goldreich, Micali and Wigderson), with the vector
//! multiplication triples of Pinkas, Schneider and Zohner: one bit ANDed with a whole
//! vector costs the two random transfers of a single gate.

use super::party::Party;
use crate::codec::packed_bytes;
use crate::error::Result;

/// Shares of a random bit, a random vector, and their product.
#[derive(Clone, Copy)]
pub(crate) struct Triple {
    bit: bool,
    vector: u64,
    product: u64,
}

fn when(bit: bool, vector: u64) -> u64 {
    vector & u64::from(bit).wrapping_neg()
}

impl Party {
    /// A receiver with choice `a` and a sender with pads `p0, p1` hold shares, `p_a` and
    /// `p0`, of `a · (p0 ⊕ p1)`. One such transfer each way gives both cross terms.
    pub async fn triples(&mut self, count: usize) -> Result<Vec<Triple>> {
        let bits = self.random_bits(count);
        let chosen = self.choose(&bits).pads(&[[0]], 1);
        let offered = self.offer(count).await?.pads(1);
        let triples =
            bits.into_iter().zip(chosen).zip(offered.chunks(2)).map(|((bit, chosen), pads)| {
                let vector = (pads[0] ^ pads[1]) as u64;
                Triple { bit, vector, product: when(bit, vector) ^ (chosen ^ pads[0]) as u64 }
            });
        Ok(triples.collect())
    }

    /// One layer of gates, each a bit AND a vector of `width` bits (at most 63). It uses up
    /// a triple for each.
    pub async fn and(
        &mut self,
        gates: &[(bool, u64)],
        width: u32,
        triples: &mut Vec<Triple>,
    ) -> Result<Vec<u64>> {
        let (triples, mask) = (triples.split_off(triples.len() - gates.len()), (1 << width) - 1);
        let masked = gates.iter().zip(&triples).map(|((bit, vector), triple)| {
            ((vector ^ triple.vector) & mask) << 1 | u64::from(bit ^ triple.bit)
        });
        let own: Vec<u64> = masked.collect();
        self.wire.write(|message| _ = message.packed(own.iter().copied(), width + 1));
        let products = self.wire.read(packed_bytes(own.len(), width + 1), |message| {
            let opened =
                message.packed(own.len(), width + 1)?.zip(&own).map(|(theirs, own)| theirs ^ own);
            let products = opened.zip(&triples).map(|(opened, triple)| {
                let (bit, vector) = (opened & 1 == 1, opened >> 1);
                let public = when(bit && self.is_client(), vector);
                (triple.product ^ when(bit, triple.vector) ^ when(triple.bit, vector) ^ public)
                    & mask
            });
            Ok(products.collect())
        });
        products.await
    }

    /// A share of whether the two parties' numbers add up to a negative one, in 32 bits.
    pub async fn is_negative(&mut self, share: u32) -> Result<bool> {
        let bit = |position: usize| share >> position & 1 == 1;
        let mut triples = self.triples(31 + 30).await?;
        // A position makes a carry if both bits are 1, and passes one on if just one is.
        let inputs =
            (0..31).map(|at| (bit(at) & self.is_client(), u64::from(bit(at) & !self.is_client())));
        let makes = self.and(&inputs.collect::<Vec<_>>(), 1, &mut triples).await?;
        // Each span of positions, lowest first, as: makes a carry | passes one on << 1.
        let mut spans: Vec<u64> =
            makes.iter().enumerate().map(|(at, makes)| makes | u64::from(bit(at)) << 1).collect();
        while spans.len() > 1 {
            let (pairs, odd) = spans.as_chunks::<2>();
            let gates: Vec<_> = pairs.iter().map(|[low, high]| (high & 2 != 0, *low)).collect();
            let passed = self.and(&gates, 2, &mut triples).await?;
            let joined = pairs.iter().zip(passed).map(|([_, high], passed)| passed ^ (high & 1));
            spans = joined.chain(odd.iter().copied()).collect();
        }
        Ok(bit(31) ^ (spans[0] & 1 == 1))
    }
}

//! Shares of whether the two parties' numbers are equal, from 1-of-16 transfers.
//!
//! For each four bits, the client picks from a table of masked answers that the server made
//! for its own four bits. All the answers are "equal" just when the client's picks equal the
//! complements of the masks: the same question again, about a quarter as many bits.

use super::party::Party;
use crate::codec::packed_bytes;
use crate::crypto::ot::Row;
use crate::error::Result;

const CHUNK_BITS: usize = 4;
const CHOICES: usize = 1 << CHUNK_BITS;
/// Transfers that are worked on together, within the processor's cache.
const STEP: usize = 2048;

/// The Walsh-Hadamard code, repeated to 256 bits: any two words differ in 128.
const CODE: [Row<2>; CHOICES] = {
    let (mut code, mut bit) = ([[0; 2]; CHOICES], 0);
    while bit < CHOICES * 128 {
        let (value, column) = (bit / 128, bit % 128);
        code[value][0] |= (((value & column).count_ones() % 2) as u128) << column;
        code[value][1] = code[value][0];
        bit += 1;
    }
    code
};

impl Party {
    /// The traffic of one comparison of so many bits.
    pub fn equality_bytes(bits: usize) -> usize {
        let chunks = bits.div_ceil(CHUNK_BITS);
        34 * chunks + if chunks > 1 { Self::equality_bytes(chunks) } else { 0 }
    }

    /// XOR shares of `client's number == server's number`, in their lowest `bits` bits.
    pub async fn equal(&mut self, mut numbers: Vec<u128>, mut bits: usize) -> Result<Vec<bool>> {
        loop {
            let chunks = bits.div_ceil(CHUNK_BITS);
            let digits = numbers.iter().flat_map(|number| {
                let number = number & (u128::MAX >> (128 - bits));
                (0..chunks).map(move |chunk| (number >> (CHUNK_BITS * chunk)) as u8 % CHOICES as u8)
            });
            let digits: Vec<u8> = digits.collect();
            let shares = if self.is_client() {
                self.pick(&digits).await?
            } else {
                self.tabulate(&digits).await?
            };
            if chunks == 1 {
                return Ok(shares);
            }
            let flip = !self.is_client();
            let number = |shares: &[bool]| {
                shares.iter().fold(0, |high, share| high << 1 | u128::from(share ^ flip))
            };
            (numbers, bits) = (shares.chunks(chunks).map(number).collect(), chunks);
        }
    }

    async fn pick(&mut self, digits: &[u8]) -> Result<Vec<bool>> {
        let mut pads = Vec::with_capacity(digits.len());
        for digits in digits.chunks(STEP) {
            let codewords: Vec<_> = digits.iter().map(|digit| CODE[usize::from(*digit)]).collect();
            let rows = self.conversation.write(|message| self.receiver.extend(&codewords, message));
            pads.extend(rows.pads(&[[0; 2]], 1).into_iter().map(|pad| pad & 1 == 1));
        }
        let picks = self.conversation.read(packed_bytes(digits.len(), CHOICES as u32), |tables| {
            let tables = tables.packed(digits.len(), CHOICES as u32)?;
            Ok(tables
                .zip(digits)
                .zip(pads)
                .map(|((table, digit), pad)| (table >> digit & 1 == 1) ^ pad)
                .collect())
        });
        picks.await
    }

    async fn tabulate(&mut self, digits: &[u8]) -> Result<Vec<bool>> {
        let (masks, delta) = (self.random_bits(digits.len()), self.sender.delta::<2>());
        let offsets = CODE.map(|word| [word[0] & delta[0], word[1] & delta[1]]);
        for (digits, masks) in digits.chunks(STEP).zip(masks.chunks(STEP)) {
            let rows = self
                .conversation
                .read(32 * digits.len(), |matrix| self.sender.extend::<2>(digits.len(), matrix))
                .await?;
            let pads = rows.pads(&offsets, 1);
            let tables =
                pads.chunks(CHOICES).zip(digits).zip(masks).map(|((pads, digit), mask)| {
                    let pads = pads.iter().rfold(0, |high, pad| high << 1 | (*pad as u16 & 1));
                    u64::from(pads ^ (1 << digit) ^ u16::from(*mask).wrapping_neg())
                });
            self.conversation.write(|message| _ = message.packed(tables, CHOICES as u32));
        }
        Ok(masks)
    }
}

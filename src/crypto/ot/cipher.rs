//! AES-128 on 128-bit words, and the hash that turns a row of the extension into pads.

use aes::Aes128Enc;
use aes::cipher::{Array, BlockCipherEncrypt, KeyInit};

use super::Row;

/// It uses the processor's AES instructions where it finds them.
pub(crate) struct Cipher(Aes128Enc);

impl Cipher {
    pub fn new(key: [u8; 16]) -> Self {
        Self(Aes128Enc::new(&Array::from(key)))
    }

    /// Encrypts each word, as little-endian bytes.
    pub fn encrypt(&self, words: &mut [u128]) {
        words.iter_mut().for_each(|word| *word = word.to_le());
        self.0
            .encrypt_blocks(Array::cast_slice_from_core_mut(
                bytemuck::cast_slice_mut::<_, [u8; 16]>(words),
            ));
        words.iter_mut().for_each(|word| *word = u128::from_le(*word));
    }

    /// Each value of 32 bytes, chained down to one word.
    pub fn chain<'a>(&self, values: impl Iterator<Item = &'a [u8; 32]> + Clone) -> Vec<u128> {
        let half = |value: &[u8; 32], half: usize| u128::from_le_bytes(value.as_chunks().0[half]);
        let mut words: Vec<_> = values.clone().map(|value| half(value, 0)).collect();
        self.encrypt(&mut words);
        words.iter_mut().zip(values).for_each(|(word, value)| *word ^= half(value, 1));
        self.encrypt(&mut words);
        words
    }

    /// Fills `words` with the counter-mode stream from block `first` on.
    pub fn stream(&self, first: u64, words: &mut [u128]) {
        words.iter_mut().zip(first..).for_each(|(word, counter)| *word = counter.into());
        self.encrypt(words);
    }
}

/// A tweakable correlation-robust hash under a public AES key (Guo, Katz, Wang and Yu, 2020):
/// `π(π(x) ⊕ tweak) ⊕ π(x)`, after a wider row has been chained down to one word `x`.
///
/// The key changes every few transfers, so that an attack on many at once gains little.
#[derive(Clone, Copy)]
pub(crate) struct RowHash(pub u128);

const TRANSFERS_PER_KEY: u64 = 64;

impl RowHash {
    /// `words` pads for each row and each of the `offsets` that it is XORed with, in turn. A
    /// row comes with its transfer's number; those should rise, and may repeat.
    pub fn pads<const W: usize>(
        self,
        rows: impl Iterator<Item = (u64, Row<W>)>,
        offsets: &[Row<W>],
        words: usize,
    ) -> Vec<u128> {
        let rows: Vec<_> = rows.collect();
        let (mut pads, mut states) = (vec![0; rows.len() * offsets.len() * words], Vec::new());
        let mut rest = &mut pads[..];
        for group in rows.chunk_by(|a, b| a.0 / TRANSFERS_PER_KEY == b.0 / TRANSFERS_PER_KEY) {
            let cipher =
                Cipher::new((self.0 ^ u128::from(group[0].0 / TRANSFERS_PER_KEY)).to_le_bytes());
            states.clear();
            states.resize(group.len() * offsets.len(), 0u128);
            for word in 0..W {
                for (states, (_, row)) in states.chunks_exact_mut(offsets.len()).zip(group) {
                    states
                        .iter_mut()
                        .zip(offsets)
                        .for_each(|(state, offset)| *state ^= row[word] ^ offset[word]);
                }
                cipher.encrypt(&mut states);
            }
            let pads = rest.split_off_mut(..states.len() * words).expect("room for every pad");
            let by_row = pads
                .chunks_exact_mut(offsets.len() * words)
                .zip(states.chunks_exact(offsets.len()));
            for ((pads, states), (number, _)) in by_row.zip(group) {
                for word in 0..words {
                    let tweak = u128::from(*number) << 64 | word as u128;
                    states
                        .iter()
                        .enumerate()
                        .for_each(|(at, state)| pads[at * words + word] = state ^ tweak);
                }
            }
            cipher.encrypt(pads);
            for word in 0..words {
                states.iter().enumerate().for_each(|(at, state)| pads[at * words + word] ^= state);
            }
        }
        pads
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cipher_is_that_of_fips_197() {
        let mut block = [0x00112233_44556677_8899aabb_ccddeeff_u128.swap_bytes()];
        Cipher::new(std::array::from_fn(|i| i as u8)).encrypt(&mut block);
        assert_eq!(block[0].swap_bytes(), 0x69c4e0d8_6a7b0430_d8cdb780_70b4c55a);
    }

    #[test]
    fn a_pad_depends_on_its_row_its_number_and_its_place_alone() {
        let rows = [(1, [5, 6]), (1, [5, 7]), (1, [4, 6]), (2, [5, 6]), (65, [5, 6])];
        let mut pads = RowHash(3).pads(rows.into_iter(), &[[0; 2]], 2);
        assert_eq!(RowHash(3).pads(rows[3..4].iter().copied(), &[[0; 2]], 1), [pads[6]]);
        pads.sort();
        pads.dedup();
        assert_eq!(pads.len(), 10);
    }
}

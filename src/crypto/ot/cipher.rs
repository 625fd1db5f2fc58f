//! AES-128 on 128-bit words, and the hash that turns a row of the extension into pads.

use aes::Aes128Enc;
use aes::cipher::{Array, BlockCipherEncrypt, KeyInit};

use super::Row;
#[cfg(target_arch = "x86_64")]
use super::wide_aes::WideAes;
use crate::crypto::random::random;

/// It uses the widest AES instructions that it finds.
pub(crate) struct Cipher(Engine);

#[allow(clippy::large_enum_variant, reason = "a process only ever has one of them")]
enum Engine {
    #[cfg(target_arch = "x86_64")]
    Wide(WideAes),
    Portable(Aes128Enc),
}

impl Cipher {
    pub fn new(key: [u8; 16]) -> Self {
        #[cfg(target_arch = "x86_64")]
        if let Some(wide) = WideAes::available(key).next() {
            return Self(Engine::Wide(wide));
        }
        Self::portable(key)
    }

    fn portable(key: [u8; 16]) -> Self {
        Self(Engine::Portable(Aes128Enc::new(&Array::from(key))))
    }

    /// Encrypts each word, as little-endian bytes.
    pub fn encrypt(&self, words: &mut [u128]) {
        match &self.0 {
            #[cfg(target_arch = "x86_64")]
            Engine::Wide(wide) => wide.encrypt(None, words),
            Engine::Portable(cipher) => {
                words.iter_mut().for_each(|word| *word = word.to_le());
                let blocks = bytemuck::cast_slice_mut::<_, [u8; 16]>(words);
                cipher.encrypt_blocks(Array::cast_slice_from_core_mut(blocks));
                words.iter_mut().for_each(|word| *word = u128::from_le(*word));
            }
        }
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
        #[cfg(target_arch = "x86_64")]
        if let Engine::Wide(wide) = &self.0 {
            return wide.encrypt(Some(first), words);
        }
        words.iter_mut().zip(first..).for_each(|(word, counter)| *word = counter.into());
        self.encrypt(words);
    }

    /// Many fresh random words, faster than the system gives them.
    pub fn random_words(count: usize) -> Vec<u128> {
        let mut words = vec![0; count];
        Self::new(random()).stream(0, &mut words);
        words
    }

    /// Replaces each word `x` by `π(π(x) ⊕ tweak) ⊕ π(x)`, the hash of [`RowHash`]. `tweak` is
    /// given the word's position.
    #[inline]
    pub fn hash(&self, words: &mut [u128], tweak: impl Fn(usize) -> u128) {
        const STEP: usize = 256;
        let mut outer = [0; STEP];
        for (step, words) in words.chunks_mut(STEP).enumerate() {
            let outer = &mut outer[..words.len()];
            self.encrypt(words);
            for (at, (outer, inner)) in outer.iter_mut().zip(&*words).enumerate() {
                *outer = inner ^ tweak(step * STEP + at);
            }
            self.encrypt(outer);
            words.iter_mut().zip(outer).for_each(|(word, outer)| *word ^= *outer);
        }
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
    #[cfg(target_arch = "x86_64")]
    fn every_width_agrees_with_the_portable_cipher() {
        for length in 0..100 {
            let key = crate::crypto::hash::hash("test", &[&[length]]);
            let run = |cipher: Cipher| {
                let mut words = vec![1; length.into()];
                cipher.stream((1 << 32) - 50, &mut words);
                let stream = words.clone();
                cipher.encrypt(&mut words);
                (stream, words)
            };
            for wide in WideAes::available(key) {
                assert_eq!(run(Cipher(Engine::Wide(wide))), run(Cipher::portable(key)));
            }
        }
    }

    #[test]
    fn many_words_at_once_are_hashed_as_each_alone() {
        let cipher = Cipher::new([7; 16]);
        let encrypted = |word| {
            let mut alone = [word];
            cipher.encrypt(&mut alone);
            alone[0]
        };
        let mut words: Vec<u128> = (0..700).map(|word| word / 2).collect();
        cipher.hash(&mut words, |at| at as u128);
        for (at, word) in (0..).zip(words) {
            assert_eq!(word, encrypted(encrypted(at / 2) ^ at) ^ encrypted(at / 2));
        }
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

//! AES in x86-64's wide vector registers. It is tested against the `aes` crate.

#![allow(unsafe_code)]

use std::arch::x86_64::*;

use bytemuck::cast;

/// The round keys of AES-128, and proof that this processor encrypts so many words at once.
///
/// The `aes` crate finds these instructions too, but takes four times as long with them.
pub(super) struct WideAes([__m128i; 11], usize);

impl WideAes {
    /// Widest first.
    pub fn available(key: [u8; 16]) -> impl Iterator<Item = Self> {
        let two = is_x86_feature_detected!("aes")
            && is_x86_feature_detected!("vaes")
            && is_x86_feature_detected!("avx2");
        let four = two && is_x86_feature_detected!("avx512f");
        let found = [(4, four), (2, two)].into_iter().filter(|(_, has)| *has);
        // SAFETY: the instructions were found.
        found.map(move |(words, _)| Self(unsafe { round_keys(key) }, words))
    }

    /// Encrypts the words, or in their place the numbers from `counter` on.
    #[inline]
    pub fn encrypt(&self, counter: Option<u64>, words: &mut [u128]) {
        // SAFETY: `available` made this value, having found the instructions for its width.
        unsafe {
            match self.1 {
                4 => encrypt_fours(&self.0, counter, words),
                _ => encrypt_twos(&self.0, counter, words),
            }
        }
    }
}

#[target_feature(enable = "aes")]
fn round_keys(key: [u8; 16]) -> [__m128i; 11] {
    let mut keys = [cast(key); 11];
    for (round, constant) in [1, 2, 4, 8, 16, 32, 64, 128, 0x1b, 0x36].into_iter().enumerate() {
        let last = _mm_shuffle_epi32::<0xff>(_mm_aeskeygenassist_si128::<0>(keys[round]));
        let sums = _mm_xor_si128(keys[round], _mm_slli_si128::<4>(keys[round]));
        let sums = _mm_xor_si128(sums, _mm_slli_si128::<8>(sums));
        keys[round + 1] = _mm_xor_si128(sums, _mm_xor_si128(last, _mm_set1_epi32(constant)));
    }
    keys
}

/// Defines `encrypt` for one width. Eight vectors at a time keep the AES units busy.
macro_rules! encrypt {
    ($name:ident, $features:literal, $words:literal, $vector:ty, $spread:ident, $add:ident, $xor:ident, $round:ident, $last:ident) => {
        #[target_feature(enable = $features)]
        fn $name(keys: &[__m128i; 11], counter: Option<u64>, words: &mut [u128]) {
            let first = u128::from(counter.unwrap_or(0));
            let mut next = cast(std::array::from_fn::<_, $words, _>(|at| first + at as u128));
            let (whole, rest) = words.as_chunks_mut::<{ 8 * $words }>();
            let mut padded = [[0; 8 * $words]];
            padded[0][..rest.len()].copy_from_slice(rest);
            for runs in [whole, &mut padded[..usize::from(!rest.is_empty())]] {
                for run in runs {
                    let (mut states, key): ([$vector; 8], _) = (cast(*run), $spread(keys[0]));
                    for state in &mut states {
                        *state = $xor(if counter.is_some() { next } else { *state }, key);
                        next = $add(next, cast([$words as u128; $words]));
                    }
                    for key in &keys[1..10] {
                        for state in &mut states {
                            *state = $round(*state, $spread(*key));
                        }
                    }
                    for state in &mut states {
                        *state = $last(*state, $spread(keys[10]));
                    }
                    *run = cast(states);
                }
            }
            rest.copy_from_slice(&padded[0][..rest.len()]);
        }
    };
}

encrypt!(
    encrypt_fours,
    "avx512f,vaes",
    4,
    __m512i,
    _mm512_broadcast_i32x4,
    _mm512_add_epi64,
    _mm512_xor_si512,
    _mm512_aesenc_epi128,
    _mm512_aesenclast_epi128
);
encrypt!(
    encrypt_twos,
    "avx2,vaes",
    2,
    __m256i,
    _mm256_broadcastsi128_si256,
    _mm256_add_epi64,
    _mm256_xor_si256,
    _mm256_aesenc_epi128,
    _mm256_aesenclast_epi128
);

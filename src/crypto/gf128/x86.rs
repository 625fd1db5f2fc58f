//! Words of 128 bits in x86-64's vector registers: XOR and carry-less multiplication.
//!
//! Each has a portable twin, against which it is tested.

#![allow(unsafe_code)]

use std::arch::x86_64::*;
use std::ops::{BitAnd, BitXor};

use bytemuck::cast;

use super::{OVERFLOW, mul};

/// A word in one vector register, where the compiler would keep a `u128` in two plain ones.
#[derive(Clone, Copy)]
pub(crate) struct Register(__m128i);

impl Register {
    #[inline(always)]
    pub fn new(word: u128) -> Self {
        Self(cast(word))
    }

    #[inline(always)]
    pub fn word(self) -> u128 {
        cast(self.0)
    }

    #[inline(always)]
    pub fn swap_halves(self) -> Self {
        // SAFETY: every x86-64 processor has SSE2.
        Self(unsafe { _mm_shuffle_epi32::<0x4e>(self.0) })
    }
}

impl BitXor for Register {
    type Output = Self;

    #[inline(always)]
    fn bitxor(self, other: Self) -> Self {
        // SAFETY: every x86-64 processor has SSE2.
        Self(unsafe { _mm_xor_si128(self.0, other.0) })
    }
}

impl BitAnd for Register {
    type Output = Self;

    #[inline(always)]
    fn bitand(self, other: Self) -> Self {
        // SAFETY: every x86-64 processor has SSE2.
        Self(unsafe { _mm_and_si128(self.0, other.0) })
    }
}

/// Proof that this processor multiplies without carries, in so many words at once.
#[derive(Clone, Copy)]
pub(super) struct Multiplier(usize);

impl Multiplier {
    /// Widest first.
    pub fn available() -> impl Iterator<Item = Self> {
        let one = is_x86_feature_detected!("pclmulqdq");
        let two = one && is_x86_feature_detected!("vpclmulqdq") && is_x86_feature_detected!("avx2");
        let four = two && is_x86_feature_detected!("avx512f");
        [(4, four), (2, two), (1, one)]
            .into_iter()
            .filter(|(_, has)| *has)
            .map(|(words, _)| Self(words))
    }

    pub fn add_multiples(self, sums: &mut [u128], factor: u128, words: &[u128]) {
        let whole = words.len() - words.len() % self.0;
        // SAFETY: `available` made this value, having found the instructions for its width and
        // for one word.
        unsafe {
            match self.0 {
                4 => in_fours(sums, factor, words),
                2 => in_twos(sums, factor, words),
                _ => singly(sums, factor, words),
            }
            singly(&mut sums[whole..], factor, &words[whole..]);
        }
    }
}

/// Defines `add_multiples` for the words that fill whole vectors.
macro_rules! add_multiples {
    ($name:ident, $features:literal, $words:literal, $clmul:ident, $xor:ident, $interleave:ident) => {
        #[target_feature(enable = $features)]
        fn $name(sums: &mut [u128], factor: u128, words: &[u128]) {
            // A word's high half is multiplied by `factor · x^64`, which leaves 192 bits.
            let shifted = mul(factor, 1 << 64);
            let [factor, shifted, overflow] =
                [factor, shifted, OVERFLOW].map(|word| [word; $words]);
            let (factor, shifted, overflow) = (cast(factor), cast(shifted), cast(overflow));
            let sums = sums.as_chunks_mut::<$words>().0;
            for (sum, word) in sums.iter_mut().zip(words.as_chunks::<$words>().0) {
                let word = cast(*word);
                let low = $xor($clmul::<0x00>(word, factor), $clmul::<0x01>(word, shifted));
                let high = $xor($clmul::<0x10>(word, factor), $clmul::<0x11>(word, shifted));
                let raised = $interleave(cast([0u128; $words]), high);
                let product = $xor($xor(low, raised), $clmul::<0x01>(high, overflow));
                *sum = cast($xor(cast(*sum), product));
            }
        }
    };
}

add_multiples!(
    in_fours,
    "avx512f,vpclmulqdq",
    4,
    _mm512_clmulepi64_epi128,
    _mm512_xor_si512,
    _mm512_unpacklo_epi64
);
add_multiples!(
    in_twos,
    "avx2,vpclmulqdq",
    2,
    _mm256_clmulepi64_epi128,
    _mm256_xor_si256,
    _mm256_unpacklo_epi64
);
add_multiples!(singly, "pclmulqdq", 1, _mm_clmulepi64_si128, _mm_xor_si128, _mm_unpacklo_epi64);

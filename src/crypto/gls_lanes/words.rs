//! Vectors of 64-bit words with carry-less multiplication: the kernel's only `unsafe`.

#![allow(unsafe_code)]

use std::arch::x86_64::*;
use std::ops::{BitAnd, BitXor};

/// One word for each of [`Self::LANES`] independent computations.
///
/// The types that have it are private to this file, and reach other code only through
/// [`Width::run`]. So a method runs only once its instructions have been found.
pub(super) trait Words: Copy + BitXor<Output = Self> + BitAnd<Output = Self> {
    const LANES: usize;

    fn load(words: &[u64; MOST_LANES]) -> Self;
    fn store(self) -> [u64; MOST_LANES];
    fn shift_left(self, bits: u32) -> Self;
    fn shift_right(self, bits: u32) -> Self;
    /// All ones in the lanes where the two are equal.
    fn equals(self, other: Self) -> Self;
    /// The 128-bit products of the even lanes, and of the odd lanes.
    fn products(self, other: Self) -> [Self; 2];
    /// The low words and the high words of such products, back in their lanes.
    fn halves(products: [Self; 2]) -> [Self; 2];
}

pub(super) const MOST_LANES: usize = 8;

/// Work that is generic over the vectors. Only what is inlined gets their instructions.
pub(super) trait Kernel {
    type Output;

    fn run<W: Words>(self) -> Self::Output;
}

/// Proof that this processor has one set of instructions.
#[derive(Clone, Copy)]
pub(super) struct Width(Instructions);

#[derive(Clone, Copy)]
enum Instructions {
    Avx512,
    Avx2,
}

impl Width {
    /// Widest first.
    pub fn available() -> impl Iterator<Item = Self> {
        let carry_less = is_x86_feature_detected!("vpclmulqdq") && is_x86_feature_detected!("avx2");
        let found = [
            (Instructions::Avx512, is_x86_feature_detected!("avx512f")),
            (Instructions::Avx2, true),
        ];
        found
            .into_iter()
            .filter(move |(_, has)| carry_less && *has)
            .map(|(instructions, _)| Self(instructions))
    }

    pub fn lanes(self) -> usize {
        match self.0 {
            Instructions::Avx512 => Avx512::LANES,
            Instructions::Avx2 => Avx2::LANES,
        }
    }

    pub fn run<K: Kernel>(self, kernel: K) -> K::Output {
        #[target_feature(enable = "avx512f,vpclmulqdq")]
        fn with_avx512<K: Kernel>(kernel: K) -> K::Output {
            kernel.run::<Avx512>()
        }

        #[target_feature(enable = "avx2,vpclmulqdq")]
        fn with_avx2<K: Kernel>(kernel: K) -> K::Output {
            kernel.run::<Avx2>()
        }

        // SAFETY: `available` made this value, having found these instructions.
        unsafe {
            match self.0 {
                Instructions::Avx512 => with_avx512(kernel),
                Instructions::Avx2 => with_avx2(kernel),
            }
        }
    }
}

macro_rules! words {
    ($name:ident($vector:ty; $lanes:literal): $load:ident, $store:ident, $xor:ident, $and:ident, $left:ident,
     $right:ident, $clmul:ident, $low:ident, $high:ident, $equals:expr) => {
        #[derive(Clone, Copy)]
        struct $name($vector);

        impl BitXor for $name {
            type Output = Self;

            #[inline(always)]
            fn bitxor(self, other: Self) -> Self {
                // SAFETY: the instructions were found; see `Words`.
                Self(unsafe { $xor(self.0, other.0) })
            }
        }

        impl BitAnd for $name {
            type Output = Self;

            #[inline(always)]
            fn bitand(self, other: Self) -> Self {
                // SAFETY: as above.
                Self(unsafe { $and(self.0, other.0) })
            }
        }

        impl Words for $name {
            const LANES: usize = $lanes;

            #[inline(always)]
            fn load(words: &[u64; MOST_LANES]) -> Self {
                // SAFETY: as above; the array is at least one vector long, and may be unaligned.
                Self(unsafe { $load(words.as_ptr().cast()) })
            }

            #[inline(always)]
            fn store(self) -> [u64; MOST_LANES] {
                let mut words = [0u64; MOST_LANES];
                // SAFETY: as for `load`.
                unsafe { $store(words.as_mut_ptr().cast(), self.0) };
                words
            }

            #[inline(always)]
            fn shift_left(self, bits: u32) -> Self {
                // SAFETY: the instructions were found.
                Self(unsafe { $left(self.0, _mm_cvtsi32_si128(bits as i32)) })
            }

            #[inline(always)]
            fn shift_right(self, bits: u32) -> Self {
                // SAFETY: as above.
                Self(unsafe { $right(self.0, _mm_cvtsi32_si128(bits as i32)) })
            }

            #[inline(always)]
            fn equals(self, other: Self) -> Self {
                // SAFETY: as above.
                Self(unsafe { $equals(self.0, other.0) })
            }

            #[inline(always)]
            fn products(self, other: Self) -> [Self; 2] {
                // SAFETY: as above.
                unsafe {
                    [Self($clmul::<0x00>(self.0, other.0)), Self($clmul::<0x11>(self.0, other.0))]
                }
            }

            #[inline(always)]
            fn halves([even, odd]: [Self; 2]) -> [Self; 2] {
                // SAFETY: as above.
                unsafe { [Self($low(even.0, odd.0)), Self($high(even.0, odd.0))] }
            }
        }
    };
}

#[inline]
#[target_feature(enable = "avx512f")]
fn equal_lanes(a: __m512i, b: __m512i) -> __m512i {
    _mm512_maskz_set1_epi64(_mm512_cmpeq_epi64_mask(a, b), -1)
}

words!(Avx512(__m512i; 8): _mm512_loadu_si512, _mm512_storeu_si512, _mm512_xor_si512, _mm512_and_si512,
    _mm512_sll_epi64, _mm512_srl_epi64, _mm512_clmulepi64_epi128, _mm512_unpacklo_epi64,
    _mm512_unpackhi_epi64, equal_lanes);
words!(Avx2(__m256i; 4): _mm256_loadu_si256, _mm256_storeu_si256, _mm256_xor_si256, _mm256_and_si256,
    _mm256_sll_epi64, _mm256_srl_epi64, _mm256_clmulepi64_epi128, _mm256_unpacklo_epi64,
    _mm256_unpackhi_epi64, _mm256_cmpeq_epi64);

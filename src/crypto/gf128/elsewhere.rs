//! What stands in for a vector register on other processors than x86-64.

use std::ops::{BitAnd, BitXor};

#[derive(Clone, Copy)]
pub(crate) struct Register(u128);

impl Register {
    #[inline(always)]
    pub fn new(word: u128) -> Self {
        Self(word)
    }

    #[inline(always)]
    pub fn word(self) -> u128 {
        self.0
    }

    #[inline(always)]
    pub fn swap_halves(self) -> Self {
        Self(self.0.rotate_left(64))
    }
}

impl BitXor for Register {
    type Output = Self;

    #[inline(always)]
    fn bitxor(self, other: Self) -> Self {
        Self(self.0 ^ other.0)
    }
}

impl BitAnd for Register {
    type Output = Self;

    #[inline(always)]
    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

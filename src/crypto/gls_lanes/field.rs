//! GF(2^254) in every lane: pairs `a + b·u` with `u² = u + 1`, over the polynomials in `z`
//! modulo `z^127 + z^63 + 1`.
//!
//! Halves are kept to 128 bits, modulo `z` times that polynomial, which makes for the
//! cheapest reduction: `z^128 = z^64 + z`.

use std::ops::{Add, Mul};

use super::words::{MOST_LANES, Words};

/// A number of the half field: its low word and its high word.
#[derive(Clone, Copy)]
struct Half<W>(W, W);

/// A product of halves, not reduced: the partial products of weights 1, z^64 and z^128.
#[derive(Clone, Copy)]
struct Product<W>([W; 2], [W; 2], [W; 2]);

#[derive(Clone, Copy)]
pub(super) struct Element<W>(Half<W>, Half<W>);

#[inline(always)]
fn xor<W: Words>(a: [W; 2], b: [W; 2]) -> [W; 2] {
    [a[0] ^ b[0], a[1] ^ b[1]]
}

impl<W: Words> Half<W> {
    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        Self(self.0 ^ other.0, self.1 ^ other.1)
    }

    /// Karatsuba's three products; the middle one still holds the other two.
    #[inline(always)]
    fn times(self, other: Self) -> Product<W> {
        Product(
            self.0.products(other.0),
            (self.0 ^ self.1).products(other.0 ^ other.1),
            self.1.products(other.1),
        )
    }

    #[inline(always)]
    fn square(self) -> Self {
        let (low, high) = (W::halves(self.0.products(self.0)), W::halves(self.1.products(self.1)));
        Self::reduce(low[0], low[1], high[0], high[1])
    }

    /// Times `1 + z^power`, for a power below 63.
    #[inline(always)]
    fn times_binomial(self, power: u32) -> Self {
        let over = self.1.shift_right(64 - power);
        let high = self.1.shift_left(power) ^ self.0.shift_right(64 - power) ^ over;
        self.plus(Self(self.0.shift_left(power) ^ over.shift_left(1), high))
    }

    /// Of a polynomial of 255 bits, in four words.
    #[inline(always)]
    fn reduce(first: W, second: W, third: W, fourth: W) -> Self {
        let third = third ^ fourth;
        Self(
            first ^ third.shift_left(1),
            second ^ fourth.shift_left(1) ^ third ^ third.shift_right(63),
        )
    }
}

impl<W: Words> Product<W> {
    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        Self(xor(self.0, other.0), xor(self.1, other.1), xor(self.2, other.2))
    }

    #[inline(always)]
    fn reduce(self) -> Half<W> {
        let (low, middle, high) =
            (W::halves(self.0), W::halves(xor(xor(self.0, self.1), self.2)), W::halves(self.2));
        Half::reduce(low[0], low[1] ^ middle[0], middle[1] ^ high[0], high[1])
    }
}

impl<W: Words> Element<W> {
    /// From four words in each lane: those of `a` and then of `b`, low ones first.
    #[inline(always)]
    pub fn load(words: &[[u64; MOST_LANES]; 4]) -> Self {
        Self(
            Half(W::load(&words[0]), W::load(&words[1])),
            Half(W::load(&words[2]), W::load(&words[3])),
        )
    }

    /// A half may have its top bit set.
    #[inline(always)]
    pub fn store(self) -> [[u64; MOST_LANES]; 4] {
        [self.0.0.store(), self.0.1.store(), self.1.0.store(), self.1.1.store()]
    }

    /// The same small polynomial in every lane.
    #[inline(always)]
    pub fn constant(bits: u64) -> Self {
        Self::load(&[[bits; MOST_LANES], [0; MOST_LANES], [0; MOST_LANES], [0; MOST_LANES]])
    }

    #[inline(always)]
    pub fn square(self) -> Self {
        let b = self.1.square();
        Self(self.0.square().plus(b), b)
    }

    #[inline(always)]
    pub fn times_u(self) -> Self {
        Self(self.1, self.0.plus(self.1))
    }

    /// `u²` is `u + 1`.
    #[inline(always)]
    pub fn times_u_squared(self) -> Self {
        Self(self.0.plus(self.1), self.0)
    }

    #[inline(always)]
    pub fn times_binomial(self, power: u32) -> Self {
        Self(self.0.times_binomial(power), self.1.times_binomial(power))
    }

    /// The power 2^127, which swaps `u` and `u + 1`.
    #[inline(always)]
    pub fn conjugate(self) -> Self {
        Self(self.0.plus(self.1), self.1)
    }

    /// Zero in the lanes where `mask` is.
    #[inline(always)]
    pub fn masked(self, mask: W) -> Self {
        Self(Half(self.0.0 & mask, self.0.1 & mask), Half(self.1.0 & mask, self.1.1 & mask))
    }
}

impl<W: Words> Add for Element<W> {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self(self.0.plus(other.0), self.1.plus(other.1))
    }
}

impl<W: Words> Mul for Element<W> {
    type Output = Self;

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        let (low, high) = (self.0.times(other.0), self.1.times(other.1));
        let both = self.0.plus(self.1).times(other.0.plus(other.1));
        Self(low.plus(high).reduce(), low.plus(both).reduce())
    }
}

//! Discrete Laplace noise, drawn in fixed time and with no floating point.
//!
//! The noise is `k` with probability proportional to `q^|k|`, where `q = exp(-ε / sensitivity)`.
//! That is the difference of two geometric numbers, and the binary digits of a geometric number
//! are independent: digit `i` is 1 with probability `q^(2^i) / (1 + q^(2^i))`. So a draw makes one
//! comparison for each digit, whatever its size turns out to be. The usual exact sampler loops
//! for longer the larger its result, which would show the noise to anyone with a clock.
//!
//! `ε / sensitivity` is rounded down to 120 bits. For that rate the probabilities are right to 110
//! bits, and digits less likely than 2^-120 are left out. A draw is therefore within 2^-100 of the
//! exact distribution, for an ε that is no larger than the one given.

use ethnum::U256;

use crate::crypto::random::Generator;

/// Real numbers are kept as multiples of 2^-120, so that a product of two fits 256 bits.
const FRACTION_BITS: u32 = 120;
const ONE: U256 = U256::new(1 << FRACTION_BITS);
/// `exp(-84)` is below 2^-120.
const NEGLIGIBLE_EXPONENT: U256 = U256::new(84 << FRACTION_BITS);

#[derive(Clone, Debug)]
pub(super) struct Laplace {
    /// For each digit, lowest first, how many of the 2^128 random words make it 1.
    thresholds: Vec<u128>,
    scale: f64,
}

impl Laplace {
    /// `sensitivity / epsilon` must be below 2^54.
    pub fn new(epsilon: f64, sensitivity: u64) -> Self {
        let scale = sensitivity as f64 / epsilon;
        assert!(scale > 0.0 && scale < 2f64.powi(54), "the noise fits 64 bits");
        // Both steps round down, which is towards more noise.
        let epsilon = U256::new((epsilon * 2f64.powi(96)) as u128) << (FRACTION_BITS - 96);
        let rate = epsilon / U256::from(sensitivity);
        let exponents = (0..).map(|digit: u32| rate << digit);
        let thresholds =
            exponents.take_while(|exponent| *exponent < NEGLIGIBLE_EXPONENT).map(|x| {
                let odds = exp_of_negated(x);
                ((odds << 128u32) / (ONE + odds)).as_u128()
            });
        Self { thresholds: thresholds.collect(), scale }
    }

    /// The sensitivity over ε.
    pub fn scale(&self) -> f64 {
        self.scale
    }

    /// Every draw is smaller than this in size.
    pub fn limit(&self) -> u64 {
        1 << self.thresholds.len()
    }

    pub fn sample(&self, generator: &mut Generator) -> i64 {
        self.geometric(generator) - self.geometric(generator)
    }

    fn geometric(&self, generator: &mut Generator) -> i64 {
        let digits = self.thresholds.iter().enumerate().map(|(digit, threshold)| {
            // The borrow of a subtraction, since a comparison might be compiled to a branch.
            let word = u128::from_le_bytes(generator.array());
            let borrow =
                (!word & threshold | !(word ^ threshold) & word.wrapping_sub(*threshold)) >> 127;
            (std::hint::black_box(borrow) as i64) << digit
        });
        digits.sum()
    }

    #[cfg(test)]
    pub fn thresholds(&self) -> &[u128] {
        &self.thresholds
    }
}

/// `exp(-x)` for `x` below 128: the series for `x / 128`, squared seven times.
fn exp_of_negated(x: U256) -> U256 {
    const HALVINGS: u32 = 7;
    let small = x >> HALVINGS;
    let (mut sum, mut term) = (ONE, ONE);
    for power in 1..40u128 {
        term = ((term * small) >> FRACTION_BITS) / power;
        sum = if power % 2 == 1 { sum - term } else { sum + term };
    }
    (0..HALVINGS).fold(sum, |root, _| (root * root) >> FRACTION_BITS)
}

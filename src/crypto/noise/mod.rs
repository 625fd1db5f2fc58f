//! The arithmetic of differential privacy: how far one key can move a total, the noise that
//! hides it, and the margin that the noise leaves.
//!
//! A total is counted in whole *steps*. A key's value is clamped to its bounds and rounded to a
//! step, at random and without bias. It is then written as bits of fixed, signed weights, all
//! zero for a key that does not match. Whatever those bits are set to, one key moves the total
//! by at most the sum of the weights' sizes, and the noise is calibrated to that sum.

mod laplace;
#[cfg(test)]
mod tests;

use ethnum::I256;

use super::random::Generator;
use laplace::Laplace;

/// A margin fails to hold in one answer of so many.
const ONE_MISS_IN: f64 = 20.0;
/// A value that is rounded at all keeps between so many bits.
const PRECISION_BITS: std::ops::RangeInclusive<u32> = 12..=32;

/// How one total is bounded, rounded and hidden. Both parties derive it from public numbers.
#[derive(Clone, Debug)]
pub(crate) struct Mechanism {
    low: I256,
    high: I256,
    /// From the least that a key adds to the most, in the column's units. A key that does not
    /// match adds zero, so this span always holds zero.
    span: I256,
    /// A step is `span / divisions` units.
    divisions: u64,
    steps_per_unit: f64,
    /// How many steps zero lies above the least value.
    zero: u64,
    /// How many steps the greatest value lies above the least.
    sensitivity: u64,
    terms: u64,
    noise: Laplace,
}

/// The 95% margin, in the column's units, of a total whose keys each add `low..=high` and which
/// has `epsilon` to itself. Rounding can make a query's own margin up to 1% wider.
pub fn margin(low: I256, high: I256, epsilon: f64) -> I256 {
    whole(exact_margin(span(low, high).as_f64() / epsilon))
}

impl Mechanism {
    /// For a total of at most `terms` values in `low..=high`: one for each key, or for each of
    /// its days. The bounds must fit an `i128`.
    ///
    /// One term costs `epsilon / parts`. So `parts` is the number of terms, in all of a query's
    /// totals, that one key can move.
    pub fn new(low: I256, high: I256, epsilon: f64, parts: u64, terms: u64) -> Self {
        let span = span(low, high);
        // Rounding's standard deviation is at most √terms / 2 steps, and the noise's is
        // √2 · steps / ε. So with 3 ε √terms steps, the first is under an eighth of the second.
        let wanted_steps = 3.0 * epsilon / parts as f64 * (terms as f64).sqrt();
        let wanted_bits = (wanted_steps as u64).max(1).ilog2() + 1;
        let bits = wanted_bits.clamp(*PRECISION_BITS.start(), *PRECISION_BITS.end());
        // The total must fit 64 bits, with its sign and its noise.
        let bits = bits.min(60 - terms.max(1).ilog2());
        // Zero must fall on a step, so bounds on both sides of it may need one step more.
        let most_divisions = (1u64 << bits) - 1 - u64::from(low < 0 && high > 0);
        let divisions = span.min(most_divisions.into()).as_u64();
        let steps_to = |units: I256| (units * I256::from(divisions) + span - 1) / span;
        let zero = steps_to(-low.min(I256::ZERO)).as_u64();
        let sensitivity = (zero + steps_to(high.max(I256::ZERO)).as_u64()).max(1);
        let noise = Laplace::new(epsilon, sensitivity * parts);
        let steps_per_unit = divisions as f64 / span.as_f64();
        Self { low, high, span, divisions, steps_per_unit, zero, sensitivity, terms, noise }
    }

    /// The bits in which a value is written.
    pub fn value_bits(&self) -> u32 {
        self.sensitivity.ilog2() + 1
    }

    /// What each bit of [`Self::encode`] adds to the total, in steps, lowest bit first.
    pub fn weights(&self) -> Vec<i64> {
        let (top, of_zero) = (self.value_bits() - 1, self.digits(self.zero));
        let weight = |bit: u32| {
            let size = if bit == top { self.top_weight() } else { 1 << bit } as i64;
            if of_zero >> bit & 1 == 1 { -size } else { size }
        };
        (0..=top).map(weight).collect()
    }

    /// A key's total, clamped and rounded, as the bits in which it differs from zero.
    pub fn encode(&self, units: I256, generator: &mut Generator) -> u64 {
        let units = units.clamp(self.low, self.high);
        let steps = if self.is_rounded() {
            // Floating point is off by under 2^-18 steps, and privacy does not rest on it.
            let dither = (generator.u64() >> 11) as f64 / (1u64 << 53) as f64;
            (units.as_i128() as f64 * self.steps_per_unit + self.zero as f64 + dither) as u64
        } else {
            self.zero.wrapping_add_signed(units.as_i64())
        };
        self.digits(steps.min(self.sensitivity)) ^ self.digits(self.zero)
    }

    /// The bits that hold any noisy total of an honest client's, with its sign.
    pub fn total_bits(&self) -> u32 {
        (self.terms.max(1) * self.sensitivity + self.noise.limit()).ilog2() + 2
    }

    /// Fresh noise, in steps.
    pub fn noise(&self, generator: &mut Generator) -> i64 {
        self.noise.sample(generator)
    }

    /// The nearest number of the column's units to a number of steps.
    pub fn units(&self, steps: i64) -> I256 {
        let (steps, divisions) = (I256::from(steps), I256::from(self.divisions));
        let (per_step, rest) = (self.span / divisions, self.span % divisions);
        let of_rest = (steps * rest + divisions / 2).div_euclid(divisions);
        steps.saturating_mul(per_step).saturating_add(of_rest)
    }

    /// At least 95% of answers are within so many units of the total of the clamped values.
    pub fn margin(&self) -> I256 {
        let scale = self.noise.scale();
        if !self.is_rounded() {
            return whole(exact_margin(scale));
        }
        // By Hoeffding's lemma, rounding widens a Laplace tail by its variance over twice the scale.
        let steps = tail_start(scale) + self.terms as f64 / 4.0 / (2.0 * scale);
        whole((steps * self.span.as_f64() / self.divisions as f64 + 0.5).ceil())
    }

    /// Whether a step is more than one unit.
    fn is_rounded(&self) -> bool {
        self.span > I256::from(self.divisions)
    }

    /// The top bit weighs just what brings all the weights to the sensitivity.
    fn top_weight(&self) -> u64 {
        self.sensitivity + 1 - (1 << (self.value_bits() - 1))
    }

    /// The bits whose unsigned weights add up to a number in `0..=sensitivity`.
    fn digits(&self, number: u64) -> u64 {
        let top = 1 << (self.value_bits() - 1);
        if number < top { number } else { top | (number - self.top_weight()) }
    }
}

fn span(low: I256, high: I256) -> I256 {
    (high.max(I256::ZERO) - low.min(I256::ZERO)).max(I256::ONE)
}

/// With `q = exp(-1 / scale)`, the noise is `t` or more in size with probability
/// `2 q^t / (1 + q)`. This is the `t`, whole or not, at which that is one in twenty.
fn tail_start(scale: f64) -> f64 {
    scale * (2.0 * ONE_MISS_IN / (1.0 + (-1.0 / scale).exp())).ln()
}

/// The least whole number that the noise exceeds at most once in twenty.
fn exact_margin(scale: f64) -> f64 {
    tail_start(scale).ceil() - 1.0
}

fn whole(number: f64) -> I256 {
    ethnum::AsI256::as_i256(number.min(2f64.powi(250)))
}

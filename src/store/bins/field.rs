//! Arithmetic on the polynomials of several bins side by side, one bin in each vector lane.
//!
//! Numbers modulo the 21-bit plaintext modulus are held, centred, in `f64` lanes. Products
//! stay below 2^41, so thousands add up exactly before one reduction, and every processor
//! gets the same result.

use bytemuck::{cast_slice, cast_slice_mut};
use pulp::Simd;

use crate::crypto::bgv::MODULUS;

/// Sums that are worked on together, so that none waits for its own last step.
const BLOCK: usize = 8;

/// Coefficients, lowest first; or one number for each point. A lane is a bin.
pub(super) type Column<S> = Vec<<S as Simd>::f64s>;

/// A polynomial that is ready to be multiplied by others: it has zeros on both sides, and starts
/// where a cache line does. A vector that straddles two lines takes twice as long to load.
pub(super) struct Factor {
    buffer: Vec<f64>,
    start: usize,
    length: usize,
}

#[repr(align(64))]
struct Aligned<T>(T);

/// Every method is inlined, or it would lose the instructions that `S` stands for.
#[derive(Clone, Copy)]
pub(super) struct Field<S>(pub S);

/// The least number that is not negative, of those that a reduced `value` stands for.
#[inline(always)]
pub(super) fn residue(value: f64) -> u32 {
    // Adding 1.5 · 2^52 leaves a whole number in the low bits, in two's complement.
    let value = (value + ROUND).to_bits() as i32;
    (value + (MODULUS as i32 & (value >> 31))) as u32
}

const ROUND: f64 = 6_755_399_441_055_744.0;

impl<S: Simd> Field<S> {
    /// The products must all have one length, and no factor may be empty.
    #[inline(always)]
    pub fn sum_of_products(self, pairs: &[(&Column<S>, &Column<S>)]) -> Column<S> {
        let length = pairs[0].0.len() + pairs[0].1.len() - 1;
        let mut sum = self.zeros(length.next_multiple_of(BLOCK));
        for (a, b) in pairs {
            self.add_product(&mut sum, a, &self.factor(b));
        }
        sum.truncate(length);
        self.reduce_all(&mut sum);
        sum
    }

    #[inline(always)]
    pub fn factor(self, polynomial: &[S::f64s]) -> Factor {
        let (numbers, margin) = (cast_slice::<_, f64>(polynomial), (BLOCK - 1) * S::F64_LANES);
        let mut buffer = Vec::<f64>::with_capacity(numbers.len() + 2 * margin + S::F64_LANES);
        let start = buffer.as_ptr().align_offset(size_of::<S::f64s>()) % S::F64_LANES;
        buffer.resize(start + margin, 0.0);
        buffer.extend_from_slice(numbers);
        buffer.resize(buffer.len() + margin, 0.0);
        Factor { buffer, start, length: polynomial.len() }
    }

    /// `sum += a · b`, not reduced. It may leave some rows of zeros at the end of `sum`.
    #[inline(always)]
    pub fn add_product(self, sum: &mut Column<S>, a: &[S::f64s], b: &Factor) {
        let length = (a.len() + b.length - 1).next_multiple_of(BLOCK);
        sum.resize(sum.len().max(length), self.0.splat_f64s(0.0));
        let padded = cast_slice::<_, S::f64s>(&b.buffer[b.start..]);
        for (number, block) in sum[..length].as_chunks_mut::<BLOCK>().0.iter_mut().enumerate() {
            // Coefficient `first + u` gains `a[i] · b[first + u - i]`.
            let (first, mut totals) = (number * BLOCK, *block);
            let (low, end) = ((first + 1).saturating_sub(b.length), a.len().min(first + BLOCK));
            let windows = padded[first + BLOCK - end..].array_windows::<BLOCK>();
            for (a, window) in a[low..end].iter().rev().zip(windows) {
                for u in 0..BLOCK {
                    totals[u] = self.multiply_add(*a, window[u], totals[u]);
                }
            }
            *block = totals;
        }
    }

    /// Each polynomial at each of `xs`. It is Horner's rule in `x^STEP`, which leaves one
    /// reduction for so many products.
    #[inline(always)]
    pub fn evaluate(self, polynomials: &[&Column<S>], xs: &[S::f64s]) -> Vec<Column<S>> {
        const STEP: usize = 24;
        let longest = polynomials.iter().map(|column| column.len()).max().unwrap_or(0);
        let mut values = vec![self.zeros(xs.len()); polynomials.len()];
        let mut aligned = Aligned([[self.0.splat_f64s(1.0); BLOCK]; STEP + 1]);
        let powers = &mut aligned.0;
        for (number, xs) in xs.chunks(BLOCK).enumerate() {
            for exponent in 0..STEP.min(longest) {
                for (u, x) in xs.iter().enumerate() {
                    powers[exponent + 1][u] = self.multiply(powers[exponent][u], *x);
                }
            }
            for (coefficients, values) in polynomials.iter().zip(&mut values) {
                let mut totals = [self.0.splat_f64s(0.0); BLOCK];
                for chunk in coefficients.chunks(STEP).rev() {
                    for u in 0..BLOCK {
                        totals[u] = self.0.mul_f64s(self.reduce(totals[u]), powers[STEP][u]);
                    }
                    for (coefficient, powers) in chunk.iter().zip(&*powers) {
                        for u in 0..BLOCK {
                            totals[u] = self.multiply_add(*coefficient, powers[u], totals[u]);
                        }
                    }
                }
                for (value, total) in values[number * BLOCK..].iter_mut().zip(totals) {
                    *value = self.reduce(total);
                }
            }
        }
        values
    }

    /// Divides a power series by one whose first coefficient is 1.
    #[inline(always)]
    pub fn divide(self, series: &mut [S::f64s], divisor: &[S::f64s]) {
        for exponent in 0..series.len() {
            series[exponent] = self.reduce(series[exponent]);
            let minus_term = self.0.neg_f64s(series[exponent]);
            for (higher, factor) in series[exponent + 1..].iter_mut().zip(&divisor[1..]) {
                *higher = self.multiply_add(minus_term, *factor, *higher);
            }
        }
    }

    /// The first `lengths[lane]` rows of each lane, last first; but no more than `most` of them.
    #[inline(always)]
    pub fn reversed(self, column: &[S::f64s], lengths: &[usize], most: usize) -> Column<S> {
        let mut reversed = self.zeros(lengths.iter().copied().max().unwrap_or(0).min(most));
        for (lane, length) in lengths.iter().enumerate() {
            for row in 0..most.min(*length) {
                *Self::cell(&mut reversed, row, lane) = Self::get(column, length - 1 - row, lane);
            }
        }
        reversed
    }

    /// Sets the rows of each lane from `counts[lane]` on.
    #[inline(always)]
    pub fn fill_unused(self, column: &mut [S::f64s], counts: &[usize], value: f64) {
        for lane in 0..S::F64_LANES {
            for row in counts.get(lane).copied().unwrap_or(0)..column.len() {
                *Self::cell(column, row, lane) = value;
            }
        }
    }

    #[inline(always)]
    pub fn get(column: &[S::f64s], row: usize, lane: usize) -> f64 {
        cast_slice(column)[row * S::F64_LANES + lane]
    }

    /// All the inverses for the price of one.
    #[inline(always)]
    pub fn invert_all(self, values: &mut [S::f64s]) {
        let (mut product, mut before) = (self.0.splat_f64s(1.0), Vec::with_capacity(values.len()));
        for value in values.iter() {
            before.push(product);
            product = self.multiply(product, *value);
        }
        let mut inverse = product;
        for bit in (0..(MODULUS - 2).ilog2()).rev() {
            inverse = self.multiply(inverse, inverse);
            if (MODULUS - 2) >> bit & 1 == 1 {
                inverse = self.multiply(inverse, product);
            }
        }
        for (value, before) in values.iter_mut().zip(before).rev() {
            (*value, inverse) = (self.multiply(inverse, before), self.multiply(inverse, *value));
        }
    }

    #[inline(always)]
    pub fn zeros(self, count: usize) -> Column<S> {
        vec![self.0.splat_f64s(0.0); count]
    }

    #[inline(always)]
    pub fn cell(column: &mut [S::f64s], row: usize, lane: usize) -> &mut f64 {
        &mut cast_slice_mut(column)[row * S::F64_LANES + lane]
    }

    /// Not reduced.
    #[inline(always)]
    pub fn multiply_add(self, a: S::f64s, b: S::f64s, c: S::f64s) -> S::f64s {
        self.0.mul_add_e_f64s(a, b, c)
    }

    #[inline(always)]
    pub fn multiply(self, a: S::f64s, b: S::f64s) -> S::f64s {
        self.reduce(self.0.mul_f64s(a, b))
    }

    #[inline(always)]
    pub fn reduce(self, value: S::f64s) -> S::f64s {
        // Adding and taking off 1.5 · 2^52 rounds to the nearest whole number.
        let (simd, modulus) = (self.0, f64::from(MODULUS));
        let round = simd.splat_f64s(ROUND);
        let shifted = self.multiply_add(value, simd.splat_f64s(1.0 / modulus), round);
        self.multiply_add(simd.sub_f64s(shifted, round), simd.splat_f64s(-modulus), value)
    }

    #[inline(always)]
    pub fn reduce_all(self, values: &mut [S::f64s]) {
        for value in values {
            *value = self.reduce(*value);
        }
    }
}

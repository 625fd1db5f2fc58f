//! Lagrange interpolation of many bins side by side, by a product tree.
//!
//! With `Z = Π (x - x_j)`, the interpolant is `Σ y_j / Z'(x_j) · Z / (x - x_j)`. The tree holds
//! polynomials reversed, as products of `1 - x_j·t`, so that a bin with fewer points than its
//! neighbours goes on with `x_j = 0`, which changes nothing.
//!
//! Numbers modulo the 21-bit plaintext modulus are held, centred, in `f64` lanes. Products
//! stay below 2^40, so thousands add up exactly before one reduction, and every processor
//! gets the same result.

use bytemuck::{cast_slice, cast_slice_mut};
use pulp::{Arch, Simd, WithSimd};

use super::table::BinTable;
use crate::crypto::bgv::MODULUS;

pub(super) const LANES: usize = 16;
/// Sums that are worked on together, so that none waits for its own last step.
const BLOCK: usize = 8;
const LEAF_POINTS: usize = 12;

/// One bundle of one bin: for each of its tags, a value for each polynomial.
pub(super) type Points<'a> = Vec<&'a [u32]>;

/// Coefficients, lowest first; or one number for each point. A lane is a bin.
type Column<S> = Vec<<S as Simd>::f64s>;

/// The tables of up to [`LANES`] bins. The first values of a bin's points must all differ.
pub(super) fn interpolate(bins: &[Points], polynomials: usize) -> Vec<BinTable> {
    Arch::new().dispatch(Job { bins, polynomials })
}

struct Job<'a> {
    bins: &'a [Points<'a>],
    polynomials: usize,
}

impl WithSimd for Job<'_> {
    type Output = Vec<BinTable>;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> Vec<BinTable> {
        let (width, most) = (S::F64_LANES, self.bins.iter().map(Vec::len).max().unwrap_or(0));
        let mut tables = vec![vec![[0; LANES]; most + 1]; self.polynomials];
        for (group, bins) in self.bins.chunks(width).enumerate() {
            let solved = Field(simd).solve(bins, self.polynomials);
            for (position, (rows, reversed)) in tables.iter_mut().zip(&solved).enumerate() {
                for (lane, points) in bins.iter().enumerate() {
                    let own = cast_slice::<_, f64>(reversed).iter().skip(lane).step_by(width);
                    let rows = rows[..points.len() + usize::from(position == 0)].iter_mut();
                    for (row, value) in rows.rev().zip(own.map(|value| *value as i32)) {
                        row[group * width + lane] =
                            (value + (MODULUS as i32 & (value >> 31))) as u32;
                    }
                }
            }
        }
        let table = |rows: &Vec<[u32; LANES]>| {
            let mut table = BinTable::zero(LANES);
            rows.iter().for_each(|row| table.push_row(row));
            table
        };
        tables.iter().map(table).collect()
    }
}

/// Every method is inlined, or it would lose the instructions that `S` stands for.
#[derive(Clone, Copy)]
struct Field<S>(S);

impl<S: Simd> Field<S> {
    /// The vanishing polynomial, and then each interpolant; all reversed.
    #[inline(always)]
    fn solve(self, bins: &[Points], polynomials: usize) -> Vec<Column<S>> {
        let count = bins.iter().map(Vec::len).max().unwrap_or(0);
        let mut columns = vec![self.zeros(count); polynomials];
        for (position, column) in columns.iter_mut().enumerate() {
            for (lane, points) in bins.iter().enumerate() {
                for (j, point) in points.iter().enumerate() {
                    *Self::cell(column, j, lane) = point[position].into();
                }
            }
            self.reduce_all(column);
        }
        let (xs, ys) = columns.split_first_mut().expect("the points themselves");
        let leaves = count.div_ceil(LEAF_POINTS).next_power_of_two();
        let span = |leaf: usize| leaf * count / leaves..(leaf + 1) * count / leaves;

        // Node 1 is the root, and node `i` has the children `2i` and `2i + 1`.
        let mut products = vec![Vec::new(); 2 * leaves];
        for node in (1..2 * leaves).rev() {
            products[node] = match node.checked_sub(leaves) {
                Some(leaf) => self.leaf(&xs[span(leaf)], &[]).0,
                None => self.sum_of_products(&[(&products[2 * node], &products[2 * node + 1])]),
            };
        }
        let weights = if ys.is_empty() { Vec::new() } else { self.weights(bins, xs, &products[1]) };
        let mut solved = vec![products[1].clone()];
        for y in ys {
            for (y, weight) in y.iter_mut().zip(&weights) {
                *y = self.multiply(*y, *weight);
            }
            let mut sums = vec![Vec::new(); 2 * leaves];
            for node in (1..2 * leaves).rev() {
                let (left, right) = (2 * node, 2 * node + 1);
                sums[node] = match node.checked_sub(leaves) {
                    Some(leaf) => self.leaf(&xs[span(leaf)], &y[span(leaf)]).1,
                    None => self.sum_of_products(&[
                        (&sums[left], &products[right]),
                        (&sums[right], &products[left]),
                    ]),
                };
            }
            solved.push(sums.swap_remove(1));
        }
        solved
    }

    /// `P = Π (1 - x_j·t)`, and `Σ y_j · P / (1 - x_j·t)` if there are `ys`.
    #[inline(always)]
    fn leaf(self, xs: &[S::f64s], ys: &[S::f64s]) -> (Column<S>, Column<S>) {
        let (mut product, mut sum) = (self.zeros(xs.len() + 1), self.zeros(ys.len()));
        product[0] = self.0.splat_f64s(1.0);
        for (j, x) in xs.iter().enumerate() {
            let minus_x = self.0.neg_f64s(*x);
            for i in (0..=j).rev() {
                if let Some(y) = ys.get(j) {
                    let kept =
                        if i > 0 { self.multiply_add(minus_x, sum[i - 1], sum[i]) } else { sum[0] };
                    sum[i] = self.reduce(self.multiply_add(*y, product[i], kept));
                }
                product[i + 1] =
                    self.reduce(self.multiply_add(minus_x, product[i], product[i + 1]));
            }
        }
        (product, sum)
    }

    /// The products must all have one length, and no factor may be empty.
    #[inline(always)]
    fn sum_of_products(self, pairs: &[(&Column<S>, &Column<S>)]) -> Column<S> {
        let length = pairs[0].0.len() + pairs[0].1.len() - 1;
        let mut sum = self.zeros(length.next_multiple_of(BLOCK));
        for (a, b) in pairs {
            let margin = [self.0.splat_f64s(0.0); BLOCK - 1];
            let padded = [&margin[..], b, &margin].concat();
            for (number, block) in sum.as_chunks_mut::<BLOCK>().0.iter_mut().enumerate() {
                // Coefficient `first + u` gains `a[i] · b[first + u - i]`.
                let (first, mut totals) = (number * BLOCK, *block);
                let (low, end) = ((first + 1).saturating_sub(b.len()), a.len().min(first + BLOCK));
                let windows = padded[first + BLOCK - end..].array_windows::<BLOCK>();
                for (a, window) in a[low..end].iter().rev().zip(windows) {
                    for u in 0..BLOCK {
                        totals[u] = self.multiply_add(*a, window[u], totals[u]);
                    }
                }
                *block = totals;
            }
        }
        sum.truncate(length);
        self.reduce_all(&mut sum);
        sum
    }

    /// `1 / Z'(x_j)` for each point, given the reversed `Z`.
    #[inline(always)]
    fn weights(self, bins: &[Points], xs: &[S::f64s], product: &[S::f64s]) -> Column<S> {
        let (mut derivative, reversed) = (self.zeros(xs.len()), cast_slice::<_, f64>(product));
        for (lane, count) in bins.iter().map(Vec::len).enumerate() {
            for exponent in 1..=count {
                *Self::cell(&mut derivative, exponent - 1, lane) =
                    exponent as f64 * reversed[(count - exponent) * S::F64_LANES + lane];
            }
        }
        self.reduce_all(&mut derivative);
        let mut values = self.evaluate(&derivative, xs);
        for lane in 0..S::F64_LANES {
            for j in bins.get(lane).map_or(0, Vec::len)..xs.len() {
                *Self::cell(&mut values, j, lane) = 1.0;
            }
        }
        self.invert_all(&mut values);
        values
    }

    /// Horner's rule in `x^STEP`, which leaves one reduction for so many products.
    #[inline(always)]
    fn evaluate(self, coefficients: &[S::f64s], xs: &[S::f64s]) -> Column<S> {
        const STEP: usize = 24;
        let mut values = Vec::with_capacity(xs.len() + BLOCK);
        for xs in xs.chunks(BLOCK) {
            let mut powers = [[self.0.splat_f64s(1.0); BLOCK]; STEP + 1];
            for exponent in 0..STEP {
                for (u, x) in xs.iter().enumerate() {
                    powers[exponent + 1][u] = self.multiply(powers[exponent][u], *x);
                }
            }
            let mut totals = [self.0.splat_f64s(0.0); BLOCK];
            for chunk in coefficients.chunks(STEP).rev() {
                for u in 0..BLOCK {
                    totals[u] = self.0.mul_f64s(self.reduce(totals[u]), powers[STEP][u]);
                }
                for (coefficient, powers) in chunk.iter().zip(&powers) {
                    for u in 0..BLOCK {
                        totals[u] = self.multiply_add(*coefficient, powers[u], totals[u]);
                    }
                }
            }
            values.extend_from_slice(&totals);
        }
        values.truncate(xs.len());
        self.reduce_all(&mut values);
        values
    }

    /// All the inverses for the price of one.
    #[inline(always)]
    fn invert_all(self, values: &mut [S::f64s]) {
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
    fn zeros(self, count: usize) -> Column<S> {
        vec![self.0.splat_f64s(0.0); count]
    }

    #[inline(always)]
    fn cell(column: &mut [S::f64s], row: usize, lane: usize) -> &mut f64 {
        &mut cast_slice_mut(column)[row * S::F64_LANES + lane]
    }

    /// Not reduced.
    #[inline(always)]
    fn multiply_add(self, a: S::f64s, b: S::f64s, c: S::f64s) -> S::f64s {
        self.0.mul_add_e_f64s(a, b, c)
    }

    #[inline(always)]
    fn multiply(self, a: S::f64s, b: S::f64s) -> S::f64s {
        self.reduce(self.0.mul_f64s(a, b))
    }

    #[inline(always)]
    fn reduce(self, value: S::f64s) -> S::f64s {
        // Adding and taking off 1.5 · 2^52 rounds to the nearest whole number.
        let (simd, modulus) = (self.0, f64::from(MODULUS));
        let round = simd.splat_f64s(6_755_399_441_055_744.0);
        let shifted = self.multiply_add(value, simd.splat_f64s(1.0 / modulus), round);
        self.multiply_add(simd.sub_f64s(shifted, round), simd.splat_f64s(-modulus), value)
    }

    #[inline(always)]
    fn reduce_all(self, values: &mut [S::f64s]) {
        for value in values {
            *value = self.reduce(*value);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::table::powers;
    use super::*;
    use crate::crypto::bgv::MOST_DEGREE;
    use crate::crypto::random::Generator;

    #[test]
    fn polynomials_pass_through_their_points_at_any_degree() {
        let mut generator = Generator::from_seed([9; 32]);
        let mut point = |j: u32| [j * 1625, generator.below(MODULUS.into()) as u32, MODULUS / 2];
        let counts = [0, 1, 2, 17, 250, 0, 1, 0, 12, 13, 0, 24, 25, MOST_DEGREE as u32];
        let values: Vec<Vec<[u32; 3]>> =
            counts.iter().map(|count| (0..*count).map(&mut point).collect()).collect();
        let bins: Vec<Points> =
            values.iter().map(|points| points.iter().map(|point| &point[..]).collect()).collect();
        let tables = interpolate(&bins, 3);
        let bytes = |tables: Vec<BinTable>| tables.into_iter().map(BinTable::into_bytes);
        let portable = Arch::Scalar.dispatch(Job { bins: &bins, polynomials: 3 });
        assert!(bytes(portable).eq(bytes(interpolate(&bins, 3))));
        for (bin, points) in values.iter().enumerate() {
            let polynomials = [0, 1, 2].map(|position| tables[position].polynomial(bin));
            assert_eq!(
                (polynomials[0].0.len(), polynomials[0].0.last()),
                (points.len() + 1, Some(&1))
            );
            assert!(polynomials[1].0.len() <= points.len());
            for point in points {
                let powers = powers(point[0], points.len() + 1);
                assert_eq!(
                    polynomials.each_ref().map(|polynomial| polynomial.at(&powers)),
                    [0, point[1], point[2]]
                );
            }
        }
    }
}

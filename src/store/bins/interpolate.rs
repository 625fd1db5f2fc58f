//! Lagrange interpolation of many bins side by side, by a product tree.
//!
//! With `Z = Π (x - x_j)`, the interpolant is `Σ y_j / Z'(x_j) · Z / (x - x_j)`. The tree holds
//! polynomials reversed, as products of `1 - x_j·t`, so that a bin with fewer points than its
//! neighbours goes on with `x_j = 0`, which changes nothing.

use bytemuck::cast_slice;
use pulp::{Arch, Simd, WithSimd};

use super::field::{Column, Field, residue};
use super::table::BinTable;

pub(super) const LANES: usize = 16;
const LEAF_POINTS: usize = 16;

/// One bundle of one bin: for each of its tags, a value for each polynomial.
pub(super) type Points<'a> = Vec<&'a [u32]>;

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
                    for (row, value) in rows.rev().zip(own) {
                        row[group * width + lane] = residue(*value);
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
        self.through(&bins.iter().map(Vec::len).collect::<Vec<_>>(), xs, ys)
    }

    /// The same for `counts[lane]` points in each lane, after which all are zero. It spoils `ys`.
    #[inline(always)]
    pub(super) fn through(
        self,
        counts: &[usize],
        xs: &[S::f64s],
        ys: &mut [Column<S>],
    ) -> Vec<Column<S>> {
        let count = xs.len();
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
        let weights =
            if ys.is_empty() { Vec::new() } else { self.weights(counts, xs, &products[1]) };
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
    pub(super) fn leaf(self, xs: &[S::f64s], ys: &[S::f64s]) -> (Column<S>, Column<S>) {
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

    /// `1 / Z'(x_j)` for each point, given the reversed `Z`.
    #[inline(always)]
    fn weights(self, counts: &[usize], xs: &[S::f64s], product: &[S::f64s]) -> Column<S> {
        let (mut derivative, reversed) = (self.zeros(xs.len()), cast_slice::<_, f64>(product));
        for (lane, count) in counts.iter().copied().enumerate() {
            for exponent in 1..=count {
                *Self::cell(&mut derivative, exponent - 1, lane) =
                    exponent as f64 * reversed[(count - exponent) * S::F64_LANES + lane];
            }
        }
        self.reduce_all(&mut derivative);
        let mut values = self.evaluate(&[&derivative], xs).remove(0);
        self.fill_unused(&mut values, counts, 1.0);
        self.invert_all(&mut values);
        values
    }
}

#[cfg(test)]
mod tests {
    use super::super::table::powers;
    use super::*;
    use crate::crypto::bgv::{MODULUS, MOST_DEGREE};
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

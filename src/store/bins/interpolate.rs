//! Newton interpolation of many bins side by side.
//!
//! Numbers modulo the 21-bit plaintext modulus are held, centred, in `f64` lanes. Products
//! stay below 2^41, so thousands add up exactly before one reduction, and every processor
//! gets the same result.

use pulp::Arch;

use super::table::Table;
use crate::crypto::bgv::MODULUS;

pub(super) const LANES: usize = 16;
type Lanes = [f64; LANES];

/// One partition of one bin: for each of its tags, a value for each polynomial.
pub(super) type Points<'a> = Vec<&'a [u32]>;

#[inline(always)]
fn lanes(each: impl Fn(usize) -> f64) -> Lanes {
    let mut result = [0.0; LANES];
    for (lane, value) in result.iter_mut().enumerate() {
        *value = each(lane);
    }
    result
}

#[inline(always)]
fn reduce(value: f64) -> f64 {
    // Adding and taking off 1.5 · 2^52 rounds to the nearest whole number.
    const ROUND: f64 = 6_755_399_441_055_744.0;
    const T: f64 = MODULUS as f64;
    value - ((value * (1.0 / T) + ROUND) - ROUND) * T
}

#[inline(always)]
fn multiply(a: &Lanes, b: &Lanes) -> Lanes {
    lanes(|lane| reduce(a[lane] * b[lane]))
}

#[inline(always)]
fn invert(value: &Lanes) -> Lanes {
    let mut result = *value;
    for bit in (0..(MODULUS - 2).ilog2()).rev() {
        result = multiply(&result, &result);
        if (MODULUS - 2) >> bit & 1 == 1 {
            result = multiply(&result, value);
        }
    }
    result
}

/// The tables of up to [`LANES`] bins. The first values of a bin's points must all differ.
pub(super) fn interpolate(bins: &[Points], polynomials: usize) -> Vec<Table> {
    let solved = Arch::new().dispatch(
        #[inline(always)]
        || solve(bins, polynomials),
    );
    let table = |polynomial: &Vec<Lanes>| {
        let mut table = Table::zero(LANES);
        for row in polynomial {
            let centred = row.map(|value| reduce(value) as i32);
            table.push_row(&centred.map(|value| (value + (MODULUS as i32 & (value >> 31))) as u32));
        }
        table
    };
    solved.iter().map(table).collect()
}

/// The vanishing polynomial, and then each interpolant; not reduced.
#[inline(always)]
fn solve(bins: &[Points], polynomials: usize) -> Vec<Vec<Lanes>> {
    let count = bins.iter().map(Vec::len).max().unwrap_or(0);
    // A lane that has run out of points goes on with zeros, which change nothing.
    let (mut active, mut columns) =
        (vec![[0.0; LANES]; count], vec![vec![[0.0; LANES]; count]; polynomials]);
    for (lane, points) in bins.iter().enumerate() {
        for (j, point) in points.iter().enumerate() {
            active[j][lane] = 1.0;
            columns
                .iter_mut()
                .zip(*point)
                .for_each(|(column, value)| column[j][lane] = reduce((*value).into()));
        }
    }
    let (xs, ys) = columns.split_first_mut().expect("the points themselves");

    // With N_i = (x - x_0)...(x - x_(i-1)), find the a_i for which Σ a_i·N_i(x_j) = y_j. At
    // step i, `basis[j]` is N_i(x_j), and `ys[j]` has lost the terms before i.
    let mut basis = vec![[1.0; LANES]; if ys.is_empty() { 0 } else { count }];
    for i in 0..basis.len() {
        let inverse = invert(&basis[i]);
        let scale = lanes(|lane| inverse[lane] * active[i][lane]);
        for y in ys.iter_mut() {
            let a = multiply(&lanes(|lane| reduce(y[i][lane])), &scale);
            y[i] = a;
            for (y, basis) in y[i + 1..].iter_mut().zip(&basis[i + 1..]) {
                *y = lanes(|lane| y[lane] - a[lane] * basis[lane]);
            }
        }
        let root = xs[i];
        for (basis, x) in basis[i + 1..].iter_mut().zip(&xs[i + 1..]) {
            *basis = lanes(|lane| reduce(basis[lane] * (x[lane] - root[lane])));
        }
    }

    // Then expand: `vanishing` is N_i, and `ys[..i]` becomes the sum of the terms before i.
    let mut vanishing = vec![[0.0; LANES]; count + 1];
    vanishing[0] = [1.0; LANES];
    for i in 0..count {
        for y in ys.iter_mut() {
            let a = std::mem::replace(&mut y[i], [0.0; LANES]);
            for (y, term) in y[..=i].iter_mut().zip(&vanishing) {
                *y = lanes(|lane| y[lane] + a[lane] * term[lane]);
            }
        }
        let (on, mut below) = (active[i], [0.0; LANES]);
        let constant = lanes(|lane| 1.0 - on[lane] - xs[i][lane]);
        for coefficient in &mut vanishing[..i + 2] {
            let product =
                lanes(|lane| reduce(coefficient[lane] * constant[lane] + below[lane] * on[lane]));
            below = std::mem::replace(coefficient, product);
        }
    }
    columns[0] = vanishing;
    columns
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
        let counts = [0, 1, 2, 17, 250, MOST_DEGREE as u32];
        let values: Vec<Vec<[u32; 3]>> =
            counts.iter().map(|count| (0..*count).map(&mut point).collect()).collect();
        let bins: Vec<Points> =
            values.iter().map(|points| points.iter().map(|point| &point[..]).collect()).collect();
        let tables = interpolate(&bins, 3);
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

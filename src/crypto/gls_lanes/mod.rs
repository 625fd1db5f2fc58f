//! Scalar multiplication on GLS-254 for many points at once, one in each vector lane.
//!
//! It gives the same bytes as `crrl`, which it is tested against, several times faster on
//! processors with vector carry-less multiplication. The group, its (x, s) coordinates and
//! the complete formulas are Pornin's ("Efficient and complete formulas for binary curves",
//! 2022), on `y² + xy = x³ + u·x² + b·x`. No branch or address depends on a scalar.

mod field;
mod words;

use crrl::field::GFb254;
use crrl::gls254;
use zeroize::Zeroize;

use super::scalar::{Point, Scalar};
use field::Element;
use words::{Kernel, MOST_LANES, Width, Words};

/// `b = 1 + z^54`, and its square root `1 + z^27`.
const B: u32 = 54;
const ROOT_B: u32 = 27;

/// One field element for each lane, word by word.
type Column = [[u64; MOST_LANES]; 4];

/// The vector instructions of this processor.
#[derive(Clone, Copy)]
pub(super) struct Lanes(Width);

impl Lanes {
    pub fn detect() -> Option<Self> {
        Width::available().next().map(Self)
    }

    pub fn count(self) -> usize {
        self.0.lanes()
    }

    /// Each point times its scalar; `None` if a point is not valid, or it or its product is
    /// the identity.
    pub fn multiply(self, points: &[Point], scalars: &[&Scalar]) -> Option<Vec<Point>> {
        let mut fractions = Vec::with_capacity(points.len());
        for (points, scalars) in
            decode(points)?.chunks(self.count()).zip(scalars.chunks(self.count()))
        {
            let mut job = Multiplication::default();
            for (lane, (point, scalar)) in points.iter().zip(scalars).enumerate() {
                job.set(lane, point, &scalar.gls254());
            }
            let [s, t] = self.0.run(&job);
            fractions.extend((0..points.len()).map(|lane| (element(&s, lane), element(&t, lane))));
        }
        // A point is encoded as √(s / x).
        let inverses = invert(fractions.iter().map(|(_, t)| *t).collect())?;
        Some(
            fractions
                .iter()
                .zip(inverses)
                .map(|((s, _), inverse)| (*s * inverse).sqrt().encode())
                .collect(),
        )
    }
}

fn element(column: &Column, lane: usize) -> GFb254 {
    GFb254::w64le(column[0][lane], column[1][lane], column[2][lane], column[3][lane])
}

/// All the inverses for the price of one; `None` if a value is zero.
fn invert(mut values: Vec<GFb254>) -> Option<Vec<GFb254>> {
    let mut product = GFb254::ONE;
    let before = values.iter().map(|value| {
        let next = product * value;
        std::mem::replace(&mut product, next)
    });
    let before: Vec<_> = before.collect();
    let mut inverse = product.invert();
    for (value, before) in values.iter_mut().zip(before).rev() {
        (*value, inverse) = (inverse * before, inverse * *value);
    }
    (product.iszero() == 0).then_some(values)
}

/// The affine `x` and `s` of each encoding `w`. With `d = w² + w + u`, the curve's equation
/// is `(x/d)² + x/d = b/d²`; the group has the solution of trace 0, and `s = x·w²`.
fn decode(points: &[Point]) -> Option<Vec<[GFb254; 2]>> {
    let encodings = points.iter().map(|point| GFb254::decode(point)).collect::<Option<Vec<_>>>()?;
    let factors: Vec<_> = encodings.iter().map(|w| w.square() + w + GFb254::U).collect();
    let inverses = invert(factors.clone())?;
    let affine = encodings.iter().zip(factors).zip(inverses).map(|((w, d), inverse)| {
        // The identity's encoding, 0, has no solution either.
        let right = inverse.square().mul_b();
        let x = right.qsolve() * d;
        let x = GFb254::select(&x, &(x + d), x.trace().wrapping_neg());
        (right.trace() == 0).then(|| [x, x * w.square()])
    });
    affine.collect()
}

/// The inputs of every lane. A scalar is split into two of half the length, for the point and
/// its image under the endomorphism.
#[derive(Default)]
struct Multiplication {
    affine: [Column; 2],
    /// Each half's size plus 0x88...8, so that each hexadecimal digit less 8 is a signed digit.
    digits: [[[u64; MOST_LANES]; 2]; 2],
    /// All ones where a half is negative.
    signs: [[u64; MOST_LANES]; 2],
}

impl Multiplication {
    fn set(&mut self, lane: usize, affine: &[GFb254; 2], scalar: &gls254::Scalar) {
        for (column, coordinate) in self.affine.iter_mut().zip(affine) {
            let bytes = coordinate.encode();
            column
                .iter_mut()
                .zip(bytes.as_chunks().0)
                .for_each(|(words, word)| words[lane] = u64::from_le_bytes(*word));
        }
        let (first, first_sign, second, second_sign) = gls254::Point::split_mu(scalar);
        for (half, (size, sign)) in
            [(first, first_sign), (second, second_sign)].into_iter().enumerate()
        {
            // The sizes are below 2^126.6, so this does not overflow.
            let biased = size + u128::MAX / 15 * 8;
            (self.digits[half][0][lane], self.digits[half][1][lane]) =
                (biased as u64, (biased >> 64) as u64);
            self.signs[half][lane] = sign as i32 as u64;
        }
    }
}

impl Drop for Multiplication {
    fn drop(&mut self) {
        self.digits.zeroize();
        self.signs.zeroize();
    }
}

impl Kernel for &Multiplication {
    /// `S` and `T` of the products.
    type Output = [Column; 2];

    #[inline(always)]
    fn run<W: Words>(self) -> [Column; 2] {
        let (x, s) = (Element::<W>::load(&self.affine[0]), Element::load(&self.affine[1]));
        let root_b = Element::constant(1).times_binomial(ROOT_B);
        let point =
            Extended { x, s: s.times_binomial(ROOT_B), z: root_b, t: x.times_binomial(ROOT_B) };
        let zero = Element::constant(0);
        let mut multiples = [Extended { x: zero, s: root_b, z: Element::constant(1), t: zero }; 9];
        for multiple in 1..multiples.len() {
            multiples[multiple] = multiples[multiple - 1].plus(&point);
        }
        let mut product = multiples[0];
        for position in (0..32).rev() {
            product = product.times_sixteen();
            for half in 0..2 {
                let word = W::load(&self.digits[half][position / 16]);
                let digit =
                    word.shift_right(4 * (position as u32 % 16)) & W::load(&[15; MOST_LANES]);
                let term = Extended::pick(&multiples, digit, W::load(&self.signs[half]));
                product = product.plus(&if half == 0 { term } else { term.endomorphism() });
            }
        }
        [product.s.store(), product.t.store()]
    }
}

/// A point as `x = √b·X/Z`, `s = √b·S/Z²`, with `T = X·Z`.
#[derive(Clone, Copy)]
struct Extended<W> {
    x: Element<W>,
    s: Element<W>,
    z: Element<W>,
    t: Element<W>,
}

impl<W: Words> Extended<W> {
    /// `digit - 8` times the point, negated where `negative` is set.
    #[inline(always)]
    fn pick(multiples: &[Self; 9], digit: W, negative: W) -> Self {
        let zero = Element::constant(0);
        let (mut picked, mut negative) = (Self { x: zero, s: zero, z: zero, t: zero }, negative);
        for (size, multiple) in multiples.iter().enumerate() {
            let mut mask = digit.equals(W::load(&[8 + size as u64; MOST_LANES]));
            if size > 0 {
                let below = digit.equals(W::load(&[8 - size as u64; MOST_LANES]));
                (mask, negative) = (mask ^ below, negative ^ below);
            }
            // Hidden from the compiler, which would turn it into loads that a secret suppresses.
            let mask = std::hint::black_box(mask);
            picked = Self {
                x: picked.x + multiple.x.masked(mask),
                s: picked.s + multiple.s.masked(mask),
                z: picked.z + multiple.z.masked(mask),
                t: picked.t + multiple.t.masked(mask),
            };
        }
        Self { s: picked.s + picked.t.masked(negative), ..picked }
    }

    /// The point times the square root of -1 by which scalars are split.
    #[inline(always)]
    fn endomorphism(self) -> Self {
        let t = self.t.conjugate();
        Self {
            x: self.x.conjugate(),
            s: self.s.conjugate() + t.times_u_squared(),
            z: self.z.conjugate(),
            t,
        }
    }

    #[inline(always)]
    fn plus(&self, other: &Self) -> Self {
        let (xs, zs) = ((self.x * other.x).square(), (self.z * other.z).square());
        let (ss, cross) = (self.s * other.s, (self.s + self.t) * (other.s + other.t));
        let ts = (self.t * other.t).times_u_squared();
        let (x, z) = (cross + ss, (xs + zs).times_binomial(ROOT_B));
        Self { x, s: (zs * (ss + ts) + xs * (cross + ts)).times_binomial(ROOT_B), z, t: x * z }
    }

    /// Four doublings, which are cheaper on the curve's short Weierstrass form.
    #[inline(always)]
    fn times_sixteen(self) -> Self {
        let (mut x, mut z, mut t) =
            (self.x.times_binomial(ROOT_B), self.z, self.t.times_binomial(ROOT_B));
        let mut y = self.s.times_binomial(ROOT_B) + x.square() + t.times_u();
        for _ in 0..4 {
            let root = (x + z.times_binomial(ROOT_B)).square();
            let slope = y * (y + root + t);
            (x, z) = (root.square(), t.square());
            t = x * z;
            y = (slope + z.times_u() + z.times_binomial(B)).square() + t.times_u_squared();
        }
        let s = (y + x.square() + t.times_u_squared()).times_binomial(ROOT_B);
        Self { x: z.times_binomial(ROOT_B), s, z: x, t: t.times_binomial(ROOT_B) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::crypto::random::Generator;

    fn all_lanes() -> Vec<Lanes> {
        let all: Vec<_> = Width::available().map(Lanes).collect();
        assert!(!all.is_empty(), "the tests were built on a processor with more instructions");
        all
    }

    #[test]
    #[cfg_attr(not(has_lanes), ignore = "this processor has no vector carry-less multiplication")]
    fn products_are_those_of_crrl() {
        let mut generator = Generator::from_seed([12; 32]);
        let (one, root) = (gls254::Scalar::ONE, gls254::Scalar::MU);
        let mut scalars =
            vec![one, -one, root, -root, root + one, root * gls254::Scalar::from_u32(8)];
        scalars.extend((1..40).map(gls254::Scalar::from_u32));
        scalars.extend((0..2000).map(|_| gls254::Scalar::decode_reduce(&generator.array::<64>())));
        let points: Vec<_> = scalars
            .iter()
            .map(|_| gls254::Point::hash_to_curve("", &generator.array::<8>()))
            .collect();
        let expected: Vec<_> =
            points.iter().zip(&scalars).map(|(point, scalar)| (point * scalar).encode()).collect();
        let scalars: Vec<_> = scalars.iter().map(|scalar| Scalar::new(scalar.encode())).collect();
        let scalars: Vec<_> = scalars.iter().collect();
        let encoded: Vec<_> = points.iter().map(|point| point.encode()).collect();
        for lanes in all_lanes() {
            for count in [0, 1, 5, 8, scalars.len()] {
                assert!(
                    lanes.multiply(&encoded[..count], &scalars[..count]).unwrap()
                        == expected[..count]
                );
            }
            assert_eq!(lanes.multiply(&encoded[..2], &[scalars[0], &Scalar::new([0; 32])]), None);
        }
    }

    #[test]
    #[cfg_attr(not(has_lanes), ignore = "this processor has no vector carry-less multiplication")]
    fn just_the_encodings_that_crrl_takes_are_taken() {
        let mut generator = Generator::from_seed([13; 32]);
        let small = (0..4)
            .map(|w| std::array::from_fn(|i| if i % 16 == 0 { w >> (i / 16) & 1 } else { 0 }));
        let one = Scalar::new(gls254::Scalar::ONE.encode());
        let encodings: Vec<Point> = small.chain((0..2000).map(|_| generator.array())).collect();
        for lanes in all_lanes() {
            for encoding in &encodings {
                let valid =
                    gls254::Point::decode(encoding).is_some_and(|point| point.isneutral() == 0);
                let pair = [gls254::Point::BASE.encode(), *encoding];
                assert_eq!(lanes.multiply(&pair, &[&one; 2]), valid.then(|| pair.into()));
            }
        }
    }
}

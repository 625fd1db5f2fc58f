//! ElGamal on either curve, for sums that are only ever compared with a known point.
//!
//! Under the key `x`, a pair `(A, B)` decrypts to `B - x·A`, and pairs add. A *stored* pair is
//! `B` alone, since its `A` is the hash of a public name; nobody knows that point's logarithm,
//! so it serves as ElGamal's random one.

use crrl::gls254;
use libsodium_rs::crypto_core::ristretto255 as ristretto;
use libsodium_rs::crypto_scalarmult::ristretto255::scalarmult_base;

use super::group::{Curve, Point, Scalar, hash_to_gls254, hash_to_ristretto, invalid_point};
use super::random::Generator;
use crate::error::Result;
use crate::key::Digest;

pub(crate) type Ciphertext = [Point; 2];

/// What a sum looks like to whoever holds the key, and what it decrypts to if it was of zeros.
pub(crate) struct MaskedSum {
    pub ciphertext: Ciphertext,
    pub mask: Point,
}

/// A point in a form that can be added.
#[derive(Clone, Copy)]
enum Element {
    Gls254(gls254::Point),
    Ristretto255(Point),
}

impl Element {
    fn hashed(curve: Curve, name: &Digest) -> Self {
        match curve {
            Curve::Gls254 => Self::Gls254(hash_to_gls254(&name.0)),
            Curve::Ristretto255 => Self::Ristretto255(hash_to_ristretto(&name.0)),
        }
    }

    fn times_generator(curve: Curve, scalar: &Scalar) -> Self {
        match curve {
            Curve::Gls254 => Self::Gls254(gls254::Point::mulgen(&scalar.gls254())),
            Curve::Ristretto255 => {
                Self::Ristretto255(scalarmult_base(&*scalar.0).expect("not zero"))
            }
        }
    }

    /// Refuses the identity, and whatever is not a canonical encoding.
    fn decode(curve: Curve, point: &Point) -> Result<Self> {
        let element = match curve {
            Curve::Gls254 => gls254::Point::decode(point).map(Self::Gls254),
            // Before 1.0.19, libsodium ignores the top bit.
            Curve::Ristretto255 => (ristretto::is_valid_point(point).is_ok_and(|valid| valid)
                && point[31] < 0x80)
                .then_some(Self::Ristretto255(*point)),
        };
        element.filter(|_| *point != [0; 32]).ok_or_else(invalid_point)
    }

    fn encode(self) -> Point {
        match self {
            Self::Gls254(point) => point.encode(),
            Self::Ristretto255(point) => point,
        }
    }

    fn plus(self, other: Self) -> Self {
        match (self, other) {
            (Self::Gls254(a), Self::Gls254(b)) => Self::Gls254(a + b),
            (a, b) => Self::Ristretto255(ristretto::add(&a.encode(), &b.encode()).expect("valid")),
        }
    }

    fn minus(self, other: Self) -> Self {
        match (self, other) {
            (Self::Gls254(a), Self::Gls254(b)) => Self::Gls254(a - b),
            (a, b) => Self::Ristretto255(ristretto::sub(&a.encode(), &b.encode()).expect("valid")),
        }
    }
}

pub(crate) fn public_key(curve: Curve, secret: &Scalar) -> Point {
    Element::times_generator(curve, secret).encode()
}

/// The stored pair of each name that decrypts to zero.
pub(crate) fn zeros(curve: Curve, secret: &Scalar, names: &[Digest]) -> Result<Vec<Point>> {
    curve.hash_and_multiply_all(&names.iter().map(|name| (name, secret)).collect::<Vec<_>>())
}

/// A stored pair that decrypts to a random point, under any name, if `seed` is secret.
pub(crate) fn noise(curve: Curve, seed: &Digest) -> Point {
    Element::hashed(curve, seed).encode()
}

/// Adds each list of stored pairs to a fresh encryption of a fresh mask. That makes both
/// halves uniform, whatever the pairs and the public key are.
///
/// A pair that is no point counts as one that is not zero, and takes as long. Otherwise whoever
/// made the pairs could tell which were added.
pub(crate) fn masked_sums(
    curve: Curve,
    public: &Point,
    lists: &[Vec<(Digest, Point)>],
) -> Result<Vec<MaskedSum>> {
    let mut generator = Generator::fresh();
    let blinds: Vec<_> = lists.iter().map(|_| curve.random_scalar(&mut generator)).collect();
    let pads =
        curve.multiply_all(&blinds.iter().map(|blind| (public, blind)).collect::<Vec<_>>())?;
    let masked = lists.iter().zip(&blinds).zip(&pads).map(|((list, blind), pad)| {
        let mask = Element::times_generator(curve, &curve.random_scalar(&mut generator));
        let mut sums =
            [Element::times_generator(curve, blind), Element::decode(curve, pad)?.plus(mask)];
        for (name, stored) in list {
            let first = Element::hashed(curve, name);
            sums = [
                sums[0].plus(first),
                sums[1].plus(Element::decode(curve, stored).unwrap_or(first)),
            ];
        }
        Ok(MaskedSum { ciphertext: sums.map(Element::encode), mask: mask.encode() })
    });
    masked.collect()
}

pub(crate) fn decrypt(curve: Curve, secret: &Scalar, pairs: &[Ciphertext]) -> Result<Vec<Point>> {
    let pads = curve.multiply_all(&pairs.iter().map(|[a, _]| (a, secret)).collect::<Vec<_>>())?;
    let points = pairs.iter().zip(&pads).map(|([_, b], pad)| {
        Ok(Element::decode(curve, b)?.minus(Element::decode(curve, pad)?).encode())
    });
    points.collect()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_sum_decrypts_to_its_mask_only_if_it_is_of_zeros_and_never_looks_the_same() {
        for curve in Curve::ALL {
            let secret = curve.random_scalar(&mut Generator::fresh());
            let names = [1, 2, 3].map(|byte| Digest([byte; 32]));
            let sound: Vec<_> =
                names.into_iter().zip(zeros(curve, &secret, &names).unwrap()).collect();
            let with = |point: Point| vec![sound[0], (names[1], point), sound[2]];
            let mut loose = sound[1].1;
            loose[31] |= 0x80;
            let lists = [
                sound.clone(),
                sound.clone(),
                with(noise(curve, &Digest([4; 32]))),
                with([0; 32]),
                with(loose),
            ];
            let masked = masked_sums(curve, &public_key(curve, &secret), &lists).unwrap();
            let pairs: Vec<_> = masked.iter().map(|masked| masked.ciphertext).collect();
            let plain = decrypt(curve, &secret, &pairs).unwrap();
            let is_mask = masked.iter().zip(&plain).map(|(masked, plain)| masked.mask == *plain);
            assert!(is_mask.eq([true, true, false, false, false]));
            assert_eq!(BTreeSet::from_iter(pairs.as_flattened().iter().chain(&plain)).len(), 15);
        }
    }
}

//! The two prime-order groups, over encoded points.
//!
//! All operations take constant time, and every received point is decoded strictly.

use std::fmt;
use std::str::FromStr;

use crrl::gls254;
use libsodium_rs::crypto_core::ristretto255 as ristretto;
use libsodium_rs::crypto_hash::sha512;
use libsodium_rs::crypto_scalarmult::ristretto255::scalarmult;
use zeroize::Zeroizing;

use super::random::Generator;
pub(crate) use super::scalar::{Point, Scalar};
use crate::error::{Error, Result};
use crate::key::Digest;
use crate::names::parse_name;

/// The group in which an index's tags are computed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Curve {
    #[default]
    Gls254,
    Ristretto255,
}

impl Curve {
    pub const ALL: [Self; 2] = [Self::Gls254, Self::Ristretto255];

    pub(crate) fn random_scalar(self, generator: &mut Generator) -> Scalar {
        // Zero has probability 2^-252, and would end in an error for the identity.
        let wide = Zeroizing::new(generator.array::<64>());
        Scalar::new(match self {
            Self::Gls254 => gls254::Scalar::decode_reduce(&*wide).encode(),
            Self::Ristretto255 => ristretto::scalar_reduce(&*wide).expect("64 bytes"),
        })
    }

    /// Replaces each scalar by its inverse, at the cost of one inversion in all.
    pub(crate) fn invert(self, scalars: &mut [Scalar]) {
        let mut product = Scalar::new(std::array::from_fn(|i| u8::from(i == 0)));
        let mut products_before = Vec::with_capacity(scalars.len());
        for scalar in scalars.iter() {
            let next = self.product(&product, scalar);
            products_before.push(std::mem::replace(&mut product, next));
        }
        let mut inverse = Scalar::new(match self {
            Self::Gls254 => (gls254::Scalar::ONE / product.gls254()).encode(),
            Self::Ristretto255 => ristretto::scalar_invert(&*product.0).expect("not zero"),
        });
        for (scalar, before) in scalars.iter_mut().zip(&products_before).rev() {
            let next = self.product(&inverse, scalar);
            *scalar = self.product(&inverse, before);
            inverse = next;
        }
    }

    fn product(self, a: &Scalar, b: &Scalar) -> Scalar {
        Scalar::new(match self {
            Self::Gls254 => (a.gls254() * b.gls254()).encode(),
            Self::Ristretto255 => ristretto::scalar_mul(&*a.0, &*b.0).expect("32 bytes each"),
        })
    }

    /// Each digest hashed to the curve, times its scalar. Some dozens at a time are fastest.
    pub(crate) fn hash_and_multiply_all(self, pairs: &[(&Digest, &Scalar)]) -> Result<Vec<Point>> {
        let hashed = |digest: &Digest| hash_to_gls254(&digest.0).encode();
        self.in_lanes(pairs.iter().map(|(digest, scalar)| (hashed(digest), *scalar)))
            .unwrap_or_else(|| {
                pairs
                    .iter()
                    .map(|(digest, scalar)| self.hash_and_multiply(&digest.0, scalar))
                    .collect()
            })
    }

    /// Each point times its scalar. Refuses the identity, and whatever is not a canonical encoding.
    pub(crate) fn multiply_all(self, pairs: &[(&Point, &Scalar)]) -> Result<Vec<Point>> {
        self.in_lanes(pairs.iter().map(|(point, scalar)| (**point, *scalar))).unwrap_or_else(|| {
            pairs.iter().map(|(point, scalar)| self.multiply(point, scalar)).collect()
        })
    }

    /// `None` if there is no vector kernel for this curve and processor.
    fn in_lanes<'a>(
        self,
        _pairs: impl Iterator<Item = (Point, &'a Scalar)>,
    ) -> Option<Result<Vec<Point>>> {
        #[cfg(target_arch = "x86_64")]
        if let (Self::Gls254, Some(lanes)) = (self, super::gls_lanes::Lanes::detect()) {
            let (points, scalars): (Vec<_>, Vec<_>) = _pairs.unzip();
            return Some(lanes.multiply(&points, &scalars).ok_or_else(invalid_point));
        }
        None
    }

    fn hash_and_multiply(self, input: &[u8], scalar: &Scalar) -> Result<Point> {
        match self {
            Self::Gls254 => Ok((hash_to_gls254(input) * scalar.gls254()).encode()),
            Self::Ristretto255 => self.multiply(&hash_to_ristretto(input), scalar),
        }
    }

    fn multiply(self, point: &Point, scalar: &Scalar) -> Result<Point> {
        let product = match self {
            Self::Gls254 => gls254::Point::decode(point)
                .filter(|point| point.isneutral() == 0)
                .map(|point| (point * scalar.gls254()).encode()),
            // libsodium refuses a product that is the identity. Before 1.0.19 it
            // ignores the top bit.
            Self::Ristretto255 => scalarmult(&*scalar.0, point).ok().filter(|_| point[31] < 0x80),
        };
        product.ok_or_else(invalid_point)
    }
}

pub(super) fn invalid_point() -> Error {
    Error::malformed("not a valid point of the index's curve")
}

pub(super) fn hash_to_gls254(digest: &[u8]) -> gls254::Point {
    gls254::Point::hash_to_curve("blake2b", digest)
}

/// RFC 9497's `HashToGroup` for ristretto255-SHA512 in base mode.
pub(super) fn hash_to_ristretto(input: &[u8]) -> Point {
    const DOMAIN: &[u8] = b"HashToGroup-OPRFV1-\x00-ristretto255-SHA512";
    let suffix = [DOMAIN.len() as u8];
    // RFC 9380's expand_message_xmd, which takes two hashes for 64 bytes.
    let first = sha512::hash(&[&[0; 128][..], input, &[0, 64, 0], DOMAIN, &suffix].concat());
    let uniform = sha512::hash(&[&first[..], &[1], DOMAIN, &suffix].concat());
    ristretto::from_hash(&uniform).expect("64 bytes")
}

impl fmt::Display for Curve {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Gls254 => "gls254",
            Self::Ristretto255 => "ristretto255",
        })
    }
}

impl FromStr for Curve {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        parse_name(name, "curve", &Self::ALL)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::ErrorKind;

    #[test]
    #[cfg_attr(not(has_rfc_9497_vectors), ignore = "the vectors are not beside the checkout")]
    fn ristretto_reproduces_rfc_9497() {
        let text = std::fs::read_to_string(env!("RFC_9497_VECTORS")).unwrap();
        let bytes = |value: &serde_json::Value| hex::decode(value.as_str().unwrap()).unwrap();
        let scalar = |value| Scalar::new(bytes(value).try_into().unwrap());
        let suites: serde_json::Value = serde_json::from_str(&text).unwrap();
        let vectors = suites[0]["vectors"].as_array().unwrap();
        assert!(!vectors.is_empty());
        for vector in vectors {
            let curve = Curve::Ristretto255;
            let blinded = curve
                .hash_and_multiply(&bytes(&vector["Input"]), &scalar(&vector["Blind"]))
                .unwrap();
            assert_eq!(blinded.to_vec(), bytes(&vector["BlindedElement"]));
            let evaluated = curve.multiply(&blinded, &scalar(&suites[0]["skSm"])).unwrap();
            assert_eq!(evaluated.to_vec(), bytes(&vector["EvaluationElement"]));
        }
    }

    #[test]
    fn inverses_undo_their_scalars() {
        for curve in Curve::ALL {
            let mut generator = Generator::from_seed([1; 32]);
            let scalars: Vec<_> = (0..6).map(|_| curve.random_scalar(&mut generator)).collect();
            let mut inverses = scalars.clone();
            curve.invert(&mut inverses);
            let point = curve.hash_and_multiply(b"a", &scalars[0]).unwrap();
            for (scalar, inverse) in scalars.iter().zip(&inverses) {
                let there = curve.multiply(&point, scalar).unwrap();
                assert_ne!(there, point);
                assert_eq!(curve.multiply(&there, inverse).unwrap(), point);
            }
        }
    }

    #[test]
    fn the_identity_and_loose_encodings_are_refused() {
        for curve in Curve::ALL {
            let scalar = curve.random_scalar(&mut Generator::from_seed([2; 32]));
            let mut loose = curve.hash_and_multiply(b"a", &scalar).unwrap();
            loose[31] |= 0x80;
            for point in [[0; 32], [0xff; 32], loose] {
                assert_eq!(
                    curve.multiply_all(&[(&point, &scalar)]).unwrap_err().kind(),
                    ErrorKind::Malformed
                );
            }
        }
    }
}

//! Points and exponents as bytes, which serve for either group.

use crrl::gls254;
use zeroize::Zeroizing;

/// The canonical encoding of a group element.
pub(crate) type Point = [u8; 32];

/// A secret non-zero exponent, little-endian.
#[derive(Clone)]
pub(crate) struct Scalar(pub Zeroizing<[u8; 32]>);

impl Scalar {
    pub fn new(bytes: [u8; 32]) -> Self {
        Self(Zeroizing::new(bytes))
    }

    pub(super) fn gls254(&self) -> gls254::Scalar {
        gls254::Scalar::decode_reduce(&*self.0)
    }
}

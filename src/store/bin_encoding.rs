//! The `bin_encoding` option: Wu and Yuen's three ways to stand a long tag in short slots.
//!
//! A *layer* is a set of 8,192 bins with polynomials of its own, and a key matches if it is
//! found in every layer. Their virtual Bloom filter turns a tag into two short *sub-items*,
//! which go to unrelated bins.

use std::fmt;
use std::str::FromStr;

use crate::crypto::bgv::MODULUS;
use crate::error::{Error, Result};
use crate::names::parse_name;

/// The paper's `k_v`.
pub(crate) const SUB_ITEMS: usize = 2;

/// How the bins hold a key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BinEncoding {
    /// One layer, in which links lead from a key's first slice to its others and to its values.
    #[default]
    Links,
    /// A layer for each slice of each sub-item, and no links.
    Vbf,
    /// A layer for each sub-item, with links between its slices.
    VbfLinks,
}

impl BinEncoding {
    pub const ALL: [Self; 3] = [Self::Links, Self::Vbf, Self::VbfLinks];

    /// Whether the bins hold a key's values. A sub-item is too short to belong to one key alone.
    pub(crate) fn holds_values(self) -> bool {
        self == Self::Links
    }

    /// The layers, and the slices in each, with which a stranger matches with probability
    /// below 2^-`bits` in bins of `load` items.
    pub(super) fn layers_and_slices(self, bits: f64, load: f64) -> (usize, usize) {
        let (modulus, share) = (f64::from(MODULUS), bits / SUB_ITEMS as f64);
        let linked = |bits: f64| ((bits + load.log2()) / modulus.log2()).ceil() as usize;
        match self {
            Self::Links => (1, linked(bits).max(3)),
            Self::VbfLinks => (SUB_ITEMS, linked(share).max(2)),
            Self::Vbf => {
                // Without links, a slice need only equal that of any item in its bin.
                let is_root = -(-load / modulus).exp_m1();
                (SUB_ITEMS * (share / -is_root.log2()).ceil() as usize, 1)
            }
        }
    }

    /// Whether [`Self::layers_and_slices`] could have given these.
    pub(super) fn allows(self, layers: usize, slices: usize) -> bool {
        match self {
            Self::Links => layers == 1 && slices >= 3,
            Self::VbfLinks => layers == SUB_ITEMS && slices >= 2,
            Self::Vbf => layers > 0 && layers.is_multiple_of(SUB_ITEMS) && slices == 1,
        }
    }
}

impl fmt::Display for BinEncoding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Links => "links",
            Self::Vbf => "vbf",
            Self::VbfLinks => "vbf_links",
        })
    }
}

impl FromStr for BinEncoding {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        parse_name(name, "bin encoding", &Self::ALL)
    }
}

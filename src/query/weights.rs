//! The weights of a weighted sum, as whole numbers for the distinct keys.

use ethnum::I256;

use crate::error::{Error, ErrorKind, Result};
use crate::key::Decimal;
use crate::store::entry::signed_bits;

/// The server is told the weights' width only in steps of this many bits.
pub(crate) const WEIGHT_STEP_BITS: u32 = 64;

#[derive(Default)]
pub(crate) struct Weights {
    pub units: Vec<I256>,
    /// The largest scale among the given weights.
    pub scale: i16,
}

impl Weights {
    /// `positions` says, from 1, which distinct key each weight is for. As in an inner
    /// join, a key that is given twice counts with both of its weights.
    pub fn new(given: &[Option<Decimal>], positions: &[u32], distinct: usize) -> Result<Self> {
        if given.len() != positions.len() {
            return Err(Error::new(
                ErrorKind::InvalidArgument,
                "keys and weights differ in number",
            )
            .with_detail(format!(
                "There are {} keys and {} weights.",
                positions.len(),
                given.len()
            )));
        }
        let scale = given.iter().flatten().map(|weight| weight.scale).max().unwrap_or(0).max(0);
        let mut units = vec![I256::ZERO; distinct];
        for (weight, position) in given.iter().zip(positions) {
            let (Some(weight), Some(key)) = (
                weight.as_ref().filter(|weight| weight.units != 0),
                (*position as usize).checked_sub(1),
            ) else {
                continue;
            };
            let factor = I256::new(10).checked_pow(scale.abs_diff(weight.scale).into());
            let sum =
                factor.and_then(|factor| factor.checked_mul(weight.units)?.checked_add(units[key]));
            units[key] = sum.ok_or_else(too_wide)?;
        }
        Ok(Self { units, scale })
    }

    pub fn bits(&self) -> u32 {
        self.units
            .iter()
            .map(|units| signed_bits(*units))
            .max()
            .unwrap_or(1)
            .next_multiple_of(WEIGHT_STEP_BITS)
    }
}

pub(crate) fn too_wide() -> Error {
    Error::new(ErrorKind::OutOfRange, "the weights have too many digits for this sum")
        .with_detail(
            "The weights' digits and the column's declared digits must fit 256 bits together.",
        )
        .with_hint("Round the weights. Up to 18 digits suit any column of up to 45.")
}

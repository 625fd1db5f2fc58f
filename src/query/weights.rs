//! The weights of a weighted sum, as whole numbers for the distinct keys.

use ethnum::I256;

use crate::error::{Error, ErrorKind, Result};
use crate::key::Decimal;
use crate::store::entry::signed_bits;

/// The server is told the weights' width only in steps of this many bits.
pub(crate) const WEIGHT_STEP_BITS: u32 = 64;

/// One weight for each given key, in ten bytes unless some weight has more than 18 digits.
#[derive(Clone, Debug, Default)]
pub struct WeightList {
    units: WholeNumbers,
    scales: Vec<i16>,
}

#[derive(Default)]
pub(crate) struct Weights {
    pub units: WholeNumbers,
    /// The largest scale among the given weights.
    pub scale: i16,
}

/// Numbers of up to 256 bits, which take only 64 for as long as all of them fit.
#[derive(Clone, Debug)]
pub(crate) enum WholeNumbers {
    Narrow(Vec<i64>),
    Wide(Vec<I256>),
}

impl WeightList {
    /// NULL counts as 0.
    pub fn push(&mut self, weight: Option<Decimal>) {
        let Decimal { units, scale } = weight.unwrap_or(0.into());
        self.units.push(units);
        self.scales.push(scale);
    }
}

impl FromIterator<Option<Decimal>> for WeightList {
    fn from_iter<I: IntoIterator<Item = Option<Decimal>>>(weights: I) -> Self {
        let mut list = Self::default();
        weights.into_iter().for_each(|weight| list.push(weight));
        list
    }
}

impl Weights {
    /// `positions` says, from 1, which distinct key each weight is for. As in an inner
    /// join, a key that is given twice counts with both of its weights.
    pub fn new(given: &WeightList, positions: &[u32], distinct: usize) -> Result<Self> {
        let (keys, weights) = (positions.len(), given.scales.len());
        if keys != weights {
            let error = Error::new(ErrorKind::InvalidArgument, "keys and weights differ in number");
            return Err(error.with_detail(format!("There are {keys} keys and {weights} weights.")));
        }
        let scale = given.scales.iter().copied().fold(0, i16::max);
        let mut units = WholeNumbers::Narrow(vec![0; distinct]);
        for ((weight, own_scale), position) in given.units.iter().zip(&given.scales).zip(positions)
        {
            let Some(key) = (*position as usize).checked_sub(1).filter(|_| weight != 0) else {
                continue;
            };
            let factor = I256::new(10).checked_pow(scale.abs_diff(*own_scale).into());
            let sum = factor.and_then(|f| f.checked_mul(weight)?.checked_add(units.get(key)?));
            units.set(key, sum.ok_or_else(too_wide)?);
        }
        Ok(Self { units, scale })
    }

    pub fn bits(&self) -> u32 {
        self.units.iter().map(signed_bits).max().unwrap_or(1).next_multiple_of(WEIGHT_STEP_BITS)
    }
}

impl Default for WholeNumbers {
    fn default() -> Self {
        Self::Narrow(Vec::new())
    }
}

impl WholeNumbers {
    pub fn get(&self, position: usize) -> Option<I256> {
        match self {
            Self::Narrow(numbers) => numbers.get(position).map(|number| (*number).into()),
            Self::Wide(numbers) => numbers.get(position).copied(),
        }
    }

    /// Those at these positions, or none if it has none.
    pub fn part(&self, positions: std::ops::Range<usize>) -> Self {
        match self {
            Self::Narrow(numbers) => {
                Self::Narrow(numbers.get(positions).unwrap_or_default().into())
            }
            Self::Wide(numbers) => Self::Wide(numbers.get(positions).unwrap_or_default().into()),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = I256> {
        (0..).map_while(|position| self.get(position))
    }

    fn push(&mut self, number: I256) {
        match (&mut *self, i64::try_from(number)) {
            (Self::Narrow(numbers), Ok(narrow)) => numbers.push(narrow),
            _ => self.widened().push(number),
        }
    }

    fn set(&mut self, position: usize, number: I256) {
        match (&mut *self, i64::try_from(number)) {
            (Self::Narrow(numbers), Ok(narrow)) => numbers[position] = narrow,
            _ => self.widened()[position] = number,
        }
    }

    fn widened(&mut self) -> &mut Vec<I256> {
        if let Self::Narrow(_) = self {
            *self = Self::Wide(self.iter().collect());
        }
        let Self::Wide(numbers) = self else { unreachable!("it has just been widened") };
        numbers
    }
}

pub(crate) fn too_wide() -> Error {
    Error::new(ErrorKind::OutOfRange, "the weights have too many digits for this sum")
        .with_detail(
            "The weights' digits and the column's declared digits must fit 256 bits together.",
        )
        .with_hint("Round the weights. Up to 18 digits suit any column of up to 45.")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn weights_stay_exact_when_one_or_a_keys_total_passes_64_bits() {
        let (most, past) = (I256::from(i64::MAX), I256::from(i64::MIN) - 1);
        for (last, total, bits) in
            [(-most, I256::ZERO, 64), (most, most * 2, 128), (past, past + most, 64)]
        {
            let given = [Some(most), Some((-5).into()), None, Some(last)];
            let given = given.map(|units| Some(Decimal { units: units?, scale: 0 }));
            let weights = Weights::new(&given.into_iter().collect(), &[2, 1, 3, 2], 3).unwrap();
            assert_eq!(Vec::from_iter(weights.units.iter()), [(-5).into(), total, I256::ZERO]);
            assert_eq!(weights.bits(), bits);
        }
    }
}

//! Noisy answers: how much privacy a query spends, and what its noise is calibrated to.

use std::fmt;
use std::str::FromStr;

use ethnum::I256;

use super::Measure;
use crate::error::{Condition, Error, ErrorKind, Result};
use crate::key::Decimal;
use crate::names::listed;

/// An amount of differential privacy, in whole millionths so that budgets add up exactly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Epsilon(u64);

/// What a grant with `epsilon` makes public, and has a protocol keep to.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct NoiseTerms {
    /// The number of keys that the index is padded to.
    pub capacity: u64,
    /// Of each sum that may be asked for.
    pub of_sums: Vec<(Measure<usize>, Bounds)>,
    /// Of each dimension that has some, by its position.
    pub labels: Vec<(usize, Vec<String>)>,
    /// The most groups in which a key counts, on each side.
    pub groups_per_key: u32,
    /// The most days of a key that count under a window.
    pub days_per_key: u32,
}

/// What one key's total is clamped to, in its column's units. They are in order, and not both 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Bounds {
    pub low: I256,
    pub high: I256,
}

/// A count or a sum, and how far it may be off.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Figure {
    /// With noise, even a count can be negative.
    pub value: Decimal,
    /// If the value is noisy: 95 times in 100, its noise is at most this much either way.
    pub margin: Option<Decimal>,
}

impl Epsilon {
    const ONE: u64 = 1_000_000;
    pub const MOST: Self = Self(Self::ONE * Self::ONE);

    pub fn from_millionths(millionths: u64) -> Result<Self> {
        let is_valid = (1..=Self::MOST.0).contains(&millionths);
        is_valid.then_some(Self(millionths)).ok_or_else(|| invalid("epsilon"))
    }

    /// Rounds to the nearest millionth.
    pub fn from_f64(epsilon: f64) -> Result<Self> {
        // The cast makes 0 of NaN and of negative numbers.
        Self::from_millionths((epsilon * Self::ONE as f64).round() as u64)
    }

    /// [`Self::from_f64`], with the argument's name in the error.
    pub fn of_argument(epsilon: f64, name: &str) -> Result<Self> {
        Self::from_f64(epsilon).map_err(|_| invalid(name))
    }

    pub fn millionths(self) -> u64 {
        self.0
    }

    pub fn to_f64(self) -> f64 {
        Self::f64_of(self.0)
    }

    /// For what is left of a budget, which may be 0.
    pub fn f64_of(millionths: u64) -> f64 {
        millionths as f64 / Self::ONE as f64
    }

    /// At most [`Self::MOST`].
    pub fn times(self, factor: u64) -> Self {
        Self(self.0.saturating_mul(factor)).min(Self::MOST)
    }
}

fn invalid(name: &str) -> Error {
    let message = format!("{name} must be a number from 0.000001 to 1000000");
    Error::new(ErrorKind::InvalidArgument, message)
}

impl FromStr for Epsilon {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::from_f64(text.trim().parse().map_err(|_| invalid("epsilon"))?)
    }
}

impl fmt::Display for Epsilon {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_f64().fmt(f)
    }
}

impl NoiseTerms {
    /// Of a measure of a task that has been authorized.
    pub fn bounds(&self, measure: Measure<usize>) -> Bounds {
        match measure {
            Measure::Keys => return Bounds::OF_KEYS,
            Measure::Values(_) => return Bounds { low: I256::ZERO, ..self.bounds(Measure::Rows) },
            Measure::Rows | Measure::Sum(_) => {}
        }
        let found = self.of_sums.iter().find(|(bounded, _)| *bounded == measure);
        found.expect("an authorized sum has bounds").1
    }

    pub fn labels_of(&self, column: usize) -> &[String] {
        self.labels.iter().find(|(of, _)| *of == column).map_or(&[], |(_, labels)| labels)
    }
}

impl Bounds {
    /// A key counts once or not at all.
    pub const OF_KEYS: Self = Self { low: I256::ZERO, high: I256::ONE };
}

impl Figure {
    #[doc(hidden)]
    pub fn exact(value: Decimal) -> Self {
        Self { value, margin: None }
    }

    /// The value of a count.
    #[doc(hidden)]
    pub fn count(&self) -> i64 {
        self.value.units.clamp(i64::MIN.into(), i64::MAX.into()).as_i64()
    }
}

/// What a user is told beside an answer with noise in it; `None` for an exact one.
///
/// `plus_minus` is that sign, as far as the user's encoding has it.
pub fn noise_notice(measures: &[Measure], figures: &[Figure], plus_minus: &str) -> Option<Error> {
    let margin = |(measure, figure): (&Measure, &Figure)| {
        Some(format!("{} {plus_minus} {}", measure.label(), figure.margin?))
    };
    let margins = listed(measures.iter().zip(figures).filter_map(margin));
    let mut detail = String::from("95 in 100 answers are within this margin of error.");
    if measures.iter().any(|measure| *measure != Measure::Keys) {
        detail += " Each key adds no more than the grant's bounds allow.";
    }
    let notice = Condition::Notice.error(format!("the answer has noise: {margins}"));
    (!margins.is_empty()).then(|| notice.with_detail(detail))
}

impl Measure {
    /// What stands before its margin.
    pub fn label(&self) -> String {
        match self {
            Self::Keys => "count".into(),
            Self::Rows => "rows".into(),
            Self::Values(column) => format!("count({column})"),
            Self::Sum(column) => column.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn epsilon_is_a_whole_number_of_millionths_within_its_range() {
        for (text, millionths) in [("0.1", 100_000), ("1e-6", 1), (" 2 ", 2_000_000)] {
            assert_eq!(text.parse::<Epsilon>().unwrap().millionths(), millionths);
        }
        assert_eq!(Epsilon::from_f64(1.0 / 3.0).unwrap().to_string(), "0.333333");
        for text in ["0", "-1", "1e-7", "1000001", "NaN", "inf", "one", ""] {
            assert_eq!(text.parse::<Epsilon>().unwrap_err().sqlstate(), "22023", "{text}");
        }
    }
}

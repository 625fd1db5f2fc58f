//! The rights that a grant can give.

use std::fmt;
use std::str::FromStr;

use crate::error::{Error, Result};
use crate::names::parse_name;

/// The right to ask one kind of question.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum QueryKind {
    /// Which keys match.
    Intersect,
    /// The matching keys' rows.
    Join,
    /// How many distinct keys match.
    Count,
    /// The totals of columns over the matching keys' rows.
    Sum,
    /// The same with each row times its key's weight.
    WeightedSum,
    /// Some of the keys that match, drawn at random.
    Sample,
}

impl QueryKind {
    #[doc(hidden)]
    pub const ALL: [Self; 6] =
        [Self::Intersect, Self::Join, Self::Count, Self::Sum, Self::WeightedSum, Self::Sample];

    pub(crate) fn is_sum(self) -> bool {
        matches!(self, Self::Sum | Self::WeightedSum)
    }

    pub(crate) fn is_aggregate(self) -> bool {
        self == Self::Count || self.is_sum()
    }

    /// Whether the answer shows of every key whether it matches.
    pub(crate) fn shows_matches(self) -> bool {
        matches!(self, Self::Intersect | Self::Join)
    }
}

impl fmt::Display for QueryKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Intersect => "intersect",
            Self::Join => "join",
            Self::Count => "count",
            Self::Sum => "sum",
            Self::WeightedSum => "weighted_sum",
            Self::Sample => "sample",
        })
    }
}

impl FromStr for QueryKind {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        parse_name(name, "query", &Self::ALL)
    }
}

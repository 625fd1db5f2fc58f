//! What a protocol is to do: all that both sides know of one query.

use super::{Epsilon, IndexInfo, Measure, NoiseTerms, QueryKind, Wanted};
use crate::error::{Error, Result};
use crate::store::payload::ROW_COUNT;
use crate::store::{Layout, SumType};

/// The most distinct keys in one query.
pub const MAX_KEYS: u64 = 1 << 28;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Task {
    /// With each column's position among the index's INCLUDE columns.
    pub wanted: Wanted<usize>,
    /// How many distinct keys the client may ask about.
    pub keys: u64,
    /// The width of a weighted sum's weights, and otherwise 0.
    pub(crate) weight_bits: u32,
    /// What it spends on all its measures together, if the grant has noise.
    pub epsilon: Option<Epsilon>,
}

/// What the caller's grant has a protocol enforce.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Terms {
    /// Totals are withheld if fewer keys match.
    pub min_count: u32,
    /// Under a grant with `epsilon`, which has no `min_count` and no weights.
    pub noise: Option<NoiseTerms>,
}

impl Task {
    /// The right that it needs.
    pub fn kind(&self) -> QueryKind {
        self.wanted.kind()
    }

    /// What is wanted, by the columns' names.
    pub fn named(&self, index: &IndexInfo) -> Result<Wanted> {
        self.wanted.convert(|position| match index.value_columns.get(*position) {
            Some(column) => Ok(column.name.clone()),
            None => Err(Error::malformed("a column is out of range")),
        })
    }

    /// The positions of the INCLUDE columns asked for.
    pub(crate) fn columns(&self) -> impl Iterator<Item = usize> {
        self.wanted.columns().copied()
    }

    /// The measures that add up something of each key, which the number of keys does not.
    pub(crate) fn sums(&self) -> impl Iterator<Item = Measure<usize>> {
        self.wanted.measures().iter().copied().filter(|measure| *measure != Measure::Keys)
    }

    /// Whether it is a join of no columns, which tells only each key's number of rows.
    pub(crate) fn is_bare_join(&self) -> bool {
        matches!(&self.wanted, Wanted::Rows(columns) if columns.is_empty())
    }

    /// The columns whose payloads a join returns; without any, the number of rows.
    pub(crate) fn payloads(&self) -> impl Iterator<Item = usize> {
        let joins = self.kind() == QueryKind::Join;
        self.columns().filter(move |_| joins).chain(self.is_bare_join().then_some(ROW_COUNT))
    }
}

impl Measure<usize> {
    /// The INCLUDE column that it adds up; `None` if it counts.
    pub(crate) fn position(self) -> Option<usize> {
        self.column().copied()
    }

    /// How it is summed, if it can be.
    pub(crate) fn sum_type(self, layout: &Layout) -> Option<SumType> {
        let counted = SumType { scale: 0, digits: 0 };
        self.position().map_or(Some(counted), |column| layout.values[column].sum)
    }

    /// Bits that hold any sum of it, with its sign.
    pub(crate) fn sum_bits(self, layout: &Layout) -> u32 {
        self.sum_type(layout).map_or(0, SumType::sum_bits)
    }
}

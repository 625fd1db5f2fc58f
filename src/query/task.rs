//! What a protocol is to do: all that both sides know of one query.

use super::layers::{MOST_LAYERS, too_many_groups};
use super::{Column, Epsilon, IndexInfo, Measure, NoiseTerms, Part, PartTerms, QueryKind, Wanted};
use crate::error::{Error, ErrorKind, Result};
use crate::store::payload::ROW_COUNT;
use crate::store::{Layout, SumType};

/// The most distinct keys in one query, or on average in each of its parts.
pub const MAX_KEYS: u64 = 1 << 28;
/// The same for all its parts together. A count must fit 31 bits.
pub const MAX_SPREAD_KEYS: u64 = 2_000_000_000;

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
    /// How many groups the client's own columns make; 1 if it has none.
    pub own_groups: u32,
    /// The most of those that one key is in.
    pub seats: u32,
    /// All else is of the whole query, of which this part is to be run.
    pub part: Part,
}

/// What the caller's grant has a protocol enforce.
#[derive(Clone)]
pub(crate) struct Terms {
    /// Totals are withheld if fewer keys match.
    pub min_count: u32,
    /// Under a grant with `epsilon`, which has no `min_count` and no weights.
    pub noise: Option<NoiseTerms>,
    /// The INCLUDE columns, by whose types a report reads their values.
    pub columns: Vec<Column>,
    /// Only for the server of one part of a count or a sum.
    pub part: Option<PartTerms>,
}

impl Task {
    /// Without weights, noise or groups of the client's.
    pub(crate) fn new(wanted: Wanted<usize>, keys: u64) -> Self {
        Self {
            wanted,
            keys,
            weight_bits: 0,
            epsilon: None,
            own_groups: 1,
            seats: 1,
            part: Part::WHOLE,
        }
    }

    /// Whether it takes more than adding up what the index has for each key.
    pub(crate) fn is_report(&self) -> bool {
        self.wanted.reads_rows() || self.own_groups > 1 || self.seats > 1
    }

    /// How many columns of the owner's it is grouped by.
    pub(crate) fn groupings(&self) -> usize {
        self.wanted.breakdown().map_or(0, |breakdown| breakdown.groupings.len())
    }

    pub(crate) fn is_grouped(&self) -> bool {
        self.own_groups > 1 || self.groupings() > 0
    }

    /// The days of its window, if it has one.
    pub(crate) fn window_days(&self) -> Option<u32> {
        self.wanted.breakdown()?.window.map(|(_, days)| days)
    }

    /// How many windows each key has, each with its own date.
    pub(crate) fn windows(&self) -> usize {
        self.window_days().map_or(1, |_| self.seats as usize)
    }

    /// The places in a bin where a hint can match: one for each layer, and each day of each window.
    pub(crate) fn spots(&self, layers: usize) -> usize {
        layers.max(1) * self.windows() * self.window_days().unwrap_or(1) as usize
    }

    /// Fails if so many layers would make a report that is too large for either side's memory, or
    /// that takes too long for each key.
    pub(crate) fn require_room(&self, layers: usize) -> Result<()> {
        let (spots, measures) = (self.spots(layers), self.wanted.measures().len());
        if spots > MOST_LAYERS {
            return Err(too_many_groups());
        }
        let figures = self.own_groups.max(self.seats) as usize * layers * measures;
        let limits = [
            (
                "The window's days times the most of your groups that a key is in",
                self.spots(1),
                1 << 11,
            ),
            (
                "Its totals times the owner's groups and the days of a key's windows",
                spots * measures,
                1 << 14,
            ),
            ("Its totals times the groups of both sides", figures, 1 << 19),
            (
                "Its figures times the most of your groups that a key is in",
                figures * self.seats as usize,
                1 << 22,
            ),
        ];
        match limits.into_iter().find(|(_, given, most)| given > most) {
            None => Ok(()),
            Some((what, given, most)) => {
                Err(Error::new(ErrorKind::Limit, "the report is too large")
                    .with_detail(format!("{what} make {given}, and the limit is {most}."))
                    .with_hint(
                        "Ask for fewer figures at a time, group by less, or shorten the window.",
                    ))
            }
        }
    }

    /// Under `epsilon`, the most layers in which a key counts, and the most days in each.
    pub(crate) fn cells_per_key(&self, noise: &NoiseTerms, layers: usize) -> (usize, usize) {
        let days = self.window_days().map_or(1, |_| noise.days_per_key);
        (layers.clamp(1, noise.groups_per_key as usize), days as usize)
    }

    /// Under `epsilon`, how many of the terms that make up a measure's totals one key moves by
    /// being there or not.
    pub(crate) fn terms_per_key(
        &self,
        measure: Measure<usize>,
        noise: &NoiseTerms,
        layers: usize,
    ) -> u64 {
        let (layers, days) = self.cells_per_key(noise, layers);
        // A key counts once, however many of its days are in the window.
        let in_window = self.window_days().filter(|_| measure != Measure::Keys).unwrap_or(1);
        u64::from(self.seats) * layers as u64 * (days as u64).min(in_window.into())
    }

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

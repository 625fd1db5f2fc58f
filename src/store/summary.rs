//! The counts over an index's entries, from which the shapes of its stores follow.

use std::collections::BTreeSet;

use ethnum::I256;

use super::entry::{Entry, signed_bits};
use super::layout::Layout;
use super::payload::Width;
use crate::error::{Error, ErrorKind, Result};

/// Bits of a value in one slot. The spare bit lets shares be lifted to a larger ring.
pub(crate) const LIMB_BITS: u32 = 19;

pub(crate) const MOST_LIMBS: usize = 14;

/// The limbs that hold a signed number of so many bits.
pub(crate) fn limbs_for(bits: u32) -> usize {
    bits.div_ceil(LIMB_BITS) as usize
}

/// With more busy keys than this, a join finds them by reading all entries.
pub(super) const MOST_LISTED_KEYS: usize = 1024;

/// Counts over all of an index's entries.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Summary {
    /// Distinct keys.
    pub keys: u64,
    /// Rows that have a key.
    pub rows: u64,
    /// Rows whose key is NULL or cannot be normalised.
    pub skipped: u64,
    pub(crate) row_limbs: LimbCounts,
    pub(crate) columns: Vec<ColumnSummary>,
    /// The digests of the keys that outgrew `max_join_bytes` in any column, if all are known.
    pub(crate) busy: Option<BTreeSet<[u8; 32]>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct ColumnSummary {
    /// Rows that cannot be summed.
    pub not_finite: u64,
    /// Keys that outgrew `max_join_bytes`.
    pub outgrown: u64,
    /// The other keys, by the width of their payload.
    pub widths: [u64; Width::COUNT],
    pub limbs: LimbCounts,
}

/// The keys whose totals need one limb in the bins, two limbs, and so on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct LimbCounts([u64; MOST_LIMBS]);

impl LimbCounts {
    fn of(&mut self, total: I256) -> &mut u64 {
        &mut self.0[limbs_for(signed_bits(total)) - 1]
    }

    /// The limbs that hold every key's total.
    pub fn most(&self) -> usize {
        self.0.iter().rposition(|keys| *keys > 0).unwrap_or(0) + 1
    }
}

impl Summary {
    pub(crate) fn new(layout: &Layout) -> Self {
        let columns = vec![ColumnSummary::default(); layout.values.len()];
        let (row_limbs, busy) = (LimbCounts::default(), Some(BTreeSet::new()));
        Self { keys: 0, rows: 0, skipped: 0, row_limbs, columns, busy }
    }

    pub(crate) fn has_busy_keys(&self) -> bool {
        self.columns.iter().any(|column| column.outgrown > 0)
    }

    /// Each key is also counted by the limbs of its number of rows, so the two counts must agree.
    pub(super) fn keys_add_up(&self) -> bool {
        self.row_limbs.0.iter().sum::<u64>() == self.keys
    }

    pub(super) fn counts(&mut self) -> impl Iterator<Item = &mut u64> {
        let columns = self.columns.iter_mut().flat_map(|column| {
            let single = [&mut column.not_finite, &mut column.outgrown];
            single.into_iter().chain(&mut column.widths).chain(&mut column.limbs.0)
        });
        let single = [&mut self.keys, &mut self.rows, &mut self.skipped];
        single.into_iter().chain(&mut self.row_limbs.0).chain(columns)
    }

    /// Counts a key in, or with `sign` -1 out.
    pub(crate) fn account(&mut self, layout: &Layout, entry: &Entry, sign: i64) {
        let (values, mut is_busy) = (&entry.values, false);
        let add = |count: &mut u64, by: i64| *count = count.saturating_add_signed(sign * by);
        add(&mut self.keys, 1);
        add(&mut self.rows, values.rows);
        add(self.row_limbs.of(values.rows.into()), 1);
        for (position, column) in self.columns.iter_mut().enumerate() {
            add(&mut column.not_finite, values.totals[position].not_finite);
            add(column.limbs.of(values.totals[position].units), 1);
            if layout.joins() {
                match Width::of(layout, values, position) {
                    Some(width) => add(&mut column.widths[usize::from(width.0)], 1),
                    None => {
                        add(&mut column.outgrown, 1);
                        is_busy = true;
                    }
                }
            }
        }
        if let Some(busy) = self.busy.as_mut().filter(|_| is_busy) {
            _ = if sign > 0 { busy.insert(entry.digest.0) } else { busy.remove(&entry.digest.0) };
            self.busy.take_if(|busy| busy.len() > MOST_LISTED_KEYS);
        }
    }

    pub(crate) fn skip(&mut self, rows: i64) {
        self.skipped = self.skipped.saturating_add_signed(rows);
    }
}

impl ColumnSummary {
    /// The width that holds the payload of every key that is not busy.
    pub fn widest(&self) -> Width {
        Width::all().rfind(|width| self.widths[usize::from(width.0)] > 0).unwrap_or(Width(0))
    }

    /// The keys whose payloads need more than `width`, and their bytes in a long table.
    pub fn longer_than(&self, width: Option<Width>) -> (u64, u64) {
        Width::all().filter(|own| Some(*own) > width).fold((0, 0), |(keys, bytes), own| {
            let count = self.widths[usize::from(own.0)];
            (keys + count, bytes + count * (17 + own.sealed_bytes() as u64))
        })
    }

    pub fn check_summable(&self, name: &str) -> Result<()> {
        if self.not_finite == 0 {
            return Ok(());
        }
        Err(Error::new(ErrorKind::OutOfRange, format!("cannot sum column \"{name}\""))
            .with_detail("It holds NaN, an infinity or a number too large to be summed."))
    }
}

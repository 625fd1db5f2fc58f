//! What a join shows of one key, made from its entry while the query runs.
//!
//! Stored payloads serve most joins. They do not serve a *busy* key, whose rows outgrow
//! `max_join_bytes`. And the order of their rows follows from every included column, so they do
//! not serve a key of several rows to a partner who may not see all of those. Here the columns
//! that were not asked for are dropped first, and so leave no trace.

use std::borrow::Cow;

use super::block::Source;
use super::entry::{self, Entry, Values};
use super::layout::{Layout, StoredIndex};
use super::payload::{self, ROW_COUNT, Refusal, Width};
use crate::error::Result;
use crate::host::Host;

impl Entry {
    /// Whether it outgrows `max_join_bytes` in one of these columns.
    pub fn is_busy(&self, layout: &Layout, columns: &[usize]) -> bool {
        columns.iter().any(|column| Width::of(layout, &self.values, *column).is_none())
    }

    /// What may be padded to the width of the other keys' payloads: these columns alone, or
    /// none if it is busy in them. A single row has no order to hide, and stays as it is.
    pub fn padded_part(&self, layout: &Layout, columns: &[usize]) -> Cow<'_, Self> {
        if self.values.rows == 1 {
            return Cow::Borrowed(self);
        }
        let columns = if self.is_busy(layout, columns) { &[] } else { columns };
        Cow::Owned(self.with_values(self.values.only(|column| columns.contains(&column))))
    }

    /// For each of these columns, the padded content of its payload and the width of that.
    pub fn contents(
        &self,
        index: &StoredIndex,
        source: &mut dyn Source,
        host: &dyn Host,
        columns: &[usize],
    ) -> Result<Vec<(Width, Vec<u8>)>> {
        let mut shown = self.padded_part(&index.layout, columns);
        if self.is_busy(&index.layout, columns) {
            if let Some(refusals) = refusals(&self.values, columns) {
                return Ok(refusals);
            }
            let values = self.whole_columns(index, source, host, columns)?;
            if let Some(refusals) = refusals(&values, columns) {
                return Ok(refusals);
            }
            shown = Cow::Owned(self.with_values(values));
        }
        Ok(columns.iter().map(|column| payload::least_content(index, &shown, *column)).collect())
    }

    /// Its values with only these columns, and with the rows that are kept apart.
    fn whole_columns(
        &self,
        index: &StoredIndex,
        source: &mut dyn Source,
        host: &dyn Host,
        columns: &[usize],
    ) -> Result<Values> {
        let is_asked = |column| columns.contains(&column);
        let Some(apart) = &self.values.apart else { return Ok(self.values.only(is_asked)) };
        let mut values = self.values.without_rows();
        apart.read(index, source, host, |row, count| {
            values.keep(&entry::only(row, is_asked), count);
            Ok(())
        })?;
        if values.has_unmatched_deletion() {
            values.lose_rows();
        }
        Ok(values)
    }

    fn with_values(&self, values: Values) -> Self {
        Self { digest: self.digest, tag: self.tag, values }
    }
}

impl Values {
    /// Why a join cannot return a column, if it cannot.
    pub fn refusal(&self, column: usize) -> Option<Refusal> {
        match column {
            ROW_COUNT => None,
            _ if self.kept_rows().is_none() => Some(Refusal::Lost),
            _ => (self.size(column) > Layout::MAX_KEY_BYTES as i64).then_some(Refusal::TooLarge),
        }
    }
}

/// If a join cannot return one of these columns, contents that say so and hold no rows.
fn refusals(values: &Values, columns: &[usize]) -> Option<Vec<(Width, Vec<u8>)>> {
    let refusals: Vec<_> = columns.iter().map(|column| values.refusal(*column)).collect();
    let is_refused = refusals.iter().any(Option::is_some);
    is_refused.then(|| refusals.into_iter().map(payload::refused_content).collect())
}

//! A report in its caller's words.

use std::str::FromStr;

use pgpsi_core::query::{Epsilon, Measure, RowCondition, Statistic};
use pgpsi_core::{Error, ErrorKind, Result};

use super::conditions;

#[derive(Clone, Debug, Default)]
pub struct ReportRequest {
    /// The distinct keys that match. It is also what a request for no figure gets.
    pub count: bool,
    /// The owner's rows for those keys.
    pub rows: bool,
    /// The columns whose values other than NULL are counted.
    pub count_of: Vec<String>,
    pub sum: Vec<String>,
    pub avg: Vec<String>,
    /// Each is a column of the caller's or a dimension, as in `campaign`, `their.region` or
    /// `sold_on:month`.
    pub by: Vec<String>,
    pub conditions: Vec<RowCondition>,
    pub window: Option<WindowRequest>,
    pub epsilon: Option<Epsilon>,
}

/// A row counts if its `dimension` is `from` to `to` days after the caller's date for its key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WindowRequest {
    pub dimension: String,
    pub own_column: String,
    pub from: i32,
    pub to: i32,
}

impl ReportRequest {
    /// Adds conditions as people type them, such as `region IN (north, south) AND spend > 0`.
    pub fn add_conditions(&mut self, text: &str) -> Result<()> {
        conditions::parse(text).map(|conditions| self.conditions.extend(conditions))
    }

    /// Each once, in the order of the answer's columns.
    pub(super) fn statistics(&self) -> Vec<Statistic> {
        let is_rows = |name: &&String| *name == Measure::ROWS;
        let has_rows = self.rows || self.count_of.iter().chain(&self.sum).any(|n| is_rows(&n));
        let columns = |names: &[String], of: fn(String) -> Statistic| {
            Vec::from_iter(names.iter().filter(|name| !is_rows(name)).cloned().map(of))
        };
        let all = (self.count.then_some(Statistic::Keys).into_iter())
            .chain(has_rows.then_some(Statistic::Rows))
            .chain(columns(&self.count_of, Statistic::Values))
            .chain(columns(&self.sum, Statistic::Sum))
            .chain(self.avg.iter().cloned().map(Statistic::Average));
        let mut distinct = Vec::new();
        for statistic in all {
            if !distinct.contains(&statistic) {
                distinct.push(statistic);
            }
        }
        if distinct.is_empty() { vec![Statistic::Keys] } else { distinct }
    }
}

impl FromStr for WindowRequest {
    type Err = Error;

    /// Reads `DIMENSION=COLUMN:FROM:TO`.
    fn from_str(text: &str) -> Result<Self> {
        let read = || {
            let (dimension, rest) = text.split_once('=')?;
            let mut parts = rest.rsplitn(3, ':').map(str::trim);
            let (to, from) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
            let (dimension, own_column) = (dimension.trim().into(), parts.next()?.into());
            Some(Self { dimension, own_column, from, to })
        };
        read().ok_or_else(|| {
            let message = "a window is the owner's date, yours, and the first and the last day \
                           after yours, as in sold_on=seen_on:0:14";
            Error::new(ErrorKind::InvalidArgument, message)
        })
    }
}

//! A report: figures for each group of the matches, and what comes back.

use super::{Epsilon, Figure, Grouping, RowCondition};
use crate::error::Error;

/// The most groups that the asking side's own columns may make.
pub const MAX_OWN_GROUPS: u32 = 1 << 14;

#[derive(Clone, Debug, Default)]
pub struct Report {
    pub statistics: Vec<Statistic>,
    /// By the owner's dimensions.
    pub groupings: Vec<Grouping>,
    pub conditions: Vec<RowCondition>,
    pub window: Option<Window>,
    /// For each given key, the asking side's own group. They are numbered from 0.
    pub own_groups: Option<Vec<u32>>,
    pub repeats: Repeats,
    /// What to spend under a grant with `epsilon`, if not all that it allows a query.
    pub epsilon: Option<Epsilon>,
}

/// One figure of each group, as SQL has it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Statistic {
    /// `count(DISTINCT key)`
    Keys,
    /// `count(*)`
    Rows,
    /// `count(column)`
    Values(String),
    Sum(String),
    Average(String),
}

/// A row counts if its day is `from` to `to` days after its key's date, both included.
#[derive(Clone, Debug)]
pub struct Window {
    /// A date or a timestamp of the owner's.
    pub column: String,
    pub from: i32,
    pub to: i32,
    /// One for each given key, in days from 2000-01-01. Without a date, no row counts.
    pub dates: Vec<Option<i32>>,
}

/// What it means if a key is given more than once for one of the asking side's groups.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Repeats {
    /// It counts once, from its earliest date.
    #[default]
    Ignored,
    /// Its rows count as often as in SQL's join, which takes the right `weighted_sum`.
    Multiply,
    /// It is an error.
    Refused,
}

pub struct ReportAnswer {
    /// In no order. Without any groups there is always one.
    pub rows: Vec<ReportRow>,
    /// Under `epsilon`, the name of each total and its margin, which is the same in every group.
    pub(crate) margins: Vec<(super::Measure, Figure)>,
    pub(crate) findings: Vec<Error>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ReportRow {
    pub own_group: u32,
    /// One for each grouping, as PostgreSQL prints the column's type; `None` is NULL.
    pub labels: Vec<Option<String>>,
    /// One for each statistic; `None` is NULL.
    pub figures: Vec<Option<Figure>>,
    /// Fewer of its keys match than the grant's `min_count`, perhaps none. It has no figures.
    pub is_withheld: bool,
}

impl Report {
    pub fn of(statistics: Vec<Statistic>) -> Self {
        Self { statistics, ..Self::default() }
    }

    pub(crate) fn is_grouped(&self) -> bool {
        self.own_groups.is_some() || !self.groupings.is_empty()
    }
}

impl Statistic {
    /// The name of its column in a table.
    pub fn heading(&self) -> String {
        match self {
            Self::Keys => "count".into(),
            Self::Rows => "rows".into(),
            Self::Values(column) => format!("count_{column}"),
            Self::Sum(column) => format!("sum_{column}"),
            Self::Average(column) => format!("avg_{column}"),
        }
    }

    pub fn column(&self) -> Option<&String> {
        match self {
            Self::Keys | Self::Rows => None,
            Self::Values(column) | Self::Sum(column) | Self::Average(column) => Some(column),
        }
    }
}

impl ReportAnswer {
    /// What a user is told beside the rows, starting with any margins. Those with the SQLSTATE
    /// `01000` are warnings.
    ///
    /// `plus_minus` is that sign, as far as the user's encoding has it.
    pub fn notices(&self, plus_minus: &str) -> Vec<Error> {
        let (measures, figures): (Vec<_>, Vec<_>) = self.margins.iter().cloned().unzip();
        let of_noise = super::noise_notice(&measures, &figures, plus_minus);
        of_noise.into_iter().chain(self.findings.iter().cloned()).collect()
    }
}

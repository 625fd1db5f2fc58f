//! What a report asks, and what it gives.

use std::borrow::Cow;
use std::fmt;
use std::ops::RangeInclusive;

use pgpsi_core::key::SortedKeys;
use pgpsi_core::query::{Comparison, Epsilon, RowCondition};
use pgpsi_driver::{IndexHandle, ReportDraft, ReportRequest, ReportTable, WindowRequest};

use crate::{KeyPart, ReportGroup, Result};

/// The figures, groups and conditions for [`Index::report`](crate::Index::report).
///
/// A key counts once in a group, from its earliest date. The figures come in the order of the
/// methods below, and a report that names none has the count.
///
/// ```
/// # let mut client = pgpsi::Client::connect("dbname=crm user=partner")?;
/// # let mut members = client.index("members")?;
/// let emails = ["ann@example.org", "bo@example.org", "di@example.org"];
/// let report = pgpsi::Report::new()
///     .count()
///     .sum("spend")
///     .column("campaign", ["spring", "autumn", "spring"])
///     .by("campaign")
///     .filter("tier = 'gold'");
/// let table = members.report(&emails, &report)?;
/// assert_eq!(table.figures, ["count", "sum_spend"]);
/// assert_eq!(table.groups[0].labels, [Some("spring".to_owned())]);
/// assert_eq!(table.groups[0].figures[1].map(|sum| sum.value), Some("139.99".parse()?));
/// # Ok::<(), pgpsi::Error>(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Report {
    request: ReportRequest,
    /// Conditions that have yet to be read.
    filters: Vec<String>,
    names: Vec<String>,
    columns: Vec<Vec<Option<String>>>,
}

/// The answer to a [`Report`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Table {
    /// The name of each of a group's labels.
    pub labels: Vec<String>,
    /// The name of each of its figures, such as `count` or `sum_spend`.
    pub figures: Vec<String>,
    /// In the order of their labels, with NULL last.
    pub groups: Vec<ReportGroup>,
}

impl Report {
    /// A report with one group, and no conditions.
    pub fn new() -> Self {
        Self::default()
    }

    /// Counts the distinct keys that match.
    pub fn count(mut self) -> Self {
        self.request.count = true;
        self
    }

    /// Counts the owner's rows for those keys.
    pub fn rows(mut self) -> Self {
        self.request.rows = true;
        self
    }

    /// Counts the rows in which one of the index's columns is not NULL.
    pub fn count_of(mut self, column: &str) -> Self {
        self.request.count_of.push(column.into());
        self
    }

    /// Adds up one of the index's columns.
    pub fn sum(mut self, column: &str) -> Self {
        self.request.sum.push(column.into());
        self
    }

    /// Averages one of the index's columns over the rows.
    pub fn avg(mut self, column: &str) -> Self {
        self.request.avg.push(column.into());
        self
    }

    /// Gives a column of your own for [`Self::by`] or [`Self::window`]. Its values pair with the
    /// keys by position, and stay private. Dates have the year first.
    pub fn column(mut self, name: &str, values: impl IntoIterator<Item = impl KeyPart>) -> Self {
        self.names.push(name.into());
        self.columns.push(values.into_iter().map(text).collect());
        self
    }

    /// Groups by a [`column`](Self::column) or by a dimension. `"sold_on:month"` cuts a date to its
    /// month, and `"my.region"` or `"their.region"` says whose is meant where both have the name.
    pub fn by(mut self, name: &str) -> Self {
        self.request.by.push(name.into());
        self
    }

    /// Takes only the owner's rows whose dimensions pass conditions such as
    /// `"region IN ('north', 'south') AND sold_on >= '2026-11-01'"`.
    pub fn filter(mut self, conditions: &str) -> Self {
        self.filters.push(conditions.into());
        self
    }

    /// Takes only the owner's rows in which a dimension is one of these values, which need no quotes.
    pub fn filter_in(
        mut self,
        dimension: &str,
        values: impl IntoIterator<Item = impl KeyPart>,
    ) -> Self {
        let comparison = Comparison::In(values.into_iter().filter_map(text).collect());
        self.request.conditions.push(RowCondition { column: dimension.into(), comparison });
        self
    }

    /// Takes only the owner's rows in which a dimension is so many days after the key's date in a
    /// [`column`](Self::column).
    pub fn window(mut self, dimension: &str, column: &str, days: RangeInclusive<i32>) -> Self {
        let (dimension, own_column, (from, to)) =
            (dimension.into(), column.into(), days.into_inner());
        self.request.window = Some(WindowRequest { dimension, own_column, from, to });
        self
    }

    pub(crate) fn draft(
        &self,
        index: &IndexHandle,
        keys: &SortedKeys,
        epsilon: Option<Epsilon>,
    ) -> Result<ReportDraft> {
        let mut request = ReportRequest { epsilon, ..self.request.clone() };
        self.filters.iter().try_for_each(|text| request.add_conditions(text))?;
        let mut draft = index.draft(&request, &self.names)?;
        let columns = draft.own_columns().iter().map(|column| &self.columns[column.position][..]);
        draft.push_columns(keys, &Vec::from_iter(columns))?;
        Ok(draft)
    }
}

/// Without the caller's values.
impl fmt::Debug for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Report").field("by", &self.request.by).finish_non_exhaustive()
    }
}

impl Table {
    pub(crate) fn of(table: ReportTable) -> Self {
        let (labels, figures) = table.names();
        Self { labels, figures, groups: table.groups }
    }
}

fn text(value: impl KeyPart) -> Option<String> {
    value.text().map(Cow::into_owned)
}

//! A report: its arguments taken from Python, and its table in plain values.

use pgpsi_core::key::SortedKeys;
use pgpsi_core::query::{Comparison, Epsilon, RowCondition};
use pgpsi_core::{Error, Result};
use pgpsi_driver::{IndexHandle, ReportRequest, ReportTable, ReportValues, Row};
use pyo3::prelude::*;

use crate::link::Raised;

/// A `pgpsi._report.Request`.
#[derive(FromPyObject)]
pub struct Request {
    count: bool,
    rows: bool,
    count_of: Vec<String>,
    sum: Vec<String>,
    avg: Vec<String>,
    by: Vec<String>,
    conditions: Vec<String>,
    among: Vec<(String, Option<Vec<String>>)>,
    window: Option<String>,
    pub own_names: Vec<String>,
    own_texts: Py<PyAny>,
}

#[pyclass(frozen, get_all, module = "pgpsi._native")]
#[derive(Clone)]
pub struct Table {
    names: Vec<String>,
    /// For each column, its SQL type, or else its position among the caller's.
    sources: Vec<Source>,
    rows: Vec<Row>,
    /// For each row, the position of a key that has its labels in the caller's columns.
    positions: Vec<usize>,
}

#[derive(Clone, IntoPyObject)]
enum Source {
    Typed(String),
    Own(usize),
}

impl Table {
    /// With its notices, each after its cause.
    pub fn of(mut table: ReportTable, is_noisy: bool) -> (Self, Vec<(&'static str, Error)>) {
        let notices = table.notices.drain(..).map(|notice| (cause(&notice, is_noisy), notice));
        let notices = notices.collect();
        let rows = table.groups.iter().map(|group| table.cells(group)).collect();
        let positions = table.groups.iter().map(|group| group.own.1).collect();
        let columns = table.columns.into_iter().map(|column| match column.values {
            ReportValues::Typed(sql_type) => (column.name, Source::Typed(sql_type)),
            ReportValues::Own(position) => (column.name, Source::Own(position)),
        });
        let (names, sources) = columns.unzip();
        (Self { names, sources, rows, positions }, notices)
    }
}

impl Request {
    /// Gives the table, and what the caller is to be told beside it, with the cause of each.
    pub fn answer(
        &self,
        mut index: IndexHandle,
        keys: SortedKeys,
        epsilon: Option<Epsilon>,
        python: &Raised,
    ) -> Result<(Table, Vec<(&'static str, Error)>)> {
        let request = self.for_driver(epsilon)?;
        let mut draft = index.draft(&request, &self.own_names)?;
        let columns = draft.own_columns().iter().map(|column| {
            let arguments = (column.position, column.is_date);
            python.call(|py| self.own_texts.call1(py, arguments)?.extract(py))
        });
        let columns: Vec<Vec<Option<String>>> = columns.collect::<Result<_>>()?;
        draft.push_columns(&keys, &Vec::from_iter(columns.iter().map(Vec::as_slice)))?;
        drop(columns);
        let undated = draft.findings()?;
        let table = index.report(draft, keys, |_| {})?;
        let (table, notices) = Table::of(table, index.epsilon().is_some());
        let undated = undated.map(|warning| ("skipped", warning));
        Ok((table, undated.into_iter().chain(notices).collect()))
    }

    pub fn for_driver(&self, epsilon: Option<Epsilon>) -> Result<ReportRequest> {
        let among = self.among.iter().cloned().map(|(column, values)| RowCondition {
            column,
            comparison: values.map_or(Comparison::IsNull, Comparison::In),
        });
        let mut request = ReportRequest {
            count: self.count,
            rows: self.rows,
            count_of: self.count_of.clone(),
            sum: self.sum.clone(),
            avg: self.avg.clone(),
            by: self.by.clone(),
            conditions: among.collect(),
            window: self.window.as_deref().map(str::parse).transpose()?,
            epsilon,
        };
        self.conditions.iter().try_for_each(|text| request.add_conditions(text))?;
        Ok(request)
    }
}

/// A grant has `epsilon` or `min_count`, never both. A warning under `epsilon` is of keys that are
/// in too many groups.
fn cause(notice: &Error, is_noisy: bool) -> &'static str {
    match (notice.sqlstate() == "01000", is_noisy) {
        (false, true) => "noise",
        (false, false) => "withheld",
        (true, true) => "skipped",
        (true, false) => "other",
    }
}

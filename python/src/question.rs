//! One query: its arguments taken from Python, and its answer in plain values.

use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;

use pgpsi_core::key::{GivenKeys, Survey};
use pgpsi_core::protocol::Protocol;
use pgpsi_core::query::{
    Aggregate, Epsilon, Figure, Intersect, Join, QueryKind, Sample, noise_notice,
};
use pgpsi_core::{Decimal, Error, ErrorKind, Result};
use pgpsi_driver::{IndexHandle, Row, Traffic};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::PyList;

use crate::Description;
use crate::link::{Raised, exception, with_client};
use crate::report::{Request, Table};

#[pyclass(frozen, module = "pgpsi._native")]
pub struct Question {
    kind: QueryKind,
    /// `width` for each key. Python's strings do not change, so they are read where they lie.
    parts: Vec<Option<PyBackedStr>>,
    width: NonZeroUsize,
    columns: Vec<String>,
    weights: Option<Vec<Option<Decimal>>>,
    country_codes: bool,
    epsilon: Option<Epsilon>,
    sample_size: u64,
    /// Asked in place of a plain count.
    report: Option<Request>,
}

/// A `pgpsi._client._Query`.
#[derive(FromPyObject)]
struct Query {
    kind: String,
    weights: Option<Vec<Option<PyBackedStr>>>,
    epsilon: Option<f64>,
    sample_size: u64,
    report: Option<Request>,
}

/// The fields that are not of the question's kind are empty.
#[pyclass(frozen, get_all, module = "pgpsi._native")]
#[derive(Default)]
pub struct Answer {
    /// Of the keys that match, once for each row of a join.
    positions: Vec<usize>,
    columns: Vec<(String, String)>,
    rows: Vec<Row>,
    /// The count or each sum, and its margin if it has noise.
    totals: Vec<(String, Option<String>)>,
    table: Option<Table>,
    /// Each one's cause, which is among `pgpsi._errors.WARNINGS`, and its words.
    warnings: Vec<(&'static str, String)>,
    /// The protocol, bytes sent and received, round trips, and parts.
    cost: (String, u64, u64, u64, u32),
}

#[pymethods]
impl Question {
    #[new]
    fn new(
        query: Query,
        parts: Bound<PyList>,
        width: NonZeroUsize,
        columns: Vec<String>,
        country_codes: bool,
    ) -> PyResult<Self> {
        let Query { kind, weights, epsilon, sample_size, report } = query;
        let part = |(at, part): (usize, Bound<PyAny>)| {
            // Python's own error would hold the key.
            let error = || Error::new(ErrorKind::InvalidKey, "a key has a lone surrogate");
            part.extract().map_err(|_| located(error(), at / width))
        };
        let weight = |(at, weight): (usize, Option<PyBackedStr>)| {
            weight.map(|text| text.parse()).transpose().map_err(|error| located(error, at))
        };
        let question = || {
            Ok(Self {
                kind: kind.parse()?,
                parts: parts.iter().enumerate().map(part).collect::<Result<_>>()?,
                width,
                columns,
                weights: weights
                    .map(|all| all.into_iter().enumerate().map(weight).collect::<Result<_>>())
                    .transpose()?,
                country_codes,
                epsilon: epsilon.map(Epsilon::from_f64).transpose()?,
                sample_size,
                report,
            })
        };
        question().map_err(|error| exception(parts.py(), &error))
    }
}

/// Describes the index afresh, so that a handle outlives changes to it and to its grant, and asks
/// the question that `prepare` makes for that description.
#[pyfunction]
pub fn ask(
    link: Bound<PyAny>,
    name: &str,
    protocol_and_jobs: (String, NonZeroU32),
    threads: Option<NonZeroUsize>,
    keeps_filters: bool,
    cache_dir: Option<PathBuf>,
    prepare: Py<PyAny>,
) -> PyResult<Answer> {
    let (protocol, jobs) = protocol_and_jobs;
    with_client(link, |mut client, python| {
        if let Some(threads) = threads {
            client = client.with_threads(threads);
        }
        if cache_dir.is_some() || !keeps_filters {
            client = client.with_cache_dir(cache_dir);
        }
        let index = client.index(name)?.with_protocol(Protocol::parse_choice(&protocol)?);
        let index = index.with_jobs(jobs);
        let question: Py<Question> =
            python.call(|py| Ok(prepare.call1(py, (Description::of(&index),))?.extract(py)?))?;
        let mut answer = question.get().answer(index, python)?;
        let (protocol, traffic) = (client.last_protocol(), client.traffic());
        let protocol = protocol.map(|protocol| protocol.to_string()).unwrap_or_default();
        let Traffic { bytes_sent, bytes_received, round_trips, .. } = traffic;
        answer.cost = (protocol, bytes_sent, bytes_received, round_trips, client.last_parts());
        if let Some(cause) = client.take_cache_error() {
            answer.warnings.push(("other", format!("could not keep the filter: {cause}")));
        }
        Ok(answer)
    })
}

impl Question {
    fn answer(&self, mut index: IndexHandle, python: &Raised) -> Result<Answer> {
        let key = &index.description().index.layout.key;
        let mut survey = Survey::new(key).with_country_codes(self.country_codes);
        let (mut list, mut texts) = (index.key_list(), Vec::new());
        for (position, parts) in self.parts.chunks(self.width.get()).enumerate() {
            texts.clear();
            texts.extend(parts.iter().map(Option::as_deref));
            list.push(survey.read_text(&texts).map_err(|error| located(error, position))?)?;
        }
        let keys = list.sorted()?;
        let skipped = survey.findings(
            |position| Some(format!("at position {position}")),
            "If they all have a country code, say client.index(..., country_codes=True).",
        )?;
        let warnings = skipped.iter().map(|warning| ("skipped", in_full(warning))).collect();
        let mut answer = Answer { warnings, ..Answer::default() };
        if let Some(report) = &self.report {
            let (table, notices) = report.answer(index, keys, self.epsilon, python)?;
            answer.warnings.extend(notices.iter().map(|(cause, notice)| (*cause, in_full(notice))));
            return Ok(Answer { table: Some(table), ..answer });
        }
        let positions = |found: Vec<bool>| (0..found.len()).filter(|at| found[*at]).collect();
        match self.kind {
            QueryKind::Intersect => answer.positions = positions(index.ask(Intersect, keys)?),
            QueryKind::Sample => {
                answer.positions = positions(index.ask(Sample { size: self.sample_size }, keys)?);
            }
            QueryKind::Join => {
                let joined = index.ask(Join::of(&self.columns), keys)?;
                (answer.positions, answer.rows) =
                    index.printed(joined, &self.columns)?.copies().unzip();
                let granted = Description::of(&index).columns;
                let typed = |name: &String| granted.iter().find(|(granted, _)| granted == name);
                answer.columns = self.columns.iter().filter_map(typed).cloned().collect();
            }
            kind => {
                let question = match kind {
                    QueryKind::Count => Aggregate::count(),
                    _ => Aggregate::sum(&self.columns, self.weights.clone()),
                };
                let text = |figure: &Figure| {
                    (figure.value.to_string(), figure.margin.map(|margin| margin.to_string()))
                };
                let measures = question.measures.clone();
                let figures = index.ask(question.spending(self.epsilon), keys)?;
                let noise = noise_notice(&measures, &figures, "±");
                answer.warnings.extend(noise.map(|notice| ("noise", in_full(&notice))));
                answer.totals = figures.iter().map(text).collect();
            }
        }
        Ok(answer)
    }
}

pub fn in_full(warning: &Error) -> String {
    let sentences = warning.detail().into_iter().chain(warning.hint());
    sentences.fold(format!("{warning}."), |text, sentence| format!("{text} {sentence}"))
}

fn located(error: Error, position: usize) -> Error {
    error.with_detail(format!("Its position is {position}."))
}

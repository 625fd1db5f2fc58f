//! The steps of a query in parts, as `pgpsi.spark` calls them on Spark's driver and in its tasks.
//!
//! Whatever passes from one process to another is plain bytes.

mod chunk;
mod found;
mod gathered;

use pgpsi_core::grant::Description;
use pgpsi_core::host::ProcessHost;
use pgpsi_core::key::Survey;
use pgpsi_core::protocol::Protocol;
use pgpsi_core::query::{Epsilon, Figure, Wanted, noise_notice, parse_day};
use pgpsi_core::run::{self, OwnSizes, Spread, Unopened};
use pgpsi_core::{Error, ErrorKind, Result};
use pgpsi_driver::{ReportDraft, Servers};
use pyo3::prelude::*;
use pyo3::types::PyIterator;

pub use self::chunk::Chunk;
use self::chunk::{Labels, Tally, Texts};
pub use self::found::Found;
pub use self::gathered::Gathered;
use crate::link::{exception, with_servers};
use crate::question::in_full;
use crate::report::{Request, Table};

const VOLE: Option<Protocol> = Some(Protocol::Vole);

/// Distinct keys, the caller's groups, and seats, as in [`OwnSizes`].
type Sizes = (u64, Option<u32>, u32);
/// As in [`crate::question::Answer`].
type Warnings = Vec<(&'static str, String)>;
type Totals = Vec<(String, Option<String>)>;

/// A `pgpsi.spark._tasks.Question`.
#[derive(FromPyObject)]
struct Question {
    description: Vec<u8>,
    kind: String,
    columns: Vec<String>,
    epsilon: Option<f64>,
    report: Option<Request>,
    country_codes: bool,
}

/// A question that the grant allows. Each process makes its own.
#[pyclass(frozen, module = "pgpsi._native")]
pub struct SparkQuery {
    description: Description,
    wanted: Wanted,
    epsilon: Option<Epsilon>,
    /// It has been given no key.
    draft: Option<ReportDraft>,
    country_codes: bool,
}

/// A `pgpsi.spark._tasks.Owner`.
#[derive(FromPyObject)]
pub struct Owner {
    conninfo: String,
    name: String,
}

/// The index as Python sees it, and as a question takes it.
#[pyfunction]
pub fn describe_on_primary(py: Python, owner: Owner) -> PyResult<(crate::Description, Vec<u8>)> {
    owner.ask(py, |servers| {
        let mut driver = servers.driver()?;
        let index = driver.index(&owner.name)?;
        Ok((crate::Description::of(&index), index.description().encode()))
    })
}

#[pymethods]
impl SparkQuery {
    #[new]
    fn new(py: Python, question: Question) -> PyResult<Self> {
        let Question { description, kind, columns, epsilon, report, country_codes } = question;
        let checked = || {
            let description = Description::decode(&description)?;
            description.index.require_current_rules()?;
            let epsilon = epsilon.map(Epsilon::from_f64).transpose()?;
            let draft = report.map(|report| {
                let request = report.for_driver(epsilon)?;
                ReportDraft::new(&request, &description, VOLE, &report.own_names)
            });
            let draft = draft.transpose()?;
            let wanted = match &draft {
                Some(draft) => draft.report().wanted(&description, VOLE)?,
                None => Wanted::of_kind(kind.parse()?, &columns)?,
            };
            run::choose(&description, &wanted, 0, VOLE, None)?;
            Ok(Self { description, wanted, epsilon, draft, country_codes })
        };
        checked().map_err(|error| exception(py, &error))
    }

    /// The position of each of the caller's columns that a report reads, and whether it is of dates.
    fn own_columns(&self) -> Vec<(usize, bool)> {
        let columns = self.draft.iter().flat_map(ReportDraft::own_columns);
        columns.map(|column| (column.position, column.is_date)).collect()
    }

    /// Hashes some rows' keys, and deals them into buckets. `own` are the [`Self::own_columns`].
    fn deal(&self, py: Python, keys: Vec<Texts>, own: Vec<Texts>, buckets: u32) -> PyResult<Chunk> {
        detached(py, || Chunk::new(self, &keys, &own, buckets))
    }

    /// Judges the keys of all chunks together.
    fn findings(&self, py: Python, tallies: Vec<Vec<u8>>) -> PyResult<Warnings> {
        detached(py, || {
            let (mut survey, mut undated, mut dated) = (self.survey(), 0, 0);
            for tally in &tallies {
                let tally = Tally::decode(tally)?;
                survey.add_summary(&tally.survey)?;
                (undated, dated) = (undated + tally.undated, dated + tally.dated);
            }
            let hint = "If they all have a country code, say Index(..., country_codes=True).";
            let mut findings = survey.findings(|_| None, hint)?;
            if let Some(draft) = &self.draft {
                findings.extend(draft.findings_of(undated, dated > 0)?);
            }
            Ok(findings.iter().map(|finding| ("skipped", in_full(finding))).collect())
        })
    }

    /// Fails if the caller's groups are more than a report may have.
    fn check_groups(&self, py: Python, groups: Vec<Labels>) -> PyResult<()> {
        detached(py, || self.with_groups(&groups).map(drop))
    }

    /// A place for the keys of a bucket or a part. `groups` has the identity of each, in order.
    fn gather(&self, groups: Vec<i64>) -> Gathered {
        Gathered::new(self.draft.as_ref().map(|draft| draft.report().clone()), groups)
    }

    /// Whether its parts [`Self::receive`] an answer, rather than give a [`Self::share`].
    fn shows_matches(&self) -> bool {
        self.wanted.breakdown().is_none()
    }

    fn checksum(&self, names: &[u8]) -> u64 {
        gathered::checksum(names)
    }

    /// What the owner is told of these keys.
    fn sizes(&self, py: Python, keys: &mut Gathered) -> PyResult<Sizes> {
        detached(py, || {
            let (keys, report) = keys.take()?;
            let sizes = OwnSizes::of(&self.description, report.as_ref(), &keys)?;
            Ok((sizes.keys, sizes.groups, sizes.seats))
        })
    }

    /// Has the query charged. It gives what the other steps take as `spread`, and its parts.
    fn start(
        &self,
        py: Python,
        owner: Owner,
        sizes: Vec<Sizes>,
        parts: u32,
    ) -> PyResult<(Vec<u8>, u32)> {
        owner.ask(py, |servers| {
            let all = sizes.iter().map(|&(keys, groups, seats)| OwnSizes { keys, groups, seats });
            let sizes = all.fold(OwnSizes::default(), OwnSizes::and);
            let Self { description, wanted, epsilon, .. } = self;
            let spread = Spread::start(description, wanted, sizes, *epsilon, parts, &servers)?;
            Ok((spread.encode(), spread.parts()))
        })
    }

    /// One part of a count, a sum or a report from totals.
    fn share(&self, py: Python, part: PartToRun, keys: &mut Gathered) -> PyResult<Vec<u8>> {
        part.owner.ask(py, |servers| {
            let (spread, host) = part.open()?;
            let (keys, report) = keys.take()?;
            spread.share(part.number, report.as_ref(), keys, &servers, &host)
        })
    }

    /// One part of any other question. It calls `keep` with each piece of the unopened answer.
    fn receive(
        &self,
        py: Python,
        part: PartToRun,
        keys: &mut Gathered,
        keep: Py<PyAny>,
    ) -> PyResult<()> {
        let mut raised = None;
        let outcome = part.owner.ask(py, |servers| {
            let (spread, host) = part.open()?;
            let (keys, report) = keys.take()?;
            spread.receive(part.number, report.as_ref(), keys, (&servers, &host), &mut |piece| {
                let kept = Python::attach(|py| keep.call1(py, (piece,)).map(drop));
                kept.map_err(|error| put_aside(error, &mut raised))
            })
        });
        raised.map_or(outcome, Err)
    }

    /// Opens one part of an intersection or a join.
    fn find(&self, spread: &[u8], pieces: Bound<PyIterator>) -> PyResult<Found> {
        opening(spread, pieces, |spread, unopened| match &self.wanted {
            Wanted::Rows(columns) => {
                let (names, joined) = spread.rows(unopened)?;
                Ok(Found::of_rows(names, joined, columns.len()))
            }
            _ => spread.matches(unopened).map(|(names, all)| Found::of_matches(names, &all)),
        })
    }

    /// Opens one part of a report.
    fn share_of_rows(&self, spread: &[u8], pieces: Bound<PyIterator>) -> PyResult<Vec<u8>> {
        opening(spread, pieces, |spread, unopened| {
            spread.share_of_rows(self.draft.as_ref().ok_or_else(no_total)?.report(), unopened)
        })
    }

    /// The count or each sum, with any margin.
    fn total(
        &self,
        py: Python,
        owner: Owner,
        spread: &[u8],
        shares: Vec<Vec<u8>>,
    ) -> PyResult<(Totals, Warnings)> {
        owner.ask(py, |servers| {
            let Wanted::Totals { measures, .. } = &self.wanted else { return Err(no_total()) };
            let (spread, host) = (Spread::decode(spread)?, ProcessHost::new(1));
            let figures = spread.total(&shares, &servers, &host)?;
            let noise = noise_notice(measures, &figures, "±");
            let text = |figure: &Figure| {
                (figure.value.to_string(), figure.margin.map(|margin| margin.to_string()))
            };
            let warnings = noise.iter().map(|notice| ("noise", in_full(notice)));
            Ok((figures.iter().map(text).collect(), warnings.collect()))
        })
    }

    /// The table's positions are among `groups`.
    fn report(
        &self,
        py: Python,
        owner: Owner,
        spread: &[u8],
        shares: Vec<Vec<u8>>,
        groups: Vec<Labels>,
    ) -> PyResult<(Table, Warnings)> {
        owner.ask(py, |servers| {
            let (draft, spread) = (self.with_groups(&groups)?, Spread::decode(spread)?);
            let host = ProcessHost::new(1);
            let answer = spread.report(draft.report(), &shares, &servers, &host)?;
            let is_noisy = self.description.rights.privacy.is_some();
            let (table, notices) = Table::of(draft.table(answer), is_noisy);
            Ok((table, notices.iter().map(|(cause, notice)| (*cause, in_full(notice))).collect()))
        })
    }
}

impl SparkQuery {
    fn survey(&self) -> Survey {
        Survey::new(&self.description.index.layout.key).with_country_codes(self.country_codes)
    }

    /// The draft, with one key in each of these groups.
    fn with_groups(&self, groups: &[Labels]) -> Result<ReportDraft> {
        let mut draft = self.draft.clone().ok_or_else(no_total)?;
        for labels in groups {
            for (column, label) in labels.iter().enumerate() {
                set_value(&mut draft, column, label.as_deref())?;
            }
            draft.push()?;
        }
        Ok(draft)
    }
}

/// A `pgpsi.spark._tasks.Part`.
#[derive(FromPyObject)]
struct PartToRun {
    owner: Owner,
    spread: Vec<u8>,
    number: u32,
    threads: usize,
}

impl PartToRun {
    fn open(&self) -> Result<(Spread, ProcessHost)> {
        Ok((Spread::decode(&self.spread)?, ProcessHost::new(self.threads)))
    }
}

impl Owner {
    fn ask<T: Send>(
        &self,
        py: Python,
        work: impl FnOnce(Servers) -> Result<T> + Send,
    ) -> PyResult<T> {
        with_servers(py, &self.conninfo, &self.name, work)
    }
}

/// Gives the next key's value in one of the report's own columns.
fn set_value(draft: &mut ReportDraft, column: usize, text: Option<&str>) -> Result<()> {
    let own = &draft.own_columns()[column];
    if !own.is_date {
        draft.set_text(column, text);
        return Ok(());
    }
    let text = text.filter(|text| !text.trim().is_empty());
    let day = text.map(|text| parse_day(text).map_err(|_| own.not_a_date(text, "in a row")));
    let day = day.transpose()?;
    draft.set_day(column, day);
    Ok(())
}

/// It reads one piece at a time, so that they are never all in memory.
fn opening<T>(
    spread: &[u8],
    pieces: Bound<PyIterator>,
    open: impl FnOnce(Spread, Unopened) -> Result<T>,
) -> PyResult<T> {
    let (py, mut raised) = (pieces.py(), None);
    let mut pieces = pieces.map(|piece| {
        piece.and_then(|piece| piece.extract()).map_err(|error| put_aside(error, &mut raised))
    });
    let outcome = Spread::decode(spread).and_then(|spread| open(spread, &mut pieces));
    raised.map_or_else(|| outcome.map_err(|error| exception(py, &error)), Err)
}

/// Keeps Python's exception, to be raised in place of the error that stops the work.
fn put_aside(error: PyErr, raised: &mut Option<PyErr>) -> Error {
    *raised = Some(error);
    Error::new(ErrorKind::Canceled, "Python has raised an exception")
}

fn no_total() -> Error {
    Error::new(ErrorKind::InvalidArgument, "the question has no such total")
}

/// Runs `work` without the GIL.
fn detached<T: Send>(py: Python, work: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
    py.detach(work).map_err(|error| exception(py, &error))
}

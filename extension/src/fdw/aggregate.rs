//! Running aggregates as private counts and sums.

use std::rc::Rc;

use pgpsi_core::codec::{Reader, Writer};
use pgpsi_core::grant::Description;
use pgpsi_core::query::{Aggregate, Column, Figure, Measure, Wanted, noise_notice};
use pgpsi_core::run::Question;
use pgpsi_core::{Condition, Decimal, Result};

use super::key_source::Recipe;
use super::lookup::{Lookup, Origin, Padding, RemoteIndex, error_is_private};
use super::table::RemoteTable;
use crate::pg::executor::Explain;
use crate::pg::executor::aggregate::Input;
use crate::pg::{call, encoding, settings};

/// What the planner decided about an aggregate node.
pub struct AggregatePlan {
    pub origin: Origin,
    /// One for each column of its row.
    pub totals: Vec<Measure>,
}

pub struct Aggregation {
    plan: AggregatePlan,
    lookup: Lookup,
    /// The text of each total or NULL, once they are known.
    results: Option<Vec<Option<String>>>,
}

impl AggregatePlan {
    /// A count, one sum of all columns, or both. A sum also counts its rows, as it is NULL if
    /// there are none. Under `epsilon` no sum is NULL, and all share one question's budget.
    fn questions(&self, index: &Description) -> Vec<Aggregate> {
        if index.rights.privacy.is_some() {
            return vec![Aggregate::of(distinct(&self.totals))];
        }
        let summed = || self.totals.iter().filter(|total| **total != Measure::Keys);
        let measures = distinct(summed().chain(summed().map(|_| &Measure::Rows)));
        let count = self.totals.contains(&Measure::Keys).then(Aggregate::count);
        let sum = (!measures.is_empty()).then_some(Aggregate::of(measures));
        count.into_iter().chain(sum).collect()
    }

    /// What the owner will be told of each of its questions.
    pub fn wanted(&self, index: &Description) -> Vec<Wanted> {
        self.questions(index).iter().map(Question::wanted).collect()
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut writer = Writer::new();
        self.origin.encode(&mut writer);
        writer.list(&self.totals, |writer, total| {
            match total {
                Measure::Keys => writer.u8(0),
                Measure::Rows => writer.u8(1),
                Measure::Sum(column) => writer.u8(2).str(column),
                Measure::Values(_) => unreachable!("no plan counts a column"),
            };
        });
        writer.finish()
    }

    fn decode(reader: &mut Reader) -> Result<Self> {
        let total = |reader: &mut Reader| {
            Ok(match reader.u8()? {
                0 => Measure::Keys,
                1 => Measure::Rows,
                _ => Measure::Sum(reader.str()?.into()),
            })
        };
        Ok(Self { origin: Origin::decode(reader)?, totals: reader.list(usize::MAX, total)? })
    }
}

impl Aggregation {
    pub fn begin(data: &[u8]) -> Result<Self> {
        let plan = AggregatePlan::decode(&mut Reader::stored(data))?;
        Ok(Self { lookup: Lookup::new(&plan.origin)?, plan, results: None })
    }

    pub fn table(&self) -> &RemoteTable {
        &self.lookup.table
    }

    pub fn recipe(&self) -> &Recipe {
        &self.plan.origin.recipe
    }

    pub fn index(&mut self) -> Result<Rc<RemoteIndex>> {
        self.lookup.index()
    }

    /// Fails unless the grant and the index allow all that it will ask.
    pub fn require(&mut self) -> Result<()> {
        let wanted = self.plan.wanted(&self.lookup.index()?.description);
        wanted.iter().try_for_each(|wanted| self.lookup.require(wanted))
    }

    /// The text of each total or NULL, over the keys that the input's rows make.
    pub fn results(
        &mut self,
        input: Input,
        padding: Option<Padding>,
    ) -> Result<Vec<Option<String>>> {
        if let Some(known) = &self.results {
            return Ok(known.clone());
        }
        // No key is spent on a count if the sum beside it would be refused.
        self.require()?;
        let index = self.index()?;
        let mut keys = index.gather();
        if padding.is_none_or(|padding| !padding.is_alone) {
            input.for_each(|row| self.recipe().for_each_key(row, |parts| keys.add(parts)))?;
        }
        // Keys that come from an answer have been checked among the local rows.
        let mut digests = if padding.is_some() { keys.unchecked() } else { keys.checked()? };
        padding.map_or(Ok(()), |padding| padding.fill(&mut digests))?;

        let (questions, mut answers) = (self.plan.questions(&index.description), Vec::new());
        for question in &questions {
            match self.lookup.ask(&question.clone().spending(settings::epsilon()?), &digests) {
                // A sum that did not follow its count would show that this was withheld.
                Err(error) if !error_is_private(&error) => return Err(error),
                answer => answers.push(answer),
            }
        }
        let mut totals = Vec::new();
        for (question, answer) in questions.iter().zip(answers) {
            let figures = answer?;
            tell_of_noise(&question.measures, &figures);
            totals.extend(question.measures.iter().zip(figures.iter().map(|figure| figure.value)));
        }
        let total = |measure: &Measure| -> &Decimal {
            &totals.iter().find(|(asked, _)| *asked == measure).expect("it was asked for").1
        };
        let is_noisy = index.description.rights.privacy.is_some();
        let has_rows = || is_noisy || total(&Measure::Rows).units != 0;
        for (measure, sum) in totals.iter().filter(|_| !is_noisy) {
            let column = measure.column().filter(|_| has_rows());
            column
                .and_then(|name| index.value_column(name))
                .inspect(|column| warn_of_doubts(column, sum));
        }
        let result = |measure: &Measure| {
            (measure.column().is_none() || has_rows()).then(|| total(measure).to_string())
        };
        Ok(self.results.insert(self.plan.totals.iter().map(result).collect()).clone())
    }

    /// Has it ask again, about what its input is then.
    pub fn forget(&mut self) {
        self.results = None;
    }

    /// `rows` is the planner's estimate for the input.
    pub fn explain(&mut self, lines: &Explain, rows: f64) -> Result<()> {
        let index = self.lookup.index()?;
        self.lookup.explain(lines, &self.plan.wanted(&index.description), rows)?;
        if let Some(privacy) = &index.description.rights.privacy {
            lines.text(c"Epsilon", &settings::epsilon()?.unwrap_or(privacy.epsilon).to_string());
        }
        Ok(())
    }
}

/// Gives the margins of an answer that has noise. The figures go with them, since they have been
/// paid for, and the statement may yet fail at a later query for which the budget is too small.
pub fn tell_of_noise(measures: &[Measure], figures: &[Figure]) {
    let Some(notice) = noise_notice(measures, figures, encoding::plus_minus()) else { return };
    let values: Vec<_> = figures.iter().map(|figure| figure.value.to_string()).collect();
    let detail = format!("It is {}. {}", values.join(", "), notice.detail().unwrap_or_default());
    call::notice(&notice.with_detail(detail));
}

fn distinct<'a>(measures: impl IntoIterator<Item = &'a Measure>) -> Vec<Measure> {
    let mut distinct = Vec::new();
    for measure in measures {
        if !distinct.contains(measure) {
            distinct.push(measure.clone());
        }
    }
    distinct
}

/// Says where the owner's sum over some rows may not be SQL's, which only `join` could mend.
fn warn_of_doubts(column: &Column, total: &Decimal) {
    let warn = |doubt: &str, detail: String, remedy: &str| {
        let message = format!("the sum of column \"{}\" {doubt}", column.name);
        let hint = format!("The table's owner can {remedy}, or allow join.");
        call::warn(&Condition::Warning.error(message).with_detail(detail).with_hint(hint));
    };
    if ["real", "double precision", "numeric"].contains(&column.sql_type.as_str()) {
        let detail = format!("The index keeps {} decimal place(s) of each value.", total.scale);
        warn("may be rounded", detail, "declare it as numeric(p, s)");
    }
    if total.units == 0 && column.has_nulls != Some(false) {
        let detail = "It is given as 0, but is NULL in SQL if every matching value is NULL.";
        warn("is 0 or NULL", detail.into(), "declare it NOT NULL");
    }
}

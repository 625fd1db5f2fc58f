//! Running aggregates as private counts and sums.

use pgpsi::codec::{Reader, Writer};
use pgpsi::protocol::{Answer, Question};
use pgpsi::{QueryKind, Result};

use super::lookup::{DigestSet, Lookup, Origin};
use crate::pg::executor::Explain;
use crate::pg::executor::aggregate::Input;

/// What the planner decided about an aggregate node.
pub struct AggregatePlan {
    pub origin: Origin,
    /// One for each column of its row.
    pub totals: Vec<Total>,
}

pub enum Total {
    /// `count(DISTINCT key)`
    Keys,
    /// `count(*)`
    Rows,
    /// Of the column that the owner calls so.
    Sum(String),
}

pub struct Aggregation {
    plan: AggregatePlan,
    lookup: Lookup,
}

impl Total {
    /// Its column in a sum query.
    fn summed(&self) -> Option<&str> {
        match self {
            Self::Keys => None,
            Self::Rows => Some("*"),
            Self::Sum(column) => Some(column),
        }
    }
}

impl AggregatePlan {
    /// A count, one sum of all columns, or both.
    pub fn questions(&self) -> Vec<Question> {
        let mut columns = Vec::new();
        for column in self.totals.iter().filter_map(Total::summed) {
            if !columns.contains(&column) {
                columns.push(column);
            }
        }
        let counts = self.totals.iter().any(|total| total.summed().is_none());
        let count = counts.then(|| Question::new(QueryKind::Count, &[]));
        let sum = (!columns.is_empty()).then(|| Question::new(QueryKind::Sum, &columns));
        count.into_iter().chain(sum).collect()
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut writer = Writer::new();
        self.origin.encode(&mut writer);
        writer.list(&self.totals, |writer, total| {
            writer.option(total.summed(), |writer, column| _ = writer.str(column));
        });
        writer.finish()
    }

    fn decode(reader: &mut Reader) -> Result<Self> {
        let total = |reader: &mut Reader| {
            Ok(match reader.option(Reader::str)? {
                None => Total::Keys,
                Some("*") => Total::Rows,
                Some(column) => Total::Sum(column.into()),
            })
        };
        Ok(Self { origin: Origin::decode(reader)?, totals: reader.list(usize::MAX, total)? })
    }
}

impl Aggregation {
    pub fn begin(data: &[u8]) -> Result<Self> {
        let plan = AggregatePlan::decode(&mut Reader::stored(data))?;
        Ok(Self { lookup: Lookup::new(&plan.origin)?, plan })
    }

    /// The text of each total, over the keys that the input's rows make.
    pub fn results(&mut self, input: Input) -> Result<Vec<String>> {
        let (index, questions) = (self.lookup.index()?, self.plan.questions());
        // No key is spent on a count if the sum beside it would be refused.
        questions.iter().try_for_each(|question| self.lookup.require(question))?;
        let (recipe, mut digests) = (&self.plan.origin.recipe, DigestSet::default());
        input.for_each(|row| recipe.for_each_key(row, |key| digests.insert(index.digest(key))))?;
        let digests = digests.finish();
        let mut found = Vec::new();
        for question in &questions {
            match self.lookup.ask(question, &digests)? {
                Answer::Count(count) => found.push((None, count.to_string())),
                Answer::Sums(sums) => {
                    let columns = question.columns.iter().map(|column| Some(column.as_str()));
                    found.extend(columns.zip(sums.iter().map(ToString::to_string)));
                }
                _ => unreachable!("not an answer to count or sum"),
            }
        }
        let result = |total: &Total| {
            let found = found.iter().find(|(column, _)| *column == total.summed());
            found.expect("every total was asked for").1.clone()
        };
        Ok(self.plan.totals.iter().map(result).collect())
    }

    /// `rows` is the planner's estimate for the input.
    pub fn explain(&mut self, lines: &Explain, rows: f64) -> Result<()> {
        self.lookup.explain(lines, &self.plan.questions(), rows)
    }
}

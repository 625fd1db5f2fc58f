//! Reports: a statement's counts, sums and averages, computed without the partner seeing a row.
//!
//! While the statement is planned, `recognize` makes a `plan` of its groups, `statistics`,
//! `conditions` and `window`, or finds an obstacle. When it runs, that plan and the values of
//! its arguments make a `question` about the `local` rows, whose `answer` gives the node's rows.

mod answer;
mod conditions;
mod local;
mod plan;
mod question;
mod reading;
mod recognize;
mod statistics;
mod values;
mod window;

use std::rc::Rc;

use pgpsi_core::Result;
use pgpsi_core::codec::Reader;
use pgpsi_core::key::GivenKeys;
use pgpsi_core::query::Wanted;
use pgpsi_core::run::Question;

use super::key_source::Recipe;
use super::lookup::{Lookup, Padding, RemoteIndex, error_is_private};
use super::order;
use super::table::RemoteTable;
use crate::pg::executor::Explain;
use crate::pg::executor::aggregate::Input;
use crate::pg::{Type, Value, settings};
use answer::Answer;
pub use answer::tell_of_noise;
use local::LocalRows;
use plan::{Pairing, ReportPlan};
use question::Questions;
pub use recognize::push_down;

/// A running aggregate node.
pub struct Aggregation {
    plan: ReportPlan,
    lookup: Lookup,
    answer: Option<Answer>,
    /// What the owner was last told.
    asked: Vec<Wanted>,
}

impl Aggregation {
    pub fn begin(data: &[u8]) -> Result<Self> {
        let plan = ReportPlan::decode(&mut Reader::stored(data))?;
        Ok(Self { lookup: Lookup::new(&plan.origin)?, plan, answer: None, asked: Vec::new() })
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

    pub fn is_grouped(&self) -> bool {
        self.plan.is_grouped()
    }

    /// Whether the owner sees nothing of the local rows but the number of their keys. Otherwise
    /// it sees how many groups they have, or whether a key is there twice.
    pub fn shows_only_keys(&self) -> bool {
        let ReportPlan { pairing, input, window, counts_local_keys, .. } = &self.plan;
        *pairing == Pairing::Once && input.groups == 0 && window.is_empty() && !counts_local_keys
    }

    /// Fails unless the grant and the index allow all that it will ask.
    pub fn require(&mut self, input: Input) -> Result<()> {
        self.questions(&input.arguments().expect("a running plan has its parameters")).map(drop)
    }

    /// Asks about the input's rows, unless it has, and says how many rows the answer has.
    pub fn prepare(&mut self, input: Input, padding: Option<Padding>) -> Result<usize> {
        if let Some(answer) = &self.answer {
            return Ok(answer.len());
        }
        let questions = self.questions(&input.arguments().expect("a running plan has them"))?;
        let index = self.index()?;
        let local = LocalRows::read(&self.plan, &index, input, padding)?;
        // No key is spent on a count if the sum beside it would be refused.
        let mut prepared = Vec::new();
        for report in questions.about(&local) {
            let keys = (&local.digests).sorted()?;
            prepared
                .push((report.prepare(&index.description, &keys, self.table().protocol)?, keys));
        }
        self.asked = prepared.iter().map(|(question, _)| question.wanted()).collect();
        let mut parts = Vec::new();
        for (question, keys) in prepared {
            match self.lookup.ask(&question, keys) {
                // A sum that did not follow its count would show what was found in that.
                Err(error) if !error_is_private(&error) => return Err(error),
                part => parts.push(part),
            }
        }
        let parts = parts.into_iter().collect::<Result<_>>()?;
        let answer = Answer::new(&self.plan, &index, &questions, parts, local.groups);
        Ok(self.answer.insert(answer).len())
    }

    /// One of the answer's rows, whose columns have these types.
    pub fn row(&self, number: usize, types: &[Type]) -> Result<Vec<Option<Value>>> {
        self.answer.as_ref().expect("it has been prepared").row(number, types)
    }

    /// Has it ask again, about what its input is then.
    pub fn forget(&mut self) {
        self.answer = None;
    }

    pub fn explain(&mut self, lines: &Explain, input: Input) -> Result<()> {
        let wanted = match input.arguments() {
            Some(arguments) if self.asked.is_empty() => self.questions(&arguments)?.wanted,
            _ => self.asked.clone(),
        };
        self.lookup.explain(lines, &wanted, input.estimated_rows())?;
        if wanted.is_empty() {
            lines.text(c"Private Query", "depends on the parameters");
        }
        if let Some(privacy) = &self.index()?.description.rights.privacy {
            lines.text(c"Epsilon", &settings::epsilon()?.unwrap_or(privacy.epsilon).to_string());
        }
        Ok(())
    }

    fn questions(&mut self, arguments: &[Option<Value>]) -> Result<Questions> {
        let index = self.index()?;
        let questions = Questions::new(&self.plan, arguments, &mut self.lookup)?;
        order::require_all_same(self.table(), &index, &self.plan.compared)?;
        Ok(questions)
    }
}

/// The first of each, in their order.
fn distinct<T: PartialEq>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut distinct = Vec::new();
    for item in items {
        if !distinct.contains(&item) {
            distinct.push(item);
        }
    }
    distinct
}

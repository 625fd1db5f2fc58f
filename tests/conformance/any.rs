//! A question of any kind, so that one test can go through them all.

use std::borrow::Cow;

use pgpsi_core::Decimal;
use pgpsi_core::query::{
    Aggregate, Figure, Intersect, Join, Joined, QueryKind, Sample, Wanted, WeightList,
};
use pgpsi_core::run::{self, Role};

/// The size of every sample.
pub const SAMPLE_SIZE: u64 = 2;

#[derive(Clone, Debug)]
pub struct Question {
    pub kind: QueryKind,
    /// As users write them.
    pub columns: Vec<String>,
    pub weights: Vec<Option<Decimal>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    Matches(Vec<bool>),
    Sample(Vec<bool>),
    Rows(Joined),
    Count(u64),
    Sums(Vec<Decimal>),
}

impl Question {
    pub fn new(kind: QueryKind, columns: &[&str]) -> Self {
        Self { kind, columns: Join::of(columns).columns, weights: Vec::new() }
    }

    pub fn weighted_sum(columns: &[&str], weights: Vec<Option<Decimal>>) -> Self {
        Self { weights, ..Self::new(QueryKind::WeightedSum, columns) }
    }
}

impl run::Question for Question {
    type Answer = Answer;

    fn wanted(&self) -> Wanted {
        match self.kind {
            QueryKind::Sample => Wanted::Sample(SAMPLE_SIZE),
            kind => Wanted::of_kind(kind, &self.columns).unwrap(),
        }
    }

    fn weights(&self) -> Option<Cow<'_, WeightList>> {
        (self.kind == QueryKind::WeightedSum)
            .then(|| Cow::Owned(self.weights.iter().copied().collect()))
    }

    fn role(&self) -> Role<Answer> {
        let count = |totals: Vec<Figure>| Answer::Count(totals[0].count() as u64);
        let sums = |totals: Vec<Figure>| Answer::Sums(totals.iter().map(|sum| sum.value).collect());
        match self.kind {
            QueryKind::Intersect => role_of(Intersect, Answer::Matches),
            QueryKind::Sample => role_of(Sample { size: SAMPLE_SIZE }, Answer::Sample),
            QueryKind::Join => role_of(Join::of(&self.columns), Answer::Rows),
            QueryKind::Count => role_of(Aggregate::count(), count),
            _ => role_of(Aggregate::sum(&self.columns, None), sums),
        }
    }
}

fn role_of<Q>(question: Q, convert: fn(Q::Answer) -> Answer) -> Role<Answer>
where
    Q: run::Question<Answer: 'static>,
{
    let role = question.role();
    Box::new(move |exchange| Ok(role(exchange)?.map(convert)))
}

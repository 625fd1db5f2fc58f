//! A question of any kind, so that one test can go through them all.

use std::borrow::Cow;

use pgpsi_core::query::{
    Aggregate, Figure, Intersect, Join, Joined, QueryKind, Wanted, WeightList,
};
use pgpsi_core::run::{self, Exchange, Received};
use pgpsi_core::{Decimal, Result};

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
        Wanted::of_kind(self.kind, &self.columns).unwrap()
    }

    fn weights(&self) -> Option<Cow<'_, WeightList>> {
        (self.kind == QueryKind::WeightedSum)
            .then(|| Cow::Owned(self.weights.iter().copied().collect()))
    }

    fn exchange(exchange: Exchange) -> Result<Received<Answer>> {
        let count = |totals: Vec<Figure>| Answer::Count(totals[0].count() as u64);
        let sums = |totals: Vec<Figure>| Answer::Sums(totals.iter().map(|sum| sum.value).collect());
        Ok(match exchange.task().kind() {
            QueryKind::Intersect => Intersect::exchange(exchange)?.map(Answer::Matches),
            QueryKind::Join => Join::exchange(exchange)?.map(Answer::Rows),
            QueryKind::Count => Aggregate::exchange(exchange)?.map(count),
            _ => Aggregate::exchange(exchange)?.map(sums),
        })
    }
}

//! For each question, how what a protocol finds becomes its answer.

use std::borrow::Cow;

use super::{Exchange, Question, Received};
use crate::error::{Error, Result};
use crate::key::Decimal;
use crate::protocol::NoisyTotal;
use crate::query::{
    Aggregate, Epsilon, Figure, Intersect, Join, Joined, Measure, Wanted, WeightList,
};

impl Question for Intersect {
    /// For each given key, whether it matches.
    type Answer = Vec<bool>;

    fn wanted(&self) -> Wanted {
        Wanted::Matches
    }

    fn exchange(exchange: Exchange) -> Result<Received<Vec<bool>>> {
        let (finish, positions) = exchange.ask(|asks| asks.intersect)?;
        Ok(Received::new(move || {
            let found = finish()?;
            Ok(positions.iter().map(|at| *at > 0 && found[*at as usize - 1]).collect())
        }))
    }
}

impl Question for Join {
    type Answer = Joined;

    fn wanted(&self) -> Wanted {
        Wanted::Rows(self.columns.clone())
    }

    fn exchange(exchange: Exchange) -> Result<Received<Joined>> {
        let distinct = exchange.task().keys as usize;
        let (finish, positions) = exchange.ask(|asks| asks.join)?;
        Ok(Received::new(move || Ok(finish()?.finish(positions, distinct))))
    }
}

impl Question for Aggregate {
    /// One for each measure.
    type Answer = Vec<Figure>;

    fn wanted(&self) -> Wanted {
        Wanted::Totals { measures: self.measures.clone(), is_weighted: self.weights.is_some() }
    }

    fn weights(&self) -> Option<Cow<'_, WeightList>> {
        self.weights.as_ref().map(Cow::Borrowed)
    }

    fn epsilon(&self) -> Option<Epsilon> {
        self.epsilon
    }

    fn exchange(exchange: Exchange) -> Result<Received<Vec<Figure>>> {
        let (task, layout) = (exchange.task().clone(), &exchange.index().layout);
        let scale = |measure: &Measure<usize>| {
            let of_column = measure.sum_type(layout).map_or(0, |sum| sum.scale);
            of_column.saturating_add(exchange.weight_scale())
        };
        let scales: Vec<_> = task.wanted.measures().iter().map(scale).collect();
        if task.epsilon.is_some() {
            let (finish, _) = exchange.ask(|asks| asks.noisy)?;
            let figure = |(NoisyTotal { units, margin }, scale)| Figure {
                value: Decimal { units, scale },
                margin: Some(Decimal { units: margin, scale }),
            };
            return Ok(Received::new(move || {
                Ok(finish()?.into_iter().zip(scales).map(figure).collect())
            }));
        }
        let (finish, _) = exchange.ask(|asks| asks.total(&task))?;
        Ok(Received::new(move || {
            let totals = finish()?;
            for (measure, total) in task.wanted.measures().iter().zip(&totals) {
                // The server has a part in computing it.
                if *measure == Measure::Keys && (*total < 0 || *total > i128::from(task.keys)) {
                    return Err(Error::malformed("the count is out of range"));
                }
            }
            let scaled = totals.into_iter().zip(scales);
            Ok(scaled.map(|(units, scale)| Figure::exact(Decimal { units, scale })).collect())
        }))
    }
}

//! For each question, how what a protocol finds becomes its answer.

use std::borrow::Cow;

use ethnum::I256;

use super::{Exchange, Question, Received, Role};
use crate::error::{Error, Result};
use crate::key::Decimal;
use crate::protocol::{Ask, Asks, GroupTotals, Grouped};
use crate::query::{
    Aggregate, Epsilon, Figure, Intersect, Join, Joined, Measure, Sample, Wanted, WeightList,
};

impl Question for Intersect {
    /// For each given key, whether it matches.
    type Answer = Vec<bool>;

    fn wanted(&self) -> Wanted {
        Wanted::Matches
    }

    fn role(&self) -> Role<Vec<bool>> {
        marking_keys(|asks| asks.intersect)
    }
}

impl Question for Sample {
    /// For each given key, whether it was drawn.
    type Answer = Vec<bool>;

    fn wanted(&self) -> Wanted {
        Wanted::Sample(self.size)
    }

    fn role(&self) -> Role<Vec<bool>> {
        marking_keys(|asks| asks.sample)
    }
}

fn marking_keys(pick: fn(&Asks) -> Option<Ask<Vec<bool>>>) -> Role<Vec<bool>> {
    Box::new(move |exchange: Exchange| {
        let (finish, positions) = exchange.ask(pick)?;
        Ok(Received::new(move || {
            let found = finish()?;
            Ok(positions.iter().map(|at| *at > 0 && found[*at as usize - 1]).collect())
        }))
    })
}

impl Question for Join {
    type Answer = Joined;

    fn wanted(&self) -> Wanted {
        Wanted::Rows(self.columns.clone())
    }

    fn role(&self) -> Role<Joined> {
        Box::new(|exchange: Exchange| {
            let distinct = exchange.task().keys as usize;
            let (finish, positions) = exchange.ask(|asks| asks.join)?;
            Ok(Received::new(move || Ok(finish()?.finish(positions, distinct))))
        })
    }
}

impl Question for Aggregate {
    /// One for each measure.
    type Answer = Vec<Figure>;

    fn wanted(&self) -> Wanted {
        Wanted::totals(self.measures.clone(), self.weights.is_some())
    }

    fn weights(&self) -> Option<Cow<'_, WeightList>> {
        self.weights.as_ref().map(Cow::Borrowed)
    }

    fn epsilon(&self) -> Option<Epsilon> {
        self.epsilon
    }

    fn role(&self) -> Role<Vec<Figure>> {
        Box::new(|exchange: Exchange| {
            let (task, layout) = (exchange.task(), &exchange.index().layout);
            let scale = |measure: &Measure<usize>| {
                let of_column = measure.sum_type(layout).map_or(0, |sum| sum.scale);
                let of_weights =
                    if *measure == Measure::Keys { 0 } else { exchange.weight_scale() };
                of_column.saturating_add(of_weights)
            };
            let scales: Vec<_> = task.wanted.measures().iter().map(scale).collect();
            Ok(totals(exchange)?.map(move |Grouped { groups, margins, .. }| {
                let totals = groups[0].totals.as_ref().expect("only a group is withheld");
                figures(totals, margins.as_deref(), &scales)
            }))
        })
    }
}

/// Asks for a task's totals, by any protocol.
pub(super) fn totals(exchange: Exchange) -> Result<Received<Grouped>> {
    let task = exchange.task().clone();
    let finish = if task.is_report() || task.epsilon.is_some() {
        exchange.ask(|asks| asks.grouped)?.0
    } else {
        let (finish, _) = exchange.ask(|asks| asks.total(&task))?;
        Box::new(|| {
            let whole = GroupTotals { own_group: 0, labels: Vec::new(), totals: Some(finish()?) };
            Ok(Grouped { groups: vec![whole], margins: None, min_count: 0 })
        })
    };
    Ok(Received::new(move || {
        let grouped = finish()?;
        // The server has a part in computing an exact count.
        let place = task.wanted.measures().iter().position(|measure| *measure == Measure::Keys);
        let place = place.filter(|_| grouped.margins.is_none());
        let mut counts =
            grouped.groups.iter().filter_map(|group| Some(group.totals.as_ref()?[place?]));
        if counts.any(|count| count < 0 || count > i128::from(task.keys)) {
            return Err(Error::malformed("the count is out of range"));
        }
        Ok(grouped)
    }))
}

/// One for each measure, from totals and margins in units of these scales.
pub(super) fn figures(totals: &[I256], margins: Option<&[I256]>, scales: &[i16]) -> Vec<Figure> {
    let figure = |(at, scale): (usize, &i16)| {
        let decimal = |all: &[I256]| Decimal { units: all[at], scale: *scale };
        Figure { value: decimal(totals), margin: margins.map(decimal) }
    };
    scales.iter().enumerate().map(figure).collect()
}

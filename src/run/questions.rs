//! For each question, how what a protocol finds becomes its answer.

use std::borrow::Cow;

use ethnum::I256;

use super::received::{by_given_key, checked};
use super::{Exchange, Question, Received, Role};
use crate::error::Result;
use crate::key::Decimal;
use crate::protocol::{GroupTotals, Grouped};
use crate::query::{
    Aggregate, Epsilon, Figure, Intersect, Join, Joined, Measure, Sample, Task, Wanted, WeightList,
};
use crate::store::Layout;

impl Question for Intersect {
    /// For each given key, whether it matches.
    type Answer = Vec<bool>;

    fn wanted(&self) -> Wanted {
        Wanted::Matches
    }

    fn role(&self) -> Role<Vec<bool>> {
        Box::new(|exchange: Exchange| exchange.matches().map(|(found, at)| by_given_key(found, at)))
    }
}

impl Question for Sample {
    /// For each given key, whether it was drawn.
    type Answer = Vec<bool>;

    fn wanted(&self) -> Wanted {
        Wanted::Sample(self.size)
    }

    fn role(&self) -> Role<Vec<bool>> {
        Box::new(|exchange: Exchange| {
            exchange.ask(|asks| asks.sample).map(|(found, at)| by_given_key(found, at))
        })
    }
}

impl Question for Join {
    type Answer = Joined;

    fn wanted(&self) -> Wanted {
        Wanted::Rows(self.columns.clone())
    }

    fn role(&self) -> Role<Joined> {
        Box::new(|exchange: Exchange| {
            let distinct = exchange.task().keys as usize;
            let (finish, positions) = exchange.rows()?;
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
            let (task, layout) = (exchange.task().clone(), exchange.index().layout.clone());
            let weight_scale = exchange.weight_scale();
            Ok(totals(exchange)?
                .map(move |whole| Self::figures(whole, &task, &layout, weight_scale)))
        })
    }
}

impl Aggregate {
    /// `weight_scale` is the decimal places that the weights add to a sum.
    pub(super) fn figures(
        whole: Grouped,
        task: &Task,
        layout: &Layout,
        weight_scale: i16,
    ) -> Vec<Figure> {
        let scale = |measure: &Measure<usize>| match measure {
            Measure::Keys => 0,
            _ => measure.sum_type(layout).map_or(0, |sum| sum.scale).saturating_add(weight_scale),
        };
        let totals = whole.groups[0].totals.as_ref().expect("only a group is withheld");
        figures(
            totals,
            whole.margins.as_deref(),
            &Vec::from_iter(task.wanted.measures().iter().map(scale)),
        )
    }
}

/// Asks for a task's totals, by any protocol.
pub(super) fn totals(exchange: Exchange) -> Result<Received<Grouped>> {
    let task = exchange.task().clone();
    let finish = if task.is_report() || task.epsilon.is_some() || task.part.count > 1 {
        exchange.ask_either(|asks| asks.grouped, |jobs| jobs.totals())?.0
    } else {
        let (finish, _) = exchange.ask(|asks| asks.total(&task))?;
        Box::new(|| {
            let whole = GroupTotals { own_group: 0, labels: Vec::new(), totals: Some(finish()?) };
            Ok(Grouped { groups: vec![whole], margins: None, min_count: 0 })
        })
    };
    Ok(Received::new(move || checked(finish()?, &task)))
}

/// One for each measure, from totals and margins in units of these scales.
pub(super) fn figures(totals: &[I256], margins: Option<&[I256]>, scales: &[i16]) -> Vec<Figure> {
    let figure = |(at, scale): (usize, &i16)| {
        let decimal = |all: &[I256]| Decimal { units: all[at], scale: *scale };
        Figure { value: decimal(totals), margin: margins.map(decimal) }
    };
    scales.iter().enumerate().map(figure).collect()
}

//! From a [`Report`] to the one query that answers it.
//!
//! A role that may see the rows asks for those, and so keeps its conditions to itself. Any other
//! asks for the totals that the statistics are made of.

mod figures;
mod local;

use std::borrow::Cow;
use std::sync::Arc;

use self::figures::Recipe;
use self::local::LocalTotals;
use super::{Exchange, Question, Role, questions};
use crate::error::{Condition, Error, ErrorKind, Result};
use crate::grant::Description;
use crate::key::SortedKeys;
use crate::protocol::{Grouped, Protocol};
use crate::query::{
    Breakdown, Epsilon, IndexInfo, Measure, QueryKind, Repeats, Report, ReportAnswer, Seats, Sieve,
    Statistic, Wanted, WeightList,
};

/// A report for one list of keys, as one role can ask it.
pub struct PreparedReport {
    wanted: Wanted,
    /// `None` for totals over all the keys, which more protocols can give.
    pub(super) seats: Option<Arc<Seats>>,
    /// The keys that are in more of the client's groups than the grant allows.
    pub(super) cut_keys: usize,
    /// How many keys were given, if each is to count as often as it was.
    weighted_keys: Option<usize>,
    epsilon: Option<Epsilon>,
    recipe: Recipe,
    /// What the client does with the rows, if it asks for those.
    local: Option<Breakdown<usize>>,
}

impl Report {
    /// What the owner will see, if no key is repeated. It needs no own groups and no dates.
    pub fn wanted(&self, description: &Description, protocol: Option<Protocol>) -> Result<Wanted> {
        Ok(self.route(description, protocol)?.0)
    }

    /// The question that is to be asked about these keys.
    pub fn prepare(
        &self,
        description: &Description,
        keys: &SortedKeys,
        protocol: Option<Protocol>,
    ) -> Result<PreparedReport> {
        let (mut wanted, mut recipe, local) = self.route(description, protocol)?;
        let has_seats = self.own_groups.is_some() || self.window.is_some() || local.is_some();
        let mut seats = Seats::new(self, keys)?;
        let has_repeats = seats.has_copies() || seats.has_several_dates();
        if has_repeats && self.repeats == Repeats::Refused {
            return Err(self.repeated_key());
        }
        let mut weighted_keys = None;
        if let Wanted::Totals { measures, is_weighted, .. } = &mut wanted {
            let counts_keys = measures.contains(&Measure::Keys);
            *is_weighted = has_repeats && *measures != [Measure::Keys];
            let may_weigh = description.rights.queries.contains(&QueryKind::WeightedSum);
            if counts_keys && seats.has_several_dates() || *is_weighted && !may_weigh {
                return Err(self.repeated_key());
            }
            weighted_keys = (*is_weighted && !has_seats).then_some(keys.given());
        }
        let privacy = description.rights.privacy.as_ref();
        let cut_keys = privacy.map_or(0, |privacy| seats.cut_to(privacy.groups_per_key));
        recipe.findings.extend(keys_were_cut(cut_keys, description));
        recipe.own_groups = seats.groups;
        let seats = has_seats.then(|| Arc::new(seats));
        Ok(PreparedReport {
            wanted,
            seats,
            cut_keys,
            weighted_keys,
            epsilon: self.epsilon,
            recipe,
            local,
        })
    }

    /// From the totals of a query in parts.
    pub(super) fn answer(
        &self,
        description: &Description,
        own_groups: u32,
        cut_keys: usize,
        totals: Grouped,
    ) -> Result<ReportAnswer> {
        let (_, mut recipe, _) = self.route(description, Some(Protocol::Vole))?;
        let scales = recipe.scales(&description.index)?;
        if totals.groups.iter().flat_map(|group| &group.totals).any(|all| all.len() != scales.len())
        {
            return Err(Error::new(ErrorKind::InvalidArgument, "the shares are of another report"));
        }
        recipe.own_groups = own_groups;
        recipe.findings.extend(keys_were_cut(cut_keys, description));
        Ok(recipe.answer(totals, &scales))
    }

    /// What is asked, how its totals make the figures, and what the client does with any rows.
    fn route(
        &self,
        description: &Description,
        protocol: Option<Protocol>,
    ) -> Result<(Wanted, Recipe, Option<Breakdown<usize>>)> {
        let (Description { index, rights, .. }, breakdown) = (description, self.breakdown()?);
        if self.statistics.is_empty() {
            return Err(Error::new(
                ErrorKind::InvalidArgument,
                "a report needs at least one figure",
            ));
        }
        let as_totals = |counts_values: bool| {
            let recipe = Recipe::new(self, description, counts_values);
            let (measures, breakdown) = (recipe.measures.clone(), breakdown.clone());
            (Wanted::Totals { measures, is_weighted: false, breakdown }, recipe)
        };
        let is_allowed =
            |wanted: &Wanted| super::choose(description, wanted, 0, protocol, None).is_ok();
        // Whether a sum is NULL takes a count of its values, which only some protocols have.
        let (totals, recipe) = Some(as_totals(true))
            .filter(|(all, _)| is_allowed(all))
            .unwrap_or_else(|| as_totals(false));

        let mut columns = Vec::new();
        for name in self.statistics.iter().filter_map(Statistic::column).chain(breakdown.columns())
        {
            if !columns.contains(name) {
                columns.push(name.clone());
            }
        }
        let may = |kind| rights.queries.contains(&kind);
        let only_keys = columns.is_empty() && !self.statistics.contains(&Statistic::Rows);
        let rows = if only_keys && may(QueryKind::Intersect) {
            Some(Wanted::Matches)
        } else {
            let is_granted = columns.iter().all(|name| rights.columns.contains(name));
            let has_rows = columns.is_empty() || index.layout.joins();
            (may(QueryKind::Join) && is_granted && has_rows).then_some(Wanted::Rows(columns))
        };
        let has_nothing_to_hide = breakdown.is_empty() && self.own_groups.is_none();
        let Some(rows) = rows.filter(|_| !(has_nothing_to_hide && is_allowed(&totals))) else {
            return Ok((totals, recipe, None));
        };
        let (recipe, placed) = (as_totals(true).1, breakdown.convert(|name| index.position(name))?);
        Sieve::new(&placed, &index.value_columns, &index.layout)?;
        for measure in &recipe.measures {
            index.sum_type(index.place(measure)?)?;
        }
        Ok((rows, recipe, Some(placed)))
    }

    fn breakdown(&self) -> Result<Breakdown> {
        let window = self.window.as_ref().map(|window| {
            let days = u32::try_from(i64::from(window.to) - i64::from(window.from) + 1).ok();
            let days = days.filter(|days| *days > 0).ok_or_else(|| {
                Error::new(ErrorKind::InvalidArgument, "the window ends before it starts")
            })?;
            Ok::<_, Error>((window.column.clone(), days))
        });
        let (conditions, groupings) = (self.conditions.clone(), self.groupings.clone());
        Ok(Breakdown { conditions, groupings, window: window.transpose()? })
    }

    fn repeated_key(&self) -> Error {
        let within = if self.own_groups.is_some() { " within one of your groups" } else { "" };
        let form = match (&self.own_groups, &self.window) {
            (None, None) => "(SELECT DISTINCT key FROM ...), or write WHERE key IN (SELECT ...)",
            (Some(_), None) => "(SELECT DISTINCT your_group, key FROM ...)",
            (None, Some(_)) => "(SELECT key, min(day) AS day FROM ... GROUP BY 1)",
            (Some(_), Some(_)) => {
                "(SELECT your_group, key, min(day) AS day FROM ... GROUP BY 1, 2)"
            }
        };
        Error::new(ErrorKind::Denied, format!("a key is repeated{within}"))
            .with_detail(
                "Each local row counts in SQL. That takes the right weighted_sum, and distinct keys \
                 can be counted only from one date each. Two spellings of a key are also a repeat.",
            )
            .with_hint(format!("In place of the local table, use {form}."))
    }
}

impl Question for PreparedReport {
    type Answer = ReportAnswer;

    fn wanted(&self) -> Wanted {
        self.wanted.clone()
    }

    fn weights(&self) -> Option<Cow<'_, WeightList>> {
        Some(Cow::Owned((0..self.weighted_keys?).map(|_| Some(1.into())).collect()))
    }

    fn epsilon(&self) -> Option<Epsilon> {
        self.epsilon
    }

    fn seats(&self) -> Option<Arc<Seats>> {
        self.seats.clone().filter(|_| self.local.is_none())
    }

    fn role(&self) -> Role<ReportAnswer> {
        let (recipe, local) = (self.recipe.clone(), self.local.clone().zip(self.seats.clone()));
        Box::new(move |exchange: Exchange| {
            let (scales, measures) = (recipe.scales(exchange.index())?, recipe.measures.clone());
            let totals = match local {
                Some((breakdown, seats)) => {
                    let index = exchange.index().clone();
                    LocalTotals { index, measures, breakdown, seats }.ask(exchange)?
                }
                None => questions::totals(exchange)?,
            };
            Ok(totals.map(move |grouped| recipe.answer(grouped, &scales)))
        })
    }
}

impl PreparedReport {
    /// For one that asks for the matches or the rows.
    pub(super) fn local_totals(&self, index: &IndexInfo) -> Option<LocalTotals> {
        let (breakdown, seats) = self.local.clone().zip(self.seats.clone())?;
        Some(LocalTotals {
            index: index.clone(),
            measures: self.recipe.measures.clone(),
            breakdown,
            seats,
        })
    }
}

fn keys_were_cut(keys: usize, description: &Description) -> Option<Error> {
    let most = description.rights.privacy.as_ref()?.groups_per_key;
    let subject = if keys == 1 { "1 key is".into() } else { format!("{keys} keys are") };
    let warning = Condition::Warning
        .error(format!("{subject} in more of your groups than the grant's groups_per_key"))
        .with_detail(format!("Such a key counts in {most} of its groups, drawn at random."))
        .with_hint(
            "Choose each key's groups before you ask, or have the owner raise groups_per_key.",
        );
    (keys > 0).then_some(warning)
}

//! The node's rows, and what the user is told beside them.

use pgpsi_core::query::{Figure, Measure, ReportAnswer, ReportRow, Statistic, noise_notice};
use pgpsi_core::{Condition, Error, Result};

use super::distinct;
use super::plan::ReportPlan;
use super::question::Questions;
use crate::fdw::lookup::RemoteIndex;
use crate::fdw::types;
use crate::pg::{Type, Value, call, encoding, text_form};

const WARNING: &str = "01000";

pub struct Answer {
    /// By each local group's number, its columns.
    groups: Vec<Vec<Option<Value>>>,
    rows: Vec<ReportRow>,
    /// For each of the node's statistics, its place among a row's figures.
    places: Vec<usize>,
}

impl Answer {
    /// Also raises its notices. There is a part for each question, and two have one row each.
    pub fn new(
        plan: &ReportPlan,
        index: &RemoteIndex,
        questions: &Questions,
        parts: Vec<ReportAnswer>,
        groups: Vec<Vec<Option<Value>>>,
    ) -> Self {
        parts.iter().for_each(|part| tell_of(part, plan.is_grouped()));
        let mut parts = parts.into_iter().map(|part| part.rows);
        let mut rows = parts.next().expect("there is a question");
        for part in parts {
            rows.iter_mut().zip(part).for_each(|(row, more)| row.figures.extend(more.figures));
        }
        // With no local row there is no group, though the owner is told of one.
        rows.retain(|row| (row.own_group as usize) < groups.len());

        let asked: Vec<_> = questions.reports.iter().flat_map(|it| &it.statistics).collect();
        let summed = asked.iter().enumerate().filter_map(|(at, statistic)| match statistic {
            Statistic::Sum(name) | Statistic::Average(name) => {
                let is_exact =
                    |row: &ReportRow| row.figures[at].is_some_and(|it| it.margin.is_none());
                rows.iter().any(is_exact).then_some(name)
            }
            _ => None,
        });
        distinct(summed).into_iter().for_each(|name| warn_of_rounding(index, name));
        let place = |own| asked.iter().position(|it| *it == own).expect("it was asked for");
        Self { places: plan.statistics.iter().map(place).collect(), groups, rows }
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn row(&self, number: usize, types: &[Type]) -> Result<Vec<Option<Value>>> {
        let ReportRow { own_group, labels, figures, .. } = &self.rows[number];
        let mut values = self.groups[*own_group as usize].clone();
        for label in labels {
            let read = |label: &String| types::read(label.as_bytes(), false, types[values.len()]);
            values.push(label.as_ref().map(read).transpose()?);
        }
        for (place, ty) in self.places.iter().zip(&types[values.len()..]) {
            let read = |figure: Figure| text_form::parse(*ty, &figure.value.to_string());
            values.push(figures[*place].map(read));
        }
        Ok(values)
    }
}

/// Gives the margins of a function's answer, if it has noise.
pub fn tell_of_noise(measures: &[Measure], figures: &[Figure]) {
    if let Some(notice) = noise_notice(measures, figures, encoding::plus_minus()) {
        call::notice(&with_figures(notice, figures.iter().copied().map(Some)));
    }
}

fn tell_of(answer: &ReportAnswer, is_grouped: bool) {
    let mut notices = answer.notices(encoding::plus_minus()).into_iter();
    if let [ReportRow { figures, .. }] = &answer.rows[..]
        && !is_grouped
        && figures.iter().flatten().any(|figure| figure.margin.is_some())
        && let Some(margins) = notices.next()
    {
        call::notice(&with_figures(margins, figures.iter().copied()));
    }
    for notice in notices {
        let is_warning = notice.sqlstate() == WARNING;
        if is_warning { call::warn(&notice) } else { call::notice(&notice) }
    }
}

/// Totals go with their margins, since they have been paid for, and the statement may yet fail at
/// a later query for which the budget is too small.
fn with_figures(notice: Error, figures: impl Iterator<Item = Option<Figure>>) -> Error {
    let text = |figure: Option<Figure>| figure.map_or("NULL".into(), |it| it.value.to_string());
    let values: Vec<String> = figures.map(text).collect();
    let detail = format!("It is {}. {}", values.join(", "), notice.detail().unwrap_or_default());
    notice.with_detail(detail)
}

/// Says if the owner's sums of the column may not be SQL's.
fn warn_of_rounding(index: &RemoteIndex, name: &str) {
    let info = &index.description.index;
    let mut columns = info.value_columns.iter().zip(&info.layout.values);
    if let Some((column, stored)) = columns.find(|(column, _)| column.name == name)
        && let Some(sum) = stored.sum
        && ["real", "double precision", "numeric"].contains(&column.sql_type.as_str())
    {
        call::warn(
            &Condition::Warning
                .error(format!("the sum of column \"{name}\" may be rounded"))
                .with_detail(format!(
                    "The index keeps {} decimal place(s) of each value.",
                    sum.scale
                ))
                .with_hint("The table's owner can declare it as numeric(p, s)."),
        );
    }
}

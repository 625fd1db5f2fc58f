//! The core's questions for a plan, once its arguments have values.

use pgpsi_core::query::{Grouping, Repeats, Report, Statistic, Wanted, Window};
use pgpsi_core::{Error, ErrorKind, Result};

use super::local::LocalRows;
use super::plan::{Pairing, ReportPlan, WindowEnd};
use super::{distinct, values, window};
use crate::fdw::lookup::{Lookup, RemoteIndex};
use crate::fdw::obstacle::Obstacle;
use crate::fdw::table::{Column, RemoteTable};
use crate::fdw::types;
use crate::pg::operator::Comparison;
use crate::pg::{Class, Type, Value, settings, time};

/// Further than any two timestamps are apart, and far from overflowing.
const FARTHEST_DAYS: i128 = 1 << 28;

/// What the grant allows a node to ask, as yet about no keys.
pub struct Questions {
    /// One, unless the protocols that it may use cannot count and sum together.
    pub reports: Vec<Report>,
    /// What the owner will see of each, if no key repeats.
    pub wanted: Vec<Wanted>,
    /// Whether the window has no day in it, so that no key has a date to count from.
    is_window_empty: bool,
}

impl Questions {
    pub fn new(
        plan: &ReportPlan,
        arguments: &[Option<Value>],
        lookup: &mut Lookup,
    ) -> Result<Self> {
        let (index, table) = (lookup.index()?, &lookup.table);
        let rights = &index.description.rights;
        let refusal = |obstacle: Obstacle| obstacle.error(table, rights);
        if let (Some(obstacle), Some(_)) = (&plan.epsilon_obstacle, &rights.privacy) {
            return Err(obstacle.error(table, rights));
        }
        let dimension = |number: i16| {
            let column = table.value(number).expect("the plan is of this table");
            require_same_type(table, column, &index).map(|()| column)
        };
        if let Some(number) = plan.zoned.filter(|_| !time::session_is_utc()) {
            return Err(refusal(Obstacle::time_zone(dimension(number)?)));
        }
        let mut report = Report::of(distinct(plan.statistics.iter().cloned()));
        for &(number, unit) in &plan.dimensions {
            report
                .groupings
                .push(Grouping { column: dimension(number)?.remote_name.clone(), unit });
        }
        for test in &plan.tests {
            let conditions = values::conditions(dimension(test.column)?, test.kind, arguments);
            report.conditions.extend(conditions.map_err(refusal)?);
        }
        let mut is_window_empty = false;
        if let Some(end) = plan.window.first() {
            let column = dimension(end.column)?;
            let days = days(column, &plan.window, arguments).map_err(refusal)?;
            let ((from, to), column) = (days.unwrap_or_default(), column.remote_name.clone());
            report.window = Some(Window { column, from, to, dates: Vec::new() });
            is_window_empty = days.is_none();
        }
        report.own_groups = (plan.input.groups > 0).then(Vec::new);
        report.repeats = match plan.pairing {
            Pairing::Multiplies => Repeats::Multiply,
            // All that is left to repeat is a key with a second date, and so a second window.
            Pairing::Once | Pairing::Counts => Repeats::Refused,
        };
        report.epsilon = settings::epsilon()?;

        let apart = apart(&report).filter(|_| plan.is_total());
        let whole = Self::allowed(vec![report], is_window_empty, lookup);
        if whole.as_ref().is_ok_and(Self::are_totals) {
            return whole;
        }
        let apart = apart.and_then(|reports| Self::allowed(reports, false, lookup).ok());
        apart.filter(Self::are_totals).map_or(whole, Ok)
    }

    /// Whether the owner computes them, and no row comes here.
    pub fn are_totals(&self) -> bool {
        self.wanted.iter().all(|wanted| matches!(wanted, Wanted::Totals { .. }))
    }

    pub fn about(&self, local: &LocalRows) -> impl Iterator<Item = Report> {
        self.reports.iter().cloned().map(|mut report| {
            if let Some(groups) = &mut report.own_groups {
                groups.clone_from(&local.group_numbers);
            }
            if let Some(window) = &mut report.window {
                let dates = local.dates.iter().map(|date| date.filter(|_| !self.is_window_empty));
                window.dates = dates.collect();
            }
            report
        })
    }

    fn allowed(reports: Vec<Report>, is_window_empty: bool, lookup: &mut Lookup) -> Result<Self> {
        let (index, mut wanted) = (lookup.index()?, Vec::new());
        for report in &reports {
            let one = report.wanted(&index.description, lookup.table.protocol)?;
            lookup.require(&one)?;
            wanted.push(one);
        }
        Ok(Self { reports, wanted, is_window_empty })
    }
}

/// Its count of keys and its other statistics as two reports, if it has both.
fn apart(report: &Report) -> Option<Vec<Report>> {
    let (count, sums): (Vec<_>, Vec<_>) =
        report.statistics.iter().cloned().partition(|statistic| *statistic == Statistic::Keys);
    let part = |statistics| Report { statistics, ..report.clone() };
    (!count.is_empty() && !sums.is_empty()).then(|| vec![part(count), part(sums)])
}

/// The window's first and last day, counted from the local date, if it has any.
fn days(
    column: &Column,
    ends: &[WindowEnd],
    arguments: &[Option<Value>],
) -> Result<Option<(i32, i32)>, Obstacle> {
    let (mut from, mut to) = (-FARTHEST_DAYS, FARTHEST_DAYS);
    for WindowEnd { comparison, terms, .. } in ends {
        let mut end = 0_i128;
        for &(at, is_minus) in terms {
            let Some(term) = arguments[at] else { return Ok(None) };
            let fault = || window::obstacle("a window that is not of whole days", column);
            let days = i128::from(term.whole_days().ok_or_else(fault)?);
            end += if is_minus { -days } else { days };
        }
        let end = end.clamp(-FARTHEST_DAYS, FARTHEST_DAYS);
        match comparison {
            Comparison::Less => to = to.min(end - 1),
            Comparison::AtMost => to = to.min(end),
            Comparison::AtLeast => from = from.max(end),
            Comparison::Greater => from = from.max(end + 1),
            Comparison::Equal => (from, to) = (from.max(end), to.min(end)),
            Comparison::Unequal => unreachable!("it is no end of a window"),
        }
    }
    Ok((from <= to).then_some((from as i32, to as i32)))
}

/// The owner groups and compares a dimension as the type that it has there.
fn require_same_type(table: &RemoteTable, column: &Column, index: &RemoteIndex) -> Result<()> {
    let Some(remote) = index.value_column(&column.remote_name) else { return Ok(()) };
    let Some(theirs) = types::resolve(&remote.sql_type) else { return Ok(()) };
    let both = |test: fn(Type) -> bool| test(column.ty) && test(theirs);
    if column.ty.is_like(theirs)
        || both(|ty| ty.class() == Class::Text)
        || both(|ty| ty.class().is_integer() || ty.class() == Class::Numeric)
    {
        return Ok(());
    }
    let message = format!(
        "cannot compare column \"{}\" of foreign table \"{}\" as its owner does",
        column.name, table.name
    );
    Err(Error::new(ErrorKind::Unsupported, message)
        .with_detail(format!("There its type is {}.", remote.sql_type))
        .with_hint("Give it that type with ALTER FOREIGN TABLE, or import the table again."))
}

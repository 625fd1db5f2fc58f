//! Recognising a statement whose aggregates the owner can compute, and choosing to have it so.

use pgpsi_core::Result;
use pgpsi_core::grant::Description;
use pgpsi_core::query::{Statistic, TimeUnit};

use super::conditions::Conditions;
use super::distinct;
use super::plan::{InputColumns, Pairing, ReportPlan};
use super::question::Questions;
use super::reading::{Reading, finer_and_coarser};
use super::statistics::Statistics;
use crate::fdw::key_source::Subject;
use crate::fdw::lookup::{Lookup, Origin};
use crate::fdw::obstacle::{Obstacle, may_aggregate};
use crate::fdw::plan::{EARLY_COST, Foreign, REFUSED_COST, WrapperTable};
use crate::fdw::scan;
use crate::fdw::table::{Column, RemoteTable};
use crate::pg::catalog::quoted;
use crate::pg::operator::Sorter;
use crate::pg::planner::{AggregateNode, Existence, Expr, JoinKind, Path, Planner, Rel, Relids};
use crate::pg::time::Dated;

/// What a statement groups by.
#[derive(Default)]
struct Groups {
    local: Vec<Expr>,
    /// Each with its column as the statement has it.
    dimensions: Vec<(Expr, i16, Option<TimeUnit>)>,
    zoned: Option<i16>,
}

/// Has an owner compute the aggregates of `output`, if that is all the query wants of its table.
/// Otherwise the table's scan is told what was in the way.
pub fn push_down(planner: Planner, input: Rel, output: Rel) -> Result<()> {
    if !planner.has_aggregates() || input.is_empty() {
        return Ok(());
    }
    let (relids, mut is_hindered) = (input.relids(), false);
    for rel in planner.tables().into_iter().filter(|rel| rel.named_relids().is_subset(&relids)) {
        let Some(foreign) = rel.foreign() else { continue };
        if rel.named_relids() != rel.relids() {
            foreign.obstacle.replace(Some(one_of_several(&foreign.table)));
            continue;
        }
        let (subject, others) = (foreign.subject(planner, rel), &relids - &rel.relids());
        match recognize(subject, &others, output) {
            Ok((plan, node)) if is_chosen(subject, foreign, &others, &plan)? => {
                output.aggregate_by(node);
                return Ok(());
            }
            Ok(_) => {
                let remedy = "Prepare the statement again, or run DISCARD PLANS.";
                let obstacle = Obstacle::new("a plan that was made under an earlier grant", remedy);
                foreign.obstacle.replace(Some(obstacle));
            }
            Err(obstacle) => {
                foreign.obstacle.replace(Some(obstacle));
                is_hindered = true;
            }
        }
    }
    // With its parameters' values, `$1 IS NULL OR region = $1` is no obstacle. So a prepared
    // statement must not turn to its generic plan.
    if is_hindered && planner.has_parameters() {
        output.paths().into_iter().for_each(|path| path.add_cost(EARLY_COST));
    }
    Ok(())
}

/// Rows tell the partner more, and a report tells the owner more. So a partner who may fetch the
/// rows asks for a report only if that has nothing but the keys in it, and is exactly SQL's.
fn is_chosen(
    subject: Subject,
    foreign: &Foreign,
    others: &Relids,
    plan: &ReportPlan,
) -> Result<bool> {
    subject.planner.depend_on_role();
    let mut lookup = Lookup::new(&plan.origin)?;
    let index = lookup.index()?;
    let Description { rights, .. } = &index.description;
    let rows = scan::question(&foreign.table, &foreign.columns, foreign.interest, rights);
    let is_plain = is_only_tested(subject, others) && plan.is_total() && plan.input.gates == 0;
    if lookup.require(&rows).is_err() {
        return Ok(is_plain || may_aggregate(rights));
    }
    let is_exact = |statistic: &Statistic| match statistic {
        Statistic::Keys | Statistic::Rows => true,
        Statistic::Sum(name) => {
            let is_it = |column: &&Column| column.remote_name == *name;
            let mut columns = foreign.table.values.iter().filter(is_it);
            columns.all(|column| sums_exactly(column, &index.description))
        }
        Statistic::Values(_) | Statistic::Average(_) => false,
    };
    Ok(is_plain
        && plan.statistics.iter().all(is_exact)
        && Questions::new(plan, &[], &mut lookup).is_ok_and(|all| all.are_totals()))
}

/// Other types are rounded to the index's `scale` before they are added, and a column with NULLs
/// would have its values counted too.
fn sums_exactly(column: &Column, description: &Description) -> bool {
    let remote =
        description.index.value_columns.iter().find(|value| value.name == column.remote_name);
    (column.ty.class().is_integer() || column.ty.precision_and_scale().is_some())
        && remote.is_some_and(|remote| {
            remote.sql_type == column.ty.name() && remote.has_nulls == Some(false)
        })
}

/// `others` are the statement's relations beside the foreign table.
fn recognize(
    subject: Subject,
    others: &Relids,
    output: Rel,
) -> Result<(ReportPlan, AggregateNode), Obstacle> {
    let Subject { planner, rel, table } = subject;
    let pairing = pairing(subject, others)?;
    let source = subject.key_source(others).filter(|source| !source.is_per_row(planner));
    let source = source.ok_or_else(scattered)?;
    let listed = planner.groups().ok_or_else(|| {
        let remedy =
            "Write a query with a plain GROUP BY for each set, and combine them by UNION ALL.";
        Obstacle::new("ROLLUP, CUBE or GROUPING SETS", remedy)
    })?;
    let groups = Groups::of(subject, &listed)?;
    let inputs =
        distinct([output.outputs(), planner.having()].concat().into_iter().flat_map(Expr::inputs));
    let (calls, columns): (Vec<_>, Vec<_>) = inputs.into_iter().partition(|it| it.is_of_group());
    let statistics = Statistics::of(subject, &source, pairing, &calls)?;
    let mut conditions =
        distinct([rel.conditions(planner, others), rel.join_conditions()].concat());
    conditions.retain(|condition| !source.enforced.contains(condition));
    let Conditions { tests, window, date, arguments, zoned, gates, on_groups, epsilon_obstacle } =
        Conditions::sort(subject, &conditions, &listed)?;

    let is_carried = |column: &Expr| !subject.is_in(*column) && !groups.local.contains(column);
    let carried: Vec<_> = columns.into_iter().filter(is_carried).collect();
    let shown = [&groups.local[..], &carried].concat();
    let given = [&source.values[..], &shown, date.as_slice(), &gates].concat();
    let input = local_rows(planner, others, output, &given).ok_or_else(scattered)?;
    let labels = groups.dimensions.iter().map(|(column, ..)| *column);
    let foreign = rel.foreign().expect("a table of this wrapper");
    let plan = ReportPlan {
        pairing: if statistics.counts_rows { pairing } else { Pairing::Once },
        input: InputColumns {
            key_values: source.values.len(),
            groups: groups.local.len(),
            carried: carried.len(),
            gates: gates.len(),
        },
        origin: Origin { table: table.oid, checked_as: rel.checked_as(), recipe: source.recipe },
        dimensions: groups.dimensions.iter().map(|(_, number, unit)| (*number, *unit)).collect(),
        statistics: statistics.all,
        counts_local_keys: statistics.counts_local_keys,
        tests,
        window,
        zoned: zoned.or(groups.zoned),
        compared: foreign.compared.clone(),
        epsilon_obstacle,
    };
    // A group without columns must not stand in for an argument that equals it, since arguments
    // are computed before there is a row.
    let column =
        |expr: Expr| if planner.relids_in(expr).is_empty() { expr.as_null() } else { expr };
    let node = AggregateNode {
        input,
        columns: shown.into_iter().map(column).chain(labels).chain(calls).collect(),
        filter: [on_groups, planner.having()].concat(),
        arguments,
        data: plan.encode(),
    };
    Ok((plan, node))
}

/// Whether the other relations, if any, are the subquery of one `IN` or `EXISTS`.
fn is_only_tested(Subject { planner, rel, .. }: Subject, others: &Relids) -> bool {
    let is_all = |test: &Existence| {
        !test.is_negated && test.inside == *others && test.outside.is_subset(&rel.relids())
    };
    others.is_empty() || planner.existences().iter().any(is_all)
}

fn pairing(subject: Subject, others: &Relids) -> Result<Pairing, Obstacle> {
    let Subject { planner, rel, .. } = subject;
    if !rel.lateral_relids().is_empty() {
        return Err(scattered());
    }
    if is_only_tested(subject, others) {
        return Ok(Pairing::Once);
    }
    let mut pairing = Pairing::Multiplies;
    for join in planner.special_joins() {
        match join.kind {
            _ if !join.inside.contains(&rel.place()) && !join.needed.contains(&rel.place()) => {}
            JoinKind::Semi if join.inside == rel.relids() => pairing = Pairing::Counts,
            JoinKind::Semi => return Err(scattered()),
            JoinKind::Anti => {
                let remedy =
                    "Count the keys that match, by EXISTS, and subtract them from all of yours.";
                return Err(Obstacle::new("NOT EXISTS", remedy));
            }
            JoinKind::Outer => {
                let remedy = "Leave out LEFT, RIGHT or FULL. To show groups that have no match \
                              too, compute the report in a subquery, and add them outside it.";
                return Err(Obstacle::new("an outer join", remedy));
            }
        }
    }
    Ok(pairing)
}

/// A path for these expressions, over the rows of the other relations.
fn local_rows(planner: Planner, others: &Relids, output: Rel, given: &[Expr]) -> Option<Path> {
    if others.is_empty() {
        return Some(Path::one_row(planner, output, given));
    }
    // With no local row there is no key, even if the keys are constants.
    let rows = planner.rel(others)?.cheapest_path()?;
    (rows.outer_relids().is_empty() && rows.cost() < REFUSED_COST)
        .then(|| rows.project(planner, given))
}

fn one_of_several(table: &RemoteTable) -> Obstacle {
    Obstacle::new(
        "inheritance, partitions or UNION ALL below its aggregates",
        format!(
            "Name the table by itself, as ONLY {}, which it needs if it has ever had a child. An \
             enclosing query can combine the reports of several tables.",
            quoted(&table.name)
        ),
    )
}

fn scattered() -> Obstacle {
    Obstacle::new(
        "local rows that come together only through it",
        "Make all the local rows in one MATERIALIZED CTE, and match the table's key with that.",
    )
}

impl Groups {
    fn of(subject: Subject, listed: &[Expr]) -> Result<Self, Obstacle> {
        let mut groups = Self::default();
        for expr in distinct(listed.iter().copied()) {
            if subject.is_in(expr) {
                groups.add_dimension(subject, expr)?;
            } else if expr.is_volatile() || expr.returns_set() {
                let remedy = "Compute the group in a MATERIALIZED CTE of the local rows.";
                return Err(Obstacle::new(
                    "a volatile or set-returning function in GROUP BY",
                    remedy,
                ));
            } else if Sorter::new(expr.ty(), expr.collation()).is_none() {
                let part = format!("a group of type {}, which has no order", expr.ty().name());
                return Err(Obstacle::new(part, "Cast it to text."));
            } else {
                groups.local.push(expr);
            }
        }
        Ok(groups)
    }

    /// The node gives the column a value from the group, and the expression is computed from that.
    fn add_dimension(&mut self, subject: Subject, expr: Expr) -> Result<(), Obstacle> {
        let reading = Reading::of(expr);
        if subject.key_place(reading.source).is_some() {
            let part = "its key in GROUP BY";
            return Err(Obstacle::figure(part, subject.table));
        }
        let column = subject.column(reading.source).and_then(|number| subject.table.value(number));
        let keeps_equality = |column: &&Column| {
            let (source, own) = (reading.source, column.ty);
            source.has_strict_collation() && source.ty().class() == own.class()
                || source == source.bare()
        };
        let Some(column) = column.filter(keeps_equality) else {
            return Err(Obstacle::new(
                format!("{} in GROUP BY", reading.source.construct()),
                "Group by the dimension itself, or by date_trunc of it, from 'minute' to 'year'. \
                 An enclosing query can add those groups up.",
            ));
        };
        let is_date = column.ty.dated() == Some(Dated::Date);
        let unit = reading.unit.map(|unit| if is_date { unit.max(TimeUnit::Day) } else { unit });
        self.zoned = self.zoned.or(reading.needs_utc().then_some(column.number));
        let Some((.., known)) = self.dimensions.iter_mut().find(|it| it.1 == column.number) else {
            self.dimensions.push((reading.source.bare(), column.number, unit));
            return Ok(());
        };
        (*known, _) = finer_and_coarser(*known, unit).ok_or_else(|| {
            let part = format!("both weeks and longer periods of column \"{}\"", column.name);
            Obstacle::new(part, format!("Group by date_trunc('day', {}).", quoted(&column.name)))
        })?;
        Ok(())
    }
}

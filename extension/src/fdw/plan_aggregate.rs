//! Recognising `SELECT count(...), sum(...) FROM foreign_table WHERE key IN (...)`.

use pgpsi_core::Result;
use pgpsi_core::grant::Description;
use pgpsi_core::query::Measure;

use super::aggregate::AggregatePlan;
use super::key_source::{KeySource, Subject};
use super::lookup::{Lookup, Origin};
use super::plan::WrapperTable;
use super::scan;
use super::table::Column;
use crate::pg::Class;
use crate::pg::planner::{Existence, Expr, Path, Planner, Rel, Shape};

/// Has the owner compute the aggregates of `output`, if that is all the query wants of `input`.
pub fn push_down(planner: Planner, input: Rel, output: Rel) -> Result<()> {
    if planner.has_group_by() || !planner.has_aggregates() || input.is_empty() {
        return Ok(());
    }
    let relids = input.relids();
    for rel in planner.tables().into_iter().filter(|rel| relids.contains(&rel.place())) {
        let Some(foreign) = rel.foreign().filter(|_| is_only_tested(planner, rel, input)) else {
            continue;
        };
        let subject = foreign.subject(planner, rel);
        let Some((calls, totals)) = totals(subject, output) else { continue };
        let Some((source, keys)) = keys(subject, input, output) else { continue };
        let origin = Origin {
            table: foreign.table.oid,
            checked_as: rel.checked_as(),
            recipe: source.recipe,
        };
        let plan = AggregatePlan { origin, totals };

        // Joining and adding up here tells more, so it is only for what the owner cannot do.
        planner.depend_on_role();
        let mut lookup = Lookup::new(&plan.origin)?;
        let index = &lookup.index()?.description;
        let mut is_best = foreign.columns.iter().all(|number| {
            foreign.table.value(*number).is_some_and(|column| sums_exactly(column, index))
        });
        for question in plan.wanted(index) {
            is_best &= lookup.require(&question).is_ok();
        }
        let rows =
            scan::question(&foreign.table, &foreign.columns, foreign.interest, &index.rights);
        if is_best || lookup.require(&rows).is_err() {
            output.aggregate_by(keys, &calls, &planner.having(), &plan.encode());
        }
        break;
    }
    Ok(())
}

/// Whether all else in `input` is the subquery of one `IN` or `EXISTS`.
fn is_only_tested(planner: Planner, rel: Rel, input: Rel) -> bool {
    let others = &input.relids() - &rel.relids();
    let is_all = |test: &Existence| {
        !test.is_negated && test.inside == others && test.outside.is_subset(&rel.relids())
    };
    let is_subquery = others.is_empty() || planner.existences().iter().any(is_all);
    is_subquery && rel.lateral_relids().is_empty()
}

/// The distinct aggregate calls and what each is, if the owner could compute them all.
fn totals(subject: Subject, output: Rel) -> Option<(Vec<Expr>, Vec<Measure>)> {
    let mut calls = Vec::new();
    for call in
        [output.outputs(), subject.planner.having()].concat().into_iter().flat_map(Expr::inputs)
    {
        if !calls.contains(&call) {
            calls.push(call);
        }
    }
    let totals: Vec<_> = calls.iter().map(|call| total(subject, *call)).collect::<Option<_>>()?;
    (!totals.is_empty()).then_some((calls, totals))
}

fn total(subject: Subject, call: Expr) -> Option<Measure> {
    let Shape::Aggregate(aggregate) = call.shape() else { return None };
    let name = aggregate.builtin.filter(|_| !aggregate.is_qualified)?.to_bytes();
    match (name, aggregate.is_distinct, &aggregate.arguments[..]) {
        (b"count", true, [key]) => is_whole_key(subject, *key).then_some(Measure::Keys),
        (b"count", false, []) => Some(Measure::Rows),
        // No part of a key that matches is NULL.
        (b"count", false, [part]) => subject.key_place(*part).map(|_| Measure::Rows),
        (b"sum", false, [value]) => {
            let column = subject.table.value(subject.column(*value)?)?;
            let is_number = column.ty.class().is_integer()
                || matches!(column.ty.class(), Class::Numeric | Class::Float4 | Class::Float8);
            is_number.then(|| Measure::Sum(column.remote_name.clone()))
        }
        _ => None,
    }
}

fn is_whole_key(subject: Subject, expr: Expr) -> bool {
    let parts = if let Shape::Row(fields) = expr.shape() { fields } else { vec![expr] };
    let place = |part: &Expr| subject.key_place(*part).filter(|_| part.is_plain());
    let places: Option<Vec<_>> = parts.iter().map(place).collect();
    places.is_some_and(|places| (0..subject.table.keys.len()).all(|key| places.contains(&key)))
}

/// A path for the values of the keys, if `input` is exactly the table's rows that have them.
fn keys(subject: Subject, input: Rel, output: Rel) -> Option<(KeySource, Path)> {
    let Subject { planner, rel, .. } = subject;
    let others = &input.relids() - &rel.relids();
    let source = subject.key_source(&others).filter(|source| !source.is_per_row(planner))?;
    let conditions = [rel.conditions(planner, &others), rel.join_conditions()].concat();
    if !conditions.iter().all(|condition| source.enforced.contains(condition)) {
        return None;
    }
    if others.is_empty() {
        let path = Path::one_row(planner, output, &source.values);
        return Some((source, path));
    }
    // With no row in the subquery there is no key, even if the keys are constants.
    let rows =
        planner.rel(&others)?.cheapest_path().filter(|path| path.outer_relids().is_empty())?;
    let path = rows.project(planner, &source.values);
    Some((source, path))
}

/// Other types are rounded to the index's `scale` before they are added, and the owner's sum of
/// values that are all NULL is 0.
fn sums_exactly(column: &Column, description: &Description) -> bool {
    let remote =
        description.index.value_columns.iter().find(|value| value.name == column.remote_name);
    (column.ty.class().is_integer() || column.ty.precision_and_scale().is_some())
        && remote.is_some_and(|remote| {
            remote.sql_type == column.ty.name() && remote.has_nulls == Some(false)
        })
}

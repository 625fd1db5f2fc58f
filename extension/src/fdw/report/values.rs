//! Putting the values of a condition in its column's own type, which is how the owner reads them.

use std::cmp::Ordering;

use pgpsi_core::query::{Comparison as Sent, RowCondition};

use super::plan::TestKind;
use crate::fdw::obstacle::Obstacle;
use crate::fdw::table::Column;
use crate::pg::operator::Comparison;
use crate::pg::text_form::Printer;
use crate::pg::time::{self, Dated};
use crate::pg::{Type, Value};

const NO_ROW: Sent = Sent::In(Vec::new());

/// The conditions that together pass the same rows as the test.
pub fn conditions(
    column: &Column,
    kind: TestKind,
    arguments: &[Option<Value>],
) -> Result<Vec<RowCondition>, Obstacle> {
    let comparisons = match kind {
        TestKind::IsNull => vec![Sent::IsNull],
        TestKind::IsNotNull => vec![Sent::IsNotNull],
        TestKind::Is(value) => vec![Sent::In(vec![text(value.into())])],
        TestKind::Compares(comparison, at) => vec![match arguments[at] {
            Some(value) => compared(comparison, nearest(column, column.ty, value)?),
            None => NO_ROW,
        }],
        TestKind::ComparesDay(comparison, at) => match arguments[at] {
            Some(value) => by_day(column, comparison, nearest(column, Type::parse("date"), value)?),
            None => vec![NO_ROW],
        },
        TestKind::In(at) => {
            let items = arguments[at].map(Value::elements).unwrap_or_default();
            vec![Sent::In(possible(column, &items)?)]
        }
        TestKind::NotIn(at) => match arguments[at].map(Value::elements) {
            // Even NULL is in no empty list.
            Some(items) if items.is_empty() => Vec::new(),
            Some(items) if items.iter().all(Option::is_some) => {
                vec![none_of(possible(column, &items)?)]
            }
            _ => vec![NO_ROW],
        },
    };
    let condition = |comparison| RowCondition { column: column.remote_name.clone(), comparison };
    Ok(comparisons.into_iter().map(condition).collect())
}

/// A value of the type with no other between it and the given one, and how it compares with that.
fn nearest(column: &Column, ty: Type, value: Value) -> Result<(Value, Ordering), Obstacle> {
    // The owner compares numbers of any two types exactly.
    if value.ty().is_like(ty) || ty.dated().is_none() {
        return Ok((value, Ordering::Equal));
    }
    // Where clocks are put back, a later time on them can be an earlier instant.
    if (ty.dated(), value.ty().dated()) == (Some(Dated::Timestamp), Some(Dated::TimestampTz))
        && !time::session_is_utc()
    {
        let part =
            format!("a comparison of column \"{}\" with a time that has a zone", column.name);
        return Err(Obstacle::new(part, "Cast the value to timestamp."));
    }
    let near = value.saturating_cast(ty.without_modifier());
    Ok((near, near.compare(value)))
}

/// What a comparison with the given value says of the nearest; `None` if it is an `=` or a `<>`
/// with a value that the column cannot have.
fn adjusted(comparison: Comparison, side: Ordering) -> Option<Comparison> {
    use Comparison::{AtLeast, AtMost, Equal, Greater, Less, Unequal};
    match (comparison, side) {
        (_, Ordering::Equal) => Some(comparison),
        (Equal | Unequal, _) => None,
        (Less | AtMost, Ordering::Less) => Some(AtMost),
        (Less | AtMost, Ordering::Greater) => Some(Less),
        (AtLeast | Greater, Ordering::Less) => Some(Greater),
        (AtLeast | Greater, Ordering::Greater) => Some(AtLeast),
    }
}

fn compared(comparison: Comparison, (near, side): (Value, Ordering)) -> Sent {
    match adjusted(comparison, side) {
        Some(Comparison::Less) => Sent::Less(text(near)),
        Some(Comparison::AtMost) => Sent::AtMost(text(near)),
        Some(Comparison::Equal) => Sent::In(vec![text(near)]),
        Some(Comparison::AtLeast) => Sent::AtLeast(text(near)),
        Some(Comparison::Greater) => Sent::Greater(text(near)),
        Some(Comparison::Unequal) => Sent::NotIn(vec![text(near)]),
        None if comparison == Comparison::Equal => NO_ROW,
        None => Sent::IsNotNull,
    }
}

/// A comparison of a timestamp's date, as a range of the timestamp.
fn by_day(column: &Column, comparison: Comparison, (date, side): (Value, Ordering)) -> Vec<Sent> {
    let Some(comparison) = adjusted(comparison, side) else { return vec![NO_ROW] };
    let ty = column.ty.without_modifier();
    let Some(day) = date.day() else {
        // An infinite date is that of just one timestamp.
        return vec![compared(comparison, (date.cast(ty), Ordering::Equal))];
    };
    let [start, end] = [0, 1].map(|later| text(Value::midnight(i64::from(day) + later, ty)));
    match comparison {
        Comparison::Less => vec![Sent::Less(start)],
        Comparison::AtMost => vec![Sent::Less(end)],
        Comparison::Equal => vec![Sent::AtLeast(start), Sent::Less(end)],
        Comparison::AtLeast => vec![Sent::AtLeast(start)],
        Comparison::Greater => vec![Sent::AtLeast(end)],
        Comparison::Unequal => unreachable!("the planner has refused it"),
    }
}

/// Those of the items that the column can be equal to.
fn possible(column: &Column, items: &[Option<Value>]) -> Result<Vec<String>, Obstacle> {
    let mut texts = Vec::new();
    for item in items.iter().flatten() {
        let (near, side) = nearest(column, column.ty, *item)?;
        texts.extend(side.is_eq().then(|| text(near)));
    }
    Ok(texts)
}

fn none_of(texts: Vec<String>) -> Sent {
    if texts.is_empty() { Sent::IsNotNull } else { Sent::NotIn(texts) }
}

fn text(value: Value) -> String {
    Printer::new(value.ty()).print(&value).into_owned()
}

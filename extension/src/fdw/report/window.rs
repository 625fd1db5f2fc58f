//! Recognising one end of a window, such as `sold_on <= seen_on + 14` or `sold_on - seen_on < 15`.

use pgpsi_core::query::TimeUnit;

use super::reading::Reading;
use crate::fdw::key_source::Subject;
use crate::fdw::obstacle::Obstacle;
use crate::fdw::table::Column;
use crate::pg::catalog::quoted;
use crate::pg::operator::Comparison;
use crate::pg::planner::{Expr, Shape};
use crate::pg::time::Dated;

/// `column's day - date  comparison  the sum of the terms`
pub struct End<'a> {
    pub column: &'a Column,
    pub date: Expr,
    pub comparison: Comparison,
    /// Each with whether it is subtracted.
    pub terms: Vec<(Expr, bool)>,
    pub needs_utc: bool,
}

impl<'a> End<'a> {
    /// `None` unless the condition compares one of the table's dates with a local one.
    pub fn of(subject: Subject<'a>, condition: Expr) -> Option<Result<Self, Obstacle>> {
        let Shape::Comparison { operator, left, right, is_any: false } = condition.shape() else {
            return None;
        };
        let comparison =
            operator.comparison_of(left.ty()).filter(|it| *it != Comparison::Unequal)?;
        // With all on the left, the right is 0.
        let all = [addends(subject, left, false), addends(subject, right, true)].concat();
        let is_fixed = |(expr, _): &(Expr, bool)| subject.planner.relids_in(*expr).is_empty();
        let (mut terms, mut dates): (Vec<_>, Vec<_>) = all.into_iter().partition(is_fixed);
        dates.sort_by_key(|(expr, _)| !subject.is_in(*expr));
        let [(theirs, is_reversed), (ours, is_minus)] = dates[..] else { return None };
        let has_zone = [theirs, ours].iter().any(|it| it.ty().dated() == Some(Dated::TimestampTz));
        let (theirs, date) = (Reading::of(theirs), uncast(ours));
        let column = subject.table.value(subject.column(theirs.source)?)?;
        let dated = column.ty.dated()?;
        if is_reversed == is_minus || subject.is_in(date) {
            return None;
        }
        let comparison = if is_reversed { comparison.reversed() } else { comparison };
        terms.iter_mut().for_each(|(_, is_minus)| *is_minus = *is_minus == is_reversed);

        let is_by_day = dated == Dated::Date || theirs.unit == Some(TimeUnit::Day);
        let is_known = |(term, _): &(Expr, bool)| {
            term.ty().is_duration() && term.is_repeatable() && !term.needs_other_rows()
        };
        let fault = if date.ty().dated() != Some(Dated::Date) {
            Some("a window from a local value that is not a date")
        } else if theirs.unit > Some(TimeUnit::Day)
            || !is_by_day && !matches!(comparison, Comparison::AtLeast | Comparison::Less)
        {
            Some("a window that is not of whole days")
        } else if !date.is_repeatable() || !terms.iter().all(is_known) {
            Some("a window that a subquery or a volatile function gives")
        } else {
            None
        };
        let needs_utc = has_zone || theirs.needs_utc();
        let end = Self { column, date, comparison, terms, needs_utc };
        Some(fault.map_or(Ok(end), |part| Err(obstacle(part, column))))
    }
}

/// Shows the window that works on that column.
pub fn obstacle(part: &str, column: &Column) -> Obstacle {
    let name = quoted(&column.name);
    let form = match column.ty.dated() {
        Some(Dated::Date) => format!("{name} BETWEEN day AND day + 14"),
        _ => format!("{name} >= day AND {name} < day + 15"),
    };
    Obstacle::new(
        part,
        format!(
            "Write the likes of {form}, where day is one local date, or a timestamp cast to date. \
             Or compare {name} with constants or parameters."
        ),
    )
}

/// The expression, below any cast to a timestamp.
fn uncast(expr: Expr) -> Expr {
    match expr.shape() {
        Shape::Builtin { name, arguments } => match (name.as_str(), &arguments[..]) {
            ("timestamp" | "timestamptz", [date]) => *date,
            _ => expr,
        },
        _ => expr,
    }
}

/// Takes apart a sum as far as it adds durations to a date, or subtracts one side's date from the
/// other's. Each part comes with whether it is subtracted.
fn addends(subject: Subject, expr: Expr, is_minus: bool) -> Vec<(Expr, bool)> {
    let Shape::Comparison { operator, left, right, is_any: false } = expr.shape() else {
        return vec![(expr, is_minus)];
    };
    let is_fixed = |part: Expr| subject.planner.relids_in(part).is_empty();
    let is_shift = |part: Expr| is_fixed(part) && part.ty().is_duration();
    let is_difference = subject.is_in(left) != subject.is_in(right);
    let subtracts = operator.is_builtin("-");
    if is_fixed(expr)
        || !(subtracts || operator.is_builtin("+"))
        || !(is_shift(left) || is_shift(right) || is_difference)
    {
        return vec![(expr, is_minus)];
    }
    [addends(subject, left, is_minus), addends(subject, right, is_minus != subtracts)].concat()
}

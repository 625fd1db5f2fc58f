//! Sorting the conditions on a foreign table into those that the owner applies, and those that
//! stay here.
//!
//! Only a constant, a parameter or a stable expression goes to the owner, and only from a
//! condition that the report's own `WHERE` or `ON` has on that column alone.

use pgpsi_core::query::TimeUnit;

use super::plan::{Test, TestKind, WindowEnd};
use super::reading::Reading;
use super::window::{self, End};
use crate::fdw::key_source::Subject;
use crate::fdw::obstacle::Obstacle;
use crate::fdw::table::Column;
use crate::pg::Type;
use crate::pg::catalog::quoted;
use crate::pg::operator::{Comparison, Operator};
use crate::pg::planner::{Expr, Shape, Written};
use crate::pg::time::Dated;

#[derive(Default)]
pub struct Conditions {
    pub tests: Vec<Test>,
    pub window: Vec<WindowEnd>,
    /// The local date that the window counts from.
    pub date: Option<Expr>,
    /// The values of the tests and the window.
    pub arguments: Vec<Expr>,
    /// A column whose days are taken in the session's time zone.
    pub zoned: Option<i16>,
    /// Those without the foreign table, which each local row must pass.
    pub gates: Vec<Expr>,
    /// Those on the groups alone, which each row of the report must pass, even if the owner has
    /// applied them too: under `epsilon` and `min_count` it lists groups that have no rows.
    pub on_groups: Vec<Expr>,
    /// Set if a condition stays here only because it is in doubt. Under `epsilon` that would
    /// change the figures, since a key's groups are drawn from those that the owner lets pass.
    pub epsilon_obstacle: Option<Obstacle>,
}

/// A condition that the owner can apply, before its value has a place among the arguments.
struct Travelling<'a> {
    column: &'a Column,
    kind: TestKind,
    value: Option<Expr>,
    needs_utc: bool,
}

impl Conditions {
    /// Of those that do not give the key. `groups` is what the statement groups by.
    pub fn sort(subject: Subject, conditions: &[Expr], groups: &[Expr]) -> Result<Self, Obstacle> {
        let planner = subject.planner;
        let (mut sorted, mut ends) = (Self::default(), Vec::new());
        let groups = with_uncast(subject, groups);
        for &condition in conditions {
            if !subject.is_in(condition) && !condition.is_volatile() {
                sorted.gates.push(condition);
                continue;
            }
            let is_on_groups = !condition.is_volatile()
                && planner.relids_in(without_groups(condition, &groups)).is_empty();
            sorted.on_groups.extend(is_on_groups.then_some(condition));
            let written = match may_be_moved(subject, condition, &groups) {
                true => planner.where_written(condition),
                false => Written::Here,
            };
            if let Some(Ok(end)) = End::of(subject, condition) {
                match written {
                    Written::Here => ends.push((is_on_groups, end)),
                    _ => sorted.keep_here(subject, end.column, written, is_on_groups)?,
                }
            } else if !says_key_is_not_null(subject, condition) {
                match travelling(subject, condition, sorted.arguments.len()) {
                    Ok(test) if is_on_groups && test.may_be_refused() => {}
                    Ok(test) if written != Written::Here => {
                        sorted.keep_here(subject, test.column, written, is_on_groups)?;
                    }
                    Ok(test) if !planner.may_be_folded(condition) => sorted.add_test(test),
                    Ok(test) if is_on_groups => {
                        sorted.epsilon_obstacle = Some(with_folded_column(subject, test.column));
                    }
                    Err(_) if is_on_groups => {}
                    Ok(test) => return Err(with_folded_column(subject, test.column)),
                    Err(obstacle) => return Err(obstacle),
                }
            }
        }
        match one_window(&ends) {
            Ok(()) => ends.into_iter().for_each(|(_, end)| sorted.add_end(end)),
            Err(_) if ends.iter().all(|(is_on_groups, _)| *is_on_groups) => {}
            Err(obstacle) => return Err(obstacle),
        }
        Ok(sorted)
    }

    /// For a condition on that column which the owner could apply, but must not see.
    fn keep_here(
        &mut self,
        subject: Subject,
        column: &Column,
        written: Written,
        is_on_groups: bool,
    ) -> Result<(), Obstacle> {
        match (written, is_on_groups) {
            (Written::Unknown, true) => self.epsilon_obstacle = Some(maybe_moved(subject, column)),
            (Written::Unknown, false) => return Err(maybe_moved(subject, column)),
            (_, true) => {}
            (_, false) => return Err(moved(column)),
        }
        Ok(())
    }

    fn add_test(&mut self, Travelling { column, kind, value, needs_utc }: Travelling) {
        self.tests.push(Test { column: column.number, kind });
        self.arguments.extend(value);
        self.zoned = self.zoned.or(needs_utc.then_some(column.number));
    }

    fn add_end(&mut self, End { column, date, comparison, terms, needs_utc }: End) {
        let place = |(term, is_minus)| {
            self.arguments.push(term);
            (self.arguments.len() - 1, is_minus)
        };
        let terms = terms.into_iter().map(place).collect();
        self.window.push(WindowEnd { column: column.number, comparison, terms });
        self.date = Some(date);
        self.zoned = self.zoned.or(needs_utc.then_some(column.number));
    }
}

impl Travelling<'_> {
    /// The owner has ranges of text under few collations.
    fn may_be_refused(&self) -> bool {
        matches!(self.kind, TestKind::Compares(comparison, _) if comparison.is_range())
            && self.column.ty.class().is_text()
    }
}

/// Adds what is below each group's relabelling, which the planner folds away in a condition. A
/// local group of another type than a date may be coarser than that.
fn with_uncast(subject: Subject, groups: &[Expr]) -> Vec<Expr> {
    let bare = groups.iter().map(|group| group.bare());
    let same = bare.filter(|it| subject.is_in(*it) || it.ty().dated().is_some());
    groups.iter().copied().chain(same).collect()
}

/// `HAVING` and an enclosing query can name the table's columns only within a group.
fn may_be_moved(subject: Subject, condition: Expr, groups: &[Expr]) -> bool {
    !subject.is_in(condition.rewritten(&|part| groups.contains(&part).then(|| part.as_null())))
}

/// Puts NULL in place of each part that is the same for all rows of a group.
fn without_groups(expr: Expr, groups: &[Expr]) -> Expr {
    let group = |part: Expr| [part, part.bare()].into_iter().find(|it| groups.contains(it));
    expr.rewritten(&|part| match part.shape() {
        _ if groups.contains(&part) && part.is_same_if_equal() => Some(part.as_null()),
        Shape::Is { operand, .. } if group(operand).is_some() => Some(part.as_null()),
        Shape::Comparison { operator, left, right, .. }
        | Shape::ForAll { operator, left, right } => {
            let agrees = |side| group(side).is_some_and(|it| operator.agrees_with_groups_of(it));
            // What is left is only searched for columns, so one side can stand for the whole.
            match (agrees(left), agrees(right)) {
                (true, true) => Some(part.as_null()),
                (true, false) => Some(without_groups(right, groups)),
                (false, true) => Some(without_groups(left, groups)),
                (false, false) => None,
            }
        }
        _ => None,
    })
}

fn one_window(ends: &[(bool, End)]) -> Result<(), Obstacle> {
    let Some((_, first)) = ends.first() else { return Ok(()) };
    let is_same = |end: &End| end.column.number == first.column.number && end.date == first.date;
    let has = |wanted: [Comparison; 2]| {
        let bounds = |it: Comparison| it == Comparison::Equal || wanted.contains(&it);
        ends.iter().any(|(_, end)| bounds(end.comparison))
    };
    let part = if !ends.iter().all(|(_, end)| is_same(end)) {
        "a window between two local dates, or on two columns"
    } else if !has([Comparison::AtLeast, Comparison::Greater]) {
        "a window that has no first day"
    } else if !has([Comparison::AtMost, Comparison::Less]) {
        "a window that has no last day"
    } else {
        return Ok(());
    };
    Err(window::obstacle(part, first.column))
}

/// That holds of every row that matches.
fn says_key_is_not_null(subject: Subject, condition: Expr) -> bool {
    matches!(condition.shape(), Shape::Is { operand, value: None, is_negated: true }
        if subject.key_place(operand).is_some())
}

/// `at` is the place that its value is to have.
fn travelling(subject: Subject, condition: Expr, at: usize) -> Result<Travelling, Obstacle> {
    if let Some(Err(obstacle)) = End::of(subject, condition) {
        return Err(obstacle);
    }
    let without_value = |operand: Expr, kind| {
        let column = dimension(subject, operand)?;
        Ok(Travelling { column, kind, value: None, needs_utc: false })
    };
    match condition.shape() {
        Shape::Column { .. } => without_value(condition, TestKind::Is(true)),
        Shape::Not(operand) => without_value(operand, TestKind::Is(false)),
        Shape::Is { operand, value, is_negated } => match (value, is_negated) {
            (None, false) => without_value(operand, TestKind::IsNull),
            (None, true) => without_value(operand, TestKind::IsNotNull),
            (Some(value), false) => without_value(operand, TestKind::Is(value)),
            (Some(true), true) => Err(other_condition("IS NOT TRUE")),
            (Some(false), true) => Err(other_condition("IS NOT FALSE")),
        },
        Shape::Comparison { operator, left, right, is_any: false } => {
            let is_reversed = !subject.is_in(left);
            let (side, value) = if is_reversed { (right, left) } else { (left, right) };
            let reading = Some(Reading::of(side)).filter(|it| is_date_of_timestamp(side, it));
            let column = dimension(subject, reading.map_or(side, |it| it.source))?;
            let comparison = comparison(operator, side, column)?;
            let comparison = if is_reversed { comparison.reversed() } else { comparison };
            require_known(subject, column, value)?;
            // From `region = l.region AND l.region = 'x'`, the planner derives `region = 'x'`.
            if comparison == Comparison::Equal && !subject.planner.is_stated(condition) {
                return Err(with_local_column(column));
            }
            let kind = match reading {
                None => TestKind::Compares(comparison, at),
                Some(_) if comparison != Comparison::Unequal => {
                    TestKind::ComparesDay(comparison, at)
                }
                Some(_) => return Err(other_condition("<> on a timestamp's date")),
            };
            let needs_utc = reading.is_some_and(Reading::needs_utc);
            Ok(Travelling { column, kind, value: Some(value), needs_utc })
        }
        shape @ (Shape::Comparison { operator, left, right, .. }
        | Shape::ForAll { operator, left, right }) => {
            let column = dimension(subject, left)?;
            let kind = match (shape, comparison(operator, left, column)?) {
                (Shape::Comparison { .. }, Comparison::Equal) => TestKind::In(at),
                (Shape::ForAll { .. }, Comparison::Unequal) => TestKind::NotIn(at),
                _ => return Err(other_condition(&format!("{} on an array", operator.construct()))),
            };
            require_known(subject, column, right)?;
            Ok(Travelling { column, kind, value: Some(right), needs_utc: false })
        }
        _ => Err(other_condition(&condition.construct())),
    }
}

fn is_date_of_timestamp(side: Expr, reading: &Reading) -> bool {
    side.ty().dated() == Some(Dated::Date)
        && reading.source.ty().dated() != Some(Dated::Date)
        && reading.unit == Some(TimeUnit::Day)
}

/// The column that the expression is, perhaps as a `numeric`.
fn dimension(subject: Subject<'_>, expr: Expr) -> Result<&Column, Obstacle> {
    if let Shape::Widened(integer) = expr.shape() {
        return dimension(subject, integer);
    }
    if subject.key_place(expr).is_some() {
        return Err(Obstacle::new(
            "a further condition on its key",
            "Give the key once, by = or IN, and put the condition on the local rows.",
        ));
    }
    let column = subject.column(expr).and_then(|number| subject.table.value(number));
    column.ok_or_else(|| other_condition(&expr.construct()))
}

fn comparison(operator: Operator, side: Expr, column: &Column) -> Result<Comparison, Obstacle> {
    let compared_as = match side.shape() {
        Shape::Column { .. } => column.ty,
        Shape::Widened(_) => Type::parse("numeric"),
        _ => side.ty(),
    };
    let Some(comparison) = operator.comparison_of(compared_as) else {
        return Err(other_condition(&operator.construct()));
    };
    if comparison.is_range() && operator.collation() != column.collation {
        let part = format!("a range of column \"{}\" under another collation", column.name);
        return Err(Obstacle::new(part, "List the values with IN."));
    }
    Ok(comparison)
}

/// Fails unless the value is one that the statement's author means the owner to see.
fn require_known(subject: Subject, column: &Column, value: Expr) -> Result<(), Obstacle> {
    let with = if subject.is_in(value) {
        return Err(other_condition("a comparison between its columns"));
    } else if !subject.planner.relids_in(value).is_empty() {
        return Err(with_local_column(column));
    } else if value.needs_other_rows() {
        "a subquery's result or an enclosing query's column"
    } else if value.is_volatile() {
        "a volatile function"
    } else {
        return Ok(());
    };
    Err(Obstacle::new(
        format!("a comparison of column \"{}\" with {with}", column.name),
        "The owner would see that value. If it may, give it as a constant or a parameter.",
    ))
}

fn with_folded_column(subject: Subject, column: &Column) -> Obstacle {
    let name = &column.name;
    let part = format!("a condition on column \"{name}\" that may hold a local column's value");
    let remedy = format!(
        "Make the local rows in a MATERIALIZED CTE, so that PostgreSQL cannot put constants in \
         place of their columns. If the condition names no local column, {}",
        remove_doubt(subject)
    );
    Obstacle::new(part, remedy)
}

fn moved(column: &Column) -> Obstacle {
    Obstacle::new(
        format!("this condition on column \"{}\" in HAVING or an enclosing query", column.name),
        "Make the report a MATERIALIZED CTE, and apply the condition to that. Or put the condition \
         in the report's own WHERE, where the owner sees it.",
    )
}

fn maybe_moved(subject: Subject, column: &Column) -> Obstacle {
    let name = &column.name;
    let part = format!("a stored condition on column \"{name}\" that may be in HAVING or in WHERE");
    Obstacle::new(part, format!("To settle which it is, {}", remove_doubt(subject)))
}

/// The end of the remedy for a condition whose mark is missing, or does not tell.
fn remove_doubt(subject: Subject) -> &'static str {
    if !subject.planner.is_unmarked() {
        return "write it out in the report's own WHERE, and not in a function, a subquery's \
                column or a CTE that is read twice.";
    }
    subject.planner.plan_again();
    "run the statement again in this session: the first one to use pg_psi cannot tell where a \
     condition was written. If the report is in a set-returning SQL function, declare that \
     VOLATILE; if only the condition is, write it out in the report's own WHERE."
}

fn with_local_column(column: &Column) -> Obstacle {
    Obstacle::new(
        format!("a comparison of column \"{}\" with a local column", column.name),
        format!(
            "Add both columns to GROUP BY, so that the groups are compared here. Or compare {} \
             with constants or parameters, which the owner sees.",
            quoted(&column.name)
        ),
    )
}

fn other_condition(construct: &str) -> Obstacle {
    Obstacle::new(
        format!("{construct} in a condition"),
        "Test a dimension itself by =, <>, IN, a range or IS NULL, and combine the tests by AND. \
         Any condition works on what GROUP BY lists.",
    )
}

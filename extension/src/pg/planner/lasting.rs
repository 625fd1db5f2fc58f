//! Whether a query's conditions keep their [marks](super::written) while the planner rewrites them.
//!
//! One is lost where the planner puts something else in a condition's place: the body of a SQL
//! function, or the expression behind a boolean column that a subquery computes or a table
//! generates.

use pgrx::pg_sys::{self, NodeTag, RTEKind, RangeTblEntry};

use super::nesting::{Nesting, entries};
use super::{Expr, Shape};
use crate::pg::catalog::is_in_sql;

/// Whether all that the planner can make of these conditions of that query has a mark, as far as
/// it may be about a foreign table. A function in `FROM` can bring conditions that have none.
pub(super) fn keep_marks(conditions: &[Expr], nesting: &Nesting, query: usize) -> bool {
    let listed = entries(nesting.query(query)).map(|entry| Expr(entry.functions.cast()));
    !listed.flat_map(Expr::nodes).any(calls_sql)
        && conditions
            .iter()
            .all(|it| keeps_mark(*it, nesting, query) || nesting.is_local(*it, query))
}

fn keeps_mark(condition: Expr, nesting: &Nesting, query: usize) -> bool {
    // SAFETY: it only raises an error, for a condition that is nested too deeply.
    unsafe { pg_sys::check_stack_depth() };
    let all = |parts: &[Expr]| parts.iter().all(|it| keeps_mark(*it, nesting, query));
    match condition.shape() {
        Shape::And(parts) | Shape::Or(parts) => all(&parts),
        Shape::Not(operand) => all(&[operand]),
        Shape::Column { rel, number } => {
            nesting.entry(query, rel).is_some_and(|entry| is_plain_column(entry, number))
                || nesting.is_local(condition, query)
        }
        Shape::Comparison { operator, left, right, is_any: false } => match operator.oid.to_u32() {
            // Of a comparison with a constant, only the other side is left.
            pg_sys::BooleanEqualOperator | pg_sys::BooleanNotEqualOperator => all(&[left, right]),
            // SAFETY: a look-up of an operator that the query uses.
            _ => !is_in_sql(unsafe { pg_sys::get_opcode(operator.oid) }),
        },
        Shape::Comparison { .. } | Shape::ForAll { .. } | Shape::Is { .. } => true,
        Shape::Builtin { .. } => true,
        // SAFETY: each node is cast to the type that its tag names.
        _ => unsafe {
            match (*condition.0).type_ {
                NodeTag::T_Const => true,
                NodeTag::T_Param => condition.has_parameters(),
                NodeTag::T_SubLink => {
                    let test = (*condition.0.cast::<pg_sys::SubLink>()).testexpr;
                    test.is_null() || all(&[Expr(test)])
                }
                _ => false,
            }
        },
    }
}

/// Whether it is a table's, and not one that the planner may replace by how it is generated.
fn is_plain_column(entry: &RangeTblEntry, number: i16) -> bool {
    // SAFETY: a look-up of a column that the query uses.
    entry.rtekind == RTEKind::RTE_RELATION
        && unsafe { pg_sys::get_attgenerated(entry.relid, number) } == 0
}

fn calls_sql(Expr(node): Expr) -> bool {
    // SAFETY: the tag says what the node is.
    unsafe {
        pgrx::is_a(node, NodeTag::T_FuncExpr)
            && is_in_sql((*node.cast::<pg_sys::FuncExpr>()).funcid)
    }
}

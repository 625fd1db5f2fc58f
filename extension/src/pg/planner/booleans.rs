//! Tests of a boolean that a subquery passes on from a foreign table.
//!
//! Of `online` or `online = $1`, the planner would leave only the subquery's own node, which has no
//! [mark](super::written). It leaves `online = ANY (ARRAY[$1])` as it is.

use pgrx::pg_sys::{self, BoolExprType, NodeTag};

use super::nesting::Nesting;
use super::{Expr, Shape};
use crate::pg::allocate;

/// The same condition of that query, with each such test respelled.
pub(super) fn spelled_out(condition: Expr, nesting: &Nesting, query: usize) -> Expr {
    // SAFETY: it only raises an error, for a condition that is nested too deeply.
    unsafe { pg_sys::check_stack_depth() };
    let is_passed_on = |column| nesting.passes_on_ours(column, query);
    let each =
        |parts: &[Expr]| Vec::from_iter(parts.iter().map(|it| spelled_out(*it, nesting, query)));
    let not = |operand| logic(BoolExprType::NOT_EXPR, &[operand]);
    let (column, value) = match condition.shape() {
        Shape::And(parts) => return logic(BoolExprType::AND_EXPR, &each(&parts)),
        Shape::Or(parts) => return logic(BoolExprType::OR_EXPR, &each(&parts)),
        Shape::Not(operand) if is_passed_on(operand) => (operand, truth(false)),
        Shape::Not(operand) => return not(spelled_out(operand, nesting, query)),
        Shape::Comparison { operator, left, right, is_any: false } => {
            let (column, value) = if is_passed_on(left) { (left, right) } else { (right, left) };
            match operator.oid.to_u32() {
                pg_sys::BooleanEqualOperator => (column, value),
                pg_sys::BooleanNotEqualOperator => (column, not(value)),
                _ => return condition,
            }
        }
        _ => (condition, truth(true)),
    };
    if is_passed_on(column) { equals_any(column, value) } else { condition }
}

fn truth(value: bool) -> Expr {
    // SAFETY: it only makes a node.
    Expr(unsafe { pg_sys::makeBoolConst(value, false) })
}

fn logic(kind: BoolExprType::Type, operands: &[Expr]) -> Expr {
    // SAFETY: it only makes a node.
    Expr(unsafe { pg_sys::makeBoolExpr(kind, Expr::list(operands), -1) }.cast())
}

/// `boolean = ANY (ARRAY[value])`.
fn equals_any(boolean: Expr, value: Expr) -> Expr {
    let array = pg_sys::ArrayExpr {
        xpr: pg_sys::Expr { type_: NodeTag::T_ArrayExpr },
        array_typeid: pg_sys::BOOLARRAYOID,
        element_typeid: pg_sys::BOOLOID,
        elements: Expr::list(&[value]),
        location: -1,
        ..Default::default()
    };
    let test = pg_sys::ScalarArrayOpExpr {
        xpr: pg_sys::Expr { type_: NodeTag::T_ScalarArrayOpExpr },
        opno: pg_sys::BooleanEqualOperator.into(),
        opfuncid: pg_sys::F_BOOLEQ.into(),
        useOr: true,
        args: Expr::list(&[boolean, Expr(allocate(array).cast())]),
        ..Default::default()
    };
    Expr(allocate(test).cast())
}

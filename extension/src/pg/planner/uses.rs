//! How far a query relies on the way in which a column's values compare.

use std::ffi::CStr;

use pgrx::pg_sys::{self, NodeTag, Oid};

use super::{Expr, Planner, Rel, Shape};
use crate::pg::pointers;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Use {
    Output,
    /// Tested for equality, or grouped.
    Equated,
    /// Sorted, or given to a function that may go by its collation.
    Ordered,
}

impl Use {
    pub const ALL: [Self; 3] = [Self::Output, Self::Equated, Self::Ordered];
}

/// PostgreSQL's own functions that no collation affects.
#[rustfmt::skip]
const INDIFFERENT: &[&CStr] = &[
    c"anytextcat", c"array_agg", c"array_length", c"array_to_string", c"bpchar", c"btrim",
    c"cardinality", c"char_length", c"concat", c"concat_ws", c"count", c"first_value", c"format",
    c"json_agg", c"json_build_object", c"jsonb_agg", c"jsonb_build_object", c"lag", c"last_value",
    c"lead", c"left", c"length", c"lpad", c"ltrim", c"md5", c"octet_length", c"right", c"rpad",
    c"rtrim", c"string_agg", c"substr", c"substring", c"text", c"textanycat", c"textcat",
    c"to_json", c"to_jsonb", c"unnest", c"varchar",
];

/// Those that look for equal text.
const SEARCHING: &[&CStr] =
    &[c"position", c"replace", c"split_part", c"starts_with", c"strpos", c"string_to_array"];

/// A column of a relation of this level.
#[derive(Clone, Copy)]
struct Column {
    rel: i32,
    number: i16,
}

impl Planner {
    /// Where it cannot follow the column, as out of a subquery, it assumes the most.
    pub fn use_of(self, rel: Rel, number: i16) -> Use {
        let column = Column { rel: rel.place(), number };
        let is_output = rel.outputs().into_iter().any(|output| column.is_carried_by(output));
        if is_output && !rel.info().lateral_referencers.is_null() {
            return Use::Ordered;
        }
        self.use_at_level(column, rel.conditions(self, &Default::default()))
    }

    fn use_at_level(self, column: Column, mut exprs: Vec<Expr>) -> Use {
        let (query, targets) = (self.query(), self.info().processed_tlist);
        exprs.extend(
            [
                targets.cast(),
                query.jointree.cast(),
                query.havingQual,
                query.returningList.cast(),
                query.onConflict.cast(),
                query.mergeActionList.cast(),
            ]
            .map(Expr),
        );
        let in_calls = exprs.into_iter().flat_map(Expr::nodes).map(|node| column.use_by(node));
        // SAFETY: a list of target entries.
        let targets = unsafe { pointers::<pg_sys::TargetEntry>(targets).into_iter().map(|t| &*t) };
        let targets = targets.filter(|target| column.is_carried_by(Expr(target.expr.cast())));
        let in_targets = targets.map(|target| self.use_as_target(target));
        in_calls.chain(in_targets).chain(self.uses_as_parents(column)).max().unwrap_or(Use::Output)
    }

    fn use_as_target(self, target: &pg_sys::TargetEntry) -> Use {
        let query = self.query();
        // SAFETY: the lists hold what their names say, and every level has its query.
        unsafe {
            let windows = pointers::<pg_sys::WindowClause>(query.windowClause);
            let sorts = windows.into_iter().map(|window| (*window).orderClause);
            let is_sorted = sorts
                .chain([query.sortClause])
                .flat_map(|clauses| pointers::<pg_sys::SortGroupClause>(clauses))
                .any(|clause| (*clause).tleSortGroupRef == target.ressortgroupref);
            let only_equates = |parent: &pg_sys::PlannerInfo| {
                let query = &*parent.parse;
                !query.setOperations.is_null()
                    && query.sortClause.is_null()
                    && parent.parent_root.is_null()
            };
            match self.info().parent_root.as_ref().filter(|_| !target.resjunk) {
                _ if is_sorted => Use::Ordered,
                Some(parent) if !only_equates(parent) => Use::Ordered,
                None if target.ressortgroupref == 0 => Use::Output,
                _ => Use::Equated,
            }
        }
    }

    /// The query names a partition's column, or one of a `UNION ALL`, by its parent's.
    fn uses_as_parents(self, column: Column) -> Vec<Use> {
        // SAFETY: the list holds what its name says, and each entry lists expressions or nulls.
        unsafe {
            let links = pointers::<pg_sys::AppendRelInfo>(self.info().append_rel_list);
            let link = links.into_iter().find(|link| (**link).child_relid == column.rel as u32);
            let Some(link) = link else { return Vec::new() };
            let parent = |number| Column { rel: (*link).parent_relid as i32, number };
            (1..)
                .zip(Expr::all((*link).translated_vars))
                .filter(|(_, own)| column.is_carried_by(*own))
                .map(|(number, _)| self.use_at_level(parent(number), Vec::new()))
                .collect()
        }
    }
}

impl Column {
    /// Whether the expression is made from the column, and compares as that does.
    fn is_carried_by(self, expr: Expr) -> bool {
        let is_column = |node: &Expr| {
            // SAFETY: every node has a tag.
            let is_bare = unsafe { pgrx::is_a(node.0, NodeTag::T_Var) };
            is_bare
                && matches!(node.shape(), Shape::Column { rel, number }
                    if rel == self.rel && number == self.number)
        };
        // SAFETY: both are expressions.
        expr.nodes().into_iter().find(is_column).is_some_and(|column| unsafe {
            let collation = pg_sys::exprCollation(column.0);
            pg_sys::exprCollation(expr.0) == collation
                && (collation != Oid::INVALID || expr.ty().is_like(column.ty()))
        })
    }

    fn use_by(self, node: Expr) -> Use {
        macro_rules! cast {
            ($node:ident) => {
                &*node.0.cast::<pg_sys::$node>()
            };
        }
        // SAFETY: each node is cast to the type that its tag names, or to one of the same layout.
        unsafe {
            let (arguments, used) = match (*node.0).type_ {
                NodeTag::T_OpExpr | NodeTag::T_DistinctExpr | NodeTag::T_NullIfExpr => {
                    (Expr::all(cast!(OpExpr).args), use_by_operator(cast!(OpExpr).opno))
                }
                NodeTag::T_ScalarArrayOpExpr => {
                    let call = cast!(ScalarArrayOpExpr);
                    (Expr::all(call.args), use_by_operator(call.opno))
                }
                NodeTag::T_FuncExpr => {
                    (Expr::all(cast!(FuncExpr).args), use_by_function(cast!(FuncExpr).funcid))
                }
                NodeTag::T_WindowFunc => {
                    let call = cast!(WindowFunc);
                    (Expr::all(call.args), use_by_function(call.winfnoid))
                }
                NodeTag::T_MinMaxExpr => (Expr::all(cast!(MinMaxExpr).args), Use::Ordered),
                NodeTag::T_Aggref => return self.use_by_aggregate(cast!(Aggref)),
                NodeTag::T_CaseExpr => {
                    return self.use_among(&[Expr(cast!(CaseExpr).arg.cast())], Use::Equated);
                }
                NodeTag::T_SubPlan => {
                    return self.use_among(&Expr::all(cast!(SubPlan).args), Use::Ordered);
                }
                NodeTag::T_RowCompareExpr => {
                    let sides = [cast!(RowCompareExpr).largs, cast!(RowCompareExpr).rargs];
                    return self
                        .use_among(&sides.map(|side| Expr::all(side)).concat(), Use::Ordered);
                }
                _ => return Use::Output,
            };
            // A `COLLATE` on another argument overrides the column's.
            let collation = pg_sys::exprInputCollation(node.0);
            let decides = |argument: &Expr| pg_sys::exprCollation(argument.0) == collation;
            self.use_among(&arguments.into_iter().filter(decides).collect::<Vec<_>>(), used)
        }
    }

    fn use_by_aggregate(self, call: &pg_sys::Aggref) -> Use {
        // SAFETY: the lists hold target entries, and clauses that refer to them.
        unsafe {
            let sorts = pointers::<pg_sys::SortGroupClause>(call.aggorder);
            let used = |argument: *mut pg_sys::TargetEntry| {
                let reference = (*argument).ressortgroupref;
                let sorting = match sorts.iter().any(|sort| (**sort).tleSortGroupRef == reference) {
                    true => Use::Ordered,
                    false if reference != 0 => Use::Equated,
                    false => Use::Output,
                };
                let used = sorting.max(use_by_function(call.aggfnoid));
                self.use_among(&[Expr((*argument).expr.cast())], used)
            };
            pointers(call.args).into_iter().map(used).max().unwrap_or(Use::Output)
        }
    }

    fn use_among(self, arguments: &[Expr], used: Use) -> Use {
        if arguments.iter().any(|argument| self.is_carried_by(*argument)) {
            used
        } else {
            Use::Output
        }
    }
}

fn use_by_operator(operator: Oid) -> Use {
    // An operator's estimator tells `=`, `<>` and `LIKE` apart from the others, for any type.
    const OF_EQUALITY: [u32; 5] = [
        pg_sys::F_EQSEL,
        pg_sys::F_NEQSEL,
        pg_sys::F_LIKESEL,
        pg_sys::F_NLIKESEL,
        pg_sys::F_ARRAYCONTSEL,
    ];
    // SAFETY: catalog look-ups of an operator that exists.
    unsafe {
        match OF_EQUALITY.contains(&pg_sys::get_oprrest(operator).to_u32()) {
            true => Use::Equated,
            false => use_by_function(pg_sys::get_opcode(operator)),
        }
    }
}

fn use_by_function(function: Oid) -> Use {
    // SAFETY: the function exists, and so has a name.
    let name = unsafe { CStr::from_ptr(pg_sys::get_func_name(function)) };
    match function.to_u32() < pg_sys::FirstGenbkiObjectId {
        true if INDIFFERENT.contains(&name) => Use::Output,
        true if SEARCHING.contains(&name) => Use::Equated,
        _ => Use::Ordered,
    }
}

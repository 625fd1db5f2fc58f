//! Expressions as they are in a finished plan, where columns are numbered by their nodes.

use pgrx::pg_sys::{self, NodeTag, Oid, SubLinkType};

use super::node::Node;
use crate::pg::expr::Expr;
use crate::pg::{Call, Value, allocate, cells, pointers};

/// A subquery in an expression.
#[derive(Clone)]
pub struct Subquery {
    pub plan: Node,
    pub result: SubqueryResult,
    /// The parameters that it is given, and those that carry its rows to its test.
    pub own_parameters: Vec<i32>,
    /// The parameters that carry its result to other expressions.
    pub sets_parameters: Vec<i32>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SubqueryResult {
    Value,
    Array,
    /// One that may be known before the last row, as that of `EXISTS` is.
    Test,
    Other,
}

/// Whose row a column is of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Outer,
    Inner,
    /// The row that a scan has found.
    Scanned,
}

impl Node {
    /// The subquery that an expression of this plan is.
    pub fn subquery(self, expr: Expr) -> Option<Subquery> {
        // SAFETY: the tag says what it is, and the executor has started every subquery in use.
        unsafe {
            let plan = &*expr.cast::<pg_sys::SubPlan>(NodeTag::T_SubPlan)?;
            let numbers = |list| cells(list).iter().map(|cell| cell.int_value).collect::<Vec<_>>();
            let started = cells((*(*self.0).state).es_subplanstates)[plan.plan_id as usize - 1];
            Some(Subquery {
                plan: Node(std::ptr::NonNull::new(started.ptr_value.cast())?.as_ptr()),
                result: match plan.subLinkType {
                    SubLinkType::EXPR_SUBLINK => SubqueryResult::Value,
                    SubLinkType::ARRAY_SUBLINK => SubqueryResult::Array,
                    SubLinkType::EXISTS_SUBLINK
                    | SubLinkType::ANY_SUBLINK
                    | SubLinkType::ALL_SUBLINK => SubqueryResult::Test,
                    _ => SubqueryResult::Other,
                },
                own_parameters: [numbers(plan.parParam), numbers(plan.paramIds)].concat(),
                sets_parameters: numbers(plan.setParam),
            })
        }
    }

    /// The writing CTEs of its statement, which run to their ends even if nothing reads them.
    pub fn writing_ctes(self) -> Vec<Self> {
        // SAFETY: a list of nodes.
        unsafe { pointers((*(*self.0).state).es_auxmodifytables) }.into_iter().map(Self).collect()
    }
}

impl Expr {
    /// # Safety
    /// `T` must be the type that the tag names.
    unsafe fn cast<T>(self, tag: NodeTag) -> Option<*mut T> {
        // SAFETY: takes a null pointer too.
        unsafe { pgrx::is_a(self.0, tag) }.then_some(self.0.cast())
    }

    /// If it is a column, the number of its relation and its own.
    pub fn column(self) -> Option<(i32, i16)> {
        // SAFETY: the tag says what it is.
        unsafe {
            self.cast::<pg_sys::Var>(NodeTag::T_Var).map(|var| ((*var).varno, (*var).varattno))
        }
    }

    /// If it is a column as the planner left it, its side and its number.
    pub fn side(self) -> Option<(Side, i16)> {
        self.column().map(|(rel, number)| match rel {
            pg_sys::OUTER_VAR => (Side::Outer, number),
            pg_sys::INNER_VAR => (Side::Inner, number),
            _ => (Side::Scanned, number),
        })
    }

    /// A column of the same type as it.
    pub fn as_column(self, rel: i32, number: i16) -> Self {
        // SAFETY: these take any expression.
        unsafe {
            let (ty, modifier) = (pg_sys::exprType(self.0), pg_sys::exprTypmod(self.0));
            Self(
                pg_sys::makeVar(rel, number, ty, modifier, pg_sys::exprCollation(self.0), 0).cast(),
            )
        }
    }

    /// If it is a column, the same one of the row that [`Node::for_each_row`] visits.
    pub fn outer_column(self) -> Option<Self> {
        self.column().map(|(_, number)| self.as_column(pg_sys::OUTER_VAR, number))
    }

    /// A NULL of the same type.
    pub fn as_null(self) -> Self {
        // SAFETY: these take any expression.
        unsafe {
            let (ty, collation) = (pg_sys::exprType(self.0), pg_sys::exprCollation(self.0));
            Self(pg_sys::makeNullConst(ty, -1, collation).cast())
        }
    }

    pub fn is_null(self) -> bool {
        // SAFETY: the tag says what it is.
        unsafe { self.cast::<pg_sys::Const>(NodeTag::T_Const).is_some_and(|it| (*it).constisnull) }
    }

    pub fn is_array(self) -> bool {
        // SAFETY: a catalog look-up.
        unsafe { pg_sys::get_element_type(self.ty().oid) != Oid::INVALID }
    }

    /// It, below any change of its type or its elements' type that keeps the representation.
    pub fn bare(self) -> Self {
        // SAFETY: each node is cast to the type that its tag names.
        unsafe {
            if let Some(cast) = self.cast::<pg_sys::RelabelType>(NodeTag::T_RelabelType) {
                return Self((*cast).arg.cast()).bare();
            }
            match self.cast::<pg_sys::ArrayCoerceExpr>(NodeTag::T_ArrayCoerceExpr) {
                Some(cast)
                    if pgrx::is_a(
                        Self((*cast).elemexpr.cast()).bare().0,
                        NodeTag::T_CaseTestExpr,
                    ) =>
                {
                    Self((*cast).arg.cast()).bare()
                }
                _ => self,
            }
        }
    }

    /// If it is a call, the function and its arguments.
    pub fn call(self) -> Option<(Oid, Vec<Self>)> {
        // SAFETY: the tag says what it is.
        unsafe {
            let call = &*self.cast::<pg_sys::FuncExpr>(NodeTag::T_FuncExpr)?;
            Some((call.funcid, Self::all(call.args)))
        }
    }

    /// Whether it is that very node, and not just an equal one.
    pub fn is(self, other: Self) -> bool {
        self.0 == other.0
    }

    /// Its items if it is a list, and else itself.
    pub(super) fn items(self) -> Vec<Self> {
        // SAFETY: the tag says what it is, and a plan's lists are of expressions.
        unsafe {
            self.cast::<pg_sys::List>(NodeTag::T_List).map_or(vec![self], |list| Self::all(list))
        }
    }

    pub fn is_volatile(self) -> bool {
        // SAFETY: takes any expression.
        unsafe { pg_sys::contain_volatile_functions(self.0) }
    }

    /// Whether it gives a column to a function that is not leakproof.
    pub fn may_leak(self) -> bool {
        // SAFETY: takes any expression.
        unsafe { pg_sys::contain_leaked_vars(self.0) }
    }

    /// Whether the value of one part of it may decide if another part is evaluated.
    pub fn has_branches(self) -> bool {
        self.has_any(&[
            NodeTag::T_Aggref,
            NodeTag::T_BoolExpr,
            NodeTag::T_CaseExpr,
            NodeTag::T_CoalesceExpr,
            NodeTag::T_RowCompareExpr,
            NodeTag::T_WindowFunc,
        ])
    }

    /// Whether it has one value for a row, wherever and however often it is evaluated.
    pub fn is_of_one_row(self) -> bool {
        let of_groups = [NodeTag::T_Aggref, NodeTag::T_GroupingFunc, NodeTag::T_WindowFunc];
        self.is_repeatable() && !self.has_any(&of_groups) && !self.returns_set()
    }

    fn has_any(self, tags: &[NodeTag]) -> bool {
        // SAFETY: every node has a tag.
        self.nodes().into_iter().any(|node| tags.contains(&unsafe { (*node.0).type_ }))
    }

    /// Runs `body` on a call of this function with these arguments, outside the executor.
    pub fn with_arguments<T>(
        self,
        arguments: &[Option<Value>],
        body: impl FnOnce(&Call) -> T,
    ) -> T {
        let (function, declared) = self.call().expect("a call");
        assert_eq!(arguments.len(), declared.len());
        let size = size_of::<pg_sys::FunctionCallInfoBaseData>()
            + arguments.len() * size_of::<pg_sys::NullableDatum>();
        let about = pg_sys::FmgrInfo { fn_oid: function, fn_expr: self.0, ..Default::default() };
        // SAFETY: the memory has room for the arguments, whose types the expression gives.
        unsafe {
            let info = pg_sys::palloc0(size).cast::<pg_sys::FunctionCallInfoBaseData>();
            ((*info).flinfo, (*info).nargs) = (allocate(about), arguments.len() as i16);
            for (slot, value) in
                (*info).args.as_mut_slice(arguments.len()).iter_mut().zip(arguments)
            {
                slot.isnull = value.is_none();
                slot.value = value.map_or(pg_sys::Datum::null(), |value| value.datum);
            }
            body(&Call(info))
        }
    }
}

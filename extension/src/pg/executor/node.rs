//! The nodes of a plan that is about to run, as far as the wrapper looks into them.

use std::{ptr, slice};

use pgpsi_core::Result;
use pgrx::pg_sys::{self, AggStrategy, JoinType, NodeTag, PlanState, TupleTableSlot};

use super::batch::{self, Batch};
use super::expr::Subquery;
use super::{aggregate, next_row, scan};
use crate::pg::expr::Expr;
use crate::pg::{Arena, Type, Value, pointers};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Node(pub(super) *mut PlanState);

/// What a node does with its children.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// The wrapper's own three.
    Scan,
    Batch,
    Aggregate,
    NestedLoop,
    HashJoin,
    /// The inner side of a hash join, which gives no rows in the usual way.
    Hash,
    /// Reads each child in turn.
    Append,
    Limit,
    /// Reads all of its child before it gives a row.
    Blocking,
    /// Gives a row for each of its child's, apart from those that its filter rejects.
    Passing,
    /// Reads its child row by row, and gives as many rows as their values decide.
    Regrouping,
    /// Its child is the query of a CTE, which others may read too.
    Cte,
    Function,
    Recursion,
    Gather,
    /// May stop reading any child at any time.
    Other,
}

/// The node's plan, as the type that its tag names or one that this starts with.
macro_rules! plan {
    ($node:expr, $ty:ident) => {
        (*(*$node.0).plan.cast::<pg_sys::$ty>())
    };
}

impl Node {
    fn plan(&self) -> &pg_sys::Plan {
        // SAFETY: a node has its plan, which nothing changes.
        unsafe { &*(*self.0).plan }
    }

    pub fn kind(self) -> Kind {
        // SAFETY: each plan is cast to the type that its tag names.
        unsafe {
            match self.plan().type_ {
                NodeTag::T_ForeignScan if scan::is_ours(self) => Kind::Scan,
                NodeTag::T_CustomScan => match plan!(self, CustomScan).methods {
                    methods if ptr::eq(methods, &batch::PLAN.0) => Kind::Batch,
                    methods if ptr::eq(methods, &aggregate::PLAN.0) => Kind::Aggregate,
                    _ => Kind::Other,
                },
                NodeTag::T_NestLoop => Kind::NestedLoop,
                NodeTag::T_HashJoin => Kind::HashJoin,
                NodeTag::T_Hash => Kind::Hash,
                NodeTag::T_Append => Kind::Append,
                NodeTag::T_Limit => Kind::Limit,
                NodeTag::T_Sort => Kind::Blocking,
                NodeTag::T_Agg => match plan!(self, Agg).aggstrategy {
                    AggStrategy::AGG_PLAIN | AggStrategy::AGG_HASHED => Kind::Blocking,
                    _ => Kind::Regrouping,
                },
                NodeTag::T_Result | NodeTag::T_SubqueryScan | NodeTag::T_Material => Kind::Passing,
                NodeTag::T_WindowAgg if !plan!(self, WindowAgg).runCondition.is_null() => {
                    Kind::Other
                }
                NodeTag::T_Group
                | NodeTag::T_IncrementalSort
                | NodeTag::T_LockRows
                | NodeTag::T_Memoize
                | NodeTag::T_ModifyTable
                | NodeTag::T_ProjectSet
                | NodeTag::T_Unique
                | NodeTag::T_WindowAgg => Kind::Regrouping,
                NodeTag::T_CteScan => Kind::Cte,
                NodeTag::T_FunctionScan => Kind::Function,
                NodeTag::T_RecursiveUnion => Kind::Recursion,
                NodeTag::T_Gather | NodeTag::T_GatherMerge => Kind::Gather,
                _ => Kind::Other,
            }
        }
    }

    /// The outer one first.
    pub fn children(self) -> Vec<Self> {
        macro_rules! state {
            ($ty:ident) => {
                (*self.0.cast::<pg_sys::$ty>())
            };
        }
        // SAFETY: each node is cast to the type that its tag names; an array has that many nodes.
        unsafe {
            pg_sys::check_stack_depth();
            let array = |first: *mut *mut PlanState, count| match count {
                0 => Vec::new(),
                _ => slice::from_raw_parts(first, count as usize).to_vec(),
            };
            let children = match self.plan().type_ {
                NodeTag::T_Append => {
                    array(state!(AppendState).appendplans, state!(AppendState).as_nplans)
                }
                NodeTag::T_MergeAppend => {
                    array(state!(MergeAppendState).mergeplans, state!(MergeAppendState).ms_nplans)
                }
                NodeTag::T_BitmapAnd => {
                    array(state!(BitmapAndState).bitmapplans, state!(BitmapAndState).nplans)
                }
                NodeTag::T_BitmapOr => {
                    array(state!(BitmapOrState).bitmapplans, state!(BitmapOrState).nplans)
                }
                NodeTag::T_SubqueryScan => vec![state!(SubqueryScanState).subplan],
                NodeTag::T_CteScan => vec![state!(CteScanState).cteplanstate],
                NodeTag::T_CustomScan => pointers(state!(CustomScanState).custom_ps),
                _ => vec![(*self.0).lefttree, (*self.0).righttree],
            };
            children.into_iter().filter(|child| !child.is_null()).map(Self).collect()
        }
    }

    /// Whether its rows are those of all its children, one after another or merged.
    pub fn is_union(self) -> bool {
        matches!(self.plan().type_, NodeTag::T_Append | NodeTag::T_MergeAppend)
    }

    pub fn outputs(self) -> Vec<Expr> {
        // SAFETY: a list of target entries.
        unsafe {
            let entries = pointers::<pg_sys::TargetEntry>(self.plan().targetlist);
            entries.into_iter().map(|entry| Expr((*entry).expr.cast())).collect()
        }
    }

    /// The conditions that each row must pass, in their order.
    pub fn filter(self) -> Vec<Expr> {
        // SAFETY: a list of expressions.
        unsafe { Expr::all(self.plan().qual) }
    }

    /// What a scan of functions or of `VALUES` computes its rows from.
    pub fn generators(self) -> Vec<Expr> {
        // SAFETY: each plan is cast to the type that its tag names.
        unsafe {
            match self.plan().type_ {
                NodeTag::T_FunctionScan => {
                    let calls =
                        pointers::<pg_sys::RangeTblFunction>(plan!(self, FunctionScan).functions);
                    calls.into_iter().map(|call| Expr((*call).funcexpr)).collect()
                }
                NodeTag::T_ValuesScan => {
                    let rows = pointers::<pg_sys::List>(plan!(self, ValuesScan).values_lists);
                    rows.into_iter().flat_map(|row| Expr::all(row)).collect()
                }
                _ => Vec::new(),
            }
        }
    }

    /// All its other expressions, such as a join's conditions or a limit.
    pub fn controls(self) -> Vec<Expr> {
        macro_rules! fields {
            ($ty:ident: $($($field:ident).+),+) => {
                vec![$(Expr(plan!(self, $ty).$($field).+.cast())),+]
            };
        }
        // SAFETY: each plan is cast to the type that its tag names.
        let mut controls = unsafe {
            match self.plan().type_ {
                NodeTag::T_NestLoop => fields!(Join: joinqual),
                NodeTag::T_HashJoin => fields!(HashJoin: join.joinqual, hashclauses),
                NodeTag::T_MergeJoin => fields!(MergeJoin: join.joinqual, mergeclauses),
                NodeTag::T_Result => fields!(Result: resconstantqual),
                NodeTag::T_Limit => fields!(Limit: limitOffset, limitCount),
                NodeTag::T_IndexScan => fields!(IndexScan: indexqualorig, indexorderbyorig),
                NodeTag::T_IndexOnlyScan => fields!(IndexOnlyScan: indexqual, indexorderby),
                NodeTag::T_BitmapIndexScan => fields!(BitmapIndexScan: indexqualorig),
                NodeTag::T_TidScan => fields!(TidScan: tidquals),
                NodeTag::T_TidRangeScan => fields!(TidRangeScan: tidrangequals),
                NodeTag::T_SampleScan => fields!(SampleScan: tablesample),
                NodeTag::T_TableFuncScan => fields!(TableFuncScan: tablefunc),
                NodeTag::T_ForeignScan => fields!(ForeignScan: fdw_exprs),
                NodeTag::T_CustomScan => fields!(CustomScan: custom_exprs),
                NodeTag::T_WindowAgg => fields!(WindowAgg: startOffset, endOffset, runCondition),
                NodeTag::T_ModifyTable => fields!(
                    ModifyTable: withCheckOptionLists,
                    returningLists,
                    onConflictSet,
                    onConflictWhere,
                    mergeActionLists
                ),
                _ => Vec::new(),
            }
        };
        controls.retain(|control| !control.0.is_null());
        controls
    }

    /// The subqueries that are run on first use, and whose results are parameters below it.
    pub fn init_plans(self) -> Vec<Subquery> {
        // SAFETY: a list of `SubPlan`s.
        let plans = unsafe { Expr::all(self.plan().initPlan) };
        plans.into_iter().filter_map(|plan| self.subquery(plan)).collect()
    }

    /// The parameters that it sets for its inner child.
    pub fn sets_parameters(self) -> Vec<i32> {
        // SAFETY: each plan is cast to the type that its tag names.
        unsafe {
            match self.plan().type_ {
                NodeTag::T_NestLoop => {
                    let passed =
                        pointers::<pg_sys::NestLoopParam>(plan!(self, NestLoop).nestParams);
                    passed.into_iter().map(|parameter| (*parameter).paramno).collect()
                }
                NodeTag::T_RecursiveUnion => vec![plan!(self, RecursiveUnion).wtParam],
                _ => Vec::new(),
            }
        }
    }

    /// The parameter that stands for a recursion's last step, if this scans that.
    pub fn work_table(self) -> Option<i32> {
        // SAFETY: the tag says what it is.
        (self.plan().type_ == NodeTag::T_WorkTableScan)
            .then(|| unsafe { plan!(self, WorkTableScan).wtParam })
    }

    /// Whether a join may give NULLs in place of its outer and of its inner child's row.
    pub fn may_lack(self) -> [bool; 2] {
        let joins = [NodeTag::T_NestLoop, NodeTag::T_HashJoin, NodeTag::T_MergeJoin];
        // SAFETY: the tag says that it is a join.
        match joins.contains(&self.plan().type_).then(|| unsafe { plan!(self, Join).jointype }) {
            None | Some(JoinType::JOIN_INNER | JoinType::JOIN_SEMI) => [false, false],
            Some(JoinType::JOIN_LEFT | JoinType::JOIN_ANTI) => [false, true],
            Some(_) => [true, true],
        }
    }

    /// Whether a nested loop leaves its inner child at the first match.
    pub fn stops_at_match(self) -> bool {
        assert!(self.kind() == Kind::NestedLoop);
        // SAFETY: it is a join.
        let join = unsafe { &plan!(self, Join) };
        join.inner_unique || matches!(join.jointype, JoinType::JOIN_SEMI | JoinType::JOIN_ANTI)
    }

    /// Whether it inserts, updates or deletes.
    pub fn writes(self) -> bool {
        self.plan().type_ == NodeTag::T_ModifyTable
    }

    /// Whether its statement reads a `security_barrier` view anywhere.
    pub fn plan_has_barrier(self) -> bool {
        // SAFETY: the node has been started, and the range table is a list of its entries.
        unsafe {
            let tables = pointers::<pg_sys::RangeTblEntry>((*(*self.0).state).es_range_table);
            tables.into_iter().any(|table| (*table).security_barrier)
        }
    }

    /// Whether its parent alone can run it: it hands over rows as they arrive.
    pub fn is_asynchronous(self) -> bool {
        // SAFETY: the node has been started.
        unsafe { (*self.0).async_capable }
    }

    /// Evaluates expressions that have no columns.
    pub fn evaluate(self, exprs: &[Expr]) -> Vec<Option<Value>> {
        // SAFETY: they read no row.
        unsafe { Evaluator::new(self, exprs).on(ptr::null_mut()) }
    }

    /// Evaluates the expressions on each of its rows, and leaves it ready to start again. Their
    /// columns must be its outputs, as [`Expr::outer_column`] makes them. If it is the child of
    /// `stored_by`, the rows are taken from there.
    pub fn for_each_row(
        self,
        stored_by: Option<Batch>,
        exprs: &[Expr],
        mut each: impl FnMut(&[Option<Value>]) -> Result<()>,
    ) -> Result<()> {
        let (evaluator, arena) = (Evaluator::new(self, exprs), Arena::new());
        // SAFETY: the slot holds one of this node's rows, and PostgreSQL checks each column's type.
        let mut visit = |row| arena.scope(|| each(&unsafe { evaluator.on(row) }));
        if let Some(batch) = stored_by {
            return batch.for_each_slot(visit);
        }
        // SAFETY: nothing else is reading the node, and any node can be started again.
        unsafe {
            while let Some(row) = next_row(self.0) {
                visit(row)?;
            }
            pg_sys::ExecReScan(self.0);
        }
        Ok(())
    }
}

/// Expressions that are ready to run.
struct Evaluator {
    compiled: Vec<(*mut pg_sys::ExprState, Type)>,
    context: *mut pg_sys::ExprContext,
}

impl Evaluator {
    /// Any subquery in them is run as one of the node's.
    fn new(node: Node, exprs: &[Expr]) -> Self {
        // SAFETY: they are of this plan. Without a parent, nothing is assumed of the row's slot.
        unsafe {
            let compile = |expr: &Expr| {
                let has_subquery = pg_sys::contain_subplans(expr.0);
                let parent = if has_subquery { node.0 } else { ptr::null_mut() };
                (pg_sys::ExecInitExpr(expr.0.cast(), parent), expr.ty().without_modifier())
            };
            let compiled = exprs.iter().map(compile).collect();
            Self { compiled, context: pg_sys::CreateExprContext((*node.0).state) }
        }
    }

    /// # Safety
    /// The slot must hold the row that their columns are of, if they have any.
    unsafe fn on(&self, row: *mut TupleTableSlot) -> Vec<Option<Value>> {
        // SAFETY: the caller vouches for the row, and each result is of its expression's type.
        unsafe {
            (*self.context).ecxt_outertuple = row;
            let evaluate = |&(expr, ty): &(*mut pg_sys::ExprState, _)| {
                let mut is_null = false;
                let datum = pg_sys::ExecEvalExpr(expr, self.context, &mut is_null);
                (!is_null).then(|| Value::new(datum, ty))
            };
            self.compiled.iter().map(evaluate).collect()
        }
    }
}

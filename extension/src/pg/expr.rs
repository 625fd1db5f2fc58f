//! Expressions, as far as the wrapper looks into them.

use std::collections::BTreeSet;
use std::ffi::{CStr, c_int, c_void};
use std::ptr;

use pgrx::pg_sys::{self, BoolExprType, NodeTag, Oid};

use super::members;
use crate::pg::call::enter;
use crate::pg::{Type, list_of, pointers, versions};

/// A node of the query that is being planned.
#[derive(Clone, Copy)]
pub struct Expr(pub(in crate::pg) *mut pg_sys::Node);

/// An expression's top node, below any change of type that keeps the representation.
pub enum Shape {
    Column {
        rel: i32,
        number: i16,
    },
    /// An integer, cast to `numeric`.
    Widened(Expr),
    /// `left op right`, or `left op ANY (right)`.
    Comparison {
        operator: Operator,
        left: Expr,
        right: Expr,
        is_any: bool,
    },
    And(Vec<Expr>),
    Or(Vec<Expr>),
    Row(Vec<Expr>),
    Aggregate(Aggregate),
    Other,
}

#[derive(Clone, Copy)]
pub struct Operator {
    oid: Oid,
    collation: Oid,
}

pub struct Aggregate {
    /// `None` unless the function is one of PostgreSQL's own.
    pub builtin: Option<&'static CStr>,
    pub arguments: Vec<Expr>,
    pub is_distinct: bool,
    /// With `FILTER` or `ORDER BY`.
    pub is_qualified: bool,
}

impl Expr {
    /// # Safety
    /// The list must be of expressions.
    pub(in crate::pg) unsafe fn all(list: *const pg_sys::List) -> Vec<Self> {
        // SAFETY: the caller vouches for the list.
        unsafe { pointers(list) }.into_iter().map(Self).collect()
    }

    pub(in crate::pg) fn list(exprs: &[Self]) -> *mut pg_sys::List {
        list_of(exprs.iter().map(|expr| expr.0))
    }

    pub fn shape(self) -> Shape {
        let node = self.0;
        // SAFETY: each node is cast to the type that its tag names.
        unsafe {
            let compare = |oid, collation, arguments, is_any| match Self::all(arguments)[..] {
                [left, right] => {
                    Shape::Comparison { operator: Operator { oid, collation }, left, right, is_any }
                }
                _ => Shape::Other,
            };
            match (*node).type_ {
                NodeTag::T_RelabelType => {
                    Self((*node.cast::<pg_sys::RelabelType>()).arg.cast()).shape()
                }
                NodeTag::T_Var => match &*node.cast::<pg_sys::Var>() {
                    var if var.varlevelsup > 0 => Shape::Other,
                    var => Shape::Column { rel: var.varno, number: var.varattno },
                },
                NodeTag::T_FuncExpr => {
                    let call = &*node.cast::<pg_sys::FuncExpr>();
                    match call.funcid.to_u32() {
                        pg_sys::F_NUMERIC_INT2
                        | pg_sys::F_NUMERIC_INT4
                        | pg_sys::F_NUMERIC_INT8 => Shape::Widened(Self::all(call.args)[0]),
                        _ => Shape::Other,
                    }
                }
                NodeTag::T_OpExpr => {
                    let call = &*node.cast::<pg_sys::OpExpr>();
                    compare(call.opno, call.inputcollid, call.args, false)
                }
                NodeTag::T_ScalarArrayOpExpr => match &*node.cast::<pg_sys::ScalarArrayOpExpr>() {
                    call if call.useOr => compare(call.opno, call.inputcollid, call.args, true),
                    _ => Shape::Other,
                },
                NodeTag::T_BoolExpr => {
                    let logic = &*node.cast::<pg_sys::BoolExpr>();
                    match logic.boolop {
                        BoolExprType::AND_EXPR => Shape::And(Self::all(logic.args)),
                        BoolExprType::OR_EXPR => Shape::Or(Self::all(logic.args)),
                        _ => Shape::Other,
                    }
                }
                NodeTag::T_RowExpr => Shape::Row(Self::all((*node.cast::<pg_sys::RowExpr>()).args)),
                NodeTag::T_Aggref => Shape::Aggregate(Aggregate::new(&*node.cast())),
                _ => Shape::Other,
            }
        }
    }

    pub fn ty(self) -> Type {
        // SAFETY: both take any expression.
        unsafe { Type::new(pg_sys::exprType(self.0), pg_sys::exprTypmod(self.0)) }
    }

    /// The type of an array's elements.
    pub fn element_type(self) -> Type {
        // SAFETY: a catalog look-up.
        Type::new(unsafe { pg_sys::get_element_type(self.ty().oid) }, -1)
    }

    /// Whether `DISTINCT` on it goes by its column's own type and by a deterministic collation.
    pub fn is_plain(self) -> bool {
        // SAFETY: takes any expression; the look-up is of a collation that exists.
        unsafe {
            let collation = pg_sys::exprCollation(self.0);
            (*self.0).type_ == NodeTag::T_Var
                && (collation == Oid::INVALID || pg_sys::get_collation_isdeterministic(collation))
        }
    }

    /// How many elements the planner expects an array to have.
    pub fn estimated_length(self) -> f64 {
        // SAFETY: takes any expression of an array type.
        unsafe { versions::estimate_array_length(self.0) }
    }

    /// Whether a second copy, elsewhere in the plan, would give the same values.
    pub fn is_repeatable(self) -> bool {
        // SAFETY: both take any expression.
        unsafe { !pg_sys::contain_volatile_functions(self.0) && !pg_sys::contain_subplans(self.0) }
    }

    /// The numbers of the relation's columns in it; 0 is the whole row.
    pub fn columns_of(self, rel: i32) -> BTreeSet<i16> {
        let mut found = ptr::null_mut();
        // SAFETY: fills a set from any expression.
        unsafe {
            pg_sys::pull_varattnos(self.0, rel as u32, &mut found);
            let number = |member| (member + pg_sys::FirstLowInvalidHeapAttributeNumber) as i16;
            members(found).into_iter().map(number).collect()
        }
    }

    /// The numbers of the parameters in it that the executor sets, as opposed to the client.
    pub(super) fn internal_parameters(self) -> BTreeSet<i32> {
        self.nodes().into_iter().filter_map(Self::internal_parameter).collect()
    }

    pub fn internal_parameter(self) -> Option<i32> {
        // SAFETY: the tag says what the node is.
        let parameter = unsafe {
            pgrx::is_a(self.0, NodeTag::T_Param).then(|| &*self.0.cast::<pg_sys::Param>())?
        };
        (parameter.paramkind == pg_sys::ParamKind::PARAM_EXEC).then_some(parameter.paramid)
    }

    /// It and all nodes below it, each before its own arguments.
    pub fn nodes(self) -> Vec<Self> {
        unsafe extern "C-unwind" fn visit(node: *mut pg_sys::Node, found: *mut c_void) -> bool {
            // SAFETY: the context is the list below.
            enter(|| unsafe {
                (*found.cast::<Vec<Expr>>()).extend((!node.is_null()).then_some(Expr(node)));
                Ok(pg_sys::expression_tree_walker(node, Some(visit), found))
            })
        }
        let mut found = Vec::<Self>::new();
        let context = (&raw mut found).cast();
        // SAFETY: the boundary catches the error that `visit` may raise.
        unsafe { pg_sys::ffi::pg_guard_ffi_boundary(|| visit(self.0, context)) };
        found
    }

    /// A copy in which each outermost node that has a `replacement` is replaced.
    pub fn rewritten(self, replacement: &dyn Fn(Self) -> Option<Self>) -> Self {
        type Node = *mut pg_sys::Node;
        unsafe extern "C-unwind" fn visit(node: Node, context: *mut c_void) -> Node {
            // SAFETY: the context is the reference below.
            enter(|| unsafe {
                let replacement = *context.cast::<&dyn Fn(Expr) -> Option<Expr>>();
                Ok(match (!node.is_null()).then_some(Expr(node)).and_then(replacement) {
                    Some(replaced) => replaced.0,
                    None => versions::expression_tree_mutator(node, visit, context),
                })
            })
        }
        let context = ptr::from_ref(&replacement).cast_mut().cast();
        // SAFETY: the boundary catches the error that `visit` may raise.
        Self(unsafe { pg_sys::ffi::pg_guard_ffi_boundary(|| visit(self.0, context)) })
    }

    /// The aggregate calls in it, and the columns outside those.
    pub fn inputs(self) -> Vec<Self> {
        let flags = pg_sys::PVC_INCLUDE_AGGREGATES
            | pg_sys::PVC_RECURSE_WINDOWFUNCS
            | pg_sys::PVC_INCLUDE_PLACEHOLDERS;
        // SAFETY: takes any expression, and returns a list of them.
        unsafe { Self::all(pg_sys::pull_var_clause(self.0, flags as c_int)) }
    }
}

impl PartialEq for Expr {
    fn eq(&self, other: &Self) -> bool {
        // SAFETY: takes any two nodes.
        unsafe { pg_sys::equal(self.0.cast(), other.0.cast()) }
    }
}

impl Operator {
    /// Whether it is the type's ordinary `=`, under a collation that equates nothing more.
    pub fn is_equality_of(self, ty: Type) -> bool {
        // SAFETY: catalog look-ups; entries of the type cache are never freed.
        unsafe {
            let entry =
                pg_sys::lookup_type_cache(ty.oid, pg_sys::TYPECACHE_BTREE_OPFAMILY as c_int);
            let strategy = pg_sys::get_op_opfamily_strategy(self.oid, (*entry).btree_opf);
            strategy == pg_sys::BTEqualStrategyNumber as c_int
                && (self.collation == Oid::INVALID
                    || pg_sys::get_collation_isdeterministic(self.collation))
        }
    }
}

impl Aggregate {
    fn new(call: &pg_sys::Aggref) -> Self {
        const KNOWN: [&CStr; 5] = [c"count", c"sum", c"min", c"max", c"array_agg"];
        // SAFETY: the function exists, and an aggregate's arguments are target entries.
        unsafe {
            let name = CStr::from_ptr(pg_sys::get_func_name(call.aggfnoid));
            let is_builtin = call.aggfnoid.to_u32() < pg_sys::FirstGenbkiObjectId;
            let entries = pointers::<pg_sys::TargetEntry>(call.args);
            Self {
                builtin: KNOWN.into_iter().find(|known| is_builtin && *known == name),
                arguments: entries.into_iter().map(|entry| Expr((*entry).expr.cast())).collect(),
                is_distinct: !call.aggdistinct.is_null(),
                is_qualified: !call.aggfilter.is_null() || !call.aggorder.is_null(),
            }
        }
    }
}

//! Expressions, as far as the wrapper looks into them.

use std::collections::BTreeSet;
use std::ffi::{CStr, c_int, c_void};
use std::ptr;

use pgrx::pg_sys::{self, BoolExprType, BoolTestType, NodeTag, Oid};

use super::members;
use super::operator::Operator;
use crate::pg::call::enter;
use crate::pg::{Type, Value, encoding, list_of, pointers, versions};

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
    /// `left op ALL (right)`, as which `NOT IN` comes.
    ForAll {
        operator: Operator,
        left: Expr,
        right: Expr,
    },
    /// A call of one of PostgreSQL's own functions, which may be written as a cast.
    Builtin {
        name: String,
        arguments: Vec<Expr>,
    },
    /// `operand IS value` or `operand IS NOT value`, where `None` is NULL.
    Is {
        operand: Expr,
        value: Option<bool>,
        is_negated: bool,
    },
    Not(Expr),
    And(Vec<Expr>),
    Or(Vec<Expr>),
    Row(Vec<Expr>),
    Aggregate(Aggregate),
    Other,
}

pub struct Aggregate {
    pub name: String,
    /// `None` unless the function is one of PostgreSQL's own that the wrapper knows.
    pub builtin: Option<&'static CStr>,
    pub arguments: Vec<Expr>,
    pub is_distinct: bool,
    pub has_filter: bool,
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
                        oid if oid < pg_sys::FirstGenbkiObjectId => Shape::Builtin {
                            name: function_name(call.funcid),
                            arguments: Self::all(call.args),
                        },
                        _ => Shape::Other,
                    }
                }
                NodeTag::T_OpExpr => {
                    let call = &*node.cast::<pg_sys::OpExpr>();
                    compare(call.opno, call.inputcollid, call.args, false)
                }
                NodeTag::T_ScalarArrayOpExpr => {
                    let call = &*node.cast::<pg_sys::ScalarArrayOpExpr>();
                    match compare(call.opno, call.inputcollid, call.args, true) {
                        Shape::Comparison { operator, left, right, .. } if !call.useOr => {
                            Shape::ForAll { operator, left, right }
                        }
                        any => any,
                    }
                }
                NodeTag::T_NullTest => match &*node.cast::<pg_sys::NullTest>() {
                    test if test.argisrow => Shape::Other,
                    test => Shape::Is {
                        operand: Self(test.arg.cast()),
                        value: None,
                        is_negated: test.nulltesttype == pg_sys::NullTestType::IS_NOT_NULL,
                    },
                },
                NodeTag::T_BooleanTest => {
                    let test = &*node.cast::<pg_sys::BooleanTest>();
                    let (value, is_negated) = match test.booltesttype {
                        BoolTestType::IS_TRUE => (Some(true), false),
                        BoolTestType::IS_NOT_TRUE => (Some(true), true),
                        BoolTestType::IS_FALSE => (Some(false), false),
                        BoolTestType::IS_NOT_FALSE => (Some(false), true),
                        other => (None, other == BoolTestType::IS_NOT_UNKNOWN),
                    };
                    Shape::Is { operand: Self(test.arg.cast()), value, is_negated }
                }
                NodeTag::T_BoolExpr => {
                    let logic = &*node.cast::<pg_sys::BoolExpr>();
                    match logic.boolop {
                        BoolExprType::AND_EXPR => Shape::And(Self::all(logic.args)),
                        BoolExprType::OR_EXPR => Shape::Or(Self::all(logic.args)),
                        _ => Shape::Not(Self::all(logic.args)[0]),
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

    /// Its value, if it is a constant other than NULL.
    pub fn constant(self) -> Option<Value> {
        // SAFETY: the tag says what it is, and a constant's datum is of its type.
        unsafe {
            let is_constant = pgrx::is_a(self.0, NodeTag::T_Const);
            let constant = is_constant.then(|| &*self.0.cast::<pg_sys::Const>())?;
            (!constant.constisnull).then(|| Value::new(constant.constvalue, self.ty()))
        }
    }

    /// What its top node is called in a message, which holds none of its values.
    pub fn construct(self) -> String {
        // SAFETY: each node is cast to the type that its tag names.
        unsafe {
            match (self.shape(), (*self.0).type_) {
                (Shape::Comparison { operator, .. } | Shape::ForAll { operator, .. }, _) => {
                    operator.construct()
                }
                (Shape::Aggregate(call), _) => call.name,
                (Shape::Or(_), _) => "OR".into(),
                (Shape::Not(_), _) => "NOT".into(),
                (_, NodeTag::T_RelabelType) => {
                    Self((*self.0.cast::<pg_sys::RelabelType>()).arg.cast()).construct()
                }
                (_, NodeTag::T_FuncExpr) => match &*self.0.cast::<pg_sys::FuncExpr>() {
                    call if call.funcformat == pg_sys::CoercionForm::COERCE_EXPLICIT_CAST
                        || call.funcformat == pg_sys::CoercionForm::COERCE_IMPLICIT_CAST =>
                    {
                        format!("a cast to {}", self.ty().name())
                    }
                    call => format!("the function {}", function_name(call.funcid)),
                },
                (_, NodeTag::T_CoerceViaIO) => format!("a cast to {}", self.ty().name()),
                (_, NodeTag::T_CaseExpr) => "CASE".into(),
                (_, NodeTag::T_CoalesceExpr) => "COALESCE".into(),
                (_, NodeTag::T_DistinctExpr) => "IS DISTINCT FROM".into(),
                (_, NodeTag::T_GroupingFunc) => "GROUPING".into(),
                (_, NodeTag::T_SubPlan | NodeTag::T_AlternativeSubPlan) => "a subquery".into(),
                _ => "an expression".into(),
            }
        }
    }

    pub fn collation(self) -> Oid {
        // SAFETY: takes any expression.
        unsafe { pg_sys::exprCollation(self.0) }
    }

    /// The type of an array's elements.
    pub fn element_type(self) -> Type {
        // SAFETY: a catalog look-up.
        Type::new(unsafe { pg_sys::get_element_type(self.ty().oid) }, -1)
    }

    /// Whether `DISTINCT` on it goes by its column's own type and by a deterministic collation.
    pub fn is_plain(self) -> bool {
        // SAFETY: every node has a tag.
        self.has_strict_collation() && unsafe { pgrx::is_a(self.0, NodeTag::T_Var) }
    }

    /// Whether its collation, if it has one, equates only what is the same text.
    pub fn has_strict_collation(self) -> bool {
        let collation = self.collation();
        // SAFETY: the look-up is of a collation that exists.
        collation == Oid::INVALID || unsafe { pg_sys::get_collation_isdeterministic(collation) }
    }

    /// Whether it is an aggregate call, or `GROUPING`.
    pub fn is_of_group(self) -> bool {
        // SAFETY: every node has a tag.
        matches!(unsafe { (*self.0).type_ }, NodeTag::T_Aggref | NodeTag::T_GroupingFunc)
    }

    /// Whether it holds a parameter whose value the client gives.
    pub(super) fn has_parameters(self) -> bool {
        // SAFETY: the tag says what the node is.
        self.nodes().into_iter().any(|node| unsafe {
            pgrx::is_a(node.0, NodeTag::T_Param)
                && (*node.0.cast::<pg_sys::Param>()).paramkind == pg_sys::ParamKind::PARAM_EXTERN
        })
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

    /// Whether it holds a subquery, the result of one, or a column of an enclosing query.
    pub fn needs_other_rows(self) -> bool {
        // SAFETY: takes any expression.
        !self.internal_parameters().is_empty() || unsafe { pg_sys::contain_subplans(self.0) }
    }

    pub fn returns_set(self) -> bool {
        // SAFETY: takes any expression.
        unsafe { pg_sys::expression_returns_set(self.0) }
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

impl Aggregate {
    fn new(call: &pg_sys::Aggref) -> Self {
        const KNOWN: [&CStr; 6] = [c"count", c"sum", c"avg", c"min", c"max", c"array_agg"];
        // SAFETY: the function exists, and an aggregate's arguments are target entries.
        unsafe {
            let name = function_name(call.aggfnoid);
            let is_builtin = call.aggfnoid.to_u32() < pg_sys::FirstGenbkiObjectId;
            let mut entries = pointers::<pg_sys::TargetEntry>(call.args);
            entries.retain(|entry| !(**entry).resjunk);
            Self {
                builtin: KNOWN
                    .into_iter()
                    .find(|known| is_builtin && known.to_bytes() == name.as_bytes()),
                arguments: entries.into_iter().map(|entry| Expr((*entry).expr.cast())).collect(),
                is_distinct: !call.aggdistinct.is_null(),
                has_filter: !call.aggfilter.is_null(),
                name,
            }
        }
    }
}

/// Of a function that exists.
fn function_name(function: Oid) -> String {
    // SAFETY: a catalog look-up that returns a C string.
    unsafe { encoding::from_c_string(pg_sys::get_func_name(function)) }
}

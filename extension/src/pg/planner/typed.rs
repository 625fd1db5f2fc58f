//! The conditions in the text that the client sent, for a statement that has no marks.

use std::ffi::{c_int, c_void};
use std::ptr;

use pgrx::pg_sys::{self, Node, NodeTag};

use super::{Expr, Planner};
use crate::pg::pointers;

impl Planner {
    /// The places in the statement's text that are in a condition of a `WHERE` or `ON` with only
    /// one column.
    pub(super) fn places_with_one_column(self) -> Vec<c_int> {
        // SAFETY: all are nodes of a parsed statement.
        unsafe {
            let clauses = self.typed_nodes().into_iter().filter_map(|it| clause(it));
            let plain = clauses.flat_map(|clause| conjuncts(clause)).filter(|condition| {
                let count = |tag| nodes(*condition).filter(|it| pgrx::is_a(*it, tag)).count();
                count(NodeTag::T_ColumnRef) == 1 && count(NodeTag::T_SubLink) == 0
            });
            plain.flat_map(|it| places(it)).collect()
        }
    }

    /// Whether a place is in this level's own `WHERE`, or in a query that it reads, if the
    /// statement's text tells. This level is the `SELECT` which has its aggregates.
    pub(super) fn is_in_own_where(self, at: c_int) -> Option<bool> {
        let (query, typed) = (self.query(), self.typed_nodes());
        // SAFETY: each node is cast to what its tag names.
        unsafe {
            let planned = [query.targetList.cast(), query.havingQual].map(|it| Expr(it).nodes());
            let aggregates: Vec<_> = (planned.into_iter().flatten())
                .filter(|it| pgrx::is_a(it.0, NodeTag::T_Aggref))
                .map(|it| (*it.0.cast::<pg_sys::Aggref>()).location)
                .collect();
            let selects = (typed.iter())
                .filter(|it| pgrx::is_a(**it, NodeTag::T_SelectStmt))
                .map(|it| &*it.cast::<pg_sys::SelectStmt>());
            let having = selects.clone().map(|select| select.havingClause);
            let mut clauses = typed.iter().filter_map(|it| clause(*it)).chain(having);
            let has_place = |node: *mut Node| places(node).any(|it| it == at);
            let has_it_itself = |clause: *mut Node| {
                let mut subqueries =
                    nodes(clause).filter(|it| pgrx::is_a(*it, NodeTag::T_SelectStmt));
                has_place(clause) && !subqueries.any(has_place)
            };
            if aggregates.is_empty() || !clauses.any(has_it_itself) {
                return None;
            }
            let is_own_aggregate = |node: *mut Node| {
                pgrx::is_a(node, NodeTag::T_FuncCall) && {
                    let at = (*node.cast::<pg_sys::FuncCall>()).location;
                    at >= 0 && aggregates.contains(&at)
                }
            };
            let own = selects.filter(|it| {
                let lists = [it.targetList, it.distinctClause, it.windowClause, it.sortClause];
                let parts = lists.into_iter().map(|list| list.cast()).chain([it.havingClause]);
                parts.flat_map(|part| nodes(part)).any(is_own_aggregate)
            });
            let read = |it: &pg_sys::SelectStmt| {
                [it.whereClause, it.fromClause.cast(), it.withClause.cast()]
            };
            if own.clone().flat_map(read).any(has_place) {
                return Some(true);
            }
            // A CTE beside this level may be read by it, or read it.
            let is_beside = |cte: *mut Node| has_place(cte) && !nodes(cte).any(is_own_aggregate);
            let mut ctes = typed.iter().filter(|it| pgrx::is_a(**it, NodeTag::T_CommonTableExpr));
            (own.count() == 0 || !ctes.any(|cte| is_beside(*cte))).then_some(false)
        }
    }

    /// All nodes of the queries in the text. There are none if a place could be in another text.
    fn typed_nodes(self) -> Vec<*mut Node> {
        // SAFETY: the text has been parsed before, and each node is cast to what its tag names.
        unsafe {
            // The planner notes here each function whose body it has taken in.
            let has_inlined = pointers::<pg_sys::PlanInvalItem>((*self.info().glob).invalItems)
                .into_iter()
                .any(|item| (*item).cacheId == pg_sys::SysCacheIdentifier::PROCOID as c_int);
            if has_inlined || is_nested() || pg_sys::debug_query_string.is_null() {
                return Vec::new();
            }
            let mode = pg_sys::RawParseMode::RAW_PARSE_DEFAULT;
            let parsed = pg_sys::raw_parser(pg_sys::debug_query_string, mode);
            let mut found = Vec::new();
            for statement in pointers::<pg_sys::RawStmt>(parsed) {
                let query = unwrapped((*statement).stmt);
                match (*query).type_ {
                    NodeTag::T_ExecuteStmt => return Vec::new(),
                    NodeTag::T_SelectStmt
                    | NodeTag::T_InsertStmt
                    | NodeTag::T_UpdateStmt
                    | NodeTag::T_DeleteStmt
                    | NodeTag::T_MergeStmt => found.extend(nodes(query)),
                    _ => {}
                }
            }
            found
        }
    }
}

/// Whether a function runs the statement. Each adds to the context of errors.
fn is_nested() -> bool {
    unsafe extern "C-unwind" {
        fn ParamsErrorCallback(parameters: *mut c_void);
    }
    let for_client: unsafe extern "C-unwind" fn(_) = ParamsErrorCallback;
    // SAFETY: the stack's entries are in frames that are still running.
    unsafe { pg_sys::error_context_stack.as_ref() }.is_some_and(|top| {
        !top.previous.is_null() || !top.callback.is_some_and(|it| ptr::fn_addr_eq(it, for_client))
    })
}

/// The query that a statement such as `EXPLAIN` plans, or else the statement.
unsafe fn unwrapped(node: *mut Node) -> *mut Node {
    // SAFETY: each node is cast to the type that its tag names.
    unsafe {
        let query = match (*node).type_ {
            NodeTag::T_ExplainStmt => (*node.cast::<pg_sys::ExplainStmt>()).query,
            NodeTag::T_CopyStmt => (*node.cast::<pg_sys::CopyStmt>()).query,
            NodeTag::T_CreateTableAsStmt => (*node.cast::<pg_sys::CreateTableAsStmt>()).query,
            NodeTag::T_DeclareCursorStmt => (*node.cast::<pg_sys::DeclareCursorStmt>()).query,
            _ => ptr::null_mut(),
        };
        if query.is_null() { node } else { unwrapped(query) }
    }
}

/// A part of a query that has only been parsed, and all nodes below it.
unsafe fn nodes(top: *mut Node) -> impl Iterator<Item = *mut Node> {
    type Visit = unsafe extern "C-unwind" fn(*mut Node, *mut c_void) -> bool;
    unsafe extern "C-unwind" {
        #[cfg_attr(not(feature = "pg15"), link_name = "raw_expression_tree_walker_impl")]
        fn raw_expression_tree_walker(node: *mut Node, visit: Visit, found: *mut c_void) -> bool;
    }
    unsafe extern "C-unwind" fn visit(node: *mut Node, found: *mut c_void) -> bool {
        // SAFETY: the context is the list below. An error jumps over a frame that holds nothing.
        unsafe {
            (*found.cast::<Vec<*mut Node>>()).extend((!node.is_null()).then_some(node));
            raw_expression_tree_walker(node, visit, found)
        }
    }
    let mut found = Vec::<*mut Node>::new();
    let context = (&raw mut found).cast();
    // SAFETY: the boundary catches the error that `visit` may raise.
    unsafe { pg_sys::ffi::pg_guard_ffi_boundary(|| visit(top, context)) };
    found.into_iter()
}

/// Its `WHERE` or `ON`.
unsafe fn clause(node: *mut Node) -> Option<*mut Node> {
    // SAFETY: each node is cast to the type that its tag names.
    unsafe {
        match (*node).type_ {
            NodeTag::T_SelectStmt => Some((*node.cast::<pg_sys::SelectStmt>()).whereClause),
            NodeTag::T_JoinExpr => Some((*node.cast::<pg_sys::JoinExpr>()).quals),
            _ => None,
        }
    }
}

unsafe fn conjuncts(clause: *mut Node) -> Vec<*mut Node> {
    // SAFETY: the tag says what the node is, and its arguments are nodes.
    unsafe {
        match pgrx::is_a(clause, NodeTag::T_BoolExpr).then(|| &*clause.cast::<pg_sys::BoolExpr>()) {
            Some(all) if all.boolop == pg_sys::BoolExprType::AND_EXPR => {
                pointers(all.args).into_iter().flat_map(|part| conjuncts(part)).collect()
            }
            _ => vec![clause],
        }
    }
}

/// The places that the conditions made of a node, or of any below it, will have.
unsafe fn places(top: *mut Node) -> impl Iterator<Item = c_int> {
    // SAFETY: the caller gives nothing, or a node of a parsed statement.
    unsafe { nodes(top).filter_map(|it| place(it)).filter(|at| *at >= 0) }
}

/// The place that a condition made of this node will have.
unsafe fn place(node: *mut Node) -> Option<c_int> {
    // SAFETY: each node is cast to the type that its tag names.
    unsafe {
        match (*node).type_ {
            NodeTag::T_ColumnRef => Some((*node.cast::<pg_sys::ColumnRef>()).location),
            NodeTag::T_A_Expr => Some((*node.cast::<pg_sys::A_Expr>()).location),
            NodeTag::T_NullTest => Some((*node.cast::<pg_sys::NullTest>()).location),
            NodeTag::T_BooleanTest => Some((*node.cast::<pg_sys::BooleanTest>()).location),
            _ => None,
        }
    }
}

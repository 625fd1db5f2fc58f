//! The queries of a statement that has yet to be planned, and which of them reads which.

use std::collections::HashSet;
use std::ffi::{CStr, c_int, c_void};

use pgrx::pg_sys::{self, CommonTableExpr, Node, NodeTag, Query, RTEKind, RangeTblEntry};

use super::{Expr, Shape, callbacks};
use crate::pg::pointers;

/// The statement, which has the number 0, and all queries in it.
#[derive(Default)]
pub(super) struct Nesting {
    pub queries: Vec<*mut Query>,
    /// For each, the number of the query in which it is written.
    parents: Vec<Option<usize>>,
}

impl Nesting {
    /// Every statement pays for this, so no step is guarded.
    ///
    /// # Safety
    /// The statement must outlive the result.
    pub unsafe fn of(statement: *mut Query) -> Self {
        type Visit = unsafe extern "C-unwind" fn(*mut Node, *mut c_void) -> bool;
        /// What has been found, and the number of the query that is being walked.
        type Walk = (*mut Nesting, Option<usize>);
        unsafe extern "C-unwind" {
            #[cfg_attr(not(feature = "pg15"), link_name = "query_tree_walker_impl")]
            fn query_tree_walker(_: *mut Query, visit: Visit, walk: *mut c_void, _: c_int) -> bool;
            #[cfg_attr(not(feature = "pg15"), link_name = "expression_tree_walker_impl")]
            fn expression_tree_walker(node: *mut Node, visit: Visit, walk: *mut c_void) -> bool;
        }
        unsafe extern "C-unwind" fn visit(node: *mut Node, walk: *mut c_void) -> bool {
            // SAFETY: the context is a `Walk`. An error jumps over a frame with nothing to drop.
            unsafe {
                if !pgrx::is_a(node, NodeTag::T_Query) {
                    return expression_tree_walker(node, visit, walk);
                }
                let (found, parent) = *walk.cast::<Walk>();
                let mut within: Walk = (found, Some((*found).queries.len()));
                (*found).queries.push(node.cast());
                (*found).parents.push(parent);
                query_tree_walker(node.cast(), visit, (&raw mut within).cast(), 0)
            }
        }
        let mut found = Self::default();
        let mut walk: Walk = (&raw mut found, None);
        let context = (&raw mut walk).cast();
        // SAFETY: the boundary catches the error that `visit` may raise.
        unsafe { pg_sys::ffi::pg_guard_ffi_boundary(|| visit(statement.cast(), context)) };
        found
    }

    pub fn query(&self, number: usize) -> &Query {
        // SAFETY: the statement outlives this.
        unsafe { &*self.queries[number] }
    }

    /// For each query, the nearest one with aggregates that reads its rows, directly or not, or
    /// else the statement. The planner may merge it into that one, but into none further out.
    /// It is `None` if a CTE on the way may be merged into several readers.
    pub fn aggregating(&self) -> Vec<Option<usize>> {
        let mut readers = self.parents.clone();
        for reader in 0..self.queries.len() {
            for cte in entries(self.query(reader)).filter_map(|entry| self.cte(reader, entry)) {
                if let Some(rows) = self.number_of(cte.ctequery.cast()) {
                    let is_shared = cte.cterefcount > 1
                        && cte.ctematerialized == pg_sys::CTEMaterialize::CTEMaterializeNever;
                    readers[rows] = (!is_shared).then_some(reader);
                }
            }
        }
        let nearest = |number: usize| {
            let mut outwards = std::iter::successors(Some(number), |inner| readers[*inner]);
            outwards.find(|it| *it == 0 || self.query(*it).hasAggs)
        };
        (0..self.queries.len()).map(nearest).collect()
    }

    /// The relation that this query's columns name by that number.
    pub fn entry(&self, query: usize, rel: i32) -> Option<&RangeTblEntry> {
        entries(self.query(query)).nth(rel as usize - 1)
    }

    /// Whether subqueries or CTEs pass this query's column on from one of the wrapper's tables.
    pub fn passes_on_ours(&self, mut column: Expr, query: usize) -> bool {
        let mut level = query;
        while let Shape::Column { rel, number } = column.shape()
            && let Some(entry) = self.entry(level, rel)
        {
            let Some(output) = self.output(level, entry, number) else {
                return level != query && is_ours(entry);
            };
            (column, level) = output;
        }
        false
    }

    /// Whether this query's expression is known to read nothing of the wrapper's tables, not even
    /// through what its subqueries and CTEs compute.
    pub fn is_local(&self, expr: Expr, query: usize) -> bool {
        let (mut seen, mut unseen) = (HashSet::new(), vec![(expr, query)]);
        while let Some((expr, level)) = unseen.pop() {
            for node in expr.nodes() {
                let Shape::Column { rel, number } = node.shape() else {
                    // SAFETY: every node has a tag.
                    match unsafe { (*node.0).type_ } {
                        // It is an enclosing query's column, or a query that can name any.
                        NodeTag::T_Var | NodeTag::T_SubLink => return false,
                        _ => continue,
                    }
                };
                let Some(entry) = self.entry(level, rel).filter(|entry| !is_ours(entry)) else {
                    return false;
                };
                let passes_on = matches!(
                    entry.rtekind,
                    RTEKind::RTE_SUBQUERY | RTEKind::RTE_CTE | RTEKind::RTE_JOIN
                );
                let source = match self.output(level, entry, number) {
                    Some(output) => output,
                    None if passes_on || entry.lateral => return false,
                    // `VALUES` can name an enclosing query's columns. A table has no such list.
                    None => (Expr(entry.values_lists.cast()), level),
                };
                unseen.extend(seen.insert(source.0.0).then_some(source));
            }
        }
        true
    }

    /// The expression behind a column of a subquery or CTE, and the number of the query it is in.
    fn output(&self, reader: usize, entry: &RangeTblEntry, column: i16) -> Option<(Expr, usize)> {
        let query = self.cte(reader, entry).map_or(entry.subquery, |cte| cte.ctequery.cast());
        let rows = self.number_of(query)?;
        // SAFETY: a look-up that returns null for no match.
        let output =
            unsafe { pg_sys::get_tle_by_resno(self.query(rows).targetList, column).as_ref() }?;
        Some((Expr(output.expr.cast()), rows))
    }

    fn number_of(&self, query: *mut Query) -> Option<usize> {
        self.queries.iter().position(|it| *it == query)
    }

    /// A recursive CTE's reference to itself gives `None`, so that no query reads itself.
    fn cte(&self, reader: usize, entry: &RangeTblEntry) -> Option<&CommonTableExpr> {
        if entry.rtekind != RTEKind::RTE_CTE || entry.self_reference {
            return None;
        }
        let mut outwards = std::iter::successors(Some(reader), |inner| self.parents[*inner]);
        let holder = self.query(outwards.nth(entry.ctelevelsup as usize)?);
        // SAFETY: the list holds what its name says, and a CTE and its entries have names.
        unsafe {
            let mut ctes = pointers::<CommonTableExpr>(holder.cteList).into_iter().map(|it| &*it);
            ctes.find(|cte| CStr::from_ptr(cte.ctename) == CStr::from_ptr(entry.ctename))
        }
    }
}

pub(super) fn entries(query: &Query) -> impl Iterator<Item = &RangeTblEntry> {
    // SAFETY: the list holds what its name says.
    unsafe { pointers::<RangeTblEntry>(query.rtable).into_iter().map(|entry| &*entry) }
}

/// Whether it is one of the wrapper's tables.
pub(super) fn is_ours(entry: &RangeTblEntry) -> bool {
    entry.rtekind == RTEKind::RTE_RELATION
        && entry.relkind as u8 == pg_sys::RELKIND_FOREIGN_TABLE
        && callbacks::wraps(entry.relid)
}

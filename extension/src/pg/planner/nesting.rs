//! The queries of a statement that has yet to be planned, and which of them reads which.

use std::ffi::{CStr, c_int, c_void};

use pgrx::pg_sys::{self, CommonTableExpr, Node, NodeTag, Query, RTEKind, RangeTblEntry};

use super::callbacks;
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

    /// The subquery or CTE that an entry of this query reads.
    pub fn rows_of(&self, reader: usize, entry: &RangeTblEntry) -> Option<usize> {
        self.number_of(self.cte(reader, entry).map_or(entry.subquery, |cte| cte.ctequery.cast()))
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

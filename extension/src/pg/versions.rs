//! PostgreSQL's functions and fields that differ from 15 to 18, each under one signature.
//!
//! Every function here asks of its caller what PostgreSQL's own of that name does.

use std::ffi::{c_char, c_int, c_void};
use std::ptr;

use pgrx::pg_sys::{self, Bitmapset, Node, Oid, PlannerInfo, RelOptInfo};

pub const FOLDS_SELF_JOINS: bool = cfg!(feature = "pg18");

pub type Mutator = unsafe extern "C-unwind" fn(*mut Node, *mut c_void) -> *mut Node;

/// Raises an error if there is no such type.
pub unsafe fn parse_type_string(text: *const c_char, oid: &mut Oid, modifier: &mut i32) {
    let tolerance = cfg_select! { feature = "pg15" => { false } _ => { ptr::null_mut() } };
    // SAFETY: the caller passes a C string.
    unsafe { pg_sys::parseTypeString(text, oid, modifier, tolerance) };
}

pub fn foreign_server_aclcheck(server: Oid, role: Oid) -> pg_sys::AclResult::Type {
    let (_class, usage) = (pg_sys::ForeignServerRelationId, pg_sys::ACL_USAGE);
    // SAFETY: a catalog look-up.
    unsafe {
        cfg_select! {
            feature = "pg15" => { pg_sys::pg_foreign_server_aclcheck(server, role, usage) }
            _ => { pg_sys::object_aclcheck(_class, server, role, usage.into()) }
        }
    }
}

pub unsafe fn pqsignal(signal: u32, handler: pg_sys::pqsigfunc) {
    // SAFETY: the caller vouches for the handler.
    unsafe {
        cfg_select! {
            feature = "pg18" => { pg_sys::pqsignal_be(signal as c_int, handler); }
            _ => { pg_sys::pqsignal(signal as c_int, handler); }
        }
    }
}

pub unsafe fn reindex_index(index: Oid, persistence: c_char, options: &mut pg_sys::ReindexParams) {
    // SAFETY: with no statement, event triggers hear nothing of it.
    unsafe {
        cfg_select! {
            any(feature = "pg15", feature = "pg16") => {
                pg_sys::reindex_index(index, false, persistence, options)
            }
            _ => { pg_sys::reindex_index(ptr::null(), index, false, persistence, options) }
        }
    }
}

/// On this table alone.
pub unsafe fn enable_trigger(
    table: pg_sys::Relation,
    name: *const c_char,
    when: c_char,
    lock: i32,
) {
    // SAFETY: the caller holds the table open and locked.
    unsafe {
        cfg_select! {
            feature = "pg15" => { pg_sys::EnableDisableTrigger(table, name, when, false, lock) }
            _ => {
                pg_sys::EnableDisableTrigger(table, name, Oid::INVALID, when, false, false, lock)
            }
        }
    }
}

pub unsafe fn estimate_array_length(array: *mut Node) -> f64 {
    // SAFETY: without the planner's state, it only does without statistics.
    unsafe {
        cfg_select! {
            any(feature = "pg15", feature = "pg16") => {
                pg_sys::estimate_array_length(array).into()
            }
            _ => { pg_sys::estimate_array_length(ptr::null_mut(), array) }
        }
    }
}

pub unsafe fn expression_tree_mutator(
    node: *mut Node,
    visit: Mutator,
    context: *mut c_void,
) -> *mut Node {
    // SAFETY: 15 declares the callback without its parameters, and calls it with these.
    unsafe {
        cfg_select! {
            feature = "pg15" => {
                type Declared = unsafe extern "C-unwind" fn() -> *mut Node;
                let visit = std::mem::transmute::<Mutator, Declared>(visit);
                pg_sys::expression_tree_mutator(node, Some(visit), context)
            }
            _ => { pg_sys::expression_tree_mutator_impl(node, Some(visit), context) }
        }
    }
}

/// With the default target, and no order, outer plan or data.
pub unsafe fn create_foreignscan_path(
    root: *mut PlannerInfo,
    rel: *mut RelOptInfo,
    rows: f64,
    [startup, total]: [f64; 2],
    outer: *mut Bitmapset,
) -> *mut pg_sys::ForeignPath {
    let (target, plan, none) = (ptr::null_mut(), ptr::null_mut(), ptr::null_mut());
    // SAFETY: the caller passes the planner's own.
    unsafe {
        cfg_select! {
            feature = "pg18" => {
                pg_sys::create_foreignscan_path(
                    root, rel, target, rows, 0, startup, total, none, outer, plan, none, none,
                )
            }
            feature = "pg17" => {
                pg_sys::create_foreignscan_path(
                    root, rel, target, rows, startup, total, none, outer, plan, none, none,
                )
            }
            _ => {
                pg_sys::create_foreignscan_path(
                    root, rel, target, rows, startup, total, none, outer, plan, none,
                )
            }
        }
    }
}

/// Has a path lose even to those that the `enable_*` settings are against. From 18 on the
/// planner counts such nodes, and compares costs only where the counts are equal.
pub fn rank_last(_path: &mut pg_sys::Path) {
    #[cfg(feature = "pg18")]
    {
        _path.disabled_nodes += 1 << 16;
    }
}

/// The columns that the query reads of a table.
pub unsafe fn selected_columns(
    _query: &pg_sys::Query,
    entry: *mut pg_sys::RangeTblEntry,
) -> *mut Bitmapset {
    // SAFETY: the caller passes an entry of this query that names a table.
    unsafe {
        cfg_select! {
            feature = "pg15" => { (*entry).selectedCols }
            _ => { (*pg_sys::getRTEPermissionInfo(_query.rteperminfos, entry)).selectedCols }
        }
    }
}

/// What may be in a relation's set: the tables that the planner has kept, and from 16 on its
/// outer joins.
pub fn query_relids(planner: &PlannerInfo) -> *mut Bitmapset {
    cfg_select! { feature = "pg15" => { planner.all_baserels } _ => { planner.all_query_rels } }
}

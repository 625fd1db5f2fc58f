//! The moment before a plan gives its first row, and the answers that are fetched then.
//!
//! Only the hook for running a plan will do: a function loads this library while the executor is
//! starting, which is too late for any hook before that.

use std::any::Any;
use std::cell::RefCell;
use std::ffi::c_int;
use std::rc::Rc;
use std::sync::OnceLock;

use pgpsi_core::query::QueryKind;
use pgrx::pg_sys::{self, MemoryContext, Oid, PlanState, QueryDesc, SysCacheIdentifier};

use super::node::Node;
use super::wrapper;
use crate::pg::call::enter;
use crate::pg::expr::Expr;
use crate::pg::{Call, Value, catalog, give_to_context, pointers};

static NEXT_HOOK: OnceLock<pg_sys::ExecutorRun_hook_type> = OnceLock::new();

thread_local! {
    static ANSWERS: RefCell<Vec<EarlyAnswer>> = const { RefCell::new(Vec::new()) };
}

struct EarlyAnswer {
    /// Tells apart two runs of one cached plan.
    query: MemoryContext,
    call: Expr,
    answered: Rc<dyn Any>,
}

/// Forgets a query's answers when its memory goes.
struct Forget(MemoryContext);

pub(super) fn install() {
    // SAFETY: the callback is static, and the library is never unloaded.
    unsafe {
        NEXT_HOOK.get_or_init(|| pg_sys::ExecutorRun_hook);
        pg_sys::ExecutorRun_hook = Some(run);
    }
}

/// Defines the hook, which has these further parameters.
macro_rules! define_run {
    ($($name:ident: $ty:ty),*) => {
        unsafe extern "C-unwind" fn run(query: *mut QueryDesc, $($name: $ty),*) {
            // Declared afresh, as pgrx's own would catch and raise again every error of every query.
            unsafe extern "C-unwind" {
                fn standard_ExecutorRun(query: *mut QueryDesc, $($name: $ty),*);
            }
            // SAFETY: the query has been started. The call is passed on unchanged, from a frame
            // that holds nothing.
            unsafe {
                if !(*query).already_executed && enter(|| Ok(may_ask(&*(*query).plannedstmt))) {
                    (*(*query).planstate).ExecProcNode = Some(first_row);
                }
                NEXT_HOOK.get().copied().flatten().unwrap_or(standard_ExecutorRun)(query, $($name),*);
            }
        }
    };
}

cfg_select! {
    feature = "pg18" => { define_run!(direction: pg_sys::ScanDirection::Type, count: u64); }
    _ => { define_run!(direction: pg_sys::ScanDirection::Type, count: u64, once: bool); }
}

/// A quick test, which most statements fail.
fn may_ask(statement: &pg_sys::PlannedStmt) -> bool {
    let cache = SysCacheIdentifier::PROCOID as c_int;
    // SAFETY: the lists hold what their names say, and that cache has one key, an OID.
    unsafe {
        let is_foreign = |entry: &pg_sys::ListCell| {
            let entry = entry.ptr_value.cast::<pg_sys::RangeTblEntry>();
            (*entry).relkind as u8 == pg_sys::RELKIND_FOREIGN_TABLE
        };
        // A plan lists the functions that are not built in, by their hashes.
        let used = pointers::<pg_sys::PlanInvalItem>(statement.invalItems);
        let is_used = |(function, _): (Oid, QueryKind)| {
            let none = pg_sys::Datum::null();
            let hash = pg_sys::GetSysCacheHashValue(cache, function.into(), none, none, none);
            used.iter().any(|item| (**item).cacheId == cache && (**item).hashValue == hash)
        };
        crate::pg::cells(statement.rtable).iter().any(is_foreign)
            || !used.is_empty() && query_functions().into_iter().any(is_used)
    }
}

/// Stands in for the top node once. Unlike the hook, it runs with the executor set up.
unsafe extern "C-unwind" fn first_row(top: *mut PlanState) -> *mut pg_sys::TupleTableSlot {
    // SAFETY: the node gets its own routine back, and is then called from a frame that holds nothing.
    unsafe {
        enter(|| {
            pg_sys::ExecSetExecProcNode(top, (*top).ExecProcNodeReal);
            wrapper().before_first_row(Node(top))
        });
        (*top).ExecProcNode.expect("a node has its routine")(top)
    }
}

/// `psi.intersect` and its kin.
pub fn query_functions() -> Vec<(Oid, QueryKind)> {
    let Some(schema) = catalog::schema("psi") else { return Vec::new() };
    let cache = SysCacheIdentifier::PROCNAMEARGSNSP as c_int;
    // SAFETY: that cache's first key is a name. It holds rows of pg_proc, which are pinned until
    // the list is released.
    let named = |kind: QueryKind| unsafe {
        let (name, none) = (Value::name(&kind.to_string()).datum, pg_sys::Datum::null());
        let list = pg_sys::SearchSysCacheList(cache, 1, name, none, none);
        let members = (*list).members.as_slice((*list).n_members as usize).iter();
        let rows = members.map(|member| {
            &*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_proc>(&raw mut (**member).tuple)
        });
        let ours = rows.filter(|row| row.pronamespace == schema).map(|row| (row.oid, kind));
        let ours: Vec<_> = ours.collect();
        pg_sys::ReleaseCatCacheList(list);
        ours
    };
    wrapper().functions().iter().copied().flat_map(named).collect()
}

/// Has a call in the node's plan return this, whenever the plan gets to it.
pub fn answer_early(node: Node, call: Expr, answered: Rc<dyn Any>) {
    // SAFETY: the node's query is running, and its context lasts as long.
    let query = unsafe {
        let query = (*(*node.0).state).es_query_cxt;
        give_to_context(query, Forget(query));
        query
    };
    ANSWERS.with_borrow_mut(|all| all.push(EarlyAnswer { query, call, answered }));
}

impl Call {
    pub fn early_answer(&self) -> Option<Rc<dyn Any>> {
        // SAFETY: a call has its function's state, which is in a context of its query or below.
        let (call, context) =
            unsafe { (Expr((*(*self.0).flinfo).fn_expr), (*(*self.0).flinfo).fn_mcxt) };
        // SAFETY: each context is alive, and has a parent or null.
        let parent =
            |context: &MemoryContext| Some(unsafe { (**context).parent }).filter(|p| !p.is_null());
        ANSWERS.with_borrow(|all| {
            let of = |query| all.iter().find(|early| early.query == query && early.call.is(call));
            std::iter::successors(Some(context), parent)
                .find_map(of)
                .map(|early| early.answered.clone())
        })
    }
}

impl Drop for Forget {
    fn drop(&mut self) {
        // At exit the list may be gone already.
        _ = ANSWERS.try_with(|all| all.borrow_mut().retain(|early| early.query != self.0));
    }
}

//! Where the planner calls the wrapper: its routine, three hooks, and the custom paths.

use std::any::Any;
use std::ffi::{c_char, c_int, c_void};
use std::ptr;
use std::sync::OnceLock;

use pgpsi_core::Result;
use pgrx::pg_sys::{self, List, NodeTag, Oid, PlannerInfo, RelOptInfo, UpperRelationKind};

use super::{Expr, Join, Path, Planner, Rel, written};
use crate::pg::call::enter;
use crate::pg::foreign::Import;
use crate::pg::{
    Call, Methods, Value, allocate, encoding, executor, give_to_context, list_of, pointers,
};

/// What the wrapper does while a query is planned.
pub trait Planning: Sync {
    /// Estimates one of its tables, and returns what [`Rel::wrapper_state`] is to give.
    fn size_table(&self, planner: Planner, rel: Rel, table: Oid) -> Result<Box<dyn Any>>;
    fn add_scans(&self, planner: Planner, rel: Rel);
    /// For every join of the query, also of other tables.
    fn joined(&self, planner: Planner, join: &Join);
    /// For the stage that computes aggregates.
    fn grouped(&self, planner: Planner, input: Rel, output: Rel) -> Result<()>;
    /// For the last stage of a query level.
    fn finished(&self, planner: Planner, output: Rel);
    /// Makes the plan for the path that was chosen.
    fn plan_scan(&self, planner: Planner, path: Path) -> Result<PlannedScan>;
    /// A batch node has been planned, which stores these columns.
    fn batch_planned(&self, planner: Planner, slots: &[u32], columns: &[Expr]);
    /// The statements that `IMPORT FOREIGN SCHEMA` is to run.
    fn import(&self, statement: &Import, server: Oid) -> Result<Vec<String>>;
}

pub struct PlannedScan {
    /// The expressions that the keys come from.
    pub values: Vec<Expr>,
    /// The conditions that the look-up itself sees to.
    pub enforced: Vec<Expr>,
    pub data: Vec<u8>,
}

static WRAPPER: OnceLock<&dyn Planning> = OnceLock::new();

fn wrapper() -> &'static dyn Planning {
    *WRAPPER.get().expect("the wrapper is installed with its callbacks")
}

pub(super) static BATCH_PATH: Methods<pg_sys::CustomPathMethods> =
    Methods(pg_sys::CustomPathMethods {
        CustomName: executor::batch::NAME.as_ptr(),
        PlanCustomPath: Some(plan_batch),
        ReparameterizeCustomPathByChild: None,
    });

pub(super) static AGGREGATE_PATH: Methods<pg_sys::CustomPathMethods> =
    Methods(pg_sys::CustomPathMethods {
        CustomName: executor::aggregate::NAME.as_ptr(),
        PlanCustomPath: Some(plan_aggregate),
        ReparameterizeCustomPathByChild: None,
    });

static NEXT_PLANNER_HOOK: OnceLock<pg_sys::planner_hook_type> = OnceLock::new();
static NEXT_JOIN_HOOK: OnceLock<pg_sys::set_join_pathlist_hook_type> = OnceLock::new();
static NEXT_UPPER_HOOK: OnceLock<pg_sys::create_upper_paths_hook_type> = OnceLock::new();

/// The library is loaded when the planner first opens a foreign table, which is before it calls
/// the hooks for joins and stages of that query level. The planner's hook misses that statement.
pub fn install(wrapper: &'static dyn Planning) {
    WRAPPER.get_or_init(|| wrapper);
    // SAFETY: the callbacks are static, and the library is never unloaded.
    unsafe {
        NEXT_PLANNER_HOOK.get_or_init(|| pg_sys::planner_hook);
        NEXT_JOIN_HOOK.get_or_init(|| pg_sys::set_join_pathlist_hook);
        NEXT_UPPER_HOOK.get_or_init(|| pg_sys::create_upper_paths_hook);
        pg_sys::planner_hook = Some(plan);
        pg_sys::set_join_pathlist_hook = Some(joined);
        pg_sys::create_upper_paths_hook = Some(stage_planned);
        pg_sys::RegisterCustomScanMethods(&executor::batch::PLAN.0);
        pg_sys::RegisterCustomScanMethods(&executor::aggregate::PLAN.0);
    }
}

/// `psi.fdw_handler`. It leaves scans unsafe for parallel workers, and tables read-only.
pub fn handler(_: &Call) -> Result<Option<Value>> {
    Ok(Some(Value::internal(allocate(pg_sys::FdwRoutine {
        type_: NodeTag::T_FdwRoutine,
        GetForeignRelSize: Some(size),
        GetForeignPaths: Some(paths),
        GetForeignPlan: Some(plan_scan),
        ImportForeignSchema: Some(import_schema),
        ..executor::scan::routine()
    }))))
}

impl Rel {
    /// What the wrapper knows of it, if it is one of its tables.
    pub fn wrapper_state(&self) -> Option<&dyn Any> {
        // SAFETY: only `size` sets the private data of a table that has this routine.
        unsafe {
            is_ours(self.info().fdwroutine.as_ref()?)
                .then(|| self.info().fdw_private.cast::<Box<dyn Any>>().as_ref())?
                .map(|state| &**state)
        }
    }
}

/// Whether a foreign table is one of the wrapper's.
pub(super) fn wraps(table: Oid) -> bool {
    // SAFETY: each look-up returns something or raises an error. The planner may never come to
    // the table, so a wrapper without a handler must raise none.
    unsafe {
        let server = pg_sys::GetForeignServer(pg_sys::GetForeignServerIdByRelId(table));
        let handler = (*pg_sys::GetForeignDataWrapper((*server).fdwid)).fdwhandler;
        handler != Oid::INVALID && is_ours(&*pg_sys::GetFdwRoutine(handler))
    }
}

fn is_ours(routine: &pg_sys::FdwRoutine) -> bool {
    let ours: unsafe extern "C-unwind" fn(_, _, _) = size;
    routine.GetForeignRelSize.is_some_and(|sizer| ptr::fn_addr_eq(sizer, ours))
}

unsafe extern "C-unwind" fn plan(
    statement: *mut pg_sys::Query,
    text: *const c_char,
    options: c_int,
    parameters: pg_sys::ParamListInfo,
) -> *mut pg_sys::PlannedStmt {
    // Declared afresh, as pgrx's own would catch and raise again every error of every query.
    unsafe extern "C-unwind" {
        fn standard_planner(
            statement: *mut pg_sys::Query,
            text: *const c_char,
            options: c_int,
            parameters: pg_sys::ParamListInfo,
        ) -> *mut pg_sys::PlannedStmt;
    }
    // SAFETY: the statement is about to be planned. The call is passed on from a frame that holds
    // nothing.
    unsafe {
        enter(|| {
            written::mark(statement);
            Ok(())
        });
        let next = NEXT_PLANNER_HOOK.get().copied().flatten().unwrap_or(standard_planner);
        next(statement, text, options, parameters)
    }
}

unsafe extern "C-unwind" fn size(root: *mut PlannerInfo, rel: *mut RelOptInfo, table: Oid) {
    enter(|| {
        let foreign = wrapper().size_table(Planner(root), Rel(rel), table)?;
        // SAFETY: the current context lasts as long as the relation does.
        unsafe { (*rel).fdw_private = give_to_context(pg_sys::CurrentMemoryContext, foreign) };
        Ok(())
    });
}

unsafe extern "C-unwind" fn paths(root: *mut PlannerInfo, rel: *mut RelOptInfo, _: Oid) {
    enter(|| {
        wrapper().add_scans(Planner(root), Rel(rel));
        Ok(())
    });
}

unsafe extern "C-unwind" fn plan_scan(
    root: *mut PlannerInfo,
    rel: *mut RelOptInfo,
    _: Oid,
    path: *mut pg_sys::ForeignPath,
    outputs: *mut List,
    clauses: *mut List,
    _: *mut pg_sys::Plan,
) -> *mut pg_sys::ForeignScan {
    // SAFETY: the clauses are `RestrictInfo`s, and null stands for no target list or outer plan.
    enter(|| unsafe {
        let scan = wrapper().plan_scan(Planner(root), Path(path.cast()))?;
        let mut filter = Expr::all(pg_sys::extract_actual_clauses(clauses, false));
        filter.retain(|condition| !scan.enforced.contains(condition));
        Ok(pg_sys::make_foreignscan(
            outputs,
            Expr::list(&filter),
            (*rel).relid,
            Expr::list(&scan.values),
            executor::private(&scan.data),
            ptr::null_mut(),
            Expr::list(&scan.enforced),
            ptr::null_mut(),
        ))
    })
}

unsafe extern "C-unwind" fn import_schema(
    statement: *mut pg_sys::ImportForeignSchemaStmt,
    server: Oid,
) -> *mut List {
    enter(|| {
        let commands = wrapper().import(&Import(statement), server)?;
        Ok(list_of(commands.iter().map(|command| encoding::c_string(command))))
    })
}

unsafe extern "C-unwind" fn joined(
    root: *mut PlannerInfo,
    join: *mut RelOptInfo,
    outer: *mut RelOptInfo,
    inner: *mut RelOptInfo,
    kind: pg_sys::JoinType::Type,
    extra: *mut pg_sys::JoinPathExtraData,
) {
    if let Some(Some(next)) = NEXT_JOIN_HOOK.get() {
        // SAFETY: passes the call on unchanged, from a frame that holds nothing.
        unsafe { next(root, join, outer, inner, kind, extra) };
    }
    enter(|| {
        let join = Join { rel: Rel(join), outer: Rel(outer), inner: Rel(inner), kind, extra };
        wrapper().joined(Planner(root), &join);
        Ok(())
    });
}

unsafe extern "C-unwind" fn stage_planned(
    root: *mut PlannerInfo,
    stage: UpperRelationKind::Type,
    input: *mut RelOptInfo,
    output: *mut RelOptInfo,
    extra: *mut c_void,
) {
    if let Some(Some(next)) = NEXT_UPPER_HOOK.get() {
        // SAFETY: passes the call on unchanged, from a frame that holds nothing.
        unsafe { next(root, stage, input, output, extra) };
    }
    enter(|| {
        match stage {
            UpperRelationKind::UPPERREL_GROUP_AGG => {
                wrapper().grouped(Planner(root), Rel(input), Rel(output))?;
            }
            UpperRelationKind::UPPERREL_FINAL => {
                wrapper().finished(Planner(root), Rel(output));
            }
            _ => {}
        }
        Ok(())
    });
}

unsafe extern "C-unwind" fn plan_batch(
    root: *mut PlannerInfo,
    _: *mut RelOptInfo,
    path: *mut pg_sys::CustomPath,
    outputs: *mut List,
    _: *mut List,
    children: *mut List,
) -> *mut pg_sys::Plan {
    // SAFETY: the path was made with one child and this data. The child applies all conditions,
    // and has exactly the columns of its path.
    enter(|| unsafe {
        let data = (*path).custom_private;
        let child = pointers::<pg_sys::Plan>(children)[0];
        let stored = Planner(root).without_row_identities(Expr((*child).targetlist.cast()));
        let child_path = pointers::<pg_sys::Path>((*path).custom_paths)[0];
        let planned = Expr::all((*(*child_path).pathtarget).exprs);
        wrapper().batch_planned(Planner(root), &executor::batch::slots(data), &planned);
        let (filter, stored) = (ptr::null_mut(), stored.0.cast());
        Ok(custom_scan(&executor::batch::PLAN, outputs, filter, stored, children, data))
    })
}

unsafe extern "C-unwind" fn plan_aggregate(
    _: *mut PlannerInfo,
    _: *mut RelOptInfo,
    path: *mut pg_sys::CustomPath,
    outputs: *mut List,
    _: *mut List,
    children: *mut List,
) -> *mut pg_sys::Plan {
    // SAFETY: the path was made with these four lists, and the plan is a custom scan.
    enter(|| unsafe {
        let lists = pointers::<List>((*path).custom_private);
        let [data, columns, filter, arguments] = lists.try_into().expect("the path's four lists");
        let entry =
            |(column, number)| pg_sys::makeTargetEntry(column, number, ptr::null_mut(), false);
        let columns = list_of(pointers(columns).into_iter().zip(1..).map(entry));
        let plan =
            custom_scan(&executor::aggregate::PLAN, outputs, filter, columns, children, data);
        (*plan.cast::<pg_sys::CustomScan>()).custom_exprs = arguments;
        Ok(plan)
    })
}

/// A node that scans no table, but rows with the columns that `scanned` lists.
fn custom_scan(
    methods: &'static Methods<pg_sys::CustomScanMethods>,
    outputs: *mut List,
    filter: *mut List,
    scanned: *mut List,
    children: *mut List,
    data: *mut List,
) -> *mut pg_sys::Plan {
    let mut node = pg_sys::CustomScan {
        custom_plans: children,
        custom_private: data,
        custom_scan_tlist: scanned,
        methods: &methods.0,
        ..Default::default()
    };
    node.scan.plan.type_ = NodeTag::T_CustomScan;
    node.scan.plan.targetlist = outputs;
    node.scan.plan.qual = filter;
    allocate(node).cast()
}

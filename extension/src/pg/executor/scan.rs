//! The scan of a foreign table.

use std::any::Any;
use std::ffi::c_int;
use std::{mem, ptr};

use pgpsi_core::Result;
use pgrx::pg_sys::{self, ExprContext, ExprState, ForeignScanState, TupleTableSlot};

use super::batch::Slots;
use super::node::{Kind, Node};
use super::{Explain, private_bytes, wrapper, write_row};
use crate::pg::call::enter;
use crate::pg::expr::Expr;
use crate::pg::{Type, Value, give_to_context, in_context, pointers, session};

/// Takes a row as values by column number, and says whether it passes the scan's conditions.
pub type AcceptRow<'a> = &'a mut dyn FnMut(&[(i16, Value)]) -> bool;

/// The wrapper's part of a scan.
pub trait RunningScan: Any {
    /// Starts, or starts again, with these values of the expressions that the keys come from.
    fn start(&self, values: &[Option<Value>]) -> Result<()>;
    /// Offers rows until one is accepted; false if there are no more.
    fn next(&self, accept: AcceptRow) -> Result<bool>;
    fn explain(&self, lines: &Explain, rows: f64) -> Result<()>;
}

struct ScanState {
    scan: Box<dyn RunningScan>,
    /// The expressions that the keys come from.
    values: Vec<(*mut ExprState, Type)>,
    /// Holds their values until the scan starts again.
    values_context: *mut ExprContext,
    /// Taken from the executor, because the scan must know which rows pass.
    filter: *mut ExprState,
    has_started: bool,
}

/// The executor's part of the wrapper's routine.
pub(in crate::pg) fn routine() -> pg_sys::FdwRoutine {
    pg_sys::FdwRoutine {
        BeginForeignScan: Some(begin),
        IterateForeignScan: Some(next),
        RecheckForeignScan: Some(recheck),
        ReScanForeignScan: Some(rescan),
        EndForeignScan: Some(end),
        ExplainForeignScan: Some(explain),
        ..Default::default()
    }
}

/// Whether a foreign scan is one of this wrapper's.
pub(super) fn is_ours(node: Node) -> bool {
    let ours: unsafe extern "C-unwind" fn(_, _) = begin;
    // SAFETY: a foreign scan that has been started has its routine.
    let theirs = unsafe { (*(*node.0.cast::<ForeignScanState>()).fdwroutine).BeginForeignScan };
    theirs.is_some_and(|theirs| ptr::fn_addr_eq(theirs, ours))
}

impl Node {
    pub fn running_scan(&self) -> &dyn Any {
        assert!(self.kind() == Kind::Scan);
        // SAFETY: the node is ours, and has been started.
        unsafe { &*(*(*self.0.cast::<ForeignScanState>()).fdw_state.cast::<ScanState>()).scan }
    }

    /// The expressions that a scan's keys come from.
    pub fn scan_values(self) -> Vec<Expr> {
        assert!(self.kind() == Kind::Scan);
        // SAFETY: it is a foreign scan.
        unsafe { Expr::all((*(*self.0).plan.cast::<pg_sys::ForeignScan>()).fdw_exprs) }
    }
}

/// # Safety
/// The node must have been through [`begin`], and have no other reference to its state.
unsafe fn state<'a>(node: *mut ForeignScanState) -> &'a mut ScanState {
    // SAFETY: the caller vouches for the node.
    unsafe { &mut *(*node).fdw_state.cast() }
}

unsafe extern "C-unwind" fn begin(node: *mut ForeignScanState, _: c_int) {
    // SAFETY: the plan is one that the wrapper made.
    enter(|| unsafe {
        let plan = &*(*node).ss.ps.plan.cast::<pg_sys::ForeignScan>();
        let executor = (*node).ss.ps.state;
        let compile = |expr: *mut pg_sys::Expr| {
            (pg_sys::ExecInitExpr(expr, node.cast()), Type::new(pg_sys::exprType(expr.cast()), -1))
        };
        let data = private_bytes(plan.fdw_private);
        let state = ScanState {
            scan: wrapper().begin_scan(&data, Slots(executor))?,
            values: pointers(plan.fdw_exprs).into_iter().map(compile).collect(),
            values_context: pg_sys::CreateExprContext(executor),
            filter: mem::replace(&mut (*node).ss.ps.qual, ptr::null_mut()),
            has_started: false,
        };
        (*node).fdw_state = give_to_context((*executor).es_query_cxt, state);
        Ok(())
    });
}

unsafe extern "C-unwind" fn next(node: *mut ForeignScanState) -> *mut TupleTableSlot {
    // SAFETY: the node is ours. The current context is the one for its row, and holds nothing
    // else; the scan gives each column a value of that column's type.
    enter(|| unsafe {
        let (state, row) = (state(node), (*node).ss.ss_ScanTupleSlot);
        if !state.has_started {
            let context = state.values_context;
            let evaluate = |&(expr, ty): &(*mut ExprState, Type)| {
                let mut is_null = false;
                let datum = pg_sys::ExecEvalExpr(expr, context, &mut is_null);
                (!is_null).then(|| Value::new(datum, ty))
            };
            pg_sys::MemoryContextReset((*context).ecxt_per_tuple_memory);
            in_context((*context).ecxt_per_tuple_memory, || {
                state.scan.start(&state.values.iter().map(evaluate).collect::<Vec<_>>())
            })?;
            state.has_started = true;
        }
        let context = (*node).ss.ps.ps_ExprContext;
        let found = state.scan.next(&mut |values| {
            session::check_for_interrupts();
            write_row(row, values);
            // A condition may use `tableoid`, which the executor sets only afterwards.
            (*row).tts_tableOid = (*(*node).ss.ss_currentRelation).rd_id;
            (*context).ecxt_scantuple = row;
            if pg_sys::ExecQual(state.filter, context) {
                return true;
            }
            if let Some(counts) = (*node).ss.ps.instrument.as_mut() {
                counts.nfiltered1 += 1.0;
            }
            pg_sys::MemoryContextReset((*context).ecxt_per_tuple_memory);
            false
        })?;
        Ok(if found { row } else { pg_sys::ExecClearTuple(row) })
    })
}

/// Tests a row that was returned earlier, after a local row that it joined has changed.
unsafe extern "C-unwind" fn recheck(node: *mut ForeignScanState, _: *mut TupleTableSlot) -> bool {
    // SAFETY: the node is ours, and the executor has put the row in its context.
    enter(|| unsafe { Ok(pg_sys::ExecQual(state(node).filter, (*node).ss.ps.ps_ExprContext)) })
}

unsafe extern "C-unwind" fn rescan(node: *mut ForeignScanState) {
    // SAFETY: the node is ours.
    unsafe { state(node).has_started = false }
}

unsafe extern "C-unwind" fn end(_: *mut ForeignScanState) {}

unsafe extern "C-unwind" fn explain(node: *mut ForeignScanState, lines: *mut pg_sys::ExplainState) {
    // SAFETY: the node is ours.
    enter(|| unsafe {
        let rows = (*(*node).ss.ps.plan).plan_rows;
        state(node).scan.explain(&Explain { state: lines, node: node.cast() }, rows)
    });
}

//! The node that reads keys from its child, and returns one row of counts and sums.

use std::any::Any;
use std::ffi::{CStr, c_int};
use std::{mem, ptr};

use pgpsi_core::Result;
use pgrx::pg_sys::{self, CustomScanState, EState, TupleTableSlot};

use super::node::{Kind, Node};
use super::{Custom, Explain, column_types, private_bytes, read_row, wrapper, write_row};
use crate::pg::Methods;
use crate::pg::call::enter;
use crate::pg::{Arena, Value, give_to_context, in_context, text_form};

pub const NAME: &CStr = c"Psi Aggregate";

pub static PLAN: Methods<pg_sys::CustomScanMethods> = Methods(pg_sys::CustomScanMethods {
    CustomName: NAME.as_ptr(),
    CreateCustomScanState: Some(create),
});

static EXECUTE: Methods<pg_sys::CustomExecMethods> = Methods(pg_sys::CustomExecMethods {
    CustomName: NAME.as_ptr(),
    BeginCustomScan: Some(begin),
    ExecCustomScan: Some(next),
    EndCustomScan: Some(end),
    ReScanCustomScan: Some(rescan),
    ExplainCustomScan: Some(explain),
    // SAFETY: the rest are optional callbacks.
    ..unsafe { mem::zeroed() }
});

/// The rows of the node's child.
pub struct Input(*mut Custom);

/// The wrapper's part of the node.
pub trait RunningAggregate: Any {
    /// The text of each column of the node's row, or NULL.
    fn results(&self, input: Input) -> Result<Vec<Option<String>>>;
    /// The input may give other rows from now on.
    fn forget(&self);
    /// `rows` is the planner's estimate for the input.
    fn explain(&self, lines: &Explain, rows: f64) -> Result<()>;
}

struct AggregateState {
    aggregation: Box<dyn RunningAggregate>,
    has_returned: bool,
}

impl Node {
    pub fn running_aggregate(&self) -> &dyn RunningAggregate {
        assert!(self.kind() == Kind::Aggregate);
        // SAFETY: the node is ours, and has been started.
        unsafe { &*(*(*self.0.cast::<Custom>()).state.cast::<AggregateState>()).aggregation }
    }

    pub fn aggregate_input(self) -> Input {
        assert!(self.kind() == Kind::Aggregate);
        Input(self.0.cast())
    }
}

impl Input {
    /// What `each` allocates is freed after every row.
    pub fn for_each(self, mut each: impl FnMut(&[Option<Value>]) -> Result<()>) -> Result<()> {
        let (mut types, arena) = (None, Arena::new());
        // SAFETY: the node is running, and all rows of its child have the same columns.
        unsafe {
            while let Some(row) = Custom::next_of_child(self.0) {
                let types = types.get_or_insert_with(|| column_types(row));
                arena.scope(|| each(&read_row(row, types)))?;
            }
        }
        Ok(())
    }
}

unsafe extern "C-unwind" fn create(_: *mut pg_sys::CustomScan) -> *mut pg_sys::Node {
    enter(|| Ok(Custom::create(&EXECUTE)))
}

unsafe extern "C-unwind" fn begin(node: *mut CustomScanState, executor: *mut EState, flags: c_int) {
    // SAFETY: the node is ours.
    enter(|| unsafe {
        let this = node.cast::<Custom>();
        let aggregation = wrapper().begin_aggregate(&private_bytes(Custom::begin(this, flags)))?;
        let state = AggregateState { aggregation, has_returned: false };
        (*this).state = give_to_context((*executor).es_query_cxt, state);
        Ok(())
    });
}

unsafe extern "C-unwind" fn next(node: *mut CustomScanState) -> *mut TupleTableSlot {
    // SAFETY: the node is ours, and each result is read as its column's type.
    enter(|| unsafe {
        let this = node.cast::<Custom>();
        let state = &mut *(*this).state.cast::<AggregateState>();
        if mem::replace(&mut state.has_returned, true) {
            return Ok(ptr::null_mut());
        }
        let results = state.aggregation.results(Input(this))?;
        let row = (*node).ss.ss_ScanTupleSlot;
        let values: Vec<_> = in_context(Custom::row_context(this), || {
            let typed = (1..).zip(column_types(row)).zip(results);
            typed.filter_map(|((at, ty), text)| Some((at, text_form::parse(ty, &text?)))).collect()
        });
        write_row(row, &values);
        Ok(Custom::output(this))
    })
}

unsafe extern "C-unwind" fn rescan(node: *mut CustomScanState) {
    // SAFETY: the node is ours.
    enter(|| unsafe {
        let this = node.cast::<Custom>();
        let state = &mut *(*this).state.cast::<AggregateState>();
        state.has_returned = false;
        if Custom::child_changed(this) {
            state.aggregation.forget();
        }
        Ok(())
    });
}

unsafe extern "C-unwind" fn end(node: *mut CustomScanState) {
    // SAFETY: the node is ours.
    enter(|| unsafe {
        pg_sys::ExecEndNode((*node.cast::<Custom>()).child);
        Ok(())
    });
}

unsafe extern "C-unwind" fn explain(
    node: *mut CustomScanState,
    _: *mut pg_sys::List,
    state: *mut pg_sys::ExplainState,
) {
    // SAFETY: the node is ours, and it and its child have been started.
    enter(|| unsafe {
        let this = node.cast::<Custom>();
        let rows = (*(*(*this).child).plan).plan_rows;
        Node(node.cast()).running_aggregate().explain(&Explain { state, node: node.cast() }, rows)
    });
}

//! The node that reads keys from its child, and returns a row of figures for each group.

use std::any::Any;
use std::ffi::{CStr, c_int};
use std::{mem, ptr};

use pgpsi_core::Result;
use pgrx::pg_sys::{self, CustomScanState, EState, TupleTableSlot};

use super::node::{Kind, Node};
use super::{Custom, Explain, Keeper, column_types, private_bytes, read_row, wrapper, write_row};
use crate::pg::Methods;
use crate::pg::call::enter;
use crate::pg::expr::Expr;
use crate::pg::{Arena, Type, Value, give_to_context, in_context, session};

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

/// The rows of the node's child, and the node's arguments.
#[derive(Clone, Copy)]
pub struct Input(*mut Custom);

/// The wrapper's part of the node.
pub trait RunningAggregate: Any {
    /// Finds the node's rows, unless it has them, and says how many they are.
    fn prepare(&self, input: Input) -> Result<usize>;
    /// One of those rows, whose columns have these types.
    fn row(&self, number: usize, types: &[Type]) -> Result<Vec<Option<Value>>>;
    /// The input may give other rows from now on.
    fn forget(&self);
    fn explain(&self, lines: &Explain, input: Input) -> Result<()>;
}

struct AggregateState {
    aggregation: Box<dyn RunningAggregate>,
    next_row: usize,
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
    /// The child's outputs, for their types and collations.
    pub fn columns(self) -> Vec<Expr> {
        self.child().outputs()
    }

    /// The planner's estimate.
    pub fn estimated_rows(self) -> f64 {
        // SAFETY: the child has been started, and so has its plan.
        unsafe { (*(*self.child().0).plan).plan_rows }
    }

    /// `None` in the `EXPLAIN` of a generic plan, whose parameters have no values.
    pub fn arguments(self) -> Option<Vec<Option<Value>>> {
        let node = Node(self.0.cast());
        let arguments: Vec<_> = node.controls().into_iter().flat_map(Expr::items).collect();
        // SAFETY: the node has been started.
        let has_parameters = unsafe { !(*(*node.0).state).es_param_list_info.is_null() };
        (has_parameters || !arguments.iter().any(|argument| argument.has_parameters()))
            .then(|| node.evaluate(&arguments))
    }

    /// Keeps values until the statement ends.
    pub fn keeper(self) -> Keeper {
        // SAFETY: the node has been started.
        Keeper(unsafe { (*(*self.0).node.ss.ps.state).es_query_cxt })
    }

    fn child(self) -> Node {
        // SAFETY: the node has been started.
        Node(unsafe { (*self.0).child })
    }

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
        let state = AggregateState { aggregation, next_row: 0 };
        (*this).state = give_to_context((*executor).es_query_cxt, state);
        Ok(())
    });
}

unsafe extern "C-unwind" fn next(node: *mut CustomScanState) -> *mut TupleTableSlot {
    // SAFETY: the node is ours, and each value is checked to be of its column's type.
    enter(|| unsafe {
        let this = node.cast::<Custom>();
        let state = &mut *(*this).state.cast::<AggregateState>();
        let (rows, row) = (state.aggregation.prepare(Input(this))?, (*node).ss.ss_ScanTupleSlot);
        let types = column_types(row);
        while state.next_row < rows {
            session::check_for_interrupts();
            let make = || state.aggregation.row(state.next_row, &types);
            let values = (1..).zip(in_context(Custom::row_context(this), make)?);
            let values: Vec<_> = values.filter_map(|(at, value)| Some((at, value?))).collect();
            let is_typed = |(at, value): &(i16, Value)| value.ty().is_like(types[*at as usize - 1]);
            assert!(values.iter().all(is_typed), "a value of another type");
            write_row(row, &values);
            state.next_row += 1;
            let output = Custom::output(this);
            if !output.is_null() {
                return Ok(output);
            }
        }
        Ok(ptr::null_mut())
    })
}

unsafe extern "C-unwind" fn rescan(node: *mut CustomScanState) {
    // SAFETY: the node is ours.
    enter(|| unsafe {
        let this = node.cast::<Custom>();
        let state = &mut *(*this).state.cast::<AggregateState>();
        state.next_row = 0;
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
    enter(|| {
        let lines = Explain { state, node: node.cast() };
        Node(node.cast()).running_aggregate().explain(&lines, Input(node.cast()))
    });
}

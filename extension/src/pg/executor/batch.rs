//! The node that stores the local rows of a join or a set operation, so that they can be read
//! once for their keys and then again for the result. Past `work_mem` they go to a temporary file.

use std::cell::Cell;
use std::ffi::{CStr, c_int};
use std::ptr;

use pgpsi_core::Result;
use pgrx::pg_sys::{self, CustomScanState, EState, List, TupleTableSlot};

use super::node::{Kind, Node};
use super::{Custom, column_types, private_bytes, read_row};
use crate::pg::Methods;
use crate::pg::call::enter;
use crate::pg::{Arena, Value, give_to_context, in_context, session};

pub const NAME: &CStr = c"Psi Batch";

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
    // SAFETY: the rest are optional callbacks.
    ..unsafe { std::mem::zeroed() }
});

/// A batch node of the running query.
#[derive(Clone, Copy)]
pub struct Batch(*const State);

struct State {
    node: *mut Custom,
    store: *mut pg_sys::Tuplestorestate,
    /// The two readers of the store, each with its read pointer.
    for_join: (c_int, *mut TupleTableSlot),
    for_keys: (c_int, *mut TupleTableSlot),
    query_context: pg_sys::MemoryContext,
    estimated_rows: f64,
    is_filled: Cell<bool>,
    fillings: Cell<u64>,
    rescans: Cell<u64>,
}

/// Where the batches of a running query offer themselves.
#[derive(Clone, Copy)]
pub struct Slots(pub(super) *mut EState);

impl Slots {
    /// Only once all nodes have been started. `None` if the plan has no batch for that slot.
    pub fn batch(self, slot: u32) -> Option<Batch> {
        // SAFETY: the plan has that many parameters, and only a batch sets one that is a slot.
        let state = unsafe { (*(*self.0).es_param_exec_vals.add(slot as usize)).value };
        (!state.is_null()).then(|| Batch(state.cast_mut_ptr()))
    }
}

impl Node {
    pub fn batch(self) -> Batch {
        assert!(self.kind() == Kind::Batch);
        // SAFETY: the node is ours, and has been started.
        Batch(unsafe { (*self.0.cast::<Custom>()).state.cast() })
    }
}

impl Batch {
    pub fn node(self) -> Node {
        Node(self.state().node.cast())
    }

    fn state(&self) -> &State {
        // SAFETY: it lasts as long as the query, and is never borrowed mutably.
        unsafe { &*self.0 }
    }

    pub fn estimated_rows(self) -> f64 {
        self.state().estimated_rows
    }

    /// Changes whenever the rows may have.
    pub fn version(self) -> u64 {
        self.state().fillings.get()
    }

    /// Changes whenever the join starts again.
    pub fn pass(self) -> u64 {
        self.state().rescans.get()
    }

    /// What `each` allocates is freed after every row.
    pub fn for_each(self, mut each: impl FnMut(&[Option<Value>]) -> Result<()>) -> Result<()> {
        // SAFETY: the reader's slot has the columns of the stored rows.
        let (types, arena) = (unsafe { column_types(self.state().for_keys.1) }, Arena::new());
        // SAFETY: likewise.
        self.for_each_slot(|row| arena.scope(|| each(&unsafe { read_row(row, &types) })))
    }

    pub(super) fn for_each_slot(
        self,
        mut each: impl FnMut(*mut TupleTableSlot) -> Result<()>,
    ) -> Result<()> {
        let state = self.state();
        state.fill();
        state.rewind(state.for_keys);
        while let Some(row) = state.read(state.for_keys) {
            each(row)?;
        }
        Ok(())
    }
}

impl State {
    /// Stores the child's rows, unless it has them.
    fn fill(&self) {
        if self.is_filled.get() {
            return;
        }
        // SAFETY: the node has been started, and its child runs in the query's context.
        unsafe {
            in_context(self.query_context, || {
                while let Some(row) = Custom::next_of_child(self.node) {
                    pg_sys::tuplestore_puttupleslot(self.store, row);
                }
            });
        }
        self.is_filled.set(true);
        self.fillings.set(self.fillings.get() + 1);
        self.rewind(self.for_join);
    }

    fn rewind(&self, (pointer, _): (c_int, *mut TupleTableSlot)) {
        // SAFETY: the store has this read pointer, which may be rewound.
        unsafe {
            pg_sys::tuplestore_select_read_pointer(self.store, pointer);
            pg_sys::tuplestore_rescan(self.store);
        }
    }

    fn read(&self, (pointer, slot): (c_int, *mut TupleTableSlot)) -> Option<*mut TupleTableSlot> {
        session::check_for_interrupts();
        // SAFETY: a row from the file belongs to the slot, so it must not be in a shorter-lived
        // context. One in memory stays until the store is cleared, which clears the slots first.
        unsafe {
            pg_sys::tuplestore_select_read_pointer(self.store, pointer);
            let read = || pg_sys::tuplestore_gettupleslot(self.store, true, false, slot);
            in_context(self.query_context, read).then_some(slot)
        }
    }
}

/// The slots in which a batch offers itself.
///
/// # Safety
/// `data` must be the private data of a batch.
pub(in crate::pg) unsafe fn slots(data: *mut List) -> Vec<u32> {
    // SAFETY: the caller vouches for the list.
    let bytes = unsafe { private_bytes(data) };
    bytes.as_chunks().0.iter().map(|slot| u32::from_le_bytes(*slot)).collect()
}

unsafe extern "C-unwind" fn create(_: *mut pg_sys::CustomScan) -> *mut pg_sys::Node {
    enter(|| Ok(Custom::create(&EXECUTE)))
}

unsafe extern "C-unwind" fn begin(node: *mut CustomScanState, executor: *mut EState, flags: c_int) {
    // SAFETY: the node is ours, the query's context is current, and the planner made the slots.
    enter(|| unsafe {
        let this = node.cast::<Custom>();
        let data = Custom::begin(this, flags);
        let store = pg_sys::tuplestore_begin_heap(false, false, pg_sys::work_mem);
        let second = pg_sys::tuplestore_alloc_read_pointer(store, pg_sys::EXEC_FLAG_REWIND as _);
        let shape = pg_sys::ExecGetResultType((*this).child);
        let kind = &raw const pg_sys::TTSOpsMinimalTuple;
        let state = State {
            node: this,
            store,
            for_join: (0, pg_sys::ExecInitExtraTupleSlot(executor, shape, kind)),
            for_keys: (second, pg_sys::ExecInitExtraTupleSlot(executor, shape, kind)),
            query_context: (*executor).es_query_cxt,
            estimated_rows: (*(*node).ss.ps.plan).plan_rows,
            is_filled: Cell::new(false),
            fillings: Cell::new(0),
            rescans: Cell::new(0),
        };
        (*this).state = give_to_context((*executor).es_query_cxt, state);
        for slot in slots(data) {
            (*(*executor).es_param_exec_vals.add(slot as usize)).value = (*this).state.into();
        }
        Ok(())
    });
}

unsafe extern "C-unwind" fn next(node: *mut CustomScanState) -> *mut TupleTableSlot {
    // SAFETY: the node is ours, and its scan slot has the columns of the child.
    enter(|| unsafe {
        let this = node.cast::<Custom>();
        let state = &*(*this).state.cast::<State>();
        state.fill();
        Custom::row_context(this);
        let Some(row) = state.read(state.for_join) else { return Ok(ptr::null_mut()) };
        pg_sys::ExecCopySlot((*node).ss.ss_ScanTupleSlot, row);
        Ok(Custom::output(this))
    })
}

unsafe extern "C-unwind" fn rescan(node: *mut CustomScanState) {
    // SAFETY: the node is ours.
    enter(|| unsafe {
        let this = node.cast::<Custom>();
        let state = &*(*this).state.cast::<State>();
        state.rescans.set(state.rescans.get() + 1);
        if Custom::child_changed(this) {
            pg_sys::ExecClearTuple(state.for_join.1);
            pg_sys::ExecClearTuple(state.for_keys.1);
            pg_sys::tuplestore_clear(state.store);
            state.is_filled.set(false);
        } else {
            state.rewind(state.for_join);
        }
        Ok(())
    });
}

unsafe extern "C-unwind" fn end(node: *mut CustomScanState) {
    // SAFETY: the node is ours, and is not used again. After an error the abort frees the store.
    enter(|| unsafe {
        let this = node.cast::<Custom>();
        pg_sys::tuplestore_end((*(*this).state.cast::<State>()).store);
        pg_sys::ExecEndNode((*this).child);
        Ok(())
    });
}

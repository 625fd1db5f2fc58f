//! The wrapper's three plan nodes, as the executor runs them.
//!
//! Each keeps its Rust state in the query's memory context, which drops it however the query
//! ends. That state holds nothing that needs PostgreSQL to be let go.

pub mod aggregate;
pub mod batch;
pub mod expr;
pub mod node;
pub mod scan;
pub mod start;

use std::ffi::{CStr, c_int, c_void};
use std::sync::OnceLock;
use std::{ptr, slice};

use pgpsi_core::Result;
use pgpsi_core::query::QueryKind;
use pgrx::PgTupleDesc;
use pgrx::pg_sys::{self, List, NodeTag, Oid, PlanState, TupleTableSlot};

use super::Methods;
use super::{Type, Value, allocate, encoding, in_context, list_of, pointers};
use aggregate::RunningAggregate;
use batch::Slots;
use node::Node;
use scan::RunningScan;

/// What the wrapper does while a plan runs.
pub trait Executing: Sync {
    /// `data` is what the wrapper's planning gave the node.
    fn begin_scan(&self, data: &[u8], slots: Slots) -> Result<Box<dyn RunningScan>>;
    fn begin_aggregate(&self, data: &[u8]) -> Result<Box<dyn RunningAggregate>>;
    /// For a plan that may make private queries, before its first row.
    fn before_first_row(&self, top: Node) -> Result<()>;
    /// The kinds of query that the schema `psi` has a function of that name for.
    fn functions(&self) -> &'static [QueryKind];
}

static WRAPPER: OnceLock<&dyn Executing> = OnceLock::new();

pub fn install(wrapper: &'static dyn Executing) {
    WRAPPER.get_or_init(|| wrapper);
    start::install();
}

fn wrapper() -> &'static dyn Executing {
    *WRAPPER.get().expect("the wrapper is installed with its callbacks")
}

/// The lines of a node in `EXPLAIN`.
pub struct Explain {
    state: *mut pg_sys::ExplainState,
    node: *mut PlanState,
}

/// The state of a custom node: PostgreSQL's part, and then ours.
#[repr(C)]
#[derive(Clone, Copy)]
struct Custom {
    node: pg_sys::CustomScanState,
    child: *mut PlanState,
    state: *mut c_void,
}

/// The memory context that was current when this was made.
#[derive(Clone, Copy)]
pub struct Keeper(pg_sys::MemoryContext);

impl Keeper {
    pub fn current() -> Self {
        // SAFETY: reads the backend's state.
        Self(unsafe { pg_sys::CurrentMemoryContext })
    }

    /// A copy that lasts as long as the context, which must still be alive.
    pub fn keep(self, value: Value) -> Value {
        unsafe extern "C-unwind" {
            fn datumCopy(value: pg_sys::Datum, by_value: bool, length: c_int) -> pg_sys::Datum;
        }
        let (length, by_value, _) = value.ty().storage();
        // SAFETY: the datum is of the type described.
        unsafe {
            let copy = || datumCopy(value.datum, by_value, length.into());
            Value::new(in_context(self.0, || pg_sys::ffi::pg_guard_ffi_boundary(copy)), value.ty())
        }
    }
}

impl Explain {
    /// Whether the plan is only shown, and has not been run.
    pub fn is_plan_only(&self) -> bool {
        // SAFETY: a node has its executor's state.
        let flags = unsafe { (*(*self.node).state).es_top_eflags };
        flags & pg_sys::EXEC_FLAG_EXPLAIN_ONLY as c_int != 0
    }

    pub fn is_analyze(&self) -> bool {
        // SAFETY: valid while the node is explained.
        unsafe { (*self.state).analyze }
    }

    pub fn text(&self, label: &CStr, text: &str) {
        // SAFETY: both are C strings.
        unsafe { pg_sys::ExplainPropertyText(label.as_ptr(), encoding::c_string(text), self.state) }
    }

    pub fn number(&self, label: &CStr, number: u64) {
        // SAFETY: the label is a C string, and null means no unit.
        unsafe { pg_sys::ExplainPropertyUInteger(label.as_ptr(), ptr::null(), number, self.state) }
    }
}

/// Bytes, as private data of a plan that PostgreSQL can copy and print.
pub(super) fn private(bytes: &[u8]) -> *mut List {
    let (datum, ty) = (Value::from(bytes).datum, pg_sys::BYTEAOID);
    // SAFETY: the datum is a `bytea`.
    list_of([unsafe { pg_sys::makeConst(ty, -1, Oid::INVALID, -1, datum, false, false) }])
}

/// # Safety
/// The list must be a copy of what [`private`] returned.
unsafe fn private_bytes(data: *mut List) -> Vec<u8> {
    // SAFETY: the caller vouches for the list.
    unsafe {
        let constant = &*pointers::<pg_sys::Const>(data)[0];
        Value::new(constant.constvalue, Type::new(pg_sys::BYTEAOID, -1)).bytes().to_vec()
    }
}

impl Custom {
    fn create(methods: &'static Methods<pg_sys::CustomExecMethods>) -> *mut pg_sys::Node {
        let mut node = pg_sys::CustomScanState { methods: &methods.0, ..Default::default() };
        node.ss.ps.type_ = NodeTag::T_CustomScanState;
        allocate(Self { node, child: ptr::null_mut(), state: ptr::null_mut() }).cast()
    }

    /// Starts the node's one child, and returns its private data.
    ///
    /// # Safety
    /// Here and below, `this` must come from [`Custom::create`] and have been initialised.
    unsafe fn begin(this: *mut Self, flags: c_int) -> *mut List {
        // The child is only ever read forwards.
        let moves = pg_sys::EXEC_FLAG_REWIND | pg_sys::EXEC_FLAG_BACKWARD | pg_sys::EXEC_FLAG_MARK;
        // SAFETY: the plan is a custom scan with one child.
        unsafe {
            let plan = &*(*this).node.ss.ps.plan.cast::<pg_sys::CustomScan>();
            let (child, executor) = (pointers(plan.custom_plans)[0], (*this).node.ss.ps.state);
            (*this).child = pg_sys::ExecInitNode(child, executor, flags & !(moves as c_int));
            (*this).node.custom_ps = list_of([(*this).child]);
            plan.custom_private
        }
    }

    unsafe fn next_of_child(this: *mut Self) -> Option<*mut TupleTableSlot> {
        // SAFETY: the child has been started.
        unsafe { next_row((*this).child) }
    }

    /// Whether the child may now give other rows. If so, it starts again when it is next read.
    unsafe fn child_changed(this: *mut Self) -> bool {
        // SAFETY: both nodes have been started.
        unsafe {
            if !(*this).node.ss.ps.chgParam.is_null() {
                pg_sys::UpdateChangedParamSet((*this).child, (*this).node.ss.ps.chgParam);
            }
            !(*(*this).child).chgParam.is_null()
        }
    }

    /// The node's output for the row in its scan slot, or null if its filter rejects that.
    unsafe fn output(this: *mut Self) -> *mut TupleTableSlot {
        // SAFETY: the executor has set up the context, the filter and any projection.
        unsafe {
            let (row, node) = ((*this).node.ss.ss_ScanTupleSlot, &raw mut (*this).node.ss.ps);
            (*(*node).ps_ExprContext).ecxt_scantuple = row;
            if !pg_sys::ExecQual((*node).qual, (*node).ps_ExprContext) {
                return ptr::null_mut();
            }
            if (*node).ps_ProjInfo.is_null() {
                row
            } else {
                pg_sys::ExecProject((*node).ps_ProjInfo)
            }
        }
    }

    /// Empties and returns the context that lasts until the node's next row.
    unsafe fn row_context(this: *mut Self) -> pg_sys::MemoryContext {
        // SAFETY: the previous row is no longer in use.
        unsafe {
            let context = (*(*this).node.ss.ps.ps_ExprContext).ecxt_per_tuple_memory;
            pg_sys::MemoryContextReset(context);
            context
        }
    }
}

/// # Safety
/// The node must have been started.
unsafe fn next_row(node: *mut PlanState) -> Option<*mut TupleTableSlot> {
    // SAFETY: the caller vouches for the node.
    unsafe {
        let slot = pg_sys::ExecProcNode(node);
        let is_row = |slot: &TupleTableSlot| slot.tts_flags as u32 & pg_sys::TTS_FLAG_EMPTY == 0;
        slot.as_ref().is_some_and(is_row).then_some(slot)
    }
}

/// # Safety
/// The slot must be valid.
unsafe fn column_types(slot: *mut TupleTableSlot) -> Vec<Type> {
    // SAFETY: a slot has a descriptor, which it keeps.
    let shape = unsafe { PgTupleDesc::from_pg_unchecked((*slot).tts_tupleDescriptor) };
    shape.iter().map(|column| Type::new(column.atttypid, column.atttypmod)).collect()
}

/// # Safety
/// The slot must hold a row with columns of these types.
unsafe fn read_row(slot: *mut TupleTableSlot, types: &[Type]) -> Vec<Option<Value>> {
    // SAFETY: once the row is taken apart, both arrays have an entry for each column.
    unsafe {
        pg_sys::slot_getallattrs(slot);
        let value = |(at, ty): (usize, &Type)| {
            (!*(*slot).tts_isnull.add(at)).then(|| Value::new(*(*slot).tts_values.add(at), *ty))
        };
        types.iter().enumerate().map(value).collect()
    }
}

/// Stores values by column number, and NULL in the other columns.
///
/// # Safety
/// Each value must be of its column's type, and live as long as the row is in the slot.
unsafe fn write_row(slot: *mut TupleTableSlot, values: &[(i16, Value)]) {
    // SAFETY: both arrays have an entry for each column.
    unsafe {
        pg_sys::ExecClearTuple(slot);
        let width = (*(*slot).tts_tupleDescriptor).natts as usize;
        let datums = slice::from_raw_parts_mut((*slot).tts_values, width);
        let nulls = slice::from_raw_parts_mut((*slot).tts_isnull, width);
        nulls.fill(true);
        for (number, value) in values {
            let at = *number as usize - 1;
            (datums[at], nulls[at]) = (value.datum, false);
        }
        pg_sys::ExecStoreVirtualTuple(slot);
    }
}

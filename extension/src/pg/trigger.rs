//! Row triggers: their calls, and the internal one that an indexed table carries.

use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ptr;

use pgpsi::{Error, Result};
use pgrx::pg_sys::{self, Oid};

use super::projection::TableRow;
use super::{Call, Relation, Value, give_to_context, in_context, session, table};

const FIRES_ALWAYS: std::ffi::c_char = pg_sys::TRIGGER_FIRES_ALWAYS as _;

/// One firing of a row trigger.
pub struct Firing<'a> {
    call: &'a Call,
    data: &'a pg_sys::TriggerData,
    table: ManuallyDrop<Relation>,
}

impl<'a> Firing<'a> {
    pub fn of(call: &'a Call) -> Result<Self> {
        // SAFETY: the context is checked to be trigger data, whose relation the caller holds.
        unsafe {
            let context = (*call.0).context;
            pgrx::is_a(context, pg_sys::NodeTag::T_TriggerData)
                .then(|| &*context.cast::<pg_sys::TriggerData>())
                .filter(|data| data.tg_event & pg_sys::TRIGGER_EVENT_ROW != 0)
                .map(|data| Self { call, data, table: Relation::borrowed(data.tg_relation) })
                .ok_or_else(|| Error::remote("39P01", "function was not called by a row trigger"))
        }
    }

    pub fn table(&self) -> &Relation {
        &self.table
    }

    /// Whether the trigger was made by [`create`] rather than by a user.
    pub fn is_internal(&self) -> bool {
        // SAFETY: trigger data always names its trigger.
        unsafe { (*self.data.tg_trigger).tgisinternal }
    }

    /// The row as it was and as it is.
    pub fn old_and_new(&self) -> (Option<TableRow<'a>>, Option<TableRow<'a>>) {
        let row = |slot| Some(TableRow(slot, PhantomData));
        match self.data.tg_event & pg_sys::TRIGGER_EVENT_OPMASK {
            pg_sys::TRIGGER_EVENT_INSERT => (None, row(self.data.tg_trigslot)),
            pg_sys::TRIGGER_EVENT_DELETE => (row(self.data.tg_trigslot), None),
            _ => (row(self.data.tg_trigslot), row(self.data.tg_newslot)),
        }
    }

    /// A column of the row that is written, or else of the one that is deleted.
    pub fn column(&self, column: i16) -> Option<Value> {
        // SAFETY: the tuple is one of the table's.
        unsafe { table::attribute(self.tuple(), self.table.entry().rd_att, column) }
    }

    /// What a BEFORE trigger returns to let the write go ahead.
    pub fn proceed(&self) -> Value {
        Value::internal(self.tuple())
    }

    fn tuple(&self) -> pg_sys::HeapTuple {
        match self.data.tg_newtuple.is_null() {
            true => self.data.tg_trigtuple,
            false => self.data.tg_newtuple,
        }
    }

    /// State that the statement's first firing makes and its others reuse.
    pub fn statement_state<T: 'static>(&self, make: impl FnOnce() -> T) -> &'a T {
        // SAFETY: `fn_extra` is this function's alone, which only ever stores a `T` there, and
        // it lives as long as the context that owns the state.
        unsafe {
            let function = (*self.call.0).flinfo;
            if (*function).fn_extra.is_null() {
                let context = (*function).fn_mcxt;
                (*function).fn_extra = give_to_context(context, in_context(context, make));
            }
            &*(*function).fn_extra.cast::<T>()
        }
    }
}

/// A table's internal trigger.
pub struct Trigger {
    oid: Oid,
    name: std::ffi::CString,
    /// Also under `session_replication_role = replica`.
    pub fires_always: bool,
}

/// The table's internal trigger that calls `function`.
pub fn find(table: &Relation, function: Oid) -> Option<Trigger> {
    // SAFETY: the descriptor is null or lists `numtriggers` triggers, and is read at once.
    unsafe {
        let all = table.entry().trigdesc.as_ref()?;
        let all = std::slice::from_raw_parts(all.triggers, all.numtriggers as usize);
        all.iter().find(|t| t.tgfoid == function && t.tgisinternal).map(|trigger| Trigger {
            oid: trigger.tgoid,
            name: std::ffi::CStr::from_ptr(trigger.tgname).into(),
            fires_always: trigger.tgenabled == FIRES_ALWAYS,
        })
    }
}

/// Adds an internal trigger that always fires after a row is written, and goes with its function.
pub fn create(table: &Relation, function: Oid) {
    let events =
        pg_sys::TRIGGER_TYPE_INSERT | pg_sys::TRIGGER_TYPE_UPDATE | pg_sys::TRIGGER_TYPE_DELETE;
    let mut statement = pg_sys::CreateTrigStmt {
        type_: pg_sys::NodeTag::T_CreateTrigStmt,
        trigname: c"psi_log_change".as_ptr().cast_mut(),
        row: true,
        timing: pg_sys::TRIGGER_TYPE_AFTER as i16,
        events: events as i16,
        ..Default::default()
    };
    let none = Oid::INVALID;
    // SAFETY: the statement is complete, given that the table and function come as OIDs.
    unsafe {
        let trigger = pg_sys::CreateTriggerFiringOn(
            &mut statement,
            ptr::null(),
            table.oid(),
            none,
            none,
            none,
            function,
            none,
            ptr::null_mut(),
            true,
            false,
            FIRES_ALWAYS,
        );
        let function = address(pg_sys::ProcedureRelationId, function);
        pg_sys::recordDependencyOn(&trigger, &function, pg_sys::DependencyType::DEPENDENCY_AUTO);
    }
    session::next_command();
}

/// Whether this transaction has written rows of the table whose triggers have yet to fire.
pub fn any_pending(table: &Relation) -> bool {
    // SAFETY: reads the transaction's queue of events.
    unsafe { pg_sys::AfterTriggerPendingOnRel(table.oid()) }
}

impl Trigger {
    pub fn enable_always(&self, table: &Relation) {
        let lock = super::Lock::ShareRowExclusive;
        lock.acquire(table.oid());
        // SAFETY: the table is open and locked. Only a superuser may alter an internal trigger.
        session::as_user(pg_sys::BOOTSTRAP_SUPERUSERID.into(), || unsafe {
            pg_sys::EnableDisableTrigger(
                table.0,
                self.name.as_ptr(),
                FIRES_ALWAYS,
                false,
                lock as i32,
            );
        });
        session::next_command();
    }

    pub fn remove(self) {
        let trigger = address(pg_sys::TriggerRelationId, self.oid);
        let internal = pg_sys::PERFORM_DELETION_INTERNAL as i32;
        // SAFETY: takes its own locks.
        unsafe { pg_sys::performDeletion(&trigger, pg_sys::DropBehavior::DROP_RESTRICT, internal) };
        session::next_command();
    }
}

fn address(catalog: Oid, object: Oid) -> pg_sys::ObjectAddress {
    pg_sys::ObjectAddress { classId: catalog, objectId: object, objectSubId: 0 }
}

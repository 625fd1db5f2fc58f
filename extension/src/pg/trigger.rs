//! Triggers: their calls, and the internal ones that an indexed table carries.

use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ptr;

use pgpsi_core::{Condition, Result};
use pgrx::pg_sys::{self, Oid};

use super::projection::TableRow;
use super::table::{self, DirectTable, Row, Where};
use super::{Call, Lock, Relation, Snapshot, Value, give_to_context, in_context, session};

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
                .ok_or_else(|| {
                    Condition::NotCalledByTrigger.error("function was not called by a row trigger")
                })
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

    /// Whether this is for a row that has moved to another partition, which also fires as a delete
    /// and an insert. Only `MERGE` before PostgreSQL 15.6 and 16.2 fires so, with a wrong new row.
    pub fn is_update_of_moved_row(&self) -> bool {
        self.data.tg_event & pg_sys::TRIGGER_EVENT_OPMASK == pg_sys::TRIGGER_EVENT_UPDATE
            // SAFETY: an update has its old tuple, whose header says where the row went.
            && u32::from(unsafe { (*(*self.data.tg_trigtuple).t_data).t_ctid.ip_posid })
                == pg_sys::MovedPartitionsOffsetNumber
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

/// One firing of an internal `TRUNCATE` trigger.
pub struct Truncation {
    pub table: ManuallyDrop<Relation>,
    pub is_done: bool,
}

impl Truncation {
    /// The result must not outlive the call.
    pub fn of(call: &Call) -> Result<Self> {
        // SAFETY: the context is checked to be trigger data, whose relation the caller holds.
        unsafe {
            let context = (*call.0).context;
            pgrx::is_a(context, pg_sys::NodeTag::T_TriggerData)
                .then(|| &*context.cast::<pg_sys::TriggerData>())
                .filter(|data| (*data.tg_trigger).tgisinternal)
                .map(|data| Self {
                    table: Relation::borrowed(data.tg_relation),
                    is_done: data.tg_event & pg_sys::TRIGGER_EVENT_BEFORE == 0,
                })
                .ok_or_else(|| {
                    Condition::NotCalledByTrigger
                        .error("function was not called by an internal trigger")
                })
        }
    }
}

/// When an internal trigger fires, as `pg_trigger.tgtype` says it.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Event {
    /// After each row is inserted, updated or deleted.
    Write = pg_sys::TRIGGER_TYPE_ROW
        | pg_sys::TRIGGER_TYPE_INSERT
        | pg_sys::TRIGGER_TYPE_UPDATE
        | pg_sys::TRIGGER_TYPE_DELETE,
    BeforeTruncate = pg_sys::TRIGGER_TYPE_BEFORE | pg_sys::TRIGGER_TYPE_TRUNCATE,
    AfterTruncate = pg_sys::TRIGGER_TYPE_TRUNCATE,
}

/// A table's internal trigger.
pub struct Trigger {
    oid: Oid,
    name: std::ffi::CString,
    /// Also under `session_replication_role = replica`.
    pub fires_always: bool,
}

/// The table's internal trigger that calls `function` at that event.
pub fn find(table: &Relation, function: Oid, event: Event) -> Option<Trigger> {
    // SAFETY: the descriptor is null or lists `numtriggers` triggers, and is read at once.
    unsafe {
        let all = table.entry().trigdesc.as_ref()?;
        let all = std::slice::from_raw_parts(all.triggers, all.numtriggers as usize);
        let is_wanted = |trigger: &&pg_sys::Trigger| {
            trigger.tgfoid == function && trigger.tgtype == event as i16 && trigger.tgisinternal
        };
        all.iter().find(is_wanted).map(|trigger| Trigger {
            oid: trigger.tgoid,
            name: std::ffi::CStr::from_ptr(trigger.tgname).into(),
            fires_always: trigger.tgenabled == FIRES_ALWAYS,
        })
    }
}

/// An internal trigger's row in `pg_trigger`.
pub struct Description {
    pub table: Oid,
    function: Oid,
    event: i64,
    pub fires_always: bool,
}

impl Description {
    pub fn is(&self, function: Oid, event: Event) -> bool {
        (self.function, self.event) == (function, event as i64)
    }

    fn of(row: &Row) -> Option<Self> {
        let column = |number: u32| row.value(number as i16);
        column(pg_sys::Anum_pg_trigger_tgisinternal).boolean().then(|| Self {
            table: column(pg_sys::Anum_pg_trigger_tgrelid).oid(),
            function: column(pg_sys::Anum_pg_trigger_tgfoid).oid(),
            event: column(pg_sys::Anum_pg_trigger_tgtype).integer(),
            fires_always: column(pg_sys::Anum_pg_trigger_tgenabled).datum.value() as u8
                == pg_sys::TRIGGER_FIRES_ALWAYS,
        })
    }
}

/// As it was before the running command.
pub fn describe_internal(trigger: Oid) -> Option<Description> {
    let by_oid = Some(pg_sys::TriggerOidIndexId.into());
    let triggers = DirectTable::open(pg_sys::TriggerRelationId, by_oid, Lock::AccessShare);
    let same = Where::Equal(pg_sys::Anum_pg_trigger_oid as i16, trigger.into());
    triggers.last(&Snapshot::latest(), &[same], Description::of)?
}

/// Whether each table has an internal trigger that always fires for each entry of `wanted`. The
/// tables are neither opened nor locked.
pub fn all_fire(tables: &[Oid], wanted: &[(Oid, Event)], snapshot: &Snapshot) -> bool {
    let by_table = Some(pg_sys::TriggerRelidNameIndexId.into());
    let triggers = DirectTable::open(pg_sys::TriggerRelationId, by_table, Lock::AccessShare);
    tables.iter().all(|&table| {
        let of_table = Where::Equal(pg_sys::Anum_pg_trigger_tgrelid as i16, table.into());
        let found = triggers.collect(snapshot, &[of_table], Description::of);
        wanted.iter().all(|&(function, event)| {
            found.iter().flatten().any(|found| found.fires_always && found.is(function, event))
        })
    })
}

/// Adds an internal trigger that always fires, and goes with its function.
pub fn create(table: &Relation, function: Oid, event: Event) {
    let (row, before) = (pg_sys::TRIGGER_TYPE_ROW, pg_sys::TRIGGER_TYPE_BEFORE);
    let mut statement = pg_sys::CreateTrigStmt {
        type_: pg_sys::NodeTag::T_CreateTrigStmt,
        trigname: c"psi_log_change".as_ptr().cast_mut(),
        row: event as u32 & row != 0,
        timing: (event as u32 & before) as i16,
        events: (event as u32 & !(row | before)) as i16,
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
pub fn any_pending(table: Oid) -> bool {
    // SAFETY: reads the transaction's queue of events.
    unsafe { pg_sys::AfterTriggerPendingOnRel(table) }
}

impl Trigger {
    pub fn enable_always(&self, table: &Relation) {
        let lock = Lock::ShareRowExclusive;
        lock.acquire(table.oid());
        // SAFETY: the table is open and locked. Only a superuser may alter an internal trigger.
        session::as_user(pg_sys::BOOTSTRAP_SUPERUSERID.into(), || unsafe {
            super::versions::enable_trigger(table.0, self.name.as_ptr(), FIRES_ALWAYS, lock as i32);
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

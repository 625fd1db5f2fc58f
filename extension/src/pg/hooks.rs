//! How this library is loaded, and how it hears of DDL and of a transaction's end.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::OnceLock;

use pgpsi_core::Result;
use pgrx::pg_sys::{self, ObjectAccessType, Oid, XactEvent};

use super::call::enter;
use super::inheritance;

static NEXT_HOOK: OnceLock<pg_sys::object_access_hook_type> = OnceLock::new();

unsafe extern "C-unwind" {
    pub fn psi_module_magic() -> *const c_void;
    pub fn psi_require_cpu();
}

/// The extension, as PostgreSQL's hooks see it.
pub trait Module {
    fn load();

    /// Called in the middle of DDL, when the catalogs are not consistent.
    fn object_changed(change: ObjectChange);

    fn transaction_ending(stage: Stage) -> Result<()>;
}

#[derive(Clone, Copy)]
pub enum ObjectChange {
    /// A relation was created or altered.
    Relation(Oid),
    /// A relation is about to be dropped: in several transactions if `concurrently`, and as a step
    /// of some other change if `is_internal`.
    Dropping { relation: Oid, concurrently: bool, is_internal: bool },
    /// A table or a composite type gained or lost a column.
    Columns(Oid),
    /// A trigger was altered.
    Trigger(Oid),
    /// A statement is about to drop a trigger, or something that it depends on.
    DroppingTrigger(Oid),
    /// A table became a partition or a child of another, or ceased to be one.
    Parent { child: Oid, parent: Oid },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// The transaction may still write, and fail.
    BeforeCommit,
    /// Likewise, before `PREPARE TRANSACTION`.
    BeforePrepare,
    Committed,
    /// Rolled back, or prepared and so no longer this session's.
    Abandoned,
}

/// Exports the symbols through which PostgreSQL loads a [`Module`].
///
/// Both start in C: before the processor is checked, tuned Rust code must not run.
macro_rules! export_module {
    ($module:ty) => {
        #[allow(unsafe_code)]
        const _: () = {
            use $crate::pg::hooks;

            #[unsafe(no_mangle)]
            extern "C-unwind" fn Pg_magic_func() -> *const std::ffi::c_void {
                // SAFETY: returns a constant.
                unsafe { hooks::psi_module_magic() }
            }

            #[unsafe(no_mangle)]
            extern "C-unwind" fn _PG_init() {
                // SAFETY: its error jumps over a frame that holds nothing.
                unsafe { hooks::psi_require_cpu() };
                hooks::install::<$module>();
            }
        };
    };
}
pub(crate) use export_module;

#[inline(never)]
pub fn install<M: Module>() {
    // PostgreSQL's errors travel as panics too, and only real ones belong in the server's log.
    // pgrx's own hook would send the client a backtrace wherever RUST_BACKTRACE is set.
    let print = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if panic.payload_as_str().is_some() {
            print(panic);
        }
    }));
    enter(|| {
        M::load();
        // SAFETY: the callbacks are static, and the library is never unloaded.
        unsafe {
            NEXT_HOOK.get_or_init(|| pg_sys::object_access_hook);
            pg_sys::object_access_hook = Some(object_access::<M>);
            pg_sys::RegisterXactCallback(Some(transaction_event::<M>), ptr::null_mut());
        }
        Ok(())
    });
}

unsafe extern "C-unwind" fn object_access<M: Module>(
    access: ObjectAccessType::Type,
    class: Oid,
    object: Oid,
    column: c_int,
    argument: *mut c_void,
) {
    use ObjectAccessType::{OAT_DROP, OAT_POST_ALTER, OAT_POST_CREATE};
    if let Some(Some(next)) = NEXT_HOOK.get() {
        // SAFETY: passes the call on unchanged, from a frame that holds nothing.
        unsafe { next(access, class, object, column, argument) };
    }
    let is_dropped = |how: u32| {
        // SAFETY: it is only called for a drop, which has this argument.
        unsafe { (*argument.cast::<pg_sys::ObjectAccessDrop>()).dropflags as u32 & how != 0 }
    };
    let change = match (access, class, column) {
        (OAT_POST_CREATE | OAT_POST_ALTER, pg_sys::RelationRelationId, 0) => {
            ObjectChange::Relation(object)
        }
        (OAT_DROP, pg_sys::RelationRelationId, 0) => ObjectChange::Dropping {
            relation: object,
            concurrently: is_dropped(pg_sys::PERFORM_DELETION_CONCURRENTLY),
            is_internal: is_dropped(pg_sys::PERFORM_DELETION_INTERNAL),
        },
        (OAT_DROP, pg_sys::TriggerRelationId, _)
            if !is_dropped(pg_sys::PERFORM_DELETION_INTERNAL) =>
        {
            ObjectChange::DroppingTrigger(object)
        }
        (OAT_POST_CREATE | OAT_DROP, pg_sys::RelationRelationId, _) => {
            ObjectChange::Columns(object)
        }
        (OAT_POST_ALTER, pg_sys::TriggerRelationId, _) => ObjectChange::Trigger(object),
        (OAT_POST_ALTER, inheritance::CATALOG, _) => {
            // SAFETY: this is the argument that goes with an alteration.
            let parent =
                unsafe { (*argument.cast::<pg_sys::ObjectAccessPostAlter>()).auxiliary_id };
            ObjectChange::Parent { child: object, parent }
        }
        _ => return,
    };
    enter(|| {
        M::object_changed(change);
        Ok(())
    });
}

unsafe extern "C-unwind" fn transaction_event<M: Module>(event: XactEvent::Type, _: *mut c_void) {
    let stage = match event {
        XactEvent::XACT_EVENT_PRE_COMMIT => Stage::BeforeCommit,
        XactEvent::XACT_EVENT_PRE_PREPARE => Stage::BeforePrepare,
        XactEvent::XACT_EVENT_COMMIT => Stage::Committed,
        XactEvent::XACT_EVENT_ABORT | XactEvent::XACT_EVENT_PREPARE => Stage::Abandoned,
        _ => return,
    };
    enter(|| M::transaction_ending(stage));
}

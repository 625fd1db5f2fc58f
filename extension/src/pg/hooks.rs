//! How this library is loaded, and how it hears of DDL and of a transaction's end.

use std::ffi::{CStr, c_int, c_void};
use std::ptr;
use std::sync::OnceLock;

use pgpsi::{Error, Result};
use pgrx::pg_sys::{self, NodeTag, ObjectAccessType, Oid, XactEvent};

use super::call::enter;
use super::{Call, Lock, encoding};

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
    /// A relation is about to be dropped, in several transactions if `concurrently`.
    Dropping { relation: Oid, concurrently: bool },
    /// A table or a composite type gained or lost a column.
    Columns(Oid),
    /// A trigger was altered.
    Trigger(Oid),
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
    let change = match (access, class, column) {
        (OAT_POST_CREATE | OAT_POST_ALTER, pg_sys::RelationRelationId, 0) => {
            ObjectChange::Relation(object)
        }
        (OAT_DROP, pg_sys::RelationRelationId, 0) => {
            // SAFETY: this is the argument that goes with a drop.
            let flags = unsafe { (*argument.cast::<pg_sys::ObjectAccessDrop>()).dropflags };
            let concurrently = flags as u32 & pg_sys::PERFORM_DELETION_CONCURRENTLY != 0;
            ObjectChange::Dropping { relation: object, concurrently }
        }
        (OAT_POST_CREATE | OAT_DROP, pg_sys::RelationRelationId, _) => {
            ObjectChange::Columns(object)
        }
        (OAT_POST_ALTER, pg_sys::TriggerRelationId, _) => ObjectChange::Trigger(object),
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

/// The statements for which an event trigger has work of its own.
pub enum Statement<'a> {
    CreateIndex { table: RelationName<'a>, method: &'a CStr, concurrently: bool },
    RenameRelation { relation: RelationName<'a>, new_name: String },
    RenameEnumValue { ty: Oid },
    AlterTable,
    Other,
}

/// A relation as a statement names it.
pub struct RelationName<'a>(&'a pg_sys::RangeVar);

impl<'a> Statement<'a> {
    /// The statement that fired an event trigger.
    pub fn of(call: &'a Call) -> Result<Self> {
        // SAFETY: each node is cast to the type that its tag names, and lives as long as the call.
        unsafe {
            let context = (*call.0).context;
            if !pgrx::is_a(context, NodeTag::T_EventTriggerData) {
                return Err(Error::remote("39P03", "function was not called by an event trigger"));
            }
            let node = (*context.cast::<pg_sys::EventTriggerData>()).parsetree;
            Ok(match (*node).type_ {
                NodeTag::T_IndexStmt => Self::create_index(&*node.cast()),
                NodeTag::T_RenameStmt => Self::rename(&*node.cast()),
                NodeTag::T_AlterEnumStmt => Self::alter_enum(&*node.cast()),
                NodeTag::T_AlterTableStmt => Self::AlterTable,
                _ => Self::Other,
            })
        }
    }

    fn create_index(statement: &'a pg_sys::IndexStmt) -> Self {
        // SAFETY: the grammar sets both.
        let (table, method) =
            unsafe { (&*statement.relation, CStr::from_ptr(statement.accessMethod)) };
        Self::CreateIndex { table: RelationName(table), method, concurrently: statement.concurrent }
    }

    fn rename(statement: &'a pg_sys::RenameStmt) -> Self {
        use pg_sys::ObjectType::{OBJECT_INDEX, OBJECT_TABLE};
        if !matches!(statement.renameType, OBJECT_INDEX | OBJECT_TABLE) {
            return Self::Other;
        }
        // SAFETY: the grammar sets both for these kinds of object.
        let (relation, new_name) =
            unsafe { (&*statement.relation, encoding::from_c_string(statement.newname)) };
        Self::RenameRelation { relation: RelationName(relation), new_name }
    }

    fn alter_enum(statement: &pg_sys::AlterEnumStmt) -> Self {
        if statement.oldVal.is_null() {
            return Self::Other;
        }
        // SAFETY: the grammar sets the name, which is resolved as the statement resolves it.
        let ty = unsafe {
            pg_sys::typenameTypeId(
                ptr::null_mut(),
                pg_sys::makeTypeNameFromNameList(statement.typeName),
            )
        };
        Self::RenameEnumValue { ty }
    }
}

impl RelationName<'_> {
    /// Takes no lock, so the answer may be out of date at once.
    pub fn peek(&self) -> Oid {
        self.resolve(pg_sys::NoLock as i32, None)
    }

    /// Locks the relation if it exists, after raising an error unless the user owns it.
    pub fn lock_as_owner(&self, lock: Lock) -> Oid {
        unsafe extern "C-unwind" {
            // Not through pgrx's wrapper, whose panic would have to cross C frames.
            fn RangeVarCallbackOwnsRelation(
                _: *const pg_sys::RangeVar,
                _: Oid,
                _: Oid,
                _: *mut c_void,
            );
        }
        self.resolve(lock as i32, Some(RangeVarCallbackOwnsRelation))
    }

    fn resolve(&self, lock: i32, check: pg_sys::RangeVarGetRelidCallback) -> Oid {
        let missing_ok = pg_sys::RVROption::RVR_MISSING_OK;
        // SAFETY: the name is a valid node, and the check takes no argument.
        unsafe {
            pg_sys::RangeVarGetRelidExtended(self.0, lock, missing_ok, check, ptr::null_mut())
        }
    }
}

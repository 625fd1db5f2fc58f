//! The utility statements that concern a psi index, as they were parsed.

use std::ffi::{CStr, c_void};
use std::ptr;

use pgpsi_core::{Condition, Result};
use pgrx::pg_sys::{self, AlterTableType, NodeTag, Oid};

use super::{Call, Lock, Relation, encoding, pointers, session};

pub enum Statement<'a> {
    CreateIndex {
        table: RelationName<'a>,
        method: &'a CStr,
        concurrently: bool,
    },
    CreateTable,
    /// One that a write by [`super::table`] would not fire.
    CreateUnfiredTrigger(RelationName<'a>),
    RenameRelation {
        relation: RelationName<'a>,
        new_name: String,
    },
    RenameEnumValue {
        ty: Oid,
        old: String,
        new: String,
    },
    /// Also `ALTER INDEX`.
    AlterTable {
        relation: RelationName<'a>,
        action: Action<'a>,
    },
    /// It must be the first to write in its transaction.
    DropIndexConcurrently,
    DropTables(Vec<RelationName<'a>>),
    Refresh(RelationName<'a>),
    /// Of a table or an index, or else of the database.
    Reindex(Option<RelationName<'a>>),
    ReindexSchema(Oid),
    Other,
}

/// What an `ALTER TABLE` or `ALTER INDEX` does.
pub enum Action<'a> {
    Attach { partition: RelationName<'a> },
    Detach { partition: RelationName<'a>, concurrently: bool },
    SetOptions(OptionChanges),
    Other,
}

/// A statement that only sets and resets options.
pub struct OptionChanges(*mut pg_sys::AlterTableStmt);

/// A relation as a statement names it.
pub struct RelationName<'a>(&'a pg_sys::RangeVar);

impl<'a> Statement<'a> {
    /// The statement that fired an event trigger.
    pub fn of(call: &'a Call) -> Result<Self> {
        // SAFETY: the context is checked to be an event trigger's, and lives as long as the call.
        unsafe {
            let context = (*call.0).context;
            if !pgrx::is_a(context, NodeTag::T_EventTriggerData) {
                return Err(Condition::NotCalledByEventTrigger
                    .error("function was not called by an event trigger"));
            }
            Ok(Self::parse((*context.cast::<pg_sys::EventTriggerData>()).parsetree))
        }
    }

    /// The client's own statement while it runs, if it is `REINDEX`, of which no event trigger
    /// hears before PostgreSQL 17. The result must not be kept past the caller's return.
    pub fn running_reindex() -> Option<Self> {
        // SAFETY: the active portal has its plans, which outlive all that runs below it.
        unsafe {
            let plans = pointers::<pg_sys::PlannedStmt>(pg_sys::ActivePortal.as_ref()?.stmts);
            let node = (**plans.first()?).utilityStmt;
            pgrx::is_a(node, NodeTag::T_ReindexStmt).then(|| Self::parse(node))
        }
    }

    /// # Safety
    /// The node must be a statement that outlives the result.
    unsafe fn parse(node: *mut pg_sys::Node) -> Self {
        // SAFETY: each node is cast to the type that its tag names.
        unsafe {
            match (*node).type_ {
                NodeTag::T_IndexStmt => Self::create_index(&*node.cast()),
                NodeTag::T_CreateStmt => Self::CreateTable,
                NodeTag::T_CreateTrigStmt => Self::create_trigger(&*node.cast()),
                NodeTag::T_RenameStmt => Self::rename(&*node.cast()),
                NodeTag::T_AlterEnumStmt => Self::alter_enum(&*node.cast()),
                NodeTag::T_AlterTableStmt => Self::alter_table(node.cast()),
                NodeTag::T_DropStmt => Self::drop(&*node.cast()),
                NodeTag::T_RefreshMatViewStmt => Self::Refresh(RelationName(
                    &*(*node.cast::<pg_sys::RefreshMatViewStmt>()).relation,
                )),
                NodeTag::T_ReindexStmt => Self::reindex(&*node.cast()),
                _ => Self::Other,
            }
        }
    }

    fn create_index(statement: &'a pg_sys::IndexStmt) -> Self {
        // SAFETY: the grammar sets both.
        let (table, method) =
            unsafe { (&*statement.relation, CStr::from_ptr(statement.accessMethod)) };
        Self::CreateIndex { table: RelationName(table), method, concurrently: statement.concurrent }
    }

    fn create_trigger(statement: &'a pg_sys::CreateTrigStmt) -> Self {
        let is_after_row = statement.row
            && statement.timing as u32 == pg_sys::TRIGGER_TYPE_AFTER
            && !statement.deferrable
            && statement.columns.is_null()
            && statement.transitionRels.is_null();
        if is_after_row || statement.events as u32 == pg_sys::TRIGGER_TYPE_TRUNCATE {
            return Self::Other;
        }
        // SAFETY: the grammar sets the relation.
        Self::CreateUnfiredTrigger(RelationName(unsafe { &*statement.relation }))
    }

    fn reindex(statement: &'a pg_sys::ReindexStmt) -> Self {
        // SAFETY: the grammar sets the name for a schema; the relation is null or a node.
        unsafe {
            if statement.kind == pg_sys::ReindexObjectType::REINDEX_OBJECT_SCHEMA {
                return Self::ReindexSchema(pg_sys::get_namespace_oid(statement.name, true));
            }
            Self::Reindex(statement.relation.as_ref().map(RelationName))
        }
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
        // SAFETY: in a rename it also sets both labels.
        let [old, new] = [statement.oldVal, statement.newVal]
            .map(|label| unsafe { encoding::from_c_string(label) });
        Self::RenameEnumValue { ty, old, new }
    }

    unsafe fn alter_table(statement: *mut pg_sys::AlterTableStmt) -> Self {
        use AlterTableType::{AT_ResetRelOptions, AT_SetRelOptions};
        // SAFETY: the grammar sets the relation, and a partition's command where one is read.
        unsafe {
            let commands = pointers::<pg_sys::AlterTableCmd>((*statement).cmds);
            let kinds: Vec<_> = commands.iter().map(|&command| (*command).subtype).collect();
            let command = || &*(*commands[0]).def.cast::<pg_sys::PartitionCmd>();
            let partition = || RelationName(&*command().name);
            let is_option = |kind: &_| [AT_SetRelOptions, AT_ResetRelOptions].contains(kind);
            let action = match kinds[..] {
                [AlterTableType::AT_AttachPartition] => Action::Attach { partition: partition() },
                [AlterTableType::AT_DetachPartition] => {
                    Action::Detach { partition: partition(), concurrently: command().concurrent }
                }
                [_, ..] if kinds.iter().all(is_option) => {
                    Action::SetOptions(OptionChanges(statement))
                }
                _ => Action::Other,
            };
            Self::AlterTable { relation: RelationName(&*(*statement).relation), action }
        }
    }

    fn drop(statement: &pg_sys::DropStmt) -> Self {
        if statement.concurrent {
            return Self::DropIndexConcurrently;
        }
        if statement.removeType != pg_sys::ObjectType::OBJECT_TABLE {
            return Self::Other;
        }
        // SAFETY: each table is a list of names, which is read as the statement reads it.
        unsafe {
            let names = pointers::<pg_sys::List>(statement.objects).into_iter();
            let table = |name: *mut _| RelationName(&*pg_sys::makeRangeVarFromNameList(name));
            Self::DropTables(names.map(table).collect())
        }
    }
}

impl OptionChanges {
    /// Carries the statement out on a partitioned index, which PostgreSQL would refuse to do, and
    /// leaves PostgreSQL nothing to do. The options are not checked.
    pub fn carry_out(self, index: &Relation) {
        let classes = Relation::open(pg_sys::RelationRelationId, Lock::RowExclusive);
        let classes = classes.expect("pg_class exists");
        let cache = pg_sys::SysCacheIdentifier::RELOID as i32;
        let mut column = pg_sys::Anum_pg_class_reloptions as i32;
        // SAFETY: the index is open, so it has a row, and nothing changes a partitioned index's
        // row in place. The statement is PostgreSQL's private copy, which it is yet to read.
        unsafe {
            let row =
                pg_sys::SearchSysCacheCopy(cache, index.oid().into(), 0.into(), 0.into(), 0.into());
            let mut is_null = false;
            let mut options = pg_sys::SysCacheGetAttr(cache, row, column as i16, &mut is_null);
            for command in pointers::<pg_sys::AlterTableCmd>((*self.0).cmds) {
                let is_reset = (*command).subtype == AlterTableType::AT_ResetRelOptions;
                let (changes, none) = ((*command).def.cast(), ptr::null_mut());
                options = pg_sys::transformRelOptions(
                    options,
                    changes,
                    ptr::null(),
                    none,
                    false,
                    is_reset,
                );
            }
            is_null = options.is_null();
            let shape = classes.entry().rd_att;
            let changed = pg_sys::heap_modify_tuple_by_cols(
                row,
                shape,
                1,
                &raw mut column,
                &raw mut options,
                &raw mut is_null,
            );
            pg_sys::CatalogTupleUpdate(classes.0, &raw mut (*row).t_self, changed);
            (*self.0).cmds = ptr::null_mut();
        }
        session::next_command();
    }
}

impl RelationName<'_> {
    /// Whether it was written without `ONLY`.
    pub fn recurses(&self) -> bool {
        self.0.inh
    }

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

//! Open tables and indexes, and their locks.

use std::mem::ManuallyDrop;

use pgrx::PgTupleDesc;
use pgrx::pg_sys::{self, Oid};

use super::{Snapshot, Type, cells, encoding};

/// PostgreSQL's table-level lock modes. A lock is held until the transaction ends.
#[derive(Clone, Copy)]
#[repr(i32)]
pub enum Lock {
    AccessShare = pg_sys::AccessShareLock as i32,
    RowExclusive = pg_sys::RowExclusiveLock as i32,
    ShareUpdateExclusive = pg_sys::ShareUpdateExclusiveLock as i32,
    ShareRowExclusive = pg_sys::ShareRowExclusiveLock as i32,
    AccessExclusive = pg_sys::AccessExclusiveLock as i32,
}

impl Lock {
    pub fn acquire(self, relation: Oid) {
        // SAFETY: any OID may be locked.
        unsafe { pg_sys::LockRelationOid(relation, self as i32) }
    }

    /// Takes the lock unless that means waiting.
    pub fn try_acquire(self, relation: Oid) -> bool {
        // SAFETY: any OID may be locked.
        unsafe { pg_sys::ConditionalLockRelationOid(relation, self as i32) }
    }
}

/// What only one backend at a time may do for a relation.
#[derive(Clone, Copy)]
pub enum Activity {
    WritingBlocks = 1,
    WaitingToMerge = 2,
    ChangingGrants = 3,
    Charging = 10,
    MovingCharges = 11,
    Pruning = 12,
}

/// A lock that conflicts with no table-level lock.
#[derive(Clone, Copy)]
pub struct ActivityLock {
    pub relation: Oid,
    pub activity: Activity,
}

impl ActivityLock {
    /// Until the transaction ends.
    pub fn acquire(self) {
        self.request(pg_sys::ExclusiveLock, false, true);
    }

    /// Until the transaction ends, unless that means waiting.
    pub fn try_acquire(self) -> bool {
        self.request(pg_sys::ExclusiveLock, false, false)
    }

    /// Likewise, but others may share it.
    pub fn try_share(self) -> bool {
        self.request(pg_sys::ShareLock, false, false)
    }

    /// Until [`ActivityLock::release_for_session`], unless that means waiting.
    pub fn try_acquire_for_session(self) -> bool {
        self.request(pg_sys::ExclusiveLock, true, false)
    }

    pub fn release_for_session(self) {
        // SAFETY: releasing a lock that is not held only warns.
        unsafe { pg_sys::LockRelease(&self.tag(), pg_sys::ExclusiveLock as i32, true) };
    }

    fn request(self, mode: u32, for_session: bool, wait: bool) -> bool {
        // SAFETY: the tag is well formed.
        unsafe {
            let outcome = pg_sys::LockAcquire(&self.tag(), mode as i32, for_session, !wait);
            pg_sys::AcceptInvalidationMessages();
            outcome != pg_sys::LockAcquireResult::LOCKACQUIRE_NOT_AVAIL
        }
    }

    fn tag(self) -> pg_sys::LOCKTAG {
        pg_sys::LOCKTAG {
            // SAFETY: set once, when the backend connects.
            locktag_field1: unsafe { pg_sys::MyDatabaseId }.to_u32(),
            locktag_field2: pg_sys::RelationRelationId.to_u32(),
            locktag_field3: self.relation.to_u32(),
            locktag_field4: self.activity as u16,
            locktag_type: pg_sys::LockTagType::LOCKTAG_OBJECT as u8,
            locktag_lockmethodid: pg_sys::DEFAULT_LOCKMETHOD as u8,
        }
    }
}

/// An open table or index.
pub struct Relation(pub(super) pg_sys::Relation);

/// A key or INCLUDE column of an index.
pub struct IndexColumn {
    /// The table column's present name, or for an expression the index's name for it.
    pub name: String,
    pub ty: Type,
    pub collation_is_deterministic: bool,
}

/// What the table's definition says of an index's column.
pub struct Declared {
    pub collation: Oid,
    pub is_nullable: bool,
}

impl Relation {
    /// `None` if, once the lock is held, there is no such relation.
    pub fn open(oid: Oid, lock: Lock) -> Option<Self> {
        // SAFETY: returns a pinned cache entry or null.
        let relation = unsafe { pg_sys::try_relation_open(oid, lock as i32) };
        (!relation.is_null()).then(|| Self(relation))
    }

    /// One that the caller has locked, and that therefore exists.
    pub fn open_locked(oid: Oid) -> Self {
        Self::open(oid, Lock::AccessShare).expect("the caller has locked it")
    }

    /// # Safety
    /// Someone else must keep the relation open for as long as the result is used.
    pub(super) unsafe fn borrowed(relation: pg_sys::Relation) -> ManuallyDrop<Self> {
        ManuallyDrop::new(Self(relation))
    }

    pub fn oid(&self) -> Oid {
        self.entry().rd_id
    }

    pub fn name(&self) -> String {
        // SAFETY: a name ends in a zero.
        unsafe { encoding::from_c_string(self.class().relname.data.as_ptr()) }
    }

    pub fn schema(&self) -> Oid {
        self.class().relnamespace
    }

    pub fn owner(&self) -> Oid {
        self.class().relowner
    }

    pub fn forces_row_security(&self) -> bool {
        self.class().relforcerowsecurity
    }

    /// Whether the table or index has partitions in place of a file.
    pub fn is_partitioned(&self) -> bool {
        is_partitioned(self.class())
    }

    pub fn is_partition(&self) -> bool {
        self.class().relispartition
    }

    /// Raises an error if a running statement or a cursor uses the table too, or it has pending
    /// trigger events.
    pub fn require_unused(&self, action: &std::ffi::CStr) {
        // SAFETY: the relation is open.
        unsafe { pg_sys::CheckTableNotInUse(self.0, action.as_ptr()) }
    }

    pub fn block_count(&self) -> u32 {
        assert!(!self.is_partitioned());
        // SAFETY: the relation is open, and has a file.
        unsafe { pg_sys::RelationGetNumberOfBlocksInFork(self.0, pg_sys::ForkNumber::MAIN_FORKNUM) }
    }

    /// Whether every snapshot that could read this table sees that transaction as ended.
    pub fn is_past_every_snapshot(&self, transaction: i64) -> bool {
        let id = pg_sys::FullTransactionId { value: transaction as u64 };
        // SAFETY: the table is open, and any id can be compared.
        unsafe { pg_sys::GlobalVisCheckRemovableFullXid(self.0, id) }
    }

    /// What the relation is, in the plural, unless it is a permanent table.
    pub fn unusual_kind(&self) -> Option<&'static str> {
        match self.class().relkind as u8 {
            pg_sys::RELKIND_RELATION | pg_sys::RELKIND_PARTITIONED_TABLE => {
                match self.class().relpersistence as u8 {
                    pg_sys::RELPERSISTENCE_PERMANENT => None,
                    pg_sys::RELPERSISTENCE_TEMP => Some("temporary tables"),
                    _ => Some("unlogged tables"),
                }
            }
            pg_sys::RELKIND_FOREIGN_TABLE => Some("foreign tables"),
            pg_sys::RELKIND_MATVIEW => Some("materialized views"),
            _ => Some("relations other than tables"),
        }
    }

    /// A table's indexes, with those that are still being built or are being dropped.
    pub fn indexes(&self) -> Vec<Oid> {
        // SAFETY: the relation is open, and the result is a private list of OIDs.
        unsafe {
            cells(pg_sys::RelationGetIndexList(self.0)).iter().map(|cell| cell.oid_value).collect()
        }
    }

    /// Whether an index's build, if concurrent, has finished and its drop has not begun.
    ///
    /// A partitioned index has neither, and a parallel restore can leave a whole one unmarked.
    pub fn is_valid(&self) -> bool {
        self.index().indisvalid || self.is_partitioned()
    }

    pub fn key_count(&self) -> usize {
        self.index().indnkeyatts as usize
    }

    /// An index's key columns, and then its INCLUDE columns.
    pub fn index_columns(&self) -> Vec<IndexColumn> {
        let table = self.index().indrelid;
        let column = |(position, (ty, source)): (usize, (Type, i16))| {
            let is_key = position < self.key_count();
            // SAFETY: an index has a collation for each key column, and both attributes exist.
            unsafe {
                let collation =
                    if is_key { *self.entry().rd_indcollation.add(position) } else { Oid::INVALID };
                let name = match source {
                    0 => pg_sys::get_attname(self.oid(), position as i16 + 1, false),
                    _ => pg_sys::get_attname(table, source, false),
                };
                let collation_is_deterministic =
                    collation == Oid::INVALID || pg_sys::get_collation_isdeterministic(collation);
                IndexColumn { name: encoding::from_c_string(name), ty, collation_is_deterministic }
            }
        };
        self.column_sources().enumerate().map(column).collect()
    }

    /// What an index's table declares of the column at that position. A key that is an
    /// expression, or that the table compares loosely, goes by the index's collation.
    pub fn declared(&self, table: &Relation, position: usize) -> Declared {
        let (_, source) = self.column_sources().nth(position).expect("a column of the index");
        // SAFETY: both are open, and an index has a collation for each key column.
        unsafe {
            let of_index =
                (position < self.key_count()).then(|| *self.entry().rd_indcollation.add(position));
            let Some(at) = (source as usize).checked_sub(1) else {
                return Declared { collation: of_index.unwrap_or(Oid::INVALID), is_nullable: true };
            };
            let shape = PgTupleDesc::from_pg_unchecked(table.entry().rd_att);
            let attribute = shape.get(at).expect("a column of the table");
            let is_nullable = cfg_select! {
                // A constraint that is NOT VALID sets `attnotnull` too.
                feature = "pg18" => {{
                    let compact = (*table.entry().rd_att).compact_attrs.as_ptr().add(at);
                    (*compact).attnullability as u8 != pg_sys::ATTNULLABLE_VALID
                }}
                _ => { !attribute.attnotnull }
            };
            let own = attribute.attcollation;
            let is_loose = own != Oid::INVALID && !pg_sys::get_collation_isdeterministic(own);
            Declared { collation: of_index.filter(|_| is_loose).unwrap_or(own), is_nullable }
        }
    }

    /// Each index column's type and its number in the table, which for an expression is 0.
    pub(super) fn column_sources(&self) -> impl Iterator<Item = (Type, i16)> {
        // SAFETY: an index has `indnatts` attributes and as many sources.
        let (shape, sources) = unsafe {
            let sources = (&raw const (*self.entry().rd_index).indkey.values).cast::<i16>();
            let sources = std::slice::from_raw_parts(sources, self.index().indnatts as usize);
            (PgTupleDesc::from_pg_unchecked(self.entry().rd_att), sources.to_vec())
        };
        sources.into_iter().enumerate().map(move |(position, source)| {
            let attribute = shape.get(position).expect("an attribute for each source");
            (Type::new(attribute.atttypid, attribute.atttypmod), source)
        })
    }

    /// Rebuilds an index, whoever the current user is. It must not be open.
    pub fn reindex(index: Oid) {
        let snapshot = Snapshot::of_statement();
        let persistence = pg_sys::RELPERSISTENCE_PERMANENT as std::ffi::c_char;
        let mut options = pg_sys::ReindexParams {
            options: pg_sys::REINDEXOPT_MISSING_OK,
            tablespaceOid: Oid::INVALID,
        };
        // SAFETY: takes its own locks. Index expressions may need an active snapshot.
        unsafe {
            pg_sys::PushActiveSnapshot(snapshot.0);
            super::versions::reindex_index(index, persistence, &mut options);
            pg_sys::PopActiveSnapshot();
            pg_sys::CommandCounterIncrement();
        }
    }

    pub(super) fn entry(&self) -> &pg_sys::RelationData {
        // SAFETY: an open relation's entry stays where it is. Callers copy what they need
        // before they call anything that could rebuild it.
        unsafe { &*self.0 }
    }

    pub(super) fn class(&self) -> &pg_sys::FormData_pg_class {
        // SAFETY: every entry has its pg_class row.
        unsafe { &*self.entry().rd_rel }
    }

    fn index(&self) -> &pg_sys::FormData_pg_index {
        // SAFETY: the pointer is the pg_index row, or null.
        unsafe { self.entry().rd_index.as_ref() }.expect("an index")
    }
}

pub(super) fn is_partitioned(class: &pg_sys::FormData_pg_class) -> bool {
    matches!(
        class.relkind as u8,
        pg_sys::RELKIND_PARTITIONED_TABLE | pg_sys::RELKIND_PARTITIONED_INDEX
    )
}

impl Drop for Relation {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // SAFETY: opened by `open`, and closed once.
            unsafe { pg_sys::relation_close(self.0, pg_sys::NoLock as i32) }
        }
    }
}

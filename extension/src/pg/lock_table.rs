//! What other backends hold and wait for, as `pg_locks` shows it.

use pgrx::pg_sys::{self, LOCKMODE, LOCKTAG, LockInstanceData, LockTagType, Oid};

use super::Arena;

/// A copy of the server's locks at one moment.
pub struct LockTable {
    ours: Vec<LockInstanceData>,
    theirs: Vec<LockInstanceData>,
}

impl LockTable {
    pub fn read() -> Self {
        // SAFETY: the array has `nelements` entries, and is copied before the arena frees it.
        let (all, pid) = Arena::new().scope(|| unsafe {
            let data = &*pg_sys::GetLockStatusData();
            let all = std::slice::from_raw_parts(data.locks, data.nelements as usize);
            (all.to_vec(), pg_sys::MyProcPid)
        });
        let (ours, theirs) = all.into_iter().partition(|lock| lock.pid == pid);
        Self { ours, theirs }
    }

    /// Whether another backend waits for one of our relations, or for our transaction to end.
    pub fn waits_for_us(&self) -> bool {
        let counts = |lock: &&LockInstanceData| {
            lock.waitLockMode != pg_sys::NoLock as LOCKMODE
                && u32::from(lock.locktag.locktag_type) != LockTagType::LOCKTAG_OBJECT
        };
        self.theirs.iter().filter(counts).any(|waiter| {
            let blocks = |held: &LockInstanceData| {
                fields(&held.locktag) == fields(&waiter.locktag)
                    && conflicts(held, waiter.waitLockMode)
            };
            self.ours.iter().any(blocks)
        })
    }

    /// Whether this database is being dropped, renamed, moved or copied. Those commands keep new
    /// connections out by a lock, and then give the present ones five seconds to leave.
    pub fn wants_database_alone(&self) -> bool {
        let database = [0, pg_sys::DatabaseRelationId.to_u32(), database()];
        self.theirs.iter().any(|lock| {
            fields(&lock.locktag) == (LockTagType::LOCKTAG_OBJECT, database, 0)
                && conflicts(lock, pg_sys::RowExclusiveLock as LOCKMODE)
        })
    }

    /// Whether another backend holds or wants any lock on a relation.
    pub fn others_use(&self, relation: Oid) -> bool {
        let tag = (LockTagType::LOCKTAG_RELATION, [database(), relation.to_u32(), 0], 0);
        self.theirs.iter().any(|lock| fields(&lock.locktag) == tag)
    }
}

fn database() -> u32 {
    super::session::cluster_and_database().1.to_u32()
}

fn fields(tag: &LOCKTAG) -> (LockTagType::Type, [u32; 3], u16) {
    let wide = [tag.locktag_field1, tag.locktag_field2, tag.locktag_field3];
    (tag.locktag_type.into(), wide, tag.locktag_field4)
}

fn conflicts(holder: &LockInstanceData, wanted: LOCKMODE) -> bool {
    let modes = 1..=pg_sys::AccessExclusiveLock as LOCKMODE;
    let mut held = modes.filter(|mode| holder.holdMask & (1 << mode) != 0);
    // SAFETY: both are lock modes.
    held.any(|mode| unsafe { pg_sys::DoLockModesConflict(mode, wanted) })
}

//! The background worker: it merges, vacuums what it replaced, and gives way to DDL.
//!
//! A commit launches it for one index, but it leaves only when no index of the database is due,
//! so one free slot serves them all. It only tries for the locks on a user's table, so it cannot
//! deadlock with a user.

use std::cell::Cell;
use std::collections::VecDeque;
use std::time::{Duration, Instant};

use pgpsi_core::host::{Host, Scratch};
use pgpsi_core::{Error, ErrorKind, Result};

use super::merge::{self, Merged};
use crate::host::Work;
use crate::index::storage;
use crate::pg::lock_table::LockTable;
use crate::pg::relation::{Activity, ActivityLock};
use crate::pg::{Lock, Oid, call, catalog, worker};
use crate::schema::Schema;

/// How often it looks at the lock table, and tries again for a lock.
const LOOK_EVERY: Duration = Duration::from_millis(100);
const MOST_IDLE_ROUNDS: usize = 600;
/// After giving way, in case more DDL follows.
const PAUSE: Duration = Duration::from_secs(1);
/// After giving way so many times in a row it finishes, or frequent DDL would let the log grow.
const MOST_YIELDS: usize = 8;
/// Shortening a table locks out its users for a moment, which a small one is not worth.
const TRUNCATE_ABOVE_BYTES: u64 = 16 << 20;

/// The indexes that this worker is waiting to merge.
#[derive(Default)]
struct Queue(VecDeque<Oid>);

/// The host of a merge that stops when it holds somebody up.
struct Yielding {
    looked: Cell<Instant>,
}

pub fn main(first: Oid) -> Result<()> {
    let (mut queue, mut idle_rounds, mut yields) = (Queue::default(), 0, 0);
    queue.claim(first)?;
    while !queue.0.is_empty() && idle_rounds < MOST_IDLE_ROUNDS {
        let mut has_merged = false;
        for _ in 0..queue.0.len() {
            let Some(index) = queue.0.pop_front() else { break };
            if worker::transaction(|| Ok(LockTable::read().wants_database_alone()))? {
                return Ok(());
            }
            let yielding = Yielding { looked: Instant::now().into() };
            let host: &dyn Host = if yields < MOST_YIELDS { &yielding } else { &Work::Maintenance };
            let outcome = worker::transaction(|| try_merge(index, host));
            if outcome.is_err() {
                // A rollback releases a session's locks too.
                std::mem::take(&mut queue.0)
                    .into_iter()
                    .try_for_each(|index| queue.claim(index))?;
            }
            match outcome {
                Ok(None) => queue.0.push_back(index),
                Ok(Some(merged)) => {
                    (has_merged, yields) = (true, 0);
                    if merged.frees_space {
                        vacuum()?;
                    }
                }
                Err(error) if error.kind() == ErrorKind::Canceled => {
                    yields += 1;
                    queue.claim(index)?;
                    worker::sleep(PAUSE);
                }
                // One damaged index must not keep the others from being merged.
                Err(error) => worker::transaction(|| {
                    call::warn(&merge::failure(index, &error));
                    Ok(())
                })?,
            }
        }
        if has_merged {
            idle_rounds = 0;
            queue.claim_due()?;
        } else {
            idle_rounds += 1;
            worker::sleep(LOOK_EVERY);
        }
    }
    Ok(())
}

fn waiting(index: Oid) -> ActivityLock {
    ActivityLock { relation: index, activity: Activity::WaitingToMerge }
}

impl Queue {
    /// One waiting worker is enough, since its merge will take in all that is committed by then.
    fn claim(&mut self, index: Oid) -> Result<()> {
        let try_lock = || Ok(waiting(index).try_acquire_for_session());
        if !self.0.contains(&index) && worker::transaction(try_lock)? {
            self.0.push_back(index);
        }
        Ok(())
    }

    /// Takes on the indexes for which no worker could be launched.
    fn claim_due(&mut self) -> Result<()> {
        let built = || Ok(Schema::find().map(storage::built_indexes).unwrap_or_default());
        for index in worker::transaction(built)? {
            if worker::transaction(|| Ok(merge::is_due(index)))? {
                self.claim(index)?;
            }
        }
        Ok(())
    }
}

/// `None` if a lock is taken; otherwise the worker is no longer waiting for this index.
fn try_merge(index: Oid, host: &dyn Host) -> Result<Option<Merged>> {
    let is_free = catalog::table_of_index(index).is_none_or(|table| {
        [table, index].into_iter().all(|oid| Lock::AccessShare.try_acquire(oid))
            && storage::write_lock(index).try_acquire()
    });
    if !is_free {
        return Ok(None);
    }
    waiting(index).release_for_session();
    merge::merge_if_sound(index, host).map(Some)
}

/// A merge replaces most of an index's blocks, far faster than autovacuum comes round.
fn vacuum() -> Result<()> {
    for (name, table) in [("psi.log", Schema::log as fn(_) -> _), ("psi.blocks", Schema::blocks)] {
        let options = worker::transaction(|| {
            let table = Schema::find().map(|schema| table(schema).oid());
            Ok(table.filter(|table| Lock::ShareUpdateExclusive.try_acquire(*table)).map(|table| {
                // VACUUM would wait five seconds for a table that is in use.
                let truncates = worker::table_bytes(table) > TRUNCATE_ABOVE_BYTES
                    && !LockTable::read().others_use(table);
                if truncates { "SKIP_LOCKED" } else { "SKIP_LOCKED, TRUNCATE false" }
            }))
        })?;
        if let Some(options) = options {
            worker::vacuum(&format!("VACUUM ({options}) {name}"));
        }
    }
    Ok(())
}

impl Host for Yielding {
    fn threads(&self) -> usize {
        Work::Maintenance.threads()
    }

    fn memory_bytes(&self) -> usize {
        Work::Maintenance.memory_bytes()
    }

    fn poll(&self) -> Result<()> {
        if self.looked.get().elapsed() >= LOOK_EVERY {
            let locks = LockTable::read();
            if locks.waits_for_us() || locks.wants_database_alone() {
                return Err(Error::new(ErrorKind::Canceled, "the merge gave way"));
            }
            self.looked.set(Instant::now());
        }
        Work::Maintenance.poll()
    }

    fn scratch(&self) -> Result<Box<dyn Scratch>> {
        Work::Maintenance.scratch()
    }
}

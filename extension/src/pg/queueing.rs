//! Taking a strong lock without making a queue form behind the wait for it.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use pgpsi_core::{ErrorKind, Result};
use pgrx::{PgTryBuilder, pg_sys};

use super::attempt::attempt;
use super::{Lock, Oid, worker};

/// How long it stays in the lock's queue at a time, with all later requests behind it.
const TURN_MILLISECONDS: i32 = 50;
/// Between turns, so that those who had to wait get most of the time.
const PAUSE: Duration = Duration::from_millis(200);

/// Takes the lock, and holds others up for no more than a moment while it waits.
///
/// It waits for the present holders' transactions to end, which blocks nobody and is subject to
/// `lock_timeout` and the deadlock check. Then it queues briefly, in case newer holders overlap.
pub fn acquire_politely(lock: Lock, relation: Oid) -> Result<()> {
    while !lock.try_acquire(relation) {
        wait_for_holders(lock, relation);
        match attempt(|| {
            queue_briefly(lock, relation);
            Ok(())
        }) {
            Err(error) if error.kind() == ErrorKind::Canceled => return Err(error),
            Err(_) => worker::sleep(PAUSE),
            Ok(()) => break,
        }
    }
    Ok(())
}

fn wait_for_holders(lock: Lock, relation: Oid) {
    // SAFETY: the tag is well formed, and the database was set when the backend connected.
    unsafe {
        let tag = pg_sys::LOCKTAG {
            locktag_field1: pg_sys::MyDatabaseId.to_u32(),
            locktag_field2: relation.to_u32(),
            locktag_field3: 0,
            locktag_field4: 0,
            locktag_type: pg_sys::LockTagType::LOCKTAG_RELATION as u8,
            locktag_lockmethodid: pg_sys::DEFAULT_LOCKMETHOD as u8,
        };
        pg_sys::WaitForLockers(tag, lock as i32, false);
    }
}

/// Raises an error if its turn runs out.
fn queue_briefly(lock: Lock, relation: Oid) {
    // SAFETY: only this thread uses the setting, which is put back also after an error.
    unsafe {
        let usual = pg_sys::LockTimeout;
        pg_sys::LockTimeout = TURN_MILLISECONDS;
        PgTryBuilder::new(AssertUnwindSafe(|| lock.acquire(relation)))
            .finally(|| pg_sys::LockTimeout = usual)
            .execute();
    }
}

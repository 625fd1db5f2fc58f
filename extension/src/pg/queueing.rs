//! Taking a strong lock without making a queue form behind the wait for it.

use std::panic::AssertUnwindSafe;
use std::time::{Duration, Instant};

use pgpsi_core::{Condition, ErrorKind, Result};
use pgrx::{PgTryBuilder, pg_sys};

use super::attempt::attempt;
use super::{Lock, Oid, call, catalog, session, worker};

/// How long it stays in the lock's queue at a time, with all later requests behind it.
const TURN_MILLISECONDS: i32 = 50;
/// After so many turns in vain they become twice as long, since some table may never be free of
/// longer transactions.
const TURNS_OF_ONE_LENGTH: i32 = 20;
/// Between turns, so that those who had to wait get most of the time.
const PAUSE: Duration = Duration::from_millis(200);

/// Takes the lock, and holds others up for no more than a moment while it waits.
///
/// It waits for the present holders' transactions to end, which blocks nobody and is subject to
/// the deadlock check. Then it queues briefly, in case newer holders overlap. `lock_timeout`
/// counts from the start of all that.
pub fn acquire_politely(lock: Lock, relation: Oid) -> Result<()> {
    // SAFETY: reads a setting.
    let limit = Duration::from_millis(unsafe { pg_sys::LockTimeout } as u64);
    let started = Instant::now();
    for turn in 0.. {
        if lock.try_acquire(relation) {
            break;
        }
        if !limit.is_zero() && started.elapsed() >= limit {
            // This raises PostgreSQL's own error for the time-out.
            queue_for(1, lock, relation);
            break;
        }
        if turn == TURNS_OF_ONE_LENGTH {
            let message =
                format!("table \"{}\" always has open writers", catalog::name_of(relation));
            let detail =
                "New writers will be held up for longer and longer, until the open ones end.";
            call::inform(&Condition::Notice.error(message).with_detail(detail));
        }
        wait_for_holders(lock, relation);
        match attempt(|| {
            queue_for(TURN_MILLISECONDS << (turn / TURNS_OF_ONE_LENGTH).min(16), lock, relation);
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
fn queue_for(milliseconds: i32, lock: Lock, relation: Oid) {
    // SAFETY: only this thread uses the setting, which is put back also after an error.
    unsafe {
        let usual = pg_sys::LockTimeout;
        pg_sys::LockTimeout = milliseconds;
        PgTryBuilder::new(AssertUnwindSafe(|| lock.acquire(relation)))
            .finally(|| pg_sys::LockTimeout = usual)
            .execute();
    }
    // The time may have run out just as the lock was granted, and that error must come now.
    session::check_for_interrupts();
}

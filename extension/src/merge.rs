//! Folding the log into the blocks: on request, and by a background worker when it is due.

use std::cell::RefCell;
use std::time::Duration;

use pgpsi::store::{self, Index};
use pgpsi::{Error, ErrorKind, Result};

use crate::host::Work;
use crate::index::OpenIndex;
use crate::pg::hooks::Stage;
use crate::pg::metapage::{self, MergeHint};
use crate::pg::relation::{Activity, ActivityLock};
use crate::pg::{Call, Lock, Oid, Relation, Snapshot, Value, catalog, session, worker};
use crate::schema::Schema;
use crate::storage::{self, Storage};

const RETRY_AFTER: Duration = Duration::from_millis(100);
const MOST_TRIES: usize = 600;

thread_local! {
    /// How many changes this transaction has logged for each index.
    static LOGGED: RefCell<Vec<(Oid, u64)>> = const { RefCell::new(Vec::new()) };
}

/// `psi.merge`
pub fn merge_now(call: &Call) -> Result<Option<Value>> {
    let open = OpenIndex::lock_as_owner(call.required(0, "index")?.oid())?;
    session::require_writable(c"psi.merge");
    storage::write_lock(open.oid()).acquire();
    let index = open.metadata()?.index;
    if let Some(defect) = open.defect(&index) {
        return Err(open.needs_reindex(defect));
    }
    // A nested write may have logged the removal of a row whose insertion is still to be logged.
    open.require_settled()?;
    merge(&open, &index).map(|()| Some(Value::void()))
}

/// The hint for an index of that many keys whose log is empty.
pub fn first_hint(keys: u64) -> MergeHint {
    MergeHint { changes: 0, threshold: (keys / 100).clamp(1024, 1 << 16) }
}

pub fn count_changes(index: Oid, count: u64) {
    LOGGED.with_borrow_mut(|logged| match logged.iter_mut().find(|(known, _)| *known == index) {
        Some((_, total)) => *total += count,
        None => logged.push((index, count)),
    });
}

/// Launches a worker for each index that this transaction's changes have made due.
pub fn transaction_ending(stage: Stage) {
    let mut logged = LOGGED.take();
    match stage {
        Stage::BeforeCommit | Stage::BeforePrepare => {
            logged.retain(|&(index, count)| add_to_hint(index, count).unwrap_or(false));
            LOGGED.set(logged);
        }
        Stage::Committed => {
            logged.iter().for_each(|(index, _)| worker::launch(c"psi merge", *index))
        }
        Stage::Abandoned => {}
    }
}

/// The background worker.
///
/// It never waits for a lock while it holds another, so it cannot deadlock with a user.
pub fn merge_in_background(index: Oid) -> Result<()> {
    // One waiting worker is enough, since its merge will take in all that is committed by then.
    let waiting = ActivityLock { relation: index, activity: Activity::WaitingToMerge };
    if !worker::transaction(|| Ok(waiting.try_acquire_for_session()))? {
        return Ok(());
    }
    for _ in 0..MOST_TRIES {
        let is_done = worker::transaction(|| {
            let Some((schema, table)) = Schema::find().zip(catalog::table_of_index(index)) else {
                return Ok(true);
            };
            let is_free = [table, index].into_iter().all(|oid| Lock::AccessShare.try_acquire(oid))
                && storage::write_lock(index).try_acquire();
            if is_free {
                waiting.release_for_session();
                OpenIndex::lock(schema, index).map_or(Ok(()), |open| merge_if_sound(&open))?;
            }
            Ok(is_free)
        })?;
        if is_done {
            break;
        }
        worker::sleep(RETRY_AFTER);
    }
    Ok(())
}

fn merge_if_sound(open: &OpenIndex) -> Result<()> {
    let index = open.metadata()?.index;
    if open.defect(&index).is_some() { Ok(()) } else { merge(open, &index) }
}

/// The caller holds the storage's write lock.
fn merge(open: &OpenIndex, index: &Index) -> Result<()> {
    metapage::update_hint(&open.relation, |hint| hint.changes = 0);
    // Under REPEATABLE READ, later queries of this transaction see these blocks beside its own
    // snapshot's, so the merge must work from that snapshot too.
    session::next_command();
    let snapshot = Snapshot::of_transaction();
    open.check_snapshot(index, &snapshot)?;
    let build = |snapshot| storage::find_build(open.schema, open.oid(), snapshot);
    if build(&snapshot) != build(&Snapshot::latest()) {
        let message = format!(
            "index \"{}\" was merged after this transaction's snapshot",
            open.relation.name()
        );
        return Err(Error::new(ErrorKind::Changed, message).with_hint("Retry the transaction."));
    }
    let mut storage = Storage::for_writing(open.schema, open.oid(), &snapshot);
    if storage.pending()? > 0 {
        let keys = store::merge(index, &mut storage, &Work::Maintenance)?.keys;
        storage.record_merge();
        metapage::update_hint(&open.relation, |hint| hint.threshold = first_hint(keys).threshold);
    }
    Ok(())
}

/// Whether the count passed a multiple of the threshold. So if no worker could be had at one,
/// the next tries again.
fn add_to_hint(index: Oid, count: u64) -> Option<bool> {
    // The lock is already held, unless a savepoint took it away along with the changes.
    let index = Lock::AccessShare
        .try_acquire(index)
        .then(|| Relation::open(index, Lock::AccessShare))??;
    metapage::update_hint(&index, |hint| {
        let (before, threshold) = (hint.changes, hint.threshold.max(1));
        hint.changes = before.saturating_add(count);
        before / threshold < hint.changes / threshold
    })
}

//! Folding the log into the blocks, and deciding when that is due.

use std::cell::RefCell;

use pgpsi_core::host::Host;
use pgpsi_core::store::{self, Depth, Layout, StoredIndex};
use pgpsi_core::{Error, ErrorKind, Result};

use crate::host::Work;
use crate::index::storage::{self, Storage};
use crate::index::{OpenIndex, backlog};
use crate::pg::attempt::attempt;
use crate::pg::hooks::Stage;
use crate::pg::{
    Call, Lock, MergeHint, Oid, Relation, Snapshot, Value, call, catalog, metapage, session,
};
use crate::schema::Schema;

/// At so many times the threshold, a writer that can get no worker merges by itself.
const OVERDUE: u64 = 8;
/// While an old snapshot keeps replaced blocks from being vacuumed, each so many bytes of them
/// add one threshold to the interval between merges, up to [`MOST_SPACING`] in all.
const PINNED_STEP_BYTES: u64 = 256 << 20;
const MOST_SPACING: u64 = 8;

thread_local! {
    /// How many changes this transaction has logged for each index.
    static LOGGED: RefCell<Vec<(Oid, u64)>> = const { RefCell::new(Vec::new()) };
    /// The indexes that this transaction has made due, once it is ending.
    static DUE: RefCell<Vec<Oid>> = const { RefCell::new(Vec::new()) };
}

#[derive(Default)]
pub struct Merged {
    /// Whether a vacuum could now remove what earlier merges replaced.
    pub frees_space: bool,
}

/// `psi.merge`
pub fn merge_now(call: &Call) -> Result<Option<Value>> {
    let open = OpenIndex::lock_as_owner(call.required(0, "index")?.oid())?;
    session::require_writable(c"psi.merge");
    storage::write_lock(open.oid()).acquire();
    let index = open.metadata()?.index;
    if let Some(defect) = open.storage_defect(&index) {
        return Err(open.needs_reindex(defect));
    }
    // A nested write may have logged the removal of a row whose insertion is still to be logged.
    open.require_settled()?;
    with_count_taken(&open, || merge(&open, &index, Depth::Whole, &Work::Maintenance))?;
    Ok(Some(Value::void()))
}

/// A merge that nobody asked for. The caller holds the storage's write lock.
pub fn merge_if_sound(index: Oid, host: &dyn Host) -> Result<Merged> {
    let Some(open) = Schema::find().and_then(|schema| OpenIndex::lock(schema, index)) else {
        return Ok(Merged::default());
    };
    with_count_taken(&open, || {
        let index = open.metadata()?.index;
        if open.storage_defect(&index).is_some() {
            Ok(Merged::default())
        } else {
            merge(&open, &index, Depth::Due, host)
        }
    })
}

/// The warning for a merge that nobody asked for.
pub fn failure(index: Oid, cause: &Error) -> Error {
    let name = catalog::name_of(index);
    let warning = Error::new(cause.kind(), format!("could not merge index \"{name}\": {cause}"));
    cause.hint().into_iter().fold(warning, Error::with_hint)
}

/// The hint for an index of that many keys whose log is empty.
pub fn first_hint(layout: &Layout, keys: u64) -> MergeHint {
    MergeHint { threshold: store::merge_threshold(layout, keys) as u32, ..MergeHint::default() }
}

pub fn is_due(index: Oid) -> bool {
    let due = |index: Relation| {
        metapage::read_hint(&index).map(|hint| hint.changes >= hint.threshold.into())
    };
    open_if_free(index).and_then(due).unwrap_or(false)
}

pub fn count_changes(index: Oid, count: u64) {
    LOGGED.with_borrow_mut(|logged| match logged.iter_mut().find(|(known, _)| *known == index) {
        Some((_, total)) => *total += count,
        None => logged.push((index, count)),
    });
}

/// Launches a worker for each index that this transaction's changes have made due.
pub fn transaction_ending(stage: Stage) -> Result<()> {
    let logged = LOGGED.take();
    match stage {
        Stage::BeforeCommit | Stage::BeforePrepare => {
            logged.into_iter().try_for_each(|(index, count)| add_to_hint(index, count))
        }
        // Nothing of ours runs at COMMIT PREPARED, so preparing gets earlier changes merged.
        Stage::Committed | Stage::Abandoned => {
            DUE.take().into_iter().for_each(|index| _ = backlog::launch_merge(index));
            Ok(())
        }
    }
}

/// An index is due whenever its count passes a multiple of the threshold. So if no worker could
/// be had at one, the next tries again.
fn add_to_hint(index: Oid, count: u64) -> Result<()> {
    let add = |hint: &mut MergeHint| {
        let (before, threshold) = (hint.changes, u64::from(hint.threshold.max(1)));
        hint.changes = before.saturating_add(count);
        (before / threshold, hint.changes / threshold)
    };
    // The lock is already held, unless a savepoint took it away along with the changes.
    let Some(relation) = open_if_free(index) else { return Ok(()) };
    let multiples = metapage::update_hint(&relation, add);
    let Some((before, after)) = multiples.filter(|(before, after)| before < after) else {
        if backlog::is_forgotten(&relation) {
            DUE.with_borrow_mut(|due| due.push(index));
        }
        return Ok(());
    };
    drop(relation);
    if before > 0 && after >= OVERDUE && !backlog::launch_merge(index) && merge_in_commit(index)? {
        return Ok(());
    }
    DUE.with_borrow_mut(|due| due.push(index));
    Ok(())
}

/// Whether it merged. Only a cancel fails the commit.
fn merge_in_commit(index: Oid) -> Result<bool> {
    // Reading the log would conflict with every other serializable writer.
    if session::is_serializable() || !storage::write_lock(index).try_acquire() {
        return Ok(false);
    }
    match attempt(|| merge_if_sound(index, &Work::Maintenance).map(drop)) {
        Ok(()) => return Ok(true),
        Err(error) if error.kind() == ErrorKind::Canceled => return Err(error),
        Err(error) if error.kind() == ErrorKind::Changed => {}
        Err(error) => call::warn(&failure(index, &error)),
    }
    Ok(false)
}

fn open_if_free(index: Oid) -> Option<Relation> {
    let is_ours = || Schema::find().is_some_and(|schema| schema.is_psi_index(index));
    (Lock::AccessShare.try_acquire(index) && is_ours())
        .then(|| Relation::open(index, Lock::AccessShare))?
}

/// Counts afresh from the start of `merge`. The count goes back only if trying again can help,
/// so a damaged index is tried once for each threshold of changes.
fn with_count_taken(open: &OpenIndex, merge: impl FnOnce() -> Result<Merged>) -> Result<Merged> {
    let taken = metapage::update_hint(&open.relation, |hint| {
        hint.tried_since = session::server_start();
        std::mem::take(&mut hint.changes)
    });
    merge().inspect_err(|error| {
        if matches!(error.kind(), ErrorKind::Canceled | ErrorKind::Changed) {
            metapage::update_hint(&open.relation, |hint| {
                hint.changes = hint.changes.saturating_add(taken.unwrap_or(0));
                hint.tried_since = 0;
            });
        }
    })
}

/// The caller holds the storage's write lock.
fn merge(open: &OpenIndex, index: &StoredIndex, depth: Depth, host: &dyn Host) -> Result<Merged> {
    // Under REPEATABLE READ, later queries of this transaction see these blocks beside its own
    // snapshot's, so the merge must work from that snapshot too.
    storage::hold(open.schema);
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
    let has_pending = storage.has_pending();
    let keys = store::merge(index, &mut storage, depth, host)?.keys;
    metapage::update_hint(&open.relation, |hint| hint.tried_since = 0);
    if !has_pending && storage.written_bytes() == 0 {
        return Ok(Merged::default());
    }
    storage.record_merge(host)?;
    Ok(schedule_next(open, store::merge_threshold(&index.layout, keys), storage.written_bytes()))
}

fn schedule_next(open: &OpenIndex, threshold: u64, replaced_bytes: u64) -> Merged {
    let oldest = metapage::read_hint(&open.relation).map_or(0, |hint| hint.oldest_merge);
    let blocks = Relation::open(open.schema.blocks().oid(), Lock::AccessShare);
    let frees_space = blocks.is_some_and(|blocks| blocks.is_past_every_snapshot(oldest));
    let this_merge = session::assign_transaction_id();
    metapage::update_hint(&open.relation, |hint| {
        (hint.oldest_merge, hint.pinned_bytes) = match frees_space {
            true => (this_merge, 0),
            false => (oldest, hint.pinned_bytes.saturating_add(replaced_bytes)),
        };
        let spacing = (1 + hint.pinned_bytes / PINNED_STEP_BYTES).min(MOST_SPACING);
        hint.threshold = (spacing * threshold) as u32;
    });
    Merged { frees_space }
}

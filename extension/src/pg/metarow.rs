//! What a partitioned index, which has no file, has in place of a metapage: a row of `psi.secrets`.
//!
//! That is a materialized view that is never populated, so that no dump or publication reads it.
//! No query of it can be planned, and its rows bypass logical decoding. As with a page, a reader
//! gets the latest version at any isolation level, and the hint is changed in place.

use std::sync::OnceLock;

use pgpsi_core::{Condition, Result};
use pgrx::pg_sys::{self, Oid};
use zeroize::Zeroizing;

use super::call::enter;
use super::table::{DirectTable, Where};
use super::{Call, Lock, MergeHint, Relation, Snapshot, Value, catalog, session};

const INDEX: i16 = 1;
const HINT: i16 = 2;
const BYTES: i16 = 3;

static NEXT_HOOK: OnceLock<pg_sys::get_relation_info_hook_type> = OnceLock::new();

unsafe extern "C-unwind" {
    fn SetMatViewPopulatedState(view: pg_sys::Relation, is_populated: bool);
}

/// The materialized view, if the extension is installed.
pub fn relation() -> Option<Oid> {
    catalog::relation_in(catalog::access_method(c"psi")?.1, "secrets")
}

/// Being unpopulated is not enough: under `EXPLAIN ANALYZE CREATE TABLE AS ... WITH NO DATA`,
/// PostgreSQL skips that check and still runs a writing `WITH` query.
pub fn forbid_scans() {
    // SAFETY: the callback is static, and the library is never unloaded.
    unsafe {
        NEXT_HOOK.get_or_init(|| pg_sys::get_relation_info_hook);
        pg_sys::get_relation_info_hook = Some(planning_scan);
    }
}

/// `psi.load_library`
pub fn load_library(_: &Call) -> Result<Option<Value>> {
    Ok(Some(true.into()))
}

unsafe extern "C-unwind" fn planning_scan(
    root: *mut pg_sys::PlannerInfo,
    scanned: Oid,
    is_parent: bool,
    info: *mut pg_sys::RelOptInfo,
) {
    if let Some(Some(next)) = NEXT_HOOK.get() {
        // SAFETY: passes the call on unchanged, from a frame that holds nothing.
        unsafe { next(root, scanned, is_parent, info) };
    }
    enter(|| {
        // An index build plans too, with a stand-in for a query that has no FROM clause.
        // SAFETY: the planner always has a query, and the look-up tolerates a missing relation.
        let is_queried_view = unsafe {
            !(*(*root).parse).jointree.is_null()
                && pg_sys::get_rel_relkind(scanned) as u8 == pg_sys::RELKIND_MATVIEW
        };
        match is_queried_view && relation() == Some(scanned) {
            true => Err(Condition::NotReady.error("cannot read psi.secrets")),
            false => Ok(()),
        }
    });
}

/// Replaces the index's row.
pub fn write(index: Oid, bytes: &[u8], hint: MergeHint) {
    seal();
    remove(index);
    // SAFETY: a hint is integers without padding.
    let hint: [u8; size_of::<MergeHint>()] = unsafe { std::mem::transmute(hint) };
    let row = [index.into(), hint[..].into(), bytes.into()];
    // PostgreSQL expects a snapshot for any insert into a table that can store values out of line.
    let _snapshot = Snapshot::latest();
    open(Lock::RowExclusive).insert_undecoded(&row.map(Some));
    session::next_command();
}

pub fn remove(index: Oid) {
    open(Lock::RowExclusive).delete(&Snapshot::latest(), &of(index));
    session::next_command();
}

/// Every index that has a row.
pub fn indexes() -> Vec<Oid> {
    open(Lock::AccessShare).collect(&Snapshot::latest(), &[], |row| row.value(INDEX).oid())
}

pub fn read(index: Oid) -> Option<Zeroizing<Vec<u8>>> {
    open(Lock::AccessShare)
        .last(&Snapshot::latest(), &of(index), |row| row.value(BYTES).to_vec().into())
}

pub fn read_hint(index: Oid) -> Option<MergeHint> {
    open(Lock::AccessShare).last(&Snapshot::latest(), &of(index), |row| {
        let bytes: [u8; size_of::<MergeHint>()] = row.value(HINT).bytes().try_into().ok()?;
        // SAFETY: any bytes are a valid hint.
        Some(unsafe { std::mem::transmute::<[u8; _], MergeHint>(bytes) })
    })?
}

pub fn update_hint<T>(index: Oid, update: impl FnOnce(&mut MergeHint) -> T) -> Option<T> {
    let mut update = Some(update);
    open(Lock::AccessShare).last(&Snapshot::latest(), &of(index), |row| {
        row.overwrite(HINT, |bytes| {
            let update = update.take().filter(|_| bytes.len() == size_of::<MergeHint>())?;
            let place = bytes.as_mut_ptr().cast::<MergeHint>();
            // SAFETY: the bytes are as many as a hint has, and any are valid.
            unsafe {
                let mut hint = place.read_unaligned();
                let result = update(&mut hint);
                place.write_unaligned(hint);
                Some(result)
            }
        })
    })?
}

/// Undoes what a `REFRESH` did while the event trigger that refuses it was off.
fn seal() {
    let open = |lock| relation().and_then(|view| Relation::open(view, lock));
    if open(Lock::AccessShare).is_some_and(|view| view.class().relispopulated)
        && let Some(view) = open(Lock::AccessExclusive)
    {
        // SAFETY: the materialized view is open and locked, and the closure holds nothing.
        unsafe { pg_sys::ffi::pg_guard_ffi_boundary(|| SetMatViewPopulatedState(view.0, false)) }
    }
}

fn open(lock: Lock) -> DirectTable {
    DirectTable::open(relation().expect("psi.secrets is missing"), None, lock)
}

fn of(index: Oid) -> [Where; 1] {
    [Where::Equal(INDEX, index.into())]
}

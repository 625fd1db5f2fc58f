//! The callbacks of an index access method that holds no tuples and serves no scans.

use std::ffi::{CStr, c_char};
use std::ptr;

use pgpsi_core::Result;
use pgrx::pg_sys::{self, Datum};

use super::call::enter;
use super::{Relation, Type, Value, allocate};

/// The parts that differ from doing nothing.
pub trait AccessMethod {
    /// The names of [`Progress::Phase`] 0, 1 and so on.
    const PHASES: &[&CStr];

    fn build(table: &Relation, index: &Relation) -> Result<RowCounts>;

    /// Judges the options of `CREATE INDEX` or `ALTER INDEX`, each given as `name=value`.
    fn check_options(options: &[String]) -> Result<()>;
}

#[derive(Clone, Copy, Default)]
pub struct RowCounts {
    pub scanned: u64,
    pub indexed: u64,
}

/// A figure of `pg_stat_progress_create_index`.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Progress {
    Phase = pg_sys::PROGRESS_CREATEIDX_SUBPHASE,
    BlocksTotal = pg_sys::PROGRESS_SCAN_BLOCKS_TOTAL,
    BlocksDone = pg_sys::PROGRESS_SCAN_BLOCKS_DONE,
    TuplesTotal = pg_sys::PROGRESS_CREATEIDX_TUPLES_TOTAL,
    TuplesDone = pg_sys::PROGRESS_CREATEIDX_TUPLES_DONE,
}

/// The number that PostgreSQL reports as it calls the access method.
const FIRST_PHASE: u64 = pg_sys::PROGRESS_CREATEIDX_SUBPHASE_INITIALIZE as u64;

impl Progress {
    pub fn report(self, value: u64) {
        let value = if matches!(self, Self::Phase) { FIRST_PHASE + value } else { value };
        // SAFETY: the parameter's number is one of PostgreSQL's own.
        unsafe { pg_sys::pgstat_progress_update_param(self as i32, value as i64) }
    }

    /// Shows a build that PostgreSQL itself has not started.
    pub fn of_build<T>(table: &Relation, index: &Relation, build: impl FnOnce() -> T) -> T {
        let figures = [
            (pg_sys::PROGRESS_CREATEIDX_COMMAND, pg_sys::PROGRESS_CREATEIDX_COMMAND_CREATE),
            (pg_sys::PROGRESS_CREATEIDX_INDEX_OID.to_u32(), index.oid().to_u32()),
            (
                pg_sys::PROGRESS_CREATEIDX_ACCESS_METHOD_OID.to_u32(),
                super::catalog::access_method_of(index.oid()).to_u32(),
            ),
            (pg_sys::PROGRESS_CREATEIDX_PHASE, pg_sys::PROGRESS_CREATEIDX_PHASE_BUILD),
        ];
        // SAFETY: the parameters' numbers are PostgreSQL's own, and an abort ends the command.
        unsafe {
            let command = pg_sys::ProgressCommandType::PROGRESS_COMMAND_CREATE_INDEX;
            pg_sys::pgstat_progress_start_command(command, table.oid());
            for (figure, value) in figures {
                pg_sys::pgstat_progress_update_param(figure as i32, value.into());
            }
            Self::Phase.report(0);
            let result = build();
            pg_sys::pgstat_progress_end_command();
            result
        }
    }
}

/// What the access method's handler returns.
pub fn routine<M: AccessMethod>() -> Value {
    let routine = pg_sys::IndexAmRoutine {
        type_: pg_sys::NodeTag::T_IndexAmRoutine,
        amcanmulticol: true,
        amcaninclude: true,
        amusemaintenanceworkmem: true,
        // It points to no tuple, so an update of its columns may still be heap-only.
        #[cfg(not(feature = "pg15"))]
        amsummarizing: true,
        ambuild: Some(build::<M>),
        ambuildempty: Some(build_empty),
        aminsert: Some(insert),
        ambulkdelete: Some(bulk_delete),
        amvacuumcleanup: Some(vacuum_cleanup),
        amcostestimate: Some(estimate_cost),
        amoptions: Some(parse_options::<M>),
        ambuildphasename: Some(phase_name::<M>),
        amvalidate: Some(validate_operator_class),
        ..Default::default()
    };
    Value::internal(allocate(routine))
}

/// Drops an index that the running statement has made.
pub fn drop_index(index: pg_sys::Oid) {
    let index = pg_sys::ObjectAddress {
        classId: pg_sys::RelationRelationId,
        objectId: index,
        objectSubId: 0,
    };
    let internal = pg_sys::PERFORM_DELETION_INTERNAL as i32;
    // SAFETY: takes its own locks.
    unsafe { pg_sys::performDeletion(&index, pg_sys::DropBehavior::DROP_RESTRICT, internal) };
    super::session::next_command();
}

/// An index's options, each as `name=value`.
pub fn options(index: &Relation) -> Vec<String> {
    let options = index.entry().rd_options;
    if options.is_null() {
        return Vec::new();
    }
    // SAFETY: the cache holds what `parse_options` returned. It is copied first, since any
    // catalog look-up may reload the entry and free it.
    unsafe { option_list(pg_sys::pg_detoast_datum_copy(options.cast()).into()) }
}

unsafe fn option_list(array: Datum) -> Vec<String> {
    // SAFETY: the caller passes a text[].
    let array = unsafe { Value::new(array, Type::new(pg_sys::TEXTARRAYOID, -1)) };
    array.elements().iter().flatten().map(|option| option.text().into_owned()).collect()
}

unsafe extern "C-unwind" fn build<M: AccessMethod>(
    table: pg_sys::Relation,
    index: pg_sys::Relation,
    // TRUNCATE may pass a dummy here, without the expressions and the predicate.
    _: *mut pg_sys::IndexInfo,
) -> *mut pg_sys::IndexBuildResult {
    enter(|| {
        // SAFETY: the caller holds both open.
        let (table, index) = unsafe { (Relation::borrowed(table), Relation::borrowed(index)) };
        let rows = M::build(&table, &index)?;
        let (heap_tuples, index_tuples) = (rows.scanned as f64, rows.indexed as f64);
        Ok(allocate(pg_sys::IndexBuildResult { heap_tuples, index_tuples }))
    })
}

/// The parsed form is the array itself.
unsafe extern "C-unwind" fn parse_options<M: AccessMethod>(
    array: Datum,
    validate: bool,
) -> *mut pg_sys::bytea {
    // SAFETY: PostgreSQL passes a text[], or null if there are no options.
    enter(|| unsafe {
        if array.is_null() {
            return Ok(ptr::null_mut());
        }
        if validate {
            M::check_options(&option_list(array))?;
        }
        Ok(pg_sys::pg_detoast_datum_copy(array.cast_mut_ptr()))
    })
}

unsafe extern "C-unwind" fn phase_name<M: AccessMethod>(phase: i64) -> *mut c_char {
    let name = (phase as u64).checked_sub(FIRST_PHASE).and_then(|p| M::PHASES.get(p as usize));
    name.map_or(ptr::null_mut(), |name| name.as_ptr().cast_mut())
}

/// Only unlogged tables need it, and an index on one never lasts until the commit.
unsafe extern "C-unwind" fn build_empty(_: pg_sys::Relation) {}

/// The row trigger does the work, since only it hears of deletes.
unsafe extern "C-unwind" fn insert(
    _: pg_sys::Relation,
    _: *mut Datum,
    _: *mut bool,
    _: pg_sys::ItemPointer,
    _: pg_sys::Relation,
    _: pg_sys::IndexUniqueCheck::Type,
    _: bool,
    _: *mut pg_sys::IndexInfo,
) -> bool {
    false
}

unsafe extern "C-unwind" fn bulk_delete(
    _: *mut pg_sys::IndexVacuumInfo,
    statistics: *mut pg_sys::IndexBulkDeleteResult,
    _: pg_sys::IndexBulkDeleteCallback,
    _: *mut std::ffi::c_void,
) -> *mut pg_sys::IndexBulkDeleteResult {
    statistics
}

unsafe extern "C-unwind" fn vacuum_cleanup(
    _: *mut pg_sys::IndexVacuumInfo,
    statistics: *mut pg_sys::IndexBulkDeleteResult,
) -> *mut pg_sys::IndexBulkDeleteResult {
    statistics
}

/// The planner insists on an estimate even for an index that it has no way to scan.
unsafe extern "C-unwind" fn estimate_cost(
    _: *mut pg_sys::PlannerInfo,
    _: *mut pg_sys::IndexPath,
    _: f64,
    startup: *mut pg_sys::Cost,
    total: *mut pg_sys::Cost,
    selectivity: *mut pg_sys::Selectivity,
    correlation: *mut f64,
    pages: *mut f64,
) {
    // SAFETY: the planner passes its own variables.
    unsafe {
        (*startup, *total) = (pg_sys::disable_cost, pg_sys::disable_cost);
        (*selectivity, *correlation, *pages) = (1.0, 0.0, 1.0);
    }
}

/// A class has neither operators nor functions that could be wrong.
unsafe extern "C-unwind" fn validate_operator_class(_: pg_sys::Oid) -> bool {
    true
}

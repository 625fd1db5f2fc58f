//! A table's rows, and what an index's definition makes of them.

use std::ffi::CStr;
use std::marker::PhantomData;
use std::ptr;

use pgpsi_core::Result;
use pgrx::pg_sys::{self, Oid};

use super::{Arena, Relation, Snapshot, Type, Value, cells, reach, session, text_form};

/// The settings under which a user's functions run for an index. They are all those on which a
/// built-in function's result, or the meaning of a body, depends.
const FIXED_SETTINGS: [(&CStr, &CStr); 17] = [
    // Under the caller's path, a writer could also have its own functions run as the owner.
    (c"search_path", c"pg_catalog, pg_temp"),
    (c"array_nulls", c"on"),
    (c"bytea_output", c"hex"),
    (c"DateStyle", c"ISO, MDY"),
    (c"default_text_search_config", c"pg_catalog.english"),
    (c"extra_float_digits", c"1"),
    (c"IntervalStyle", c"postgres"),
    (c"lc_monetary", c"C"),
    (c"lc_numeric", c"C"),
    (c"lc_time", c"C"),
    (c"quote_all_identifiers", c"off"),
    (c"standard_conforming_strings", c"on"),
    (c"TimeZone", c"UTC"),
    (c"timezone_abbreviations", c"Default"),
    (c"transform_null_equals", c"off"),
    (c"xmlbinary", c"base64"),
    (c"xmloption", c"content"),
];

/// A row of a user's table.
#[derive(Clone, Copy)]
pub struct TableRow<'a>(pub(super) *mut pg_sys::TupleTableSlot, pub(super) PhantomData<&'a ()>);

/// An index's columns and predicate, for as long as the memory context it was made in lasts.
pub struct Projection {
    columns: Vec<(Type, Source)>,
    /// Null if every row counts.
    predicate: *mut pg_sys::ExprState,
    /// Null if there is no code to run.
    context: *mut pg_sys::ExprContext,
    owner: Owner,
}

/// Whom an index's expressions and predicate run as, and under which settings.
struct Owner {
    role: Oid,
    /// If they use more than what is built in: those of [`FIXED_SETTINGS`] that are to be changed.
    settings: Option<Vec<(&'static CStr, &'static CStr)>>,
}

enum Source {
    Column(i16),
    Expression(*mut pg_sys::ExprState),
}

impl TableRow<'_> {
    /// The table's block that holds the row.
    pub fn block(self) -> u32 {
        // SAFETY: the slot holds a stored row.
        unsafe { pgrx::itemptr::item_pointer_get_block_number(&raw const (*self.0).tts_tid) }
    }
}

impl Owner {
    fn of_code(index: &Relation) -> Self {
        let settings = reach::has_users_code(index.oid()).then(|| {
            forget_callers_plans(index);
            let [path, others @ ..] = FIXED_SETTINGS;
            let differs = |&(name, value): &_| session::setting(name).as_deref() != Some(value);
            others.into_iter().filter(differs).chain([path]).collect()
        });
        Self { role: index.owner(), settings }
    }

    fn run<T>(&self, body: impl FnOnce() -> T) -> T {
        session::as_user(self.role, || {
            let Some(settings) = &self.settings else {
                return text_form::with_fixed_settings(false, body);
            };
            settings.iter().for_each(|(name, value)| session::set_for_nesting_level(name, value));
            body()
        })
    }

    /// The index's expressions, and the conditions of its predicate.
    fn plan(&self, index: &Relation) -> (*mut pg_sys::List, *mut pg_sys::List) {
        // SAFETY: the index is open, and both columns of its pg_index row are NULL or the text
        // of a node: a list of expressions, and one expression.
        unsafe {
            let texts = [pg_sys::Anum_pg_index_indexprs, pg_sys::Anum_pg_index_indpred].map(|at| {
                let cache = pg_sys::SysCacheIdentifier::INDEXRELID as i32;
                let (row, mut is_null) = (index.entry().rd_indextuple, false);
                let text = pg_sys::SysCacheGetAttr(cache, row, at as i16, &mut is_null);
                (!is_null).then(|| CStr::from_ptr(pg_sys::text_to_cstring(text.cast_mut_ptr())))
            });
            // In the cache's copies any caller may have inlined functions and folded constants,
            // under its own settings.
            let has_constant = |text: &&CStr| text.to_string_lossy().contains("{CONST");
            if self.settings.is_none() && !texts.iter().flatten().any(has_constant) {
                let expressions = pg_sys::RelationGetIndexExpressions(index.0);
                return (expressions, pg_sys::RelationGetIndexPredicate(index.0));
            }
            let [expressions, predicate] = texts.map(|text| {
                text.map_or(ptr::null_mut(), |text| {
                    pg_sys::expression_planner(pg_sys::stringToNode(text.as_ptr()).cast())
                })
            });
            (expressions.cast(), pg_sys::make_ands_implicit(predicate))
        }
    }
}

/// A function's cached plans hold constants that were read under some caller's settings. They are
/// made again when the search path changes, which it does not if ours is the function's too.
fn forget_callers_plans(index: &Relation) {
    // SAFETY: the call only counts, as it is given no room. Running plans are only marked as stale.
    unsafe {
        // That count is of `pg_catalog` and any others, but never of the temporary schema.
        let is_like_ours = pg_sys::fetch_search_path_array(ptr::null_mut(), 0) <= 1;
        if is_like_ours || reach::Reach::of_index(index.oid()).has_own_path {
            pg_sys::ResetPlanCache();
        }
    }
}

impl Projection {
    pub fn new(index: &Relation) -> Self {
        // SAFETY: a look at the index's own pg_index row.
        let is_set = |column: u32| unsafe {
            !pg_sys::heap_attisnull(index.entry().rd_indextuple, column as i32, ptr::null_mut())
        };
        if !is_set(pg_sys::Anum_pg_index_indexprs) && !is_set(pg_sys::Anum_pg_index_indpred) {
            let columns = index.column_sources().map(|(ty, c)| (ty, Source::Column(c))).collect();
            let owner = Owner { role: index.owner(), settings: None };
            return Self { columns, predicate: ptr::null_mut(), context: ptr::null_mut(), owner };
        }
        let owner = Owner::of_code(index);
        // SAFETY: both lists are planned copies, with one expression for each column whose
        // source is 0. Planning folds constants, so it already runs the owner's code.
        let (columns, predicate, context) = owner.run(|| unsafe {
            let (expressions, predicate) = owner.plan(index);
            let mut expressions = cells(expressions).iter();
            let mut source = |column| match column {
                0 => {
                    let expression = expressions.next().expect("an expression").ptr_value;
                    Source::Expression(pg_sys::ExecInitExpr(expression.cast(), ptr::null_mut()))
                }
                _ => Source::Column(column),
            };
            let columns = index.column_sources().map(|(ty, column)| (ty, source(column))).collect();
            let predicate = pg_sys::ExecInitQual(predicate, ptr::null_mut());
            (columns, predicate, pg_sys::CreateStandaloneExprContext())
        });
        Self { columns, predicate, context, owner }
    }

    pub fn types(&self) -> impl Iterator<Item = Type> {
        self.columns.iter().map(|(ty, _)| *ty)
    }

    /// The index's columns for a row of its table, unless the predicate leaves it out.
    pub fn apply(&self, row: TableRow) -> Option<Vec<Option<Value>>> {
        if self.context.is_null() {
            return Some(self.values(row));
        }
        // SAFETY: the states and the context are alive, and expect a row of this table.
        self.owner.run(|| unsafe {
            pg_sys::MemoryContextReset((*self.context).ecxt_per_tuple_memory);
            (*self.context).ecxt_scantuple = row.0;
            pg_sys::ExecQual(self.predicate, self.context).then(|| self.values(row))
        })
    }

    fn values(&self, row: TableRow) -> Vec<Option<Value>> {
        // SAFETY: each source yields a datum of its index column's type, in the row itself or
        // in the current memory context.
        let value = |(ty, source): &(Type, Source)| unsafe {
            let mut is_null = false;
            let datum = match *source {
                Source::Column(column) => pg_sys::slot_getattr(row.0, column.into(), &mut is_null),
                Source::Expression(state) => {
                    pg_sys::ExecEvalExpr(state, self.context, &mut is_null)
                }
            };
            (!is_null).then(|| Value::new(datum, *ty))
        };
        self.columns.iter().map(value).collect()
    }
}

/// Visits the rows that a snapshot sees, from the table's first block to its last.
pub fn scan(
    table: &Relation,
    snapshot: &Snapshot,
    mut visit: impl FnMut(TableRow) -> Result<()>,
) -> Result<()> {
    let arena = Arena::new();
    // SAFETY: the table and the snapshot outlive the scan, and a row is used only until the
    // next is fetched.
    unsafe {
        let slot = pg_sys::table_slot_create(table.0, ptr::null_mut());
        let scan =
            pg_sys::table_beginscan_strat(table.0, snapshot.0, 0, ptr::null_mut(), true, false);
        let forward = pg_sys::ScanDirection::ForwardScanDirection;
        let mut outcome = Ok(());
        while outcome.is_ok() && pg_sys::table_scan_getnextslot(scan, forward, slot) {
            session::check_for_interrupts();
            outcome = arena.scope(|| visit(TableRow(slot, PhantomData)));
        }
        pg_sys::table_endscan(scan);
        pg_sys::ExecDropSingleTupleTableSlot(slot);
        outcome
    }
}

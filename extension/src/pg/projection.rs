//! A table's rows, and what an index's definition makes of them.

use std::marker::PhantomData;
use std::ptr;

use pgpsi::Result;
use pgrx::pg_sys::{self, Oid};

use super::{Arena, Relation, Snapshot, Type, Value, catalog, cells, session};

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

/// Whom an index's expressions and predicate run as.
#[derive(Clone, Copy)]
struct Owner {
    role: Oid,
    /// Whether they use more than what is built in, and so may look names up as they run.
    has_own_code: bool,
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
    /// Under the caller's search path, a writer could have its own functions run as the owner.
    fn run<T>(self, body: impl FnOnce() -> T) -> T {
        session::as_user(self.role, || {
            if self.has_own_code {
                session::set_for_nesting_level(c"search_path", c"pg_catalog, pg_temp");
            }
            body()
        })
    }

    /// The index's expressions, and the conditions of its predicate.
    fn plan(self, index: &Relation) -> (*mut pg_sys::List, *mut pg_sys::List) {
        // SAFETY: the index is open, and both columns of its pg_index row are NULL or the text
        // of a node: a list of expressions, and one expression.
        unsafe {
            if !self.has_own_code {
                let expressions = pg_sys::RelationGetIndexExpressions(index.0);
                return (expressions, pg_sys::RelationGetIndexPredicate(index.0));
            }
            // Not the cache's copies, whose SQL functions may have been inlined by any caller.
            let planned = |column: u32| {
                let cache = pg_sys::SysCacheIdentifier::INDEXRELID as i32;
                let (row, mut is_null) = (index.entry().rd_indextuple, false);
                let text = pg_sys::SysCacheGetAttr(cache, row, column as i16, &mut is_null);
                if is_null {
                    return ptr::null_mut();
                }
                let node = pg_sys::stringToNode(pg_sys::text_to_cstring(text.cast_mut_ptr()));
                pg_sys::expression_planner(node.cast())
            };
            let predicate = pg_sys::make_ands_implicit(planned(pg_sys::Anum_pg_index_indpred));
            (planned(pg_sys::Anum_pg_index_indexprs).cast(), predicate)
        }
    }
}

impl Projection {
    pub fn new(index: &Relation) -> Self {
        // SAFETY: a look at the index's own pg_index row.
        let is_set = |column: u32| unsafe {
            !pg_sys::heap_attisnull(index.entry().rd_indextuple, column as i32, ptr::null_mut())
        };
        let mut owner = Owner { role: index.owner(), has_own_code: false };
        if !is_set(pg_sys::Anum_pg_index_indexprs) && !is_set(pg_sys::Anum_pg_index_indpred) {
            let columns = index.column_sources().map(|(ty, c)| (ty, Source::Column(c))).collect();
            return Self { columns, predicate: ptr::null_mut(), context: ptr::null_mut(), owner };
        }
        owner.has_own_code = catalog::depends_on_user_code(index.oid());
        // SAFETY: both lists are planned copies, with one expression for each column whose
        // source is 0. Planning folds constants, so it already runs the owner's code.
        owner.run(|| unsafe {
            let (expressions, predicate) = owner.plan(index);
            let mut expressions = cells(expressions).iter();
            let mut source = |column| match column {
                0 => {
                    let expression = expressions.next().expect("an expression").ptr_value;
                    Source::Expression(pg_sys::ExecInitExpr(expression.cast(), ptr::null_mut()))
                }
                _ => Source::Column(column),
            };
            Self {
                columns: index.column_sources().map(|(ty, column)| (ty, source(column))).collect(),
                predicate: pg_sys::ExecInitQual(predicate, ptr::null_mut()),
                context: pg_sys::CreateStandaloneExprContext(),
                owner,
            }
        })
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

//! Rows read and written directly, as PostgreSQL does with its catalogs.
//!
//! No privilege, row security or `search_path` takes part, and no trigger but those that
//! [`capture`] fires.

use std::ops::ControlFlow;

use pgpsi_core::{Error, ErrorKind, Result};
use pgrx::PgTupleDesc;
use pgrx::pg_sys::ScanDirection::{BackwardScanDirection, ForwardScanDirection};
use pgrx::pg_sys::{self, Datum, Oid};

use super::capture::{self, Write};
use super::{Arena, Lock, Relation, Snapshot, Type, Value, call, catalog, session};

/// A table, and the btree index through which it is searched, if any.
pub struct DirectTable {
    relation: Relation,
    index: Option<Relation>,
}

/// A condition on a column, which is numbered from 1.
#[derive(Clone, Copy)]
pub enum Where {
    Equal(i16, Value),
    /// For a `bigint` or a `timestamptz`.
    AtMost(i16, i64),
    /// Likewise.
    AtLeast(i16, i64),
}

/// A row that a scan has found.
pub struct Row<'a> {
    table: &'a DirectTable,
    tuple: pg_sys::HeapTuple,
}

impl DirectTable {
    pub fn open(table: Oid, index: Option<Oid>, lock: Lock) -> Self {
        // SAFETY: each returns an open relation of the right kind, or raises an error.
        unsafe {
            Self {
                relation: Relation(pg_sys::table_open(table, lock as i32)),
                index: index.map(|index| Relation(pg_sys::index_open(index, lock as i32))),
            }
        }
    }

    pub fn column_count(&self) -> usize {
        // SAFETY: an open relation has its descriptor.
        unsafe { (*self.relation.entry().rd_att).natts as usize }
    }

    /// Visits the matching rows.
    pub fn for_each(
        &self,
        snapshot: &Snapshot,
        conditions: &[Where],
        mut visit: impl FnMut(&Row) -> Result<()>,
    ) -> Result<()> {
        let arena = Arena::new();
        let step = |row: &Row| match arena.scope(|| visit(row)) {
            Ok(()) => ControlFlow::Continue(()),
            Err(error) => ControlFlow::Break(error),
        };
        self.scan(snapshot, conditions, step).map_or(Ok(()), Err)
    }

    /// Reads every matching row.
    pub fn collect<T>(
        &self,
        snapshot: &Snapshot,
        conditions: &[Where],
        mut read: impl FnMut(&Row) -> T,
    ) -> Vec<T> {
        let mut items = Vec::new();
        self.scan::<()>(snapshot, conditions, |row| {
            items.push(read(row));
            ControlFlow::Continue(())
        });
        items
    }

    /// Visits the matching rows in the order of the index, for as long as `visit` says so.
    pub fn visit_while(
        &self,
        snapshot: &Snapshot,
        conditions: &[Where],
        mut visit: impl FnMut(&Row) -> bool,
    ) {
        self.scan_in(ForwardScanDirection, snapshot, conditions, |row| match visit(row) {
            true => ControlFlow::Continue(()),
            false => ControlFlow::Break(()),
        });
    }

    /// Reads the matching row that comes last in the index.
    pub fn last<T>(
        &self,
        snapshot: &Snapshot,
        conditions: &[Where],
        mut read: impl FnMut(&Row) -> T,
    ) -> Option<T> {
        self.scan(snapshot, conditions, |row| ControlFlow::Break(read(row)))
    }

    pub fn delete(&self, snapshot: &Snapshot, conditions: &[Where]) {
        self.scan::<()>(snapshot, conditions, |row| {
            row.delete();
            ControlFlow::Continue(())
        });
    }

    pub fn insert(&self, values: &[Option<Value>]) {
        // SAFETY: the tuple has the table's shape, and the table's indexes are plain ones. After an
        // error, PostgreSQL puts the resource owner back itself.
        unsafe {
            let tuple = form_tuple(self.relation.entry().rd_att, values);
            // `COPY` pins one row type a thousand times in the statement's resource owner, whose
            // hash table then makes other pins slow.
            let owner = pg_sys::CurrentResourceOwner;
            pg_sys::CurrentResourceOwner = pg_sys::CurTransactionResourceOwner;
            pg_sys::CatalogTupleInsert(self.relation.0, tuple);
            pg_sys::CurrentResourceOwner = owner;
            capture::announce(&self.relation, Write::Insert(tuple));
        }
    }

    /// Inserts a row that logical decoding does not see, and that no index lists.
    pub(super) fn insert_undecoded(&self, values: &[Option<Value>]) {
        let (table, options) = (self.relation.0, pg_sys::HEAP_INSERT_NO_LOGICAL as i32);
        // SAFETY: the tuple has the table's shape.
        unsafe {
            let tuple = form_tuple(self.relation.entry().rd_att, values);
            let command = pg_sys::GetCurrentCommandId(true);
            pg_sys::heap_insert(table, tuple, command, options, std::ptr::null_mut());
        }
    }

    /// Goes backwards through the index, or else through the whole table.
    fn scan<T>(
        &self,
        snapshot: &Snapshot,
        conditions: &[Where],
        step: impl FnMut(&Row) -> ControlFlow<T>,
    ) -> Option<T> {
        self.scan_in(BackwardScanDirection, snapshot, conditions, step)
    }

    fn scan_in<T>(
        &self,
        direction: pg_sys::ScanDirection::Type,
        snapshot: &Snapshot,
        conditions: &[Where],
        mut step: impl FnMut(&Row) -> ControlFlow<T>,
    ) -> Option<T> {
        if catalog::was_rewritten_after(self.relation.oid(), snapshot) {
            call::raise(&rewritten());
        }
        let mut keys: Vec<_> = conditions.iter().map(|condition| condition.scan_key()).collect();
        let (table, count, keys) = (self.relation.0, keys.len() as i32, keys.as_mut_ptr());
        // SAFETY: the relations, the keys and the snapshot outlive the scan, and a tuple is used
        // only until the next is fetched.
        unsafe {
            let scan = match &self.index {
                Some(index) => {
                    pg_sys::systable_beginscan_ordered(table, index.0, snapshot.0, count, keys)
                }
                None => {
                    pg_sys::systable_beginscan(table, Oid::INVALID, false, snapshot.0, count, keys)
                }
            };
            let result = loop {
                session::check_for_interrupts();
                let tuple = match self.index {
                    Some(_) => pg_sys::systable_getnext_ordered(scan, direction),
                    None => pg_sys::systable_getnext(scan),
                };
                if tuple.is_null() {
                    break None;
                }
                if let ControlFlow::Break(result) = step(&Row { table: self, tuple }) {
                    break Some(result);
                }
            };
            match self.index {
                Some(_) => pg_sys::systable_endscan_ordered(scan),
                None => pg_sys::systable_endscan(scan),
            }
            result
        }
    }
}

impl Row<'_> {
    pub fn get(&self, column: i16) -> Option<Value> {
        // SAFETY: the tuple is one of this table's.
        unsafe { attribute(self.tuple, self.table.relation.entry().rd_att, column) }
    }

    /// A column that the table lacks until the extension has been updated.
    pub fn get_if_added(&self, column: i16) -> Option<Value> {
        (column as usize <= self.table.column_count()).then(|| self.get(column)).flatten()
    }

    /// A column that is declared `NOT NULL`.
    pub fn value(&self, column: i16) -> Value {
        self.get(column).expect("a column that is not null")
    }

    pub fn delete(&self) {
        // SAFETY: the tuple is one of this table's.
        unsafe {
            let mut place = (*self.tuple).t_self;
            pg_sys::CatalogTupleDelete(self.table.relation.0, &mut place);
            capture::announce(&self.table.relation, Write::Delete(place));
        }
    }

    /// Changes a `bytea` of plain storage where it lies, as a hint: outside the WAL and the
    /// transaction. The table must have been searched without an index.
    pub(super) fn overwrite<T>(&self, column: i16, change: impl FnOnce(&mut [u8]) -> T) -> T {
        let value = self.value(column);
        let bytes = value.bytes();
        let (start, length) = (bytes.as_ptr().cast_mut(), bytes.len());
        // SAFETY: the scan keeps the page pinned. The bytes are checked to lie in it, and are
        // changed under its exclusive lock.
        unsafe {
            let block = pgrx::itemptr::item_pointer_get_block_number(&(*self.tuple).t_self);
            let buffer = pg_sys::ReadBuffer(self.table.relation.0, block);
            let offset = start.addr().wrapping_sub(pg_sys::BufferGetPage(buffer).addr());
            assert!(offset.saturating_add(length) <= pg_sys::BLCKSZ as usize);
            pg_sys::LockBuffer(buffer, pg_sys::BUFFER_LOCK_EXCLUSIVE as i32);
            let result = change(std::slice::from_raw_parts_mut(start, length));
            pg_sys::MarkBufferDirtyHint(buffer, true);
            pg_sys::UnlockReleaseBuffer(buffer);
            result
        }
    }

    /// Replaces one column.
    pub fn set(&self, column: i16, value: Value) {
        let relation = &self.table.relation;
        // SAFETY: the new tuple has the table's shape, and takes the place of one of its rows.
        unsafe {
            let columns = 1..=(*relation.entry().rd_att).natts as i16;
            let values: Vec<_> =
                columns.map(|c| if c == column { Some(value) } else { self.get(c) }).collect();
            let tuple = form_tuple(relation.entry().rd_att, &values);
            let mut place = (*self.tuple).t_self;
            pg_sys::CatalogTupleUpdate(relation.0, &mut place, tuple);
            capture::announce(relation, Write::Update(place, tuple));
        }
    }
}

impl Where {
    fn scan_key(self) -> pg_sys::ScanKeyData {
        let (column, strategy, function, value) = match self {
            Self::AtMost(column, bound) => {
                (column, pg_sys::BTLessEqualStrategyNumber, pg_sys::F_INT8LE, bound.into())
            }
            Self::AtLeast(column, bound) => {
                (column, pg_sys::BTGreaterEqualStrategyNumber, pg_sys::F_INT8GE, bound.into())
            }
            Self::Equal(column, value) => {
                let function = match value.ty().oid {
                    pg_sys::INT2OID => pg_sys::F_INT2EQ,
                    pg_sys::INT8OID => pg_sys::F_INT8EQ,
                    pg_sys::NAMEOID => pg_sys::F_NAMEEQ,
                    pg_sys::OIDOID => pg_sys::F_OIDEQ,
                    _ => panic!("no equality for this type"),
                };
                (column, pg_sys::BTEqualStrategyNumber, function, value)
            }
        };
        let mut key = pg_sys::ScanKeyData::default();
        // SAFETY: fills in the key, with a built-in function for the value's type.
        unsafe {
            pg_sys::ScanKeyInit(&mut key, column, strategy as u16, function.into(), value.datum)
        };
        key
    }
}

/// The error for a snapshot that is older than a table's file. `pg_repack` copies rows as new ones,
/// so such a snapshot would miss some.
pub fn rewritten() -> Error {
    let message = "a table of pg_psi was rewritten after this transaction's snapshot";
    Error::new(ErrorKind::Changed, message).with_hint("Retry the transaction.")
}

/// # Safety
/// The tuple must have that shape.
pub(super) unsafe fn attribute(
    tuple: pg_sys::HeapTuple,
    shape: pg_sys::TupleDesc,
    column: i16,
) -> Option<Value> {
    // SAFETY: the column is checked to exist, and the descriptor gives its type.
    unsafe {
        let attributes = PgTupleDesc::from_pg_unchecked(shape);
        let attribute = attributes.get(column as usize - 1).expect("a column of the row");
        let mut is_null = false;
        let datum = pg_sys::heap_getattr(tuple, column.into(), shape, &mut is_null);
        (!is_null).then(|| Value::new(datum, Type::new(attribute.atttypid, attribute.atttypmod)))
    }
}

/// # Safety
/// The descriptor must be valid.
pub(super) unsafe fn form_tuple(
    shape: pg_sys::TupleDesc,
    values: &[Option<Value>],
) -> pg_sys::HeapTuple {
    const MOST_COLUMNS: usize = 32;
    let (mut datums, mut nulls) = ([Datum::null(); MOST_COLUMNS], [true; MOST_COLUMNS]);
    // SAFETY: there is a datum for each attribute, and each pointer is of its attribute's type.
    unsafe {
        let attributes = PgTupleDesc::from_pg_unchecked(shape);
        // An update of the extension may add columns under a session that has this library.
        assert!(values.len() <= attributes.len() && attributes.len() <= MOST_COLUMNS);
        for (position, (attribute, value)) in attributes.iter().zip(values).enumerate() {
            let Some(value) = value else { continue };
            assert!(attribute.attbyval || Type::new(attribute.atttypid, -1).oid == value.ty().oid);
            (datums[position], nulls[position]) = (value.datum, false);
        }
        pg_sys::heap_form_tuple(shape, datums.as_mut_ptr(), nulls.as_mut_ptr())
    }
}

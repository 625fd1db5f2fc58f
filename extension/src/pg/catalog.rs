//! Look-ups in PostgreSQL's catalogs that take no lock on the object in question.

use std::ptr;

use pgrx::pg_sys::SysCacheIdentifier::{self as Cache};
use pgrx::pg_sys::{self, Datum, Oid};

use super::table::{DirectTable, Where};
use super::{Lock, Snapshot, Type, Value, cells, encoding};

/// A relation's row in `pg_class`.
pub struct RelationInfo {
    pub oid: Oid,
    pub name: String,
    pub schema: Oid,
    pub owner: Oid,
    pub row_type: Oid,
    /// Whether the table or index has partitions in place of a file.
    pub is_partitioned: bool,
    pub is_partition: bool,
}

/// For messages; empty if the relation is gone.
pub fn name_of(oid: Oid) -> String {
    relation(oid).map(|info| info.name).unwrap_or_default()
}

pub fn relation(oid: Oid) -> Option<RelationInfo> {
    // SAFETY: that cache holds rows of pg_class, and a name ends in a zero.
    unsafe {
        cached(Cache::RELOID, oid, |row: &pg_sys::FormData_pg_class| RelationInfo {
            oid,
            name: encoding::from_c_string(row.relname.data.as_ptr()),
            schema: row.relnamespace,
            owner: row.relowner,
            row_type: row.reltype,
            is_partitioned: super::relation::is_partitioned(row),
            is_partition: row.relispartition,
        })
    }
}

/// The access method of a relation; invalid if it has none or does not exist.
pub fn access_method_of(relation: Oid) -> Oid {
    // SAFETY: that cache holds rows of pg_class.
    unsafe { cached(Cache::RELOID, relation, |row: &pg_sys::FormData_pg_class| row.relam) }
        .unwrap_or(Oid::INVALID)
}

/// The relations of that name, in every schema.
pub fn relations_named(name: &str) -> Vec<RelationInfo> {
    let by_name = Some(pg_sys::ClassNameNspIndexId.into());
    let classes = DirectTable::open(pg_sys::RelationRelationId, by_name, Lock::AccessShare);
    let named = Where::Equal(pg_sys::Anum_pg_class_relname as i16, Value::name(name));
    let oid = pg_sys::Anum_pg_class_oid as i16;
    let oids = classes.collect(&Snapshot::latest(), &[named], |row| row.value(oid).oid());
    oids.into_iter().filter_map(relation).collect()
}

pub fn relation_in(schema: Oid, name: &str) -> Option<Oid> {
    // SAFETY: a look-up by a C string.
    valid(unsafe { pg_sys::get_relname_relid(encoding::c_string(name), schema) })
}

/// The relation that the name means under the search path.
pub fn visible_relation(name: &str) -> Option<Oid> {
    // SAFETY: a look-up by a C string.
    valid(unsafe { pg_sys::RelnameGetRelid(encoding::c_string(name)) })
}

pub fn table_of_index(index: Oid) -> Option<Oid> {
    // SAFETY: a look-up that tolerates a missing index.
    valid(unsafe { pg_sys::IndexGetRelation(index, true) })
}

/// The table and the name that an index has at a snapshot.
pub fn index_at(index: Oid, snapshot: &Snapshot) -> Option<(Oid, String)> {
    let by_index = Some(pg_sys::IndexRelidIndexId.into());
    let indexes = DirectTable::open(pg_sys::IndexRelationId, by_index, Lock::AccessShare);
    let same = Where::Equal(pg_sys::Anum_pg_index_indexrelid as i16, index.into());
    let table = pg_sys::Anum_pg_index_indrelid as i16;
    let name = class_column_at(index, pg_sys::Anum_pg_class_relname, snapshot, |name| {
        name.text().into_owned()
    });
    indexes.last(snapshot, &[same], |row| row.value(table).oid()).zip(name)
}

/// Whether a locked table, other than a catalog, has been given another file since the snapshot.
pub fn was_rewritten_after(table: Oid, snapshot: &Snapshot) -> bool {
    if table.to_u32() < pg_sys::FirstNormalObjectId {
        return false;
    }
    // SAFETY: that cache holds rows of pg_class, and has one for a locked table.
    let (file, is_old) = unsafe {
        let tuple = pg_sys::SearchSysCache1(Cache::RELOID as i32, table.into());
        let file = (*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_class>(tuple)).relfilenode;
        let written_by = pg_sys::htup::HeapTupleHeaderGetXmin((*tuple).t_data);
        pg_sys::ReleaseSysCache(tuple);
        (file, pg_sys::TransactionIdPrecedes(written_by, (*snapshot.0).xmin))
    };
    !is_old
        && class_column_at(table, pg_sys::Anum_pg_class_relfilenode, snapshot, Value::oid)
            .is_some_and(|then| then != file)
}

fn class_column_at<T>(
    relation: Oid,
    column: u32,
    snapshot: &Snapshot,
    read: impl Fn(Value) -> T,
) -> Option<T> {
    let by_oid = Some(pg_sys::ClassOidIndexId.into());
    let classes = DirectTable::open(pg_sys::RelationRelationId, by_oid, Lock::AccessShare);
    let same = Where::Equal(pg_sys::Anum_pg_class_oid as i16, relation.into());
    classes.last(snapshot, &[same], |row| read(row.value(column as i16)))
}

pub fn column_number(table: Oid, name: &str) -> Option<i16> {
    // SAFETY: a look-up by a C string.
    Some(unsafe { pg_sys::get_attnum(table, encoding::c_string(name)) }).filter(|&at| at > 0)
}

/// Whether the event trigger exists, and yet would not fire. `false` outside a transaction.
pub fn is_event_trigger_off(name: &str) -> bool {
    // SAFETY: that cache holds rows of pg_event_trigger by name, and is read in a database.
    unsafe {
        if !pg_sys::IsTransactionState() || valid(pg_sys::MyDatabaseId).is_none() {
            return false;
        }
        let name = Value::name(name).datum;
        let state =
            cached(Cache::EVENTTRIGGERNAME, name, |row: &pg_sys::FormData_pg_event_trigger| {
                row.evtenabled as u8
            });
        state.is_some_and(|state| {
            state != pg_sys::TRIGGER_FIRES_ALWAYS
                || !pg_sys::IsUnderPostmaster
                || super::session::setting(c"event_triggers").is_some_and(|value| value == c"off")
        })
    }
}

pub fn column_types(index: Oid) -> Vec<Type> {
    // SAFETY: a look-up that tolerates a missing column.
    let types = (1..).map_while(|column| valid(unsafe { pg_sys::get_atttype(index, column) }));
    types.map(|ty| Type::new(ty, -1)).collect()
}

/// An access method, and the schema of its handler.
pub fn access_method(name: &std::ffi::CStr) -> Option<(Oid, Oid)> {
    // SAFETY: that cache holds rows of pg_am; the other look-ups tolerate what is missing.
    unsafe {
        let method = valid(pg_sys::get_am_oid(name.as_ptr(), true))?;
        let handler = cached(Cache::AMOID, method, |row: &pg_sys::FormData_pg_am| row.amhandler)?;
        Some((method, valid(pg_sys::get_func_namespace(handler))?))
    }
}

/// Whether a function is written in SQL. The planner inlines none in another language.
pub fn is_in_sql(function: Oid) -> bool {
    /// PostgreSQL's `SQLlanguageId`, which pgrx lacks.
    const SQL_LANGUAGE: u32 = 14;
    let language = |row: &pg_sys::FormData_pg_proc| row.prolang.to_u32();
    // SAFETY: that cache holds rows of pg_proc.
    unsafe { cached(Cache::PROCOID, function, language) == Some(SQL_LANGUAGE) }
}

/// A function that takes no arguments.
pub fn function_in(schema: Oid, name: &str) -> Option<Oid> {
    // SAFETY: the cache's three keys are a name, a vector of argument types and a schema.
    valid(unsafe {
        pg_sys::GetSysCacheOid(
            Cache::PROCNAMEARGSNSP as i32,
            pg_sys::Anum_pg_proc_oid as i16,
            Value::name(name).datum,
            pg_sys::buildoidvector(ptr::null(), 0).into(),
            schema.into(),
            Datum::null(),
        )
    })
}

pub fn schema(name: &str) -> Option<Oid> {
    // SAFETY: a look-up by a C string.
    valid(unsafe { pg_sys::get_namespace_oid(encoding::c_string(name), true) })
}

pub fn schema_name(schema: Oid) -> String {
    // SAFETY: returns a C string, or null if the schema is gone.
    unsafe { pg_sys::get_namespace_name(schema).as_ref().map(|name| encoding::from_c_string(name)) }
        .unwrap_or_default()
}

/// The name as it must be written in SQL.
pub fn quoted(name: &str) -> String {
    // SAFETY: takes and returns a C string.
    unsafe { encoding::from_c_string(pg_sys::quote_identifier(encoding::c_string(name))) }
}

/// The parts of a dotted name that is written as in SQL; `None` if it is not.
pub fn split_name(name: &str) -> Option<Vec<String>> {
    let mut parts = ptr::null_mut();
    // SAFETY: splits a private copy in place, into a list of C strings.
    unsafe {
        pg_sys::SplitIdentifierString(encoding::c_string(name), b'.' as _, &mut parts).then(|| {
            cells(parts).iter().map(|cell| encoding::from_c_string(cell.ptr_value.cast())).collect()
        })
    }
}

pub fn role(name: &str) -> Option<Oid> {
    // SAFETY: a look-up by a C string.
    valid(unsafe { pg_sys::get_role_oid(encoding::c_string(name), true) })
}

pub fn role_name(role: Oid) -> Option<String> {
    // SAFETY: returns a C string, or null if the role is gone.
    unsafe { pg_sys::GetUserNameFromId(role, true).as_ref().map(|n| encoding::from_c_string(n)) }
}

pub fn role_exists(role: Oid) -> bool {
    // SAFETY: nothing is read from the row.
    unsafe { cached(Cache::AUTHOID, role, |_: &()| ()) }.is_some()
}

/// `citext` has no fixed OID, but only a superuser can make a base type of that name.
pub(super) fn is_citext(ty: Oid) -> bool {
    // SAFETY: that cache holds rows of pg_type, and a name ends in a zero.
    unsafe {
        cached(Cache::TYPEOID, ty, |row: &pg_sys::FormData_pg_type| {
            std::ffi::CStr::from_ptr(row.typname.data.as_ptr()) == c"citext"
                && row.typtype as u8 == pg_sys::TYPTYPE_BASE
                && row.typlen == -1
        })
    }
    .unwrap_or(false)
}

fn valid(oid: Oid) -> Option<Oid> {
    (oid != Oid::INVALID).then_some(oid)
}

/// # Safety
/// The cache must have one key, of that type, and its rows must start with a `Form`.
unsafe fn cached<Form, T>(
    cache: Cache::Type,
    key: impl Into<Datum>,
    read: impl FnOnce(&Form) -> T,
) -> Option<T> {
    // SAFETY: the row is pinned until it is released.
    unsafe {
        let tuple = ptr::NonNull::new(pg_sys::SearchSysCache1(cache as i32, key.into()))?.as_ptr();
        let result = read(&*pg_sys::heap_tuple_get_struct(tuple));
        pg_sys::ReleaseSysCache(tuple);
        Some(result)
    }
}

/// The text as a string constant of SQL.
pub fn literal(text: &str) -> String {
    // SAFETY: takes and returns a C string.
    unsafe { encoding::from_c_string(pg_sys::quote_literal_cstr(encoding::c_string(text))) }
}

//! Foreign servers, user mappings and foreign tables, and waiting on their sockets.

use std::ffi::c_int;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr;

use pgpsi_core::Result;
use pgrx::pg_sys::{self, Oid, SysCacheIdentifier};

use super::{Type, Value, encoding, pointers, session, versions};

/// The options of one object, in their order.
#[derive(Clone, Default, PartialEq)]
pub struct Options(pub Vec<(String, String)>);

/// What a validator's options are for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Holder {
    Wrapper,
    Server,
    Mapping,
    Table,
    Column,
}

pub struct Server {
    pub oid: Oid,
    pub name: String,
    pub handler: Oid,
    pub options: Options,
}

pub struct Mapping {
    pub oid: Oid,
    pub options: Options,
}

pub struct ForeignTable {
    pub name: String,
    pub server: Oid,
    pub options: Options,
    pub columns: Vec<Column>,
}

pub struct Column {
    pub number: i16,
    pub name: String,
    pub ty: Type,
    pub collation: Oid,
    pub options: Options,
}

/// An `IMPORT FOREIGN SCHEMA` statement.
pub struct Import(pub(super) *mut pg_sys::ImportForeignSchemaStmt);

/// One of the file descriptors that a backend may open behind PostgreSQL's back.
pub struct Descriptor(());

impl Options {
    /// From the `text[]` that a validator is given.
    pub fn of_array(array: Value) -> Self {
        // SAFETY: the install script declares the argument as `text[]`.
        unsafe { Self::of_list(pg_sys::untransformRelOptions(array.datum)) }
    }

    /// # Safety
    /// The list must be of `DefElem`s.
    unsafe fn of_list(list: *mut pg_sys::List) -> Self {
        // SAFETY: each has a name, and `defGetString` returns a C string or raises an error.
        let read = |option: *mut pg_sys::DefElem| unsafe {
            let value = encoding::from_c_string(pg_sys::defGetString(option));
            (encoding::from_c_string((*option).defname), value)
        };
        // SAFETY: the caller vouches for the list.
        Self(unsafe { pointers(list) }.into_iter().map(read).collect())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(given, _)| given == name).map(|(_, value)| value.as_str())
    }
}

impl Holder {
    pub fn of_catalog(catalog: Oid) -> Self {
        match catalog {
            pg_sys::ForeignServerRelationId => Self::Server,
            pg_sys::UserMappingRelationId => Self::Mapping,
            pg_sys::ForeignTableRelationId => Self::Table,
            pg_sys::AttributeRelationId => Self::Column,
            _ => Self::Wrapper,
        }
    }
}

impl Server {
    pub fn get(oid: Oid) -> Self {
        // SAFETY: both look-ups return a filled structure or raise an error.
        unsafe {
            let server = &*pg_sys::GetForeignServer(oid);
            Self {
                oid,
                name: encoding::from_c_string(server.servername),
                handler: (*pg_sys::GetForeignDataWrapper(server.fdwid)).fdwhandler,
                options: Options::of_list(server.options),
            }
        }
    }

    /// Raises an error unless it exists and the current user has USAGE on it.
    pub fn usable(name: &str) -> Self {
        // SAFETY: catalog look-ups by a C string.
        unsafe {
            let name = encoding::c_string(name);
            let oid = pg_sys::get_foreign_server_oid(name, false);
            let verdict = versions::foreign_server_aclcheck(oid, session::user());
            pg_sys::aclcheck_error(verdict, pg_sys::ObjectType::OBJECT_FOREIGN_SERVER, name);
            Self::get(oid)
        }
    }

    /// The role's mapping or else PUBLIC's; raises an error if there is neither.
    pub fn mapping(&self, role: Oid) -> Mapping {
        // SAFETY: returns a filled structure or raises an error.
        unsafe {
            let mapping = &*pg_sys::GetUserMapping(role, self.oid);
            Mapping { oid: mapping.umid, options: Options::of_list(mapping.options) }
        }
    }
}

pub fn mapping_exists(mapping: Oid) -> bool {
    let (cache, unused) = (SysCacheIdentifier::USERMAPPINGOID as c_int, pg_sys::Datum::null());
    // SAFETY: that cache has one key, an OID.
    unsafe { pg_sys::SearchSysCacheExists(cache, mapping.into(), unused, unused, unused) }
}

impl ForeignTable {
    /// The table must be locked already.
    pub fn get(oid: Oid) -> Self {
        let lock = pg_sys::NoLock as c_int;
        // SAFETY: catalog look-ups; the descriptor is read while the relation is open.
        unsafe {
            let table = &*pg_sys::GetForeignTable(oid);
            let relation = pg_sys::relation_open(oid, lock);
            let shape = pgrx::PgTupleDesc::from_pg_unchecked((*relation).rd_att);
            let column = |attribute: &pg_sys::FormData_pg_attribute| Column {
                number: attribute.attnum,
                name: encoding::from_c_string(attribute.attname.data.as_ptr()),
                ty: Type::new(attribute.atttypid, attribute.atttypmod),
                collation: attribute.attcollation,
                options: Options::of_list(pg_sys::GetForeignColumnOptions(oid, attribute.attnum)),
            };
            let columns = shape.iter().filter(|field| !field.attisdropped).map(column).collect();
            let name = encoding::from_c_string((*(*relation).rd_rel).relname.data.as_ptr());
            pg_sys::relation_close(relation, lock);
            Self { name, server: table.serverid, options: Options::of_list(table.options), columns }
        }
    }
}

impl Import {
    pub fn remote_schema(&self) -> String {
        // SAFETY: the grammar sets it.
        unsafe { encoding::from_c_string((*self.0).remote_schema) }
    }

    pub fn options(&self) -> Options {
        // SAFETY: the grammar makes a list of `DefElem`s.
        unsafe { Options::of_list((*self.0).options) }
    }

    /// Whether `LIMIT TO` or `EXCEPT` lets a table of that name through.
    pub fn wants(&self, table: &str) -> bool {
        // SAFETY: takes a C string and the statement.
        unsafe { pg_sys::IsImportableForeignTable(encoding::c_string(table), self.0) }
    }
}

impl Descriptor {
    pub fn acquire() -> Option<Self> {
        // SAFETY: only counts.
        unsafe { pg_sys::AcquireExternalFD() }.then(|| Self(()))
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: only counts, and cannot fail.
        unsafe { pg_sys::ReleaseExternalFD() }
    }
}

/// The transport's wait in a backend. A cancel or a time-out leaves it by unwinding.
pub fn wait(socket: BorrowedFd, writing: bool) -> Result<()> {
    /// So that the caller gets to look at a deadline of its own.
    const LONGEST_MS: i64 = 250;
    let events = pg_sys::WL_LATCH_SET
        | pg_sys::WL_TIMEOUT
        | pg_sys::WL_EXIT_ON_PM_DEATH
        | pg_sys::WL_SOCKET_READABLE
        | if writing { pg_sys::WL_SOCKET_WRITEABLE } else { 0 };
    // SAFETY: the latch is this process's own, and the socket is open.
    unsafe {
        let latch = ptr::read(&raw const pg_sys::MyLatch);
        let (socket, why) = (socket.as_raw_fd(), pg_sys::PG_WAIT_EXTENSION);
        pg_sys::WaitLatchOrSocket(latch, events as c_int, socket, LONGEST_MS as _, why);
        pg_sys::ResetLatch(latch);
    }
    session::check_for_interrupts();
    Ok(())
}

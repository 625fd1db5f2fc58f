//! Roles: their attributes and settings, and the commands that change them.

use std::ptr;

use pgrx::pg_sys::{self, Oid};

use super::table::{DirectTable, Where};
use super::{Lock, Snapshot, allocate, cells, encoding, list_of, session};

/// Directly or not, and whether or not it inherits.
pub fn is_member(role: Oid, group: Oid) -> bool {
    // SAFETY: catalog look-ups.
    unsafe { pg_sys::is_member_of_role_nosuper(role, group) }
}

pub fn all() -> Vec<Oid> {
    let all = DirectTable::open(pg_sys::AuthIdRelationId, None, Lock::AccessShare);
    all.collect(&Snapshot::latest(), &[], |row| row.value(1).oid())
}

/// The role and all that [`is_member`] of it, with the role first.
pub fn members(group: Oid) -> Vec<Oid> {
    let others = all().into_iter().filter(|role| *role != group && is_member(*role, group));
    [group].into_iter().chain(others).collect()
}

pub fn may_replicate(role: Oid) -> bool {
    // SAFETY: a catalog look-up.
    unsafe { pg_sys::has_rolreplication(role) }
}

/// How many sessions it has open, in all databases.
pub fn sessions(role: Oid) -> i32 {
    // SAFETY: reads shared state under its lock.
    unsafe { pg_sys::CountUserBackends(role) }
}

/// The values that `ALTER ROLE` has given a setting, each with its database if it is for one.
pub fn settings(role: Oid, name: &str) -> Vec<(Option<String>, String)> {
    // pg_db_role_setting and its columns, which pgrx does not name.
    let stored = DirectTable::open(2964.into(), None, Lock::AccessShare);
    let (database, of_role, values) = (1, 2, 3);
    let rows = stored.collect(&Snapshot::latest(), &[Where::Equal(of_role, role.into())], |row| {
        let values = row.get(values)?.elements().into_iter().flatten();
        let mut values = values.map(|value| value.text().into_owned());
        let value = values.find_map(|v| Some(v.strip_prefix(name)?.strip_prefix('=')?.into()))?;
        // SAFETY: returns a C string, or null for no database.
        let database = unsafe {
            let name = pg_sys::get_database_name(row.value(database).oid());
            name.as_ref().map(|name| encoding::from_c_string(name))
        };
        Some((database, value))
    });
    rows.into_iter().flatten().collect()
}

/// A built-in setting's value in this session.
pub fn present_setting(name: &str) -> String {
    // SAFETY: takes and returns a C string, and raises an error for an unknown name.
    unsafe {
        encoding::from_c_string(pg_sys::GetConfigOption(encoding::c_string(name), false, false))
    }
}

/// The items of a list of libraries, as a setting holds it.
pub fn split_libraries(list: &str) -> Vec<String> {
    let mut items = ptr::null_mut();
    // SAFETY: splits a private copy into a list of C strings.
    unsafe {
        pg_sys::SplitDirectoriesString(encoding::c_string(list), b',' as _, &mut items);
        cells(items).iter().map(|cell| encoding::from_c_string(cell.ptr_value.cast())).collect()
    }
}

/// Runs a command as the current user.
pub fn run(command: &str) {
    // SAFETY: takes a C string. After an error the abort closes the connection.
    unsafe {
        pg_sys::SPI_connect();
        pg_sys::SPI_execute(encoding::c_string(command), false, 0);
        pg_sys::SPI_finish();
    }
    session::next_command();
}

/// Not by [`run`], whose errors quote the command.
pub fn set_password(role: &str, password: &str) {
    // SAFETY: builds the nodes that the parser makes of `ALTER ROLE ... PASSWORD`.
    unsafe {
        let role = allocate(pg_sys::RoleSpec {
            type_: pg_sys::NodeTag::T_RoleSpec,
            roletype: pg_sys::RoleSpecType::ROLESPEC_CSTRING,
            rolename: encoding::c_string(role),
            location: -1,
        });
        let password = pg_sys::makeString(encoding::c_string(password));
        let option = pg_sys::makeDefElem(encoding::c_string("password"), password.cast(), -1);
        let command = allocate(pg_sys::AlterRoleStmt {
            type_: pg_sys::NodeTag::T_AlterRoleStmt,
            role,
            options: list_of([option]),
            action: 1,
        });
        pg_sys::AlterRole(pg_sys::make_parsestate(ptr::null_mut()), command);
    }
    session::next_command();
}

/// Keeps the client's statement out of the log if `body` fails.
pub fn hiding_statement<T>(body: impl FnOnce() -> pgpsi_core::Result<T>) -> pgpsi_core::Result<T> {
    // SAFETY: the pointer may be null at any time, and is set anew for the next statement.
    unsafe {
        let statement = ptr::replace(&raw mut pg_sys::debug_query_string, ptr::null());
        body().inspect(|_| pg_sys::debug_query_string = statement)
    }
}

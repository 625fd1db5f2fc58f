//! The driver's calls of libpq, passed on to the copy that psycopg has loaded.
//!
//! So the wheel neither links to libpq nor carries one, and its own connections have the same
//! defaults and the same TLS as the caller's. The driver must call nothing that is missing here.

#![allow(unsafe_code, non_snake_case)]

use std::ffi::{CString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::OnceLock;

use pyo3::exceptions::PyImportError;
use pyo3::prelude::*;

type Pointer = *mut c_void;

const RTLD_LAZY: c_int = 1;

unsafe extern "C" {
    fn dlopen(path: *const c_char, flags: c_int) -> Pointer;
    fn dlsym(library: Pointer, name: *const c_char) -> Pointer;
}

static FUNCTIONS: OnceLock<Functions> = OnceLock::new();

/// `path` is that of libpq, or of a library that links to it.
#[pyfunction]
pub fn use_libpq(path: PathBuf) -> PyResult<()> {
    let name = CString::new(path.as_os_str().as_bytes())?;
    // SAFETY: the name is a C string, and psycopg has already loaded that library.
    let library = unsafe { dlopen(name.as_ptr(), RTLD_LAZY) };
    // SAFETY: the library is open, and is never closed.
    let found = (!library.is_null()).then(|| unsafe { Functions::find(library) }).flatten();
    let functions = found.ok_or_else(|| {
        PyImportError::new_err(format!(
            "pgpsi needs libpq 14 or later, and psycopg uses {}\n\
             HINT: pip install \"psycopg[binary]\" brings one.",
            path.display()
        ))
    })?;
    FUNCTIONS.get_or_init(|| functions);
    Ok(())
}

macro_rules! pass_on {
    ($($name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*) => {
        struct Functions {
            $($name: unsafe extern "C" fn($($type),*) $(-> $result)?,)*
        }

        impl Functions {
            /// # Safety
            /// `library` must be a handle from `dlopen` that stays open.
            unsafe fn find(library: Pointer) -> Option<Self> {
                Some(Self {
                    // SAFETY: the name is a C string, and libpq declares that function so.
                    $($name: unsafe {
                        type Function = unsafe extern "C" fn($($type),*) $(-> $result)?;
                        let name = concat!(stringify!($name), "\0").as_ptr().cast();
                        std::mem::transmute::<Pointer, Option<Function>>(dlsym(library, name))?
                    },)*
                })
            }
        }

        // Otherwise these could stand in for another libpq in the process, or that for these.
        $(std::arch::global_asm!(concat!(".hidden ", stringify!($name)));)*

        $(#[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) $(-> $result)? {
            let functions = FUNCTIONS.get().expect("importing pgpsi finds libpq");
            // SAFETY: the caller has kept libpq's rules for this function.
            unsafe { (functions.$name)($($argument),*) }
        })*
    };
}

pass_on! {
    PQcancel(key: Pointer, cause: Pointer, size: c_int) -> c_int;
    PQclear(result: Pointer);
    PQconndefaults() -> Pointer;
    PQconnectPoll(connection: Pointer) -> c_int;
    PQconnectStartParams(keywords: Pointer, values: Pointer, expands: c_int) -> Pointer;
    PQconnectionNeedsPassword(connection: Pointer) -> c_int;
    PQconnectionUsedPassword(connection: Pointer) -> c_int;
    PQconninfo(connection: Pointer) -> Pointer;
    PQconninfoFree(settings: Pointer);
    PQconsumeInput(connection: Pointer) -> c_int;
    PQenterPipelineMode(connection: Pointer) -> c_int;
    PQerrorMessage(connection: Pointer) -> Pointer;
    PQfinish(connection: Pointer);
    PQflush(connection: Pointer) -> c_int;
    PQfreeCancel(key: Pointer);
    PQfreemem(memory: Pointer);
    PQgetCancel(connection: Pointer) -> Pointer;
    PQgetResult(connection: Pointer) -> Pointer;
    PQgetlength(result: Pointer, row: c_int, column: c_int) -> c_int;
    PQgetvalue(result: Pointer, row: c_int, column: c_int) -> Pointer;
    PQhost(connection: Pointer) -> Pointer;
    PQhostaddr(connection: Pointer) -> Pointer;
    PQisBusy(connection: Pointer) -> c_int;
    PQnfields(result: Pointer) -> c_int;
    PQnotifies(connection: Pointer) -> Pointer;
    PQparameterStatus(connection: Pointer, name: Pointer) -> Pointer;
    PQpipelineSync(connection: Pointer) -> c_int;
    PQport(connection: Pointer) -> Pointer;
    PQresultErrorField(result: Pointer, code: c_int) -> Pointer;
    PQresultErrorMessage(result: Pointer) -> Pointer;
    PQresultStatus(result: Pointer) -> c_int;
    PQsendQueryParams(
        connection: Pointer, sql: Pointer, count: c_int, types: Pointer, values: Pointer,
        lengths: Pointer, formats: Pointer, result_format: c_int
    ) -> c_int;
    PQsetNoticeReceiver(connection: Pointer, receiver: Pointer, state: Pointer) -> Pointer;
    PQsetSingleRowMode(connection: Pointer) -> c_int;
    PQsetnonblocking(connection: Pointer, is_on: c_int) -> c_int;
    PQsocket(connection: Pointer) -> c_int;
    PQstatus(connection: Pointer) -> c_int;
    PQuser(connection: Pointer) -> Pointer;
}

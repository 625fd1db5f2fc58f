//! Work that may fail without failing its transaction.

use std::panic::AssertUnwindSafe;

use pgpsi_core::{Error, ErrorKind, Result};
use pgrx::pg_sys::panic::CaughtError;
use pgrx::{PgSqlErrorCode, PgTryBuilder, pg_sys};

/// Runs `body` in a subtransaction, which an error undoes. PostgreSQL's own errors are returned
/// too, so the caller must pass on one of the kind `Canceled`.
pub fn attempt(body: impl FnOnce() -> Result<()>) -> Result<()> {
    // SAFETY: as in PL/pgSQL's exception blocks: the error state is flushed before the rollback,
    // and the caller gets its memory context and resource owner back.
    unsafe {
        let (context, owner) = (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner);
        pg_sys::BeginInternalSubTransaction(std::ptr::null());
        let result = PgTryBuilder::new(AssertUnwindSafe(body))
            .catch_others(|caught| {
                pg_sys::MemoryContextSwitchTo(context);
                Err(error_of(&caught))
            })
            .execute();
        match result {
            Ok(()) => pg_sys::ReleaseCurrentSubTransaction(),
            Err(_) => pg_sys::RollbackAndReleaseCurrentSubTransaction(),
        }
        pg_sys::MemoryContextSwitchTo(context);
        pg_sys::CurrentResourceOwner = owner;
        result
    }
}

fn error_of(caught: &CaughtError) -> Error {
    let (CaughtError::PostgresError(report)
    | CaughtError::ErrorReport(report)
    | CaughtError::RustPanic { ereport: report, .. }) = caught;
    let is_cancel = report.sql_error_code() == PgSqlErrorCode::ERRCODE_QUERY_CANCELED;
    Error::new(if is_cancel { ErrorKind::Canceled } else { ErrorKind::Server }, report.message())
}

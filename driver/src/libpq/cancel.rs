//! Cancelling a connection's statement from another thread.

use std::ffi::c_int;
use std::ptr::NonNull;
use std::sync::Arc;

use pgpsi_core::{Error, ErrorKind, Result};

use super::{Libpq, text};

/// Cancels the statement that a connection's backend is running.
#[derive(Clone)]
pub struct Canceller(Arc<CancelKey>);

struct CancelKey(NonNull<pq_sys::PGcancel>);

// SAFETY: the object is a copy that shares nothing with its connection, and libpq only reads it.
unsafe impl Send for CancelKey {}
// SAFETY: as above.
unsafe impl Sync for CancelKey {}

impl Libpq {
    /// For cancelling from another thread, while this one uses the connection.
    pub fn canceller(&mut self) -> Option<Canceller> {
        let connection = self.connection.as_ref().ok()?;
        // SAFETY: the connection is valid, and the result is ours to free.
        let key = NonNull::new(unsafe { pq_sys::PQgetCancel(connection.raw()) })?;
        Some(Canceller(Arc::new(CancelKey(key))))
    }
}

impl Canceller {
    /// Returns once the server has the request.
    pub fn cancel(&self) -> Result<()> {
        let mut cause = [0; 256];
        // SAFETY: the object is valid, and the buffer's last byte stays zero.
        let cause = unsafe {
            if pq_sys::PQcancel(self.0.0.as_ptr(), cause.as_mut_ptr(), cause.len() as c_int - 1)
                == 1
            {
                return Ok(());
            }
            text(cause.as_ptr()).unwrap_or_default()
        };
        Err(Error::new(ErrorKind::Connection, format!("could not cancel the query: {cause}")))
    }
}

impl Drop for CancelKey {
    fn drop(&mut self) {
        // SAFETY: the object is valid and never used again.
        unsafe { pq_sys::PQfreeCancel(self.0.as_ptr()) }
    }
}

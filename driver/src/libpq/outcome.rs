//! One result of a statement: its value, or its error.

use std::ffi::CStr;
use std::ptr::NonNull;

use pq_sys::{ExecStatusType, PGresult};

use pgpsi_core::{Error, ErrorKind, Result};

use super::{MOST_TEXT_BYTES, text};

/// An owned `PGresult`.
pub(super) struct Outcome(pub NonNull<PGresult>);

impl Outcome {
    pub fn status(&self) -> ExecStatusType {
        // SAFETY: the result is valid until it is dropped.
        unsafe { pq_sys::PQresultStatus(self.0.as_ptr()) }
    }

    /// The length of its value, and of as much of its error as is kept.
    pub fn lengths(&self) -> (usize, usize) {
        let result = self.0.as_ptr();
        // SAFETY: the result is valid.
        unsafe {
            match self.status() {
                ExecStatusType::PGRES_SINGLE_TUPLE => {
                    (pq_sys::PQgetlength(result, 0, 0) as usize, 0)
                }
                _ => (0, report_bytes(result).min(MOST_TEXT_BYTES)),
            }
        }
    }

    /// The one column of the first row.
    pub fn value(&self) -> Result<Vec<u8>> {
        let result = self.0.as_ptr();
        // SAFETY: the result is valid; for a missing cell libpq gives a null pointer.
        let (bytes, length) = unsafe {
            (pq_sys::PQgetvalue(result, 0, 0), pq_sys::PQgetlength(result, 0, 0) as usize)
        };
        // SAFETY: the result is valid.
        if bytes.is_null() || unsafe { pq_sys::PQnfields(result) } != 1 {
            return Err(Error::malformed("unexpected kind of result"));
        }
        // SAFETY: the cell holds `length` bytes for as long as the result lives.
        Ok(unsafe { std::slice::from_raw_parts(bytes.cast(), length) }.to_vec())
    }

    pub fn error(&self) -> Error {
        let result = self.0.as_ptr();
        // SAFETY: the result is valid, and a field is a C string or a null pointer.
        let field = |code: u8| unsafe { text(pq_sys::PQresultErrorField(result, code.into())) };
        // The codes are those of the protocol's ErrorResponse.
        let Some((sqlstate, message)) = field(b'C').zip(field(b'M')) else {
            // SAFETY: the result is valid.
            let message = unsafe { text(pq_sys::PQresultErrorMessage(result)) };
            return Error::new(ErrorKind::Connection, message.unwrap_or_default());
        };
        let mut error = Error::remote(&sqlstate, field(b'n').as_deref(), message);
        if let Some(detail) = field(b'D') {
            error = error.with_detail(detail);
        }
        if let Some(hint) = field(b'H') {
            error = error.with_hint(hint);
        }
        error
    }
}

/// The length of the message, detail, hint and context of an error or a notice.
///
/// # Safety
/// `result` must be valid.
pub(super) unsafe fn report_bytes(result: *const PGresult) -> usize {
    // SAFETY: the caller's promise; a field is a C string or a null pointer.
    let length = |code: &u8| unsafe {
        let field = pq_sys::PQresultErrorField(result, (*code).into());
        if field.is_null() { 0 } else { CStr::from_ptr(field).count_bytes() }
    };
    b"MDHW".iter().map(length).sum()
}

impl Drop for Outcome {
    fn drop(&mut self) {
        // SAFETY: the result is valid and never used again.
        unsafe { pq_sys::PQclear(self.0.as_ptr()) }
    }
}

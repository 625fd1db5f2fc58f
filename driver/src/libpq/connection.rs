//! A libpq connection in pipeline mode: sending statements, and reading their results.

use std::ffi::{CString, c_char, c_int, c_void};
use std::os::fd::BorrowedFd;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use pq_sys::{ExecStatusType, PGconn, PGresult};

use pgpsi_core::{Error, ErrorKind, Result};

use super::outcome::{Outcome, report_bytes};
use super::relay::Relay;
use super::{Waiter, text};
use crate::statements::BEGIN;
use crate::transport::Statement;

const BINARY: c_int = 1;

pub(super) struct Connection {
    raw: NonNull<PGconn>,
    pub wait: Waiter,
    /// There is one from before libpq first reads.
    pub relay: Option<Relay>,
    /// Of the notices since the last result.
    notice_bytes: Arc<AtomicUsize>,
}

// SAFETY: libpq lets any thread use a connection, one at a time, and this type is not `Sync`.
unsafe impl Send for Connection {}

impl Connection {
    /// # Safety
    /// `raw` must be null, or a connection that nothing else uses or frees.
    pub unsafe fn own(raw: *mut PGconn, wait: Waiter) -> Result<Self> {
        // Notices are the other party's words, and would go to our terminal or server log.
        unsafe extern "C" fn count(total: *mut c_void, notice: *const PGresult) {
            // SAFETY: the total outlives the connection, and the notice this call.
            unsafe {
                (*total.cast::<AtomicUsize>()).fetch_add(report_bytes(notice), Ordering::Relaxed)
            };
        }
        let raw = NonNull::new(raw)
            .ok_or_else(|| Error::new(ErrorKind::Connection, "out of memory for a connection"))?;
        let this = Self { raw, wait, relay: None, notice_bytes: Arc::default() };
        let total = Arc::as_ptr(&this.notice_bytes).cast_mut().cast();
        // SAFETY: the connection is valid, and `total` is what `count` takes.
        unsafe { pq_sys::PQsetNoticeReceiver(this.raw(), Some(count), total) };
        Ok(this)
    }

    /// It must not be used after the next call into libpq.
    pub fn socket(&self) -> Result<BorrowedFd<'_>> {
        // SAFETY: the connection is valid.
        let socket = unsafe { pq_sys::PQsocket(self.raw()) };
        self.require(socket >= 0)?;
        // SAFETY: the socket stays open until the next call into libpq.
        Ok(unsafe { BorrowedFd::borrow_raw(socket) })
    }

    pub fn raw(&self) -> *mut PGconn {
        self.raw.as_ptr()
    }

    /// libpq's own, about its last failure.
    pub fn message(&self) -> String {
        // SAFETY: the connection is valid, and the message is copied before the next call.
        unsafe { text(pq_sys::PQerrorMessage(self.raw())) }.unwrap_or_default()
    }

    /// Fails with libpq's own message unless a call `succeeded`.
    fn require(&self, succeeded: bool) -> Result<()> {
        if succeeded { Ok(()) } else { Err(Error::new(ErrorKind::Connection, self.message())) }
    }

    fn relay(&mut self) -> &mut Relay {
        self.relay.as_mut().expect("the connection is made")
    }

    /// Has libpq read, after a wait if there is nothing yet.
    fn read(&mut self) -> Result<()> {
        let (wait, relay) = (self.wait.clone(), self.relay());
        if !relay.feed()? {
            let is_sent = relay.send()?;
            // Sending may have read ahead.
            if !relay.holds_input() {
                wait(relay.socket(), !is_sent)?;
            }
            relay.feed()?;
        }
        // SAFETY: the connection is valid.
        self.require(unsafe { pq_sys::PQconsumeInput(self.raw()) } == 1)
    }

    pub fn queue(&mut self, statement: Statement) -> Result<()> {
        if statement.sql == BEGIN {
            self.relay().allowance.begin_query();
        }
        let sql = CString::new(statement.sql).expect("our SQL has no zero byte");
        let parameters = statement.parameters.iter();
        let values: Vec<*const c_char> = parameters.clone().map(|p| p.as_ptr().cast()).collect();
        let lengths: Vec<c_int> = parameters
            .map(|parameter| parameter.len().try_into())
            .collect::<Result<_, _>>()
            .map_err(|_| Error::new(ErrorKind::Limit, "message is too large to send"))?;
        let formats = vec![BINARY; values.len()];
        // SAFETY: the three arrays have one entry a parameter, and libpq copies what they point to.
        self.require(unsafe {
            pq_sys::PQsendQueryParams(
                self.raw(),
                sql.as_ptr(),
                values.len() as c_int,
                ptr::null(),
                values.as_ptr(),
                lengths.as_ptr(),
                formats.as_ptr(),
                BINARY,
            ) == 1
                && pq_sys::PQpipelineSync(self.raw()) == 1
        })
    }

    /// Hands all queued bytes to the system, so that the server works while we do.
    pub fn flush(&mut self) -> Result<()> {
        loop {
            // SAFETY: the connection is valid.
            let status = unsafe { pq_sys::PQflush(self.raw()) };
            self.require(status >= 0)?;
            let (wait, relay) = (self.wait.clone(), self.relay());
            while !relay.send()? {
                wait(relay.socket(), true)?;
            }
            if status == 0 {
                return Ok(());
            }
        }
    }

    fn next_outcome(&mut self) -> Result<Option<Outcome>> {
        let raw = self.raw();
        loop {
            // SAFETY: the connection is valid.
            let is_busy = self.relay().allowance.parse(|| unsafe { pq_sys::PQisBusy(raw) } == 1)?;
            // We listen on no channel, and libpq would keep notifications.
            // SAFETY: the connection is valid.
            if let Some(notification) = NonNull::new(unsafe { pq_sys::PQnotifies(raw) }) {
                // SAFETY: the notification is ours to free.
                unsafe { pq_sys::PQfreemem(notification.as_ptr().cast()) };
                return Err(Error::malformed("unexpected notification"));
            }
            if !is_busy {
                break;
            }
            self.read()?;
        }
        // SAFETY: the connection is valid, and the result is ours to clear.
        let outcome = NonNull::new(unsafe { pq_sys::PQgetResult(raw) }).map(Outcome);
        if let Some((value_bytes, error_bytes)) = outcome.as_ref().map(Outcome::lengths) {
            let notice_bytes = self.notice_bytes.swap(0, Ordering::Relaxed);
            self.relay().allowance.settle(value_bytes, error_bytes + notice_bytes)?;
        }
        Ok(outcome)
    }

    /// Reads up to the statement's sync point. The inner error is the statement's own.
    pub fn read_statement(&mut self) -> Result<Result<Vec<u8>>> {
        // Row by row, so that a server cannot make libpq gather rows without end.
        // SAFETY: the connection is valid.
        unsafe { pq_sys::PQsetSingleRowMode(self.raw()) };
        let mut value = None;
        while let Some(outcome) = self.next_outcome()? {
            match outcome.status() {
                ExecStatusType::PGRES_SINGLE_TUPLE if value.is_none() => {
                    value = Some(outcome.value()?);
                }
                ExecStatusType::PGRES_TUPLES_OK | ExecStatusType::PGRES_COMMAND_OK => {}
                ExecStatusType::PGRES_FATAL_ERROR => {
                    // If the server has hung up, its last words say more than libpq's.
                    let error = outcome.error();
                    let synced = matches!(self.next_outcome(), Ok(None)) && self.sync().is_ok();
                    return if synced { Ok(Err(error)) } else { Err(error) };
                }
                _ => return Err(Error::malformed("unexpected kind of result")),
            }
        }
        self.sync()?;
        Ok(Ok(value.unwrap_or_default()))
    }

    fn sync(&mut self) -> Result<()> {
        match self.next_outcome()? {
            Some(outcome) if outcome.status() == ExecStatusType::PGRES_PIPELINE_SYNC => Ok(()),
            Some(outcome) if outcome.status() == ExecStatusType::PGRES_FATAL_ERROR => {
                Err(outcome.error())
            }
            _ => Err(Error::malformed("results are out of order")),
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // SAFETY: the connection is valid and never used again.
        unsafe { pq_sys::PQfinish(self.raw()) }
    }
}

//! The libpq transport, in pipeline mode.
//!
//! No libpq call blocks once the connection is made. Every wait goes through
//! one function, which a host with interrupts of its own can replace.

#![allow(unsafe_code)]

mod cancel;
mod connect;
mod outcome;

pub use cancel::Canceller;
pub use connect::Setting;

use std::ffi::{CStr, CString, c_char, c_int};
use std::os::fd::BorrowedFd;
use std::ptr::{self, NonNull};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use pq_sys::{ExecStatusType, PGconn};

use super::transport::{Statement, Transport};
use crate::error::{Error, ErrorKind, Result};
use connect::take_settings;
use outcome::Outcome;

const BINARY: c_int = 1;

/// Waits until the socket can be read, or written if `writing`; it may return early.
pub type Wait = fn(socket: BorrowedFd, writing: bool) -> Result<()>;

/// A libpq connection.
pub struct Libpq {
    connection: NonNull<PGconn>,
    wait: Wait,
    /// Set once results can no longer be paired with their statements.
    broken: Option<Error>,
}

// SAFETY: libpq lets any thread use a connection, one at a time, and every use takes `&mut self`
// or happens within a method that does.
unsafe impl Send for Libpq {}

impl Libpq {
    /// It must not be used after the next call into libpq.
    fn socket(&self) -> Result<BorrowedFd<'_>> {
        // SAFETY: the connection is valid.
        let socket = unsafe { pq_sys::PQsocket(self.raw()) };
        self.require(socket >= 0)?;
        // SAFETY: the socket stays open until the next call into libpq.
        Ok(unsafe { BorrowedFd::borrow_raw(socket) })
    }

    fn raw(&self) -> *mut PGconn {
        self.connection.as_ptr()
    }

    /// Fails with libpq's own message unless a call `succeeded`.
    fn require(&self, succeeded: bool) -> Result<()> {
        if succeeded {
            return Ok(());
        }
        // SAFETY: the connection is valid, and the message is copied before the next call.
        let message = unsafe { text(pq_sys::PQerrorMessage(self.raw())) };
        Err(Error::new(ErrorKind::Connection, message.unwrap_or_default()))
    }

    /// Runs `step` on a sound connection; if it fails, so does every later one.
    fn guarded<T>(&mut self, step: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if let Some(error) = &self.broken {
            return Err(error.clone());
        }
        step(self).inspect_err(|error| self.broken = Some(error.clone()))
    }

    fn wait_and_read(&mut self, writing: bool) -> Result<()> {
        (self.wait)(self.socket()?, writing)?;
        // SAFETY: the connection is valid.
        self.require(unsafe { pq_sys::PQconsumeInput(self.raw()) } == 1)
    }

    fn queue(&mut self, statement: Statement) -> Result<()> {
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
    fn flush(&mut self) -> Result<()> {
        loop {
            // SAFETY: the connection is valid.
            match unsafe { pq_sys::PQflush(self.raw()) } {
                // Reading too, since the server may be stuck writing an earlier reply.
                1 => self.wait_and_read(true)?,
                status => return self.require(status == 0),
            }
        }
    }

    fn next_outcome(&mut self) -> Result<Option<Outcome>> {
        loop {
            // SAFETY: the connection is valid.
            let is_busy = unsafe { pq_sys::PQisBusy(self.raw()) } == 1;
            // We listen on no channel, and libpq would keep notifications without end.
            // SAFETY: the connection is valid.
            if let Some(notification) = NonNull::new(unsafe { pq_sys::PQnotifies(self.raw()) }) {
                // SAFETY: the notification is ours to free.
                unsafe { pq_sys::PQfreemem(notification.as_ptr().cast()) };
                return Err(Error::malformed("unexpected notification"));
            }
            if !is_busy {
                break;
            }
            self.wait_and_read(false)?;
        }
        // SAFETY: the connection is valid, and the result is ours to clear.
        Ok(NonNull::new(unsafe { pq_sys::PQgetResult(self.raw()) }).map(Outcome))
    }

    /// Reads up to the statement's sync point. The inner error is the statement's own.
    fn read_statement(&mut self) -> Result<Result<Vec<u8>>> {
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

impl Transport for Libpq {
    fn send(&mut self, statement: Statement) -> Result<()> {
        self.guarded(|this| this.queue(statement).and_then(|()| this.flush()))
    }

    fn receive(&mut self) -> Result<Vec<u8>> {
        self.guarded(Self::read_statement)?
    }

    /// As configured, so that a list of hosts is one origin whichever of them answers.
    fn origin(&self) -> Vec<u8> {
        let mut origin = Vec::new();
        // SAFETY: the connection is valid, and the array is ours to free.
        for (setting, value) in unsafe { take_settings(pq_sys::PQconninfo(self.raw())) } {
            if ["host", "hostaddr", "port", "dbname"].contains(&setting.keyword.as_str()) {
                origin.extend(format!("{}={value}\0", setting.keyword).bytes());
            }
        }
        origin
    }
}

impl Drop for Libpq {
    fn drop(&mut self) {
        // SAFETY: the connection is valid and never used again.
        unsafe { pq_sys::PQfinish(self.raw()) }
    }
}

/// The [`Wait`] of an ordinary process.
pub fn wait_in_poll(socket: BorrowedFd, writing: bool) -> Result<()> {
    let events = if writing { PollFlags::POLLIN | PollFlags::POLLOUT } else { PollFlags::POLLIN };
    match poll(&mut [PollFd::new(socket, events)], PollTimeout::NONE) {
        Ok(_) | Err(Errno::EINTR) => Ok(()),
        Err(errno) => Err(Error::new(
            ErrorKind::Connection,
            format!("could not wait for the server: {errno}"),
        )),
    }
}

/// # Safety
/// `pointer` must be null or point to a C string.
unsafe fn text(pointer: *const c_char) -> Option<String> {
    // SAFETY: the caller's promise.
    let string = (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) })?;
    Some(string.to_string_lossy().trim_end().to_owned())
}

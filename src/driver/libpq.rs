//! The libpq transport, in pipeline mode.
//!
//! No libpq call blocks once the connection is made. Every wait goes through
//! one function, which a host with interrupts of its own can replace.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::fd::BorrowedFd;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use pq_sys::{ConnStatusType, ExecStatusType, PGconn, PGresult, PostgresPollingStatusType};

use super::transport::{Statement, Transport};
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::MAX_MESSAGE_BYTES;

const BINARY: c_int = 1;

/// Waits until the socket can be read, or written if `writing`; it may return early.
pub type Wait = fn(socket: BorrowedFd, writing: bool) -> Result<()>;

/// A connection setting.
pub struct Setting {
    pub keyword: String,
    pub is_secret: bool,
}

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
    /// Connects as `psql -d conninfo` would, but never prompts.
    pub fn connect(conninfo: &str, wait: Wait) -> Result<Self> {
        Self::connect_asking(conninfo, None, |_| None, wait)
    }

    /// The same with a password. If the server wants one and there is none, `ask` is told the user.
    pub fn connect_asking(
        conninfo: &str,
        password: Option<&str>,
        ask: impl FnOnce(&str) -> Option<String>,
        wait: Wait,
    ) -> Result<Self> {
        let conninfo = c_string(conninfo)?;
        let attempt = |password: &str| {
            let password = c_string(password)?;
            // Settings after dbname override those that it expands to, and empty ones are ignored.
            let keywords =
                [c"password", c"dbname", c"client_encoding", c"fallback_application_name"];
            let values = [password.as_c_str(), conninfo.as_c_str(), c"UTF8", c"pgpsi"];
            let [keywords, values] = [keywords, values].map(|strings| {
                strings.map(CStr::as_ptr).into_iter().chain([ptr::null()]).collect::<Vec<_>>()
            });
            // SAFETY: both arrays end in a null pointer, and their strings outlive the call.
            Self::own(
                unsafe { pq_sys::PQconnectdbParams(keywords.as_ptr(), values.as_ptr(), 1) },
                wait,
            )
        };
        let first = attempt(password.unwrap_or(""))?;
        // SAFETY: the connection is valid, and the name is copied before the next call.
        let lacking_user = unsafe {
            let has_failed = pq_sys::PQstatus(first.raw()) != ConnStatusType::CONNECTION_OK;
            (has_failed && pq_sys::PQconnectionNeedsPassword(first.raw()) == 1)
                .then(|| text(pq_sys::PQuser(first.raw())).unwrap_or_default())
        };
        match lacking_user.as_deref().and_then(ask) {
            Some(password) => attempt(&password)?.into_pipeline(),
            None => first.into_pipeline(),
        }
    }

    /// Connects with separate settings, of which `dbname` is only a name, and waits only in
    /// `wait`. `connect_timeout` covers all hosts together, and is checked when a wait returns.
    pub fn connect_with(settings: &[(&str, &str)], wait: Wait) -> Result<Self> {
        let deadline = deadline(settings)?;
        let (mut keywords, mut values) = (Vec::new(), Vec::new());
        for (keyword, value) in settings.iter().chain(&[("client_encoding", "UTF8")]) {
            keywords.push(c_string(keyword)?);
            values.push(c_string(value)?);
        }
        let [keywords, values] = [&keywords, &values].map(|strings| {
            strings.iter().map(|string| string.as_ptr()).chain([ptr::null()]).collect::<Vec<_>>()
        });
        // SAFETY: both arrays end in a null pointer, and their strings outlive the call.
        let started =
            unsafe { pq_sys::PQconnectStartParams(keywords.as_ptr(), values.as_ptr(), 0) };
        let this = Self::own(started, wait)?;
        let mut writing = true;
        loop {
            let socket = this.socket()?;
            while !is_ready(socket, writing) {
                if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                    return Err(Error::new(ErrorKind::Connection, "timeout expired"));
                }
                wait(socket, writing)?;
            }
            // SAFETY: the connection is valid.
            writing = match unsafe { pq_sys::PQconnectPoll(this.raw()) } {
                PostgresPollingStatusType::PGRES_POLLING_READING => false,
                PostgresPollingStatusType::PGRES_POLLING_WRITING => true,
                _ => return this.into_pipeline(),
            };
        }
    }

    /// The settings that this libpq knows, apart from those it marks as for debugging.
    pub fn settings() -> Vec<Setting> {
        // SAFETY: the array is ours to free.
        let all = unsafe { take_settings(pq_sys::PQconndefaults()) };
        all.into_iter().map(|(setting, _default)| setting).collect()
    }

    /// Whether the server asked for a password.
    pub fn used_password(&mut self) -> bool {
        // SAFETY: the connection is valid.
        unsafe { pq_sys::PQconnectionUsedPassword(self.raw()) == 1 }
    }

    /// For cancelling from another thread, while this one uses the connection.
    pub fn canceller(&mut self) -> Option<Canceller> {
        // SAFETY: the connection is valid, and the result is ours to free.
        let key = NonNull::new(unsafe { pq_sys::PQgetCancel(self.raw()) })?;
        Some(Canceller(Arc::new(CancelKey(key))))
    }

    fn own(connection: *mut PGconn, wait: Wait) -> Result<Self> {
        let connection = NonNull::new(connection)
            .ok_or_else(|| Error::new(ErrorKind::Connection, "out of memory for a connection"))?;
        // Notices are the other party's words, and would go to our terminal or server log.
        extern "C" fn ignore(_: *mut c_void, _: *const PGresult) {}
        // SAFETY: the connection is valid, and the receiver reads neither argument.
        unsafe { pq_sys::PQsetNoticeReceiver(connection.as_ptr(), Some(ignore), ptr::null_mut()) };
        Ok(Self { connection, wait, broken: None })
    }

    fn into_pipeline(self) -> Result<Self> {
        // SAFETY: the connection is valid until `self` is dropped.
        self.require(unsafe {
            pq_sys::PQstatus(self.raw()) == ConnStatusType::CONNECTION_OK
                && pq_sys::PQsetnonblocking(self.raw(), 1) == 0
                && pq_sys::PQenterPipelineMode(self.raw()) == 1
        })?;
        Ok(self)
    }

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

/// Cancels the statement that a connection's backend is running.
#[derive(Clone)]
pub struct Canceller(Arc<CancelKey>);

struct CancelKey(NonNull<pq_sys::PGcancel>);

// SAFETY: the object is a copy that shares nothing with its connection, and libpq only reads it.
unsafe impl Send for CancelKey {}
// SAFETY: as above.
unsafe impl Sync for CancelKey {}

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

/// The settings that are not for debugging, with their values.
///
/// # Safety
/// `all` must be null or an array of libpq's, which this frees.
unsafe fn take_settings(all: *mut pq_sys::PQconninfoOption) -> Vec<(Setting, String)> {
    let (mut settings, mut next) = (Vec::new(), all);
    // SAFETY: the array ends in an entry without a keyword, and its strings may be null.
    unsafe {
        while let Some(keyword) = next.as_ref().and_then(|entry| text(entry.keyword)) {
            let [marks, value] =
                [(*next).dispchar, (*next).val].map(|s| text(s).unwrap_or_default());
            if !marks.contains('D') {
                settings.push((Setting { keyword, is_secret: marks.contains('*') }, value));
            }
            next = next.add(1);
        }
        pq_sys::PQconninfoFree(all);
    }
    settings
}

fn is_ready(socket: BorrowedFd, writing: bool) -> bool {
    let events = if writing { PollFlags::POLLOUT } else { PollFlags::POLLIN };
    poll(&mut [PollFd::new(socket, events)], PollTimeout::ZERO).is_ok_and(|ready| ready > 0)
}

/// When `connect_timeout` runs out, which libpq minds only while it does the waiting itself.
fn deadline(settings: &[(&str, &str)]) -> Result<Option<Instant>> {
    let Some((_, seconds)) = settings.iter().find(|(keyword, _)| *keyword == "connect_timeout")
    else {
        return Ok(None);
    };
    let seconds: i32 = seconds.trim().parse().map_err(|_| {
        Error::new(ErrorKind::InvalidArgument, "connect_timeout must be a number of seconds")
    })?;
    Ok((seconds > 0).then(|| Instant::now() + Duration::from_secs(seconds as u64)))
}

fn c_string(setting: &str) -> Result<CString> {
    CString::new(setting).map_err(|_| {
        Error::new(ErrorKind::InvalidArgument, "connection string contains a zero byte")
    })
}

/// An owned `PGresult`.
struct Outcome(NonNull<PGresult>);

impl Outcome {
    fn status(&self) -> ExecStatusType {
        // SAFETY: the result is valid until it is dropped.
        unsafe { pq_sys::PQresultStatus(self.0.as_ptr()) }
    }

    /// The first column of the first row.
    fn value(&self) -> Result<Vec<u8>> {
        let result = self.0.as_ptr();
        // SAFETY: the result is valid; for a missing cell libpq gives a null pointer.
        let (bytes, length) = unsafe {
            (pq_sys::PQgetvalue(result, 0, 0), pq_sys::PQgetlength(result, 0, 0) as usize)
        };
        if bytes.is_null() || length > MAX_MESSAGE_BYTES {
            return Err(Error::malformed("a reply is missing or too large"));
        }
        // SAFETY: the cell holds `length` bytes for as long as the result lives.
        Ok(unsafe { std::slice::from_raw_parts(bytes.cast(), length) }.to_vec())
    }

    fn error(&self) -> Error {
        let result = self.0.as_ptr();
        // SAFETY: the result is valid, and a field is a C string or a null pointer.
        let field = |code: u8| unsafe { text(pq_sys::PQresultErrorField(result, code.into())) };
        // The codes are those of the protocol's ErrorResponse.
        let Some((sqlstate, message)) = field(b'C').zip(field(b'M')) else {
            // SAFETY: the result is valid.
            let message = unsafe { text(pq_sys::PQresultErrorMessage(result)) };
            return Error::new(ErrorKind::Connection, message.unwrap_or_default());
        };
        let mut error = Error::remote(&sqlstate, message);
        if let Some(detail) = field(b'D') {
            error = error.with_detail(detail);
        }
        if let Some(hint) = field(b'H') {
            error = error.with_hint(hint);
        }
        error
    }
}

impl Drop for Outcome {
    fn drop(&mut self) {
        // SAFETY: the result is valid and never used again.
        unsafe { pq_sys::PQclear(self.0.as_ptr()) }
    }
}

/// # Safety
/// `pointer` must be null or point to a C string.
unsafe fn text(pointer: *const c_char) -> Option<String> {
    // SAFETY: the caller's promise.
    let string = (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) })?;
    Some(string.to_string_lossy().trim_end().to_owned())
}

//! Making a connection, and the settings that it takes.

use std::ffi::{CStr, CString, c_void};
use std::os::fd::BorrowedFd;
use std::ptr::{self, NonNull};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use pq_sys::{ConnStatusType, PGconn, PGresult, PostgresPollingStatusType};

use super::{Libpq, Wait, text};
use crate::error::{Error, ErrorKind, Result};

/// A connection setting.
pub struct Setting {
    pub keyword: String,
    pub is_secret: bool,
}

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
}

/// The settings that are not for debugging, with their values.
///
/// # Safety
/// `all` must be null or an array of libpq's, which this frees.
pub(super) unsafe fn take_settings(all: *mut pq_sys::PQconninfoOption) -> Vec<(Setting, String)> {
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

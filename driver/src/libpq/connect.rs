//! Making a connection, and the settings that it takes.

use std::ffi::{CString, c_int};
use std::os::fd::AsRawFd;
use std::ptr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::libc::{POLLIN, POLLOUT};
use pq_sys::{ConnStatusType, PostgresPollingStatusType};
use zeroize::Zeroizing;

use pgpsi_core::{Error, ErrorKind, Result};

use super::connection::Connection;
use super::hosts::{Host, resolve};
use super::relay::{Relay, is_ready};
use super::{Libpq, Wait, Waiter, text};

pub(super) const HOST_KEYWORDS: [&str; 3] = ["host", "hostaddr", "port"];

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
        let given = |password: &str| Given::of_conninfo(conninfo, password, wait);
        let first = given(password.unwrap_or(""));
        let attempt = first.attempt(&[])?;
        match attempt.user_without_password().as_deref().and_then(ask) {
            Some(password) => given(&password).connect(&[]),
            None => attempt.into_pipeline(first),
        }
    }

    /// Connects with separate settings, of which `dbname` is only a name.
    pub fn connect_with(settings: &[(&str, &str)], wait: Wait) -> Result<Self> {
        Given::new(settings, false, wait).connect(&[])
    }

    /// A second connection with the same settings, to whichever of their hosts is the primary.
    pub fn to_primary(&self) -> Result<Self> {
        self.given.clone().connect(&[("target_session_attrs", "primary")])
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
        let used = |live: &Connection| unsafe { pq_sys::PQconnectionUsedPassword(live.raw()) == 1 };
        self.connection.as_ref().is_ok_and(used)
    }
}

/// What a connection was made from.
#[derive(Clone)]
pub(super) struct Given {
    settings: Vec<(String, Zeroizing<String>)>,
    expands_dbname: bool,
    wait: Waiter,
}

impl Given {
    fn new(settings: &[(&str, &str)], expands_dbname: bool, wait: Wait) -> Self {
        let owned = |&(keyword, value): &(&str, &str)| (keyword.into(), String::from(value).into());
        Self {
            settings: settings.iter().map(owned).collect(),
            expands_dbname,
            wait: Arc::new(wait),
        }
    }

    pub fn of_conninfo(conninfo: &str, password: &str, wait: Wait) -> Self {
        // Settings after dbname override those that it expands to, and empty ones are ignored.
        let application = ("fallback_application_name", "pgpsi");
        Self::new(&[("password", password), ("dbname", conninfo), application], true, wait)
    }

    pub fn waiting_by(&self, wait: Waiter) -> Self {
        Self { wait, ..self.clone() }
    }

    /// The values that a connection would have; `None` if libpq cannot parse the settings.
    pub fn read<const N: usize>(&self, keywords: [&str; N]) -> Result<Option<[String; N]>> {
        // libpq reads services and the environment only on its way to connect. A value that it
        // refuses stops it after that, and before it opens a socket.
        let (keyword, refused) = ("sslmode", "only read");
        let settings = self.with(&[(keyword, refused)]);
        let stopped = Attempt::start(&settings, self.expands_dbname, &self.wait)?;
        let is_parsed = stopped.setting(keyword) == refused;
        Ok(is_parsed.then(|| keywords.map(|keyword| stopped.setting(keyword))))
    }

    pub fn connect(self, changes: &[(&str, &str)]) -> Result<Libpq> {
        self.attempt(changes)?.into_pipeline(self)
    }

    fn attempt(&self, changes: &[(&str, &str)]) -> Result<Attempt> {
        Attempt::make(&self.with(changes), self.expands_dbname, &self.wait)
    }

    fn with<'a>(&'a self, changes: &[(&'a str, &'a str)]) -> Vec<(&'a str, &'a str)> {
        let own = self.settings.iter().map(|(keyword, value)| (keyword.as_str(), value.as_str()));
        own.chain(changes.iter().copied()).collect()
    }
}

/// A connection on its way, or one that has failed.
struct Attempt {
    connection: Connection,
    /// libpq's message, up to where it has forgotten that.
    said: String,
    origin: Vec<u8>,
}

impl Attempt {
    /// Tries the hosts in libpq's order, and gives each address `connect_timeout`.
    fn make(settings: &[(&str, &str)], expands_dbname: bool, wait: &Waiter) -> Result<Self> {
        let mut this = Self::start(settings, expands_dbname, wait)?;
        let given = HOST_KEYWORDS.map(|keyword| this.setting(keyword));
        let (mut hosts, timeout) = (Host::list(&given), timeout(&this.setting("connect_timeout"))?);
        while let Some(silent) = this.advance(timeout)? {
            let said = format!("{} timeout expired", this.message());
            hosts = Host::without(&hosts, &silent, resolve);
            if hosts.is_empty() {
                return Err(Error::new(ErrorKind::Connection, said));
            }
            let left = Host::settings(&hosts, &given);
            let overrides = HOST_KEYWORDS.into_iter().zip(left.iter().map(String::as_str));
            let settings: Vec<_> = settings.iter().copied().chain(overrides).collect();
            let next = Self::start(&settings, expands_dbname, wait)?;
            this = Self { said: format!("{said}\n{}", next.said), origin: this.origin, ..next };
        }
        Ok(this)
    }

    fn start(settings: &[(&str, &str)], expands_dbname: bool, wait: &Waiter) -> Result<Self> {
        let (mut keywords, mut values) = (Vec::new(), Vec::new());
        for (keyword, value) in settings.iter().chain(&[("client_encoding", "UTF8")]) {
            keywords.push(c_string(keyword)?);
            values.push(c_string(value)?);
        }
        let [keywords, values] = [&keywords, &values].map(|strings| {
            strings.iter().map(|string| string.as_ptr()).chain([ptr::null()]).collect::<Vec<_>>()
        });
        // SAFETY: both arrays end in a null pointer, their strings outlive the call, and the new
        // connection is ours alone.
        let connection = unsafe {
            let expands = c_int::from(expands_dbname);
            let raw = pq_sys::PQconnectStartParams(keywords.as_ptr(), values.as_ptr(), expands);
            Connection::own(raw, wait.clone())?
        };
        let mut this = Self { connection, said: String::new(), origin: Vec::new() };
        // As configured, so that a list of hosts is one origin whichever of them answers.
        for keyword in ["dbname", "host", "hostaddr", "port"] {
            this.origin.extend(format!("{keyword}={}\0", this.setting(keyword)).bytes());
        }
        // Otherwise libpq would block in a write. The change makes it forget its message.
        let said = this.connection.message();
        // SAFETY: the connection is valid.
        if unsafe { pq_sys::PQsetnonblocking(this.connection.raw(), 1) } == 0 {
            this.said = said;
        }
        Ok(this)
    }

    /// Goes on until libpq has connected or given up, or else returns the host that took too long.
    fn advance(&mut self, timeout: Option<Duration>) -> Result<Option<Host>> {
        if self.status() == ConnStatusType::CONNECTION_BAD {
            return Ok(None);
        }
        let (mut host, mut since, mut writing) = (self.host(), Instant::now(), true);
        loop {
            while !self.is_ready_or_wait(writing)? {
                if timeout.is_some_and(|timeout| since.elapsed() >= timeout) {
                    return Ok(Some(host));
                }
            }
            // SAFETY: the connection is valid.
            writing = match unsafe { pq_sys::PQconnectPoll(self.connection.raw()) } {
                PostgresPollingStatusType::PGRES_POLLING_READING => false,
                PostgresPollingStatusType::PGRES_POLLING_WRITING => true,
                _ => return Ok(None),
            };
            // Each new socket gets a relay once libpq has checked it, and before libpq reads.
            self.connection.relay.take_if(|relay| relay.place().is_none());
            if !writing && self.connection.relay.is_none() {
                self.connection.relay = Some(Relay::insert(self.connection.socket()?.as_raw_fd())?);
            }
            if host != self.host() {
                (host, since) = (self.host(), Instant::now());
            }
        }
    }

    fn is_ready_or_wait(&mut self, writing: bool) -> Result<bool> {
        let (socket, wait) = (self.connection.socket()?.as_raw_fd(), self.connection.wait.clone());
        match &mut self.connection.relay {
            // During OAuth, libpq waits on a descriptor of another kind.
            Some(relay) if relay.place() == Some(socket) => {
                let is_sent = relay.send()?;
                if if writing { is_sent } else { relay.feed()? } {
                    return relay.allowance.require_quiet().map(|()| true);
                }
                wait(relay.socket(), !is_sent)?;
            }
            _ if is_ready(socket, if writing { POLLOUT } else { POLLIN }) => return Ok(true),
            _ => wait(self.connection.socket()?, writing)?,
        }
        Ok(false)
    }

    fn into_pipeline(self, given: Given) -> Result<Libpq> {
        let is_made = self.status() == ConnStatusType::CONNECTION_OK;
        // SAFETY: the connection is valid.
        if !is_made || unsafe { pq_sys::PQenterPipelineMode(self.connection.raw()) } != 1 {
            return Err(Error::new(ErrorKind::Connection, self.message()));
        }
        Ok(Libpq { connection: Ok(self.connection), origin: self.origin, given })
    }

    /// The user, if the attempt has failed for want of a password.
    fn user_without_password(&self) -> Option<String> {
        let (raw, has_failed) =
            (self.connection.raw(), self.status() != ConnStatusType::CONNECTION_OK);
        // SAFETY: the connection is valid, and the name is copied before the next call.
        unsafe {
            (has_failed && pq_sys::PQconnectionNeedsPassword(raw) == 1)
                .then(|| text(pq_sys::PQuser(raw)).unwrap_or_default())
        }
    }

    fn message(&self) -> String {
        let gap = if self.said.ends_with(':') { " " } else { "" };
        format!("{}{gap}{}", self.said, self.connection.message()).trim_end().into()
    }

    fn status(&self) -> ConnStatusType {
        // SAFETY: the connection is valid.
        unsafe { pq_sys::PQstatus(self.connection.raw()) }
    }

    /// The one that libpq is trying.
    fn host(&self) -> Host {
        let raw = self.connection.raw();
        // SAFETY: the connection is valid, and the strings are copied before the next call.
        let [name, address, port] = unsafe {
            [pq_sys::PQhost(raw), pq_sys::PQhostaddr(raw), pq_sys::PQport(raw)]
                .map(|part| text(part).unwrap_or_default())
        };
        Host { name, address, port }
    }

    /// Wherever it came from: a connection string, a service or the environment.
    fn setting(&self, keyword: &str) -> String {
        // SAFETY: the connection is valid, and the array is ours to free.
        let all = unsafe { take_settings(pq_sys::PQconninfo(self.connection.raw())) };
        let found = all.into_iter().find(|(setting, _)| setting.keyword == keyword);
        found.map(|(_, value)| value).unwrap_or_default()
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

fn timeout(seconds: &str) -> Result<Option<Duration>> {
    if seconds.is_empty() {
        return Ok(None);
    }
    let seconds: i32 = seconds.trim().parse().map_err(|_| {
        Error::new(ErrorKind::InvalidArgument, "connect_timeout must be a number of seconds")
    })?;
    Ok((seconds > 0).then(|| Duration::from_secs(seconds as u64)))
}

fn c_string(setting: &str) -> Result<CString> {
    CString::new(setting).map_err(|_| {
        Error::new(ErrorKind::InvalidArgument, "connection string contains a zero byte")
    })
}

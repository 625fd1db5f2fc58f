//! The libpq transport, in pipeline mode.
//!
//! Only the look-up of a host's name blocks in libpq. Every wait goes through one function, which
//! a host with interrupts of its own can replace, and every byte through a [`Relay`].

#![allow(unsafe_code)]

mod allowance;
mod cancel;
mod connect;
mod connection;
mod hosts;
mod listed;
mod outcome;
mod relay;
mod servers;

pub use cancel::Canceller;
pub use connect::Setting;
pub use relay::Relay;
pub use servers::Servers;

use std::ffi::{CStr, c_char};
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};

use connection::Connection;
use pgpsi_core::{Error, ErrorKind, Result};

use crate::transport::{PartHosts, Statement, Transport};

/// A server's words are cut off here.
const MOST_TEXT_BYTES: usize = 16 << 10;

/// Waits until the socket can be read, or written if `writing`; it may return early, and
/// must after a fraction of a second, so that a deadline can be looked at.
pub type Wait = fn(socket: BorrowedFd, writing: bool) -> Result<()>;

/// A [`Wait`] that may have state.
type Waiter = Arc<dyn Fn(BorrowedFd, bool) -> Result<()> + Send + Sync>;

/// A libpq connection.
pub struct Libpq {
    /// Once results can no longer be paired with their statements, it is closed, and this is why.
    connection: Result<Connection>,
    origin: Vec<u8>,
    given: connect::Given,
}

impl Libpq {
    /// All of its hosts, with the same settings.
    pub fn servers(&self, index: &str) -> Result<Servers> {
        Ok(Servers::of(self.listed()?, index))
    }

    /// Runs `step` on a sound connection; if it fails, so does every later one.
    fn guarded<T>(&mut self, step: impl FnOnce(&mut Connection) -> Result<T>) -> Result<T> {
        let connection = self.connection.as_mut().map_err(|error| error.clone())?;
        step(connection).inspect_err(|error| self.connection = Err(error.clone()))
    }
}

impl Transport for Libpq {
    fn send(&mut self, statement: Statement) -> Result<()> {
        self.guarded(|connection| connection.queue(statement).and_then(|()| connection.flush()))
    }

    fn receive(&mut self) -> Result<Vec<u8>> {
        self.guarded(Connection::read_statement)?
    }

    fn origin(&self) -> Vec<u8> {
        self.origin.clone()
    }

    fn connect_to_primary(&mut self) -> Result<Box<dyn Transport + Send>> {
        Ok(Box::new(self.to_primary()?))
    }

    fn part_hosts(&mut self, index: &str) -> Result<Box<dyn PartHosts>> {
        Ok(Box::new(self.servers(index)?))
    }
}

/// The [`Wait`] of an ordinary process.
pub fn wait_in_poll(socket: BorrowedFd, writing: bool) -> Result<()> {
    let events = if writing { PollFlags::POLLIN | PollFlags::POLLOUT } else { PollFlags::POLLIN };
    match poll(&mut [PollFd::new(socket, events)], 250u8) {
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
    let kept = &string.to_bytes()[..string.count_bytes().min(MOST_TEXT_BYTES)];
    Some(String::from_utf8_lossy(kept).trim_end().to_owned())
}

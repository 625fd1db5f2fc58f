//! What stands between libpq and the server's socket, so that limits apply before libpq buffers.
//!
//! libpq has no limit on a message, and one call reads for as long as bytes keep coming. So its
//! socket is swapped for one end of a local pair, and it is handed a chunk at a time, when it can
//! do nothing with what it has. The bytes may be encrypted, and are only counted. A length that
//! the server merely declares has libpq reserve up to 2 GB of addresses, which it never touches.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::os::unix::net::UnixStream;

use nix::libc;

use pgpsi_core::{Error, ErrorKind, Result};

use super::allowance::{Allowance, REPLY_BYTES, too_much};

const CHUNK_BYTES: usize = 64 << 10;

/// Dropping it gives libpq the server's socket back. None of its methods waits.
pub struct Relay {
    /// Reads and writes are the same for every kind of stream socket.
    server: UnixStream,
    libpq: UnixStream,
    /// The descriptor that libpq uses, and the socket that we put there.
    place: (RawFd, Option<libc::ino_t>),
    incoming: Vec<u8>,
    /// Read from the server, and not yet given to libpq.
    ahead: VecDeque<u8>,
    has_ended: bool,
    outgoing: Vec<u8>,
    unsent: Range<usize>,
    pub allowance: Allowance,
}

impl Relay {
    /// Takes the place of `socket`, which must be that of a libpq connection.
    pub fn insert(socket: RawFd) -> Result<Self> {
        Self::try_insert(socket).map_err(|cause| failure("could not set up the connection", &cause))
    }

    fn try_insert(socket: RawFd) -> io::Result<Self> {
        // SAFETY: the descriptor is only copied, which fails if it is not open.
        let server = unsafe { BorrowedFd::borrow_raw(socket) }.try_clone_to_owned()?.into();
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        theirs.set_nonblocking(true)?;
        // libpq moves all of a message's rest each time that it fills the socket.
        let room: libc::c_int = 4 << 20;
        // SAFETY: the option takes an int. The system may grant less.
        unsafe {
            let (value, size) = ((&raw const room).cast(), size_of_val(&room) as libc::socklen_t);
            libc::setsockopt(theirs.as_raw_fd(), libc::SOL_SOCKET, libc::SO_SNDBUF, value, size);
        }
        replace(socket, theirs.as_fd())?;
        Ok(Self {
            server,
            libpq: ours,
            place: (socket, identity(socket)),
            incoming: vec![0; CHUNK_BYTES],
            ahead: VecDeque::with_capacity(CHUNK_BYTES),
            has_ended: false,
            outgoing: vec![0; CHUNK_BYTES],
            unsent: 0..0,
            allowance: Allowance::default(),
        })
    }

    /// The one to wait on.
    pub fn socket(&self) -> BorrowedFd<'_> {
        self.server.as_fd()
    }

    /// Passes on what libpq has written, and tells whether all of it has gone.
    pub fn send(&mut self) -> Result<bool> {
        loop {
            if self.unsent.is_empty() {
                self.unsent = 0..self.libpq.read(&mut self.outgoing).unwrap_or(0);
                if self.unsent.is_empty() {
                    return Ok(true);
                }
            }
            match self.server.write(&self.outgoing[self.unsent.clone()]) {
                Ok(count) => self.unsent.start += count,
                // The server may be stuck writing an earlier reply.
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock && !self.has_ended => {
                    if !self.read_ahead()? {
                        return Ok(false);
                    }
                }
                // The connection is lost. Reading will find that, after the server's last words.
                Err(_) => self.unsent = 0..0,
            }
        }
    }

    /// Gives libpq a chunk unless it has some left, and tells whether it has anything to read.
    pub fn feed(&mut self) -> Result<bool> {
        if is_ready(self.place.0, libc::POLLIN) {
            return Ok(true);
        }
        if self.ahead.is_empty() && !self.has_ended && !self.read_ahead()? {
            return Ok(false);
        }
        let lost = |cause| failure("could not receive data from server", &cause);
        if self.ahead.is_empty() {
            return self.libpq.shutdown(Shutdown::Write).map(|()| true).map_err(lost);
        }
        let next = self.ahead.as_slices().0;
        let count = self.libpq.write(&next[..next.len().min(CHUNK_BYTES)]).map_err(lost)?;
        self.ahead.drain(..count);
        if self.ahead.is_empty() {
            self.ahead.shrink_to(CHUNK_BYTES);
        }
        self.allowance.receive(count).map(|()| true)
    }

    /// Whether dropping it now would lose input.
    pub fn holds_input(&self) -> bool {
        !self.ahead.is_empty() || is_ready(self.place.0, libc::POLLIN)
    }

    /// The descriptor that libpq uses, unless it has closed that.
    pub(super) fn place(&self) -> Option<RawFd> {
        let (socket, ours) = self.place;
        (identity(socket) == ours).then_some(socket)
    }

    /// Whether there was a chunk, or the end.
    fn read_ahead(&mut self) -> Result<bool> {
        match self.server.read(&mut self.incoming) {
            Ok(0) => self.has_ended = true,
            Ok(count) if self.ahead.len() + count > REPLY_BYTES => return Err(too_much()),
            Ok(count) => self.ahead.extend(&self.incoming[..count]),
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => return Ok(false),
            Err(cause) if cause.kind() == io::ErrorKind::ConnectionReset => self.has_ended = true,
            Err(cause) => return Err(failure("could not receive data from server", &cause)),
        }
        Ok(true)
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        // libpq says goodbye before it closes its end.
        self.has_ended = true;
        _ = self.send();
        if let Some(socket) = self.place() {
            _ = replace(socket, self.socket());
        }
    }
}

pub(super) fn is_ready(socket: RawFd, events: libc::c_short) -> bool {
    // SAFETY: there is one entry, and a descriptor that is not open is only reported as such.
    unsafe { libc::poll(&mut libc::pollfd { fd: socket, events, revents: 0 }, 1, 0) > 0 }
}

fn replace(socket: RawFd, by: BorrowedFd) -> io::Result<()> {
    // SAFETY: `socket` stays open and libpq's, which knows it only by its number.
    match unsafe { libc::dup3(by.as_raw_fd(), socket, libc::O_CLOEXEC) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

/// Tells a socket from a later one with the same descriptor.
fn identity(socket: RawFd) -> Option<libc::ino_t> {
    let mut status = MaybeUninit::uninit();
    // SAFETY: the call fills `status` if it succeeds.
    let status =
        unsafe { (libc::fstat(socket, status.as_mut_ptr()) == 0).then(|| status.assume_init()) }?;
    (status.st_mode & libc::S_IFMT == libc::S_IFSOCK).then_some(status.st_ino)
}

fn failure(what: &str, cause: &io::Error) -> Error {
    Error::new(ErrorKind::Connection, format!("{what}: {cause}"))
}

//! Ctrl-C and SIGTERM: cancel the query on the server, leave no draft, and die of the signal.
//!
//! A thread of its own waits for them, so the work needs no points at which it looks.

use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{fs, io, process, thread};

use nix::sys::signal::{SigSet, Signal, raise};
use pgpsi_core::Error;
use pgpsi_driver::{Canceller, Servers};
use tempfile::NamedTempFile;

use crate::message;

/// Whoever ends the process holds this from then on.
static UNFINISHED: Mutex<Unfinished> =
    Mutex::new(Unfinished { query: None, parts: None, draft: None });

struct Unfinished {
    query: Option<Canceller>,
    parts: Option<Servers>,
    draft: Option<PathBuf>,
}

/// Call it before any other thread starts: they inherit that the signals are blocked.
pub fn listen() {
    let wait = || signals().wait().map(quit);
    if signals().thread_block().is_ok() && thread::Builder::new().spawn(wait).is_err() {
        _ = signals().thread_unblock();
    }
}

/// Has an interrupt cancel what this connection runs, or nothing.
pub fn cancelling(query: Option<Canceller>) {
    unfinished().query = query;
}

/// Has it also cancel what the connections of a query's parts run.
pub fn cancelling_parts(servers: Servers) {
    unfinished().parts = Some(servers);
}

/// Creates a file that an interrupt removes.
pub fn removing(create: impl FnOnce() -> io::Result<NamedTempFile>) -> io::Result<NamedTempFile> {
    let mut unfinished = unfinished();
    create().inspect(|draft| unfinished.draft = Some(draft.path().into()))
}

/// Never returns once an interrupt has come.
pub fn give_way() {
    drop(unfinished());
}

/// Ends the command with an error, from a place that cannot return one.
pub fn fail(error: &Error) -> ! {
    let _unfinished = abandon();
    message::error(error);
    process::exit(1)
}

pub fn quit(signal: Signal) -> ! {
    let unfinished = abandon();
    // If the server cannot be reached, a second signal ends the wait.
    _ = signals().thread_unblock();
    if let Some(query) = &unfinished.query {
        let cancel = || {
            let parts = unfinished.parts.iter().flat_map(Servers::cancellers);
            // One that fails does not keep the others from being sent.
            parts.map(|part| part.cancel()).fold(query.cancel(), Result::and)
        };
        // A request that arrives between two statements cancels neither.
        let sent = cancel().map(|()| {
            thread::sleep(Duration::from_millis(20));
            _ = cancel();
        });
        match sent {
            Ok(()) => message::note("pgpsi: the query is cancelled"),
            Err(error) => message::warning(&error),
        }
    }
    // A shell stops a loop only for a command that the signal itself has ended.
    _ = raise(signal);
    process::exit(128 + signal as i32)
}

fn abandon() -> MutexGuard<'static, Unfinished> {
    let unfinished = unfinished();
    if let Some(draft) = &unfinished.draft {
        _ = fs::remove_file(draft);
    }
    crate::progress::end();
    unfinished
}

fn signals() -> SigSet {
    Signal::SIGINT | Signal::SIGTERM
}

fn unfinished() -> MutexGuard<'static, Unfinished> {
    UNFINISHED.lock().unwrap_or_else(PoisonError::into_inner)
}

//! How long a partner's transaction may keep the locks and the snapshot that serving it takes.
//!
//! The session is ended, as by `pg_terminate_backend`: an error could be caught at a savepoint,
//! and the locks kept.

use std::cell::Cell;
use std::time::{Duration, Instant};

use pgpsi_core::{Error, ErrorKind, Result};

use super::access::Target;
use crate::pg::hooks::Stage;
use crate::pg::settings::{self, IDLE_TIMEOUT, QUERY_TIMEOUT};
use crate::pg::timer;

thread_local! {
    /// When this transaction first served a partner.
    static BEGAN: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// The server is at work. Once this is dropped, it is the partner's turn.
pub struct Serving(Instant);

impl Serving {
    /// `None` for the table's owner, who can lock it for as long as it likes anyway.
    pub fn begin(target: &Target) -> Result<Option<Self>> {
        if target.is_own() {
            return Ok(None);
        }
        prepare()?;
        Ok(Some(Self::start()))
    }

    fn start() -> Self {
        let serving = Self(BEGAN.get().unwrap_or_else(Instant::now));
        BEGAN.set(Some(serving.0));
        serving.set_timer(false);
        serving
    }

    fn set_timer(&self, is_idle: bool) {
        let whole = QUERY_TIMEOUT.duration().map(|limit| limit.saturating_sub(self.0.elapsed()));
        let idle = IDLE_TIMEOUT.duration().filter(|_| is_idle);
        let limits = [whole.zip(Some(QUERY_TIMEOUT.name)), idle.zip(Some(IDLE_TIMEOUT.name))];
        timer::set(limits.into_iter().flatten().min());
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        self.set_timer(true);
    }
}

/// Fails unless the time limits can be kept in this session.
pub fn prepare() -> Result<()> {
    settings::require_as_configured()?;
    timer::create()
}

/// Puts the session under the limits until its transaction ends. [`prepare`] comes first.
pub fn start_watching() {
    if BEGAN.get().is_none() {
        drop(Serving::start());
    }
}

pub fn stop_watching() {
    if BEGAN.take().is_some() {
        timer::set(None);
    }
}

/// A query that is paid for holds no lock until its first message. But if it could wait for
/// ever, a partner could save up many days' budgets and spend them on one day's data.
pub fn require_fresh(target: &Target, paid: Instant) -> Result<()> {
    const LONGEST_WAIT: Duration = Duration::from_hours(1);
    let limit = IDLE_TIMEOUT.duration().map_or(LONGEST_WAIT, |limit| limit.min(LONGEST_WAIT));
    if paid.elapsed() <= limit || target.is_own() {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Canceled, "the psi query expired before its first message")
        .with_hint("Open a new one."))
}

pub fn transaction_ending(stage: Stage) -> Result<()> {
    match stage {
        _ if BEGAN.get().is_none() => {}
        // A prepared transaction keeps its locks without a session.
        Stage::BeforePrepare => {
            let message = "cannot PREPARE a transaction that has used another role's psi index";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        Stage::BeforeCommit => {}
        Stage::Committed | Stage::Abandoned => stop_watching(),
    }
    Ok(())
}

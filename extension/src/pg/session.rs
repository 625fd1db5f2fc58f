//! The current user, transaction and settings.

use std::ffi::{CStr, CString, c_int};

use pgrx::pg_sys::{self, Oid};

unsafe extern "C" {
    safe fn psi_client_is_local_or_encrypted() -> bool;
    safe fn psi_resume_statement_timeout() -> bool;
    safe fn psi_stop_statement_timeout();
}

pub fn user() -> Oid {
    // SAFETY: reads the session's state.
    unsafe { pg_sys::GetUserId() }
}

/// The session's user, whatever `SET ROLE` has made the current one.
pub fn login() -> Oid {
    // SAFETY: reads the session's state.
    unsafe { pg_sys::GetSessionUserId() }
}

/// The role that connected, which no statement or option changes.
pub fn authenticated_user() -> Oid {
    // SAFETY: reads the session's state.
    unsafe { pg_sys::GetAuthenticatedUserId() }
}

/// Whether a client has been authenticated, and its session is still being set up.
pub fn is_starting() -> bool {
    // SAFETY: reads the process's state.
    unsafe {
        pg_sys::Mode == pg_sys::ProcessingMode::InitProcessing && !pg_sys::MyProcPort.is_null()
    }
}

/// Whether the client, if there is one, is on this host or has TLS or GSSAPI encryption.
pub fn is_local_or_encrypted() -> bool {
    psi_client_is_local_or_encrypted()
}

/// Whether the current user is that role, inherits from it, or is a superuser.
pub fn has_privileges_of(role: Oid) -> bool {
    role_has_privileges_of(user(), role)
}

pub fn role_has_privileges_of(member: Oid, role: Oid) -> bool {
    // SAFETY: catalog look-ups.
    unsafe { pg_sys::has_privs_of_role(member, role) }
}

pub fn owns_database() -> bool {
    has_privileges_of(pg_sys::ROLE_PG_DATABASE_OWNER.into())
}

/// Whether the current user sees every row of the extension's views.
pub fn is_monitoring() -> bool {
    let roles = [pg_sys::ROLE_PG_MONITOR, pg_sys::ROLE_PG_READ_ALL_DATA];
    roles.into_iter().any(|role| has_privileges_of(role.into()))
}

/// Takes in other sessions' changes to roles, which a transaction may otherwise not notice.
pub fn refresh_catalogs() {
    // SAFETY: allowed wherever a lock could be taken.
    unsafe { pg_sys::AcceptInvalidationMessages() }
}

pub fn is_superuser(role: Oid) -> bool {
    // SAFETY: a catalog look-up.
    unsafe { pg_sys::superuser_arg(role) }
}

/// The cluster's system identifier, which its standbys share, and this database.
pub fn cluster_and_database() -> (u64, Oid) {
    // SAFETY: both are set before a backend serves anyone.
    unsafe { (pg_sys::GetSystemIdentifier(), pg_sys::MyDatabaseId) }
}

/// Runs `body` as `role`, as a security-restricted operation whose settings do not outlast it.
pub fn as_user<T>(role: Oid, body: impl FnOnce() -> T) -> T {
    let (mut caller, mut flags) = (Oid::INVALID, 0);
    // SAFETY: all is restored below, or by the abort.
    unsafe {
        pg_sys::GetUserIdAndSecContext(&mut caller, &mut flags);
        pg_sys::SetUserIdAndSecContext(
            role,
            flags | pg_sys::SECURITY_RESTRICTED_OPERATION as c_int,
        );
        let level = pg_sys::NewGUCNestLevel();
        let result = body();
        pg_sys::AtEOXact_GUC(false, level);
        pg_sys::SetUserIdAndSecContext(caller, flags);
        result
    }
}

/// Changes a setting until the innermost nesting level ends, as that of [`as_user`] does.
pub(super) fn set_for_nesting_level(name: &CStr, value: &CStr) {
    set(name, value, pg_sys::GucAction::GUC_ACTION_SAVE);
}

/// `None` if this version of PostgreSQL has no such setting.
pub(super) fn setting(name: &CStr) -> Option<CString> {
    // SAFETY: returns null or a C string, which is copied at once.
    unsafe {
        let value = pg_sys::GetConfigOption(name.as_ptr(), true, false);
        (!value.is_null()).then(|| CStr::from_ptr(value).into())
    }
}

/// That of the running server, whichever this library was built for: 150006 for 15.6.
pub fn server_version() -> u32 {
    let version = setting(c"server_version_num");
    version.and_then(|version| version.to_str().ok()?.parse().ok()).expect("a version")
}

/// Makes this transaction's commit wait for the disk, and for any synchronous standby.
pub fn commit_durably() {
    let on = pg_sys::SyncCommitLevel::SYNCHRONOUS_COMMIT_REMOTE_FLUSH as c_int;
    // SAFETY: reads a setting.
    if unsafe { pg_sys::synchronous_commit } < on {
        set(c"synchronous_commit", c"on", pg_sys::GucAction::GUC_ACTION_LOCAL);
    }
}

fn set(name: &CStr, value: &CStr, action: pg_sys::GucAction::Type) {
    // SAFETY: takes C strings, and copies them.
    unsafe {
        pg_sys::set_config_option(
            name.as_ptr(),
            value.as_ptr(),
            pg_sys::GucContext::PGC_USERSET,
            pg_sys::GucSource::PGC_S_SESSION,
            action,
            true,
            0,
            false,
        );
    }
}

/// Whether the isolation level is REPEATABLE READ or higher.
pub fn keeps_one_snapshot() -> bool {
    // SAFETY: reads the transaction's state.
    unsafe { pg_sys::XactIsoLevel >= pg_sys::XACT_REPEATABLE_READ as c_int }
}

pub fn is_serializable() -> bool {
    // SAFETY: reads the transaction's state.
    unsafe { pg_sys::XactIsoLevel == pg_sys::XACT_SERIALIZABLE as c_int }
}

pub fn in_subtransaction() -> bool {
    // SAFETY: reads the transaction's state.
    unsafe { pg_sys::IsSubTransaction() }
}

/// A subtransaction, or the top-level transaction.
#[derive(Clone, Copy)]
pub struct Subtransaction(pg_sys::SubTransactionId);

impl Subtransaction {
    pub fn current() -> Self {
        // SAFETY: reads the transaction's state.
        Self(unsafe { pg_sys::GetCurrentSubTransactionId() })
    }

    pub fn is_active(self) -> bool {
        // SAFETY: reads the transaction's state.
        unsafe { pg_sys::SubTransactionIsActive(self.0) }
    }
}

/// The top-level transaction's 64-bit id, which this assigns if need be.
pub fn assign_transaction_id() -> i64 {
    // SAFETY: raises an error where no id can be assigned.
    unsafe { pg_sys::GetTopFullTransactionId().value as i64 }
}

pub fn is_own_transaction(id: i64) -> bool {
    // SAFETY: reads the transaction's state.
    unsafe { pg_sys::GetTopFullTransactionIdIfAny().value as i64 == id }
}

/// The present time, as a `timestamptz` holds it.
pub fn now() -> i64 {
    // SAFETY: reads the clock.
    unsafe { pg_sys::GetCurrentTimestamp() }
}

/// When the client's latest message arrived.
pub fn statement_start() -> i64 {
    // SAFETY: reads the session's state.
    unsafe { pg_sys::GetCurrentStatementStartTimestamp() }
}

/// Runs `work` under `statement_timeout` even in a commit. An error stops the timer by itself.
pub fn under_statement_timeout<T>(work: impl FnOnce() -> T) -> T {
    let is_resumed = psi_resume_statement_timeout();
    let result = work();
    if is_resumed {
        psi_stop_statement_timeout();
        check_for_interrupts();
    }
    result
}

/// When the server was started, in milliseconds that wrap round; never 0.
pub fn server_start() -> u32 {
    // SAFETY: set once, by the postmaster.
    ((unsafe { pg_sys::PgStartTime } / 1000) as u32).max(1)
}

/// The [`statement_start`] of the statement that began this transaction.
pub fn transaction_start() -> i64 {
    // SAFETY: reads the transaction's state.
    unsafe { pg_sys::GetCurrentTransactionStartTimestamp() }
}

/// Makes this transaction's writes so far visible to its later snapshots.
pub fn next_command() {
    // SAFETY: allowed anywhere outside parallel mode, where it raises an error.
    unsafe { pg_sys::CommandCounterIncrement() }
}

/// Raises an error in a read-only transaction, and so on a standby.
pub fn require_writable(command: &CStr) {
    // SAFETY: takes a C string.
    unsafe { pg_sys::PreventCommandIfReadOnly(command.as_ptr()) }
}

pub fn is_on_standby() -> bool {
    // SAFETY: reads the server's state.
    unsafe { pg_sys::RecoveryInProgress() }
}

/// The timeline that this server writes, or that it replays.
pub fn timeline() -> u32 {
    let mut timeline = 0;
    // SAFETY: reads shared state; only a primary is asked what it writes.
    unsafe {
        match is_on_standby() {
            true => _ = pg_sys::GetXLogReplayRecPtr(&mut timeline),
            false => timeline = pg_sys::GetWALInsertionTimeLine(),
        }
    }
    timeline
}

pub fn check_for_interrupts() {
    pgrx::check_for_interrupts!();
}

/// Whether `pg_upgrade` is restoring the schema, before it moves the old files in.
pub fn is_binary_upgrade() -> bool {
    // SAFETY: set once, at start.
    unsafe { pg_sys::IsBinaryUpgrade }
}

/// Whether checks that could fail a restore are switched off, as every dump does first.
pub fn is_restoring() -> bool {
    // SAFETY: reads a setting.
    unsafe { !pg_sys::check_function_bodies }
}

pub fn is_running_extension_script() -> bool {
    // SAFETY: reads the session's state.
    unsafe { pg_sys::creating_extension }
}

pub fn is_applying_subscription() -> bool {
    // SAFETY: reads the process's state.
    unsafe { pg_sys::IsLogicalWorker() }
}

pub fn maintenance_memory_bytes() -> usize {
    // SAFETY: reads a setting.
    unsafe { pg_sys::maintenance_work_mem as usize * 1024 }
}

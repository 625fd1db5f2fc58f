//! Confined logins, which can run the driver's statements and nothing else, in any database.
//!
//! The mark is membership of one role, since a setting could be reset by a connection's options.
//! It takes effect in a session that loads this library as it starts. A marked role whose session
//! did not is refused its grants, so that the owner finds out.

pub mod commands;

use std::ffi::CStr;

use pgpsi_core::{Error, ErrorKind, Result};
use pgpsi_driver::{is_driver_statement, is_pooler_setting};

use super::deadline;
use super::grants::Access;
use super::mark::is_marked;
use crate::pg::gate::{self, Fields, Gate};
use crate::pg::hooks::Stage;
use crate::pg::{catalog, session};

/// A session is set up in a transaction, whose end this library hears of however it is preloaded.
pub fn transaction_ending(stage: Stage) -> Result<()> {
    if stage == Stage::BeforeCommit
        && session::is_starting()
        && !gate::is_in_use()
        && is_marked(session::authenticated_user())
    {
        deadline::prepare()?;
        gate::close::<Partner>();
    }
    Ok(())
}

/// Fails if the grants were meant for a confined role, and this session is not confined.
pub fn require_as_granted(access: &Access) -> Result<()> {
    let is_meant = || {
        access.grants.iter().any(|grant| grant.is_for_confined || grant.rights.privacy.is_some())
            || [session::user(), session::authenticated_user()].into_iter().any(is_marked)
    };
    if gate::is_in_use() || access.grants.is_empty() || !is_meant() {
        return Ok(());
    }
    let login = catalog::role_name(session::authenticated_user()).unwrap_or_default();
    Err(Error::new(ErrorKind::Denied, format!("role \"{login}\" is not confined in this session"))
        .with_detail(
            "The grant is for a confined role. Confinement does not pass to a group's members or \
             to a pooler's own user, and pg_dump does not keep it.",
        )
        .with_hint(format!(
            "A superuser can run psi.confine({}). Then connect again.",
            catalog::literal(&login)
        )))
}

/// A confined role gets one error for every name that it may not ask about, existing or not.
pub fn hide_existence(name: &str, error: Error) -> Error {
    if !gate::is_in_use() || !["42501", "42704", "42809"].contains(&error.sqlstate()) {
        return error;
    }
    Error::new(ErrorKind::Denied, format!("permission denied for psi index \"{name}\""))
        .with_detail("No index of that name is granted to this role.")
        .with_hint("pgpsi list shows those that are. A table's owner can add one with psi.grant.")
}

struct Partner;

impl Gate for Partner {
    const REFUSAL: [&'static CStr; 4] = [
        c"42501",
        c"permission denied: this role is confined to psi queries",
        c"The statement is not one that it may run, or failed for a reason that only the server's \
          log gives.",
        c"Ask with the pgpsi command, its libraries or a foreign table.",
    ];

    fn allows_statement(sql: &[u8]) -> bool {
        is_driver_statement(sql)
    }

    fn allows_settings(sql: &[u8]) -> bool {
        is_pooler_setting(sql)
    }

    fn shown_fields(error: &Fields) -> Option<&'static [u8]> {
        /// The connection, the transaction's state, a conflict, resources, a lock, a cancel or a
        /// shutdown; and a database without the schema psi. No statement that gets as far as
        /// these can put a name of a user's in their messages.
        const HARMLESS: [&[u8]; 7] = [b"08", b"25", b"40", b"53", b"55P03", b"57", b"3F000"];
        if error.get(Fields::ROUTINE) == b"psi_report" {
            // Our own: the SQLSTATE, message, detail, hint and constraint.
            return Some(b"CMDHn");
        }
        HARMLESS.iter().any(|code| error.get(Fields::SQLSTATE).starts_with(code)).then_some(b"CM")
    }

    /// Any transaction can hold a snapshot, and so hold back vacuum.
    fn is_busy() {
        deadline::start_watching();
    }

    fn is_idle() {
        deadline::stop_watching();
    }
}

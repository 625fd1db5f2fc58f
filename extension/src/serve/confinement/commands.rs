//! What a superuser calls: `psi.create_partner`, `psi.confine` and `psi.unconfine`.

use pgpsi_core::{Condition, Error, ErrorKind, Result};

use crate::pg::catalog::{self, literal, quoted};
use crate::pg::{Call, Oid, Value, call, roles, session};
use crate::schema::Schema;
use crate::serve::grants;
use crate::serve::mark::{MARK, is_marked};

const PRELOAD: &str = "session_preload_libraries";
const LIBRARY: &str = "pg_psi";

/// `psi.create_partner`
pub fn create_partner(call: &Call) -> Result<Option<Value>> {
    roles::hiding_statement(|| {
        let name = named_role(call)?;
        let limit = call.argument(2).map_or(-1, Value::integer);
        roles::run(&format!("CREATE ROLE {} LOGIN CONNECTION LIMIT {limit}", quoted(&name)));
        if let Some(password) = call.argument(1) {
            roles::set_password(&name, &password.text());
        }
        confine_role(&name)
    })
}

/// `psi.confine`
pub fn confine(call: &Call) -> Result<Option<Value>> {
    confine_role(&named_role(call)?)
}

/// `psi.unconfine`
pub fn unconfine(call: &Call) -> Result<Option<Value>> {
    let name = named_role(call)?;
    let role = grants::existing_role(&name)?;
    if is_marked(role) {
        roles::run(&format!("REVOKE {MARK} FROM {}", quoted(&name)));
    }
    if is_marked(role) {
        return Err(Condition::NotReady
            .error(format!("role \"{name}\" is confined as a member of another role"))
            .with_hint("Revoke that membership, or unconfine that role."));
    }
    set_preloading(role, &name, false);
    grants::set_confined(Schema::get()?, role, false)?;
    Ok(Some(Value::void()))
}

fn confine_role(name: &str) -> Result<Option<Value>> {
    let role = grants::existing_role(name)?;
    // A replication connection does not preload libraries, and can copy the whole cluster.
    if session::is_superuser(role) || roles::may_replicate(role) {
        let message = format!("cannot confine role \"{name}\"");
        return Err(Error::new(ErrorKind::InvalidArgument, message)
            .with_detail("It has the SUPERUSER or REPLICATION attribute.")
            .with_hint("Take that away first, or make a new role with psi.create_partner."));
    }
    let was_marked = is_marked(role);
    if catalog::role(MARK).is_none() {
        roles::run(&format!("CREATE ROLE {MARK} NOLOGIN"));
    }
    roles::run(&format!("GRANT {MARK} TO {}", quoted(name)));
    set_preloading(role, name, true);
    grants::set_confined(Schema::get()?, role, true)?;
    if !was_marked && roles::sessions(role) > 0 {
        call::warn(
            &Condition::Warning
                .error(format!("role \"{name}\" has open sessions, which can still run any SQL"))
                .with_hint("Once this is committed, end them with pg_terminate_backend."),
        );
    }
    Ok(Some(Value::void()))
}

/// Adds this library to those that the role's sessions load, or takes it out, and keeps the others.
fn set_preloading(role: Oid, name: &str, is_wanted: bool) {
    let others = |list: &str| -> Vec<String> {
        let libraries = roles::split_libraries(list).into_iter();
        libraries.filter(|library| library != LIBRARY).map(|other| literal(&other)).collect()
    };
    // A role's setting takes the place of the server's, and one for a database takes its place.
    let of_server = roles::present_setting(PRELOAD);
    let mut settings = roles::settings(role, PRELOAD);
    if is_wanted && settings.iter().all(|(database, _)| database.is_some()) {
        settings.push((None, of_server.clone()));
    }
    for (database, list) in settings {
        let mut libraries = others(&list);
        let change = if !is_wanted && (libraries.is_empty() || libraries == others(&of_server)) {
            format!("RESET {PRELOAD}")
        } else {
            libraries.extend(is_wanted.then(|| literal(LIBRARY)));
            format!("SET {PRELOAD} = {}", libraries.join(", "))
        };
        let place = database.map(|name| format!("IN DATABASE {}", quoted(&name)));
        roles::run(&format!("ALTER ROLE {} {} {change}", quoted(name), place.unwrap_or_default()));
    }
}

/// The first argument, if a superuser calls.
fn named_role(call: &Call) -> Result<String> {
    if !session::is_superuser(session::user()) {
        let message = "must be superuser to change a role's confinement";
        return Err(Error::new(ErrorKind::Denied, message));
    }
    Ok(call.required(0, "role")?.text().into_owned())
}

//! The options of servers, user mappings, foreign tables and their columns.

use pgpsi_core::protocol::Protocol;
use pgpsi_core::{Condition, Error, ErrorKind, Result};
use pgpsi_driver::Libpq;

use crate::pg::foreign::{Holder, Options};
use crate::pg::{Call, Value, session};

pub const KEEP_CONNECTIONS: &str = "keep_connections";
pub const PASSWORD_REQUIRED: &str = "password_required";
pub const INDEX: &str = "index";
pub const PROTOCOL: &str = "protocol";
pub const KEY: &str = "key";
pub const COLUMN_NAME: &str = "column_name";

/// Settings of libpq that the wrapper makes for itself.
const RESERVED: [&str; 2] = ["client_encoding", "fallback_application_name"];
/// A client certificate may be a server's or one user's.
const CERTIFICATE: [&str; 2] = ["sslcert", "sslkey"];
/// Settings that name credentials in this server's files.
const BORROWING: [&str; 4] = ["passfile", "service", "sslcert", "sslkey"];

/// `psi.fdw_validator`
pub fn validate(call: &Call) -> Result<Option<Value>> {
    let options = Options::of_array(call.required(0, "options")?);
    let known = known(Holder::of_catalog(call.required(1, "catalog")?.oid()));
    for (name, value) in &options.0 {
        if !known.contains(name) {
            return Err(unknown(name, &known));
        }
        let borrows = match name.as_str() {
            PASSWORD_REQUIRED => !flag(&options, name, true)?,
            KEEP_CONNECTIONS | KEY => flag(&options, name, true).map(|_| false)?,
            PROTOCOL => Protocol::parse_choice(value).map(|_| false)?,
            name => BORROWING.contains(&name),
        };
        if borrows && !session::is_superuser(session::user()) {
            let message = format!("permission denied to set option \"{name}\"");
            return Err(Error::new(ErrorKind::Denied, message)
                .with_detail("Only a superuser may connect with this server's own credentials."));
        }
    }
    Ok(Some(Value::void()))
}

/// A Boolean option.
pub fn flag(options: &Options, name: &str, default: bool) -> Result<bool> {
    match options.get(name).map(str::to_ascii_lowercase).as_deref() {
        None => Ok(default),
        Some("true" | "on" | "yes" | "1") => Ok(true),
        Some("false" | "off" | "no" | "0") => Ok(false),
        Some(_) => {
            let message = format!("option \"{name}\" requires a Boolean value");
            Err(Error::new(ErrorKind::InvalidArgument, message))
        }
    }
}

pub fn unknown(name: &str, known: &[String]) -> Error {
    Condition::InvalidOption.error(format!("invalid option \"{name}\"")).with_hint(match known {
        [] => "There are no valid options in this context.".into(),
        _ => format!("Valid options in this context are: {}.", known.join(", ")),
    })
}

fn known(holder: Holder) -> Vec<String> {
    let own: &[&str] = match holder {
        Holder::Wrapper => &[],
        Holder::Server => &[KEEP_CONNECTIONS],
        Holder::Mapping => &[PASSWORD_REQUIRED],
        Holder::Table => &[INDEX, PROTOCOL],
        Holder::Column => &[KEY, COLUMN_NAME],
    };
    let of_libpq = Libpq::settings().into_iter().filter(|setting| {
        let keyword = setting.keyword.as_str();
        let is_personal = setting.is_secret || keyword == "user";
        match holder {
            // libpq would prompt on the server's standard error.
            _ if keyword.starts_with("oauth_") => false,
            Holder::Server => !is_personal && !RESERVED.contains(&keyword),
            Holder::Mapping => is_personal || CERTIFICATE.contains(&keyword),
            _ => false,
        }
    });
    of_libpq.map(|setting| setting.keyword).chain(own.iter().map(|name| (*name).into())).collect()
}

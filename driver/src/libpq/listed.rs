//! The hosts of a connection string, to be reached one at a time.

use pgpsi_core::{Error, ErrorKind, Result};

use super::connect::{Given, HOST_KEYWORDS};
use super::hosts::Host;
use super::{Libpq, Waiter, text};

/// Unless `connect_timeout` is set: a silent host must not hold up a query that others can serve.
const TIMEOUT_SECONDS: &str = "10";

/// Settings with a list of hosts, which may have come from a service or the environment.
pub(super) struct Listed {
    given: Given,
    /// For each host, the values of [`HOST_KEYWORDS`].
    hosts: Vec<[String; 3]>,
    timeout: String,
    /// The value of `target_session_attrs`.
    pub target: String,
}

impl Listed {
    /// Connects to nothing.
    pub fn new(conninfo: &str, password: Option<&str>) -> Result<Self> {
        Self::of(Given::of_conninfo(conninfo, password.unwrap_or(""), super::wait_in_poll))
    }

    fn of(given: Given) -> Result<Self> {
        let [host, address, port] = HOST_KEYWORDS;
        let wanted = [host, address, port, "connect_timeout", "target_session_attrs"];
        let [names, addresses, ports, timeout, target] = given.read(wanted)?.ok_or_else(invalid)?;
        let lists = [names, addresses, ports];
        let all = Host::list(&lists);
        let fits = |list: &String| list.is_empty() || list.split(',').count() == all.len();
        // In a URI, a password with a bare @ or / is taken for a host or a port.
        let is_sound = |Host { name, port, .. }: &Host| {
            (name.starts_with(['/', '@']) || !name.contains('@'))
                && port.trim().bytes().all(|byte| byte.is_ascii_digit())
        };
        let do_agree = lists[..2].iter().all(fits) && (fits(&lists[2]) || !lists[2].contains(','));
        if !do_agree || !all.iter().all(is_sound) {
            return Err(invalid());
        }
        let hosts = all.chunks(1).map(|host| Host::settings(host, &lists)).collect();
        let timeout = if timeout.is_empty() { TIMEOUT_SECONDS.into() } else { timeout };
        Ok(Self { given, hosts, timeout, target })
    }

    pub fn count(&self) -> usize {
        self.hosts.len()
    }

    /// Fails unless that host suits `target`, a value of `target_session_attrs`.
    pub fn connect(&self, host: usize, target: &str, wait: Waiter) -> Result<Libpq> {
        let place = HOST_KEYWORDS.into_iter().zip(self.hosts[host].iter().map(String::as_str));
        let others = [("connect_timeout", &*self.timeout), ("target_session_attrs", target)];
        self.given.waiting_by(wait).connect(&Vec::from_iter(place.chain(others)))
    }
}

impl Libpq {
    pub(super) fn listed(&self) -> Result<Listed> {
        Listed::of(self.given.clone())
    }

    /// Whether the server has said that it is no standby. A pooler may not pass that on.
    pub(super) fn is_primary(&self) -> bool {
        self.connection.as_ref().is_ok_and(|live| {
            // SAFETY: the connection is valid, and the value is copied before the next call.
            let said =
                unsafe { text(pq_sys::PQparameterStatus(live.raw(), c"in_hot_standby".as_ptr())) };
            said.as_deref() == Some("off")
        })
    }
}

/// libpq's own words would quote the string, and so perhaps a password.
fn invalid() -> Error {
    Error::new(ErrorKind::InvalidArgument, "the connection string is not valid").with_hint(
        "Check its keywords, its quotes, any service that it names, and that it has one port or \
         one for each host. In a URI, percent-encode the password.",
    )
}

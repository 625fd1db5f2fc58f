//! libpq's list of hosts, and what is left of it when one stays silent.
//!
//! libpq goes on to the next address after `connect_timeout` only while it does the waiting
//! itself, and cannot be told to. So we start again, with a list that lacks that address.

use std::net::{IpAddr, ToSocketAddrs};

/// An entry of the settings `host`, `hostaddr` and `port`. What is not given is empty.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Host {
    pub name: String,
    pub address: String,
    pub port: String,
}

impl Host {
    /// From the three settings, in which libpq has found the numbers of entries to agree.
    pub fn list([names, addresses, ports]: &[String; 3]) -> Vec<Self> {
        let count = names.split(',').count().max(addresses.split(',').count());
        // One port serves all hosts.
        let entry = |list: &str, at| list.split(',').cycle().nth(at).unwrap_or_default().into();
        let host = |at| Self {
            name: entry(names, at),
            address: entry(addresses, at),
            port: entry(ports, at),
        };
        (0..count).map(host).collect()
    }

    /// The three settings, to override the `given` ones.
    pub fn settings(hosts: &[Self], given: &[String; 3]) -> [String; 3] {
        let join = |hosts: &[Self]| {
            [0, 1, 2]
                .map(|at| hosts.iter().map(|host| host.parts()[at]).collect::<Vec<_>>().join(","))
        };
        let settings = join(hosts);
        // libpq passes over an empty setting, but not over a list of two empty entries.
        let is_ignored = |(new, old): (&String, &String)| new.is_empty() && !old.is_empty();
        if settings.iter().zip(given).any(is_ignored) {
            join(&[hosts, hosts].concat())
        } else {
            settings
        }
    }

    /// `hosts` without the address that libpq reports as `silent`.
    pub fn without(
        hosts: &[Self],
        silent: &Self,
        resolve: impl Fn(&str) -> Vec<IpAddr>,
    ) -> Vec<Self> {
        // libpq reports its defaults for what is empty, so an entry that says more fits better.
        let fitting = hosts.iter().filter(|host| host.may_be(silent));
        let Some(entry) = fitting.min_by_key(|host| host.parts().map(str::is_empty)) else {
            return Vec::new();
        };
        let is_looked_up = entry.address.is_empty() && !silent.address.is_empty();
        let addresses = if is_looked_up { resolve(&entry.name) } else { Vec::new() };
        let others = addresses
            .into_iter()
            .map(|address| Self { address: address.to_string(), ..entry.clone() })
            .filter(|other| !other.may_be(silent));
        let others: Vec<_> = others.collect();
        let instead = |host: &Self| if host == entry { others.clone() } else { vec![host.clone()] };
        hosts.iter().flat_map(instead).collect()
    }

    fn may_be(&self, reported: &Self) -> bool {
        let address = |host: &Self| host.address.parse::<IpAddr>().ok();
        let is_same_address = address(self).is_some() && address(self) == address(reported);
        let fits = |at: usize| ["", reported.parts()[at]].contains(&self.parts()[at]);
        fits(0) && (fits(1) || is_same_address) && fits(2)
    }

    fn parts(&self) -> [&str; 3] {
        [&self.name, &self.address, &self.port]
    }
}

pub(super) fn resolve(name: &str) -> Vec<IpAddr> {
    (name, 0).to_socket_addrs().into_iter().flatten().map(|address| address.ip()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The settings after each address in turn has been silent. Every name has two addresses.
    fn left(given: [&str; 3], silent: &[[&str; 3]]) -> Option<[String; 3]> {
        let given = given.map(String::from);
        let mut hosts = Host::list(&given);
        for [name, address, port] in silent.iter().map(|parts| parts.map(String::from)) {
            let both = |_: &str| ["::1", "127.0.0.1"].map(|text| text.parse().unwrap()).into();
            hosts = Host::without(&hosts, &Host { name, address, port }, both);
        }
        (!hosts.is_empty()).then(|| Host::settings(&hosts, &given))
    }

    #[test]
    fn a_names_other_addresses_come_before_the_next_host() {
        let (given, first, second) = (["a,b", "", "1"], ["a", "::1", "1"], ["a", "127.0.0.1", "1"]);
        assert_eq!(left(given, &[first]).unwrap(), ["a,b", "127.0.0.1,", "1,1"]);
        assert_eq!(left(given, &[first, second]).unwrap(), ["b", "", "1"]);
        assert_eq!(left(["a", "", "1"], &[first, second]), None);
    }

    #[test]
    fn the_silent_entry_is_found_among_defaults_and_other_spellings() {
        assert_eq!(left(["/s,/s", "", ",2"], &[["/s", "", "2"]]).unwrap(), ["/s,/s", ",", ","]);
        assert_eq!(left(["/s,/s", "", ",2"], &[["/s", "", "5432"]]).unwrap(), ["/s", "", "2"]);
        let spelt = left(["", "0::1,127.0.0.2", ""], &[["0::1", "::1", ""]]);
        assert_eq!(spelt.unwrap(), ["", "127.0.0.2", ""]);
        assert_eq!(left(["", "", ""], &[["/tmp", "", "5432"]]), None);
    }
}

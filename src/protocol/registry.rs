//! The list of protocols. Adding one takes its own folder and a line here.

use std::fmt;
use std::str::FromStr;

use super::parts::role::Spec;
use crate::error::{Error, ErrorKind, Result};
use crate::names::parse_name;
use crate::query::QueryKind;

/// Makes [`Protocol`] from each protocol's name in Rust, its code on the wire, and its [`Spec`].
macro_rules! protocols {
    ($($(#[$doc:meta])* $name:ident = $code:literal => $spec:path,)*) => {
        /// A way to answer a query.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        #[non_exhaustive]
        pub enum Protocol {
            $($(#[$doc])* $name = $code,)*
        }

        impl Protocol {
            #[doc(hidden)]
            pub const ALL: [Self; [$($code),*].len()] = [$(Self::$name),*];

            pub(crate) fn spec(self) -> &'static Spec {
                match self {
                    $(Self::$name => &$spec,)*
                }
            }
        }
    };
}

// A code that has been released is never given to another protocol.
protocols! {
    /// A cached cuckoo filter: one download, then 64 bytes a key.
    Filter = 0 => super::filter::SPEC,
    /// Stored polynomials under homomorphic encryption: a few megabytes, and no download.
    Bins = 1 => super::bins::SPEC,
    /// `Bins` and a circuit on secret shares: aggregates that reveal only the result.
    Shares = 2 => super::shares::SPEC,
    /// Constant-weight equality under homomorphic encryption; needs no stored tables.
    Pepsi = 3 => super::papers::pepsi::SPEC,
    /// Oblivious transfer, for two large sets and a fast link. Only when named.
    Ot = 4 => super::papers::ot::SPEC,
    /// A cached Bloom filter under ElGamal. Only when named.
    Bloom = 5 => super::papers::bloom::SPEC,
    /// A random garbled Bloom filter, from oblivious transfer. Only when named.
    GarbledBloom = 6 => super::papers::garbled_bloom::SPEC,
    /// A sort-compare-shuffle circuit on secret shares. Only when named.
    Circuit = 7 => super::papers::circuit::SPEC,
    /// Diffie-Hellman with fresh keys on both sides. Only when named.
    Dh = 8 => super::papers::dh::SPEC,
    /// Silent VOLE: for two large sets, and for counts and sums under `epsilon`.
    Vole = 9 => super::vole::SPEC,
}

impl Protocol {
    /// Whether it can answer this kind of query.
    pub fn answers(self, kind: QueryKind) -> bool {
        self.spec().asks.has(kind)
    }

    /// Whether `auto` may pick it. The others run only when they are named.
    pub fn is_automatic(self) -> bool {
        self.spec().only_named.is_none()
    }

    /// Refuses sizes past its limit.
    pub(crate) fn check_sizes(self, index_keys: u64, query_keys: u64) -> Result<()> {
        let Some(limit) = self.spec().only_named else { return Ok(()) };
        let sides =
            [("index", index_keys, limit.index_keys), ("query", query_keys, limit.query_keys)];
        match sides.into_iter().find(|(_, keys, most)| keys > most) {
            None => Ok(()),
            Some((side, keys, most)) => {
                Err(Error::new(ErrorKind::Limit, format!("too many keys for protocol {self}"))
                    .with_detail(format!("The {side} has {keys} keys, and the limit is {most}."))
                    .with_hint("Use another protocol."))
            }
        }
    }

    /// Reads a protocol's name; `auto` gives `None`.
    #[doc(hidden)]
    pub fn parse_choice(name: &str) -> Result<Option<Self>> {
        if name.eq_ignore_ascii_case("auto") { Ok(None) } else { name.parse().map(Some) }
    }

    pub(crate) fn from_code(code: u8) -> Option<Self> {
        Self::ALL.into_iter().find(|protocol| *protocol as u8 == code)
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.spec().name)
    }
}

impl FromStr for Protocol {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        parse_name(name, "protocol", &Self::ALL)
    }
}

//! Agreeing on a version of the wire.
//!
//! The server's description says which versions it speaks. The client takes the newest that it
//! speaks too, and starts its request and every message with that. If there is none, the error says
//! which side is to upgrade.

use crate::codec::{Reader, Writer};
use crate::error::{Error, ErrorKind, Result};

/// The one version that this release speaks.
pub(crate) const WIRE_VERSION: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Side {
    Client,
    Server,
}

/// The versions that one side speaks.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Versions {
    oldest: u8,
    newest: u8,
}

impl Versions {
    pub const SPOKEN: Self = Self::only(WIRE_VERSION);
    /// Those of a server that names none, which is of release 0.1.0.
    pub const FIRST: Self = Self::only(1);

    pub const fn only(version: u8) -> Self {
        Self { oldest: version, newest: version }
    }

    pub fn encode(self, writer: &mut Writer) {
        writer.u8(self.oldest).u8(self.newest);
    }

    pub fn decode(reader: &mut Reader) -> Result<Self> {
        Ok(Self { oldest: reader.u8()?, newest: reader.u8()? })
    }

    /// Fails unless `this` side speaks one of these versions, which are the other side's.
    pub fn require_common(self, this: Side) -> Result<()> {
        let (outdated, theirs) = match self {
            Self { newest, .. } if newest < WIRE_VERSION => (this.other(), newest),
            Self { oldest, .. } if oldest > WIRE_VERSION => (this, oldest),
            _ => return Ok(()),
        };
        Err(outdated.is_too_old().with_detail(format!(
            "The {} runs pg_psi {} and speaks version {WIRE_VERSION} of the wire. The {} speaks \
             version {theirs}.",
            this.name(),
            env!("CARGO_PKG_VERSION"),
            this.other().name(),
        )))
    }
}

impl Side {
    fn name(self) -> &'static str {
        match self {
            Self::Client => "client",
            Self::Server => "server",
        }
    }

    fn other(self) -> Self {
        match self {
            Self::Client => Self::Server,
            Self::Server => Self::Client,
        }
    }

    pub(super) fn is_too_old(self) -> Error {
        let message =
            format!("the psi {} is too old for this {}", self.name(), self.other().name());
        Error::new(ErrorKind::Unsupported, message).with_hint(match self {
            Self::Client => {
                "Upgrade the client: the pgpsi command, the Python package or the Rust crate, or \
                 for a query in SQL the pg_psi extension of the server that asks."
            }
            Self::Server => {
                "Upgrade the server: the table's owner installs the newer pg_psi, and runs ALTER \
                 EXTENSION pg_psi UPDATE."
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_side_with_the_older_versions_is_told_to_upgrade() {
        let advice = |oldest, newest, this| {
            let refusal = Versions { oldest, newest }.require_common(this).err()?;
            Some(refusal.hint()?.split_once(':')?.0.to_owned())
        };
        let now = WIRE_VERSION;
        assert_eq!(advice(now - 1, now + 1, Side::Client), None);
        assert_eq!(advice(1, now - 1, Side::Client).unwrap(), "Upgrade the server");
        assert_eq!(advice(1, now - 1, Side::Server).unwrap(), "Upgrade the client");
        assert_eq!(advice(now + 1, 9, Side::Client).unwrap(), "Upgrade the client");
        assert_eq!(advice(now + 1, 9, Side::Server).unwrap(), "Upgrade the server");
    }
}
